/* The policy: a language model that is fine-tuned on texts, answers prompts, and is trained by PPO.
 * Each call that trains covers one whole update, and adds `weight` times its
 * loss's gradient to the engine. */
#pragma once

#include "engine/engine.h"

/* The loss is the mean negative log-probability over all the sequences' outputs. */
MUST_USE Status actor_train_sft(Engine *actor, Sequences texts, double weight, double *loss);
MUST_USE Status actor_text_loss(Engine *actor, Sequences texts, double *loss);

typedef struct {
    double loss;
    double clip_fraction; /* of the ratios, those that the clip held */
    double largest_drift; /* of a ratio from 1 */
} PolicyLoss;

/* TRL's. The first three are PPO's clipped objective, and differ in what its sum is divided by. */
typedef enum {
    POLICY_DAPO,    /* the update's tokens, as in PPO itself */
    POLICY_GRPO,    /* each answer's own tokens, and the answers */
    POLICY_DR_GRPO, /* the tokens that the answers were allowed */
    POLICY_CISPO,   /* as DAPO; but the ratio, held under its ceiling, only weighs a log-prob */
} PolicyLossType;

typedef enum {
    RATIO_TOKEN,
    RATIO_SEQUENCE, /* as in GSPO: each token has the geometric mean of its answer's ratios */
    RATIO_ANSWER,   /* as in RLOO: an answer is one action, with its first token's advantage */
} RatioLevel;

/* Each until a NULL. RATIO_ANSWER has no name. */
extern const char *const policy_loss_names[], *const ratio_level_names[];

typedef struct {
    double clip, weight;
    /* No update has been made since the episodes were generated, and there is no dropout. This
     * pass's log-probs then become the old ones, so that rounding in 16 bits does not show as a
     * ratio. */
    bool unchanged;
    /* As in GRPO: the weight of an estimate of each token's KL to the reference, within the loss.
     */
    double kl_coef;
    PolicyLossType type;
    RatioLevel level;
    double ceiling;      /* of a ratio; 0 for 1 + clip */
    double tokens;       /* if not 0, it stands for the update's own number of them */
    bool mask_truncated; /* the tokens of an answer that was cut off do not count */
} PolicyUpdate;

/* Of the answers that count. */
int64_t actor_counted_tokens(const Rollout *rollout, bool mask_truncated);

MUST_USE Status actor_train_ppo(Engine *actor, const Rollout *rollout, PolicyUpdate update,
                                PolicyLoss *loss);

/* Replaces the log-probabilities that decoding kept by those of a pass over the whole texts. */
MUST_USE Status actor_token_logprobs(Engine *actor, Rollout *rollout);
