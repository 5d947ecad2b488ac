/* Reading data files: what loads, and what the user is told about the rest. */
#include "tests/support/support.h"

#include <unistd.h>

#include "data/rows/rows.h"

#define BYTES(literal) ((Str){literal, sizeof(literal) - 1})
#define assert_field(field, literal) assert_true(str_equal((field), BYTES(literal)))

enum { PAIR = FIELD_PROMPT | FIELD_CHOSEN | FIELD_REJECTED };

static Status read_bytes(Rows *rows, Str contents, unsigned required) {
    assert_ok(file_write(scratch_path("."), "data", contents));
    return rows_read(rows, scratch_path("data"), required);
}

static Rows load(const char *contents, unsigned required) {
    Rows rows = {0};
    assert_ok(read_bytes(&rows, str_from(contents), required));
    return rows;
}

static void assert_refused(Str contents, unsigned required, const char *message) {
    Rows rows = {0};
    assert_fails(read_bytes(&rows, contents, required), ERR_INPUT, message);
    assert_null(rows.rows);
}

#define A "{\"prompt\": \"a\", \"chosen\": \"b\", \"rejected\": \"c\"}"
#define D "{\"rejected\": \"f\", \"id\": [1, {}], \"chosen\": \"e\", \"prompt\": \"d\"}"

TEST(every_layout_gives_the_same_rows) {
    static const struct {
        const char *contents;
        size_t lines[2];
    } layouts[] = {
        {A "\n" D "\n", {1, 2}},
        {A "\n" D, {1, 2}},
        {"\xEF\xBB\xBF" A "\r\n" D "\r\n", {1, 2}},
        {"\n \t\r\n  " A "\n\n" D "\n\n", {3, 5}},
        {"[" A "," D "]", {1, 1}},
        {"\xEF\xBB\xBF\r\n[\r\n  " A "\r\n  ,\r\n  " D "\r\n]\r\n", {3, 5}},
        {"[{\n\"prompt\": \"a\",\n\"chosen\": \"b\",\n\"rejected\": \"c\"\n}, " D "]", {1, 5}},
    };
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        Rows rows = load(layouts[i].contents, PAIR);
        assert_int_equal(rows.count, 2);
        assert_field(rows.rows[0].prompt, "a");
        assert_field(rows.rows[0].chosen, "b");
        assert_field(rows.rows[0].rejected, "c");
        assert_field(rows.rows[1].prompt, "d");
        assert_field(rows.rows[1].chosen, "e");
        assert_field(rows.rows[1].rejected, "f");
        assert_int_equal(rows.rows[0].line, layouts[i].lines[0]);
        assert_int_equal(rows.rows[1].line, layouts[i].lines[1]);
        assert_string_equal(rows.rows[1].file, scratch_path("data"));
        rows_free(&rows);
    }
}

TEST(strings_keep_every_byte) {
    Rows rows = load("[{\"prompt\": \"}],\\\"{[\\\\\", \"chosen\": \"a\\u0000b\\\\u0000\","
                     "\"rejected\": \"\\ud83d\\ude00\xC3\xA9\\r\\n\"}, " A "]",
                     PAIR);
    assert_int_equal(rows.count, 2);
    assert_field(rows.rows[0].prompt, "}],\"{[\\");
    assert_field(rows.rows[0].chosen, "a\0b\\u0000");
    assert_field(rows.rows[0].rejected, "\xF0\x9F\x98\x80\xC3\xA9\r\n");
    rows_free(&rows);
}

TEST(an_absent_field_differs_from_an_empty_one) {
    Rows rows = load("{\"prompt\": \"\", \"chosen\": \"\", \"rejected\": null}\n"
                     "{\"prompt\": \"p\"}",
                     FIELD_PROMPT);
    assert_non_null(rows.rows[0].prompt.bytes);
    assert_non_null(rows.rows[0].chosen.bytes);
    assert_int_equal(rows.rows[0].chosen.length, 0);
    assert_null(rows.rows[0].rejected.bytes);
    assert_null(rows.rows[1].chosen.bytes);
    rows_free(&rows);
}

