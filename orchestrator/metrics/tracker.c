#include "orchestrator/metrics/tracker.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/log.h"
#include "base/memory.h"
#include "orchestrator/metrics/mlflow_run.h"
#include "orchestrator/output/run_files.h"
#include "orchestrator/output/sealed.h"

#define QUEUE_NAME "the tracker's temporary file"
/* Between two rounds of sending. It doubles while they fail. */
#define SHORTEST_PAUSE 1.0
#define LONGEST_PAUSE 30.0

typedef struct {
    char text[320];
} Problem;

/* What the server is to have. */
typedef struct {
    size_t points; /* the queue's first so many */
    const char *state;
    bool is_last;
    const char *folder; /* with the files to send; or NULL */
} Goal;

struct Tracker {
    /* The main thread's. */
    size_t queued;
    bool begun, broken, warned;
    pthread_t thread;

    /* The sender's, while it runs. */
    MlflowRun run;
    bool attached;
    size_t sent;
    MlflowPoint batch[MLFLOW_BATCH];
    Problem refusal; /* of something that was then left out */

    FILE *queue; /* of MlflowPoints; both use its descriptor */
    atomic_bool abandon;
    pthread_mutex_t lock; /* for all below */
    pthread_cond_t changed;
    Goal goal;
    Problem failure; /* of the latest round, or empty */
    bool ended, complete;
};

static Problem last_message(void) {
    Problem problem;
    snprintf(problem.text, sizeof problem.text, "%s", status_message());
    return problem;
}

/* False once clock_seconds() has reached `time`. */
static bool wait_until(Tracker *tracker, double time) {
    struct timespec until = {(time_t)time, (long)(1e9 * (time - floor(time)))};
    return pthread_cond_clockwait(&tracker->changed, &tracker->lock, CLOCK_MONOTONIC, &until) == 0;
}

/* ---- The sender ---- */

/* What the server has refused, it would refuse again. */
static Status go_on_if_refused(Tracker *tracker, Status status) {
    if (status == ERR_INPUT)
        tracker->refusal = last_message();
    return status == ERR_INPUT ? OK : status;
}

static Status send_points(Tracker *tracker, size_t end) {
    while (tracker->sent < end) {
        size_t count = MIN(end - tracker->sent, MLFLOW_BATCH), size = sizeof(MlflowPoint);
        TRY(file_read_at(fileno(tracker->queue), QUEUE_NAME, tracker->sent * size, tracker->batch,
                         count * size));
        TRY(go_on_if_refused(tracker,
                             mlflow_run_send_points(&tracker->run, tracker->batch, count)));
        tracker->sent += count;
    }
    return OK;
}

static Status send_files(Tracker *tracker, const char *folder) {
    static const struct {
        const char *name,
            *start; /* NULL for a config, into which a user may have put a credential */
    } files[] = {{PAGE_FILE, PAGE_START},
                 {CONFIG_FILE, NULL},
                 {SPARE_CONFIG_FILE, NULL},
                 {MANIFEST_FILE, MANIFEST_START}};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        const char *name = files[i].name, *start = files[i].start;
        bool own =
            start && folder_has(folder, name) && run_files_check_own(folder, name, start) == OK;
        if (!start)
            TRY(sealed_check(folder, name, SEALED_CONFIG, &own));
        if (own)
            TRY(go_on_if_refused(tracker, mlflow_run_send_file(&tracker->run, folder, name)));
    }
    return OK;
}

static Status reach(Tracker *tracker, Goal goal) {
    if (!tracker->attached) {
        TRY(mlflow_run_attach(&tracker->run));
        TRY(go_on_if_refused(tracker, mlflow_run_send_settings(&tracker->run)));
    }
    TRY(send_points(tracker, goal.points));
    TRY(go_on_if_refused(tracker, mlflow_run_send_state(&tracker->run, goal.state)));
    return goal.folder ? send_files(tracker, goal.folder) : OK;
}

