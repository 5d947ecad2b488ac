/* --config: flags from a file. The command line's own win. */
#pragma once

#include "cli/flags/parse.h"

/* After the command line has been parsed. It does nothing without the flag. */
MUST_USE Status config_file_read(CommandLine *line);

/* Applies a step's section of its pipeline's config. */
MUST_USE Status config_file_read_section(const CommandLine *pipeline, Stage stage,
                                         CommandLine *step);
