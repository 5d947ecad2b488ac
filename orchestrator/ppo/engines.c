/* The engines of step 3: what each must hold, where it lives, and its loading. */
#include <stdio.h>

#include "base/log.h"
#include "orchestrator/infer/turns.h"
#include "orchestrator/ppo/trainer.h"
#include "orchestrator/setup/placement.h"

#define DEFAULT_ACTOR_RATE_AT_82M 4e-5
#define DEFAULT_CRITIC_RATE_AT_82M 4e-5
#define DEFAULT_STUDENT_RATE_AT_82M 1e-4

/* A long prompt's answer gets only what the context leaves. */
static int longest_episode(const PpoTrainer *trainer) {
    RolloutLimits limits = trainer->rollout.limits;
    return MIN(limits.prompt_length + limits.answer_length, trainer->actor.config.context);
}

static int least_room(const Examples *prompts) {
    int least = INT32_MAX;
    for (int i = 0; prompts->items && i < prompts->count; i++)
        least = MIN(least, prompts->items[i].room);
    return least;
}

static EngineOptions engine_for(const PpoTrainer *trainer, const ModelFolder *source,
                                const char *name, HeadKind head, int longest) {
    EngineOptions options = model_folder_engine(source, &trainer->run.base, name, head,
                                                trainer->generation->temperature);
    int shortest_answer =
        trainer->generation->ignore_eos ? trainer->rollout.limits.answer_length : 1;
    int room = MIN(least_room(&trainer->data.train), least_room(&trainer->data.eval));
    shortest_answer = MIN(shortest_answer, room);
    options.calls = (CallSizes){longest, dataset_shortest(&trainer->data) + shortest_answer - 1,
                                (int64_t)longest * trainer->rollout.limits.episodes};
    options.samples = trainer->rollout.limits;
    options.samples.episodes = trainer->ppo.options.samples;
    options.update_tokens =
        (int64_t)longest * MIN(trainer->ppo.update_rows, trainer->rollout.limits.episodes);
    if (distill_reads_answers(&trainer->ppo.options.distill))
        options.calls.shortest_group = 0;
    return options;
}

static void let_answer(const PpoTrainer *trainer, EngineOptions *options) {
    RolloutLimits limits = trainer->rollout.limits;
    generation_configure(options, trainer->generation, &trainer->actor);
    options->generation = limits;
    options->usual_prompt = examples_usual_prompt(&trainer->data.train);
    options->common_prompt = examples_common_prompt(&trainer->data.train);
    int samples = trainer->ppo.options.samples,
        own = CEIL_DIV(limits.episodes, trainer->run.base.world->size);
    /* Unless it has whole groups, a rank may start within one. */
    options->distinct_prompts = CEIL_DIV(own, samples) + (own % samples > 0);
    options->generation.episodes =
        (int)MIN(own, (int64_t)trainer->run.options.batch->generation_batch_size * samples);
}

static Status create_trained(PpoTrainer *trainer, Role *roles, const OptimizerOptions *optimizer) {
    Ppo *ppo = &trainer->ppo;
    RolloutLimits limits = trainer->rollout.limits;
    int longest = longest_episode(trainer);
    int64_t updates = ppo_updates(trainer);
    double rate =
        ppo->options.distill.is_command ? DEFAULT_STUDENT_RATE_AT_82M : DEFAULT_ACTOR_RATE_AT_82M;

    Training training = hyperparameters_resolve(optimizer, roles[ROLE_ACTOR].model, "actor",
                                                trainer->actor.parameters, rate, updates);
    EngineOptions options = engine_for(trainer, &trainer->actor, "actor", HEAD_TOKENS,
                                       MAX(longest, trainer->texts.blocks.length));
    let_answer(trainer, &options);
    turns_plan(&options, ppo->options.checker.max_turns);
    options.training = &training;
    TRY(run_create_engine(&trainer->run.base, &options, &roles[ROLE_ACTOR], &ppo->actor));
    if (!trainer->critic.name)
        return OK;

    training =
        hyperparameters_resolve(optimizer, roles[ROLE_CRITIC].model, "critic",
                                trainer->critic.parameters, DEFAULT_CRITIC_RATE_AT_82M, updates);
    options = engine_for(trainer, &trainer->critic, "critic", HEAD_SCALAR, longest);
    options.initialisation.new_score = NEW_SCORE_ZERO;
    options.training = &training;
    options.base_owner =
        run_base_owner(&trainer->run.base, roles[ROLE_ACTOR], roles[ROLE_CRITIC], &options);
    TRY(run_create_engine(&trainer->run.base, &options, &roles[ROLE_CRITIC], &ppo->critic.engine));
    if (trainer->critic.config.vocabulary < trainer->actor.config.vocabulary)
        TRY(critic_narrow(&ppo->critic, trainer->critic.config.vocabulary, limits));
    return OK;
}

static Status create_teacher(PpoTrainer *trainer, Role *role) {
    Ppo *ppo = &trainer->ppo;
    RolloutLimits limits = trainer->rollout.limits;
    EngineOptions options =
        engine_for(trainer, &trainer->ref, "teacher", HEAD_TOKENS, longest_episode(trainer));
    if (ppo->options.distill.seq_kd)
        let_answer(trainer, &options);
    role->teaches = true;
    TRY(run_create_engine(&trainer->run.base, &options, role, &ppo->ref));
    engine_set_teacher(ppo->actor, ppo->ref, (int64_t)limits.episodes * limits.answer_length);
    return OK;
}

