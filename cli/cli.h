/* The program, short of exiting. */
#pragma once

#include "base/status.h"
#include "orchestrator/settings.h"

/* `words` are the command line without the program's name. */
MUST_USE Status cli_run(Words words);
