/* run.json: what a run was made of and where its tensors lived, for `quartet report`. The format is
 * in docs/outputs.md. */
#pragma once

#include "orchestrator/output/run_state.h"

/* The keys of sizes by tier. */
extern const char *const manifest_tiers[TIER_COUNT];

/* On every rank, before the models load: takes the digests of the run's files. */
MUST_USE Status manifest_prepare(TrainingRun *run);

/* On the first rank, once the metrics are open: writes run.json and config.yaml, unless nothing is
 * saved, and begins the tracker's record. */
MUST_USE Status manifest_publish(const TrainingRun *run);

/* On the first rank: adds the files of the models that the run has saved. */
MUST_USE Status manifest_finish(const TrainingRun *run);

/* For one that has no fingerprint: fails if it is of another job. */
MUST_USE Status manifest_compare(const TrainingRun *run, const cJSON *manifest);
