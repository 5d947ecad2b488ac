/* What the CPU device and its kernels share. On a CPU, activations are always fp32. */
#pragma once

#include "engine/device/device.h"

#define UNUSED __attribute__((unused))

enum {
    CPU_WORKSPACE_FLOATS = 1 << 22,
    CPU_THREAD_FLOATS = 320 << 10, /* in which a thread packs matrices */
};

typedef struct {
    Stream base;
    float *workspace;        /* for one op at a time */
    size_t workspace_floats; /* CPU_WORKSPACE_FLOATS, or more if the threads need that */
    bool has_bf16, has_amx;  /* AVX-512 BF16; AMX for bf16, which comes only with that */
    const char *failure;     /* the first, or NULL */
} CpuStream;

static inline float *floats(Buf buf) {
    assert(buf.type == TYPE_F32);
    return buf.data;
}

/* Replaces the ops that vector/ leaves. */
void install_threaded(Device *device);

/* The plain twin of every op: scalar, on one thread, with sums in double. Never optimised. */
#define X(name, Op) void reference_##name(Stream *stream, const Op *op);
DEVICE_OPS(X)
#undef X
