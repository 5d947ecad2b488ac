/* Matrix products. Large ones go to packed.c or to oneDNN. In decoding, a few rows meet a whole
 * weight matrix, and packing it would cost more than the product: so that case streams the weights
 * once, where they lie. A tile's columns are a third of the matrix apart, since three long streams
 * keep the memory busier than one. */
#include <dnnl.h>
#include <omp.h>
#include <signal.h>

#include "engine/device/cpu/vector/packed.h"
#include "engine/device/cpu/vector/quantized.h"

enum {
    FEW_ROWS = 64,
    /* A tile's sums, its weights and one input fill the 16 registers of AVX2. */
    TILE_ROWS = 4,
    TILE_COLUMNS = 3,
    TURN = 2 * LANES, /* elements of a row for each prefetch */
    PREFETCH_BYTES = 4608,
};

typedef struct {
    Vec sums[TILE_ROWS][TILE_COLUMNS];
} Tile;

INLINE void tile_step(Tile *tile, int rows, const float *a, size_t a_stride, Buf b,
                      const size_t *b_rows, int at, int left) {
    Vec weights[TILE_COLUMNS];
    UNROLL
    for (int c = 0; c < TILE_COLUMNS; c++)
        weights[c] = load_weights(b, b_rows[c] + at, left);
    UNROLL
    for (int r = 0; r < rows; r++) {
        Vec input = load(a + r * a_stride + at, left);
        UNROLL
        for (int c = 0; c < TILE_COLUMNS; c++)
            tile->sums[r][c] += input * weights[c];
    }
}

/* Adds a tile to `out`. Meanwhile it prefetches its share of the weights of a later tile, so that
 * memory is busy throughout. `rows` and `type` are constants after inlining. */
INLINE void add_tile(const MatmulOp *op, int row, int column, int rows, DataType type) {
    const float *a = (const float *)op->a.data + (size_t)row * op->a_stride;
    Buf b = {op->b.data, type};
    int k = op->k, gap = CEIL_DIV(op->n, TILE_COLUMNS);
    size_t b_rows[TILE_COLUMNS]; /* a short tile repeats the last row of b */
    UNROLL
    for (int c = 0; c < TILE_COLUMNS; c++)
        b_rows[c] = (size_t)MIN(column + c * gap, op->n - 1) * k;

    size_t row_tiles = CEIL_DIV(op->m, TILE_ROWS),
           pace = CEIL_DIV(TURN * type_size(type), row_tiles);
    size_t ahead = PREFETCH_BYTES + row / TILE_ROWS * (k * type_size(type) / row_tiles);
    Tile tile = {0};
    int at = 0;
    for (; at + TURN <= k; at += TURN, ahead += pace) {
        UNROLL
        for (int c = 0; c < TILE_COLUMNS; c++)
            __builtin_prefetch((const char *)buf_at(b, b_rows[c]).data + ahead);
#pragma GCC unroll 1 /* or the compiler spills the sums */
        for (int step = at; step < at + TURN; step += LANES)
            tile_step(&tile, rows, a, op->a_stride, b, b_rows, step, LANES);
    }
    for (; at < k; at += LANES)
        tile_step(&tile, rows, a, op->a_stride, b, b_rows, at, k - at);

    float *out = (float *)op->out.data + (size_t)row * op->out_stride + column;
    UNROLL
    for (int r = 0; r < rows; r++) {
        UNROLL
        for (int c = 0; c < TILE_COLUMNS; c++)
            if (column + c * gap < op->n)
                out[(size_t)r * op->out_stride + c * gap] += sum_lanes(tile.sums[r][c]);
    }
}

INLINE void add_columns(const MatmulOp *op, int column, DataType type) {
    int row = 0;
    for (; row + TILE_ROWS <= op->m; row += TILE_ROWS)
        add_tile(op, row, column, TILE_ROWS, type);
    if (op->m - row == 3)
        add_tile(op, row, column, 3, type);
    else if (op->m - row == 2)
        add_tile(op, row, column, 2, type);
    else if (op->m - row == 1)
        add_tile(op, row, column, 1, type);
}

static void add_few_rows(const MatmulOp *op) {
#pragma omp parallel for schedule(static) if (WORTH_THREADS((size_t)op->n * op->k))
    for (int column = 0; column < CEIL_DIV(op->n, TILE_COLUMNS); column++) {
        if (op->b.type == TYPE_F32)
            add_columns(op, column, TYPE_F32);
        else if (op->b.type == TYPE_BF16)
            add_columns(op, column, TYPE_BF16);
        else
            add_columns(op, column, TYPE_F16);
    }
}

