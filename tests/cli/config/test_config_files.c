/* YAML and JSON as people write them, what is refused, and what is said of unknown names. */
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/config/credentials.h"
#include "cli/config/read.h"
#include "cli/flags/lookup.h"
#include "tests/support/support.h"

static CommandLine line;
static const Settings *const got = &line.settings;

static Status load(Command command, const char *config, const char *more_flags) {
    line_free(&line);
    line = line_start(command);
    scratch_file("c.yaml", config);
    TRY(line_parse_text(&line, lasting_text("--config c.yaml %s", more_flags), FROM_USER));
    return config_file_read(&line);
}

TEST(numbers_and_switches_are_read_in_all_their_spellings) {
    assert_ok(load(SFT,
                   "learning_rate: 1e-5\nweight_decay: '.1'\nnum_train_epochs: 3.0\n"
                   "save_steps: 20_000\nmax_steps: 1e3\nmax_seq_len: auto\nseed: ~\n"
                   "memory_budget: 2G\nrandom_init: yes\noffload: True\nprint_loss: off\n"
                   "disable_dropout: true\nchat_template_date: 2024-07-26\nsystem_prompt: no\n",
                   ""));
    assert_near(got->model.learning_rate, 1e-5, 0);
    assert_near(got->model.weight_decay, 0.1, 0);
    assert_near(got->model.dropout, 0, 0);
    assert_int_equal(got->batch.num_train_epochs, 3);
    assert_int_equal(got->checkpoint.save_steps, 20000);
    assert_int_equal(got->batch.max_steps, 1000);
    assert_int_equal(got->lengths.max_seq_len, AUTO);
    assert_int_equal(got->run.seed, 1234);
    assert_int_equal(got->run.hardware.memory_budget, 2ULL << 30);
    assert_true(got->load.random_init && got->offload.trained && !got->log.print_loss);
    assert_string_equal(got->load.chat.date, "2024-07-26");
    assert_string_equal(got->load.chat.system_prompt, "no");
}

TEST(lists_mappings_and_blocks_become_the_flags_words) {
    assert_ok(load(SFT,
                   "\xEF\xBB\xBF# A comment\r\n---\r\ndata_path:\r\n- a b.csv\r\n- --c\r\n"
                   "eval_data_path:\r\n  one\r\ndata_split: [2, 4, 4]\r\n"
                   "data_columns: {prompt: q, chosen: a}\r\nsystem_prompt: |\r\n  A\r\n  B\r\n"
                   "chat_template_kwargs: {think: no, n: 1e3, s: '1', l: [~, 007]}\r\n",
                   ""));
    assert_int_equal(got->data.data_path.count, 2);
    assert_string_equal(got->data.data_path.items[0], "a b.csv");
    assert_string_equal(got->data.data_path.items[1], "--c");
    assert_string_equal(got->data.eval_data_path.items[0], "one");
    assert_string_equal(got->data.data_split, "2,4,4");
    assert_string_equal(got->data.data_columns, "prompt=q,chosen=a");
    assert_string_equal(got->load.chat.system_prompt, "A\nB\n");
    assert_string_equal(got->load.chat.kwargs,
                        "{\"think\": false, \"n\": 1e3, \"s\": \"1\", \"l\": [null, \"007\"]}");
}

TEST(a_tilde_is_the_home_folder_in_paths_alone) {
    setenv("HOME", "/home/me", true);
    assert_ok(load(SFT,
                   "output_dir: ~/out\ndata_path: [~/x, a/~, ~root/y, ~no-such-user/z]\n"
                   "system_prompt: ~/x",
                   ""));
    assert_string_equal(got->output.dir, "/home/me/out");
    const char *const paths[] = {"/home/me/x", "a/~",
                                 lasting_text("%s/y", getpwnam("root")->pw_dir), "~no-such-user/z"};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        assert_string_equal(got->data.data_path.items[i], paths[i]);
    assert_string_equal(got->load.chat.system_prompt, "~/x");
}

