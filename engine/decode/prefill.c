#include "engine/decode/prefill.h"

#include "engine/device/lane.h"

static bool goes_on_from_cache(const Engine *engine) {
    return engine->runtime->device->prefills_from_cache && engine->model.cache.per_state == 0;
}

/* Positions [from, to) of a prefix. */
typedef struct {
    int from, to;
} Chunk;

/* What a micro-batch with room for so many more tokens takes of a prefix. */
static Chunk chunk_of(const Engine *engine, const Prefix *prefix, int room) {
    if (!goes_on_from_cache(engine))
        return (Chunk){0, prefix->tokens.count};
    return (Chunk){prefix->filled, MIN(prefix->tokens.count, prefix->filled + room)};
}

/* The next micro-batch: a span for each of the first unfilled prefixes. What waits is divided about
 * evenly, but a whole prompt may exceed the limit by itself. */
static BatchSize measure(const Decoder *decoder) {
    const Scheduler *scheduler = &decoder->scheduler;
    int limit = decoder->engine->runtime->options.micro_batch_tokens;
    int64_t waiting = 0;
    for (int i = 0; i < scheduler->unfilled_count; i++) {
        const Prefix *prefix = scheduler->unfilled[i];
        waiting += prefix->tokens.count - chunk_of(decoder->engine, prefix, 0).from;
    }
    int share = (int)CEIL_DIV(waiting, CEIL_DIV(waiting, limit));
    BatchSize size = {0};
    for (; size.spans < scheduler->unfilled_count && size.tokens < share; size.spans++) {
        Chunk chunk =
            chunk_of(decoder->engine, scheduler->unfilled[size.spans], share - size.tokens);
        if (size.spans > 0 && size.tokens + chunk.to - chunk.from > limit)
            break;
        size.tokens += chunk.to - chunk.from;
    }
    return size;
}

/* One run of an arena, so that one copy moves it. */
typedef struct {
    Batch batch;
    Lane *lanes;          /* [tokens] if it goes on from the cache */
    int32_t *slots;       /* [tokens] otherwise */
    int32_t *state_slots; /* [spans] */
} Inputs;

static Inputs carve_inputs(const Engine *engine, Arena *arena, BatchSize size) {
    Inputs inputs = {.batch = batch_carve(arena, size)};
    if (goes_on_from_cache(engine))
        TAKE(arena, inputs.lanes, size.tokens);
    else
        TAKE(arena, inputs.slots, size.tokens);
    TAKE(arena, inputs.state_slots, size.spans);
    return inputs;
}

/* The keys of pages that are filled already go to the spare page, since others read them. */
static void add_token(const Decoder *decoder, Inputs *inputs, int token, const Prefix *prefix,
                      int position) {
    Lane lane = {.first_slot = prefix->address, .length = position};
    KvCache cache = {.page_table = decoder->host.page_table};
    inputs->batch.ids[token] = prefix->tokens.ids[position];
    inputs->batch.positions[token] = position;
    inputs->batch.text_lengths[token] = prefix->tokens.count + 1;
    inputs->batch.seeds[token] = 0;
    if (inputs->lanes)
        inputs->lanes[token] = lane;
    else if (position >= prefix->filled)
        inputs->slots[token] = cache_slot(cache, &lane, position);
    else
        inputs->slots[token] = decoder_spare_page(decoder) * KV_PAGE + position % KV_PAGE;
}

static void fill_inputs(Decoder *decoder, Inputs *inputs) {
    Batch *batch = &inputs->batch;
    for (int i = 0, token = 0; i < batch->size.spans; i++) {
        Prefix *prefix = decoder->scheduler.unfilled[i];
        Chunk chunk = chunk_of(decoder->engine, prefix, batch->size.tokens - token);
        batch->spans[i] = (Span){token, chunk.to - chunk.from, .parent = -1};
        batch->summary.longest = MAX(batch->summary.longest, chunk.to);
        inputs->state_slots[i] = prefix->state_slot;
        for (int position = chunk.from; position < chunk.to; position++)
            add_token(decoder, inputs, token++, prefix, position);
        prefix->filled = chunk.to;
    }
    scheduler_forget_filled(&decoder->scheduler);
}

static Pass carve_pass(const Decoder *decoder, BatchSize size, Arena *device) {
    Inputs inputs = carve_inputs(decoder->engine, device, size);
    Pass pass = decoder_pass(decoder, PASS_PREFILL);
    pass.batch = inputs.batch;
    pass.lanes = inputs.lanes;
    pass.slots = inputs.slots;
    pass.state_slots = inputs.state_slots;
    pass_carve_state(&pass, device);
    pass_carve_scratch(&pass, device);
    return pass;
}

ArenaSizes prefill_needs(const Decoder *decoder) {
    const Engine *engine = decoder->engine;
    RolloutLimits limits = engine->options.generation;
    CallSizes prompts = {goes_on_from_cache(engine) ? 1 : limits.prompt_length,
                         .most_tokens = (int64_t)limits.episodes * limits.prompt_length};
    BatchSize size = engine_largest_batch(engine, prompts);
    Arena pinned = decoder->pinned_rest, device = decoder->device_rest;
    size.picks = 0;
    carve_inputs(engine, &pinned, size);
    carve_pass(decoder, size, &device);
    return (ArenaSizes){device.used, pinned.used};
}

Status prefill_some(Decoder *decoder) {
    Runtime *runtime = decoder->engine->runtime;
    Arena pinned = decoder->pinned_rest, device = decoder->device_rest;
    BatchSize size = measure(decoder);
    TRY(runtime_wait(runtime, runtime->uploaded));
    Inputs packed = carve_inputs(decoder->engine, &pinned, size);
    assert(packed.state_slots); /* the arena does more than count */
    fill_inputs(decoder, &packed);
    Pass pass = carve_pass(decoder, size, &device);
    pass.batch.summary = packed.batch.summary;
    runtime_upload(runtime, pass.batch.ids, packed.batch.ids,
                   pinned.used - decoder->pinned_rest.used);
    decoder_run_trunk(&pass);
    return OK;
}
