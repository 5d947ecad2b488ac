/* Helpers of the reference ops. */
#pragma once

#include <math.h>

#include "engine/device/cpu/kernels.h"
#include "engine/device/dropout.h"
#include "engine/device/quantized.h"

/* Element i of an operand of any type; 0 if the operand is absent. */
static inline double element(Buf buf, size_t i) {
    float value = 0;
    if (!buf.data)
        return 0;
    if (type_is_quantized(buf.type))
        return quantized_element(buf, i);
    type_widen(&value, buf_at(buf, i).data, buf.type, 1);
    return value;
}

/* What dropout multiplies an element by. */
static inline double dropout_factor(Dropout dropout, int token, uint32_t part, uint32_t column) {
    if (dropout.rate == 0)
        return 1;
    uint32_t draw = dropout_row(dropout.seeds[token], dropout.site, part);
    DROPOUT_STIR(draw, column);
    return draw >= dropout_threshold(dropout.rate) ? 1 / (1.0 - dropout.rate) : 0;
}

/* A soft cap, where one of 0 is none. */
static inline double capped(double x, double cap) {
    return cap ? cap * tanh(x / cap) : x;
}

/* Its derivative, from its result. */
static inline double cap_slope(double result, double cap) {
    return cap ? 1 - (result / cap) * (result / cap) : 1;
}
