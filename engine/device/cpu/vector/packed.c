/* Large products, in all three forms.
 *
 * A thread takes a block of `b`, and packs it into panels of three vectors' width, widening narrow
 * weights on the way. Then each strip of rows of `a` meets each panel in registers. The bias
 * and the addend join as a tile is stored, so `out` is passed over once for each run of k. The
 * order of an element's sum depends only on k.
 *
 * In the forward form the block stays in the L2 cache, and strips are read where they lie. In the
 * backward forms `a` is the wide one, and may be transposed; in bf16 it must be rounded. So there
 * the blocks are larger, and what stays in the cache is a packed slab of strips. */
#include <omp.h>

#include "engine/device/cpu/vector/products.h"
#include "engine/device/cpu/vector/quantized.h"

enum {
    /* A tile's sums, a panel's row and one input fill the registers. */
    STRIP = REGISTERS / 4,
    PANEL_VECTORS = 3,
    PANEL = PANEL_VECTORS * LANES,
    LINE = CACHE_LINE / sizeof(float),
    LONGEST_RUN = LANES == 16 ? 304 : 608, /* in steps; whole lines */
    BLOCK_FLOATS = 64 << 10,
    LARGE_BLOCK_FLOATS = 256 << 10,
    SLAB = LANES == 16 ? 192 : 96,
    GROUP = STRIP > LANES ? STRIP : LANES, /* rows of a transposed slab: whole strips and vectors */
    SLAB_PITCH = LONGEST_RUN + LINE,
};

_Static_assert(LARGE_BLOCK_FLOATS + SLAB * SLAB_PITCH <= CPU_THREAD_FLOATS, "a thread has room");

/* The part of the product that one packed block serves. */
typedef struct {
    const MatmulOp *op;
    int first_column, columns;
    int first_k, depth;
    bool pairs;
    int steps;     /* the depth, in floats or in pairs */
    float *panels; /* [columns / PANEL, steps, PANEL] */
} Block;

/* From b[n, k]. Beyond the last column, it repeats that. */
INLINE void pack_transposed(Block block, DataType type, bool pairs) {
    Buf b = {block.op->b.data, type};
    size_t k = block.op->k;
    for (int c = 0; c < block.columns; c += LANES) {
        float *to = block.panels + c / PANEL * PANEL * block.steps + c % PANEL;
        size_t rows[LANES];
        UNROLL
        for (int i = 0; i < LANES; i++)
            rows[i] = (block.first_column + MIN(c + i, block.columns - 1)) * k + block.first_k;
        for (int step = 0; step < block.steps; step += LANES) {
            int p = step << pairs, left = block.depth - p;
            Vec square[LANES];
            UNROLL
            for (int i = 0; i < LANES; i++) {
                __builtin_prefetch(matrix_at(b, rows[i] + LANES * k + p).data, 0, 2);
                square[i] =
                    pairs ? load_as_pairs(b, rows[i] + p, left) : load_matrix(b, rows[i] + p, left);
            }
            transpose(square);
            UNROLL
            for (int i = 0; i < LANES; i++)
                if (step + i < block.steps)
                    store(to + (step + i) * PANEL, LANES, square[i]);
        }
    }
}

/* Part of a row of a matrix [k, stride], perhaps paired with the next if that is within `depth`.
 * Meanwhile it prefetches a later one. */
INLINE Vec load_step(Buf matrix, size_t at, size_t stride, int left, int depth, bool pairs) {
    enum { ROWS_AHEAD = 12 };
    for (int i = 0; i <= pairs; i++)
        __builtin_prefetch(matrix_at(matrix, at + (ROWS_AHEAD + i) * stride).data);
    Vec row = load_matrix(matrix, at, left);
    return pairs ? pair_up(row, depth > 1 ? load_matrix(matrix, at + stride, left) : splat(0))
                 : row;
}

/* From b[k, n]. */
INLINE void pack_straight(Block block, DataType type, bool pairs) {
    Buf b = {block.op->b.data, type};
    size_t n = block.op->n;
    for (int step = 0; step < block.steps; step++) {
        int p = step << pairs;
        size_t row = (block.first_k + p) * n + block.first_column;
        for (int c = 0; c < block.columns; c += PANEL) {
            float *to = block.panels + c * block.steps + step * PANEL;
            UNROLL
            for (int at = 0; at < PANEL; at += LANES)
                if (c + at < block.columns)
                    store(to + at, LANES,
                          load_step(b, row + c + at, n, block.columns - c - at, block.depth - p,
                                    pairs));
        }
    }
}

INLINE void pack_as(const Block *block, DataType type, bool pairs) {
    if (block->op->form == MATMUL_NT)
        pack_transposed(*block, type, pairs);
    else
        pack_straight(*block, type, pairs);
}

