#include "engine/zero/store.h"

#include <math.h>
#include <stdlib.h>

/* Elements that cross between host and device at a time. */
#define TRANSFER_ELEMENTS ((size_t)1 << 18)

struct Store {
    Runtime *runtime;
    const Segment *segments;
    int count;
    size_t *starts; /* [count + 1] each segment's place in a view */
    DataType type;
    bool trained;
    int leases; /* that are out */

    void *block;
    size_t bytes;
    Buf views[VIEW_COUNT];
    double *squares;
};

static void carve(Store *store, Arena *arena) {
    size_t elements = store->starts[store->count];
    Buf *views = store->views;
    views[VIEW_WEIGHTS] = (Buf){arena_take(arena, elements, type_size(store->type)), store->type};
    if (!store->trained)
        return;
    for (StoreView view = VIEW_MASTERS; view < VIEW_COUNT; view++)
        views[view] = view == VIEW_MASTERS && store->type == TYPE_F32
                          ? views[VIEW_WEIGHTS]
                          : buf_f32(arena_take(arena, elements, sizeof(float)));
    TAKE(arena, store->squares, 1);
}

Status store_create(Runtime *runtime, const Segment *segments, int count, DataType type,
                    bool trained, Store **created) {
    Store *store;
    TRY(ALLOC(store, 1));
    *created = store;
    *store = (Store){runtime, segments, count, .type = type, .trained = trained};
    TRY(ALLOC(store->starts, count + 1));
    for (int i = 0; i < count; i++)
        store->starts[i + 1] = size_add(store->starts[i], segments[i].size);

    Arena plan = {0};
    carve(store, &plan);
    store->bytes = plan.used;
    runtime->planned_store_bytes += store->bytes;
    runtime_plan(runtime, (ArenaSizes){.pinned = TRANSFER_ELEMENTS * sizeof(float)});
    return OK;
}

Status store_reserve(Store *store) {
    Device *device = store->runtime->device;
    TRY(device->allocate(device, MEMORY_DEVICE, store->bytes, &store->block));
    carve(store, &(Arena){.block = store->block, .size = store->bytes});
    return OK;
}

void store_destroy(Store *store) {
    if (!store)
        return;
    Device *device = store->runtime->device;
    device->release(device, MEMORY_DEVICE, store->block, store->bytes);
    store->runtime->planned_store_bytes -= store->bytes;
    free(store->starts);
    free(store);
}

static Buf locate(const Store *store, StoreView view, Extent extent) {
    assert(store->views[view].data);
    assert(extent.first + extent.count <= store->segments[extent.segment].size);
    return buf_at(store->views[view], store->starts[extent.segment] + extent.first);
}

Lease store_fetch(Store *store, Extent extent, Access access) {
    Lease lease = {.extent = extent};
    if (access != ACCESS_GRADIENTS)
        lease.weights = locate(store, VIEW_WEIGHTS, extent);
    if (access != ACCESS_WEIGHTS)
        lease.gradients = locate(store, VIEW_GRADIENTS, extent).data;
    store->leases++;
    return lease;
}

void store_release(Store *store, Lease lease) {
    assert(store->leases > 0 && (lease.weights.data || lease.gradients));
    store->leases--;
}

static bool has_own_masters(const Store *store) {
    return store->trained && store->type != TYPE_F32;
}

static Status write_view(Store *store, StoreView view, Extent extent, const float *values) {
    Buf to = locate(store, view, extent);
    for (size_t done = 0; done < extent.count; done += TRANSFER_ELEMENTS) {
        size_t count = MIN(TRANSFER_ELEMENTS, extent.count - done);
        Arena pinned;
        TRY(runtime_pinned_arena(store->runtime, &pinned));
        type_narrow(pinned.block, to.type, values + done, count);
        runtime_upload(store->runtime, buf_at(to, done).data, pinned.block,
                       count * type_size(to.type));
    }
    return OK;
}

Status store_write(Store *store, Extent extent, const float *values) {
    if (has_own_masters(store))
        TRY(write_view(store, VIEW_MASTERS, extent, values));
    return write_view(store, VIEW_WEIGHTS, extent, values);
}

Status store_read(Store *store, StoreView view, Extent extent, float *values) {
    Buf from = locate(store, view, extent);
    for (size_t done = 0; done < extent.count; done += TRANSFER_ELEMENTS) {
        size_t count = MIN(TRANSFER_ELEMENTS, extent.count - done);
        Arena pinned;
        TRY(runtime_pinned_arena(store->runtime, &pinned));
        TRY(stream_download(store->runtime->stream, pinned.block, buf_at(from, done).data,
                            count * type_size(from.type)));
        type_widen(values + done, pinned.block, from.type, count);
    }
    return OK;
}

static Extent whole(const Store *store, int segment) {
    return (Extent){segment, 0, store->segments[segment].size};
}

Status store_gradient_norm(Store *store, double *norm) {
    Stream *stream = store->runtime->stream;
    op_zero(stream, (ZeroOp){store->squares, sizeof *store->squares});
    for (int i = 0; i < store->count; i++) {
        const float *gradients = locate(store, VIEW_GRADIENTS, whole(store, i)).data;
        op_sum_squares(stream, (SumSquaresOp){store->segments[i].size, gradients, store->squares});
    }
    TRY(stream_download(stream, norm, store->squares, sizeof *norm));
    *norm = sqrt(*norm);
    return OK;
}

static void update_extent(Store *store, Extent extent, AdamStep step) {
    if (extent.count == 0)
        return;
    op_adam(store->runtime->stream,
            (AdamOp){
                .count = extent.count,
                .step = step,
                .gradients = locate(store, VIEW_GRADIENTS, extent).data,
                .masters = locate(store, VIEW_MASTERS, extent).data,
                .first = locate(store, VIEW_FIRST_MOMENTS, extent).data,
                .second = locate(store, VIEW_SECOND_MOMENTS, extent).data,
                .weights = has_own_masters(store) ? locate(store, VIEW_WEIGHTS, extent) : (Buf){0},
            });
}

void store_update(Store *store, AdamStep step) {
    assert(store->leases == 0);
    AdamStep without_decay = step;
    without_decay.keep = 1;
    for (int i = 0; i < store->count; i++) {
        Segment segment = store->segments[i];
        update_extent(store, (Extent){i, 0, segment.decayed}, step);
        update_extent(store, (Extent){i, segment.decayed, segment.size - segment.decayed},
                      without_decay);
    }
}

void store_drop_gradients(Store *store) {
    assert(store->leases == 0);
    op_zero(store->runtime->stream, (ZeroOp){store->views[VIEW_GRADIENTS].data,
                                             store->starts[store->count] * sizeof(float)});
}
