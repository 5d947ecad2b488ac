/* Arithmetic in bf16, with sums in fp32: a lane holds a pair of elements that are neighbours in k.
 *
 * It needs AVX-512 BF16, which CpuStream knows of. Intrinsics would need another build of this
 * folder, so its two instructions are in assembly. The other builds never call these. */
#pragma once

#include "engine/device/cpu/vector/simd.h"

#if AVX512

/* The elements of `first`, then those of `second`. */
INLINE Vec round_to_pairs(Vec first, Vec second) {
    Vec pairs;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs) : "v"(first), "v"(second));
    return pairs;
}

/* Lane i is element i of each. */
INLINE Vec pair_up(Vec low, Vec high) {
    Mask order = lane_index() | (lane_index() + LANES) << 16;
    return (Vec)_mm512_permutexvar_epi16((__m512i)order, (__m512i)round_to_pairs(low, high));
}

/* Up to 2 * LANES elements, of bf16 or fp32, and then zeros. */
INLINE Vec load_as_pairs(Buf from, size_t at, ptrdiff_t left) {
    const void *data = buf_at(from, at).data;
    if (from.type == TYPE_F32)
        return round_to_pairs(load(data, left),
                              left > LANES ? load((const float *)data + LANES, left - LANES)
                                           : splat(0));
    return (Vec)(left >= 2 * LANES ? _mm512_loadu_si512(data)
                                   : _mm512_maskz_loadu_epi16((1u << left) - 1, data));
}

/* sum + a * b, of pairs or of floats. */
INLINE Vec multiply_add(Vec sum, Vec a, Vec b, bool pairs) {
    if (!pairs)
        return sum + a * b;
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

#else

INLINE Vec pair_up(Vec low UNUSED, Vec high UNUSED) {
    __builtin_trap();
}

INLINE Vec load_as_pairs(Buf from UNUSED, size_t at UNUSED, ptrdiff_t left UNUSED) {
    __builtin_trap();
}

INLINE Vec multiply_add(Vec sum, Vec a, Vec b, bool pairs UNUSED) {
    return sum + a * b;
}

#endif

/* A row of floats as pairs, in whole vectors. */
INLINE void round_row(float *pairs, const float *row, int width) {
    for (int at = 0; at < width; at += 2 * LANES)
        store(pairs + at / 2, LANES, load_as_pairs(buf_f32((float *)row), at, width - at));
}
