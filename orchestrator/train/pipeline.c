/* All three steps in turn, or those that --step names. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "orchestrator/commands.h"

/* So much is no sign of guessing, however few the pairs are. */
#define GOOD_ACCURACY 0.8

enum { SCORED_PROMPTS = 32, SHOWN_PROMPTS = 3 };

typedef struct {
    const Settings *settings;
    Settings stages[STAGE_COUNT]; /* each writes where its output says */
    Output outputs[STAGE_COUNT];  /* closed for a step that does not run */
    const char *dirs[STAGE_COUNT];
    Path adapters[STAGE_COUNT];
    FolderLock lock; /* keeps a second pipeline from getting in between the steps */
} Pipeline;

/* A step that is only planned writes no model, so its start stands in, with the step's template. */
static void descend(ModelOptions *model, const Settings *earlier) {
    if (model->name_or_path)
        return;
    model->is_stand_in = earlier->run.dry_run || earlier->run.stop_after != STOP_NEVER;
    model->name_or_path = model->is_stand_in ? earlier->model.name_or_path : earlier->output.dir;
    if (model->is_stand_in && !model->chat_template)
        model->chat_template = earlier->model.chat_template;
}

/* A head that has learned only at the terminator says noise at the other tokens, and around another
 * mean, which pushes the actor to stop early or late. A head of zeros is then the better critic. */
static bool reward_suits_critic(const Settings *stages) {
    return stages[STAGE_REWARD].loss.pair_loss == PAIR_LOSS_TOKENS;
}

/* Makes each step start from what the earlier ones write. */
static void link_stages(Settings *stages, bool reward_reads_policy) {
    Settings *sft = &stages[STAGE_SFT], *reward = &stages[STAGE_REWARD], *ppo = &stages[STAGE_PPO];
    descend(&reward->model, sft);
    descend(&ppo->model, sft);
    descend(&ppo->reward, reward);
    descend(&ppo->critic, reward_reads_policy && reward_suits_critic(stages) ? reward : sft);
}

static Status read_accuracy(const char *folder, double *accuracy, int *pairs) {
    cJSON *line = NULL;
    if (folder_has(folder, METRICS_FILE))
        TRY(metrics_file_last(folder, "eval", &line));
    Status status = json_get_double(line, "accuracy", accuracy);
    if (status == OK)
        status = json_get_int(line, "pairs", pairs);
    cJSON_Delete(line);
    return status;
}

/* PPO would spend its hours on the noise of a reward model that is within two standard errors of
 * guessing. The figure is step 2's own, whenever that ran. */
static Status check_reward_model(const Pipeline *pipeline) {
    const Settings *ppo = &pipeline->stages[STAGE_PPO];
    const char *folder = pipeline->stages[STAGE_REWARD].output.dir;
    RunFiles begun = pipeline->outputs[STAGE_PPO].found;
    double accuracy = 0;
    int pairs = 0;
    if (ppo->run.dry_run || begun.finished || begun.checkpoint >= 0 || !ppo->reward.name_or_path ||
        !paths_are_same(ppo->reward.name_or_path, folder))
        return OK;
    TRY(read_accuracy(folder, &accuracy, &pairs));
    if (pairs == 0 || accuracy > 0.5 + 1 / sqrt(pairs) || accuracy >= GOOD_ACCURACY)
        return OK;
    char finding[160];
    snprintf(finding, sizeof finding,
             "the reward model is right on %.0f%% of %d held-out pairs, which cannot be told from "
             "chance, so PPO may learn noise",
             100 * accuracy, pairs);
    if (!pipeline->settings->pipeline.allow_weak_reward_model)
        return FAIL(ERR_INPUT,
                    "%s. Steps 1 and 2 are kept. Give it more pairs or a stronger --reward_base; "
                    "or to go on all the same, pass --resume --allow_weak_reward_model",
                    finding);
    log_warning("%s", finding);
    return OK;
}

static Status call_trainer(Stage stage, const Settings *settings) {
    Status status = stage == STAGE_SFT      ? sft_run(settings)
                    : stage == STAGE_REWARD ? reward_run(settings)
                                            : ppo_run(settings);
    if (status == ERR_STOPPED)
        return AT(status, "step %d", stage + 1);
    return AT(status, "step %d, whose flags go in --step%d_args", stage + 1, stage + 1);
}

