/* A run's metrics.jsonl, while it is written. Only the first rank has it. */
#pragma once

#include "base/file.h"
#include "base/json.h"

/* A list of them ends with a NULL key. */
typedef struct {
    const char *key;
    double value;
} Metric;

/* For one that only some runs have. The writers pass over an empty key. */
static inline Metric metric_if(bool present, const char *key, double value) {
    return (Metric){present ? key : "", value};
}

/* Zeroed, it is closed, and records nothing. */
typedef struct {
    Path path;
    int descriptor;
    bool open;
    uint64_t bytes; /* so far */
    Text line;
} MetricsFile;

/* Starts with the lines that the folder `checkpoint` holds, or with none if that is NULL. */
MUST_USE Status metrics_file_open(MetricsFile *file, const char *folder, const char *checkpoint);
void metrics_file_close(MetricsFile *file);

/* Writes one line. `metrics` ends with a NULL key. */
MUST_USE Status metrics_file_write(MetricsFile *file, const char *event, int step,
                                   const Metric *metrics);
/* A network drive may report a failed write only now. */
MUST_USE Status metrics_file_sync(MetricsFile *file);

/* Of a finished run: its last line of this event, or NULL. The caller owns it. */
MUST_USE Status metrics_file_last(const char *folder, const char *event, cJSON **line);
