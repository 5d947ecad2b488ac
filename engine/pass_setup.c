/* What one micro-batch's pass is given: its settings, its packed batch, and a bound on its size. */
#include "base/random.h"
#include "engine/internal.h"
#include "engine/micro_batch.h"
#include "engine/model/family.h"

enum { MOST_IN_GROUP = 2 };

double engine_aux_loss_coef(const Engine *engine) {
    const ModelConfig *config = &engine->model.config;
    double asked = engine->training.aux_loss_coef;
    if (!engine->options.training || engine->model.head != HEAD_TOKENS || !config_experts(config))
        return 0;
    return asked == AUX_LOSS_OF_CONFIG ? config->aux_loss_coef : asked;
}

bool engine_balances(const Engine *engine, PassKind kind) {
    return kind == PASS_TRAIN && engine_aux_loss_coef(engine) > 0;
}

Pass engine_pass(const Engine *engine, PassKind kind) {
    const EngineOptions *options = &engine->options;
    const ModelConfig *config = &engine->model.config;
    Pass pass = {
        .model = &engine->model,
        .store = engine->store,
        .runtime = engine->runtime,
        .kind = kind,
        .type = engine->runtime->device->narrow_activations ? options->type : TYPE_F32,
        .recompute = options->memory.recompute,
        .adapter_dropout = kind == PASS_TRAIN ? engine->model.lora.dropout : 0,
        .balances = engine_balances(engine, kind),
        .trains_pad_row = config->family->trains_pad_row || engine->training.train_pad_row,
        .logit_scale = config->logit_scale / (options->temperature > 0 ? options->temperature : 1),
    };
    for (int place = 0; place < DROP_PLACES && kind == PASS_TRAIN; place++)
        if (config->family->dropout_keys[place])
            pass.dropout[place] = engine->training.dropout == DROPOUT_OF_CONFIG
                                      ? config->dropout[place]
                                      : engine->training.dropout;
    return pass;
}

bool engine_drops_out(const Engine *engine) {
    Pass pass = engine_pass(engine, PASS_TRAIN);
    return pass.dropout[DROP_EMBEDDING] + pass.dropout[DROP_ATTENTION] +
               pass.dropout[DROP_RESIDUAL] + pass.adapter_dropout >
           0;
}

BatchSize engine_largest_batch(const Engine *engine, CallSizes calls) {
    int64_t tokens = engine->runtime->options.micro_batch_tokens;
    if (calls.shortest_group > 0)
        tokens = MIN(tokens, tokens / calls.shortest_group * calls.longest_group);
    if (calls.most_tokens > 0)
        tokens = MIN(tokens, calls.most_tokens);
    int most = (int)MAX(tokens, calls.longest_group);
    return (BatchSize){most, most, most};
}

Batch engine_send_batch(const Engine *engine, BatchSize size, Sequences sequences, Packing packing,
                        Arena *pinned, Arena *device) {
    size_t start = pinned->used;
    Batch packed = batch_carve(pinned, size), sent = batch_carve(device, size);
    if (pinned->block) {
        batch_fill(&packed, sequences, packing);
        sent.summary = packed.summary;
        runtime_upload(engine->runtime, sent.ids, packed.ids, pinned->used - start);
    }
    return sent;
}

Packing engine_packing(const Engine *engine, PassKind kind) {
    uint64_t key = random_derive(engine->options.initialisation.seed, RANDOM_DROPOUT);
    key = random_derive(key, engine->model.head); /* an actor and its critic read the same rows */
    bool predicts = engine->model.head == HEAD_TOKENS;
    bool apart = kind == PASS_TRAIN && (engine_drops_out(engine) || engine_balances(engine, kind));
    return (Packing){.share_prefixes = !apart,
                     .reads_last = engine_balances(engine, kind),
                     .targets = predicts,
                     .samples = engine->options.samples.episodes,
                     .text_goes_on = predicts,
                     .short_context = config_short_context(&engine->model.config),
                     .key =
                         random_derive(key, engine->progress.applied + engine->progress.skipped)};
}

/* A rank's part of a call, with one group's leeway. */
static CallSizes own_calls(const Engine *engine, CallSizes calls) {
    int ranks = engine_world(engine)->size;
    if (engine_balances(engine,
                        PASS_TRAIN)) /* a token more for each sequence, of which none is empty */
        calls = (CallSizes){calls.longest_group + MOST_IN_GROUP, 0, 2 * calls.most_tokens};
    if (calls.most_tokens > 0)
        calls.most_tokens = MIN(calls.most_tokens, calls.most_tokens / ranks + calls.longest_group);
    return calls;
}

BatchSize engine_largest_part(const Engine *engine) {
    CallSizes calls = own_calls(engine, engine->options.calls);
    int limit = engine->runtime->options.micro_batch_tokens;
    int most = MAX(engine_largest_batch(engine, calls).tokens,
                   samples_prompt_limit(engine->options.samples, limit));
    return (BatchSize){most, most, most};
}

int64_t engine_own_tokens(const Engine *engine, PassKind kind) {
    CallSizes calls = engine->options.calls;
    if (kind == PASS_TRAIN && engine->options.update_tokens > 0)
        calls.most_tokens = engine->options.update_tokens;
    return own_calls(engine, calls).most_tokens;
}
