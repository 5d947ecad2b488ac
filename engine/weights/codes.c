#include "engine/weights/codes.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "engine/device/quantized.h"

enum { WORTH_THREADS = 1 << 14 };

static void round_to(DataType type, float *values, size_t count) {
    uint16_t halves[QUANT_BLOCK];
    for (size_t at = 0; at < count && type != TYPE_F32; at += QUANT_BLOCK) {
        type_narrow(halves, type, values + at, MIN(QUANT_BLOCK, count - at));
        type_widen(values + at, halves, type, MIN(QUANT_BLOCK, count - at));
    }
}

static float largest_magnitude(const float *values, size_t count) {
    float largest = 0;
#pragma omp simd reduction(max : largest)
    for (size_t i = 0; i < count; i++)
        largest = MAX(largest, fabsf(values[i]));
    return largest;
}

/* The nearest code is the number of midpoints below the scaled value. bitsandbytes divides a last
 * short block by its scale, and multiplies any other by the reciprocal. */
static void choose_nf4(Codes codes, const float *values, size_t count) {
    const float *table = nibble_values(TYPE_NF4);
    float scale = largest_magnitude(values, count), divisor = MAX(scale, FLT_MIN);
    float scaled[QUANT_BLOCK] = {0}, reciprocal = 1 / divisor;
    for (size_t i = 0; i < count; i++)
        scaled[i] = count < QUANT_BLOCK ? values[i] / divisor : values[i] * reciprocal;
#pragma omp simd
    for (size_t i = 0; i < count; i++) {
        int code = 0;
#pragma GCC unroll 16
        for (int j = 1; j < NIBBLE_VALUES; j++)
            code += scaled[i] > (table[j - 1] + table[j]) / 2;
        codes.codes[i] = code;
        codes.scales[i] = scale;
    }
}

/* bitsandbytes starts from fp16. */
static void choose_int8(Codes codes, float *values, size_t count) {
    const float rounder = 0x1.8p23f; /* adding it and taking it away leaves the nearest integer */
    round_to(TYPE_F16, values, count);
    float largest = largest_magnitude(values, count);
    float factor = largest > 0 ? 1 / largest * INT8_MAX : 0;
    for (size_t i = 0; i < count; i++) {
        codes.codes[i] = isfinite(largest) ? (int)(values[i] * factor + rounder - rounder) : 0;
        codes.scales[i] = largest / INT8_MAX;
    }
}

void codes_choose(Codes codes, DataType type, float *values, size_t count, size_t width,
                  DataType plain) {
    size_t run = type == TYPE_NF4 ? QUANT_BLOCK : width;
    assert(type == TYPE_NF4 || type == TYPE_INT8);
#pragma omp parallel for schedule(static) if (count > WORTH_THREADS)
    for (size_t at = 0; at < count; at += run) {
        size_t size = MIN(run, count - at);
        round_to(plain, values + at, size);
        if (type == TYPE_NF4)
            choose_nf4(codes_at(codes, at), values + at, size);
        else
            choose_int8(codes_at(codes, at), values + at, size);
    }
}

void codes_widen(float *values, Codes codes, DataType type, size_t count) {
    for (size_t i = 0; i < count; i++)
        values[i] = codes.scales[i] * (type == TYPE_INT8 ? (float)(int8_t)codes.codes[i]
                                                         : nibble_values(type)[codes.codes[i]]);
}

Status codes_round(DataType type, float *values, size_t count, size_t width, DataType plain) {
    float *scales = memory_zeroed(count, sizeof(float) + 1);
    if (!scales)
        return ERR_SYSTEM;
    Codes codes = {(uint8_t *)(scales + count), scales};
    codes_choose(codes, type, values, count, width, plain);
    codes_widen(values, codes, type, count);
    free(scales);
    return OK;
}

static ByteBlock pack_bytes(Codes codes) {
    ByteBlock block = {.scale = codes.scales[0]};
    memcpy(block.codes, codes.codes, QUANT_BLOCK);
    return block;
}

static NibbleBlock pack_nibbles(Codes codes, DataType type) {
    NibbleBlock block = {0};
    uint32_t first, last;
    memcpy(&first, &codes.scales[0], sizeof first);
    memcpy(&last, &codes.scales[QUANT_BLOCK - 1], sizeof last);
    block.scale = type == TYPE_NF4 ? first : first >> 16 | last; /* MXFP4's are powers of two */
    for (int nibble = 0; nibble < QUANT_BLOCK / NIBBLE_WORDS; nibble++)
        for (int word = 0; word < NIBBLE_WORDS; word++)
            block.words[word] |= (uint32_t)codes.codes[nibble * NIBBLE_WORDS + word] << 4 * nibble;
    return block;
}

void blocks_pack(void *blocks, Codes codes, DataType type, size_t count) {
#pragma omp parallel for schedule(static) if (count > WORTH_THREADS)
    for (size_t i = 0; i < count / QUANT_BLOCK; i++)
        if (type == TYPE_INT8)
            ((ByteBlock *)blocks)[i] = pack_bytes(codes_at(codes, i * QUANT_BLOCK));
        else
            ((NibbleBlock *)blocks)[i] = pack_nibbles(codes_at(codes, i * QUANT_BLOCK), type);
}

void blocks_widen(float *values, void *blocks, DataType type, size_t count) {
#pragma omp parallel for schedule(static) if (count > WORTH_THREADS)
    for (size_t i = 0; i < count; i++)
        values[i] = quantized_element((Buf){blocks, type}, i);
}
