/* All three steps in turn, or those that --step names. */
#include <math.h>

#include "base/file.h"
#include "base/log.h"
#include "orchestrator/commands.h"
#include "orchestrator/dataset.h"
#include "orchestrator/rehearsal.h"
#include "orchestrator/saving.h"
#include "orchestrator/showcase.h"
#include "orchestrator/source.h"

#define GOOD_ACCURACY 0.6

static void fall_back(const char **setting, const char *fallback) {
    if (!*setting)
        *setting = fallback;
}

/* A dry run has no saved model to carry the template that an earlier step chose. */
static void descend(ModelSettings *model, const Settings *earlier) {
    if (model->name_or_path)
        return;
    model->name_or_path = earlier->dry_run ? earlier->model.name_or_path : earlier->output_dir;
    if (earlier->dry_run)
        fall_back(&model->chat_template, earlier->model.chat_template);
}

/* A head that has learned only at the terminator says noise at the other tokens, and around another
 * mean, which pushes the actor to stop early or late. A head of zeros is then the better critic. */
static bool reward_suits_critic(const Settings *stages) {
    return stages[STAGE_REWARD].pair_loss == PAIR_LOSS_TOKENS;
}

/* Makes each step start from what the earlier ones write. A dry run writes nothing, so there each
 * is planned on the model that its own would descend from. */
static void link_stages(Settings *stages, bool reward_reads_policy) {
    Settings *sft = &stages[STAGE_SFT], *reward = &stages[STAGE_REWARD], *ppo = &stages[STAGE_PPO];
    descend(&reward->model, sft);
    descend(&ppo->model, sft);
    descend(&ppo->reward, reward);
    descend(&ppo->critic, reward_reads_policy && reward_suits_critic(stages) ? reward : sft);
}

/* Within two standard errors of guessing. On few pairs, a good accuracy is that too. */
static void warn_if_near_chance(Accuracy result) {
    if (result.pairs == 0 || result.accuracy > 0.5 + 1 / sqrt(result.pairs))
        return;
    log_warning("the reward model is right on %.0f%% of %d held-out pairs, %s",
                100 * result.accuracy, result.pairs,
                result.accuracy > GOOD_ACCURACY
                    ? "which are too few to tell that from chance; give it more, in --data_path "
                      "or --eval_data_path"
                    : "which is near chance, so PPO may learn noise; give it more pairs, or a "
                      "stronger --reward_base");
}

static Status run_stage(Stage stage, const Settings *settings) {
    double began = clock_seconds();
    Accuracy accuracy = {0};
    log_result("---=== Running Step %d ===---", stage + 1);
    Status status = stage == STAGE_SFT      ? sft_run(settings)
                    : stage == STAGE_REWARD ? reward_run(settings, &accuracy)
                                            : ppo_run(settings);
    if (status == ERR_STOPPED)
        return AT(status, "step %d", stage + 1);
    TRY(AT(status, "step %d, whose flags go in --step%d_args", stage + 1, stage + 1));
    warn_if_near_chance(accuracy);
    log_result("---=== Finished Step %d in %s ===---", stage + 1,
               duration(clock_seconds() - began).text);
    return OK;
}

/* What a later step would refuse must be found before the first has trained. */
static Status run_dry_in_silence(const Settings *stages, bool reward_reads_policy) {
    Settings dry[STAGE_COUNT];
    Status status = OK;
    for (Stage stage = 0; stage < STAGE_COUNT; stage++) {
        dry[stage] = stages[stage];
        dry[stage].dry_run = true;
    }
    link_stages(dry, reward_reads_policy);
    log_mute(true);
    for (Stage stage = 0; stage < STAGE_COUNT && status == OK; stage++)
        status = run_stage(stage, &dry[stage]);
    log_mute(false);
    return status;
}

static Status fill_in(const Settings *settings, Settings *stages, Path *folders) {
    for (Stage stage = 0; stage < STAGE_COUNT; stage++) {
        TRY(output_stage_folder(&folders[stage], settings->output_dir, stage));
        fall_back(&stages[stage].output_dir, folders[stage].text);
        stages[stage].hold_out = true;
        stages[stage].hold_out_seed = settings->seed;
    }
    fall_back(&stages[STAGE_SFT].model.name_or_path, settings->model.name_or_path);
    fall_back(&stages[STAGE_REWARD].model.name_or_path, settings->reward_base);
    return OK;
}

static Status prepare(const Settings *settings, Settings *stages) {
    bool reward_reads_policy;
    TRY(rehearse_models(stages, &reward_reads_policy));
    if (!settings->dry_run)
        TRY(run_dry_in_silence(stages, reward_reads_policy));
    link_stages(stages, reward_reads_policy);
    return OK;
}

/* For a step that runs without the others, and finds their results in their folders. */
static Status inherit(ModelSettings *model, const Settings *stages, Stage earlier) {
    const Settings *parent = &stages[earlier];
    if (!model->name_or_path && !parent->dry_run && !folder_has(parent->output_dir, "config.json"))
        return FAIL(ERR_INPUT, "there is no model in %s; run --step %d first", parent->output_dir,
                    earlier + 1);
    descend(model, parent);
    return OK;
}

/* A checker can score alone. */
static Status inherit_reward(Settings *stages) {
    Settings *ppo = &stages[STAGE_PPO];
    const Settings *reward = &stages[STAGE_REWARD];
    bool absent = !reward->dry_run && !folder_has(reward->output_dir, "config.json");
    return absent && ppo_has_checker(&ppo->ppo) ? OK : inherit(&ppo->reward, stages, STAGE_REWARD);
}

