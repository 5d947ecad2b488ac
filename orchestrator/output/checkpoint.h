/* Checkpoints as files: OUTPUT/checkpoints/step-N/, which docs/outputs.md describes. One is
 * written under another name, synced and renamed, so it is whole or absent. Its last file lists the
 * size and the CRC-32 of every other. Only one rank calls these. */
#pragma once

#include "base/file.h"
#include "base/json.h"

enum { CHECKPOINT_VERSION = 2 };

#define CHECKPOINTS_FOLDER "checkpoints"
#define CHECKPOINT_STATE "state.json"
#define CHECKPOINT_SUMS "CHECKSUMS"
#define CHECKPOINT_TENSORS ".state.safetensors" /* after an engine's key */
#define CHECKPOINT_FORMAT "quartet checkpoint"

/* The checkpoints whose steps lie between two, which do not count. Without any, `oldest` and
 * `newest` are -1. */
typedef struct {
    int above, below;
    int count, oldest, newest;
} StepRange;

MUST_USE Status checkpoint_steps(const char *output, int above, int below, StepRange *found);
/* The highest step below `limit` that has one; or -1. */
MUST_USE Status checkpoint_newest(const char *output, int limit, int *step);
/* In a run's folder or in its checkpoints/. Leaves `newest` as it is if there is none. */
MUST_USE Status checkpoint_find_in(const char *folder, Path *newest);
MUST_USE Status checkpoint_path(const char *output, int step, Path *folder);

/* ERR_INPUT, naming the file, if any is missing or is not as it was written. `only` is NULL, or the
 * one file to check. */
MUST_USE Status checkpoint_verify(const char *folder, const char *only);
/* Refuses the state of another program, or of a later release. */
MUST_USE Status checkpoint_check_format(const cJSON *state);
/* Replaces `json` with the state of the newest one that is sound; without any, *step is -1. Unless
 * `only_state`, it warns of each one that it passes over. */
MUST_USE Status checkpoint_read_newest(const char *output, bool only_state, int *step, Text *json);
/* Refuses a folder that has a checkpoint's name, and is another program's. */
MUST_USE Status checkpoint_check_own(const char *output);
/* Keeps a damaged one for its owner to look at, under a name that does not count. */
MUST_USE Status checkpoint_set_aside(const char *output, int step);

/* Creates the empty folder `partial`. Once its files are written, committing gives it its name. */
MUST_USE Status checkpoint_begin(const char *output, Path *partial);
MUST_USE Status checkpoint_commit(const char *output, const char *partial, int step);

/* Of those after step `above`, removes all but the newest `kept`; and any partial checkpoint. A
 * user's files in one stay, in step-N.kept. */
MUST_USE Status checkpoint_prune(const char *output, int above, int kept);
/* If their folder is a link, only that goes. */
MUST_USE Status checkpoint_remove_all(const char *output);
