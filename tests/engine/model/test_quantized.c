/* Models with quantized matrices, in each placement and on emulated CUDA.
 * tests/oracle/check_quantization.py compares their values with bitsandbytes'. */
#include "actor/actor.h"
#include "base/random.h"
#include "tests/engine/device/cuda/emulated.h"

enum { ROWS = 3, PROMPT = 4, ANSWER = 5 };

/* Between them: biases, transposed and interleaved matrices, rows that are not whole blocks,
 * experts, and a fused layer that is used in two parts. */
static const char *const families[] = {
    "\"gpt_neox\", \"intermediate_size\": 24",
    "\"gpt_oss\", \"intermediate_size\": 64, \"head_dim\": 32, \"num_key_value_heads\": 1",
    ("\"qwen3_5_moe_text\", \"moe_intermediate_size\": 64, \"shared_expert_intermediate_size\": 8, "
     "\"full_attention_interval\": 1, \"head_dim\": 32, \"num_key_value_heads\": 1"),
};

static EngineOptions options_for(const char *family, int bits, DataType type) {
    scratch_file("model/config.json",
                 lasting_text("{\"model_type\": %s, \"vocab_size\": %d, \"hidden_size\": 64, "
                              "\"num_hidden_layers\": 2, \"num_attention_heads\": 2, "
                              "\"max_position_embeddings\": 64, \"initializer_range\": 0.1, "
                              "\"num_local_experts\": 3, \"num_experts_per_tok\": 2}",
                              family, FIXTURE_VOCABULARY));
    return (EngineOptions){.folder = scratch_path("model"),
                           .type = type,
                           .bits = bits,
                           .initialisation.random_init = true,
                           .temperature = 1,
                           .calls.longest_group = PROMPT + ANSWER,
                           .generation = {ROWS, PROMPT, ANSWER}};
}

typedef struct {
    float decoded[ROWS][ANSWER], evaluated[ROWS][ANSWER]; /* log-probs, after an update */
    double norm;
    uint64_t weights; /* their hash, as they would be saved */
} Outcome;

static Outcome answer_and_learn(Runtime *runtime, EngineOptions options) {
    Training training = training_at(1e-2);
    training.adapter_rate = 1e-2;
    training.lora = (Lora){2, .only = true};
    options.training = &training;
    Engine *engine = open_engine(runtime, options);
    const Model *model = engine_model(engine);
    assert_below(model->parameters / 2.0, model->quantized_parameters);
    Outcome outcome = {0};
    Rollout rollout;
    assert_ok(rollout_create(&rollout, options.generation));
    for (int i = 0; i < ROWS; i++) {
        int32_t ids[PROMPT];
        random_ids(ids, PROMPT, i);
        rollout_add(&rollout, (Tokens){ids, PROMPT}, (Str){0}, i);
    }

    uint64_t allocations = memory_allocation_count();
    assert_ok(engine_generate(engine, &rollout, (StopTokens){0}, NULL));
    assert_ok(actor_train_sft(engine, rollout_sequences(&rollout), 1, &(double){0}));
    outcome.norm = apply_update(engine).gradient_norm;
    assert_ok(engine_generate(engine, &rollout, (StopTokens){0}, NULL));
    evaluate_outputs(engine, rollout_sequences(&rollout), outcome.evaluated[0]);
    assert_int_equal(memory_allocation_count(), allocations);

    for (int i = 0; i < ROWS; i++)
        memcpy(outcome.decoded[i], rollout.episodes[i].logprobs, sizeof outcome.decoded[i]);
    float *weights = export_all(engine, VIEW_WEIGHTS);
    outcome.weights = random_hash(0, weights, model->parameters * sizeof *weights);
    free(weights);
    rollout_free(&rollout);
    engine_destroy(engine);
    return outcome;
}

static void assert_all_near(const float *actual, const float *expected) {
    for (int i = 0; i < ROWS * ANSWER; i++)
        assert_near(actual[i], expected[i], 1e-4);
}

