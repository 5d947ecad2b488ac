#include "cli/flags/parse.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "cli/flags/lookup.h"
#include "cli/flags/values.h"

static void reset_flags(Settings *settings, Scope commands) {
    for (size_t i = flag_count; i-- > 0;)
        if ((flags[i].commands & commands) && flag_is_setting(&flags[i]))
            value_reset(&flags[i], (char *)settings + flags[i].offset);
}

Settings command_defaults(Command command) {
    ModelOptions model = {.optimizer = DEFAULT_OPTIMIZER_RULE, .offload_optimizer = AUTO};
    Settings settings = {
        .model = model, .critic = model, .ref = model, .reward = model, .ema = model};
    reset_flags(&settings, ~(Scope)0);
    reset_flags(&settings, command);
    return settings;
}

CommandLine line_start(Command command) {
    return (CommandLine){.command = command, .settings = command_defaults(command)};
}

CommandLine line_derive(const CommandLine *parent, Command command) {
    CommandLine line = *parent;
    line.command = command;
    line.settings.config = NULL;
    line.config = NULL;
    line.blocks = NULL;
    line.block_count = line.block_capacity = 0;
    return line;
}

void line_free(CommandLine *line) {
    for (size_t i = 0; i < line->block_count; i++)
        free(line->blocks[i]);
    free(line->blocks);
    cJSON_Delete(line->config);
}

void *line_allocate(CommandLine *line, size_t count, size_t size) {
    if (GROW(line->blocks, line->block_capacity, line->block_count + 1) != OK)
        return NULL;
    return line->blocks[line->block_count++] = memory_zeroed(count, size);
}

Status line_keep(CommandLine *line, const char *text, const char **copy) {
    char *kept = line_allocate(line, strlen(text) + 1, 1);
    if (!kept)
        return ERR_SYSTEM;
    *copy = memcpy(kept, text, strlen(text) + 1);
    return OK;
}

static size_t offset_of(const CommandLine *line, const void *setting) {
    return (size_t)((const char *)setting - (const char *)&line->settings);
}

Origin line_origin(const CommandLine *line, const void *setting) {
    return line->origins[offset_of(line, setting)];
}

void line_set_origin(CommandLine *line, const void *setting, Origin origin) {
    line->origins[offset_of(line, setting)] = origin;
}

const Flag *line_flag_of(const CommandLine *line, const void *setting) {
    for (const Flag *flag = flags; flag < flags + flag_count; flag++)
        if ((flag->commands & line->command) && flag_is_setting(flag) &&
            flag->offset == offset_of(line, setting))
            return flag;
    return NULL;
}

/* argparse reads a word that starts with a dash as a flag, unless it is a plain negative number or
 * holds a space. */
static bool is_value(const char *word) {
    if (word[0] != '-' || word[1] == '\0' || word[1 + strspn(word + 1, "0123456789.")] == '\0')
        return true;
    return word[strcspn(word, " =")] == ' ';
}

/* How many of the words that follow a flag are its values. */
static int count_values(FlagKind kind, Words rest) {
    int most = kind == FLAG_SWITCH ? 0 : kind == FLAG_LIST ? rest.count : 1, count = 0;
    while (count < MIN(most, rest.count) && (kind == FLAG_FLAGS || is_value(rest.items[count])))
        count++;
    return count;
}

Status line_set(CommandLine *line, const Flag *flag, Words values, Origin origin) {
    Value unused;
    void *setting = (char *)&line->settings + flag->offset;
    if (flag->use == UNSUPPORTED)
        return FAIL(ERR_USAGE, "--%s is not supported; %s", flag->name, flag->help);
    if (flag->use == UNNEEDED) {
        TRY(value_parse(flag, values, &unused));
        line->unneeded[flag - flags] = values.count > 0 ? values.items[0] : "";
        log_note("--%s is not needed: %s", flag->name, flag->help);
        return OK;
    }
    /* To the launcher, an empty word is the way to say none. */
    if (flag->kind == FLAG_TEXT && !values.items[0][0] && line->command != LAUNCHER)
        return FAIL(ERR_USAGE, "--%s is empty; is a shell variable unset?", flag->name);
    if (line_origin(line, setting) > origin)
        return value_parse(flag, values, &unused);
    line_set_origin(line, setting, origin);
    return value_parse(flag, values, setting);
}

