/* Saves a trained model as a Hugging Face folder, and never leaves a mixture of two there. */
#pragma once

#include "orchestrator/train/training_run.h"

/* Weights can be finite and still so large that nothing computed from them is. This runs the first
 * group of `sample`, and fails if that is so. */
MUST_USE Status check_not_diverged(Engine *engine, Sequences sample);

SaveOptions save_options(const ModelFolder *source, HeadKind head, const ExportOptions *export);

/* The whole model is first written into a folder within its own, so a failure up to there leaves
 * the one that this run saved before as it was. Every rank makes the call. */
MUST_USE Status save_model(const TrainingRun *run, const ModelFolder *source, Engine *engine,
                           SavedModel folder);
