/* Step 3: PPO, GRPO or distillation, on the shared training loop. */
#include "base/log.h"
#include "orchestrator/commands.h"
#include "orchestrator/metrics/sample_log.h"
#include "orchestrator/output/save_model.h"
#include "orchestrator/ppo/distill.h"
#include "orchestrator/ppo/dynamic_sampling.h"
#include "orchestrator/ppo/setup.h"
#include "orchestrator/train/best_model.h"

/* Test mode keeps the whole run's schedule, and leaves it early. */
static void shorten_test(PpoTrainer *trainer, int steps) {
    const PpoOptions *options = &trainer->ppo.options;
    Sampler *sampler = &trainer->sampler;
    if (!options->test_mode)
        return;
    sampler->steps = MIN(sampler->steps, sampler->steps_per_epoch);
    if (options->test_stop_step > 0 && trainer->clean_steps >= options->test_stop_step)
        sampler->steps = steps;
}

static Status check_models(PpoTrainer *trainer) {
    Rollout *rollout = &trainer->rollout;
    Engine *critic = trainer->ppo.critic.engine;
    episodes_fill(rollout, &trainer->data.train, 0, 0);
    rollout->count = 1;
    rollout->episodes->ids[rollout->episodes->prompt_length] = trainer->actor.eos;
    rollout->episodes->answer_length = 1;
    TRY(check_not_diverged(trainer->ppo.actor, rollout_sequences(rollout)));
    return critic ? check_not_diverged(critic, rollout_sequences(rollout)) : OK;
}

static Status evaluate(void *context, int step) {
    PpoTrainer *trainer = context;
    int interval = trainer->run.options.evaluation->eval_interval;
    if (step == trainer->run.resumed_steps)
        TRY(trainer->run.options.evaluation->keep_best_model
                ? best_model_recall(&trainer->run, &trainer->best)
                : ppo_recall_best(trainer));
    shorten_test(trainer, step);
    bool last = step >= trainer->sampler.steps;
    if (last)
        TRY(check_models(trainer));
    bool due = step == 0 || last || (interval > 0 && step % interval == 0);
    if (!due || trainer->data.eval.count == 0)
        return OK;
    return (trainer->run.trainer == TRAINER_DISTILL ? distill_evaluate : ppo_evaluate)(trainer,
                                                                                       step);
}

static uint64_t sampling_key(const PpoTrainer *trainer, BatchIndices batch) {
    return random_derive(random_derive(trainer->ppo.seed, RANDOM_SAMPLING), batch.step);
}

static void take_prompts(PpoTrainer *trainer, BatchIndices batch) {
    int samples = trainer->ppo.options.samples;
    trainer->rollout.count = 0;
    for (int i = 0; i < batch.count * samples; i++)
        episodes_add(&trainer->rollout, &trainer->data.train, batch.examples[i / samples],
                     random_derive(sampling_key(trainer, batch), i));
}

static Status collect_rollout(PpoTrainer *trainer, BatchIndices batch, PpoStats *stats) {
    Ppo *ppo = &trainer->ppo;
    Rollout *rollout = &trainer->rollout;
    const Examples *prompts = &trainer->data.train;
    uint64_t key = sampling_key(trainer, batch);
    int samples = ppo->options.samples;
    TRY(ppo_answer(ppo, rollout, stats));
    stats->tied_groups = reward_tied_groups(rollout, samples);
    if (ppo->options.grpo.dynamic_sampling)
        TRY(ppo_replace_tied_groups(ppo, rollout, prompts, random_derive(key, rollout->count),
                                    stats));
    return ppo_ask_reference(ppo, rollout, stats);
}

/* Groups show what the reward prefers, ever more rarely. Without held-out prompts, the first step's
 * answers and the last's show what has changed. */
static Status log_samples(const PpoTrainer *trainer, BatchIndices batch) {
    const Ppo *ppo = &trainer->ppo;
    SampleOrigin origin = {batch.step, .stride = ppo->options.samples, .has_reference = ppo->ref,
                           .has_advantage = ppo->options.estimator != ADVANTAGE_GAE,
                           .parts = &trainer->checker.names};
    bool is_last = batch.step + 1 >= trainer->sampler.steps;
    if (origin.stride > 1 && (is_last || (batch.step & (batch.step - 1)) == 0))
        TRY(sample_log_write_groups(&trainer->run, &trainer->actor, &trainer->rollout, origin));
    if (trainer->data.eval.count > 0 || (batch.step > 0 && !is_last))
        return OK;
    return sample_log_write(&trainer->run, &trainer->actor, &trainer->rollout, origin);
}

