/* `quartet eval`. The model and the flags decide what is measured: a reward model's accuracy, a
 * language model's perplexity, or its answers and how many pass a checker. The lines keep
 * DeepSpeed-Chat's wording. */
#include <math.h>

#include "actor/actor.h"
#include "base/log.h"
#include "orchestrator/commands.h"
#include "orchestrator/infer/builtin_prompts.h"
#include "orchestrator/infer/comparison.h"
#include "orchestrator/infer/pass_rates.h"
#include "reward/pairwise_loss.h"

/* The rows that a stage would evaluate on, given --data_path as its --eval_data_path. */
static Status read_rows(Inference *job, const Settings *settings, Stage stage, Fields fields) {
    DataSources *sources = &job->data.rows;
    if (settings->data.data_path.count == 0) {
        sources->eval.store = &sources->store;
        return builtin_prompts_read(&sources->eval, settings->eval.language, stage == STAGE_REWARD);
    }
    DataOptions held_out = settings->data;
    held_out.eval_data_path = settings->data.data_path;
    held_out.data_path = (Words){0};
    TRY(data_sources_read(sources, &held_out, settings->run.seed, stage, fields));
    return sources->eval.count > 0 ? OK : FAIL(ERR_INPUT, "no row of --data_path can be used");
}

static Status load_for_texts(Inference *job, Stage stage, ExampleKind kind, HeadKind head) {
    const Rows *rows = &job->data.rows.eval;
    Examples *texts = &job->data.eval;
    TRY(read_rows(job, job->settings, stage, example_fields(kind)));
    TRY(dataset_skip_refused(&job->data.rows, kind, &job->model.encoder));
    TRY(dataset_show_first_row(rows, &job->model.encoder));
    TRY(inference_make_texts(job, texts, rows, kind));
    if (texts->count == 0)
        return FAIL(ERR_INPUT,
                    "no row is left to measure: %d have a prompt that fills --max_seq_len, and %d "
                    "have equal answers",
                    texts->too_long, texts->equal);
    if ((size_t)texts->count < rows->count)
        log_note("skipped: %d rows with too long a prompt, %d with equal answers", texts->too_long,
                 texts->equal);
    return inference_load_for_texts(job, texts, head);
}

static Status check_finite(const Inference *job, double result) {
    if (isfinite(result))
        return OK;
    return FAIL(ERR_NUMERIC,
                "the outputs of %s are not finite; train it again at a lower learning rate",
                job->model.name);
}

static Status measure_perplexity(Inference *job) {
    double loss;
    TRY(load_for_texts(job, STAGE_SFT, train_on_examples(job->settings->loss.train_on),
                       HEAD_TOKENS));
    Sequences texts = examples_first(&job->data.eval, job->data.eval.count);
    TRY(actor_text_loss(job->engine, texts, &loss));
    TRY(check_finite(job, loss));
    log_result("ppl: %s, loss: %s", decimal(exp(loss)).text, decimal(loss).text);
    log_result("rows: %d, tokens: %lld", job->data.eval.count, (long long)sequences_outputs(texts));
    return OK;
}

static Status measure_accuracy(Inference *job) {
    const Examples *pairs = &job->data.eval;
    PairwiseLoss result;
    TRY(load_for_texts(job, STAGE_REWARD, EXAMPLE_PAIR_ENDS, HEAD_SCALAR));
    TRY(pairwise_loss_evaluate(job->engine, examples_first(pairs, pairs->count), &result));
    TRY(check_finite(job, result.loss));
    double error = sqrt(result.accuracy * (1 - result.accuracy) / pairs->count);
    log_result("chosen_last_scores (higher is better) : %s, rejected_last_scores (lower is better) "
               ": %s, acc (higher is better) : %s",
               decimal(result.chosen_score).text, decimal(result.rejected_score).text,
               decimal(result.accuracy).text);
    log_result("pairs: %d, standard error of acc: %s, loss: %s", pairs->count, decimal(error).text,
               decimal(result.loss).text);
    return OK;
}

static void keep_scores(void *scores, GroupOutputs reading) {
    memcpy(scores, reading.outputs, 2 * sizeof *reading.outputs);
}

static Status print_field(const char *name, Str field, void (*write)(Text *, Str)) {
    Text text = {0};
    write(&text, field);
    Str words = str_trim(text_str(&text));
    Status status = text_status(&text);
    if (status == OK)
        log_result("%s:  %.*s\n", name, (int)words.length, words.bytes);
    text_free(&text);
    return status;
}

