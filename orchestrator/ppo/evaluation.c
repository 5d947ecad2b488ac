/* The actor on held-out prompts. Each prompt draws the same random numbers at every evaluation, so
 * two evaluations differ only by what the actor has learned. */
#include <math.h>
#include <stdio.h>

#include "base/log.h"
#include "orchestrator/metrics/sample_log.h"
#include "orchestrator/output/save_model.h"
#include "orchestrator/ppo/trainer.h"

enum { PRINTED_ANSWERS = 2 };

/* Means over the prompts. */
typedef struct {
    double reward, squared_reward, checker_reward, kl, answer_length, truncated_fraction, variety;
    double turns;
    PartTotals parts;
    double entropy_sum; /* over an answer's tokens */
    ScoreRange scores;
} Means;

static int evaluated_prompts(const PpoTrainer *trainer) {
    const TrainingRun *run = &trainer->run;
    return training_run_eval_rows(run, run->options.batch->generation_batch_size,
                                  trainer->data.eval.count);
}

static void add_batch(Means *means, PpoTrainer *trainer, const PpoStats *stats, int prompts) {
    const Rollout *rollout = &trainer->rollout;
    double share = (double)rollout->count / prompts;
    score_range_add(&means->scores, rollout);
    means->reward += share * stats->reward;
    means->checker_reward += share * stats->checker_reward;
    means->kl += share * stats->kl;
    means->answer_length += share * stats->answer_length;
    means->truncated_fraction += share * stats->truncated_fraction;
    means->turns += share * stats->turns;
    part_totals_add(&means->parts, rollout);
    means->entropy_sum += share * stats->entropy * stats->answer_length;
    means->variety += share * monitor_variety(&trainer->monitor, rollout);
    for (int i = 0; i < rollout->count; i++)
        means->squared_reward += pow(rollout->episodes[i].score, 2) / prompts;
}

/* The first batch comes last, so that the rollout is left with the answers to show. */
static Status measure(PpoTrainer *trainer, int prompts, uint64_t seed, Means *means) {
    Rollout *rollout = &trainer->rollout;
    int batch = rollout->limits.episodes;
    for (int first = (prompts - 1) / batch * batch; first >= 0; first -= batch) {
        PpoStats stats;
        episodes_fill(rollout, &trainer->data.eval, first, seed);
        rollout->count = MIN(rollout->count, prompts - first);
        TRY(ppo_rollout(&trainer->ppo, rollout, &stats));
        add_batch(means, trainer, &stats, prompts);
    }
    return OK;
}

/* One of 0.1.0 has only the reward that chose the actor. */
static Status parse_record(PpoTrainer *trainer, const cJSON *record) {
    TRY(json_get_int(record, "step", &trainer->best.step));
    TRY(json_get_double(record, "reward", &trainer->best.retest));
    trainer->best.reward = trainer->best.retest;
    return json_get_double(record, "selection_reward", &trainer->best.reward);
}

static Status read_record(PpoTrainer *trainer) {
    cJSON *record;
    TRY(recall_best_model(&trainer->run, SAVED_BEST, &record));
    trainer->best.reward = NO_BEST_REWARD;
    Status status = record ? parse_record(trainer, record) : OK;
    cJSON_Delete(record);
    return AT(status, "%s/%s/" BEST_RECORD, trainer->run.output.folder.text,
              saved_model_folders[SAVED_BEST]);
}

Status ppo_recall_best(PpoTrainer *trainer) {
    World *world = trainer->run.base.world;
    if (!trainer->ppo.options.keep_best_actor || trainer->best.reward == NO_BEST_REWARD)
        return OK;
    if (world->rank == 0)
        TRY(read_record(trainer));
    world_broadcast(world, &trainer->best, sizeof trainer->best, 0);
    return OK;
}

/* One answer must not choose the actor. */
static double selection_reward(const PpoTrainer *trainer, const Means *means) {
    const ScoreRange *range = &means->scores;
    double excess = range->highest - score_range_clip(range, range->highest) + range->lowest -
                    score_range_clip(range, range->lowest);
    return means->reward -
           (trainer->ppo.options.no_clip_outliers ? 0 : excess / evaluated_prompts(trainer));
}

/* The highest of several noisy means is too high, so the actor that it chooses is measured again,
 * on answers that have no part in any choice. */
static Status keep_if_best(PpoTrainer *trainer, int step, double reward) {
    Means retest = {0};
    char record[160];
    if (!trainer->ppo.options.keep_best_actor || reward <= trainer->best.reward)
        return OK;
    TRY(measure(trainer, evaluated_prompts(trainer), random_derive(~trainer->ppo.seed, step),
                &retest));
    snprintf(record, sizeof record, "{\"step\": %d, \"reward\": %s, \"selection_reward\": %s}\n",
             step, decimal(retest.reward).text, decimal(reward).text);
    TRY(save_best_model(&trainer->run, &trainer->actor, trainer->ppo.actor, SAVED_BEST, record));
    trainer->best = (BestModel){step, reward, .retest = retest.reward};
    log_detail("the best held-out reward so far; saved the actor as %s",
               saved_model_folders[SAVED_BEST]);
    return OK;
}

Status ppo_evaluate(PpoTrainer *trainer, int step) {
    int prompts = evaluated_prompts(trainer);
    Means means = {0};
    TRY(measure(trainer, prompts, trainer->ppo.seed, &means));
    double variance = fmax(0, means.squared_reward - means.reward * means.reward);
    char kl[48] = "";
    if (trainer->ppo.ref)
        snprintf(kl, sizeof kl, ", KL %.4f", means.kl);
    log_script("Evaluation after %d steps: reward %.4f%s, answer length %.1f", step, means.reward,
               kl, means.answer_length);
    for (int i = 0; i < MIN(PRINTED_ANSWERS, trainer->rollout.count) && log_prints_script_lines();
         i++) {
        TRY(episode_print_prompt("  ", &trainer->rollout.episodes[i]));
        TRY(episode_print_answer("", &trainer->actor, &trainer->rollout.episodes[i]));
    }

    const Metric metrics[] = {
        {"reward", means.reward},
        {"reward_std", sqrt(variance * prompts / MAX(1, prompts - 1))},
        metric_if(trainer->ppo.ref, "kl", means.kl),
        {"answer_length", means.answer_length},
        {"truncated_fraction", means.truncated_fraction},
        metric_if(trainer->ppo.options.checker.max_turns > 0, "turns", means.turns),
        {"entropy", means.entropy_sum / means.answer_length},
        {"variety", means.variety},
        {"reward_stderr", sqrt(variance / (prompts - 1))},
        {"prompts", prompts},
        metric_if(ppo_sums_scores(&trainer->ppo), "model_reward",
                  means.reward - means.checker_reward),
        metric_if(ppo_sums_scores(&trainer->ppo), "checker_reward", means.checker_reward),
        {0},
    };
    TRY(ppo_record(trainer, "eval", step, metrics, &means.parts));
    TRY(sample_log_write(&trainer->run, &trainer->actor, &trainer->rollout,
                         (SampleOrigin){step, .held_out = true, .stride = 1,
                                        .has_reference = trainer->ppo.ref,
                                        .parts = &trainer->checker.names}));
    return keep_if_best(trainer, step, selection_reward(trainer, &means));
}
