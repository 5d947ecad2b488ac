#include "orchestrator/tools/selftest.h"

#include <errno.h>
#include <math.h>

#include "base/log.h"
#include "base/random.h"
#include "engine/device/check.h"
#include "engine/device/cpu/cpu.h"
#include "engine/device/cuda/cuda.h"
#include "engine/device/full_size/full_size.h"
#include "orchestrator/commands.h"
#include "orchestrator/setup/hardware.h"

static void name_mix(TrialKind kind, DataType type, Mix mix) {
    static const char *const commands[] = {"sft", "reward", "ppo", "ppo with LoRA"};
    static const char *const flags[TENSOR_GROUPS] = {
        "actor_offload_param",      "actor_offload_optimizer", "critic_offload_param",
        "critic_offload_optimizer", "ref_offload_param",       "reward_offload_param"};
    static const char *const models[] = {"actor_", "critic_", "ref_", "reward_"};
    Text line = {0};
    for (int i = 0; i < (kind >= TRIAL_PPO ? TENSOR_GROUPS : 2); i++)
        text_printf(&line, " --%s %s", flags[i] + (kind >= TRIAL_PPO ? 0 : strlen("actor_")),
                    tier_names[mix.homes[i]]);
    for (int i = 0; i < (kind >= TRIAL_PPO ? TRIAL_MODELS : 1); i++)
        if (mix.stages[i] > 0)
            text_printf(&line, " --%szero_stage %d", kind >= TRIAL_PPO ? models[i] : "",
                        mix.stages[i]);
    status_prefix_message("%s --dtype %s%s", commands[kind], type_names[type],
                          text_str(&line).bytes);
    text_free(&line);
}

static bool moves_one_model_or_all(Mix mix) {
    const Tier *homes = mix.homes;
    int moved = (homes[0] || homes[1]) + (homes[2] || homes[3]) + !!homes[4] + !!homes[5];
    return moved <= 1 || memcmp(homes, homes + 1, (TENSOR_GROUPS - 1) * sizeof *homes) == 0;
}

/* All weights have one home, and both optimizers. */
static bool moves_alike(Mix mix) {
    const Tier *homes = mix.homes;
    return homes[0] == homes[2] && homes[0] == homes[4] && homes[0] == homes[5] &&
           homes[1] == homes[3];
}

/* Each digit of `number` is a home, and the rest of the mix is drawn. False after the last. */
static bool mix_of(const Selftest *test, TrialKind kind, DataType type, unsigned number, Mix *mix) {
    static const Tier tiers[] = {TIER_DEVICE, TIER_SWAP, TIER_HOST};
    unsigned base = test->device ? 3 : 2;
    uint64_t bits = random_derive(random_derive(kind, type), number);
    *mix = (Mix){.recompute = bits & 1, bits & 2, bits & 4, 1 + (bits >> 3) % DEEPEST_STAGING};
    bits = random_derive(bits, 0);
    mix->layer_major = (LayerMajor){.room_halvings = bits & 1 ? ROOM_HALVINGS : (bits >> 1) % 2,
                                    .swaps = bits & 4,
                                    .halvings = (bits >> 8) % 3 ? 0 : LAYER_MAJOR_HALVINGS - 1,
                                    .rereads = (bits >> 16) % 3 == 0};
    for (int i = 0; i < (kind >= TRIAL_PPO ? TENSOR_GROUPS : 2); i++, number /= base)
        mix->homes[i] = tiers[number % base];
    return number == 0;
}

static Status compare_placements(const Selftest *test, TrialKind kind, DataType type, int *runs) {
    uint64_t expected, actual;
    Mix mix;
    TRY(selftest_digest(test, kind, type, (Mix){0}, &expected));
    for (unsigned number = 0; mix_of(test, kind, type, number, &mix); number++) {
        if (kind == TRIAL_LORA ? !moves_alike(mix)
                               : !test->every_mix && !moves_one_model_or_all(mix))
            continue;
        Status status = selftest_digest(test, kind, type, mix, &actual);
        if (status == OK && actual != expected)
            status = FAIL(ERR_NUMERIC, "this differs from the run that offloads nothing");
        if (status != OK) {
            name_mix(kind, type, mix);
            return status;
        }
        ++*runs;
    }
    return OK;
}

static DataType half_type(const Selftest *test) {
    return test->device && test->device->lacks_bf16 ? TYPE_F16 : TYPE_BF16;
}

Status selftest_compare(const Selftest *test, int *runs) {
    *runs = 0;
    for (TrialKind kind = 0; kind < TRIAL_COUNT; kind++) {
        TRY(compare_placements(test, kind, TYPE_F32, runs));
        TRY(compare_placements(test, kind, half_type(test), runs));
    }
    return OK;
}

