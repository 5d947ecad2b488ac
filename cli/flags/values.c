#include "cli/flags/values.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "cli/flags/foreign_names.h"

/* Python allows underscores between digits. `unit` gets what follows the number. */
static bool read_number(const char *word, bool integer, double *value, const char **unit) {
    char digits[64], *end;
    size_t length = 0;
    const char *at = word;
    for (; *at && strchr(integer ? "+-0123456789_" : "+-0123456789_.eE", *at); at++) {
        bool between_digits =
            at > word && isdigit((unsigned char)at[-1]) && isdigit((unsigned char)at[1]);
        if (length + 1 == sizeof digits)
            return false;
        if (*at != '_' || !between_digits)
            digits[length++] = *at;
    }
    digits[length] = '\0';
    *value = strtod(digits, &end);
    *unit = at;
    return length > 0 && *end == '\0';
}

static Status parse_number(const Flag *flag, const char *word, double *value) {
    bool integer = flag->kind == FLAG_INTEGER;
    const char *rest;
    if (!read_number(word, integer, value, &rest) || *rest)
        return FAIL(ERR_USAGE, "--%s takes %s, not \"%s\"", flag->name,
                    integer ? "an integer" : "a number", word);
    if (flag->least == flag->most) /* it has no range */
        return OK;
    if (*value < flag->least)
        return FAIL(ERR_USAGE, "--%s must be at least %.10g, not %s", flag->name, flag->least,
                    word);
    if (*value > flag->most)
        return FAIL(ERR_USAGE, "--%s must be at most %.10g, not %s", flag->name, flag->most, word);
    return OK;
}

static Status parse_size(const Flag *flag, const char *word, uint64_t *bytes) {
    static const char units[] = "KMGT";
    const char *rest, *unit;
    double value;
    bool valid = read_number(word, false, &value, &rest);
    if (valid && *rest && (unit = strchr(units, toupper((unsigned char)*rest)))) {
        value = ldexp(value, 10 * (int)(unit - units + 1));
        rest++;
    }
    if (!valid || value < 1 || value > 0x1p62 ||
        (*rest && strcasecmp(rest, "B") != 0 && strcasecmp(rest, "iB") != 0))
        return FAIL(ERR_USAGE, "--%s takes a size such as 500M or 4G, not \"%s\"", flag->name,
                    word);
    *bytes = (uint64_t)value;
    return OK;
}

Choices value_choices(const Flag *flag) {
    Choices list = {""};
    for (size_t i = 0, used = 0; flag->choices && flag->choices[i] && used < sizeof list.text; i++)
        if (flag->choices[i][0])
            used += snprintf(list.text + used, sizeof list.text - used, "%s%s", used ? "|" : "",
                             flag->choices[i]);
    return list;
}

static Status parse_choice(const Flag *flag, const char *word, int *index) {
    for (*index = 0; flag->choices[*index]; ++*index)
        if (strcmp(foreign_choice(word), flag->choices[*index]) == 0)
            return OK;
    return FAIL(ERR_USAGE, "--%s takes %s, not \"%s\"", flag->name, value_choices(flag).text, word);
}

Status value_parse(const Flag *flag, Words words, void *setting) {
    double number = 0;
    switch (flag->kind) {
    case FLAG_SWITCH:
        *(bool *)setting = true;
        break;
    case FLAG_INTEGER:
        TRY(parse_number(flag, words.items[0], &number));
        *(int *)setting = (int)fmax(INT_MIN, fmin(number, INT_MAX));
        break;
    case FLAG_NUMBER:
        return parse_number(flag, words.items[0], setting);
    case FLAG_SIZE:
        return parse_size(flag, words.items[0], setting);
    case FLAG_CHOICE:
        return parse_choice(flag, words.items[0], setting);
    case FLAG_TEXT:
    case FLAG_FLAGS:
        *(const char **)setting = words.items[0];
        break;
    case FLAG_LIST:
        *(Words *)setting = words;
        break;
    }
    return OK;
}

static void write_text(Text *json, const char *text) {
    if (text)
        json_write_string(json, str_from(text));
    else
        text_printf(json, "null");
}

static void write_list(Text *json, Words list) {
    text_printf(json, "[");
    for (int i = 0; i < list.count; i++) {
        text_printf(json, "%s", i ? ", " : "");
        write_text(json, list.items[i]);
    }
    text_printf(json, "]");
}

void value_reset(const Flag *flag, void *setting) {
    switch (flag->kind) {
    case FLAG_SWITCH:
        *(bool *)setting = false;
        break;
    case FLAG_INTEGER:
    case FLAG_CHOICE:
        *(int *)setting = (int)flag->initial;
        break;
    case FLAG_NUMBER:
        *(double *)setting = flag->initial;
        break;
    case FLAG_SIZE:
        *(uint64_t *)setting = (uint64_t)flag->initial;
        break;
    case FLAG_TEXT:
    case FLAG_FLAGS:
        *(const char **)setting = flag->initial_text;
        break;
    case FLAG_LIST:
        *(Words *)setting = (Words){0};
        break;
    }
}

bool value_is_auto(const Flag *flag, const void *setting) {
    FlagKind kind = flag->kind;
    return kind == FLAG_NUMBER ? *(const double *)setting == AUTO
           : kind == FLAG_SIZE
               ? *(const uint64_t *)setting == 0
               : (kind == FLAG_INTEGER || kind == FLAG_CHOICE) && *(const int *)setting == AUTO;
}

void value_write_json(Text *json, const Flag *flag, const void *setting) {
    switch (flag->kind) {
    case FLAG_SWITCH:
        text_printf(json, "%s", *(const bool *)setting ? "true" : "false");
        break;
    case FLAG_INTEGER:
        text_printf(json, "%d", *(const int *)setting);
        break;
    case FLAG_NUMBER:
        json_write_number(json, *(const double *)setting);
        break;
    case FLAG_SIZE:
        text_printf(json, "%llu", (unsigned long long)*(const uint64_t *)setting);
        break;
    case FLAG_CHOICE:
        write_text(json, flag->choices[*(const int *)setting]);
        break;
    case FLAG_TEXT:
    case FLAG_FLAGS:
        write_text(json, *(const char *const *)setting);
        break;
    case FLAG_LIST:
        write_list(json, *(const Words *)setting);
        break;
    }
}