TEST(another_trainer_s_values_are_taken) {
    static const char *const cases[][2] = {
        {"dtype: bfloat16\noptim: adamw_torch", "bf16 adamw"},
        {"dtype: float16\noptim: adamw_torch_fused", "fp16 adamw"},
        {"dtype: float32\noptim: adamw_bnb_8bit", "fp32 adamw_8bit"},
        {"dtype: bf16\noptim: paged_adamw_8bit", "bf16 adamw_8bit"},
        {"dtype: bf16\noptim: paged_adamw_32bit", "bf16 adamw"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_ok(load(SFT, cases[i][0], ""));
        assert_string_equal(lasting_text("%s %s", type_names[got->run.hardware.dtype],
                                         optim_names[got->optimizer.optim]),
                            cases[i][1]);
    }
    assert_fails(load(SFT, "optim: bfloat16", ""), ERR_USAGE, "not \"bfloat16\"");
}

TEST(json_may_have_tabs_and_surrogate_pairs) {
    assert_ok(load(
        SFT, "{\n\t\"seed\":7,\n\t\"system_prompt\": \"\\ud83d\\ude00\\/\\\\ud83d\\\\ude00\"\n}",
        ""));
    assert_int_equal(got->run.seed, 7);
    assert_string_equal(got->load.chat.system_prompt, "\U0001F600/\\ud83d\\ude00");
}

TEST(flags_win_over_a_section_and_that_over_its_anchors_and_the_top) {
    assert_ok(
        load(PIPELINE,
             "x-a: &a {learning_rate: 1, weight_decay: 1}\nx-b: &b {weight_decay: 2}\n"
             "seed: 1\nmax_steps: 1\noffload: true\nnum_train_epochs: 4\nreward:\n"
             "  learning_rate: 3\n  <<: [*a, *b]\n  seed: 2\n  max_steps: 2\n  offload: false\n",
             "--max_steps 3"));
    CommandLine step = line_derive(&line, REWARD);
    assert_ok(config_file_read_section(&line, STAGE_REWARD, &step));
    assert_near(step.settings.model.learning_rate, 3, 0);
    assert_near(step.settings.model.weight_decay, 1, 0);
    assert_int_equal(step.settings.run.seed, 2);
    assert_int_equal(step.settings.batch.max_steps, 3);
    assert_int_equal(step.settings.batch.num_train_epochs, 4);
    assert_true(got->offload.trained && !step.settings.offload.trained);
    line_free(&step);
}

TEST(a_fault_is_named_with_its_line) {
    static const char *const faults[][2] = {
        {"seed: 1\n\nseed: 2", "c.yaml:3: \"seed\" is on line 1 too"},
        {"beta: 1\nkl_coef: 2", "c.yaml:2: kl_coef means the same as beta on line 1"},
        {"\nseed: 1.5", "c.yaml:2: --seed takes an integer"},
        {"offload: 1", "offload takes true or false"},
        {"seed: [1]", "seed takes one value, not a list"},
        {"data_path: [{a: b}]", "data_path takes a list of words, not a mapping"},
        {"system_prompt: ''", "system_prompt is empty"},
        {"seed: 1\n\tlam: 1", "c.yaml:2: not YAML"},
        {"\nsystem_prompt: \xE9t\xE9", "c.yaml:2: invalid trailing UTF-8"},
        {"system_prompt: \"a\\0b\"", "cannot hold a NUL"},
        {"seed: !!python/object/apply:os.getpid []", "a tag after !"},
        {"x-a: &a [*a]", "names no anchor"},
        {"<<: 1", "<< takes a mapping"},
        {"seed: 1\n---\nseed: 2", "a second document"},
        {"learning_rate:1e-4\nseed: 1", "c.yaml:1: add a space after \"learning_rate:\""},
        {"seed: 1\nbeta:1\n\nlam: 1", "c.yaml:2: add a space after \"beta:\""},
        {"seed: 1\nbeta:1\n", "c.yaml:2: add a space after \"beta:\""},
        {"\nbeta:1", "c.yaml:2: add a space after \"beta:\""},
        {"peft_config: {r: 8}", "did you mean use_peft, with lora_r"},
        {"lora_task_type: CAUSAL_LM", "leave it out"},
        {"seed 1", "lines of \"flag: value\""},
        {"config: c.yaml", "cannot name another"},
        {"sft: {seed: 1}", "for `quartet pipeline`, where --step 1"},
        {"reward_url: ${env:QUARTET_UNSET}", "reward_url: the environment has no QUARTET_UNSET"},
    };
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        assert_int_not_equal(load(GRPO, faults[i][0], ""), OK);
        assert_contains(status_message(), faults[i][1]);
    }
    assert_ok(load(GRPO, "reward_url: ${env:QUARTET_UNSET}", "--reward_url http://host"));
    assert_ok(load(GRPO, "# nothing\n", ""));
}

