#include "engine/zero/staging.h"

#include <stdlib.h>

const char *const tier_names[] = {"none", "cpu", "nvme", NULL};

enum { MAX_SLOTS = 2 * DEEPEST_STAGING };

/* A region in the swap comes by way of `host`, and one on the host straight to `device`. */
typedef struct {
    char *host;
    char *device; /* `host` itself, if the device shares the host's memory */
    Region holds; /* of no bytes when empty */
    enum { NOTHING_DUE, ZEROS_DUE, UPLOAD_DUE, SENT } state;
    bool write_due; /* to the swap, once it is downloaded */

    /* The last of each thing that can happen to it. */
    Ticket ticket;
    Event uploaded, used, downloaded;
    Region destination; /* of that download */

    uint64_t last_used;
    bool wanted; /* by one of the next fetches */
} Slot;

typedef struct {
    Slot slots[MAX_SLOTS];
    int count;
    Slot *lent;
    Fetch *fetches; /* a ring; those from `next` up to `end` are to come */
    uint64_t next, end;
} SlotPool;

/* A window's memory, and the last transfer on either side of it. */
typedef struct {
    char *host;
    Ticket ticket;
    Event uploaded, downloaded;
} Buffer;

struct Staging {
    Device *device;
    Streams streams;
    Swap *const *swap;
    StagingNeeds needs;
    ArenaSizes size;
    void *device_block, *pinned_block;

    SlotPool pools[POOL_COUNT];
    uint64_t borrows, misses;
    Buffer windows[WINDOWS_TO_UPDATE];
    int next_window;
};

static char *take_pages(Arena *arena, size_t bytes) {
    return arena_take(arena, CEIL_DIV(bytes, SWAP_ALIGNMENT), SWAP_ALIGNMENT);
}

/* A gradient's slots are read, used and written. Weights mostly only come. On a CPU a deeper queue
 * of them rides out the stretches where the model computes little on much. A GPU's memory is
 * dearer, and two slots keep three units moving: one in use, one on the bus, and one being read
 * into the host's half of the first. Experts are small, and cannot be read far ahead. */
static int slot_count(PoolKind kind, StagingNeeds needs, bool shared) {
    if (needs.slot_bytes[kind] == 0)
        return 0;
    if (kind == POOL_WEIGHTS && needs.depth == DEEPEST_STAGING)
        return shared ? MAX_SLOTS : 2;
    if (kind == POOL_EXPERT_WEIGHTS && needs.depth == DEEPEST_STAGING)
        return MAX_SLOTS;
    return needs.depth;
}

static void carve(Staging *staging, bool shared, Arena *pinned, Arena *device) {
    StagingNeeds needs = staging->needs;
    for (PoolKind kind = 0; kind < POOL_COUNT; kind++) {
        SlotPool *pool = &staging->pools[kind];
        pool->count = slot_count(kind, needs, shared);
        for (Slot *slot = pool->slots; slot < pool->slots + pool->count; slot++) {
            slot->host = take_pages(pinned, needs.slot_bytes[kind]);
            slot->device = shared ? slot->host : take_pages(device, needs.slot_bytes[kind]);
        }
    }
    for (int i = 0; i < needs.windows; i++)
        staging->windows[i].host = take_pages(pinned, needs.window_bytes + SWAP_ALIGNMENT);
    for (PoolKind kind = 0; kind < POOL_COUNT; kind++)
        if (staging->pools[kind].count > 0)
            TAKE(pinned, staging->pools[kind].fetches, needs.fetches);
}

ArenaSizes staging_size(const Device *device, StagingNeeds needs) {
    Arena pinned = {0}, on_device = {0};
    carve(&(Staging){.needs = needs}, device->shares_host_memory, &pinned, &on_device);
    return (ArenaSizes){on_device.used, pinned.used};
}

Status staging_create(Device *device, Streams streams, Swap *const *swap, StagingNeeds needs,
                      Staging **created) {
    Staging *staging;
    ArenaSizes size = staging_size(device, needs);
    TRY(ALLOC(staging, 1));
    *staging = (Staging){device, streams, swap, needs, .size = size};
    *created = staging;
    TRY(device->allocate(device, MEMORY_PINNED, size.pinned, &staging->pinned_block));
    TRY(device->allocate(device, MEMORY_DEVICE, size.device, &staging->device_block));
    carve(staging, device->shares_host_memory, &(Arena){staging->pinned_block, size.pinned, 0},
          &(Arena){staging->device_block, size.device, 0});
    return OK;
}

