/* Copying between a store and host arrays, a tile at a time, to load and to save. */
#include <string.h>

#include "engine/zero/internal.h"

/* The start of an extent, as far as it lies in one shard of one piece, and fits a window. */
typedef struct {
    const StoredPiece *piece;
    Range range;
    int owner;
} Slice;

static Slice first_slice(const Store *store, Extent extent) {
    const StoredPiece *piece = &store->pieces[store->first_piece[extent.segment]];
    assert(extent.first + extent.count <= store->segments[extent.segment].size);
    piece += extent.first / piece->extent.count;
    size_t first = extent.first - piece->extent.first, owner = first / piece->shard;
    size_t end = MIN(piece->extent.count, (owner + 1) * piece->shard);
    size_t count = MIN(MIN(extent.count, store->runtime->options.tile_elements), end - first);
    return (Slice){piece, {first, count}, (int)owner};
}

static Extent after(Extent extent, size_t count) {
    return (Extent){extent.segment, extent.first + count, extent.count - count};
}

static bool holds(const Store *store, StoreView view, Slice slice) {
    return !store->sharded[view] || slice.owner == store_world(store)->rank;
}

Extent store_first_held(const Store *store, Extent extent) {
    while (extent.count > 0) {
        Slice slice = first_slice(store, extent);
        if (holds(store, VIEW_WEIGHTS, slice))
            return (Extent){extent.segment, extent.first, slice.range.count};
        extent = after(extent, slice.range.count);
    }
    return extent;
}

static void narrow_in_parallel(Buf to, const float *from, size_t count) {
    enum { CHUNK = 1 << 14 };
#pragma omp parallel for schedule(static) if (count > 2 * CHUNK)
    for (size_t at = 0; at < count; at += CHUNK)
        type_narrow(buf_at(to, at).data, to.type, from + at, MIN(CHUNK, count - at));
}

static void write_slice(Store *store, StoreView view, Slice slice, const float *values) {
    Staging *staging = store->runtime->staging;
    if (!holds(store, view, slice))
        return;
    Window window = window_open(staging, locate(store, view, slice.piece, slice.range), false);
    narrow_in_parallel((Buf){window.data, view_type(store, view)}, values, slice.range.count);
    window_close(staging, window, true);
}

static StoreView real_view(const Store *store, StoreView view, Slice slice) {
    bool own = has_own_masters(store) && slice.piece->trained;
    return view == VIEW_MASTERS && !own ? VIEW_WEIGHTS : view;
}

Status store_write(Store *store, StoreView view, Extent extent, const float *values) {
    Runtime *runtime = store->runtime;
    assert(view != VIEW_WEIGHTS && view != VIEW_GRADIENTS);
    runtime_finish_background(runtime); /* it has the windows */
    staging_forget(runtime->staging);
    while (extent.count > 0) {
        Slice slice = first_slice(store, extent);
        write_slice(store, real_view(store, view, slice), slice, values);
        if (real_view(store, view, slice) == VIEW_MASTERS)
            write_slice(store, VIEW_WEIGHTS, slice, values);
        values += slice.range.count;
        extent = after(extent, slice.range.count);
    }
    windows_publish(runtime->staging);
    return runtime_wait(runtime, 0);
}

static Status read_slice(Store *store, StoreView view, Slice slice, float *values) {
    Staging *staging = store->runtime->staging;
    if (view == VIEW_GRADIENTS && !gradients_on_device(store) && slice.piece->blank) {
        memset(values, 0, slice.range.count * sizeof *values);
        return OK;
    }
    Window window = window_open(staging, locate(store, view, slice.piece, slice.range), true);
    window_await(staging, window);
    type_widen(values, window.data, view_type(store, view), slice.range.count);
    window_close(staging, window, false);
    return runtime_wait(store->runtime, 0);
}

Status store_read(Store *store, StoreView view, Extent extent, float *values) {
    store = is_borrowed(store, extent.segment) ? store->lender : store;
    view = extent.count > 0 ? real_view(store, view, first_slice(store, extent)) : view;
    /* At stage 1 a rank has room for the whole gradient, but the sum only in its shard. */
    bool from_owners = view == VIEW_GRADIENTS ? store->placement.stage > 0 : store->sharded[view];
    World *world = store_world(store);
    runtime_finish_background(store->runtime);
    store_settle(store);
    staging_finish(store->runtime->staging);
    while (extent.count > 0) {
        Slice slice = first_slice(store, extent);
        if (!from_owners || slice.owner == world->rank)
            TRY(read_slice(store, view, slice, values));
        if (from_owners)
            world_broadcast(world, values, slice.range.count * sizeof *values, slice.owner);
        values += slice.range.count;
        extent = after(extent, slice.range.count);
    }
    return OK;
}

static Slice first_blocks(const Store *store, StoreView view, Extent extent, size_t *bytes) {
    Slice slice = first_slice(store, extent);
    *bytes = slice.range.count * type_size(store->type);
    if (view == VIEW_WEIGHTS)
        return slice;
    slice.range.count = MAX(1, slice.range.count / MOMENT_BLOCK) * MOMENT_BLOCK;
    *bytes = slice.range.count / MOMENT_BLOCK * sizeof(MomentBlock);
    return slice;
}

Status store_write_blocks(Store *store, StoreView view, Extent extent, const void *blocks) {
    Runtime *runtime = store->runtime;
    runtime_finish_background(runtime);
    staging_forget(runtime->staging);
    while (extent.count > 0) {
        size_t bytes;
        Slice slice = first_blocks(store, view, extent, &bytes);
        if (holds(store, view, slice)) {
            Window window =
                window_open(runtime->staging, locate(store, view, slice.piece, slice.range), false);
            memcpy(window.data, blocks, bytes);
            window_close(runtime->staging, window, true);
        }
        blocks = (const char *)blocks + bytes;
        extent = after(extent, slice.range.count);
    }
    windows_publish(runtime->staging);
    return runtime_wait(runtime, 0);
}

Status store_read_blocks(Store *store, StoreView view, Extent extent, void *blocks) {
    store = is_borrowed(store, extent.segment) ? store->lender : store;
    Runtime *runtime = store->runtime;
    runtime_finish_background(runtime);
    store_settle(store);
    staging_finish(runtime->staging);
    while (extent.count > 0) {
        size_t bytes;
        Slice slice = first_blocks(store, view, extent, &bytes);
        if (holds(store, view, slice)) {
            Window window =
                window_open(runtime->staging, locate(store, view, slice.piece, slice.range), true);
            window_await(runtime->staging, window);
            memcpy(blocks, window.data, bytes);
            window_close(runtime->staging, window, false);
            TRY(runtime_wait(runtime, 0));
        }
        if (store->sharded[view])
            world_broadcast(store_world(store), blocks, bytes, slice.owner);
        blocks = (char *)blocks + bytes;
        extent = after(extent, slice.range.count);
    }
    return OK;
}