static Status run_stage(Stage stage, const Settings *settings) {
    double began = clock_seconds();
    log_result("---=== Running Step %d ===---", stage + 1);
    TRY(call_trainer(stage, settings));
    log_result("---=== Finished Step %d in %s ===---", stage + 1,
               duration(clock_seconds() - began).text);
    return OK;
}

/* Whether a reward model has the actor's vocabulary, and so can start the critic. */
static Status reads_actor(const char *reward_name, const LoadOptions *reward_load,
                          const char *actor_name, const LoadOptions *actor_load, bool *reads) {
    ModelFolder actor = {0}, reward = {0};
    Status status;
    TRY_GOTO(model_folder_open(&actor, actor_name, actor_load, true));
    TRY_GOTO(model_folder_open(&reward, reward_name, reward_load, true));
    *reads = reward.config.vocabulary >= model_folder_token_count(&actor) &&
             encoders_agree(&reward.encoder, &actor.encoder);
done:
    model_folder_close(&actor);
    model_folder_close(&reward);
    return status;
}

static Status check_rereadable(Words files) {
    for (int i = 0; i < files.count; i++)
        if (access(files.items[i], F_OK) == 0 && !path_is_file(files.items[i]) &&
            !path_is_folder(files.items[i]))
            return FAIL(ERR_INPUT,
                        "%s can be read only once, and each step reads it; save it to a file",
                        files.items[i]);
    return OK;
}

/* Runs each trainer as far as `stop_after`. */
static Status check_stages(const Settings *stages, StopAfter stop_after, bool reward_reads_policy) {
    Settings checked[STAGE_COUNT];
    for (Stage stage = 0; stage < STAGE_COUNT; stage++) {
        checked[stage] = stages[stage];
        checked[stage].run.stop_after = stop_after;
    }
    link_stages(checked, reward_reads_policy);
    for (Stage stage = 0; stage < STAGE_COUNT; stage++)
        TRY(call_trainer(stage, &checked[stage]));
    return OK;
}

/* What a later step would refuse must be found before the first has trained, and a bad row before
 * any model is downloaded. */
static Status prepare(Pipeline *pipeline) {
    Settings *stages = pipeline->stages;
    const Settings *sft = &stages[STAGE_SFT], *reward = &stages[STAGE_REWARD],
                   *ppo = &stages[STAGE_PPO];
    bool reward_reads_policy = false;
    for (Stage stage = 0; stage < STAGE_COUNT; stage++) {
        pipeline->dirs[stage] = stages[stage].output.dir;
        stages[stage].output.step_dirs = pipeline->dirs;
        TRY(check_rereadable(stages[stage].data.data_path));
        TRY(check_rereadable(stages[stage].data.eval_data_path));
    }
    TRY(check_stages(stages, STOP_AFTER_DATA, false));
    if (reward_suits_critic(stages)) {
        reward = reward->model.name_or_path ? reward : sft;
        ppo = ppo->model.name_or_path ? ppo : sft;
        TRY(reads_actor(reward->model.name_or_path, &reward->load, ppo->model.name_or_path,
                        &ppo->load, &reward_reads_policy));
    }
    if (!sft->run.dry_run) { /* a dry run's steps are themselves this check */
        TRY(check_stages(stages, STOP_AFTER_PLAN, reward_reads_policy));
        for (Stage stage = 0; stage < STAGE_COUNT; stage++)
            stages[stage].output.step_dirs = NULL;
    }
    link_stages(stages, reward_reads_policy);
    return OK;
}

static bool leaves_model(const Settings *step) {
    return step->run.dry_run || folder_has(step->output.dir, "config.json");
}

/* For a step that runs without the others, and finds their results in their folders. */
static Status inherit(ModelOptions *model, const Settings *stages, Stage earlier) {
    const Settings *parent = &stages[earlier];
    if (!model->name_or_path && !leaves_model(parent))
        return FAIL(ERR_INPUT, "there is no model in %s; run --step %d first", parent->output.dir,
                    earlier + 1);
    descend(model, parent);
    return OK;
}

static Status inherit_critic(Settings *stages) {
    Settings *ppo = &stages[STAGE_PPO];
    const char *actor = ppo->model.name_or_path, *reward = ppo->reward.name_or_path;
    bool suits = reward && reward_suits_critic(stages), reads = true;
    if (suits)
        TRY(reads_actor(reward, &ppo->load, actor, &ppo->load, &reads));
    if (!reads)
        return inherit(&ppo->critic, stages, STAGE_SFT);
    if (!ppo->critic.name_or_path)
        ppo->critic.name_or_path = suits ? reward : actor;
    return OK;
}