/* A failure sticks where it arose, so it may be dropped here. */
static void defer_failure(Status status) {
    (void)status;
}

void staging_destroy(Staging *staging) {
    if (!staging)
        return;
    Device *device = staging->device;
    device->release(device, MEMORY_DEVICE, staging->device_block, staging->size.device);
    device->release(device, MEMORY_PINNED, staging->pinned_block, staging->size.pinned);
    free(staging);
}

static void await_swap(const Staging *staging, Ticket ticket) {
    if (ticket)
        defer_failure(swap_wait(*staging->swap, ticket));
}

static bool swap_is_done(const Staging *staging, Ticket ticket) {
    return !ticket || swap_done(*staging->swap, ticket);
}

static bool same_place(Region a, Region b) {
    return a.bytes > 0 && a.memory == b.memory && a.offset == b.offset;
}

static Slot *holder(SlotPool *pool, Region region) {
    for (Slot *slot = pool->slots; slot < pool->slots + pool->count; slot++)
        if (same_place(slot->holds, region))
            return slot;
    return NULL;
}

/* The slot least worth keeping: the longest unused of those that no coming fetch wants. */
static Slot *victim(SlotPool *pool) {
    Slot *best = NULL;
    for (Slot *slot = pool->slots; slot < pool->slots + pool->count; slot++)
        if (slot != pool->lent &&
            (!best ||
             (slot->wanted != best->wanted ? best->wanted : slot->last_used < best->last_used)))
            best = slot;
    return best;
}

/* The swap moves whole blocks fastest, and every piece is followed by room for them. */
static size_t padded(size_t bytes) {
    return CEIL_DIV(bytes, SWAP_ALIGNMENT) * SWAP_ALIGNMENT;
}

/* The host's end of the slot's copies. */
static char *host_side(const Slot *slot) {
    return slot->holds.tier == TIER_SWAP ? slot->host : slot->holds.memory + slot->holds.offset;
}

static void start_write(Staging *staging, Slot *slot) {
    if (!slot->write_due)
        return;
    defer_failure(stream_wait(staging->streams.down, slot->downloaded));
    slot->ticket =
        swap_write(*staging->swap, slot->holds.offset, slot->host, padded(slot->holds.bytes));
    slot->write_due = false;
}

/* Those that take no waiting. */
static void write_behind(Staging *staging, SlotPool *pool) {
    for (Slot *slot = pool->slots; slot < pool->slots + pool->count; slot++)
        if (slot->write_due && slot != pool->lent &&
            stream_reached(staging->streams.down, slot->downloaded))
            start_write(staging, slot);
}

static bool needs_reading(Fetch fetch) {
    return fetch.region.tier == TIER_SWAP && !fetch.overwritten && !(fetch.blank && *fetch.blank);
}

static bool assigns_at_once(const Staging *staging, const Slot *slot, Fetch fetch) {
    return !slot->write_due && swap_is_done(staging, slot->ticket) &&
           (!needs_reading(fetch) || stream_reached(staging->streams.up, slot->uploaded));
}

static void assign(Staging *staging, Slot *slot, Fetch fetch) {
    start_write(staging, slot);
    await_swap(staging, slot->ticket);
    slot->holds = fetch.region;
    slot->state = fetch.overwritten             ? NOTHING_DUE
                  : fetch.blank && *fetch.blank ? ZEROS_DUE
                                                : UPLOAD_DUE;
    slot->wanted = true;
    if (needs_reading(fetch)) {
        defer_failure(stream_wait(staging->streams.up, slot->uploaded));
        slot->ticket =
            swap_read(*staging->swap, fetch.region.offset, slot->host, padded(fetch.region.bytes));
    }
}

/* Its read must have ended. It waits for two downloads only, since every later upload waits with
 * it: the one out of this slot, and the one that is taking its region home from another. */
