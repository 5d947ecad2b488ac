/* LayerNorm and RMSNorm. */
#include "engine/device/cpu/vector/simd.h"

/* A norm maps x to (x - mean) * scale. */
typedef struct {
    float mean, scale;
} Moments;

static Moments moments(const NormOp *op, const float *x) {
    int width = op->width;
    Vec sum = {0}, squares = {0};
    for (int c = 0; c < width && op->kind == NORM_LAYER; c += LANES)
        sum += load(x + c, width - c);
    float mean = sum_lanes(sum) / width;
    for (int c = 0; c < width; c += LANES) {
        Vec centred = keep_first(load(x + c, width - c) - mean, width - c, 0);
        squares += centred * centred;
    }
    return (Moments){mean, 1 / sqrtf(sum_lanes(squares) / width + op->epsilon)};
}

INLINE Vec load_unit(const float *x, int left, Moments row) {
    return (load(x, left) - row.mean) * row.scale;
}

INLINE Vec load_gain(const NormOp *op, int column) {
    return load_optional(op->gain, column, op->width - column) + norm_gain_offset(op);
}

void KERNEL(norm)(Stream *stream UNUSED, const NormOp *op) {
    int width = op->width;
#pragma omp parallel for schedule(static) if (WORTH_THREADS((size_t)op->rows * width))
    for (int r = 0; r < op->rows; r++) {
        const float *x = floats(op->in) + norm_row(op, r);
        float *out = floats(op->out) + norm_row(op, r);
        Moments row = moments(op, x);
        const float *addend = op->addend.data ? floats(op->addend) + norm_row(op, r) : NULL;
        for (int c = 0; c < width; c += LANES) {
            int left = width - c;
            Vec y =
                load_unit(x + c, left, row) * load_gain(op, c) + load_optional(op->bias, c, left);
            store(out + c, left, addend ? y + load(addend + c, left) : y);
        }
    }
}

static Moments row_backward(const NormBackwardOp *op, size_t r) {
    const NormOp *norm = &op->forward;
    int width = norm->width;
    const float *x = floats(norm->in) + norm_row(norm, r),
                *d_out = floats(op->d_out) + norm_row(norm, r);
    float *d_in = floats(op->d_in) + norm_row(norm, r);
    Moments row = moments(norm, x);
    Vec sum = {0}, along = {0};
    for (int c = 0; c < width; c += LANES) {
        Vec d_unit = load(d_out + c, width - c) * load_gain(norm, c);
        sum += d_unit;
        along += d_unit * load_unit(x + c, width - c, row);
    }
    float d_mean = norm->kind == NORM_LAYER ? sum_lanes(sum) / width : 0;
    float d_along = sum_lanes(along) / width;
    for (int c = 0; c < width; c += LANES) {
        int left = width - c;
        Vec d_unit = load(d_out + c, left) * load_gain(norm, c);
        Vec d_x = (d_unit - d_mean - load_unit(x + c, left, row) * d_along) * row.scale;
        store(d_in + c, left, op->add ? load(d_in + c, left) + d_x : d_x);
    }
    return row;
}

static void stripe_backward(const NormBackwardOp *op, const Moments *rows, int first, int count) {
    float d_gain[WIDEST_STRIPE] = {0}, d_bias[WIDEST_STRIPE] = {0};
    for (size_t r = 0; r < (size_t)op->forward.rows; r++) {
        const float *x = floats(op->forward.in) + norm_row(&op->forward, r) + first;
        const float *d_out = floats(op->d_out) + norm_row(&op->forward, r) + first;
        for (int c = 0; c < count; c += LANES) {
            Vec d = load(d_out + c, count - c), unit = load_unit(x + c, count - c, rows[r]);
            store(d_gain + c, LANES, load(d_gain + c, LANES) + d * unit);
            store(d_bias + c, LANES, load(d_bias + c, LANES) + d);
        }
    }
    add_scaled(op->d_gain + first, 1, d_gain, count);
    if (op->d_bias)
        add_scaled(op->d_bias + first, 1, d_bias, count);
}

void KERNEL(norm_backward)(Stream *stream UNUSED, const NormBackwardOp *op) {
    Moments *rows = (Moments *)op->scratch;
    int summed = op->d_gain ? op->forward.width : 0, stripe = stripe_width(op->forward.width);
#pragma omp parallel if (WORTH_THREADS((size_t)op->forward.rows * op->forward.width))
    {
#pragma omp for schedule(static)
        for (int r = 0; r < op->forward.rows; r++)
            rows[r] = row_backward(op, r);
#pragma omp for schedule(static)
        for (int first = 0; first < summed; first += stripe)
            stripe_backward(op, rows, first, MIN(stripe, summed - first));
    }
}
