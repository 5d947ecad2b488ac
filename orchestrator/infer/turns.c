#include "orchestrator/infer/turns.h"

#include "base/log.h"

/* A later turn and its prompt are together no longer than a first one and its, so the usual lengths
 * still size the cache; but no two episodes have the same prompt any more. */
void turns_plan(EngineOptions *options, int max_turns) {
    if (max_turns < 2)
        return;
    if (options->usual_prompt == 0)
        options->usual_prompt = options->generation.prompt_length;
    options->generation.prompt_length += options->generation.answer_length - 1;
    options->distinct_prompts = 0;
}

static Status submit(void *checker, Episode *turn) {
    return checker_submit(checker, episode_take_turn(turn));
}

Status turns_play(Engine *policy, Rollout *rollout, StopTokens stops, Checker *checker,
                  double *waited) {
    if (!checker)
        return engine_generate(policy, rollout, stops, NULL);
    for (Rollout turns; (turns = rollout_next_turns(rollout)).count > 0;) {
        checker_begin_round(checker, rollout, engine_options(policy)->stop_strings);
        TRY(engine_generate(policy, &turns, stops, &(AnswerListener){submit, checker}));
        double generated = clock_seconds();
        TRY(checker_end_round(checker, rollout));
        if (waited)
            *waited += clock_seconds() - generated;
    }
    return OK;
}
