/* Rows that are evaluated on are not trained on: files that two flags reach, and the pipeline's own
 * hold-out. */
#include "tests/support/support.h"

#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"
#include "orchestrator/setup/data_sources.h"

#define WORDS(...)                                                                                 \
    ((Words){(char *[]){__VA_ARGS__}, sizeof(char *[]){__VA_ARGS__} / sizeof(char *)})

enum { ANSWERED = FIELD_PROMPT | FIELD_CHOSEN, PAIR = ANSWERED | FIELD_REJECTED, ROWS = 60 };

static const Fields STAGE_FIELDS[] = {{.required = ANSWERED, .wanted = ANSWERED},
                                      {.required = PAIR, .wanted = PAIR},
                                      {.required = FIELD_PROMPT, .wanted = FIELD_PROMPT}};

/* ---- Files ---- */

static int make_files(void **state) {
    (void)state;
    static const char *const names[] = {"set/held", "set/rows",   "set/more/rows",   "other",
                                        "one/only", "both/train", "both/train_test", "both/test"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        scratch_file(lasting_text("%s.jsonl", names[i]),
                     lasting_text("{\"prompt\": \"%s\", \"chosen\": \"a\"}\n", names[i]));
    return chdir(scratch_path(".")) || symlink("set", "link") || link("set/held.jsonl", "hard");
}

/* As "training prompts | evaluation prompts"; each file's prompt is its name. */
static void assert_divides(DataOptions options, const char *expected) {
    DataSources sources = {0};
    Text found = {0};
    assert_ok(data_sources_read(&sources, &options, 0, STAGE_SFT, STAGE_FIELDS[STAGE_SFT]));
    for (size_t i = 0; i < sources.train.count + sources.eval.count; i++) {
        Str prompt = i < sources.train.count ? rows_prompt(&sources.train, i)
                                             : rows_prompt(&sources.eval, i - sources.train.count);
        text_printf(&found, "%s%.*s",
                    i == sources.train.count ? " | "
                    : i                      ? " "
                                             : "",
                    (int)prompt.length, prompt.bytes);
    }
    assert_string_equal(found.bytes, expected);
    text_free(&found);
    data_sources_free(&sources);
}

TEST(an_evaluation_file_is_not_trained_on_under_any_name) {
    char *spellings[] = {"set/held.jsonl", "./set/more/../held.jsonl", "link/held.jsonl", "hard"};
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        assert_divides(
            (DataOptions){.data_path = WORDS("set"), .eval_data_path = WORDS(spellings[i])},
            "set/more/rows set/rows | set/held");
    assert_divides((DataOptions){.data_path = WORDS("link"), .eval_data_path = WORDS("set/more")},
                   "set/held set/rows | set/more/rows");
    assert_divides((DataOptions){.data_path = WORDS("set/held.jsonl", "set/rows.jsonl"),
                                 .eval_data_path = WORDS("hard")},
                   "set/rows | set/held");
    assert_divides((DataOptions){.data_path = WORDS("other.jsonl"),
                                 .sft_only_data_path = WORDS("set/more"),
                                 .eval_data_path = WORDS("link/more/rows.jsonl")},
                   "other | set/more/rows");
    assert_divides((DataOptions){.data_path = WORDS("set"),
                                 .eval_data_path = WORDS("hard"),
                                 .legacy_splits = true},
                   "set/held set/more/rows set/rows | set/held");
}

TEST(the_only_training_files_are_left_out_of_the_evaluation) {
    assert_divides(
        (DataOptions){.data_path = WORDS("set/rows.jsonl"), .eval_data_path = WORDS("set")},
        "set/rows | set/held set/more/rows");
    assert_divides((DataOptions){.data_path = WORDS("both")},
                   "both/train both/train_test | both/test");
}

TEST(only_a_word_in_both_flags_evaluates_on_the_training_rows) {
    assert_divides(
        (DataOptions){.data_path = WORDS("other.jsonl"), .eval_data_path = WORDS("./other.jsonl")},
        "other | other");
    DataSources sources = {0};
    DataOptions options = {.data_path = WORDS("one"), .eval_data_path = WORDS("one/only.jsonl")};
    assert_fails(data_sources_read(&sources, &options, 0, STAGE_SFT, STAGE_FIELDS[STAGE_SFT]),
                 ERR_INPUT,
                 "nothing to train on but the files of --eval_data_path, such as one/only.jsonl");
    data_sources_free(&sources);
}

/* ---- The pipeline's hold-out. A set of rows has one bit for each line, from 0. ---- */

typedef void RowWriter(Text *json, int row);

typedef struct {
    uint64_t trained, held;
} Division;

static uint64_t set_of(const Rows *rows) {
    uint64_t set = 0;
    for (size_t i = 0; i < rows->count; i++)
        set |= (uint64_t)1 << (rows_place(rows, i).line - 1);
    return set;
}

static Division divide(RowWriter *write, Stage stage, int seed) {
    Text json = {0};
    for (int row = 0; row < ROWS; row++) {
        write(&json, row);
        text_printf(&json, "\n");
    }
    for (char *at = json.bytes; (at = strchr(at, '\''));)
        *at = '"';
    scratch_file("pipeline.jsonl", json.bytes);
    text_free(&json);
    DataOptions options = {.data_path = WORDS("pipeline.jsonl"),
                           .skip_bad_rows = true,
                           .hold_out = true,
                           .hold_out_seed = seed};
    DataSources sources = {0};
    assert_ok(data_sources_read(&sources, &options, 0, stage, STAGE_FIELDS[stage]));
    Division division = {set_of(&sources.train), set_of(&sources.eval)};
    data_sources_free(&sources);
    return division;
}

/* In these, every three rows are one conversation at its first, second and third answer. */

static void write_turns(Text *json, int row, const char *opening) {
    text_printf(json, "{'prompt': [%s", opening);
    for (int turn = 0; turn < row % 3; turn++)
        text_printf(json,
                    "{'role': 'user', 'content': 'Q%d.%d'}, {'role': 'assistant', "
                    "'content': 'Yes'}, ",
                    row / 3, turn);
    text_printf(json, "{'role': 'user', 'content': 'Q%d.%d'}], 'chosen': 'Yes', 'rejected': 'No'}",
                row / 3, row % 3);
}

static void write_messages(Text *json, int row) {
    write_turns(json, row, "{'role': 'system', 'content': 'Be brief.'}, ");
}

/* Each half of the rows has its own. */
static void write_after_a_greeting(Text *json, int row) {
#define GREETING(word)                                                                             \
    "{'role': 'user', 'content': '" word "'}, {'role': 'assistant', 'content': 'Hello'}, "
    write_turns(json, row, row < ROWS / 2 ? GREETING("Hi") : GREETING("Hey"));
}

static void write_text(Text *json, int row, const char *user, const char *assistant) {
    text_printf(json, "{'prompt': '");
    for (int turn = 0; turn <= row % 3; turn++)
        text_printf(json, "%s%s Q%d.%d%s", turn ? " Yes" : "", user, row / 3, turn, assistant);
    text_printf(json, "', 'chosen': 'Yes', 'rejected': 'No'}");
}

static void write_transcript(Text *json, int row) {
    write_text(json, row, "\\n\\nHuman:", "\\n\\nAssistant:");
}

static void write_plain(Text *json, int row) {
    write_text(json, row, "\\n### Question:", "\\n### Answer:");
}

TEST(a_conversation_is_held_out_whole) {
    RowWriter *writers[] = {write_messages, write_after_a_greeting, write_transcript, write_plain};
    for (size_t i = 0; i < COUNT_OF(writers); i++) {
        uint64_t held = divide(writers[i], STAGE_SFT, 1).held;
        assert_int_equal(__builtin_popcountll(held), ROWS / 10);
        for (int row = 0; row < ROWS; row += 3)
            assert_true((held >> row & 7) == 0 || (held >> row & 7) == 7);
        assert_int_equal(divide(writers[i], STAGE_REWARD, 1).held, held);
        assert_int_equal(divide(writers[i], STAGE_PPO, 1).held, held);
        assert_int_not_equal(divide(writers[i], STAGE_SFT, 2).held, held);
    }
}

static void write_one_prompt(Text *json, int row) {
    text_printf(json, "{'prompt': 'A joke:', 'chosen': ' %d', 'rejected': ' no'}", row);
}

static void write_one_row(Text *json, int row) {
    (void)row;
    write_one_prompt(json, 0);
}

static void write_no_prompt(Text *json, int row) {
    text_printf(json, "{'text': 'Tale %d'}", row);
}

TEST(rows_that_share_their_prompt_still_hold_a_tenth_out) {
    RowWriter *writers[] = {write_one_prompt, write_one_row, write_no_prompt};
    for (size_t i = 0; i < COUNT_OF(writers); i++) {
        uint64_t held = divide(writers[i], STAGE_SFT, 1).held;
        assert_int_equal(__builtin_popcountll(held), ROWS / 10);
        assert_int_equal(divide(writers[i], STAGE_PPO, 1).held, held);
    }
}

static void write_mostly_one_prompt(Text *json, int row) {
    text_printf(json, "{'prompt': 'Q%d', 'chosen': ' %d'}", MAX(row, ROWS - 10), row);
}

TEST(a_prompt_with_most_of_the_rows_stays_for_training) {
    for (int seed = 0; seed < 30; seed++)
        assert_int_equal(__builtin_popcountll(divide(write_mostly_one_prompt, 0, seed).held), 1);
}

/* Each step can use other rows of these. */
static void write_mixed(Text *json, int row) {
    static const char *const answers[] = {"", ", 'chosen': ' a'",
                                          ", 'chosen': ' a', 'rejected': ' b'", ", broken"};
    text_printf(json, "{'prompt': 'Q%d?'%s}", row, answers[row % 4]);
}

TEST(no_step_trains_on_a_row_that_another_holds_out) {
    for (int seed = 0; seed < 10; seed++) {
        Division all = {0};
        for (Stage stage = 0; stage < STAGE_COUNT; stage++) {
            Division division = divide(write_mixed, stage, seed);
            all = (Division){all.trained | division.trained, all.held | division.held};
        }
        assert_int_equal(__builtin_popcountll(all.held), 5); /* of 45 rows that are not broken */
        assert_int_equal(all.trained & all.held, 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_evaluation_file_is_not_trained_on_under_any_name),
        cmocka_unit_test(the_only_training_files_are_left_out_of_the_evaluation),
        cmocka_unit_test(only_a_word_in_both_flags_evaluates_on_the_training_rows),
        cmocka_unit_test(a_conversation_is_held_out_whole),
        cmocka_unit_test(rows_that_share_their_prompt_still_hold_a_tenth_out),
        cmocka_unit_test(a_prompt_with_most_of_the_rows_stays_for_training),
        cmocka_unit_test(no_step_trains_on_a_row_that_another_holds_out),
    };
    log_mute(true);
    return cmocka_run_group_tests(tests, make_files, NULL);
}
