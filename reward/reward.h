/* Where scores come from, and how a score becomes a reward. */
#pragma once

#include "base/rollout.h"

/* Sets each episode's score. Zeroed, there is no such source. */
typedef struct {
    Status (*score)(void *context, Rollout *rollout);
    void *context;
} RewardSource;

/* Asks the model's source, and refuses a score that is not finite. */
MUST_USE Status reward_score(RewardSource model, Rollout *rollout);
/* Sets the scores to the sum of the two, and the checker's part of each. Either may be absent. */
MUST_USE Status reward_score_both(RewardSource model, RewardSource checker, Rollout *rollout);

double reward_mean_score(const Rollout *rollout);
double reward_mean_checker_score(const Rollout *rollout);
/* The share of the runs of `group` episodes in which all have the same score. */
double reward_tied_groups(const Rollout *rollout, int group);

typedef struct {
    double offset; /* taken off before clipping */
    double clip;
    double unfinished_penalty; /* after clipping, so that it always tells */
} Shaping;

/* Adds each episode's score to the reward of its last token. */
void reward_pay(Shaping shaping, Rollout *rollout);
