/* PPO's options, its state from step to step, and what a step measures. */
#pragma once

#include "actor/actor.h"
#include "critic/advantage.h"
#include "critic/critic.h"
#include "orchestrator/options.h"
#include "ref/ref.h"
#include "reward/checker.h"
#include "reward/reward.h"

typedef enum { ADVANTAGE_GAE, ADVANTAGE_GRPO, ADVANTAGE_RLOO } Estimator;
extern const char *const estimator_names[]; /* until a NULL */

/* What `quartet grpo` has beyond `ppo --advantage grpo`. Zeroed, it changes nothing. */
typedef struct {
    bool is_command;     /* no flag */
    int loss_type;       /* a PolicyLossType */
    int ratio_level;     /* a RatioLevel */
    int scaling;         /* a RewardScaling */
    double epsilon_high; /* or AUTO */
    bool mask_truncated, dynamic_sampling;
} GrpoOptions;

/* `quartet distill`'s, with TRL's meanings. */
typedef struct {
    bool is_command; /* no flag */
    double beta;
    double lmbda; /* the share of the steps in which the student answers */
    bool seq_kd;  /* in the others the teacher does, and not the rows */
} DistillOptions;

static inline bool distill_reads_answers(const DistillOptions *options) {
    return options->is_command && options->lmbda < 1 && !options->seq_kd;
}

typedef struct {
    int epochs;
    int estimator;               /* an Estimator */
    int samples;                 /* answers to each prompt, or AUTO */
    double kl_coef, clip_reward; /* each may be AUTO */
    bool kl_follows_scores;      /* no flag: kl_coef was AUTO */
    double kl_target, cliprange, cliprange_value, gamma, lam;
    double missing_eos_penalty;
    bool no_whiten_advantages, no_center_rewards, no_clip_outliers, no_fit_baseline, align_overflow;
    bool enable_ema;
    double unsup_coef; /* AUTO, which stays, is the weight that balances the gradients */
    bool test_mode;
    int test_stop_step;
    bool keep_best_actor;
    CheckerOptions checker;
    GrpoOptions grpo;
    DistillOptions distill;
} PpoOptions;

/* Fills in what is AUTO, whose defaults depend on the other options. */
PpoOptions ppo_options_resolve(PpoOptions options);
/* Comes before that, for `quartet grpo`. */
PpoOptions ppo_options_for_grpo(PpoOptions options, bool has_reward_model);

/* `ppo` logs the KL at any weight. */
static inline bool ppo_needs_reference(const PpoOptions *options) {
    return !options->grpo.is_command || options->kl_coef > 0;
}

/* Of the actor's flags, as in --actor_learning_rate. */
static inline const char *ppo_actor_prefix(const PpoOptions *options) {
    return options->grpo.is_command || options->distill.is_command ? "" : "actor_";
}

static inline bool ppo_has_checker(const PpoOptions *options) {
    return checker_is_given(&options->checker);
}

typedef struct {
    Engine *actor;
    Engine *ref;         /* NULL unless ppo_needs_reference() */
    Engine *ema;         /* NULL, or the actor's moving average */
    Critic critic;       /* its engine is NULL unless the estimator is GAE */
    RewardSource reward; /* this, or the checker, or both */
    Checker *checker;

    StopTokens stops;
    PpoOptions options;          /* resolved */
    int update_rows, batch_rows; /* in answers */
    uint64_t seed;

    /* The state of the run. */
    int steps;
    KlPenalty kl;
    ScoreSpread first_scores;
    ScoreRange scores;
    double score_offset;
    double policy_norms, text_norms; /* sums of the gradients' norms, for the texts' weight */
} Ppo;

typedef struct {
    double reward, kl, answer_length; /* means over the answers; the reward is the raw score */
    double reward_std;                /* of the raw scores, as a sample */
    double checker_reward;            /* the checker's part of it */
    double truncated_fraction;        /* of the answers */
    double turns;                     /* a mean over them */
    PartTotals parts;
    double entropy; /* a mean over their tokens */
    int64_t tokens; /* of prompts and answers */
    int longest_answer;
    double tied_groups;  /* their share */
    int replaced_groups; /* by dynamic sampling, in all its rounds */

    /* Means over the step's updates. */
    double actor_loss, critic_loss, clip_fraction, actor_grad_norm, critic_grad_norm;
    double actor_rate, critic_rate, unsupervised_loss, aux_loss;
    int batches;                                /* in all of them */
    double actor_loss_scale, critic_loss_scale; /* in the last */
    double first_drift, last_drift; /* the largest |ratio - 1| in the first update and the last */

    double generate_seconds, score_seconds, update_seconds;
} PpoStats;

/* The values in force of --kl_coef and --unsup_coef, whose defaults follow the run. */
double ppo_kl_coef(const Ppo *ppo);
double ppo_unsup_coef(const Ppo *ppo);

/* GRPO puts the KL penalty into the loss. The others take it out of the rewards. */
static inline bool ppo_kl_is_in_loss(const Ppo *ppo) {
    return ppo->options.estimator == ADVANTAGE_GRPO;
}

/* A reward is then a model's score plus a checker's. */
static inline bool ppo_sums_scores(const Ppo *ppo) {
    return ppo->reward.score && ppo->checker;
}

/* Fills the first part of zeroed `stats`, but for what takes groups or the reference. */
void ppo_measure_rollout(const Rollout *rollout, PpoStats *stats);
