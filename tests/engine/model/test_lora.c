/* LoRA, against the plain model that it merges into, whose gradients PyTorch vouches for. */
#include "actor/actor.h"
#include "base/json.h"
#include "engine/internal.h"
#include "reward/pairwise_loss.h"
#include "tests/support/models.h"

enum { END_TOKEN = 5, RANK = 3, ROWS = 4, LENGTH = 9 };

static Sequences rows(void) {
    static int32_t ids[ROWS][LENGTH + 1];
    static Sequence items[ROWS];
    for (int i = 0; i < ROWS; i++) {
        random_ids(ids[i], LENGTH + 1, i);
        ids[i][3 + i % 2] = END_TOKEN;
        items[i] = (Sequence){ids[i], LENGTH - i, .first_output = 2, .joins_previous = i % 2};
    }
    return (Sequences){items, ROWS};
}

static void learn(Engine *engine) {
    if (engine_model(engine)->head == HEAD_TOKENS)
        assert_ok(actor_train_sft(engine, rows(), 1, &(double){0}));
    else
        assert_ok(pairwise_loss_train(engine, rows(), &(PairwiseLoss){0}));
}

static EngineOptions options_of(const char *family, HeadKind head) {
    return (EngineOptions){
        .name = "model", fixture_path(family, head == HEAD_TOKENS ? "policy" : "scorer"), head};
}

static Engine *train(Runtime *runtime, EngineOptions options, Training training, int updates) {
    training.adapter_rate = 5e-2;
    options.training = &training;
    Engine *engine = open_engine(runtime, options);
    for (int i = 0; i < updates; i++) {
        learn(engine);
        apply_update(engine);
    }
    return engine;
}

static Engine *adapt(Runtime *runtime, EngineOptions options, Lora lora, int updates) {
    Training training = training_at(1e-2);
    training.lora = lora;
    return train(runtime, options, training, updates);
}

static Engine *adapt_as_peft(Runtime *runtime, EngineOptions options, PeftSettings peft,
                             int updates) {
    Training training = training_at(1e-2);
    training.peft = peft;
    training.peft.on = true;
    return train(runtime, options, training, updates);
}

static const PeftNames all_linear = {(char *[]){"all-linear"}, 1};

static const char *fresh_folder(void) {
    static int count;
    const char *folder = scratch_path("saved%d", count++);
    assert_ok(folder_create(folder));
    return folder;
}

static const char *save(Engine *engine) {
    const char *folder = fresh_folder();
    assert_ok(engine_save(engine, folder, (SaveOptions){2, .shard_bytes = 1 << 30}));
    return folder;
}

static const char *save_adapter(Engine *engine) {
    const char *folder = fresh_folder();
    assert_ok(engine_save_adapter(engine, folder, &(PeftBase){.name = {"base"}}, NULL));
    return folder;
}

static float *exported(Engine *engine, const Tensor *tensor, StoreView view) {
    float *values;
    assert_ok(ALLOC(values, tensor->extent.count));
    assert_ok(engine_export(engine, tensor, view, values));
    return values;
}

/* Frees both. */
static void assert_close(float *actual, float *expected, const Tensor *tensor) {
    double error = 0, size = 0;
    for (size_t i = 0; i < tensor->extent.count; i++) {
        error += pow(actual[i] - expected[i], 2);
        size += pow(expected[i], 2);
    }
    if (!(sqrt(error) <= 1e-4 * sqrt(size) + 1e-6))
        FAIL_TEST("%s is off by %g, and its norm is %g", tensor->name, sqrt(error), sqrt(size));
    free(actual), free(expected);
}

/* By the chain rule, from the gradient of the merged matrix. */
static void check_factors(Engine *adapted, const Tensor *matrix, float *d_merged) {
    const Tensor *factors = matrix->factors;
    float *down = exported(adapted, &factors[0], VIEW_WEIGHTS), *d_down, *d_up;
    float *up = exported(adapted, &factors[1], VIEW_WEIGHTS);
    assert_ok(ALLOC(d_down, factors[0].extent.count));
    assert_ok(ALLOC(d_up, factors[1].extent.count));
    for (int out = 0; out < matrix->rows; out++)
        for (int in = 0; in < matrix->columns; in++)
            for (int k = 0; k < RANK; k++) {
                float d = d_merged[matrix->transposed ? in * matrix->rows + out
                                                      : out * matrix->columns + in] /
                          RANK;
                d_down[k * matrix->columns + in] += d * up[out * RANK + k];
                d_up[out * RANK + k] += d * down[k * matrix->columns + in];
            }
    assert_close(exported(adapted, &factors[0], VIEW_GRADIENTS), d_down, &factors[0]);
    assert_close(exported(adapted, &factors[1], VIEW_GRADIENTS), d_up, &factors[1]);
    free(down), free(up), free(d_merged);
}

