/* The memory plan of a run: what all its engines need together, and how to make that fit. It adds
 * up the sizes that the engines themselves lay out, so it cannot drift from what is allocated. */
#pragma once

#include "base/text.h"
#include "engine/plan/speeds.h"

enum { MAX_PLANNED_ENGINES = 5 };

typedef struct {
    Engine *engine;                                   /* created and not yet loaded */
    const char *prefix;                               /* of its flags, such as "actor_" */
    bool weights_fixed, optimizer_fixed, stage_fixed; /* by a flag */
    /* Passes over a step's rows, besides a trained model's training and a frozen one's evaluation.
     */
    int more_evaluations, more_trainings;
} PlannedEngine;

/* Means over the rows. */
typedef struct {
    double tokens, outputs; /* that are computed for one */
    double length;          /* of the text that a token is in */
} RowShape;

/* What a usual step does. Zeroed, that is not known. */
typedef struct {
    int rows, epochs;
    RowShape row;
    bool fuses_head;       /* see Objective.slope */
    int prompts, lanes;    /* for an engine that generates the rows */
    double prompt, answer; /* in tokens */
} StepShape;

/* Zeroed, they have yet to be measured. */
typedef struct {
    bool has_ops, has_drive;
    OpSpeeds ops[MAX_PLANNED_ENGINES];
    DriveSpeeds drive;
} Speeds;

typedef struct {
    Runtime *runtime;
    PlannedEngine
        members[MAX_PLANNED_ENGINES]; /* the most important first; the last is offloaded first */
    int count;
    size_t base_bytes; /* of the process apart from its engines: code, data, tokenizers */
    /* Of the host, and of a device with memory of its own: what the run may take, and what there
     * is. */
    uint64_t budget[TIER_SWAP], capacity[TIER_SWAP];
    int sharers[TIER_SWAP]; /* those are one rank's part of what so many have */
    int threads;
    const char *swap_folder; /* or NULL */
    uint64_t swap_room;      /* one rank's part of what is free there */
    bool may_swap, micro_batch_fixed;
    int updates_per_step;
    int groups_per_update;
    StepShape step;
    Speeds *speeds; /* NULL if nothing may be measured */
} PlanInput;

typedef enum { PHASE_LOAD, PHASE_ROLLOUT, PHASE_UPDATE, PHASE_SAVE, PHASE_COUNT } Phase;

typedef struct {
    /* Of one rank. A device that shares the host's memory counts as the host. */
    uint64_t bytes[PHASE_COUNT][TIER_COUNT], peak[TIER_COUNT];
    uint64_t activations[PHASE_COUNT], staging, process; /* parts of those */
    uint64_t written_per_step;                           /* to the swap */
    uint64_t sent_per_step;                              /* to other ranks, in training */
    int fewer_lanes; /* answers decoded at once, if the plan lowered that; otherwise 0 */
    SharedNeeds shared;
} Plan;

/* The tier that a plan counts this one as. */
static inline Tier plan_home(const Runtime *runtime, Tier tier) {
    return tier == TIER_DEVICE && runtime->device->shares_host_memory ? TIER_HOST : tier;
}

/* For the engines and the runtime as their options are. */
Plan plan_measure(const PlanInput *input);

/* Changes as little as it can of what no flag has fixed, in the engines and the runtime's options,
 * until each peak is within its budget; `changes` lists them as flags. Where changes that give
 * the same bits fit too, and are predicted to be faster, it takes those. If it cannot, the
 * message gives the shortfall and flags that do fit. */
MUST_USE Status plan_fit(const PlanInput *input, Plan *plan, Text *changes);

/* Allocates and reserves all that was planned, so that a shortage shows before anything loads. */
MUST_USE Status plan_reserve(const PlanInput *input, const Plan *plan);

/* The peaks of one rank, by what they hold, for the engines as they are placed. The program, its
 * libraries and its data are left out. */
typedef struct {
    uint64_t weights[TIER_COUNT], optimizer[TIER_COUNT]; /* the second includes the gradients */
} EngineBytes;

typedef struct {
    EngineBytes members[MAX_PLANNED_ENGINES];
    uint64_t working[TIER_COUNT]; /* activations, the KV cache and buffers, which all share */
} MemoryBreakdown;

/* Of `input`, it needs only the runtime and the engines. */
MemoryBreakdown plan_breakdown(const PlanInput *input);

/* Tables, a line at a time. */
typedef PRINTF_LIKE(1) void Printer(const char *format, ...);
void plan_print_models(const PlanInput *input, const Plan *plan, Printer *print);
void plan_print_phases(const Plan *plan, Printer *print);
/* Measures the machine, and predicts a step's time. */
void plan_print_time(const PlanInput *input, const Plan *plan, Printer *print);
