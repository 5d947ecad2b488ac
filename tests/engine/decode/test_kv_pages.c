/* The paged KV cache: what it holds, what waits for it, and its size. */
#include "base/random.h"
#include "engine/decode/scheduler.h"
#include "engine/device/lane.h"
#include "tests/support/models.h"

enum { ROWS = 12, LANES = 4, LONGEST = 30, ANSWER = 20 };

/* Those of one length are equal. */
static Rollout prompts(bool limited) {
    static const int lengths[ROWS] = {1, 30, 30, 4, 17, 18, 29, 29, 29, 9, 30, 29};
    Rollout rollout;
    assert_ok(rollout_create(&rollout, (RolloutLimits){ROWS, LONGEST, ANSWER}));
    for (int i = 0; i < ROWS; i++) {
        int32_t ids[LONGEST];
        random_ids(ids, lengths[i], lengths[i]);
        rollout_add(&rollout, (Tokens){ids, lengths[i]}, (Str){0}, i);
        rollout.episodes[i].answer_limit = limited ? 1 + 7 * i % ANSWER : ANSWER;
    }
    return rollout;
}

static Rollout answers(EngineOptions options, bool limited) {
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
    options.folder = fixture_path("gpt2", "policy");
    options.temperature = 1;
    Engine *engine = open_engine(runtime, options);
    Rollout rollout = prompts(limited);
    assert_ok(engine_generate(engine, &rollout, (StopTokens){1, {4}}, NULL));
    engine_destroy(engine);
    close_runtime(runtime);
    return rollout;
}

TEST(an_answer_is_the_start_of_the_one_that_a_large_cache_gives) {
    Rollout large = answers((EngineOptions){.generation = {ROWS, LONGEST, ANSWER}}, false);
    for (int c = 0; c < 2 * LANES; c++) {
        Rollout small = answers((EngineOptions){.generation = {1 + c / 2, LONGEST, ANSWER},
                                                .usual_prompt = 4,
                                                .distinct_prompts = 1 + c / 4},
                                c % 2);
        for (int i = 0; i < ROWS; i++) {
            const Episode *whole = &large.episodes[i], *part = &small.episodes[i];
            assert_int_equal(part->answer_length, MIN(whole->answer_length, part->answer_limit));
            assert_int_equal(part->stopped,
                             whole->stopped && whole->answer_length <= part->answer_limit);
            for (int k = 0; k < part->answer_length; k++) {
                assert_int_equal(episode_answer(part).ids[k], episode_answer(whole).ids[k]);
                assert_near(part->logprobs[k], whole->logprobs[k], 2e-5); /* other lanes' sums */
            }
        }
        rollout_free(&small);
    }
    rollout_free(&large);
}

enum { FEWEST_PAGES = 4, MOST_PAGES = 16 };

/* Stands for the device: a slot holds a prompt's token, or a mark of the episode that it is for. */
static void fill_and_check(Scheduler *scheduler, int32_t *cache) {
    int32_t entries[MOST_PAGES], slots[LONGEST];
    PageTable table = {entries, 0};
    for (; scheduler->unfilled_count > 0; scheduler->unfilled_count--) {
        Sequence prefix = scheduler->unfilled[scheduler->unfilled_count - 1];
        pages_slots(&scheduler->pool, scheduler->prefixes[prefix.key].pages, prefix.length, slots);
        for (int i = 0; i < prefix.length; i++)
            cache[slots[i]] = prefix.ids[i];
    }
    scheduler_map(scheduler, &table);
    assert_int_equal(table.count + scheduler->pool.free.count, scheduler->pool.size);
    for (Lane *lane = scheduler->lanes; lane < scheduler->lanes + scheduler->lane_count; lane++) {
        const Answer *answer = scheduler_answer(scheduler, lane);
        int32_t mark = -1 - (int32_t)lane->key;
        for (int at = 0; at < lane->parent_length + answer->limit; at++) {
            int32_t *slot = &cache[cache_slot((KvCache){.page_table = entries}, lane, at)];
            if (at >= lane->parent_length && lane->length == 0)
                *slot = mark;
            assert_int_equal(*slot, at < lane->parent_length ? answer->episode->ids[at] : mark);
        }
        lane->length++;
    }
}

