#include "engine/zero/staging.h"

#include <stdlib.h>

const char *const tier_names[] = {"none", "cpu", "nvme", NULL};

enum { MAX_SLOTS = 2 * DEEPEST_STAGING };

/* Host memory, and the last transfer on either side of it. */
typedef struct {
    char *host;
    Ticket ticket;
    Event event;
} Buffer;

typedef struct {
    Buffer buffer;
    char *device; /* buffer.host itself, if the device shares the host's memory */
    Parcel holds; /* of no bytes when empty */
    enum { ZEROS_DUE, UPLOAD_DUE, ON_DEVICE } state;
    uint64_t last_used;
    bool wanted; /* by one of the next visits */
} Slot;

typedef struct {
    Slot slots[MAX_SLOTS];
    int count;
    Slot *lent;
    Visit *visits; /* a ring; those from `next` up to `end` are to come */
    uint64_t next, end;
} Shelf;

struct Staging {
    Device *device;
    Stream *stream;
    Swap *const *swap;
    StagingNeeds needs;
    ArenaSizes size;
    void *device_block, *pinned_block;

    Shelf shelves[SHELF_COUNT];
    uint64_t borrows, surprises;
    Buffer windows[WINDOWS_TO_UPDATE];
    int next_window;
};

static char *take_pages(Arena *arena, size_t bytes) {
    return arena_take(arena, CEIL_DIV(bytes, SWAP_ALIGNMENT), SWAP_ALIGNMENT);
}

/* A gradient's slots are read, used and written. Weights only come, and a deeper queue of them
 * rides out the stretches where the model computes little on much. */
static int slot_count(ShelfKind kind, StagingNeeds needs) {
    if (needs.slot_bytes[kind] == 0)
        return 0;
    return kind == SHELF_WEIGHTS && needs.depth == DEEPEST_STAGING ? MAX_SLOTS : needs.depth;
}

static void carve(Staging *staging, bool shared, Arena *pinned, Arena *device) {
    StagingNeeds needs = staging->needs;
    for (ShelfKind kind = 0; kind < SHELF_COUNT; kind++) {
        Shelf *shelf = &staging->shelves[kind];
        shelf->count = slot_count(kind, needs);
        for (Slot *slot = shelf->slots; slot < shelf->slots + shelf->count; slot++) {
            slot->buffer.host = take_pages(pinned, needs.slot_bytes[kind]);
            slot->device = shared ? slot->buffer.host : take_pages(device, needs.slot_bytes[kind]);
        }
    }
    for (int i = 0; i < needs.windows; i++)
        staging->windows[i].host = take_pages(pinned, needs.window_bytes + SWAP_ALIGNMENT);
    for (ShelfKind kind = 0; kind < SHELF_COUNT; kind++)
        TAKE(pinned, staging->shelves[kind].visits, needs.visits);
}

ArenaSizes staging_size(const Device *device, StagingNeeds needs) {
    Arena pinned = {0}, on_device = {0};
    carve(&(Staging){.needs = needs}, device->shares_host_memory, &pinned, &on_device);
    return (ArenaSizes){on_device.used, pinned.used};
}

Status staging_create(Device *device, Stream *stream, Swap *const *swap, StagingNeeds needs,
                      Staging **created) {
    Staging *staging;
    ArenaSizes size = staging_size(device, needs);
    TRY(ALLOC(staging, 1));
    *staging = (Staging){device, stream, swap, needs, .size = size};
    *created = staging;
    TRY(device->allocate(device, MEMORY_PINNED, size.pinned, &staging->pinned_block));
    TRY(device->allocate(device, MEMORY_DEVICE, size.device, &staging->device_block));
    carve(staging, device->shares_host_memory, &(Arena){staging->pinned_block, size.pinned, 0},
          &(Arena){staging->device_block, size.device, 0});
    return OK;
}

