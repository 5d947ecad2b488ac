#include "reward/final_answer.h"

#include <ctype.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "data/chat/messages.h"

#define FENCE "```"

static Str after_last(Str text, const char *mark) {
    const char *at = str_find_last(text, mark);
    return at ? str_onward(text, at + strlen(mark)) : (Str){0};
}

static Str before_first(Str text, const char *mark) {
    const char *at = str_find(text, mark);
    return at ? str_before(text, at) : text;
}

static Str skip(Str text, const char *bytes) {
    while (text.length > 0 && text.bytes[0] && strchr(bytes, text.bytes[0]))
        text = str_after(text, 1);
    return text;
}

static bool has_any(Str text, const char *bytes) {
    for (; *bytes; bytes++)
        if (memchr(text.bytes, *bytes, text.length))
            return true;
    return false;
}

static Str after_number(Str text, Number number) {
    return str_onward(text, number.spelling.bytes + number.spelling.length);
}

Str final_words(Str written) {
    Str words = str_find(written, END_THINK) ? after_last(written, END_THINK) : written;
    return str_trim(before_first(words, THINK));
}

/* ---- Marks. Each gives NULL bytes if the text lacks it. ---- */

/* What a brace that is open at the start encloses; nothing if it never closes. */
static Str up_to_closing_brace(Str text) {
    for (size_t at = 0, depth = 1; at < text.length; at++) {
        if (text.bytes[at] == '\\') {
            at++;
            continue;
        }
        depth += (text.bytes[at] == '{') - (text.bytes[at] == '}');
        if (depth == 0)
            return (Str){text.bytes, at};
    }
    return str_from("");
}

/* An empty box only repeats the question's words. */
static Str boxed(Str text) {
    const char *command = str_find(text, "\\boxed") ? "\\boxed" : "\\fbox";
    Str rest = after_last(text, command);
    while (str_starts_with(rest, str_from("{}"))) {
        rest = after_last(str_before(text, rest.bytes - 1), command);
        rest = rest.bytes ? str_onward(text, rest.bytes) : rest;
    }
    if (!rest.bytes)
        return rest;
    rest = str_trim_start(rest);
    if (str_starts_with(rest, str_from("{")))
        return str_trim(up_to_closing_brace(str_after(rest, 1)));
    return str_trim(before_first(before_first(rest, "$"), "\n"));
}

static Str tagged(Str text) {
    Str rest = after_last(text, "<answer>");
    return rest.bytes ? str_trim(before_first(rest, "</answer>")) : rest;
}

/* GSM8K's mark is also Markdown's for a heading, which has words and is followed by more. */
static Str hashed(Str text) {
    Str rest = after_last(text, "####");
    if (!rest.bytes)
        return rest;
    rest = str_trim(rest);
    Str line = str_trim(before_first(rest, "\n"));
    bool has_words = false;
    for (size_t i = 0; i < line.length; i++)
        has_words |= isalpha((unsigned char)line.bytes[i]) != 0;
    return has_words && line.length < rest.length ? (Str){0} : line;
}

/* The words within the tags, if there are any. */
static Str answer_words(Str written) {
    Str words = final_words(written), inner = tagged(words);
    return inner.bytes ? inner : words;
}

Str final_text(Str written) {
    Str words = answer_words(written), marked = boxed(words);
    marked = marked.bytes ? marked : hashed(words);
    return marked.bytes ? marked : words;
}

/* A fence opens a line, or follows a colon; it closes at the start of a line, or the end of one. */
Str final_code(Str written) {
    Str rest = answer_words(written), code = rest;
    for (const char *open; (open = str_find(rest, FENCE));) {
        rest = skip(str_onward(rest, open), "`");
        while (rest.length > 0 && isalnum((unsigned char)rest.bytes[0]) &&
               (str_find(rest, "\n") || has_any(rest, "{["))) /* the language */
            rest = str_after(rest, 1);
        const char *close = str_find(rest, "\n" FENCE);
        close = close ? close : str_find(rest, FENCE);
        if (!close)
            break;
        code = str_trim(str_before(rest, close));
        rest = skip(str_onward(rest, close + 1), "`");
    }
    return code;
}

/* ---- Numbers ---- */

static int count_numbers(Str text, Number *last) {
    int count = 0;
    Number number;
    for (size_t at = 0; number_next(text, &at, &number); count++)
        *last = number;
    return count;
}

