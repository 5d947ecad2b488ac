/* Linked into the program, this strikes at exact moments, however loaded the machine is. $FAULTS
 * holds orders such as "kill step 2 500; hold rollout 3 0": an action, a kind of moment, which of
 * them (from 1, or 0 for each), and an amount.
 *
 * Moments: start, load (of a model), step, rollout, pass (of training), norm (of a gradient), and
 * the calls that change the disk in a save (of a checkpoint), an export (of a model) or the finish
 * (of a run that overwrites another).
 *
 *     kill     SIGKILL, so many microseconds later
 *     hold     writes the process id to the pipe `held`, and waits for the wish to stop
 *     hang     the same; then it writes to the pipe `heard`, and waits for ever
 *     pause    writes the process id there, and waits for SIGCONT
 *     fill     makes so many writes find the disk full
 *     age      moves the clock on by so many seconds
 *     spoil    makes a norm NaN, and so many after it
 *     census   prints what the process holds, as a line of JSON on stderr, at every so many */
#include <dirent.h>
#include <errno.h>
#include <malloc.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/interrupt.h"
#include "base/log.h"
#include "orchestrator/output/run_state.h"
#include "orchestrator/output/save_model.h"

#define WRAP(name) __typeof__(name) __real_##name, __wrap_##name
WRAP(engine_load);
WRAP(sampler_batch);
WRAP(engine_generate);
WRAP(engine_train);
WRAP(store_gradient_norm);
WRAP(run_state_save);
WRAP(save_model);
WRAP(save_best_model);
WRAP(output_finish);
WRAP(clock_seconds);
WRAP(write);
WRAP(fsync);
WRAP(rename);
WRAP(remove);
WRAP(unlink);

typedef struct {
    char action[16], moment[16];
    long nth, amount, seen;
} Order;

static Order orders[8];
static long norms_to_spoil, writes_to_fail;
static volatile sig_atomic_t continued;
static _Atomic double aged;
static const char *writing; /* "save", "export", "finish" or NULL */

static bool is(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

static void kill_after(long microseconds) {
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec when = {.it_value = {microseconds / 1000000, microseconds % 1000000 * 1000}};
    timer_t timer;
    if (microseconds == 0)
        raise(SIGKILL);
    if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0 || timer_settime(timer, 0, &when, NULL))
        abort();
}

static void tell(const char *pipe) {
    FILE *file = fopen(pipe, "w");
    if (!file || fprintf(file, "%d\n", (int)getpid()) < 0 || fclose(file) != 0)
        abort();
}

static void hold(void) {
    tell("held");
    while (!interrupt_wanted())
        usleep(5000);
}

static void note_continued(int signal __attribute__((unused))) {
    continued = true;
}

static void pause_until_continued(void) {
    signal(SIGCONT, note_continued);
    tell("held");
    while (!continued)
        usleep(5000);
}

static void hang(void) {
    hold();
    tell("heard");
    for (;;)
        pause();
}

/* A swap has no name, so it counts among the nameless files. */
static void print_census(long step) {
    DIR *listing = opendir("/proc/self/fd");
    long files = 0, nameless_bytes = 0;
    struct stat info;
    if (!listing)
        abort();
    for (struct dirent *entry; (entry = readdir(listing)); files++)
        if (fstatat(dirfd(listing), entry->d_name, &info, 0) == 0 && info.st_nlink == 0)
            nameless_bytes += info.st_size;
    closedir(listing);
    struct mallinfo2 heap = mallinfo2();
    fprintf(
        stderr,
        "{\"step\": %ld, \"files\": %ld, \"nameless\": %ld, \"heap\": %zu, \"resident\": %zu}\n",
        step, files, nameless_bytes, heap.uordblks + heap.hblkhd, memory_resident_bytes());
}

