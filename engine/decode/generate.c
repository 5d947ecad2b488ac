/* Generation: a rollout's episodes through the decoder's lanes. Now and then the host reads the
 * lanes, takes the answers that have ended, and admits episodes that are waiting.
 *
 * Ranks decode their own episodes, and exchange the draws at the end. Only if the weights are
 * sharded and cannot be pinned must they keep in step, pass by pass. */
#include <math.h>

#include "base/random.h"
#include "engine/decode/prefill.h"

static void *take_weights(const Engine *engine, Arena *arena) {
    if (!decoder_pins_weights(engine))
        return NULL;
    return arena_take(arena,
                      store_needs(engine->store, engine_placement(engine)).whole_weight_bytes, 1);
}

void engine_set_lanes(Engine *engine, int lanes) {
    assert(!engine->reserved);
    engine->options.generation.episodes = lanes;
}

ArenaSizes engine_generation_needs(const Engine *engine) {
    if (engine->options.generation.episodes == 0)
        return (ArenaSizes){0};
    Arena device = {0};
    take_weights(engine, &device);
    Decoder decoder = decoder_carve(engine, (Arena){0}, device);
    return arena_sizes_join(prefill_needs(&decoder), decoder_needs(&decoder));
}

/* Whether this rank has work, or must keep in step with one that has. */
static bool must_continue(const Decoder *decoder, bool has_work) {
    const Engine *engine = decoder->engine;
    if (!engine_weights_sharded(engine) || decoder_pins_weights(engine))
        return has_work;
    return world_all_reduce(engine_world(engine), has_work).most > 0;
}

static Status prefill(Decoder *decoder) {
    while (must_continue(decoder, decoder->scheduler.unfilled_count > 0)) {
        engine_phase(decoder->engine, "prefill");
        if (decoder->scheduler.unfilled_count > 0)
            TRY(prefill_some(decoder));
        else
            decoder_idle_pass(decoder, PASS_PREFILL);
    }
    return OK;
}

/* In tokens from now: when the last lane must have ended, and when the host must first end one.
 * The device knows only the common limit, and a lane with a lower one has no pages beyond it. */
typedef struct {
    int all_ended, first_cut;
} Deadlines;

static Deadlines deadlines_of(const Scheduler *scheduler) {
    Deadlines deadlines = {0, INT32_MAX};
    for (const Lane *lane = scheduler->lanes; lane < scheduler->lanes + scheduler->lane_count;
         lane++) {
        int limit = scheduler_answer(scheduler, lane)->limit;
        deadlines.all_ended = MAX(deadlines.all_ended, limit - lane->length);
        if (limit < scheduler->limit)
            deadlines.first_cut = MIN(deadlines.first_cut, limit - lane->length);
    }
    return deadlines;
}

static void clear_answer(Episode *episode) {
    episode->answer_length = 0;
    episode->stopped = episode->at_stop_string = false;
}

/* Extends the answer with those of its first `count` draws that it lacks, until it stops. */
static Status take_draws(Decoder *decoder, const Draw *draws, int count, Episode *episode) {
    const EngineOptions *options = &decoder->engine->options;
    for (int k = episode->answer_length; k < count && !episode->stopped;
         episode->answer_length = ++k) {
        if (!isfinite(draws[k].logprob))
            return FAIL(ERR_NUMERIC,
                        "the %s's logits are not finite; if it is being trained, "
                        "lower the learning rate",
                        options->name);
        episode->ids[episode->prompt_length + k] = draws[k].id;
        episode->logprobs[k] = draws[k].logprob;
        episode->entropies[k] = draws[k].entropy;
        bool at_stop_token = stop_tokens_hold(&decoder->stops, draws[k].id);
        if (!at_stop_token)
            TRY(stop_strings_match(&options->stop_strings,
                                   (Tokens){episode->ids, episode->prompt_length + k + 1},
                                   &decoder->spelled, &episode->at_stop_string));
        episode->stopped = at_stop_token || episode->at_stop_string;
    }
    return OK;
}

