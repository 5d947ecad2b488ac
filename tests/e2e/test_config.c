/* The config.yaml that a run writes, which repeats it; and what run.json says of its inputs. */
#include "tests/support/program.h"

#define START "--model_name_or_path tiny --random_init --data_path rows --max_steps 2 "

static int set_up(void **state __attribute__((unused))) {
    write_model("tiny", "llama", 256);
    succeed("head -n 4 " EXAMPLES "/train.jsonl >rows");
    return 0;
}

TEST(a_repeat_has_the_same_bits_from_any_folder_and_leaves_the_first_run_alone) {
    scratch_file("prompt",
                 "a: \"b\" #c\n\\ \t\u2028 \xC2\x85\xE2\x80\xAE\xE2\x80\xAC\x7F é\U0001F600");
    succeed(
        "quartet sft " START "--learning_rate 1e-3 --weight_decay 1e-5 --dropout 0.1 --seed 5 "
        "--threads 2 --chat_template human_assistant --system_prompt \"$(<prompt)\" --overwrite "
        "--report_to tensorboard --output_dir first");
    succeed("cp -r first kept; mkdir elsewhere; cd elsewhere; "
            "quartet sft --config ../first/config.yaml; diff -r ../first ../kept; "
            "cmp ../first/model.safetensors output/sft-*/model.safetensors; "
            "cmp <(grep system ../first/config.yaml) <(grep system output/*/config.yaml); "
            "cmp ../first/chat_template.jinja output/sft-*/chat_template.jinja; "
            "ls output/sft-*/tensorboard/quartet/sft/train/events.*");
    assert_contains(succeed("cat first/config.yaml").out, "weight_decay: 1.0e-05\n");
    succeed("quartet sft --config first/config.yaml --seed 6 --output_dir other; "
            "no cmp first/model.safetensors other/model.safetensors");
}

TEST(a_resumed_run_writes_the_config_of_the_whole_run) {
    succeed(
        "quartet sft " START "--save_steps 1 --learning_rate 1e-3 --micro_batch_tokens 128 "
        "--output_dir cut; rm -r cut/*.safetensors cut/*.json cut/config.yaml cut/checkpoints/*2; "
        "quartet sft --resume --output_dir cut; "
        "quartet sft --config cut/config.yaml --output_dir whole; "
        "cmp cut/model.safetensors whole/model.safetensors");
}

TEST(a_pipeline_is_repeated_whole_or_by_the_step) {
    scratch_file("steps.json", "{\"max_answer_seq_len\": 4, \"reward\": {\"seed\": 3}, "
                               "\"step3\": {\"kl_coef\": 0.5}}");
    succeed("quartet pipeline " START "--config steps.json --allow_weak_reward_model "
            "--step1_args '--learning_rate 1e-3' --output_dir all");
    assert_near(number_at(events("all/step3", "train"), 0, "kl_coef"), 0.5, 0);
    succeed("quartet pipeline --config all/config.yaml --output_dir again; "
            "for m in step1 step2 step3/actor step3/critic; do "
            "cmp {all,again}/$m/model.safetensors; done");
    succeed("quartet reward --config all/step2/config.yaml --output_dir two; "
            "quartet ppo --config all/step3/config.yaml --output_dir three; "
            "cmp {all/step2,two}/model.safetensors; cmp {all/step3,three}/actor/model.safetensors");
}

TEST(a_credential_is_in_no_file_and_a_repeat_takes_it_from_the_environment) {
#define GRPO "quartet grpo " START "--max_answer_seq_len 2 --num_samples_per_prompt 2 "
    scratch_file("judge", "#!/bin/sh\n[ $2 = hush-hush ] || exit 1\n"
                          "while read -r line; do echo \"{\\\"score\\\": $((n += 1))}\"; done\n");
    succeed("chmod +x judge; " GRPO "--reward_command './judge --key hush-hush' --output_dir a; "
            "MY_KEY=hush-hush " GRPO "--reward_command './judge --key hush-hush' --output_dir b");
    assert_refused(shell("quartet grpo --config a/config.yaml"), 2, "no QUARTET_REWARD_COMMAND");
    assert_refused(shell("quartet grpo --config b/config.yaml"), 2, "no MY_KEY");
    succeed("MY_KEY=hush-hush quartet grpo --config b/config.yaml --output_dir c; "
            "QUARTET_REWARD_COMMAND='./judge --key hush-hush' "
            "quartet grpo --config a/config.yaml --output_dir d; "
            "cmp {a,c}/model.safetensors; cmp {a,d}/model.safetensors; no grep -r hush a b c d");
    succeed("sed /hush/d judge >open; " GRPO
            "--reward_command 'sh open --mode strict' --output_dir e; "
            "grep -x 'reward_command: \"sh open --mode strict\"' e/config.yaml; "
            "grep 'MY_KEY.*# .* credential' b/config.yaml");
}

