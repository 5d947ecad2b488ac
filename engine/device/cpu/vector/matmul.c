/* Chooses the kernel for a matrix product. In generation the choice never depends on the number of
 * rows, and neither does a row's result within the kernels that are chosen there. */
#include "engine/device/cpu/vector/products.h"
#include "engine/device/cpu/vector/quantized.h"

enum {
    FEW_ROWS = 32,       /* up to which packing the weights costs more than it saves */
    NARROWEST_BF16 = 128 /* of n and k: LoRA's factors, routers and score heads stay in fp32 */
};

/* Multiplications that repay oneDNN's compiling a kernel for a new shape. */
#define WORTH_COMPILING 6e7

void KERNEL(start_out)(const MatmulOp *op) {
    if (op->addend.data == op->out.data && !op->bias.data)
        return;
#pragma omp parallel for schedule(static) if (WORTH_THREADS((size_t)op->m * op->n / 4))
    for (int r = 0; r < op->m; r++)
        for (int c = 0; c < op->n; c += LANES) {
            size_t at = (size_t)r * op->out_stride + c;
            int left = op->n - c;
            store(floats(op->out) + at, left,
                  load_optional(op->addend, at, left) + load_optional(op->bias, c, left));
        }
}

static bool runs_in_bf16(const CpuStream *stream, const MatmulOp *op) {
    return AVX512 && stream->has_bf16 && op->allows_bf16 &&
           MIN(op->n, op->form == MATMUL_TN ? op->m : op->k) >= NARROWEST_BF16 &&
           op->b.type == (op->form == MATMUL_TN ? TYPE_F32 : TYPE_BF16);
}

void KERNEL(matmul)(Stream *base, const MatmulOp *op) {
    CpuStream *stream = (CpuStream *)base;
    if (op->m == 0 || op->n == 0 || op->k == 0) {
        KERNEL(start_out)(op);
        return;
    }
    bool pairs = runs_in_bf16(stream, op), in_batch = op->use == MATMUL_BATCH;
    bool streams =
        op->form == MATMUL_NT && (op->use == MATMUL_DECODE || (in_batch && op->m <= FEW_ROWS));
    if (AVX512 && pairs && stream->has_amx && in_batch &&
        (double)op->m * op->n * op->k >= WORTH_COMPILING) {
        KERNEL(amx_product)(stream, op);
    } else if (!streams) {
        KERNEL(packed_product)(stream, op, pairs);
    } else if (type_is_quantized(op->b.type)) {
        KERNEL(start_out)(op);
        KERNEL(quantized_rows)(op);
    } else {
        KERNEL(streamed_product)(stream, op, pairs);
    }
}