/* Brings the lanes' episodes up to date, and ends the lanes that have come to a stop string. */
static Status read_draws(Decoder *decoder) {
    const Scheduler *scheduler = &decoder->scheduler;
    size_t limit = scheduler->limit;
    TRY(runtime_download(decoder->engine->runtime, decoder->host_draws, decoder->draws,
                         scheduler->capacity * limit * sizeof(Draw)));
    for (Lane *lane = scheduler->lanes; lane < scheduler->lanes + scheduler->lane_count; lane++) {
        Episode *episode = scheduler_answer(scheduler, lane)->episode;
        TRY(take_draws(decoder, decoder->host_draws + lane->output * limit,
                       lane->length + (lane->state != LANE_RUNNING), episode));
        if (episode->stopped)
            lane->state = LANE_STOPPED;
    }
    return OK;
}

static Status announce(const Decoder *decoder, Episode *episode) {
    const AnswerListener *listener = decoder->listener;
    return listener ? listener->on_answer(listener->context, episode) : OK;
}

static Status retire(Decoder *decoder) {
    Scheduler *scheduler = &decoder->scheduler;
    TRY(read_draws(decoder));
    for (const Lane *lane = scheduler->lanes; lane < scheduler->lanes + scheduler->lane_count;
         lane++)
        if (lane->state != LANE_RUNNING)
            TRY(announce(decoder, scheduler_answer(scheduler, lane)->episode));
    scheduler_retire(scheduler);
    return OK;
}

/* As if the lane had ended with its latest token. */
static void cut_off(Lane *lane) {
    lane->state = LANE_FULL;
    lane->length--;
}

/* Reads the lanes, and gives the number that are running. */
static Status poll_lanes(Decoder *decoder, int *running) {
    TokenCallback callback = decoder->engine->options.callback;
    const Scheduler *scheduler = &decoder->scheduler;
    Lane *lanes = scheduler->lanes;
    TRY(runtime_download(decoder->engine->runtime, lanes, decoder->device.lanes,
                         scheduler->lane_count * sizeof(Lane)));
    if (callback.on_token && lanes->state == LANE_RUNNING &&
        !callback.on_token(callback.context, lanes->token))
        cut_off(lanes);
    if (decoder->engine->options.stop_strings.count > 0)
        TRY(read_draws(decoder));
    *running = 0;
    for (Lane *lane = lanes; lane < lanes + scheduler->lane_count; lane++) {
        if (lane->state == LANE_RUNNING && lane->length == scheduler_answer(scheduler, lane)->limit)
            cut_off(lane);
        *running += lane->state == LANE_RUNNING;
    }
    return OK;
}

/* A prefill reads all the weights, so it waits until a quarter of the lanes are free. */
static bool is_worth_refilling(const Scheduler *scheduler, int running) {
    return scheduler_has_waiting(scheduler) &&
           scheduler->capacity - running >= CEIL_DIV(scheduler->capacity, 4);
}

/* On a CPU a token costs by the lane, so an ended lane leaves at once. On a device that replays it
 * hardly does, while a poll stalls the device and other lanes need a new recording. With
 * streamed weights each token is worth a poll; but lanes come and go at the same tokens, since on a
 * GPU a product's rounding may depend on their number. */
static Status decode(Decoder *decoder) {
    enum { TOKENS_BETWEEN_POLLS = 16 };
    const Engine *engine = decoder->engine;
    Scheduler *scheduler = &decoder->scheduler;
    Deadlines deadlines = {0};
    bool replays = engine->runtime->device->replay && !engine->options.callback.on_token;
    for (int age = 0, running;;) {
        if (age == 0 && is_worth_refilling(scheduler, scheduler->lane_count))
            scheduler_admit(scheduler);
        int lanes = scheduler->lane_count;
        if (age == 0 && lanes > 0)
            decoder_send_lanes(decoder);
        TRY(prefill(decoder));
        engine_phase(engine, "decode");
        if (!must_continue(decoder, lanes > 0))
            return OK;
        if (lanes == 0) {
            decoder_idle_pass(decoder, PASS_DECODE);
            continue;
        }
        if (age == 0) {
            decoder_fork_states(decoder);
            deadlines = deadlines_of(scheduler);
        }
        decoder_queue_token(decoder, age++);
        bool due = !replays || age % TOKENS_BETWEEN_POLLS == 0 || age == deadlines.all_ended ||
                   age == deadlines.first_cut;
        if (!due && !decoder_streams_weights(engine))
            continue;
        TRY(poll_lanes(decoder, &running));
        bool thinned = running <= (replays ? lanes / 2 : lanes - 1);
        bool refills = running < lanes && is_worth_refilling(scheduler, running);
        if (running == 0 || age == deadlines.first_cut || (due && (thinned || refills))) {
            TRY(retire(decoder));
            age = 0;
        }
        if (runtime_interrupted(engine->runtime))
            scheduler->lane_count = scheduler->rollout.count = 0;
    }
}

