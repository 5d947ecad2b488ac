/* Large products, in all three forms.
 *
 * A thread takes a block of `b`, and packs it into panels of three vectors' width, widening 16-bit
 * weights on the way. Then each strip of four rows of `a` meets each panel in registers. The bias
 * and the addend join as a tile is stored, so `out` is passed over once for each run of k. The
 * order of an element's sum depends only on k.
 *
 * In the forward form the block stays in the L2 cache, and strips are read where they lie. In the
 * backward forms `a` is the wide one, and may be transposed. So there the blocks are larger, and
 * what stays in the cache is a packed slab of strips. */
#include <omp.h>

#include "engine/device/cpu/vector/packed.h"
#include "engine/device/cpu/vector/quantized.h"

enum {
    STRIP = 4, /* its 12 sums, a panel's row and one input fill the 16 registers of AVX2 */
    PANEL_VECTORS = PANEL / LANES,
    LINE = 16,         /* floats in a cache line */
    LONGEST_RUN = 600, /* of k */
    BLOCK_FLOATS = 64 << 10,
    LARGE_BLOCK_FLOATS = 256 << 10,
    SLAB = 24 * STRIP,
    SLAB_PITCH = CEIL_DIV(LONGEST_RUN, LINE) * LINE,
    ROOM_FLOATS = LARGE_BLOCK_FLOATS + SLAB * SLAB_PITCH,
};

_Static_assert(MOST_PACKING_THREADS <= CPU_WORKSPACE_FLOATS / ROOM_FLOATS, "each needs its own");

/* The part of the product that one packed block serves. */
typedef struct {
    const MatmulOp *op;
    int first_column, columns;
    int first_k, depth;
    float *panels; /* [columns / PANEL, depth, PANEL] */
} Block;

/* From b[n, k]. Beyond the last column, it repeats that. */
INLINE void pack_transposed(Block block, DataType type) {
    Buf b = {block.op->b.data, type};
    size_t k = block.op->k;
    for (int c = 0; c < CEIL_DIV(block.columns, PANEL) * PANEL; c += LANES) {
        float *to = block.panels + c / PANEL * PANEL * block.depth + c % PANEL;
        size_t rows[LANES];
        UNROLL
        for (int i = 0; i < LANES; i++)
            rows[i] = (block.first_column + MIN(c + i, block.columns - 1)) * k + block.first_k;
        for (int p = 0; p < block.depth; p += LANES) {
            Vec square[LANES];
            UNROLL
            for (int i = 0; i < LANES; i++) {
                __builtin_prefetch(matrix_at(b, rows[i] + LANES * k + p).data, 0, 2);
                square[i] = load_matrix(b, rows[i] + p, block.depth - p);
            }
            transpose(square);
            UNROLL
            for (int i = 0; i < LANES; i++)
                if (p + i < block.depth)
                    store(to + (p + i) * PANEL, LANES, square[i]);
        }
    }
}

/* From b[k, n]. Beyond the last column there are zeros. */
INLINE void pack_straight(Block block, DataType type) {
    enum { ROWS_AHEAD = 8 };
    Buf b = {block.op->b.data, type};
    size_t n = block.op->n;
    for (int p = 0; p < block.depth; p++) {
        size_t row = (block.first_k + p) * n + block.first_column;
        for (int c = 0; c < block.columns; c += PANEL) {
            float *to = block.panels + c * block.depth + p * PANEL;
            UNROLL
            for (int at = 0; at < PANEL; at += LANES) {
                int left = block.columns - c - at;
                __builtin_prefetch(matrix_at(b, row + ROWS_AHEAD * n + c + at).data);
                store(to + at, LANES, left > 0 ? load_matrix(b, row + c + at, left) : splat(0));
            }
        }
    }
}

INLINE void pack_as(const Block *block, DataType type) {
    if (block->op->form == MATMUL_NT)
        pack_transposed(*block, type);
    else
        pack_straight(*block, type);
}

static void pack_panels(const Block *block) {
    FOR_MATRIX_TYPE(block->op->b.type, pack_as(block, TYPE));
}

/* Rows of `a` from `row` on, within a block's run of k. `rows` is a constant after inlining. */
typedef struct {
    const float *data;
    size_t row_stride, k_stride;
    int row, rows;
} Strip;

INLINE void multiply_tile(const Block *block, Strip a, int column) {
    const MatmulOp *op = block->op;
    const float *panel = block->panels + column * block->depth;
    size_t at = (size_t)a.row * op->out_stride + block->first_column + column;
    const float *addend = block->first_k > 0 ? op->out.data : op->addend.data;
    float *out = (float *)op->out.data + at;
    Vec sums[STRIP][PANEL_VECTORS] = {0};
    UNROLL
    for (int r = 0; r < a.rows; r++) {
        __builtin_prefetch(out + (size_t)r * op->out_stride + LANES - 1, 1);
        __builtin_prefetch(out + (size_t)r * op->out_stride + PANEL - 1, 1);
    }

#pragma GCC unroll 4
    for (ptrdiff_t p = 0; p < block->depth; p++) {
        Vec weights[PANEL_VECTORS];
        UNROLL
        for (int v = 0; v < PANEL_VECTORS; v++)
            weights[v] = load(panel + p * PANEL + v * LANES, LANES);
        UNROLL
        for (int r = 0; r < a.rows; r++) {
            float input = a.data[r * a.row_stride + p * a.k_stride];
            UNROLL
            for (int v = 0; v < PANEL_VECTORS; v++)
                sums[r][v] += input * weights[v];
        }
    }

    UNROLL
    for (int v = 0; v < PANEL_VECTORS; v++) {
        int left = block->columns - column - v * LANES;
        if (left <= 0)
            break;
        Vec bias = block->first_k > 0
                       ? splat(0)
                       : load_optional(op->bias, block->first_column + column + v * LANES, left);
        UNROLL
        for (int r = 0; r < a.rows; r++) {
            size_t offset = (size_t)r * op->out_stride + v * LANES;
            Vec sum = sums[r][v] + bias;
            store(out + offset, left, addend ? sum + load(addend + at + offset, left) : sum);
        }
    }
}

