/* Frozen matrices in 4 or 8 bits. Each row is whole blocks of 64 elements. A block holds its own
 * scale, so a matrix is one run of bytes, which the store moves like any other.
 *
 * An element is its code's value times its scale, in fp32. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "engine/device/buf.h"

enum { QUANT_BLOCK = 64, NIBBLE_WORDS = 8, NIBBLE_VALUES = 16 };

/* Element i's code is nibble i / 8 of word i % 8, so one shift of all the words gives the codes of
 * neighbouring elements. */
typedef struct {
    uint32_t scale; /* NF4's is a float. MXFP4 has one in bf16 for each half, the first's below. */
    uint32_t words[NIBBLE_WORDS];
} NibbleBlock;

typedef struct {
    float scale;
    int8_t codes[QUANT_BLOCK];
} ByteBlock;

/* These two take any type. With a quantized one, they round down to a block. */
KERNEL_INLINE size_t type_bytes(DataType type, size_t count) {
    if (!type_is_quantized(type))
        return count * type_size(type);
    return count / QUANT_BLOCK * (type == TYPE_INT8 ? sizeof(ByteBlock) : sizeof(NibbleBlock));
}

KERNEL_INLINE Buf matrix_at(Buf matrix, size_t element) {
    return (Buf){(char *)matrix.data + type_bytes(matrix.type, element), matrix.type};
}

/* NF4's are quantiles of the normal distribution (Dettmers et al., "QLoRA", 2023). MXFP4's are the
 * floats with two bits of exponent and one of mantissa. */
KERNEL_INLINE const float *nibble_values(DataType type) {
    static const float nf4[NIBBLE_VALUES] = {-1.0f,        -0.6961928f,  -0.52507305f,  -0.3949175f,
                                             -0.28444138f, -0.18477343f, -0.091050036f, 0.0f,
                                             0.0795803f,   0.1609302f,   0.2461123f,    0.33791524f,
                                             0.44070983f,  0.562617f,    0.72295684f,   1.0f};
    static const float e2m1[NIBBLE_VALUES] = {0,     0.5f,  1,  1.5f,  2,  3,  4,  6,
                                              -0.0f, -0.5f, -1, -1.5f, -2, -3, -4, -6};
    return type == TYPE_NF4 ? nf4 : e2m1;
}

KERNEL_INLINE unsigned nibble_code(const NibbleBlock *block, unsigned i) {
    return block->words[i % NIBBLE_WORDS] >> (i / NIBBLE_WORDS * 4) & 15;
}

KERNEL_INLINE float nibble_scale(const NibbleBlock *block, DataType type, unsigned i) {
    uint32_t bits = block->scale;
    float scale;
    if (type == TYPE_MXFP4)
        bits = i < QUANT_BLOCK / 2 ? bits << 16 : bits & 0xFFFF0000;
    memcpy(&scale, &bits, sizeof scale);
    return scale;
}

KERNEL_INLINE float quantized_element(Buf matrix, size_t element) {
    const ByteBlock *bytes = (const ByteBlock *)matrix_at(matrix, element).data;
    const NibbleBlock *nibbles = (const NibbleBlock *)matrix_at(matrix, element).data;
    unsigned i = element % QUANT_BLOCK;
    if (matrix.type == TYPE_INT8)
        return bytes->codes[i] * bytes->scale;
    return nibble_values(matrix.type)[nibble_code(nibbles, i)] *
           nibble_scale(nibbles, matrix.type, i);
}