static Status create_frozen(PpoTrainer *trainer, Role *roles) {
    Run *run = &trainer->run.base;
    Ppo *ppo = &trainer->ppo;
    EngineOptions options;
    if (ppo->options.distill.is_command)
        return create_teacher(trainer, &roles[ROLE_REF]);
    if (trainer->ref.name) {
        options =
            engine_for(trainer, &trainer->ref, "reference", HEAD_TOKENS, longest_episode(trainer));
        options.base_owner = run_base_owner(run, roles[ROLE_ACTOR], roles[ROLE_REF], &options);
        TRY(run_create_engine(run, &options, &roles[ROLE_REF], &ppo->ref));
    }
    if (trainer->reward.name) {
        options = engine_for(trainer, &trainer->reward, "reward model", HEAD_SCALAR,
                             trainer->scorer.limit);
        options.calls.shortest_group = 0; /* its texts may be tokenized anew */
        for (int owner = ROLE_ACTOR; owner <= ROLE_CRITIC && !options.base_owner; owner++)
            options.base_owner = run_base_owner(run, roles[owner], roles[ROLE_REWARD], &options);
        TRY(run_create_engine(run, &options, &roles[ROLE_REWARD], &trainer->scorer.engine));
    }
    if (!ppo->options.enable_ema)
        return OK;
    options = model_folder_engine(&trainer->actor, run, "EMA", HEAD_TOKENS,
                                  trainer->generation->temperature);
    options.type = TYPE_F32; /* in 16 bits, its small steps would round away */
    options.ema_source = ppo->actor;
    return run_create_engine(run, &options, &roles[ROLE_EMA], &ppo->ema);
}

/* How long the answers will be is not known, so they count as the longest. */
static StepShape usual_step(const PpoTrainer *trainer) {
    const Ppo *ppo = &trainer->ppo;
    const EngineOptions *actor = engine_options(ppo->actor);
    RolloutLimits limits = trainer->rollout.limits;
    int samples = ppo->options.samples;
    double prompt = dataset_usual_row(&trainer->data, 1).tokens;
    double answer = clamp(longest_episode(trainer) - prompt, 1, limits.answer_length);
    RowShape row = {answer + (prompt - 1) / samples, answer, prompt + answer - 1};
    if (samples == 1 && 2 * actor->common_prompt >= row.length) /* see batch_measure() */
        row.tokens -= actor->common_prompt * (1 - 1.0 / ppo->update_rows);
    return (StepShape){limits.episodes,
                       ppo->options.epochs,
                       row,
                       .prompts = limits.episodes / samples,
                       actor->generation.episodes,
                       prompt,
                       answer};
}

Status ppo_plan_memory(PpoTrainer *trainer, Role roles[PPO_ROLES],
                       const OptimizerOptions *optimizer) {
    const Ppo *ppo = &trainer->ppo;
    StepLoad load = {
        .updates =
            ppo->options.epochs * CEIL_DIV(trainer->rollout.limits.episodes, ppo->update_rows),
        .rows_per_update = ppo->update_rows * (trainer->texts.blocks.length > 0 ? 2 : 1),
        .host_bytes = 2 * trainer->rollout.bytes, /* the scorer and the monitor hold less again */
    };
    TRY(create_trained(trainer, roles, optimizer));
    TRY(create_frozen(trainer, roles));
    load.shape = usual_step(trainer);
    roles[ROLE_ACTOR].more_trainings = trainer->texts.blocks.length > 0;
    roles[ROLE_CRITIC].more_evaluations = /* for the values, unless training gives them */
        ppo->critic.engine &&
        (load.updates > ppo->options.epochs || engine_drops_out(ppo->critic.engine));
    int taken = 0;
    for (int i = 0; i < PPO_ROLES; i++)
        if (roles[i].engine)
            roles[taken++] = roles[i];
    return run_plan(&trainer->run.base, roles, taken, load);
}

/* DeepSpeed-Chat's banner: the text centred in 90 columns of stars. */
static void print_banner(const char *text) {
    static const char stars[] = "*********************************************";
    int spare = 90 - (int)strlen(text);
    log_script("%.*s%s%.*s", spare / 2, stars, text, spare - spare / 2, stars);
}

/* Accepts NULL, for a model that the run lacks. */
static Status load(Engine *engine, const char *name) {
    char text[80];
    double began = clock_seconds();
    if (!engine)
        return OK;
    snprintf(text, sizeof text, "[start] Initializing %s Model [start]", name);
    print_banner(text);
    TRY(engine_load(engine));
    snprintf(text, sizeof text, "[end] Initialized %s Model [end] (duration: %.2fs)", name,
             clock_seconds() - began);
    print_banner(text);
    return OK;
}

Status ppo_load(PpoTrainer *trainer) {
    TRY(load(trainer->ppo.actor, "Actor"));
    TRY(load(trainer->ppo.ref, "Ref"));
    TRY(load(trainer->ppo.ema, "EMA"));
    TRY(load(trainer->ppo.critic.engine, "Critic"));
    return load(trainer->scorer.engine, "Reward");
}
