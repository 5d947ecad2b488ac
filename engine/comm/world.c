#include "engine/comm/world.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/module.h"

static const Module module = {"libquartet_mpi.so", "QUARTET_MPI_MODULE", "MPI", "mpi_module_open"};

static World alone = {.size = 1, .local_size = 1}, *joined = &alone;

World *world_alone(void) {
    return &alone;
}

World *world_joined(void) {
    return joined;
}

static bool by_mpirun(void) {
    return getenv("OMPI_COMM_WORLD_SIZE") || getenv("HYDI_CONTROL_FD");
}

/* srun sets the first. Under mpirun they describe the allocation, and not this job. */
static long slurm_tasks(void) {
    const char *tasks = getenv("SLURM_STEP_NUM_TASKS");
    tasks = tasks ? tasks : getenv("SLURM_NTASKS");
    return tasks && !by_mpirun() ? strtol(tasks, NULL, 10) : 0;
}

Status world_join(void) {
    if (by_mpirun() || getenv("PMIX_RANK") || getenv("PMI_RANK")) {
        ModuleEntry *entry;
        Status status = module_load(module, &entry);
        TRY(AT(status, "a launcher started this process, but MPI cannot be used"));
        TRY(((MpiModuleEntry *)entry)(&joined));
    }
    if (slurm_tasks() > 1 && slurm_tasks() != joined->size)
        return FAIL(ERR_USAGE,
                    "Slurm has %ld tasks, but MPI sees %d, so each would train alone; start them "
                    "with `srun --mpi=pmix` or mpirun, or pass --ntasks=1 to srun",
                    slurm_tasks(), joined->size);
    if (joined->size > MAX_RANKS)
        return FAIL(ERR_USAGE, "at most %d ranks are supported", MAX_RANKS);
    return OK;
}

bool world_claim_failure(void) {
    return !joined->claim_failure || joined->claim_failure(joined);
}

void world_leave(int exit_code) {
    if (joined->leave)
        joined->leave(joined, exit_code);
    joined = &alone;
}

/* Ranks that are only planned for are all like this one. */
void world_gather(World *world, void *whole, size_t shard_bytes) {
    if (world->start) {
        world->await(world, world->start(world, (Collective){ALL_GATHER, whole,
                                                             .shard_bytes = shard_bytes}));
        return;
    }
    for (int rank = 1; rank < world->size; rank++)
        memcpy((char *)whole + rank * shard_bytes, whole, shard_bytes);
}

void world_broadcast(World *world, void *data, size_t bytes, int root) {
    if (world->start)
        world->await(world,
                     world->start(world, (Collective){BROADCAST, data, bytes, .root = root}));
}

Tally world_tally(World *world, double value) {
    double values[MAX_RANKS];
    values[world->rank] = value;
    world_gather(world, values, sizeof value);
    Tally tally = {0, value, value};
    for (int rank = 0; rank < world->size; rank++)
        tally = (Tally){tally.sum + values[rank], MIN(tally.least, values[rank]),
                        MAX(tally.most, values[rank])};
    return tally;
}

void world_barrier_untimed(World *world) {
    double timeout = world->timeout;
    world->timeout = 0;
    world_barrier(world);
    world->timeout = timeout;
}
