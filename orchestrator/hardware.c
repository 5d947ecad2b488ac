#include "orchestrator/hardware.h"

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
static bool announced, warned_of_binding, checked[CUDA_KERNELS_COUNT];

static Status imagine_gpu(uint64_t bytes, Device **gpu) {
    TRY(cpu_device_create(KERNELS_REFERENCE, gpu));
    (*gpu)->shares_host_memory = false;
    (*gpu)->narrow_activations = true;
    (*gpu)->free_bytes = bytes;
    snprintf((*gpu)->description, sizeof(*gpu)->description, "cuda (a card that is not here)");
    return OK;
}

Status hardware_open(const Settings *settings, Device **gpu) {
    *gpu = NULL;
    if (settings->device == DEVICE_CPU)
        return OK;
    Status status = cuda_device_create(settings->cuda_kernels, world_joined()->local_rank, gpu);
    if (settings->device == DEVICE_AUTO && !announced) {
        if (status == OK)
            log_note("--device auto chose %s", (*gpu)->description);
        else
            log_note("--device auto chose the CPU: %s", status_message());
        announced = true;
    }
    if (status != OK && settings->device == DEVICE_AUTO)
        return OK;
    if (status != OK && settings->dry_run && settings->gpu_memory_budget)
        return imagine_gpu(settings->gpu_memory_budget, gpu);
    TRY(AT(status, "--device cuda cannot be used, but --device cpu can%s",
           settings->dry_run ? ", and --gpu_memory_budget plans for a card that is not here" : ""));
    if (!checked[settings->cuda_kernels] && !settings->dry_run) {
        TRY(device_check(*gpu, 0, CHECK_CYCLE));
        checked[settings->cuda_kernels] = true;
    }
    return OK;
}

/* A launcher may have bound each rank to cores of its own, or none to any. */
Status hardware_threads(const Settings *settings, World *world, int *threads) {
    struct {
        int node;
        cpu_set_t cores;
    } * ranks, *own;
    *threads = MAX(0, settings->threads);
    if (!world->start)
        return OK;
    TRY(ALLOC(ranks, world->size));
    own = &ranks[world->rank];
    own->node = world->node;
    if (sched_getaffinity(0, sizeof own->cores, &own->cores) != 0)
        CPU_SET(0, &own->cores);
    world_gather(world, ranks, sizeof *ranks);
    int rivals = 0, quota = machine_cpu_quota("");
    for (int rank = 0; rank < world->size; rank++) {
        cpu_set_t both;
        CPU_AND(&both, &own->cores, &ranks[rank].cores);
        rivals += ranks[rank].node == world->node && CPU_COUNT(&both) > 0;
    }
    int cores = CPU_COUNT(&own->cores), fair = cores / MAX(1, rivals);
    fair = MIN(quota > 0 ? MIN(fair, quota / world->local_size) : fair, cpu_available_threads());
    *threads = *threads ? *threads : MAX(1, fair);
    free(ranks);
    if (!warned_of_binding && cores <= 2 && rivals == 1 &&
        cores * world->local_size < sysconf(_SC_NPROCESSORS_ONLN))
        log_warning("each rank is bound to one core; pass --bind-to none to mpirun, or "
                    "--cpus-per-task to srun");
    warned_of_binding = true;
    return OK;
}

Status hardware_type(const Settings *settings, const Device *gpu, DataType *type) {
    *type = gpu && !gpu->lacks_bf16 ? TYPE_BF16 : TYPE_F32;
    if (settings->dtype != AUTO)
        *type = settings->dtype;
    if (*type == TYPE_BF16 && gpu && gpu->lacks_bf16)
        return FAIL(ERR_USAGE, "%s has no bf16; pass --dtype fp16 or --dtype fp32",
                    gpu->description);
    return OK;
}
