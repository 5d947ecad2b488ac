/* argparse's rules. */
#include "cli/flags/lookup.h"
#include "cli/flags/parse.h"
#include "tests/support/program.h"

static CommandLine line;
static Settings settings;

static Status parse(Command command, const char *text) {
    line_free(&line);
    line = line_start(command);
    Status status = line_parse_text(&line, text, FROM_USER);
    settings = line.settings;
    return status;
}

TEST(both_forms_prefixes_and_repeats_work) {
    assert_ok(parse(
        SFT, "--model x --zero=3 --gradient_checkpoint --seed 1 --seed=+1_000 --learning_rate 0."));
    assert_string_equal(settings.model.name_or_path, "x");
    assert_int_equal(settings.model.zero_stage, 3);
    assert_true(settings.model.gradient_checkpointing);
    assert_int_equal(settings.run.seed, 1000);
    assert_near(settings.model.learning_rate, 0, 0);

    assert_ok(parse(PPO, "--print_answers --cliprange 9.65e-6 --max_shard_size 1.5GB"));
    assert_true(settings.log.print_answers);
    assert_near(settings.ppo.cliprange, 9.65e-6, 0);
    assert_int_equal(settings.export.max_shard_size, 3 << 29);
    assert_ok(parse(REWARD, "--eval_iters -5"));
    assert_int_equal(settings.evaluation.eval_iters, -5);
}

TEST(a_list_ends_at_the_next_flag_and_a_repeat_replaces_it) {
    assert_ok(parse(SFT, "--data_path z --data_path a 'b c' d\\ e --eval_data_path=f=g --seed 3"));
    assert_int_equal(settings.data.data_path.count, 3);
    assert_string_equal(settings.data.data_path.items[1], "b c");
    assert_string_equal(settings.data.data_path.items[2], "d e");
    assert_int_equal(settings.data.eval_data_path.count, 1);
    assert_string_equal(settings.data.eval_data_path.items[0], "f=g");
    assert_ok(parse(SFT, "--sft_only_data_path a --sft_only_data_path --seed 3"));
    assert_int_equal(settings.data.sft_only_data_path.count, 0);
}

TEST(a_prefix_means_what_it_means_to_deepspeed_chat) {
    assert_ok(parse(SFT, "--max 9 --pri --dr 0.5 --max_st 4"));
    assert_int_equal(settings.lengths.max_seq_len, 9);
    assert_true(settings.log.print_loss && !settings.print_settings && !settings.run.dry_run);
    assert_int_equal(settings.batch.max_steps, 4);
    assert_fails(parse(SFT, "--lora 8"), ERR_USAGE, "--lora is ambiguous");
    assert_fails(parse(SFT, "--save_ 8"), ERR_USAGE, "--save_ is ambiguous");
}

TEST(former_and_other_names_set_their_flags) {
    assert_ok(parse(PPO, "--per_device_train_batch_size 3 --per_device_mini_train_batch_size=2 "
                         "--generation_batch_numbers 5 --disable_critic_dropout"));
    assert_int_equal(settings.batch.generation_batch_size, 3);
    assert_int_equal(settings.batch.train_batch_size, 2);
    assert_int_equal(settings.batch.generation_batches, 5);
    assert_true(settings.critic.dropout == 0 && settings.model.dropout == AUTO);
    assert_ok(parse(REWARD, "--disable_dropout --deepscale_config c.json"));
    assert_near(settings.model.dropout, 0, 0);
    assert_string_equal(settings.deepspeed_config, "c.json");

    assert_ok(parse(CHAT, "--path m --max_new_tokens 9"));
    assert_ok(line_check_required(&line));
    assert_near(settings.generation.temperature, 0, 0);
    assert_ok(parse(EVAL, "--model_name_or_path_baseline a --model_name_or_path_finetune b "
                          "--num_beams 1 --num_beam_groups 1 --top_k 4 --penalty_alpha 0.6 "
                          "--num_return_sequences 1 --language Japanese --add_eot_token"));
    assert_string_equal(settings.eval.baseline, "a");
    assert_string_equal(settings.model.name_or_path, "b");
    assert_ok(parse(EVAL, "--model m --num_padding_at_beginning 1"));
    assert_near(settings.generation.temperature, 0, 0);
}

TEST(no_command_has_a_name_twice) {
    FlagMatch meaning;
    for (Command command = 1; command <= LAUNCHER; command <<= 1) {
        for (const Flag *flag = flags; flag < flags + flag_count; flag++) {
            if (!(flag->commands & command))
                continue;
            assert_ok(flag_look_up(command, lasting_text("--%s", flag->name), &meaning));
            assert_ptr_equal(meaning.flag, flag);
        }
        for (const Alias *alias = aliases; alias < aliases + alias_count; alias++) {
            if (!(alias->commands & command))
                continue;
            const char *word = lasting_text("%s%s", alias->name[1] ? "--" : "-", alias->name);
            assert_ok(flag_look_up(command, word, &meaning));
            assert_string_equal(meaning.flag->name, alias->flag);
        }
    }
}

