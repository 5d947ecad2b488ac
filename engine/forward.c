/* Evaluation and training: from sequences to micro-batches, and from outputs to the role. */
#include <string.h>

#include "base/random.h"
#include "engine/internal.h"
#include "engine/micro_batch.h"
#include "engine/model/family.h"

enum { MAX_PASSES_PER_FETCH = 32, MOST_IN_GROUP = 2 };

double engine_aux_loss_coef(const Engine *engine) {
    const ModelConfig *config = &engine->model.config;
    double asked = engine->training.aux_loss_coef;
    if (!engine->options.training || engine->model.head != HEAD_TOKENS || !config_experts(config))
        return 0;
    return asked == AUX_LOSS_OF_CONFIG ? config->aux_loss_coef : asked;
}

/* Such a pass routes every token of every sequence, the last too, as transformers does. */
static bool balances(const Engine *engine, PassKind kind) {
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
        .balances = balances(engine, kind),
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

static Packing packing_of(const Engine *engine, PassKind kind) {
    uint64_t key = random_derive(engine->options.initialisation.seed, RANDOM_DROPOUT);
    key = random_derive(key, engine->model.head); /* an actor and its critic read the same rows */
    bool predicts = engine->model.head == HEAD_TOKENS;
    bool apart = kind == PASS_TRAIN && (engine_drops_out(engine) || balances(engine, kind));
    return (Packing){.share_prefixes = !apart,
                     .reads_last = balances(engine, kind),
                     .targets = predicts,
                     .samples = engine->options.samples.episodes,
                     .text_goes_on = predicts,
                     .short_context = config_short_context(&engine->model.config),
                     .key =
                         random_derive(key, engine->progress.applied + engine->progress.skipped)};
}

/* A rank's part of a call, with one group's leeway. */
static CallSizes own_calls(const Engine *engine) {
    CallSizes calls = engine->options.calls;
    int ranks = engine_world(engine)->size;
    if (balances(engine, PASS_TRAIN)) /* a token more for each sequence, of which none is empty */
        calls = (CallSizes){calls.longest_group + MOST_IN_GROUP, 0, 2 * calls.most_tokens};
    if (calls.most_tokens > 0)
        calls.most_tokens = MIN(calls.most_tokens, calls.most_tokens / ranks + calls.longest_group);
    return calls;
}

BatchSize engine_largest_part(const Engine *engine) {
    CallSizes calls = own_calls(engine);
    int limit = engine->runtime->options.micro_batch_tokens;
    int most = MAX(engine_largest_batch(engine, calls).tokens,
                   samples_prompt_limit(engine->options.samples, limit));
    return (BatchSize){most, most, most};
}

/* Micro-batches that go through the model together: this rank's of several rounds. */
typedef struct {
    const Engine *engine;
    BatchSplit split;
    Objective objective;
    Pass passes[MAX_PASSES_PER_FETCH];
    Round rounds[MAX_PASSES_PER_FETCH];
    int count;
    Arena pinned, device;

    /* Pinned, and for one round at a time. */
    float *outputs; /* [ranks, most_outputs] */
    float *derivatives, *others_derivatives;
    float *balance_sums;
} MicroBatches;

static void add_pass(MicroBatches *batches, PassKind kind, Round round, Sequences part,
                     BatchSize size) {
    const Engine *engine = batches->engine;
    Pass *pass = &batches->passes[batches->count];
    batches->rounds[batches->count++] = round;
    *pass = engine_pass(engine, kind);
    pass->batch = engine_send_batch(engine, size, part, packing_of(engine, kind), &batches->pinned,
                                    &batches->device);
    pass_carve_state(pass, &batches->device);
}

/* The passes take turns, so they share their scratch. */
static void finish_layout(MicroBatches *batches) {
    const Engine *engine = batches->engine;
    Pass *passes = batches->passes;
    if (engine->model.head == HEAD_TOKENS)
        passes->unsharded = store_carve_unsharded(
            engine->store, engine_placement(engine), engine->model.vocabulary.segment,
            passes->kind == PASS_TRAIN ? ACCESS_BOTH : ACCESS_WEIGHTS, &batches->device);
    Arena start = batches->device;
    size_t outputs = 0;
    for (int i = 0; i < batches->count; i++) {
        Arena scratch = start;
        pass_carve_scratch(&passes[i], &scratch);
        batches->device.used = MAX(batches->device.used, scratch.used);
        outputs = MAX(outputs, (size_t)batches->rounds[i].most_outputs);
    }
    TAKE(&batches->pinned, batches->outputs, outputs * engine_world(engine)->size);
    TAKE(&batches->pinned, batches->derivatives, outputs);
    TAKE(&batches->pinned, batches->others_derivatives, outputs);
    TAKE(&batches->pinned, batches->balance_sums, 2 * passes->balance.experts);
}

/* Offloaded weights are read once for as many micro-batches as one call may have. Evenly split,
 * those are at least half full. A trained model takes no more room than its training does. */
static int passes_per_fetch(const Engine *engine, PassKind kind) {
    const EngineOptions *options = &engine->options;
    if (kind == PASS_TRAIN || !engine_weights_offloaded(engine))
        return 1;
    int64_t most = options->training ? MIN(MAX_PASSES_PER_FETCH, engine->model.config.layers + 1)
                                     : MAX_PASSES_PER_FETCH;
    int64_t tokens = own_calls(engine).most_tokens, each = engine_largest_part(engine).tokens;
    return (int)(tokens > each ? MIN(most, CEIL_DIV(2 * tokens, each)) : tokens > 0 ? 1 : most);
}

ArenaSizes engine_pass_needs(const Engine *engine, PassKind kind) {
    MicroBatches batches = {.engine = engine};
    if (engine->options.calls.longest_group == 0 ||
        (kind == PASS_TRAIN && !engine->options.training))
        return (ArenaSizes){0};
    BatchSize size = engine_largest_part(engine);
    while (batches.count < passes_per_fetch(engine, kind))
        add_pass(&batches, kind, (Round){.most_outputs = size.picks}, (Sequences){0}, size);
    finish_layout(&batches);
    return (ArenaSizes){batches.device.used, batches.pinned.used};
}

static size_t pick_bytes(const Pass *pass) {
    return pass->batch.size.picks * sizeof(float);
}

static Event request_outputs(const MicroBatches *batches, int index) {
    const Pass *pass = &batches->passes[index];
    size_t own = (size_t)batches->split.world->rank * batches->rounds[index].most_outputs;
    op_copy(pass_stream(pass),
            (CopyOp){TO_HOST, batches->outputs + own, pass->outputs, pick_bytes(pass)});
    return stream_mark(pass_stream(pass));
}

/* `first` is the index of the part's first sequence in the whole call. */
static void read_part(Objective objective, Sequences part, int first, const float *outputs,
                      float *derivatives) {
    memset(derivatives, 0, MAX(1, sequences_outputs(part)) * sizeof(float));
    for (int i = 0, pick = 0; i < part.count;) {
        Sequences group = sequences_group(part, i);
        objective.read(objective.context,
                       (GroupOutputs){first + i, outputs + pick, derivatives + pick});
        pick += (int)sequences_outputs(group);
        i += group.count;
    }
}

/* The role reads every rank's outputs, so all ranks know all that it computes from them. */
static Status read_round(const MicroBatches *batches, int index, Event arrival) {
    World *world = engine_world(batches->engine);
    Round round = batches->rounds[index];
    TRY(runtime_wait(batches->engine->runtime, arrival));
    world_gather(world, batches->outputs, round.most_outputs * sizeof(float));
    for (int rank = 0, first = round.first; rank < world->size; rank++) {
        Sequences part = round_part(batches->split, first, rank);
        read_part(batches->objective, part, first,
                  batches->outputs + (size_t)rank * round.most_outputs,
                  rank == world->rank ? batches->derivatives : batches->others_derivatives);
        first += part.count;
    }
    return OK;
}

static void send_derivatives(const MicroBatches *batches) {
    const Engine *engine = batches->engine;
    const Pass *pass = batches->passes;
    for (int i = 0; i < pass->batch.size.picks; i++)
        batches->derivatives[i] *= engine->progress.loss_scale.factor;
    runtime_upload(engine->runtime, pass->derivatives, batches->derivatives, pick_bytes(pass));
}

static Status train_fused(MicroBatches *batches) {
    Pass *pass = batches->passes;
    for (int i = 0; i < pass->batch.size.picks; i++)
        batches->derivatives[i] = batches->rounds->own.count > 0 ? batches->objective.slope : 0;
    send_derivatives(batches);
    head_both(pass);
    Event arrival = request_outputs(batches, 0);
    pass_backward(pass);
    return read_round(batches, 0, arrival);
}

static Status run_passes(MicroBatches *batches) {
    Passes passes = {batches->passes, batches->count};
    bool training = passes.items->kind == PASS_TRAIN,
         fused = training && batches->objective.slope != 0;
    passes_prefetch(passes, fused);
    passes_forward(passes);
    if (fused)
        return train_fused(batches);
    for (int i = 0; i < passes.count; i++) {
        head_forward(&passes.items[i]);
        TRY(read_round(batches, i, request_outputs(batches, i)));
    }
    if (training) {
        send_derivatives(batches);
        head_backward(passes.items);
        pass_backward(passes.items);
    }
    return OK;
}

/* A pass's auxiliary loss counts by its share of the call's tokens. */
static Status run_balancing(Engine *engine, MicroBatches *batches, double call_weight) {
    Balance *balance = &batches->passes->balance;
    Sequences own = batches->rounds->own, call = batches->split.call;
    double weight = call_weight * (double)(sequences_tokens(own) + own.count) /
                    (double)(sequences_tokens(call) + call.count);
    balance_begin(balance, pass_stream(batches->passes),
                  weight * engine_aux_loss_coef(engine) * engine->progress.loss_scale.factor);
    TRY(run_passes(batches));
    TRY(runtime_download(engine->runtime, batches->balance_sums, balance->loads,
                         balance_bytes(balance)));
    engine->aux_loss += weight * balance_loss(balance, batches->balance_sums);
    return OK;
}

/* A rank with no rows must still take part. It computes this, and gives it a derivative of 0. */
static const Sequence placeholder = {.ids = (const int32_t[]){0, 0}, .length = 1};

static uint64_t hash_of(Sequences sequences) {
    uint64_t hash = 0;
    for (const Sequence *s = sequences.items; s < sequences.items + sequences.count; s++)
        hash = random_hash(hash + s->first_output, s->ids, s->length * sizeof *s->ids);
    return hash;
}

static Status run(Engine *engine, PassKind kind, Sequences sequences, Objective objective,
                  double weight) {
    Runtime *runtime = engine->runtime;
    World *world = engine_world(engine);
    int largest = engine_largest_part(engine).tokens;
    BatchSplit split = {sequences, runtime->options.micro_batch_tokens, world,
                        packing_of(engine, kind), largest};
    engine_phase(engine, kind == PASS_TRAIN ? "train" : "evaluate");
    if (world->size > 1 || split.packing.samples > 1)
        split.token_limit = MIN(split.token_limit, largest);
    if (world->size > 1)
        TRY(engine_check_input(engine, hash_of(sequences)));
    for (int first = 0; first < sequences.count;) {
        MicroBatches batches = {engine, split, objective, .device = runtime_device_arena(runtime)};
        TRY(runtime_check_interrupt(runtime));
        TRY(runtime_pinned_arena(runtime, &batches.pinned));
        while (first < sequences.count && batches.count < passes_per_fetch(engine, kind)) {
            Round round = round_at(split, first);
            Sequences part = round.own.count > 0 ? round.own : (Sequences){&placeholder, 1};
            add_pass(&batches, kind, round, part, batch_measure(part, packing_of(engine, kind)));
            first = round.end;
        }
        finish_layout(&batches);
        TRY(balances(engine, kind) ? run_balancing(engine, &batches, weight)
                                   : run_passes(&batches));
    }
    return OK;
}

Status engine_evaluate(Engine *engine, Sequences sequences, Objective objective) {
    return run(engine, PASS_EVALUATE, sequences, objective, 0);
}

Status engine_train(Engine *engine, Sequences sequences, Objective objective, double weight) {
    assert(engine->options.training);
    return run(engine, PASS_TRAIN, sequences, objective, weight);
}