/* Whether what follows a number makes another of it, as in 2\pi, 3^2 and 5!. */
static bool continues_formula(Str rest) {
    static const char *const units[] = {"\\text", "\\math", "\\mbox", "\\%",     "\\$",
                                        "\\)",    "\\]",    "\\circ", "^\\circ", "^{\\circ"};
    for (Str before = {0}; before.bytes != rest.bytes;) {
        before = rest;
        rest = skip(rest, " }");
        if (rest.length > 1 && rest.bytes[0] == '\\' && has_any((Str){rest.bytes + 1, 1}, " ,;!"))
            rest = str_after(rest, 2);
    }
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (str_starts_with(rest, str_from(units[i])))
            return false;
    return rest.length > 0 && has_any((Str){rest.bytes, 1}, "\\^!+-<>");
}

/* The text is one number, perhaps after `x =`, and perhaps with a unit. */
static bool sole_number(Str text, Number *number) {
    static const char *const functions[] = {"\\sqrt", "\\pi",  "\\frac", "\\dfrac", "\\log", "\\ln",
                                            "\\sin",  "\\cos", "\\tan",  "\\pm",    "^",     "+",
                                            "<",      ">",     "\\le",   "\\ge"};
    text = str_find(text, "=") ? after_last(text, "=") : text;
    if (count_numbers(text, number) != 1)
        return false;
    Str before = str_before(text, number->spelling.bytes), rest = after_number(text, *number);
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        if (str_find(before, functions[i]))
            return false;
    if (str_ends_with(str_trim_end(before), str_from("-")))
        number->value = -number->value;
    bool has_variable = rest.length > 0 && has_any((Str){rest.bytes, 1}, "abcinxyz") &&
                        (rest.length == 1 || !isalpha((unsigned char)rest.bytes[1]));
    return !has_variable && !continues_formula(rest);
}

static Str after_last_word(Str text, const char *word) {
    size_t length = strlen(word);
    for (size_t end = text.length; end >= length; end--)
        if (strncasecmp(text.bytes + end - length, word, length) == 0)
            return str_after(text, end);
    return (Str){0};
}

/* As in "The answer is **18**, from 9 eggs", but not where the number only starts a calculation. */
static bool announced_number(Str text, Number *number) {
    Str rest = after_last_word(text, "answer");
    if (!rest.bytes)
        return false;
    rest = skip(rest, " *");
    Str value = str_without_start(rest, str_from("is"));
    if (value.length == rest.length && !str_starts_with(rest, str_from(":")))
        return false;
    value = skip(str_without_start(skip(value, " \n:*$"), str_from("\\(")), " \\$");
    if (!number_next(value, &(size_t){0}, number) || number->spelling.bytes != value.bytes)
        return false;
    rest = after_number(value, *number);
    Str line = skip(before_first(rest, "\n"), " *$%");
    bool is_step =
        str_starts_with(line, str_from(". ")) && number->value == 1 && str_find(rest, "\n2. ");
    if (is_step || (line.length > 0 && has_any((Str){line.bytes, 1}, "+-/=") &&
                    count_numbers(line, &(Number){0}) > 0))
        return false;
    return line.length == 0 || has_any((Str){line.bytes, 1}, ".,;(") || !has_any(rest, "=");
}

/* 1 if a mark gives the number, 0 if there is no mark, and -1 if it holds something else. */
static int marked_number(Str words, Number *number) {
    Str marked = boxed(words);
    if (marked.bytes)
        return sole_number(marked, number) ? 1 : -1;
    marked = hashed(words);
    return marked.bytes && sole_number(marked, number) ? 1 : announced_number(words, number);
}

bool final_number(Str written, Number *number) {
    Str words = answer_words(written);
    int marked = marked_number(words, number);
    return marked ? marked > 0 : count_numbers(words, number) > 0;
}

bool final_number_of_label(Str label, Number *number) {
    enum { FEWEST_LETTERS_OF_PROSE = 20 };
    Str words = answer_words(label);
    int marked = marked_number(words, number), letters = 0;
    if (marked)
        return marked > 0 && isfinite(number->value);
    for (size_t i = 0; i < words.length; i++)
        letters += isalpha((unsigned char)words.bytes[i]) != 0;
    bool is_prose = letters >= FEWEST_LETTERS_OF_PROSE && !has_any(words, "\\^");
    return (is_prose || sole_number(words, number)) && count_numbers(words, number) > 0 &&
           isfinite(number->value);
}