TEST(the_manual_comes_from_the_table) {
    if (shell("quartet manual markdown | cmp - '" SOURCE_DIR "/docs/flags.md'").exit != 0)
        FAIL_TEST("docs/flags.md is stale; run: build/quartet manual markdown >docs/flags.md");
    assert_contains(succeed("quartet manual man").out, ".TP\n\\fB\\-\\-kl_coef X\\fR\n");
    assert_contains(succeed("quartet sft --hel").out, "\nLoRA:\n  --use_peft\n");
    assert_refused(shell("quartet manual pdf"), 2, "markdown, man and bash");

    static const char *const completions[][2] = {
        {"re", "reward report\n"},
        {"ppo --kl", "--kl_coef --kl_target\n"},
        {"sft --kl", "\n"},
        {"sft --dtype f", "fp32 fp16\n"},
        {"sft --dtype = b", "bf16\n"},
    };
    succeed("quartet manual bash >completion");
    for (size_t i = 0; i < COUNT_OF(completions); i++)
        assert_string_equal(succeed("bash -c '. ./completion; COMP_WORDS=(quartet \"$@\") "
                                    "COMP_CWORD=$#; _quartet; echo \"${COMPREPLY[*]}\"' - %s",
                                    completions[i][0])
                                .out,
                            completions[i][1]);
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
        {"--max-steps 1", "unknown flag --max-steps; did you mean --max_steps?"},
        {"--actor_lerning_rate=1", "--actor_lerning_rate; did you mean --actor_learning_rate?"},
        {"-seed 1", "unknown flag -seed; did you mean --seed?"},
        {"--", "unknown flag"},
        {"--offload_re", "ambiguous"},
        {"stray", "\"stray\" belongs to no flag"},
        {"--data_path=a b", "\"b\" belongs to no flag"},
        {"--ignore_eos=1", "--ignore_eos takes no value"},
        {"--load_in_4bit True", "--load_in_4bit takes no value, but \"True\" follows it"},
        {"--disable_actor_dropout 1", "--disable_actor_dropout takes no value, but"},
        {"--load_in_4bit --seed 1 2", "\"2\" belongs to no flag"},
        {"--actor_model_name_or_path --seed 1", "--actor_model_name_or_path needs a value"},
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
        {"--inference_tp_size two", "--inference_tp_size takes an integer"},
        {"--disable_actor_dropout=1", "--disable_actor_dropout takes no value"},
        {"--disable_dropout", "unknown flag --disable_dropout"},
        {"--seed 'x", "not closed"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(parse(PPO, cases[i][0]), ERR_USAGE, cases[i][1]);
}

TEST(flags_that_change_nothing_are_accepted) {
    assert_ok(parse(PPO, "--deepspeed --local_rank=0 --enable_hybrid_engine"));
    Settings defaults = command_defaults(PPO);
    assert_memory_equal(&settings, &defaults, sizeof settings);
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

/* OpenMP prints its settings each time that it starts. */
TEST(threads_spin_briefly_unless_the_user_says_otherwise) {
#define LAST_SPIN_COUNT                                                                            \
    "OMP_DISPLAY_ENV=verbose \"$QUARTET\" --version 2>&1 | grep -o 'GOMP_SPINCOUNT = .*' | tail "  \
    "-n 1"
    assert_string_equal(succeed("env -u OMP_WAIT_POLICY -u GOMP_SPINCOUNT " LAST_SPIN_COUNT).out,
                        "GOMP_SPINCOUNT = '10000'\n");
    assert_string_equal(succeed("GOMP_SPINCOUNT=7 " LAST_SPIN_COUNT).out, "GOMP_SPINCOUNT = '7'\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_spin_briefly_unless_the_user_says_otherwise),
        cmocka_unit_test(both_forms_prefixes_and_repeats_work),
        cmocka_unit_test(a_list_ends_at_the_next_flag_and_a_repeat_replaces_it),
        cmocka_unit_test(a_prefix_means_what_it_means_to_deepspeed_chat),
        cmocka_unit_test(former_and_other_names_set_their_flags),
        cmocka_unit_test(no_command_has_a_name_twice),
        cmocka_unit_test(the_manual_comes_from_the_table),
        cmocka_unit_test(a_step_s_flags_are_one_value),
        cmocka_unit_test(a_bad_line_names_its_flag),
        cmocka_unit_test(flags_that_change_nothing_are_accepted),
        cmocka_unit_test(help_succeeds_and_a_usage_error_exits_with_2),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
