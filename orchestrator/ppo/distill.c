/* On-policy distillation. PPO's trainer takes the prompts and holds the models; the teacher stands
 * in the reference's place, and a step is one update towards its distribution. */
#include "orchestrator/ppo/distill.h"

#include "actor/distill.h"
#include "base/log.h"
#include "orchestrator/metrics/sample_log.h"
#include "orchestrator/train/best_model.h"

enum { PRINTED_ANSWERS = 2 };

/* Who wrote the answers of a step. */
typedef enum { BY_STUDENT, BY_TEACHER, BY_DATA } Author;

Status distill_check_options(const DistillOptions *options) {
    if (options->seq_kd && options->lmbda == 1)
        return FAIL(ERR_USAGE, "--seq_kd has the teacher answer in the steps in which the student "
                               "does not, and at --lmbda 1 there are none; pass --lmbda 0, or 0.5");
    return OK;
}

Status distill_check_teacher(const PpoTrainer *trainer) {
    return model_folder_check_vocabulary(
        &trainer->ref, &trainer->actor, model_folder_token_count(&trainer->actor),
        "--teacher_model_name_or_path",
        "choose a teacher with the student's tokenizer, or train on this one's answers, with "
        "`quartet generate` and `quartet sft`");
}

Status distill_prepare(PpoTrainer *trainer) {
    const DistillOptions *options = &trainer->ppo.options.distill;
    RolloutLimits limits = trainer->rollout.limits;
    TRY(best_model_check(&trainer->run, trainer->data.eval.count));
    log_detail("distillation: beta %g; the student answers in %.0f%% of the steps%s", options->beta,
               100 * options->lmbda,
               options->lmbda == 1 ? ""
               : options->seq_kd   ? ", and the teacher in the others"
                                   : ", and the others take the rows' answers");
    if (distill_reads_answers(options) && trainer->data.train.items)
        TRY(examples_make(&trainer->answers, &trainer->data.rows.train, EXAMPLE_JUDGED,
                          &trainer->actor.encoder, limits.prompt_length + limits.answer_length));
    return ALLOC(trainer->divergences, limits.episodes);
}

/* One table may have rows of padding that the other lacks. In the rare answer that draws one, both
 * models read an EOS instead. */
static Status generate(PpoTrainer *trainer, Engine *author) {
    Rollout *rollout = &trainer->rollout;
    int shared = MIN(trainer->actor.config.vocabulary, trainer->ref.config.vocabulary);
    TRY(engine_generate(author, rollout, trainer->ppo.stops, NULL));
    for (Episode *e = rollout->episodes; e < rollout->episodes + rollout->count; e++)
        for (int32_t *id = e->ids + e->prompt_length;
             id < e->ids + e->prompt_length + e->answer_length; id++)
            *id = *id < shared ? *id : trainer->actor.eos;
    return OK;
}

/* Each is cut where an answer to its prompt would be. */
static Sequences rows_answers(const PpoTrainer *trainer, BatchIndices batch) {
    const Rollout *rollout = &trainer->rollout;
    const Examples *answers = &trainer->answers;
    int count = 0;
    for (int i = 0; i < batch.count; i++) {
        const Episode *episode = &rollout->episodes[i];
        const Example *found =
            examples_find(answers, trainer->data.train.items[batch.examples[i]].row);
        if (!found)
            continue;
        Sequence text = answers->sequences[found->first];
        text.key = episode->key;
        text.length = MIN(text.length, MIN(text.first_output, episode->prompt_length - 1) +
                                           episode->answer_limit);
        if (text.length > text.first_output)
            rollout->sequences[count++] = text;
    }
    return (Sequences){rollout->sequences, count};
}

/* As in TRL's GKD, by a draw for the whole step. */
static Author author_of(const Ppo *ppo, int step) {
    const DistillOptions *options = &ppo->options.distill;
    if (random_uniform(random_derive(random_derive(ppo->seed, RANDOM_AUTHOR), step)) <
        options->lmbda)
        return BY_STUDENT;
    return options->seq_kd ? BY_TEACHER : BY_DATA;
}

static Status record_step(PpoTrainer *trainer, BatchIndices batch, Author author, Sequences texts,
                          const PpoStats *stats, Update update) {
    static const char *const authors[] = {"the student's", "the teacher's", "the rows'"};
    const Ppo *ppo = &trainer->ppo;
    double seconds = stats->generate_seconds + stats->score_seconds + stats->update_seconds;
    double length = (double)sequences_outputs(texts) / MAX(1, texts.count);
    double aux_loss_coef = engine_aux_loss_coef(ppo->actor);
    double loss = stats->actor_loss + aux_loss_coef * update.aux_loss;
    log_script("Step %d/%d: loss %.4f on %s answers of %.1f tokens, %.2f s", batch.step + 1,
               trainer->sampler.steps, loss, authors[author], length, seconds);
    const Metric metrics[] = {
        {"epoch", batch.epoch + 1},
        {"loss", loss},
        metric_if(aux_loss_coef > 0, "aux_loss", update.aux_loss),
        {"grad_norm", update.gradient_norm},
        {"lr", update.rate},
        {"loss_scale", update.loss_scale},
        {"on_policy", author == BY_STUDENT},
        metric_if(author == BY_STUDENT, "entropy", stats->entropy),
        {"answer_length", length},
        metric_if(author != BY_DATA, "truncated_fraction", stats->truncated_fraction),
        {"tokens", sequences_tokens(texts) + texts.count},
        {"seconds", seconds},
        {"generate_seconds", stats->generate_seconds},
        {"score_seconds", stats->score_seconds},
        {"update_seconds", stats->update_seconds},
        {0},
    };
    return training_run_record(&trainer->run, "train", batch.step + 1, metrics);
}

