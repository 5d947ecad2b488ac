#include "engine/runtime.h"

#include <stdlib.h>

#include "engine/device/check.h"

static RuntimeOptions with_defaults(RuntimeOptions options) {
    if (!options
             .micro_batch_tokens) /* products with this many rows run near the processor's peak */
        options.micro_batch_tokens = 1024;
    if (!options.logit_elements) /* 100 MiB: 512 positions of a 50,000-token vocabulary */
        options.logit_elements = (size_t)25 << 20;
    if (!options.piece_elements)
        options.piece_elements = (size_t)4 << 20;
    if (!options.tile_elements)
        options.tile_elements = (size_t)1 << 18;
    if (!options.staging_depth)
        options.staging_depth = DEEPEST_STAGING;
    if (!options.aio.block_size)
        options.aio = aio_defaults;
    return options;
}

static Status start(Runtime *runtime) {
    cpu_use_threads(runtime->options.threads);
    TRY(cpu_device_create(runtime->options.kernels, &runtime->host));
    TRY(runtime->host->stream_create(runtime->host, &runtime->host_stream));
    if (!runtime->options.device) {
        runtime->device = runtime->host;
        runtime->stream = runtime->host_stream;
        return runtime->options.unchecked ? OK : device_check(runtime->host, 0, 1);
    }
    runtime->device = runtime->options.device;
    return runtime->device->stream_create(runtime->device, &runtime->stream);
}

Status runtime_create(RuntimeOptions options, Runtime **created) {
    Runtime *runtime;
    TRY(ALLOC(runtime, 1));
    runtime->options = with_defaults(options);
    Status status = start(runtime);
    if (status != OK)
        runtime_destroy(runtime);
    *created = status == OK ? runtime : NULL;
    return status;
}

static void release_shared(Runtime *runtime) {
    Device *device = runtime->device;
    ArenaSizes size = runtime->reserved.arenas;
    staging_destroy(runtime->staging);
    device->release(device, MEMORY_DEVICE, runtime->device_block, size.device);
    device->release(device, MEMORY_PINNED, runtime->pinned_block, size.pinned);
    runtime->staging = runtime->device_block = runtime->pinned_block = NULL;
}

void runtime_destroy(Runtime *runtime) {
    if (!runtime)
        return;
    swap_close(runtime->swap);
    if (runtime->stream)
        release_shared(runtime);
    if (runtime->stream && runtime->stream != runtime->host_stream)
        runtime->device->stream_destroy(runtime->stream);
    if (runtime->host_stream)
        runtime->host->stream_destroy(runtime->host_stream);
    if (runtime->host)
        runtime->host->destroy(runtime->host);
    free(runtime);
}

SharedNeeds shared_needs_join(SharedNeeds a, SharedNeeds b) {
    StagingNeeds x = a.staging, y = b.staging;
    return (SharedNeeds){
        .arenas = arena_sizes_join(a.arenas, b.arenas),
        .staging = {.slot_bytes = {MAX(x.slot_bytes[SHELF_WEIGHTS], y.slot_bytes[SHELF_WEIGHTS]),
                                   MAX(x.slot_bytes[SHELF_GRADIENTS],
                                       y.slot_bytes[SHELF_GRADIENTS])},
                    .depth = MAX(x.depth, y.depth),
                    .visits = MAX(x.visits, y.visits),
                    .window_bytes = MAX(x.window_bytes, y.window_bytes),
                    .windows = MAX(x.windows, y.windows)},
    };
}

/* Every size counts towards it, so it tells whether joining added anything. */
static size_t extent_of(SharedNeeds needs) {
    StagingNeeds staging = needs.staging;
    return needs.arenas.device + needs.arenas.pinned + staging.slot_bytes[SHELF_WEIGHTS] +
           staging.slot_bytes[SHELF_GRADIENTS] + staging.depth + staging.visits +
           staging.window_bytes + staging.windows;
}

static Status allocate_shared(Runtime *runtime) {
    Device *device = runtime->device;
    SharedNeeds needs = runtime->reserved;
    TRY(staging_create(device, runtime->stream, &runtime->swap, needs.staging, &runtime->staging));
    TRY(device->allocate(device, MEMORY_DEVICE, needs.arenas.device, &runtime->device_block));
    return device->allocate(device, MEMORY_PINNED, needs.arenas.pinned, &runtime->pinned_block);
}

Status runtime_reserve(Runtime *runtime, SharedNeeds needs) {
    needs = shared_needs_join(needs, runtime->reserved);
    if (runtime->pinned_block && extent_of(needs) == extent_of(runtime->reserved))
        return OK;
    TRY(runtime_finish(runtime));
    release_shared(runtime);
    runtime->reserved = needs;
    Status status = allocate_shared(runtime);
    return AT(status, "activations do not fit; set --memory_budget to what is free");
}

Status runtime_reserve_swap(Runtime *runtime, uint64_t bytes, uint64_t *offset) {
    if (!runtime->swap)
        TRY(swap_open(runtime->options.swap_folder, runtime->options.aio, &runtime->swap));
    return swap_reserve(runtime->swap, bytes, offset);
}

Status runtime_wait(Runtime *runtime, Event event) {
    TRY(stream_wait(runtime->stream, event));
    return runtime->swap ? swap_wait(runtime->swap, 0) : OK;
}

Status runtime_download(Runtime *runtime, void *to, const void *from, size_t bytes) {
    op_copy(runtime->stream, (CopyOp){TO_HOST, to, from, bytes});
    return runtime_wait(runtime, stream_mark(runtime->stream));
}

Status runtime_finish(Runtime *runtime) {
    TRY(stream_finish(runtime->stream));
    return runtime->swap ? swap_drain(runtime->swap) : OK;
}

Arena runtime_device_arena(const Runtime *runtime) {
    return (Arena){.block = runtime->device_block, .size = runtime->reserved.arenas.device};
}

Status runtime_pinned_arena(Runtime *runtime, Arena *arena) {
    *arena = (Arena){.block = runtime->pinned_block, .size = runtime->reserved.arenas.pinned};
    return runtime_wait(runtime, runtime->uploaded);
}

void runtime_upload(Runtime *runtime, void *to, const void *from, size_t bytes) {
    stream_upload(runtime->stream, to, from, bytes);
    runtime->uploaded = stream_mark(runtime->stream);
}
