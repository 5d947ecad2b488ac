#include "engine/weights/rounding.h"

#include <math.h>
#include <string.h>

#include "base/random.h"

enum { BLOCK = 1024 };

static void round_block(float *values, size_t count, DataType type, uint64_t key, size_t first) {
    uint16_t bits[BLOCK];
    float nearest[BLOCK], other[BLOCK];
    type_narrow(bits, type, values, count);
    type_widen(nearest, bits, type, count);
    for (size_t i = 0; i < count; i++) /* both types are a sign and a magnitude */
        bits[i] += (fabsf(values[i]) > fabsf(nearest[i])) - (fabsf(values[i]) < fabsf(nearest[i]));
    type_widen(other, bits, type, count);
    for (size_t i = 0; i < count; i++) {
        double draw = random_uniform(random_derive(key, first + i));
        bool far = draw * fabsf(other[i] - nearest[i]) < fabsf(values[i] - nearest[i]);
        values[i] = far ? other[i] : nearest[i];
    }
}

void round_stochastically(float *values, size_t count, DataType type, const Tensor *tensor,
                          size_t first) {
    if (type == TYPE_F32)
        return;
    uint64_t key = random_hash(0, tensor->name, strlen(tensor->name));
#pragma omp parallel for schedule(static) if (count > 16 * BLOCK)
    for (size_t at = 0; at < count; at += BLOCK)
        round_block(values + at, MIN(BLOCK, count - at), type, key, first + at);
}
