/* Engines on emulated CUDA: their numbers beside the CPU's, and what crosses the bus. */
#include "actor/actor.h"
#include "tests/engine/device/cuda/emulated.h"

enum { ROWS = 4, PROMPT = 6, ANSWER = 40 };
static const RolloutLimits limits = {ROWS, PROMPT, ANSWER};

/* Two and two are equal, and form a group. */
static Rollout texts(int answer_length) {
    Rollout rollout;
    assert_ok(rollout_create(&rollout, limits));
    for (int i = 0; i < ROWS; i++) {
        int32_t ids[PROMPT];
        random_ids(ids, PROMPT, i / 2);
        rollout_add(&rollout, (Tokens){ids, PROMPT - i / 2}, (Str){0}, i);
        Episode *episode = &rollout.episodes[i];
        random_ids(episode->ids + episode->prompt_length, answer_length, ROWS + i);
        episode->answer_length = answer_length;
    }
    return rollout;
}

static void pull_down(void *context, GroupOutputs reading) {
    (void)context;
    reading.derivatives[0] = reading.derivatives[3] = 1.0f / 64;
}

typedef struct {
    float *values;
    size_t count;
    Engine *engine;
} Gradient;

static Gradient gradient_on(Runtime *runtime, const char *family, HeadKind head, DataType type) {
    Training training = training_at(1e-3);
    Rollout rollout = texts(9);
    static OptimizerRule rule = DEFAULT_OPTIMIZER_RULE;
    rule.loss_scale.first = 16384; /* at the default, a gradient above 1 overflows in fp16 */
    training.rule = &rule;
    training.dropout = head == HEAD_TOKENS ? 0.1 : 0;
    Engine *engine = open_engine(
        runtime,
        (EngineOptions){.folder = fixture_path(family, head == HEAD_TOKENS ? "policy" : "scorer"),
                        .head = head,
                        .type = type,
                        .temperature = 1,
                        .training = &training});
    Sequences rows = rollout_sequences(&rollout);
    rollout.sequences[1].joins_previous = rollout.sequences[3].joins_previous = true;
    Update update;
    /* In fp16 the first loss scale may overflow. Skipping an update would change the dropout. */
    for (int halvings = 0;; halvings++) {
        assert_ok(head == HEAD_TOKENS
                      ? actor_train_sft(engine, rows, 1, &(double){0})
                      : engine_train(engine, rows, (Objective){.read = pull_down}, 1));
        assert_ok(engine_measure(engine, &update));
        if (isfinite(update.gradient_norm) || type != TYPE_F16 || halvings == 4)
            break;
        engine_drop_gradient(engine);
        engine_progress(engine)->loss_scale.factor /= 2;
    }
    Gradient gradient = {export_all(engine, VIEW_GRADIENTS), engine_model(engine)->parameters,
                         engine};
    for (size_t i = 0; i < gradient.count; i++)
        gradient.values[i] /= update.loss_scale;
    rollout_free(&rollout);
    return gradient;
}

static double relative_error(Gradient actual, Gradient expected) {
    double error = 0, size = 0;
    for (size_t i = 0; i < expected.count; i++) {
        error += pow(actual.values[i] - expected.values[i], 2);
        size += pow(expected.values[i], 2);
    }
    return sqrt(error / size);
}

/* The CPU has the same rounded weights, and fp32 activations. In 16 bits, a gradient has passed
 * some fifty roundings of 2^-9 or 2^-12; the bounds are 32 of them. */
TEST(every_family_s_gradients_match_the_cpu_s_in_every_type) {
    static const double bounds[TYPE_COUNT] = {[TYPE_BF16] = 0x1p-4, [TYPE_F16] = 0x1p-7};
    RuntimeOptions small = {.logit_elements = 20 * FIXTURE_VOCABULARY, .piece_elements = 200};
    emulator_fresh();
    Runtime *gpu = open_emulated_runtime(small), *cpu = open_lazy_runtime(small);
    double worst[TYPE_COUNT] = {0};
    for (int i = 0; i < FIXTURE_FAMILIES * 2 * TYPE_COUNT; i++) {
        const char *family = fixture_families[i / 2 / TYPE_COUNT];
        DataType type = i / 2 % TYPE_COUNT;
        Gradient actual = gradient_on(gpu, family, i % 2, type);
        Gradient expected = gradient_on(cpu, family, i % 2, type);
        double error = relative_error(actual, expected);
        if (type == TYPE_F32)
            assert_same_tensors(engine_model(actual.engine), actual.values, expected.values,
                                family);
        else if (!(error < bounds[type]))
            FAIL_TEST("%s in %s is off by %g", family, type_names[type], error);
        worst[type] = fmax(worst[type], error);
        free(actual.values), free(expected.values);
        engine_destroy(actual.engine), engine_destroy(expected.engine);
    }
    print_message("largest errors: %.1e, %.1e, %.1e\n", worst[0], worst[1], worst[2]);
    close_runtime(gpu), close_runtime(cpu);
}

