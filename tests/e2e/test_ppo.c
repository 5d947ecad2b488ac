/* ppo and pipeline, from the command line. A token is a byte here. */
#include "tests/support/program.h"

#define PPO                                                                                        \
    "quartet ppo --actor_model actor --critic_model judge --data_path rows --max_answer_seq_len "  \
    "8 "                                                                                           \
    "--num_warmup_steps 0 --overwrite "

/* The actor answers with a run of a's and b's, and the judge likes a's. */
static int set_up(void **state) {
    Text rows = {0};
    (void)state;
    for (int i = 0; i < 64; i++) {
        char answers[2][5] = {"", ""};
        for (int k = 0; k < 4; k++)
            answers[0][k] = answers[1][k] = "ab"[i >> k & 1];
        answers[0][i >> 4] = 'a';
        answers[1][i >> 4] = 'b';
        text_printf(&rows, "{\"prompt\": \"%d:\", \"chosen\": \"%s\", \"rejected\": \"%s\"}\n",
                    i * 7 % 12, answers[0], answers[1]);
    }
    scratch_file("rows", rows.bytes);
    text_free(&rows);
    write_model("model", "llama", 32);
    succeed("quartet sft --random_init --model model --data_path rows --max_steps 60 "
            "--learning_rate 1e-2 --output_dir actor");
    succeed("quartet reward --model actor --data_path rows --max_steps 40 --output_dir judge");
    return 0;
}

TEST(with_the_defaults_kl_starts_at_zero_and_the_reward_rises) {
    Outcome run = succeed(PPO "--eval_data_path rows --max_steps 30 --print_answers "
                              "--print_answers_interval 2 --output_dir out");
    static const char *const lines[] = {"***[start] Initializing Actor Model [start]***",
                                        "***** Running training (total_iters=30) *****\n",
                                        "Beginning of Epoch 8/8, Total Generation Batches 4\n",
                                        "--- prompt --> step=2, rank=0, [\"",
                                        "--- ans    --> step=2, rank=0, [\"",
                                        "Epoch: 1 | Step: 3 | PPO Epoch: 1 | Actor Loss: ",
                                        "\nEnd-to-End => Latency: ",
                                        "\nAverage reward score: "};
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        assert_contains(run.out, lines[i]);
    assert_null(strstr(run.out, "--> step=1,"));

    const cJSON *train = events("out", "train"), *eval = events("out", "eval");
    static const char *const positive[] = {"kl",
                                           "entropy",
                                           "answer_length",
                                           "critic_loss",
                                           "actor_grad_norm",
                                           "critic_grad_norm",
                                           "tokens",
                                           "seconds",
                                           "generate_seconds",
                                           "score_seconds",
                                           "update_seconds"};
    for (size_t i = 0; i < COUNT_OF(positive); i++)
        assert_below(0, number_at(train, 29, positive[i]));
    assert_near(number_at(train, 0, "kl"), 0, 1e-5);
    assert_near(number_at(train, 0, "first_ratio_drift"), 0, 1e-5);
    assert_near(number_at(train, 0, "clip_fraction"), 0, 0);
    assert_below(number_at(eval, 0, "reward") + 0.5, number_at(eval, 1, "reward"));
    assert_below(0.1, number_at(eval, 1, "kl"));
    succeed("quartet generate --model out/actor --data_path rows && quartet score --model "
            "out/critic --data_path rows");
}

/* At lower rates, whether the run collapses is a matter of the seed. At this one, a later
 * update may throw it out of the collapse again. */
TEST(a_collapse_shows_in_the_metrics_and_gives_a_warning) {
    Outcome run =
        succeed(PPO "--kl_coef 0 --actor_learning_rate 0.3 --max_steps 20 --output_dir out");
    assert_contains(run.err, "the answers are collapsing");
    assert_contains(run.err, "raise --kl_coef");
    const cJSON *train = events("out", "train");
    int lowest = 0;
    for (int step = 1; step < cJSON_GetArraySize(train); step++)
        if (number_at(train, step, "entropy") <= number_at(train, lowest, "entropy"))
            lowest = step;
    assert_below(number_at(train, lowest, "entropy"), 0.2 * number_at(train, 0, "entropy"));
    assert_below(number_at(train, lowest, "variety"), number_at(train, 0, "variety"));
}

TEST(the_same_seed_gives_the_same_models_and_another_seed_others) {
    succeed(PPO "--max_steps 3 --actor_dropout 0.1 --output_dir a");
    succeed(PPO "--max_steps 3 --actor_dropout 0.1 --output_dir b");
    succeed(PPO "--max_steps 3 --actor_dropout 0.1 --output_dir c --seed 5");
    succeed("diff -r a/actor b/actor && diff -r a/critic b/critic");
    succeed("no cmp a/actor/model.safetensors c/actor/model.safetensors");
}