static Status one_word(CommandLine *line, const char *word, Words *words) {
    const char **slot = line_allocate(line, 1, sizeof *slot);
    if (!slot)
        return ERR_SYSTEM;
    *slot = word;
    *words = (Words){(char *const *)slot, 1};
    return OK;
}

static void skip(Words *words, int count) {
    *words = (Words){words->items + count, words->count - count};
}

static FlagKind kind_of(FlagMatch match) {
    return match.value ? FLAG_SWITCH : match.flag->kind;
}

/* Takes one flag and its values off the front of `words`. */
static Status parse_flag(CommandLine *line, Words *words, Origin origin, FlagMatch *match) {
    const char *word = words->items[0], *equals = strchr(word, '=');
    TRY(flag_look_up(line->command, word, match));
    skip(words, 1);

    FlagKind kind = kind_of(*match);
    Words values = {words->items, equals ? 0 : count_values(kind, *words)};
    skip(words, values.count);
    if (kind == FLAG_SWITCH && equals)
        return FAIL(ERR_USAGE, "--%s takes no value", match->name);
    if (equals || match->value)
        TRY(one_word(line, equals ? equals + 1 : match->value, &values));
    if (kind != FLAG_SWITCH && kind != FLAG_LIST && values.count == 0)
        return FAIL(ERR_USAGE, "--%s needs a value", match->name);
    return line_set(line, match->flag, values, origin);
}

/* Up to the first word that belongs to no flag. `last` is zeroed if no flag comes before it. */
static Status parse_flags(CommandLine *line, Words *words, Origin origin, FlagMatch *last) {
    *last = (FlagMatch){0};
    while (words->count > 0 && !is_value(words->items[0]))
        TRY(parse_flag(line, words, origin, last));
    return OK;
}

Status line_parse(CommandLine *line, Words words, Origin origin) {
    FlagMatch last;
    TRY(parse_flags(line, &words, origin, &last));
    if (words.count == 0)
        return OK;
    if (last.flag && kind_of(last) == FLAG_SWITCH)
        return FAIL(
            ERR_USAGE,
            "--%s takes no value, but \"%s\" follows it; pass the switch alone, or leave it out",
            last.name, words.items[0]);
    return FAIL(ERR_USAGE, "\"%s\" belongs to no flag", words.items[0]);
}

Status line_parse_leading(CommandLine *line, Words *words) {
    FlagMatch last;
    return parse_flags(line, words, FROM_USER, &last);
}

/* In place. `words` has room for strlen(text) / 2 + 1. */
static Status split_words(char *text, char **words, int *count) {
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

Status line_parse_text(CommandLine *line, const char *text, Origin origin) {
    const char *copy;
    TRY(line_keep(line, text, &copy));
    char **items = line_allocate(line, strlen(text) / 2 + 1, sizeof *items);
    if (!items)
        return ERR_SYSTEM;
    Words words = {items, 0};
    TRY(split_words((char *)copy, items, &words.count));
    return line_parse(line, words, origin);
}

Status line_check_required(const CommandLine *line) {
    const Settings *settings = &line->settings;
    for (const Flag *flag = flags; flag < flags + flag_count; flag++) {
        const void *setting = (const char *)settings + flag->offset;
        if (!(flag->commands & line->command) || flag->use != REQUIRED)
            continue;
        if (flag->kind == FLAG_LIST ? ((const Words *)setting)->count == 0 && !settings->run.dry_run
                                    : *(const char *const *)setting == NULL)
            return FAIL(ERR_USAGE, "--%s is required: %s", flag->name, flag->help);
    }
    return OK;
}
