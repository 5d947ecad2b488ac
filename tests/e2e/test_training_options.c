/* LoRA, DPO, KTO, the EMA and DeepSpeed-Chat's lesser flags and files, from the command line. */
#include "tests/support/program.h"

#define PPO                                                                                        \
    "quartet ppo --actor_model_name_or_path actor --critic_model_name_or_path judge "              \
    "--data_path rows --max_prompt_seq_len 8 --max_answer_seq_len 4 --num_warmup_steps 0 "         \
    "--per_device_generation_batch_size 4 --per_device_training_batch_size 4 "
#define LORA "--actor_lora_dim 2 --critic_lora_dim 2 --only_optimize_lora --max_steps 3 "

static int set_up(void **state) {
    (void)state;
    succeed("for i in 1 2 3 4 5 6 7 8 9 10 11 12; do "
            "echo '{\"prompt\": \"'$i':\", \"chosen\": \" yes\", \"rejected\": \" no'$i'\"}'; done "
            "> rows");
    succeed("seq 100 160 > text.txt");
    write_model("model", "opt", 32);
    succeed("quartet sft --random_init --model model --data_path rows --max_steps 3 --output_dir "
            "actor");
    succeed("quartet reward --model actor --data_path rows --max_steps 3 --output_dir judge");
    return 0;
}

static double first_score(const char *model, const char *key) {
    return number_at(json_lines(succeed("quartet score --data_path rows --model %s", model).out), 0,
                     key);
}

TEST(with_only_lora_the_frozen_models_share_weights_unless_placed_apart_and_nothing_changes) {
    const char *plan = succeed(PPO LORA "--output_dir shared").err;
    assert_contains(plan, "shares the actor's\nreward model        0.0M  shares the critic's\n");
    plan =
        succeed(PPO LORA "--offload_reference_model --offload_reward_model --output_dir apart").err;
    assert_null(strstr(plan, "shares"));
    succeed("cmp shared/actor/model.safetensors apart/actor/model.safetensors");
    succeed("no cmp shared/actor/model.safetensors actor/model.safetensors");
    assert_below(1e-7, fabs(number_at(events("shared", "train"), 2, "kl")));
    assert_near(first_score("shared/critic/adapter", "chosen_score"),
                first_score("shared/critic", "chosen_score"), 1e-6);
    assert_null(strstr(succeed(PPO "--actor_lora_dim 2 --dry_run").out, "shares"));
}

TEST(a_lora_pattern_that_matches_nothing_names_its_flag_and_the_layers) {
    Outcome run = shell(PPO "--critic_lora_dim 2 --critic_lora_module_name query");
    assert_refused(run, 2, "--critic_lora_module_name: \"query\"");
    assert_contains(run.err, "model.decoder.layers.0.fc1");
}

TEST(an_earlier_adapter_does_not_outlive_its_model) {
    succeed("quartet sft --model actor --data_path rows --lora_dim 2 --output_dir again && test -d "
            "again/adapter");
    assert_refused(
        shell("quartet sft --model again/adapter --data_path rows --output_dir again --overwrite"),
        2, "would save over it");
    assert_contains(
        succeed("quartet sft --model again/adapter --data_path rows --lora_dim 2 --output_dir onto")
            .err,
        "no adapter is saved");
    succeed("quartet sft --model actor --data_path rows --output_dir again --overwrite && test ! "
            "-e again/adapter");
}

TEST(an_adapter_in_the_output_folder_is_a_finished_model) {
    succeed(
        "quartet sft --model actor --data_path rows --lora_dim 2 --output_dir lone && rm lone/*.*");
    assert_refused(shell("quartet sft --model actor --data_path rows --output_dir lone"), 2,
                   "--overwrite");
}

TEST(each_loss_of_dpo_learns_and_two_load_no_reference) {
#define DPO "quartet dpo --model actor --data_path rows --output_dir pairs --overwrite --loss_type "
    static const char *const losses[] = {"ipo", "hinge", "simpo", "orpo"};
    for (size_t i = 0; i < COUNT_OF(losses); i++) {
        succeed(DPO "%s --eval_data_path rows --max_steps 10 --learning_rate 1e-2", losses[i]);
        const cJSON *eval = events("pairs", "eval");
        assert_below(number_at(eval, -1, "loss"), 0.9 * number_at(eval, 0, "loss"));
        assert_near(number_at(eval, -1, "accuracy"), 1, 0);
        assert_int_equal(shell("grep -q 'config.json of --ref_model' pairs/run.json").exit, i >= 2);
    }
    assert_refused(shell(DPO "orpo --ref_model_name_or_path actor"), 2, "no use for --ref_model");
    assert_refused(shell(DPO "hinge --label_smoothing 0.1"), 2, "no use for --label_smoothing");
    assert_refused(shell(DPO "sigmoid --simpo_gamma 1"), 2, "no use for --simpo_gamma");
    static const char *const scaled_by_beta[] = {"sigmoid", "ipo", "hinge", "simpo"};
    for (size_t i = 0; i < COUNT_OF(scaled_by_beta); i++)
        assert_refused(shell(DPO "%s --beta 0", scaled_by_beta[i]), 2, "raise --beta");
    succeed(DPO "orpo --beta 0 --max_steps 1");
}

