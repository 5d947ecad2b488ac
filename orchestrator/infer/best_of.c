/* `quartet generate --best_of N`: the best and the worst of N answers to each prompt, as rows that
 * `sft`, `dpo` and `reward` read. */
#include "base/log.h"
#include "orchestrator/commands.h"
#include "orchestrator/infer/comparison.h"

typedef struct {
    const Episode *chosen, *rejected;
} Pair;

/* Training would teach a model to end where an answer was cut off, so a finished one goes first. */
static bool is_better(const Episode *a, const Episode *b) {
    return episode_is_cut(a) != episode_is_cut(b) ? episode_is_cut(b) : a->score > b->score;
}

/* `chosen` is NULL if none passes. If none scores below it, it is `rejected` too, and the trainers
 * that need a pair skip the row. */
static Pair choose(const Episode *answers, int count, double pass_score) {
    Pair pair = {0};
    for (const Episode *e = answers; e < answers + count; e++)
        if (e->checker_score >= pass_score && (!pair.chosen || is_better(e, pair.chosen)))
            pair.chosen = e;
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

/* A built-in checker's 0 is a wrong answer. What another's scores mean, only its user knows. */
static double least_score(const Settings *settings) {
    const CheckerOptions *checker = &settings->ppo.checker;
    if (settings->eval.pass_score != AUTO)
        return settings->eval.pass_score;
    return checker_is_given(checker) && !checker_is_external(checker) ? DEFAULT_PASS_SCORE
                                                                      : -INFINITY;
}

static Status print_rows(Inference *job, const Rollout *rollout, int samples) {
    double pass_score = least_score(job->settings);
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
        log_note("%d of %d prompts are left out, since no answer reached --pass_score %g", failed,
                 prompts, pass_score);
    if (tied > 0)
        log_note("%d of %d rows have no worse answer to reject; `dpo` and `reward` skip those",
                 tied, prompts - failed);
    if (cut > 0 && !job->settings->generation.ignore_eos)
        log_note("%d of %d chosen answers were cut off; their finish_reason is \"length\"", cut,
                 prompts - failed);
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
