#include "cli/parse.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"

static bool is_listed(const Flag *flag, Command command) {
    return (flag->commands & command) && (flag->use == OPTIONAL || flag->use == REQUIRED);
}

/* argparse reads a word that starts with a dash as a flag, unless it is a plain negative number or
 * holds a space. */
static bool is_value(const char *word) {
    if (word[0] != '-' || word[1] == '\0' || word[1 + strspn(word + 1, "0123456789.")] == '\0')
        return true;
    return word[strcspn(word, " =")] == ' ';
}

static Status find_flag(Command command, Str name, const Flag **found) {
    const Flag *other = NULL;
    *found = NULL;
    for (const Flag *flag = flags; flag < flags + flag_count; flag++) {
        if (!(flag->commands & command) || strncmp(flag->name, name.bytes, name.length) != 0)
            continue;
        other = flag->name[name.length] ? *found : NULL;
        *found = flag;
        if (!flag->name[name.length])
            break;
    }
    if (!*found || name.length == 0)
        return FAIL(ERR_USAGE, "unknown flag --%.*s%s", (int)name.length, name.bytes,
                    command == PIPELINE
                        ? "; a flag of one step goes in --step1_args, --step2_args or --step3_args"
                        : "");
    if (other)
        return FAIL(ERR_USAGE, "--%.*s is ambiguous: it could be --%s or --%s", (int)name.length,
                    name.bytes, other->name, (*found)->name);
    return OK;
}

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

typedef struct {
    char text[128];
} Choices;

static Choices list_choices(const Flag *flag) {
    Choices list = {""};
    for (size_t i = 0, used = 0; flag->choices[i] && used < sizeof list.text; i++)
        used += snprintf(list.text + used, sizeof list.text - used, "%s%s", i ? "|" : "",
                         flag->choices[i]);
    return list;
}

static Status parse_choice(const Flag *flag, const char *word, int *index) {
    for (*index = 0; flag->choices[*index]; ++*index)
        if (strcmp(word, flag->choices[*index]) == 0)
            return OK;
    return FAIL(ERR_USAGE, "--%s takes %s, not \"%s\"", flag->name, list_choices(flag).text, word);
}

/* `values` are as many as the flag's kind takes. */
static Status set_flag(const Flag *flag, Words values, Settings *settings) {
    void *setting = (char *)settings + flag->offset;
    double number = 0;
    if (flag->kind == FLAG_INTEGER || flag->kind == FLAG_NUMBER)
        TRY(parse_number(flag, values.items[0], &number));
    if (flag->use == UNNEEDED) {
        log_note("--%s is not needed: %s", flag->name, flag->help);
        return OK;
    }
    if (flag->use == UNSUPPORTED)
        return flag->kind == FLAG_INTEGER && number <= 0
                   ? OK
                   : FAIL(ERR_USAGE, "--%s is not supported by this version; leave it out",
                          flag->name);

    switch (flag->kind) {
    case FLAG_SWITCH:
        *(bool *)setting = true;
        break;
    case FLAG_INTEGER:
        *(int *)setting = (int)number;
        break;
    case FLAG_NUMBER:
        *(double *)setting = number;
        break;
    case FLAG_SIZE:
        return parse_size(flag, values.items[0], setting);
    case FLAG_CHOICE:
        return parse_choice(flag, values.items[0], setting);
    case FLAG_TEXT:
    case FLAG_FLAGS:
        *(const char **)setting = values.items[0];
        break;
    case FLAG_LIST:
        *(Words *)setting = values;
        break;
    }
    return OK;
}

/* How many of the words that follow the flag are its values. */
static int count_values(const Flag *flag, Words rest) {
    int most = flag->kind == FLAG_SWITCH ? 0 : flag->kind == FLAG_LIST ? rest.count : 1, count = 0;
    while (count < MIN(most, rest.count) &&
           (flag->kind == FLAG_FLAGS || is_value(rest.items[count])))
        count++;
    return count;
}