#define KTO "quartet kto --model actor --data_path labelled --output_dir kto "

TEST(kto_learns_from_labels_and_resumes_to_the_same_bits) {
    scratch_file("labelled.csv", "prompt,completion,label\n"
                                 "A long question:, yes,TRUE\nWhy?, for no reason at all,0\n"
                                 "So?, yes indeed,1\nAnd?,,false\nWell?, no,-1\n");
    Outcome run = succeed(KTO "--data_path labelled.csv "
                              "--eval_data_path labelled.csv --max_steps 12 --learning_rate 1e-2 "
                              "--per_device_train_batch_size 4 --save_steps 6");
    assert_contains(run.err, "2 desirable rows at weight 1, and 3 undesirable");
    const cJSON *eval = events("kto", "eval");
    assert_near(number_at(eval, 0, "loss"), 0.5, 1e-6);
    assert_below(number_at(eval, -1, "loss"), 0.4);
    assert_below(0, number_at(eval, -1, "chosen_reward"));
    assert_below(number_at(eval, -1, "rejected_reward"), 0);
    succeed("grep -q 'KTO loss' kto/report.html; mv kto/model.safetensors whole.safetensors; "
            "cp actor/model.safetensors kto; "
            "rm -rf kto/checkpoints/*12; sed -i '$d' kto/metrics.jsonl; "
            "quartet kto --output_dir kto --resume; cmp kto/model.safetensors whole.safetensors");
}

TEST(kto_refuses_rows_that_are_not_judged_and_names_an_imbalance) {
#define JUDGED(label) "{\"prompt\": \"A\", \"completion\": \" b\", \"label\": " label "}\n"
    scratch_file("labelled", JUDGED("true") JUDGED("null"));
    assert_refused(shell(KTO "--overwrite"), 1, "labelled:2: no \"label\"");
    scratch_file("labelled", JUDGED("true") JUDGED("4"));
    assert_refused(shell(KTO "--overwrite"), 1, "neither true nor false");
    assert_refused(shell(KTO "--overwrite --data_path rows"), 1, "quartet dpo");
    scratch_file("labelled", JUDGED("true") JUDGED("true") JUDGED("true") JUDGED("false")
                                 JUDGED("false, \"weight\": 0"));
    assert_refused(shell(KTO "--overwrite --per_device_train_batch_size 1"), 2, "two rows");
    assert_refused(shell(KTO "--overwrite --beta 0"), 2, "raise --beta");
    assert_contains(succeed(KTO "--overwrite").err, "pass --undesirable_weight 3");
}

TEST(dpo_starts_at_ln_2_and_learns_the_preference) {
    Outcome run =
        succeed("quartet dpo --model actor --data_path rows --eval_data_path rows --max_steps 10 "
                "--learning_rate 1e-2 --offload_reference_model --print_loss --output_dir dpo");
    assert_contains(run.out, "***** Evaluating rewards, Epoch 10/10 *****\nchosen: ");
    assert_contains(run.out, "Epoch: 0, Step: 0, Rank: 0, loss = 0.693147");
    assert_near(number_at(events("dpo", "train"), 0, "loss"), M_LN2, 1e-7);
    assert_below(number_at(events("dpo", "eval"), -1, "loss"), 0.5);
    assert_near(number_at(events("dpo", "eval"), -1, "accuracy"), 1, 0);
    assert_below(0, number_at(events("dpo", "summary"), 0, "swap_read_bytes"));
}

TEST(the_ema_is_the_same_wherever_it_lives_and_is_not_the_actor) {
    succeed(PPO "--enable_ema --dtype fp16 --max_steps 2 --output_dir ema");
    assert_contains(
        succeed(
            PPO
            "--enable_ema --dtype fp16 --max_steps 2 --offload_reference_model --output_dir ema2")
            .err,
        "\nEMA                 0.0M     0.1 MiB nvme");
    succeed("cmp ema/actor_ema/model.safetensors ema2/actor_ema/model.safetensors && "
            "grep -q float16 ema/actor_ema/config.json");
    succeed("no cmp ema/actor_ema/model.safetensors ema/actor/model.safetensors");
}

