#include "orchestrator/ppo/setup.h"

#include "base/log.h"
#include "orchestrator/ppo/answer_length.h"
#include "orchestrator/ppo/distill.h"
#include "reward/redact.h"

/* The published controller's; a short run gets a shorter one, or it would never act. */
#define LONGEST_KL_HORIZON 10000
#define KL_HORIZONS_IN_A_RUN 20.0

enum { SHORT_ANSWER = 8 };

/* Each gives the options that name the model, or NULL if the run has no such model. */
static const ModelOptions *named(const ModelOptions *model, const ModelOptions *fallback) {
    return model->name_or_path ? model : fallback;
}

static const ModelOptions *named_reward(const Settings *settings) {
    return named(&settings->reward,
                 ppo_has_checker(&settings->ppo) ? NULL : named(&settings->critic, NULL));
}

static const ModelOptions *named_critic(const Settings *settings) {
    if (settings->ppo.estimator != ADVANTAGE_GAE)
        return NULL;
    return named(&settings->critic, ppo_has_checker(&settings->ppo) ? &settings->model : NULL);
}

static const ModelOptions *named_reference(const Settings *settings, const PpoOptions *algorithm) {
    return ppo_needs_reference(algorithm) ? named(&settings->ref, &settings->model) : NULL;
}

static Status check_grpo(const Settings *settings, const PpoOptions *algorithm) {
    const GrpoOptions *grpo = &algorithm->grpo;
    if ((settings->ref.name_or_path || settings->ref.bits > BITS_NONE) &&
        !ppo_needs_reference(algorithm))
        return FAIL(ERR_USAGE,
                    "no reference is loaded at a KL weight of 0; pass a --kl_coef above "
                    "0, or leave out %s",
                    settings->ref.name_or_path ? "--ref_model_name_or_path" : "--ref_bits");
    if (settings->reward.bits > BITS_NONE && !named_reward(settings))
        return FAIL(ERR_USAGE, "no reward model is loaded; leave out --reward_bits");
    if (grpo->mask_truncated && settings->generation.ignore_eos)
        return FAIL(ERR_USAGE, "--ignore_eos cuts off every answer, so "
                               "--mask_truncated_completions would leave nothing to learn from");
    if (grpo->loss_type == POLICY_CISPO && grpo->epsilon_high == 0)
        return FAIL(ERR_USAGE, "with cispo, --epsilon_high caps the ratio itself, so at 0 nothing "
                               "is learned; leave it out, or raise it");
    if (grpo->loss_type == POLICY_CISPO && grpo->epsilon_high < 1)
        log_warning("with cispo, --epsilon_high caps the ratio itself, so %g caps nearly all of "
                    "them; 5 is usual",
                    grpo->epsilon_high);
    return OK;
}

static Status check_algorithm(const Settings *settings, const PpoOptions *algorithm) {
    const char *flag = algorithm->grpo.is_command ? "" : "--advantage ";
    const char *estimator = estimator_names[algorithm->estimator];
    bool compares = algorithm->estimator != ADVANTAGE_GAE;
    if (algorithm->distill.is_command)
        return distill_check_options(&algorithm->distill);
    if (!compares && !named_critic(settings))
        return FAIL(
            ERR_USAGE,
            "--critic_model_name_or_path is required: the critic's start, usually from step "
            "2; with --reward_command, --reward_url or another --advantage it is optional");
    if (!ppo_has_checker(algorithm) && !named_reward(settings))
        return FAIL(ERR_USAGE, "nothing scores the answers; pass --reward_model_name_or_path, "
                               "--reward_command, --reward_url or --reward_checker");
    TRY(checker_check_options(&algorithm->checker));
    if (compares && algorithm->samples < 2)
        return FAIL(ERR_USAGE,
                    "%s%s compares the answers to a prompt, so --num_samples_per_prompt "
                    "must be at least 2",
                    flag, estimator);
    if (compares && settings->generation.temperature == 0)
        return FAIL(ERR_USAGE,
                    "%s%s compares the answers to a prompt, which at --temperature 0 are "
                    "all the same; raise it",
                    flag, estimator);
    if (algorithm->kl_target > 0 && algorithm->kl_coef == 0)
        return FAIL(ERR_USAGE, "--kl_target scales --kl_coef, which must then start above 0");
    if (algorithm->keep_best_actor && settings->output.no_save)
        return FAIL(ERR_USAGE, "--keep_best_actor saves a model, and --no_save forbids that");
    return check_grpo(settings, algorithm);
}

