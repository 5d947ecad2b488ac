/* The built-in checkers, on model-written answers and on labels in the forms of public data sets.
 */
#include "base/memory.h"
#include "reward/grader.h"
#include "tests/support/support.h"

#define GSM8K                                                                                      \
    "\"She sells 16 - 3 - 4 = <<16-3-4=9>>9 eggs.\\nShe makes 9 * 200 = $<<9*200=1800>>1,800.\\n"  \
    "#### 1,800\""

typedef struct {
    const char *label, *answer; /* the first is JSON */
} Case;

static Status check_row(Grader grader, const char *json) {
    cJSON *row;
    assert_ok(json_parse(str_from(json), "row", 1, &row));
    Status status = grader_check_row(&(CheckerOptions){.grader = grader}, row);
    cJSON_Delete(row);
    return status;
}

static bool passes(Grader grader, const char *json, const char *answer) {
    cJSON *row;
    bool passed;
    assert_ok(check_row(grader, json));
    assert_ok(json_parse(str_from(json), "row", 1, &row));
    assert_ok(grader_judge(&(CheckerOptions){.grader = grader}, str_from(answer), row, &passed));
    cJSON_Delete(row);
    return passed;
}

static void assert_cases(Grader grader, const Case *cases, size_t count, bool expected) {
    int wrong = 0;
    for (const Case *c = cases; c < cases + count; c++)
        if (passes(grader, lasting_text("{\"answer\": %s}", c->label), c->answer) != expected) {
            print_error("%s should %s for %s\n", c->answer, expected ? "pass" : "fail", c->label);
            wrong++;
        }
    assert_int_equal(wrong, 0);
}

TEST(the_final_number_is_found_however_it_is_written) {
    static const Case cases[] = {
        {GSM8K, "9 * 200 = 1800"},
        {GSM8K, "She makes **$1,800.00** a day."},
        {GSM8K, "#### 1800\n\nThat is for 9 eggs."},
        {GSM8K, "#### 1800 dollars"},
        {GSM8K, "So \\[ \\boxed{\\$1{,}800} \\] from 9 eggs"},
        {GSM8K, "$\\boxed{1,\\!800 \\text{ dollars}}$"},
        {GSM8K, "First \\boxed{9}, and so \\boxed{x = \\mathbf{1\\,800}}."},
        {GSM8K, "<think>\\boxed{7}</think>It is 1800."},
        {GSM8K, "<answer>\n1800\n</answer> after 2 steps"},
        {GSM8K, "```\n1800\n```"},
        {GSM8K, "The answer is $1,800, from 9 eggs."},
        {GSM8K, "**Final Answer:** 1800\nCheck: 1800 / 9 = 200"},
        {GSM8K, "The answer is 9 * 200 = 1800."},
        {GSM8K, "Answer: 16 eggs are laid. 16 - 7 = 9, and 9 * 200 = 1800."},
        {GSM8K, "#### Step 1: count\n9 eggs\n#### 2. Multiply\nThat makes 1800."},
        {GSM8K, "\\boxed{1800}, in \\boxed{} for 2 readers"},
        {GSM8K, "\\boxed{} 9 * 200 = 1800"},
        {GSM8K, "1.8e3"},
        {GSM8K, "\\boxed{1.8 \\times 10^{3}}"},
        {GSM8K, "The area is 1800 m^2"},
        {GSM8K, "\\boxed{1800\\,\\text{m}^2}"},
        {GSM8K, "It takes 1800 g of CO2."},
        {GSM8K, "Rs1800"},
        {"-5", "It falls to \u22125 degrees."},
        {"-5", "-$5"},
        {"-5", "\\boxed{-5^\\circ}"},
        {"15", "From 10-15"},
        {"5", "- 5"},
        {"3", "1,2,3"},
        {"0", "-0.0"},
        {"\"42\"", " 42\n"},
        {"42.0", "42"},
        {"0.75", "3/4"},
        {"0.75", "about .75"},
        {"\"\\\\frac{3}{4}\"", "0.75"},
        {"\"So $x=\\\\boxed{-\\\\dfrac12}$.\"", "\\boxed{\\frac{-1}{2}}"},
        {"2.5", "2 1/2 cups"},
        {"2.5", "\\boxed{2\\frac{1}{2}}"},
        {"0.30000000000000004", "0.3"},
        {"\"25%\"", "\\boxed{25\\%}"},
        {"\"Each of the 3 children gets 4, so together they have 12 apples.\"", "12"},
        {"123456789012345678901", "123,456,789,012,345,678,901"},
        {"[3, 4]", "4"},
    };
    assert_cases(GRADER_NUMBER, cases, COUNT_OF(cases), true);
}

