#include "reward/checker_pool.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "reward/http_client.h"
#include "reward/subprocess.h"

typedef struct {
    CheckerPool *all;
    pthread_t thread;
    Subprocess process;
    HttpClient *server;
    int round; /* of its latest job; 0 before the first */
} Worker;

typedef struct {
    enum { JOB_NONE, JOB_EXPECTED, JOB_QUEUED, JOB_RUNNING, JOB_DONE } state;
    const Worker *owner; /* NULL if any may take it */
    Text request, reply; /* the worker's while it runs */
} Job;

struct CheckerPool {
    CheckerOptions options;
    bool is_server;
    Worker *copies;
    int count, running; /* copies, and their threads */
    Job *jobs;
    int job_count;

    /* The lock guards what follows, and the jobs' states and owners. */
    pthread_mutex_t lock;
    pthread_cond_t submitted, progressed;
    int round;
    bool cancelled, earlier_surplus;
    const Job *failed; /* the lowest that has, with its status and message */
    Status failure;
    char message[1024];
    Text warnings; /* a line each, for the waiting thread to print */
};

static void post_warning(void *context, const char *warning) {
    CheckerPool *pool = context;
    pthread_mutex_lock(&pool->lock);
    text_printf(&pool->warnings, "%s\n", warning);
    pthread_cond_signal(&pool->progressed);
    pthread_mutex_unlock(&pool->lock);
}

static void print_warnings(CheckerPool *pool) {
    for (const char *line = text_str(&pool->warnings).bytes, *end; (end = strchr(line, '\n'));
         line = end + 1)
        log_warning("%.*s", (int)(end - line), line);
    text_clear(&pool->warnings);
}

Status checker_pool_open(CheckerPool **opened, const CheckerOptions *options, bool is_server,
                         int jobs) {
    TRY(ALLOC(*opened, 1));
    CheckerPool *pool = *opened;
    *pool = (CheckerPool){*options, is_server, .lock = PTHREAD_MUTEX_INITIALIZER,
                          .submitted = PTHREAD_COND_INITIALIZER,
                          .progressed = PTHREAD_COND_INITIALIZER};
    TRY(ALLOC(pool->jobs, jobs));
    pool->job_count = jobs;
    int count = (int)clamp(options->workers, 1, MAX(1, jobs));
    TRY(ALLOC(pool->copies, count));
    pool->count = count;
    for (Worker *worker = pool->copies; worker < pool->copies + count; worker++) {
        worker->all = pool;
        if (is_server)
            TRY(http_client_open(&worker->server, options->url, options->timeout,
                                 (WarningSink){post_warning, pool}));
    }
    return OK;
}

/* ---- A worker's thread ---- */

static Job *next_job(CheckerPool *pool, const Worker *worker) {
    for (Job *job = pool->jobs; !pool->failed && job < pool->jobs + pool->job_count; job++) {
        if (job->state == JOB_QUEUED && (!job->owner || job->owner == worker))
            return job;
        if (job->state == JOB_EXPECTED && pool->count == 1)
            break;
    }
    return NULL;
}

static Status ask(Worker *worker, Job *job) {
    Str request = text_str(&job->request), reply = {0};
    Status status = worker->server ? http_client_post(worker->server, request, &reply)
                                   : subprocess_ask(&worker->process, request,
                                                    worker->all->options.timeout, &reply);
    text_append(&job->reply, reply);
    return status == OK ? text_status(&job->reply) : status;
}

static void finish(CheckerPool *pool, Worker *worker, Job *job, Status status) {
    if (worker->process.surplus && worker->round > 0 && worker->round < pool->round)
        pool->earlier_surplus = true;
    worker->round = pool->round;
    job->state = JOB_DONE;
    job->owner = worker->server ? NULL : worker;
    if (status != OK && (!pool->failed || job < pool->failed)) {
        pool->failed = job;
        pool->failure = status;
        snprintf(pool->message, sizeof pool->message, "%s", status_message());
    }
    pthread_cond_signal(&pool->progressed);
}