TEST(a_config_of_the_user_s_in_the_output_folder_stays) {
    scratch_file("own/config.yaml", "output_dir: own # mine\n");
    succeed("quartet sft " START "--config own/config.yaml; "
            "quartet sft " START "--config own/config.yaml --overwrite --seed 9; "
            "grep -q mine own/config.yaml; grep -q 'seed: 9' own/quartet-config.yaml");
    succeed("quartet sft " START
            "--output_dir edited; echo '# next: a lower rate' >>edited/config.yaml; "
            "quartet sft " START "--output_dir edited --overwrite; "
            "grep -q next: edited/config.yaml; echo >>edited/quartet-config.yaml");
    assert_failed(shell("quartet sft " START "--output_dir edited --overwrite"), 2, "move one");
}

TEST(run_json_has_the_versions_and_the_digests_that_sha256sum_gives) {
    cJSON *run;
    succeed("quartet sft " START "--output_dir base; "
            "quartet dpo " START "--model_name_or_path base --output_dir tuned");
    assert_ok(json_load(scratch_path("tuned"), "run.json", &run));
    assert_string_equal(json_member(json_member(run, "versions"), "quartet")->valuestring,
                        QUARTET_VERSION);
    const cJSON *inputs = json_member(run, "inputs"), *files = member_at(inputs, 1, "files");
    assert_int_equal(cJSON_GetArraySize(inputs), 2);
    assert_contains(succeed("sha256sum rows").out,
                    member_at(member_at(inputs, 0, "files"), 0, "sha256")->valuestring);
    assert_string_equal(member_at(files, 2, "name")->valuestring, "model.safetensors");
    assert_contains(succeed("sha256sum base/model.safetensors").out,
                    member_at(files, 2, "sha256")->valuestring);
    assert_below(0, json_member(json_member(run, "settings"), "learning_rate")->valuedouble);
    cJSON_Delete(run);
}

TEST(the_report_has_a_row_for_each_setting_that_differs) {
    succeed("quartet sft " START "--learning_rate 1e-3 --output_dir x; head -n 3 rows >fewer; "
            "quartet sft --config x/config.yaml --learning_rate 2e-3 --output_dir y; "
            "mv rows many; mv fewer rows; quartet sft " START
            "--learning_rate 1e-3 --output_dir z; "
            "mv many rows");
    assert_string_equal(
        succeed("quartet report x y --output - | grep scope=.row").out,
        "<tr><th scope=\"row\">learning_<wbr>rate</th><td>0.001</td><td>0.002</td></tr>\n");
    assert_contains(succeed("quartet report x z --output -").out, "data_<wbr>path <small>digest");
}

TEST(the_shipped_configs_are_valid) {
    succeed("cd " EXAMPLES "/../..; for config in scripts/examples/configs/*.yaml; do "
            "command=$(sed -n 's/^#   quartet \\([a-z]*\\) --config.*/\\1/p' $config); "
            "quartet $command --config $config --print_settings; done");
}

TEST(a_script_takes_its_model_and_folder_from_a_config) {
    scratch_file("s.yaml", "model_name_or_path: tiny\nrandom_init: true\ndata_path: rows\n"
                           "max_steps: 1\nzero_stage: 2\noutput_dir: scripted\n");
    succeed(SOURCE_DIR "/scripts/run_step1.sh --config s.yaml; test -s scripted/training.log; "
                       "grep -q 'zero_stage: 2' scripted/config.yaml");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_repeat_has_the_same_bits_from_any_folder_and_leaves_the_first_run_alone),
        cmocka_unit_test(a_resumed_run_writes_the_config_of_the_whole_run),
        cmocka_unit_test(a_pipeline_is_repeated_whole_or_by_the_step),
        cmocka_unit_test(a_credential_is_in_no_file_and_a_repeat_takes_it_from_the_environment),
        cmocka_unit_test(a_config_of_the_user_s_in_the_output_folder_stays),
        cmocka_unit_test(run_json_has_the_versions_and_the_digests_that_sha256sum_gives),
        cmocka_unit_test(the_report_has_a_row_for_each_setting_that_differs),
        cmocka_unit_test(the_shipped_configs_are_valid),
        cmocka_unit_test(a_script_takes_its_model_and_folder_from_a_config),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