TEST(size_nesting_and_aliases_have_limits) {
    Text config = {0};
    text_printf(&config, "x-0: &a0 laugh\n");
    for (int i = 1; i < 40; i++)
        text_printf(&config, "x-%d: &a%d [*a%d, *a%d, *a%d]\n", i, i, i - 1, i - 1, i - 1);
    assert_fails(load(SFT, config.bytes, ""), ERR_INPUT, "with its aliases written out");
    text_clear(&config);
    for (int i = 0; i < 200000; i++)
        text_append(&config, str_from("["));
    assert_fails(load(SFT, config.bytes, ""), ERR_INPUT, "nested more than 16 deep");
    assert_fails(load(SFT, "", "--config /dev/zero"), ERR_INPUT, "over 256 KiB");
    text_free(&config);
}

TEST(all_unknown_keys_are_named_with_what_was_meant) {
    assert_fails(
        load(SFT,
             "dataset_name: a\nlearning-rate: 1\nmax_length: 8\nbf16: true\npacking: true\n"
             "gamma: 1\nhub_token: hush",
             ""),
        ERR_USAGE,
        "c.yaml:1: unknown key dataset_name; did you mean data_path?\n"
        "c.yaml:2: unknown key learning-rate; did you mean learning_rate?\n"
        "c.yaml:3: unknown key max_length; did you mean max_seq_len?\n"
        "c.yaml:4: unknown key bf16; did you mean dtype, which takes bf16, fp16 or fp32?\n"
        "c.yaml:5: unknown key packing; leave it out: nothing is padded\n"
        "c.yaml:6: unknown key gamma; it is for ppo\n");
    assert_null(strstr(status_message(), "hush"));
    assert_fails(load(PIPELINE, "learning_rate: 1", ""), ERR_USAGE,
                 "the section sft, reward or ppo");
}

TEST(another_trainer_s_flag_leads_to_the_command_s_own) {
    FlagMatch match;
    assert_fails(flag_look_up(PPO, "--pretrain", &match), ERR_USAGE, "--actor_model_name_or_path?");
    assert_fails(flag_look_up(SFT, "--pretrain", &match), ERR_USAGE, "--model_name_or_path?");
    assert_fails(flag_look_up(PPO, "--max_epochs=2", &match), ERR_USAGE, "--ppo_epochs?");
    assert_fails(flag_look_up(DPO, "--max_epochs", &match), ERR_USAGE, "--num_train_epochs?");
    assert_fails(flag_look_up(PPO, "--lerning_rate", &match), ERR_USAGE, "--actor_learning_rate?");
    assert_fails(flag_look_up(GRPO, "--remote_rm_url", &match), ERR_USAGE, "--reward_url?");
    assert_fails(flag_look_up(EVAL, "--max_answer_seq_len", &match), ERR_USAGE,
                 "--max_new_tokens?");
}

TEST(other_commands_are_listed_under_the_name_that_they_take) {
    FlagMatch match;
    assert_fails(
        flag_look_up(DPO, "--max_prompt_length", &match), ERR_USAGE,
        "--max_prompt_length; it is --max_prompt_seq_len in pipeline, ppo, grpo, distill, data");
    assert_fails(flag_look_up(SCORE, "--lora_rank", &match), ERR_USAGE, "; it is --lora_r in ");
    assert_fails(flag_look_up(SCORE, "--lr", &match), ERR_USAGE,
                 "; it is --actor_learning_rate in ppo");
    assert_fails(load(DPO, "eps_clip: 1", ""), ERR_USAGE, "eps_clip; it is cliprange in ");
}

TEST(trl_s_batch_sizes_lead_to_ours_and_to_what_they_count) {
    FlagMatch match;
    assert_fails(flag_look_up(GRPO, "--per_device_train_batch_size", &match), ERR_USAGE,
                 "--per_device_training_batch_size, or --per_device_generation_batch_size, which "
                 "both count prompts");
    assert_fails(load(GRPO, "per_device_train_batch_size: 2", ""), ERR_USAGE,
                 "mean per_device_training_batch_size, or per_device_generation_batch_size, which");
    assert_fails(flag_look_up(GRPO, "--generation_batch_size", &match), ERR_USAGE,
                 "--per_device_generation_batch_size, which counts one rank's prompts");
}

