#include "cli/flags/lookup.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "cli/flags/commands.h"
#include "cli/flags/foreign_names.h"

#define ACTOR "actor_"

enum { LONGEST_NAME = 64 };

/* The names of all commands, counted through the flags and then the aliases. */
static Scope scope_at(size_t index) {
    return index < flag_count ? flags[index].commands : aliases[index - flag_count].commands;
}

static const char *name_at(size_t index) {
    return index < flag_count ? flags[index].name : aliases[index - flag_count].name;
}

static FlagMatch match_at(Command command, size_t index) {
    if (index < flag_count)
        return (FlagMatch){flags[index].name, &flags[index], NULL};
    const Alias *alias = &aliases[index - flag_count];
    const Flag *flag = flags;
    for (; !(flag->commands & command) || strcmp(flag->name, alias->flag) != 0; flag++)
        assert(flag + 1 < flags + flag_count);
    return (FlagMatch){alias->name, flag, alias->value};
}

static FlagMatch find_whole(Command command, Str name) {
    for (size_t i = 0; i < flag_count + alias_count; i++)
        if ((scope_at(i) & command) && str_equal(str_from(name_at(i)), name))
            return match_at(command, i);
    return (FlagMatch){0};
}

FlagMatch flag_named(Command command, const char *name) {
    return find_whole(command, str_from(name));
}

/* Among the names that have all of `scope`. Leaves `found` alone if none starts so. */
static Status find_prefix(Command command, Scope scope, Str prefix, FlagMatch *found) {
    for (size_t i = 0; i < flag_count + alias_count; i++) {
        if ((scope_at(i) & scope) != scope || strncmp(name_at(i), prefix.bytes, prefix.length) != 0)
            continue;
        FlagMatch match = match_at(command, i);
        if (found->flag && (found->flag != match.flag || found->value != match.value))
            return FAIL(ERR_USAGE, "--%.*s is ambiguous: it could be --%s or --%s",
                        (int)prefix.length, prefix.bytes, found->name, match.name);
        *found = match;
    }
    return OK;
}

/* Levenshtein's distance, with a hyphen as good as an underscore. */
static size_t edit_distance(Str typed, const char *name) {
    size_t length = strlen(name), row[LONGEST_NAME + 1];
    assert(length <= LONGEST_NAME);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (size_t i = 0; i < typed.length; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < length; j++) {
            char a = typed.bytes[i], b = name[j];
            size_t replaced = diagonal + (a != b && !(strchr("-_", a) && strchr("-_", b)));
            diagonal = row[j + 1];
            row[j + 1] = MIN(replaced, MIN(row[j], row[j + 1]) + 1);
        }
    }
    return row[length];
}

/* NULL unless about two thirds of what was typed are right. */
static const char *nearest_name(Command command, Str typed) {
    const char *nearest = NULL;
    size_t least = (typed.length + 2) / 3 + 1;
    for (size_t i = 0; i < flag_count + alias_count; i++) {
        if (!(scope_at(i) & command) || !name_at(i)[1])
            continue;
        size_t distance = edit_distance(typed, name_at(i));
        if (str_starts_with(str_from(name_at(i)), str_from(ACTOR)))
            distance = MIN(distance, 1 + edit_distance(typed, name_at(i) + strlen(ACTOR)));
        if (distance < least) {
            least = distance;
            nearest = name_at(i);
        }
    }
    return nearest;
}

/* The flag of that name, or in ppo the actor's. NULL if there is none. */
static const char *name_in(Command command, Str name) {
    char of_actor[LONGEST_NAME];
    snprintf(of_actor, sizeof of_actor, ACTOR "%.*s", (int)name.length, name.bytes);
    FlagMatch match = find_whole(command, name);
    return match.flag ? match.name : flag_named(command, of_actor).name;
}

/* What the name means in the command, be it ours or another trainer's; or NULL. */
static const char *meaning_in(Command command, Str name, const ForeignName *foreign) {
    const char *meant = name_in(command, name);
    for (const char *ours = foreign ? foreign->ours : ""; *ours && !meant;) {
        Str candidate = {ours, strcspn(ours, " ")};
        meant = name_in(command, candidate);
        ours += candidate.length + (ours[candidate.length] == ' ');
    }
    return meant;
}