TEST(answer_stands_in_for_chosen) {
    Rows rows = load("{\"prompt\": \"p\", \"answer\": \"x\"}\n"
                     "{\"prompt\": \"p\", \"answer\": \"x\", \"chosen\": \"y\"}",
                     FIELD_PROMPT | FIELD_CHOSEN);
    assert_field(rows.rows[0].chosen, "x");
    assert_field(rows.rows[1].chosen, "y");
    rows_free(&rows);
}

TEST(a_pipe_is_read) {
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], A, strlen(A)), strlen(A));
    close(ends[1]);
    Path path;
    Rows rows = {0};
    assert_ok(path_format(&path, "/dev/fd/%d", ends[0]));
    assert_ok(rows_read(&rows, path.text, PAIR));
    path.text[0] = '\0'; /* the rows have their own copy */
    assert_contains(rows.rows[0].file, "/dev/fd/");
    assert_field(rows.rows[0].rejected, "c");
    close(ends[0]);
    rows_free(&rows);
}

TEST(a_second_file_is_appended_whole_or_not_at_all) {
    Rows rows = load(A, PAIR);
    assert_fails(rows_read(&rows, scratch_file("bad", D "\n{"), PAIR), ERR_INPUT, "bad:2: ");
    assert_int_equal(rows.count, 1);
    assert_ok(rows_read(&rows, scratch_file("good", D), PAIR));
    assert_int_equal(rows.count, 2);
    assert_string_equal(rows.rows[0].file, scratch_path("data"));
    assert_string_equal(rows.rows[1].file, scratch_path("good"));
    rows_free(&rows);
}

