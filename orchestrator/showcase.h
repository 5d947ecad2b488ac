/* The end of a pipeline: several policies answer the same prompts, and the reward model scores
 * them. */
#pragma once

#include "base/status.h"
#include "orchestrator/settings.h"

typedef struct {
    const char *label, *model;
} Contestant;

enum { MAX_CONTESTANTS = 3 };

/* Takes its prompts, lengths and reward model from the settings of step 3. The policies are loaded
 * one at a time. */
MUST_USE Status showcase_run(const Settings *ppo, const Contestant *contestants, int count);