static const char *meaning_in_a_step(Str name, const ForeignName *foreign) {
    static const Command steps[] = {SFT, REWARD, PPO};
    const char *meant = NULL;
    for (size_t i = 0; i < COUNT_OF(steps) && !meant; i++)
        meant = meaning_in(steps[i], name, foreign);
    return meant;
}

static const char *dashes_for(NameUse use) {
    return use == AS_FLAG ? "--" : "";
}

/* Lists the commands in which the name means `meant`, and returns them. */
static Scope list_commands(Text *message, Str name, const ForeignName *foreign, const char *meant) {
    Scope listed = 0;
    for (const CommandInfo *entry = command_table; entry < command_table + command_count; entry++) {
        const char *there = meaning_in(entry->command, name, foreign);
        if (there && strcmp(there, meant) == 0) {
            text_printf(message, "%s%s", listed ? ", " : "", entry->name);
            listed |= entry->command;
        }
    }
    return listed;
}

/* A clause for each name that it has in other commands. */
static void name_its_commands(Text *message, Str name, const ForeignName *foreign, NameUse use) {
    Scope listed = 0;
    for (const CommandInfo *entry = command_table; entry < command_table + command_count; entry++) {
        const char *meant = meaning_in(entry->command, name, foreign);
        if (!meant || (listed & entry->command))
            continue;
        if (str_equal(name, str_from(meant)))
            text_printf(message, "; it is for ");
        else
            text_printf(message, "; it is %s%s in ", dashes_for(use), meant);
        listed |= list_commands(message, name, foreign, meant);
    }
}

/* A config's keys are the flags without their dashes. */
static void append_advice(Text *message, const char *before, const char *advice, NameUse use) {
    text_printf(message, "%s", before);
    for (const char *flag; (flag = strstr(advice, "--")); advice = flag + strlen("--"))
        text_printf(message, "%.*s%s", (int)(flag - advice), advice, dashes_for(use));
    text_printf(message, "%s", advice);
}

void flag_advise(Text *message, Command command, Str name, NameUse use) {
    const ForeignName *foreign = foreign_name_find(name);
    const char *meant = meaning_in(command, name, foreign);
    const char *advice = foreign && (meant || !*foreign->ours) ? foreign->advice : NULL;
    const char *in_a_step = command == PIPELINE && !meant ? meaning_in_a_step(name, foreign) : NULL;
    if (in_a_step && !str_equal(name, str_from(in_a_step)))
        meant = in_a_step;
    else if (!meant && !foreign && !in_a_step && name.length <= LONGEST_NAME)
        meant = nearest_name(command, name);

    if (meant)
        text_printf(message, "; did you mean %s%s", dashes_for(use), meant);
    if (advice)
        append_advice(message, meant ? ", " : "; ", advice, use);
    if (meant)
        text_printf(message, "?");
    if (command == PIPELINE && (in_a_step || (!meant && !advice)))
        text_printf(message, "%s flag of one step goes in %s", meant ? " A" : "; a",
                    use == AS_FLAG ? "--step1_args, --step2_args or --step3_args"
                                   : "the section sft, reward or ppo");
    else if (!meant && !advice)
        name_its_commands(message, name, foreign, use);
}

static Status unknown(Command command, const char *word, Str name) {
    Text advice = {0};
    flag_advise(&advice, command, name, AS_FLAG);
    status_set_message("unknown flag %.*s%s", (int)strcspn(word, "="), word,
                       text_str(&advice).bytes);
    text_free(&advice);
    return ERR_USAGE;
}

Status flag_look_up(Command command, const char *word, FlagMatch *match) {
    size_t dashes = MIN(strspn(word, "-"), 2);
    Str name = {word + dashes, strcspn(word + dashes, "=")};
    bool is_long = dashes == 2 && name.length > 0;
    *match = (FlagMatch){0};
    if (dashes == (name.length == 1 ? 1 : 2))
        *match = find_whole(command, name);
    if (is_long && !match->flag)
        TRY(find_prefix(command, UPSTREAM(command), name, match));
    if (is_long && !match->flag)
        TRY(find_prefix(command, command, name, match));
    return match->flag ? OK : unknown(command, word, name);
}