/* fp32 rounding, after three steps of Adam. A row left out or counted twice is of order 0.1. */
static bool series_agree(const Series *actual, const Series *expected) {
    double error = 0, size = 0;
    for (size_t i = 0; i < expected->count; i++) {
        error += pow(actual->values[i] - expected->values[i], 2);
        size += pow(expected->values[i], 2);
    }
    return actual->count == expected->count && sqrt(error) <= 1e-4 * sqrt(size);
}

static Status compare_with_one_rank(const TrialResult *actual, const TrialResult *expected) {
    const char *wrong = actual->tokens != expected->tokens                    ? "sampled tokens"
                        : !series_agree(&actual->norms, &expected->norms)     ? "gradient norms"
                        : !series_agree(&actual->moments, &expected->moments) ? "moments"
                        : !series_agree(&actual->masters, &expected->masters) ? "weights"
                                                                              : NULL;
    return wrong ? FAIL(ERR_NUMERIC, "the %s differ from those of one rank", wrong) : OK;
}

/* First everything in the swap; then homes, and the rest, that are drawn. */
static Mix offloaded_mix(const Selftest *test, const int *stages, int attempt, uint64_t key) {
    Mix mix;
    mix_of(test, TRIAL_PPO, TYPE_F32, (unsigned)(random_derive(key, attempt) >> 40), &mix);
    for (int i = 0; i < TENSOR_GROUPS && attempt == 0; i++)
        mix.homes[i] = TIER_SWAP;
    mix.streams_generation |= attempt == 0;
    memcpy(mix.stages, stages, sizeof mix.stages);
    return mix;
}

/* `alone` is NULL for a type in which rounding is too coarse to compare. */
static Status compare_stages(const Selftest *test, TrialKind kind, DataType type, const int *stages,
                             const TrialResult *alone, int *runs) {
    TrialResult resident;
    Mix mix = {0};
    memcpy(mix.stages, stages, sizeof mix.stages);
    Status status = selftest_trial(test, kind, type, mix, &resident);
    if (status == OK && alone)
        status = compare_with_one_rank(&resident, alone);
    ++*runs;
    for (int attempt = 0; attempt < 2 && status == OK; attempt++, ++*runs) {
        uint64_t digest;
        mix = offloaded_mix(test, stages, attempt, *runs);
        status = selftest_digest(test, kind, type, mix, &digest);
        if (status == OK && digest != resident.digest)
            status = FAIL(ERR_NUMERIC, "this differs from the run that offloads nothing");
    }
    if (status != OK)
        name_mix(kind, type, mix);
    return status;
}

Status selftest_compare_ranks(const Selftest *test, int *runs) {
    static const int stages[][TRIAL_MODELS] = {{0, 0, 0, 0}, {1, 1, 0, 0}, {2, 2, 0, 0},
                                               {3, 3, 3, 3}, {3, 1, 0, 3}, {0, 2, 3, 0}};
    Selftest one_rank = *test;
    TrialResult alone;
    one_rank.world = NULL;
    *runs = 0;
    for (TrialKind kind = 0; kind < TRIAL_COUNT; kind++) {
        TRY(selftest_trial(&one_rank, kind, TYPE_F32, (Mix){0}, &alone));
        for (size_t i = 0; i < (kind == TRIAL_PPO ? COUNT_OF(stages) : 4); i++) {
            TRY(compare_stages(test, kind, TYPE_F32, stages[i], &alone, runs));
            if (kind != TRIAL_LORA || stages[i][0] == 3)
                TRY(compare_stages(test, kind, half_type(test), stages[i], NULL, runs));
        }
    }
    return OK;
}

/* Each rank gives its number, plus one, and the index. So NCCL is tried even on a single card. */
static Status check_collectives(Runtime *runtime) {
    enum { SHARD = 3 };
    const World *world = runtime->options.world;
    Comm *comm = runtime->exchange.comm;
    Stream *stream = runtime->streams.compute;
    size_t count = SHARD * world->size, bytes = count * sizeof(float);
    float values[SHARD * MAX_RANKS];
    TRY(runtime_reserve(runtime, (SharedNeeds){.exchange = {{[POOL_GRADIENTS] = bytes}, bytes}}));
    float *whole = runtime->exchange.slots[POOL_GRADIENTS][0];
    for (size_t i = 0; i < count; i++)
        values[i] = world->rank + 1 + i % 7;
    stream_upload(stream, whole, values, bytes);
    comm_reduce_scatter(comm, whole, SHARD);
    comm_await(comm, comm_all_gather(comm, whole, SHARD * sizeof(float)));
    TRY(stream_download(stream, values, whole, bytes));
    for (size_t i = 0; i < count; i++)
        if (values[i] != world->size * ((world->size + 1) / 2.0 + i % 7))
            return FAIL(ERR_NUMERIC, "%s computes a wrong sum", comm_carrier(comm));
    log_result("ranks: %d, over %s", world->size, comm_carrier(comm));
    return OK;
}