static void send(Staging *staging, const SlotPool *pool, Slot *slot) {
    Stream *up = staging->streams.up;
    if (slot->state == SENT)
        return;
    stream_follow(up, staging->streams.compute, slot->used);
    for (const Slot *other = pool->slots; other < pool->slots + pool->count; other++)
        if (other == slot || same_place(other->destination, slot->holds))
            stream_follow(up, staging->streams.down, other->downloaded);
    if (slot->state == ZEROS_DUE)
        op_zero(up, (ZeroOp){slot->device, padded(slot->holds.bytes)});
    else if (slot->state == UPLOAD_DUE && host_side(slot) != slot->device)
        stream_upload(up, slot->device, host_side(slot), slot->holds.bytes);
    slot->uploaded = stream_mark(up);
    slot->state = SENT;
}

static Fetch coming(const Staging *staging, const SlotPool *pool, int ahead) {
    return pool->fetches[(pool->next + ahead) % staging->needs.fetches];
}

static int horizon(const SlotPool *pool) {
    return (int)MIN(pool->end - pool->next, (uint64_t)pool->count);
}

/* Finds slots for the coming fetches, in order, as far as that takes no waiting. */
static void read_ahead(Staging *staging, SlotPool *pool) {
    for (int i = 0; i < pool->count; i++)
        pool->slots[i].wanted = false;
    for (int i = 0; i < horizon(pool); i++) {
        Slot *slot = holder(pool, coming(staging, pool, i).region);
        if (slot)
            slot->wanted = true;
    }
    for (int i = 0; i < horizon(pool); i++) {
        Fetch fetch = coming(staging, pool, i);
        if (holder(pool, fetch.region))
            continue;
        Slot *slot = victim(pool);
        if (!slot || slot->wanted || !assigns_at_once(staging, slot, fetch))
            return;
        assign(staging, slot, fetch);
    }
}

/* Likewise puts them on the bus. A CPU gains nothing by it, and would lose the zeros from its
 * cache.
 */
static void send_ahead(Staging *staging, SlotPool *pool) {
    for (int i = 0; i < horizon(pool) && !staging->device->shares_host_memory; i++) {
        Slot *slot = holder(pool, coming(staging, pool, i).region);
        if (!slot || (slot->state != SENT && !swap_is_done(staging, slot->ticket)))
            return;
        send(staging, pool, slot);
    }
}

void staging_cancel_prefetch(Staging *staging) {
    for (PoolKind kind = 0; kind < POOL_COUNT; kind++)
        staging->pools[kind].next = staging->pools[kind].end;
}

void staging_prefetch(Staging *staging, Fetch fetch) {
    SlotPool *pool = &staging->pools[fetch.pool];
    if (pool->end - pool->next < (uint64_t)staging->needs.fetches)
        pool->fetches[pool->end++ % staging->needs.fetches] = fetch;
}

uint64_t staging_prefetch_misses(const Staging *staging) {
    return staging->misses;
}

void *staging_borrow(Staging *staging, Fetch fetch) {
    Streams streams = staging->streams;
    SlotPool *pool = &staging->pools[fetch.pool];
    assert(!pool->lent && fetch.region.bytes <= staging->needs.slot_bytes[fetch.pool]);
    Slot *slot = holder(pool, fetch.region);
    if (!slot) {
        slot = victim(pool);
        assert(slot);
        assign(staging, slot, fetch);
    }
    bool listed = pool->next < pool->end && holder(pool, coming(staging, pool, 0).region) == slot;
    if (!fetch.overwritten) {
        pool->next += listed;
        staging->misses += !listed;
    }
    pool->lent = slot;
    slot->last_used = ++staging->borrows;

    for (SlotPool *each = staging->pools; each < staging->pools + POOL_COUNT; each++) {
        write_behind(staging, each);
        read_ahead(staging, each);
    }
    await_swap(staging, slot->ticket); /* its read, or the write that its last use began */
    send(staging, pool, slot);
    /* A download may still be under way. If the slot is changed, another will supersede it. */
    stream_follow(streams.compute, streams.up, slot->uploaded);
    send_ahead(staging, pool);
    return slot->device;
}

