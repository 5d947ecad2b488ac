/* The tiles of a product of few rows, of which a warp computes one and reads each weight once.
 * Tiles start at multiples of TILE_ROWS and wherever the expert changes. The grid has a block for
 * every row, and those of the other rows leave. */
#pragma once

#include "engine/device/cuda/pack.cuh"

constexpr int TILE_ROWS = 4, TILE_COLUMNS = 4, PRODUCT_WARPS = 4;

struct RowTile {
    int first, rows; /* no rows if this warp has no tile */
    int column, expert;
};

static inline dim3 row_tile_grid(const ExpertProductOp *op) {
    return dim3(op->rows, CEIL_DIV(op->n, PRODUCT_WARPS * TILE_COLUMNS));
}

DEVICE int expert_of(const ExpertProductOp &op, int row) {
    return op.row_experts ? op.row_experts[row] : 0;
}

DEVICE RowTile own_row_tile(const ExpertProductOp &op) {
    int first = blockIdx.x, expert = expert_of(op, first), rows = 1;
    int column = (blockIdx.y * PRODUCT_WARPS + threadIdx.x / WARP) * TILE_COLUMNS;
    if (column >= op.n || (first % TILE_ROWS && expert_of(op, first - 1) == expert))
        return {};
    while ((first + rows) % TILE_ROWS && first + rows < op.rows &&
           expert_of(op, first + rows) == expert)
        rows++;
    return {first, rows, column, expert};
}

/* out = the lanes' sums + bias + addend. The lanes divide the tile's elements. */
DEVICE void store_row_tile(const ExpertProductOp &op, RowTile tile,
                           const float (&sums)[TILE_ROWS][TILE_COLUMNS], Buf addend) {
    int lane = threadIdx.x % WARP, column = tile.column + lane % TILE_COLUMNS;
    float own = 0;
    FOR_UNROLLED(r, TILE_ROWS) {
        if (r >= tile.rows)
            break;
        FOR_UNROLLED(c, TILE_COLUMNS) {
            float sum = warp_reduce(sums[r][c], Add());
            own = lane == r * TILE_COLUMNS + c ? sum : own;
        }
    }
    if (lane / TILE_COLUMNS >= tile.rows || column >= op.n)
        return;
    size_t at = (size_t)(tile.first + lane / TILE_COLUMNS) * op.out_stride + column;
    own += load(op.bias, tile.expert * op.bias_stride + column, 1).at[0];
    store_element(op.out, at, own + load(addend, at, 1).at[0]);
}
