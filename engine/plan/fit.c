/* The search for options under which a plan fits its budgets, and the refusal if there are none. */
#include <inttypes.h>

#include "base/log.h"
#include "engine/plan/step_time.h"

/* One way to need less of a tier. To offload is to move to the tier below it. */
typedef struct {
    enum {
        SHARD_GRADIENTS,
        SHARD_WEIGHTS,
        OFFLOAD_ACTIVATIONS,
        RECOMPUTE,
        OFFLOAD_WEIGHTS,
        OFFLOAD_OPTIMIZER,
        OFFLOAD_GRADIENTS,
        SHALLOWER,
        FEWER_TOGETHER,
        REREAD,
        HALVE_MICRO_BATCH,
        HALVE_LANES,
        STREAM_GENERATION
    } kind;
    Tier relieves;
    int member;
    bool made;
} Move;

enum {
    MOST_HALVINGS = 5,
    MOST_LANE_HALVINGS = 12,
    MOVES_PER_TIER =
        (9 + MOST_LANE_HALVINGS + ROOM_HALVINGS + LAYER_MAJOR_HALVINGS) * MAX_PLANNED_ENGINES +
        DEEPEST_STAGING + MOST_HALVINGS
};

/* With this many lanes, a CPU spends a token on arithmetic and not on reading the weights. Waves of
 * that size cost it little and change no bit, so they come before anything is offloaded. */
enum { AMPLE_CPU_LANES = 32 };

typedef struct {
    const PlanInput *input;
    MemoryOptions given[MAX_PLANNED_ENGINES];
    int given_lanes[MAX_PLANNED_ENGINES];
    RuntimeOptions given_options;
    Move moves[2 * MOVES_PER_TIER]; /* for each tier, the cheapest in time first */
    int count;
    unsigned banned[MAX_PLANNED_ENGINES]; /* kinds of move, as bits */
} Search;

static bool is_trained(const PlannedEngine *member) {
    return engine_options(member->engine)->training != NULL;
}

/* Those that leave a member at least so many lanes. */
static int lane_halvings(const Search *search, int member, int fewest) {
    int halvings = 0;
    for (int lanes = search->given_lanes[member];
         halvings < MOST_LANE_HALVINGS && lanes >= 2 * fewest; halvings++)
        lanes = CEIL_DIV(lanes, 2);
    return halvings;
}

static int cheap_lane_halvings(const Search *search, int member) {
    return search->input->runtime->device->shares_host_memory
               ? lane_halvings(search, member, AMPLE_CPU_LANES)
               : 0;
}

/* Each halves the device's room for them. Beside a GPU, one takes them from the host to the swap.
 */
static int activation_moves(const PlanInput *input, int member, Tier tier, bool may_offload) {
    bool trained = is_trained(&input->members[member]);
    if (tier == plan_home(input->runtime, TIER_DEVICE))
        return trained ? ROOM_HALVINGS : 1;
    return trained && may_offload;
}

