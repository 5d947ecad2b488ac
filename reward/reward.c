#include "reward/reward.h"

#include <math.h>

Status reward_score(RewardSource source, Rollout *rollout) {
    TRY(source.score(source.context, rollout));
    if (!isfinite(reward_mean_score(rollout)))
        return FAIL(ERR_NUMERIC, "the reward model gave a score that is not finite; train it "
                                 "again at a lower learning rate");
    return OK;
}

double reward_mean_score(const Rollout *rollout) {
    double total = 0;
    for (int i = 0; i < rollout->count; i++)
        total += rollout->episodes[i].score;
    return total / rollout->count;
}

void reward_pay(Shaping shaping, Rollout *rollout) {
    for (Episode *e = rollout->episodes; e < rollout->episodes + rollout->count; e++)
        e->rewards[e->answer_length - 1] +=
            clamp(e->score - shaping.offset, -shaping.clip, shaping.clip) -
            (e->stopped ? 0 : shaping.unfinished_penalty);
}
