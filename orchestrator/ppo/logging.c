/* The log lines and metrics of PPO and GRPO. PPO's lines keep DeepSpeed-Chat's wording, since
 * users' scripts search for it. Their figures count the tokens that were computed, and the
 * end-to-end time includes scoring. */
#include <stdio.h>

#include "base/counted.h"
#include "base/log.h"
#include "orchestrator/ppo/trainer.h"

Status ppo_print_answers(const PpoTrainer *trainer, BatchIndices batch) {
    const LogOptions *log = trainer->run.options.log;
    if (!log->print_answers || batch.index % log->print_answers_interval != 0)
        return OK;
    Text prompts = {0}, answers = {0};
    Status status;
    for (int i = 0; i < trainer->rollout.count; i++) {
        text_append(&prompts, str_from(i ? ", " : ""));
        text_append(&answers, str_from(i ? ", " : ""));
        json_write_prompt(&prompts, trainer->rollout.episodes[i].prompt);
        TRY_GOTO(
            episode_write_transcript(&answers, &trainer->actor, &trainer->rollout.episodes[i]));
    }
    TRY_GOTO(text_status(&prompts));
    TRY_GOTO(text_status(&answers));
    log_result("--- prompt --> step=%d, rank=0, [%s]", batch.index, prompts.bytes);
    log_result("--- ans    --> step=%d, rank=0, [%s]", batch.index, answers.bytes);
done:
    text_free(&prompts);
    text_free(&answers);
    return status;
}

static void print_throughput(const PpoTrainer *trainer, int prompts, const PpoStats *stats,
                             double seconds) {
    int batch_size = trainer->run.options.batch->generation_batch_size;
    const Engine *critic = trainer->ppo.critic.engine;
    int rows = trainer->rollout.count;
    double actor = forward_operations(&trainer->actor.config, rows, stats->tokens) / 1e12;
    double training = training_passes(trainer->ppo.actor) * actor;
    if (critic)
        training += training_passes(critic) *
                    forward_operations(&trainer->critic.config, rows, stats->tokens) / 1e12;
    training *= trainer->ppo.options.epochs;
    int batches = CEIL_DIV(prompts, MIN(prompts, run_rows(&trainer->run.base, batch_size)));
    double token_seconds = stats->generate_seconds / batches / stats->longest_answer;
    double weight_bytes = (double)engine_needs(trainer->ppo.actor).store.whole_weight_bytes;

    log_script("End-to-End => Latency: %.2fs, TFLOPs: %.2f, Samples/sec: %.2f, Time/seq %.2fs, "
               "Batch Size: %d, Total Seq. Length: %d",
               seconds, (actor + training) / seconds, rows / seconds, seconds / rows, rows,
               (int)(stats->tokens / rows));
    log_script("Generation => Latency: %.2fs, Per-token Latency %.2f ms, TFLOPs: %.2f, BW: %.2f "
               "GB/sec, Answer Seq. Length: %d",
               stats->generate_seconds, 1e3 * token_seconds, actor / stats->generate_seconds,
               weight_bytes / token_seconds / 1e9, stats->longest_answer);
    log_script("Training   => Latency: %.2fs, TFLOPs: %.2f", stats->update_seconds,
               training / stats->update_seconds);
    log_script("Actor Model Parameters => %.3f B, Critic Model Parameters => %.3f B",
               trainer->actor.parameters / 1e9,
               critic ? engine_model(critic)->parameters / 1e9 : 0);
}

Status ppo_record(PpoTrainer *trainer, const char *event, int step, const Metric *metrics,
                  const PartTotals *parts) {
    enum { MOST_METRICS = 64 };
    const PartNames *names = &trainer->checker.names;
    Metric all[MOST_METRICS + MAX_SCORE_PARTS + 1] = {0};
    int count = 0;
    for (; metrics[count].key; count++) {
        assert(count < MOST_METRICS);
        all[count] = metrics[count];
    }
    for (int place = 0; place < names->count; place++) {
        int i = part_names_sorted(names, place);
        if (parts->counts[i] > 0)
            all[count++] = (Metric){names->metrics[i], parts->sums[i] / parts->counts[i]};
    }
    return training_run_record(&trainer->run, event, step, all);
}

