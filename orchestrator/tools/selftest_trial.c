#include "orchestrator/tools/selftest_trial.h"

#include "actor/actor.h"
#include "base/random.h"
#include "orchestrator/ppo/step.h"
#include "reward/pairwise_loss.h"

enum { STEPS = 3, ROWS = 4, PROMPT = 4, ANSWER = 4, VOCABULARY = 150 };
enum { ACTOR, CRITIC, REF, REWARD, EMA, MODELS };

/* Between them: a tied head, rotary and learned positions, post-norms and projections. */
static const char *const configs[] = {
    [HEAD_TOKENS] =
        "{\"model_type\": \"llama\", \"vocab_size\": 150, \"hidden_size\": 16, "
        "\"intermediate_size\": 24, \"num_hidden_layers\": 2, \"num_attention_heads\": 2, "
        "\"num_key_value_heads\": 1, \"tie_word_embeddings\": true, \"initializer_range\": 0.2}",
    [HEAD_SCALAR] = "{\"model_type\": \"opt\", \"vocab_size\": 150, \"hidden_size\": 16, "
                    "\"word_embed_proj_dim\": 12, \"ffn_dim\": 24, \"num_hidden_layers\": 2, "
                    "\"num_attention_heads\": 2, \"max_position_embeddings\": 16, "
                    "\"do_layer_norm_before\": false, \"init_std\": 0.2}",
};

typedef struct {
    const Selftest *test;
    TrialKind kind;
    Mix mix;
    Runtime *runtime;
    Path folders[COUNT_OF(configs)];
    Engine *engines[MODELS];
    Rollout rollout;
    TrialResult *result;
} Trial;

static Status add_model(Trial *trial, int model, HeadKind head, DataType type) {
    const Selftest *test = trial->test;
    const Mix *mix = &trial->mix;
    int like = model == EMA ? REF : model;
    const Tier *homes = &mix->homes[like <= CRITIC ? 2 * like : 2 + like];
    Training training = {{SCHEDULE_CONSTANT, 1e-3, 0, STEPS, WARMUP_LINEAR},
                         .weight_decay = 0.1,
                         .adapter_rate = 1e-2};
    if (trial->kind == TRIAL_LORA)
        training.lora = model == ACTOR ? (Lora){3, "k_proj,o_proj,1.mlp", .only = false}
                                       : (Lora){2, "decoder", .only = true};
    Path *folder = &trial->folders[head];
    TRY(path_format(folder, "%s/model%d", test->folder, head));
    TRY(folder_create(folder->text));
    if (!folder_has(folder->text, "config.json"))
        TRY(file_write(folder->text, "config.json", str_from(configs[head])));
    EngineOptions options = {
        .name = "selftest's model",
        .folder = folder->text,
        .head = head,
        .type = type,
        .initialisation = {.random_init = true, NEW_SCORE_RANDOM, .seed = model == REWARD},
        .temperature = 1,
        .calls = {.longest_group = 2 * (PROMPT + ANSWER)},
        .generation = {model == ACTOR && head == HEAD_TOKENS ? ROWS / 2 : 0, PROMPT, ANSWER},
        .training = model <= CRITIC ? &training : NULL,
        .memory = {{homes[0], model <= CRITIC ? homes[1] : TIER_DEVICE, mix->gradients_stay,
                    mix->stages[like]},
                   mix->recompute,
                   mix->streams_generation,
                   mix->layer_major},
        .base_owner = trial->kind == TRIAL_LORA && model == REWARD ? trial->engines[CRITIC] : NULL,
        .ema_source = model == EMA ? trial->engines[ACTOR] : NULL,
    };
    TRY(engine_create(trial->runtime, &options, &trial->engines[model]));
    return engine_load(trial->engines[model]);
}

static void take_in(Trial *trial, const void *bytes, size_t size) {
    trial->result->digest = random_hash(trial->result->digest, bytes, size);
}

static void append(Series *series, const float *values, size_t count) {
    assert(series->count + count <= COUNT_OF(series->values));
    memcpy(series->values + series->count, values, count * sizeof *values);
    series->count += count;
}

static void draw_rows(Rollout *rollout, int step) {
    rollout->count = 0;
    for (int i = 0; i < ROWS; i++) {
        int32_t ids[PROMPT + ANSWER];
        uint64_t key = random_derive(step, i);
        for (int k = 0; k < PROMPT + ANSWER; k++)
            ids[k] = (int32_t)(random_derive(key, k) % VOCABULARY);
        rollout_add(rollout, (Tokens){ids, 1 + i % PROMPT}, (Str){0}, key);
        memcpy(rollout->episodes[i].ids, ids, sizeof ids);
        rollout->episodes[i].answer_length = ANSWER;
    }
}

static Status supervised_step(Trial *trial, TrialKind kind) {
    Engine *engine = trial->engines[ACTOR];
    Sequences rows = rollout_sequences(&trial->rollout);
    Update update;
    for (int i = 0; i < ROWS; i++)
        trial->rollout.sequences[i].joins_previous = kind == TRIAL_REWARD && i % 2;
    TRY(kind == TRIAL_SFT ? actor_train_sft(engine, rows, 1, &(double){0})
                          : pairwise_loss_train(engine, rows, &(PairwiseLoss){0}));
    TRY(engine_measure(engine, &update));
    take_in(trial, &update.gradient_norm, sizeof update.gradient_norm);
    append(&trial->result->norms, &(float){update.gradient_norm}, 1);
    return engine_update(engine, update);
}

