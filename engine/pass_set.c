#include "engine/pass_set.h"

/* A rank with no rows must still take part. It computes this, and gives it a derivative of 0. */
static const Sequence placeholder = {.ids = (const int32_t[]){0, 0}, .length = 1};

static Sequences own_part(Round round) {
    return round.own.count > 0 ? round.own : (Sequences){&placeholder, 1};
}

static void carve_pass(PassSet *set, int index, BatchSize size, Arena *pinned, Arena *device) {
    const Engine *engine = set->engine;
    Pass *pass = &set->passes[index];
    *pass = engine_pass(engine, set->kind);
    pass->holds = &set->holds;
    pass->stash = set->plan.stashes ? &set->stash : NULL;
    pass->defers_table = pass->stash && index > 0 && model_trains_tied_head(pass->model);
    pass->batch = engine_send_batch(engine, size, own_part(set->rounds[index]),
                                    engine_packing(engine, set->kind), pinned, device);
    teacher_join_pass(engine, pass, set->call, set->rounds[index].own);
    pass_carve_state(pass, device);
}

/* `sizes` has those of the set's rounds. */
static void lay_out(PassSet *set, const BatchSize *sizes, Arena *pinned, Arena *device) {
    const Engine *engine = set->engine;
    Pass *passes = set->passes;
    Placement placement = engine_placement(engine);
    for (int i = 0; i < set->count; i++)
        carve_pass(set, i, sizes[i], pinned, device);
    if (engine->model.head == HEAD_TOKENS)
        passes->unsharded =
            store_carve_unsharded(engine->store, placement, engine->model.vocabulary.segment,
                                  set->kind == PASS_TRAIN ? ACCESS_BOTH : ACCESS_WEIGHTS, device);
    teacher_carve_table(engine, passes, device);
    set->holds = store_carve_holds(engine->store, placement, set->plan.holds, device);

    Arena start = *device;
    size_t outputs = 0;
    for (int i = 0; i < set->count; i++) {
        Arena scratch = start;
        pass_carve_scratch(&passes[i], &scratch);
        device->used = MAX(device->used, scratch.used);
        outputs = MAX(outputs, (size_t)set->rounds[i].most_outputs);
    }
    TAKE(pinned, set->outputs, outputs * engine_world(engine)->size);
    TAKE(pinned, set->derivatives, outputs);
    TAKE(pinned, set->others_derivatives, outputs);
    TAKE(pinned, set->balance_sums, 2 * passes->balance.experts);
    if (set->plan.stashes)
        set->stash = stash_measure(pass_set_passes(set));
}

ArenaSizes pass_set_measure(PassSet *set, int count) {
    BatchSize sizes[MOST_TOGETHER] = {0};
    Arena pinned = {0}, device = {0};
    for (set->count = 0; set->count < count; set->count++) {
        sizes[set->count] = engine_largest_part(set->engine);
        set->rounds[set->count] = (Round){.most_outputs = sizes[set->count].picks};
    }
    lay_out(set, sizes, &pinned, &device);
    return (ArenaSizes){device.used, pinned.used};
}

static size_t pinned_overflow(const PassPlan *plan) {
    return plan->overflow_tier == TIER_HOST ? plan->overflow_bytes : 0;
}

/* The arenas are as large as any engine needs, and the stash has all that is left of the device's.
 */
static bool fits(PassSet *set, const BatchSize *sizes) {
    ArenaSizes reserved = set->engine->runtime->reserved.arenas;
    Arena pinned = {0}, device = {0};
    lay_out(set, sizes, &pinned, &device);
    arena_take(&pinned, pinned_overflow(&set->plan), 1);
    if (device.used > reserved.device || pinned.used > reserved.pinned)
        return false;
    set->stash.room.size = reserved.device - device.used;
    return stash_overflow_bytes(&set->stash) <= set->plan.overflow_bytes;
}

static void place_stash(PassSet *set, Arena *pinned, Arena *device) {
    size_t bytes = pinned_overflow(&set->plan);
    set->stash.room = arena_split(device, device->size - device->used);
    set->stash.overflow = bytes > 0 ? (Region){TIER_HOST, arena_take(pinned, bytes, 1), 0, bytes}
                                    : set->engine->runtime->swapped_activations;
    assert(stash_overflow_bytes(&set->stash) <= set->plan.overflow_bytes);
}

Status pass_set_begin(PassSet *set, BatchSplit split, int first) {
    const Engine *engine = set->engine;
    BatchSize sizes[MOST_TOGETHER] = {0};
    Arena pinned, device = runtime_device_arena(engine->runtime);
    set->call = split.call;
    /* Evenly split, micro-batches are at least half full. */
    int most = set->plan.together > 1 ? MIN(MOST_TOGETHER, 2 * set->plan.together) : 1;
    for (set->count = 0; set->count < most && first < split.call.count; set->count++) {
        Round round = set->rounds[set->count] = round_at(split, first);
        sizes[set->count] = batch_measure(own_part(round), split.packing);
        first = round.end;
    }
    while (set->count > 1 && !fits(set, sizes))
        set->count--;
    if (most > 1)
        set->count = (int)world_all_reduce(engine_world(engine), set->count).least;

    TRY(runtime_pinned_arena(engine->runtime, &pinned));
    lay_out(set, sizes, &pinned, &device);
    if (set->plan.stashes)
        place_stash(set, &pinned, &device);
    return OK;
}

void pass_set_end(const PassSet *set) {
    Runtime *runtime = set->engine->runtime;
    store_end_pass(set->engine->store);
    if (set->plan.overflow_bytes == 0)
        return;
    staging_discard(runtime->staging, POOL_ACTIVATIONS);
    if (set->plan.overflow_tier == TIER_HOST) /* the pinned arena's next user waits for it */
        runtime->uploaded = stream_mark(runtime->streams.compute);
}