static Status record_step(PpoTrainer *trainer, BatchIndices batch, const PpoStats *stats,
                          double variety, double seconds) {
    const Ppo *ppo = &trainer->ppo;
    bool critic = ppo->critic.engine != NULL;
    int samples = ppo->options.samples;
    const Metric metrics[] = {
        {"epoch", batch.epoch + 1},
        {"reward", stats->reward},
        {"reward_std", stats->reward_std},
        metric_if(ppo->ref, "kl", stats->kl),
        {"kl_coef", ppo_kl_coef(ppo)},
        {"entropy", stats->entropy},
        {"variety", variety},
        {"answer_length", stats->answer_length},
        {"truncated_fraction", stats->truncated_fraction},
        metric_if(ppo->options.checker.max_turns > 0, "turns", stats->turns),
        {"clip_fraction", stats->clip_fraction},
        {"first_ratio_drift", stats->first_drift},
        {"last_ratio_drift", stats->last_drift},
        {"actor_loss", stats->actor_loss},
        {"actor_loss_sum", stats->batches * stats->actor_loss},
        {"unsupervised_loss", stats->unsupervised_loss},
        {"actor_grad_norm", stats->actor_grad_norm},
        {"actor_lr", stats->actor_rate},
        {"actor_loss_scale", stats->actor_loss_scale},
        {"tokens", stats->tokens},
        {"seconds", seconds},
        {"generate_seconds", stats->generate_seconds},
        {"score_seconds", stats->score_seconds},
        {"update_seconds", stats->update_seconds},
        metric_if(engine_aux_loss_coef(ppo->actor) > 0, "aux_loss", stats->aux_loss),
        metric_if(critic, "critic_loss", stats->critic_loss),
        metric_if(critic, "critic_loss_sum", stats->batches * stats->critic_loss),
        metric_if(critic, "critic_grad_norm", stats->critic_grad_norm),
        metric_if(critic, "critic_lr", stats->critic_rate),
        metric_if(critic, "critic_loss_scale", stats->critic_loss_scale),
        metric_if(trainer->texts.blocks.count > 0, "unsup_coef", ppo_unsup_coef(ppo)),
        metric_if(samples > 1, "tied_groups", stats->tied_groups),
        metric_if(ppo->options.grpo.dynamic_sampling, "replaced_groups", stats->replaced_groups),
        metric_if(ppo_sums_scores(ppo), "model_reward", stats->reward - stats->checker_reward),
        metric_if(ppo_sums_scores(ppo), "checker_reward", stats->checker_reward),
        {0},
    };
    return ppo_record(trainer, "train", batch.step + 1, metrics, &stats->parts);
}

static void print_grpo_step(const PpoTrainer *trainer, BatchIndices batch, const PpoStats *stats,
                            double seconds) {
    char kl[48] = "";
    if (trainer->ppo.ref)
        snprintf(kl, sizeof kl, ", KL %.3f", stats->kl);
    log_script("Step %d/%d: reward %.4f, deviation %.4f, %.0f%% of groups tied%s, entropy %.3f, "
               "answer length %.1f, %.0f%% cut off, %.2f s",
               batch.step + 1, trainer->sampler.steps, stats->reward, stats->reward_std,
               100 * stats->tied_groups, kl, stats->entropy, stats->answer_length,
               100 * stats->truncated_fraction, seconds);
}