Status parse_flags(Command command, Words words, char **list_slots, Settings *settings) {
    for (int at = 0; at < words.count; at++) {
        char *word = words.items[at], *equals = strchr(word, '=');
        const Flag *flag;
        if (strncmp(word, "--", 2) != 0)
            return FAIL(ERR_USAGE, "\"%s\" belongs to no flag", word);
        TRY(find_flag(command, (Str){word + 2, strcspn(word + 2, "=")}, &flag));

        Words values = {words.items + at + 1, words.count - at - 1};
        if (equals) {
            list_slots[at] = equals + 1;
            values = (Words){list_slots + at, 1};
        } else {
            values.count = count_values(flag, values);
            at += values.count;
        }
        if (flag->kind == FLAG_SWITCH && values.count > 0)
            return FAIL(ERR_USAGE, "--%s takes no value", flag->name);
        if (flag->kind != FLAG_SWITCH && values.count == 0)
            return FAIL(ERR_USAGE, "--%s needs a value", flag->name);
        if (flag->kind == FLAG_TEXT && !values.items[0][0])
            return FAIL(ERR_USAGE, "--%s is empty; is a shell variable unset?", flag->name);
        TRY(set_flag(flag, values, settings));
    }
    return OK;
}

Status check_required(Command command, const Settings *settings) {
    for (const Flag *flag = flags; flag < flags + flag_count; flag++) {
        const void *setting = (const char *)settings + flag->offset;
        if (!(flag->commands & command) || flag->use != REQUIRED)
            continue;
        if (flag->kind == FLAG_LIST ? ((const Words *)setting)->count == 0 && !settings->dry_run
                                    : *(const char *const *)setting == NULL)
            return FAIL(ERR_USAGE, "--%s is required: %s", flag->name, flag->help);
    }
    return OK;
}

Status split_words(char *text, char **words, int *count) {
    *count = 0;
    for (char *from = text, *to = text; *(from += strspn(from, " \t\n"));) {
        char quote = '\0';
        words[(*count)++] = to;
        for (; *from && (quote || !strchr(" \t\n", *from)); from++) {
            if (*from == quote)
                quote = '\0';
            else if (!quote && (*from == '\'' || *from == '"'))
                quote = *from;
            else
                *to++ = *from == '\\' && quote != '\'' && from[1] ? *++from : *from;
        }
        if (quote)
            return FAIL(ERR_USAGE, "a %c is not closed", quote);
        from += *from != '\0';
        *to++ = '\0';
    }
    return OK;
}

static void print_default(const Flag *flag) {
    const void *setting = (const char *)&default_settings + flag->offset;
    if (flag->use == REQUIRED)
        printf(" (required)");
    else if (flag->kind == FLAG_INTEGER && *(const int *)setting != AUTO)
        printf(" (default: %d)", *(const int *)setting);
    else if (flag->kind == FLAG_NUMBER && *(const double *)setting != AUTO)
        printf(" (default: %g)", *(const double *)setting);
    else if (flag->kind == FLAG_SIZE && *(const uint64_t *)setting > 0)
        printf(" (default: %gM)", *(const uint64_t *)setting / 0x1p20);
    else if (flag->kind == FLAG_CHOICE && *(const int *)setting != AUTO)
        printf(" (default: %s)", flag->choices[*(const int *)setting]);
}

void print_flags(Command command) {
    static const char *const placeholders[] = {
        [FLAG_SWITCH] = "",        [FLAG_INTEGER] = " N",   [FLAG_NUMBER] = " X",
        [FLAG_SIZE] = " SIZE",     [FLAG_CHOICE] = " ",     [FLAG_TEXT] = " TEXT",
        [FLAG_FLAGS] = " 'FLAGS'", [FLAG_LIST] = " FILE..."};
    for (const Flag *flag = flags; flag < flags + flag_count; flag++) {
        if (!is_listed(flag, command))
            continue;
        printf("  --%s%s%s\n      %s", flag->name, placeholders[flag->kind],
               flag->choices ? list_choices(flag).text : "", flag->help);
        print_default(flag);
        putchar('\n');
    }
}
