/* Mixtures of experts in each placement and on emulated CUDA, and what they read from the swap.
 * tests/oracle/ compares their numbers with transformers'. */
#include "actor/actor.h"
#include "engine/device/check.h"
#include "tests/engine/device/cuda/emulated.h"

enum { ROWS = 3, PROMPT = 4, ANSWER = 6 };

/* Between them: a dense layer, biases, the clamped activation, a shared expert, and its gate. */
static const char *const families[] = {
    "\"qwen3_moe\", \"moe_intermediate_size\": 8, \"mlp_only_layers\": [1]",
    "\"gpt_oss\", \"swiglu_limit\": 0.8, \"sliding_window\": 3",
    "\"granitemoehybrid\", \"shared_intermediate_size\": 24, \"residual_multiplier\": 0.5, "
    "\"layer_types\": [\"attention\", \"attention\", \"attention\"]",
    "\"qwen3_5_moe_text\", \"moe_intermediate_size\": 8, \"shared_expert_intermediate_size\": 8, "
    "\"full_attention_interval\": 1",
};

static const char *write_config(const char *name, const char *family, int width, int experts) {
    scratch_file(
        lasting_text("%s/config.json", name),
        lasting_text("{\"model_type\": %s, \"vocab_size\": %d, \"hidden_size\": %d, "
                     "\"intermediate_size\": 16, \"num_hidden_layers\": 3, \"head_dim\": 8, "
                     "\"num_attention_heads\": 2, \"num_key_value_heads\": 1, "
                     "\"max_position_embeddings\": 64, \"initializer_range\": 0.3, "
                     "\"num_local_experts\": %d, \"num_experts_per_tok\": 2}",
                     family, FIXTURE_VOCABULARY, width, experts));
    return scratch_path("%s", name);
}

static EngineOptions options_for(const char *folder) {
    return (EngineOptions){.folder = folder,
                           .initialisation.random_init = true,
                           .temperature = 1,
                           .calls.longest_group = PROMPT + ANSWER,
                           .generation = {ROWS, PROMPT, ANSWER}};
}

static Rollout prompts(RolloutLimits limits) {
    Rollout rollout;
    assert_ok(rollout_create(&rollout, limits));
    for (int i = 0; i < limits.episodes; i++) {
        int32_t ids[PROMPT];
        random_ids(ids, PROMPT, i);
        rollout_add(&rollout, (Tokens){ids, limits.prompt_length}, (Str){0}, i);
    }
    return rollout;
}

typedef struct {
    float logprobs[ROWS][ANSWER]; /* of the last answers */
    double norm, aux_loss;        /* of the last update */
} Outcome;

/* Twice, it answers and learns its answers. */
static Outcome answer_and_learn(Runtime *runtime, EngineOptions options, Lora lora) {
    Training training = training_at(1e-2);
    training.adapter_rate = 1e-2;
    training.aux_loss_coef = 0.1;
    training.lora = lora;
    options.training = &training;
    Engine *engine = open_engine(runtime, options);
    Rollout rollout = prompts(options.generation);
    Outcome outcome = {0};
    uint64_t allocations = memory_allocation_count();
    for (int step = 0; step < 2; step++) {
        assert_ok(engine_generate(engine, &rollout, (StopTokens){0}, NULL));
        assert_ok(actor_train_sft(engine, rollout_sequences(&rollout), 1, &(double){0}));
        Update update = apply_update(engine);
        outcome.norm = update.gradient_norm;
        outcome.aux_loss = update.aux_loss;
    }
    assert_int_equal(memory_allocation_count(), allocations);
    assert_below(0, outcome.norm);
    assert_below(0, outcome.aux_loss);
    for (int i = 0; i < ROWS; i++)
        memcpy(outcome.logprobs[i], rollout.episodes[i].logprobs, sizeof outcome.logprobs[i]);
    rollout_free(&rollout);
    engine_destroy(engine);
    return outcome;
}

static RuntimeOptions with_swap(int staging_depth) {
    return (RuntimeOptions){.micro_batch_tokens = 2 * (PROMPT + ANSWER),
                            .staging_depth = staging_depth,
                            .swap_folder = scratch_path(".")};
}

static const Lora loras[] = {{0}, {2, .only = true}, {2, .modules = "down_proj"}};

TEST(every_placement_gives_the_same_bits_and_allocates_nothing) {
    static const MemoryOptions placements[] = {
        {{TIER_SWAP, .optimizer = TIER_SWAP}, .recompute = true, .streams_generation = true},
        {{TIER_HOST, .optimizer = TIER_DEVICE}, .streams_generation = true},
        {.placement = {TIER_HOST, .optimizer = TIER_HOST}},
    };
    for (size_t i = 0; i < COUNT_OF(families) * COUNT_OF(loras); i++) {
        size_t family = i / COUNT_OF(loras);
        Runtime *runtime = open_lazy_runtime(with_swap(1 + (int)(i + family) % DEEPEST_STAGING));
        EngineOptions options = options_for(write_config("placed", families[family], 16, 9));
        options.type = i % 2 ? TYPE_BF16 : TYPE_F32;
        Outcome expected = answer_and_learn(runtime, options, loras[i % COUNT_OF(loras)]);
        for (size_t p = 0; p < COUNT_OF(placements); p++) {
            options.memory = placements[p];
            Outcome actual = answer_and_learn(runtime, options, loras[i % COUNT_OF(loras)]);
            assert_memory_equal(&actual, &expected, sizeof expected);
        }
        assert_int_equal(staging_prefetch_misses(runtime->staging), 0);
        close_runtime(runtime);
    }
}