static void print_ppo_step(const PpoTrainer *trainer, BatchIndices batch, const PpoStats *stats,
                           double variety, double seconds) {
    log_script("Epoch: %d | Step: %d | PPO Epoch: %d | Actor Loss: %s | Critic Loss: %s | "
               "Unsupervised Loss: %s",
               batch.epoch, batch.index, trainer->ppo.options.epochs,
               decimal(stats->actor_loss).text, decimal(stats->critic_loss).text,
               decimal(stats->unsupervised_loss).text);
    print_throughput(trainer, batch.count, stats, seconds);
    log_script("Average reward score: %s | EMA reward score: %s", decimal(stats->reward).text,
               decimal(trainer->smoothed_reward).text);
    log_script("KL: %.3f | Entropy: %.3f | Variety: %.3f | Answer length: %.1f", stats->kl,
               stats->entropy, variety, stats->answer_length);
    log_script("------------------------------------------"
               "-------------------------------------------");
}

Status ppo_log_step(PpoTrainer *trainer, BatchIndices batch, const PpoStats *stats,
                    double seconds) {
    double variety =
        monitor_step(&trainer->monitor, &trainer->rollout, trainer->ppo.options.samples, stats);
    trainer->smoothed_reward =
        batch.step == 0 ? stats->reward : 0.9 * trainer->smoothed_reward + 0.1 * stats->reward;
    if (trainer->run.trainer == TRAINER_GRPO)
        print_grpo_step(trainer, batch, stats, seconds);
    else
        print_ppo_step(trainer, batch, stats, variety, seconds);
    return record_step(trainer, batch, stats, variety, seconds);
}

static void print_grpo_algorithm(const PpoOptions *algorithm) {
    const GrpoOptions *grpo = &algorithm->grpo;
    log_detail("GRPO: %d answers to each prompt, loss %s, ratios by %s, epsilon %g (low) and %g "
               "(high), scaling %s, KL weight %g%s, KL target %g, no-EOS penalty %g%s%s",
               algorithm->samples, policy_loss_names[grpo->loss_type],
               ratio_level_names[grpo->ratio_level], algorithm->cliprange, grpo->epsilon_high,
               reward_scaling_names[grpo->scaling], algorithm->kl_coef,
               algorithm->kl_follows_scores ? " (adapted to the scores' scale)" : "",
               algorithm->kl_target, algorithm->missing_eos_penalty,
               grpo->mask_truncated ? ", cut answers masked" : "",
               grpo->dynamic_sampling ? ", tied groups replaced" : "");
}

void ppo_print_algorithm(const PpoTrainer *trainer, int answer_length) {
    const PpoOptions *algorithm = &trainer->ppo.options;
    const Sampler *sampler = &trainer->sampler;
    log_note("%s of %s each, in %s; answers of up to %s at temperature %g; %s over them, in "
             "updates of %s",
             counted(sampler->steps, "step").text, counted(sampler->per_step, "prompt").text,
             counted(sampler->epochs, "epoch").text, counted(answer_length, "token").text,
             trainer->generation->temperature, counted(algorithm->epochs, "pass").text,
             counted(trainer->ppo.update_rows, "row").text);
    if (trainer->run.trainer == TRAINER_GRPO)
        print_grpo_algorithm(algorithm);
    if (trainer->run.trainer != TRAINER_PPO)
        return;
    log_detail(
        "PPO: KL weight %g%s, KL target %g, clips %g (score), %g (ratio) and %g (value), gamma "
        "%g, lambda %g, no-EOS penalty %g, whitening %s, centring %s",
        algorithm->kl_coef, algorithm->kl_follows_scores ? " (adapted to the scores' scale)" : "",
        algorithm->kl_target, algorithm->clip_reward, algorithm->cliprange,
        algorithm->cliprange_value, algorithm->gamma, algorithm->lam,
        algorithm->missing_eos_penalty,
        algorithm->no_whiten_advantages || algorithm->estimator == ADVANTAGE_RLOO ? "off" : "on",
        algorithm->no_center_rewards ? "off" : "on");
    log_detail("advantages: %s, with %d answers to each prompt%s",
               estimator_names[algorithm->estimator], algorithm->samples,
               trainer->critic.name ? ""
                                    : "; no critic is loaded, so its flags, --gamma, --lam and "
                                      "--cliprange_value do not apply");
}
