/* For two ranks. Their answers stop at tokens 2 and 5 of 8, with the actor at stage 3. It prints
 * how many passes' worth of weights each rank sent: first pinned, then streamed. */
#include <stdio.h>

#include "base/random.h"
#include "tests/support/models.h"

enum { LIMIT = 8 };
static const StopTokens stops = {6, {2, 4, 11, 17, 25, 30}};
static const int lengths[] = {2, 5};

#define DENSE fixture_path("qwen2", "policy")

static Engine *actor(Runtime *runtime, const char *folder, bool streams, RolloutLimits limits) {
    return open_engine(
        runtime, (EngineOptions){.folder = folder,
                                 .initialisation.random_init = true,
                                 .temperature = 1,
                                 .generation = limits,
                                 .memory = {.placement.stage = 3, .streams_generation = streams}});
}

/* The prompt is one token, so there is no prefill. */
static void ask(Rollout *rollout, uint64_t key) {
    rollout_add(rollout, (Tokens){&(int32_t){3}, 1}, (Str){0}, key);
}

static uint64_t key_that_stops_at(int length, Rollout *rollout) {
    Runtime *runtime;
    uint64_t key = 0;
    assert_ok(runtime_create((RuntimeOptions){.threads = 1, .unchecked = true}, &runtime));
    Engine *alone = actor(runtime, DENSE, false, (RolloutLimits){1, 1, LIMIT});
    do {
        rollout->count = 0;
        ask(rollout, ++key);
        assert_ok(engine_generate(alone, rollout, stops, NULL));
    } while (rollout->episodes->answer_length != length);
    engine_destroy(alone);
    runtime_destroy(runtime);
    return key;
}

/* Two lanes a rank, and prompts of unequal lengths: one rank refills while the other decodes. */
static bool refills_as_one_rank_would(const char *folder) {
    enum { EPISODES = 9, LONGEST = 7 };
    uint64_t digests[2] = {0};
    for (int alone = 0; alone < 2; alone++) {
        Runtime *runtime;
        Rollout rollout;
        int32_t ids[LONGEST];
        assert_ok(runtime_create((RuntimeOptions){.threads = 1,
                                                  .world = alone ? NULL : world_joined(),
                                                  .unchecked = true,
                                                  .micro_batch_tokens = 4},
                                 &runtime));
        assert_ok(rollout_create(&rollout, (RolloutLimits){EPISODES, LONGEST, LIMIT}));
        Engine *engine = actor(runtime, folder, true, (RolloutLimits){2, LONGEST, LIMIT});
        for (int i = 0; i < EPISODES; i++) {
            random_ids(ids, LONGEST, i);
            rollout_add(&rollout, (Tokens){ids, 1 + 3 * i % LONGEST}, (Str){0}, i);
        }
        assert_ok(engine_generate(engine, &rollout, stops, NULL));
        for (int i = 0; i < EPISODES; i++) {
            Tokens answer = episode_answer(&rollout.episodes[i]);
            digests[alone] =
                random_hash(digests[alone], answer.ids, answer.count * sizeof *answer.ids);
        }
        rollout_free(&rollout);
        engine_destroy(engine);
        runtime_destroy(runtime);
    }
    return digests[0] == digests[1];
}

/* The ranks choose different experts, and an idle one must still serve them. */
static const char *write_mixture(void) {
    scratch_file("mixture/config.json",
                 "{\"model_type\": \"olmoe\", \"vocab_size\": 37, \"hidden_size\": 16, "
                 "\"intermediate_size\": 8, \"num_hidden_layers\": 2, \"num_attention_heads\": 2, "
                 "\"num_experts\": 5, \"num_experts_per_tok\": 1, \"initializer_range\": 0.5}");
    return scratch_path("mixture");
}

int main(void) {
    Rollout rollout;
    assert_ok(world_join());
    assert_ok(rollout_create(&rollout, (RolloutLimits){2, 1, LIMIT}));
    uint64_t keys[] = {key_that_stops_at(lengths[0], &rollout),
                       key_that_stops_at(lengths[1], &rollout)};
    double passes[2];
    for (int streams = 0; streams < 2; streams++) {
        Runtime *runtime;
        assert_ok(runtime_create(
            (RuntimeOptions){.threads = 1, .world = world_joined(), .unchecked = true}, &runtime));
        Engine *engine = actor(runtime, DENSE, streams, (RolloutLimits){1, 1, LIMIT});
        rollout.count = 0;
        ask(&rollout, keys[0]), ask(&rollout, keys[1]);
        assert_ok(engine_generate(engine, &rollout, stops, NULL));
        passes[streams] = (double)comm_sent_bytes(runtime->exchange.comm) /
                          engine_needs(engine).store.weight_bytes;
        engine_destroy(engine);
        runtime_destroy(runtime);
    }
    printf("rank %d: lengths %d and %d, passes %g and %g\n", world_joined()->rank,
           rollout.episodes[0].answer_length, rollout.episodes[1].answer_length, passes[0],
           passes[1]);
    rollout_free(&rollout);
    assert_true(refills_as_one_rank_would(DENSE));
    assert_true(refills_as_one_rank_would(write_mixture()));
    world_leave(0);
    return 0;
}
