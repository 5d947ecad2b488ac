/* One run, as read from its folder: metrics.jsonl, and if they are there run.json,
 * samples.jsonl and groups.jsonl. The run may be under way, or have been killed in the middle of a
 * line. */
#pragma once

#include "base/json.h"
#include "cli/report/curve.h"

/* In the order of the page. The last is sft, reward or dpo, when nothing tells which. */
typedef enum {
    KIND_PPO,
    KIND_DISTILL,
    KIND_KTO,
    KIND_DPO,
    KIND_REWARD,
    KIND_SFT,
    KIND_UNKNOWN,
    KIND_COUNT
} RunKind;

typedef enum { TRAIN_EVENT, EVAL_EVENT, SUMMARY_EVENT, EVENT_COUNT } EventKind;

enum { METRIC_COUNT = 37, MAX_SAMPLES = 128, MAX_PART_LOGS = 64 };

/* The lines of samples.jsonl for one step. */
typedef struct {
    double step;
    cJSON *lines[MAX_SAMPLES];
    int count;
} Samples;

/* A named part of the reward. */
typedef struct {
    char *key;
    Curve curves[EVENT_COUNT];
} PartLog;

/* Zeroed, it is empty. */
typedef struct {
    char *folder;     /* absolute, without links */
    const char *name; /* the end of that */
    RunKind kind;
    size_t lines;
    double steps;
    bool finished;
    Curve curves[EVENT_COUNT][METRIC_COUNT]; /* by step */
    cJSON *manifest;                         /* or NULL */
    Samples first, best, last;               /* no step is in two of them */
    Samples first_groups, last_groups;       /* likewise, of groups.jsonl */
    PartLog parts[MAX_PART_LOGS];
    int part_count;
} RunLog;

/* Leaves the folder and the name to the caller. Free it on failure too. */
MUST_USE Status run_log_read(RunLog *run, const char *folder);
void run_log_free(RunLog *run);

/* `key` is one of metric_keys in run_log.c, or a part's. The curve is empty if the run lacks it. */
const Curve *run_log_curve(const RunLog *run, EventKind event, const char *key);
/* In training or in evaluation. */
bool run_log_has(const RunLog *run, const char *key);

/* NaN if the summary lacks it. */
static inline double run_log_summary(const RunLog *run, const char *key) {
    return curve_last(run_log_curve(run, SUMMARY_EVENT, key)).y;
}

/* A member as a number that can be drawn, or NaN. */
double number_in(const cJSON *object, const char *key);