static void check_end_row(Engine *adapted, float *d_head) {
    const Tensor *row = engine_model(adapted)->end_row;
    memmove(d_head, d_head + END_TOKEN * row->extent.count, row->extent.count * sizeof *d_head);
    assert_close(exported(adapted, row, VIEW_GRADIENTS), d_head, row);
}

static void assert_same_weights(Engine *actual, Engine *expected) {
    float *a = export_all(actual, VIEW_WEIGHTS), *b = export_all(expected, VIEW_WEIGHTS);
    assert_same_tensors(engine_model(expected), a, b, "weights");
    free(a), free(b);
}

static void check_against_merged(Runtime *runtime, EngineOptions options, Lora lora) {
    Engine *adapted = adapt(runtime, options, lora, 2);
    const Model *model = engine_model(adapted);
    EngineOptions with_adapter = options;
    assert_int_equal(model->end_row != NULL, options.end_row.wanted);
    with_adapter.adapter = save_adapter(adapted);
    options.folder = save(adapted);
    Engine *merged = adapt(runtime, options, (Lora){0}, 0),
           *reloaded = open_engine(runtime, with_adapter);
    assert_same_weights(reloaded, merged);

    learn(adapted);
    learn(merged);
    for (int i = 0; i < model->tensor_count; i++) {
        const Tensor *tensor = &model->tensors[i], *twin = &engine_model(merged)->tensors[i];
        if (tensor->end_row)
            check_end_row(adapted, exported(merged, twin, VIEW_GRADIENTS));
        if (tensor->factors)
            check_factors(adapted, tensor, exported(merged, twin, VIEW_GRADIENTS));
        else if (!tensor_is_frozen(model, tensor))
            assert_close(exported(adapted, tensor, VIEW_GRADIENTS),
                         exported(merged, twin, VIEW_GRADIENTS), tensor);
    }
    engine_destroy(adapted), engine_destroy(merged), engine_destroy(reloaded);
}

/* They treat the two blocks differently, and split the fused layers that have several modules. */
static const char *some_modules(const char *family) {
    if (strstr(family, "gpt2") || strstr(family, "neox") || strstr(family, "bloom"))
        return ".1.";
    if (strstr(family, "opt"))
        return strstr(family, "post-norm") ? "k_proj,.1.,project_" : "k_proj,.1.";
    return "k_proj,up_proj,.1.";
}

TEST(gradients_and_saved_adapters_are_those_of_the_merged_model_with_recomputation_or_without) {

    Runtime *runtime = open_lazy_runtime((RuntimeOptions){.micro_batch_tokens = 20});
    for (int i = 0; i < FIXTURE_FAMILIES * 4; i++) {
        EngineOptions options =
            options_of(fixture_families[i / 4], i % 2 ? HEAD_SCALAR : HEAD_TOKENS);
        options.memory.recompute = i % 3 == 0;
        options.end_row = (EndRow){options.head == HEAD_TOKENS, END_TOKEN, .like = 1};
        check_against_merged(
            runtime, options,
            i / 2 % 2 ? (Lora){RANK, some_modules(fixture_families[i / 4]), .only = false}
                      : (Lora){RANK, NULL, .only = true});
    }
    close_runtime(runtime);
}

TEST(a_pattern_that_matches_nothing_lists_the_names) {
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    EngineOptions options = options_of("llama-untied", HEAD_TOKENS);
    Engine *engine;
    options.training = &(Training){.lora = {RANK, "q_proj,decoder.layers.", .only = false}};
    assert_fails(engine_create(runtime, &options, &engine), ERR_USAGE,
                 "model.layers.0.self_attn.q_proj, model.layers.0.self_attn.k_proj");
    close_runtime(runtime);
}

