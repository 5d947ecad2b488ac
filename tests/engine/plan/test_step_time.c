/* The predicted time and the choice among placements, at speeds that are given and not measured.
 * bench/prediction.sh compares them with a clock. */
#include "actor/actor.h"
#include "engine/plan/step_time.h"
#include "tests/support/models.h"

enum { ROWS = 4, LENGTH = 12, FIRST_OUTPUT = 5 };

static Runtime *open_runtime(void) {
    Runtime *runtime;
    assert_ok(runtime_create((RuntimeOptions){.threads = 1, .unchecked = true}, &runtime));
    return runtime;
}

static Speeds speeds_of(double product, double byte) {
    Speeds speeds = {true, true, .drive = {byte, byte}};
    for (int i = 0; i < MAX_PLANNED_ENGINES; i++)
        speeds.ops[i].blocks = speeds.ops[i].head =
            (ProductSpeeds){.forward = product, product, product};
    return speeds;
}

static double multiply_adds;

static void count_product(Stream *stream, const MatmulOp *op) {
    (void)stream;
    multiply_adds += (double)op->m * op->n * op->k;
}

TEST(the_products_that_are_counted_are_those_that_a_step_runs) {
    static const char *const families[] = {"llama-untied", "gemma2", "gpt2", "opt", "qwen3_5"};
    int32_t ids[ROWS][LENGTH + 1];
    Sequence rows[ROWS];
    for (int i = 0; i < ROWS; i++) {
        random_ids(ids[i], LENGTH + 1, i);
        rows[i] = (Sequence){ids[i], LENGTH, .first_output = FIRST_OUTPUT};
    }
    Runtime *runtime = open_runtime();
    runtime->device->ops.matmul = count_product;
    for (size_t i = 0; i < 2 * COUNT_OF(families); i++) {
        Training training = training_at(0);
        Engine *engine =
            open_engine(runtime, (EngineOptions){"model", fixture_path(families[i / 2], "policy"),
                                                 .training = &training, .memory.recompute = i % 2});
        Speeds speeds = speeds_of(1, 0);
        PlanInput input = {
            runtime,
            {{.engine = engine}},
            1,
            .updates_per_step = 1,
            .step = {ROWS, 1, {LENGTH, LENGTH - FIRST_OUTPUT, LENGTH}, .fuses_head = true},
            .speeds = &speeds};
        multiply_adds = 0;
        assert_ok(actor_train_sft(engine, (Sequences){rows, ROWS}, 1, &(double){0}));
        assert_near(step_seconds(step_time(&input)), multiply_adds, 0.5);
        engine_destroy(engine);
    }
    runtime_destroy(runtime);
}

typedef struct {
    Plan plan;
    bool recomputes, swaps_reference;
    int micro_batch_tokens;
} Choice;

/* A model of 50M parameters and its reference, for steps of 1,024 tokens. */
static Choice plan_for(Speeds *speeds, uint64_t budget, uint64_t swap_room) {
    scratch_file("shape/config.json",
                 "{\"model_type\": \"llama\", \"vocab_size\": 1000, \"hidden_size\": 512, "
                 "\"intermediate_size\": 1376, \"num_hidden_layers\": 16, "
                 "\"num_attention_heads\": 8}");
    Runtime *runtime = open_runtime();
    Training training = training_at(0);
    EngineOptions options = {"model", scratch_path("shape"), .calls = {256, 256, 1024},
                             .only_planned = true};
    Engine *trained, *reference;
    assert_ok(engine_create(runtime, &options, &reference));
    options.training = &training;
    assert_ok(engine_create(runtime, &options, &trained));
    PlanInput input = {runtime,
                       {{trained, .prefix = ""}, {reference, .prefix = "ref_"}},
                       2,
                       .budget[TIER_HOST] = budget,
                       .swap_room = swap_room,
                       .may_swap = true,
                       .updates_per_step = 1,
                       .groups_per_update = 4,
                       .step = {4, 1, .row = {256, 256, 256}},
                       .speeds = speeds};
    Choice choice;
    Text changes = {0};
    assert_ok(plan_fit(&input, &choice.plan, &changes));
    assert_true(choice.plan.peak[TIER_HOST] <= budget);
    choice.recomputes = engine_options(trained)->memory.recompute;
    choice.swaps_reference = engine_options(reference)->memory.placement.weights == TIER_SWAP;
    choice.micro_batch_tokens = runtime->options.micro_batch_tokens;
    text_free(&changes);
    engine_destroy(trained), engine_destroy(reference);
    runtime_destroy(runtime);
    return choice;
}

TEST(a_fast_drive_takes_the_place_of_recomputation_and_a_slow_or_full_one_does_not) {
    Speeds fast = speeds_of(1e-11, 1e-9), slow = speeds_of(1e-11, 1e-7), unmeasured = {0};
    uint64_t budget = plan_for(&unmeasured, UINT64_MAX, 0).plan.peak[TIER_HOST] - (50 << 20);
    assert_false(unmeasured.has_ops); /* a run that fits measures nothing */
    Choice choice = plan_for(&fast, budget, UINT64_MAX);
    assert_true(choice.swaps_reference && !choice.recomputes);
    choice = plan_for(&slow, budget, UINT64_MAX);
    assert_true(!choice.swaps_reference && choice.recomputes);
    choice = plan_for(&fast, budget, 1 << 20);
    assert_true(!choice.swaps_reference && choice.recomputes);
    choice = plan_for(NULL, budget, UINT64_MAX); /* the fixed order */
    assert_true(!choice.swaps_reference && choice.recomputes);
}

TEST(no_speed_changes_the_micro_batch) {
    Speeds fast = speeds_of(1e-9, 1e-12), slow = speeds_of(1e-12, 1e-6);
    bool halved = false;
    for (uint64_t budget = 140 << 20; budget < 1600u << 20; budget += budget / 2) {
        int tokens = plan_for(NULL, budget, UINT64_MAX).micro_batch_tokens;
        assert_int_equal(plan_for(&fast, budget, UINT64_MAX).micro_batch_tokens, tokens);
        assert_int_equal(plan_for(&slow, budget, UINT64_MAX).micro_batch_tokens, tokens);
        halved |= tokens < 1024;
    }
    assert_true(halved);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_products_that_are_counted_are_those_that_a_step_runs),
        cmocka_unit_test(
            a_fast_drive_takes_the_place_of_recomputation_and_a_slow_or_full_one_does_not),
        cmocka_unit_test(no_speed_changes_the_micro_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