TEST(a_bad_row_is_named_by_file_line_and_field) {
    static const char *const cases[][2] = {
        {A "\n\n{\"prompt\": \"p\", \"chosen\": \"c\"}",
         "data:3: the row has no \"rejected\", only \"prompt\", \"chosen\"; add or rename"},
        {"{\"prompt\": \"p\"}", "data:1: the row has no \"chosen\" or \"answer\", only"},
        {"{\"Prompt\": \"p\"}", "data:1: the row has no \"prompt\", only \"Prompt\";"},
        {"{}", "data:1: the row has no \"prompt\"; add"},
        {"{\"a\":0,\"b\":0,\"c\":0,\"d\":0,\"e\":0,\"f\":0,\"g\":0,\"h\":0,\"i\":0}",
         "\"g\", \"h\" and others;"},
        {"{\"prompt\": null}", "data:1: \"prompt\" is null; give it a string"},
        {"[" A ",\n{\"prompt\": 7}]", "data:2: \"prompt\" is a number; write it as one string"},
        {"{\"prompt\": \"p\", \"answer\": [{}]}", "data:1: \"answer\" is a list;"},
        {A "\n\"text\"", "data:2: the row is a string; write it as an object"},
        {"[\n[1, 2]]", "data:2: the row is a list;"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(str_from(cases[i][0]), PAIR, cases[i][1]);
}

TEST(broken_json_is_named_by_line) {
    static const char *const cases[][2] = {
        {A "\n{\"prompt\": \"p\"\n" A, "data:2: not valid JSON"},
        {A "\n" A A, "data:2: not valid JSON near `{"},
        {"{\n  \"prompt\": \"p\"\n}", "one JSON object on one line"},
        {"plain words", "data:1: not valid JSON"},
        {A "\n{\"prompt\": \"caf\xE9\"}", "data:2: not UTF-8 text; save the file as UTF-8"},
        {A "\n{\"prompt\": \"C:\\users\"}", "data:2: not valid JSON near `\\users"},
        {"[" A ",\n{\n\"prompt\": oops}]", "data:3: not valid JSON near `oops"},
        {"[" A ",\n{\"prompt\": \"open},\n" A "]", "data:2: not valid JSON"},
        {"[" A "\n" A "]", "data:2: not valid JSON near `{"},
        {"[" A "}]", "commas between them"},
        {"[" A ",\n]", "data:2: a row is missing before `]`; remove the extra comma"},
        {"[" A ",\n" A, "data:2: the array has no closing ]"},
        {"[" A ",", "data:1: the array has no closing ]"},
        {"[" A "]\n[" A "]", "data:2: text follows the array"},
        {"", "data has no rows"},
        {"\xEF\xBB\xBF\r\n", "data has no rows"},
        {"[ ]", "data has no rows"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(str_from(cases[i][0]), PAIR, cases[i][1]);
    assert_refused(BYTES(A "\n\0\0\0"), PAIR, "data:2: ");
}

TEST(an_array_cut_anywhere_is_refused) {
    Str whole = str_from("[" A ",\n {\"prompt\": \"\\\"]\\u0000\xC3\xA9\"}]");
    for (size_t length = 0; length < whole.length; length++)
        assert_refused((Str){whole.bytes, length}, FIELD_PROMPT, "data");
}

TEST(a_file_of_another_kind_is_refused_by_name) {
    assert_refused(BYTES("\x1F\x8B\x08\0"), PAIR, "data is compressed with gzip; unpack it");
    assert_refused(BYTES("\x28\xB5\x2F\xFD\0"), PAIR, "Zstandard");
    assert_refused(BYTES("\xFD\x37zXZ\0"), PAIR, "with xz");
    assert_refused(BYTES("PAR1\x15\0"), PAIR, "data is a Parquet file; convert it");
    assert_refused(BYTES("\xFF\xFE{\0\"\0"), PAIR, "data is UTF-16 text; save it as UTF-8");
    assert_refused(BYTES("[\0{\0"), PAIR, "UTF-16");
    assert_refused(BYTES("prompt,chosen\r\na,b\r\n"), PAIR, "data looks like CSV");
    assert_refused(BYTES("\xEF\xBB\xBF\"prompt\"\t\"chosen\"\n"), PAIR, "looks like CSV or TSV");
    assert_refused(BYTES("version https://git-lfs.github.com/spec/v1\n"), PAIR, "git lfs pull");
    assert_refused(BYTES("<!doctype html>"), PAIR, "HTML");
}

TEST(a_path_that_is_no_file_is_explained) {
    Rows rows = {0};
    assert_int_equal(chdir(scratch_path(".")), 0);
    scratch_file("sets/train", A);
    assert_fails(rows_read(&rows, "sets", PAIR), ERR_INPUT, "sets is a folder");
    assert_fails(rows_read(&rows, "Dahoas/rm-static", PAIR), ERR_INPUT,
                 "Dahoas/rm-static: no such file. Hub data sets");
    assert_fails(rows_read(&rows, "sets/eval", PAIR), ERR_INPUT, "cannot open sets/eval");
    assert_fails(rows_read(&rows, "set/a.jsonl", PAIR), ERR_INPUT, "cannot open set/a.jsonl");
    assert_ok(rows_read(&rows, "sets/train", PAIR));
    rows_free(&rows);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_layout_gives_the_same_rows),
        cmocka_unit_test(strings_keep_every_byte),
        cmocka_unit_test(an_absent_field_differs_from_an_empty_one),
        cmocka_unit_test(answer_stands_in_for_chosen),
        cmocka_unit_test(a_pipe_is_read),
        cmocka_unit_test(a_second_file_is_appended_whole_or_not_at_all),
        cmocka_unit_test(a_bad_row_is_named_by_file_line_and_field),
        cmocka_unit_test(broken_json_is_named_by_line),
        cmocka_unit_test(an_array_cut_anywhere_is_refused),
        cmocka_unit_test(a_file_of_another_kind_is_refused_by_name),
        cmocka_unit_test(a_path_that_is_no_file_is_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
