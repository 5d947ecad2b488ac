/* Threads take runs of rows, tokenize each, and add their runs in the rows' order. So only
 * the tokens accumulate, and the result is that of one thread. */
#include "data/examples/examples.h"

#include <malloc.h>
#include <omp.h>
#include <stdatomic.h>

#include "base/log.h"
#include "data/examples/tokenize_row.h"

/* A thread's tokenizer has a cache of 2 MB to fill, which few rows do not repay. */
enum { RUN_ROWS = 64, LEAST_RUNS_PER_THREAD = 8, MOST_THREADS = 16 };

enum { ROOM_PER_ROW = 16 };

typedef struct {
    Encoder encoder;
    TokenizedRow tokenized[RUN_ROWS];
    Row rows[RUN_ROWS];
    Text buffers[RUN_ROWS];
} Worker;

typedef struct {
    Examples *examples;
    ExampleKind kind;
    int limit;
    _Atomic Status status;
    char *message; /* of the first failure, which another thread's status_message() holds */
} Job;

Fields example_fields(ExampleKind kind) {
    unsigned answered = FIELD_PROMPT | FIELD_CHOSEN, pair = answered | FIELD_REJECTED;
    if (kind == EXAMPLE_PROMPT)
        return (Fields){.required = FIELD_PROMPT, .wanted = FIELD_PROMPT};
    if (kind == EXAMPLE_JUDGED)
        return (Fields){.required = answered | FIELD_VERDICT, .wanted = answered | FIELD_VERDICT};
    if (example_is_one_text(kind))
        return (Fields){.required = answered, .wanted = answered};
    return (Fields){.required = kind == EXAMPLE_SCORED ? answered : pair, .wanted = pair};
}

/* The pointers that it keeps are stale until sequences_point_into(). */
static Status add_row(Examples *examples, const TokenizedRow *tokenized, const Row *row,
                      size_t index) {
    examples->conversations += is_conversation(row->prompt);
    examples->cut += tokenized->outcome == ROW_CUT;
    examples->too_long += tokenized->outcome == ROW_TOO_LONG;
    examples->equal += tokenized->outcome == ROW_EQUAL;
    if (!examples->first_over_limit.file &&
        (tokenized->outcome == ROW_CUT || tokenized->outcome == ROW_TOO_LONG))
        examples->first_over_limit = row->place;
    if (tokenized->outcome == ROW_TOO_LONG || tokenized->outcome == ROW_EQUAL)
        return OK;

    if (tokenized->count > INT32_MAX - examples->sequence_count)
        return FAIL(ERR_INPUT,
                    "the rows make too many sequences for one run; take a share with --data_split");
    TRY(GROW(examples->sequences, examples->sequence_capacity,
             (size_t)examples->sequence_count + tokenized->count));
    examples->items[examples->count++] =
        (Example){(int)index, examples->sequence_count, tokenized->count, INT32_MAX};
    Sequences sequences = {tokenized->sequences, tokenized->count};
    for (int i = 0; i < sequences.count; i++)
        examples->sequences[examples->sequence_count++] = sequences.items[i];
    for (int i = 0; i < sequences.count; i += sequences_group(sequences, i).count) {
        int tokens = (int)sequences_tokens(sequences_group(sequences, i));
        examples->longest = MAX(examples->longest, tokens);
        examples->shortest = examples->count + i == 1 ? tokens : MIN(examples->shortest, tokens);
    }
    examples->split += sequences.count > sequences_group(sequences, 0).count;
    examples->most_sequences = MAX(examples->most_sequences, sequences.count);
    examples->most_tokens = MAX(examples->most_tokens, sequences_tokens(sequences));
    TRY(token_list_append(&examples->ids, (Tokens){tokenized->ids.ids, (int)tokenized->ids.count}));
    text_append(&examples->masks, text_str(&tokenized->masks));
    return text_status(&examples->masks);
}

static Status tokenize_run(const Job *job, Worker *worker, size_t first, size_t count) {
    for (size_t i = 0; i < count; i++) {
        TRY(rows_get(job->examples->rows, first + i, &worker->buffers[i], &worker->rows[i]));
        TRY(tokenize_row(&worker->tokenized[i], &worker->rows[i], job->kind, &worker->encoder,
                         job->limit));
    }
    return OK;
}

static void add_run(Job *job, const Worker *worker, size_t first, size_t count, Status status) {
    if (job->status != OK)
        return;
    for (size_t i = 0; i < count && status == OK; i++)
        status = add_row(job->examples, &worker->tokenized[i], &worker->rows[i], first + i);
    if (status != OK)
        job->status =
            memory_copy_string(&job->message, status_message()) == OK ? status : ERR_SYSTEM;
    if (omp_get_thread_num() == 0)
        progress_update(first + count);
}

