#include "orchestrator/setup/placement.h"

#include "base/log.h"
#include "base/machine.h"

/* Stage 1 sends no more than stage 0, and each rank updates less. */
static int stage_of(Role role, bool trained) {
    if (role.model->zero_stage != AUTO)
        return role.model->zero_stage;
    return trained ? 1 : role.twin && role.twin->zero_stage == 3 ? 3 : 0;
}

static int tier_asked(const Runtime *runtime, int own_flag, bool by_switch) {
    Tier below = runtime->device->shares_host_memory ? TIER_SWAP : TIER_HOST;
    return own_flag != AUTO ? own_flag : by_switch ? (int)below : AUTO;
}

/* A switch moves tensors one tier below where the model computes: a frozen model's weights, a
 * trained one's optimizer, and at stage 3 its weights too. A model's own flags win. */
static int weights_asked(const Runtime *runtime, Role role, bool trained) {
    return tier_asked(runtime, role.model->offload_param,
                      role.offloaded && (!trained || role.model->zero_stage == 3));
}

static PlannedEngine place(const Run *run, Role role) {
    const Runtime *runtime = run->runtime;
    const HardwareOptions *hardware = &run->options->hardware;
    uint64_t budget = run->gpu ? hardware->gpu_memory_budget : hardware->memory_budget;
    const ModelOptions *model = role.model;
    bool trained = engine_options(role.engine)->training != NULL;
    int weights = weights_asked(runtime, role, trained);
    int optimizer = tier_asked(runtime, model->offload_optimizer, role.offloaded);
    Placement placement = {
        weights == AUTO ? TIER_DEVICE : weights, optimizer == AUTO ? TIER_DEVICE : optimizer,
        .gradients_stay = !runtime->device->shares_host_memory, .stage = stage_of(role, trained)};
    engine_set_memory_options(role.engine,
                              (MemoryOptions){placement,
                                              .recompute = trained && model->gradient_checkpointing,
                                              .layer_major.fills_budget = budget > 0});
    return (PlannedEngine){role.engine,
                           role.prefix,
                           weights != AUTO,
                           optimizer != AUTO,
                           model->zero_stage != AUTO,
                           role.more_evaluations,
                           role.more_trainings};
}

static const char *merged_adapter(const EngineOptions *options) {
    return engine_keeps_adapter(options) ? NULL : options->adapter;
}

static bool same_if_any(const char *a, const char *b) {
    return a && b ? paths_are_same(a, b) : a == b;
}

static bool have_same_base(const EngineOptions *a, const EngineOptions *b) {
    return paths_are_same(a->folder, b->folder) && a->tokens == b->tokens &&
           same_if_any(merged_adapter(a), merged_adapter(b)) &&
           same_if_any(a->initialisation.checkpoint.file, b->initialisation.checkpoint.file);
}

static bool freezes_base(const Training *training) {
    return !training || training->peft.on || (training->lora.rank > 0 && training->lora.only);
}

const Engine *run_base_owner(const Run *run, Role owner, Role borrower,
                             const EngineOptions *options) {
    if (!owner.engine)
        return NULL;
    const EngineOptions *own = engine_options(owner.engine);
    int weights = weights_asked(run->runtime, borrower, options->training != NULL);
    int stage = borrower.model->zero_stage;
    bool same_place = (weights == AUTO || weights == weights_asked(run->runtime, owner, true)) &&
                      (stage == AUTO || (stage == 3) == (owner.model->zero_stage == 3));
    bool same_bits = run_bits(run, borrower, options) == own->bits;
    bool lends = engine_model(owner.engine)->lora.only && !own->base_owner &&
                 (own->head == HEAD_TOKENS || options->head == HEAD_SCALAR);
    return lends && freezes_base(options->training) && have_same_base(own, options) && same_bits &&
                   same_place
               ? owner.engine
               : NULL;
}

static const char *swap_folder(const Run *run) {
    return run->options->nvme_path ? run->options->nvme_path : run->output_dir;
}

