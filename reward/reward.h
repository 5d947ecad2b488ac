/* How a model scores, and how a score becomes a reward. */
#pragma once

#include "base/rollout.h"

/* Sets each episode's score. Zeroed, there is no such source. */
typedef struct {
    Status (*score)(void *context, Rollout *rollout);
    void *context;
} RewardSource;

/* Sets each score to the model's plus the checker's, and refuses one that is not finite. */
MUST_USE Status reward_score(RewardSource model, Rollout *rollout);

double reward_mean_score(const Rollout *rollout);
double reward_mean_checker_score(const Rollout *rollout);
/* The share of the runs of `group` episodes in which all have the same score. */
double reward_tied_groups(const Rollout *rollout, int group);

/* The two lowest and the two highest scores of a run. No single score can move the inner two, so
 * they give the scores' scale; and a rare score counts in full once it has come twice. Zeroed, it
 * is empty. */
typedef struct {
    double lowest, low, high, highest;
    int count; /* up to the number that it takes to be known */
} ScoreRange;

void score_range_add(ScoreRange *range, const Rollout *rollout);
/* From `low` to `high`; 0 while there are too few scores to tell. */
double score_range_width(const ScoreRange *range);
/* Brings an outlier in to ten widths from the range. Among scores that all tie there is none: a
 * first success looks just so. */
double score_range_clip(const ScoreRange *range, double score);
/* A mean that one score has pulled out of the range moves back to its edge. */
double score_range_centre(const ScoreRange *range, double mean);

/* How far the starting policy's scores differ, judging by the first few dozen, each brought into
 * the range. Zeroed, it is empty. */
typedef struct {
    double mean, squares;
    int count;
} ScoreSpread;

/* `range` has the rollout's scores already. */
void score_spread_add(ScoreSpread *spread, const ScoreRange *range, const Rollout *rollout);
double score_spread_deviation(const ScoreSpread *spread);

typedef struct {
    ScoreRange range; /* for clipping outliers, which comes first */
    double offset;    /* taken off before `clip` */
    double clip;
    double unfinished_penalty; /* after clipping, so that it always tells */
} RewardShaping;

/* Adds each episode's score to the reward of its last token. */
void reward_add_scores(RewardShaping shaping, Rollout *rollout);
