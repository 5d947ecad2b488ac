#include "reward/reward.h"

#include <float.h>
#include <math.h>

/* With fewer of either, ordinary scores would often pass for outliers. */
enum { FEWEST_SCORES = 8, OUTLIER_WIDTHS = 10 };

Status reward_score(RewardSource model, Rollout *rollout) {
    TRY(model.score(model.context, rollout));
    if (!isfinite(reward_mean_score(rollout)))
        return FAIL(ERR_NUMERIC, "the reward model gave a score that is not finite; train it "
                                 "again at a lower learning rate");
    for (Episode *e = rollout->episodes; e < rollout->episodes + rollout->count; e++)
        e->score += e->checker_score;
    return OK;
}

double reward_mean_checker_score(const Rollout *rollout) {
    double total = 0;
    for (int i = 0; i < rollout->count; i++)
        total += rollout->episodes[i].checker_score;
    return total / rollout->count;
}

double reward_mean_score(const Rollout *rollout) {
    double total = 0;
    for (int i = 0; i < rollout->count; i++)
        total += rollout->episodes[i].score;
    return total / rollout->count;
}

double reward_tied_groups(const Rollout *rollout, int group) {
    int tied = 0;
    for (const Episode *e = rollout->episodes; e < rollout->episodes + rollout->count; e += group) {
        int equal = 1;
        while (equal < group && e[equal].score == e->score)
            equal++;
        tied += equal == group;
    }
    return (double)tied * group / rollout->count;
}

void score_range_add(ScoreRange *range, const Rollout *rollout) {
    if (range->count == 0)
        *range = (ScoreRange){DBL_MAX, DBL_MAX, -DBL_MAX, -DBL_MAX, 0};
    for (const Episode *e = rollout->episodes; e < rollout->episodes + rollout->count; e++) {
        range->low = fmin(range->low, fmax(range->lowest, e->score));
        range->high = fmax(range->high, fmin(range->highest, e->score));
        range->lowest = fmin(range->lowest, e->score);
        range->highest = fmax(range->highest, e->score);
        range->count += range->count < FEWEST_SCORES;
    }
}

double score_range_width(const ScoreRange *range) {
    return range->count < FEWEST_SCORES ? 0 : range->high - range->low;
}

double score_range_clip(const ScoreRange *range, double score) {
    double margin = OUTLIER_WIDTHS * score_range_width(range);
    return margin > 0 ? clamp(score, range->low - margin, range->high + margin) : score;
}

double score_range_centre(const ScoreRange *range, double mean) {
    return range->count < 3 ? mean : clamp(mean, range->low, range->high);
}

void score_spread_add(ScoreSpread *spread, const ScoreRange *range, const Rollout *rollout) {
    enum { ENOUGH_SCORES = 32 };
    if (spread->count >= ENOUGH_SCORES || range->count < FEWEST_SCORES)
        return;
    for (const Episode *e = rollout->episodes; e < rollout->episodes + rollout->count; e++) {
        double score = clamp(e->score, range->low, range->high), distance = score - spread->mean;
        spread->mean += distance / ++spread->count; /* Welford's running mean and variance */
        spread->squares += distance * (score - spread->mean);
    }
}

double score_spread_deviation(const ScoreSpread *spread) {
    return spread->count > 0 ? sqrt(spread->squares / spread->count) : 0;
}

void reward_add_scores(RewardShaping shaping, Rollout *rollout) {
    for (Episode *e = rollout->episodes; e < rollout->episodes + rollout->count; e++)
        e->rewards[e->answer_length - 1] +=
            clamp(score_range_clip(&shaping.range, e->score) - shaping.offset, -shaping.clip,
                  shaping.clip) -
            (episode_is_cut(e) ? shaping.unfinished_penalty : 0);
}
