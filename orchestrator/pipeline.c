/* All three steps in turn. */
#include <math.h>

#include "base/log.h"
#include "orchestrator/answers.h"
#include "orchestrator/commands.h"
#include "orchestrator/dataset.h"
#include "orchestrator/showcase.h"

/* What the later steps would refuse must be found before the first has trained. */
typedef struct {
    Dataset data[STAGE_COUNT];
    Source policy, reward;
} Rehearsal;

static Status rehearse(Rehearsal *rehearsal, const Settings *stages, const char *reward_base,
                       bool *same_vocabulary) {
    static const ExampleKind kinds[] = {EXAMPLE_ANSWER, EXAMPLE_PAIR_ENDS, EXAMPLE_PROMPT};
    const Source *models[] = {&rehearsal->policy, &rehearsal->reward};
    RolloutLimits limits;
    int length;
    for (Stage stage = 0; stage < STAGE_COUNT; stage++) {
        const Words *files[] = {&stages[stage].data_path, &stages[stage].eval_data_path};
        TRY(dataset_read(&rehearsal->data[stage], &stages[stage], stage, kinds[stage]));
        for (size_t f = 0; f < COUNT_OF(files); f++)
            for (int i = 0; i < files[f]->count; i++)
                if (!path_is_file(files[f]->items[i]))
                    return FAIL(ERR_INPUT,
                                "%s can be read only once, and each step reads it; save "
                                "it to a file",
                                files[f]->items[i]);
    }
    TRY(source_open(&rehearsal->policy, stages[STAGE_SFT].model.name_or_path));
    TRY(source_open(&rehearsal->reward, reward_base));
    TRY(source_length(&rehearsal->reward, "--max_seq_len", stages[STAGE_REWARD].max_seq_len, 1,
                      &length));
    TRY(answers_fit(&stages[STAGE_PPO], models, COUNT_OF(models), &limits));
    Dataset *prompts = &rehearsal->data[STAGE_PPO];
    TRY(examples_make(&prompts->train, &prompts->train_rows, EXAMPLE_PROMPT,
                      &rehearsal->policy.encoder, limits.prompt_length));
    if (prompts->train.count == 0)
        return FAIL(ERR_INPUT,
                    "step 3 would have no prompt left; raise --max_prompt_seq_len, which "
                    "is %d",
                    limits.prompt_length);
    *same_vocabulary = rehearsal->reward.config.vocabulary >= rehearsal->policy.config.vocabulary &&
                       tokenizer_same_vocabulary(rehearsal->policy.encoder.tokenizer,
                                                 rehearsal->reward.encoder.tokenizer);
    return OK;
}

static void fall_back(const char **setting, const char *fallback) {
    if (!*setting)
        *setting = fallback;
}

/* Makes each step start from what the earlier ones write. */
static Status link_stages(const Settings *settings, Settings *stages, Path *folders) {
    Settings *sft = &stages[STAGE_SFT], *reward = &stages[STAGE_REWARD], *ppo = &stages[STAGE_PPO];
    for (Stage stage = 0; stage < STAGE_COUNT; stage++) {
        TRY(path_format(&folders[stage], "%s/step%d", settings->output_dir, stage + 1));
        fall_back(&stages[stage].output_dir, folders[stage].text);
        stages[stage].hold_out = true;
        stages[stage].hold_out_seed = settings->seed;
    }
    fall_back(&sft->model.name_or_path, settings->model.name_or_path);
    fall_back(&reward->model.name_or_path, settings->reward_base);

    Rehearsal rehearsal = {0};
    bool same_vocabulary = false;
    const char *reward_base = reward->model.name_or_path;
    Status status = rehearse(&rehearsal, stages,
                             reward_base ? reward_base : sft->model.name_or_path, &same_vocabulary);
    for (Stage stage = 0; stage < STAGE_COUNT; stage++)
        dataset_free(&rehearsal.data[stage]);
    source_close(&rehearsal.policy);
    source_close(&rehearsal.reward);

    fall_back(&reward->model.name_or_path, sft->output_dir);
    fall_back(&ppo->model.name_or_path, sft->output_dir);
    fall_back(&ppo->reward_model, reward->output_dir);
    fall_back(&ppo->critic.name_or_path, same_vocabulary ? reward->output_dir : sft->output_dir);
    return status;
}

/* Within two standard errors of guessing. */
static void warn_if_near_chance(Accuracy result) {
    if (result.pairs > 0 && !(result.accuracy > 0.5 + 1 / sqrt(result.pairs)))
        log_warning(
            "the reward model is right on %.0f%% of %d held-out pairs, which is near chance, "
            "so PPO may learn noise; give it more pairs, or a stronger --reward_base",
            100 * result.accuracy, result.pairs);
}

static Status run_stage(Stage stage, const Settings *settings) {
    double began = clock_seconds();
    Accuracy accuracy = {0};
    log_result("---=== Running Step %d ===---", stage + 1);
    TRY(stage == STAGE_SFT      ? sft_run(settings)
        : stage == STAGE_REWARD ? reward_run(settings, &accuracy)
                                : ppo_run(settings));
    warn_if_near_chance(accuracy);
    log_result("---=== Finished Step %d in %s ===---", stage + 1,
               duration(clock_seconds() - began).text);
    return OK;
}

Status pipeline_run(const Settings *settings, Settings stages[3]) {
    double began = clock_seconds();
    Path folders[STAGE_COUNT], actor;
    TRY(link_stages(settings, stages, folders));
    for (Stage stage = 0; stage < STAGE_COUNT; stage++)
        TRY(run_stage(stage, &stages[stage]));
    log_result("---=== Finished Steps (1, 2, 3) in %s ===---",
               duration(clock_seconds() - began).text);

    TRY(path_join(&actor, stages[STAGE_PPO].output_dir, "actor"));
    Contestant contestants[] = {{"before", stages[STAGE_SFT].model.name_or_path},
                                {"after SFT", stages[STAGE_SFT].output_dir},
                                {"after PPO", actor.text}};
    Settings showing = stages[STAGE_PPO];
    showing.random_init |= stages[STAGE_SFT].random_init;
    TRY(showcase_run(&showing, contestants, COUNT_OF(contestants)));
    log_result("\nThe final model is in %s", actor.text);
    return OK;
}