static void *send_until_the_end(void *context) {
    Tracker *tracker = context;
    double pause = SHORTEST_PAUSE;
    pthread_mutex_lock(&tracker->lock);
    while (!tracker->ended) {
        Goal goal = tracker->goal;
        pthread_mutex_unlock(&tracker->lock);
        tracker->attached = reach(tracker, goal) == OK;
        pause = tracker->attached ? SHORTEST_PAUSE : MIN(2 * pause, LONGEST_PAUSE);
        pthread_mutex_lock(&tracker->lock);
        tracker->failure = tracker->attached ? (Problem){""} : last_message();
        tracker->ended = goal.is_last || tracker->abandon;
        tracker->complete = goal.is_last && tracker->attached;
        if (!tracker->goal.is_last)
            wait_until(tracker, clock_seconds() + pause);
    }
    pthread_cond_broadcast(&tracker->changed);
    pthread_mutex_unlock(&tracker->lock);
    return NULL;
}

/* ---- The run's side ---- */

Status tracker_open(Tracker **opened, const char *name, bool is_step) {
    TRY(ALLOC(*opened, 1));
    Tracker *tracker = *opened;
    pthread_mutex_init(&tracker->lock, NULL);
    pthread_cond_init(&tracker->changed, NULL);
    tracker->goal.state = "RUNNING";
    return mlflow_run_open(&tracker->run, name, is_step, &tracker->abandon);
}

static void give_up(Tracker *tracker) {
    log_warning("MLflow gets no more of this run: %s", status_message());
    tracker->broken = true;
}

/* Through stdio, since file_append() would wait for room on a full disk. */
static void enqueue(Tracker *tracker, const char *event, int step, Metric metric) {
    MlflowPoint point = {.step = step, .milliseconds = mlflow_now(), .value = metric.value};
    snprintf(point.key, sizeof point.key, "%s/%s", event, metric.key);
    tracker->queued += fwrite(&point, sizeof point, 1, tracker->queue);
}

static Status publish(Tracker *tracker, const char *event) {
    if (fflush(tracker->queue) != 0 || ferror(tracker->queue))
        return FAIL(ERR_SYSTEM, "cannot write " QUEUE_NAME ": %s", strerror(errno));
    pthread_mutex_lock(&tracker->lock);
    tracker->goal.points = tracker->queued;
    if (strcmp(event, "summary") == 0)
        tracker->goal.state = "FINISHED";
    pthread_mutex_unlock(&tracker->lock);
    return OK;
}

static Status enqueue_line(Tracker *tracker, Str text) {
    const char *event = "";
    int step = 0;
    cJSON *line;
    Status status;
    TRY(json_parse_object(text, METRICS_FILE, &line));
    TRY_GOTO(json_get_string(line, "event", &event));
    TRY_GOTO(json_get_int(line, "step", &step));
    for (const cJSON *member = line->child; member; member = member->next)
        if (!cJSON_IsString(member) && strcmp(member->string, "step") != 0)
            enqueue(tracker, event, step,
                    (Metric){member->string, cJSON_IsNumber(member) ? member->valuedouble : NAN});
    status = publish(tracker, event);
done:
    cJSON_Delete(line);
    return status;
}

static Status enqueue_earlier(Tracker *tracker, const char *folder) {
    Text lines = {0};
    Path path;
    TRY(path_join(&path, folder, METRICS_FILE));
    Status status = file_read(path.text, &lines);
    for (size_t at = 0, length; at < lines.length && status == OK; at += length + 1) {
        length = strcspn(lines.bytes + at, "\n");
        status = enqueue_line(tracker, (Str){lines.bytes + at, length});
    }
    text_free(&lines);
    return status;
}

static Status start(Tracker *tracker, Str manifest, const char *folder) {
    sigset_t all, before;
    TRY(json_parse_object(manifest, MANIFEST_FILE, &tracker->run.manifest));
    if (!json_member(tracker->run.manifest, "tracking_id"))
        return FAIL(ERR_INPUT, "it finished without --report_to mlflow");
    if (!(tracker->queue = tmpfile()))
        return FAIL(ERR_SYSTEM, "cannot create " QUEUE_NAME ": %s", strerror(errno));
    fcntl(fileno(tracker->queue), F_SETFD, FD_CLOEXEC);
    tracker->run.may_exist = folder != NULL;
    if (folder)
        TRY(enqueue_earlier(tracker, folder));
    sigfillset(&all); /* signals are the main thread's */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&tracker->thread, NULL, send_until_the_end, tracker);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    tracker->begun = error == 0;
    return error ? FAIL(ERR_SYSTEM, "cannot start a thread: %s", strerror(error)) : OK;
}