static Status run_workers(Job *job, Worker *workers, int threads) {
    size_t rows = job->examples->rows->count;
    progress_begin("tokenizing", 0, rows);
#pragma omp parallel for ordered schedule(dynamic) num_threads(threads)
    for (size_t first = 0; first < rows; first += RUN_ROWS) {
        Worker *worker = &workers[omp_get_thread_num()];
        size_t count = MIN(RUN_ROWS, rows - first);
        Status status = job->status == OK ? tokenize_run(job, worker, first, count) : OK;
#pragma omp ordered
        add_run(job, worker, first, count, status);
    }
    progress_end();
    if (job->status != OK)
        status_set_message("%s", job->message ? job->message : "out of memory while tokenizing");
    return job->status;
}

static void worker_free(Worker *worker) {
    for (int i = 0; i < RUN_ROWS; i++) {
        tokenized_row_free(&worker->tokenized[i]);
        text_free(&worker->buffers[i]);
    }
    encoder_free(&worker->encoder);
}

Status examples_make(Examples *examples, const Rows *rows, ExampleKind kind, Encoder *encoder,
                     int limit) {
    *examples = (Examples){.rows = rows};
    if (rows->count == 0)
        return OK;
    if (rows->count > INT32_MAX / 2)
        return FAIL(ERR_INPUT, "%zu rows are too many for one run; take a share with --data_split",
                    rows->count);
    TRY(ALLOC(examples->items, rows->count));

    /* Room that is never touched costs nothing, and growing from nothing would litter the heap. */
    TRY(GROW(examples->ids.ids, examples->ids.capacity, ROOM_PER_ROW * rows->count));
    malloc_trim(0); /* what parsing the tokenizer and the rows left there */

    int threads = (int)CEIL_DIV(rows->count, RUN_ROWS * LEAST_RUNS_PER_THREAD);
    threads = MIN(threads, MIN(omp_get_max_threads(), MOST_THREADS));
    Job job = {examples, kind, limit, OK, NULL};
    Worker *workers;
    Status status;
    TRY(ALLOC(workers, threads));
    for (int i = 0; i < threads; i++)
        TRY_GOTO(encoder_fork(encoder, &workers[i].encoder));
    TRY_GOTO(run_workers(&job, workers, threads));
    sequences_point_into(examples->sequences, examples->sequence_count, kind, &examples->ids,
                         &examples->masks);
done:
    for (int i = 0; i < threads; i++) {
        encoder->glued += workers[i].encoder.glued;
        encoder->rendering.notices |= workers[i].encoder.rendering.notices;
        worker_free(&workers[i]);
    }
    encoder_print_notices(encoder);
    free(workers);
    free(job.message);
    return status;
}

void examples_free(Examples *examples) {
    free(examples->items);
    free(examples->sequences);
    token_list_free(&examples->ids);
    text_free(&examples->masks);
    *examples = (Examples){0};
}

int examples_skip_prompts(Examples *prompts, int least_room) {
    int given = prompts->count;
    prompts->count = prompts->longest = 0;
    for (int i = 0; i < given; i++) {
        int length = example_prompt(prompts, i).count;
        if (prompts->items[i].room < least_room)
            continue;
        prompts->items[prompts->count++] = prompts->items[i];
        prompts->longest = MAX(prompts->longest, length);
    }
    prompts->too_long += given - prompts->count;
    return given - prompts->count;
}

int examples_usual_prompt(const Examples *prompts) {
    enum { SHORT_PROMPT = 256, RARE = 8 };
    for (int64_t length = SHORT_PROMPT; length < prompts->longest && prompts->items; length *= 2) {
        int longer = 0;
        for (int i = 0; i < prompts->count; i++)
            longer += example_prompt(prompts, i).count > length;
        if (longer <= CEIL_DIV(prompts->count, RARE))
            return (int)length;
    }
    return prompts->longest;
}

int examples_common_prompt(const Examples *prompts) {
    if (!prompts->items || prompts->count == 0)
        return 0;
    Tokens common = example_prompt(prompts, 0);
    for (int i = 1; i < prompts->count; i++)
        common.count = tokens_common_prefix(common, example_prompt(prompts, i));
    return common.count;
}

Sequences examples_first(const Examples *examples, int count) {
    int end = count < examples->count ? examples->items[count].first : examples->sequence_count;
    return (Sequences){examples->sequences, end};
}

static int by_row(const void *row, const void *example) {
    return *(const int *)row - ((const Example *)example)->row;
}

const Example *examples_find(const Examples *examples, int row) {
    return bsearch(&row, examples->items, examples->count, sizeof *examples->items, by_row);
}
