#include "orchestrator/infer/comparison.h"

Status comparison_check_flags(const Settings *settings) {
    TRY(checker_check_options(&settings->ppo.checker));
    if (settings->eval.pass_score != AUTO && !checker_is_given(&settings->ppo.checker))
        return FAIL(ERR_USAGE, "--pass_score is for a checker; add --reward_checker, "
                               "--reward_command or --reward_url");
    if (settings->reward.bits != AUTO && !settings->reward.name_or_path)
        return FAIL(ERR_USAGE, "--reward_bits is for a --reward_model_name_or_path");
    return OK;
}

Fields comparison_fields(const Settings *settings) {
    Fields fields = example_fields(EXAMPLE_PROMPT);
    if (checker_is_given(&settings->ppo.checker))
        fields.wanted |= FIELD_COLUMNS;
    return fields;
}

static Status open_other_models(Comparison *comparison, const Settings *settings) {
    ModelFolder *baseline = &comparison->baseline, *reward = &comparison->reward;
    if (settings->eval.baseline) {
        TRY(model_folder_open_in(baseline, settings->eval.baseline, &settings->load,
                                 settings->model.bits, false));
        TRY(model_folder_use_template(baseline, settings->model.chat_template, CHAT_TEMPLATE_FLAG));
    }
    if (!settings->reward.name_or_path)
        return OK;
    TRY(model_folder_open_in(reward, settings->reward.name_or_path, &settings->load,
                             settings->reward.bits, false));
    if (!model_folder_has_score(reward) && !settings->load.random_init)
        return FAIL(ERR_INPUT,
                    "--reward_model_name_or_path %s has no score head; name a model that `quartet "
                    "reward` trained",
                    reward->name);
    return model_folder_use_template(reward, settings->reward.chat_template, REWARD_TEMPLATE_FLAG);
}

static Status add_policy(Comparison *comparison, const Settings *settings, const Rows *rows,
                         const char *label, ModelFolder *model) {
    PolicyEvaluation *evaluation = &comparison->evaluation;
    Examples *prompts = &comparison->prompts[evaluation->count];
    ContextModels models = {model, model, comparison->reward.name ? &comparison->reward : NULL};
    RolloutLimits limits;
    TRY(dataset_show_first_row(rows, &model->encoder));
    TRY(lengths_make_prompts(prompts, rows, models, &settings->lengths, &limits));
    if ((int64_t)prompts->count * evaluation->samples > INT32_MAX / 2)
        return FAIL(ERR_USAGE, "%s %d is too many for %d prompts; lower it",
                    settings->eval.best_of > 0 ? "--best_of" : "--num_return_sequences",
                    evaluation->samples, prompts->count);
    limits.episodes = prompts->count * evaluation->samples;
    return policy_evaluation_add(evaluation, (Policy){.label = label, model, model}, prompts,
                                 limits);
}

Status comparison_run(Comparison *comparison, Inference *job, const Rows *rows, int samples) {
    const Settings *settings = job->settings;
    PolicyEvaluation *evaluation = &comparison->evaluation;
    PolicyEvaluationOptions options = settings_for_policies(settings);
    Role role = {.model = &settings->model, ""};
    options.checker = settings->ppo.checker;
    run_close(&job->run);
    TRY(open_other_models(comparison, settings));
    TRY(dataset_skip_refused(&job->data.rows, EXAMPLE_PROMPT, &job->model.encoder));
    TRY(dataset_skip_refused(&job->data.rows, EXAMPLE_PROMPT, &comparison->baseline.encoder));
    TRY(dataset_skip_refused(&job->data.rows, EXAMPLE_PROMPT, &comparison->reward.encoder));
    TRY(policy_evaluation_open(evaluation, options, samples));
    if (comparison->baseline.name)
        TRY(add_policy(comparison, settings, rows, "Baseline", &comparison->baseline));
    TRY(add_policy(comparison, settings, rows, "finetune", &job->model));
    TRY(policy_evaluation_generate(evaluation, role));
    if (!comparison->reward.name)
        return OK;
    comparison->reward_options = settings->model;
    comparison->reward_options.bits = settings->reward.bits;
    role.model = &comparison->reward_options;
    return policy_evaluation_score(evaluation, &comparison->reward, role);
}

void comparison_close(Comparison *comparison, Status status) {
    if (run_should_close(status))
        policy_evaluation_close(&comparison->evaluation);
    for (size_t i = 0; i < COUNT_OF(comparison->prompts); i++)
        examples_free(&comparison->prompts[i]);
    model_folder_close(&comparison->baseline);
    model_folder_close(&comparison->reward);
}