static double largest_move(Engine *after, Engine *before, const Tensor *tensor) {
    float *a = exported(after, tensor, VIEW_MASTERS), *b = exported(before, tensor, VIEW_MASTERS);
    double largest = 0;
    for (size_t i = 0; i < tensor->extent.count; i++)
        largest = fmax(largest, fabsf(a[i] - b[i]));
    free(a), free(b);
    return largest;
}

/* Adam's first step moves a parameter by its rate. The down factors have no gradient yet. */
TEST(one_step_moves_the_head_and_the_adapters_at_their_rates_and_the_base_not_at_all) {
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    EngineOptions options = options_of("opt", HEAD_SCALAR);
    Lora lora = {RANK, .only = true};
    Engine *before = adapt(runtime, options, lora, 0), *after = adapt(runtime, options, lora, 1);
    const Model *model = engine_model(after);
    for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++)
        assert_near(largest_move(after, before, t), t->kind == TENSOR_SCORE ? 1e-2 : 0,
                    t->kind == TENSOR_SCORE ? 1e-5 : 0);
    for (const Tensor *t = model->factors; t < model->factors + model->factor_count; t++)
        assert_near(largest_move(after, before, t), t->kind == TENSOR_UP ? 5e-2 : 0, 1e-4);
    engine_destroy(before), engine_destroy(after);
    close_runtime(runtime);
}

TEST(frozen_matrices_have_no_gradient_and_no_moments) {
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    scratch_file("big/config.json",
                 "{\"model_type\": \"opt\", \"vocab_size\": 50272, \"hidden_size\": 2048, "
                 "\"ffn_dim\": 8192, \"num_hidden_layers\": 24, \"num_attention_heads\": 32}");
    for (int only = 0; only < 2; only++) {
        Engine *engine;
        EngineOptions options = {"model", scratch_path("big"),
                                 .training = &(Training){.lora = {8, NULL, .only = only}},
                                 .only_planned = true};
        assert_ok(engine_create(runtime, &options, &engine));
        double factors = 24 * 8 * (4 * 2 * 2048 + 2 * (2048 + 8192));
        double others = (50272 + 2050 + 2) * 2048 + 24 * (9 * 2048 + 8192);
        double trained = factors + (only ? 0 : others);
        assert_near(engine_model(engine)->trained_parameters, trained, 0);
        assert_near(engine_needs(engine).store.optimizer_bytes, 12 * trained, 0.01 * 12 * trained);
        engine_destroy(engine);
    }
    close_runtime(runtime);
}

TEST(an_engine_that_borrows_computes_as_the_model_began_and_holds_only_its_score_head) {
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    for (HeadKind head = HEAD_TOKENS; head <= HEAD_SCALAR; head++) {
        EngineOptions options = options_of("opt-post-norm", head);
        Engine *base_owner = adapt(runtime, options, (Lora){RANK, "decoder", .only = true}, 2);
        Engine *original = open_engine(runtime, options);
        options.base_owner = base_owner;
        Engine *borrower = open_engine(runtime, options);
        float outputs[3][ROWS * LENGTH] = {0};
        evaluate_outputs(original, rows(), outputs[0]);
        evaluate_outputs(borrower, rows(), outputs[1]);
        evaluate_outputs(base_owner, rows(), outputs[2]);
        assert_memory_equal(outputs[1], outputs[0], sizeof outputs[0]);
        assert_below(1e-3, fabsf(outputs[2][0] - outputs[0][0]));
        assert_int_equal(engine_needs(borrower).store.weight_bytes,
                         head == HEAD_SCALAR ? SWAP_ALIGNMENT : 0);
        engine_destroy(borrower), engine_destroy(original), engine_destroy(base_owner);
    }
    close_runtime(runtime);
}

