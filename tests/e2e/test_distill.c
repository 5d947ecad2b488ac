/* quartet distill, from the command line. tests/oracle/check_distillation.py has its arithmetic. */
#include "tests/support/program.h"

#define FLAGS                                                                                      \
    "quartet distill --model_name_or_path student --teacher_model_name_or_path teacher "           \
    "--data_path rows "                                                                            \
    "--eval_data_path rows --max_completion_length 6 --num_warmup_steps 0 --learning_rate 1e-2 "
#define DISTILL FLAGS "--per_device_train_batch_size 6 "
#define MIXED DISTILL "--max_steps 6 --lmbda 0.5 --beta 0.5 --micro_batch_tokens 20 "

/* The teacher is of another family and width, and its table has rows of padding. */
static int set_up(void **state) {
    (void)state;
    succeed("for i in $(seq 7); do echo '{\"prompt\": \"'$i':\", \"completion\": \" yes\"}'; done "
            ">rows; sed 's/, \"completion.*/}/' rows >prompts");
    write_model("small", "llama", 32);
    write_model("large", "gpt_neox", 32);
    succeed("sed -i 's/257/272/; s/\"hidden_size\": 32/\"hidden_size\": 48/' large/config.json");
    succeed("quartet sft --random_init --data_path rows --model small --max_steps 1 "
            "--output_dir student; quartet sft --random_init --data_path rows --model large "
            "--max_steps 30 --learning_rate 1e-2 --output_dir teacher");
    return 0;
}

static void assert_same_weights(const char *a, const char *b) {
    succeed("cmp %s/model.safetensors %s/model.safetensors", a, b);
}

static double on_policy_steps(const char *folder) {
    const cJSON *train = events(folder, "train");
    double steps = 0;
    for (int i = 0; i < cJSON_GetArraySize(train); i++)
        steps += number_at(train, i, "on_policy");
    return steps;
}

TEST(from_prompts_alone_the_student_learns_the_teacher_s_answer) {
    succeed(DISTILL "--data_path prompts --max_steps 150 --keep_best_model --output_dir learned; "
                    "cmp learned/model.safetensors learned/model_best/model.safetensors");
    const cJSON *eval = events("learned", "eval");
    assert_below(number_at(eval, -1, "kl"), number_at(eval, 0, "kl") / 2);
    assert_near(number_at(eval, -1, "loss"), number_at(eval, -1, "token_kl"), 0);
    assert_near(on_policy_steps("learned"), 150, 0);
    succeed(
        "grep -q 'KL to the teacher' learned/report.html; grep -q answer learned/samples.jsonl");
    assert_contains(succeed("quartet generate --model learned --data_path prompts --temperature 0 "
                            "--max_new_tokens 4")
                        .out,
                    "\" yes\"");
}

TEST(a_model_is_no_distance_from_itself) {
    succeed(DISTILL "--teacher_model_name_or_path student --max_steps 1 --output_dir itself");
    assert_near(number_at(events("itself", "eval"), 0, "kl"), 0, 0);
    assert_near(number_at(events("itself", "train"), 0, "grad_norm"), 0, 0);
}

TEST(neither_offloading_nor_a_resume_changes_a_bit) {
    succeed(MIXED "--save_steps 3 --output_dir whole");
    assert_in_range(on_policy_steps("whole"), 1, 5);
    succeed(MIXED "--offload_reference_model --offload --zero_stage 3 --gradient_checkpointing "
                  "--output_dir offloaded");
    assert_below(0, number_at(events("offloaded", "summary"), 0, "swap_read_bytes"));
    assert_same_weights("offloaded", "whole");
    succeed("mkdir -p resumed/checkpoints; cp -r whole/checkpoints/*3 resumed/checkpoints");
    assert_refused(
        shell(MIXED "--output_dir resumed --resume --teacher_model_name_or_path student"), 1,
        "model_name_or_path");
    assert_contains(succeed("quartet distill --output_dir resumed --resume").err, "after step 3");
    assert_same_weights("resumed", "whole");
}

TEST(the_teacher_may_answer_and_the_student_train_only_lora) {
    succeed(DISTILL "--data_path prompts --lmbda 0 --seq_kd --beta 0 --temperature 0 --lora_dim 4 "
                    "--only_optimize_lora --max_steps 8 --output_dir lora; test -d lora/adapter");
    const cJSON *train = events("lora", "train");
    assert_near(number_at(train, 0, "answer_length"), 5, 0); /* " yes" and the EOS */
    assert_below(number_at(train, -1, "loss"), number_at(train, 0, "loss"));
}

/* At this temperature one token in 18 is from a row that the other model lacks. */
TEST(either_table_may_be_the_one_with_padding) {
    const char *flags[] = {"--lmbda 0 --seq_kd",
                           "--model teacher --teacher_model_name_or_path student"};
    for (int i = 0; i < 2; i++) {
        succeed(DISTILL "--temperature 50 --max_steps 3 --overwrite %s --output_dir a; " DISTILL
                        "--temperature 50 --max_steps 3 --overwrite %s --output_dir b "
                        "--offload_reference_model --offload --zero_stage 3",
                flags[i], flags[i]);
        assert_near(number_at(events("a", "summary"), 0, "skipped_updates"), 0, 0);
        assert_same_weights("a", "b");
    }
}

/* Seven rows in steps of six, so every second step leaves a rank with none. */
TEST(two_ranks_that_shard_both_models_agree_with_one) {
    need_mpi();
    succeed(MIXED "--output_dir one");
    succeed("quartet() { timeout 100 mpirun --oversubscribe --bind-to none -np 2 \"$QUARTET\" "
            "\"$@\"; }; " MIXED
            "--per_device_train_batch_size 3 --zero_stage 3 --ref_zero_stage 3 --output_dir two");
    for (int step = 0; step < 6; step++)
        for (const char *const *key = (const char *[]){"loss", "grad_norm", NULL}; *key; key++) {
            double expected = number_at(events("one", "train"), step, *key);
            assert_near(number_at(events("two", "train"), step, *key), expected, 1e-4 * expected);
        }
}

TEST(what_cannot_work_is_refused_with_its_cause) {
    succeed("cp -r teacher foreign; sed -i 's/<|endoftext|>/<|other|>/' foreign/*.json");
    assert_refused(shell(DISTILL "--no_save --teacher_model_name_or_path foreign"), 1,
                   "foreign has another vocabulary");
    assert_refused(shell("quartet distill --model student --data_path rows"), 2,
                   "--teacher_model_name_or_path is required");
    assert_refused(shell(DISTILL "--no_save --seq_kd"), 2, "pass --lmbda 0");
    assert_refused(shell(DISTILL "--no_save --beta 2"), 2, "--beta");
    Outcome unanswered = shell(DISTILL "--no_save --lmbda 0.5 --data_path prompts");
    assert_refused(unanswered, 1, "prompts:1");
    assert_contains(unanswered.err, "pass --seq_kd for the teacher's, or --lmbda 1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(from_prompts_alone_the_student_learns_the_teacher_s_answer),
        cmocka_unit_test(a_model_is_no_distance_from_itself),
        cmocka_unit_test(neither_offloading_nor_a_resume_changes_a_bit),
        cmocka_unit_test(the_teacher_may_answer_and_the_student_train_only_lora),
        cmocka_unit_test(either_table_may_be_the_one_with_padding),
        cmocka_unit_test(two_ranks_that_shard_both_models_agree_with_one),
        cmocka_unit_test(what_cannot_work_is_refused_with_its_cause),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
