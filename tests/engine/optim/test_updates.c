/* Schedules, skipped updates, master weights, and the memory of a step. */
#include "actor/actor.h"
#include "tests/support/models.h"

TEST(schedules_give_upstream_s_rates) {
    assert_near(schedule_rate((Schedule){SCHEDULE_COSINE, 9.65e-6, 0, 7360, WARMUP_LINEAR}, 4),
                9.649992967150629e-06, 1e-20);
    const double expected[SCHEDULE_COUNT][4] = {
        /* after 0, 5, 35 and 200 updates, with a warm-up of 10 in 110 */
        [SCHEDULE_LINEAR] = {0, 0.5, 0.75, 0},
        [SCHEDULE_COSINE] = {0, 0.5, 0.5 + M_SQRT1_2 / 2, 0},
        [SCHEDULE_COSINE_WITH_RESTARTS] = {0, 0.5, 0.5 + M_SQRT1_2 / 2, 0},
        [SCHEDULE_POLYNOMIAL] = {0, 0.5, 0.75 + 0.25e-7, 1e-7},
        [SCHEDULE_CONSTANT] = {1, 1, 1, 1},
        [SCHEDULE_CONSTANT_WITH_WARMUP] = {0, 0.5, 1, 1},
    };
    for (ScheduleKind kind = 0; kind < SCHEDULE_COUNT; kind++)
        for (int i = 0; i < 4; i++)
            assert_near(schedule_rate((Schedule){kind, 1, 10, 110, WARMUP_LINEAR},
                                      (int[]){0, 5, 35, 200}[i]),
                        expected[kind][i], 1e-12);
}

static const int32_t text_ids[] = {5, 9, 2, 33, 14, 8};
static const Sequences text = {&(Sequence){.ids = text_ids, .length = 5}, 1};

static Update step(Engine *engine) {
    double loss;
    assert_ok(actor_train_sft(engine, text, 1, &loss));
    return apply_update(engine);
}

static void poison(void *context, GroupOutputs reading) {
    (void)context;
    reading.derivatives[0] = NAN;
}

static Status poisoned_step(Engine *engine) {
    Update update;
    assert_ok(engine_train(engine, text, (Objective){.read = poison}, 1));
    assert_ok(engine_measure(engine, &update));
    assert_true(isnan(update.gradient_norm));
    return engine_update(engine, update);
}

static void assert_same_state(Engine *a, Engine *b) {
    for (StoreView view = 0; view < VIEW_COUNT; view++) {
        float *first = export_all(a, view), *second = export_all(b, view);
        assert_memory_equal(first, second, engine_model(a)->parameters * sizeof(float));
        free(first), free(second);
    }
}

TEST(a_gradient_that_is_not_finite_is_skipped_and_counted_and_a_run_of_them_stops) {
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    Training training = {.schedule = {SCHEDULE_LINEAR, 1e-2, 0, 4, WARMUP_LINEAR},
                         .weight_decay = 0.1};
    EngineOptions options = {.folder = fixture_path("gpt2", "policy"), .training = &training};
    Engine *clean = open_engine(runtime, options), *struck = open_engine(runtime, options);
    for (int round = 1; round <= 3; round++) {
        step(clean), step(struck);
        assert_ok(poisoned_step(struck));
        assert_int_equal(engine_skipped_updates(struck), round);
        assert_same_state(clean, struck);
    }
    assert_ok(poisoned_step(struck));
    assert_fails(poisoned_step(struck), ERR_NUMERIC, "not finite 3 times in a row");
    engine_destroy(clean), engine_destroy(struck);
    close_runtime(runtime);
}

TEST(steps_too_small_for_sixteen_bits_add_up_in_the_masters) {
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    Training training = training_at(1e-4); /* a gain near 1 has neighbours 4e-3 and 8e-3 away */
    Engine *engine = open_engine(runtime, (EngineOptions){.folder = fixture_path("qwen2", "policy"),
                                                          .type = TYPE_BF16,
                                                          .training = &training});
    const Tensor *gains = model_tensor(engine_model(engine), "model.norm.weight");
    float before[16], masters[16], weights[16];
    int moved = 0;
    assert_ok(engine_export(engine, gains, VIEW_WEIGHTS, before));
    for (int i = 0; i < 60; i++)
        step(engine);
    assert_ok(engine_export(engine, gains, VIEW_MASTERS, masters));
    assert_ok(engine_export(engine, gains, VIEW_WEIGHTS, weights));
    for (int i = 0; i < 16; i++) {
        assert_near(weights[i], masters[i], 0x1p-8 * fabsf(masters[i]));
        moved += weights[i] != before[i];
    }
    assert_below(7, moved);
    engine_destroy(engine);
    close_runtime(runtime);
}

TEST(a_large_vocabulary_needs_no_whole_array_of_logits) {
    scratch_file("wide/config.json",
                 "{\"model_type\": \"llama\", \"vocab_size\": 152000, \"hidden_size\": 8, "
                 "\"intermediate_size\": 8, \"num_hidden_layers\": 2, \"num_attention_heads\": 1}");
    Runtime *runtime;
    assert_ok(runtime_create((RuntimeOptions){.micro_batch_tokens = 8 * 512}, &runtime));
    Training training = training_at(1e-3);
    Engine *engine = open_engine(runtime, (EngineOptions){.folder = scratch_path("wide"),
                                                          .initialisation.random_init = true,
                                                          .calls.longest_group = 512,
                                                          .training = &training});
    assert_below(runtime->reserved.arenas.device, 110 << 20); /* whole, they would take 2.5 GB */
    engine_destroy(engine);
    close_runtime(runtime);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(schedules_give_upstream_s_rates),
        cmocka_unit_test(
            a_gradient_that_is_not_finite_is_skipped_and_counted_and_a_run_of_them_stops),
        cmocka_unit_test(steps_too_small_for_sixteen_bits_add_up_in_the_masters),
        cmocka_unit_test(a_large_vocabulary_needs_no_whole_array_of_logits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