/* A failure sticks where it arose, so it may be dropped here. */
static void shown_later(Status status) {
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

static void await_swap(const Staging *staging, const Buffer *buffer) {
    if (buffer->ticket)
        shown_later(swap_wait(*staging->swap, buffer->ticket));
}

static void await_stream(const Staging *staging, const Buffer *buffer) {
    shown_later(stream_wait(staging->stream, buffer->event));
}

static Slot *holder(Shelf *shelf, Parcel parcel) {
    for (Slot *slot = shelf->slots; slot < shelf->slots + shelf->count; slot++)
        if (slot->holds.bytes > 0 && slot->holds.memory == parcel.memory &&
            slot->holds.offset == parcel.offset)
            return slot;
    return NULL;
}

/* The slot least worth keeping: the longest unused of those that no coming visit wants. */
static Slot *victim(Shelf *shelf) {
    Slot *best = NULL;
    for (Slot *slot = shelf->slots; slot < shelf->slots + shelf->count; slot++)
        if (slot != shelf->lent &&
            (!best ||
             (slot->wanted != best->wanted ? best->wanted : slot->last_used < best->last_used)))
            best = slot;
    return best;
}

/* The swap moves whole blocks fastest, and every piece is followed by room for them. */
static size_t padded(size_t bytes) {
    return CEIL_DIV(bytes, SWAP_ALIGNMENT) * SWAP_ALIGNMENT;
}

static void assign(Staging *staging, Slot *slot, Visit visit) {
    await_swap(staging, &slot->buffer);
    slot->holds = visit.parcel;
    slot->state = visit.blank && *visit.blank ? ZEROS_DUE : UPLOAD_DUE;
    slot->wanted = true;
    if (slot->state == UPLOAD_DUE && visit.parcel.tier == TIER_SWAP) {
        await_stream(staging, &slot->buffer);
        slot->buffer.ticket = swap_read(*staging->swap, visit.parcel.offset, slot->buffer.host,
                                        padded(visit.parcel.bytes));
    }
}

static Visit coming(const Staging *staging, const Shelf *shelf, int ahead) {
    return shelf->visits[(shelf->next + ahead) % staging->needs.visits];
}

/* Starts on the coming visits, in order, as far as that takes no waiting for the swap. */
static void read_ahead(Staging *staging, Shelf *shelf) {
    int horizon = (int)MIN(shelf->end - shelf->next, (uint64_t)shelf->count);
    for (int i = 0; i < shelf->count; i++)
        shelf->slots[i].wanted = false;
    for (int i = 0; i < horizon; i++) {
        Slot *slot = holder(shelf, coming(staging, shelf, i).parcel);
        if (slot)
            slot->wanted = true;
    }
    for (int i = 0; i < horizon; i++) {
        Visit visit = coming(staging, shelf, i);
        if (holder(shelf, visit.parcel))
            continue;
        Slot *slot = victim(shelf);
        if (!slot || slot->wanted ||
            (slot->buffer.ticket && !swap_done(*staging->swap, slot->buffer.ticket)))
            return;
        assign(staging, slot, visit);
    }
}

void staging_clear_visits(Staging *staging) {
    for (ShelfKind kind = 0; kind < SHELF_COUNT; kind++)
        staging->shelves[kind].next = staging->shelves[kind].end;
}

void staging_announce(Staging *staging, ShelfKind kind, Visit visit) {
    Shelf *shelf = &staging->shelves[kind];
    if (shelf->end - shelf->next < (uint64_t)staging->needs.visits)
        shelf->visits[shelf->end++ % staging->needs.visits] = visit;
}

uint64_t staging_surprises(const Staging *staging) {
    return staging->surprises;
}

static void bring_to_device(Staging *staging, Slot *slot) {
    Parcel parcel = slot->holds;
    const char *from = parcel.tier == TIER_SWAP ? slot->buffer.host : parcel.memory + parcel.offset;
    if (slot->state == ZEROS_DUE)
        op_zero(staging->stream, (ZeroOp){slot->device, padded(parcel.bytes)});
    else if (slot->state == UPLOAD_DUE && from != slot->device)
        stream_upload(staging->stream, slot->device, from, parcel.bytes);
    slot->state = ON_DEVICE;
}

void *staging_borrow(Staging *staging, ShelfKind kind, Visit visit) {
    Shelf *shelf = &staging->shelves[kind];
    assert(!shelf->lent && visit.parcel.bytes <= staging->needs.slot_bytes[kind]);
    Slot *slot = holder(shelf, visit.parcel);
    if (!slot) {
        slot = victim(shelf);
        assert(slot);
        assign(staging, slot, visit);
    }
    if (shelf->next < shelf->end && holder(shelf, coming(staging, shelf, 0).parcel) == slot)
        shelf->next++;
    else
        staging->surprises++;
    shelf->lent = slot;
    slot->last_used = ++staging->borrows;

    for (ShelfKind each = 0; each < SHELF_COUNT; each++)
        read_ahead(staging, &staging->shelves[each]);
    await_swap(staging, &slot->buffer); /* its read, or the write that its last use began */
    bring_to_device(staging, slot);
    return slot->device;
}

void staging_return(Staging *staging, ShelfKind kind, bool changed) {
    Shelf *shelf = &staging->shelves[kind];
    Slot *slot = shelf->lent;
    Parcel parcel = slot->holds;
    char *to = parcel.tier == TIER_SWAP ? slot->buffer.host : parcel.memory + parcel.offset;
    shelf->lent = NULL;
    if (changed && to != slot->device)
        op_copy(staging->stream, (CopyOp){TO_HOST, to, slot->device, parcel.bytes});
    slot->buffer.event = stream_mark(staging->stream);
    if (changed && parcel.tier == TIER_SWAP) {
        await_stream(staging, &slot->buffer);
        slot->buffer.ticket = swap_write(*staging->swap, parcel.offset, to, padded(parcel.bytes));
    }
}

void staging_forget(Staging *staging) {
    staging_clear_visits(staging);
    for (Shelf *shelf = staging->shelves; shelf < staging->shelves + SHELF_COUNT; shelf++) {
        assert(!shelf->lent);
        for (int i = 0; i < shelf->count; i++)
            shelf->slots[i].holds = (Parcel){0};
    }
}

Window window_open(Staging *staging, Parcel parcel, bool read) {
    if (parcel.tier == TIER_HOST ||
        (parcel.tier == TIER_DEVICE && staging->device->shares_host_memory))
        return (Window){parcel, parcel.memory + parcel.offset, -1};

    assert(parcel.bytes <= staging->needs.window_bytes);
    Window window = {parcel, .buffer = staging->next_window};
    staging->next_window = (window.buffer + 1) % staging->needs.windows;
    Buffer *buffer = &staging->windows[window.buffer];
    window_await(staging, window);
    /* In step with the file's blocks, so that only an unaligned parcel's edges are copied. */
    window.data = buffer->host + parcel.offset % SWAP_ALIGNMENT;
    if (read && parcel.tier == TIER_SWAP) {
        buffer->ticket = swap_read(*staging->swap, parcel.offset, window.data, parcel.bytes);
    } else if (read) {
        op_copy(staging->stream,
                (CopyOp){TO_HOST, window.data, parcel.memory + parcel.offset, parcel.bytes});
        buffer->event = stream_mark(staging->stream);
    }
    return window;
}

void window_await(Staging *staging, Window window) {
    if (window.buffer < 0)
        return;
    await_swap(staging, &staging->windows[window.buffer]);
    await_stream(staging, &staging->windows[window.buffer]);
}

void window_close(Staging *staging, Window window, bool changed) {
    if (window.buffer < 0 || !changed)
        return;
    Parcel parcel = window.parcel;
    Buffer *buffer = &staging->windows[window.buffer];
    if (parcel.tier == TIER_SWAP) {
        buffer->ticket = swap_write(*staging->swap, parcel.offset, window.data, parcel.bytes);
    } else {
        stream_upload(staging->stream, parcel.memory + parcel.offset, window.data, parcel.bytes);
        buffer->event = stream_mark(staging->stream);
    }
}
