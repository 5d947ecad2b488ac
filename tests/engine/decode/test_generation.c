/* Cached decoding against the training pass, which the oracle vouches for. */
#include "actor/actor.h"
#include "base/random.h"
#include "tests/support/models.h"

enum { ROWS = 6, LONGEST_PROMPT = 30, ANSWER = 20 };
static const int prompt_lengths[ROWS] = {1, 5, 5, LONGEST_PROMPT, 2, 9}; /* two are equal */
static const RolloutLimits limits = {ROWS, LONGEST_PROMPT, ANSWER};
static const StopTokens stops = {3, {4, 11, 30}};

static Rollout prompts(void) {
    Rollout rollout;
    assert_ok(rollout_create(&rollout, limits));
    for (int i = 0; i < ROWS; i++) {
        int32_t ids[LONGEST_PROMPT];
        random_ids(ids, prompt_lengths[i], prompt_lengths[i]);
        rollout_add(&rollout, (Tokens){ids, prompt_lengths[i]}, (Str){0}, i);
    }
    return rollout;
}

static void check_against_training_pass(Engine *engine, Rollout *rollout) {
    float logprobs[ROWS * ANSWER];
    assert_ok(engine_generate(engine, rollout, stops, NULL));
    evaluate_outputs(engine, rollout_sequences(rollout), logprobs);
    for (int i = 0, at = 0; i < ROWS; i++) {
        const Episode *episode = &rollout->episodes[i];
        Tokens answer = episode_answer(episode);
        assert_true(episode->stopped || answer.count == ANSWER);
        for (int k = 0; k < answer.count; k++) {
            assert_near(episode->logprobs[k], logprobs[at++], 2e-5);
            assert_int_equal(stop_tokens_hold(&stops, answer.ids[k]),
                             episode->stopped && k == answer.count - 1);
        }
    }
}

TEST(decoding_gives_the_training_pass_s_logprobs_before_and_after_an_update) {
    Runtime *runtime =
        open_lazy_runtime((RuntimeOptions){.micro_batch_tokens = 12, .piece_elements = 200});
    Training training = training_at(1e-2);
    Rollout rollout = prompts();
    for (int i = 0; i < 2 * FIXTURE_FAMILIES; i++) {
        double loss;
        Engine *engine = open_engine(
            runtime, (EngineOptions){.folder = fixture_path(fixture_families[i / 2], "policy"),
                                     .type = i % 2 ? TYPE_BF16 : TYPE_F32,
                                     .temperature = 1.3,
                                     .generation = limits,
                                     .training = &training});
        check_against_training_pass(engine, &rollout);
        assert_ok(actor_train_sft(engine, rollout_sequences(&rollout), 1, &loss));
        apply_update(engine);
        check_against_training_pass(engine, &rollout);
        engine_destroy(engine);
    }
    rollout_free(&rollout);
    close_runtime(runtime);
}

TEST(prompts_give_the_same_answers_values_and_scores_together_and_alone) {
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    Engine *policy = open_engine(runtime, (EngineOptions){.folder = fixture_path("gpt2", "policy"),
                                                          .temperature = 1,
                                                          .generation = limits});
    Engine *scorer = open_engine(
        runtime, (EngineOptions){.folder = fixture_path("gpt2", "scorer"), .head = HEAD_SCALAR});
    Rollout together = prompts(), apart = prompts();
    float values[ROWS * ANSWER], own_values[ANSWER];
    int shortest = ANSWER, longest = 0;
    assert_ok(engine_generate(policy, &together, stops, NULL));
    evaluate_outputs(scorer, rollout_sequences(&together), values);
    for (int i = 0, at = 0; i < ROWS; i++) {
        Rollout one = rollout_slice(&apart, i, 1);
        const Episode *alone = one.episodes, *batched = &together.episodes[i];
        assert_ok(engine_generate(policy, &one, stops, NULL));
        evaluate_outputs(scorer, rollout_sequences(&one), own_values);
        assert_int_equal(alone->answer_length, batched->answer_length);
        for (int k = 0; k < alone->answer_length; k++) {
            assert_int_equal(episode_answer(alone).ids[k], episode_answer(batched).ids[k]);
            assert_near(alone->logprobs[k], batched->logprobs[k], 2e-5);
            assert_near(own_values[k], values[at++], 2e-5);
        }
        shortest = MIN(shortest, alone->answer_length);
        longest = MAX(longest, alone->answer_length);
    }
    assert_below(shortest, longest); /* so lanes were retired on the way */
    rollout_free(&together), rollout_free(&apart);
    engine_destroy(policy), engine_destroy(scorer);
    close_runtime(runtime);
}

