/* The launch scripts, from a folder that is not the source tree. */
#include "tests/cli/program.h"

#define SCRIPT(name) "'" SOURCE_DIR "/scripts/" name "' "
#define ECHOED "QUARTET=echo "

TEST(positional_arguments_end_at_the_first_flag) {
    assert_string_equal(
        succeed(ECHOED SCRIPT("run_step3.sh") "A C 3 2 out --max_steps 5 --data_path D").out,
        "ppo --actor_model_name_or_path=A --critic_model_name_or_path=C "
        "--actor_zero_stage=3 --critic_zero_stage=2 --output_dir=out --max_steps 5 --data_path "
        "D\n");
    assert_string_equal(succeed(ECHOED SCRIPT("run_step3.sh") "A C --max_steps 5 --data_p=D").out,
                        "ppo --actor_model_name_or_path=A --critic_model_name_or_path=C "
                        "--actor_zero_stage=0 --critic_zero_stage=0 --output_dir=output/step3 "
                        "--max_steps 5 --data_p=D\n");
    assert_contains(
        succeed(ECHOED SCRIPT("run_step3.sh") "'A a' C '' '' 'o o' && cat 'o o/training.log'").out,
        "--actor_model_name_or_path=A a --critic_model_name_or_path=C --actor_zero_stage=0");
    assert_int_equal(shell(ECHOED SCRIPT("run_step1.sh") "out 0 extra").exit, 2);
}

TEST(without_arguments_they_say_what_they_use) {
    Outcome run = succeed(ECHOED SCRIPT("run_step1.sh"));
    assert_contains(run.out, "sft --model_name_or_path=distilbert/distilgpt2 ");
    assert_contains(run.out, "examples/train.jsonl --eval_data_path ");
    assert_contains(run.err, "using distilbert/distilgpt2");
    assert_contains(run.err, "using the example data");
    assert_refused(shell(SCRIPT("run_step2.sh")), 1, "run run_step1.sh first");
    assert_contains(succeed(SCRIPT("run_step3.sh") "--help").out, "--kl_coef");
}

TEST(the_three_in_turn_hand_their_models_on) {
    write_model("model", "llama", 256);
    succeed("mkdir chain && cd chain && " SCRIPT(
        "run_step1.sh") "--model ../model --random_init "
                        "--max_steps 1 && " SCRIPT(
                            "run_"
                            "step2."
                            "sh") "--max_steps 1 && " SCRIPT("run_step3.sh") "--max_steps "
                                                                             "1 "
                                                                             "--max_answer_"
                                                                             "seq_len 4");
    succeed("test -f chain/output/step3/actor/config.json && grep -q 'Average reward' "
            "chain/output/step3/training.log");
}

TEST(they_pass_on_the_program_s_exit_status) {
    assert_refused(shell(SCRIPT("run_step3.sh") "A C --top_k 5"), 2, "unknown flag --top_k");
    assert_refused(shell(SCRIPT("run_step1.sh") "--data_path nowhere"), 1, "nowhere");
}

TEST(the_quickstart_trains_from_scratch_when_the_hub_cannot_be_reached) {
    Outcome run = succeed(SCRIPT("quickstart.sh") "quick --max_steps 1 --max_answer_seq_len 4");
    assert_contains(run.err, "The Hub cannot be reached");
    assert_contains(run.out, "The final model is in quick/step3/actor");
}

TEST(the_sentiment_example_fails_without_data) {
    assert_refused(shell(SCRIPT("reproduce.sh") "sentiment"), 1, "has no data");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(positional_arguments_end_at_the_first_flag),
        cmocka_unit_test(without_arguments_they_say_what_they_use),
        cmocka_unit_test(the_three_in_turn_hand_their_models_on),
        cmocka_unit_test(they_pass_on_the_program_s_exit_status),
        cmocka_unit_test(the_quickstart_trains_from_scratch_when_the_hub_cannot_be_reached),
        cmocka_unit_test(the_sentiment_example_fails_without_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