TEST(an_average_follows_the_merged_weights) {
    static const char *const families[] = {"gpt2", "opt-post-norm", "neox", "qwen3"};
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){.piece_elements = 100});
    for (size_t i = 0; i < 2 * COUNT_OF(families); i++) {
        EngineOptions options = options_of(families[i / 2], HEAD_TOKENS), saved = options;
        Engine *trained =
            adapt(runtime, options,
                  (Lora){i % 2 ? RANK : 0, some_modules(families[i / 2]), .only = false}, 2);
        options.ema_source = trained;
        saved.folder = save(trained);
        Engine *average = open_engine(runtime, options), *merged = open_engine(runtime, saved);
        float *expected = export_all(average, VIEW_WEIGHTS),
              *target = export_all(merged, VIEW_WEIGHTS);
        for (size_t k = 0; k < engine_model(average)->parameters; k++)
            expected[k] += 0.25f * (target[k] - expected[k]);
        assert_ok(engine_update_ema(average, 0.25));
        float *actual = export_all(average, VIEW_WEIGHTS);
        assert_same_tensors(engine_model(average), actual, expected, families[i / 2]);
        free(expected), free(target), free(actual);
        engine_destroy(average), engine_destroy(merged), engine_destroy(trained);
    }
    close_runtime(runtime);
}

TEST(an_adapter_that_is_not_plain_lora_or_does_not_fit_is_refused_by_name) {
    static const char *const changes[][3] = {
        {"use_dora", "true", "\"use_dora\" is not supported"},
        {"rank_pattern", "{\"q_proj\": 2}", "\"rank_pattern\""},
        {"peft_type", "\"IA3\"", "\"IA3\" is not supported"},
        {"init_lora_weights", "\"pissa\"", "changed the base"},
        {"target_modules", "[\"q_proj\", \"_proj\"]",
         "k_proj.weight, which \"target_modules\" leaves out"},
        {"exclude_modules", "[\"mlp.up_proj\"]", "\"exclude_modules\""},
        {"layers_to_transform", "[0]", "layers.1.self_attn.q_proj.weight, which \"layers_to"},
        {"arrow_config", "{\"top_k\": 2}", "\"arrow_config\""},
        {"r", "0", "\"r\" must be"},
        {"r", "64", "do not fit it; check \"r\""}};
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    EngineOptions options = options_of("qwen2", HEAD_TOKENS);
    Engine *engine, *trained = adapt(runtime, options, (Lora){RANK, NULL, .only = true}, 0);
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        cJSON *config;
        options.adapter = save_adapter(trained);
        if (i == 0) {
            EngineOptions other = options_of("gpt2", HEAD_TOKENS);
            other.adapter = options.adapter;
            assert_fails(engine_create(runtime, &other, &engine), ERR_INPUT,
                         "no place for its tensor base_model.");
        }
        assert_ok(json_load(options.adapter, PEFT_CONFIG, &config));
        assert_ok(json_set(config, changes[i][0], cJSON_Parse(changes[i][1])));
        assert_ok(json_save(options.adapter, PEFT_CONFIG, config));
        assert_fails(engine_create(runtime, &options, &engine), ERR_INPUT, changes[i][2]);
        cJSON_Delete(config);
    }
    engine_destroy(trained);
    close_runtime(runtime);
}

TEST(added_rows_start_at_the_mean_of_the_others_and_are_saved) {
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    EngineOptions options = options_of("llama-untied", HEAD_TOKENS);
    options.tokens = FIXTURE_VOCABULARY + 1;
    Engine *grown = open_engine(runtime, options);
    Engine *engine = open_engine(runtime, (EngineOptions){.folder = save(grown)});
    const Model *model = engine_model(engine);
    assert_int_equal(model->config.vocabulary, 40);
    for (int i = 0; i < model->tensor_count; i += model->tensor_count - 1) { /* the two tables */
        const Tensor *table = &model->tensors[i];
        float *values = exported(engine, table, VIEW_WEIGHTS);
        double mean = 0;
        for (int row = 0; row < FIXTURE_VOCABULARY; row++)
            mean += values[row * table->columns + 1] / FIXTURE_VOCABULARY;
        assert_near(values[39 * table->columns + 1], mean, 1e-6);
        assert_below(1e-4, fabs(mean));
        free(values);
    }
    engine_destroy(grown), engine_destroy(engine);
    close_runtime(runtime);
}