static void (*own_sample)(Stream *, const SampleOp *);
static int tokens_decoded;

static void count_sample(Stream *stream, const SampleOp *op) {
    tokens_decoded++;
    own_sample(stream, op);
}

TEST(lanes_are_refilled_as_answers_end_and_the_answers_are_the_same) {
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    EngineOptions options = {
        .folder = fixture_path("llama-untied", "policy"), .temperature = 1, .generation = limits};
    Rollout at_once = prompts(), refilled = prompts();
    Engine *wide = open_engine(runtime, options);
    assert_ok(engine_generate(wide, &at_once, stops, NULL));
    own_sample = runtime->device->ops.sample;
    runtime->device->ops.sample = count_sample;
    runtime->device->replay = NULL; /* so that it looks after every token */

    int in_batches = 0;
    tokens_decoded = 0;
    for (int lanes = 2; lanes <= 3; lanes++) {
        options.generation.episodes = lanes;
        Engine *narrow = open_engine(runtime, options);
        check_against_training_pass(narrow, &refilled);
        for (int i = 0, longest = 0; i < ROWS; i++) {
            Tokens expected = episode_answer(&at_once.episodes[i]);
            assert_int_equal(refilled.episodes[i].answer_length, expected.count);
            assert_int_equal(tokens_common_prefix(episode_answer(&refilled.episodes[i]), expected),
                             expected.count);
            longest = MAX(i % lanes ? longest : 0, expected.count);
            in_batches += (i + 1) % lanes ? 0 : longest;
        }
        engine_destroy(narrow);
    }
    assert_below(tokens_decoded, in_batches);
    rollout_free(&at_once), rollout_free(&refilled);
    engine_destroy(wide);
    close_runtime(runtime);
}

typedef struct {
    const Rollout *rollout;
    int heard[ROWS], lengths[ROWS], tokens_at_first;
} Hearing;

static Status hear(void *context, Episode *episode) {
    Hearing *hearing = context;
    ptrdiff_t index = episode - hearing->rollout->episodes;
    hearing->heard[index]++;
    hearing->lengths[index] = episode->answer_length;
    hearing->tokens_at_first = MIN(hearing->tokens_at_first, tokens_decoded);
    return OK;
}

/* Each token is one of four letters, and "-". */
static Status spell(void *tokenizer __attribute__((unused)), int32_t id, Text *bytes) {
    text_printf(bytes, "%c-", 'a' + id % 4);
    return text_status(bytes);
}

/* The first token of the answer with which the text ends in "a-b-", or the answer's last. */
static int length_to_stop(const Episode *episode, bool *found) {
    const int32_t *ids = episode_answer(episode).ids;
    int count = 0;
    for (*found = false; count < episode->answer_length && !*found; count++)
        *found = ids[count - 1] % 4 == 0 && ids[count] % 4 == 1;
    return count;
}

TEST(a_stop_string_cuts_alike_in_any_schedule_and_each_answer_is_heard_once_as_it_ends) {
    EngineOptions options = {.folder = fixture_path("llama-untied", "policy"), .temperature = 1};
    Rollout whole = prompts(), cut = prompts();
    int matched = 0;
    for (int c = 0; c <= 2 * ROWS; c++) {
        Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
        own_sample = runtime->device->ops.sample;
        runtime->device->ops.sample = count_sample;
        runtime->device->replay = c % 2 ? runtime->device->replay : NULL;
        options.generation = (RolloutLimits){ROWS - c / 2 % ROWS, LONGEST_PROMPT, ANSWER};
        options.stop_strings = (StopStrings){(char *[]){"never", "a-b"}, c ? 2 : 0, spell, NULL};
        Engine *engine = open_engine(runtime, options);
        Hearing hearing = {c ? &cut : &whole, .tokens_at_first = INT32_MAX};
        tokens_decoded = 0;
        assert_ok(engine_generate(engine, c ? &cut : &whole, (StopTokens){0},
                                  &(AnswerListener){hear, &hearing}));
        for (int i = 0; i < ROWS && c > 0; i++) {
            bool found;
            int length = length_to_stop(&whole.episodes[i], &found);
            assert_int_equal(hearing.heard[i], 1);
            assert_int_equal(hearing.lengths[i], length);
            assert_int_equal(cut.episodes[i].stopped, found);
            assert_int_equal(tokens_common_prefix(episode_words(&cut.episodes[i]),
                                                  episode_answer(&whole.episodes[i])),
                             length);
            matched += found;
        }
        if (c > 0 && !runtime->device->replay)
            assert_below(hearing.tokens_at_first, tokens_decoded);
        engine_destroy(engine);
        close_runtime(runtime);
    }
    assert_below(0, matched);
    rollout_free(&whole), rollout_free(&cut);
}

