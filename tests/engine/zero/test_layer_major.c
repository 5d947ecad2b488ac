/* Micro-batches that go through an offloaded model together: they give the bits of those that go
 * through a resident one in turn, and the swap's traffic does not grow with their number. */
#include "actor/actor.h"
#include "base/interrupt.h"
#include "base/random.h"
#include "tests/engine/device/cuda/emulated.h"

enum { ROWS = 8, LONGEST = 8 };

#define MIXTURE "\"num_local_experts\": 6, \"num_experts_per_tok\": 2, \"moe_intermediate_size\": 8"

/* What the fixtures lack: lent keys and values with inputs for each layer, a short convolution,
 * and mixtures with and without a tied head. */
static const char *const configs[] = {
    "\"gemma4_text\", \"num_kv_shared_layers\": 2, \"hidden_size_per_layer_input\": 4, "
    "\"vocab_size_per_layer_input\": 37, \"global_head_dim\": 8, \"sliding_window\": 3, "
    "\"layer_types\": [\"sliding_attention\", \"full_attention\", \"sliding_attention\", "
    "\"full_attention\"]",
    "\"lfm2\", \"block_auto_adjust_ff_dim\": false, "
    "\"layer_types\": [\"conv\", \"full_attention\", \"conv\", \"conv\"]",
    "\"qwen3_moe\", \"mlp_only_layers\": [1], \"tie_word_embeddings\": true, " MIXTURE,
    "\"qwen3_5_moe_text\", \"shared_expert_intermediate_size\": 8, "
    "\"full_attention_interval\": 1, " MIXTURE,
};

enum { MODELS = FIXTURE_FAMILIES + COUNT_OF(configs) };

static EngineOptions written_model(const char *family, int width, int vocabulary) {
    scratch_file("written/config.json",
                 lasting_text("{\"model_type\": %s, \"vocab_size\": %d, \"hidden_size\": %d, "
                              "\"intermediate_size\": %d, \"num_hidden_layers\": 4, "
                              "\"head_dim\": 8, \"num_attention_heads\": 2, "
                              "\"num_key_value_heads\": 1, \"max_position_embeddings\": 64, "
                              "\"initializer_range\": 0.3}",
                              family, vocabulary, width, 2 * width));
    return (EngineOptions){.folder = scratch_path("written"), .initialisation.random_init = true};
}

static EngineOptions model_at(size_t index) {
    if (index >= FIXTURE_FAMILIES)
        return written_model(configs[index - FIXTURE_FAMILIES], 16, FIXTURE_VOCABULARY);
    return (EngineOptions){.folder = fixture_path(fixture_families[index], "policy")};
}

/* A row to a micro-batch, three chunks of logits, and several pieces of a table. */
static RuntimeOptions small_passes(int staging_depth, int vocabulary) {
    return (RuntimeOptions){.micro_batch_tokens = LONGEST,
                            .logit_elements = (size_t)3 * vocabulary,
                            .piece_elements = (size_t)8 * vocabulary,
                            .staging_depth = staging_depth,
                            .swap_folder = scratch_path(".")};
}

/* Unless they are `full`, they differ in length, and some have outputs only near their end. */
static Sequences texts(int count, bool full) {
    static int32_t ids[ROWS][LONGEST + 1];
    static Sequence rows[ROWS];
    for (int i = 0; i < count; i++) {
        random_ids(ids[i], LONGEST + 1, i);
        rows[i] = (Sequence){ids[i], full ? LONGEST : LONGEST - i % 4, full ? 0 : i % 3, .key = i};
    }
    return (Sequences){rows, count};
}

static Engine *open_for(Runtime *runtime, EngineOptions options, const Training *training,
                        int rows) {
    options.training = training;
    options.temperature = 1;
    options.calls = (CallSizes){LONGEST, .most_tokens = (int64_t)rows * LONGEST};
    return open_engine(runtime, options);
}

/* A loss whose derivatives wait for the outputs, so that the head's passes do not fuse. */
static void pull_to_zero(void *digest, GroupOutputs group) {
    *(uint64_t *)digest = random_hash(*(uint64_t *)digest, group.outputs, sizeof(float));
    group.derivatives[0] = group.outputs[0];
    group.derivatives[2] = -0.5f;
}

