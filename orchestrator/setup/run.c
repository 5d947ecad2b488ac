#include "orchestrator/setup/run.h"

#include "base/log.h"
#include "engine/model/balance.h"

Status run_open(Run *run, const RunOptions *options, const char *output_dir) {
    const HardwareOptions *hardware = &options->hardware;
    int ranks = options->num_gpus * options->num_nodes, threads;
    *run = (Run){options,
                 output_dir,
                 .planned_world = {.size = ranks, .local_size = options->num_gpus},
                 .micro_batch_fixed = options->micro_batch_tokens != AUTO,
                 .began = clock_seconds(),
                 .earlier_peak_bytes = memory_peak_bytes()};
    run->world = ranks > 1 ? &run->planned_world : world_joined();
    run->batch_ranks = run->world->size;
    if (ranks > 1 && !options->dry_run)
        return FAIL(ERR_USAGE,
                    "--num_gpus and --num_nodes only plan, with --dry_run; start ranks "
                    "with mpirun, or pass --num_gpus to scripts/run_step1.sh and its kin");
    TRY(hardware_threads(hardware, run->world, &threads));
    TRY(hardware_open(hardware, options->dry_run, &run->gpu));
    TRY(hardware_type(hardware, run->gpu, &run->type));
    RuntimeOptions runtime = {.threads = threads,
                              .kernels = hardware->cpu_kernels,
                              .device = run->gpu,
                              .world = run->world,
                              .profiled = options->profile,
                              .collective_timeout = hardware->collective_timeout,
                              .micro_batch_tokens = MAX(0, options->micro_batch_tokens)};
    if (options->aio_config)
        TRY(aio_config_load(options->aio_config, &runtime.aio));
    return runtime_create(runtime, &run->runtime);
}

void run_close(Run *run) {
    progress_end();
    if (run->world)
        run->world->timeout = 0;
    runtime_destroy(run->runtime);
    if (run->gpu)
        run->gpu->destroy(run->gpu);
    *run = (Run){0};
}

static int asked_bits(const Run *run, Role role, const char *folder) {
    if (role.model->bits != AUTO)
        return bits_count(role.model->bits);
    for (int i = 0; i < MAX_TRAINED && run->trained[i] && !role.teaches; i++)
        if (paths_are_same(engine_options(run->trained[i])->folder, folder))
            return engine_options(run->trained[i])->bits;
    return 0;
}

/* More bits than an adapter was trained on would make another model, and a larger one. */
int run_bits(const Run *run, Role role, const EngineOptions *options) {
    int trained = engine_keeps_adapter(options) ? options->bits : 0;
    if (trained == 0)
        return asked_bits(run, role, options->folder);
    return role.model->bits == BITS_4 ? 4 : trained;
}

Status run_create_engine(Run *run, const EngineOptions *options, Role *role, Engine **engine) {
    EngineOptions with_bits = *options;
    with_bits.bits = run_bits(run, *role, options);
    Status status = engine_create(run->runtime, &with_bits, engine);
    role->engine = *engine;
    if (status == ERR_USAGE && options->training && options->training->lora.rank > 0)
        return AT(status, "--%slora_module_name", role->prefix);
    TRY(status);
    const Model *model = engine_model(*engine);
    if (options->training)
        run->trained[run->trained[0] != NULL] = *engine;
    bool merged = options->initialisation.checkpoint.lora_scale > 0 ||
                  (options->bits && !engine_keeps_adapter(options));
    if (merged && with_bits.bits > 0)
        log_note(
            "%s: the matrices that LoRA's factors are merged into are not quantized, since that "
            "would round the training away",
            options->name);
    if (role->model->bits != AUTO && !options->training &&
        bits_count(role->model->bits) != with_bits.bits)
        log_warning("the %s is an adapter whose base had %d bits in training, and keeps them; for "
                    "other bits, `quartet export` it first",
                    options->name, with_bits.bits);
    if (model->quantized_parameters > 0)
        log_detail("%s: %.1fM of %.1fM parameters are held quantized", options->name,
                   model->quantized_parameters / 1e6, model->parameters / 1e6);
    else if (with_bits.bits > 0 && !merged)
        log_warning("the %s has no frozen matrix whose rows are a multiple of %d long, so "
                    "quantizing it saves no memory",
                    options->name, QUANT_BLOCK);
    if (options->training && model->lora.rank > 0)
        log_note("%s: LoRA of rank %d on %d matrices, at a learning rate of %g; %.2fM parameters "
                 "are trained",
                 options->name, model->lora.rank, model->factor_count / 2,
                 options->training->adapter_rate, model->trained_parameters / 1e6);
    if (options->training && options->head == HEAD_TOKENS && config_experts(&model->config))
        log_detail("%s: %d experts; the routers' auxiliary loss has a coefficient of %g",
                   options->name, config_experts(&model->config), engine_aux_loss_coef(*engine));
    else if (options->training && options->training->aux_loss_coef > 0)
        log_note("the %s has no experts, so --router_aux_loss_coef does not apply to it",
                 options->name);
    return OK;
}

int run_skipped_updates(const Run *run) {
    int skipped = 0;
    for (int i = 0; i < run->role_count; i++)
        skipped += engine_skipped_updates(run->roles[i].engine);
    return skipped;
}

uint64_t run_saved_bytes(const Run *run) {
    uint64_t parameters = 0;
    for (const Role *role = run->roles; role < run->roles + run->role_count; role++) {
        const Model *model = engine_model(role->engine);
        if (engine_state_bytes(role->engine) > 0)
            parameters += model->parameters * (1 + role->saved_twice) +
                          (model->lora.rank > 0 ? model->trained_parameters : 0);
    }
    return parameters * type_size(run->type);
}

double run_lift_timeout(const Run *run) {
    double timeout = run->world->timeout;
    run->world->timeout = 0;
    return timeout;
}

void run_restore_timeout(const Run *run, double timeout) {
    world_barrier(run->world);
    run->world->timeout = timeout;
}

double forward_operations(const ModelConfig *config, double rows, double tokens) {
    double width = config->width, layers = config->layers;
    return 24 * tokens * layers * width * width *
           (1 + tokens / rows / (6 * width) + config->vocabulary / (16 * layers * width));
}
