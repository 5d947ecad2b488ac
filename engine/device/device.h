/* The table through which all arithmetic on tensors goes.
 *
 * The contract is a GPU's, whatever implements it. An op only joins its stream's queue, allocates
 * nothing and reports nothing. Host code never touches device memory: it reads a result by a copy,
 * and then waits for an event. A failure sticks to the stream, and every later wait returns it. */
#pragma once

#include "base/status.h"
#include "engine/device/ops.h"

typedef struct Device Device;
typedef struct Profile Profile;

/* A back end's stream starts with this. */
typedef struct {
    const Device *device;
} Stream;

typedef enum {
    STREAM_COMPUTE,
    STREAM_COPY, /* for `copy` and `zero` only */
} StreamKind;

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

typedef struct {
    double flops, bytes_a_second;
} Peaks;

/* Ops that went to a slower kernel than this device should need. Their results are right. */
typedef struct {
    uint64_t count;
    char latest[640]; /* its op, shape and cause */
    bool quiet;       /* otherwise the user is told, once for each cause */
} Fallbacks;

struct Device {
    char description[128];
    const char *remedy; /* the flag to try if its kernels fail their check */
    Ops ops;
    /* Whether activations have the weights' type; otherwise they are fp32. */
    bool narrow_activations;
    /* Whether the two kinds of memory are one. The store then reads and writes it in place. */
    bool shares_host_memory;
    /* Whether attention_decode is as fast as `attention` on a prompt, with a lane for each token.
     * A prefill can then go on from what the cache holds. */
    bool prefills_from_cache;
    bool lacks_bf16;
    bool lacks_wide_heads; /* above NARROW_HEAD_WIDTH, at which attention fails the stream */
    bool wants_attention_workspace; /* see AttentionBackwardOp */
    /* Of its own memory, what a run may take. */
    size_t free_bytes;
    /* And the most that has been in use, by the driver's count, which is of all processes. */
    size_t peak_bytes;
    uint8_t identity[16]; /* equal in processes that use the same card */

    Fallbacks fallbacks;

    /* Zeroed. The host's is aligned to a page, and a device's own as an arena's arrays are. */
    Status (*allocate)(Device *device, MemoryKind kind, size_t bytes, void **memory);
    /* Waits for the ops that are queued. Accepts NULL. */
    void (*release)(Device *device, MemoryKind kind, void *memory, size_t bytes);

    Status (*stream_create)(Device *device, StreamKind kind, Stream **stream);
    void (*stream_destroy)(Stream *stream); /* after finishing its work */
    Event (*stream_mark)(Stream *stream);
    Status (*stream_wait)(Stream *stream, Event event);
    bool (*stream_reached)(Stream *stream, Event event); /* true after a failure */
    void (*stream_follow)(Stream *stream, Stream *leader, Event event);

    /* Optional. Ops that are queued between the first two calls do not run; they replace the
     * stream's recording, which each replay queues at the cost of one op. */
    void (*record_begin)(Stream *stream);
    void (*record_end)(Stream *stream);
    void (*replay)(Stream *stream);

    /* Optional. It overwrites the memory, and measures whichever cache or bank holds so much. */
    Peaks (*measure_peaks)(void *memory, size_t bytes);
    Profile *profile; /* NULL unless one watches it */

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

/* Whether waiting would return at once. */
static inline bool stream_reached(Stream *stream, Event event) {
    return stream->device->stream_reached(stream, event);
}

/* What `stream` is given from now on starts after the leader's event. The host does not wait. */
static inline void stream_follow(Stream *stream, Stream *leader, Event event) {
    stream->device->stream_follow(stream, leader, event);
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
