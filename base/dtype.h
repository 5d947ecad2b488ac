/* The types in which tensors are stored, and conversion between them on the host. Narrowing rounds
 * to nearest, ties to even, and keeps NaN. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/inline.h"

typedef enum {
    TYPE_F32,
    TYPE_BF16,
    TYPE_F16,
    TYPE_COUNT, /* of those, which are all that the functions here take */
    /* Frozen matrices may be in blocks of these; see engine/device/quantized.h. */
    TYPE_NF4,
    TYPE_INT8,
    TYPE_MXFP4,
} DataType;

KERNEL_INLINE bool type_is_quantized(DataType type) {
    return type > TYPE_COUNT;
}

/* As --dtype spells them; ends with NULL. */
extern const char *const type_names[TYPE_COUNT + 1];

KERNEL_INLINE size_t type_size(DataType type) {
    return type == TYPE_F32 ? 4 : 2;
}

/* `to` and `from` hold `count` elements each, and do not overlap. */
void type_widen(float *to, const void *from, DataType type, size_t count);
void type_narrow(void *to, DataType type, const float *from, size_t count);