/* How much of the way from `start` to `exact` the weights of `actual` have gone. */
static double share_kept(Engine *actual, Engine *exact, Engine *start) {
    float *a = export_all(actual, VIEW_WEIGHTS), *b = export_all(exact, VIEW_WEIGHTS);
    float *origin = export_all(start, VIEW_WEIGHTS);
    double along = 0, length = 0;
    for (size_t i = 0; i < engine_model(start)->parameters; i++) {
        along += ((double)a[i] - origin[i]) * ((double)b[i] - origin[i]);
        length += pow((double)b[i] - origin[i], 2);
    }
    free(a), free(b), free(origin);
    return along / length;
}

TEST(an_update_below_the_step_of_16_bits_survives_merging_and_averaging) {
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    for (int i = 0; i < 4; i++) {
        EngineOptions options =
            options_of(i % 2 ? "gpt2" : "llama-untied", i % 2 ? HEAD_SCALAR : HEAD_TOKENS);
        options.type = i / 2 ? TYPE_F16 : TYPE_BF16;
        Engine *narrowed = open_engine(runtime, options);
        options.folder = save(narrowed);
        EngineOptions trained = options, loaded = options, wide = options, saved = options;
        trained.training = &(Training){training_at(0).schedule, .lora = {RANK, NULL, .only = true},
                                       .adapter_rate = i / 2 ? 4e-5 : 3e-4};
        Engine *adapted = open_engine(runtime, trained);
        learn(adapted);
        apply_update(adapted);
        loaded.adapter = wide.adapter = save_adapter(adapted);
        saved.folder = save(adapted);
        wide.type = TYPE_F32;
        Engine *merged = open_engine(runtime, saved), *reloaded = open_engine(runtime, loaded);
        Engine *exact = open_engine(runtime, wide);
        assert_near(share_kept(reloaded, merged, narrowed), 1, 1e-9);
        /* Some hundreds of these few weights move, so chance decides about a tenth. */
        assert_near(share_kept(merged, exact, narrowed), 1, 0.2);

        wide.adapter = NULL;
        wide.ema_source = adapted;
        Engine *average = open_engine(runtime, wide);
        assert_ok(engine_update_ema(average, 0.5));
        saved.folder = save(average);
        Engine *halfway = open_engine(runtime, saved);
        assert_near(share_kept(halfway, exact, narrowed), 0.5, 0.15);
        engine_destroy(halfway), engine_destroy(average), engine_destroy(exact);
        engine_destroy(reloaded), engine_destroy(merged), engine_destroy(adapted);
        engine_destroy(narrowed);
    }
    close_runtime(runtime);
}

TEST(the_row_of_a_known_end_is_trained_only_if_it_is_like_another) {
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    EngineOptions options = options_of("llama-untied", HEAD_TOKENS);
    options.tokens = FIXTURE_VOCABULARY + 1;
    Engine *grown = open_engine(runtime, options);
    for (int i = 0; i < 4; i++) {
        bool alike = i % 2, only_in_tokenizer = i / 2;
        int32_t end = alike ? FIXTURE_VOCABULARY : END_TOKEN;
        SaveOptions saved = {only_in_tokenizer ? 1 : end, .shard_bytes = 1 << 30};
        options.folder = fresh_folder();
        options.end_row = (EndRow){true, end, .like = 1, .is_eos = only_in_tokenizer};
        assert_ok(engine_save(grown, options.folder, saved));
        Engine *engine = adapt(runtime, options, (Lora){RANK, NULL, .only = true}, 0);
        assert_int_equal(engine_model(engine)->end_row != NULL, alike);
        engine_destroy(engine);
    }
    engine_destroy(grown);
    close_runtime(runtime);
}

TEST(a_state_without_an_end_row_resumes_as_the_model_that_it_was) {
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    EngineOptions options = options_of("llama3-tied", HEAD_TOKENS);
    Engine *earlier = adapt(runtime, options, (Lora){RANK, NULL, .only = true}, 2);
    options.end_row = (EndRow){true, END_TOKEN, .like = 1};
    Engine *resumed = adapt(runtime, options, (Lora){RANK, NULL, .only = true}, 0);
    float outputs[2][ROWS * LENGTH] = {0};
    assert_non_null(engine_model(resumed)->end_row);
    assert_ok(engine_write_state(earlier, scratch_path("."), "state"));
    assert_ok(engine_read_state(resumed, scratch_path("state")));
    evaluate_outputs(earlier, rows(), outputs[0]);
    evaluate_outputs(resumed, rows(), outputs[1]);
    assert_memory_equal(outputs[1], outputs[0], sizeof outputs[0]);
    engine_destroy(earlier), engine_destroy(resumed);
    close_runtime(runtime);
}

