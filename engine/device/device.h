/* The table through which all arithmetic on tensors goes.
 *
 * The contract is a GPU's, whatever implements it. An op only joins its stream's queue, allocates
 * nothing and reports nothing. Host code never touches device memory: it reads a result by a copy,
 * and then waits for an event. A failure sticks to the stream, and every later wait returns it. */
#pragma once

#include "base/status.h"
#include "engine/device/ops.h"

typedef struct Device Device;

/* A back end's stream starts with this. */
typedef struct {
    const Device *device;
} Stream;

/* A point in one stream's queue. Zero lies before all work. */
typedef uint64_t Event;

typedef enum {
    MEMORY_DEVICE,
    MEMORY_PINNED, /* the host's, for copies that overlap other work */
} MemoryKind;

typedef struct {
#define X(name, Op) void (*name)(Stream *, const Op *); /* NOLINT(bugprone-macro-parentheses) */
    DEVICE_OPS(X)
#undef X
} Ops;

struct Device {
    char description[96];
    Ops ops;
    /* Whether activations have the weights' type; otherwise they are fp32. */
    bool narrow_activations;
    /* Whether the two kinds of memory are one. The store then reads and writes it in place. */
    bool shares_host_memory;

    /* Zeroed, and aligned to a page. */
    Status (*allocate)(Device *device, MemoryKind kind, size_t bytes, void **memory);
    /* Waits for the ops that are queued. Accepts NULL. */
    void (*release)(Device *device, MemoryKind kind, void *memory, size_t bytes);

    Status (*stream_create)(Device *device, Stream **stream);
    void (*stream_destroy)(Stream *stream); /* after finishing its work */
    Event (*stream_mark)(Stream *stream);
    Status (*stream_wait)(Stream *stream, Event event);

    void (*destroy)(Device *device);
};

/* op_matmul(stream, (MatmulOp){...}), and likewise for every op. */
#define X(name, Op)                                                                                \
    static inline void op_##name(Stream *stream, Op op) {                                          \
        stream->device->ops.name(stream, &op);                                                     \
    }
DEVICE_OPS(X)
#undef X

/* The point after everything queued so far. */
static inline Event stream_mark(Stream *stream) {
    return stream->device->stream_mark(stream);
}

MUST_USE static inline Status stream_wait(Stream *stream, Event event) {
    return stream->device->stream_wait(stream, event);
}

MUST_USE static inline Status stream_finish(Stream *stream) {
    return stream_wait(stream, stream_mark(stream));
}

static inline void stream_upload(Stream *stream, void *to, const void *from, size_t bytes) {
    op_copy(stream, (CopyOp){TO_DEVICE, to, from, bytes});
}

/* Copies to the host, and waits for it. */
MUST_USE static inline Status stream_download(Stream *stream, void *to, const void *from,
                                              size_t bytes) {
    op_copy(stream, (CopyOp){TO_HOST, to, from, bytes});
    return stream_finish(stream);
}
