#include "orchestrator/ppo/algorithm.h"

#include <math.h>

/* Of a reward model's scores. Up to it, the default KL weight is as it is. */
#define USUAL_DEVIATION 1.5
/* ScaleRL's. TRL falls back on its epsilon, 0.2, which would cap every ratio. */
#define CISPO_CEILING 5.0

const char *const estimator_names[] = {"gae", "grpo", "rloo", NULL};

/* TRL's defaults; but a reward model, unlike a checker, is exploited unless the KL has a price. */
PpoOptions ppo_options_for_grpo(PpoOptions options, bool has_reward_model) {
    GrpoOptions *grpo = &options.grpo;
    grpo->is_command = true;
    options.estimator = ADVANTAGE_GRPO;
    if (options.samples == AUTO)
        options.samples = 8;
    if (options.kl_coef == AUTO && !has_reward_model && options.kl_target == 0)
        options.kl_coef = 0;
    if (grpo->epsilon_high == AUTO)
        grpo->epsilon_high = grpo->loss_type == POLICY_CISPO ? CISPO_CEILING : options.cliprange;
    return options;
}

PpoOptions ppo_options_resolve(PpoOptions options) {
    if (options.no_whiten_advantages)
        options.grpo.scaling = SCALE_BY_NONE;
    if (options.samples == AUTO)
        options.samples = options.estimator == ADVANTAGE_GAE ? 1 : 4;
    if (options.clip_reward == AUTO)
        options.clip_reward = INFINITY;
    if (options.kl_coef == AUTO) {
        options.kl_coef = 0.1;
        options.kl_follows_scores = true;
    }
    if (options.checker.timeout == AUTO && checker_is_external(&options.checker))
        options.checker.timeout = DEFAULT_CHECKER_TIMEOUT;
    return options;
}

/* Against scores that span far less than 1, the default weight would forbid any change; and against
 * a reward model whose scores are spread wide, it would let the actor exploit that. A checker's
 * wide spread may be a penalty beside a fine signal. GRPO's scaling makes up for both by itself,
 * but for a span near its epsilon. */
double ppo_kl_coef(const Ppo *ppo) {
    const PpoOptions *options = &ppo->options;
    bool scaled = ppo_kl_is_in_loss(ppo) && options->grpo.scaling != SCALE_BY_NONE;
    double width = score_range_width(&ppo->scores), least_width = scaled ? 1e-3 : 1;
    double deviation = fmin(score_spread_deviation(&ppo->first_scores), options->clip_reward);
    double factor = 1;
    if (width > 0 && width < least_width)
        factor = width / least_width;
    else if (!scaled && !ppo->checker)
        factor = fmax(1, deviation / USUAL_DEVIATION);
    return ppo->kl.coefficient * (options->kl_follows_scores ? factor : 1);
}

/* A ratio of sums, since either gradient may vanish for a while: when all scores tie, or when the
 * text is known by heart. */
double ppo_unsup_coef(const Ppo *ppo) {
    if (ppo->options.unsup_coef != AUTO)
        return ppo->options.unsup_coef;
    bool measured = ppo->policy_norms > 0 && ppo->text_norms > 0;
    return measured ? ppo->policy_norms / ppo->text_norms : 1;
}

void ppo_measure_rollout(const Rollout *rollout, PpoStats *stats) {
    double answer_tokens = 0, entropy = 0, truncated = 0, turns = 0, squares = 0;
    stats->reward = reward_mean_score(rollout);
    for (const Episode *e = rollout->episodes; e < rollout->episodes + rollout->count; e++) {
        for (int k = 0; k < e->answer_length; k++)
            entropy += e->entropies[k];
        answer_tokens += e->answer_length;
        squares += pow(e->score - stats->reward, 2);
        truncated += episode_is_cut(e);
        turns += e->earlier_turns + 1;
        stats->tokens += episode_length(e);
        stats->longest_answer = MAX(stats->longest_answer, e->answer_length);
    }
    stats->reward_std = sqrt(squares / MAX(1, rollout->count - 1));
    stats->checker_reward = reward_mean_checker_score(rollout);
    stats->answer_length = answer_tokens / rollout->count;
    stats->truncated_fraction = truncated / rollout->count;
    stats->turns = turns / rollout->count;
    part_totals_add(&stats->parts, rollout);
    stats->entropy = entropy / answer_tokens;
}
