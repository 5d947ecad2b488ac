/* The paged KV cache: what it holds, what waits for it, and its size. */
#include "actor/actor.h"
#include "base/random.h"
#include "engine/decode/scheduler.h"
#include "engine/device/lane.h"
#include "tests/support/models.h"

enum { ROWS = 12, LANES = 4, LONGEST = 30, ANSWER = 20 };

/* Those of one length are equal, and most of the long ones start with the same page. */
static Rollout prompts(bool limited) {
    static const int lengths[ROWS] = {1, 30, 30, 4, 17, 18, 29, 29, 29, 9, 30, 29};
    Rollout rollout;
    assert_ok(rollout_create(&rollout, (RolloutLimits){ROWS, LONGEST, ANSWER}));
    for (int i = 0; i < ROWS; i++) {
        int32_t ids[LONGEST];
        random_ids(ids, lengths[i], lengths[i]);
        if (lengths[i] > KV_PAGE && lengths[i] != 18)
            random_ids(ids, KV_PAGE, 0);
        rollout_add(&rollout, (Tokens){ids, lengths[i]}, (Str){0}, i);
        rollout.episodes[i].answer_limit = limited ? 1 + 7 * i % ANSWER : ANSWER;
    }
    return rollout;
}

static Rollout answers(const char *family, EngineOptions options, bool limited, int chunk,
                       bool from_cache) {
    Runtime *runtime = open_lazy_runtime((RuntimeOptions){.micro_batch_tokens = chunk});
    runtime->device->prefills_from_cache = from_cache;
    options.folder = fixture_path(family, "policy");
    options.temperature = 1;
    Engine *engine = open_engine(runtime, options);
    Rollout rollout = prompts(limited);
    assert_ok(engine_generate(engine, &rollout, (StopTokens){1, {4}}, NULL));
    engine_destroy(engine);
    close_runtime(runtime);
    return rollout;
}

static void assert_starts(const Rollout *small, const Rollout *large, double tolerance) {
    for (int i = 0; i < ROWS; i++) {
        const Episode *whole = &large->episodes[i], *part = &small->episodes[i];
        assert_int_equal(part->answer_length, MIN(whole->answer_length, part->answer_limit));
        assert_int_equal(part->stopped,
                         whole->stopped && whole->answer_length <= part->answer_limit);
        for (int k = 0; k < part->answer_length; k++) {
            assert_int_equal(episode_answer(part).ids[k], episode_answer(whole).ids[k]);
            assert_near(part->logprobs[k], whole->logprobs[k], tolerance);
        }
    }
}

/* The last round of each family prefills whole prompts, as a GPU does, and so rounds otherwise. */
TEST(no_bit_of_an_answer_depends_on_the_pool_the_wave_or_the_chunks) {
    for (int f = 0; f < FIXTURE_FAMILIES; f++) {
        const char *family = fixture_families[f];
        Rollout large =
            answers(family, (EngineOptions){.generation = {ROWS, LONGEST, ANSWER}}, false, 0, true);
        for (int c = 0; c <= LANES; c++) {
            EngineOptions options = {.generation = {1 + c, LONGEST, ANSWER},
                                     .usual_prompt = 4,
                                     .distinct_prompts = 1 + c / 2};
            Rollout small = answers(family, options, c % 2, 1 + 7 * c, c < LANES);
            assert_starts(&small, &large, c < LANES ? 0 : 2e-5);
            rollout_free(&small);
        }
        rollout_free(&large);
    }
}