void staging_return(Staging *staging, PoolKind kind, bool changed) {
    Streams streams = staging->streams;
    SlotPool *pool = &staging->pools[kind];
    Slot *slot = pool->lent;
    pool->lent = NULL;
    slot->used = stream_mark(streams.compute);
    if (!changed)
        return;
    stream_follow(streams.down, streams.compute, slot->used);
    if (host_side(slot) != slot->device)
        op_copy(streams.down, (CopyOp){TO_HOST, host_side(slot), slot->device, slot->holds.bytes});
    slot->downloaded = stream_mark(streams.down);
    slot->destination = slot->holds;
    slot->write_due = slot->holds.tier == TIER_SWAP;
    write_behind(staging, pool);
}

void staging_discard(Staging *staging, PoolKind kind) {
    SlotPool *pool = &staging->pools[kind];
    Streams streams = staging->streams;
    pool->next = pool->end;
    for (Slot *slot = pool->slots; slot < pool->slots + pool->count; slot++) {
        stream_follow(streams.up, streams.down, slot->downloaded);
        slot->holds = (Region){0};
        slot->write_due = false;
    }
    stream_follow(streams.compute, streams.up, stream_mark(streams.up));
}

void staging_finish(Staging *staging) {
    Streams streams = staging->streams;
    Stream *all[STREAM_ROLES] = {streams.compute, streams.up, streams.down, streams.windows_up,
                                 streams.windows_down};
    for (int i = 0; i < STREAM_ROLES; i++)
        defer_failure(stream_finish(all[i]));
    for (SlotPool *pool = staging->pools; pool < staging->pools + POOL_COUNT; pool++)
        write_behind(staging, pool);
}

void staging_forget(Staging *staging) {
    staging_finish(staging);
    staging_cancel_prefetch(staging);
    for (SlotPool *pool = staging->pools; pool < staging->pools + POOL_COUNT; pool++) {
        assert(!pool->lent);
        for (int i = 0; i < pool->count; i++)
            pool->slots[i].holds = (Region){0};
    }
}

Window window_open(Staging *staging, Region region, bool read) {
    if (region.tier == TIER_HOST ||
        (region.tier == TIER_DEVICE && staging->device->shares_host_memory))
        return (Window){region, region.memory + region.offset, -1};

    assert(region.bytes <= staging->needs.window_bytes);
    Window window = {region, .buffer = staging->next_window};
    staging->next_window = (window.buffer + 1) % staging->needs.windows;
    Buffer *buffer = &staging->windows[window.buffer];
    window_await(staging, window);
    /* In step with the file's blocks, so that only an unaligned region's edges are copied. */
    window.data = buffer->host + region.offset % SWAP_ALIGNMENT;
    if (read && region.tier == TIER_SWAP) {
        buffer->ticket = swap_read(*staging->swap, region.offset, window.data, region.bytes);
    } else if (read) {
        op_copy(staging->streams.windows_down,
                (CopyOp){TO_HOST, window.data, region.memory + region.offset, region.bytes});
        buffer->downloaded = stream_mark(staging->streams.windows_down);
    }
    return window;
}

void window_await(Staging *staging, Window window) {
    if (window.buffer < 0)
        return;
    const Buffer *buffer = &staging->windows[window.buffer];
    await_swap(staging, buffer->ticket);
    defer_failure(stream_wait(staging->streams.windows_up, buffer->uploaded));
    defer_failure(stream_wait(staging->streams.windows_down, buffer->downloaded));
}

void window_close(Staging *staging, Window window, bool changed) {
    if (window.buffer < 0 || !changed)
        return;
    Region region = window.region;
    Buffer *buffer = &staging->windows[window.buffer];
    if (region.tier == TIER_SWAP) {
        buffer->ticket = swap_write(*staging->swap, region.offset, window.data, region.bytes);
    } else {
        stream_upload(staging->streams.windows_up, region.memory + region.offset, window.data,
                      region.bytes);
        buffer->uploaded = stream_mark(staging->streams.windows_up);
    }
}

void windows_publish(Staging *staging) {
    Streams streams = staging->streams;
    stream_follow(streams.compute, streams.windows_up, stream_mark(streams.windows_up));
}