TEST(the_unsupervised_loss_is_logged_and_halves_ppo_s_gradient) {
    succeed(PPO "--max_steps 1 --output_dir plain");
    Outcome run = succeed(
        PPO "--max_steps 6 --unsupervised_dataset_name text.txt --unsup_coef 0 --output_dir mixed");
    const cJSON *mixed = events("mixed", "train");
    double norm = number_at(events("plain", "train"), 0, "actor_grad_norm");
    assert_near(number_at(mixed, 0, "actor_grad_norm"), norm / 2, 1e-6 * norm);
    assert_contains(run.err, "15 blocks of 12 tokens"); /* so they come round again */
    assert_contains(run.out, "| Unsupervised Loss: 5.");
    assert_below(5, number_at(mixed, 5, "unsupervised_loss"));
    assert_refused(shell(PPO "--unsupervised_dataset_name wikitext"), 2,
                   "--unsupervised_dataset_config_name");
    assert_refused(shell(PPO "--unsupervised_dataset_config_name x"), 2,
                   "needs --unsupervised_dataset_name");
    assert_refused(shell("echo hi > short.txt && " PPO "--unsupervised_dataset_name short.txt"), 1,
                   "one block of 12");
}

TEST(weights_that_follow_the_run_survive_a_resume_and_offloading) {
    scratch_file("narrow", "while read -r line; do echo \"{\\\"score\\\": ${#line}e-3}\"; done\n");
#define FOLLOWING                                                                                  \
    PPO "--reward_command 'sh narrow' --max_steps 6 --unsupervised_dataset_name text.txt "         \
        "--output_dir "
    succeed(FOLLOWING "unbroken --save_steps 3");
    succeed("mkdir -p resumed/checkpoints && cp -r unbroken/checkpoints/*3 resumed/checkpoints");
    Outcome run = succeed(FOLLOWING "resumed --resume --offload --actor_zero_stage 3");
    assert_contains(run.err, "resuming after step 3");
    succeed("cmp resumed/actor/model.safetensors unbroken/actor/model.safetensors");
    const cJSON *train = events("resumed", "train");
    assert_below(number_at(train, 5, "kl_coef"), 0.1);
    assert_below(0, fabs(number_at(train, 4, "unsup_coef") - number_at(train, 3, "unsup_coef")));
    assert_near(number_at(events("resumed", "summary"), 0, "skipped_updates"), 0, 0);
}

TEST(test_mode_stops_early_on_the_whole_run_s_schedule_and_saves) {
    succeed(PPO "--num_train_epochs 4 --enable_test_mode --output_dir epoch");
    succeed(PPO "--num_train_epochs 4 --enable_test_mode --test_stop_step 2 --output_dir two && "
                "test -f two/critic/config.json");
    const cJSON *train = events("epoch", "train");
    assert_int_equal(cJSON_GetArraySize(train), 3);
    assert_int_equal(cJSON_GetArraySize(events("two", "train")), 2);
    assert_near(number_at(train, 2, "actor_lr") / number_at(train, 0, "actor_lr"),
                (1 + cos(M_PI * 2 / 12)) / 2, 1e-9);
}

static double gradient_norm(const char *pad, const char *flags) {
    succeed("rm -rf padded out && cp -r actor padded && "
            "sed -i 's/^}/, \"pad_token_id\": %s}/' padded/config.json && "
            "quartet sft --model padded --data_path rows --max_steps 1 --output_dir out %s",
            pad, flags);
    return number_at(events("out", "train"), 0, "grad_norm");
}

TEST(the_pad_s_row_takes_a_gradient_from_the_texts_only_if_asked) {
    const char *y = "121"; /* of "yes" */
    double whole = gradient_norm("null", "");
    assert_below(1e-4 * whole, fabs(gradient_norm(y, "") - whole));
    assert_near(gradient_norm(y, "--train_pad_row"), whole, 0);
}

TEST(sft_only_data_is_used_whole) {
    assert_contains(succeed("quartet sft --model actor --data_path rows --data_split 1,1,1 "
                            "--sft_only_data_path rows rows")
                        .err,
                    "training rows: 28 of 28 used");
}

TEST(a_new_eot_token_grows_the_model_and_is_saved) {
    succeed("quartet sft --model actor --data_path rows --add_eot_token --eot_token '<|eot|>' "
            "--output_dir eot");
    assert_string_equal(
        succeed("echo '{\"text\": \"<|eot|>\"}' | quartet tokenize --model eot").out, "[257]\n");
    succeed("grep -q '\"vocab_size\":.264' eot/config.json && quartet generate --model eot "
            "--data_path rows");
}