/* Each rank has `share` episodes in a row, and they travel as many at a time as there are lanes. */
static Status exchange(Decoder *decoder, Rollout *all, int share) {
    World *world = engine_world(decoder->engine);
    const Scheduler *scheduler = &decoder->scheduler;
    size_t limit = scheduler->limit, each = scheduler->capacity * limit;
    for (int first = 0; first < share; first += scheduler->capacity) {
        int count = MIN(scheduler->capacity, share - first);
        for (int i = 0; i < count && first + i < scheduler->rollout.count; i++) {
            const Episode *episode = &scheduler->rollout.episodes[first + i];
            for (int k = 0; k < episode->answer_length; k++)
                decoder->host_draws[world->rank * each + i * limit + k] = (Draw){
                    episode_answer(episode).ids[k], episode->logprobs[k], episode->entropies[k]};
        }
        world_gather(world, decoder->host_draws, each * sizeof(Draw));
        for (int rank = 0; rank < world->size; rank++)
            for (int i = 0, at = rank * share + first;
                 rank != world->rank && i < count && at + i < all->count; i++) {
                Episode *episode = &all->episodes[at + i];
                TRY(take_draws(decoder, decoder->host_draws + rank * each + i * limit,
                               MIN(scheduler->limit, episode->answer_limit), episode));
                TRY(announce(decoder, episode));
            }
    }
    return OK;
}

/* The cached keys of a short text are of no use once it is long. */
static Status check_short_context(const Engine *engine, const Rollout *rollout) {
    int most = config_short_context(&engine->model.config);
    for (const Episode *e = rollout->episodes; e < rollout->episodes + rollout->count; e++) {
        int limit = MIN(e->answer_limit, engine->options.generation.answer_length);
        if (e->prompt_length <= most && e->prompt_length + limit - 1 > most)
            return FAIL(ERR_INPUT,
                        "an answer to a prompt of %d tokens may not pass the %d at which the %s's "
                        "LongRoPE changes its frequencies; lower the length of answers",
                        e->prompt_length, most, engine->options.name);
    }
    return OK;
}

static Status answer_all(Decoder *decoder, Rollout *rollout) {
    const World *world = engine_world(decoder->engine);
    int share = CEIL_DIV(rollout->count, world->size);
    for (int i = 0; i < rollout->count; i++)
        clear_answer(&rollout->episodes[i]);
    decoder->scheduler.rollout =
        rollout_slice(rollout, MIN(rollout->count, world->rank * share), share);
    TRY(decode(decoder));
    TRY(runtime_check_interrupt(decoder->engine->runtime));
    return world->size > 1 ? exchange(decoder, rollout, share) : OK;
}

Status engine_generate(Engine *engine, Rollout *rollout, StopTokens stops,
                       const AnswerListener *listener) {
    RolloutLimits limits = engine->options.generation;
    assert(limits.episodes > 0 && limits.answer_length <= rollout->limits.answer_length);
    uint64_t hash = 0;
    for (const Episode *e = rollout->episodes; e < rollout->episodes + rollout->count; e++)
        hash = random_hash(hash + e->key, e->ids, e->prompt_length * sizeof *e->ids);
    TRY(engine_check_input(engine, hash));
    TRY(check_short_context(engine, rollout));

    Arena pinned, device = runtime_device_arena(engine->runtime);
    TRY(runtime_pinned_arena(engine->runtime, &pinned));
    void *weights = take_weights(engine, &device);
    Decoder decoder = decoder_carve(engine, pinned, device);
    decoder.stops = stops;
    decoder.listener = listener;
    if (weights)
        store_pin(engine->store, weights);
    Status status = answer_all(&decoder, rollout);
    if (weights)
        store_unpin(engine->store);
    text_free(&decoder.spelled);
    return status;
}
