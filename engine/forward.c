/* Evaluation and training: sequences in micro-batches through the model, and outputs to the role.
 */
#include <string.h>

#include "base/random.h"
#include "engine/internal.h"

Pass engine_pass(const Engine *engine, PassKind kind) {
    const EngineOptions *options = &engine->options;
    return (Pass){
        .model = &engine->model,
        .store = engine->store,
        .runtime = engine->runtime,
        .kind = kind,
        .type = engine->runtime->device->narrow_activations ? options->type : TYPE_F32,
        .recompute = engine->training.recompute,
        .dropout = kind == PASS_TRAIN ? engine->training.dropout : 0,
        .logit_scale = options->temperature > 0 ? 1 / options->temperature : 1,
    };
}

BatchSize engine_largest_batch(const Engine *engine, int longest_group, int64_t most_tokens) {
    int limit = engine->runtime->options.micro_batch_tokens;
    int tokens = MAX(longest_group, most_tokens > 0 ? (int)MIN(limit, most_tokens) : limit);
    return (BatchSize){tokens, tokens, tokens};
}

Batch engine_send_batch(Engine *engine, BatchSize size, Sequences sequences, Packing packing,
                        Arena *pinned, Arena *device) {
    size_t start = pinned->used;
    Batch packed = batch_carve(pinned, size), sent = batch_carve(device, size);
    if (pinned->block) {
        batch_fill(&packed, sequences, packing);
        runtime_upload(engine->runtime, sent.ids, packed.ids, pinned->used - start);
    }
    return sent;
}

/* One micro-batch. */
typedef struct {
    Pass pass;
    Sequences sequences;
    float *outputs, *derivatives; /* [picks] pinned */
} Part;

static Packing packing_of(const Engine *engine, const Pass *pass) {
    uint64_t key = random_derive(engine->options.initialisation.seed, RANDOM_DROPOUT);
    key = random_derive(key, pass->model->head); /* an actor and its critic read the same rows */
    return (Packing){.share_prefixes = pass->dropout == 0,
                     .targets = pass->model->head == HEAD_TOKENS,
                     .key = random_derive(key, engine->adamw.applied + engine->skipped)};
}

static void lay_out(Engine *engine, Part *part, BatchSize size, Arena *pinned, Arena *device) {
    Pass *pass = &part->pass;
    pass->batch =
        engine_send_batch(engine, size, part->sequences, packing_of(engine, pass), pinned, device);
    pass_carve(pass, device);
    TAKE(pinned, part->outputs, size.picks);
    TAKE(pinned, part->derivatives, size.picks);
}

void engine_plan_passes(Engine *engine) {
    const EngineOptions *options = &engine->options;
    Part part = {.pass = engine_pass(engine, options->training ? PASS_TRAIN : PASS_EVALUATE)};
    Arena pinned = {0}, device = {0};
    lay_out(engine, &part,
            engine_largest_batch(engine, options->longest_group, options->most_tokens), &pinned,
            &device);
    runtime_plan(engine->runtime, (ArenaSizes){device.used, pinned.used});
}

static size_t pick_bytes(const Part *part) {
    return part->pass.batch.size.picks * sizeof(float);
}

static Event request_outputs(const Part *part) {
    Stream *stream = pass_stream(&part->pass);
    op_copy(stream, (CopyOp){TO_HOST, part->outputs, part->pass.outputs, pick_bytes(part)});
    return stream_mark(stream);
}

/* `first` is the index of the part's first sequence in the whole call. */
static Status read_outputs(const Part *part, Event arrival, int first, Objective objective) {
    TRY(stream_wait(pass_stream(&part->pass), arrival));
    memset(part->derivatives, 0, pick_bytes(part));
    for (int i = 0, pick = 0; i < part->sequences.count;) {
        Sequences group = sequences_group(part->sequences, i);
        objective.read(objective.context,
                       (Reading){first + i, part->outputs + pick, part->derivatives + pick});
        pick += (int)sequences_outputs(group);
        i += group.count;
    }
    return OK;
}

static void send_derivatives(Engine *engine, const Part *part) {
    runtime_upload(engine->runtime, part->pass.derivatives, part->derivatives, pick_bytes(part));
}

static Status run_part(Engine *engine, Part *part, int first, Objective objective) {
    Pass *pass = &part->pass;
    Arena pinned, device = runtime_device_arena(engine->runtime);
    TRY(runtime_pinned_arena(engine->runtime, &pinned));
    lay_out(engine, part, batch_measure(part->sequences, packing_of(engine, pass)), &pinned,
            &device);
    pass_forward(pass);

    if (pass->kind == PASS_TRAIN && objective.slope != 0) {
        for (int i = 0; i < pass->batch.size.picks; i++)
            part->derivatives[i] = objective.slope;
        send_derivatives(engine, part);
        head_both(pass);
        Event arrival = request_outputs(part);
        pass_backward(pass);
        return read_outputs(part, arrival, first, objective);
    }
    head_forward(pass);
    TRY(read_outputs(part, request_outputs(part), first, objective));
    if (pass->kind == PASS_TRAIN) {
        send_derivatives(engine, part);
        head_backward(pass);
        pass_backward(pass);
    }
    return OK;
}

static Status run(Engine *engine, PassKind kind, Sequences sequences, Objective objective) {
    int limit = engine->runtime->options.micro_batch_tokens;
    for (int first = 0; first < sequences.count;) {
        Part part = {.pass = engine_pass(engine, kind),
                     .sequences = sequences_part(sequences, first, limit)};
        TRY(run_part(engine, &part, first, objective));
        first += part.sequences.count;
    }
    return OK;
}

Status engine_evaluate(Engine *engine, Sequences sequences, Objective objective) {
    return run(engine, PASS_EVALUATE, sequences, objective);
}

Status engine_train(Engine *engine, Sequences sequences, Objective objective) {
    assert(engine->options.training);
    return run(engine, PASS_TRAIN, sequences, objective);
}