static Rollout answers_on(Runtime *runtime, StopTokens stops, EmulatorControl *emulator) {
    Engine *engine =
        open_engine(runtime, (EngineOptions){.folder = fixture_path("mistral", "policy"),
                                             .temperature = 1,
                                             .generation = limits});
    Rollout rollout = texts(0);
    emulator->reset();
    assert_ok(engine_generate(engine, &rollout, stops, NULL));
    EmulatorCounters counters = emulator->counters;
    engine_destroy(engine);
    close_runtime(runtime);
    emulator->counters = counters;
    return rollout;
}

TEST(decoding_replays_a_graph_and_gives_the_cpu_s_answers) {
    EmulatorControl *emulator = emulator_fresh();
    const StopTokens cases[] = {{3, {4, 11, 30}}, {0}};
    for (size_t c = 0; c < COUNT_OF(cases); c++) {
        Rollout expected = answers_on(open_lazy_runtime((RuntimeOptions){0}), cases[c], emulator);
        Rollout actual = answers_on(open_emulated_runtime((RuntimeOptions){0}), cases[c], emulator);
        for (int i = 0; i < ROWS; i++) {
            const Episode *a = &actual.episodes[i], *e = &expected.episodes[i];
            assert_int_equal(a->answer_length, e->answer_length);
            assert_int_equal(a->stopped, e->stopped);
            for (int k = 0; k < e->answer_length; k++) {
                assert_int_equal(episode_answer(a).ids[k], episode_answer(e).ids[k]);
                assert_near(a->logprobs[k], e->logprobs[k], 2e-5);
            }
        }
        rollout_free(&actual), rollout_free(&expected);
    }
    assert_int_equal(emulator->counters.graph_launches, ANSWER - 1);
    assert_in_range(emulator->counters.host_waits, 1, CEIL_DIV(ANSWER, 16) + 2);
    assert_int_equal(emulator->counters.pageable_copies, 0);
}

static EmulatorCounters cost_of_answers(int length) {
    EmulatorControl *emulator = emulator_fresh();
    Runtime *runtime = open_emulated_runtime((RuntimeOptions){0});
    Engine *engine = open_engine(runtime, (EngineOptions){.folder = fixture_path("qwen3", "policy"),
                                                          .type = TYPE_BF16,
                                                          .temperature = 1,
                                                          .generation = {ROWS, PROMPT, length}});
    Rollout rollout = texts(0);
    assert_ok(runtime_finish(runtime));
    emulator->reset();
    assert_ok(engine_generate(engine, &rollout, (StopTokens){0}, NULL));
    EmulatorCounters counters = emulator->counters;
    rollout_free(&rollout);
    engine_destroy(engine);
    close_runtime(runtime);
    return counters;
}

/* The longer answers go on into a second page. */
TEST(a_further_token_costs_one_graph_launch_and_nothing_else) {
    enum { MORE = KV_PAGE };
    EmulatorCounters few = cost_of_answers(3), many = cost_of_answers(3 + MORE);
    assert_int_equal(many.graph_launches, few.graph_launches + MORE);
    assert_int_equal(many.kernel_launches, few.kernel_launches);
    assert_below(few.kernels_run, many.kernels_run);
    assert_int_equal(many.host_waits, few.host_waits + 1);
    assert_int_equal(many.bytes_to_device, few.bytes_to_device + ROWS * sizeof(int32_t));
}

static Engine *trainee(Runtime *runtime, DataType type, Placement placement) {
    Training training = training_at(1e-3);
    return open_engine(runtime, (EngineOptions){.folder = fixture_path("gpt2", "policy"),
                                                .type = type,
                                                .temperature = 1,
                                                .training = &training,
                                                .memory.placement = placement});
}

