/* A few rows times a quantized matrix, as in decoding. The blocks are unpacked in registers as they
 * stream past. A tile's columns lie far apart, since several long streams keep the memory busier
 * than one. An element's sum has the same order whatever the number of rows. */
#include "engine/device/cpu/vector/quantized.h"

enum {
    TILE_ROWS = 4,
    TILE_COLUMNS = LANES == 16 ? 4 : 2, /* what the registers hold, with each column's table */
    PREFETCH_BYTES = 2048,
};

/* `rows` and `type` are constants after inlining. */
INLINE void add_tile(const MatmulOp *op, int row, int column, int rows, DataType type) {
    const float *a = (const float *)op->a.data + (size_t)row * op->a_stride;
    int gap = CEIL_DIV(op->n, TILE_COLUMNS);
    char *b_rows[TILE_COLUMNS]; /* a short tile repeats the last row of b */
    UNROLL
    for (int c = 0; c < TILE_COLUMNS; c++)
        b_rows[c] = (char *)op->b.data + MIN(column + c * gap, op->n - 1) * type_bytes(type, op->k);

    Vec sums[TILE_ROWS][TILE_COLUMNS] = {0};
    for (size_t at = 0, end = type_bytes(type, op->k); at < end;
         at += type_bytes(type, QUANT_BLOCK), a += QUANT_BLOCK) {
        UNROLL
        for (int c = 0; c < TILE_COLUMNS; c++)
            __builtin_prefetch(b_rows[c] + at + PREFETCH_BYTES);
#pragma GCC unroll 8
        for (int i = 0; i < QUANT_BLOCK; i += LANES) {
            UNROLL
            for (int c = 0; c < TILE_COLUMNS; c++) {
                Vec weights = unpack((Buf){b_rows[c] + at, type}, i);
                UNROLL
                for (int r = 0; r < rows; r++)
                    sums[r][c] += load(a + (size_t)r * op->a_stride + i, LANES) * weights;
            }
        }
    }

    float *out = (float *)op->out.data + (size_t)row * op->out_stride + column;
    UNROLL
    for (int r = 0; r < rows; r++) {
        UNROLL
        for (int c = 0; c < TILE_COLUMNS; c++)
            if (column + c * gap < op->n)
                out[(size_t)r * op->out_stride + c * gap] += sum_lanes(sums[r][c]);
    }
}

INLINE void add_columns(const MatmulOp *op, int column, DataType type) {
    int row = 0;
    for (; row + TILE_ROWS <= op->m; row += TILE_ROWS)
        add_tile(op, row, column, TILE_ROWS, type);
    if (op->m - row >= 2)
        add_tile(op, row, column, 2, type);
    if (op->m % 2)
        add_tile(op, op->m - 1, column, 1, type);
}

void KERNEL(quantized_rows)(const MatmulOp *op) {
#pragma omp parallel for schedule(static) if (WORTH_THREADS((size_t)op->n * op->k))
    for (int column = 0; column < CEIL_DIV(op->n, TILE_COLUMNS); column++) {
        if (op->b.type == TYPE_NF4)
            add_columns(op, column, TYPE_NF4);
        else if (op->b.type == TYPE_INT8)
            add_columns(op, column, TYPE_INT8);
        else
            add_columns(op, column, TYPE_MXFP4);
    }
}