static Status inherit_critic(Settings *stages) {
    Settings *ppo = &stages[STAGE_PPO];
    Source actor = {0}, reward = {0};
    Status status;
    if (!ppo->reward.name_or_path || !reward_suits_critic(stages)) {
        fall_back(&ppo->critic.name_or_path, ppo->model.name_or_path);
        return OK;
    }
    TRY_GOTO(source_open(&actor, ppo->model.name_or_path, ppo));
    TRY_GOTO(source_open(&reward, ppo->reward.name_or_path, ppo));
    if (reward.config.vocabulary >= source_spelled_tokens(&actor) &&
        encoders_agree(&reward.encoder, &actor.encoder))
        fall_back(&ppo->critic.name_or_path, ppo->reward.name_or_path);
    else
        status = inherit(&ppo->critic, stages, STAGE_SFT);
done:
    source_close(&actor);
    source_close(&reward);
    return status;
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

/* What a later step's folder refuses must be found before the first has trained. */
static Status check_folders(const Settings *settings, const Settings *stages, bool *all_finished) {
    Words steps = settings->pipeline.steps;
    *all_finished = !settings->dry_run;
    for (int i = 0; i < stage_count(steps) && !settings->dry_run; i++) {
        bool finished = true;
        if (world_joined()->rank == 0)
            TRY(output_check(&stages[stage_at(steps, i)], &finished));
        *all_finished &= finished;
    }
    *all_finished = world_tally(world_joined(), *all_finished).least > 0;
    return OK;
}

/* Otherwise a run that began with --overwrite and is resumed would take the later steps of the run
 * before it for its own. */
static Status forget_earlier_run(const Settings *settings, const Settings *stages) {
    Words steps = settings->pipeline.steps;
    for (int i = 0; i < stage_count(steps); i++) {
        const Settings *stage = &stages[stage_at(steps, i)];
        FolderLock lock = {0};
        if (settings->dry_run || world_joined()->rank > 0 || stage->resume ||
            !path_is_folder(stage->output_dir))
            continue;
        Status status = folder_lock(&lock, stage->output_dir);
        if (status == OK && stage->overwrite)
            status = output_forget(stage->output_dir);
        folder_unlock(&lock);
        TRY(AT(status, "%s", stage->output_dir));
    }
    return OK;
}

static Status run_some(const Settings *settings, Settings *stages) {
    Words steps = settings->pipeline.steps;
    double began = clock_seconds();
    char list[] = "?, ?, ?";
    TRY(forget_earlier_run(settings, stages));
    for (Stage stage = 0; stage < STAGE_COUNT; stage++)
        stages[stage].dry_run = false; /* until it is planned, its result must be in its folder */
    for (int i = 0; i < steps.count; i++) {
        Stage stage = stage_at(steps, i);
        stages[stage].dry_run = settings->dry_run;
        if (stage != STAGE_SFT)
            TRY(inherit(&stages[stage].model, stages, STAGE_SFT));
        if (stage == STAGE_PPO) {
            TRY(inherit_reward(stages));
            TRY(inherit_critic(stages));
        }
        TRY(run_stage(stage, &stages[stage]));
        list[3 * i] = steps.items[i][0];
    }
    if (steps.count > 1 && !settings->dry_run)
        log_result("---=== Finished Steps [%.*s] in %s ===---", 3 * steps.count - 2, list,
                   duration(clock_seconds() - began).text);
    return OK;
}

/* Each step locks its own folder; this keeps a second pipeline from getting in between them. */
static Status lock_folder(const Settings *settings, FolderLock *lock) {
    if (settings->dry_run || world_joined()->rank > 0)
        return OK;
    Status status = folder_create(settings->output_dir);
    if (status == OK)
        status = folder_lock(lock, settings->output_dir);
    return AT(status, "--output_dir %s", settings->output_dir);
}

static Status run_whole(const Settings *settings, Settings *stages, FolderLock *lock) {
    double began = clock_seconds();
    Path actor;
    TRY(prepare(settings, stages));
    TRY(lock_folder(settings, lock));
    TRY(forget_earlier_run(settings, stages));
    for (Stage stage = 0; stage < STAGE_COUNT; stage++)
        TRY(run_stage(stage, &stages[stage]));
    if (settings->dry_run)
        return OK;
    log_result("---=== Finished Steps %s in %s ===---",
               settings->pipeline.steps.count > 0 ? "[1, 2, 3]" : "(1, 2, 3)",
               duration(clock_seconds() - began).text);

    TRY(path_join(&actor, stages[STAGE_PPO].output_dir, ppo_folders[FOLDER_ACTOR]));
    Contestant contestants[] = {{"before", stages[STAGE_SFT].model.name_or_path},
                                {"after SFT", stages[STAGE_SFT].output_dir},
                                {"after PPO", actor.text}};
    Settings showing = stages[STAGE_PPO];
    showing.random_init |= stages[STAGE_SFT].random_init;
    TRY(showcase_run(&showing, contestants, COUNT_OF(contestants)));
    log_result("\nThe final model is in %s%s", actor.text,
               showing.ppo.keep_best_actor ? ", and the best one beside it in actor_best" : "");
    return OK;
}

Status pipeline_run(const Settings *settings, Settings stages[3]) {
    Path folders[STAGE_COUNT];
    FolderLock lock = {0};
    bool finished;
    if (!settings->dry_run)
        TRY(saving_check_shared(settings->output_dir));
    TRY(fill_in(settings, stages, folders));
    TRY(check_folders(settings, stages, &finished));
    if (finished) {
        output_say_finished(settings->output_dir);
        return OK;
    }
    Status status = is_whole(settings->pipeline.steps) ? run_whole(settings, stages, &lock)
                                                       : run_some(settings, stages);
    folder_unlock(&lock);
    return status;
}
