/* Forward products that read the weights once, where they lie: in decoding, a few rows meet a whole
 * matrix, and packing it would cost more than the product.
 *
 * A vector runs along k, and a tile is so many dot products. Its columns are far apart, since
 * several long streams keep the memory busier than one. */
#include "engine/device/cpu/vector/products.h"

enum {
    /* A tile's sums, its weights and one input fill the registers. */
    TILE_ROWS = 4,
    TILE_COLUMNS = REGISTERS == 32 ? 6 : 3,
    PREFETCH_BYTES = 13824 / TILE_COLUMNS, /* ahead in each stream */
    RUN_BYTES =
        3072, /* of each column, which the L1 cache keeps from one tile of rows to the next */
    CACHED_BYTES =
        384 << 10, /* of `a`, which the L2 cache keeps from one tile of columns to the next */
};

/* How the operands are read. It is a constant after inlining. */
typedef struct {
    DataType weights;
    bool pairs; /* `a` is then in bf16 too */
} Kind;

/* A run of k in some columns. A short tile repeats the last row of b. */
typedef struct {
    const MatmulOp *op;
    int first_column, gap;
    int first_k, depth;
} Run;

typedef struct {
    const char *inputs[TILE_ROWS], *weights[TILE_COLUMNS];
    Vec sums[TILE_COLUMNS][TILE_ROWS];
} Tile;

INLINE Vec load_operand(const char *from, DataType type, bool pairs, size_t at, int left) {
    Buf row = {(void *)from, type};
    return pairs ? load_as_pairs((Buf){row.data, TYPE_BF16}, at, left)
                 : load_weights(row, at, left);
}

INLINE void tile_step(Tile *tile, int rows, Kind kind, size_t at, int left) {
    Vec weights[TILE_COLUMNS];
    UNROLL
    for (int c = 0; c < TILE_COLUMNS; c++)
        weights[c] = load_operand(tile->weights[c], kind.weights, kind.pairs, at, left);
    UNROLL
    for (int r = 0; r < rows; r++) {
        Vec input = load_operand(tile->inputs[r], TYPE_F32, kind.pairs, at, left);
        UNROLL
        for (int c = 0; c < TILE_COLUMNS; c++)
            tile->sums[c][r] = multiply_add(tile->sums[c][r], input, weights[c], kind.pairs);
    }
}

/* Meanwhile it prefetches its share of a later run's weights, so that memory is busy throughout.
 * `rows` is a constant after inlining. */
INLINE void multiply_tile(Run run, int row, int rows, Kind kind) {
    const MatmulOp *op = run.op;
    Buf a = {op->a.data, kind.pairs ? TYPE_BF16 : TYPE_F32}, b = {op->b.data, kind.weights};
    Tile tile = {0};
    UNROLL
    for (int r = 0; r < rows; r++)
        tile.inputs[r] = buf_at(a, (size_t)(row + r) * op->a_stride + run.first_k).data;
    UNROLL
    for (int c = 0; c < TILE_COLUMNS; c++)
        tile.weights[c] =
            buf_at(b, (size_t)MIN(run.first_column + c * run.gap, op->n - 1) * op->k + run.first_k)
                .data;

    int step = kind.pairs ? 2 * LANES : LANES, size = (int)type_size(b.type),
        turn = CACHE_LINE / size;
    int row_tiles = CEIL_DIV(op->m, TILE_ROWS);
    size_t pace = CEIL_DIV(CACHE_LINE, row_tiles), depth = run.depth, at = 0;
    size_t ahead = PREFETCH_BYTES + row / TILE_ROWS * (run.depth * size / row_tiles);
    for (; at + turn <= depth; ahead += pace) {
        UNROLL
        for (int c = 0; c < TILE_COLUMNS; c++)
            __builtin_prefetch(tile.weights[c] + ahead);
#pragma GCC unroll 1 /* or the compiler spills the sums */
        for (int i = 0; i < turn / step; i++, at += step)
            tile_step(&tile, rows, kind, at, step);
    }
    for (; at < depth; at += step)
        tile_step(&tile, rows, kind, at, (int)(depth - at));

    size_t stride = op->out_stride, first = row * stride + run.first_column;
    float *out = op->out.data;
    const float *addend = run.first_k > 0 ? out : op->addend.data;
    UNROLL
    for (int c = 0; c < TILE_COLUMNS; c++) {
        Quad sums = sum_lanes_of_four(tile.sums[c]);
        if (run.first_column + c * run.gap >= op->n)
            break;
        UNROLL
        for (int r = 0; r < rows; r++) {
            size_t i = first + r * stride + c * run.gap;
            out[i] = addend ? sums[r] + addend[i] : sums[r];
        }
    }
}

INLINE void multiply_columns(const MatmulOp *op, int column, Kind kind) {
    int depth = part_size(op->k, 2 * LANES, RUN_BYTES / type_size(kind.weights));
    for (int k = 0; k < op->k; k += depth) {
        Run run = {op, column, CEIL_DIV(op->n, TILE_COLUMNS), k, MIN(depth, op->k - k)};
        int row = 0;
        for (; row + TILE_ROWS <= op->m; row += TILE_ROWS)
            multiply_tile(run, row, TILE_ROWS, kind);
        if (op->m - row == 3)
            multiply_tile(run, row, 3, kind);
        else if (op->m - row == 2)
            multiply_tile(run, row, 2, kind);
        else if (op->m - row == 1)
            multiply_tile(run, row, 1, kind);
    }
}

static void multiply_rows(const MatmulOp *op, bool pairs) {
#pragma omp parallel for schedule(static) if (WORTH_THREADS((size_t)op->n * op->k))
    for (int column = 0; column < CEIL_DIV(op->n, TILE_COLUMNS); column++) {
        if (AVX512 && pairs)
            multiply_columns(op, column, (Kind){TYPE_BF16, true});
        else if (op->b.type == TYPE_F32)
            multiply_columns(op, column, (Kind){TYPE_F32, false});
        else if (op->b.type == TYPE_BF16)
            multiply_columns(op, column, (Kind){TYPE_BF16, false});
        else
            multiply_columns(op, column, (Kind){TYPE_F16, false});
    }
}

static void round_inputs(MatmulOp *op, float *room) {
    size_t pitch = CEIL_DIV(op->k, 2 * LANES) * LANES;
#pragma omp parallel for schedule(static) if (WORTH_THREADS(op->m * pitch / 4))
    for (size_t r = 0; r < (size_t)op->m; r++)
        round_row(room + r * pitch, floats(op->a) + r * op->a_stride, op->k);
    op->a = (Buf){room, TYPE_BF16};
    op->a_stride = 2 * (int)pitch;
}

void KERNEL(streamed_product)(CpuStream *stream, const MatmulOp *op, bool pairs) {
    Buf addend = op->addend;
    if (op->bias.data) {
        KERNEL(start_out)(op);
        addend = op->out;
    }
    int rows = part_size(op->m, TILE_ROWS, CACHED_BYTES / (pairs ? 2 : 4) / op->k);
    for (size_t row = 0; row < (size_t)op->m; row += rows) {
        MatmulOp part = *op;
        part.m = MIN(rows, op->m - (int)row);
        part.a = buf_at(op->a, row * op->a_stride);
        part.out = buf_at(op->out, row * op->out_stride);
        part.addend = addend.data ? buf_at(addend, row * op->out_stride) : addend;
        if (AVX512 && pairs)
            round_inputs(&part, stream->workspace);
        multiply_rows(&part, pairs);
    }
}
