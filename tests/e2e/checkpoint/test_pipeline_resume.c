/* The output folder's rule and --resume, for three steps as one run. */
#include "tests/e2e/checkpoint/runs.h"

#define START "pipeline --model_name_or_path policy --data_path rows.jsonl "
#define PIPELINE                                                                                   \
    START "--max_answer_seq_len 4 --max_steps 4 --save_steps 2 --allow_weak_reward_model "
#define OTHER                                                                                      \
    PIPELINE "--seed 7 --step1_args '--lora_dim 2' --step2_args '--lora_dim 2' --step3_args "      \
             "'--kl_coef 0.3' "

static int set_up(void **state) {
    runs_set_up(state);
    succeed("quartet " PIPELINE "--output_dir earlier && quartet " OTHER
            "--output_dir out && mv out other");
    return 0;
}

static void assert_same_steps(const char *expected) {
    for (int step = 1; step <= 3; step++)
        assert_same_run(lasting_text("out/step%d", step),
                        lasting_text("%s/step%d", expected, step));
}

TEST(a_finished_pipeline_is_resumed_only_as_the_same_job) {
    succeed("rm -rf out && cp -r earlier out");
    assert_refused(shell("quartet " PIPELINE "--output_dir out"), 2,
                   "out/step1 holds a finished model");
    assert_contains(succeed("quartet " PIPELINE "--output_dir out --resume").out,
                    "The run in out has finished already");
    assert_failed(shell("quartet " PIPELINE "--seed 7 --output_dir out --resume"), 1,
                  "--seed: 1234 before, 7 now");
    assert_refused(shell("flock out/.lock \"$QUARTET\" " PIPELINE "--output_dir out --overwrite"),
                   1, "another run");
    succeed("diff -r -x .lock out earlier");
}

/* Each of the three has four steps. The adapter of step 2 names step 1 as its base. */
TEST(all_earlier_steps_stay_until_the_last_new_one_has_finished) {
    static const int kills[] = {4, 5, 12};
    for (size_t i = 0; i < COUNT_OF(kills); i++) {
        succeed("rm -rf out && cp -r earlier out");
        END_WITH(KILLED, FAULTS("kill step %d") OTHER "--overwrite --output_dir out", kills[i]);
        succeed("diff -r -x .lock -x .new-run out earlier");
        succeed("quartet pipeline --resume --output_dir out");
        assert_same_steps("other");
    }
}

TEST(steps_that_had_not_begun_start_from_the_earlier_ones_with_old_or_new_flags) {
    static const char *const commands[] = {
        OTHER, "pipeline --step2_args '--lora_dim 2' --step3_args '--kl_coef 0.3'"};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        END_WITH(KILLED, "rm -rf out; " FAULTS("kill step 4") OTHER "--output_dir out");
        succeed("quartet %s --resume --output_dir out", commands[i]);
        assert_same_steps("other");
    }
}

TEST(a_step_run_alone_builds_on_the_new_steps_that_wait_or_is_refused) {
    END_WITH(KILLED, "rm -rf out; cp -r earlier out; " FAULTS("kill step 8") OTHER
             "--overwrite --output_dir out");
    assert_refused(shell("quartet " OTHER "--step 3 --overwrite --output_dir out"), 2,
                   "out/step2 is about to be replaced by an unfinished run");
    succeed("quartet " OTHER "--step 2 3 --overwrite --output_dir out");
    assert_same_steps("other");
}

TEST(a_step_run_alone_holds_out_what_step_1_did) {
#define HELD_OUT(folder) "grep -o '\"prompt\": \"[^\"]*' " folder "/step3/samples.jsonl | sort -u"
    const char *by_7 = lasting_text("%s", succeed(HELD_OUT("other")).out);
    assert_string_not_equal(succeed(HELD_OUT("earlier")).out, by_7);
    succeed("rm -rf out && cp -r other out && rm -r out/step3 && quartet " PIPELINE
            "--step 3 --output_dir out");
    assert_string_equal(succeed(HELD_OUT("out")).out, by_7);
    assert_contains(succeed("quartet pipeline --resume --output_dir out").out, "finished already");
}

TEST(a_typing_error_in_a_later_step_costs_no_earlier_one) {
    succeed("rm -rf out && cp -r earlier out");
    assert_refused(shell("quartet " PIPELINE "--step3_args '--ref_model_name_or_path ./nowhere' "
                         "--overwrite --output_dir out"),
                   1, "nowhere");
    succeed("diff -r out earlier");
    END_WITH(1, "quartet " PIPELINE "--step 2 3 --step3_args '--reward_command nowhere' "
                "--overwrite --output_dir out");
    succeed("diff -r -x .new-run out earlier");
}

TEST(a_reward_model_at_chance_stops_it_before_step_3) {
#define GUESSING START "--max_answer_seq_len 4 --max_steps 1 --eval_data_path contrary "
    scratch_file("contrary", "{\"prompt\": \"a\", \"chosen\": \"a\", \"rejected\": \"b\"}\n"
                             "{\"prompt\": \"a\", \"chosen\": \"b\", \"rejected\": \"a\"}\n");
    static const char *const attempts[] = {"", "--resume", "--step 3"};
    for (size_t i = 0; i < COUNT_OF(attempts); i++) {
        assert_failed(shell("quartet " GUESSING "--output_dir weak %s", attempts[i]), 1,
                      "50% of 2 held-out pairs, which cannot be told from chance");
        succeed("ls weak/step1/config.json weak/step2/config.json && test ! -e weak/step3");
    }
    succeed("quartet " GUESSING "--output_dir weak --resume --allow_weak_reward_model && "
            "ls weak/step3/actor/config.json");
}

TEST(the_starting_model_may_go_once_step_1_has_begun) {
    succeed("rm -rf out; mkdir fleeting; cp -r policy fleeting; " FAULTS("pause step 2") PIPELINE
            "--model_name_or_path fleeting/policy --output_dir out" UNTIL_HELD
            "rm -r fleeting; kill -CONT $held; wait $!");
    assert_same_steps("earlier");
}

TEST(without_a_folder_it_makes_one) {
    succeed("quartet " PIPELINE "&& cmp output/pipeline-*/step3/actor/model.safetensors "
            "earlier/step3/actor/model.safetensors");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_finished_pipeline_is_resumed_only_as_the_same_job),
        cmocka_unit_test(all_earlier_steps_stay_until_the_last_new_one_has_finished),
        cmocka_unit_test(
            steps_that_had_not_begun_start_from_the_earlier_ones_with_old_or_new_flags),
        cmocka_unit_test(a_step_run_alone_builds_on_the_new_steps_that_wait_or_is_refused),
        cmocka_unit_test(a_step_run_alone_holds_out_what_step_1_did),
        cmocka_unit_test(a_typing_error_in_a_later_step_costs_no_earlier_one),
        cmocka_unit_test(a_reward_model_at_chance_stops_it_before_step_3),
        cmocka_unit_test(the_starting_model_may_go_once_step_1_has_begun),
        cmocka_unit_test(without_a_folder_it_makes_one),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
