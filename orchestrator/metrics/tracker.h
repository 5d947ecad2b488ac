/* --report_to mlflow, from the run's side. The run only appends to a temporary file, which a thread
 * sends on; so whatever befalls the server costs a warning, and at the end a bounded wait.
 *
 * Only the first rank has a tracker. Every call accepts NULL. */
#pragma once

#include "orchestrator/metrics/metrics_file.h"

typedef struct Tracker Tracker;

/* Checks the environment, and sends nothing. Close on failure too. */
MUST_USE Status tracker_open(Tracker **tracker, const char *name, bool is_step);

/* `manifest` is run.json's text, with a "tracking_id". `folder` is NULL, or has the metrics of the
 * run that is resumed, of which the server gets what it lacks. */
void tracker_begin(Tracker *tracker, Str manifest, const char *folder);
bool tracker_has_begun(const Tracker *tracker);

/* Takes a line of metrics.jsonl. It allocates nothing. */
void tracker_record(Tracker *tracker, const char *event, int step, const Metric *metrics);

/* Starts to send the outcome, and the report in `folder`, which may be NULL and must outlive the
 * tracker. For a run that had finished before, it begins too. */
void tracker_end(Tracker *tracker, Status outcome, const char *folder);

/* Waits for the server until clock_seconds() is `deadline`, and says how far it got. */
void tracker_close(Tracker *tracker, double deadline);
