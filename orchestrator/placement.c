/* From the flags of placement to a memory plan. */
#include "base/log.h"
#include "base/machine.h"
#include "orchestrator/run.h"

/* A switch moves tensors one tier below where the model computes: a frozen model's weights, a
 * trained one's optimizer, and at stage 3 its weights too. A model's own flags win. */
static Member place(const Runtime *runtime, Seat seat) {
    const ModelSettings *model = seat.model;
    Tier below = runtime->device->shares_host_memory ? TIER_SWAP : TIER_HOST;
    bool trained = engine_options(seat.engine)->training != NULL;
    bool moves_weights = seat.offloaded && (!trained || model->zero_stage == 3);
    Arrangement arrangement = {
        .placement = {moves_weights ? below : TIER_DEVICE, seat.offloaded ? below : TIER_DEVICE},
        .recompute = trained && model->gradient_checkpointing,
    };
    if (model->offload_param != AUTO)
        arrangement.placement.weights = model->offload_param;
    if (model->offload_optimizer != AUTO)
        arrangement.placement.optimizer = model->offload_optimizer;
    engine_arrange(seat.engine, arrangement);
    return (Member){seat.engine, seat.prefix, moves_weights || model->offload_param != AUTO,
                    seat.offloaded || model->offload_optimizer != AUTO};
}

static Status prepare_swap(Run *run, uint64_t bytes) {
    const Settings *settings = run->settings;
    const char *folder = settings->nvme_path ? settings->nvme_path : settings->output_dir;
    SwapFolder facts;
    if (!folder)
        return FAIL(ERR_USAGE, "offloading needs a folder for the swap; pass --nvme_path");
    TRY(swap_inspect(folder, &facts));
    if (facts.on_network && !settings->nvme_path)
        return FAIL(ERR_USAGE,
                    "%s is on a network filesystem, which is no place for the swap; pass "
                    "--nvme_path with a folder on a local drive",
                    folder);
    if (facts.free_bytes < bytes)
        return FAIL(ERR_SYSTEM,
                    "the swap needs %s (%llu bytes), and %s has %s free; make room, or "
                    "pass --nvme_path with a folder on a larger drive",
                    size_text(bytes).text, (unsigned long long)bytes, folder,
                    size_text(facts.free_bytes).text);
    run->runtime->options.swap_folder = folder;
    return folder_create(folder);
}

static void print_plan(const Run *run, const Problem *problem, const Plan *plan,
                       const Text *changes) {
    const Settings *settings = run->settings;
    const RuntimeOptions *options = &run->runtime->options;
    Printer *print = settings->dry_run ? log_result : log_note;
    if (changes->length > 0)
        print("to fit the memory budget, the plan adds:%s", changes->bytes);
    if (options->staging_depth < DEEPEST_STAGING)
        print("to fit the memory budget, less is read ahead from the swap");
    if (problem->updates_per_step == 0 && !settings->dry_run)
        return;
    print("device: %s; %s weights, micro-batches of %d tokens, seed %d",
          run->runtime->device->description, type_names[settings->dtype],
          options->micro_batch_tokens, settings->seed);
    plan_print_models(problem, plan, print);
    if (settings->dry_run)
        plan_print_phases(plan, print);
}

Status run_plan(Run *run, const Seat *seats, int count, StepLoad load) {
    const Settings *settings = run->settings;
    Problem problem = {
        .runtime = run->runtime,
        .count = count,
        .base_bytes = memory_resident_bytes() + load.host_bytes,
        .budget = settings->memory_budget ? settings->memory_budget : machine_memory_bytes(),
        .may_swap = settings->nvme_path != NULL,
        .micro_batch_fixed = settings->micro_batch_tokens != AUTO,
        .updates_per_step = load.updates,
        .tokens_per_update = load.tokens_per_update,
    };
    for (int i = 0; i < count; i++)
        problem.members[i] = place(run->runtime, seats[i]);

    Plan plan;
    Text changes = {0};
    Status status = plan_fit(&problem, &plan, &changes);
    if (status == OK)
        print_plan(run, &problem, &plan, &changes);
    text_free(&changes);
    if (status != OK || settings->dry_run)
        return status;

    run->planned_host_bytes = plan.peak[TIER_HOST];
    if (plan.peak[TIER_SWAP] > 0)
        TRY(prepare_swap(run, plan.peak[TIER_SWAP]));
    return plan_reserve(&problem, &plan);
}

Status run_load_frozen(Run *run, const EngineOptions *options, Seat seat, Engine **engine) {
    TRY(engine_create(run->runtime, options, engine));
    seat.engine = *engine;
    TRY(run_plan(run, &seat, 1, (StepLoad){0}));
    return engine_load(*engine);
}
