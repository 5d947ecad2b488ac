#include "reward/grader.h"

#include <string.h>

#include "base/memory.h"
#include "data/chat/strings.h"
#include "reward/final_answer.h"

enum { SHOWN_BYTES = 60 };

const char *const grader_names[] = {"", "number", "exact", "json", NULL};

/* ---- Labels ---- */

/* verl keeps its labels in an object, and so does SQuAD. */
static const cJSON *label_of(const CheckerOptions *options, const cJSON *row) {
    static const char *const columns[] = {"label",        "answer",   "answers",     "target",
                                          "ground_truth", "solution", "reward_model"};
    static const char *const keys[] = {"ground_truth", "text", "aliases", "value"};
    const cJSON *label = options->label_column ? json_member(row, options->label_column) : NULL;
    for (size_t i = 0; i < COUNT_OF(columns) && !label; i++)
        label = json_member(row, columns[i]);
    for (size_t i = 0; i < COUNT_OF(keys) && cJSON_IsObject(label); i++)
        label = json_member(label, keys[i]) ? json_member(label, keys[i]) : label;
    return label;
}

/* A list has several labels, of which any passes. */
static const cJSON *first_choice(const cJSON *label) {
    return cJSON_IsArray(label) ? label->child : label;
}

static const cJSON *next_choice(const cJSON *label, const cJSON *choice) {
    return choice == label ? NULL : choice->next;
}

static Str spell(const cJSON *choice, Text *text) {
    text_clear(text);
    if (cJSON_IsString(choice))
        json_append_value(text, choice);
    else
        json_write_value(text, choice);
    return text_str(text);
}

static Status check_choice(Grader grader, const cJSON *choice, Text *text) {
    Str label = spell(choice, text);
    TRY(text_status(text));
    bool usable =
        !choice->child && (grader == GRADER_NUMBER ? final_number_of_label(label, &(Number){0})
                                                   : final_text(label).length > 0);
    if (usable)
        return OK;
    Str shown = str_after(label, label.length - MIN(label.length, SHOWN_BYTES));
    return FAIL(ERR_INPUT,
                "the label `%s%.*s` ends in no %s; correct the row, or name another "
                "--reward_label_column%s",
                shown.length < label.length ? "..." : "", (int)shown.length, shown.bytes,
                grader == GRADER_NUMBER ? "single number" : "text to match",
                grader == GRADER_NUMBER ? ", or compare texts with --reward_checker exact" : "");
}

Status grader_check_row(const CheckerOptions *options, const cJSON *row) {
    const cJSON *label = label_of(options, row);
    Text text = {0};
    Status status = OK;
    if (!grader_needs_label(options->grader))
        return OK;
    if (!first_choice(label))
        return FAIL(ERR_INPUT, "the row has no label, such as an \"answer\"; add one, or name its "
                               "column with --reward_label_column");
    for (const cJSON *c = first_choice(label); c && status == OK; c = next_choice(label, c))
        status = check_choice(options->grader, c, &text);
    text_free(&text);
    return status;
}

/* ---- A number, and a text ---- */

static bool has_number(Str answer, Str label) {
    Number given, wanted;
    return final_number(answer, &given) && final_number_of_label(label, &wanted) &&
           numbers_equal(given, wanted);
}

/* Takes off a full stop, and the marks of emphasis, quotation and mathematics around the whole. */
static Str unwrapped(Str text) {
    static const char *const pairs[][2] = {{"**", "**"}, {"`", "`"},     {"\"", "\""},
                                           {"$", "$"},   {"\\(", "\\)"}, {"\\text{", "}"}};
    for (size_t before = SIZE_MAX; text.length < before;) {
        before = text.length;
        text = str_trim(text);
        if (text.length > 1)
            text = str_without_end(text, str_from("."));
        for (size_t i = 0; i < COUNT_OF(pairs); i++) {
            Str open = str_from(pairs[i][0]), close = str_from(pairs[i][1]);
            if (text.length > open.length + close.length && str_starts_with(text, open) &&
                str_ends_with(text, close))
                text = str_slice(text, open.length, text.length - close.length);
        }
    }
    return text;
}

/* A run of white space equals any other. */
static bool same_words(Str a, Str b) {
    while (a.length > 0 && b.length > 0) {
        Str next_a = str_trim_start(a), next_b = str_trim_start(b);
        bool spaced = next_a.length < a.length;
        if (spaced != (next_b.length < b.length))
            return false;
        size_t step = MAX(1, utf8_character_length(a));
        if (!spaced && !str_starts_with(b, (Str){a.bytes, step}))
            return false;
        a = spaced ? next_a : str_after(a, step);
        b = spaced ? next_b : str_after(b, step);
    }
    return a.length == b.length;
}

static bool has_text(Str answer, Str label) {
    Str wanted = unwrapped(final_text(label));
    return same_words(unwrapped(final_text(answer)), wanted) ||
           same_words(final_code(answer), str_trim(label));
}

/* ---- JSON ---- */

static bool is_json_number(Str number) {
    const char *at = number.bytes + (number.bytes[0] == '-');
    size_t whole = strspn(at, "0123456789");
    if (whole == 0 || (whole > 1 && at[0] == '0'))
        return false;
    return at[whole] != '.' || strspn(at + whole + 1, "0123456789") > 0;
}

/* For a text that cJSON has taken. It also takes control characters, and numbers such as 01 and 1.
 */
static bool is_strict(Str json) {
    bool quoted = false;
    for (size_t at = 0; at < json.length; at++) {
        char byte = json.bytes[at];
        if ((unsigned char)byte < ' ' && (quoted || !strchr("\t\n\r", byte)))
            return false;
        if (!quoted && strchr("-0123456789", byte)) {
            if (!is_json_number(str_after(json, at)))
                return false;
            at += strspn(json.bytes + at, "+-.0123456789Ee") - 1;
        }
        quoted ^= byte == '"';
        at += byte == '\\';
    }
    return true;
}

/* A bare number or string is JSON too, but any model would learn to give just that. */
static Status is_json(Str text, bool *valid) {
    cJSON *value;
    *valid = false;
    if (text.length == 0 || (text.bytes[0] != '{' && text.bytes[0] != '['))
        return OK;
    Status status = json_parse(text, "answer", 1, &value);
    cJSON_Delete(value);
    *valid = status == OK && is_strict(text);
    return status == ERR_INPUT ? OK : status;
}

Status grader_judge(const CheckerOptions *options, Str answer, const cJSON *row, bool *passes) {
    if (options->grader == GRADER_JSON) {
        TRY(is_json(str_trim(answer), passes));
        return *passes ? OK : is_json(final_code(answer), passes);
    }
    const cJSON *label = label_of(options, row);
    Text text = {0};
    *passes = false;
    for (const cJSON *c = first_choice(label); c && !*passes; c = next_choice(label, c))
        *passes =
            (options->grader == GRADER_NUMBER ? has_number : has_text)(answer, spell(c, &text));
    Status status = text_status(&text);
    text_free(&text);
    return status;
}