TEST(every_episode_gets_its_pages_in_any_pool_and_gives_them_back) {
    static char memory[1 << 12] __attribute__((aligned(ARENA_ALIGNMENT)));
    for (int round = 0; round < 200; round++) {
        int pages = FEWEST_PAGES + round % (MOST_PAGES - FEWEST_PAGES + 1);
        int32_t cache[MOST_PAGES * KV_PAGE] = {0};
        Lane lanes[LANES];
        Scheduler scheduler =
            scheduler_carve(&(Arena){memory, sizeof memory, 0},
                            (RolloutLimits){LANES, LONGEST, ANSWER}, pages, lanes);
        scheduler.rollout = prompts(round % 2);
        for (uint64_t key = round; scheduler_has_waiting(&scheduler) || scheduler.lane_count > 0;) {
            scheduler_admit(&scheduler);
            assert_in_range(scheduler.lane_count, 1, LANES);
            fill_and_check(&scheduler, cache);
            for (int i = 0; i < scheduler.lane_count; i++)
                lanes[i].state = (key = random_derive(key, i)) % 3 ? LANE_RUNNING : LANE_STOPPED;
            scheduler_retire(&scheduler);
        }
        assert_int_equal(scheduler.pool.free.count, pages);
        rollout_free(&scheduler.rollout);
    }
}

TEST(equal_prompts_are_held_and_prefilled_once_wherever_they_stand) {
    static char memory[1 << 12] __attribute__((aligned(ARENA_ALIGNMENT)));
    enum { PAGES = 2 * ROWS + 9 }; /* prompts of 30, 18 and 29 have two, of 4, 17 and 9 one */
    Lane lanes[ROWS];
    Scheduler scheduler = scheduler_carve(&(Arena){memory, sizeof memory, 0},
                                          (RolloutLimits){ROWS, LONGEST, ANSWER}, PAGES, lanes);
    scheduler.rollout = prompts(false);
    scheduler_admit(&scheduler);
    assert_int_equal(scheduler.lane_count, ROWS);
    assert_int_equal(scheduler.unfilled_count, 6);
    assert_int_equal(scheduler.pool.free.count, 0);
    rollout_free(&scheduler.rollout);
}

/* Qwen3-0.6B in fp32, with 64 answers of 64 tokens to each of two prompts of 4,096. */
static double planned_gib(int distinct_prompts) {
    scratch_file("qwen3/config.json",
                 "{\"model_type\": \"qwen3\", \"vocab_size\": 151936, \"hidden_size\": 1024, "
                 "\"intermediate_size\": 3072, \"num_hidden_layers\": 28, \"head_dim\": 128, "
                 "\"num_attention_heads\": 16, \"num_key_value_heads\": 8, "
                 "\"max_position_embeddings\": 40960}");
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){.micro_batch_tokens = 1024});
    Engine *engine;
    assert_ok(engine_create(runtime,
                            &(EngineOptions){.name = "actor",
                                             .folder = scratch_path("qwen3"),
                                             .generation = {128, 4096, 64},
                                             .distinct_prompts = distinct_prompts,
                                             .only_planned = true},
                            &engine));
    double bytes = engine_needs(engine).inference.device;
    engine_destroy(engine);
    close_runtime(runtime);
    return bytes / (1 << 30);
}

TEST(the_cache_is_planned_for_the_distinct_prompts) {
    assert_near(planned_gib(2), 3.5, 0.5); /* the rest is a prefill's activations */
    assert_near(planned_gib(0), 113.75, 0.5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_answer_is_the_start_of_the_one_that_a_large_cache_gives),
        cmocka_unit_test(every_episode_gets_its_pages_in_any_pool_and_gives_them_back),
        cmocka_unit_test(equal_prompts_are_held_and_prefilled_once_wherever_they_stand),
        cmocka_unit_test(the_cache_is_planned_for_the_distinct_prompts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
