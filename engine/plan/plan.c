#include "engine/plan/plan.h"

#include "base/log.h"

#define MIB ((uint64_t)1 << 20)

/* What libraries come to hold after planning: code paged in, stacks, oneDNN's packing buffers, the
 * CPU's workspace, and the rounding of each block to huge pages. */
#define LIBRARY_BYTES (36 * MIB)
#define LIBRARY_BYTES_PER_THREAD (4 * MIB)
/* An allowance for the kernels that cuBLAS loads on first use; it has not been measured. */
#define GPU_LIBRARY_BYTES (512 * MIB)

static void add(uint64_t *total, uint64_t bytes) {
    *total = size_add(*total, bytes);
}

Plan plan_measure(const PlanInput *input) {
    const Runtime *runtime = input->runtime;
    Tier device = plan_home(runtime, TIER_DEVICE);
    uint64_t lasting[TIER_COUNT] = {0}, file_piece = 0;
    ArenaSizes arenas[PHASE_COUNT] = {0};
    Plan plan = {.process = input->base_bytes + LIBRARY_BYTES +
                            input->threads * LIBRARY_BYTES_PER_THREAD +
                            (device == TIER_DEVICE ? GPU_LIBRARY_BYTES : 0)};

    for (const PlannedEngine *member = input->members; member < input->members + input->count;
         member++) {
        EngineNeeds needs = engine_needs(member->engine);
        StoreNeeds store = needs.store;
        for (Tier tier = 0; tier < TIER_COUNT; tier++)
            add(&lasting[plan_home(runtime, tier)], store.tier_bytes[tier]);
        arenas[PHASE_ROLLOUT] = arena_sizes_join(arenas[PHASE_ROLLOUT], needs.inference);
        arenas[PHASE_UPDATE] = arena_sizes_join(arenas[PHASE_UPDATE], needs.training);
        plan.shared = shared_needs_join(plan.shared, engine_shared_needs(needs));
        file_piece = MAX(file_piece, needs.file_piece_bytes);
        uint64_t passes =
            needs.groups_per_pass ? CEIL_DIV(input->groups_per_update, needs.groups_per_pass) : 0;
        SwapTraffic traffic = engine_traffic(member->engine, true, (int)passes);
        plan.written_per_step +=
            input->updates_per_step * (traffic.written + store.written_by_update);
        plan.sent_per_step +=
            input->updates_per_step * (passes * store.sent_by_pass + store.sent_by_update);
    }

    ArenaSizes staging = staging_size(runtime->device, plan.shared.staging);
    ArenaSizes exchange = runtime_exchange_size(runtime, plan.shared.exchange);
    staging = (ArenaSizes){staging.device + exchange.device, staging.pinned + exchange.pinned};
    add(&lasting[TIER_SWAP], plan.shared.swapped_activations);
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

/* What is not with the optimizer is gradients that stay on the device. */
static EngineBytes engine_bytes(const Runtime *runtime, StoreNeeds store) {
    Tier weights = store.placement.weights, optimizer = store.placement.optimizer;
    EngineBytes held = {0};
    store.tier_bytes[weights] -= store.weight_bytes;
    uint64_t placed = MIN(store.optimizer_bytes, store.tier_bytes[optimizer]);
    held.weights[plan_home(runtime, weights)] = store.weight_bytes;
    held.optimizer[plan_home(runtime, optimizer)] = placed;
    held.optimizer[plan_home(runtime, TIER_DEVICE)] += store.optimizer_bytes - placed;
    return held;
}

MemoryBreakdown plan_breakdown(const PlanInput *input) {
    Plan plan = plan_measure(input);
    MemoryBreakdown breakdown = {0};
    memcpy(breakdown.working, plan.peak, sizeof plan.peak);
    breakdown.working[TIER_HOST] -= plan.process;
    for (int i = 0; i < input->count; i++) {
        EngineBytes *held = &breakdown.members[i];
        *held = engine_bytes(input->runtime, engine_needs(input->members[i].engine).store);
        for (Tier tier = 0; tier < TIER_COUNT; tier++)
            breakdown.working[tier] -=
                MIN(breakdown.working[tier], held->weights[tier] + held->optimizer[tier]);
    }
    return breakdown;
}

static Status reserve(const PlanInput *input, const Plan *plan) {
    Runtime *runtime = input->runtime;
    TRY(runtime_reserve(runtime, plan->shared));
    /* Not a KV cache, nor the room of a set of micro-batches: the rows may never be so long. */
    bool alone = true;
    for (int i = 0; i < input->count; i++)
        alone &= engine_needs(input->members[i].engine).train_together <= 1;
    if (alone)
        runtime_touch(runtime, runtime->device_block,
                      MIN(plan->activations[PHASE_UPDATE], plan->shared.arenas.device));
    for (int i = 0; i < input->count; i++)
        TRY(engine_reserve(input->members[i].engine));
    return OK;
}

Status plan_reserve(const PlanInput *input, const Plan *plan) {
    Status status = reserve(input, plan);
    if (input->runtime->device->shares_host_memory)
        return AT(status, "there is less room than planned (--memory_budget sets the plan's)");
    return AT(status,
              "there is less room than planned; set --gpu_memory_budget below %s, or pass "
              "--offload or a lower --micro_batch_tokens",
              size_text(plan->peak[TIER_DEVICE]).text);
}