static void *work(void *context) {
    Worker *worker = context;
    CheckerPool *pool = worker->all;
    pthread_mutex_lock(&pool->lock);
    while (!pool->cancelled) {
        Job *job = next_job(pool, worker);
        if (!job) {
            pthread_cond_wait(&pool->submitted, &pool->lock);
            continue;
        }
        job->state = JOB_RUNNING;
        pthread_mutex_unlock(&pool->lock);
        Status status = ask(worker, job);
        pthread_mutex_lock(&pool->lock);
        finish(pool, worker, job, status);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

/* ---- The caller's thread ---- */

/* The threads take no signals, so a broken pipe or socket is an error to them. */
Status checker_pool_start(CheckerPool *pool) {
    sigset_t all, before;
    int error = 0;
    for (int i = 0; i < pool->count && !pool->is_server; i++)
        TRY(subprocess_start(&pool->copies[i].process, pool->options.command));
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    while (pool->running < pool->count && !error) {
        Worker *worker = &pool->copies[pool->running];
        error = pthread_create(&worker->thread, NULL, work, worker);
        pool->running += !error;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error ? FAIL(ERR_SYSTEM, "cannot start a thread: %s; lower --reward_workers",
                        strerror(error))
                 : OK;
}

void checker_pool_expect(CheckerPool *pool, int index, bool continues_episode) {
    Job *job = &pool->jobs[index];
    pthread_mutex_lock(&pool->lock);
    job->state = JOB_EXPECTED;
    job->owner = continues_episode ? job->owner : NULL;
    pool->round++;
    pthread_mutex_unlock(&pool->lock);
    text_clear(&job->request);
    text_clear(&job->reply);
}

Text *checker_pool_request(CheckerPool *pool, int job) {
    return &pool->jobs[job].request;
}

void checker_pool_submit(CheckerPool *pool, int job) {
    pthread_mutex_lock(&pool->lock);
    pool->jobs[job].state = JOB_QUEUED;
    pthread_cond_broadcast(&pool->submitted);
    pthread_mutex_unlock(&pool->lock);
}

Status checker_pool_wait(CheckerPool *pool, int index, Str *reply) {
    const Job *job = &pool->jobs[index];
    pthread_mutex_lock(&pool->lock);
    for (;; pthread_cond_wait(&pool->progressed, &pool->lock)) {
        print_warnings(pool);
        if (job->state == JOB_DONE || pool->failed)
            break;
    }
    bool done = job->state == JOB_DONE;
    Status status = done && job != pool->failed ? OK : FAIL(pool->failure, "%s", pool->message);
    *reply = done ? text_str(&job->reply) : str_from("");
    pthread_mutex_unlock(&pool->lock);
    return status;
}

void checker_pool_reset(CheckerPool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->failed = NULL;
    pthread_mutex_unlock(&pool->lock);
}

bool checker_pool_cancel(CheckerPool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->cancelled = true;
    pthread_cond_broadcast(&pool->submitted);
    pthread_mutex_unlock(&pool->lock);
    for (Worker *worker = pool->copies; worker < pool->copies + pool->running; worker++)
        if (worker->server)
            http_client_cancel(worker->server);
        else
            worker->process.cancelled = true;
    while (pool->running > 0)
        pthread_join(pool->copies[--pool->running].thread, NULL);
    return pool->earlier_surplus;
}

/* All are told first, so that they leave side by side. */
static void end_inputs(CheckerPool *pool) {
    checker_pool_cancel(pool);
    for (int i = 0; i < pool->count; i++)
        subprocess_end_input(&pool->copies[i].process);
}

Status checker_pool_drain(CheckerPool *pool, Text *lines) {
    end_inputs(pool);
    for (int i = 0; i < pool->count; i++) {
        Str rest;
        TRY(subprocess_drain(&pool->copies[i].process, &rest));
        text_printf(lines, "%.*s\n", (int)strcspn(rest.bytes, "\n"), rest.bytes);
    }
    return text_status(lines);
}

void checker_pool_close(CheckerPool *pool) {
    if (!pool)
        return;
    end_inputs(pool);
    for (int i = 0; i < pool->count; i++) {
        subprocess_stop(&pool->copies[i].process);
        http_client_close(pool->copies[i].server);
    }
    for (int i = 0; i < pool->job_count; i++) {
        text_free(&pool->jobs[i].request);
        text_free(&pool->jobs[i].reply);
    }
    text_free(&pool->warnings);
    free(pool->copies);
    free(pool->jobs);
    free(pool);
}
