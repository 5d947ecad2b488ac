/* How ranks divide a call. */
#include "base/random.h"
#include "engine/micro_batch.h"
#include "tests/support/support.h"

enum { MOST_ROWS = 60 };

TEST(every_group_goes_whole_to_one_rank_and_no_part_passes_the_limit) {
    for (uint64_t seed = 0; seed < 500; seed++) {
        Sequence rows[MOST_ROWS];
        int count = 1 + random_derive(seed, 0) % MOST_ROWS, seen[MOST_ROWS] = {0};
        for (int i = 0; i < count; i++)
            rows[i] = (Sequence){.length = 1 + random_derive(seed, 10 + i) % 40,
                                 .joins_previous = seed % 2 && i % 2};
        World world = {.size = 1 + random_derive(seed, 1) % 7};
        BatchSplit split = {{rows, count}, 1 + random_derive(seed, 2) % 200, .world = &world};
        for (world.rank = 0; world.rank < world.size; world.rank++)
            for (Round round = {0}; round.end < count;) {
                round = round_at(split, round.end);
                Sequences own = round.own;
                assert_below(round.first, round.end);
                assert_true(sequences_outputs(own) <= round.most_outputs);
                assert_true(sequences_tokens(own) <= split.token_limit ||
                            sequences_group(own, 0).count == own.count);
                assert_true(own.count == 0 || !own.items->joins_previous);
                for (int i = 0; i < own.count; i++)
                    seen[own.items + i - rows]++;
            }
        for (int i = 0; i < count; i++)
            assert_int_equal(seen[i], 1);
    }
}

TEST(equal_rows_are_shared_equally_in_the_fewest_rounds) {
    Sequence rows[24];
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        rows[i] = (Sequence){.length = 100};
    World world = {.size = 3};
    BatchSplit split = {{rows, COUNT_OF(rows)}, 500, .world = &world};
    for (world.rank = 0; world.rank < world.size; world.rank++) {
        Round first = round_at(split, 0), second = round_at(split, first.end);
        assert_int_equal(first.own.count, 4);
        assert_int_equal(second.own.count, 4);
    }
}

enum { PROMPTS = 3, SAMPLES = 8, LONGEST = 400 };

/* The prompts start with the same `system` tokens. With `alike`, so do a prompt's answers. */
static Sequences answers_to(RolloutLimits samples, int system, bool alike) {
    static int32_t ids[PROMPTS * SAMPLES][LONGEST];
    static Sequence rows[PROMPTS * SAMPLES];
    int prompt = samples.prompt_length;
    for (int i = 0; i < PROMPTS * SAMPLES; i++) {
        for (int at = 0; at < LONGEST; at++)
            ids[i][at] = at < system ? 0 : at < prompt || alike ? i / SAMPLES : i;
        rows[i] =
            (Sequence){ids[i], prompt + samples.answer_length - 1, .first_output = prompt - 1};
    }
    return (Sequences){rows, COUNT_OF(rows)};
}

/* By all ranks, each of whose parts must fit what is planned for it. */
static int computed_tokens(RolloutLimits samples, Sequences call, int limit, int ranks) {
    World world = {.size = ranks};
    int most = MAX(MAX(limit, call.items->length), samples_prompt_limit(samples, limit)),
        tokens = 0, rows = 0;
    BatchSplit split = {call, limit, &world, {.share_prefixes = true, .samples = SAMPLES}, most};
    for (world.rank = 0; world.rank < ranks; world.rank++)
        for (Round round = {0}; round.end < call.count;) {
            round = round_at(split, round.end);
            BatchSize size = batch_measure(round.own, split.packing);
            assert_in_range(MAX(size.tokens, size.picks), round.first == 0, most);
            tokens += size.tokens;
            rows += round.own.count;
        }
    assert_int_equal(rows, call.count);
    return tokens;
}

TEST(a_prompt_is_computed_once_for_its_answers_though_it_is_far_beyond_the_limit) {
    for (int prompt = 20; prompt <= 320; prompt *= 2) {
        RolloutLimits samples = {SAMPLES, prompt, 9};
        assert_int_equal(computed_tokens(samples, answers_to(samples, 5, false), 72, 1),
                         PROMPTS * (prompt + SAMPLES * 8));
    }
}

TEST(answers_to_common_prompts_stay_within_the_plan) {
    for (uint64_t seed = 0; seed < 300; seed++) {
        RolloutLimits samples = {SAMPLES, 1 + random_derive(seed, 0) % 300,
                                 1 + random_derive(seed, 1) % 99};
        Sequences call =
            answers_to(samples, random_derive(seed, 2) % samples.prompt_length, seed % 3 == 0);
        int tokens = computed_tokens(samples, call, 1 + random_derive(seed, 3) % 900, 1 + seed % 4);
        assert_in_range(tokens, 1, sequences_tokens(call));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_group_goes_whole_to_one_rank_and_no_part_passes_the_limit),
        cmocka_unit_test(equal_rows_are_shared_equally_in_the_fewest_rounds),
        cmocka_unit_test(
            a_prompt_is_computed_once_for_its_answers_though_it_is_far_beyond_the_limit),
        cmocka_unit_test(answers_to_common_prompts_stay_within_the_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
