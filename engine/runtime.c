#include "engine/runtime.h"

#include <stdlib.h>

#include "engine/device/check.h"

/* Products with this many rows run near the processor's peak. */
#define DEFAULT_MICRO_BATCH_TOKENS 1024
/* 100 MiB: 512 positions of a 50,000-token vocabulary. */
#define DEFAULT_LOGIT_ELEMENTS ((size_t)25 << 20)
#define DEFAULT_PIECE_ELEMENTS ((size_t)4 << 20)

static Status start(Runtime *runtime) {
    cpu_use_threads(runtime->options.threads);
    runtime->device = runtime->options.device;
    if (!runtime->device) {
        TRY(cpu_device_create(runtime->options.kernels, &runtime->device));
        runtime->owns_device = true;
        TRY(device_check(runtime->device, 0, 1));
    }
    return runtime->device->stream_create(runtime->device, &runtime->stream);
}

Status runtime_create(RuntimeOptions options, Runtime **created) {
    if (!options.micro_batch_tokens)
        options.micro_batch_tokens = DEFAULT_MICRO_BATCH_TOKENS;
    if (!options.logit_elements)
        options.logit_elements = DEFAULT_LOGIT_ELEMENTS;
    if (!options.piece_elements)
        options.piece_elements = DEFAULT_PIECE_ELEMENTS;
    Runtime *runtime;
    TRY(ALLOC(runtime, 1));
    runtime->options = options;
    Status status = start(runtime);
    if (status != OK)
        runtime_destroy(runtime);
    *created = status == OK ? runtime : NULL;
    return status;
}

static void release_arenas(Runtime *runtime) {
    Device *device = runtime->device;
    device->release(device, MEMORY_DEVICE, runtime->device_block, runtime->reserved.device);
    device->release(device, MEMORY_PINNED, runtime->pinned_block, runtime->reserved.pinned);
    runtime->device_block = runtime->pinned_block = NULL;
}

void runtime_destroy(Runtime *runtime) {
    if (!runtime)
        return;
    if (runtime->stream) {
        runtime->device->stream_destroy(runtime->stream);
        release_arenas(runtime);
    }
    if (runtime->owns_device)
        runtime->device->destroy(runtime->device);
    free(runtime);
}

void runtime_plan(Runtime *runtime, ArenaSizes need) {
    runtime->planned.device = MAX(runtime->planned.device, need.device);
    runtime->planned.pinned = MAX(runtime->planned.pinned, need.pinned);
}

Status runtime_reserve(Runtime *runtime) {
    Device *device = runtime->device;
    ArenaSizes need = runtime->planned;
    if (runtime->pinned_block && need.device <= runtime->reserved.device &&
        need.pinned <= runtime->reserved.pinned)
        return OK;
    TRY(stream_finish(runtime->stream));
    release_arenas(runtime);
    runtime->reserved = need;
    Status status = device->allocate(device, MEMORY_DEVICE, need.device, &runtime->device_block);
    if (status == OK)
        status = device->allocate(device, MEMORY_PINNED, need.pinned, &runtime->pinned_block);
    return AT(status,
              "activations do not fit; lower --micro_batch_tokens, the batch or the length");
}

size_t runtime_planned_bytes(const Runtime *runtime) {
    return runtime->planned.device + runtime->planned.pinned + runtime->planned_store_bytes;
}

Arena runtime_device_arena(const Runtime *runtime) {
    return (Arena){.block = runtime->device_block, .size = runtime->reserved.device};
}

Status runtime_pinned_arena(Runtime *runtime, Arena *arena) {
    *arena = (Arena){.block = runtime->pinned_block, .size = runtime->reserved.pinned};
    return stream_wait(runtime->stream, runtime->uploaded);
}

void runtime_upload(Runtime *runtime, void *to, const void *from, size_t bytes) {
    stream_upload(runtime->stream, to, from, bytes);
    runtime->uploaded = stream_mark(runtime->stream);
}
