/* Escape codes in a row, a key or a file's name reach the terminal as text. */
#include "tests/support/program.h"

/* As JSON has them: C0, DEL and C1. */
#define CODES "\\u001b[2J\\u0007\\u007f\\u009b"

static void assert_printable(const char *text) {
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        if ((*at < ' ' && *at != '\n') || *at == 0x7F || *at == 0x9B)
            FAIL_TEST("byte %#x is in:\n%s", *at, text);
}

TEST(controls_and_broken_bytes_become_text) {
    Text shown = {0};
    static const char bytes[] = "a\033\r\0\t\né\xC2\x9B\xC2\xA0\x9B\x7F\xE2";
    text_append_printable(&shown, (Str){bytes, sizeof bytes - 1});
    assert_string_equal(shown.bytes, "a\\u001b\\u000d\\u0000\t\né\\u009b\xC2\xA0\\x9b\\u007f\\xe2");
    text_free(&shown);
}

TEST(bidirectional_controls_become_text_and_letters_stay) {
    Text shown = {0};
    /* U+202E, U+202C, U+2066, U+2069, U+200F and U+061C; then alef, a joiner and U+1202E. */
    text_append_printable(&shown, str_from("\xE2\x80\xAE\xE2\x80\xAC\xE2\x81\xA6\xE2\x81\xA9"
                                           "\xE2\x80\x8F\xD8\x9C\u05D0\u200D\U0001202E"));
    assert_string_equal(shown.bytes,
                        "\\u202e\\u202c\\u2066\\u2069\\u200f\\u061c\u05D0\u200D\U0001202E");
    text_free(&shown);
}

TEST(a_long_json_line_keeps_its_values) {
    enum { ZEROS = 20000 };
    succeed("printf '{\"prompt\": \"%%0%dd%%s\"}' 0 '%s' >rows.jsonl", ZEROS, CODES);
    Outcome outcome = succeed("quartet data --data_path rows.jsonl");
    assert_printable(outcome.out);
    const char *prompt = cJSON_GetStringValue(member_at(json_lines(outcome.out), 0, "prompt"));
    assert_int_equal(strspn(prompt, "0"), ZEROS);
    assert_string_equal(prompt + ZEROS, "\033[2J\a\x7F\xC2\x9B");
}

TEST(notes_and_errors_show_keys_and_names_as_text) {
    scratch_file("set/\033[2J.jsonl", "{\"prompt\": \"a\"}\n");
    scratch_file("bad.jsonl", "{\"" CODES "\": 1}\n");
    Outcome outcome = shell("quartet data --data_path set/* bad.jsonl");
    assert_failed(outcome, 1, CODES);
    assert_contains(outcome.err, "set/\\u001b[2J.jsonl: 1 rows");
    assert_printable(outcome.err);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(controls_and_broken_bytes_become_text),
        cmocka_unit_test(bidirectional_controls_become_text_and_letters_stay),
        cmocka_unit_test(a_long_json_line_keeps_its_values),
        cmocka_unit_test(notes_and_errors_show_keys_and_names_as_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
