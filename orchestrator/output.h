/* A trainer's output folder: who may write to it, and metrics.jsonl. Only one rank has it. */
#pragma once

#include <stdio.h>

#include "base/file.h"
#include "orchestrator/settings.h"
#include "orchestrator/tensorboard.h"

#define METRICS_FILE "metrics.jsonl"

/* The other files that a run leaves. Their names are common ones, so each is known by its start. */
#define MANIFEST_FILE "run.json"
#define MANIFEST_START "{\"trainer\": "
#define SAMPLES_FILE "samples.jsonl"
#define SAMPLES_START "{\"step\": "
#define PAGE_FILE "report.html"
#define PAGE_START "<!DOCTYPE html>\n<!-- quartet report -->\n"

/* Refuses a file of that name that starts in another way, and so is the user's. */
MUST_USE Status output_check_own(const char *folder, const char *name, const char *start);

/* Where a pipeline puts a step, within its output folder. */
static inline MUST_USE Status output_stage_folder(Path *folder, const char *output_dir,
                                                  Stage stage) {
    return path_format(folder, "%s/step%d", output_dir, stage + 1);
}

/* What --resume says of a finished run. */
void output_say_finished(const char *folder);

/* Where PPO puts its models, within the output folder. */
typedef enum { FOLDER_ACTOR, FOLDER_CRITIC, FOLDER_EMA, FOLDER_BEST, PPO_FOLDERS } PpoFolder;
extern const char *const *const ppo_folders;

/* Zeroed, it is closed, and records nothing. */
typedef struct {
    const char *folder;
    FolderLock lock;
    Path metrics_path;
    FILE *metrics;
    bool recording; /* an earlier run's metrics and checkpoints have been cleared, or are its own */
    bool tentative; /* closing takes back output_supersede() */
} Output;

/* Refuses a folder that holds a model or checkpoints, unless --resume or --overwrite says what to
 * do. `finished` says that --resume has nothing left to do. It changes nothing. */
MUST_USE Status output_check(const Settings *settings, bool *finished);

/* Takes the lock, if the folder exists. */
MUST_USE Status output_claim(Output *output, const char *folder);
/* For --overwrite. From now on --resume ignores the earlier run, though its files are still there.
 */
MUST_USE Status output_supersede(Output *output);
bool output_is_superseded(const char *folder);

/* Fails if `folder/name` exists, and is not a folder that can be written. */
MUST_USE Status output_check_writable(const char *folder, const char *name);
/* Creates the folder and takes the lock, and fails unless it can be written. */
MUST_USE Status output_open(Output *output);
void output_close(Output *output);

/* Removes the checkpoints and the report, and empties the metrics, after which --resume would start
 * afresh. */
MUST_USE Status output_forget(const char *folder);

/* Writes one line. `metrics` ends with a NULL key. Only the first makes a fresh run forget the
 * earlier one, so a run that fails before it has lost nothing. */
MUST_USE Status output_record(Output *output, const char *event, int step, const Metric *metrics);
/* The bytes so far. */
uint64_t output_recorded(const Output *output);
/* Goes on from the metrics that a checkpoint holds. */
MUST_USE Status output_restore(Output *output, const char *checkpoint);