/* With `overrule`, also the moves that flags forbid. */
static void list_moves(Search *search, Tier tier, bool overrule) {
    const PlanInput *input = search->input;
    const PlannedEngine *members = input->members;
    bool may_offload = tier == TIER_DEVICE || input->may_swap || overrule;
    bool may_shard = input->runtime->options.world->size > 1;
    Move *move = search->moves + search->count;
    for (int i = 0; i < input->count; i++)
        for (int left = cheap_lane_halvings(search, i); left > 0; left--)
            *move++ = (Move){HALVE_LANES, tier, .member = i};
    for (int i = input->count - 1; i >= 0 && may_shard; i--)
        if (overrule || !members[i].stage_fixed)
            *move++ = (Move){is_trained(&members[i]) ? SHARD_GRADIENTS : SHARD_WEIGHTS, tier,
                             .member = i};
    for (int i = input->count - 1; i >= 0 && may_shard; i--)
        if (is_trained(&members[i]) && (overrule || !members[i].stage_fixed))
            *move++ = (Move){SHARD_WEIGHTS, tier, .member = i};
    for (int i = input->count - 1; i >= 0; i--)
        for (int left = activation_moves(input, i, tier, may_offload); left > 0; left--)
            *move++ = (Move){OFFLOAD_ACTIVATIONS, tier, .member = i};
    for (int i = input->count - 1; i >= 0; i--)
        if (is_trained(&members[i]))
            *move++ = (Move){RECOMPUTE, tier, .member = i};
    for (int i = input->count - 1; i >= 0 && may_offload; i--)
        if (!is_trained(&members[i]) && (overrule || !members[i].weights_fixed))
            *move++ = (Move){OFFLOAD_WEIGHTS, tier, .member = i};
    for (int i = input->count - 1; i >= 0 && may_offload; i--)
        if (is_trained(&members[i]) && (overrule || !members[i].optimizer_fixed))
            *move++ = (Move){OFFLOAD_OPTIMIZER, tier, .member = i};
    for (int i = input->count - 1; i >= 0 && tier == TIER_DEVICE; i--)
        if (is_trained(&members[i]))
            *move++ = (Move){OFFLOAD_GRADIENTS, tier, .member = i};
    for (int i = input->count - 1; i >= 0 && may_offload; i--)
        if (is_trained(&members[i]) && (overrule || !members[i].weights_fixed))
            *move++ = (Move){OFFLOAD_WEIGHTS, tier, .member = i};
    for (int depth = search->given_options.staging_depth; depth > 1; depth--)
        *move++ = (Move){SHALLOWER, .relieves = tier};
    for (int halving = 0; halving < LAYER_MAJOR_HALVINGS; halving++)
        for (int i = input->count - 1; i >= 0; i--)
            *move++ = (Move){FEWER_TOGETHER, tier, .member = i};
    for (int i = input->count - 1; i >= 0; i--)
        *move++ = (Move){REREAD, tier, .member = i};
    for (int i = 0; i < MOST_HALVINGS && (overrule || !input->micro_batch_fixed); i++)
        *move++ = (Move){HALVE_MICRO_BATCH, .relieves = tier};
    for (int i = 0; i < input->count; i++)
        for (int left = lane_halvings(search, i, 1) - cheap_lane_halvings(search, i); left > 0;
             left--)
            *move++ = (Move){HALVE_LANES, tier, .member = i};
    for (int i = 0; i < input->count; i++)
        *move++ = (Move){STREAM_GENERATION, tier, .member = i};
    search->count = (int)(move - search->moves);
}

static Tier offloaded(const Runtime *runtime, Tier home, Tier from) {
    bool there = home == from || (home == TIER_DEVICE && runtime->device->shares_host_memory);
    return there ? from + 1 : home;
}

/* Sets engines and runtime to what was given plus the moves made, and gives the tier's peak. */
static uint64_t apply(const Search *search, Tier tier) {
    const PlanInput *input = search->input;
    RuntimeOptions *options = &input->runtime->options;
    MemoryOptions memories[MAX_PLANNED_ENGINES];
    int lanes[MAX_PLANNED_ENGINES];
    memcpy(lanes, search->given_lanes, sizeof lanes);
    memcpy(memories, search->given, sizeof memories);
    *options = search->given_options;
    for (const Move *move = search->moves; move < search->moves + search->count; move++) {
        MemoryOptions *memory = &memories[move->member];
        Placement *placement = &memory->placement;
        if (!move->made)
            continue;
        switch (move->kind) {
        case SHARD_GRADIENTS:
            placement->stage = MAX(placement->stage, 2);
            break;
        case SHARD_WEIGHTS:
            placement->stage = 3;
            break;
        case OFFLOAD_ACTIVATIONS:
            if (move->relieves == plan_home(input->runtime, TIER_DEVICE))
                memory->layer_major.room_halvings++;
            else
                memory->layer_major.swaps = true;
            break;
        case FEWER_TOGETHER:
            memory->layer_major.halvings++;
            break;
        case REREAD:
            memory->layer_major.rereads = true;
            break;
        case RECOMPUTE:
            memory->recompute = true;
            break;
        case OFFLOAD_WEIGHTS:
            placement->weights = offloaded(input->runtime, placement->weights, move->relieves);
            break;
        case OFFLOAD_OPTIMIZER:
            placement->optimizer = offloaded(input->runtime, placement->optimizer, move->relieves);
            break;
        case OFFLOAD_GRADIENTS:
            placement->gradients_stay = false;
            break;
        case SHALLOWER:
            options->staging_depth = MAX(1, options->staging_depth - 1);
            break;
        case HALVE_MICRO_BATCH:
            options->micro_batch_tokens = CEIL_DIV(options->micro_batch_tokens, 2);
            break;
        case HALVE_LANES:
            lanes[move->member] = CEIL_DIV(lanes[move->member], 2);
            break;
        case STREAM_GENERATION:
            memory->streams_generation = true;
            break;
        }
    }
    for (int i = 0; i < input->count; i++) {
        engine_set_memory_options(input->members[i].engine, memories[i]);
        engine_set_lanes(input->members[i].engine, lanes[i]);
    }
    return plan_measure(input).peak[tier];
}

