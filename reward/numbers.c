#include "reward/numbers.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "data/chat/strings.h"

#define MINUS_SIGN "\u2212"

/* Each of the take functions moves past what it reads, and leaves `rest` alone if that is not
 * there.
 */
static bool take(Str *rest, const char *start) {
    size_t length = rest->length;
    *rest = str_without_start(*rest, str_from(start));
    return rest->length < length;
}

static bool take_any(Str *rest, const char *const *starts) {
    while (*starts && !take(rest, *starts))
        starts++;
    return *starts != NULL;
}

static size_t count_digits(Str text) {
    size_t count = 0;
    while (count < text.length && isdigit((unsigned char)text.bytes[count]))
        count++;
    return count;
}

/* Appends them to the number, and gives how many there were. */
static size_t take_digits(Str *rest, Number *number) {
    size_t count = count_digits(*rest);
    for (size_t i = 0; i < count; i++) {
        number->value = 10 * number->value + (rest->bytes[i] - '0');
        number->digits = 10 * number->digits + (rest->bytes[i] - '0');
    }
    *rest = str_after(*rest, count);
    return count;
}

/* Only before exactly three digits, so that 1,2 and 3,1415 are two numbers. */
static bool take_separator(Str *rest) {
    static const char *const separators[] = {",\\!",   ",",      "{,}",    "\\,",
                                             "\u00a0", "\u2009", "\u202f", NULL};
    Str after = *rest;
    if (!take_any(&after, separators) || count_digits(after) != 3)
        return false;
    *rest = after;
    return true;
}

static void take_decimals(Str *rest, Number *number) {
    Str after = *rest;
    Number decimals = {0};
    if (!take(&after, ".") || count_digits(after) == 0)
        return;
    Str leading = {after.bytes, MIN(count_digits(after), 40)}; /* more would overflow, to no use */
    *rest = str_after(after, count_digits(after));
    size_t count = take_digits(&leading, &decimals);
    number->value += decimals.value / pow(10, (double)count);
    number->is_whole = decimals.value == 0;
}

static bool take_minus(Str *rest) {
    return take_any(rest, (const char *const[]){"-", MINUS_SIGN, "\u2013", NULL});
}

static void take_spaces(Str *rest) {
    while (take(rest, " "))
        continue;
}

/* As in 2e-3, or 2 \times 10^{-3}. */
static void take_exponent(Str *rest, Number *number) {
    Str after = *rest;
    Number exponent = {0};
    bool braced = false;
    if (!take(&after, "e") && !take(&after, "E")) {
        take_spaces(&after);
        if (!take_any(&after, (const char *const[]){"\\times", "\\cdot", "\u00d7", "x", "*", NULL}))
            return;
        take_spaces(&after);
        if (!take(&after, "10^"))
            return;
        braced = take(&after, "{");
    }
    bool negative = !take(&after, "+") && take_minus(&after);
    if (take_digits(&after, &exponent) == 0 || (braced && !take(&after, "}")))
        return;
    number->value *= pow(10, negative ? -exponent.value : exponent.value);
    number->is_whole = false;
    *rest = after;
}

static bool take_decimal(Str *rest, Number *number) {
    Str start = *rest;
    *number = (Number){.is_whole = true};
    size_t count = take_digits(rest, number);
    while (count >= 1 && count <= 3 && start.bytes[0] != '0' && take_separator(rest))
        take_digits(rest, number);
    take_decimals(rest, number);
    if (rest->length == start.length)
        return false;
    take_exponent(rest, number);
    return true;
}

/* One in braces, or as in \frac12 a lone digit. */
static bool take_argument(Str *rest, double *value) {
    Number number;
    take_spaces(rest);
    if (count_digits(*rest) > 0) {
        *value = rest->bytes[0] - '0';
        *rest = str_after(*rest, 1);
        return true;
    }
    if (!take(rest, "{"))
        return false;
    bool negative = take_minus(rest);
    if (!take_decimal(rest, &number))
        return false;
    *value = negative ? -number.value : number.value;
    return take(rest, "}");
}

static bool take_latex_fraction(Str *rest, double *value) {
    Str after = *rest;
    double above, below;
    if (!take_any(&after, (const char *const[]){"\\frac", "\\dfrac", "\\tfrac", NULL}) ||
        !take_argument(&after, &above) || !take_argument(&after, &below) || below == 0)
        return false;
    *value = above / below;
    *rest = after;
    return true;
}

/* The `/4` of 3/4. */
static bool take_denominator(Str *rest, double *value) {
    Str after = *rest;
    Number below;
    if (!take(&after, "/") || !take_decimal(&after, &below) || below.value == 0)
        return false;
    *value /= below.value;
    *rest = after;
    return true;
}

/* What follows the whole part of 2\frac{1}{2} or 2 1/2. */
static bool take_proper_fraction(Str *rest, double *value) {
    Str after = *rest;
    Number part = {0};
    bool spaced = take(&after, " ");
    bool found = take_latex_fraction(&after, &part.value) ||
                 (spaced && take_digits(&after, &part) && take_denominator(&after, &part.value));
    if (!found || part.value <= 0 || part.value >= 1)
        return false;
    *value += part.value;
    *rest = after;
    return true;
}

static bool take_unsigned(Str *rest, Number *number) {
    *number = (Number){0};
    if (take_latex_fraction(rest, &number->value))
        return true;
    if (!take_decimal(rest, number))
        return false;
    if (take_denominator(rest, &number->value) ||
        (number->is_whole && take_proper_fraction(rest, &number->value)))
        number->is_whole = false;
    return true;
}

/* After these a minus subtracts or joins, as in 10-15, and a point ends a sentence. */
static bool ends_term(int byte) {
    return isalnum(byte) || (byte && strchr(")%.", byte));
}

static bool is_script(Str before) {
    before = str_without_end(str_without_end(before, str_from("-")), str_from("{"));
    return str_ends_with(before, str_from("^")) ||
           (str_ends_with(before, str_from("_")) && before.length > 1 &&
            isalnum((unsigned char)before.bytes[before.length - 2]));
}

static bool is_in_name(Str before) {
    static const char *const currencies[] = {"Rs", "USD", "EUR", "GBP", "INR", "\\approx"};
    for (size_t i = 0; i < COUNT_OF(currencies); i++)
        if (str_ends_with(before, str_from(currencies[i])))
            return false;
    return before.length > 0 && isalpha((unsigned char)before.bytes[before.length - 1]);
}

bool number_next(Str text, size_t *at, Number *number) {
    static const char *const currencies[] = {"\\$", "$", "\u20ac", "\u00a3", "\u00a5", NULL};
    while (*at < text.length) {
        Str before = {text.bytes, *at}, rest = str_after(text, *at);
        bool joined = *at > 0 && ends_term((unsigned char)text.bytes[*at - 1]);
        bool negative = !joined && take_minus(&rest);
        if (negative)
            take_any(&rest, currencies);
        if ((joined && rest.bytes[0] == '.') || !take_unsigned(&rest, number)) {
            ++*at;
            continue;
        }
        number->value = negative ? -number->value : number->value;
        number->spelling = str_slice(text, *at, text.length - rest.length);
        *at += number->spelling.length;
        if (!is_script(before) && !is_in_name(before))
            return true;
    }
    return false;
}

bool numbers_equal(Number a, Number b) {
    bool close = fabs(a.value - b.value) <= 1e-9 * fmin(fabs(a.value), fabs(b.value));
    return close && (!a.is_whole || !b.is_whole || a.digits == b.digits);
}