static Status score_samples(Inference *job) {
    const Examples *pairs = &job->data.eval;
    TRY(load_for_texts(job, STAGE_REWARD, EXAMPLE_SCORED, HEAD_SCALAR));
    for (const Example *pair = pairs->items; pair < pairs->items + pairs->count; pair++) {
        float scores[2];
        Row row;
        TRY(engine_evaluate(job->engine, (Sequences){pairs->sequences + pair->first, pair->count},
                            (Objective){keep_scores, scores, 0}));
        TRY(check_finite(job, scores[0] + scores[1]));
        TRY(rows_get(pairs->rows, pair->row, &job->line, &row));
        log_result("==================Eval result============================");
        TRY(print_field("prompt", row.prompt, prompt_write_text));
        TRY(print_field("good_ans", row.chosen, answer_write_text));
        TRY(print_field("bad_ans", row.rejected, answer_write_text));
        log_result("=============Scores (higher, better)========================");
        log_result("good_ans score:  %s", decimal(scores[0]).text);
        log_result("bad_ans score:  %s", decimal(scores[1]).text);
    }
    return OK;
}

static void print_estimate(const char *label, int k, Estimate estimate) {
    log_result("%s pass@%d: %.4f, standard error: %.4f", label, k, estimate.mean,
               estimate.standard_error);
}

/* For each power of two, and for all the answers. */
static void print_pass_rates(const PolicyEvaluation *evaluation, double pass_score) {
    int samples = evaluation->samples;
    Attempts attempts[2];
    assert(evaluation->count > 0);
    for (int i = 0; i < evaluation->count; i++)
        attempts[i] = (Attempts){&evaluation->policies[i].rollout, samples, pass_score};
    log_result("prompts: %d, answers to each: %d, passing score: %g",
               attempts->rollout->count / samples, samples, pass_score);
    for (int k = 1, done = 0; done < samples; done = k, k = MIN(2 * k, samples)) {
        for (int i = 0; i < evaluation->count; i++)
            print_estimate(evaluation->policies[i].model->name, k,
                           estimate_pass_rate(attempts[i], NULL, k));
        if (evaluation->count == 2)
            print_estimate("difference in", k, estimate_pass_rate(attempts[1], &attempts[0], k));
    }
}

static Status compare_policies(Inference *job) {
    const Settings *settings = job->settings;
    bool checked = checker_is_given(&settings->ppo.checker);
    double pass_score = settings->eval.pass_score;
    Comparison comparison = {0};
    Status status;
    TRY_GOTO(comparison_run(&comparison, job, &job->data.rows.eval,
                            settings->eval.num_return_sequences));
    if (!checked || settings->log.print_answers)
        TRY_GOTO(policy_evaluation_print_answers(&comparison.evaluation));
    policy_evaluation_print_summary(&comparison.evaluation);
    if (checked)
        print_pass_rates(&comparison.evaluation,
                         pass_score == AUTO ? DEFAULT_PASS_SCORE : pass_score);
done:
    comparison_close(&comparison, status);
    return status;
}

/* One of the flags that were given and concern only answers, or NULL. */
static const char *flag_for_answers(const Settings *settings) {
    return settings->eval.baseline                        ? "--model_name_or_path_baseline"
           : settings->reward.name_or_path                ? "--reward_model_name_or_path"
           : checker_is_given(&settings->ppo.checker)     ? "a checker"
           : settings->log.print_answers                  ? "--print_answers"
           : settings->generation.temperature != 0        ? "--temperature"
           : settings->generation.stop.count > 0          ? "--stop"
           : settings->lengths.max_answer_seq_len != AUTO ? "--max_new_tokens"
                                                          : NULL;
}

static Status evaluate(Inference *job, const Settings *settings) {
    const char *flag = flag_for_answers(settings);
    bool checked = checker_is_given(&settings->ppo.checker);
    bool has_data = settings->data.data_path.count > 0;
    if (settings->eval.num_return_sequences > 1 && settings->generation.temperature == 0)
        return FAIL(ERR_USAGE,
                    "--num_return_sequences %d would give equal answers, since decoding is greedy; "
                    "add a --temperature above 0",
                    settings->eval.num_return_sequences);
    TRY(comparison_check_flags(settings));
    if (checked && !has_data)
        return FAIL(ERR_USAGE, "a checker needs prompts of its own; pass --data_path");
    TRY(inference_open(job));

    if (model_folder_has_score(&job->model)) {
        if (flag)
            return FAIL(ERR_USAGE, "%s is for a model that answers, and %s is a reward model", flag,
                        job->model.name);
        return has_data ? measure_accuracy(job) : score_samples(job);
    }
    if (has_data && !checked && !settings->eval.baseline && !settings->reward.name_or_path) {
        if (flag)
            return FAIL(ERR_USAGE,
                        "%s does not apply to perplexity; for answers to --data_path, add a "
                        "baseline, a checker or a reward model, or use `quartet generate`",
                        flag);
        return measure_perplexity(job);
    }
    TRY(read_rows(job, settings, STAGE_PPO, comparison_fields(settings)));
    return compare_policies(job);
}

Status eval_run(const Settings *settings) {
    Inference job = {.settings = settings};
    Status status = evaluate(&job, settings);
    if (run_should_close(status))
        inference_close(&job);
    return status;
}