/* Writes nothing, so that a dry run can do it too. */
static Status check_swap(const Run *run, uint64_t bytes) {
    const RunOptions *options = run->options;
    const World *world = run->world;
    const char *folder = swap_folder(run);
    SwapFolder drive, output;
    if (!folder)
        return options->dry_run
                   ? OK
                   : FAIL(ERR_USAGE, "offloading needs a folder for the swap; pass --nvme_path");
    TRY(swap_inspect(folder, &drive));
    if (drive.on_network && !options->nvme_path)
        return FAIL(ERR_USAGE,
                    "%s is on a network filesystem, which is no place for the swap; pass "
                    "--nvme_path with a folder on a local drive",
                    folder);
    if (drive.in_memory && options->dry_run)
        log_warning("%s is in memory, so the swap there comes on top of this plan", folder);
    /* The swap is still there when the models are saved. */
    bool shared = run->output_dir && swap_inspect(run->output_dir, &output) == OK &&
                  output.device == drive.device;
    bytes = bytes * world->local_size + (shared && world->node == 0 ? run_saved_bytes(run) : 0);
    if (drive.free_bytes < bytes)
        return FAIL(ERR_SYSTEM,
                    "the swap%s would take %s (%llu bytes), and %s has %s free; make room, or "
                    "pass --nvme_path with a folder on a larger drive",
                    shared ? " and the saved models" : "", size_text(bytes).text,
                    (unsigned long long)bytes, folder, size_text(drive.free_bytes).text);
    return OK;
}

/* A swap in memory would save none. */
static bool offers_swap(const RunOptions *options) {
    SwapFolder drive = {0};
    return options->nvme_path &&
           (swap_inspect(options->nvme_path, &drive) != OK || !drive.in_memory);
}

/* That is sure to pass check_swap() on every rank, if anything does. */
static uint64_t swap_room(const Run *run) {
    SwapFolder drive;
    double room = 0x1p62;
    if (swap_folder(run) && swap_inspect(swap_folder(run), &drive) == OK)
        room = MAX(0, (double)drive.free_bytes - (double)run_saved_bytes(run));
    return (uint64_t)world_all_reduce(run->world, room / run->world->local_size).least;
}

/* What came before the plan cannot be planned away. */
static Status check_peak_so_far(const Run *run, uint64_t budget) {
    uint64_t peak = memory_peak_bytes();
    if (peak > budget && peak > run->earlier_peak_bytes)
        return FAIL(ERR_INPUT,
                    "reading the data and the tokenizers took %s, which is over the budget of "
                    "%s; raise --memory_budget, or use fewer rows, as JSON Lines",
                    size_text(peak).text, size_text(budget).text);
    return OK;
}

static void print_plan(const Run *run, const PlanInput *input, const Plan *plan,
                       const Text *changes) {
    const RunOptions *options = run->options;
    const RuntimeOptions *runtime = &run->runtime->options;
    Printer *print = options->dry_run ? log_result : log_note;
    if (changes->length > 0)
        print("to fit the memory budget, the plan adds:%s", changes->bytes);
    if (runtime->staging_depth < DEEPEST_STAGING)
        print("to fit the memory budget, less is read ahead");
    if (plan->fewer_lanes > 0)
        print("to fit the memory budget, answers are decoded %d at a time", plan->fewer_lanes);
    for (int i = 0; i < input->count; i++)
        if (engine_options(input->members[i].engine)->memory.streams_generation)
            print("to fit the memory budget, the %s is read again for every token, which is slow",
                  engine_options(input->members[i].engine)->name);
    if (input->updates_per_step == 0 && !options->dry_run)
        return;
    print("device: %s; %s weights, micro-batches of %d tokens, seed %d",
          run->runtime->device->description, type_names[run->type], runtime->micro_batch_tokens,
          options->seed);
    print = options->dry_run ? log_result : log_detail;
    if (run->world->size > 1)
        print("ranks: %d, over %s; the sizes below are each one's", run->world->size,
              comm_carrier(run->runtime->exchange.comm));
    plan_print_models(input, plan, print);
    if (options->dry_run)
        plan_print_phases(plan, print);
}

/* All ranks must come to the same plan, so each takes the least that any has. */
static void set_budget(const Run *run, PlanInput *input, Tier tier, uint64_t flag, uint64_t there,
                       int sharers) {
    input->sharers[tier] = sharers;
    input->capacity[tier] = (uint64_t)world_all_reduce(run->world, (double)there / sharers).least;
    input->budget[tier] = flag
                              ? (uint64_t)world_all_reduce(run->world, (double)flag / sharers).least
                              : input->capacity[tier];
}