static Stage stage_at(Words steps, int index) {
    return steps.count > 0 ? steps.items[index][0] - '1' : index;
}

static int stage_count(Words steps) {
    return steps.count > 0 ? steps.count : STAGE_COUNT;
}

static bool is_whole(Words steps) {
    return steps.count == 0 || (steps.count == STAGE_COUNT && stage_at(steps, 0) == STAGE_SFT &&
                                stage_at(steps, 1) == STAGE_REWARD);
}

static Status check_folders(const Settings *stages) {
    Path folders[STAGE_COUNT];
    for (Stage stage = 0; stage < STAGE_COUNT; stage++) {
        const char *dir = stages[stage].output.dir;
        Status status = folder_check_create(dir, &folders[stage]);
        TRY(AT(status, "--output_dir of step %d", stage + 1));
        for (Stage earlier = 0; earlier < stage; earlier++)
            if (strcmp(folders[earlier].text, folders[stage].text) == 0)
                return FAIL(
                    ERR_USAGE,
                    "steps %d and %d would both write to %s; give each its own --output_dir",
                    earlier + 1, stage + 1, dir);
    }
    return OK;
}

/* What a later step's folder refuses must be found before the first has trained. With --overwrite,
 * all earlier steps stay until the last new one has finished; so the pipeline opens the folders,
 * and hands each step the place in which it is to write. */
static Status open_outputs(Pipeline *pipeline) {
    const Settings *settings = pipeline->settings;
    if (world_joined()->rank == 0) {
        TRY(output_lock(&pipeline->lock, settings->output.dir));
        TRY(check_folders(pipeline->stages));
    }
    Stage last = STAGE_PPO;
    while (!pipeline_has_step(&settings->pipeline, last))
        last--;
    for (Stage stage = 0; stage <= last; stage++) {
        OutputOptions *own = &pipeline->stages[stage].output;
        Output *output = &pipeline->outputs[stage];
        TRY(pipeline_has_step(&settings->pipeline, stage)
                ? output_open(output, own, stage_trainer(stage))
                : output_open_skipped_step(output, own, stage_trainer(stage)));
        if (output->target)
            TRY(output_redirect_step(output, own));
    }
    return OK;
}

/* For a step that runs without the others. A checker can score alone. */
static Status link_stage(Settings *stages, Stage stage) {
    Settings *ppo = &stages[STAGE_PPO];
    if (stage != STAGE_SFT)
        TRY(inherit(&stages[stage].model, stages, STAGE_SFT));
    if (stage != STAGE_PPO)
        return OK;
    if (leaves_model(&stages[STAGE_REWARD]) || !ppo_has_checker(&ppo->ppo))
        TRY(inherit(&ppo->reward, stages, STAGE_REWARD));
    return inherit_critic(stages);
}

/* With the same flags of PEFT's, a step goes on from an earlier one's adapter and not from its
 * merged model. All then have the original base, which PPO holds once. */
static Status prefer_adapters(Pipeline *pipeline, Stage stage) {
    Settings *own = &pipeline->stages[stage];
    const char **names[] = {&own->model.name_or_path, &own->critic.name_or_path,
                            &own->reward.name_or_path};
    for (Stage earlier = 0; earlier < stage; earlier++) {
        const Settings *parent = &pipeline->stages[earlier];
        Path *adapter = &pipeline->adapters[earlier];
        TRY(path_join(adapter, parent->output.dir, ADAPTER_FOLDER));
        if (!peft_adapts_alike(&own->optimizer.peft, &parent->optimizer.peft) ||
            !folder_has(adapter->text, PEFT_CONFIG))
            continue;
        for (size_t i = 0; i < COUNT_OF(names); i++)
            if (*names[i] == parent->output.dir)
                *names[i] = adapter->text;
    }
    return OK;
}

