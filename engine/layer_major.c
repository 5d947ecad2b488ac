/* How many micro-batches go through a model together, where their activations wait, and the traffic
 * that follows. None of it changes a result. */
#include "engine/pass_set.h"

/* What an engine's passes find outside the device, on one rank. */
typedef struct {
    size_t weights, gradients;
    size_t all; /* with the optimizer's state */
} Offloaded;

static Offloaded offloaded(const Engine *engine) {
    const Engine *owner = engine->options.base_owner ? engine->options.base_owner : engine;
    StoreNeeds own = store_needs(engine->store, engine_placement(engine));
    StoreNeeds base = owner == engine ? own : store_needs(owner->store, engine_placement(engine));
    Offloaded there = {.gradients = own.offloaded_gradient_bytes};
    there.weights = base.placement.weights == TIER_DEVICE ? 0 : base.weight_bytes;
    there.all = there.weights + (own.placement.optimizer == TIER_DEVICE ? 0 : own.optimizer_bytes);
    return there;
}

/* As many as hold `slack` times the tokens of a call, unless the options allow fewer. */
static int wanted_together(const Engine *engine, PassKind kind, int slack) {
    int64_t tokens = engine_own_tokens(engine, kind), each = engine_largest_part(engine).tokens;
    int count = MOST_TOGETHER;
    if (tokens > 0)
        count = tokens > each ? (int)MIN(count, CEIL_DIV(slack * tokens, each)) : 1;
    for (int i = 0; i < engine->options.memory.layer_major.halvings; i++)
        count = CEIL_DIV(count, 2);
    return count;
}

/* A trained model takes no more room than its training does. */
static int evaluate_together(const Engine *engine) {
    int most = engine->options.training ? engine->model.config.layers + 1 : MOST_TOGETHER;
    return engine_weights_offloaded(engine) ? MIN(most, wanted_together(engine, PASS_EVALUATE, 2))
                                            : 1;
}

/* Activations overflow only if that moves fewer bytes than it spares, and to at most half the size
 * of what is offloaded. */
static void plan_stash(PassSet *set) {
    const Engine *engine = set->engine;
    LayerMajor options = engine->options.memory.layer_major;
    PassPlan *plan = &set->plan;
    Offloaded there = offloaded(engine);
    size_t wanted = wanted_together(engine, PASS_TRAIN, 1);
    if (there.weights + there.gradients == 0 || wanted == 1)
        return;
    plan->stashes = true;
    pass_set_measure(set, 1);
    size_t each = set->stash.bytes, room = size_multiply(wanted, each);
    if (!options.fills_budget)
        room = MIN(room, each + there.all);
    room = options.room_halvings < ROOM_HALVINGS ? room >> options.room_halvings : 0;
    bool swaps = options.swaps || engine->runtime->device->shares_host_memory;
    bool overflows = each < there.weights + there.gradients && !(swaps && options.spares_swap);
    size_t overflow = overflows ? there.all / 2 : 0;
    size_t together = MIN(wanted, (room + overflow) / each);
    if (together <= 1) {
        plan->stashes = false;
        return;
    }
    plan->together = (int)together;
    plan->pass_bytes = each;
    /* Smaller micro-batches are more, and each rounds its records up. */
    size_t needed = together * (each + (size_t)engine->model.config.layers * SWAP_ALIGNMENT);
    plan->room_bytes = room < together * each ? room : needed;
    if (plan->room_bytes == needed)
        return;
    plan->slot_bytes = set->stash.largest_record;
    plan->overflow_bytes = needed - room + plan->slot_bytes;
    plan->overflow_tier = swaps ? TIER_SWAP : TIER_HOST;
}

static int logit_chunks(const Engine *engine) {
    const Model *model = &engine->model;
    if (model->head != HEAD_TOKENS || engine->feature_rows > 0) /* a teacher stops before them */
        return 0;
    return (int)CEIL_DIV(engine_largest_part(engine).picks,
                         runtime_logit_rows(engine->runtime, model->vocabulary.rows));
}