static Status set_budgets(const Run *run, PlanInput *input) {
    const HardwareOptions *options = &run->options->hardware;
    uint64_t machine_bytes = machine_memory_bytes(""),
             card_bytes = run->runtime->device->free_bytes;
    const Comm *comm = run->runtime->exchange.comm;
    int card_sharers;
    if (comm)
        card_bytes -= MIN(card_bytes, comm_device_bytes(comm));
    if (run->world == &run->planned_world && options->memory_budget) /* of another machine */
        machine_bytes = options->memory_budget;
    TRY(comm_card_sharers(run->world, run->runtime->device, &card_sharers));
    set_budget(run, input, TIER_DEVICE, options->gpu_memory_budget, card_bytes, card_sharers);
    set_budget(run, input, TIER_HOST, options->memory_budget, machine_bytes,
               run->world->local_size);
    if (options->gpu_memory_budget && !run->gpu)
        log_note("--gpu_memory_budget is not needed: the run is on the CPU");
    else if (options->gpu_memory_budget > card_bytes)
        log_warning("--gpu_memory_budget is more than the %s that the GPU has free beyond a "
                    "reserve for CUDA's libraries",
                    size_text(card_bytes).text);
    if (options->memory_budget > machine_bytes)
        log_warning("--memory_budget is more than the %s that this machine has",
                    size_text(machine_bytes).text);
    return OK;
}

Status run_plan(Run *run, const Role *roles, int count, StepLoad load) {
    const RunOptions *options = run->options;
    size_t base_bytes =
        (size_t)world_all_reduce(run->world, memory_resident_bytes() + load.host_bytes).most;
    bool may_swap = world_all_reduce(run->world, offers_swap(options)).least > 0;
    int threads = (int)world_all_reduce(run->world, cpu_threads()).most;
    PlanInput input = {
        .runtime = run->runtime,
        .count = count,
        .base_bytes = base_bytes,
        .threads = threads,
        .swap_folder = swap_folder(run),
        .may_swap = may_swap,
        .micro_batch_fixed = run->micro_batch_fixed,
        .updates_per_step = load.updates,
        .groups_per_update = load.rows_per_update,
        .step = load.shape,
        .speeds = options->stop_after == STOP_NEVER ? &(Speeds){0} : NULL,
    };
    TRY(set_budgets(run, &input));
    for (run->role_count = 0; run->role_count < count; run->role_count++) {
        run->roles[run->role_count] = roles[run->role_count];
        input.members[run->role_count] = place(run, roles[run->role_count]);
    }
    input.swap_room = swap_room(run);

    Plan plan;
    Text changes = {0};
    Status status = plan_fit(&input, &plan, &changes);
    if (status == OK)
        print_plan(run, &input, &plan, &changes);
    text_free(&changes);
    TRY(status);
    TRY(check_peak_so_far(run, input.budget[TIER_HOST]));
    if (plan.peak[TIER_SWAP] > 0)
        TRY(check_swap(run, plan.peak[TIER_SWAP]));
    if (options->dry_run)
        plan_print_time(&input, &plan, log_result);
    if (run_only_plans(run))
        return OK;
    world_barrier(run->world); /* no swap takes its room before all have looked */
    /* Downloads, which may take hours, are over. */
    run->world->timeout = options->hardware.collective_timeout;
    run->planned_host_bytes = MAX(plan.peak[TIER_HOST], memory_peak_bytes());
    run->planned_device_bytes = plan.peak[TIER_DEVICE];
    run->runtime->options.swap_folder = swap_folder(run);
    if (plan.peak[TIER_SWAP] > 0)
        TRY(folder_create(swap_folder(run)));
    return plan_reserve(&input, &plan);
}

Status run_load_frozen(Run *run, const EngineOptions *options, Role role, Engine **engine) {
    if (*engine) {
        const RunOptions *run_options = run->options;
        const char *output_dir = run->output_dir;
        engine_destroy(*engine);
        *engine = NULL;
        run_close(run);
        TRY(run_open(run, run_options, output_dir));
    }
    TRY(run_create_engine(run, options, &role, engine));
    TRY(run_plan(run, &role, 1, (StepLoad){0}));
    return engine_load(*engine);
}