/* A batch's product changes its kernel with the number of rows, which generation's must not. */
TEST(no_bit_of_an_answer_under_lora_depends_on_the_wave) {
    enum { MANY = 4 * ROWS };
    Training training = training_at(1e-2);
    training.adapter_rate = 5e-2;
    training.lora = (Lora){4, .only = true};
    Rollout rollouts[2], few = prompts(false);
    for (int i = 0; i < 2; i++) {
        Runtime *runtime = open_lazy_runtime((RuntimeOptions){0});
        Engine *engine =
            open_engine(runtime, (EngineOptions){"model", fixture_path("opt", "policy"),
                                                 .training = &training, .temperature = 1,
                                                 .generation = {i ? 1 : MANY, LONGEST, ANSWER}});
        Sequence text = {few.episodes[1].ids, .length = LONGEST - 1};
        assert_ok(actor_train_sft(engine, (Sequences){&text, 1}, 1, &(double){0}));
        apply_update(engine);
        assert_ok(rollout_create(&rollouts[i], (RolloutLimits){MANY, LONGEST, ANSWER}));
        for (int row = 0; row < (i ? ROWS : MANY); row++) {
            const Episode *like = &few.episodes[row % ROWS];
            rollout_add(&rollouts[i], (Tokens){like->ids, like->prompt_length}, (Str){0}, row);
        }
        assert_ok(engine_generate(engine, &rollouts[i], (StopTokens){0}, NULL));
        engine_destroy(engine);
        close_runtime(runtime);
    }
    assert_starts(&rollouts[1], &rollouts[0], 0);
    rollout_free(&rollouts[0]), rollout_free(&rollouts[1]), rollout_free(&few);
}

enum { FEWEST_PAGES = 4, MOST_PAGES = 16 };

/* Stands for the device: a slot holds a prompt's token, or a mark of the episode that it is for. */
static void fill_and_check(Scheduler *scheduler, int32_t *cache) {
    int32_t entries[4 * (LANES + 1)];
    PageTable table = {entries, 0, COUNT_OF(entries)};
    scheduler_map(scheduler, &table);
    for (int i = 0; i < scheduler->unfilled_count; i++)
        for (Prefix *prefix = scheduler->unfilled[i]; prefix->filled < prefix->tokens.count;
             prefix->filled++)
            cache[cache_slot((KvCache){.page_table = entries},
                             &(Lane){.first_slot = prefix->address}, prefix->filled)] =
                prefix->tokens.ids[prefix->filled];
    scheduler_forget_filled(scheduler);
    assert_int_equal(scheduler->unfilled_count, 0);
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
        scheduler.shares_starts = round % 3;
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

TEST(equal_prompts_and_common_starts_are_held_and_prefilled_once) {
    static char memory[1 << 12] __attribute__((aligned(ARENA_ALIGNMENT)));
    enum {
        PAGES = 2 * ROWS + 7
    }; /* one is common; prompts of 30, 29, 4 and 9 add one, of 18 two */
    Lane lanes[ROWS];
    Scheduler scheduler = scheduler_carve(&(Arena){memory, sizeof memory, 0},
                                          (RolloutLimits){ROWS, LONGEST, ANSWER}, PAGES, lanes);
    scheduler.rollout = prompts(false);
    scheduler.shares_starts = true;
    scheduler_admit(&scheduler);
    assert_int_equal(scheduler.lane_count, ROWS);
    assert_int_equal(scheduler.unfilled_count, 5);
    assert_int_equal(scheduler.pool.free.count, 0);
    rollout_free(&scheduler.rollout);
}

/* Qwen3-0.6B in fp32, with 64 answers of 64 tokens to each of two prompts of 4,096. */
static double planned_gib(int distinct_prompts, int common_prompt) {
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
                                             .common_prompt = common_prompt,
                                             .samples = {64, 4096, 64},
                                             .only_planned = true},
                            &engine));
    double bytes = engine_needs(engine).inference.device;
    engine_destroy(engine);
    close_runtime(runtime);
    return bytes / (1 << 30);
}

TEST(the_cache_is_planned_for_the_distinct_prompts) {
    assert_near(planned_gib(2, 0), 3.5, 0.5);        /* the rest is a prefill's activations */
    assert_near(planned_gib(1 << 20, 0), 5.25, 0.5); /* two more prompts, for slow answers */
    assert_near(planned_gib(1 << 20, 4000), 2.75, 0.25);
    assert_near(planned_gib(0, 0), 6.125, 0.5); /* later turns */
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_bit_of_an_answer_depends_on_the_pool_the_wave_or_the_chunks),
        cmocka_unit_test(no_bit_of_an_answer_under_lora_depends_on_the_wave),
        cmocka_unit_test(every_episode_gets_its_pages_in_any_pool_and_gives_them_back),
        cmocka_unit_test(equal_prompts_and_common_starts_are_held_and_prefilled_once),
        cmocka_unit_test(the_cache_is_planned_for_the_distinct_prompts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
