#include "cli/pipeline.h"

#include <string.h>

#include "base/file.h"
#include "cli/config/read.h"
#include "cli/config/write.h"
#include "cli/flags/resolve.h"
#include "cli/flags/resume.h"
#include "cli/report/end_of_run.h"
#include "cli/tracking.h"
#include "orchestrator/output/output.h"

static const Command commands[STAGE_COUNT] = {SFT, REWARD, PPO};

static bool is_given(const CommandLine *line, const void *setting) {
    return line_origin(line, setting) >= FROM_FILE;
}

static Status check_steps(const CommandLine *pipeline) {
    const Words *steps = &pipeline->settings.pipeline.steps;
    if (steps->count == 0 && is_given(pipeline, steps))
        return FAIL(ERR_USAGE, "--step needs a value");
    for (int i = 0; i < steps->count; i++) {
        const char *word = steps->items[i];
        if (strlen(word) != 1 || !strchr("123", word[0]))
            return FAIL(ERR_USAGE, "--step takes 1, 2 or 3, not \"%s\"", word);
        for (int j = 0; j < i; j++)
            if (strcmp(word, steps->items[j]) == 0)
                return FAIL(ERR_USAGE, "--step names %s twice", word);
    }
    return OK;
}

/* If a flag picks among them, or if e2e_rlhf.py's folder is named and no model is. */
static bool follows_recipes(const CommandLine *pipeline) {
    const PipelineOptions *e2e = &pipeline->settings.pipeline;
    return e2e->actor_model || e2e->reward_model || is_given(pipeline, &e2e->deployment) ||
           (e2e->output_dir && !pipeline->settings.model.name_or_path);
}

static const char *opt_size(const PipelineOptions *e2e, Stage stage) {
    static const char prefix[] = "facebook/opt-";
    const char *model = stage == STAGE_REWARD ? e2e->reward_model : e2e->actor_model;
    if (!model)
        return stage == STAGE_REWARD ? "350m" : "1.3b";
    return strncmp(model, prefix, strlen(prefix)) == 0 ? model + strlen(prefix) : model;
}

/* Of a value that a step has from its pipeline's setting. The step's own section of a config may
 * change it, unless it is from the command line. */
static Origin handed_down(const CommandLine *pipeline, const void *setting) {
    return MAX(FROM_FILE, line_origin(pipeline, setting));
}

/* The stage is `*given` + `offset`. */
static void fix_stage(const CommandLine *pipeline, const int *given, int offset, CommandLine *step,
                      ModelOptions *model) {
    if (*given + offset == AUTO)
        return;
    model->zero_stage = *given + offset;
    line_set_origin(step, &model->zero_stage, handed_down(pipeline, given));
}

static bool has_e2e_layout(const CommandLine *pipeline) {
    const Settings *settings = &pipeline->settings;
    return settings->pipeline.output_dir ||
           (!is_given(pipeline, &settings->output.dir) && follows_recipes(pipeline));
}

static Status step_folder(const CommandLine *pipeline, Stage stage, Path *folder) {
    static const char *const e2e_folders[] = {"actor-models", "reward-models", "step3-models"};
    const Settings *settings = &pipeline->settings;
    if (!has_e2e_layout(pipeline))
        return output_stage_folder(folder, settings->output.dir, stage);
    return path_format(folder, "%s/%s/%s", settings->output.dir, e2e_folders[stage],
                       opt_size(&settings->pipeline, stage));
}

/* Neither a recipe nor a ds_config may then change it, though the step's own flags may. */
static Status choose_folder(const CommandLine *pipeline, Stage stage, CommandLine *step) {
    Path folder;
    TRY(step_folder(pipeline, stage, &folder));
    if (has_e2e_layout(pipeline))
        TRY(line_parse_text(step, "--save_format bin", FROM_UPSTREAM));
    line_set_origin(step, &step->settings.output.dir,
                    handed_down(pipeline, &pipeline->settings.output.dir));
    return line_keep(step, folder.text, &step->settings.output.dir);
}

/* The latest step that has begun has the last word. */
static Status inherit_own_flags(CommandLine *pipeline) {
    for (Stage stage = 0; stage < STAGE_COUNT && pipeline->settings.output.resume; stage++) {
        Path folder;
        TRY(step_folder(pipeline, stage, &folder));
        if (pipeline_has_step(&pipeline->settings.pipeline, stage))
            TRY(resume_inherit_pipeline(pipeline, folder.text));
    }
    return OK;
}

/* A model that stays NULL comes from an earlier step. */
static void choose_models(const CommandLine *pipeline, Stage stage, CommandLine *step) {
    const Settings *all = &pipeline->settings;
    const PipelineOptions *e2e = &all->pipeline;
    ModelOptions *model = &step->settings.model, *critic = &step->settings.critic;
    bool own_reward = all->reward_base || (all->model.name_or_path && !e2e->reward_model);
    model->name_or_path = stage == STAGE_SFT      ? all->model.name_or_path
                          : stage == STAGE_REWARD ? all->reward_base
                                                  : NULL;
    bool fixed = stage == STAGE_REWARD ? own_reward : model->name_or_path != NULL;
    const void *source = stage == STAGE_SFT ? &all->model.name_or_path : &all->reward_base;
    line_set_origin(step, &model->name_or_path,
                    fixed ? handed_down(pipeline, source) : FROM_DEFAULT);

    fix_stage(pipeline, &all->model.zero_stage, 0, step, critic);
    fix_stage(pipeline, stage == STAGE_REWARD ? &e2e->reward_stage : &e2e->actor_stage, -1, step,
              model);
    fix_stage(pipeline, &e2e->reward_stage, -1, step, critic);
}