/* Makes moves until the tier fits, and then takes back, dearest first, each that it can do without.
 * A move may save nothing until another is made, so none is judged on the way in. */
static void relieve(Search *search, Tier tier, bool overrule) {
    uint64_t budget = search->input->budget[tier];
    int first = search->count;
    list_moves(search, tier, overrule);
    uint64_t peak = apply(search, tier);
    for (int i = first; i < search->count && peak > budget; i++) {
        Move *move = &search->moves[i];
        move->made = !(search->banned[move->member] & 1u << move->kind);
        peak = move->made ? apply(search, tier) : peak;
    }
    for (int i = search->count - 1; i >= first; i--) {
        if (!search->moves[i].made)
            continue;
        search->moves[i].made = false;
        uint64_t without = apply(search, tier);
        search->moves[i].made = without > MAX(budget, peak);
        peak = search->moves[i].made ? peak : without;
    }
    apply(search, tier);
}

/* What leaves the device fills the host, so the device comes first. */
static Plan solve(Search *search, bool overrule) {
    search->count = 0;
    if (!search->input->runtime->device->shares_host_memory)
        relieve(search, TIER_DEVICE, overrule);
    relieve(search, TIER_HOST, overrule);
    return plan_measure(search->input);
}

/* A smaller gain may be the measurement's noise. */
#define WORTHWHILE_SHARE 0.98

/* The order of the moves is only a guess at their costs. So each that was made is banned in turn,
 * for the later ones to take its place, and stays banned if a step is then faster. The micro-batch
 * changes rounding, so it is settled before anything is measured. If that fails, the guess stands.
 */
static Plan try_faster_moves(const Search *solved) {
    const PlanInput *input = solved->input;
    Search best = *solved;
    best.given_options.micro_batch_tokens = input->runtime->options.micro_batch_tokens;
    best.banned[0] = 1u << HALVE_MICRO_BATCH; /* like all moves of no member, it is the first's */
    for (Move *move = best.moves; move < best.moves + best.count; move++)
        move->made &= !(best.banned[move->member] & 1u << move->kind);
    uint64_t first_swap = plan_measure(input).peak[TIER_SWAP];
    unsigned tried[MAX_PLANNED_ENGINES] = {0};

    for (int i = 0; i < best.count; i++) {
        Move move = best.moves[i];
        if (!move.made || tried[move.member] & 1u << move.kind)
            continue;
        tried[move.member] |= 1u << move.kind;
        Search other = best;
        other.banned[move.member] |= 1u << move.kind;
        Plan plan = solve(&other, false);
        if (plan.peak[TIER_HOST] > input->budget[TIER_HOST] ||
            plan.peak[TIER_SWAP] > MAX(first_swap, input->swap_room))
            continue;
        if (step_time_measure(input, MAX(first_swap, plan.peak[TIER_SWAP])) != OK)
            break;
        double seconds = step_seconds(step_time(input));
        apply(&best, TIER_HOST);
        if (seconds < WORTHWHILE_SHARE * step_seconds(step_time(input))) {
            best = other;
            i = -1;
        }
    }
    apply(&best, TIER_HOST);
    return plan_measure(input);
}

static void list_changes(const Search *search, Text *flags) {
    const PlanInput *input = search->input;
    for (int i = 0; i < input->count; i++) {
        const char *prefix = input->members[i].prefix;
        MemoryOptions now = engine_options(input->members[i].engine)->memory,
                      given = search->given[i];
        if (now.placement.stage != given.placement.stage)
            text_printf(flags, " --%szero_stage %d", prefix, now.placement.stage);
        if (now.recompute != given.recompute)
            text_printf(flags, " --%sgradient_checkpointing", prefix);
        if (now.placement.weights != given.placement.weights)
            text_printf(flags, " --%soffload_param %s", prefix, tier_names[now.placement.weights]);
        if (now.placement.optimizer != given.placement.optimizer)
            text_printf(flags, " --%soffload_optimizer %s", prefix,
                        tier_names[now.placement.optimizer]);
    }
    if (input->runtime->options.micro_batch_tokens != search->given_options.micro_batch_tokens)
        text_printf(flags, " --micro_batch_tokens %d", input->runtime->options.micro_batch_tokens);
}

