/* What a run prints without --verbose: on a terminal, and to files. */
#include "tests/support/program.h"

#define QUIET "unset QUARTET_VERBOSE; "
#define FLAGS "--model_name_or_path tiny --random_init --data_path rows --eval_data_path held "
#define SFT "\"$QUARTET\" sft " FLAGS "--max_steps 30 --save_steps 10 --overwrite --output_dir o "

static int set_up(void **state __attribute__((unused))) {
    write_model("tiny", "llama", 256);
    succeed("head -n 1 " EXAMPLES "/train.jsonl >rows; head -n 2 " EXAMPLES "/eval.jsonl >held");
    return 0;
}

static int count_lines(const char *text) {
    int count = 0;
    for (; *text; text++)
        count += *text == '\n';
    return count;
}

TEST(a_terminal_gets_a_few_lines_a_bar_and_a_summary) {
    const char *screen = succeed(QUIET "script -qec '" SFT "' /dev/null").out;
    assert_in_range(count_lines(screen), 5, 12);
    assert_contains(screen, "30 steps of 1 row each, in 30 epochs");
    assert_contains(screen, "sft [");
    assert_contains(screen, "sft took 30 steps in 0:");
    assert_contains(screen, "the held-out perplexity went from ");
    assert_contains(screen, "next: quartet chat --model_name_or_path o\r\n");
    screen = succeed(QUIET "script -qec '" SFT "--verbose' /dev/null").out;
    assert_contains(screen, "Model Parameters: ");
    assert_contains(screen, "saved the checkpoint");
}

TEST(distill_is_as_quiet) {
#define DISTILL                                                                                    \
    "\"$QUARTET\" distill " FLAGS                                                                  \
    "--teacher_model_name_or_path tiny --max_steps 20 --max_new_tokens 2 --no_save"
    assert_in_range(count_lines(succeed(QUIET "script -qec '" DISTILL "' /dev/null").out), 3, 12);
    assert_contains(succeed(QUIET DISTILL).out, "Step 20/20: loss ");
}

TEST(files_get_the_log_and_the_warnings_and_no_control_codes) {
    Outcome run = succeed(QUIET SFT "--num_warmup_steps 99");
    assert_contains(run.out, "Model Parameters: ");
    assert_contains(run.out, "ppl: ");
    assert_contains(run.err, "warning: the warm-up is as long as the run");
    assert_null(strstr(run.err, "saved the checkpoint"));
    assert_null(strpbrk(run.err, "\r\033"));
    assert_contains(succeed(QUIET SOURCE_DIR "/scripts/run_step1.sh s " FLAGS ">/dev/null; "
                                             "cat s/training.log")
                        .out,
                    "Model Parameters: ");
}

TEST(the_next_command_runs_as_it_is_printed) {
    succeed("quartet reward " FLAGS "--output_dir \"it's a judge\" 2>said; "
            "eval \"$(sed -n 's/^next: //p' said) --max_answer_seq_len 2 --no_save\"  >log; "
            "grep -q 'Average reward score' log");
}

TEST(dropout_for_a_family_that_has_none_gives_a_warning) {
    write_model("lfm2", "lfm2", 256);
    succeed("sed -i 's/}/, \"num_key_value_heads\": 2}/' lfm2/config.json");
    assert_contains(succeed(QUIET SFT "--max_steps 1 --model lfm2 --dropout 0.1").err,
                    "without dropout, since \"lfm2\" models have none");
    succeed(QUIET SFT "--max_steps 1 --dropout 0.1 2>said; no grep 'without dropout' said");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_terminal_gets_a_few_lines_a_bar_and_a_summary),
        cmocka_unit_test(distill_is_as_quiet),
        cmocka_unit_test(files_get_the_log_and_the_warnings_and_no_control_codes),
        cmocka_unit_test(the_next_command_runs_as_it_is_printed),
        cmocka_unit_test(dropout_for_a_family_that_has_none_gives_a_warning),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
