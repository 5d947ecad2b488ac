/* The stand-in for DeepSpeed's launcher. It runs no script, but turns
 * `deepspeed [flags] main.py [words]` into `quartet TRAINER [upstream's conventions] [words]`. */
#pragma once

#include "base/status.h"
#include "orchestrator/settings.h"

/* The process becomes the job, so this returns only for --help or on failure. */
MUST_USE Status launcher_run(Words words);
