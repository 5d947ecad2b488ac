/* The buffers through which offloaded tensors travel, shared by all stores.
 *
 * Slots bring whole pieces to the device for a pass. They are a small write-through cache that is
 * told the order of the coming fetches, and prefetches in it. Windows bring tiles to the host, for
 * CPU-Adam, loading and saving.
 *
 * Nothing here reports failure: it sticks to the swap or the stream, and shows at the next wait. */
#pragma once

#include "engine/device/device.h"
#include "engine/swap/swap.h"

typedef enum { TIER_DEVICE, TIER_HOST, TIER_SWAP, TIER_COUNT } Tier;

/* As the flags spell them; ends with NULL. */
extern const char *const tier_names[TIER_COUNT + 1];

/* A run of bytes where it lives. */
typedef struct {
    Tier tier;
    char *memory;    /* unless in the swap */
    uint64_t offset; /* from `memory`, or in the swap */
    size_t bytes;
} Region;

/* Experts have pools of their own: they are lent beside their block, and which of them will be
 * fetched is known only then. */
typedef enum {
    POOL_WEIGHTS,
    POOL_GRADIENTS,
    POOL_EXPERT_WEIGHTS,
    POOL_EXPERT_GRADIENTS,
    POOL_ACTIVATIONS, /* see model/stash.h */
    POOL_COUNT,
} PoolKind;

enum {
    DEEPEST_STAGING = 3,
    WINDOWS_TO_COPY = 4,    /* for loading and saving */
    WINDOWS_TO_UPDATE = 30, /* for five views, of tiles being read, updated and written */
};

typedef struct {
    size_t slot_bytes[POOL_COUNT];
    int depth;   /* 1 overlaps nothing; each more adds slots */
    int fetches; /* that can be queued for prefetching at once */
    size_t window_bytes;
    int windows;
} StagingNeeds;

typedef struct {
    size_t device, pinned;
} ArenaSizes;

static inline ArenaSizes arena_sizes_join(ArenaSizes a, ArenaSizes b) {
    return (ArenaSizes){MAX(a.device, b.device), MAX(a.pinned, b.pinned)};
}

/* So many bytes, as an arena of their own. */
static inline Arena arena_split(Arena *arena, size_t bytes) {
    return (Arena){arena_take(arena, bytes, 1), .size = bytes};
}

/* Copies have streams of their own, so that they overlap the computation and each other. On a
 * device that shares the host's memory, all five are one. */
typedef struct {
    Stream *compute;
    Stream *up, *down;                 /* to the slots, and from them */
    Stream *windows_up, *windows_down; /* apart from those, which wait for kernels */
} Streams;

enum { STREAM_ROLES = 5 };

typedef struct Staging Staging;

ArenaSizes staging_size(const Device *device, StagingNeeds needs);
/* `swap` points to the runtime's, which is NULL until a store needs it. */
MUST_USE Status staging_create(Device *device, Streams streams, Swap *const *swap,
                               StagingNeeds needs, Staging **staging);
/* The swap must be idle. Accepts NULL. */
void staging_destroy(Staging *staging);

/* While *blank, the region stands for zeros and is not read; `blank` may be NULL. */
typedef struct {
    Region region;
    const bool *blank;
    PoolKind pool;
    bool overwritten; /* wholly, so it is neither read nor listed */
} Fetch;

/* Prefetching is only a hint: any other fetch waits for its read, and counts as a miss. */
void staging_cancel_prefetch(Staging *staging);
void staging_prefetch(Staging *staging, Fetch fetch);
uint64_t staging_prefetch_misses(const Staging *staging);

/* Gives device memory, for the compute stream. Each pool lends one slot at a time. */
void *staging_borrow(Staging *staging, Fetch fetch);
void staging_return(Staging *staging, PoolKind kind, bool changed);
/* For a pool whose regions will not be read again: empties its slots, and has the compute stream
 * wait for their copies, both ways. */
void staging_discard(Staging *staging, PoolKind kind);
/* Waits for all streams, and starts the writes that are due. Regions may then be read another way.
 */
void staging_finish(Staging *staging);
/* The same, and empties the slots: regions may then be changed another way. */
void staging_forget(Staging *staging);

/* Host memory that stands for a region: the region itself where the host can reach it. It needs
 * staging_finish() after the region's last use in a pass. */
typedef struct {
    Region region;
    char *data;
    int buffer; /* -1 for the region itself */
} Window;

/* Windows take their buffers in turn, so only needs.windows may be open at once. */
Window window_open(Staging *staging, Region region, bool read);
void window_await(Staging *staging, Window window);
void window_close(Staging *staging, Window window, bool changed);
/* Makes the compute stream wait for what the closed windows wrote. */
void windows_publish(Staging *staging);
