#include "engine/plan/plan.h"

#include <inttypes.h>

#define MIB ((uint64_t)1 << 20)

/* What libraries come to hold after planning: code paged in, stacks, oneDNN's packing buffers, the
 * CPU's workspace, and the rounding of each block to huge pages. */
#define LIBRARY_BYTES (36 * MIB)
#define LIBRARY_BYTES_PER_THREAD (4 * MIB)

static void add(uint64_t *total, uint64_t bytes) {
    *total = size_add(*total, bytes);
}

static Plan measure(const Problem *problem) {
    const Runtime *runtime = problem->runtime;
    Tier device = runtime->device->shares_host_memory ? TIER_HOST : TIER_DEVICE;
    uint64_t lasting[TIER_COUNT] = {0}, file_piece = 0;
    ArenaSizes arenas[PHASE_COUNT] = {0};
    Plan plan = {.process = problem->base_bytes + LIBRARY_BYTES +
                            cpu_threads() * LIBRARY_BYTES_PER_THREAD};

    for (const Member *member = problem->members; member < problem->members + problem->count;
         member++) {
        EngineNeeds needs = engine_needs(member->engine);
        StoreNeeds store = needs.store;
        Placement placement = store.placement;
        add(&lasting[placement.weights == TIER_DEVICE ? device : placement.weights],
            store.weight_bytes);
        add(&lasting[placement.optimizer == TIER_DEVICE ? device : placement.optimizer],
            store.optimizer_bytes);
        arenas[PHASE_ROLLOUT] = arena_sizes_join(arenas[PHASE_ROLLOUT], needs.inference);
        arenas[PHASE_UPDATE] = arena_sizes_join(arenas[PHASE_UPDATE], needs.training);
        plan.shared = shared_needs_join(plan.shared, engine_shared_needs(needs));
        file_piece = MAX(file_piece, needs.file_piece_bytes);
        uint64_t passes =
            needs.groups_per_pass ? CEIL_DIV(problem->groups_per_update, needs.groups_per_pass) : 0;
        plan.written_per_step +=
            problem->updates_per_step * (passes * needs.written_by_pass + store.written_by_update);
    }

    ArenaSizes staging = staging_size(runtime->device, plan.shared.staging);
    if (lasting[TIER_SWAP] > 0)
        staging.pinned += swap_host_bytes(runtime->options.aio);
    plan.staging = staging.device + staging.pinned;
    add(&lasting[device], staging.device);
    add(&lasting[TIER_HOST], staging.pinned + plan.process);

    /* The arenas keep their pages, so by the time of saving they hold the most that any pass took.
     */
    arenas[PHASE_SAVE] = plan.shared.arenas;
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        uint64_t *bytes = plan.bytes[phase];
        memcpy(bytes, lasting, sizeof lasting);
        plan.activations[phase] = size_add(arenas[phase].device, arenas[phase].pinned);
        add(&bytes[device], arenas[phase].device);
        add(&bytes[TIER_HOST],
            arenas[phase].pinned + (phase == PHASE_LOAD || phase == PHASE_SAVE ? file_piece : 0));
        for (Tier tier = 0; tier < TIER_COUNT; tier++)
            plan.peak[tier] = MAX(plan.peak[tier], bytes[tier]);
    }
    return plan;
}

/* One way to need less memory. */
typedef struct {
    enum {
        RECOMPUTE,
        SWAP_WEIGHTS,
        SWAP_OPTIMIZER,
        SHALLOWER,
        HALVE_MICRO_BATCH,
        STREAM_GENERATION
    } kind;
    int member;
    bool made;
} Move;

enum { MOST_HALVINGS = 5 };

typedef struct {
    const Problem *problem;
    Arrangement given[MAX_MEMBERS];
    RuntimeOptions given_options;
    Move moves[4 * MAX_MEMBERS + DEEPEST_STAGING + MOST_HALVINGS]; /* the cheapest in time first */
    int count;
} Search;

static bool is_trained(const Member *member) {
    return engine_options(member->engine)->training != NULL;
}

/* With `overrule`, also the moves that flags forbid. */
static void list_moves(Search *search, bool overrule) {
    const Problem *problem = search->problem;
    const Member *members = problem->members;
    bool may_swap = problem->may_swap || overrule;
    Move *move = search->moves;
    for (int i = problem->count - 1; i >= 0; i--)
        if (is_trained(&members[i]))
            *move++ = (Move){RECOMPUTE, .member = i};
    for (int i = problem->count - 1; i >= 0 && may_swap; i--)
        if (!is_trained(&members[i]) && (overrule || !members[i].weights_fixed))
            *move++ = (Move){SWAP_WEIGHTS, .member = i};
    for (int i = problem->count - 1; i >= 0 && may_swap; i--)
        if (is_trained(&members[i]) && (overrule || !members[i].optimizer_fixed))
            *move++ = (Move){SWAP_OPTIMIZER, .member = i};
    for (int i = problem->count - 1; i >= 0 && may_swap; i--)
        if (is_trained(&members[i]) && (overrule || !members[i].weights_fixed))
            *move++ = (Move){SWAP_WEIGHTS, .member = i};
    for (int depth = search->given_options.staging_depth; depth > 1; depth--)
        *move++ = (Move){.kind = SHALLOWER};
    for (int i = 0; i < MOST_HALVINGS && (overrule || !problem->micro_batch_fixed); i++)
        *move++ = (Move){.kind = HALVE_MICRO_BATCH};
    for (int i = 0; i < problem->count; i++)
        *move++ = (Move){STREAM_GENERATION, .member = i};
    search->count = (int)(move - search->moves);
}