/* Four micro-batches, several chunks of logits in each, and a tied table. */
TEST(gradients_cross_the_bus_once_in_an_update) {
    EmulatorControl *emulator = emulator_fresh();
    Runtime *runtime = open_emulated_runtime(
        (RuntimeOptions){.micro_batch_tokens = 20, .logit_elements = 5 * FIXTURE_VOCABULARY});
    Engine *engine =
        trainee(runtime, TYPE_BF16, (Placement){TIER_DEVICE, TIER_HOST, .gradients_stay = true});
    Rollout rollout = texts(12);
    const Model *model = engine_model(engine);
    size_t elements = 0, small_change = 8192; /* batches, outputs and derivatives */
    for (int i = 0; i < model->segment_count; i++)
        elements += model->segments[i].size;
    assert_ok(runtime_finish(runtime));
    emulator->reset();
    assert_ok(actor_train_sft(engine, rollout_sequences(&rollout), 1, &(double){0}));
    apply_update(engine);
    assert_ok(runtime_finish(runtime));
    assert_in_range(emulator->counters.bytes_to_host, 4 * elements, 4 * elements + small_change);
    assert_in_range(emulator->counters.bytes_to_device, 2 * elements, 2 * elements + small_change);
    assert_below(small_change, 2 * elements);
    rollout_free(&rollout);
    engine_destroy(engine);
    close_runtime(runtime);
}

static struct {
    const EmulatorControl *emulator;
    void (*adam)(Stream *, const AdamOp *);
    int tiles, overlapped;
} watcher;

static void watched_adam(Stream *stream, const AdamOp *op) {
    watcher.tiles++;
    watcher.overlapped +=
        watcher.emulator->counters.kernels_run < watcher.emulator->counters.kernel_launches;
    watcher.adam(stream, op);
}

TEST(one_model_s_cpu_adam_runs_while_the_other_s_kernels_are_queued) {
    watcher.emulator = emulator_fresh();
    Runtime *runtime = open_emulated_runtime((RuntimeOptions){0});
    Placement offloaded = {TIER_DEVICE, TIER_HOST, .gradients_stay = true};
    Engine *first = trainee(runtime, TYPE_BF16, offloaded);
    Engine *second = trainee(runtime, TYPE_BF16, offloaded);
    Rollout rollout = texts(12);
    watcher.adam = runtime->host->ops.adam;
    runtime->host->ops.adam = watched_adam;
    assert_ok(actor_train_sft(first, rollout_sequences(&rollout), 1, &(double){0}));
    apply_update(first);
    assert_int_equal(watcher.tiles, 0);
    assert_ok(actor_train_sft(second, rollout_sequences(&rollout), 1, &(double){0}));
    assert_below(0, watcher.overlapped);

    apply_update(second);
    float *a = export_all(first, VIEW_WEIGHTS), *b = export_all(second, VIEW_WEIGHTS);
    assert_memory_equal(a, b, engine_model(first)->parameters * sizeof(float));
    free(a), free(b);
    rollout_free(&rollout);
    engine_destroy(first), engine_destroy(second);
    close_runtime(runtime);
}

/* What the card holds for the model, apart from the activations that all models share. */
static double units_on_device(Tier home) {
    EmulatorControl *emulator = emulator_fresh();
    Runtime *runtime = open_emulated_runtime((RuntimeOptions){0});
    scratch_file("deep/config.json", "{\"model_type\": \"opt\", \"vocab_size\": 37, "
                                     "\"hidden_size\": 32, \"ffn_dim\": 128, "
                                     "\"num_hidden_layers\": 8, \"num_attention_heads\": 2, "
                                     "\"max_position_embeddings\": 64}");
    uint64_t before = emulator->live.device_bytes;
    Engine *engine = open_engine(runtime, (EngineOptions){.folder = scratch_path("deep"),
                                                          .head = HEAD_SCALAR,
                                                          .type = TYPE_BF16,
                                                          .initialisation.random_init = true,
                                                          .memory.placement.weights = home});
    Rollout rollout = texts(2);
    float scores[ROWS * 2];
    evaluate_outputs(engine, rollout_sequences(&rollout), scores);
    const Model *model = engine_model(engine);
    size_t unit = CEIL_DIV(2 * model->segments[model->blocks->segment].size, 4096) * 4096;
    size_t held = emulator->counters.peak_device_bytes - before - runtime->reserved.arenas.device;
    rollout_free(&rollout);
    engine_destroy(engine);
    close_runtime(runtime);
    return (double)(held - held % 4096) / unit; /* the rest is eight bytes for each piece */
}