TEST(bin_files_give_the_same_scores_under_both_of_upstream_s_prefixes) {
    succeed("quartet reward --model actor --data_path rows --max_steps 3 --save_format bin "
            "--output_dir bin && "
            "test ! -e bin/model.safetensors && grep -q rwtransformer.decoder.layers.0.fc1.weight "
            "bin/pytorch_model.bin");
    assert_near(first_score("bin", "chosen_score"), first_score("judge", "chosen_score"), 0);

    succeed("cp -r judge old && sed -i 's/\"model\\.decoder/\"rwtranrsformer.decoder/g; "
            "s/score\\.weight/v_head.weight/' old/model.safetensors");
    Text file = {0};
    assert_ok(file_read(scratch_path("old/model.safetensors"), &file));
    uint64_t length = (char *)memmem(file.bytes, file.length, "]}}", 3) + 3 - file.bytes - 8;
    length += strspn(file.bytes + 8 + length, " ");
    memcpy(file.bytes, &length, sizeof length);
    assert_ok(file_write(scratch_path("old"), "model.safetensors", text_str(&file)));
    text_free(&file);
    assert_near(first_score("old", "chosen_score"), first_score("judge", "chosen_score"), 0);
}

/* Here <|endoftext|> is the EOS, so upstream reads the score at the answer's last token. That is
 * where ours reads it, if that token is the terminator. */
TEST(a_reward_model_of_upstream_s_is_scored_without_a_terminator) {
    succeed("cp -r judge theirs && sed -i 's/\"vocab_size\"/\"end_token_id\": 256, &/' "
            "theirs/config.json");
    succeed("cp -r judge ends_in_s && sed -i 's/\"eos_token\":.\"[^\"]*\"/\"eos_token\": \"s\"/' "
            "ends_in_s/tokenizer_config.json");
    assert_near(first_score("theirs", "chosen_score"), first_score("ends_in_s", "chosen_score"),
                1e-6);
    assert_below(
        1e-4, fabs(first_score("theirs", "chosen_score") - first_score("judge", "chosen_score")));
    succeed("quartet reward --model theirs --data_path rows --output_dir ours && no grep -q "
            "end_token_id ours/config.json");
}

TEST(a_profile_lists_phases_and_ops_and_changes_no_result) {
    succeed(PPO "--max_steps 2 --output_dir unwatched");
    const char *table = succeed(PPO "--max_steps 2 --profile --output_dir watched").out;
    static const char *const parts[] = {"Profile of 2 steps",
                                        "\nactor: decode ",
                                        "\nreference: evaluate ",
                                        "\ncritic: train ",
                                        "\nactor: update ",
                                        "\n  matmul ",
                                        "\nall "};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        assert_contains(table, parts[i]);
    succeed("cmp watched/actor/model.safetensors unwatched/actor/model.safetensors");
}

/* Without evaluation data, SFT evaluates only to check the model that it is about to save. */
TEST(a_profile_ends_before_the_model_is_saved) {
    const char *table =
        succeed("quartet sft --model actor --data_path rows --max_steps 2 --profile "
                "--output_dir profiled")
            .out;
    assert_contains(table, ": train ");
    assert_null(strstr(table, ": evaluate "));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(
            with_only_lora_the_frozen_models_share_weights_unless_placed_apart_and_nothing_changes),
        cmocka_unit_test(a_lora_pattern_that_matches_nothing_names_its_flag_and_the_layers),
        cmocka_unit_test(an_earlier_adapter_does_not_outlive_its_model),
        cmocka_unit_test(an_adapter_in_the_output_folder_is_a_finished_model),
        cmocka_unit_test(each_loss_of_dpo_learns_and_two_load_no_reference),
        cmocka_unit_test(kto_learns_from_labels_and_resumes_to_the_same_bits),
        cmocka_unit_test(kto_refuses_rows_that_are_not_judged_and_names_an_imbalance),
        cmocka_unit_test(dpo_starts_at_ln_2_and_learns_the_preference),
        cmocka_unit_test(the_ema_is_the_same_wherever_it_lives_and_is_not_the_actor),
        cmocka_unit_test(the_unsupervised_loss_is_logged_and_halves_ppo_s_gradient),
        cmocka_unit_test(weights_that_follow_the_run_survive_a_resume_and_offloading),
        cmocka_unit_test(test_mode_stops_early_on_the_whole_run_s_schedule_and_saves),
        cmocka_unit_test(the_pad_s_row_takes_a_gradient_from_the_texts_only_if_asked),
        cmocka_unit_test(sft_only_data_is_used_whole),
        cmocka_unit_test(a_new_eot_token_grows_the_model_and_is_saved),
        cmocka_unit_test(bin_files_give_the_same_scores_under_both_of_upstream_s_prefixes),
        cmocka_unit_test(a_reward_model_of_upstream_s_is_scored_without_a_terminator),
        cmocka_unit_test(a_profile_lists_phases_and_ops_and_changes_no_result),
        cmocka_unit_test(a_profile_ends_before_the_model_is_saved),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
