/* The table of commands, for --help and the manual. cli/cli.c runs them. */
#pragma once

#include "cli/flags/table.h"

typedef struct {
    const char *name;
    Command command;       /* 0 if it has no flags */
    const char *arguments; /* for its line of usage */
    const char *summary;
} CommandInfo;

extern const CommandInfo command_table[];
extern const size_t command_count;

/* NULL if there is none. */
const CommandInfo *command_named(const char *name);
const CommandInfo *command_info(Command command);
