#include "orchestrator/metrics/tensorboard.h"

#include <stdio.h>
#include <string.h>

typedef enum {
    BY_STEP,       /* as in metrics.jsonl */
    BY_STEP_INDEX, /* from 0 */
    BY_SAMPLES,
} Axis;

typedef struct {
    const char *key, *tag;
} Curve;

typedef struct {
    const char *folder, *event;
    Axis axis;
    const Curve *curves; /* until a NULL key; NULL for every metric */
} EventStream;

/* clang-format off */
/* Apart, because a resumed run keeps its checkpoint's step and not that step's evaluation. */
#define OUR_RUNS(command)                                                                          \
    {"quartet/" command "/train", "train", BY_STEP, NULL},                                         \
    {"quartet/" command "/eval", "eval", BY_STEP, NULL}

#define ENGINE_RUN(job, prefix)                                                                    \
    {"ds_tensorboard_logs/" job "_tensorboard", "train", BY_SAMPLES,                               \
     (const Curve[]){{prefix "loss", "Train/Samples/train_loss"},                                  \
                     {prefix "lr", "Train/Samples/lr"},                                            \
                     {prefix "loss_scale", "Train/Samples/loss_scale"},                            \
                     {0}}}

static const Curve ppo_curves[] = {
    {"reward", "reward"},
    {"actor_loss", "actor_loss"}, {"actor_loss_sum", "actor_loss_sum"},
    {"critic_loss", "critic_loss"}, {"critic_loss_sum", "critic_loss_sum"},
    {0},
};

static const struct {
    const char *default_path;
    EventStream runs[MAX_EVENT_STREAMS];
} layouts[] = {
    [TRAINER_SFT] = {"step1_tensorboard", {OUR_RUNS("sft"), ENGINE_RUN("step1_model", "")}},
    [TRAINER_REWARD] = {"step2_tensorboard", {OUR_RUNS("reward"), ENGINE_RUN("step2_model", "")}},
    [TRAINER_DPO] = {"step2_tensorboard", {OUR_RUNS("dpo"), ENGINE_RUN("step2_model", "")}},
    [TRAINER_KTO] = {"step2_tensorboard", {OUR_RUNS("kto")}},
    [TRAINER_PPO] = {"step3_tensorboard", {
        OUR_RUNS("ppo"),
        ENGINE_RUN("step3_actor", "actor_"),
        ENGINE_RUN("step3_critic", "critic_"),
        {"step3_tensorboard_logs", "train", BY_STEP_INDEX, ppo_curves}}},
    [TRAINER_GRPO] = {"step3_tensorboard", {OUR_RUNS("grpo")}},
    [TRAINER_DISTILL] = {"step3_tensorboard", {OUR_RUNS("distill")}},
};
/* clang-format on */

Status tensorboard_check(const char *path, TrainerKind kind) {
    path = path ? path : layouts[kind].default_path;
    for (int i = 0; i < MAX_EVENT_STREAMS && layouts[kind].runs[i].folder; i++) {
        Path folder, resolved;
        TRY(path_join(&folder, path, layouts[kind].runs[i].folder));
        Status status = folder_check_create(folder.text, &resolved);
        TRY(AT(status, "--tensorboard_path %s", path));
    }
    return OK;
}

Status tensorboard_open(TensorBoard *tensorboard, const char *path, TrainerKind kind,
                        int first_step) {
    const EventStream *runs = layouts[kind].runs;
    *tensorboard = (TensorBoard){.kind = kind, .first_step = first_step};
    path = path ? path : layouts[kind].default_path;
    for (int i = 0; i < MAX_EVENT_STREAMS && runs[i].folder; i++) {
        Path folder;
        TRY(path_join(&folder, path, runs[i].folder));
        Status status = event_file_open(&tensorboard->files[tensorboard->count++], folder.text);
        TRY(AT(status, "--tensorboard_path %s", path));
    }
    return OK;
}

static int64_t position(Axis axis, int step, int64_t samples) {
    return axis == BY_SAMPLES ? samples : axis == BY_STEP ? step : step - 1;
}

static void add_metric(EventFile *file, const EventStream *run, Metric metric) {
    if (!run->curves) {
        char tag[128];
        snprintf(tag, sizeof tag, "%s/%s", run->event, metric.key);
        event_file_add(file, tag, (float)metric.value);
    }
    for (const Curve *curve = run->curves; curve && curve->key; curve++)
        if (strcmp(curve->key, metric.key) == 0)
            event_file_add(file, curve->tag, (float)metric.value);
}

/* Where this run's points begin. `samples` is that of its first step. */
static int64_t first_new_position(const TensorBoard *tensorboard, const EventStream *run,
                                  int64_t samples) {
    bool training = strcmp(run->event, "train") == 0;
    return tensorboard->first_step == 0
               ? 0
               : position(run->axis, tensorboard->first_step + training, samples);
}

Status tensorboard_record(TensorBoard *tensorboard, const char *event, int step, int64_t samples,
                          const Metric *metrics) {
    for (int i = 0; i < tensorboard->count; i++) {
        const EventStream *run = &layouts[tensorboard->kind].runs[i];
        EventFile *file = &tensorboard->files[i];
        bool belongs = strcmp(event, run->event) == 0;
        if (!file->started && (belongs || run->axis != BY_SAMPLES))
            TRY(event_file_start(file, first_new_position(tensorboard, run, samples)));
        if (!belongs)
            continue;
        for (const Metric *metric = metrics; metric->key; metric++)
            if (*metric->key)
                add_metric(file, run, *metric);
        TRY(event_file_commit(file, position(run->axis, step, samples)));
    }
    return OK;
}

void tensorboard_close(TensorBoard *tensorboard) {
    for (int i = 0; i < tensorboard->count; i++)
        event_file_close(&tensorboard->files[i]);
    tensorboard->count = 0;
}