static Status open_models(PpoTrainer *trainer, const Settings *settings) {
    const struct {
        ModelFolder *model;
        const ModelOptions *named, *own;
    } all[] = {{&trainer->actor, &settings->model, &settings->model},
               {&trainer->critic, named_critic(settings), &settings->critic},
               {&trainer->ref, named_reference(settings, &trainer->ppo.options), &settings->ref},
               {&trainer->reward, named_reward(settings), &settings->reward}};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (all[i].named)
            TRY(training_run_open_model(&trainer->run, all[i].model, all[i].named, all[i].own));
    trainer->actor.encoder.joint = settings->data.joint_tokenization;
    TRY(model_folder_use_template(&trainer->actor, settings->model.chat_template,
                                  CHAT_TEMPLATE_FLAG));
    if (trainer->reward.name)
        TRY(model_folder_use_template(&trainer->reward, settings->reward.chat_template,
                                      REWARD_TEMPLATE_FLAG));
    if (trainer->critic.name)
        TRY(model_folder_check_vocabulary(
            &trainer->critic, &trainer->actor, model_folder_token_count(&trainer->actor),
            "--critic_model_name_or_path",
            "pass that model as --reward_model_name_or_path, and the actor's "
            "folder as the critic"));
    if (settings->ppo.distill.is_command)
        return distill_check_teacher(trainer);
    return trainer->ref.name ? model_folder_check_reference(&trainer->ref, &trainer->actor) : OK;
}

static Status check_held_out(const PpoTrainer *trainer, const Settings *settings) {
    const char *flag = settings->ppo.keep_best_actor            ? "--keep_best_actor"
                       : settings->evaluation.eval_interval > 0 ? "--eval_interval"
                                                                : NULL;
    if (!flag || trainer->data.eval.count > 0 || settings->run.dry_run)
        return OK;
    return FAIL(ERR_USAGE, "%s needs held-out prompts; pass --eval_data_path", flag);
}

/* What a run's lengths come to. */
typedef struct {
    RolloutLimits rollout;
    int scored_prompt; /* the longest, for the reward model */
} Lengths;

static Status choose_answer_length(const PpoTrainer *trainer, const Settings *settings, int allowed,
                                   int *length) {
    *length = allowed;
    if (settings->lengths.max_answer_seq_len != AUTO)
        return OK;
    if (allowed < SHORT_ANSWER)
        log_warning("the context leaves answers only %d tokens; lower --max_prompt_seq_len",
                    allowed);
    *length = MIN(allowed, USUAL_LENGTH);
    if (allowed <= USUAL_LENGTH || settings->generation.ignore_eos)
        return OK;
    if (run_only_plans(&trainer->run.base)) {
        log_note("the plan assumes answers of --max_answer_seq_len %d; a run measures them",
                 *length);
        return OK;
    }
    return probe_answer_length(
        settings_for_policies(settings), &trainer->actor,
        (Role){.model = &settings->model, ppo_actor_prefix(&trainer->ppo.options)},
        &trainer->data.train, allowed, length);
}

/* Makes the prompts, and sets all of `lengths` but the episodes. */
static Status fit_lengths(PpoTrainer *trainer, const Settings *settings, int64_t step_prompts,
                          Lengths *lengths) {
    Dataset *data = &trainer->data;
    ContextModels models = {&trainer->actor, &trainer->actor,
                            trainer->reward.name ? &trainer->reward : NULL};
    LengthLimits allowed;
    if (trainer->ref.name)
        models.shortest = shorter_context(models.shortest, &trainer->ref);
    if (trainer->critic.name)
        models.shortest = shorter_context(models.shortest, &trainer->critic);
    TRY(lengths_allow(&settings->lengths, models, &allowed));
    TRY(dataset_skip_refused(&data->rows, EXAMPLE_PROMPT, &trainer->reward.encoder));
    TRY(dataset_encode(data, EXAMPLE_PROMPT, &trainer->actor.encoder,
                       (TokenLimit){"--max_prompt_seq_len", allowed.prompt,
                                    settings->lengths.max_prompt_seq_len != AUTO},
                       step_prompts));
    TRY(lengths_keep_answerable(&data->train, models, allowed, &lengths->scored_prompt));
    TRY(lengths_keep_answerable(&data->eval, models, allowed, &lengths->scored_prompt));
    if (data->train.count == 0)
        return FAIL(ERR_INPUT,
                    "no prompt fits the context of %s with an answer; shorten them, or use a "
                    "reward model with a longer one",
                    trainer->reward.name);
    TRY(check_held_out(trainer, settings));
    lengths->rollout.prompt_length = dataset_longest(data);
    int *answer = &lengths->rollout.answer_length, turns = settings->ppo.checker.max_turns;
    TRY(choose_answer_length(trainer, settings, allowed.answer, answer));
    *answer = (int)MIN(allowed.answer, (int64_t)*answer * MAX(1, turns)); /* that was of one turn */
    return OK;
}