static void (*own_store)(Stream *, const CacheStoreOp *);
static int tokens_prefilled, largest_chunk;

/* Counts decoded tokens too. */
static void count_store(Stream *stream, const CacheStoreOp *op) {
    tokens_prefilled += op->tokens;
    largest_chunk = MAX(largest_chunk, op->tokens);
    own_store(stream, op);
}

TEST(a_prompt_and_a_common_start_are_prefilled_once_and_in_chunks_whatever_the_waves) {
    enum { SAMPLES = 2, PROMPT = KV_PAGE + 6, CHUNK = 5 };
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){.micro_batch_tokens = CHUNK});
    own_store = runtime->device->ops.cache_store;
    runtime->device->ops.cache_store = count_store;
    runtime->device->replay = NULL; /* so that no lane idles */
    for (int lanes = 1; lanes <= 3; lanes++) {
        Engine *engine =
            open_engine(runtime, (EngineOptions){.folder = fixture_path("gpt2", "policy"),
                                                 .temperature = 1,
                                                 .generation = {lanes, PROMPT, ANSWER}});
        Rollout rollout;
        int32_t ids[PROMPT];
        assert_ok(rollout_create(&rollout, (RolloutLimits){ROWS, PROMPT, ANSWER}));
        for (int i = 0; i < ROWS; i++) {
            random_ids(ids, PROMPT, 1 + i / SAMPLES);
            random_ids(ids, KV_PAGE, 0);
            rollout_add(&rollout, (Tokens){ids, PROMPT}, (Str){0}, i);
        }
        tokens_prefilled = largest_chunk = 0;
        assert_ok(engine_generate(engine, &rollout, stops, NULL));
        int64_t once = KV_PAGE + ROWS / SAMPLES * (PROMPT - 1 - KV_PAGE) +
                       sequences_outputs(rollout_sequences(&rollout));
        assert_int_equal(tokens_prefilled, once * engine_model(engine)->config.layers);
        assert_in_range(largest_chunk, 1, CHUNK);
        check_against_training_pass(engine, &rollout);
        rollout_free(&rollout);
        engine_destroy(engine);
    }
    close_runtime(runtime);
}

static void (*own_delta_rule)(Stream *, const DeltaRuleOp *);

static void count_delta_rule(Stream *stream, const DeltaRuleOp *op) {
    tokens_prefilled += op->scan.tokens;
    own_delta_rule(stream, op);
}

/* Each row names its prompts by their lengths. One of a single token has nothing to prefill, and
 * one that comes back later may find its keys in the cache but its state gone. */
TEST(each_answer_starts_from_its_prompt_s_recurrent_state_whatever_its_lane_held) {
    static const int lengths[][ROWS] = {{7, 7, 7, 7, 7, 3}, {3, 1, 1, 1, 7, 7}, {7, 3, 7, 3, 7, 1}};
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){.micro_batch_tokens = 7});
    own_delta_rule = runtime->device->ops.delta_rule;
    runtime->device->ops.delta_rule = count_delta_rule;
    for (int i = 0; i < 4 * (int)COUNT_OF(lengths); i++) {
        const int *row = lengths[i / 4];
        Engine *engine = open_engine(
            runtime, (EngineOptions){.folder = fixture_path("qwen3_5", "policy"),
                                     .temperature = 1,
                                     .generation = {1 + i % 4, LONGEST_PROMPT, ANSWER}});
        Rollout rollout;
        int once_a_run = 0;
        assert_ok(rollout_create(&rollout, limits));
        for (int k = 0; k < ROWS; k++) {
            int32_t ids[LONGEST_PROMPT];
            random_ids(ids, row[k], row[k]);
            rollout_add(&rollout, (Tokens){ids, row[k]}, (Str){0}, k);
            once_a_run += k > 0 && row[k] == row[k - 1] ? 0 : row[k] - 1;
        }
        tokens_prefilled = 0;
        assert_ok(engine_generate(engine, &rollout, stops, NULL));
        assert_in_range(tokens_prefilled, 1, once_a_run);
        check_against_training_pass(engine, &rollout);
        rollout_free(&rollout);
        engine_destroy(engine);
    }
    close_runtime(runtime);
}

