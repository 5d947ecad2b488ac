/* From the flags of placement to a memory plan. */
#pragma once

#include "orchestrator/setup/run.h"

/* DeepSpeed-Chat's switches. */
typedef struct {
    bool trained, reference, reward;
} OffloadOptions;

/* The engine of a trained role, if it has one that can lend its weights to an engine with these
 * options: both leave the same base frozen, and no flag asks for them to live apart. Otherwise
 * NULL. */
const Engine *run_base_owner(const Run *run, Role owner, Role borrower,
                             const EngineOptions *options);

/* What a step does, for the estimates of its time and the swap's wear; and what it holds outside
 * the engines. */
typedef struct {
    int updates;
    int rows_per_update;
    size_t host_bytes;
    StepShape shape;
} StepLoad;

/* Places the engines, fits them to the budget, and reserves their memory. With updates to make, it
 * prints the plan; a dry run only prints. */
MUST_USE Status run_plan(Run *run, const Role *roles, int count, StepLoad load);

/* Creates, plans and loads a run's only engine, whose role lacks it. A run plans its memory once,
 * so if *engine is there already, it is destroyed and the run is opened anew. */
MUST_USE Status run_load_frozen(Run *run, const EngineOptions *options, Role role, Engine **engine);