static Status step(void *context, BatchIndices batch) {
    PpoTrainer *trainer = context;
    TrainingRun *run = &trainer->run;
    PpoStats stats;
    double began = clock_seconds();
    int skipped = run_skipped_updates(&run->base);
    if (batch.index == 0)
        sampler_print_epoch(&trainer->sampler, batch, "Generation",
                            run_rows(&run->base, run->options.batch->generation_batch_size));
    take_prompts(trainer, batch);
    if (run->trainer == TRAINER_DISTILL)
        return distill_step(trainer, batch);
    TRY(collect_rollout(trainer, batch, &stats));
    TRY(ppo_print_answers(trainer, batch));

    run->base.runtime->may_give_up = false;
    int64_t earlier = sampler_rows(&trainer->sampler, batch.step) * trainer->ppo.options.samples;
    Sequences texts = unsupervised_take(&trainer->texts, earlier, trainer->rollout.count);
    TRY(ppo_update(&trainer->ppo, &trainer->rollout, texts, &stats));
    trainer->clean_steps += run_skipped_updates(&run->base) == skipped;
    TRY(ppo_log_step(trainer, batch, &stats, clock_seconds() - began));
    shorten_test(trainer, batch.step + 1);
    return log_samples(trainer, batch);
}

static Status save_models(const PpoTrainer *trainer) {
    const Ppo *ppo = &trainer->ppo;
    const TrainingRun *run = &trainer->run;
    log_script("saving model ...");
    TRY(save_model(run, &trainer->actor, ppo->actor,
                   run->trainer == TRAINER_PPO ? SAVED_ACTOR : SAVED_MODEL));
    if (ppo->critic.engine)
        TRY(save_model(run, &trainer->critic, ppo->critic.engine, SAVED_CRITIC));
    return ppo->ema ? save_model(run, &trainer->actor, ppo->ema, SAVED_EMA) : OK;
}

static Status train(PpoTrainer *trainer) {
    TrainingRun *run = &trainer->run;
    TRY(loop_begin(run));
    if (run->output.found.finished)
        return OK;
    TRY(checker_start(&trainer->checker));
    TRY(ppo_load(trainer));
    log_script("***** Running training (total_iters=%lld) *****", (long long)ppo_updates(trainer));
    TRY(loop_run(run, &trainer->sampler, (LoopCallbacks){trainer, evaluate, step}));
    TRY(checker_finish(&trainer->checker));
    if (run->output.target)
        TRY(save_models(trainer));
    if (!trainer->ppo.options.keep_best_actor)
        return run->trainer == TRAINER_DISTILL ? best_model_finish(run, &trainer->best)
                                               : loop_finish(run, NULL);
    log_result(
        "The best actor is that of step %d, in %s/%s; on other answers than those that chose "
        "it, its held-out reward is %.4f",
        trainer->best.step, run->output.target, saved_model_folders[SAVED_BEST],
        trainer->best.retest);
    return loop_finish(run, &trainer->best);
}

Status ppo_run(const Settings *settings) {
    PpoTrainer trainer;
    Status status = ppo_prepare(&trainer, settings);
    if (status == OK && !run_only_plans(&trainer.run.base))
        status = train(&trainer);
    if (run_should_close(status))
        ppo_close(&trainer);
    else
        checker_close(&trainer.checker); /* the end of the job would not reach it */
    return status;
}

Status grpo_run(const Settings *settings) {
    Settings grpo = *settings;
    grpo.ppo = ppo_options_for_grpo(settings->ppo, settings->reward.name_or_path != NULL);
    return ppo_run(&grpo);
}

/* A step is one update on one answer to each prompt. Any estimator but GAE does without a critic.
 */
Status distill_run(const Settings *settings) {
    Settings distill = *settings;
    distill.ppo =
        (PpoOptions){.epochs = 1, ADVANTAGE_RLOO, .samples = 1, .distill = settings->ppo.distill};
    distill.ppo.distill.is_command = true;
    distill.batch.generation_batch_size = settings->batch.train_batch_size;
    distill.batch.generation_batches = 1;
    return ppo_run(&distill);
}
