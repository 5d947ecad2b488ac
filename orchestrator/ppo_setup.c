#include "base/log.h"
#include "orchestrator/answers.h"
#include "orchestrator/ppo.h"

/* The published controller's; a short run gets a shorter one, or it would never act. */
#define LONGEST_KL_HORIZON 10000
#define KL_HORIZONS_IN_A_RUN 20.0

enum { SHORT_ANSWER = 8 };

/* Each is NULL if the run has no such model. */
static const char *reward_name(const Settings *settings) {
    if (settings->reward.name_or_path || ppo_has_checker(&settings->ppo))
        return settings->reward.name_or_path;
    return settings->critic.name_or_path;
}

static const char *critic_name(const Settings *settings) {
    if (settings->ppo.estimator != ADVANTAGE_GAE)
        return NULL;
    const char *name = settings->critic.name_or_path;
    return name || !ppo_has_checker(&settings->ppo) ? name : settings->model.name_or_path;
}

static Status check_algorithm(const Settings *settings, const PpoSettings *algorithm) {
    const char *estimator = estimator_names[algorithm->estimator];
    bool compares = algorithm->estimator != ADVANTAGE_GAE;
    if (!compares && !critic_name(settings))
        return FAIL(
            ERR_USAGE,
            "--critic_model_name_or_path is required: the critic's start, usually from step "
            "2; with --reward_command, --reward_url or another --advantage it is optional");
    if (!ppo_has_checker(algorithm) && !reward_name(settings))
        return FAIL(ERR_USAGE, "nothing scores the answers; pass --reward_model_name_or_path, "
                               "--reward_command or --reward_url");
    if (!ppo_has_checker(algorithm) && algorithm->checker.timeout != AUTO)
        return FAIL(ERR_USAGE, "--reward_timeout is for a --reward_command or a --reward_url");
    if (compares && algorithm->samples < 2)
        return FAIL(ERR_USAGE,
                    "--advantage %s compares the answers to a prompt, so --num_samples_per_prompt "
                    "must be at least 2",
                    estimator);
    if (compares && settings->temperature == 0)
        return FAIL(ERR_USAGE,
                    "--advantage %s compares the answers to a prompt, which at --temperature 0 are "
                    "all the same; raise it",
                    estimator);
    if (algorithm->kl_target > 0 && algorithm->kl_coef == 0)
        return FAIL(ERR_USAGE, "--kl_target scales --kl_coef, which must then start above 0");
    if (algorithm->keep_best_actor && settings->no_save)
        return FAIL(ERR_USAGE, "--keep_best_actor saves a model, and --no_save forbids that");
    return OK;
}

static Status open_sources(Ppo *ppo, const Settings *settings) {
    const char *actor = settings->model.name_or_path, *ref = settings->ref.name_or_path;
    const char *names[] = {actor, critic_name(settings), ref ? ref : actor, reward_name(settings)};
    Source *sources[] = {&ppo->actor, &ppo->critic, &ppo->ref, &ppo->reward};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (!names[i])
            continue;
        TRY(source_open(sources[i], names[i], settings));
        TRY(ppo_check_folders(settings->output_dir, sources[i]));
    }
    TRY(source_use_template(&ppo->actor, settings->model.chat_template, CHAT_TEMPLATE_FLAG));
    if (ppo->reward.name)
        TRY(source_use_template(&ppo->reward, settings->reward.chat_template,
                                REWARD_TEMPLATE_FLAG));
    if (ppo->critic.name)
        TRY(source_check_reads(&ppo->critic, &ppo->actor, source_spelled_tokens(&ppo->actor),
                               "--critic_model_name_or_path",
                               "pass that model as --reward_model_name_or_path, and the actor's "
                               "folder as the critic"));
    return source_check_reference(&ppo->ref, &ppo->actor);
}

static Status fit_lengths(const Ppo *ppo, const Settings *settings, RolloutLimits *limits) {
    enum { MODELS = 4 };
    const Source *models[MODELS] = {&ppo->actor, ppo->critic.name ? &ppo->critic : &ppo->actor,
                                    &ppo->ref, ppo->reward.name ? &ppo->reward : &ppo->actor};
    TRY(answers_fit(settings, models, MODELS, limits));
    if (limits->answer_length < SHORT_ANSWER && settings->max_answer_seq_len == AUTO)
        log_warning("the context leaves answers only %d tokens; lower --max_prompt_seq_len",
                    limits->answer_length);
    return OK;
}

static Status check_held_out(const Ppo *ppo, const Settings *settings) {
    const char *needy = settings->ppo.keep_best_actor ? "--keep_best_actor"
                        : settings->eval_interval > 0 ? "--eval_interval"
                                                      : NULL;
    if (!needy || ppo->data.eval.count > 0 || settings->dry_run)
        return OK;
    return FAIL(ERR_USAGE, "%s needs held-out prompts; pass --eval_data_path", needy);
}

