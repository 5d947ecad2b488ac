#include "engine/decode/decoder.h"

#include "engine/device/lane.h"

/* That the lanes can have at once. */
static int most_prompts(const EngineOptions *options) {
    int lanes = options->generation.episodes;
    return options->distinct_prompts > 0 ? MIN(lanes, options->distinct_prompts) : lanes;
}

/* An answer for each lane, and their prompts: one of them the longest, and the others of the usual
 * length. Slots are counted in 32 bits. */
static int pool_size(const EngineOptions *options) {
    RolloutLimits limits = options->generation;
    int usual = options->usual_prompt > 0 ? options->usual_prompt : limits.prompt_length;
    int64_t lanes = limits.episodes;
    int64_t prompts = most_prompts(options);
    int64_t pages = lanes * pages_for(limits.answer_length) + pages_for(limits.prompt_length) +
                    (prompts - 1) * pages_for(MIN(usual, limits.prompt_length));
    return (int)MIN(pages, INT32_MAX / KV_PAGE);
}

static DecodeInputs carve_inputs(Arena *arena, int lanes, int pages) {
    DecodeInputs inputs;
    TAKE(arena, inputs.lanes, lanes);
    TAKE(arena, inputs.ids, lanes);
    TAKE(arena, inputs.positions, lanes);
    TAKE(arena, inputs.state_slots, lanes);
    TAKE(arena, inputs.page_table, pages);
    return inputs;
}

Decoder decoder_carve(const Engine *engine, Arena pinned, Arena device) {
    RolloutLimits limits = engine->options.generation;
    int pages = pool_size(&engine->options);
    size_t draws = size_multiply(limits.episodes, limits.answer_length);
    Decoder decoder = {engine, .host = carve_inputs(&pinned, limits.episodes, pages)};
    decoder.scheduler = scheduler_carve(&pinned, limits, pages, decoder.host.lanes);
    TAKE(&pinned, decoder.host_draws, size_multiply(engine_world(engine)->size, draws));

    DataType type = engine_pass(engine, PASS_DECODE).type;
    size_t slot_size = engine->model.cache.per_slot;
    decoder.device = carve_inputs(&device, limits.episodes, pages);
    TAKE(&device, decoder.draws, draws);
    decoder.cache.slot_count = pages * KV_PAGE;
    decoder.cache.slots = (Buf){
        arena_take(&device, size_multiply(pages, KV_PAGE * slot_size), type_size(type)), type};
    TAKE(
        &device, decoder.cache.states,
        size_multiply(scheduler_spare_slot(&decoder.scheduler) + 1, engine->model.cache.per_state));
    decoder.pinned_rest = pinned;
    decoder.device_rest = device;
    return decoder;
}

static Pass cached_pass(const Decoder *decoder, PassKind kind) {
    Pass pass = engine_pass(decoder->engine, kind);
    pass.cache = decoder->cache;
    return pass;
}

static Pass prefill_pass(const Decoder *decoder, BatchSize size, Sequences prefixes, Arena *pinned,
                         Arena *device) {
    const Scheduler *scheduler = &decoder->scheduler;
    Pass pass = cached_pass(decoder, PASS_PREFILL);
    pass.batch = engine_send_batch(decoder->engine, size, prefixes, (Packing){.text_goes_on = true},
                                   pinned, device);
    size_t count = (size_t)size.tokens + size.spans;
    int32_t *slots; /* of each token in the KV cache, and then of each span's state */
    TAKE(pinned, slots, count);
    TAKE(device, pass.slots, count);
    for (int i = 0, token = 0; i < prefixes.count; token += prefixes.items[i++].length) {
        const Prefix *prefix = &scheduler->prefixes[prefixes.items[i].key];
        pages_slots(&scheduler->pool, prefix->pages, prefixes.items[i].length, slots + token);
        slots[size.tokens + i] = prefix->state_slot;
    }
    if (pinned->block) {
        runtime_upload(decoder->engine->runtime, pass.slots, slots, count * sizeof *slots);
        pass.state_slots = pass.slots + size.tokens;
    }
    pass_carve_state(&pass, device);
    pass_carve_scratch(&pass, device);
    return pass;
}

static Pass decode_pass(const Decoder *decoder, int lanes, Arena *device) {
    Pass pass = cached_pass(decoder, PASS_DECODE);
    pass.batch = (Batch){.size = {.tokens = lanes, .picks = lanes},
                         .ids = decoder->device.ids,
                         .positions = decoder->device.positions,
                         .summary.longest = decoder->longest};
    pass.lanes = decoder->device.lanes;
    pass.page_table = decoder->device.page_table;
    pass.state_slots = decoder->device.state_slots;
    pass_carve_state(&pass, device);
    pass_carve_scratch(&pass, device);
    return pass;
}

ArenaSizes decoder_needs(const Decoder *decoder) {
    RolloutLimits limits = decoder->engine->options.generation;
    CallSizes prompts = {limits.prompt_length,
                         .most_tokens = (int64_t)limits.episodes * limits.prompt_length};
    Arena pinned = decoder->pinned_rest, prefill = decoder->device_rest,
          decode = decoder->device_rest;
    prefill_pass(decoder, engine_largest_batch(decoder->engine, prompts), (Sequences){0}, &pinned,
                 &prefill);
    decode_pass(decoder, limits.episodes, &decode);
    return (ArenaSizes){MAX(prefill.used, decode.used), pinned.used};
}

static void run_trunk(Pass *pass) {
    passes_prefetch((Passes){pass, 1}, false);
    passes_forward((Passes){pass, 1});
}

Status decoder_prefill(const Decoder *decoder, Sequences prefixes) {
    Runtime *runtime = decoder->engine->runtime;
    Arena pinned = decoder->pinned_rest, device = decoder->device_rest;
    TRY(runtime_wait(runtime, runtime->uploaded));
    Pass pass =
        prefill_pass(decoder, batch_measure(prefixes, (Packing){0}), prefixes, &pinned, &device);
    run_trunk(&pass);
    return OK;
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

/* Gives each lane that has yet to start the recurrent state of its prompt. */
static void fork_states(Decoder *decoder) {
    Scheduler *scheduler = &decoder->scheduler;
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
    PageTable table = {host.page_table, 0};
    if (decoder->engine->model.cache.per_state > 0)
        fork_states(decoder);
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
    run_trunk(&pass);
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
    Pass pass = cached_pass(decoder, kind);
    pass.batch.size.picks = pass.chunk_rows = 1;
    passes_prefetch((Passes){&pass, 1}, false);
    store_serve_gathers(pass.store);
}