static const struct {
    const char *memory, *holder, *flag;
} words[] = {[TIER_DEVICE] = {"GPU memory",
                              "--gpu_memory_budget may take by default, which is what the GPU has "
                              "free less a reserve for CUDA's libraries",
                              "--gpu_memory_budget"},
             [TIER_HOST] = {"memory", "this machine has", "--memory_budget"}};

/* The plan never chooses this itself. The text is for the middle of a refusal. */
static const char *quantizing_advice(const PlanInput *input) {
    const EngineOptions *first = engine_options(input->members[0].engine);
    if (first->bits == 4)
        return "";
    if (!first->training || engine_model(input->members[0].engine)->lora.rank > 0)
        return " (--load_in_4bit needs less, and changes results)";
    return input->count > 1 ? " (--use_peft --load_in_4bit needs less, as do --ref_bits 4 and "
                              "--reward_bits 4 where they apply; all change results)"
                            : " (--use_peft --load_in_4bit needs less, and changes results)";
}

static Status refuse(Search *search, Tier tier, uint64_t peak, Text *changes) {
    const PlanInput *input = search->input;
    Plan least = solve(search, true);
    if (least.peak[tier] > peak) /* a small model takes less than the buffers of offloading */
        least = solve(search, false);
    list_changes(search, changes);
    if (least.peak[TIER_SWAP] > 0 && !input->swap_folder)
        text_printf(changes, " --nvme_path .");
    for (Tier each = TIER_DEVICE; each <= TIER_HOST; each++) {
        uint64_t bytes = least.peak[each];
        if (bytes > MAX(input->budget[each], input->capacity[each]))
            return FAIL(ERR_INPUT,
                        "the run needs %s of %s with everything offloaded, which is %s more than "
                        "%s; lower --max_seq_len (in ppo and grpo, --max_prompt_seq_len or "
                        "--max_answer_seq_len), or in fp32 "
                        "pass --dtype bf16",
                        size_text(bytes).text, words[each].memory,
                        size_text(bytes - input->capacity[each]).text, words[each].holder);
        if (bytes > input->budget[each]) /* with a margin, since the process's own size varies */
            text_printf(changes, " %s %" PRIu64 "M", words[each].flag,
                        input->sharers[each] * ((bytes >> 20) + (each == TIER_HOST ? 8 : 1)));
    }
    return FAIL(
        ERR_INPUT, "the run needs %s of %s, which is %s over the budget of %s%s; it fits with:%s",
        size_text(peak).text, words[tier].memory, size_text(peak - input->budget[tier]).text,
        size_text(input->budget[tier]).text, quantizing_advice(input), text_str(changes).bytes);
}

Status plan_fit(const PlanInput *input, Plan *plan, Text *changes) {
    Search search = {.input = input, .given_options = input->runtime->options};
    for (int i = 0; i < input->count; i++) {
        const EngineOptions *options = engine_options(input->members[i].engine);
        search.given[i] = options->memory;
        search.given_lanes[i] = options->generation.episodes;
    }
    *plan = solve(&search, false);
    if (plan->shared.swapped_activations > 0 && plan->peak[TIER_SWAP] > input->swap_room) {
        for (int i = 0; i < input->count; i++)
            search.given[i].layer_major.spares_swap = true;
        *plan = solve(&search, false);
    }
    for (Tier tier = TIER_DEVICE; tier <= TIER_HOST; tier++)
        if (plan->peak[tier] > input->budget[tier])
            return refuse(&search, tier, plan->peak[tier], changes);
    if (step_time_is_predictable(input) && step_time_is_worth_measuring(input))
        *plan = try_faster_moves(&search);
    for (int i = 0; i < input->count; i++) {
        int lanes = engine_options(input->members[i].engine)->generation.episodes;
        plan->fewer_lanes = lanes < search.given_lanes[i] ? lanes : plan->fewer_lanes;
    }
    list_changes(&search, changes);
    return text_status(changes);
}
