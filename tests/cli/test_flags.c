/* argparse's rules. */
#include <stdio.h>

#include "cli/parse.h"
#include "tests/cli/program.h"

static Settings settings;

static Status parse(Command command, const char *line) {
    static char text[512], *words[256], *list_slots[256];
    int count;
    snprintf(text, sizeof text, "%s", line);
    settings = default_settings;
    TRY(split_words(text, words, &count));
    return parse_flags(command, (Words){words, count}, list_slots, &settings);
}

TEST(both_forms_prefixes_and_repeats_work) {
    assert_ok(parse(
        SFT, "--model x --zero=3 --gradient_checkpoint --seed 1 --seed=+1_000 --learning_rate 0."));
    assert_string_equal(settings.model.name_or_path, "x");
    assert_int_equal(settings.model.zero_stage, 3);
    assert_true(settings.model.gradient_checkpointing);
    assert_int_equal(settings.seed, 1000);
    assert_near(settings.model.learning_rate, 0, 0);

    assert_ok(parse(PPO, "--print_answers --cliprange 9.65e-6 --max_shard_size 1.5GB"));
    assert_true(settings.print_answers);
    assert_near(settings.ppo.cliprange, 9.65e-6, 0);
    assert_int_equal(settings.max_shard_size, 3 << 29);
    assert_ok(parse(REWARD, "--eval_iters -5"));
    assert_int_equal(settings.eval_iters, -5);
}

TEST(a_list_ends_at_the_next_flag_and_a_repeat_replaces_it) {
    assert_ok(parse(SFT, "--data_path z --data_path a 'b c' d\\ e --eval_data_path=f=g --seed 3"));
    assert_int_equal(settings.data_path.count, 3);
    assert_string_equal(settings.data_path.items[1], "b c");
    assert_string_equal(settings.data_path.items[2], "d e");
    assert_int_equal(settings.eval_data_path.count, 1);
    assert_string_equal(settings.eval_data_path.items[0], "f=g");
}

TEST(a_step_s_flags_are_one_value) {
    assert_ok(parse(
        PIPELINE,
        "--step1_args '--seed 3' --step2_args '--seed=3 --dropout=0' --step3_args=--ignore_eos"));
    assert_string_equal(settings.step_args[0], "--seed 3");
    assert_string_equal(settings.step_args[1], "--seed=3 --dropout=0");
    assert_string_equal(settings.step_args[2], "--ignore_eos");
    assert_ok(parse(PIPELINE, "--step3_args --ignore_eos --step1_args ''"));
    assert_string_equal(settings.step_args[2], "--ignore_eos");
}

TEST(a_bad_line_names_its_flag) {
    static const char *const cases[][2] = {
        {"--top_k 5", "unknown flag --top_k"},
        {"--min_length 20", "unknown flag --min_length"},
        {"--max-steps 1", "unknown flag --max-steps"},
        {"--", "unknown flag"},
        {"--offload_re", "ambiguous"},
        {"stray", "\"stray\" belongs to no flag"},
        {"--data_path=a b", "\"b\" belongs to no flag"},
        {"--ignore_eos=1", "--ignore_eos takes no value"},
        {"--actor_model_name_or_path --seed 1", "--actor_model_name_or_path needs a value"},
        {"--eval_data_path --seed 1", "--eval_data_path needs a value"},
        {"--output_dir ''", "--output_dir is empty"},
        {"--kl_coef -1e-3", "--kl_coef needs a value"},
        {"--kl_coef=-1e-3", "--kl_coef must be at least 0"},
        {"--kl_coef nan", "--kl_coef takes a number"},
        {"--gamma 1.5", "--gamma must be at most 1"},
        {"--max_steps 1e3", "--max_steps takes an integer"},
        {"--max_steps 0", "--max_steps must be at least 1"},
        {"--seed 99999999999", "--seed must be at most"},
        {"--seed 1__0", "--seed takes an integer"},
        {"--dtype fp8", "--dtype takes fp32|bf16|fp16"},
        {"--max_shard_size 3X", "a size such as"},
        {"--actor_lora_dim 8", "--actor_lora_dim is not supported"},
        {"--seed 'x", "not closed"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(parse(PPO, cases[i][0]), ERR_USAGE, cases[i][1]);
}

TEST(flags_that_change_nothing_are_accepted) {
    assert_ok(parse(PPO, "--deepspeed --local_rank=0 --enable_hybrid_engine --actor_lora_dim 0"));
    assert_memory_equal(&settings, &default_settings, sizeof settings);
    assert_contains(shell("quartet sft --deepspeed").err, "--deepspeed is not needed: ");
}

TEST(help_succeeds_and_a_usage_error_exits_with_2) {
    assert_contains(succeed("quartet --help").out, "pipeline");
    assert_contains(succeed("quartet ppo --seed x -h").out, "--kl_coef X\n");
    assert_contains(succeed("quartet --version").out, "quartet 0.");
    assert_refused(shell("quartet"), 2, "name a command");
    assert_refused(shell("quartet train"), 2, "unknown command \"train\"");
    assert_refused(shell("quartet sft --data_path x"), 2, "--model_name_or_path is required");
    assert_refused(shell("quartet sft --model x"), 2, "--data_path is required");
    assert_refused(shell("quartet --help >/dev/full"), 1, "cannot write");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_forms_prefixes_and_repeats_work),
        cmocka_unit_test(a_list_ends_at_the_next_flag_and_a_repeat_replaces_it),
        cmocka_unit_test(a_step_s_flags_are_one_value),
        cmocka_unit_test(a_bad_line_names_its_flag),
        cmocka_unit_test(flags_that_change_nothing_are_accepted),
        cmocka_unit_test(help_succeeds_and_a_usage_error_exits_with_2),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