/* Of all that two updates give: one of two losses, and one of the first alone. */
static uint64_t digest_of_training(Engine *engine) {
    uint64_t digest = 0, allocations = memory_allocation_count();
    for (int step = 0; step < 2; step++) {
        assert_ok(
            engine_train(engine, texts(ROWS, false), (Objective){pull_to_zero, &digest, 0}, 1));
        double figures[3] = {0};
        if (step == 0)
            assert_ok(actor_train_sft(engine, texts(ROWS - 1, false), 0.5, figures));
        Update update = apply_update(engine);
        assert_below(0, update.gradient_norm);
        figures[1] = update.gradient_norm;
        figures[2] = update.aux_loss;
        digest = random_hash(digest, figures, sizeof figures);
    }
    assert_ok(engine_evaluate(engine, texts(ROWS, false), (Objective){pull_to_zero, &digest, 0}));
    assert_int_equal(memory_allocation_count(), allocations);
    float *masters = export_all(engine, VIEW_MASTERS);
    digest = random_hash(digest, masters, engine_model(engine)->parameters * sizeof *masters);
    free(masters);
    return digest;
}

static const MemoryOptions placements[] = {
    {{TIER_SWAP, .optimizer = TIER_SWAP}, .layer_major.fills_budget = true},
    {{TIER_HOST, .optimizer = TIER_HOST}, .layer_major.room_halvings = 1},
    {{TIER_SWAP, .optimizer = TIER_HOST}, true, .layer_major = {ROOM_HALVINGS, .swaps = true}},
    {{TIER_HOST, .optimizer = TIER_SWAP}, .layer_major = {1, true, 1, .rereads = true}},
};

/* Gives how many of the placements had activations leave the device. */
static int compare_placements(Runtime *(*open)(RuntimeOptions), size_t index, int variant,
                              size_t first_placement, size_t count) {
    static const Lora loras[] = {{0}, {2, .only = true}, {0}, {2, .modules = "1."}};
    Training training = training_at(1e-2);
    training.adapter_rate = 1e-2;
    training.aux_loss_coef = variant % 3 == 1 ? 0 : 0.1;
    training.dropout = variant % 3 == 2 ? 0.2 : 0;
    training.lora = loras[variant % 4];
    EngineOptions options = model_at(index);
    options.type = variant % 2 ? TYPE_BF16 : TYPE_F32;
    Runtime *runtime = open(small_passes(1 + variant % DEEPEST_STAGING, FIXTURE_VOCABULARY));
    Engine *engine = open_for(runtime, options, &training, ROWS);
    assert_int_equal(engine_needs(engine).train_together, 1);
    uint64_t expected = digest_of_training(engine);
    engine_destroy(engine);
    close_runtime(runtime);

    int overflowed = 0;
    for (size_t p = first_placement; p < first_placement + count; p++) {
        options.memory = placements[p];
        runtime = open(small_passes(1 + (variant + (int)p) % DEEPEST_STAGING, FIXTURE_VOCABULARY));
        engine = open_for(runtime, options, &training, ROWS);
        EngineNeeds needs = engine_needs(engine);
        if (p < 3)
            assert_below(1, needs.train_together);
        overflowed += needs.store.staging.slot_bytes[POOL_ACTIVATIONS] > 0;
        if (digest_of_training(engine) != expected)
            FAIL_TEST("model %zu, variant %d differs in placement %zu", index, variant, p);
        assert_int_equal(staging_prefetch_misses(runtime->staging), 0);
        engine_destroy(engine);
        close_runtime(runtime);
    }
    return overflowed;
}

TEST(every_family_gives_the_bits_of_resident_training) {
    int runs = 0, overflowed = 0;
    for (size_t model = 0; model < MODELS; model++) {
        int variants = long_tests_wanted() ? 12 : model < FIXTURE_FAMILIES ? 1 : 2;
        for (int i = 0; i < variants; i++, runs++)
            overflowed += compare_placements(open_lazy_runtime, model, (int)model + i, 0,
                                             COUNT_OF(placements));
    }
    assert_below(1.5 * runs, overflowed);
}

TEST(so_does_emulated_cuda_under_each_schedule) {
    for (EmulatorSchedule schedule = 0; schedule < EMULATOR_SCHEDULE_COUNT; schedule++) {
        emulator_fresh()->settings.schedule = schedule;
        assert_int_equal(compare_placements(open_emulated_runtime, schedule % 2 ? 4 : MODELS - 2, 0,
                                            1 + schedule % 2, 1),
                         1);
    }
}

static void interrupt(void *context, GroupOutputs group) {
    pull_to_zero(context, group);
    interrupt_at(0);
}

