#include "orchestrator/ppo/advantages.h"

#include "critic/advantage.h"

/* A pairwise loss fixes only the differences between scores, and a critic learns best near 0. The
 * first step's mean is taken, and an outlier in it is undone once the range is known. */
static void center_scores(Ppo *ppo, const Rollout *rollout) {
    if (ppo->steps == 0)
        ppo->score_offset = reward_mean_score(rollout);
    double model_mean = ppo->score_offset - reward_mean_checker_score(rollout);
    if (!ppo->options.no_clip_outliers)
        ppo->score_offset = score_range_centre(&ppo->scores, ppo->score_offset);
    if (!ppo->critic.engine || !engine_has_score(ppo->critic.engine))
        return;
    if (!ppo->checker)
        ppo->critic.offset = ppo->score_offset;
    else if (ppo->steps == 0)
        ppo->critic.offset = model_mean;
}

void ppo_shape_rewards(Ppo *ppo, Rollout *rollout) {
    const PpoOptions *options = &ppo->options;
    score_range_add(&ppo->scores, rollout);
    score_spread_add(&ppo->first_scores, &ppo->scores, rollout);
    if (!options->no_center_rewards)
        center_scores(ppo, rollout);
    kl_penalize(&(KlPenalty){.coefficient = ppo_kl_is_in_loss(ppo) ? 0 : ppo_kl_coef(ppo)},
                rollout);
    reward_add_scores((RewardShaping){options->no_clip_outliers ? (ScoreRange){0} : ppo->scores,
                                      ppo->score_offset, options->clip_reward,
                                      options->missing_eos_penalty},
                      rollout);
}

void ppo_whiten_advantages(const Ppo *ppo, Rollout *rollout) {
    const PpoOptions *options = &ppo->options;
    if (options->no_whiten_advantages)
        return;
    bool scores_differ = ppo->scores.lowest < ppo->scores.highest;
    if (options->lam == 1 && rollout->count == 1 && scores_differ) {
        advantage_scale(rollout->episodes);
        return;
    }
    if (options->lam == 1 && !options->no_fit_baseline)
        advantage_fit_baseline(rollout);
    advantage_whiten(rollout);
}

Status ppo_estimate_advantages(Ppo *ppo, Rollout *rollout) {
    const PpoOptions *options = &ppo->options;
    switch ((Estimator)options->estimator) {
    case ADVANTAGE_GAE:
        TRY(critic_values(&ppo->critic, rollout));
        advantage_gae(rollout, options->gamma, options->lam);
        ppo_whiten_advantages(ppo, rollout);
        break;
    case ADVANTAGE_GRPO:
        advantage_grpo(rollout, options->samples, options->grpo.scaling);
        break;
    case ADVANTAGE_RLOO:
        advantage_rloo(rollout, options->samples);
        break;
    }
    return OK;
}