static Status run_stages(Pipeline *pipeline) {
    const Settings *settings = pipeline->settings;
    Settings *stages = pipeline->stages;
    Words steps = settings->pipeline.steps;
    if (is_whole(steps))
        TRY(prepare(pipeline));
    /* Until a step is planned, its result must be in its folder. */
    for (Stage stage = 0; stage < STAGE_COUNT; stage++)
        stages[stage].run.dry_run = false;
    for (int i = 0; i < stage_count(steps); i++) {
        Stage stage = stage_at(steps, i);
        stages[stage].run.dry_run = settings->run.dry_run;
        if (!is_whole(steps))
            TRY(link_stage(stages, stage));
        if (stage == STAGE_PPO)
            TRY(check_reward_model(pipeline));
        TRY(prefer_adapters(pipeline, stage));
        Status status = run_stage(stage, &stages[stage]);
        /* From its first step on, --resume is to go on with this run and not the earlier one. */
        if (status == OK || status == ERR_STOPPED || run_files_have_steps(stages[stage].output.dir))
            for (Stage each = 0; each < STAGE_COUNT; each++)
                pipeline->outputs[each].tentative = false;
        TRY(status);
    }
    return OK;
}

static void print_duration(Words steps, double seconds) {
    char list[] = "?, ?, ?";
    for (int i = 0; i < steps.count; i++)
        list[3 * i] = steps.items[i][0];
    if (steps.count == 0)
        log_result("---=== Finished Steps (1, 2, 3) in %s ===---", duration(seconds).text);
    else if (steps.count > 1)
        log_result("---=== Finished Steps [%.*s] in %s ===---", 3 * steps.count - 2, list,
                   duration(seconds).text);
}

/* The policy before step 1, after it and after step 3, on some of step 3's prompts. */
typedef struct {
    PolicyEvaluation evaluation;
    Dataset data;
    ModelFolder reward, policies[MAX_POLICIES];
} BeforeAndAfter;

static Status make_prompts(Examples *prompts, const Rows *rows, ContextModels models,
                           LengthLimits allowed) {
    TRY(examples_make(prompts, rows, EXAMPLE_PROMPT, &models.policy->encoder, allowed.prompt));
    TRY(lengths_limit_answers(prompts, models, NULL));
    examples_skip_prompts(prompts, allowed.least_room);
    return OK;
}

/* Step 3's settings give the prompts, the lengths and the reward model, and place each model. */
static Status compare_policies(BeforeAndAfter *job, const Settings *ppo, const char *const *names) {
    static const char *const labels[MAX_POLICIES] = {"before", "after SFT", "after PPO"};
    PolicyEvaluation *evaluation = &job->evaluation;
    const Policy *policies = evaluation->policies;
    Dataset *data = &job->data;
    ModelFolder *last = &job->policies[MAX_POLICIES - 1]; /* all are prompted as this one is */
    ContextModels models = {last, last, &job->reward};
    LengthLimits allowed;
    TRY(policy_evaluation_open(evaluation, settings_for_policies(ppo), 1));
    log_mute(true); /* step 3 has said it */
    Status status = data_sources_read(&data->rows, &ppo->data, ppo->run.seed, STAGE_PPO,
                                      example_fields(EXAMPLE_PROMPT));
    log_mute(false);
    TRY(status);
    TRY(model_folder_open_in(&job->reward, ppo->reward.name_or_path, &ppo->load, ppo->reward.bits,
                             false));
    TRY(model_folder_use_template(&job->reward, ppo->reward.chat_template, REWARD_TEMPLATE_FLAG));
    for (int i = 0; i < MAX_POLICIES; i++)
        TRY(model_folder_open_in(&job->policies[i], names[i], &ppo->load, ppo->model.bits, false));
    for (int i = 0; i < MAX_POLICIES; i++)
        models.shortest = shorter_context(models.shortest, &job->policies[i]);
    TRY(model_folder_use_template(last, NULL, CHAT_TEMPLATE_FLAG));
    TRY(lengths_allow(&ppo->lengths, models, &allowed));
    log_mute(true);
    status = dataset_skip_refused(&data->rows, EXAMPLE_PROMPT, &job->reward.encoder);
    if (status == OK)
        status = dataset_skip_refused(&data->rows, EXAMPLE_PROMPT, &last->encoder);
    log_mute(false);
    TRY(status);
    TRY(make_prompts(&data->eval, &data->rows.eval, models, allowed));
    if (data->eval.count == 0)
        TRY(make_prompts(&data->train, &data->rows.train, models, allowed));

    const Examples *prompts = data->eval.count > 0 ? &data->eval : &data->train;
    RolloutLimits limits = {MIN(prompts->count, SCORED_PROMPTS), prompts->longest, allowed.answer};
    for (int i = 0; i < MAX_POLICIES; i++)
        TRY(policy_evaluation_add(evaluation, (Policy){.label = labels[i], &job->policies[i], last},
                                  prompts, limits));
    TRY(policy_evaluation_generate(evaluation, (Role){.model = &ppo->model, "actor_"}));
    TRY(policy_evaluation_score(evaluation, &job->reward,
                                (Role){.model = &ppo->reward, "reward_", ppo->offload.reward}));

    log_result("\nAnswers and scores before and after:");
    for (int n = 0; n < MIN(limits.episodes, SHOWN_PROMPTS); n++) {
        TRY(episode_print_prompt("\n", &policies->rollout.episodes[n]));
        for (const Policy *p = policies; p < policies + MAX_POLICIES; p++)
            TRY(episode_print_answer(p->label, p->model, &p->rollout.episodes[n]));
    }
    log_result("\nMean score over %d %s prompts%s:", limits.episodes,
               prompts == &data->eval ? "held-out" : "training",
               ppo_has_checker(&ppo->ppo) ? ", from the reward model without the checker" : "");
    for (int i = 0; i < MAX_POLICIES; i++)
        log_result("  %-10s %+7.2f", labels[i], reward_mean_score(&policies[i].rollout));
    return OK;
}

