/* From a word to the flag that it means: by name, by alias or by prefix. */
#pragma once

#include "base/text.h"
#include "cli/flags/table.h"

typedef struct {
    const char *name; /* the flag's or the alias's, in full */
    const Flag *flag;
    const char *value; /* that an alias implies, or NULL */
} FlagMatch;

/* `word` has its dashes, and may end in "=value". An unknown one's message suggests the nearest. */
MUST_USE Status flag_look_up(Command command, const char *word, FlagMatch *match);

/* By a whole name without dashes, as a config has it. Zeroed if there is none. */
FlagMatch flag_named(Command command, const char *name);

/* For a name that is unknown: appends "; " and what was perhaps meant, or nothing. */
typedef enum { AS_FLAG, AS_KEY } NameUse;
void flag_advise(Text *message, Command command, Str name, NameUse use);