TEST(batches_and_accumulation_change_neither_answers_nor_gradient_norms) {
    succeed(PPO "--max_steps 3 --output_dir a");
    succeed(
        PPO
        "--max_steps 3 --output_dir b --per_device_generation_batch_size 2 --micro_batch_tokens 10 "
        "--per_device_training_batch_size 4 --gradient_accumulation_steps 4 "
        "--actor_gradient_checkpointing --critic_gradient_checkpointing");
    static const char *const keys[] = {"tokens", "reward", "actor_grad_norm", "critic_grad_norm"};
    const cJSON *whole = events("a", "train"), *parts = events("b", "train");
    for (int step = 0; step < 3; step++)
        for (size_t i = 0; i < COUNT_OF(keys); i++) {
            double expected = number_at(whole, step, keys[i]);
            assert_near(number_at(parts, step, keys[i]), expected, 1e-4 * fabs(expected));
        }
}

TEST(a_prompt_at_the_limit_is_kept_and_a_longer_one_is_counted) {
    scratch_file("edge",
                 "{\"prompt\": \"1234\"}\n{\"prompt\": \"12345\"}\n{\"prompt\": \"123456\"}\n");
    Outcome run =
        succeed(PPO "--data_path edge --max_prompt_seq_len 5 --ignore_eos --output_dir out");
    assert_contains(run.err, "2 of 3 used (0 cut to 5 tokens); skipped: 1 with too long a prompt");
    assert_near(number_at(events("out", "train"), 0, "tokens"), 4 + 5 + 2 * 8, 0);
}

/* PPO's evaluation draws what `generate` does, so `score` can check what the reward model saw. */
static void check_scores_by_text(const char *reward_model, const char *flags) {
    succeed(PPO "--reward_model %s --eval_data_path rows --max_steps 1 --output_dir out %s",
            reward_model, flags);
    succeed("quartet generate --model actor --data_path rows --temperature 0.5 --max_new_tokens 8 "
            ">answers");
    const cJSON *scores =
        json_lines(succeed("quartet score --model %s --data_path answers", reward_model).out);
    double mean = 0;
    for (int i = 0; i < 64; i++)
        mean += number_at(scores, i, "score") / 64;
    assert_near(number_at(events("out", "eval"), 0, "reward"), mean, 1e-5);
}

TEST(the_reward_model_reads_prompt_answer_and_terminator) {
    check_scores_by_text("judge", "--temperature 0.5");
}

TEST(a_reward_model_of_another_family_reads_the_answers_as_text) {
    write_model("other", "opt", 32);
    succeed("sed -i 's/\"a\": 97/\"a\": 98/; s/\"b\": 98/\"b\": 97/' other/tokenizer.json");
    succeed("quartet reward --random_init --model other --data_path rows --max_steps 9 "
            "--output_dir foreign");
    check_scores_by_text("foreign", "--temperature 0.5 --critic_model actor");
    assert_refused(shell(PPO "--critic_model foreign"), 1, "has another vocabulary");
}

TEST(the_pipeline_runs_all_steps_and_shows_the_result) {
    Outcome run = succeed("quartet pipeline --model actor --data_path rows --overwrite "
                          "--output_dir all --max_steps 2 "
                          "--step3_args '--max_steps 3'");
    assert_contains(run.out, "---=== Finished Steps (1, 2, 3) in 0:00:");
    assert_contains(run.out, "\n  after PPO ");
    assert_contains(run.out, " held-out prompts:\n");
    assert_contains(run.out, "The final model is in all/step3/actor\n");
    assert_int_equal(cJSON_GetArraySize(events("all/step1", "train")), 2);
    assert_int_equal(cJSON_GetArraySize(events("all/step3", "train")), 3);
    assert_in_range(number_at(events("all/step2", "eval"), 0, "pairs"), 5, 12);
}

TEST(the_pipeline_takes_a_reward_base_with_another_vocabulary) {
    write_model("base", "gpt2", 32);
    succeed("sed -i 's/<|endoftext|>/<eos>/' base/tokenizer*.json");
    Outcome run = succeed("quartet pipeline --model actor --reward_base base --random_init "
                          "--data_path rows --output_dir mixed --max_steps 1");
    assert_contains(run.err, "critic: mixed/step1,");
    assert_contains(run.err, "reward model: mixed/step2, which has its own tokenizer");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(with_the_defaults_kl_starts_at_zero_and_the_reward_rises),
        cmocka_unit_test(a_collapse_shows_in_the_metrics_and_gives_a_warning),
        cmocka_unit_test(the_same_seed_gives_the_same_models_and_another_seed_others),
        cmocka_unit_test(batches_and_accumulation_change_neither_answers_nor_gradient_norms),
        cmocka_unit_test(a_prompt_at_the_limit_is_kept_and_a_longer_one_is_counted),
        cmocka_unit_test(the_reward_model_reads_prompt_answer_and_terminator),
        cmocka_unit_test(a_reward_model_of_another_family_reads_the_answers_as_text),
        cmocka_unit_test(the_pipeline_runs_all_steps_and_shows_the_result),
        cmocka_unit_test(the_pipeline_takes_a_reward_base_with_another_vocabulary),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
