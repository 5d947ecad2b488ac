/* `eval` with a checker, and `generate --best_of`. */
#include "orchestrator/infer/pass_rates.h"
#include "tests/support/program.h"

#define DRAWN " --data_path rows --temperature 1 --max_new_tokens 6 "
/* It passes an answer that starts with " y", and keeps each score in the file `scores`. */
#define CHECKER "--reward_command 'sh check' "

/* `coin` answers " y" or " n" at random, and `sure` always " y". */
static int train_models(void **state) {
    (void)state;
    write_model("blank", "llama", 256);
    scratch_file("check", "while read -r line; do\n"
                          "  case $line in *'\"answer\": \" y'*) s=1;; *) s=0;; esac\n"
                          "  echo $s >>scores; echo \"{\\\"score\\\": $s}\"\n"
                          "done\n");
    succeed(
        "for p in a b c d e f; do for w in y n; do "
        "echo \"{\\\"prompt\\\": \\\"$p:\\\", \\\"chosen\\\": \\\" $w\\\"}\"; done; done >both; "
        "grep y both >yes; sed 's/, .*/, \"label\": \"y\"}/' yes >rows; "
        "train() { quartet sft --model blank --random_init --learning_rate 1e-2 --max_steps 60 "
        "\"$@\"; }; "
        "train --data_path both --output_dir coin; train --data_path yes --output_dir sure");
    return 0;
}

/* Of all the subsets of k among n answers, of which the first `passed` pass. */
static double share_of_subsets(int n, int passed, int k) {
    int subsets = 0, passing = 0;
    for (unsigned set = 0; set < 1u << n; set++)
        if (__builtin_popcount(set) == k) {
            subsets++;
            passing += (set & ((1u << passed) - 1)) != 0;
        }
    return (double)passing / subsets;
}

TEST(pass_at_k_is_the_share_of_subsets_that_pass) {
    for (int n = 1; n <= 8; n++)
        for (int passed = 0; passed <= n; passed++)
            for (int k = 1; k <= n; k++)
                assert_near(pass_at_k(n, passed, k), share_of_subsets(n, passed, k), 1e-12);
}

static void assert_estimate(const char *out, const char *label, const double *values, int count) {
    double mean = 0, squares = 0;
    for (int i = 0; i < count; i++)
        mean += values[i] / count;
    for (int i = 0; i < count; i++)
        squares += pow(values[i] - mean, 2);
    assert_contains(out, lasting_text("%s: %.4f, standard error: %.4f\n", label, mean,
                                      sqrt(squares / (count - 1) / count)));
}

TEST(two_models_are_compared_prompt_by_prompt) {
    enum { PROMPTS = 6, SAMPLES = 3 };
    const char *out = lasting_text(
        "%s", succeed("quartet eval --model sure --model_name_or_path_baseline coin" DRAWN CHECKER
                      "--num_return_sequences 3")
                  .out);
    const char *scores = succeed("tr -d '\\n' <scores").out;
    assert_int_equal(strlen(scores), 2 * PROMPTS * SAMPLES);
    assert_contains(scores, "01");
    for (int k = 1; k <= SAMPLES; k++) {
        double rates[2][PROMPTS], differences[PROMPTS];
        for (int i = 0; i < 2 * PROMPTS; i++) {
            const char *own = scores + (size_t)i * SAMPLES;
            rates[i / PROMPTS][i % PROMPTS] =
                share_of_subsets(SAMPLES, own[0] + own[1] + own[2] - 3 * '0', k);
        }
        for (int i = 0; i < PROMPTS; i++)
            differences[i] = rates[1][i] - rates[0][i];
        assert_estimate(out, lasting_text("coin pass@%d", k), rates[0], PROMPTS);
        assert_estimate(out, lasting_text("sure pass@%d", k), rates[1], PROMPTS);
        assert_estimate(out, lasting_text("difference in pass@%d", k), differences, PROMPTS);
    }
    assert_contains(out, "sure mean score: 1.0000\n");
    assert_int_equal(strcspn(strstr(out, "win rate: "), ","), strlen("win rate: 0.7500"));
    assert_null(strstr(out, "prompt end"));
}

TEST(a_built_in_checker_and_another_passing_score) {
    const char *eval =
        "quartet eval --model sure --data_path rows --max_new_tokens 6 --reward_checker exact";
    assert_contains(succeed("%s", eval).out, "sure pass@1: 1.0000, standard error: 0.0000\n");
    assert_contains(succeed("%s --pass_score 1.5", eval).out, "sure pass@1: 0.0000");
    assert_contains(succeed("%s --print_answers", eval).out, "a: y\n\nscore: 1.0");
}

