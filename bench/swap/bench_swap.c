/* The swap's side of bench/swap.sh.
 *
 *   bench_swap settings [AIO_CONFIG]
 *       prints block_size, queue_depth, single_submit, overlap_events and workers
 *   bench_swap FOLDER BYTES MILLISECONDS [AIO_CONFIG]
 *       prints the bytes a second written, then read
 *
 * It streams as the store does: through a ring of staging buffers, waiting for the oldest. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "engine/swap/swap.h"

/* Together they hold what the settings can have in flight, as fio's buffers do, and one more. */
enum { STAGES = 5 };

typedef struct {
    Swap *swap;
    uint64_t offset, bytes;
    void *stages;
    size_t stage_bytes;
} Stream;

/* Goes round the range at least once, and for at least `seconds`. */
static Status run_pass(const Stream *stream, bool write, double seconds, double *bytes_a_second) {
    Ticket tickets[STAGES] = {0};
    uint64_t at = 0, moved = 0;
    double began = clock_seconds();
    for (size_t turn = 0; moved < stream->bytes || clock_seconds() - began < seconds; turn++) {
        size_t stage = turn % STAGES, bytes = MIN(stream->stage_bytes, stream->bytes - at);
        char *buffer = (char *)stream->stages + stage * stream->stage_bytes;
        TRY(swap_wait(stream->swap, tickets[stage]));
        tickets[stage] = write ? swap_write(stream->swap, stream->offset + at, buffer, bytes)
                               : swap_read(stream->swap, stream->offset + at, buffer, bytes);
        moved += bytes;
        at = at + bytes < stream->bytes ? at + bytes : 0;
    }
    TRY(swap_drain(stream->swap));
    *bytes_a_second = (double)moved / (clock_seconds() - began);
    return OK;
}

static Status measure(const char *folder, uint64_t bytes, double seconds, AioConfig config) {
    if (bytes == 0)
        return FAIL(ERR_USAGE, "BYTES must be a positive number");
    size_t requests = CEIL_DIV((size_t)config.queue_depth * config.workers, STAGES - 1);
    Stream stream = {.bytes = bytes, .stage_bytes = requests * config.block_size};
    size_t ring_bytes = STAGES * stream.stage_bytes;
    double first, written, read;
    Status status;
    TRY_GOTO(swap_open(folder, config, &stream.swap));
    TRY_GOTO(swap_reserve(stream.swap, bytes, &stream.offset));
    TRY_GOTO(memory_map_pages(&stream.stages, ring_bytes));
    for (size_t i = 0; i < ring_bytes / sizeof(uint64_t); i++)
        ((uint64_t *)stream.stages)[i] = random_mix(i);
    TRY_GOTO(run_pass(&stream, true, 0, &first)); /* the file system maps the blocks */
    TRY_GOTO(run_pass(&stream, true, seconds, &written));
    TRY_GOTO(run_pass(&stream, false, seconds, &read));
    log_result("%.0f %.0f", written, read);
done:
    swap_close(stream.swap);
    memory_unmap_pages(stream.stages, ring_bytes);
    return status;
}

static Status run(int argc, char **argv) {
    bool settings = argc > 1 && strcmp(argv[1], "settings") == 0;
    int required = settings ? 2 : 4;
    if (argc < required || argc > required + 1)
        return FAIL(ERR_USAGE,
                    "usage: bench_swap {settings | FOLDER BYTES MILLISECONDS} [AIO_CONFIG]");
    AioConfig config = aio_defaults;
    if (argc > required)
        TRY(aio_config_load(argv[required], &config));
    if (!settings)
        return measure(argv[1], strtoull(argv[2], NULL, 10), strtod(argv[3], NULL) / 1000, config);
    log_result("%zu %d %d %d %d", config.block_size, config.queue_depth, config.single_submit,
               config.overlap_events, config.workers);
    return OK;
}

int main(int argc, char **argv) {
    if (run(argc, argv) == OK)
        return EXIT_SUCCESS;
    fprintf(stderr, "bench_swap: error: %s\n", status_message());
    return EXIT_FAILURE;
}