/* Sets engines and runtime to what was given plus the moves made, and gives the host's peak. */
static uint64_t apply(const Search *search) {
    const Problem *problem = search->problem;
    RuntimeOptions *options = &problem->runtime->options;
    Arrangement arrangements[MAX_MEMBERS];
    memcpy(arrangements, search->given, sizeof arrangements);
    *options = search->given_options;
    for (const Move *move = search->moves; move < search->moves + search->count; move++) {
        Arrangement *arrangement = &arrangements[move->member];
        if (!move->made)
            continue;
        switch (move->kind) {
        case RECOMPUTE:
            arrangement->recompute = true;
            break;
        case SWAP_WEIGHTS:
            arrangement->placement.weights = TIER_SWAP;
            break;
        case SWAP_OPTIMIZER:
            arrangement->placement.optimizer = TIER_SWAP;
            break;
        case SHALLOWER:
            options->staging_depth--;
            break;
        case HALVE_MICRO_BATCH:
            options->micro_batch_tokens = CEIL_DIV(options->micro_batch_tokens, 2);
            break;
        case STREAM_GENERATION:
            arrangement->streams_generation = true;
            break;
        }
    }
    for (int i = 0; i < problem->count; i++)
        engine_arrange(problem->members[i].engine, arrangements[i]);
    return measure(problem).peak[TIER_HOST];
}

/* Makes moves until the run fits, and then takes back, dearest first, each that it can do without.
 * A move may save nothing until another is made, so none is judged on the way in. */
static uint64_t solve(Search *search, bool overrule) {
    uint64_t budget = search->problem->budget;
    list_moves(search, overrule);
    uint64_t peak = apply(search);
    for (int i = 0; i < search->count && peak > budget; i++) {
        search->moves[i].made = true;
        peak = apply(search);
    }
    for (int i = search->count - 1; i >= 0; i--) {
        if (!search->moves[i].made)
            continue;
        search->moves[i].made = false;
        uint64_t without = apply(search);
        search->moves[i].made = without > MAX(budget, peak);
        peak = search->moves[i].made ? peak : without;
    }
    return apply(search);
}

static void list_changes(const Search *search, Text *flags) {
    const Problem *problem = search->problem;
    for (int i = 0; i < problem->count; i++) {
        const char *prefix = problem->members[i].prefix;
        Arrangement now = engine_options(problem->members[i].engine)->arrangement,
                    given = search->given[i];
        if (now.recompute != given.recompute)
            text_printf(flags, " --%sgradient_checkpointing", prefix);
        if (now.placement.weights != given.placement.weights)
            text_printf(flags, " --%soffload_param %s", prefix, tier_names[now.placement.weights]);
        if (now.placement.optimizer != given.placement.optimizer)
            text_printf(flags, " --%soffload_optimizer %s", prefix,
                        tier_names[now.placement.optimizer]);
    }
    if (problem->runtime->options.micro_batch_tokens != search->given_options.micro_batch_tokens)
        text_printf(flags, " --micro_batch_tokens %d",
                    problem->runtime->options.micro_batch_tokens);
}

Status plan_fit(const Problem *problem, Plan *plan, Text *changes) {
    Search search = {.problem = problem, .given_options = problem->runtime->options};
    for (int i = 0; i < problem->count; i++)
        search.given[i] = engine_options(problem->members[i].engine)->arrangement;
    uint64_t peak = solve(&search, false);
    if (peak <= problem->budget) {
        *plan = measure(problem);
        list_changes(&search, changes);
        return text_status(changes);
    }

    uint64_t least = solve(&search, true);
    if (least > MAX(problem->budget, problem->machine_bytes))
        return FAIL(ERR_INPUT,
                    "the run needs %s of memory with everything offloaded, which is %s more "
                    "than this machine has; lower the lengths or "
                    "--per_device_generation_batch_size, or pass --dtype bf16",
                    size_text(least).text, size_text(least - problem->machine_bytes).text);
    list_changes(&search, changes);
    if (measure(problem).peak[TIER_SWAP] > 0 && !problem->has_swap_folder)
        text_printf(changes, " --nvme_path .");
    if (least > problem->budget) /* with a margin, since the process's own size varies a little */
        text_printf(changes, " --memory_budget %" PRIu64 "M", least / MIB + 8);
    return FAIL(ERR_INPUT,
                "the run needs %s of memory, which is %s over the budget of %s; it fits with:%s",
                size_text(peak).text, size_text(peak - problem->budget).text,
                size_text(problem->budget).text, text_str(changes).bytes);
}

Status plan_reserve(const Problem *problem, const Plan *plan) {
    TRY(runtime_reserve(problem->runtime, plan->shared));
    for (int i = 0; i < problem->count; i++)
        TRY(engine_reserve(problem->members[i].engine));
    return OK;
}
