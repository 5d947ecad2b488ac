/* GRPO and RLOO, and evaluation along the run, from the command line. A token is a byte here.
 * tests/oracle/check_estimators.py compares the losses with TRL's. */
#include "tests/support/program.h"

#define PPO                                                                                        \
    "quartet ppo --actor_model actor --data_path rows --max_answer_seq_len 2 --output_dir out "    \
    "--per_device_generation_batch_size 4 --per_device_training_batch_size 4 "
#define CHECKED PPO "--reward_command 'sh checker' "
#define FRESH CHECKED "--overwrite "

/* The checker wants the letter in the row's column, which the actor gives half of the time. */
static int set_up(void **state) {
    Text rows = {0};
    (void)state;
    for (int i = 0; i < 16; i++)
        text_printf(&rows,
                    "{\"prompt\": \"Say it: %d\", \"chosen\": \"%c\", \"rejected\": \"z\", "
                    "\"wanted\": \"%c\"}\n",
                    i % 4, "abcd"[(i + i / 8) % 4], "abcd"[i % 4]);
    scratch_file("rows", rows.bytes);
    text_free(&rows);
    scratch_file("checker",
                 "while IFS= read -r line; do\n"
                 "wanted=${line##*\\\"wanted\\\": }\n"
                 "case $line in *\"\\\"answer\\\": ${wanted%?}\"*) x=1 ;; *) x=0 ;; esac\n"
                 "echo \"{\\\"score\\\": $x}\"\n"
                 "done\n");
    write_model("model", "llama", 32);
    succeed("quartet sft --random_init --model model --data_path rows --max_steps 60 "
            "--learning_rate 1e-2 --output_dir actor");
    return 0;
}

TEST(each_estimator_learns_from_a_checker_and_only_gae_has_a_critic) {
    static const char *const estimators[] = {"grpo", "rloo", "gae"};
    for (size_t i = 0; i < COUNT_OF(estimators); i++) {
        bool has_critic = strcmp(estimators[i], "gae") == 0;
        Outcome run =
            succeed(FRESH "--advantage %s --num_samples_per_prompt 8 --kl_coef 0.02 "
                          "--actor_learning_rate 2e-3 --max_steps 100 --eval_data_path rows",
                    estimators[i]);
        assert_int_equal(strstr(run.out, "Initializing Critic") != NULL, has_critic);
        assert_int_equal(shell("test -e out/critic").exit == 0, has_critic);
        assert_int_equal(shell("grep -q critic_loss out/metrics.jsonl").exit == 0, has_critic);
        assert_below(number_at(events("out", "eval"), 0, "reward"), 0.7);
        assert_below(0.9, number_at(events("out", "eval"), 1, "reward"));
        assert_near(number_at(events("out", "train"), 0, "tokens"), 4 * 8 * (9 + 2), 4);
    }
    succeed(FRESH "--advantage grpo --max_steps 1 && test ! -e out/critic");
}

TEST(how_a_step_is_cut_up_and_placed_changes_no_gradient) {
#define AS_GRPO FRESH "--advantage grpo --max_steps 3 --ppo_epochs 2 --generation_batches 2 "
    succeed(AS_GRPO "--output_dir whole");
    succeed(AS_GRPO "--offload --actor_zero_stage 3 --offload_reference_model && "
                    "cmp out/actor/model.safetensors whole/actor/model.safetensors");
    succeed(AS_GRPO "--micro_batch_tokens 1 --per_device_generation_batch_size 1 "
                    "--generation_batches 8");
    for (int step = 0; step < 3; step++) {
        double norm = number_at(events("whole", "train"), step, "actor_grad_norm");
        assert_below(0, norm);
        assert_near(number_at(events("out", "train"), step, "actor_grad_norm"), norm, 1e-4 * norm);
    }
}

TEST(without_a_critic_the_reward_model_may_still_stand_in_its_place) {
    succeed("quartet reward --model actor --data_path rows --output_dir judge");
    Outcome run = succeed(PPO "--overwrite --advantage rloo --critic_model judge --enable_ema "
                              "--actor_lora_dim 2 --only_optimize_lora --align_overflow");
    assert_contains(run.err, "reward model: judge");
    assert_contains(run.err, "no critic is loaded");
}

