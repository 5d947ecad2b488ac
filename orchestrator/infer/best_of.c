/* `quartet generate --best_of N`: the best and the worst of N answers to each prompt, as rows that
 * `sft`, `dpo` and `reward` read. */
#include "base/log.h"
#include "orchestrator/commands.h"
#include "orchestrator/infer/comparison.h"

typedef struct {
    const Episode *chosen, *rejected;
} Pair;

/* Training would teach a model to end where an answer was cut off, so a finished one goes first.
 * But where no score is known to pass, one that the checker puts lower may be wrong. NULL if none
 * passes. */
static const Episode *best_answer(const Episode *answers, int count, double pass_score) {
    const Episode *finished = NULL, *cut = NULL;
    for (const Episode *e = answers; e < answers + count; e++) {
        const Episode **best = episode_is_cut(e) ? &cut : &finished;
        if (e->checker_score >= pass_score && (!*best || e->score > (*best)->score))
            *best = e;
    }
    bool doubtful =
        finished && cut && isinf(pass_score) && finished->checker_score < cut->checker_score;
    return finished && !doubtful ? finished : cut;
}

/* `chosen` is NULL if none passes. If none scores below it, it is `rejected` too, and the trainers
 * that need a pair skip the row. */
static Pair choose(const Episode *answers, int count, double pass_score) {
    Pair pair = {.chosen = best_answer(answers, count, pass_score)};
    pair.rejected = pair.chosen;
    for (const Episode *e = answers; pair.chosen && e < answers + count; e++)
        if (e->score < pair.rejected->score)
            pair.rejected = e;
    return pair;
}

/* Into the columns that they came from. */
static Status write_variables(Text *line, Str json) {
    cJSON *variables;
    TRY(json_parse(json, "a row's template variables", 1, &variables));
    const char *const columns[] = {"tools", "documents"};
    for (size_t i = 0; i < COUNT_OF(columns); i++) {
        if (json_member(variables, columns[i])) {
            text_printf(line, ", \"%s\": ", columns[i]);
            json_write_value(line, json_member(variables, columns[i]));
        }
        cJSON_DeleteItemFromObjectCaseSensitive(variables, columns[i]);
    }
    if (variables->child) {
        text_printf(line, ", \"chat_template_kwargs\": ");
        json_write_value(line, variables);
    }
    cJSON_Delete(variables);
    return OK;
}

static Status write_prompt(Text *line, Str prompt) {
    text_printf(line, "{\"prompt\": ");
    if (!is_conversation(prompt)) {
        json_write_string(line, prompt);
        return OK;
    }
    conversation_write_messages(line, prompt);
    Str variables = conversation_variables(prompt);
    return variables.length > 0 ? write_variables(line, variables) : OK;
}

static Status write_answer(Inference *job, const Episode *episode) {
    return job->settings->ppo.checker.max_turns > 1
               ? episode_write_messages(&job->line, &job->model, episode)
               : episode_write_answer(&job->line, &job->model, episode);
}

static Status print_pair(Inference *job, Pair pair) {
    Text *line = &job->line;
    TRY(write_prompt(line, pair.chosen->prompt));
    text_printf(line, ", \"chosen\": ");
    TRY(write_answer(job, pair.chosen));
    text_printf(line, ", \"rejected\": ");
    TRY(write_answer(job, pair.rejected));
    text_printf(line, ", \"chosen_score\": ");
    json_write_number(line, pair.chosen->score);
    text_printf(line, ", \"rejected_score\": ");
    json_write_number(line, pair.rejected->score);
    text_printf(line, ", \"finish_reason\": \"%s\"}",
                episode_is_cut(pair.chosen) ? "length" : "stop");
    return print_line(line);
}

/* A checker that gives only 0 and 1 says wrong or right. What other scores mean, only its user
 * knows. */
static double least_score(const Settings *settings, const Rollout *rollout) {
    if (settings->eval.pass_score != AUTO)
        return settings->eval.pass_score;
    bool binary = checker_is_given(&settings->ppo.checker);
    for (const Episode *e = rollout->episodes; e < rollout->episodes + rollout->count; e++)
        binary &= e->checker_score == 0 || e->checker_score == 1;
    return binary ? DEFAULT_PASS_SCORE : -INFINITY;
}

static Status print_rows(Inference *job, const Rollout *rollout, int samples) {
    double pass_score = least_score(job->settings, rollout);
    int failed = 0, tied = 0, cut = 0, prompts = rollout->count / samples;
    for (int first = 0; first < rollout->count; first += samples) {
        Pair pair = choose(rollout->episodes + first, samples, pass_score);
        failed += !pair.chosen;
        if (!pair.chosen)
            continue;
        tied += pair.rejected == pair.chosen;
        cut += episode_is_cut(pair.chosen);
        TRY(print_pair(job, pair));
    }
    if (failed > 0)
        log_note("%d of %d prompts are left out, since no answer reached --pass_score %g; to keep "
                 "more, raise --best_of or --max_new_tokens, or lower --pass_score",
                 failed, prompts, pass_score);
    if (tied > 0)
        log_note("%d of %d rows have no worse answer to reject; `dpo` and `reward` skip those",
                 tied, prompts - failed);
    if (cut > 0 && !job->settings->generation.ignore_eos)
        log_note("%d of %d chosen answers were cut off, and would teach a model to stop there; "
                 "raise --max_new_tokens, or drop the rows whose finish_reason is \"length\"",
                 cut, prompts - failed);
    return OK;
}

static Status check_flags(const Settings *settings) {
    TRY(comparison_check_flags(settings));
    if (!checker_is_given(&settings->ppo.checker) && !settings->reward.name_or_path)
        return FAIL(ERR_USAGE, "--best_of needs scores; add --reward_model_name_or_path, "
                               "--reward_checker, --reward_command or --reward_url");
    if (settings->eval.best_of > 1 && settings->generation.temperature == 0)
        return FAIL(ERR_USAGE,
                    "--best_of %d would choose among equal answers, since decoding is "
                    "greedy; give a --temperature above 0",
                    settings->eval.best_of);
    return OK;
}

Status best_of_run(const Settings *settings) {
    Inference job = {.settings = settings};
    Comparison comparison = {0};
    int samples = settings->eval.best_of;
    Status status;
    TRY(check_flags(settings));
    TRY_GOTO(data_sources_read_all(&job.data.rows, &settings->data, comparison_fields(settings)));
    TRY_GOTO(inference_open(&job));
    TRY_GOTO(comparison_run(&comparison, &job, &job.data.rows.train, samples));
    status = print_rows(&job, &comparison.evaluation.policies->rollout, samples);
done:
    comparison_close(&comparison, status);
    inference_close(&job);
    return status;
}
