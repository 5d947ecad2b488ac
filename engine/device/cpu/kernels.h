/* What the CPU device and its kernels share. On a CPU, activations are always fp32. */
#pragma once

#include "engine/device/device.h"

#define UNUSED __attribute__((unused))

enum { CPU_WORKSPACE_FLOATS = 1 << 22 };

typedef struct {
    Stream base;
    float *workspace;    /* [CPU_WORKSPACE_FLOATS] for one op at a time */
    const char *failure; /* the first, or NULL */
} CpuStream;

static inline float *floats(Buf buf) {
    assert(buf.type == TYPE_F32);
    return buf.data;
}

/* The plain twin of every op: scalar, on one thread, with sums in double. Never optimised. */
#define X(name, Op) void reference_##name(Stream *stream, const Op *op);
DEVICE_OPS(X)
#undef X
