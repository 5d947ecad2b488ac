/* How often offloaded weights are read, and that offloading keeps the engine's other promises. */
#include "actor/actor.h"
#include "tests/support/models.h"

enum { ROWS = 6, PROMPT = 10, ANSWER = 40 };

static Runtime *swap_runtime(void) {
    return open_lazy_runtime((RuntimeOptions){.micro_batch_tokens = 50,
                                              .piece_elements = 200,
                                              .staging_depth = 2,
                                              .swap_folder = scratch_path(".")});
}

static Rollout prompts(void) {
    Rollout rollout;
    assert_ok(rollout_create(&rollout, (RolloutLimits){ROWS, PROMPT, ANSWER}));
    for (int i = 0; i < ROWS; i++) {
        int32_t ids[PROMPT];
        random_ids(ids, PROMPT, i);
        rollout_add(&rollout, (Tokens){ids, PROMPT}, (Str){0}, i);
        rollout.episodes[i].answer_length = ANSWER;
    }
    return rollout;
}

static EngineOptions in_swap(const char *part) {
    return (EngineOptions){.folder = fixture_path("qwen2", part),
                           .head = strcmp(part, "scorer") == 0 ? HEAD_SCALAR : HEAD_TOKENS,
                           .temperature = 1,
                           .calls = {PROMPT + ANSWER, .most_tokens = ROWS * (PROMPT + ANSWER)},
                           .memory.placement = {.weights = TIER_SWAP, TIER_SWAP}};
}

/* The swap's reads so far, in whole models. */
static double models_read(const Runtime *runtime, const Engine *engine) {
    return (double)swap_traffic(runtime->swap).read / engine_needs(engine).store.weight_bytes;
}

TEST(a_frozen_model_is_read_once_for_all_the_micro_batches_of_a_rollout) {
    Runtime *runtime = swap_runtime();
    Engine *scorer = open_engine(runtime, in_swap("scorer"));
    Rollout rollout = prompts();
    float values[ROWS * ANSWER];
    evaluate_outputs(scorer, rollout_sequences(&rollout), values);
    assert_near(models_read(runtime, scorer), 1, 0);
    assert_int_equal(staging_prefetch_misses(runtime->staging), 0);
    rollout_free(&rollout);
    engine_destroy(scorer);
    close_runtime(runtime);
}

/* The exception: logits are whole rows, so the output table is read for each chunk of them. */
TEST(a_frozen_language_model_reads_only_its_output_table_again) {
    Runtime *runtime = swap_runtime();
    Engine *policy = open_engine(runtime, in_swap("policy"));
    Rollout rollout = prompts();
    float logprobs[ROWS * ANSWER];
    evaluate_outputs(policy, rollout_sequences(&rollout), logprobs);
    /* A block of the swap for each of the table's pieces, and one for the final norm. */
    size_t table_bytes = (CEIL_DIV(FIXTURE_VOCABULARY, 200 / 16) + 1) * SWAP_ALIGNMENT;
    assert_in_range(swap_traffic(runtime->swap).read - engine_needs(policy).store.weight_bytes, 0,
                    (ROWS - 1) * table_bytes);
    rollout_free(&rollout);
    engine_destroy(policy);
    close_runtime(runtime);
}

static double read_to_generate(bool streams, Rollout *rollout) {
    Runtime *runtime = swap_runtime();
    EngineOptions options = in_swap("policy");
    options.generation = rollout->limits;
    options.memory.streams_generation = streams;
    Engine *policy = open_engine(runtime, options);
    assert_ok(engine_generate(policy, rollout, (StopTokens){0}, NULL));
    double read = models_read(runtime, policy);
    engine_destroy(policy);
    close_runtime(runtime);
    return read;
}

TEST(an_actor_is_read_once_a_rollout_if_it_fits_and_otherwise_once_a_token) {
    Rollout pinned = prompts(), streamed = prompts();
    assert_near(read_to_generate(false, &pinned), 1, 0);
    assert_near(read_to_generate(true, &streamed), ANSWER + 1, 1); /* and the prompts' two parts */
    for (int i = 0; i < ROWS; i++) {
        assert_memory_equal(pinned.episodes[i].ids, streamed.episodes[i].ids,
                            (PROMPT + ANSWER) * sizeof(int32_t));
        assert_memory_equal(pinned.episodes[i].logprobs, streamed.episodes[i].logprobs,
                            ANSWER * sizeof(float));
    }
    rollout_free(&pinned), rollout_free(&streamed);
}

static void poison(void *context, GroupOutputs reading) {
    (void)context;
    reading.derivatives[0] = NAN;
}

/* Equal shapes, so that no check of sizes could hide a clash. */
TEST(four_equal_models_on_one_swap_allocate_nothing_and_survive_a_skipped_update) {
    enum { MODELS = 4 };
    Runtime *runtime = swap_runtime();
    Rollout rollout = prompts();
    Sequences texts = rollout_sequences(&rollout);
    Engine *swapped[MODELS], *resident[MODELS];
    for (int i = 0; i < MODELS; i++) {
        Training training = training_at(1e-3 * (i + 1));
        EngineOptions options = in_swap("policy");
        options.training = &training;
        swapped[i] = open_engine(runtime, options);
        options.memory = (MemoryOptions){0};
        resident[i] = open_engine(runtime, options);
    }
    uint64_t allocations = memory_allocation_count();
    for (int step = 0; step < 2; step++) {
        assert_ok(engine_train(swapped[step], texts, (Objective){.read = poison}, 1));
        assert_true(isnan(apply_update(swapped[step]).gradient_norm));
        for (int i = 0; i < MODELS; i++) {
            assert_ok(actor_train_sft(swapped[i], texts, 1, &(double){0}));
            assert_ok(actor_train_sft(resident[i], texts, 1, &(double){0}));
        }
        for (int i = 0; i < MODELS; i++)
            assert_near(apply_update(swapped[i]).gradient_norm,
                        apply_update(resident[i]).gradient_norm, 0);
    }
    assert_int_equal(memory_allocation_count(), allocations);
    for (int i = 0; i < MODELS; i++) {
        float *actual = export_all(swapped[i], VIEW_MASTERS),
              *expected = export_all(resident[i], VIEW_MASTERS);
        assert_memory_equal(actual, expected, engine_model(swapped[i])->parameters * sizeof(float));
        free(actual), free(expected);
        engine_destroy(swapped[i]), engine_destroy(resident[i]);
    }
    rollout_free(&rollout);
    close_runtime(runtime);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_frozen_model_is_read_once_for_all_the_micro_batches_of_a_rollout),
        cmocka_unit_test(a_frozen_language_model_reads_only_its_output_table_again),
        cmocka_unit_test(an_actor_is_read_once_a_rollout_if_it_fits_and_otherwise_once_a_token),
        cmocka_unit_test(
            four_equal_models_on_one_swap_allocate_nothing_and_survive_a_skipped_update),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
