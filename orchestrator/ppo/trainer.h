/* All that a run of step 3 holds, and the parts that work on it. train.c drives it, and step.c is
 * the algorithm. */
#pragma once

#include <float.h>

#include "orchestrator/infer/episodes.h"
#include "orchestrator/ppo/collapse_monitor.h"
#include "orchestrator/ppo/step.h"
#include "orchestrator/ppo/unsupervised.h"
#include "orchestrator/train/hyperparameters.h"
#include "orchestrator/train/loop.h"
#include "reward/checker.h"
#include "reward/scorer.h"

#define NO_BEST_REWARD (-DBL_MAX)

typedef struct {
    TrainingRun run;
    const GenerationOptions *generation;
    Dataset data;
    /* A model that the run lacks has no name. */
    ModelFolder actor, critic, ref, reward;
    Sampler sampler;
    Unsupervised texts;
    Scorer scorer;
    Checker checker;
    Ppo ppo;
    Rollout rollout;
    CollapseMonitor monitor;
    double smoothed_reward;
    int clean_steps; /* that skipped no update */
    BestModel best;

    /* Distillation's. */
    Examples answers;    /* the rows' own, if it reads them */
    double *divergences; /* one for each episode */
} PpoTrainer;

/* Of the actor, in the whole run. */
static inline int64_t ppo_updates(const PpoTrainer *trainer) {
    const Ppo *ppo = &trainer->ppo;
    return ppo->options.epochs *
           sampler_updates(&trainer->sampler, ppo->update_rows / ppo->options.samples);
}

/* ---- engines.c ---- */

enum { ROLE_ACTOR, ROLE_CRITIC, ROLE_REF, ROLE_REWARD, ROLE_EMA, PPO_ROLES };

/* Creates the engines, once the rollout and the scorers are there. */
MUST_USE Status ppo_plan_memory(PpoTrainer *trainer, Role roles[PPO_ROLES],
                                const OptimizerOptions *optimizer);
MUST_USE Status ppo_load(PpoTrainer *trainer);

/* ---- checkpoint.c ---- */

void ppo_describe_for_checkpoints(PpoTrainer *trainer);

/* ---- evaluation.c ---- */

/* There must be held-out prompts. */
MUST_USE Status ppo_evaluate(PpoTrainer *trainer, int step);

/* After a checkpoint is restored: what actor_best holds by now. */
MUST_USE Status ppo_recall_best(PpoTrainer *trainer);

/* ---- logging.c ---- */

/* Records the metrics, and after them the mean of each part of the scores. */
MUST_USE Status ppo_record(PpoTrainer *trainer, const char *event, int step, const Metric *metrics,
                           const PartTotals *parts);

/* The values in force. */
void ppo_print_algorithm(const PpoTrainer *trainer, int answer_length);
MUST_USE Status ppo_print_answers(const PpoTrainer *trainer, BatchIndices batch);
MUST_USE Status ppo_log_step(PpoTrainer *trainer, BatchIndices batch, const PpoStats *stats,
                             double seconds);