Status distill_step(PpoTrainer *trainer, BatchIndices batch) {
    const Ppo *ppo = &trainer->ppo;
    Author author = author_of(ppo, batch.step);
    PpoStats stats = {0};
    Update update;
    double began = clock_seconds();
    if (author != BY_DATA) {
        TRY(generate(trainer, author == BY_STUDENT ? ppo->actor : ppo->ref));
        TRY(ppo_print_answers(trainer, batch));
        ppo_measure_rollout(&trainer->rollout, &stats);
    }
    Sequences texts =
        author == BY_DATA ? rows_answers(trainer, batch) : rollout_sequences(&trainer->rollout);
    double answered = clock_seconds();
    TRY(engine_teach(ppo->ref, texts));
    double taught = clock_seconds();
    TRY(distill_train(ppo->actor, texts, ppo->options.distill.beta, &stats.actor_loss));
    TRY(engine_measure(ppo->actor, &update));
    TRY(engine_update(ppo->actor, update));
    TRY(engine_settle(ppo->actor));

    stats.generate_seconds = answered - began;
    stats.score_seconds = taught - answered;
    stats.update_seconds = clock_seconds() - taught;
    return record_step(trainer, batch, author, texts, &stats, update);
}

/* Over the held-out answers. */
typedef struct {
    double loss, kl, entropy, tokens, truncated;
} Sums;

/* An answer's score is minus its KL. */
static Status measure_batch(PpoTrainer *trainer, Sums *sums) {
    const Ppo *ppo = &trainer->ppo;
    Rollout *rollout = &trainer->rollout;
    double beta = ppo->options.distill.beta, *divergences = trainer->divergences;
    PpoStats stats = {0};
    TRY(generate(trainer, ppo->actor));
    Sequences texts = rollout_sequences(rollout);
    TRY(engine_teach(ppo->ref, texts));
    TRY(distill_divergences(ppo->actor, texts, beta, divergences));
    for (int i = 0; i < texts.count; i++)
        sums->loss += divergences[i];
    if (beta != REVERSE_KL)
        TRY(distill_divergences(ppo->actor, texts, REVERSE_KL, divergences));
    for (int i = 0; i < texts.count; i++) {
        rollout->episodes[i].score = -divergences[i];
        sums->kl += divergences[i];
    }
    ppo_measure_rollout(rollout, &stats);
    sums->tokens += sequences_outputs(texts);
    sums->entropy += stats.entropy * sequences_outputs(texts);
    sums->truncated += stats.truncated_fraction * texts.count;
    return OK;
}

/* The first batch comes last, so that the rollout is left with the answers to show. */
Status distill_evaluate(PpoTrainer *trainer, int step) {
    TrainingRun *run = &trainer->run;
    Rollout *rollout = &trainer->rollout;
    int batch = rollout->limits.episodes;
    int prompts = training_run_eval_rows(run, run->options.batch->generation_batch_size,
                                         trainer->data.eval.count);
    Sums sums = {0};
    for (int first = (prompts - 1) / batch * batch; first >= 0; first -= batch) {
        episodes_fill(rollout, &trainer->data.eval, first, trainer->ppo.seed);
        rollout->count = MIN(rollout->count, prompts - first);
        TRY(measure_batch(trainer, &sums));
    }
    log_script("Evaluation after %d steps: loss %.4f; KL to the teacher %.4f a token, and %.4f an "
               "answer of %.1f tokens",
               step, sums.loss / sums.tokens, sums.kl / sums.tokens, sums.kl / prompts,
               sums.tokens / prompts);
    for (int i = 0; i < MIN(PRINTED_ANSWERS, rollout->count) && log_prints_script_lines(); i++) {
        TRY(episode_print_prompt("  ", &rollout->episodes[i]));
        TRY(episode_print_answer("", &trainer->actor, &rollout->episodes[i]));
    }
    TRY(training_run_record(run, "eval", step,
                            (Metric[]){{"loss", sums.loss / sums.tokens},
                                       {"kl", sums.kl / prompts},
                                       {"token_kl", sums.kl / sums.tokens},
                                       {"entropy", sums.entropy / sums.tokens},
                                       {"answer_length", sums.tokens / prompts},
                                       {"truncated_fraction", sums.truncated / prompts},
                                       {"prompts", prompts},
                                       {0}}));
    if (run->options.evaluation->keep_best_model && step > 0)
        TRY(best_model_consider(run, &trainer->actor, trainer->ppo.actor, &trainer->best));
    return sample_log_write(run, &trainer->actor, rollout,
                            (SampleOrigin){step, .held_out = true, .stride = 1});
}
