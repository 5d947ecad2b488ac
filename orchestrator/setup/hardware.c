#include "orchestrator/setup/hardware.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/machine.h"
#include "engine/device/check.h"
#include "engine/device/cpu/cpu.h"
#include "engine/device/cuda/cuda.h"

/* A pipeline opens its device several times, and once is enough for these. */
static bool warned_of_binding, checked[CUDA_KERNELS_COUNT];
static struct {
    bool made, is_gpu;
    CudaKernels in_place_of_auto;
    char fault[512]; /* of kernels that it passed over */
} choice;            /* of --device auto */

typedef struct {
    Status status;
    bool everywhere; /* all ranks have failed */
    char cause[512];
} OpenResult;

static Status create_planning_gpu(uint64_t bytes, Device **gpu) {
    TRY(cpu_device_create(KERNELS_REFERENCE, gpu));
    (*gpu)->shares_host_memory = false;
    (*gpu)->narrow_activations = true;
    (*gpu)->wants_attention_workspace = true; /* as some do */
    (*gpu)->free_bytes = bytes;
    snprintf((*gpu)->description, sizeof(*gpu)->description, "cuda (a card that is not here)");
    return OK;
}

static void close_gpu(Device **gpu) {
    if (*gpu)
        (*gpu)->destroy(*gpu);
    *gpu = NULL;
}

/* The ranks of a node take its cards in order, since they would race for the free ones. */
static Status open_gpu(bool dry_run, CudaKernels kernels, Device **gpu) {
    const World *world = world_joined();
    TRY(cuda_device_create(kernels, world->local_size > 1 ? world->local_rank : CUDA_ANY_CARD,
                           gpu));
    if (checked[kernels] || dry_run)
        return OK;
    Status status = device_check(*gpu, 0, CHECK_CYCLE);
    checked[kernels] = status == OK;
    if (status != OK)
        close_gpu(gpu);
    return status;
}

/* Either all ranks get a card, or none does and all have the cause of the first that failed. */
static OpenResult open_on_all_ranks(bool dry_run, CudaKernels kernels, Device **gpu) {
    World *world = world_joined();
    OpenResult result = {.status = open_gpu(dry_run, kernels, gpu)};
    Reduction failed = world_all_reduce(world, result.status == OK ? world->size : world->rank);
    if (failed.least == world->size)
        return result;
    result.everywhere = failed.most < world->size;
    if (result.everywhere)
        snprintf(result.cause, sizeof result.cause, "%s", status_message());
    else
        snprintf(result.cause, sizeof result.cause, "rank %d: %s", world->rank, status_message());
    world_broadcast(world, &result, sizeof result, (int)failed.least);
    close_gpu(gpu);
    return result;
}

/* Kernels that fail their check give way to plainer ones, unless the user has named them. */
static Status choose_device(const HardwareOptions *options, bool dry_run, Device **gpu) {
    static const CudaKernels fallbacks[] = {CUDA_KERNELS_OWN, CUDA_KERNELS_PORTABLE};
    CudaKernels kernels = options->cuda_kernels;
    OpenResult first = open_on_all_ranks(dry_run, kernels, gpu), last = first;
    if (kernels == CUDA_KERNELS_AUTO)
        for (size_t i = 0; i < COUNT_OF(fallbacks) && last.status == ERR_NUMERIC; i++)
            last = open_on_all_ranks(dry_run, kernels = fallbacks[i], gpu);
    if (last.status == ERR_USAGE)
        return FAIL(last.status, "%s", last.cause);
    /* A job that has been given cards should not leave them idle for the fault of one. */
    if (last.status != OK && !last.everywhere)
        return FAIL(last.status, "not every rank can use a GPU, but --device cpu needs none: %s",
                    last.cause);
    if (last.status != OK)
        log_note("--device auto chose the CPU: %s", last.cause);
    else if (first.status != OK)
        log_warning("--device auto chose %s: %s", (*gpu)->description, first.cause);
    else
        log_detail("--device auto chose %s", (*gpu)->description);
    if (first.status == ERR_NUMERIC)
        snprintf(choice.fault, sizeof choice.fault, "%s", first.cause);
    choice.made = true;
    choice.is_gpu = last.status == OK;
    choice.in_place_of_auto = first.status == OK ? CUDA_KERNELS_AUTO : kernels;
    return OK;
}

Status hardware_open(const HardwareOptions *options, bool dry_run, Device **gpu) {
    *gpu = NULL;
    if (options->device == DEVICE_CPU)
        return OK;
    if (options->device == DEVICE_AUTO && !choice.made)
        return choose_device(options, dry_run, gpu);
    CudaKernels kernels = options->cuda_kernels;
    if (options->device == DEVICE_AUTO && kernels == CUDA_KERNELS_AUTO)
        kernels = choice.in_place_of_auto;
    if (options->device == DEVICE_AUTO)
        return choice.is_gpu ? open_gpu(dry_run, kernels, gpu) : OK;
    Status status = open_gpu(dry_run, kernels, gpu);
    if (status == OK || status == ERR_NUMERIC || status == ERR_USAGE)
        return status;
    if (dry_run && options->gpu_memory_budget)
        return create_planning_gpu(options->gpu_memory_budget, gpu);
    return AT(status, "--device cuda cannot be used, but --device cpu can%s",
              dry_run ? ", and --gpu_memory_budget plans for a card that is not here" : "");
}

Status hardware_check_choice(void) {
    return choice.fault[0] ? FAIL(ERR_NUMERIC, "%s", choice.fault) : OK;
}

/* A launcher may have bound each rank to cores of its own, or none to any. */
Status hardware_threads(const HardwareOptions *options, World *world, int *threads) {
    struct {
        int node;
        cpu_set_t cores;
    } * ranks, *own;
    *threads = MAX(0, options->threads);
    if (!world->start)
        return OK;
    TRY(ALLOC(ranks, world->size));
    own = &ranks[world->rank];
    own->node = world->node;
    if (sched_getaffinity(0, sizeof own->cores, &own->cores) != 0)
        CPU_SET(0, &own->cores);
    world_gather(world, ranks, sizeof *ranks);
    int sharers = 0, quota = machine_cpu_quota("");
    for (int rank = 0; rank < world->size; rank++) {
        cpu_set_t both;
        CPU_AND(&both, &own->cores, &ranks[rank].cores);
        sharers += ranks[rank].node == world->node && CPU_COUNT(&both) > 0;
    }
    int cores = CPU_COUNT(&own->cores), fair = cores / MAX(1, sharers);
    fair = MIN(quota > 0 ? MIN(fair, quota / world->local_size) : fair, cpu_available_threads());
    *threads = *threads ? *threads : MAX(1, fair);
    free(ranks);
    if (!warned_of_binding && cores <= 2 && sharers == 1 &&
        cores * world->local_size < sysconf(_SC_NPROCESSORS_ONLN))
        log_warning("each rank is bound to one core; pass --bind-to none to mpirun, or "
                    "--cpus-per-task to srun");
    warned_of_binding = true;
    return OK;
}

Status hardware_type(const HardwareOptions *options, const Device *gpu, DataType *type) {
    *type = gpu && !gpu->lacks_bf16 ? TYPE_BF16 : TYPE_F32;
    if (options->dtype != AUTO)
        *type = options->dtype;
    if (*type == TYPE_BF16 && gpu && gpu->lacks_bf16)
        return FAIL(ERR_USAGE, "%s has no bf16; pass --dtype fp16 or --dtype fp32",
                    gpu->description);
    return OK;
}