static void pack_panels(const Block *block) {
    DataType type = block->op->b.type;
    if (AVX512 && block->pairs && type == TYPE_F32)
        pack_straight(*block, TYPE_F32, true);
    else if (AVX512 && block->pairs)
        pack_as(block, TYPE_BF16, true);
    else
        FOR_MATRIX_TYPE(type, pack_as(block, TYPE, false));
}

/* Rows of `a` from `row` on, within a block's run of k. */
typedef struct {
    const float *data;
    size_t row_stride, k_stride;
    int row, rows;
} Strip;

/* The last three are constants after inlining. A strip that is shorter repeats its last row. */
INLINE void multiply_tile(const Block *block, Strip a, int column, int rows, int vectors,
                          bool pairs) {
    const MatmulOp *op = block->op;
    const float *panel = block->panels + column / PANEL * PANEL * block->steps + column % PANEL;
    size_t stride = op->out_stride, at = a.row * stride + block->first_column + column;
    const float *addend = block->first_k > 0 ? op->out.data : op->addend.data, *inputs[STRIP];
    float *out = (float *)op->out.data + at;
    Vec sums[STRIP][PANEL_VECTORS] = {0};
    UNROLL
    for (int r = 0; r < rows; r++) {
        inputs[r] = a.data + MIN(r, a.rows - 1) * a.row_stride;
        UNROLL
        for (int c = vectors * LANES - 1; c >= 0; c -= LINE)
            __builtin_prefetch(out + r * stride + c, 1);
    }

#pragma GCC unroll 4
    for (size_t p = 0, i = 0; p < (size_t)block->steps; p++, i += a.k_stride) {
        Vec weights[PANEL_VECTORS];
        UNROLL
        for (int v = 0; v < vectors; v++)
            weights[v] = load(panel + p * PANEL + v * LANES, LANES);
        UNROLL
        for (int r = 0; r < rows; r++) {
            Vec input = splat(inputs[r][i]);
            UNROLL
            for (int v = 0; v < vectors; v++)
                sums[r][v] = multiply_add(sums[r][v], input, weights[v], pairs);
        }
    }

    UNROLL
    for (int v = 0; v < vectors; v++) {
        int left = block->columns - column - v * LANES;
        Vec bias = block->first_k > 0
                       ? splat(0)
                       : load_optional(op->bias, block->first_column + column + v * LANES, left);
        UNROLL
        for (int r = 0; r < rows; r++) {
            size_t offset = r * stride + v * LANES;
            Vec sum = sums[r][v] + bias;
            if (r < a.rows)
                store(out + offset, left, addend ? sum + load(addend + at + offset, left) : sum);
        }
    }
}

INLINE void multiply_panel_as(const Block *block, Strip a, int column, bool pairs) {
    if (block->columns - column <= PANEL - LANES)
        for (; column < block->columns; column += LANES)
            multiply_tile(block, a, column, STRIP, 1, pairs);
    else if (a.rows <= STRIP / 2)
        multiply_tile(block, a, column, STRIP / 2, PANEL_VECTORS, pairs);
    else
        multiply_tile(block, a, column, STRIP, PANEL_VECTORS, pairs);
}

static void multiply_panel(const Block *block, Strip a, int column) {
    if (AVX512 && block->pairs)
        multiply_panel_as(block, a, column, true);
    else
        multiply_panel_as(block, a, column, false);
}

/* Meanwhile it prefetches the next strip, a part with each panel. */
static void multiply_in_place(const Block *block, int row, int end) {
    size_t stride = block->op->a_stride;
    int pace = CEIL_DIV(block->depth, CEIL_DIV(block->columns, PANEL));
    for (; row < end; row += STRIP) {
        const float *a = (const float *)block->op->a.data + row * stride + block->first_k;
        for (int column = 0, at = 0; column < block->columns; column += PANEL) {
            for (int until = MIN(block->depth, at + pace); at < until; at += LINE)
                for (int r = STRIP; r < 2 * STRIP; r++)
                    __builtin_prefetch(a + r * stride + at, 0, 2);
            multiply_panel(block, (Strip){a, stride, 1, row, MIN(STRIP, end - row)}, column);
        }
    }
}

static int group_start(int row) {
    return row / GROUP * GROUP * SLAB_PITCH + row % GROUP;
}

/* From a[k, m] to slab[rows / GROUP, SLAB_PITCH, GROUP]. */
static void pack_slab_transposed(float *slab, Block block, int row, int rows) {
    Buf a = buf_f32(block.op->a.data);
    size_t stride = block.op->a_stride;
    for (int step = 0; step < block.steps; step++) {
        int p = step << block.pairs;
        size_t at = (block.first_k + p) * stride + row;
        for (int r = 0; r < rows; r += LANES)
            store(slab + group_start(r) + step * GROUP, LANES,
                  load_step(a, at + r, stride, rows - r, block.depth - p, AVX512 && block.pairs));
    }
}

