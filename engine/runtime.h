/* What all engines of a run share: the device and its streams, the memory of a pass, the swap, the
 * staging buffers, CPU-Adam and the way to the other ranks. One model runs at a time, so one of
 * each serves them all. */
#pragma once

#include "engine/comm/comm.h"
#include "engine/device/cpu/cpu.h"
#include "engine/device/profile.h"
#include "engine/zero/staging.h"

enum { DEFAULT_COLLECTIVE_TIMEOUT = 1800 };

/* Zero means the default. */
typedef struct {
    int threads;
    CpuKernels kernels;
    Device *device;            /* borrowed; by default the runtime creates a CPU device */
    World *world;              /* borrowed; by default the runtime is alone */
    double collective_timeout; /* in seconds */
    bool profiled;
    bool unchecked; /* for a process that has compared the CPU's kernels already */

    /* These three decide how sums are grouped, so results depend on them by rounding. */
    int micro_batch_tokens;
    size_t logit_elements; /* see runtime_logit_rows() */
    size_t piece_elements; /* a table is fetched this many weights at a time, or one row */

    /* These never change a result. */
    size_t tile_elements; /* that CPU-Adam, loading and saving move at a time */
    int staging_depth;
    const char *swap_folder; /* borrowed; needed only if a store uses the swap */
    AioConfig aio;
} RuntimeOptions;

/* Of the largest whole piece: that a pass gathers or reduces in each pool, and of any collective.
 */
typedef struct {
    size_t slot_bytes[POOL_COUNT], collective_bytes;
} ExchangeNeeds;

enum { EXCHANGE_SLOTS = 2 };

/* Where sharded pieces are whole. Zeroed without a launcher. */
typedef struct {
    Comm *comm;
    void *slots[POOL_COUNT][EXCHANGE_SLOTS];
    void *device_block, *pinned_block;
} Exchange;

/* The shared memory that one engine needs, or several. */
typedef struct {
    ArenaSizes arenas;
    StagingNeeds staging;
    ExchangeNeeds exchange;
    uint64_t swapped_activations; /* in bytes */
} SharedNeeds;

SharedNeeds shared_needs_join(SharedNeeds a, SharedNeeds b);

/* Work of the host's that goes on, a little at a time, whenever it would wait for the device. */
typedef struct {
    bool (*advance)(void *context); /* false once it is done */
    void *context;
} BackgroundTask;

typedef struct {
    RuntimeOptions options; /* with the defaults filled in; a planner may change them */
    Device *device;
    Streams streams;
    Device *host; /* for CPU-Adam; the device itself if that shares the host's memory */
    Stream *host_stream;
    BackgroundTask background; /* zeroed if there is none */
    Swap *swap;                /* NULL until a store needs it */
    Staging *staging;
    Exchange exchange;
    Profile *profile; /* NULL unless it is profiled */

    bool may_give_up; /* the caller could do without the results of the passes that it asks for */

    SharedNeeds reserved;
    void *device_block, *pinned_block;
    Region swapped_activations;
    Event uploaded; /* after the last copy out of the pinned block */
} Runtime;

/* Checks the CPU's kernels against the reference ones. */
MUST_USE Status runtime_create(RuntimeOptions options, Runtime **runtime);
/* After its engines. Accepts NULL. */
void runtime_destroy(Runtime *runtime);

/* The rows of logits that a head holds at once. */
size_t runtime_logit_rows(const Runtime *runtime, int vocabulary);

ArenaSizes runtime_exchange_size(const Runtime *runtime, ExchangeNeeds needs);

/* Between passes. It allocates only if it holds less, so a run that first reserves for all its
 * engines allocates once. */
MUST_USE Status runtime_reserve(Runtime *runtime, SharedNeeds needs);

/* Faults in memory that has just been allocated, so that loading and the first step need not. */
void runtime_touch(const Runtime *runtime, void *memory, size_t bytes);
MUST_USE Status runtime_reserve_swap(Runtime *runtime, uint64_t bytes, uint64_t *offset);

/* As stream_wait() and stream_download(), but these also give the swap's failure, after which
 * results are not to be trusted. While they wait they advance the background task; so `to` should
 * be pinned. */
MUST_USE Status runtime_wait(Runtime *runtime, Event event);
MUST_USE Status runtime_download(Runtime *runtime, void *to, const void *from, size_t bytes);
/* Waits for all work and all transfers. */
MUST_USE Status runtime_finish(Runtime *runtime);
void runtime_finish_background(Runtime *runtime);

/* Whether this rank wants to give up the work. */
bool runtime_interrupted(const Runtime *runtime);
/* ERR_STOPPED on all ranks, if one does. */
MUST_USE Status runtime_check_interrupt(const Runtime *runtime);

/* Each call starts afresh, over what the last user left. */
Arena runtime_device_arena(const Runtime *runtime);
/* Waits until the device has read what the last user uploaded. */
MUST_USE Status runtime_pinned_arena(Runtime *runtime, Arena *arena);
/* `from` lies in the pinned arena. */
void runtime_upload(Runtime *runtime, void *to, const void *from, size_t bytes);
