/* Command lines, by the rules of Python's argparse: `--flag value` or `--flag=value`, any
 * unambiguous prefix of a name, the last of a repeated flag, and lists that end at the next flag.
 */
#pragma once

#include "base/status.h"
#include "cli/flags.h"

/* The settings borrow from `words`, and a list given as --flag=value from `list_slots`, which has
 * a place for each word. */
MUST_USE Status parse_flags(Command command, Words words, char **list_slots, Settings *settings);
MUST_USE Status check_required(Command command, const Settings *settings);

/* Splits `text` in place at white space, as a shell would with quotes and backslashes, but expands
 * nothing. `words` has room for strlen(text) / 2 + 1. */
MUST_USE Status split_words(char *text, char **words, int *count);

void print_flags(Command command);
