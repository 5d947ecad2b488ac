/* Prompts that take several rooms of the KV cache, and answers with limits of their own. */
#include "tests/support/models.h"

enum { ROWS = 12, LANES = 3, USUAL = 4, LONGEST = 30, ANSWER = 20 };

static void generate(Rollout *rollout, int usual_prompt, bool limited) {
    static const int lengths[ROWS] = {1, 30, 30, 4, 17, 5, 29, 2, 3, 9, 30, 4};
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    Engine *engine = open_engine(runtime, (EngineOptions){.folder = fixture_path("gpt2", "policy"),
                                                          .temperature = 1,
                                                          .generation = {LANES, LONGEST, ANSWER},
                                                          .usual_prompt = usual_prompt});
    assert_ok(rollout_create(rollout, (RolloutLimits){ROWS, LONGEST, ANSWER}));
    for (int i = 0; i < ROWS; i++) {
        int32_t ids[LONGEST];
        random_ids(ids, lengths[i], lengths[i]);
        rollout_add(rollout, (Tokens){ids, lengths[i]}, (Str){0}, i);
        rollout->episodes[i].answer_limit = limited ? 1 + 7 * i % ANSWER : ANSWER;
    }
    assert_ok(engine_generate(engine, rollout, (StopTokens){1, {4}}));
    engine_destroy(engine);
    close_runtime(runtime);
}

TEST(an_answer_is_the_start_of_the_one_that_a_roomy_cache_gives) {
    Rollout roomy, tight;
    generate(&roomy, 0, false);
    generate(&tight, USUAL, true);
    for (int i = 0; i < ROWS; i++) {
        const Episode *whole = &roomy.episodes[i], *part = &tight.episodes[i];
        assert_int_equal(part->answer_length, MIN(whole->answer_length, part->answer_limit));
        assert_int_equal(part->stopped,
                         whole->stopped && whole->answer_length <= part->answer_limit);
        for (int k = 0; k < part->answer_length; k++) {
            assert_int_equal(episode_answer(part).ids[k], episode_answer(whole).ids[k]);
            assert_near(part->logprobs[k], whole->logprobs[k], 2e-5); /* other lanes, other sums */
        }
    }
    rollout_free(&roomy);
    rollout_free(&tight);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_answer_is_the_start_of_the_one_that_a_roomy_cache_gives),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