/* DeepSpeed-Chat's is that of a prompt and an answer. */
static int block_length(const PpoTrainer *trainer, const Settings *settings, int answer_length) {
    int prompt = settings->lengths.max_prompt_seq_len;
    return MIN((prompt == AUTO ? USUAL_LENGTH : prompt) + answer_length,
               trainer->actor.config.context);
}

/* A step takes whole generation batches, and at least one update's prompts. */
static Status plan_steps(PpoTrainer *trainer, const Settings *settings, Lengths *lengths) {
    RolloutLimits *limits = &lengths->rollout;
    Ppo *ppo = &trainer->ppo;
    const PpoOptions *algorithm = &ppo->options;
    Sampler *sampler = &trainer->sampler;
    int64_t batch = run_rows(&trainer->run.base, settings->batch.generation_batch_size);
    int64_t update_prompts =
        run_rows(&trainer->run.base, (int64_t)settings->batch.train_batch_size *
                                         settings->batch.gradient_accumulation_steps);
    int64_t prompts =
        batch * MAX(settings->batch.generation_batches, CEIL_DIV(update_prompts, batch));
    TRY(fit_lengths(trainer, settings, prompts, lengths));
    if (trainer->critic.name) {
        TRY(model_folder_share_template(&trainer->critic, &trainer->actor));
        model_folder_train_scorer(&trainer->critic,
                                  uses_lora(&settings->optimizer, &settings->model) ||
                                      settings->critic.lora_dim > 0);
    }
    TRY(sampler_create(sampler, &settings->batch, settings->run.seed, trainer->data.train.count,
                       prompts));
    if (sampler->per_step > INT_MAX / algorithm->samples)
        return FAIL(ERR_USAGE, "a step has too many answers; lower --num_samples_per_prompt");
    limits->episodes = sampler->per_step * algorithm->samples;
    TRY(unsupervised_open(&trainer->texts, &settings->unsupervised, &settings->data,
                          settings->run.seed, &trainer->actor.encoder,
                          block_length(trainer, settings, limits->answer_length),
                          limits->episodes));
    if (trainer->texts.blocks.count > 0)
        log_detail(
            "unsupervised text: %d blocks of %d tokens, at a weight %s%s; each loss counts half",
            trainer->texts.blocks.count, trainer->texts.blocks.length,
            algorithm->unsup_coef == AUTO ? "that balances the gradients" : "of ",
            algorithm->unsup_coef == AUTO ? "" : decimal(algorithm->unsup_coef).text);

    double episodes = (double)sampler->steps * limits->episodes;
    ppo->stops = model_folder_stop_tokens(&trainer->actor, settings->generation.ignore_eos);
    ppo->update_rows = (int)MIN(update_prompts, sampler->per_step) * algorithm->samples;
    ppo->batch_rows = (int)MIN(run_rows(&trainer->run.base, settings->batch.train_batch_size),
                               sampler->per_step) *
                      algorithm->samples;
    ppo->seed = settings->run.seed;
    ppo->kl = (KlPenalty){algorithm->kl_coef, algorithm->kl_target,
                          clamp(episodes / KL_HORIZONS_IN_A_RUN, limits->episodes,
                                MAX(limits->episodes, LONGEST_KL_HORIZON))};
    ppo_print_algorithm(trainer, limits->answer_length);
    return OK;
}

static Status open_scorers(PpoTrainer *trainer, Lengths lengths) {
    RolloutLimits limits = lengths.rollout;
    Ppo *ppo = &trainer->ppo;
    CheckerOptions options = ppo->options.checker;
    const char *reference = trainer->ref.name ? trainer->ref.name : "none, at a KL weight of 0";
    TRY(checker_open(&trainer->checker, options, &trainer->actor.encoder, trainer->run.base.world,
                     limits.episodes));
    TRY(checker_check_rows(&trainer->checker, &trainer->data.train));
    TRY(checker_check_rows(&trainer->checker, &trainer->data.eval));
    if (ppo_has_checker(&ppo->options))
        ppo->checker = &trainer->checker;
    if (options.command)
        log_detail("scores: from the program %s", redact_command(options.command).text);
    if (options.url)
        log_detail("scores: from the server %s", redact_url(options.url).text);
    trainer->monitor.actor_prefix = ppo_actor_prefix(&ppo->options);
    trainer->monitor.masks_truncated = ppo->options.grpo.mask_truncated;
    trainer->monitor.expects_sameness = !trainer->reward.name;
    if (!trainer->reward.name) {
        log_detail("reference: %s; no reward model, which --reward_model_name_or_path would add",
                   reference);
        return OK;
    }
    limits.prompt_length = lengths.scored_prompt;
    TRY(scorer_create(&trainer->scorer, &trainer->reward.encoder, trainer->reward.config.context,
                      &trainer->actor.encoder, limits));
    ppo->reward = scorer_source(&trainer->scorer);
    log_detail("reference: %s; reward model: %s%s", reference, trainer->reward.name,
               trainer->scorer.foreign
                   ? ", which has its own tokenizer or chat template, and reads the answers as text"
                   : "");
    return OK;
}

