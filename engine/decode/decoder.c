#include "engine/decode/decoder.h"

#include "engine/device/lane.h"

/* Pages hold no recurrent state for a prompt to go on from. */
static bool shares_starts(const Engine *engine) {
    return engine->model.cache.per_state == 0;
}

/* The later turns of a prompt's episodes differ, but start with it. */
static bool has_later_turns(const Engine *engine) {
    const EngineOptions *options = &engine->options;
    return options->distinct_prompts == 0 && options->samples.episodes > 1 && shares_starts(engine);
}

/* That the lanes are to have at once. Neighbours have the same prompt, but a few slow answers keep
 * theirs while the next prompt's come in. */
static int64_t most_prompts(const Engine *engine) {
    const EngineOptions *options = &engine->options;
    int64_t lanes = options->generation.episodes;
    int64_t groups = MIN(lanes, CEIL_DIV(2 * lanes, MAX(1, options->samples.episodes)));
    if (options->distinct_prompts > 0)
        return MIN(groups, options->distinct_prompts);
    return has_later_turns(engine) ? groups : lanes;
}

/* An answer for each lane, and their prompts: one of them the longest, and the others of the usual
 * length, less what all start with. A later turn has a part of a page at each end of the turns
 * before it. Slots are counted in 32 bits. */
static int pool_size(const Engine *engine) {
    const EngineOptions *options = &engine->options;
    RolloutLimits limits = options->generation;
    int usual = options->usual_prompt > 0 ? options->usual_prompt : limits.prompt_length;
    usual = MIN(usual, limits.prompt_length);
    int common = shares_starts(engine) ? MIN(options->common_prompt, usual - 1) / KV_PAGE : 0;
    int64_t own = pages_for(limits.answer_length) + 2 * has_later_turns(engine);
    int64_t pages = limits.episodes * own + pages_for(limits.prompt_length) +
                    (most_prompts(engine) - 1) * (pages_for(usual) - common);
    return (int)MIN(pages, INT32_MAX / KV_PAGE - 1);
}

static Cache carve_cache(const Engine *engine, Arena *arena) {
    DataType type = engine_pass(engine, PASS_DECODE).type;
    CacheNeeds needs = engine->model.cache;
    Cache cache = {.slot_count = (pool_size(engine) + 1) * KV_PAGE};
    cache.slots = (Buf){
        arena_take(arena, size_multiply(cache.slot_count, needs.per_slot), type_size(type)), type};
    TAKE(arena, cache.states,
         size_multiply(engine->options.generation.episodes + 1, needs.per_state));
    return cache;
}

size_t decoder_cache_bytes(const Engine *engine) {
    Arena arena = {0};
    carve_cache(engine, &arena);
    return arena.used;
}

static DecodeInputs carve_inputs(Arena *arena, RolloutLimits limits) {
    DecodeInputs inputs;
    TAKE(arena, inputs.lanes, limits.episodes);
    TAKE(arena, inputs.ids, limits.episodes);
    TAKE(arena, inputs.positions, limits.episodes);
    TAKE(arena, inputs.state_slots, limits.episodes);
    TAKE(arena, inputs.page_table, scheduler_table_size(limits));
    return inputs;
}

Decoder decoder_carve(const Engine *engine, Arena pinned, Arena device) {
    RolloutLimits limits = engine->options.generation;
    size_t draws = size_multiply(limits.episodes, limits.answer_length);
    Decoder decoder = {engine, .host = carve_inputs(&pinned, limits)};
    decoder.scheduler = scheduler_carve(&pinned, limits, pool_size(engine), decoder.host.lanes);
    decoder.scheduler.shares_starts = shares_starts(engine);
    decoder.scheduler.short_context = config_short_context(&engine->model.config);
    TAKE(&pinned, decoder.host_draws, size_multiply(engine_world(engine)->size, draws));

    decoder.device = carve_inputs(&device, limits);
    TAKE(&device, decoder.draws, draws);
    decoder.cache = carve_cache(engine, &device);
    decoder.pinned_rest = pinned;
    decoder.device_rest = device;
    return decoder;
}

Pass decoder_pass(const Decoder *decoder, PassKind kind) {
    Pass pass = engine_pass(decoder->engine, kind);
    pass.cache = decoder->cache;
    pass.page_table = decoder->device.page_table;
    return pass;
}

