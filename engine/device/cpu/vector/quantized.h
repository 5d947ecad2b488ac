/* Vectors from quantized matrices. A look-up among 16 values is one permute of AVX-512, or two and
 * a blend of AVX2, which the vector extension cannot say in every compiler. */
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "engine/device/cpu/vector/simd.h"
#include "engine/device/quantized.h"

/* The values of the codes of elements i to i + LANES, times `scale`. The table is scaled and not
 * the result, so that a block's vectors share that product once this is inlined. */
INLINE Vec look_up(const NibbleBlock *block, unsigned i, const float *values, float scale) {
#if LANES == 16 && defined __AVX512DQ__
    Bits words = (Bits)_mm512_broadcast_i32x8(_mm256_loadu_si256((const __m256i *)block->words));
    Bits codes = words >> (((Bits)lane_index() + i) / NIBBLE_WORDS * 4);
    return _mm512_permutexvar_ps((__m512i)codes, load(values, LANES) * scale);
#elif LANES == 8 && defined __AVX2__
    Bits codes = (Bits)_mm256_loadu_si256((const __m256i *)block->words) >> (i / NIBBLE_WORDS * 4);
    return _mm256_blendv_ps(
        _mm256_permutevar8x32_ps(load(values, LANES) * scale, (__m256i)codes),
        _mm256_permutevar8x32_ps(load(values + LANES, LANES) * scale, (__m256i)codes),
        (Vec)(codes << 28));
#else
    Vec found = {0};
    for (int lane = 0; lane < LANES; lane++)
        found[lane] = values[nibble_code(block, i + lane)];
    return found * scale;
#endif
}

INLINE Vec widen_codes(const int8_t *codes) {
#if LANES == 16 && defined __AVX512DQ__
    Mask wide = (Mask)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)codes));
#elif LANES == 8 && defined __AVX2__
    Mask wide = (Mask)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)codes));
#else
    Mask wide = {0};
    for (int lane = 0; lane < LANES; lane++)
        wide[lane] = (int32_t)codes[lane];
#endif
    return __builtin_convertvector(wide, Vec);
}

/* Elements i to i + LANES of the block at which `block` starts. `i` is a multiple of LANES. */
INLINE Vec unpack(Buf block, unsigned i) {
    const ByteBlock *bytes = block.data;
    if (block.type == TYPE_INT8)
        return widen_codes(bytes->codes + i) * bytes->scale;
    return look_up(block.data, i, nibble_values(block.type),
                   nibble_scale(block.data, block.type, i));
}

/* load_weights() for any type. In a quantized matrix, `at` is a multiple of LANES. */
INLINE Vec load_matrix(Buf matrix, size_t at, ptrdiff_t left) {
    if (!type_is_quantized(matrix.type))
        return load_weights(matrix, at, left);
    return keep_first(unpack(matrix_at(matrix, at), at % QUANT_BLOCK), left, 0);
}

/* Runs the statement with `type` as the constant TYPE. */
#define FOR_MATRIX_TYPE(type, statement)                                                           \
    switch (type) {                                                                                \
        CASE_OF_TYPE(TYPE_F32, statement)                                                          \
        CASE_OF_TYPE(TYPE_BF16, statement)                                                         \
        CASE_OF_TYPE(TYPE_F16, statement)                                                          \
        CASE_OF_TYPE(TYPE_NF4, statement)                                                          \
        CASE_OF_TYPE(TYPE_INT8, statement)                                                         \
        CASE_OF_TYPE(TYPE_MXFP4, statement)                                                        \
    default:                                                                                       \
        assert(!"no type of a matrix");                                                            \
    }
#define CASE_OF_TYPE(constant, statement)                                                          \
    case constant: {                                                                               \
        const DataType TYPE = constant;                                                            \
        statement;                                                                                 \
        break;                                                                                     \
    }

/* Adds a forward product of few rows to `out`. */
void KERNEL(quantized_rows)(const MatmulOp *op);
