/* The gradient norm and AdamW. Each runs at the speed of memory. */
#include "engine/device/cpu/vector/simd.h"

enum {
    SHARES = 256, /* of a sum; fixed, so that the thread count cannot change it */
    BLOCK = 1024, /* squares summed in fp32 before the sum moves to a double */
};

void KERNEL(sum_squares)(Stream *stream UNUSED, const SumSquaresOp *op) {
    size_t share_size = CEIL_DIV(op->count, (size_t)SHARES * BLOCK) * BLOCK;
    double sums[SHARES] = {0};
#pragma omp parallel for schedule(static) if (WORTH_THREADS(op->count))
    for (int share = 0; share < SHARES; share++) {
        size_t end = MIN(op->count, (share + 1) * share_size);
        for (size_t at = share * share_size; at < end; at += BLOCK)
            sums[share] += dot(op->values + at, op->values + at, (int)MIN(BLOCK, end - at));
    }
    for (int share = 0; share < SHARES; share++)
        *op->total += sums[share];
}

void KERNEL(adam)(Stream *stream UNUSED, const AdamOp *shared) {
    const AdamOp op = *shared; /* a copy, which the stores below cannot alias */
    const AdamStep s = op.step;
#pragma omp parallel for schedule(static) firstprivate(op, s) if (WORTH_THREADS(op.count))
    for (size_t i = 0; i < op.count; i += LANES) {
        ptrdiff_t left = (ptrdiff_t)(op.count - i);
        Vec g = load(op.gradients + i, left) * s.gradient_scale;
        Vec first = load(op.first + i, left) * s.beta1 + (1 - s.beta1) * g;
        Vec second = load(op.second + i, left) * s.beta2 + (1 - s.beta2) * g * g;
        Vec master = load(op.masters + i, left) * s.keep -
                     s.step * first / (square_root(second) * s.second_scale + s.epsilon);
        store(op.gradients + i, left, splat(0));
        store(op.first + i, left, first);
        store(op.second + i, left, second);
        store(op.masters + i, left, master);
        if (op.weights.data) {
            Halves halves = narrow(master, op.weights.type);
            uint16_t *weights = (uint16_t *)op.weights.data + i;
            if (left >= LANES)
                memcpy(weights, &halves, sizeof halves);
            else
                memcpy(weights, &halves, left * sizeof *weights);
        }
    }
}
