/* `quartet report`: the runs in some folders, on one HTML page. */
#pragma once

#include "base/status.h"
#include "orchestrator/settings.h"

MUST_USE Status report_run(Words words);