/* Meanwhile it prefetches the next strip, a part with each tile. */
INLINE void multiply_strip(const Block *block, int row, int rows) {
    size_t stride = block->op->a_stride;
    const float *a = (const float *)block->op->a.data + row * stride + block->first_k;
    int pace = CEIL_DIV(block->depth, CEIL_DIV(block->columns, PANEL));
    for (int column = 0, at = 0; column < block->columns; column += PANEL) {
        for (int end = MIN(block->depth, at + pace); at < end; at += LINE)
            for (int r = rows; r < 2 * rows; r++)
                __builtin_prefetch(a + r * stride + at, 0, 2);
        multiply_tile(block, (Strip){a, stride, 1, row, rows}, column);
    }
}

static void multiply_in_place(const Block *block, int row, int end) {
    for (; row + STRIP <= end; row += STRIP)
        multiply_strip(block, row, STRIP);
    for (; row < end; row++)
        multiply_strip(block, row, 1);
}

/* From a[k, m] to slab[rows / STRIP, SLAB_PITCH, STRIP]. */
static void pack_slab_transposed(float *slab, Block block, int row, int rows) {
    enum { ROWS_AHEAD = 12 };
    size_t stride = block.op->a_stride;
    const float *a = (const float *)block.op->a.data + block.first_k * stride + row;
    int whole = rows - rows % STRIP;
    for (int p = 0; p < block.depth; p++, a += stride, slab += STRIP) {
        for (int r = 0; r < rows; r += LINE)
            __builtin_prefetch(a + ROWS_AHEAD * stride + r + LINE - 1);
        for (int r = 0; r < whole; r += STRIP)
            memcpy(slab + r * SLAB_PITCH, a + r, STRIP * sizeof *a);
        for (int r = whole; r < rows; r++)
            slab[whole * SLAB_PITCH + r - whole] = a[r];
    }
}

/* From a[m, k] to slab[rows, SLAB_PITCH]. */
static void pack_slab_straight(float *slab, Block block, int row, int rows) {
    size_t stride = block.op->a_stride;
    const float *a = (const float *)block.op->a.data + row * stride + block.first_k;
    for (int r = 0; r < rows; r++)
        memcpy(slab + r * SLAB_PITCH, a + r * stride, block.depth * sizeof *a);
}

/* `slab` is all its rows, with the strides that hold within a strip. */
INLINE void multiply_slab(const Block *block, Strip slab) {
    int whole = slab.rows - slab.rows % STRIP;
    for (int column = 0; column < block->columns; column += PANEL) {
        Strip strip = {slab.data, slab.row_stride, slab.k_stride, slab.row, STRIP};
        for (; strip.row < slab.row + whole; strip.row += STRIP, strip.data += STRIP * SLAB_PITCH)
            multiply_tile(block, strip, column);
        for (strip.rows = 1; strip.row < slab.row + slab.rows; strip.row++) {
            multiply_tile(block, strip, column);
            strip.data += slab.row_stride;
        }
    }
}

static void multiply_by_slabs(const Block *block, int row, int end) {
    float *slab = block->panels + LARGE_BLOCK_FLOATS;
    for (; row < end; row += SLAB) {
        int rows = MIN(SLAB, end - row);
        if (block->op->form == MATMUL_TN) {
            pack_slab_transposed(slab, *block, row, rows);
            multiply_slab(block, (Strip){slab, 1, STRIP, row, rows});
        } else {
            pack_slab_straight(slab, *block, row, rows);
            multiply_slab(block, (Strip){slab, SLAB_PITCH, 1, row, rows});
        }
    }
}

/* Threads divide the columns; and if those are too few, as in LoRA, or if `a` is packed, the rows.
 */
void KERNEL(packed_product)(CpuStream *stream, const MatmulOp *op) {
    bool by_slabs = op->form != MATMUL_NT;
    int threads = WORTH_THREADS((size_t)op->m * op->n * op->k / 16) ? omp_get_max_threads() : 1;
    int run = CEIL_DIV(op->k, CEIL_DIV(op->k, LONGEST_RUN)), panels = CEIL_DIV(op->n, PANEL);
    if (type_is_quantized(op->b.type))
        run = CEIL_DIV(run, LANES) * LANES;
    int blocks = CEIL_DIV(panels, (by_slabs ? LARGE_BLOCK_FLOATS : BLOCK_FLOATS) / (run * PANEL));
    if (!by_slabs || op->m < threads * SLAB)
        blocks = MIN(panels, CEIL_DIV(blocks, threads) * threads);
    int bands = blocks % threads ? threads : 1, band = CEIL_DIV(op->m, bands * STRIP) * STRIP;
#pragma omp parallel for schedule(dynamic) if (threads > 1)
    for (int task = 0; task < blocks * bands; task++) {
        int i = task % blocks, top = MIN(op->m, task / blocks * band);
        float *room = stream->workspace + (size_t)omp_get_thread_num() * ROOM_FLOATS;
        int first = (int)((int64_t)i * panels / blocks) * PANEL;
        int end = MIN(op->n, (int)((int64_t)(i + 1) * panels / blocks) * PANEL);
        for (int k = 0; k < op->k; k += run) {
            Block block = {op, first, end - first, k, MIN(run, op->k - k), room};
            pack_panels(&block);
            (by_slabs ? multiply_by_slabs : multiply_in_place)(&block, top, MIN(op->m, top + band));
        }
    }
}