static void keep_last(void *episodes, GroupOutputs reading) {
    Episode *episode = (Episode *)episodes + reading.first;
    episode->score = reading.outputs[episode->answer_length - 1];
}

static Status score(void *engine, Rollout *rollout) {
    return engine_evaluate(engine, rollout_sequences(rollout),
                           (Objective){keep_last, rollout->episodes, 0});
}

static Status ppo_step(Trial *trial, Ppo *ppo) {
    PpoStats stats;
    TRY(ppo_rollout(ppo, &trial->rollout, &stats));
    TRY(ppo_update(ppo, &trial->rollout, (Sequences){0}, &stats));
    double figures[] = {stats.reward, stats.kl, stats.actor_grad_norm, stats.critic_grad_norm};
    take_in(trial, figures, sizeof figures);
    append(&trial->result->norms, (float[]){stats.actor_grad_norm, stats.critic_grad_norm}, 2);
    for (int i = 0; i < ROWS; i++) {
        Tokens answer = episode_answer(&trial->rollout.episodes[i]);
        trial->result->tokens =
            random_hash(trial->result->tokens, answer.ids, answer.count * sizeof *answer.ids);
    }
    return OK;
}

static Status take_in_state(Trial *trial, Engine *engine) {
    const Model *model = engine_model(engine);
    float values[VOCABULARY * 16];
    StoreView views = engine_options(engine)->training ? VIEW_COUNT : VIEW_GRADIENTS;
    for (const Tensor *tensor = NULL; (tensor = model_next_trained(model, tensor));)
        for (StoreView view = 0; view < views; view++) {
            assert(tensor->extent.count <= COUNT_OF(values));
            TRY(engine_export(engine, tensor, view, values));
            take_in(trial, values, tensor->extent.count * sizeof *values);
            if (view == VIEW_MASTERS || view == VIEW_FIRST_MOMENTS)
                append(view == VIEW_MASTERS ? &trial->result->masters : &trial->result->moments,
                       values, tensor->extent.count);
        }
    return OK;
}

static Status train(Trial *trial, DataType type) {
    TrialKind kind = trial->kind;
    const Selftest *test = trial->test;
    Engine **engines = trial->engines;
    /* Two micro-batches and more, two chunks of logits, two pieces of a table and of a block. */
    TRY(runtime_create((RuntimeOptions){.threads = 1,
                                        .device = test->device,
                                        .world = test->world,
                                        .collective_timeout = test->collective_timeout,
                                        .unchecked = true,
                                        .micro_batch_tokens = 12,
                                        .logit_elements = 5 * VOCABULARY,
                                        .piece_elements = 1300,
                                        .tile_elements = 1100,
                                        .staging_depth = trial->mix.staging_depth,
                                        .swap_folder = test->folder,
                                        .aio = test->aio},
                       &trial->runtime));
    TRY(rollout_create(&trial->rollout, (RolloutLimits){ROWS, PROMPT, ANSWER}));
    TRY(add_model(trial, ACTOR, kind == TRIAL_REWARD ? HEAD_SCALAR : HEAD_TOKENS, type));
    if (kind >= TRIAL_PPO) {
        TRY(add_model(trial, CRITIC, HEAD_SCALAR, type));
        TRY(add_model(trial, REF, HEAD_TOKENS, type));
        TRY(add_model(trial, REWARD, HEAD_SCALAR, type));
    }
    if (kind == TRIAL_LORA)
        TRY(add_model(trial, EMA, HEAD_TOKENS, TYPE_F32));
    PpoOptions algorithm = {.epochs = 1,
                            .samples = 1,
                            .kl_coef = 0.1,
                            .clip_reward = AUTO,
                            .cliprange = 0.2,
                            .cliprange_value = 0.2,
                            .gamma = 1,
                            .lam = 1};
    Ppo ppo = {.actor = engines[ACTOR],
               .ema = engines[EMA],
               .ref = engines[REF],
               .critic = {.engine = engines[CRITIC]},
               .reward = {score, engines[REWARD]},
               .options = ppo_options_resolve(algorithm),
               .update_rows = ROWS,
               .batch_rows = 1,
               .kl = {.coefficient = algorithm.kl_coef}};
    for (int step = 0; step < STEPS; step++) {
        draw_rows(&trial->rollout, step);
        TRY(kind >= TRIAL_PPO ? ppo_step(trial, &ppo) : supervised_step(trial, kind));
    }
    for (int model = 0; model < MODELS; model++)
        if (engines[model] && engine_state_bytes(engines[model]) > 0)
            TRY(take_in_state(trial, engines[model]));
    if (staging_prefetch_misses(trial->runtime->staging) > 0)
        return FAIL(ERR_NUMERIC, "a fetch was not announced, so it was not read ahead");
    return runtime_finish(trial->runtime);
}

Status selftest_trial(const Selftest *test, TrialKind kind, DataType type, Mix mix,
                      TrialResult *result) {
    Trial trial = {.test = test, kind, mix, .result = result};
    memset(result, 0, sizeof *result);
    Status status = train(&trial, type);
    for (int model = MODELS - 1; model >= 0; model--)
        engine_destroy(trial.engines[model]);
    rollout_free(&trial.rollout);
    runtime_destroy(trial.runtime);
    return status;
}

Status selftest_digest(const Selftest *test, TrialKind kind, DataType type, Mix mix,
                       uint64_t *digest) {
    TrialResult result;
    Status status = selftest_trial(test, kind, type, mix, &result);
    *digest = result.digest;
    return status;
}