/* The distribution of the token after the prompt {3}. */
static void first_token_logprobs(Engine *engine, float *logprobs) {
    int32_t ids[FIXTURE_VOCABULARY][2];
    Sequence sequences[FIXTURE_VOCABULARY];
    for (int id = 0; id < FIXTURE_VOCABULARY; id++) {
        ids[id][0] = 3;
        ids[id][1] = id;
        sequences[id] = (Sequence){.ids = ids[id], .length = 1};
    }
    evaluate_outputs(engine, (Sequences){sequences, FIXTURE_VOCABULARY}, logprobs);
}

static Rollout first_tokens(Runtime *runtime, double temperature, int count, float *logprobs) {
    Rollout rollout;
    Engine *engine = open_engine(runtime, (EngineOptions){.folder = fixture_path("opt", "policy"),
                                                          .temperature = temperature,
                                                          .generation = {500, 1, 1}});
    assert_ok(rollout_create(&rollout, (RolloutLimits){count, 1, 1}));
    for (int i = 0; i < count; i++)
        rollout_add(&rollout, (Tokens){&(int32_t){3}, 1}, (Str){0}, random_derive(0, i));
    assert_ok(engine_generate(engine, &rollout, (StopTokens){0}, NULL));
    first_token_logprobs(engine, logprobs);
    engine_destroy(engine);
    return rollout;
}

TEST(samples_follow_the_whole_distribution_at_the_temperature) {
    enum { DRAWS = 20000 };
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    float at_one[FIXTURE_VOCABULARY], at_two[FIXTURE_VOCABULARY];
    Rollout greedy = first_tokens(runtime, 0, 1, at_one),
            sampled = first_tokens(runtime, 2, DRAWS, at_two);
    double counts[FIXTURE_VOCABULARY] = {0}, chi_square = 0, entropy = 0;
    for (int i = 0; i < DRAWS; i++)
        counts[sampled.episodes[i].ids[1]]++;
    for (int id = 0; id < FIXTURE_VOCABULARY; id++) {
        double expected = DRAWS * expf(at_two[id]);
        chi_square += pow(counts[id] - expected, 2) / expected;
        entropy -= expf(at_two[id]) * at_two[id];
        assert_near(at_two[id] - at_two[0], (at_one[id] - at_one[0]) / 2, 1e-5);
        assert_true(at_one[id] <= at_one[greedy.episodes->ids[1]]);
    }
    assert_below(chi_square, 68); /* the 99.9th percentile for 36 degrees of freedom */
    assert_near(sampled.episodes->entropies[0], entropy, 1e-5);
    assert_near(greedy.episodes->logprobs[0], at_one[greedy.episodes->ids[1]], 1e-5);
    rollout_free(&greedy), rollout_free(&sampled);
    close_runtime(runtime);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decoding_gives_the_training_pass_s_logprobs_before_and_after_an_update),
        cmocka_unit_test(prompts_give_the_same_answers_values_and_scores_together_and_alone),
        cmocka_unit_test(lanes_are_refilled_as_answers_end_and_the_answers_are_the_same),
        cmocka_unit_test(
            a_stop_string_cuts_alike_in_any_schedule_and_each_answer_is_heard_once_as_it_ends),
        cmocka_unit_test(
            a_prompt_and_a_common_start_are_prefilled_once_and_in_chunks_whatever_the_waves),
        cmocka_unit_test(
            each_answer_starts_from_its_prompt_s_recurrent_state_whatever_its_lane_held),
        cmocka_unit_test(samples_follow_the_whole_distribution_at_the_temperature),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
