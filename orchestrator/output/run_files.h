/* The files that a run writes, told from all others in a folder. Nothing here decides whether they
 * may be touched; output.c does. */
#pragma once

#include "base/file.h"
#include "orchestrator/options.h"

/* Their names are common ones, so each is known by its start. */
#define METRICS_FILE "metrics.jsonl"
#define METRICS_START "{\"event\": \""
#define MANIFEST_FILE "run.json"
#define MANIFEST_START "{\"trainer\": "
#define SAMPLES_FILE "samples.jsonl"
#define GROUPS_FILE "groups.jsonl" /* its lines start alike */
#define SAMPLES_START "{\"step\": "
#define PAGE_FILE "report.html"
#define PAGE_START "<!DOCTYPE html>\n<!-- quartet report -->\n"

#define CONFIG_FILE "config.yaml"               /* sealed, as the card is */
#define SPARE_CONFIG_FILE "quartet-config.yaml" /* where the user has a CONFIG_FILE */

#define ADAPTER_FOLDER "adapter" /* in a model's folder */
#define CARD_FILE "README.md"    /* likewise */
#define BEST_RECORD "best.json"  /* in the best model's */

/* Where a run puts its models: PPO in the first four, GRPO in the fourth and the last, and the
 * other trainers in the last two. */
typedef enum {
    SAVED_ACTOR,
    SAVED_CRITIC,
    SAVED_EMA,
    SAVED_BEST,
    SAVED_BEST_MODEL,
    SAVED_MODEL,
    SAVED_MODEL_COUNT
} SavedModel;
extern const char *const saved_model_folders[SAVED_MODEL_COUNT];

static inline bool trainer_writes(TrainerKind trainer, SavedModel folder) {
    if (trainer == TRAINER_GRPO)
        return folder == SAVED_BEST || folder == SAVED_MODEL;
    return (trainer == TRAINER_PPO) == (folder < SAVED_BEST_MODEL);
}

MUST_USE Status saved_model_path(Path *path, const char *run, SavedModel folder);

typedef struct {
    bool weights;   /* of a model or an adapter, whoever wrote them */
    bool metrics;   /* though perhaps empty */
    bool steps;     /* the metrics record one */
    bool finished;  /* they end with the summary, and there are weights */
    int checkpoint; /* the newest one's step, or -1 */
} RunFiles;

/* A folder that does not exist is an empty one. */
MUST_USE Status run_files_survey(const char *folder, RunFiles *found);
/* True also if the metrics cannot be read. */
bool run_files_have_steps(const char *folder);

/* Refuses a file of that name that starts in another way, and so is the user's. */
MUST_USE Status run_files_check_own(const char *folder, const char *name, const char *start);
/* Refuses whatever has the name of a file that the trainer writes, and is no run's or model's. */
MUST_USE Status run_files_check_foreign(const char *folder, TrainerKind trainer);

/* The same for one model's folder. `flag` named it. */
MUST_USE Status run_files_check_model(const char *folder, const char *flag);

/* Appends the member "files" of a JSON object: those of the models that the run has saved. */
MUST_USE Status run_files_list(const char *folder, TrainerKind trainer, Text *json);

/* Each leaves all other files, and the folders that hold any. Weights go after the other files of
 * their model, and the logs last, so what a kill leaves is still known for a run's. */
MUST_USE Status run_files_remove_model(const char *run, SavedModel folder);
/* Clears the way for the run in the folder `successor`. It follows no link. A file with a model's
 * name that run.json does not list is the user's: it stays, as NAME.kept if it would otherwise
 * become part of the successor's model. */
MUST_USE Status run_files_remove(const char *folder, TrainerKind trainer, const char *successor);

/* What a FileWriter leaves of the logs when its process is killed. */
MUST_USE Status run_files_remove_partial(const char *folder);

/* Moves all of `from` into `to`, in the reverse order, and removes it. A model is whole once it has
 * its config. A link in the way is replaced, and not followed. After a kill, the same call moves
 * the rest. */
MUST_USE Status run_files_move(const char *from, const char *to);
