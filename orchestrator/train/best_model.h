/* --keep_best_model, for the trainers whose evaluations have a loss. Every rank makes the calls. */
#pragma once

#include "orchestrator/train/training_run.h"

/* Refuses the flag to a run that cannot obey it. */
MUST_USE Status best_model_check(const TrainingRun *run, int held_out_rows);

/* Before the first evaluation: takes up the one that a resumed run has kept. A `step` of 0 means
 * none. */
MUST_USE Status best_model_recall(const TrainingRun *run, BestModel *best);

/* After an evaluation: saves the model if its loss is the lowest so far. */
MUST_USE Status best_model_consider(const TrainingRun *run, const ModelFolder *source,
                                    Engine *engine, BestModel *best);

/* loop_finish(), after a word on the model that is kept, if one is. */
MUST_USE Status best_model_finish(TrainingRun *run, const BestModel *best);
