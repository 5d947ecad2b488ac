/* Large products in bf16 where the processor has AMX, which oneDNN knows how to use. */
#include <dnnl.h>
#include <signal.h>

#include "engine/device/cpu/vector/products.h"

enum {
    WORKSPACE_HALVES = 2 * CPU_WORKSPACE_FLOATS,
    KEPT_KERNELS = 96, /* each shape has its own, and most batches are of a new length */
};

/* to[rows, width], in bf16 */
static void round_rows(uint16_t *to, const float *from, size_t stride, int rows, int width) {
#pragma omp parallel for schedule(static)
    for (size_t r = 0; r < (size_t)rows; r++)
        for (int c = 0; c < width; c += 2 * LANES) {
            Vec pairs = load_as_pairs(buf_f32((float *)from), r * stride + c, width - c);
            _mm512_mask_storeu_epi16(to + r * width + c, (1ull << MIN(2 * LANES, width - c)) - 1,
                                     (__m512i)pairs);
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

typedef struct {
    void *data;
    dnnl_data_type_t type;
    dnnl_dims_t sizes, strides;
} Matrix;

enum { LEFT, RIGHT, OUT, OPERANDS };

/* What one product needs of the library. Its functions return 0 on success, and destroy NULL. */
typedef struct {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_post_ops_t sum;
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_desc_t description;
    dnnl_primitive_t primitive;
    dnnl_exec_arg_t arguments[OPERANDS];
} Call;

#if DNNL_VERSION_MAJOR < 3

typedef dnnl_memory_desc_t Layout[1];
#define create_layout(layout, ...) dnnl_memory_desc_init_by_strides(*(layout), __VA_ARGS__)
#define destroy_layout(layout) (void)(layout)
#define append_sum(operations) dnnl_post_ops_append_sum(operations, 1)

static dnnl_status_t describe(Call *call, Layout *layouts) {
    dnnl_matmul_desc_t product;
    dnnl_status_t status =
        dnnl_matmul_desc_init(&product, layouts[LEFT], layouts[RIGHT], NULL, layouts[OUT]);
    return status ? status
                  : dnnl_primitive_desc_create(&call->description, &product, call->attributes,
                                               call->engine, NULL);
}

#else

typedef dnnl_memory_desc_t Layout;
#define create_layout dnnl_memory_desc_create_with_strides
#define destroy_layout dnnl_memory_desc_destroy
#define append_sum(operations) dnnl_post_ops_append_sum(operations, 1, 0, dnnl_data_type_undef)

static dnnl_status_t describe(Call *call, Layout *layouts) {
    return dnnl_matmul_primitive_desc_create(&call->description, call->engine, layouts[LEFT],
                                             layouts[RIGHT], NULL, layouts[OUT], call->attributes);
}

#endif

static bool run(Call *call, Layout *layouts, const Matrix *matrices, bool add) {
    if (dnnl_set_primitive_cache_capacity(KEPT_KERNELS) ||
        dnnl_engine_create(&call->engine, dnnl_cpu, 0) ||
        dnnl_stream_create(&call->stream, call->engine, dnnl_stream_default_flags) ||
        dnnl_post_ops_create(&call->sum) || (add && append_sum(call->sum)) ||
        dnnl_primitive_attr_create(&call->attributes) ||
        dnnl_primitive_attr_set_post_ops(call->attributes, call->sum))
        return false;
    for (int i = 0; i < OPERANDS; i++) {
        const Matrix *matrix = &matrices[i];
        if (create_layout(&layouts[i], 2, matrix->sizes, matrix->type, matrix->strides) ||
            dnnl_memory_create(&call->arguments[i].memory, layouts[i], call->engine, matrix->data))
            return false;
    }
    return !(describe(call, layouts) ||
             dnnl_primitive_create(&call->primitive, call->description) ||
             dnnl_primitive_execute(call->primitive, call->stream, OPERANDS, call->arguments) ||
             dnnl_stream_wait(call->stream));
}

/* out = left times right, or += with `add`. */
static void multiply(CpuStream *stream, const Matrix *matrices, bool add) {
    Call call = {
        .arguments = {{.arg = DNNL_ARG_SRC}, {.arg = DNNL_ARG_WEIGHTS}, {.arg = DNNL_ARG_DST}}};
    Layout layouts[OPERANDS] = {0};
    if (!run(&call, layouts, matrices, add))
        stream->failure = "oneDNN failed in a matrix product, most likely for lack of memory";
    for (int i = 0; i < OPERANDS; i++) {
        dnnl_memory_destroy(call.arguments[i].memory);
        destroy_layout(layouts[i]);
    }
    dnnl_primitive_destroy(call.primitive);
    dnnl_primitive_desc_destroy(call.description);
    dnnl_primitive_attr_destroy(call.attributes);
    dnnl_post_ops_destroy(call.sum);
    dnnl_stream_destroy(call.stream);
    dnnl_engine_destroy(call.engine);
}

static Matrix out_rows(const MatmulOp *op, size_t row, int rows) {
    return (Matrix){
        floats(op->out) + row * op->out_stride, dnnl_f32, {rows, op->n}, {op->out_stride, 1}};
}

/* `a` goes through the workspace, as many rows at a time as fit. */
static void multiply_by_weights(CpuStream *stream, const MatmulOp *op, bool add) {
    uint16_t *a = (uint16_t *)stream->workspace;
    bool nt = op->form == MATMUL_NT;
    int part = part_size(op->m, 1, WORKSPACE_HALVES / op->k);
    for (int row = 0; row < op->m; row += part) {
        int rows = MIN(part, op->m - row);
        round_rows(a, floats(op->a) + (size_t)row * op->a_stride, op->a_stride, rows, op->k);
        multiply(
            stream,
            (Matrix[]){{a, dnnl_bf16, {rows, op->k}, {op->k, 1}},
                       {op->b.data, dnnl_bf16, {op->k, op->n}, {nt ? 1 : op->n, nt ? op->k : 1}},
                       out_rows(op, row, rows)},
            add);
    }
}

/* Each operand has half of the workspace. */
static void multiply_transposed(CpuStream *stream, const MatmulOp *op, bool add) {
    enum { HALF = WORKSPACE_HALVES / 2 };
    uint16_t *a = (uint16_t *)stream->workspace, *b = a + HALF;
    int run_size = part_size(op->k, 1, HALF / op->n), part = part_size(op->m, 1, HALF / run_size);
    for (size_t k = 0; k < (size_t)op->k; k += run_size) {
        int depth = MIN(run_size, op->k - (int)k);
        round_rows(b, floats(op->b) + k * op->n, op->n, depth, op->n);
        for (int row = 0; row < op->m; row += part) {
            int rows = MIN(part, op->m - row);
            round_rows(a, floats(op->a) + k * op->a_stride + row, op->a_stride, depth, rows);
            multiply(stream,
                     (Matrix[]){{a, dnnl_bf16, {rows, depth}, {1, rows}},
                                {b, dnnl_bf16, {depth, op->n}, {op->n, 1}},
                                out_rows(op, row, rows)},
                     add || k > 0);
        }
    }
}

void KERNEL(amx_product)(CpuStream *stream, const MatmulOp *op) {
    bool add = op->addend.data || op->bias.data;
    if (add)
        KERNEL(start_out)(op);
    sigset_t mask = hold_signals();
    (op->form == MATMUL_TN ? multiply_transposed : multiply_by_weights)(stream, op, add);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
}