/* From a[m, k] to slab[rows, SLAB_PITCH]. */
static void pack_slab_straight(float *slab, Block block, int row, int rows) {
    size_t stride = block.op->a_stride;
    const float *a = (const float *)block.op->a.data + row * stride + block.first_k;
    for (int r = 0; r < rows; r++, a += stride, slab += SLAB_PITCH) {
        for (int at = 0; at < block.depth; at += LINE)
            __builtin_prefetch(a + 2 * stride + at, 0, 2);
        if (AVX512 && block.pairs)
            round_row(slab, a, block.depth);
        else
            memcpy(slab, a, block.depth * sizeof *a);
    }
}

static Strip slab_strip(const float *slab, bool transposed, int r) {
    return transposed ? (Strip){slab + group_start(r), .row_stride = 1, .k_stride = GROUP}
                      : (Strip){slab + r * SLAB_PITCH, .row_stride = SLAB_PITCH, .k_stride = 1};
}

static void multiply_by_slabs(const Block *block, int row, int end) {
    float *slab = block->panels + LARGE_BLOCK_FLOATS;
    bool transposed = block->op->form == MATMUL_TN;
    int cached = part_size(block->columns, PANEL, BLOCK_FLOATS / block->steps);
    for (; row < end; row += SLAB) {
        int rows = MIN(SLAB, end - row);
        (transposed ? pack_slab_transposed : pack_slab_straight)(slab, *block, row, rows);
        for (int first = 0; first < block->columns; first += cached)
            for (int r = 0; r < rows; r += STRIP) {
                Strip strip = slab_strip(slab, transposed, r);
                strip.row = row + r, strip.rows = MIN(STRIP, rows - r);
                for (int c = first; c < MIN(block->columns, first + cached); c += PANEL)
                    multiply_panel(block, strip, c);
            }
    }
}

/* A task is a band of rows in a block of columns, and shares nothing with the others. */
typedef struct {
    int blocks, bands;
} Grid;

/* The grid that ends soonest. More bands pack the same weights again, and more blocks read the
 * same rows of `a` again; each costs about as much as so many further rows or columns. */
static Grid divide(int strips, int panels, int fewest_blocks, int threads) {
    enum { PACKING_ROWS = 24, READING_COLUMNS = 16 };
    Grid best = {0};
    double soonest = INFINITY;
    for (int bands = 1; bands <= MIN(threads, strips); bands++) {
        int across = threads / bands;
        int blocks = MIN(panels, CEIL_DIV(fewest_blocks, across) * across);
        int rounds = CEIL_DIV(blocks * bands, threads);
        int rows = CEIL_DIV(strips, bands) * STRIP, columns = CEIL_DIV(panels, blocks) * PANEL;
        double time = (double)rounds * (rows + PACKING_ROWS) * (columns + READING_COLUMNS);
        if (time < soonest)
            soonest = time, best = (Grid){blocks, bands};
    }
    return best;
}

static int share(int count, int index, int parts) {
    return (int)((int64_t)index * count / parts);
}

void KERNEL(packed_product)(CpuStream *stream, const MatmulOp *op, bool pairs) {
    bool by_slabs = pairs || op->form != MATMUL_NT;
    int threads = MIN(omp_get_max_threads(), (int)(stream->workspace_floats / CPU_THREAD_FLOATS));
    if (!WORTH_THREADS((size_t)op->m * op->n * op->k / 16))
        threads = 1;
    int run = part_size(op->k, LINE << pairs, LONGEST_RUN << pairs);
    int strips = CEIL_DIV(op->m, STRIP), panels = CEIL_DIV(op->n, PANEL);
    int fit = (by_slabs ? LARGE_BLOCK_FLOATS : BLOCK_FLOATS) / ((run >> pairs) * PANEL);
    Grid grid = divide(strips, panels, CEIL_DIV(panels, fit), threads);
#pragma omp parallel for schedule(dynamic) if (threads > 1) num_threads(threads)
    for (int task = 0; task < grid.blocks * grid.bands; task++) {
        int i = task % grid.blocks, band = task / grid.blocks;
        int first = share(panels, i, grid.blocks) * PANEL;
        int end = MIN(op->n, share(panels, i + 1, grid.blocks) * PANEL);
        int top = share(strips, band, grid.bands) * STRIP;
        int bottom = MIN(op->m, share(strips, band + 1, grid.bands) * STRIP);
        float *room = stream->workspace + (size_t)omp_get_thread_num() * CPU_THREAD_FLOATS;
        for (int k = 0; k < op->k; k += run) {
            int depth = MIN(run, op->k - k);
            Block block = {op, first, end - first, k, depth, pairs, (depth + pairs) >> pairs, room};
            pack_panels(&block);
            (by_slabs ? multiply_by_slabs : multiply_in_place)(&block, top, bottom);
        }
    }
}
