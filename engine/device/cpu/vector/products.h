/* The kernels among which matmul.c chooses. No size may be 0. */
#pragma once

#include "engine/device/cpu/vector/bf16.h"

/* With `pairs`, the arithmetic is that of bf16.h. */
void KERNEL(packed_product)(CpuStream *stream, const MatmulOp *op, bool pairs);
void KERNEL(streamed_product)(CpuStream *stream, const MatmulOp *op, bool pairs); /* MATMUL_NT */

void KERNEL(amx_product)(CpuStream *stream, const MatmulOp *op); /* where AVX512 */

/* out = addend + bias, for a kernel that only adds to it. */
void KERNEL(start_out)(const MatmulOp *op);

/* The size of the fewest equal parts of `count` that are multiples of `unit` and at most `most`. */
INLINE int part_size(int count, int unit, int most) {
    int units = CEIL_DIV(count, unit);
    return CEIL_DIV(units, CEIL_DIV(units, MAX(most / unit, 1))) * unit;
}
