#pragma once

#include "engine/device/cpu/vector/simd.h"

/* Each thread reads all of `a`, which is cheap only while they are few. */
enum { MOST_PACKING_THREADS = 4 };

/* Columns are computed so many at a time. */
enum { PANEL = 3 * LANES };

/* No size may be 0. */
void KERNEL(packed_product)(CpuStream *stream, const MatmulOp *op);
