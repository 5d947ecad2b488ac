/* Adam's moments in 8 bits: the codes, and the same bits wherever and however they are updated. */
#include "actor/actor.h"
#include "engine/device/moment_codes.h"
#include "tests/engine/device/cuda/emulated.h"

TEST(a_share_gets_the_nearest_code) {
    for (MomentKind kind = MOMENT_FIRST; kind <= MOMENT_SECOND; kind++) {
        for (int code = 0; code < CODE_OF_ONE; code++) {
            float low = moment_decode(kind, code), high = moment_decode(kind, code + 1);
            assert_below(low, high);
            assert_int_equal(moment_encode(kind, low), code);
            assert_int_equal(moment_encode(kind, low + 0.499f * (high - low)), code);
            assert_int_equal(moment_encode(kind, low + 0.501f * (high - low)), code + 1);
        }
        assert_near(moment_decode(kind, moment_encode(kind, 0)), 0, 0);
        assert_near(moment_decode(kind, moment_encode(kind, 1)), 1, 0);
    }
    assert_int_equal(moment_encode(MOMENT_FIRST, -1), 0);
}

/* Queries, the MLP and the head are large enough for 8 bits, and lie among tensors that are not. */
static Engine *open_trainee(Runtime *runtime, DataType type, Placement placement, Optim optim) {
    scratch_file("model/config.json",
                 "{\"model_type\": \"qwen2\", \"vocab_size\": 68, \"hidden_size\": 64, "
                 "\"intermediate_size\": 68, \"num_hidden_layers\": 1, \"num_attention_heads\": 4, "
                 "\"num_key_value_heads\": 1, \"max_position_embeddings\": 256}");
    Training training = training_at(1e-3);
    training.optim = optim;
    return open_engine(runtime, (EngineOptions){.folder = scratch_path("model"),
                                                .type = type,
                                                .initialisation.random_init = true,
                                                .training = &training,
                                                .memory.placement = placement});
}

static void train(Engine *engine, int first_step, int steps) {
    for (int step = first_step; step < first_step + steps; step++) {
        int32_t ids[6];
        random_ids(ids, 6, step);
        assert_ok(actor_train_sft(engine, (Sequences){&(Sequence){ids, .length = 5}, 1}, 1,
                                  &(double){0}));
        apply_update(engine);
    }
}

static void write_state(Engine *engine, const char *file, Text *state) {
    assert_ok(engine_write_state(engine, scratch_path("."), file));
    assert_ok(file_read(scratch_path("%s", file), state));
}

/* A resident engine takes four steps. Each placement takes the same four, or the last two from the
 * checkpoint, in tiles that are smaller than a block or no multiple of one. */
static void assert_same_everywhere(Runtime *(*open_runtime)(RuntimeOptions), DataType type) {
    static const Placement placements[] = {{.optimizer = TIER_DEVICE},
                                           {.optimizer = TIER_HOST},
                                           {.weights = TIER_SWAP, .optimizer = TIER_SWAP},
                                           {.optimizer = TIER_SWAP, .gradients_stay = true},
                                           {.weights = TIER_HOST}};
    Text expected = {0};
    Progress halfway = {0};
    for (size_t i = 0; i < COUNT_OF(placements); i++) {
        Runtime *runtime = open_runtime((RuntimeOptions){.tile_elements = i == 1 ? 100 : 1500,
                                                         .swap_folder = scratch_path(".")});
        Engine *engine = open_trainee(runtime, type, placements[i], OPTIM_ADAMW_8BIT);
        Text state = {0};
        if (i % 2) {
            assert_ok(engine_read_state(engine, scratch_path("halfway")));
            *engine_progress(engine) = halfway;
        } else {
            train(engine, 0, 2);
            assert_ok(engine_write_state(engine, scratch_path("."), "halfway"));
            halfway = *engine_progress(engine);
        }
        train(engine, 2, 2);
        write_state(engine, "end", i == 0 ? &expected : &state);
        assert_true(i == 0 || str_equal(text_str(&state), text_str(&expected)));
        text_free(&state);
        engine_destroy(engine);
        close_runtime(runtime);
    }
    text_free(&expected);
}

TEST(placement_tiles_and_checkpoints_change_no_bit) {
    assert_same_everywhere(open_lazy_runtime, TYPE_F32);
    assert_same_everywhere(open_lazy_runtime, TYPE_BF16);
}

TEST(nor_does_it_matter_whether_the_emulated_gpu_or_the_host_updates) {
    emulator_fresh();
    assert_same_everywhere(open_emulated_runtime, TYPE_BF16);
}

TEST(it_takes_less_room_and_stays_near_fp32) {
    enum { NARROW = 2 * 64 * 64 + 4 * 68 * 64, SAVED = 2 * (4 * NARROW - NARROW / 256 * 260) };
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    Engine *wide = open_trainee(runtime, TYPE_F32, (Placement){0}, OPTIM_ADAMW);
    Engine *narrow = open_trainee(runtime, TYPE_F32, (Placement){0}, OPTIM_ADAMW_8BIT);
    assert_int_equal(engine_state_bytes(wide) - engine_state_bytes(narrow), SAVED);
    assert_near(engine_needs(wide).store.optimizer_bytes -
                    engine_needs(narrow).store.optimizer_bytes,
                SAVED, 4 * SWAP_ALIGNMENT); /* each moment of two pieces is whole pages */

    float *start = export_all(wide, VIEW_MASTERS);
    train(wide, 0, 5), train(narrow, 0, 5);
    float *exact = export_all(wide, VIEW_MASTERS), *rounded = export_all(narrow, VIEW_MASTERS);
    double change = 0, error = 0;
    for (size_t i = 0; i < engine_model(wide)->parameters; i++) {
        change += pow(exact[i] - start[i], 2);
        error += pow(exact[i] - rounded[i], 2);
    }
    assert_below(0, error);
    assert_below(sqrt(error / change), 0.1); /* most codes lie a few percent apart */
    free(start), free(exact), free(rounded);
    engine_destroy(wide), engine_destroy(narrow);
    close_runtime(runtime);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_share_gets_the_nearest_code),
        cmocka_unit_test(placement_tiles_and_checkpoints_change_no_bit),
        cmocka_unit_test(nor_does_it_matter_whether_the_emulated_gpu_or_the_host_updates),
        cmocka_unit_test(it_takes_less_room_and_stays_near_fp32),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