static void carry_out(const Order *order) {
    if (is(order->action, "kill")) {
        fprintf(stderr, "sabotage: kill at %s %ld\n", order->moment, order->seen);
        kill_after(order->amount);
    } else if (is(order->action, "hold")) {
        hold();
    } else if (is(order->action, "hang")) {
        hang();
    } else if (is(order->action, "pause")) {
        pause_until_continued();
    } else if (is(order->action, "fill")) {
        writes_to_fail = order->amount;
    } else if (is(order->action, "age")) {
        aged = aged + order->amount;
    } else if (is(order->action, "spoil")) {
        norms_to_spoil = 1 + order->amount;
    } else if (!is(order->action, "census")) {
        abort();
    } else if (order->seen % order->amount == 0) {
        print_census(order->seen);
    }
}

static void reach(const char *moment) {
    for (Order *order = orders; moment && order < orders + COUNT_OF(orders); order++)
        if (is(order->moment, moment) && (++order->seen == order->nth || order->nth == 0))
            carry_out(order);
}

__attribute__((constructor)) static void read_orders(void) {
    char *rest = getenv("FAULTS");
    for (Order *order = orders; rest && *rest; order++) {
        int length = 0;
        if (order == orders + COUNT_OF(orders) ||
            sscanf(rest, "%15s %15s%n", order->action, order->moment, &length) != 2)
            abort();
        order->nth = strtol(rest + length, &rest, 10);
        order->amount = strtol(rest, &rest, 10);
        rest += *rest == ';';
    }
    reach("start");
}

Status __wrap_engine_load(Engine *engine) {
    reach("load");
    return __real_engine_load(engine);
}

BatchIndices __wrap_sampler_batch(Sampler *sampler, int step) {
    reach("step");
    return __real_sampler_batch(sampler, step);
}

static Status noted(Status status, const char *work) {
    if (status == ERR_STOPPED)
        fprintf(stderr, "sabotage: the %s was given up\n", work);
    return status;
}

Status __wrap_engine_generate(Engine *engine, Rollout *rollout, StopTokens stops,
                              const AnswerListener *listener) {
    reach("rollout");
    return noted(__real_engine_generate(engine, rollout, stops, listener), "rollout");
}

Status __wrap_engine_train(Engine *engine, Sequences sequences, Objective objective,
                           double weight) {
    reach("pass");
    return noted(__real_engine_train(engine, sequences, objective, weight), "pass");
}

Status __wrap_store_gradient_norm(Store *store, double *norm) {
    reach("norm");
    TRY(__real_store_gradient_norm(store, norm));
    if (norms_to_spoil-- > 0)
        *norm = NAN;
    return OK;
}

Status __wrap_run_state_save(TrainingRun *run, int steps, uint64_t recorded) {
    writing = "save";
    Status status = __real_run_state_save(run, steps, recorded);
    writing = NULL;
    return status;
}

Status __wrap_save_model(const TrainingRun *run, const ModelFolder *source, Engine *engine,
                         SavedModel folder) {
    writing = "export";
    Status status = __real_save_model(run, source, engine, folder);
    writing = NULL;
    return status;
}

Status __wrap_save_best_model(const TrainingRun *run, const ModelFolder *source, Engine *engine,
                              SavedModel folder, const char *record) {
    writing = "export";
    Status status = __real_save_best_model(run, source, engine, folder, record);
    writing = NULL;
    return status;
}

Status __wrap_output_finish(Output *output) {
    writing = "finish";
    Status status = __real_output_finish(output);
    writing = NULL;
    return status;
}

double __wrap_clock_seconds(void) {
    return __real_clock_seconds() + aged;
}

/* Few writes count, or they would crowd out the syncs and renames. */
ssize_t __wrap_write(int descriptor, const void *bytes, size_t size) {
    static int writes;
    if (writing && ++writes % 8 == 0)
        reach(writing);
    if (writes_to_fail > 0) {
        writes_to_fail--;
        errno = ENOSPC;
        return -1;
    }
    return __real_write(descriptor, bytes, size);
}

int __wrap_fsync(int descriptor) {
    reach(writing);
    return __real_fsync(descriptor);
}

int __wrap_rename(const char *from, const char *to) {
    reach(writing);
    return __real_rename(from, to);
}

int __wrap_remove(const char *path) {
    reach(writing);
    return __real_remove(path);
}

int __wrap_unlink(const char *path) {
    reach(writing);
    return __real_unlink(path);
}
