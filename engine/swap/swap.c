/* Joins the parts: a backing file, a queue of transfers, and the workers that empty it. */
#include "engine/swap/swap.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "engine/swap/worker.h"

struct Swap {
    Backing backing;
    Queue queue;
    Workers *workers;
    SwapTraffic traffic;
};

size_t swap_host_bytes(AioConfig config) {
    return sizeof(Swap) + workers_host_bytes(config);
}

Status swap_open(const char *folder, AioConfig config, Swap **swap) {
    TRY(ALLOC(*swap, 1));
    queue_init(&(*swap)->queue, &(*swap)->backing);
    Status status = backing_open(&(*swap)->backing, folder);
    if (status == OK)
        status = swap_configure(*swap, config);
    if (status != OK) {
        swap_close(*swap);
        *swap = NULL;
    }
    return status;
}

void swap_close(Swap *swap) {
    if (!swap)
        return;
    queue_drain(&swap->queue);
    workers_stop(swap->workers);
    backing_close(&swap->backing);
    free(swap);
}

Status swap_configure(Swap *swap, AioConfig config) {
    TRY(aio_config_check(config));
    TRY(swap_drain(swap));
    workers_stop(swap->workers);
    return workers_start(&swap->queue, config, &swap->workers);
}

Status swap_reserve(Swap *swap, uint64_t bytes, uint64_t *offset) {
    return backing_grow(&swap->backing, bytes, offset);
}

static Ticket start(Swap *swap, Move move) {
    assert(move.offset <= swap->backing.size && move.bytes <= swap->backing.size - move.offset);
    return queue_add(&swap->queue, move);
}

Ticket swap_read(Swap *swap, uint64_t offset, void *buffer, size_t bytes) {
    swap->traffic.read += bytes;
    return start(swap, (Move){.offset = offset, .memory = buffer, .bytes = bytes});
}

Ticket swap_write(Swap *swap, uint64_t offset, const void *buffer, size_t bytes) {
    swap->traffic.written += bytes;
    return start(swap,
                 (Move){.write = true, .offset = offset, .memory = (char *)buffer, .bytes = bytes});
}

bool swap_done(Swap *swap, Ticket ticket) {
    return queue_done(&swap->queue, ticket);
}

/* Messages belong to a thread, so a worker's failure is put into words here, by whoever waits. */
static Status report(const Swap *swap, Failure failure) {
    if (!failure.error)
        return OK;
    return FAIL(ERR_SYSTEM, "cannot %s the swap in %s at byte %" PRIu64 ": %s; %s",
                failure.write ? "write" : "read", swap->backing.folder.text, failure.offset,
                strerror(failure.error), backing_remedy(failure.error));
}

Status swap_wait(Swap *swap, Ticket ticket) {
    return report(swap, queue_wait(&swap->queue, ticket));
}

Status swap_drain(Swap *swap) {
    return report(swap, queue_drain(&swap->queue));
}

SwapTraffic swap_traffic(const Swap *swap) {
    return swap->traffic;
}
