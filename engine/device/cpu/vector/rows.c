/* Ops that move or add up whole rows. Where rows meet in one sum, threads divide the columns, so
 * that the order of the sum is fixed. */
#include "engine/device/cpu/vector/simd.h"

void KERNEL(blend)(Stream *stream UNUSED, const BlendOp *op) {
    float *out = floats(op->out);
    float take = op->factor.data ? op->take * load_weights(op->factor, 0, 1)[0] : op->take;
#pragma omp parallel for schedule(static) if (WORTH_THREADS(op->count))
    for (size_t at = 0; at < op->count; at += LANES) {
        ptrdiff_t left = op->count - at;
        Vec taken = take * load_weights(op->in, at, left);
        store(out + at, left, op->keep ? taken + op->keep * load(out + at, left) : taken);
    }
}

void KERNEL(copy_heads)(Stream *stream UNUSED, const CopyHeadsOp *op) {
#pragma omp parallel for schedule(                                                                 \
    static) if (WORTH_THREADS((size_t)op->tokens * op->count * op->width))
    for (int t = 0; t < op->tokens; t++)
        for (int h = 0; h < op->count; h++) {
            const float *from = floats(op->from.data) + strided_head(op->from, t, h);
            float *to = floats(op->to.data) + strided_head(op->to, t, h);
            if (op->add)
                add_scaled(to, 1, from, op->width);
            else
                memcpy(to, from, op->width * sizeof *to);
        }
}

void KERNEL(column_sum)(Stream *stream UNUSED, const ColumnSumOp *op) {
    int stripe = stripe_width(op->width);
#pragma omp parallel for schedule(static) if (WORTH_THREADS((size_t)op->rows * op->width))
    for (int first = 0; first < op->width; first += stripe) {
        int count = MIN(stripe, op->width - first);
        float sums[WIDEST_STRIPE] = {0};
        for (size_t r = 0; r < (size_t)op->rows; r++)
            add_scaled(sums, 1, floats(op->in) + r * op->width + first, count);
        add_scaled(op->sums + first, 1, sums, count);
    }
}

void KERNEL(gather)(Stream *stream UNUSED, const LookupOp *op) {
#pragma omp parallel for schedule(static) if (WORTH_THREADS((size_t)op->count * op->width))
    for (int i = 0; i < op->count; i++) {
        int row = op->ids[i] - op->first_id;
        if (row < 0 || row >= op->table_rows)
            continue;
        float *out = floats(op->rows) + (size_t)i * op->width;
        for (int c = 0; c < op->width; c += LANES) {
            int left = op->width - c;
            Vec found = load_weights(op->table, (size_t)row * op->width + c, left);
            store(out + c, left, op->add ? found + load(out + c, left) : found);
        }
    }
}

void KERNEL(scatter_add)(Stream *stream UNUSED, const LookupOp *op) {
    int stripe = stripe_width(op->width);
#pragma omp parallel for schedule(static) if (WORTH_THREADS((size_t)op->count * op->width))
    for (int first = 0; first < op->width; first += stripe)
        for (int i = 0; i < op->count; i++) {
            int row = op->ids[i] - op->first_id;
            if (row >= 0 && row < op->table_rows)
                add_scaled(floats(op->table) + (size_t)row * op->width + first, 1,
                           floats(op->rows) + (size_t)i * op->width + first,
                           MIN(stripe, op->width - first));
        }
}