static Status check_kernels(const Settings *settings, Device **gpu) {
    Runtime *runtime;
    TRY(hardware_open(&settings->run.hardware, false, gpu));
    TRY(hardware_check_choice());
    TRY(runtime_create(
        (RuntimeOptions){.threads = world_joined()->size > 1,
                         .device = *gpu,
                         .world = world_joined(),
                         .collective_timeout = settings->run.hardware.collective_timeout,
                         .unchecked = true},
        &runtime));
    Status status = device_check(runtime->device, CHECK_CYCLE, 2 * CHECK_CYCLE);
    if (status == OK)
        status = device_check_fallbacks(runtime->device);
    if (status == OK)
        log_result("The kernels of %s agree with the reference ones.",
                   runtime->device->description);
    if (status == OK && runtime->exchange.comm)
        status = check_collectives(runtime);
    runtime_destroy(runtime);
    return status;
}

static Status check_placements(const Settings *settings, Device *gpu) {
    const char *parent = settings->run.nvme_path ? settings->run.nvme_path : getenv("TMPDIR");
    double began = clock_seconds();
    Path folder;
    World *world = world_joined();
    Selftest test = {folder.text, gpu, .every_mix = !gpu && world->size == 1, world,
                     settings->run.hardware.collective_timeout};
    int runs;
    if (settings->run.aio_config)
        TRY(aio_config_load(settings->run.aio_config, &test.aio));
    TRY(folder_create(parent ? parent : "/var/tmp"));
    TRY(path_join(&folder, parent ? parent : "/var/tmp", "quartet-selftest-XXXXXX"));
    if (!mkdtemp(folder.text))
        return FAIL(ERR_SYSTEM, "cannot create %s: %s; pass --nvme_path", folder.text,
                    strerror(errno));
    Status status = (world->size > 1 ? selftest_compare_ranks : selftest_compare)(&test, &runs);
    TRY(folder_remove(folder.text));
    TRY(status);
    log_result("All %d placements of sft, reward and ppo %s (%.1f s).", runs,
               world->size > 1 ? "agree, at every ZeRO stage, with one rank" : "give the same bits",
               clock_seconds() - began);
    return OK;
}

/* The check of start-up is left out for a card, so that all that is wrong shows. */
static Status open_device(const Settings *settings, Device **device) {
    const HardwareOptions *hardware = &settings->run.hardware;
    bool compares = settings->selftest.full_size;
    if (compares && hardware->device == DEVICE_CPU)
        return FAIL(ERR_USAGE, "--full_size compares a GPU with the CPU; leave out --device cpu");
    if (compares || hardware->device == DEVICE_CUDA)
        return cuda_device_create(hardware->cuda_kernels, CUDA_ANY_CARD, device);
    TRY(hardware_open(hardware, false, device));
    return *device ? OK : cpu_device_create(KERNELS_AUTO, device);
}

static Status run_full_size(const Settings *settings) {
    const SelftestOptions *own = &settings->selftest;
    CaseChoice choice = {own->cases, own->miniature};
    Device *device;
    if (own->list_ops && (own->full_size || own->time_ops))
        return FAIL(ERR_USAGE, "--list_ops runs nothing; leave out --full_size and --time_ops");
    if (own->list_ops)
        return full_size_list(choice);
    if (world_joined()->size > 1)
        return FAIL(ERR_USAGE,
                    "--full_size and --time_ops use one device; run them without mpirun");
    cpu_use_threads(0);
    TRY(open_device(settings, &device));
    Status status = own->full_size ? full_size_check(device, choice) : OK;
    if (status == OK && own->time_ops)
        status = full_size_time(device, choice);
    device->destroy(device);
    return status;
}

Status selftest_run(const Settings *settings) {
    const SelftestOptions *own = &settings->selftest;
    if (own->full_size || own->time_ops || own->list_ops)
        return run_full_size(settings);
    if (own->cases || own->miniature)
        return FAIL(ERR_USAGE,
                    "--cases and --miniature need --full_size, --time_ops or --list_ops");
    Device *gpu;
    Status status = check_kernels(settings, &gpu);
    if (status == OK)
        status = check_placements(settings, gpu);
    if (status == OK && gpu)
        status = device_check_fallbacks(gpu);
    if (gpu)
        gpu->destroy(gpu);
    return status;
}