TEST(every_placement_gives_the_same_bits_and_allocates_nothing) {
    static const MemoryOptions placements[] = {
        {{TIER_SWAP, .optimizer = TIER_SWAP}, .recompute = true, .streams_generation = true},
        {.placement = {TIER_HOST, .optimizer = TIER_HOST}},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(families); i++) {
        /* A tile ends within a block. */
        Runtime *runtime = open_lazy_runtime(
            (RuntimeOptions){.swap_folder = scratch_path("."), .tile_elements = 2048});
        EngineOptions options =
            options_for(families[i / 2], i % 2 ? 8 : 4, i % 3 ? TYPE_BF16 : TYPE_F32);
        Outcome expected = answer_and_learn(runtime, options);
        assert_below(0, expected.norm);
        if (options.type == TYPE_F32)
            assert_all_near(expected.decoded[0], expected.evaluated[0]);
        for (size_t p = 0; p < COUNT_OF(placements); p++) {
            options.memory = placements[p];
            Outcome actual = answer_and_learn(runtime, options);
            assert_memory_equal(&actual, &expected, sizeof expected);
        }
        close_runtime(runtime);
    }
}

TEST(emulated_cuda_agrees_with_the_cpu) {
    emulator_fresh();
    Runtime *cpu = open_lazy_runtime((RuntimeOptions){0});
    Runtime *gpu = open_emulated_runtime((RuntimeOptions){0});
    EngineOptions options = options_for(families[1], 4, TYPE_F32);
    Outcome expected = answer_and_learn(cpu, options), actual = answer_and_learn(gpu, options);
    assert_all_near(actual.decoded[0], expected.decoded[0]);
    assert_all_near(actual.evaluated[0], expected.evaluated[0]);
    assert_near(actual.norm / expected.norm, 1, 1e-4);
    assert_int_equal(actual.weights, expected.weights);
    close_runtime(gpu);
    close_runtime(cpu);
}

/* Its fp32 weights fill more than a panel in each direction. All sums are small integers. */
static void check_panels(Runtime *gpu, MatmulForm form) {
    enum { N = 2 * QUANT_BLOCK, K = 65536 + QUANT_BLOCK, BLOCKS = N * K / QUANT_BLOCK };
    struct {
        ByteBlock b[BLOCKS];
        float a[K], bias[N], out[N];
    } * host, *card;
    Device *device = gpu->device;
    Stream *stream = gpu->streams.compute;
    float actual[N];
    void *memory;
    assert_ok(ALLOC(host, 1));
    assert_ok(device->allocate(device, MEMORY_DEVICE, sizeof *host, &memory));
    card = memory;
    for (size_t i = 0; i < (size_t)N * K; i++) {
        host->b[i / QUANT_BLOCK].scale = 1;
        host->b[i / QUANT_BLOCK].codes[i % QUANT_BLOCK] = (int8_t)random_mix(i);
        host->a[i % K] = (float)(i % K % 3) - 1;
        host->bias[i % N] = host->out[i % N] = (float)(i % N);
    }
    stream_upload(stream, card, host, sizeof *host);
    op_matmul(stream, (MatmulOp){form,
                                 1,
                                 N,
                                 K,
                                 .a = buf_f32(card->a),
                                 {card->b, TYPE_INT8},
                                 buf_f32(card->out),
                                 buf_f32(card->out),
                                 buf_f32(card->bias),
                                 .a_stride = K + 8,
                                 N});
    assert_ok(stream_download(stream, actual, card->out, sizeof actual));
    for (size_t j = 0; j < N; j++) {
        double sum = 2.0 * j;
        for (size_t p = 0; p < K; p++)
            sum += host->a[p] * quantized_element((Buf){host->b, TYPE_INT8},
                                                  form == MATMUL_NT ? j * K + p : p * N + j);
        assert_near(actual[j], sum, 0);
    }
    device->release(device, MEMORY_DEVICE, memory, sizeof *host);
    free(host);
}

TEST(emulated_cuda_unpacks_a_large_matrix_by_panels) {
    if (!long_tests_wanted())
        skip();
    emulator_fresh();
    Runtime *gpu = open_emulated_runtime((RuntimeOptions){0});
    check_panels(gpu, MATMUL_NT);
    check_panels(gpu, MATMUL_NN);
    close_runtime(gpu);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_placement_gives_the_same_bits_and_allocates_nothing),
        cmocka_unit_test(emulated_cuda_agrees_with_the_cpu),
        cmocka_unit_test(emulated_cuda_unpacks_a_large_matrix_by_panels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