TEST(what_cannot_work_is_refused) {
    static const char *const cases[][2] = {
        {PPO, "--critic_model_name_or_path is required"},
        {PPO "--advantage grpo", "nothing scores the answers"},
        {FRESH "--advantage grpo --num_samples_per_prompt 1", "must be at least 2"},
        {FRESH "--advantage rloo --temperature 0", "all the same"},
        {FRESH "--keep_best_actor", "--keep_best_actor needs held-out prompts"},
        {FRESH "--eval_interval 2", "--eval_interval needs held-out prompts"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(shell("%s", cases[i][0]), 2, cases[i][1]);
    succeed(FRESH "--advantage grpo --max_steps 3 --save_steps 2 && rm out/metrics.jsonl");
    assert_refused(shell(CHECKED "--resume --advantage rloo --max_steps 3"), 1, "grpo before");
}

#define WATCHED "--advantage grpo --eval_data_path rows --eval_interval 2 --keep_best_actor "

TEST(evaluations_log_samples_and_do_not_change_the_training) {
    succeed(FRESH "--advantage grpo --max_steps 5 --output_dir plain");
    const cJSON *samples = json_lines(succeed("cat plain/samples.jsonl").out);
    assert_true(cJSON_IsFalse(member_at(samples, 0, "held_out")));
    assert_near(number_at(samples, -1, "step"), 4, 0);

    succeed(FRESH WATCHED "--max_steps 5 --eval_iters 2");
    succeed("cmp out/actor/model.safetensors plain/actor/model.safetensors");
    const cJSON *eval = events("out", "eval");
    samples = json_lines(succeed("cat out/samples.jsonl").out);
    assert_int_equal(cJSON_GetArraySize(eval), 4);
    assert_int_equal(cJSON_GetArraySize(samples), 4 * 8);
    for (int i = 0; i < 4; i++) {
        double sum = 0, mean = number_at(eval, i, "reward");
        for (int k = 0; k < 8; k++)
            sum += number_at(samples, 8 * i + k, "reward");
        assert_near(number_at(eval, i, "step"), i < 3 ? 2 * i : 5, 0);
        assert_near(number_at(eval, i, "prompts"), 8, 0);
        assert_near(mean, sum / 8, 1e-9);
        assert_near(number_at(eval, i, "reward_stderr"), sqrt(mean * (1 - mean) / 7), 1e-9);
        assert_string_equal(member_at(samples, 8 * i + 1, "prompt")->valuestring, "Say it: 1");
    }
}

/* This checker pays most at the second evaluation, whatever the answers are, and less when that
 * actor is measured again. */
TEST(the_best_actor_is_kept_also_across_a_resume) {
    scratch_file("moody",
                 "n=$(cat count)\nwhile read -r line; do\n"
                 "[ $n = $1 ] && exit 1\n"
                 "n=$((n + 1)) && echo $n >count\n"
                 "echo \"{\\\"score\\\": $((n <= 64 || n > 96 ? n % 2 : n <= 80 ? 9 : 7))}\"\n"
                 "done\n");
#define MOODY PPO WATCHED "--lr_scheduler_type constant --reward_command "
    succeed("echo 0 >count && " MOODY "'sh moody -1' --overwrite --max_steps 2 --output_dir two");
    succeed("echo 0 >count && " MOODY "'sh moody -1' --overwrite --max_steps 6 --output_dir six");
    assert_near(number_at(events("six", "summary"), 0, "best_step"), 2, 0);
    assert_near(number_at(events("six", "summary"), 0, "best_reward"), 7, 0);
    succeed("cmp six/actor_best/model.safetensors two/actor/model.safetensors");

    Outcome failed = shell("echo 0 >count && " MOODY "'sh moody 144' --overwrite --max_steps 6");
    assert_failed(failed, 1, "saved after step 4");
    succeed(MOODY "'sh moody -1' --resume --max_steps 6");
    succeed("diff -r out/actor_best six/actor_best && cmp out/samples.jsonl six/samples.jsonl");
    assert_near(number_at(events("out", "summary"), 0, "best_step"), 2, 0);

    /* As after a kill: the best is newer than the checkpoint, and does not come again. */
    succeed("echo 0 >count && " MOODY "'sh moody -1' --overwrite --max_steps 3 --save_steps 1 "
            "--save_total_limit 3 && rm -r out/metrics.jsonl out/checkpoints/*[23]");
    succeed(MOODY "'sh moody -1' --resume --max_steps 3");
    assert_near(number_at(events("out", "summary"), 0, "best_reward"), 7, 0);
    succeed("diff -r -x README.md out/actor_best six/actor_best");
}

/* The first held-out answer of the untrained actor gets 1000, and later ones get more on the whole.
 */
TEST(one_held_out_score_does_not_choose_the_best_actor) {
    scratch_file("lucky", "n=0\nwhile read -r line; do\nn=$((n + 1))\n"
                          "echo \"{\\\"score\\\": $((n == 1 ? 1000 : n % 2 + 3 * (n > 32)))}\"\n"
                          "done\n");
    succeed(MOODY "'sh lucky' --overwrite --max_steps 2");
    assert_below(number_at(events("out", "eval"), 1, "reward"),
                 number_at(events("out", "eval"), 0, "reward"));
    assert_near(number_at(events("out", "summary"), 0, "best_step"), 2, 0);
}

#define GRPO_FLAGS                                                                                 \
    " --model actor --data_path rows --max_answer_seq_len 2 --output_dir alone "                   \
    "--per_device_generation_batch_size 4 --per_device_training_batch_size 4 "                     \
    "--reward_command 'sh checker' "
#define GRPO "quartet grpo" GRPO_FLAGS

TEST(grpo_learns_at_its_defaults_with_no_reference) {
    Outcome run =
        succeed(GRPO "--overwrite --max_steps 100 --eval_data_path rows --keep_best_actor");
    assert_null(strstr(run.out, "Initializing Ref"));
    assert_below(number_at(events("alone", "eval"), 0, "reward"), 0.7);
    assert_below(0.9, number_at(events("alone", "eval"), 1, "reward"));
    double mean = number_at(events("alone", "train"), 0, "reward");
    assert_near(number_at(events("alone", "train"), 0, "reward_std"),
                sqrt(mean * (1 - mean) * 32 / 31), 1e-9);
    succeed("cd alone; test -e model.safetensors -a -e actor_best/config.json -a ! -e actor; "
            "no grep -q '\"kl\"' metrics.jsonl samples.jsonl; "
            "grep -q 'Tied groups' report.html; no grep -q KL report.html");
}

TEST(grpo_has_a_reference_at_a_kl_weight_and_is_then_ppo_s_grpo) {
    succeed(
        FRESH
        "--advantage grpo --max_steps 3 --ppo_epochs 2 --num_samples_per_prompt 8 --kl_coef 0.3");
    Outcome run = succeed(GRPO "--overwrite --max_steps 3 --num_iterations 2 --beta 0.3");
    assert_contains(run.out, "Initializing Ref");
    succeed("cmp alone/model.safetensors out/actor/model.safetensors");
    assert_near(number_at(events("alone", "train"), 2, "kl"),
                number_at(events("out", "train"), 2, "kl"), 0);
    succeed("quartet reward --model actor --data_path rows --output_dir scorer");
    assert_contains(succeed(GRPO "--overwrite --max_steps 1 --reward_model scorer").out,
                    "Initializing Ref");
}

/* Half of these prompts want a letter that the actor never gives. */
TEST(dynamic_sampling_replaces_ties_and_logs_the_first_answers) {
    succeed("sed '/Say it: [01]/s/\"wanted\": \"./\"wanted\": \"?/' rows >hard");
#define HARD GRPO "--overwrite --data_path hard --max_steps 4 --learning_rate 0 "
    succeed(HARD "--output_dir fixed");
    succeed(HARD "--dynamic_sampling");
    const cJSON *fixed = events("fixed", "train"), *dynamic = events("alone", "train");
    double ties = 0;
    for (int step = 0; step < 4; step++) {
        double tied = 4 * number_at(fixed, step, "tied_groups"),
               replaced = number_at(dynamic, step, "replaced_groups");
        assert_near(number_at(dynamic, step, "reward"), number_at(fixed, step, "reward"), 0);
        assert_true(replaced >= tied && replaced <= 8 * tied);
        assert_near(number_at(dynamic, step, "tokens"), (4 + replaced) * 8 * (9 + 2), 8);
        ties += tied;
    }
    assert_true(ties >= 8);
    succeed("grep -q 'Say it: [01]' fixed/samples.jsonl; no grep -q 'Say it: [01]' "
            "alone/samples.jsonl");
    succeed(GRPO "--overwrite --dynamic_sampling --max_steps 1 --reward_command "
                 "'while read -r line; do echo {\\\"score\\\": 1}; done'");
    assert_near(number_at(events("alone", "train"), 0, "replaced_groups"), 8 * 4, 0);
}

#define CONTROLS                                                                                   \
    "--overwrite --max_steps 4 --dynamic_sampling --loss_type cispo --scale_rewards batch "        \
    "--importance_sampling_level sequence --mask_truncated_completions --ppo_epochs 2 "            \
    "--num_samples_per_prompt 2 "

TEST(grpo_resumes_to_the_same_bits) {
    succeed(GRPO CONTROLS "--save_steps 1 --save_total_limit 9");
    succeed("mv alone/model.safetensors whole.safetensors; cp actor/model.safetensors alone; "
            " rm -r alone/checkpoints/*[34]; "
            "sed -i '$d' alone/metrics.jsonl");
    Outcome run = succeed("quartet grpo --output_dir alone --resume --reward_command 'sh checker'");
    assert_null(strstr(run.out, "Step 2/4"));
    assert_contains(run.out, "Step 3/4");
    succeed("cmp alone/model.safetensors whole.safetensors");
}

TEST(grpo_on_two_ranks_takes_the_steps_of_one) {
    need_mpi();
    succeed(GRPO CONTROLS "--output_dir one");
    succeed("timeout 100 mpirun --oversubscribe --bind-to none -np 2 \"$QUARTET\" grpo" GRPO_FLAGS
                CONTROLS "--per_device_generation_batch_size 2 --per_device_training_batch_size 2");
    const cJSON *one = events("one", "train"), *two = events("alone", "train");
    for (int step = 0; step < 4; step++) {
        double norm = number_at(one, step, "actor_grad_norm");
        assert_below(0, norm);
        assert_near(number_at(two, step, "actor_grad_norm"), norm, 1e-4 * norm);
        assert_near(number_at(two, step, "replaced_groups"),
                    number_at(one, step, "replaced_groups"), 0);
    }
}

/* With the actor held still, the updates of a step add up to the one that would cover it. */
TEST(a_token_weighs_the_same_in_all_the_updates_of_a_grpo_step) {
#define STILL                                                                                      \
    GRPO "--overwrite --max_steps 1 --learning_rate 0 --temperature 3 --max_answer_seq_len 6 "
    succeed(STILL "--output_dir once");
    succeed(STILL "--per_device_training_batch_size 1");
    double loss = number_at(events("once", "train"), 0, "actor_loss");
    assert_below(1e-2, fabs(loss));
    assert_near(number_at(events("alone", "train"), 0, "actor_loss"), loss, 1e-5);
}

TEST(what_grpo_cannot_learn_from_is_refused_or_named) {
    static const char *const cases[][2] = {
        {"--ref_model_name_or_path actor", "no reference is loaded"},
        {"--mask_truncated_completions --ignore_eos", "nothing to learn from"},
        {"--loss_type cispo --epsilon_high 0", "caps the ratio"},
        {"--num_generations 1", "grpo compares the answers"},
        {"--critic_model_name_or_path actor", "--critic_model_name_or_path"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(shell(GRPO "--overwrite %s", cases[i][0]), 2, cases[i][1]);
    assert_contains(succeed(GRPO "--overwrite --dry_run --loss_type cispo --epsilon_high 0.28").err,
                    "so 0.28 caps nearly all");
    Outcome run = succeed(
        GRPO "--overwrite --max_steps 1 --mask_truncated_completions --max_answer_seq_len 1");
    assert_contains(run.err, "every answer was cut off");
    assert_near(number_at(events("alone", "train"), 0, "actor_grad_norm"), 0, 0);
}

TEST(a_stop_string_finishes_an_answer_and_a_resume_keeps_it) {
    succeed(GRPO "--overwrite --max_steps 2 --save_steps 1 --stop a b c d");
    assert_below(number_at(events("alone", "train"), 0, "answer_length"), 1.25);
    assert_below(number_at(events("alone", "train"), 0, "truncated_fraction"), 0.1);
    assert_below(0.2, number_at(events("alone", "train"), 0, "reward")); /* it sees the letter */
    assert_null(strstr(succeed(GRPO "--resume").err, "--stop"));
    assert_contains(succeed(GRPO "--resume --stop z").err, "[\"z\"] now");
    assert_refused(shell(GRPO "--overwrite --stop ''"), 2, "--stop takes texts");
    assert_refused(shell(GRPO "--overwrite --stop a --ignore_eos"), 2, "leave one out");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_estimator_learns_from_a_checker_and_only_gae_has_a_critic),
        cmocka_unit_test(how_a_step_is_cut_up_and_placed_changes_no_gradient),
        cmocka_unit_test(without_a_critic_the_reward_model_may_still_stand_in_its_place),
        cmocka_unit_test(what_cannot_work_is_refused),
        cmocka_unit_test(one_held_out_score_does_not_choose_the_best_actor),
        cmocka_unit_test(evaluations_log_samples_and_do_not_change_the_training),
        cmocka_unit_test(the_best_actor_is_kept_also_across_a_resume),
        cmocka_unit_test(grpo_learns_at_its_defaults_with_no_reference),
        cmocka_unit_test(grpo_has_a_reference_at_a_kl_weight_and_is_then_ppo_s_grpo),
        cmocka_unit_test(dynamic_sampling_replaces_ties_and_logs_the_first_answers),
        cmocka_unit_test(grpo_resumes_to_the_same_bits),
        cmocka_unit_test(grpo_on_two_ranks_takes_the_steps_of_one),
        cmocka_unit_test(a_token_weighs_the_same_in_all_the_updates_of_a_grpo_step),
        cmocka_unit_test(what_grpo_cannot_learn_from_is_refused_or_named),
        cmocka_unit_test(a_stop_string_finishes_an_answer_and_a_resume_keeps_it),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