TEST(a_trained_row_is_never_replaced_though_no_config_names_its_token) {
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    for (int i = 0; i < 4; i++) {
        EngineOptions options = options_of(i % 2 ? "gemma2" : "llama-untied", HEAD_TOKENS);
        Engine *original = open_engine(runtime, options);
        options.end_row = (EndRow){true, END_TOKEN, .like = 1};
        assert_false(stop_tokens_hold(&engine_model(original)->config.stops, END_TOKEN));
        Engine *adapted = i / 2 ? adapt_as_peft(runtime, options, (PeftSettings){0}, 0)
                                : adapt(runtime, options, (Lora){RANK, .only = true}, 0);
        float outputs[2][ROWS * LENGTH] = {0};
        evaluate_outputs(original, rows(), outputs[0]);
        evaluate_outputs(adapted, rows(), outputs[1]);
        for (int k = 0; k < ROWS * LENGTH; k++)
            assert_near(outputs[1][k], outputs[0][k], 1e-6);
        assert_int_equal(engine_model(adapted)->end_row == NULL, i / 2);
        engine_destroy(adapted), engine_destroy(original);
    }
    close_runtime(runtime);
}

static void assert_same_outputs(Engine *actual, Engine *expected, double tolerance) {
    float outputs[2][ROWS * LENGTH] = {0};
    evaluate_outputs(actual, rows(), outputs[0]);
    evaluate_outputs(expected, rows(), outputs[1]);
    for (int i = 0; i < ROWS * LENGTH; i++)
        assert_near(outputs[0][i], outputs[1][i], tolerance);
}

/* An actor and a critic go on from an adapter that has an end row, the reference stays at it, and
 * the reward model is another adapter. Merging and adding differ by fp32's rounding. */
static void check_one_base(const char *family, Placement placement) {
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){.swap_folder = scratch_path(".")});
    EngineOptions policy = options_of(family, HEAD_TOKENS), scorer = policy;
    scorer.head = HEAD_SCALAR;
    scorer.initialisation.new_score = NEW_SCORE_RANDOM;
    Engine *judge = adapt_as_peft(runtime, scorer, (PeftSettings){.rank = 2}, 2);
    policy.end_row = (EndRow){true, END_TOKEN, .like = 1};
    Engine *tuned = adapt(runtime, policy, (Lora){RANK, .only = true}, 2);
    policy.end_row.wanted = false;
    policy.adapter = scorer.adapter = save_adapter(tuned);
    policy.keeps_adapter = scorer.keeps_adapter = true;
    Engine *lone_critic = adapt_as_peft(runtime, scorer, (PeftSettings){0}, 2);

    policy.memory.placement = scorer.memory.placement = placement;
    Engine *actor = adapt_as_peft(runtime, policy, (PeftSettings){0}, 0);
    policy.base_owner = scorer.base_owner = actor;
    Engine *reference = open_engine(runtime, policy);
    assert_same_outputs(reference, actor, 0);
    learn(actor);
    apply_update(actor);
    Engine *critic = adapt_as_peft(runtime, scorer, (PeftSettings){0}, 2);
    scorer.adapter = save_adapter(judge);
    Engine *reward = open_engine(runtime, scorer);
    assert_same_outputs(reference, tuned, 1e-5);
    assert_same_outputs(reward, judge, 0);
    assert_same_outputs(critic, lone_critic, 0);

    scorer = (EngineOptions){"model", save(critic), .head = HEAD_SCALAR};
    policy.base_owner = NULL;
    policy.ema_source = actor;
    Engine *merged = open_engine(runtime, scorer), *average = open_engine(runtime, policy);
    assert_same_outputs(merged, critic, 1e-5);
    assert_ok(engine_update_ema(average, 1));
    assert_same_outputs(average, actor, 1e-5);
    Engine *engines[] = {average, merged,      reward, critic, reference,
                         actor,   lone_critic, tuned,  judge,  NULL};
    for (Engine **engine = engines; *engine; engine++)
        engine_destroy(*engine);
    close_runtime(runtime);
}