TEST(the_best_and_the_worst_answer_make_a_row_to_train_on) {
    const cJSON *rows = json_lines(
        succeed("quartet generate --model coin --best_of 12" DRAWN CHECKER "| tee best").out);
    assert_int_equal(cJSON_GetArraySize(rows), 6);
    for (int i = 0; i < 6; i++) {
        assert_string_equal(member_at(rows, i, "chosen")->valuestring, " y");
        assert_near(number_at(rows, i, "chosen_score"), 1, 0);
        assert_near(number_at(rows, i, "rejected_score"), 0, 0);
    }
    succeed("for trainer in sft dpo reward; do "
            "quartet $trainer --model coin --data_path best --max_steps 20 --learning_rate 1e-2 "
            "--output_dir $trainer; done");
    rows = json_lines(succeed("quartet generate --model coin --best_of 12" DRAWN
                              "--reward_model_name_or_path reward | tee scored")
                          .out);
    const cJSON *scores =
        json_lines(succeed("quartet score --model reward --data_path scored").out);
    for (int i = 0; i < 6; i++) {
        assert_near(number_at(rows, i, "chosen_score"), number_at(scores, i, "chosen_score"), 1e-4);
        assert_below(number_at(rows, i, "rejected_score"), number_at(rows, i, "chosen_score"));
    }
}

TEST(ties_and_failures_make_no_pairs) {
    Outcome tied = succeed("quartet generate --model coin --best_of 2" DRAWN
                           "--reward_checker json --pass_score 0");
    assert_contains(tied.err, "6 of 6 rows have no worse answer");
    Outcome failed =
        succeed("quartet generate --model coin --best_of 2" DRAWN "--reward_checker json");
    assert_string_equal(failed.out, "");
    assert_contains(failed.err, "6 of 6 prompts are left out");
}

/* `terse` ends after " n", and goes on after " y" until it is cut off. */
TEST(a_finished_answer_that_fails_is_not_chosen) {
    const char *generate = "quartet generate --model terse --best_of 12" DRAWN "--reward_command";
    succeed("sed 's/ y/ yabcdefg/' both >long; sed 's/s=0/s=0.5/' check >graded; sed 's/s=1/s=0/' "
            "check >harsh; "
            "quartet sft --model coin --data_path long --learning_rate 1e-2 --max_steps 100 "
            "--output_dir terse");
    const char *const checkers[] = {"'sh check'", "'sh check' --pass_score 1", "'sh graded'"};
    for (size_t c = 0; c < COUNT_OF(checkers); c++) {
        Outcome run = succeed("%s %s", generate, checkers[c]);
        assert_contains(run.err, "would teach a model to stop there; raise --max_new_tokens");
        assert_contains(run.out, "\"rejected\": \" n\"");
        const cJSON *rows = json_lines(run.out);
        for (int i = 0; i < 6; i++)
            assert_near(number_at(rows, i, "chosen_score"), 1, 0);
    }
    assert_contains(succeed("%s 'sh check' --pass_score 0", generate).out, "\"chosen\": \" n\"");
    Outcome failed = succeed("%s 'sh harsh'", generate);
    assert_string_equal(failed.out, "");
    assert_contains(
        failed.err,
        "6 of 6 prompts are left out, since no answer reached --pass_score 1; to keep more");
}

TEST(a_conversation_keeps_its_turns_and_its_tools) {
    scratch_file("talk",
                 "{\"prompt\": [{\"role\": \"system\", \"content\": \"s\"}, {\"role\": \"user\", "
                 "\"content\": \"a\"}],"
                 " \"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"f\"}}]}\n");
    scratch_file(
        "tools.jinja",
        "{{ tools[0].function.name if tools }}{% for m in messages %}{{ m.role }}:{{ m.content }}"
        "{{ eos_token }}{% endfor %}{{ 'assistant:' if add_generation_prompt }}");
    succeed("flags='--model coin --chat_template tools.jinja --max_new_tokens 2'; "
            "quartet generate $flags --data_path talk --best_of 2 --pass_score 0 " CHECKER ">row; "
            "quartet generate $flags --data_path talk >expected; quartet generate $flags "
            "--data_path row | cmp - expected");
}

TEST(flags_without_effect_are_refused) {
    const char *const refusals[][2] = {
        {"generate --data_path rows --best_of 4", "needs scores"},
        {"generate --data_path rows --reward_checker json", "add --best_of"},
        {"generate --data_path rows --reward_checker json --best_of 2 --temperature 0", "greedy"},
        {"eval --data_path rows --pass_score 2", "is for a checker"},
        {"eval --reward_checker json", "pass --data_path"},
    };
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        assert_failed(shell("quartet %s --model coin", refusals[i][0]), 2, refusals[i][1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pass_at_k_is_the_share_of_subsets_that_pass),
        cmocka_unit_test(two_models_are_compared_prompt_by_prompt),
        cmocka_unit_test(a_built_in_checker_and_another_passing_score),
        cmocka_unit_test(the_best_and_the_worst_answer_make_a_row_to_train_on),
        cmocka_unit_test(ties_and_failures_make_no_pairs),
        cmocka_unit_test(a_finished_answer_that_fails_is_not_chosen),
        cmocka_unit_test(a_conversation_keeps_its_turns_and_its_tools),
        cmocka_unit_test(flags_without_effect_are_refused),
    };
    return cmocka_run_group_tests(tests, train_models, NULL);
}
