#include "actor/actor.h"

#include <math.h>

const char *const policy_loss_names[] = {"dapo", "grpo", "dr_grpo", "cispo", NULL};
const char *const ratio_level_names[] = {"token", "sequence", NULL};

typedef struct {
    Sequences texts;
    double weight; /* of one token in the mean */
    double loss;
} SftContext;

static void add_text_loss(void *context, GroupOutputs group) {
    SftContext *sft = context;
    int64_t count = sequences_outputs(sequences_group(sft->texts, group.first));
    for (int64_t i = 0; i < count; i++)
        sft->loss -= sft->weight * group.outputs[i];
}

Status actor_train_sft(Engine *actor, Sequences texts, double weight, double *loss) {
    SftContext sft = {texts, 1.0 / sequences_outputs(texts), 0};
    TRY(engine_train(actor, texts, (Objective){add_text_loss, &sft, -weight * sft.weight}, weight));
    *loss = sft.loss;
    return OK;
}

Status actor_text_loss(Engine *actor, Sequences texts, double *loss) {
    SftContext sft = {texts, 1.0 / sequences_outputs(texts), 0};
    TRY(engine_evaluate(actor, texts, (Objective){add_text_loss, &sft, 0}));
    *loss = sft.loss;
    return OK;
}

typedef struct {
    const Episode *episodes;
    PolicyUpdate update;
    double weight;      /* of one term in the mean; for POLICY_GRPO, of one answer */
    double ratio_share; /* of one ratio among all */
    PolicyLoss *result;
} PolicyContext;

/* Tokens of an answer that have one ratio. */
typedef struct {
    const float *logprobs, *ref_logprobs; /* [count] */
    float *old_logprobs;                  /* [count] */
    int count;
    double advantage, ratio;
    double weight; /* in the loss */
} Action;

static double action_ratio(const PolicyContext *step, Action action) {
    double change = 0;
    for (int k = 0; k < action.count; k++)
        change += (double)action.logprobs[k] - action.old_logprobs[k];
    double ratio = exp(step->update.level == RATIO_SEQUENCE ? change / action.count : change);
    step->result->largest_drift = fmax(step->result->largest_drift, fabs(ratio - 1));
    if (!step->update.unchanged || !isfinite(ratio))
        return ratio;
    memcpy(action.old_logprobs, action.logprobs, action.count * sizeof(float));
    return 1;
}

/* These two add to the loss, and give a term's derivative by a token's log-probability. */
static double add_surrogate(const PolicyContext *step, Action action) {
    double bounded = clamp(action.ratio, 1 - step->update.clip, step->update.ceiling);
    double plain = -action.advantage * action.ratio, held = -action.advantage * bounded;
    bool clipped = held > plain;
    step->result->loss += action.weight * (clipped ? held : plain);
    step->result->clip_fraction += step->ratio_share * clipped;
    return clipped ? 0 : plain;
}

static double add_weighted_logprobs(const PolicyContext *step, Action action) {
    bool capped = action.ratio > step->update.ceiling;
    double slope = -action.advantage * (capped ? step->update.ceiling : action.ratio);
    for (int k = 0; k < action.count; k++)
        step->result->loss += action.weight / action.count * slope * action.logprobs[k];
    step->result->clip_fraction += step->ratio_share * (capped && action.advantage > 0);
    return slope;
}

static double excess_at(Action action, int k) {
    return action.logprobs[k] - action.ref_logprobs[k];
}

/* An estimate of the KL that is never negative. Times the ratio, its gradient is the KL's too. */
static double divergence_at(Action action, int k) {
    return expm1(-excess_at(action, k)) + excess_at(action, k);
}

/* `weight` is that of one term. */
static void add_action_loss(const PolicyContext *step, Action action, double weight,
                            float *derivatives) {
    const PolicyUpdate *update = &step->update;
    action.weight = update->level == RATIO_SEQUENCE ? weight * action.count : weight;
    action.ratio = action_ratio(step, action);
    double slope = update->type == POLICY_CISPO ? add_weighted_logprobs(step, action)
                                                : add_surrogate(step, action);
    double price = update->kl_coef * action.ratio, divergence = 0;
    for (int k = 0; price > 0 && k < action.count; k++)
        divergence += divergence_at(action, k) / action.count;
    step->result->loss += price > 0 ? action.weight * price * divergence : 0;
    for (int k = 0; k < action.count; k++) { /* through the shared ratio, each moves all terms */
        double pull = price > 0
                          ? price * (excess_at(action, k) + (divergence - divergence_at(action, k)))
                          : 0;
        derivatives[k] = update->weight * weight * (slope + pull);
    }
}

static void add_policy_loss(void *context, GroupOutputs group) {
    const PolicyContext *step = context;
    const Episode *e = &step->episodes[group.first];
    if (step->update.mask_truncated && episode_is_cut(e))
        return;
    int span = step->update.level == RATIO_TOKEN ? 1 : e->answer_length;
    double weight = step->weight / (step->update.type == POLICY_GRPO ? e->answer_length : 1);
    for (int k = 0; k < e->answer_length; k += span) {
        Action action = {group.outputs + k, e->ref_logprobs + k, e->logprobs + k, span,
                         .advantage = e->advantages[k]};
        add_action_loss(step, action, weight, group.derivatives + k);
    }
}

static void keep_logprobs(void *episodes, GroupOutputs group) {
    Episode *episode = (Episode *)episodes + group.first;
    memcpy(episode->logprobs, group.outputs, episode->answer_length * sizeof(float));
}

Status actor_token_logprobs(Engine *actor, Rollout *rollout) {
    return engine_evaluate(actor, rollout_sequences(rollout),
                           (Objective){keep_logprobs, rollout->episodes, 0});
}

int64_t actor_counted_tokens(const Rollout *rollout, bool mask_truncated) {
    int64_t tokens = 0;
    for (const Episode *e = rollout->episodes; e < rollout->episodes + rollout->count; e++)
        tokens += mask_truncated && episode_is_cut(e) ? 0 : e->answer_length;
    return tokens;
}

static double count_terms(const Rollout *rollout, PolicyUpdate update, double tokens) {
    if (update.level == RATIO_ANSWER || update.type == POLICY_GRPO)
        return rollout->count;
    if (update.type == POLICY_DR_GRPO)
        return (double)rollout->count * rollout->limits.answer_length;
    return update.tokens > 0 ? update.tokens : tokens;
}

Status actor_train_ppo(Engine *actor, const Rollout *rollout, PolicyUpdate update,
                       PolicyLoss *loss) {
    Sequences sequences = rollout_sequences(rollout);
    double tokens = fmax(1, actor_counted_tokens(rollout, update.mask_truncated));
    if (update.ceiling == 0)
        update.ceiling = 1 + update.clip;
    PolicyContext step = {rollout->episodes, update, 1 / count_terms(rollout, update, tokens),
                          1 / (update.level == RATIO_TOKEN ? tokens : rollout->count), loss};
    assert(update.level != RATIO_ANSWER || update.kl_coef == 0);
    *loss = (PolicyLoss){0};
    return engine_train(actor, sequences, (Objective){add_policy_loss, &step, 0}, update.weight);
}