/* out = addend + bias */
static void start_out(const MatmulOp *op, bool threaded) {
    if (op->addend.data == op->out.data && !op->bias.data)
        return;
#pragma omp parallel for schedule(static) if (threaded)
    for (int r = 0; r < op->m; r++)
        for (int c = 0; c < op->n; c += LANES) {
            size_t at = (size_t)r * op->out_stride + c;
            int left = op->n - c;
            store(floats(op->out) + at, left,
                  load_optional(op->addend, at, left) + load_optional(op->bias, c, left));
        }
}

/* Before 3.11.2, oneDNN's kernels may point the stack at the start of a block from malloc, and a
 * signal's frame then overwrites the heap below it. So every OpenMP thread blocks all signals but
 * faults, as do the threads that they start. Only the caller's old mask is worth restoring. */
static sigset_t hold_signals(void) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    sigset_t held, old;
    sigfillset(&held);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&held, faults[i]);
    pthread_sigmask(SIG_BLOCK, &held, &old);
#pragma omp parallel
    pthread_sigmask(SIG_BLOCK, &held, NULL);
    return old;
}

static void library_product(CpuStream *stream, const MatmulOp *op, bool add) {
    bool nt = op->form == MATMUL_NT;
    sigset_t mask = hold_signals();
    if (dnnl_sgemm(op->form == MATMUL_TN ? 'T' : 'N', nt ? 'T' : 'N', op->m, op->n, op->k, 1,
                   floats(op->a), op->a_stride, floats(op->b), nt ? op->k : op->n, add,
                   floats(op->out), op->out_stride) != dnnl_success)
        stream->failure = "oneDNN failed in a matrix product, most likely for lack of memory";
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
}

/* Narrower weights go through the workspace, as many rows at a time as fit. */
static void widened_product(CpuStream *stream, const MatmulOp *op, bool add) {
    assert(op->form != MATMUL_TN);
    bool nt = op->form == MATMUL_NT;
    int rows = nt ? op->n : op->k, width = nt ? op->k : op->n;
    int panel_rows = CEIL_DIV(rows, CEIL_DIV(rows, CPU_WORKSPACE_FLOATS / width));
    for (int first = 0; first < rows; first += panel_rows) {
        int count = MIN(panel_rows, rows - first);
        ptrdiff_t size = (ptrdiff_t)count * width;
#pragma omp parallel for schedule(static) if (WORTH_THREADS(size))
        for (ptrdiff_t i = 0; i < size; i += LANES)
            store(stream->workspace + i, size - i,
                  load_matrix(op->b, (size_t)first * width + i, size - i));

        MatmulOp panel = *op;
        panel.b = buf_f32(stream->workspace);
        if (nt) {
            panel.n = count;
            panel.out = buf_at(op->out, first);
        } else {
            panel.k = count;
            panel.a = buf_at(op->a, first);
        }
        library_product(stream, &panel, add || (!nt && first > 0));
    }
}

/* Only where that has been measured. A backward product as narrow as LoRA's would waste a panel. */
static bool beats_library(const MatmulOp *op) {
    return op->n >= (op->form == MATMUL_NT ? 1 : PANEL) && op->k > 0 && LANES == 8 &&
           omp_get_max_threads() <= MOST_PACKING_THREADS;
}

void KERNEL(matmul)(Stream *stream, const MatmulOp *op) {
    if (op->form == MATMUL_NT &&
        (op->use == MATMUL_DECODE || (op->use == MATMUL_BATCH && op->m <= FEW_ROWS))) {
        start_out(op, false);
        (type_is_quantized(op->b.type) ? KERNEL(quantized_rows) : add_few_rows)(op);
        return;
    }
    if (beats_library(op) ||
        (op->use == MATMUL_PREFILL && omp_get_max_threads() <= MOST_PACKING_THREADS)) {
        KERNEL(packed_product)((CpuStream *)stream, op);
        return;
    }
    bool add = op->addend.data || op->bias.data;
    if (add)
        start_out(op, WORTH_THREADS((size_t)op->m * op->n));
    if (op->b.type == TYPE_F32)
        library_product((CpuStream *)stream, op, add);
    else
        widened_product((CpuStream *)stream, op, add);
}
