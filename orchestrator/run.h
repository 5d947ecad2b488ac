/* What every command that computes has: a runtime and, with an output folder, metrics.jsonl. */
#pragma once

#include <stdio.h>

#include "engine/engine.h"
#include "orchestrator/settings.h"

/* Zeroed, it is closed. */
typedef struct {
    const Settings *settings;
    Runtime *runtime;
    double began;
    size_t resident_before; /* bytes, before any engine loaded */
    Path metrics_path;
    FILE *metrics;
} Run;

MUST_USE Status run_open(Run *run, const Settings *settings);
/* After its engines. */
void run_close(Run *run);

/* Creates the output folder and starts its metrics. A trainer calls this once its input has passed
 * every check, so that a refused run leaves an earlier one's files alone. */
MUST_USE Status run_begin(Run *run);

typedef struct {
    const char *key;
    double value;
} Metric;

/* Writes one line. `metrics` ends with a NULL key. */
MUST_USE Status run_record(Run *run, const char *event, int step, const Metric *metrics);
MUST_USE Status run_summarize(Run *run, int steps, int skipped_updates);

/* The operations of one forward pass, by the formula behind DeepSpeed-Chat's throughput lines. */
double forward_operations(const ModelConfig *config, double rows, double tokens);
/* How many forward passes a training pass is worth. */
static inline int training_passes(const ModelSettings *model) {
    return model->gradient_checkpointing ? 4 : 3;
}