TEST(an_offloaded_reward_model_holds_two_units_on_the_device) {
    assert_below(8, units_on_device(TIER_DEVICE));
    assert_near(units_on_device(TIER_HOST), 2, 0);
}

static void pull_by(void *slope, GroupOutputs reading) {
    reading.derivatives[0] = *(float *)slope;
}

static Update pull(Engine *engine, float slope) {
    Rollout rollout = texts(1);
    rollout.count = 1;
    assert_ok(
        engine_train(engine, rollout_sequences(&rollout), (Objective){pull_by, &slope, 0}, 1));
    rollout_free(&rollout);
    return apply_update(engine);
}

TEST(the_loss_scale_halves_on_overflow_and_doubles_after_a_hundred_clean_updates) {
    emulator_fresh();
    Runtime *runtime = open_emulated_runtime((RuntimeOptions){0});
    Engine *engine = trainee(runtime, TYPE_F16, (Placement){0});
    float *before = export_all(engine, VIEW_MASTERS);
    double scale = 65536;
    for (int i = 0; i < 5; i++, scale /= 2) { /* more than a run without scaling survives */
        Update update = pull(engine, 1000);
        assert_false(isfinite(update.gradient_norm));
        assert_near(update.loss_scale, scale, 0);
    }
    float *after = export_all(engine, VIEW_MASTERS);
    assert_memory_equal(before, after, engine_model(engine)->parameters * sizeof(float));
    for (int i = 0; i < 100; i++)
        assert_near(pull(engine, 1e-3f).loss_scale, scale, 0);
    assert_near(pull(engine, 1e-3f).loss_scale, 2 * scale, 0);
    assert_int_equal(engine_skipped_updates(engine), 5);
    free(before), free(after);
    engine_destroy(engine);
    close_runtime(runtime);
}

/* 1e-8 is below fp16's smallest number. Adam's first moment shows the gradient that it was given.
 */
TEST(scaling_keeps_a_gradient_that_fp16_would_lose) {
    emulator_fresh();
    Runtime *runtime = open_emulated_runtime((RuntimeOptions){0});
    Gradient moments[2];
    double norms[2];
    for (int i = 0; i < 2; i++) {
        Engine *engine = trainee(runtime, i ? TYPE_F16 : TYPE_F32, (Placement){0});
        norms[i] = pull(engine, 1e-8f).gradient_norm;
        moments[i] = (Gradient){export_all(engine, VIEW_FIRST_MOMENTS),
                                .count = engine_model(engine)->parameters};
        engine_destroy(engine);
    }
    assert_near(norms[1] / norms[0], 1, 0.02);
    assert_below(relative_error(moments[1], moments[0]), 0.02);
    free(moments[0].values), free(moments[1].values);
    close_runtime(runtime);
}

TEST(a_kernel_that_fails_is_reported_at_the_next_wait) {
    EmulatorControl *emulator = emulator_fresh();
    Runtime *runtime = open_emulated_runtime((RuntimeOptions){0});
    Engine *engine =
        trainee(runtime, TYPE_BF16, (Placement){TIER_HOST, TIER_HOST, .gradients_stay = false});
    Rollout rollout = texts(12);
    Update update;
    emulator->settings.quiet = true;
    emulator->settings.failing_kernel = emulator->counters.kernels_run + 5;
    assert_fails(actor_train_sft(engine, rollout_sequences(&rollout), 1, &(double){0}), ERR_SYSTEM,
                 "the GPU failed");
    assert_fails(engine_measure(engine, &update), ERR_SYSTEM, "the GPU failed");
    rollout_free(&rollout);
    engine_destroy(engine);
    close_runtime(runtime);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_family_s_gradients_match_the_cpu_s_in_every_type),
        cmocka_unit_test(decoding_replays_a_graph_and_gives_the_cpu_s_answers),
        cmocka_unit_test(a_further_token_costs_one_graph_launch_and_nothing_else),
        cmocka_unit_test(gradients_cross_the_bus_once_in_an_update),
        cmocka_unit_test(one_model_s_cpu_adam_runs_while_the_other_s_kernels_are_queued),
        cmocka_unit_test(an_offloaded_reward_model_holds_two_units_on_the_device),
        cmocka_unit_test(
            the_loss_scale_halves_on_overflow_and_doubles_after_a_hundred_clean_updates),
        cmocka_unit_test(scaling_keeps_a_gradient_that_fp16_would_lose),
        cmocka_unit_test(a_kernel_that_fails_is_reported_at_the_next_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
