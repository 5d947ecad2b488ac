/* Finds what a pipeline's later steps would refuse, before the first has trained. */
#pragma once

#include "orchestrator/dataset.h"

/* In `stages`, a model is NULL where an earlier step is to supply it. Also tells whether the reward
 * model will have the policy's vocabulary, and so can start the critic. */
MUST_USE Status rehearse(const Settings stages[STAGE_COUNT], bool *reward_reads_policy);