static Status plan_memory(PpoTrainer *trainer, const Settings *s) {
    Role roles[PPO_ROLES] = {
        [ROLE_ACTOR] = {.model = &s->model,
                        ppo_actor_prefix(&s->ppo),
                        s->offload.trained,
                        .saved_twice = s->ppo.keep_best_actor || s->evaluation.keep_best_model},
        [ROLE_CRITIC] = {.model = &s->critic, "critic_", s->offload.trained},
        [ROLE_REF] = {.model = &s->ref, "ref_", s->offload.reference, &s->model},
        [ROLE_REWARD] = {.model = &s->reward, "reward_", s->offload.reward, &s->critic},
        [ROLE_EMA] = {.model = &s->ema, "ema_", s->offload.reference, &s->model}};
    return ppo_plan_memory(trainer, roles, &s->optimizer);
}

static TrainerKind kind_of(const PpoOptions *options) {
    return options->distill.is_command ? TRAINER_DISTILL
           : options->grpo.is_command  ? TRAINER_GRPO
                                       : TRAINER_PPO;
}

static Fields row_fields(const PpoOptions *options) {
    Fields fields = example_fields(EXAMPLE_PROMPT);
    if (distill_reads_answers(&options->distill)) {
        fields = example_fields(EXAMPLE_ANSWER);
        fields.why_answered = "At a --lmbda below 1, some steps take the rows' answers; with only "
                              "prompts, pass --seq_kd for the teacher's, or --lmbda 1";
    }
    if (ppo_has_checker(options))
        fields.wanted |= FIELD_COLUMNS;
    return fields;
}

Status ppo_prepare(PpoTrainer *trainer, const Settings *settings) {
    Lengths lengths = {0};
    *trainer = (PpoTrainer){.generation = &settings->generation,
                            .ppo.options = ppo_options_resolve(settings->ppo),
                            .best.reward = NO_BEST_REWARD};
    TRY(check_algorithm(settings, &trainer->ppo.options));
    TRY(loop_open(&trainer->run, kind_of(&settings->ppo), settings_for_training(settings)));
    TRY(data_sources_read(&trainer->data.rows, &settings->data, settings->run.seed, STAGE_PPO,
                          row_fields(&settings->ppo)));
    if (settings->run.stop_after == STOP_AFTER_DATA)
        return OK;
    TRY(open_models(trainer, settings));
    TRY(plan_steps(trainer, settings, &lengths));
    TRY(rollout_create(&trainer->rollout, lengths.rollout));
    TRY(monitor_create(&trainer->monitor, lengths.rollout));
    TRY(settings->ppo.distill.is_command ? distill_prepare(trainer)
                                         : open_scorers(trainer, lengths));
    TRY(plan_memory(trainer, settings));
    if (!run_only_plans(&trainer->run.base))
        ppo_describe_for_checkpoints(trainer);
    return OK;
}

void ppo_close(PpoTrainer *trainer) {
    engine_destroy(trainer->ppo.ema);
    engine_destroy(trainer->ppo.ref);
    engine_destroy(trainer->scorer.engine);
    engine_destroy(trainer->ppo.actor);
    engine_destroy(trainer->ppo.critic.engine);

    examples_free(&trainer->answers);
    free(trainer->divergences);
    unsupervised_close(&trainer->texts);
    free(trainer->ppo.critic.ids);
    scorer_free(&trainer->scorer);
    checker_close(&trainer->checker);
    monitor_free(&trainer->monitor);
    rollout_free(&trainer->rollout);
    sampler_free(&trainer->sampler);
    model_folder_close(&trainer->actor);
    model_folder_close(&trainer->critic);
    model_folder_close(&trainer->ref);
    model_folder_close(&trainer->reward);
    dataset_free(&trainer->data);
    training_run_close(&trainer->run);
}
