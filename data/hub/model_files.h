/* Which files of a repository make up a model. */
#pragma once

#include "data/hub/hub.h"
#include "data/hub/remote.h"

/* Brings into the selected snapshot all that `need` calls for and the repository has. */
MUST_USE Status model_files_fetch(const Remote *remote, const Cache *cache, HubNeed need);

/* Whether the selected snapshot serves `need` as it is, whichever program filled it. */
bool model_files_complete(const Cache *cache, HubNeed need);