TEST(no_other_number_passes_for_it) {
    static const Case cases[] = {
        {GSM8K, ""},
        {GSM8K, "9"},
        {GSM8K, "800"},
        {GSM8K, "-1800"},
        {GSM8K, "1800.5"},
        {GSM8K, "1800, or rather 1900"},
        {GSM8K, "\\boxed{1900}, not 1800"},
        {GSM8K, "\\boxed{1700, 1800}"},
        {GSM8K, "\\boxed{1800"},
        {GSM8K, "#### 1900\n1800"},
        {GSM8K, "<think>It is 1800"},
        {GSM8K, "<think>1800</think>I give up."},
        {"800", "1,800"},
        {"2", "\\boxed{2\\sqrt{3}}"},
        {"3", "\\boxed{\\sqrt{3}}"},
        {"2", "\\boxed{2\\pi}"},
        {"2", "\\boxed{2x}"},
        {"2", "\\boxed{2^{10}}"},
        {"4", "3/4"},
        {"\"1/3\"", "0.333"},
        {"10000000001", "10000000000"},
        {"123456789012345678901", "123456789012345678902"},
        {"1", "1e999"},
    };
    assert_cases(GRADER_NUMBER, cases, COUNT_OF(cases), false);
}

TEST(a_label_is_found_in_the_usual_columns_or_the_row_is_refused) {
    static const char *const rows[] = {
        "{\"label\": 7, \"answer\": 8}", "{\"answer\": 7, \"solution\": \"8\"}",
        "{\"solution\": \"\\\\boxed{7}\"}", "{\"reward_model\": {\"ground_truth\": \"7\"}}",
        "{\"answers\": {\"text\": [\"6\", \"7\"], \"answer_start\": [1, 2]}}"};
    static const char *const unusable[] = {"\"yes\"",     "\"2\\\\sqrt{3}\"",        "\"(3, 4)\"",
                                           "\"x^2 + 1\"", "\"5 \\\\boxed{\\\\pi}\"", "{\"a\": 1}"};
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        assert_true(passes(GRADER_NUMBER, rows[i], "7"));
    for (size_t i = 0; i < COUNT_OF(unusable); i++)
        assert_fails(check_row(GRADER_NUMBER, lasting_text("{\"answer\": %s}", unusable[i])),
                     ERR_INPUT, "ends in no single number");
    assert_fails(check_row(GRADER_EXACT, "{\"answer\": \" \"}"), ERR_INPUT, "no text to match");
    assert_fails(check_row(GRADER_EXACT, "{\"answer\": []}"), ERR_INPUT, "--reward_label_column");
    assert_ok(check_row(GRADER_JSON, "{}"));
}

TEST(an_exact_match_ignores_only_what_wraps_the_answer) {
    static const Case same[] = {
        {"\"New York\"", " New  York.\n"},
        {"\"New York\"", "<think>Boston?</think>\n**New York**"},
        {"\"New York\"", "I say <answer>\"New York\"</answer>"},
        {"\"B\"", "So \\boxed{\\text{B}}"},
        {"\"Thus $\\\\boxed{2\\\\sqrt{3}}$.\"", "#### 2\\sqrt{3}"},
        {"\"SELECT 1;\"", "Here:\n```sql\nSELECT 1;\n```"},
        {"\"Paris\"", "```Paris```"},
        {GSM8K, "1,800"},
        {"[\"NYC\", \"Zürich\"]", "Zürich"},
        {"true", "true"},
        {"12", "12"},
    };
    static const Case different[] = {
        {"\"New York\"", "new york"},
        {"\"New York\"", "NewYork"},
        {"\"New York\"", "New York City"},
        {"\"New York\"", "not New York"},
        {"\"New York\"", ""},
        {"\"Zürich\"", "Zörich"},
        {"12", "12.0"},
        {"\"B\"", "<think>B"},
    };
    assert_cases(GRADER_EXACT, same, COUNT_OF(same), true);
    assert_cases(GRADER_EXACT, different, COUNT_OF(different), false);
}

TEST(json_is_an_object_or_a_list_by_the_standard) {
    static const Case valid[] = {
        {"0", " {\"a\": [1, -0.5e+3, 10, null, \"\\\" 01 \\\\\"]}\n"},
        {"0", "[]"},
        {"0", "Here it is:\n```json\n{\"a\": \"```\"}\n```\nAnything else?"},
        {"0", "```json{\"a\": 1}```"},
        {"0", "<think>{</think>\n```\n[1]\n```"},
        {"0", "{\"tag\": \"<think>\"}"},
    };
    static const Case invalid[] = {
        {"0", ""},           {"0", "42"},          {"0", "{\"a\": 1,}"},  {"0", "{'a': 1}"},
        {"0", "[01]"},       {"0", "[1.]"},        {"0", "[-.5]"},        {"0", "[NaN]"},
        {"0", "[\"a\nb\"]"}, {"0", "[\"\\x\"]"},   {"0", "[1] and more"}, {"0", "Here: [1]"},
        {"0", "[1,\f2]"},    {"0", "{\"a\": [1}"}, {"0", "```json\n[1]"},
    };
    assert_cases(GRADER_JSON, valid, COUNT_OF(valid), true);
    assert_cases(GRADER_JSON, invalid, COUNT_OF(invalid), false);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_final_number_is_found_however_it_is_written),
        cmocka_unit_test(no_other_number_passes_for_it),
        cmocka_unit_test(a_label_is_found_in_the_usual_columns_or_the_row_is_refused),
        cmocka_unit_test(an_exact_match_ignores_only_what_wraps_the_answer),
        cmocka_unit_test(json_is_an_object_or_a_list_by_the_standard),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
