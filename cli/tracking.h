/* --report_to, for a trainer or for the steps of a pipeline. */
#pragma once

#include "cli/flags/parse.h"

/* Turns TensorBoard on, and opens the line's tracker. `pipeline` is NULL for a trainer alone. Close
 * on failure too. */
MUST_USE Status tracking_open(CommandLine *line, const CommandLine *pipeline);

/* After the report has been written. It gives `outcome` back, with its message. */
MUST_USE Status tracking_close(CommandLine *lines, int count, Status outcome);
