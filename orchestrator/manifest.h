/* run.json: what a run was made of and where its tensors lived, for `quartet report`. The format is
 * in docs/report.md. */
#pragma once

#include "orchestrator/run.h"

/* The keys of sizes by tier. */
extern const char *const manifest_tiers[TIER_COUNT];

/* Writes it once, and not before the metrics beside it are this run's. */
MUST_USE Status manifest_save(const Run *run, bool *saved);