/* A step takes whole generation batches, and at least one update's prompts. */
static Status plan_steps(Ppo *ppo, const Settings *settings, RolloutLimits *limits) {
    Quartet *quartet = &ppo->quartet;
    const PpoSettings *algorithm = &quartet->settings;
    Course *course = &ppo->course;
    int64_t batch = run_rows(&ppo->run, settings->generation_batch_size);
    int64_t update_prompts = run_rows(&ppo->run, (int64_t)settings->train_batch_size *
                                                     settings->gradient_accumulation_steps);
    int64_t prompts = batch * MAX(algorithm->generation_batches, CEIL_DIV(update_prompts, batch));
    TRY(fit_lengths(ppo, settings, limits));
    TRY(dataset_encode(&ppo->data, EXAMPLE_PROMPT, &ppo->actor.encoder, limits->prompt_length,
                       "--max_prompt_seq_len", prompts));
    TRY(check_held_out(ppo, settings));
    if (ppo->critic.name)
        TRY(source_use_template(&ppo->critic, chat_name(&ppo->actor.encoder.chat),
                                CHAT_TEMPLATE_FLAG));
    TRY(course_create(course, settings, ppo->data.train.count, prompts));
    if (course->per_step > INT_MAX / algorithm->samples)
        return FAIL(ERR_USAGE, "a step has too many answers; lower --num_samples_per_prompt");
    limits->episodes = course->per_step * algorithm->samples;
    TRY(unsupervised_open(&ppo->texts, settings, &ppo->actor.encoder,
                          limits->prompt_length + limits->answer_length, limits->episodes));

    double episodes = (double)course->steps * limits->episodes;
    quartet->stops = source_stops(&ppo->actor, settings);
    quartet->update_rows = (int)MIN(update_prompts, course->per_step) * algorithm->samples;
    quartet->batch_rows =
        (int)MIN(run_rows(&ppo->run, settings->train_batch_size), course->per_step) *
        algorithm->samples;
    quartet->seed = settings->seed;
    quartet->kl = (KlPenalty){algorithm->kl_coef, algorithm->kl_target,
                              clamp(episodes / KL_HORIZONS_IN_A_RUN, limits->episodes,
                                    MAX(limits->episodes, LONGEST_KL_HORIZON))};
    ppo_print_algorithm(ppo, limits->answer_length);
    return OK;
}

static Status open_scorers(Ppo *ppo, RolloutLimits limits) {
    Quartet *quartet = &ppo->quartet;
    CheckerOptions options = quartet->settings.checker;
    TRY(checker_open(&ppo->checker, options, &ppo->actor.encoder, ppo->run.world, limits.episodes));
    TRY(checker_check_rows(&ppo->checker, &ppo->data.train));
    TRY(checker_check_rows(&ppo->checker, &ppo->data.eval));
    if (ppo_has_checker(&quartet->settings))
        quartet->checker = checker_source(&ppo->checker);
    if (options.command)
        log_note("scores: from the program %s", options.command);
    if (options.url)
        log_note("scores: from the server %s", server_name(ppo->checker.server));
    ppo->watch.expects_sameness = !ppo->reward.name;
    if (!ppo->reward.name) {
        log_note("reference: %s; no reward model, which --reward_model_name_or_path would add",
                 ppo->ref.name);
        return OK;
    }
    TRY(judge_create(&ppo->judge, &ppo->reward.encoder, ppo->reward.config.context,
                     &ppo->actor.encoder, limits));
    quartet->reward = judge_source(&ppo->judge);
    log_note("reference: %s; reward model: %s%s", ppo->ref.name, ppo->reward.name,
             ppo->judge.policy
                 ? ", which has its own tokenizer or chat template, and reads the answers as text"
                 : "");
    return OK;
}

Status ppo_open(Ppo *ppo, const Settings *settings) {
    RolloutLimits allowed;
    *ppo = (Ppo){.quartet.settings = ppo_settings_filled(settings->ppo),
                 .best_reward = NO_BEST_REWARD};
    TRY(check_algorithm(settings, &ppo->quartet.settings));
    TRY(routine_open(&ppo->run, settings, TRAINER_PPO));
    if (ppo->run.finished)
        return OK;
    TRY(dataset_read(&ppo->data, settings, STAGE_PPO, EXAMPLE_PROMPT));
    TRY(open_sources(ppo, settings));
    TRY(plan_steps(ppo, settings, &allowed));
    RolloutLimits limits = {allowed.episodes, dataset_longest(&ppo->data), allowed.answer_length};
    TRY(rollout_create(&ppo->rollout, limits));
    TRY(watch_create(&ppo->watch, limits));
    TRY(open_scorers(ppo, limits));
    TRY(ppo_plan_memory(ppo, settings));
    if (settings->dry_run)
        return OK;

    ppo_describe(ppo, allowed);
    TRY(routine_begin(&ppo->run, &ppo->state));
    TRY(checker_start(&ppo->checker));
    return ppo_load(ppo);
}

void ppo_close(Ppo *ppo) {
    engine_destroy(ppo->quartet.ema);
    engine_destroy(ppo->quartet.ref);
    engine_destroy(ppo->judge.engine);
    engine_destroy(ppo->quartet.actor);
    engine_destroy(ppo->quartet.critic.engine);
    terms_free(&ppo->state.terms);
    unsupervised_close(&ppo->texts);
    free(ppo->quartet.critic.ids);
    judge_free(&ppo->judge);
    checker_close(&ppo->checker);
    watch_free(&ppo->watch);
    rollout_free(&ppo->rollout);
    course_free(&ppo->course);
    source_close(&ppo->actor);
    source_close(&ppo->critic);
    source_close(&ppo->ref);
    source_close(&ppo->reward);
    dataset_free(&ppo->data);
    run_close(&ppo->run);
}