TEST(what_we_lack_is_named_and_not_taken_for_a_misspelling) {
    static const char *const cases[][2] = {
        {"--reward_weights", "Quartet has no weights for the scores"},
        {"--lora_modules_to_save", "Quartet has no choice of modules"},
        {"--use_dora", "Quartet has no DoRA"},
        {"--bnb_4bit_quant_type=nf4", "leave it out: --load_in_4bit is always NF4"},
        {"--use_bnb_nested_quant", "without double quantization"},
        {"--bnb_4bit_compute_dtype", "did you mean --dtype"},
    };
    FlagMatch match;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(flag_look_up(GRPO, cases[i][0], &match), ERR_USAGE, cases[i][1]);
}

TEST(only_what_is_known_to_be_no_credential_is_kept) {
#define WITHHELD "${env:QUARTET_FLAG}"
    static const char *const cases[][2] = {
        {"sh check.sh --mode strict --limit 0.5 -v", NULL},
        {"KEY=$JUDGE_KEY ./check.sh --token \"${JUDGE_KEY}\"", NULL},
        {"http://localhost:5000/get_reward", NULL},
        {"./check.sh --key sk-0123456789", "./check.sh --key ${env:JUDGE_KEY}"},
        {"./check.sh -H 'Authorization: Bearer sk-0123456789' https://host/v1/score",
         "./check.sh -H 'Authorization: Bearer ${env:JUDGE_KEY}' https://host/v1/score"},
        {"https://me:sk-0123456789@host/?key=sk-0123456789",
         "https://me:${env:JUDGE_KEY}@host/?key=${env:JUDGE_KEY}"},
        {"https://host/hush", WITHHELD},
        {"https://host/score?key=hush", WITHHELD},
        {"https://host#hush", WITHHELD},
        {"https://hush@host", WITHHELD},
        {"https://me:hu'sh@host", WITHHELD},
        {"./check.sh hush", WITHHELD},
        {"./check.sh -phush", WITHHELD},
        {"./check.sh --password=sh", WITHHELD},
        {"./check.sh --pin 1234", WITHHELD},
        {"./check.sh --judge hush", WITHHELD},
        {"./check.sh --code 123456", WITHHELD},
        {"./check.sh --judge sh", WITHHELD},
        {"./check.sh --with 9fK2x81LqpZ", WITHHELD},
        {"./check.sh --key sk-0123456789hush", WITHHELD},
        {"./check.sh HUSH==", WITHHELD},
        {"DB=hush ./check.sh", WITHHELD},
        {"./check.sh --url postgres://me:hush@host", WITHHELD},
    };
    scratch_file("check.sh", "");
    setenv("JUDGE_KEY", "sk-0123456789", true);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Text shown = {0}, restored = {0};
        unsetenv("QUARTET_FLAG");
        credentials_withhold(&shown, "flag", cases[i][0]);
        assert_string_equal(shown.bytes, cases[i][cases[i][1] != NULL]);
        setenv("QUARTET_FLAG", cases[i][0], true);
        assert_ok(credentials_restore(&restored, shown.bytes));
        assert_string_equal(restored.bytes, cases[i][0]);
        text_free(&shown);
        text_free(&restored);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_and_switches_are_read_in_all_their_spellings),
        cmocka_unit_test(lists_mappings_and_blocks_become_the_flags_words),
        cmocka_unit_test(a_tilde_is_the_home_folder_in_paths_alone),
        cmocka_unit_test(another_trainer_s_values_are_taken),
        cmocka_unit_test(json_may_have_tabs_and_surrogate_pairs),
        cmocka_unit_test(flags_win_over_a_section_and_that_over_its_anchors_and_the_top),
        cmocka_unit_test(a_fault_is_named_with_its_line),
        cmocka_unit_test(size_nesting_and_aliases_have_limits),
        cmocka_unit_test(all_unknown_keys_are_named_with_what_was_meant),
        cmocka_unit_test(another_trainer_s_flag_leads_to_the_command_s_own),
        cmocka_unit_test(other_commands_are_listed_under_the_name_that_they_take),
        cmocka_unit_test(trl_s_batch_sizes_lead_to_ours_and_to_what_they_count),
        cmocka_unit_test(what_we_lack_is_named_and_not_taken_for_a_misspelling),
        cmocka_unit_test(only_what_is_known_to_be_no_credential_is_kept),
    };
    return chdir(scratch_path(".")) || cmocka_run_group_tests(tests, NULL, NULL);
}
