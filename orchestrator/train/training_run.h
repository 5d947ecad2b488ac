/* What every trainer has beside its engines: the output folder, the logs, and the state that goes
 * into a checkpoint. train/loop.h drives it. */
#pragma once

#include "orchestrator/metrics/metrics_file.h"
#include "orchestrator/metrics/tensorboard.h"
#include "orchestrator/metrics/tracker.h"
#include "orchestrator/output/disk_space.h"
#include "orchestrator/output/fingerprint.h"
#include "orchestrator/output/output.h"
#include "orchestrator/setup/model_folder.h"

typedef struct {
    int eval_interval; /* in steps; 0 is never */
    int eval_iters, eval_batch_size;
    bool keep_best_model;
} EvaluationOptions;

typedef enum { SAVE_SAFETENSORS, SAVE_BIN } SaveFormat;

typedef struct {
    int save_format; /* a SaveFormat */
    uint64_t max_shard_size;
} ExportOptions;

typedef struct {
    int save_steps, save_total_limit;
    double save_minutes, max_minutes;
} CheckpointOptions;

typedef struct {
    Words report_to;
    const char *run_name; /* or NULL */
    Tracker *tracker;     /* NULL, or what the command has opened for `report_to` */
    bool enable_tensorboard;
    const char *tensorboard_path; /* NULL for DeepSpeed-Chat's folder for the step */
    bool print_loss, print_answers, verbose;
    int print_answers_interval;
} LogOptions;

typedef struct {
    const RunOptions *run;
    const LoadOptions *load;
    const BatchOptions *batch;
    const EvaluationOptions *evaluation;
    const OutputOptions *output;
    const ExportOptions *export;
    const CheckpointOptions *checkpoint;
    const LogOptions *log;
    const FlagRecord *flags;
} TrainingOptions;

/* A number that a trainer carries from step to step. One of the pointers is set. */
typedef struct {
    const char *name;
    double *number;
    int *count;
} CheckpointEntry;

/* The one that --keep_best_model has kept. */
typedef struct {
    int step;
    double reward, retest; /* held out: on the answers that chose it, and on others */
    double loss;           /* held out, in place of those, for a trainer that has no rewards */
} BestModel;

/* Zeroed, it is closed. */
typedef struct {
    Run base;
    TrainerKind trainer;
    TrainingOptions options;
    Output output;
    DiskSpace space;
    MetricsFile metrics;
    TensorBoard tensorboard;
    Text provenance; /* members of run.json, on the first rank */

    /* The trainer fills these in before loop_begin(). */
    Fingerprint fingerprint;
    const FileList *data_files;
    CheckpointEntry entries[24]; /* until a NULL name */
    const int *warned_at; /* NULL, or the step of the first warning of collapse; 0 before it */

    const ModelFolder *models[MAX_PLANNED_ENGINES]; /* those that it has opened */
    int model_count;
    double eval_loss; /* of the latest evaluation that had one */

    cJSON *saved;      /* the job that it has found: a checkpoint's state, or run.json; or NULL */
    Path saved_folder; /* of that */
    int steps, resumed_steps; /* done; and of those, by an earlier run */
    int64_t rows;             /* trained on, those of the step under way included */
} TrainingRun;

/* After its engines. */
void training_run_close(TrainingRun *run);

/* Opens the model that `named` names for the role whose flags are `own`, and refuses one that the
 * run would save over. */
MUST_USE Status training_run_open_model(TrainingRun *run, ModelFolder *model,
                                        const ModelOptions *named, const ModelOptions *own);

/* The one that the engine was made from. */
const ModelFolder *training_run_source(const TrainingRun *run, const Engine *engine);

/* How many of the held-out rows --eval_iters batches of this size take. */
int training_run_eval_rows(const TrainingRun *run, int batch_size, int held_out);

/* Writes one line of metrics, which end with a NULL key. */
MUST_USE Status training_run_record(TrainingRun *run, const char *event, int step,
                                    const Metric *metrics);
/* Writes the last line. `best` is NULL if the run keeps none. */
MUST_USE Status training_run_summarize(TrainingRun *run, const BestModel *best);
