/* Vectors of LANES floats, in the compiler's own vector extension.
 *
 * This folder is compiled once for each instruction set. The build defines LANES, and VARIANT,
 * which KERNEL() appends to each name. A loop steps by LANES and passes load() and store() the
 * number of elements left, so its last, partial vector takes the same path as the others. */
#pragma once

#include <math.h>
#include <omp.h>
#include <string.h>

#include "engine/device/cpu/kernels.h"
#include "engine/device/dropout.h"

#if LANES == 16 && defined(__AVX512F__)
#define AVX512 1
#include <immintrin.h>
#else
#define AVX512 0
#endif

#if LANES == 16 || defined(__aarch64__)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif

enum { CACHE_LINE = 64 }; /* bytes */

#define JOIN_(name, variant) name##_##variant
#define JOIN(name, variant) JOIN_(name, variant)
#define KERNEL(name) JOIN(name, VARIANT)

#define X(name, Op) void KERNEL(name)(Stream * stream, const Op *op);
ARITHMETIC_OPS(X)
#undef X
Peaks KERNEL(measure_peaks)(void *memory, size_t bytes);
void KERNEL(install)(Device *device);

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

/* Whether a loop over this many elements repays waking the other threads. */
#define WORTH_THREADS(elements) ((elements) >= 1 << 14)

/* Where rows meet in one sum, threads divide the columns, into stripes of at most WIDEST_STRIPE. */
enum { WIDEST_STRIPE = 128 };

static inline int stripe_width(int columns) {
    int threads = omp_get_max_threads(), line = CACHE_LINE / sizeof(float);
    return CEIL_DIV(columns, CEIL_DIV(columns, WIDEST_STRIPE * threads) * threads * line) * line;
}

typedef float Vec __attribute__((vector_size(4 * LANES)));
typedef int32_t Mask __attribute__((vector_size(4 * LANES))); /* what a comparison gives */
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));
typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));
typedef float Quad __attribute__((vector_size(16)));

INLINE Vec splat(float value) {
    return value - (Vec){0};
}

/* 0, 1, 2, ... */
INLINE Mask lane_index(void) {
    Mask index = {0};
    UNROLL
    for (int i = 0; i < LANES; i++)
        index[i] = i;
    return index;
}

INLINE Vec choose(Mask condition, Vec yes, Vec no) {
    return (Vec)((condition & (Mask)yes) | (~condition & (Mask)no));
}

INLINE Bits choose_bits(Mask condition, Bits yes, Bits no) {
    return (Bits)choose(condition, (Vec)yes, (Vec)no);
}

/* The first `left` lanes of `vector`, and `rest` in the others. */
INLINE Vec keep_first(Vec vector, ptrdiff_t left, float rest) {
    return left >= LANES ? vector : choose(lane_index() < (int32_t)left, vector, splat(rest));
}

/* Reads min(left, LANES) elements, and sets the other lanes to zero. */
INLINE Vec load(const float *from, ptrdiff_t left) {
    if (__builtin_expect(left >= LANES, 1)) {
        Vec whole;
        memcpy(&whole, from, sizeof whole);
        return whole;
    }
#if AVX512
    return _mm512_maskz_loadu_ps((1u << left) - 1, from);
#else
    Vec part = {0};
    memcpy(&part, from, left * sizeof *from);
    return part;
#endif
}

INLINE void store(float *to, ptrdiff_t left, Vec vector) {
    if (__builtin_expect(left >= LANES, 1)) {
        memcpy(to, &vector, sizeof vector);
    } else {
#if AVX512
        _mm512_mask_storeu_ps(to, (1u << left) - 1, vector);
#else
        Vec part = vector;
        memcpy(to, &part, left * sizeof *to);
#endif
    }
}

#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else /* GCC has that only from version 12 */
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Mask){__VA_ARGS__})
#endif

/* The indices of a shuffle: f(lane, first) for each lane. */
#define FOR_4(f, i, first) f(i, first), f((i) + 1, first), f((i) + 2, first), f((i) + 3, first)
#define FOR_8(f, i, first) FOR_4(f, i, first), FOR_4(f, (i) + 4, first)
#define FOR_16(f, i, first) FOR_8(f, i, first), FOR_8(f, (i) + 8, first)
#define FOR_LANES(f, first) JOIN(FOR, LANES)(f, 0, first)

