#include "tests/support/lazy_device.h"

#include <sys/mman.h>

#include "engine/device/cpu/cpu.h"
#include "tests/support/support.h"

enum { MAX_BLOCKS = 32, MAX_STREAMS = 8 };

typedef struct Call Call;
struct Call {
    void (*run)(Stream *inner, const Call *call);
    union {
#define X(name, Op) Op name;
        DEVICE_OPS(X)
#undef X
        struct {
            Stream *leader;
            Event event;
        } follow;
    };
};

typedef struct {
    Stream base;
    Stream *inner;
    Call *queue; /* the calls from `first` up to `queued`; those before `done` have run */
    size_t capacity;
    Event first, done, queued;
    unsigned polls;
} LazyStream;

typedef struct {
    Device base;
    Device *cpu;
    struct {
        void *memory;
        size_t bytes;
    } blocks[MAX_BLOCKS];
    LazyStream streams[MAX_STREAMS];
} LazyDevice;

/* The queue stands for the driver's, so it grows outside the allocator that tests count. */
static void enqueue(Stream *stream, Call call) {
    LazyStream *lazy = (LazyStream *)stream;
    size_t count = lazy->queued++ - lazy->first;
    if (count == lazy->capacity) {
        lazy->capacity = 2 * count + 64;
        Call *grown = realloc(lazy->queue, lazy->capacity * sizeof call);
        if (!grown)
            FAIL_TEST("out of memory");
        lazy->queue = grown;
    }
    lazy->queue[count] = call;
}

#define X(name, Op)                                                                                \
    static void run_##name(Stream *inner, const Call *call) {                                      \
        op_##name(inner, call->name);                                                              \
    }                                                                                              \
    static void queue_##name(Stream *stream, const Op *op) {                                       \
        enqueue(stream, (Call){.run = run_##name, .name = *op});                                   \
    }
DEVICE_OPS(X)
#undef X

static void protect(const LazyDevice *device, int protection) {
    for (int i = 0; i < MAX_BLOCKS; i++)
        if (device->blocks[i].memory)
            assert_int_equal(
                mprotect(device->blocks[i].memory, device->blocks[i].bytes, protection), 0);
}

static Event mark(Stream *stream) {
    return ((LazyStream *)stream)->queued;
}

static void run_until(LazyStream *lazy, Event event) {
    for (; lazy->done < event; lazy->done++) {
        const Call *call = &lazy->queue[lazy->done - lazy->first];
        call->run(lazy->inner, call);
    }
}

static Status wait_for(Stream *stream, Event event) {
    LazyStream *lazy = (LazyStream *)stream;
    if (lazy->done < event) {
        protect((const LazyDevice *)stream->device, PROT_READ | PROT_WRITE);
        run_until(lazy, event);
        protect((const LazyDevice *)stream->device, PROT_NONE);
    }
    if (lazy->done == lazy->queued)
        lazy->first = lazy->done;
    return stream_finish(lazy->inner);
}

static void run_follow(Stream *inner, const Call *call) {
    (void)inner;
    run_until((LazyStream *)call->follow.leader, call->follow.event);
}

static void follow(Stream *stream, Stream *leader, Event event) {
    enqueue(stream, (Call){.run = run_follow, .follow = {leader, event}});
}

/* It gets there on every third look, so that the host's chores interleave with its work. */
static bool reached(Stream *stream, Event event) {
    LazyStream *lazy = (LazyStream *)stream;
    if (lazy->done < event && ++lazy->polls % 3 == 0)
        assert_ok(wait_for(stream, event));
    return lazy->done >= event;
}

static Status stream_create(Device *device, StreamKind kind, Stream **created) {
    LazyDevice *lazy = (LazyDevice *)device;
    LazyStream *stream = lazy->streams;
    while (stream->inner)
        assert_true(++stream < lazy->streams + MAX_STREAMS);
    stream->base.device = device;
    *created = &stream->base;
    return lazy->cpu->stream_create(lazy->cpu, kind, &stream->inner);
}

static void stream_destroy(Stream *stream) {
    LazyStream *lazy = (LazyStream *)stream;
    assert_ok(stream_finish(stream));
    lazy->inner->device->stream_destroy(lazy->inner);
    free(lazy->queue);
    *lazy = (LazyStream){0};
}

static int block_at(const LazyDevice *device, const void *memory) {
    for (int i = 0; i < MAX_BLOCKS; i++)
        if (device->blocks[i].memory == memory)
            return i;
    FAIL_TEST("the lazy device has no such block, or no room for another");
}

static Status allocate(Device *device, MemoryKind kind, size_t bytes, void **memory) {
    LazyDevice *lazy = (LazyDevice *)device;
    TRY(lazy->cpu->allocate(lazy->cpu, kind, bytes, memory));
    if (kind == MEMORY_DEVICE) {
        int block = block_at(lazy, NULL);
        lazy->blocks[block].memory = *memory;
        lazy->blocks[block].bytes = bytes;
        protect(lazy, PROT_NONE);
    }
    return OK;
}

static void release(Device *device, MemoryKind kind, void *memory, size_t bytes) {
    LazyDevice *lazy = (LazyDevice *)device;
    for (int i = 0; i < MAX_STREAMS; i++)
        if (lazy->streams[i].inner)
            assert_ok(stream_finish(&lazy->streams[i].base));
    if (memory && kind == MEMORY_DEVICE)
        lazy->blocks[block_at(lazy, memory)].memory = NULL;
    lazy->cpu->release(lazy->cpu, kind, memory, bytes);
}

static void destroy(Device *device) {
    LazyDevice *lazy = (LazyDevice *)device;
    lazy->cpu->destroy(lazy->cpu);
    free(lazy);
}

Device *lazy_device_create(void) {
    LazyDevice *lazy;
    assert_ok(ALLOC(lazy, 1));
    assert_ok(cpu_device_create(KERNELS_AUTO, &lazy->cpu));
    lazy->base = (Device){.description = "the lazy test device",
                          .remedy = "no flag",
                          .prefills_from_cache = true,
                          .allocate = allocate,
                          .release = release,
                          .stream_create = stream_create,
                          .stream_destroy = stream_destroy,
                          .stream_mark = mark,
                          .stream_wait = wait_for,
                          .stream_reached = reached,
                          .stream_follow = follow,
                          .destroy = destroy};
#define X(name, Op) lazy->base.ops.name = queue_##name;
    DEVICE_OPS(X)
#undef X
    return &lazy->base;
}