static Status choose_recipe(const PipelineOptions *e2e, Stage stage, CommandLine *step) {
    Path name;
    TRY(path_format(&name, "opt/%s/%s", deployments[e2e->deployment], opt_size(e2e, stage)));
    return line_keep(step, name.text, &step->settings.recipe);
}

static Status check_own_flags(const Settings *all, const Settings *own) {
    const char *shared = own->run.dry_run != all->run.dry_run         ? "dry_run"
                         : own->print_settings != all->print_settings ? "print_settings"
                         : own->log.verbose != all->log.verbose       ? "verbose"
                         : own->config                                ? "config"
                                                                      : NULL;
    if (shared)
        return FAIL(ERR_USAGE, "--%s is for the whole pipeline", shared);
    if (own->data.hold_out_seed != AUTO)
        return FAIL(ERR_USAGE, "all steps hold out the same rows, by the pipeline's --seed");
    if (own->output.no_save)
        return FAIL(ERR_USAGE, "--no_save would leave the next step without its model");
    return OK;
}

static Status prepare_step(const CommandLine *pipeline, Stage stage, CommandLine *step,
                           cJSON **job) {
    const Settings *all = &pipeline->settings, *own = &step->settings;
    bool chosen = pipeline_has_step(&all->pipeline, stage);
    TRY(choose_folder(pipeline, stage, step));
    choose_models(pipeline, stage, step);
    if (chosen && follows_recipes(pipeline))
        TRY(choose_recipe(&all->pipeline, stage, step));

    const char *more = all->step_args[stage];
    Status status =
        line_parse_text(step, more ? more : "", handed_down(pipeline, &all->step_args[stage]));
    if (status == OK)
        status = check_own_flags(all, own);
    TRY(AT(status, "--step%d_args", stage + 1));
    TRY(config_file_read_section(pipeline, stage, step));
    status = check_own_flags(all, own);
    TRY(AT(status, "%s: step %d", all->config, stage + 1));
    if (!chosen)
        return OK;
    status = resolve_flags(step, job);
    TRY(AT(status, "step %d", stage + 1));
    if (stage == STAGE_SFT && !own->model.name_or_path)
        return FAIL(ERR_USAGE, "--model_name_or_path is required: a model folder, or a name on the "
                               "Hugging Face Hub");
    /* A pipeline requires the data, but no model. */
    CommandLine as_pipeline = line_derive(step, PIPELINE);
    return line_check_required(&as_pipeline);
}

static Status run_steps(CommandLine *pipeline) {
    const Settings *settings = &pipeline->settings;
    CommandLine steps[STAGE_COUNT];
    const CommandLine *lines[] = {pipeline, &steps[STAGE_SFT], &steps[STAGE_REWARD],
                                  &steps[STAGE_PPO]};
    PipelineLines written = {.own = pipeline, steps};
    Settings stages[STAGE_COUNT];
    cJSON *job = NULL;
    Status status = OK;
    TRY(inherit_own_flags(pipeline));
    for (Stage stage = 0; stage < STAGE_COUNT; stage++)
        steps[stage] = line_derive(pipeline, commands[stage]);
    for (Stage stage = 0; stage < STAGE_COUNT; stage++)
        TRY_GOTO(prepare_step(pipeline, stage, &steps[stage], &job));
    TRY_GOTO(resume_share_hold_out(steps, settings->run.seed,
                                   settings->output.resume ||
                                       !pipeline_has_step(&settings->pipeline, STAGE_SFT)));
    for (Stage stage = 0; stage < STAGE_COUNT; stage++) {
        TRY_GOTO(resume_record(&steps[stage], lines));
        TRY_GOTO(config_file_record(&steps[stage], &written));
        if (pipeline_has_step(&settings->pipeline, stage))
            TRY_GOTO(tracking_open(&steps[stage], pipeline));
        stages[stage] = steps[stage].settings;
    }
    if (!settings->print_settings)
        TRY_GOTO(pipeline_and_report(settings, stages));
    TRY_GOTO(config_file_save_pipeline(&written));
    for (Stage stage = 0; stage < STAGE_COUNT; stage++)
        if (settings->print_settings && pipeline_has_step(&settings->pipeline, stage))
            TRY_GOTO(print_resolved_flags(&steps[stage]));
done:
    status = tracking_close(steps, STAGE_COUNT, status);
    cJSON_Delete(job);
    for (Stage stage = 0; stage < STAGE_COUNT; stage++)
        line_free(&steps[stage]);
    return status;
}

Status pipeline_command(CommandLine *pipeline) {
    Settings *settings = &pipeline->settings;
    const char *e2e_folder = settings->pipeline.output_dir;
    Path folder;
    TRY(check_steps(pipeline));
    if (e2e_folder && settings->output.dir)
        return FAIL(ERR_USAGE, "--output_dir and --output-dir are two layouts; pass one of them");
    if (e2e_folder)
        settings->output.dir = e2e_folder;
    if (!settings->output.dir &&
        (follows_recipes(pipeline) || settings->run.dry_run || settings->print_settings))
        settings->output.dir = "./output";
    if (settings->output.dir)
        return run_steps(pipeline);

    TRY(output_create_default(&settings->output, "pipeline", &folder));
    settings->output.dir = folder.text;
    Status status = run_steps(pipeline);
    output_leave_default(folder.text);
    return status;
}