TEST(a_set_is_abandoned_between_two_heads_and_leaves_the_engine_usable) {
    Runtime *runtime = open_lazy_runtime(small_passes(DEEPEST_STAGING, FIXTURE_VOCABULARY));
    Training training = training_at(1e-2);
    EngineOptions options = model_at(MODELS - 2);
    Engine *resident = open_for(runtime, options, &training, ROWS);
    options.memory = placements[2];
    Engine *offloaded = open_for(runtime, options, &training, ROWS);
    runtime->may_give_up = true;
    assert_fails(
        engine_train(offloaded, texts(ROWS, false), (Objective){interrupt, &(uint64_t){0}, 0}, 1),
        ERR_STOPPED, "interrupted");
    interrupt_at(INFINITY);
    engine_drop_gradient(offloaded);
    assert_int_equal(digest_of_training(offloaded), digest_of_training(resident));
    engine_destroy(resident), engine_destroy(offloaded);
    close_runtime(runtime);
}

typedef struct {
    double step, predicted_step, evaluation; /* bytes, read and written */
} Traffic;

static double moved(const Runtime *runtime) {
    SwapTraffic traffic = swap_traffic(runtime->swap);
    return (double)traffic.read + (double)traffic.written;
}

/* With as many micro-batches as rows. */
static Traffic traffic_of(const char *family, MemoryOptions memory, int rows) {
    enum { VOCABULARY = 1024 };
    Runtime *runtime = open_lazy_runtime(small_passes(DEEPEST_STAGING, VOCABULARY));
    Training training = training_at(1e-2);
    EngineOptions options = written_model(family, 128, VOCABULARY);
    options.memory = memory;
    options.memory.placement = (Placement){TIER_SWAP, .optimizer = TIER_SWAP};
    Engine *engine = open_for(runtime, options, &training, rows);
    SwapTraffic passes = engine_traffic(engine, true, rows);
    StoreNeeds store = engine_needs(engine).store;
    Traffic traffic = {.predicted_step = (double)passes.read + (double)passes.written +
                                         (double)store.tier_bytes[TIER_SWAP] +
                                         (double)store.written_by_update};
    double before = moved(runtime);
    assert_ok(actor_train_sft(engine, texts(rows, true), 1, &(double){0}));
    apply_update(engine);
    assert_ok(runtime_finish(runtime));
    traffic.step = moved(runtime) - before;
    assert_ok(actor_text_loss(engine, texts(MIN(rows, 5), true), &(double){0}));
    traffic.evaluation = moved(runtime) - before - traffic.step;
    engine_destroy(engine);
    close_runtime(runtime);
    return traffic;
}

#define TIED "\"llama\", \"tie_word_embeddings\": true"

TEST(eight_micro_batches_move_little_more_than_one) {
    static const char *const families[] = {
        TIED, "\"llama\"",
        ("\"qwen3_moe\", \"num_local_experts\": 4, \"num_experts_per_tok\": 3, "
         "\"moe_intermediate_size\": 64")};
    MemoryOptions kept = {0},
                  swapped = {.recompute = true, .layer_major = {ROOM_HALVINGS, .swaps = true}};
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        Traffic one = traffic_of(families[i], kept, 1);
        Traffic eight = traffic_of(families[i], i == 1 ? swapped : kept, ROWS);
        print_message("%.3f times the bytes, and %.3f of those predicted\n", eight.step / one.step,
                      eight.step / eight.predicted_step);
        assert_below(eight.step, 1.2 * one.step);
        assert_below(eight.evaluation, 1.2 * one.evaluation);
        /* The prediction leaves out what a slot still holds. */
        assert_near(eight.step / eight.predicted_step, 1, 0.1);
    }
}

TEST(in_the_least_memory_they_go_one_by_one_and_move_far_more) {
    MemoryOptions least = {.layer_major = {.halvings = LAYER_MAJOR_HALVINGS, .rereads = true}};
    Traffic apart = traffic_of(TIED, least, ROWS);
    assert_below(3 * traffic_of(TIED, (MemoryOptions){0}, ROWS).step, apart.step);
    assert_near(apart.step / apart.predicted_step, 1, 0.2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_family_gives_the_bits_of_resident_training),
        cmocka_unit_test(so_does_emulated_cuda_under_each_schedule),
        cmocka_unit_test(eight_micro_batches_move_little_more_than_one),
        cmocka_unit_test(in_the_least_memory_they_go_one_by_one_and_move_far_more),
        cmocka_unit_test(a_set_is_abandoned_between_two_heads_and_leaves_the_engine_usable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
