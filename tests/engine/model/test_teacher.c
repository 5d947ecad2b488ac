/* A teacher's distribution within its student's head, in small chunks and pieces, on the devices
 * that delay their ops. */
#include "actor/actor.h"
#include "actor/distill.h"
#include "tests/engine/device/cuda/emulated.h"

enum { TEXTS = 3, LENGTH = 7, FIRST_OUTPUT = 2, OUTPUTS = TEXTS * (LENGTH - FIRST_OUTPUT) };

typedef struct {
    Runtime *runtime;
    Engine *student, *teacher;
} Pair;

static Sequences texts(void) {
    static int32_t ids[TEXTS][LENGTH + 1];
    static Sequence items[TEXTS];
    for (int i = 0; i < TEXTS; i++) {
        random_ids(ids[i], LENGTH + 1, i);
        items[i] = (Sequence){ids[i], LENGTH, .first_output = FIRST_OUTPUT};
    }
    return (Sequences){items, TEXTS};
}

/* Two micro-batches, chunks of three rows, and tables of several pieces. `adapter` is NULL, or the
 * teacher's. */
static Pair open_adapted_pair(Runtime *(*open_runtime)(RuntimeOptions), DataType type, Tier home,
                              const char *adapter) {
    Pair pair = {.runtime = open_runtime((RuntimeOptions){.micro_batch_tokens = 2 * LENGTH,
                                                          .logit_elements = 3 * FIXTURE_VOCABULARY,
                                                          .piece_elements = 256,
                                                          .swap_folder = scratch_path(".")})};
    Training training = training_at(1e-2);
    EngineOptions options = {"model",
                             fixture_path("gemma2", "policy"),
                             .type = type,
                             .adapter = adapter,
                             .keeps_adapter = adapter != NULL,
                             .temperature = 0.5,
                             .calls.longest_group = LENGTH,
                             .memory.placement = {home, .optimizer = home}};
    assert_ok(engine_create(pair.runtime, &options, &pair.teacher));
    options.folder = fixture_path("opt", "policy");
    options.adapter = NULL;
    options.keeps_adapter = false;
    options.training = &training;
    assert_ok(engine_create(pair.runtime, &options, &pair.student));
    engine_set_teacher(pair.student, pair.teacher, OUTPUTS);
    assert_ok(engine_load(pair.teacher));
    assert_ok(engine_load(pair.student));
    return pair;
}

static Pair open_pair(Runtime *(*open_runtime)(RuntimeOptions), DataType type, Tier home) {
    return open_adapted_pair(open_runtime, type, home, NULL);
}

static void close_pair(Pair pair) {
    engine_destroy(pair.student);
    engine_destroy(pair.teacher);
    close_runtime(pair.runtime);
}

/* From the log-probability that each model gives every token in turn. */
static double reverse_kl(Pair pair, Sequence text, int position) {
    double kl = 0;
    int32_t ids[LENGTH + 1];
    memcpy(ids, text.ids, sizeof ids);
    for (int token = 0; token < FIXTURE_VOCABULARY; token++) {
        Sequences one = {&(Sequence){ids, position + 1, .first_output = position}, 1};
        float student, teacher;
        ids[position + 1] = token;
        evaluate_outputs(pair.student, one, &student);
        evaluate_outputs(pair.teacher, one, &teacher);
        kl += exp((double)student) * (student - teacher);
    }
    return kl;
}

static void check_divergence(Pair pair) {
    double sums[TEXTS], loss, total = 0;
    assert_ok(engine_teach(pair.teacher, texts()));
    assert_ok(distill_divergences(pair.student, texts(), REVERSE_KL, sums));
    for (int i = 0; i < TEXTS; i++) {
        double expected = 0;
        for (int position = FIRST_OUTPUT; position < LENGTH; position++)
            expected += reverse_kl(pair, texts().items[i], position);
        assert_near(sums[i], expected, 1e-5 * expected);
        total += expected;
    }
    assert_ok(distill_train(pair.student, texts(), REVERSE_KL, &loss));
    assert_near(loss, total / OUTPUTS, 1e-5 * loss);
}

TEST(the_divergence_is_that_of_the_two_models_log_probabilities) {
    Pair pair = open_pair(open_lazy_runtime, TYPE_F32, TIER_DEVICE);
    check_divergence(pair);
    close_pair(pair);
}

static const char *save_adapter_with_end_row(void) {
    const char *folder = scratch_path("adapter");
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    Training training = training_at(1e-2);
    training.adapter_rate = 5e-2;
    training.lora = (Lora){2, .only = true};
    Engine *engine = open_engine(runtime, (EngineOptions){"model", fixture_path("gemma2", "policy"),
                                                          .training = &training,
                                                          .end_row = {true, 5, .like = 1}});
    assert_ok(actor_train_sft(engine, texts(), 1, &(double){0}));
    apply_update(engine);
    assert_ok(folder_create(folder));
    assert_ok(engine_save_adapter(engine, folder, &(PeftBase){.name = {"base"}}, NULL));
    engine_destroy(engine);
    close_runtime(runtime);
    return folder;
}

TEST(a_teacher_s_adapter_may_have_an_end_row) {
    Pair pair =
        open_adapted_pair(open_lazy_runtime, TYPE_F32, TIER_DEVICE, save_adapter_with_end_row());
    assert_non_null(engine_model(pair.teacher)->end_row);
    check_divergence(pair);
    close_pair(pair);
}

static float *gradient_of(Pair pair) {
    assert_ok(engine_teach(pair.teacher, texts()));
    assert_ok(distill_train(pair.student, texts(), 0.3, &(double){0}));
    return export_all(pair.student, VIEW_GRADIENTS);
}

static void assert_same_in_all_tiers(Runtime *(*open_runtime)(RuntimeOptions), DataType type) {
    float *resident = NULL;
    for (Tier home = 0; home < TIER_COUNT; home++) {
        Pair pair = open_pair(open_runtime, type, home);
        float *gradient = gradient_of(pair);
        assert_int_equal(staging_prefetch_misses(pair.runtime->staging), 0);
        if (resident) {
            assert_memory_equal(gradient, resident,
                                engine_model(pair.student)->parameters * sizeof(float));
            free(gradient);
        } else {
            resident = gradient;
        }
        close_pair(pair);
    }
    free(resident);
}

TEST(placement_changes_no_bit_and_every_fetch_is_foreseen) {
    assert_same_in_all_tiers(open_lazy_runtime, TYPE_F32);
    emulator_fresh();
    assert_same_in_all_tiers(open_emulated_runtime, TYPE_BF16);
}

TEST(the_emulated_gpu_has_the_cpu_s_gradient) {
    emulator_fresh();
    Pair cpu = open_pair(open_lazy_runtime, TYPE_F32, TIER_DEVICE);
    Pair gpu = open_pair(open_emulated_runtime, TYPE_F32, TIER_HOST);
    float *expected = gradient_of(cpu), *actual = gradient_of(gpu);
    assert_same_tensors(engine_model(cpu.student), actual, expected, "gradient");
    free(expected), free(actual);
    close_pair(cpu), close_pair(gpu);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_divergence_is_that_of_the_two_models_log_probabilities),
        cmocka_unit_test(a_teacher_s_adapter_may_have_an_end_row),
        cmocka_unit_test(placement_changes_no_bit_and_every_fetch_is_foreseen),
        cmocka_unit_test(the_emulated_gpu_has_the_cpu_s_gradient),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
