/* What all engines of a run share: the device, its stream, and the memory of a pass. One model runs
 * at a time, so one arena serves them all. */
#pragma once

#include "engine/device/cpu/cpu.h"
#include "engine/device/device.h"

/* Zero means the default. The three sizes decide how sums are grouped, so results depend on them
 * by rounding, and nothing else may choose them. */
typedef struct {
    int threads;
    CpuKernels kernels;
    Device *device; /* borrowed; by default the runtime creates a CPU device */
    int micro_batch_tokens;
    size_t logit_elements; /* the head holds this many logits at once, or one row */
    size_t piece_elements; /* a table is fetched this many weights at a time, or one row */
} RuntimeOptions;

typedef struct {
    size_t device, pinned;
} ArenaSizes;

typedef struct {
    RuntimeOptions options; /* with the defaults filled in */
    Device *device;
    bool owns_device;
    Stream *stream;

    ArenaSizes planned, reserved;
    size_t planned_store_bytes;
    void *device_block, *pinned_block;
    Event uploaded; /* after the last copy out of the pinned block */
} Runtime;

/* Checks the device's kernels against the reference ones first. */
MUST_USE Status runtime_create(RuntimeOptions options, Runtime **runtime);
/* After its engines. Accepts NULL. */
void runtime_destroy(Runtime *runtime);

/* Engines plan when they are created, and reserve when they load. So a run that creates all its
 * engines before it loads one allocates the arenas once. */
void runtime_plan(Runtime *runtime, ArenaSizes need);
MUST_USE Status runtime_reserve(Runtime *runtime);

/* The arenas and all engines' tensors. */
size_t runtime_planned_bytes(const Runtime *runtime);

/* Each call starts afresh, over what the last user left. */
Arena runtime_device_arena(const Runtime *runtime);
/* Waits until the device has read what the last user uploaded. */
MUST_USE Status runtime_pinned_arena(Runtime *runtime, Arena *arena);
/* `from` lies in the pinned arena. */
void runtime_upload(Runtime *runtime, void *to, const void *from, size_t bytes);