/* Lane j of vector i and lane i of vector j change places. */
INLINE void transpose(Vec square[LANES]) {
#if LANES == 8 /* each round is one instruction a vector on AVX2 */
    Vec pairs[8], quads[8];
    UNROLL
    for (int i = 0; i < 8; i += 2) {
        pairs[i] = SHUFFLE(square[i], square[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        pairs[i + 1] = SHUFFLE(square[i], square[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
    }
    UNROLL
    for (int i = 0; i < 4; i++) {
        Vec low = pairs[i / 2 * 4 + i % 2], high = pairs[i / 2 * 4 + i % 2 + 2];
        quads[2 * i] = SHUFFLE(low, high, 0, 1, 8, 9, 4, 5, 12, 13);
        quads[2 * i + 1] = SHUFFLE(low, high, 2, 3, 10, 11, 6, 7, 14, 15);
    }
    UNROLL
    for (int i = 0; i < 4; i++) {
        square[i] = SHUFFLE(quads[i], quads[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        square[i + 4] = SHUFFLE(quads[i], quads[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    }
#elif LANES == 16 /* four perfect shuffles of the two halves */
    UNROLL
    for (int round = 0; round < 4; round++) {
        Vec zipped[16];
        UNROLL
        for (int i = 0; i < 8; i++) {
            zipped[2 * i] = SHUFFLE(square[i], square[i + 8], 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5,
                                    21, 6, 22, 7, 23);
            zipped[2 * i + 1] = SHUFFLE(square[i], square[i + 8], 8, 24, 9, 25, 10, 26, 11, 27, 12,
                                        28, 13, 29, 14, 30, 15, 31);
        }
        UNROLL
        for (int i = 0; i < 16; i++)
            square[i] = zipped[i];
    }
#else
    for (int i = 0; i < LANES; i++)
        for (int j = 0; j < i; j++) {
            float other = square[j][i];
            square[j][i] = square[i][j];
            square[i][j] = other;
        }
#endif
}

/* The 16-bit conversions follow base/dtype.c. */
#define REBIAS (112u << 23)

INLINE Vec widen(Halves halves, DataType type) {
#if AVX512
    if (type == TYPE_F16)
        return _mm512_cvtph_ps((__m256i)halves);
    Bits bits = (Bits)_mm512_cvtepu16_epi32((__m256i)halves);
#else
    Bits bits = {0};
    UNROLL /* compilers make one instruction of this, and three of a vector conversion */
        for (int i = 0; i < LANES; i++) bits[i] = halves[i];
#endif
    if (type == TYPE_BF16)
        return (Vec)(bits << 16);
    Mask magnitude = (Mask)(bits & 0x7FFF);
    Bits normal = ((Bits)magnitude << 13) + REBIAS + ((Bits)(magnitude >= 0x7C00) & REBIAS);
    Vec subnormal = __builtin_convertvector(magnitude, Vec) * 0x1p-24f;
    return (Vec)((bits & 0x8000) << 16 | choose_bits(magnitude < 0x0400, (Bits)subnormal, normal));
}

INLINE Halves narrow(Vec vector, DataType type) {
    Bits bits = (Bits)vector, none = {0};
    Mask is_number = vector <= INFINITY;
    if (type == TYPE_BF16) {
        bits = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
        return __builtin_convertvector(choose_bits(is_number, bits, none + 0x7FC0), Halves);
    }
    Bits sign = bits >> 16 & 0x8000;
    bits &= 0x7FFFFFFF;
    Vec size = (Vec)bits;
    bits = (bits - REBIAS + 0xFFF + (bits >> 13 & 1)) >> 13;
    bits = choose_bits(size < 0x1p-14f, (Bits)(size + 0.5f) - (Bits)splat(0.5f), bits);
    bits = choose_bits(size >= 0x1p16f, none + 0x7C00, bits);
    return __builtin_convertvector(choose_bits(is_number, sign | bits, none + 0x7E00), Halves);
}

/* load() from element `at` of weights of any type. */
INLINE Vec load_weights(Buf weights, size_t at, ptrdiff_t left) {
    if (weights.type == TYPE_F32)
        return load((const float *)weights.data + at, left);
    const uint16_t *from = (const uint16_t *)weights.data + at;
    if (__builtin_expect(left >= LANES, 1)) {
        Halves whole;
        memcpy(&whole, from, sizeof whole);
        return widen(whole, weights.type);
    }
#if AVX512
    Halves part = (Halves)_mm256_maskz_loadu_epi16((1u << left) - 1, from);
#else
    Halves part = {0};
    memcpy(&part, from, left * sizeof *from);
#endif
    return widen(part, weights.type);
}

/* Zero when the operand is absent. */
INLINE Vec load_optional(Buf operand, size_t at, ptrdiff_t left) {
    return operand.data ? load_weights(operand, at, left) : splat(0);
}

INLINE Quad sum_quads(Vec vector) {
    union {
        Vec whole;
        Quad quads[LANES / 4];
    } parts = {vector};
    Quad sum = parts.quads[0];
    UNROLL
    for (int i = 1; i < LANES / 4; i++)
        sum += parts.quads[i];
    return sum;
}

INLINE float sum_lanes(Vec vector) {
    Quad sum = sum_quads(vector);
    sum += (Quad){sum[2], sum[3], sum[2], sum[3]};
    return sum[0] + sum[1];
}

/* In each run of four lanes: two of a's, then two of b's, every other one from `first` on. */
#define ALTERNATE(lane, first) ((lane) / 4 * 4 + (lane) % 2 * 2 + (lane) / 2 % 2 * LANES + (first))

INLINE Vec add_neighbours(Vec a, Vec b) {
    return SHUFFLE(a, b, FOR_LANES(ALTERNATE, 0)) + SHUFFLE(a, b, FOR_LANES(ALTERNATE, 1));
}

/* Each is summed in the same order, whichever its place. */
INLINE Quad sum_lanes_of_four(const Vec vectors[4]) {
    return sum_quads(add_neighbours(add_neighbours(vectors[0], vectors[1]),
                                    add_neighbours(vectors[2], vectors[3])));
}

/* `b` if either is NaN. */
INLINE Vec larger(Vec a, Vec b) {
#if AVX512
    return _mm512_max_ps(a, b);
#else
    return choose(a > b, a, b);
#endif
}

INLINE Vec smaller(Vec a, Vec b) {
#if AVX512
    return _mm512_min_ps(a, b);
#else
    return choose(a < b, a, b);
#endif
}

INLINE float largest_lane(Vec vector) {
    float largest = vector[0];
    for (int i = 1; i < LANES; i++)
        largest = MAX(largest, vector[i]);
    return largest;
}

INLINE Vec square_root(Vec x) {
    float lanes[LANES];
    store(lanes, LANES, x);
#pragma omp simd
    for (int i = 0; i < LANES; i++)
        lanes[i] = sqrtf(lanes[i]);
    return load(lanes, LANES);
}

/* e^x within about one unit in the last place; 0 below -87, held at e^88 above 88, NaN for NaN. */
INLINE Vec exponential(Vec x) {
    const float rounder = 0x1.8p23f; /* adding it leaves the nearest integer in the low bits */
    const float ln2_high = 0x1.62Ep-1f, ln2_low = (float)(M_LN2 - 0x1.62Ep-1);
    x = smaller(splat(88), x);
    Vec shifted = x * (float)M_LOG2E + rounder, n = shifted - rounder;
    Vec r = x - n * ln2_high - n * ln2_low, series = splat(1.0f / 5040);
    const float taylor[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
    UNROLL
    for (size_t i = 0; i < COUNT_OF(taylor); i++)
        series = series * r + taylor[i];
#if AVX512
    return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, splat(-87), _CMP_NLT_UQ), series, n);
#else
    Vec two_to_n = (Vec)(((Bits)shifted + 127) << 23);
    return choose(x < -87.0f, splat(0), series * two_to_n);
#endif
}

INLINE Vec sigmoid(Vec x) {
    return 1 / (1 + exponential(-x));
}

/* Within a few units in the last place: near zero, where the formula cancels, a series stands in.
 */
INLINE Vec hyperbolic_tangent(Vec x) {
    const float taylor[] = {62.0f / 2835, -17.0f / 315, 2.0f / 15, -1.0f / 3, 1};
    Vec square = x * x, series = splat(-1382.0f / 155925);
    UNROLL
    for (size_t i = 0; i < COUNT_OF(taylor); i++)
        series = series * square + taylor[i];
    return choose(square < 0.125f, x * series, 1 - 2 / (exponential(2 * x) + 1));
}

INLINE Vec soft_capped(Vec x, float cap) {
    return cap * hyperbolic_tangent(x * (1 / cap));
}

/* Its derivative, from its result. */
INLINE Vec soft_cap_slope(Vec capped, float cap) {
    Vec tangent = capped * (1 / cap);
    return 1 - tangent * tangent;
}

INLINE float dot(const float *a, const float *b, int count) {
    Vec sum = {0};
    for (int i = 0; i < count; i += LANES)
        sum += load(a + i, count - i) * load(b + i, count - i);
    return sum_lanes(sum);
}

/* to += factor * from */
INLINE void add_scaled(float *to, float factor, const float *from, int count) {
    for (int i = 0; i < count; i += LANES)
        store(to + i, count - i, load(to + i, count - i) + factor * load(from + i, count - i));
}

/* What dropout multiplies by, from each lane's dropout_row() and column. */
INLINE Vec dropout_factors(float rate, Bits rows, Bits columns) {
    DROPOUT_STIR(rows, columns);
    return choose(rows >= dropout_threshold(rate), splat(1 / (1 - rate)), splat(0));
}