static Pass decode_pass(const Decoder *decoder, int lanes, Arena *device) {
    Pass pass = decoder_pass(decoder, PASS_DECODE);
    pass.batch = (Batch){.size = {.tokens = lanes, .picks = lanes},
                         .ids = decoder->device.ids,
                         .positions = decoder->device.positions,
                         .summary.longest = decoder->longest};
    pass.lanes = decoder->device.lanes;
    pass.state_slots = decoder->device.state_slots;
    pass_carve_state(&pass, device);
    pass_carve_scratch(&pass, device);
    return pass;
}

ArenaSizes decoder_needs(const Decoder *decoder) {
    Arena device = decoder->device_rest;
    decode_pass(decoder, decoder->scheduler.capacity, &device);
    return (ArenaSizes){device.used, decoder->pinned_rest.used};
}

void decoder_run_trunk(Pass *pass) {
    passes_prefetch((Passes){pass, 1}, false);
    passes_forward((Passes){pass, 1});
}

static void copy_state(const Decoder *decoder, const Prefix *prefix, int slot) {
    Stream *stream = decoder->engine->runtime->streams.compute;
    StateCache states = {decoder->cache.states, decoder->engine->model.cache.per_state};
    size_t bytes = states.stride * sizeof(float);
    if (prefix->tokens.count == 0)
        op_zero(stream, (ZeroOp){state_slot(states, slot), bytes});
    else if (prefix->state_slot != slot)
        op_copy(stream, (CopyOp){WITHIN_DEVICE, state_slot(states, slot),
                                 state_slot(states, prefix->state_slot), bytes});
}

void decoder_fork_states(Decoder *decoder) {
    Scheduler *scheduler = &decoder->scheduler;
    if (decoder->engine->model.cache.per_state == 0)
        return;
    for (const Lane *lane = scheduler->lanes; lane < scheduler->lanes + scheduler->lane_count;
         lane++)
        if (lane->length == 0)
            copy_state(decoder, scheduler_answer(scheduler, lane)->prefix, lane->output);
    if (scheduler->next_prefix)
        copy_state(decoder, scheduler->next_prefix, scheduler_spare_slot(scheduler));
    scheduler_spend_states(scheduler);
}

void decoder_send_lanes(Decoder *decoder) {
    Scheduler *scheduler = &decoder->scheduler;
    DecodeInputs host = decoder->host;
    PageTable table = {host.page_table, 0,
                       scheduler_table_size(decoder->engine->options.generation)};
    scheduler_map(scheduler, &table);
    decoder->longest = 0;
    for (int i = 0; i < scheduler->lane_count; i++) {
        const Lane *lane = &host.lanes[i];
        host.ids[i] = lane->token;
        host.positions[i] = lane_position(lane);
        host.state_slots[i] = lane->output;
        decoder->longest =
            MAX(decoder->longest, lane->parent_length + scheduler_answer(scheduler, lane)->limit);
    }
    runtime_upload(decoder->engine->runtime, decoder->device.lanes, host.lanes,
                   (char *)(table.entries + table.count) - (char *)host.lanes);
}

static void decode_token(const Decoder *decoder) {
    Arena device = decoder->device_rest;
    Pass pass = decode_pass(decoder, decoder->scheduler.lane_count, &device);
    decoder_run_trunk(&pass);
    head_logits(&pass);
    op_sample(pass_stream(&pass), (SampleOp){.count = decoder->scheduler.lane_count,
                                             .scale = pass.logit_scale,
                                             .greedy = decoder->engine->options.temperature == 0,
                                             .logits = pass.logits,
                                             .stops = decoder->stops,
                                             .limit = decoder->scheduler.limit,
                                             .lanes = decoder->device.lanes,
                                             .ids = decoder->device.ids,
                                             .positions = decoder->device.positions,
                                             .draws = decoder->draws,
                                             .filter = decoder->engine->options.filter});
}

/* The first token is never recorded, since a library may set itself up in it. Weights that are
 * streamed need the host for every token. */
void decoder_queue_token(const Decoder *decoder, int age) {
    const Engine *engine = decoder->engine;
    Stream *stream = engine->runtime->streams.compute;
    const Device *device = stream->device;
    if (!device->replay || device->profile || age == 0 || decoder_streams_weights(engine)) {
        decode_token(decoder);
        return;
    }
    if (age == 1) {
        device->record_begin(stream);
        decode_token(decoder);
        device->record_end(stream);
    }
    device->replay(stream);
}

void decoder_idle_pass(const Decoder *decoder, PassKind kind) {
    Pass pass = decoder_pass(decoder, kind);
    pass.batch.size.picks = pass.chunk_rows = 1;
    passes_prefetch((Passes){&pass, 1}, false);
    store_serve_gathers(pass.store);
}
