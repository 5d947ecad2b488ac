/* Where scores come from, and how a score becomes a reward. */
#pragma once

#include "base/rollout.h"

/* Sets each episode's score. */
typedef struct {
    Status (*score)(void *context, Rollout *rollout);
    void *context;
} RewardSource;

/* Asks the source, and refuses a score that is not finite. */
MUST_USE Status reward_score(RewardSource source, Rollout *rollout);

double reward_mean_score(const Rollout *rollout);

typedef struct {
    double offset; /* taken off before clipping */
    double clip;
    double unfinished_penalty; /* after clipping, so that it always tells */
} Shaping;

/* Adds each episode's score to the reward of its last token. */
void reward_pay(Shaping shaping, Rollout *rollout);