void tracker_begin(Tracker *tracker, Str manifest, const char *folder) {
    if (tracker && start(tracker, manifest, folder) != OK)
        give_up(tracker);
}

bool tracker_has_begun(const Tracker *tracker) {
    return tracker && tracker->begun;
}

/* Once for each outage. */
static void tell_of_failure(Tracker *tracker) {
    pthread_mutex_lock(&tracker->lock);
    Problem failure = tracker->failure;
    pthread_mutex_unlock(&tracker->lock);
    if (*failure.text && !tracker->warned)
        log_warning("MLflow at %s: %s; the run goes on, and sends its metrics when it can",
                    mlflow_client_name(tracker->run.client), failure.text);
    tracker->warned = *failure.text;
}

void tracker_record(Tracker *tracker, const char *event, int step, const Metric *metrics) {
    if (!tracker || !tracker->begun || tracker->broken)
        return;
    for (const Metric *metric = metrics; metric->key; metric++)
        if (*metric->key)
            enqueue(tracker, event, step, *metric);
    if (publish(tracker, event) != OK)
        give_up(tracker);
    tell_of_failure(tracker);
}

static Status start_finished(Tracker *tracker, const char *folder) {
    Text manifest = {0};
    Path path;
    TRY(path_join(&path, folder, MANIFEST_FILE));
    Status status = file_read(path.text, &manifest);
    if (status == OK)
        status = start(tracker, text_str(&manifest), folder);
    text_free(&manifest);
    return status;
}

void tracker_end(Tracker *tracker, Status outcome, const char *folder) {
    if (!tracker)
        return;
    if (!tracker->begun && !tracker->broken && outcome == OK && folder &&
        start_finished(tracker, folder) != OK)
        give_up(tracker);
    pthread_mutex_lock(&tracker->lock);
    Goal *goal = &tracker->goal;
    if (strcmp(goal->state, "RUNNING") == 0)
        goal->state = outcome == OK ? "FINISHED" : outcome == ERR_STOPPED ? "KILLED" : "FAILED";
    goal->folder = folder;
    goal->is_last = true;
    pthread_cond_broadcast(&tracker->changed);
    pthread_mutex_unlock(&tracker->lock);
}

static void join_sender(Tracker *tracker, double deadline) {
    const MlflowRun *run = &tracker->run;
    const char *server = mlflow_client_name(run->client);
    pthread_mutex_lock(&tracker->lock);
    while (!tracker->ended && wait_until(tracker, deadline))
        continue;
    tracker->abandon = true;
    pthread_mutex_unlock(&tracker->lock);
    pthread_join(tracker->thread, NULL);
    if (*tracker->refusal.text)
        log_warning("MLflow at %s refused a part of the run: %s", server, tracker->refusal.text);
    if (!tracker->complete)
        log_warning("MLflow at %s lacks some of the run: %s%s", server,
                    *tracker->failure.text ? tracker->failure.text : "it is too slow",
                    tracker->goal.folder ? "; --resume sends it, even once the run has finished"
                                         : "");
    else
        log_note("MLflow has the run at %s#/experiments/%s/runs/%s", server,
                 mlflow_run_info(run, "experiment_id"), mlflow_run_info(run, "run_id"));
}

void tracker_close(Tracker *tracker, double deadline) {
    if (!tracker)
        return;
    if (tracker->begun)
        join_sender(tracker, deadline);
    if (tracker->queue)
        fclose(tracker->queue);
    mlflow_run_close(&tracker->run);
    pthread_cond_destroy(&tracker->changed);
    pthread_mutex_destroy(&tracker->lock);
    free(tracker);
}
