/* What a run was made with: the versions of the program's parts, and the SHA-256 of each file of
 * its models and data. */
#pragma once

#include "data/formats/file_list.h"
#include "orchestrator/setup/run.h"

/* Appends the members "versions" and "inputs" of run.json, each with its comma. It reads all the
 * files, which must still be where the run found them. `data` may be NULL. */
MUST_USE Status provenance_write(Text *json, const Run *run, const FileList *data);