static Status show_result(const Pipeline *pipeline) {
    const Settings *sft = &pipeline->stages[STAGE_SFT];
    Settings ppo = pipeline->stages[STAGE_PPO];
    BeforeAndAfter job = {0};
    Path actor, reward;
    ppo.output.dir = pipeline->outputs[STAGE_PPO].target;
    ppo.load.random_init |= sft->load.random_init;
    TRY(saved_model_path(&actor, ppo.output.dir, SAVED_ACTOR));
    TRY(output_final_path(ppo.reward.name_or_path, &reward));
    ppo.reward.name_or_path = reward.text;
    const char *names[] = {sft->model.name_or_path, pipeline->outputs[STAGE_SFT].target,
                           actor.text};
    Status status = compare_policies(&job, &ppo, names);
    if (!run_should_close(status))
        return status;
    policy_evaluation_close(&job.evaluation);
    for (int i = 0; i < MAX_POLICIES; i++)
        model_folder_close(&job.policies[i]);
    model_folder_close(&job.reward);
    dataset_free(&job.data);
    if (status != OK) /* such as for a start that has been moved since step 1 */
        log_warning("all steps are saved, but their answers cannot be shown: %s", status_message());
    log_result("\nThe final model is in %s%s", actor.text,
               ppo.ppo.keep_best_actor ? ", and the best one beside it in actor_best" : "");
    return OK;
}

static Status run_pipeline(Pipeline *pipeline) {
    const Settings *settings = pipeline->settings;
    double began = clock_seconds();
    if (settings->run.dry_run)
        return run_stages(pipeline);
    TRY(output_check_shared(settings->output.dir));
    TRY(open_outputs(pipeline));
    TRY(run_stages(pipeline));
    bool had_finished = true;
    for (Stage stage = 0; stage < STAGE_COUNT; stage++) {
        Output *output = &pipeline->outputs[stage];
        if (output->target)
            TRY(output_finish(output));
        had_finished &= output->found.finished || !pipeline_has_step(&settings->pipeline, stage);
    }
    if (had_finished) {
        output_say_finished(settings->output.dir);
        return OK;
    }
    print_duration(settings->pipeline.steps, clock_seconds() - began);
    return is_whole(settings->pipeline.steps) ? show_result(pipeline) : OK;
}

Status pipeline_run(const Settings *settings, const Settings stages[3]) {
    Pipeline pipeline = {.settings = settings};
    bool existed = path_is_folder(settings->output.dir);
    for (Stage stage = 0; stage < STAGE_COUNT; stage++) {
        pipeline.stages[stage] = stages[stage];
        pipeline.stages[stage].data.hold_out = true;
    }
    Status status = run_pipeline(&pipeline);
    for (Stage stage = 0; stage < STAGE_COUNT; stage++)
        output_close(&pipeline.outputs[stage]);
    folder_unlock(&pipeline.lock);
    if (!existed)
        folder_remove_if_empty(settings->output.dir);
    return status;
}
