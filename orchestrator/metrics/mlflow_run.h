/* A run's record on an MLflow server. Every call waits for the server, and fails as those of
 * mlflow_client.h do.
 *
 * The record is found by a tag that holds the run's own id, and says itself how far each metric has
 * got. So no kill or lost reply can make a second record, or a second point for a step. */
#pragma once

#include "orchestrator/metrics/mlflow_client.h"

enum { MLFLOW_BATCH = 1000 };

typedef struct {
    char key[112]; /* EVENT/KEY */
    int64_t step, milliseconds;
    double value;
} MlflowPoint;

typedef struct {
    MlflowClient *client;
    cJSON *wishes;   /* the environment's, and the run's name */
    cJSON *manifest; /* the owner sets it, with a "tracking_id", before it attaches */
    bool may_exist;  /* in any experiment, since the run is resumed */
    cJSON *record;   /* as the server had it when it was last attached; or NULL */
    char state[16];  /* there: RUNNING, FINISHED, FAILED or KILLED */
    Text request;
} MlflowRun;

/* Sends nothing. A step of a pipeline is a child of MLFLOW_RUN_ID, and any other run is that run.
 * Close on failure too. */
MUST_USE Status mlflow_run_open(MlflowRun *run, const char *name, bool is_step,
                                const atomic_bool *abandon);
void mlflow_run_close(MlflowRun *run);

/* Finds or creates the record. It comes first, and again after any call that may have been lost. */
MUST_USE Status mlflow_run_attach(MlflowRun *run);

/* The manifest's settings. One that a resumed run has changed becomes a tag. */
MUST_USE Status mlflow_run_send_settings(MlflowRun *run);
/* Those of at most MLFLOW_BATCH points that the record lacks. */
MUST_USE Status mlflow_run_send_points(MlflowRun *run, const MlflowPoint *points, size_t count);
MUST_USE Status mlflow_run_send_state(MlflowRun *run, const char *state);
MUST_USE Status mlflow_run_send_file(MlflowRun *run, const char *folder, const char *name);

/* Of an attached record, such as "run_id"; "" if it has none. */
const char *mlflow_run_info(const MlflowRun *run, const char *key);

int64_t mlflow_now(void);
