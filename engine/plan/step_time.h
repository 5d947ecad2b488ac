/* How long a step takes on the CPU: its work, counted from the models' layouts, at measured speeds.
 * A pass computes while it reads ahead, so it lasts as long as the slower of the two. */
#pragma once

#include "engine/plan/plan.h"

typedef struct {
    double generation, evaluation, training, update; /* in seconds */
    double written;                                  /* bytes, to the swap */
} StepTime;

static inline double step_seconds(StepTime time) {
    return time.generation + time.evaluation + time.training + time.update;
}

/* Only for a run that has steps, in one process on the CPU. */
bool step_time_is_predictable(const PlanInput *input);
/* Whether its steps are so large that measuring would not be noticed beside them. */
bool step_time_is_worth_measuring(const PlanInput *input);

/* Fills in what input->speeds lacks: the drive's only if there are `swap_bytes`. */
MUST_USE Status step_time_measure(const PlanInput *input, uint64_t swap_bytes);

/* For the engines as they are placed. */
StepTime step_time(const PlanInput *input);
