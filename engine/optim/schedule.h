/* Learning-rate schedules, as transformers and DeepSpeed-Chat define them. */
#pragma once

typedef enum {
    SCHEDULE_LINEAR,
    SCHEDULE_COSINE,
    SCHEDULE_COSINE_WITH_RESTARTS,
    SCHEDULE_POLYNOMIAL,
    SCHEDULE_CONSTANT,
    SCHEDULE_CONSTANT_WITH_WARMUP,
    SCHEDULE_COUNT,
} ScheduleKind;

/* As --lr_scheduler_type spells them; ends with NULL. */
extern const char *const schedule_names[SCHEDULE_COUNT + 1];

/* The second is the default of DeepSpeed's schedulers. */
typedef enum { WARMUP_LINEAR, WARMUP_LOG } WarmupType;
extern const char *const warmup_names[]; /* until a NULL */

typedef struct {
    ScheduleKind kind;
    double peak;
    int warmup, total; /* in updates */
    WarmupType warmup_type;
} Schedule;

/* The rate of the update that follows `applied` others. With a warm-up, the first has rate 0. */
double schedule_rate(Schedule schedule, int applied);
