/* What `quartet distill` puts in the place of PPO's own parts. */
#pragma once

#include "orchestrator/ppo/trainer.h"

MUST_USE Status distill_check_options(const DistillOptions *options);
/* Once the models are open. */
MUST_USE Status distill_check_teacher(const PpoTrainer *trainer);
/* Once the rollout is there. */
MUST_USE Status distill_prepare(PpoTrainer *trainer);

/* The rollout holds the step's prompts. */
MUST_USE Status distill_step(PpoTrainer *trainer, BatchIndices batch);
/* There must be held-out prompts. */
MUST_USE Status distill_evaluate(PpoTrainer *trainer, int step);
