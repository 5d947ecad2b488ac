/* What the user's flags leave open comes from ds_configs, then from a recipe, and then from
 * DeepSpeed-Chat's defaults, if the flags ask for any of these. */
#pragma once

#include "base/json.h"
#include "cli/flags/parse.h"

MUST_USE Status resolve_flags(CommandLine *line, cJSON **job); /* see resume_inherit() */

/* For `--recipe list`: prints them, and gives true. */
bool list_recipes_if_asked(const CommandLine *line);

/* One line of JSON, with a member for each flag of the command. Null is a value that the model or
 * the data will decide. A flag that is not needed appears only if it was given. */
MUST_USE Status print_resolved_flags(const CommandLine *line);
/* One of those members, after a comma. */
MUST_USE Status write_resolved_flag(Text *json, const CommandLine *line, const Flag *flag);
