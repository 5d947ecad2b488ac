/* A library to preload before libgomp. For each parallel region it finds the span: the time that
 * the region would take if each of its threads had a core.
 *
 * It reads the threads' own clocks, which stand still while they wait for a core. Between two
 * barriers, the tasks of a dynamic loop are dealt again, each to the thread with the least work,
 * and the span is the most that any thread has. Only the first thread's regions are traced.
 *
 * The file that BENCH_SPANS names gets a line for each: the time of day, its function's address in
 * the program, its threads, its barriers, the serial seconds before it, and its span. */
#include <dlfcn.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { MAX_THREADS = 1024, MAX_TASKS = 1 << 16 };

typedef void Body(void *data);

/* libgomp's interface, which has no header. */
void GOMP_parallel(Body *body, void *data, unsigned threads, unsigned flags);
void GOMP_barrier(void);
void GOMP_loop_end(void);
bool GOMP_loop_nonmonotonic_dynamic_start(long from, long to, long step, long chunk, long *first,
                                          long *end);
bool GOMP_loop_nonmonotonic_dynamic_next(long *first, long *end);

#define LIBGOMP_FUNCTIONS(X)                                                                       \
    X(GOMP_parallel)                                                                               \
    X(GOMP_barrier)                                                                                \
    X(GOMP_loop_end)                                                                               \
    X(GOMP_loop_nonmonotonic_dynamic_start)                                                        \
    X(GOMP_loop_nonmonotonic_dynamic_next)

static struct {
#define X(name) __typeof__(name) *(name);
    LIBGOMP_FUNCTIONS(X)
#undef X
} libgomp;

static struct {
    Body *body;
    atomic_int threads, tasks;
    int barriers;
    double span;
    double thread_seconds[MAX_THREADS], task_seconds[MAX_TASKS]; /* since the last barrier */
} region;

static FILE *trace;

static _Thread_local struct {
    double *own; /* in thread_seconds; NULL outside a traced region */
    double *charged;
    double since;
} thread;

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void start_clock(double *charged) {
    thread.charged = charged;
    thread.since = seconds_on(CLOCK_THREAD_CPUTIME_ID);
}

static void stop_clock(void) {
    if (thread.charged)
        *thread.charged += seconds_on(CLOCK_THREAD_CPUTIME_ID) - thread.since;
}

static void add_span(void) {
    double *loads = region.thread_seconds, longest = 0;
    for (int task = 0; task < region.tasks && task < MAX_TASKS; task++) {
        int least = 0;
        for (int t = 1; t < region.threads; t++)
            least = loads[t] < loads[least] ? t : least;
        loads[least] += region.task_seconds[task];
        region.task_seconds[task] = 0;
    }
    for (int t = 0; t < region.threads; t++) {
        longest = loads[t] > longest ? loads[t] : longest;
        loads[t] = 0;
    }
    region.span += longest;
    region.barriers++;
    region.tasks = 0;
}

static void timed_body(void *data) {
    thread.own = &region.thread_seconds[region.threads++ % MAX_THREADS];
    start_clock(thread.own);
    region.body(data);
    stop_clock();
    thread.own = thread.charged = NULL;
}

void GOMP_parallel(Body *body, void *data, unsigned threads, unsigned flags) {
    static double serial;
    if (!trace || thread.own || gettid() != getpid()) {
        libgomp.GOMP_parallel(body, data, threads, flags);
        return;
    }
    stop_clock();
    region.body = body;
    region.threads = region.barriers = 0;
    region.span = 0;
    libgomp.GOMP_parallel(timed_body, data, threads, flags);
    add_span();
    Dl_info program;
    uintptr_t address = (uintptr_t)body;
    dladdr(__extension__(void *) body, &program);
    fprintf(trace, "%.6f %" PRIxPTR " %d %d %.9f %.9f\n", seconds_on(CLOCK_REALTIME),
            address - (uintptr_t)program.dli_fbase, (int)region.threads, region.barriers, serial,
            region.span);
    serial = 0;
    start_clock(&serial);
}

static void pass_barrier(void (*barrier)(void)) {
    if (!thread.own) {
        barrier();
        return;
    }
    stop_clock();
    barrier();
    if (thread.own == region.thread_seconds)
        add_span();
    libgomp.GOMP_barrier();
    start_clock(thread.own);
}

void GOMP_barrier(void) {
    pass_barrier(libgomp.GOMP_barrier);
}

void GOMP_loop_end(void) {
    pass_barrier(libgomp.GOMP_loop_end);
}

static bool take_task(bool there_is_one) {
    if (thread.own) {
        stop_clock();
        start_clock(there_is_one ? &region.task_seconds[region.tasks++ % MAX_TASKS] : thread.own);
    }
    return there_is_one;
}

bool GOMP_loop_nonmonotonic_dynamic_start(long from, long to, long step, long chunk, long *first,
                                          long *end) {
    return take_task(
        libgomp.GOMP_loop_nonmonotonic_dynamic_start(from, to, step, chunk, first, end));
}

bool GOMP_loop_nonmonotonic_dynamic_next(long *first, long *end) {
    return take_task(libgomp.GOMP_loop_nonmonotonic_dynamic_next(first, end));
}

__attribute__((constructor)) static void open_trace(void) {
#define X(name) *(void **)&libgomp.name = dlsym(RTLD_NEXT, #name);
    LIBGOMP_FUNCTIONS(X)
#undef X
    const char *path = getenv("BENCH_SPANS");
    trace = path ? fopen(path, "we") : NULL;
}