/* The second answers come after an update, so they test every gradient and the adapters too. */
TEST(emulated_cuda_follows_the_cpu_and_replays_each_token) {
    EmulatorControl *emulator = emulator_fresh();
    Runtime *cpu = open_lazy_runtime(with_swap(0)), *gpu = open_emulated_runtime(with_swap(0));
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        EngineOptions options = options_for(write_config("emulated", families[i], 16, 4));
        Outcome expected = answer_and_learn(cpu, options, loras[i % 2]);
        emulator->reset();
        Outcome actual = answer_and_learn(gpu, options, loras[i % 2]);
        assert_int_equal(emulator->counters.graph_launches, 2 * (ANSWER - 1));
        assert_near(actual.norm / expected.norm, 1, 1e-4);
        assert_near(actual.aux_loss, expected.aux_loss, 1e-4);
        for (int k = 0; k < ROWS * ANSWER; k++)
            assert_near(actual.logprobs[k / ANSWER][k % ANSWER],
                        expected.logprobs[k / ANSWER][k % ANSWER], 1e-4);
    }
    assert_ok(device_check_fallbacks(gpu->device));
    close_runtime(cpu), close_runtime(gpu);
}

TEST(on_emulated_cuda_streamed_experts_give_the_bits_of_resident_ones) {
    emulator_fresh();
    Runtime *gpu = open_emulated_runtime(with_swap(0));
    EngineOptions options = options_for(write_config("streamed", families[1], 16, 4));
    options.type = TYPE_BF16;
    Outcome resident = answer_and_learn(gpu, options, loras[0]);
    options.memory =
        (MemoryOptions){{TIER_HOST, .optimizer = TIER_HOST}, true, .streams_generation = true};
    Outcome streamed = answer_and_learn(gpu, options, loras[0]);
    assert_memory_equal(&streamed, &resident, sizeof resident);
    close_runtime(gpu);
}

#define LARGE_EXPERTS "\"qwen3_moe\", \"moe_intermediate_size\": 48"

/* Those that one token uses. */
static size_t active_parameters(const Model *model) {
    size_t count = 0;
    for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++)
        count += t->stacking.expert < 2 ? t->extent.count : 0;
    return count;
}

/* With a prompt of one token, all passes decode. The staging keeps next to nothing between them. */
TEST(a_decoded_token_reads_little_more_than_its_active_weights) {
    enum { TOKENS = 12 };
    for (int depth = 1; depth <= DEEPEST_STAGING; depth++) {
        Runtime *runtime = open_lazy_runtime(with_swap(depth));
        EngineOptions options = options_for(write_config("large", LARGE_EXPERTS, 128, 16));
        options.generation = (RolloutLimits){1, 1, TOKENS};
        options.memory =
            (MemoryOptions){.placement.weights = TIER_SWAP, .streams_generation = true};
        Engine *engine = open_engine(runtime, options);
        Rollout rollout = prompts(options.generation);
        assert_ok(engine_generate(engine, &rollout, (StopTokens){0}, NULL));
        double read = (double)swap_traffic(runtime->swap).read / TOKENS / sizeof(float);
        double active = active_parameters(engine_model(engine));
        print_message("depth %d: %.2f of the active weights\n", depth, read / active);
        assert_below(5 * active, engine_model(engine)->parameters);
        assert_below(read, 1.3 * active);
        assert_below(0.5 * active, read);
        rollout_free(&rollout);
        engine_destroy(engine);
        close_runtime(runtime);
    }
}

/* One token, so each of the three layers uses two experts, forward and backward. */
TEST(training_reads_no_expert_without_tokens_and_leaves_its_gradient_zero) {
    Runtime *runtime = open_lazy_runtime(with_swap(1));
    Training training = training_at(1e-2);
    EngineOptions options = options_for(write_config("large", LARGE_EXPERTS, 128, 16));
    options.training = &training;
    options.memory.placement = (Placement){TIER_SWAP, .optimizer = TIER_SWAP};
    Engine *engine = open_engine(runtime, options);
    const Model *model = engine_model(engine);
    Sequence text = {.ids = (const int32_t[]){3, 5}, .length = 1};
    assert_ok(actor_train_sft(engine, (Sequences){&text, 1}, 1, &(double){0}));
    assert_below(swap_traffic(runtime->swap).read,
                 2 * 1.3 * sizeof(float) * active_parameters(model));

    float *gradients = export_all(engine, VIEW_GRADIENTS), *next = gradients;
    int touched = 0;
    for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++) {
        bool nonzero = false;
        for (size_t i = 0; i < t->extent.count; i++)
            nonzero |= *next++ != 0;
        touched += t->stacking.experts && nonzero;
    }
    assert_int_equal(touched, 3 * 2 * 2);
    free(gradients);
    engine_destroy(engine);
    close_runtime(runtime);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_placement_gives_the_same_bits_and_allocates_nothing),
        cmocka_unit_test(emulated_cuda_follows_the_cpu_and_replays_each_token),
        cmocka_unit_test(on_emulated_cuda_streamed_experts_give_the_bits_of_resident_ones),
        cmocka_unit_test(a_decoded_token_reads_little_more_than_its_active_weights),
        cmocka_unit_test(training_reads_no_expert_without_tokens_and_leaves_its_gradient_zero),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
