/* Saves a trained model as a Hugging Face folder, and never leaves a mixture of two there. */
#pragma once

#include "orchestrator/train/training_run.h"

#define SAVING_FOLDER ".saving" /* in a model's folder, while its successor is written */

/* Weights can be finite and still so large that nothing computed from them is. This runs the first
 * group of `sample`, and fails if that is so. */
MUST_USE Status check_not_diverged(Engine *engine, Sequences sample);

SaveOptions save_options(const ModelFolder *source, HeadKind head, const ExportOptions *export);

/* `fill` writes the whole model into a folder within its own, so a failure up to there leaves the
 * one that was saved before as it was. */
MUST_USE Status replace_model(const char *run, SavedModel folder,
                              Status (*fill)(void *context, const char *empty), void *context);

/* In that way, and with a card. Every rank makes the call. */
MUST_USE Status save_model(const TrainingRun *run, const ModelFolder *source, Engine *engine,
                           SavedModel folder);

/* The best model may be ahead of the newest checkpoint, so it has its own `record`, in JSON, of why
 * it was chosen. */
MUST_USE Status save_best_model(const TrainingRun *run, const ModelFolder *source, Engine *engine,
                                SavedModel folder, const char *record);
/* For the first rank of a resumed run. It finishes a move that a kill cut short. *record is the
 * caller's, and NULL if there is no such model. */
MUST_USE Status recall_best_model(const TrainingRun *run, SavedModel folder, cJSON **record);
