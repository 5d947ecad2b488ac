/* The NVMe swap: one file for each process, shared by all its engines and addressed by byte offset.
 *
 * Transfers run in the background, on libaio with O_DIRECT. They may finish in any order, but those
 * whose ranges overlap take effect in the order in which they were asked for. The first failure
 * sticks: from then on nothing is transferred, and every wait returns it.
 *
 * The file has no name, so jobs may share a folder, and a killed job leaves nothing behind. One
 * thread calls these functions. Only swap_open() and swap_configure() allocate. Do not fork while
 * a transfer is in flight: copy-on-write would part its buffer from the pages the drive fills. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

/* DeepSpeed's `aio` block. */
typedef struct {
    size_t block_size;   /* bytes in one request to the kernel */
    int queue_depth;     /* requests in flight for each worker */
    bool single_submit;  /* one system call for each request, instead of one for each batch */
    bool overlap_events; /* refill the queue as requests end, instead of draining it first */
    int workers;         /* intra_op_parallelism, formerly thread_count */
} AioConfig;

extern const AioConfig aio_defaults;

/* Reads a JSON file that is an `aio` block, or holds one as ds_config.json does. */
MUST_USE Status aio_config_load(const char *path, AioConfig *config);
/* Names the first key whose value is out of range. */
MUST_USE Status aio_config_check(AioConfig config);

/* Any range and buffer will do. A transfer is fastest, with no copy, when its offset, its size and
 * its buffer's address are multiples of this. */
enum { SWAP_ALIGNMENT = 4096 };

typedef struct Swap Swap;

/* Names one transfer. Zero names none, and is always done. */
typedef uint64_t Ticket;

/* What a folder offers. One that does not exist yet is judged by its nearest parent. */
typedef struct {
    uint64_t free_bytes;
    uint64_t device;            /* equal for folders on one filesystem */
    bool on_network, in_memory; /* NFS and its kin; tmpfs */
} SwapFolder;
MUST_USE Status swap_inspect(const char *folder, SwapFolder *facts);

/* The most host memory that an open swap takes. */
size_t swap_host_bytes(AioConfig config);

/* Starts empty, in a folder that exists. */
MUST_USE Status swap_open(const char *folder, AioConfig config, Swap **swap);
/* Waits for what is in flight, so that buffers may be freed afterwards. Accepts NULL. */
void swap_close(Swap *swap);
/* Drains, and goes on with other settings and the same contents. A failure leaves a swap that can
 * only be closed. */
MUST_USE Status swap_configure(Swap *swap, AioConfig config);

/* Grows the file by a range that reads as zeros, starts at an aligned offset, and is reserved on
 * the drive. Too little space fails here, with the bytes needed. */
MUST_USE Status swap_reserve(Swap *swap, uint64_t bytes, uint64_t *offset);

/* The range must have been reserved. The buffer is the swap's until the ticket is done. These block
 * only while the queue is full. */
Ticket swap_read(Swap *swap, uint64_t offset, void *buffer, size_t bytes);
Ticket swap_write(Swap *swap, uint64_t offset, const void *buffer, size_t bytes);

bool swap_done(Swap *swap, Ticket ticket);
/* Waits for the one transfer, and gives the swap's first failure so far. Either way, the buffer is
 * the caller's again. */
MUST_USE Status swap_wait(Swap *swap, Ticket ticket);
MUST_USE Status swap_drain(Swap *swap);

/* Bytes that were asked for. */
typedef struct {
    uint64_t read, written;
} SwapTraffic;
SwapTraffic swap_traffic(const Swap *swap);
