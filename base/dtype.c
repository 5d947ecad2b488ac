#include "base/dtype.h"

#include <stdint.h>
#include <string.h>

const char *const type_names[] = {"fp32", "bf16", "fp16", NULL};

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint16_t bf16_from(float value) {
    uint32_t bits = bits_of(value);
    if (value != value)
        return 0x7FC0;
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

/* The exponent biases of fp32 and fp16 differ by 112. */
#define REBIAS (112u << 23)

static float f16_value(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7FFF;
    if (magnitude < 0x0400)
        return float_of(sign | bits_of((float)magnitude * 0x1p-24f));
    return float_of(sign | ((magnitude << 13) + (magnitude < 0x7C00 ? REBIAS : 2 * REBIAS)));
}

static uint16_t f16_from(float value) {
    uint32_t sign = bits_of(value) >> 16 & 0x8000, bits = bits_of(value) & 0x7FFFFFFF;
    if (value != value)
        return 0x7E00;
    if (float_of(bits) >= 0x1p16f)
        return sign | 0x7C00;
    if (float_of(bits) < 0x1p-14f) /* subnormal: beside 0.5, a float's last place is 2^-24 */
        return sign | (bits_of(float_of(bits) + 0.5f) - bits_of(0.5f));
    return sign | (bits - REBIAS + 0xFFF + (bits >> 13 & 1)) >> 13;
}

void type_widen(float *to, const void *from, DataType type, size_t count) {
    const uint16_t *halves = from;
    if (type == TYPE_F32)
        memcpy(to, from, count * sizeof *to);
    else if (type == TYPE_BF16)
        for (size_t i = 0; i < count; i++)
            to[i] = float_of((uint32_t)halves[i] << 16);
    else
        for (size_t i = 0; i < count; i++)
            to[i] = f16_value(halves[i]);
}

void type_narrow(void *to, DataType type, const float *from, size_t count) {
    uint16_t *halves = to;
    if (type == TYPE_F32)
        memcpy(to, from, count * sizeof *from);
    else if (type == TYPE_BF16)
        for (size_t i = 0; i < count; i++)
            halves[i] = bf16_from(from[i]);
    else
        for (size_t i = 0; i < count; i++)
            halves[i] = f16_from(from[i]);
}
