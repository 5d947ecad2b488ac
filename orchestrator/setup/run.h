/* What every command that computes has: its ranks, a device, a runtime, and its engines' roles. */
#pragma once

#include "engine/plan/plan.h"
#include "orchestrator/setup/hardware.h"

/* A pipeline checks its steps by running them this far, in silence and without writing. */
typedef enum { STOP_NEVER, STOP_AFTER_DATA, STOP_AFTER_PLAN } StopAfter;

typedef struct {
    HardwareOptions hardware;
    int seed;
    int micro_batch_tokens; /* or AUTO */
    const char *nvme_path, *aio_config;
    bool profile;
    bool dry_run;            /* print the plan, which needs neither weights nor data nor the GPU */
    int num_gpus, num_nodes; /* of a job that is only planned */
    StopAfter stop_after;
} RunOptions;

enum { MAX_TRAINED = 2 }; /* an actor and a critic */

/* An engine, and the flags that place it. */
typedef struct {
    const ModelOptions *model;
    const char *prefix;       /* of its own flags, such as "actor_" */
    bool offloaded;           /* by one of DeepSpeed-Chat's switches */
    const ModelOptions *twin; /* a frozen model's trained one, whose stage 3 it follows; or NULL */
    bool saved_twice;         /* as under --keep_best_actor */
    Engine *engine;
    int more_evaluations, more_trainings; /* see PlannedEngine */
    bool teaches; /* then it does not take the bits of a base with the same files */
} Role;

/* Zeroed, it is closed. */
typedef struct {
    const RunOptions *options;
    const char *output_dir;      /* has the swap, unless --nvme_path does; or NULL */
    World *world, planned_world; /* the second stands for the ranks of a dry run's job */
    int batch_ranks;             /* by which the batch sizes are multiplied */
    bool micro_batch_fixed;      /* by the flag or by a checkpoint, so the plan may not shrink it */
    Device *gpu;                 /* NULL on the CPU */
    Runtime *runtime;
    DataType type; /* of the weights */
    double began;
    uint64_t earlier_peak_bytes, planned_host_bytes, planned_device_bytes;
    Role roles[MAX_PLANNED_ENGINES]; /* once it is planned */
    int role_count;
    const Engine *trained[MAX_TRAINED]; /* those created so far */
} Run;

MUST_USE Status run_open(Run *run, const RunOptions *options, const char *output_dir);
/* After its engines. */
void run_close(Run *run);

/* It ends with the memory plan, and reserves nothing. */
static inline bool run_only_plans(const Run *run) {
    return run->options->dry_run || run->options->stop_after != STOP_NEVER;
}

/* A rank that has failed closes nothing. That could take minutes, or make others fail first, and
 * the job must end at once, with this rank's message. */
static inline bool run_should_close(Status status) {
    return status == OK || status == ERR_STOPPED || world_joined()->size == 1;
}

/* The bits for the role's model, whose options have those that its adapter was trained with. */
int run_bits(const Run *run, Role role, const EngineOptions *options);

/* Creates an engine with those bits, for the role and for its owner. */
MUST_USE Status run_create_engine(Run *run, const EngineOptions *options, Role *role,
                                  Engine **engine);

/* The rows that all ranks have together, when each has `per_device`. */
static inline int64_t run_rows(const Run *run, int64_t per_device) {
    return (int64_t)MIN(per_device * (double)run->batch_ranks, 0x1p62);
}

int run_skipped_updates(const Run *run);
/* Of the models that it will save. */
uint64_t run_saved_bytes(const Run *run);

/* Around a save, in which the first rank may have to wait for room. The second waits for all ranks.
 */
double run_lift_timeout(const Run *run);
void run_restore_timeout(const Run *run, double timeout);

/* The operations of one forward pass, by the formula behind DeepSpeed-Chat's throughput lines. */
double forward_operations(const ModelConfig *config, double rows, double tokens);
/* How many forward passes a training pass is worth. */
static inline int training_passes(const Engine *engine) {
    return engine_options(engine)->memory.recompute ? 4 : 3;
}