PassPlan pass_plan(const Engine *engine, PassKind kind) {
    LayerMajor options = engine->options.memory.layer_major;
    bool trains = kind == PASS_TRAIN;
    if (engine->options.calls.longest_group == 0 || (trains && !engine->options.training))
        return (PassPlan){0};
    PassSet set = {engine, kind, .plan.together = trains ? 1 : evaluate_together(engine)};
    PassPlan *plan = &set.plan;
    if (trains)
        plan_stash(&set);
    /* A lone micro-batch gains least by them, so there they are the first to go. */
    bool holds = !options.rereads && (plan->together > 1 || options.room_halvings == 0);
    plan->holds = (HoldRequest){.table = holds && plan->together * logit_chunks(engine) > 1,
                                .experts = holds && plan->together > 1,
                                engine->model.vocabulary.segment,
                                trains ? ACCESS_BOTH : ACCESS_WEIGHTS};
    ArenaSizes sizes = pass_set_measure(&set, plan->together);
    Arena device = {.used = sizes.device}, pinned = {.used = sizes.pinned};
    arena_take(&device, plan->room_bytes, 1);
    arena_take(&pinned, plan->overflow_tier == TIER_HOST ? plan->overflow_bytes : 0, 1);
    plan->arenas = (ArenaSizes){device.used, pinned.used};
    return *plan;
}

/* How often a call fetches a segment's weights, and its gradient. */
typedef struct {
    uint64_t weights, gradients;
} Fetches;

static Fetches fetches_of(const Engine *engine, const PassPlan *plan, int segment, int passes) {
    const Model *model = &engine->model;
    uint64_t sets = CEIL_DIV(passes, plan->together),
             ways = plan->holds.access == ACCESS_BOTH ? 2 : 1;
    if (segment == model->tail || (model->segments[segment].expert && !plan->holds.experts))
        return (Fetches){ways * passes, passes};
    if (model->segments[segment].row == 0)
        return (Fetches){ways * sets, sets};
    if (model->head != HEAD_TOKENS || segment != model->vocabulary.segment || plan->holds.table)
        return (Fetches){sets, sets};
    uint64_t chunks = logit_chunks(engine), tied = model->config.tied;
    uint64_t deferred = plan->stashes && model_trains_tied_head(model) ? passes - sets : 0;
    return (Fetches){(ways * passes + deferred) * chunks + tied * sets, passes * (chunks + tied)};
}

static uint64_t overflow_of(const PassPlan *plan, int passes) {
    uint64_t bytes = passes * plan->pass_bytes;
    return plan->overflow_tier == TIER_SWAP ? bytes - MIN(bytes, plan->room_bytes) : 0;
}

SwapTraffic engine_traffic(const Engine *engine, bool trains, int micro_batches) {
    const Model *model = &engine->model;
    PassPlan plan = pass_plan(engine, trains ? PASS_TRAIN : PASS_EVALUATE);
    if (plan.together == 0 || micro_batches == 0)
        return (SwapTraffic){0};
    Placement placement = engine_placement(engine);
    uint64_t activations = micro_batches / plan.together * overflow_of(&plan, plan.together) +
                           overflow_of(&plan, micro_batches % plan.together);
    SwapTraffic traffic = {activations, activations};
    for (int i = 0; i < model->segment_count; i++) {
        Fetches fetches = fetches_of(engine, &plan, i, micro_batches);
        uint64_t weights = 0, gradients = 0;
        if (placement.weights == TIER_SWAP)
            weights = store_offloaded_bytes(engine->store, placement, i, VIEW_WEIGHTS);
        if (placement.optimizer == TIER_SWAP && trains)
            gradients = store_offloaded_bytes(engine->store, placement, i, VIEW_GRADIENTS);
        traffic.read += fetches.weights * weights + (fetches.gradients - 1) * gradients;
        traffic.written += fetches.gradients * gradients;
    }
    return traffic;
}
