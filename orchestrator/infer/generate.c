/* `quartet generate`: an answer to each prompt. */
#include "base/json.h"
#include "base/log.h"
#include "orchestrator/commands.h"
#include "orchestrator/infer/comparison.h"

static Status print_episode(Inference *job, const Episode *episode) {
    Text *line = &job->line;
    text_printf(line, "{\"prompt\": ");
    json_write_prompt(line, episode->prompt);
    text_printf(line, ", \"answer\": ");
    TRY(episode_write_answer(line, &job->model, episode));
    text_printf(line, ", \"finish_reason\": \"%s\"", episode->stopped ? "stop" : "length");
    text_printf(line, ", \"token_ids\": ");
    json_write_ids(line, episode_answer(episode));
    text_printf(line, ", \"logprobs\": [");
    for (int k = 0; k < episode->answer_length; k++) {
        text_append(line, str_from(k ? ", " : ""));
        json_write_number(line, episode->logprobs[k]);
    }
    text_printf(line, "]}");
    return print_line(line);
}

static Status generate(Inference *job) {
    const Settings *settings = job->settings;
    Examples *prompts = &job->data.train;
    RolloutLimits limits;
    int cut = 0;
    TRY(lengths_make_prompts(prompts, &job->data.rows.train,
                             (ContextModels){&job->model, .shortest = &job->model},
                             &settings->lengths, &limits));
    limits.episodes = MIN(prompts->count, settings->batch.generation_batch_size);
    RolloutLimits all_ranks = limits;
    all_ranks.episodes =
        (int)MIN(prompts->count, BATCHES_PER_CALL * run_rows(&job->run, limits.episodes));
    TRY(rollout_create(&job->rollout, all_ranks));
    TRY(inference_load_for_generation(job, limits, (TokenCallback){0}));
    progress_begin("generate", 0, prompts->count);
    for (int first = 0; first < prompts->count; first += job->rollout.count) {
        episodes_fill(&job->rollout, prompts, first, settings->run.seed);
        TRY(engine_generate(job->engine, &job->rollout,
                            model_folder_stop_tokens(&job->model, settings->generation.ignore_eos),
                            NULL));
        for (int i = 0; i < job->rollout.count; i++) {
            TRY(print_episode(job, &job->rollout.episodes[i]));
            cut += !job->rollout.episodes[i].stopped;
        }
        progress_update(first + job->rollout.count);
    }
    progress_end();
    if (cut > 0 && !settings->generation.ignore_eos)
        log_note("%d of %d answers were cut off; their finish_reason is \"length\"", cut,
                 prompts->count);
    return OK;
}

Status generate_run(const Settings *settings) {
    if (settings->eval.best_of != AUTO)
        return best_of_run(settings);
    TRY(comparison_check_flags(settings));
    if (settings->reward.name_or_path || checker_is_given(&settings->ppo.checker))
        return FAIL(ERR_USAGE, "scores serve only to choose among answers; add --best_of N");
    return inference_run(settings, EXAMPLE_PROMPT, generate);
}