TEST(four_roles_on_one_base_compute_as_they_would_apart_wherever_it_lives) {
    static const char *const families[] = {"llama3-tied", "neox", "opt-post-norm"};
    for (Tier tier = 0; tier < TIER_COUNT; tier++)
        check_one_base(families[tier], (Placement){tier, .optimizer = tier});
}

static double training_loss(Engine *engine) {
    double loss = 0;
    assert_ok(actor_train_sft(engine, rows(), 1, &loss));
    return loss;
}

static void move_factors(Engine *engine, float *const *gradients, float step) {
    const Model *model = engine_model(engine);
    for (int i = 0; i < model->factor_count; i++) {
        float *values = exported(engine, &model->factors[i], VIEW_MASTERS);
        for (size_t k = 0; k < model->factors[i].extent.count; k++)
            values[k] += step * gradients[i][k];
        assert_ok(tensor_import(&model->factors[i], engine->store, values));
        free(values);
    }
}

/* The masks stay the same until the next update, so the loss has a slope along its gradient. A
 * central difference in fp32 finds that to a few parts in a thousand. */
TEST(under_dropout_the_gradient_is_the_slope_of_the_loss_and_evaluation_drops_nothing) {
    static const char *const families[] = {"opt-post-norm", "qwen3_5"};
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        EngineOptions options = options_of(families[i], HEAD_TOKENS);
        options.memory.recompute = i;
        PeftSettings peft = {.rank = RANK, .alpha = 2, .dropout = 0.4, .modules = all_linear};
        Engine *engine = adapt_as_peft(runtime, options, peft, 2);
        options.adapter = save_adapter(engine);
        options.keeps_adapter = true;
        Engine *steady = adapt_as_peft(runtime, options, (PeftSettings){0}, 0);
        assert_same_outputs(engine, steady, 0);
        assert_below(1e-3, fabs(training_loss(engine) / training_loss(steady) - 1));

        const Model *model = engine_model(engine);
        float **gradients;
        Update update;
        assert_ok(ALLOC(gradients, model->factor_count));
        for (int k = 0; k < model->factor_count; k++)
            gradients[k] = exported(engine, &model->factors[k], VIEW_GRADIENTS);
        assert_ok(engine_measure(engine, &update));
        float step = 2e-3 / update.gradient_norm;
        move_factors(engine, gradients, step);
        double above = training_loss(engine);
        move_factors(engine, gradients, -2 * step);
        double slope = (above - training_loss(engine)) / (2 * step);
        assert_near(slope / pow(update.gradient_norm, 2), 1, 5e-3);
        for (int k = 0; k < model->factor_count; k++)
            free(gradients[k]);
        free(gradients);
        engine_destroy(steady), engine_destroy(engine);
    }
    close_runtime(runtime);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(
            gradients_and_saved_adapters_are_those_of_the_merged_model_with_recomputation_or_without),
        cmocka_unit_test(a_pattern_that_matches_nothing_lists_the_names),
        cmocka_unit_test(
            one_step_moves_the_head_and_the_adapters_at_their_rates_and_the_base_not_at_all),
        cmocka_unit_test(frozen_matrices_have_no_gradient_and_no_moments),
        cmocka_unit_test(
            an_engine_that_borrows_computes_as_the_model_began_and_holds_only_its_score_head),
        cmocka_unit_test(an_average_follows_the_merged_weights),
        cmocka_unit_test(an_adapter_that_is_not_plain_lora_or_does_not_fit_is_refused_by_name),
        cmocka_unit_test(added_rows_start_at_the_mean_of_the_others_and_are_saved),
        cmocka_unit_test(an_update_below_the_step_of_16_bits_survives_merging_and_averaging),
        cmocka_unit_test(the_row_of_a_known_end_is_trained_only_if_it_is_like_another),
        cmocka_unit_test(a_state_without_an_end_row_resumes_as_the_model_that_it_was),
        cmocka_unit_test(a_trained_row_is_never_replaced_though_no_config_names_its_token),
        cmocka_unit_test(four_roles_on_one_base_compute_as_they_would_apart_wherever_it_lives),
        cmocka_unit_test(
            under_dropout_the_gradient_is_the_slope_of_the_loss_and_evaluation_drops_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
