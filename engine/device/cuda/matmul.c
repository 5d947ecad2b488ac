/* Products, through cuBLASLt. It reads our row-major matrices as their transposes, so it is asked
 * for the transpose of `out`: its first factor is our `b`, and its second our `a`. */
#include "engine/device/cuda/module.h"
#include "engine/device/quantized.h"

#define TRY_BLAS(call)                                                                             \
    do {                                                                                           \
        cublasStatus_t tried_ = (call);                                                            \
        if (tried_ != CUBLAS_STATUS_SUCCESS)                                                       \
            return tried_;                                                                         \
    } while (0)

typedef struct {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t first, second, out;
    cublasLtMatmulPreferenceOpaque_t preference;
} Product;

static cudaDataType_t type_of(Buf buf) {
    return buf.type == TYPE_F32 ? CUDA_R_32F : buf.type == TYPE_BF16 ? CUDA_R_16BF : CUDA_R_16F;
}

static cublasStatus_t describe(Product *product, const MatmulOp *op) {
    cublasLtMatmulDesc_t operation = &product->operation;
    bool nt = op->form == MATMUL_NT, tn = op->form == MATMUL_TN;
    int32_t first = nt ? CUBLAS_OP_T : CUBLAS_OP_N, second = tn ? CUBLAS_OP_T : CUBLAS_OP_N;
    uint32_t epilogue = CUBLASLT_EPILOGUE_BIAS;
    TRY_BLAS(cublasLtMatmulDescInit(operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    TRY_BLAS(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &first,
                                            sizeof first));
    TRY_BLAS(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSB, &second,
                                            sizeof second));
    if (op->bias.data) {
        TRY_BLAS(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue,
                                                sizeof epilogue));
        TRY_BLAS(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                                &op->bias.data, sizeof op->bias.data));
    }
    int b_width = nt ? op->k : op->n;
    TRY_BLAS(cublasLtMatrixLayoutInit(&product->first, type_of(op->b), b_width, nt ? op->n : op->k,
                                      b_width));
    TRY_BLAS(cublasLtMatrixLayoutInit(&product->second, type_of(op->a), tn ? op->m : op->k,
                                      tn ? op->k : op->m, op->a_stride));
    return cublasLtMatrixLayoutInit(&product->out, type_of(op->out), op->n, op->m, op->out_stride);
}

/* No higher than every placement of a tensor has, so that all of them get the same algorithm. */
static uint32_t alignment_of(uintptr_t address) {
    address |= ARENA_ALIGNMENT;
    return (uint32_t)(address & -address);
}

static cublasStatus_t prefer(cublasLtMatmulPreference_t preference, const MatmulOp *op,
                             const void *addend, uint64_t workspace_bytes) {
    const struct {
        cublasLtMatmulPreferenceAttributes_t key;
        uint32_t value;
    } wishes[] = {
        /* A split sum is joined in fp32, and in a fixed order. */
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of((uintptr_t)op->b.data)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of((uintptr_t)op->a.data)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of((uintptr_t)addend)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
         alignment_of((uintptr_t)op->out.data | (uintptr_t)op->bias.data)},
    };
    TRY_BLAS(cublasLtMatmulPreferenceInit(preference));
    for (size_t i = 0; i < COUNT_OF(wishes); i++)
        TRY_BLAS(cublasLtMatmulPreferenceSetAttribute(preference, wishes[i].key, &wishes[i].value,
                                                      sizeof wishes[i].value));
    return cublasLtMatmulPreferenceSetAttribute(preference,
                                                CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                &workspace_bytes, sizeof workspace_bytes);
}

/* The library keeps its own cache of the heuristic's answers. */
static cublasStatus_t multiply(const CudaStream *stream, const MatmulOp *op) {
    const void *addend = op->addend.data ? op->addend.data : op->out.data;
    const float alpha = 1, beta = op->addend.data ? 1 : 0;
    cublasLtHandle_t blas = stream->device->blas;
    cublasLtMatmulHeuristicResult_t best;
    Product p;
    int found = 0;
    TRY_BLAS(describe(&p, op));
    TRY_BLAS(prefer(&p.preference, op, addend, stream->workspace_bytes));
    TRY_BLAS(cublasLtMatmulAlgoGetHeuristic(blas, &p.operation, &p.first, &p.second, &p.out, &p.out,
                                            &p.preference, 1, &best, &found));
    if (found == 0)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    return cublasLtMatmul(blas, &p.operation, &alpha, op->b.data, &p.first, op->a.data, &p.second,
                          &beta, addend, &p.out, op->out.data, &p.out, &best.algo,
                          stream->workspace, stream->workspace_bytes, stream->handle);
}

/* A scalar head's derivatives are fp32 whatever the type of its weights. */
static bool mixes_types(const MatmulOp *op) {
    return op->a.type != op->b.type || (op->bias.data && op->bias.type != op->out.type);
}

/* Whether all its rows start at multiples of 16 bytes, as tensor cores need. */
static bool is_aligned(const MatmulOp *op) {
    uintptr_t addresses = (uintptr_t)op->a.data | (uintptr_t)op->b.data | (uintptr_t)op->out.data |
                          (uintptr_t)op->addend.data | (uintptr_t)op->bias.data;
    int widths = op->a_stride | op->out_stride | op->n | (op->form == MATMUL_TN ? op->m : op->k);
    return addresses % 16 == 0 && widths % 8 == 0;
}

/* Whether the plain kernel is a loss. It is none for a scalar head, nor where it ends in
 * microseconds and cuBLASLt may well have no kernel of its own. */
static bool misses_blas(const MatmulOp *op) {
    if (op->k == 0 || mixes_types(op))
        return MIN(op->m, MIN(op->n, op->k)) >= 128;
    return is_aligned(op) || (double)op->m * op->n * op->k > 1 << 20;
}

static void dense_product(Stream *base, const MatmulOp *op) {
    static const char *const forms[] = {"NT", "NN", "TN"};
    CudaStream *stream = cuda_stream(base);
    cublasStatus_t result =
        op->k == 0 || mixes_types(op) ? CUBLAS_STATUS_NOT_SUPPORTED : multiply(stream, op);
    if (result != CUBLAS_STATUS_NOT_SUPPORTED) {
        if (result != CUBLAS_STATUS_SUCCESS)
            cuda_fail(stream->device, "multiplying", cublasLtGetStatusString(result));
        return;
    }
    if (misses_blas(op))
        cuda_fall_back(stream->device,
                       "cuBLASLt refuses the product %s of m %d, n %d, k %d (%s to %s, strides %d "
                       "and %d%s%s)",
                       forms[op->form], op->m, op->n, op->k, type_names[op->b.type],
                       type_names[op->out.type], op->a_stride, op->out_stride,
                       op->bias.data ? ", a bias" : "", op->addend.data ? ", an addend" : "");
    cuda_plain_matmul(base, op);
}

static Buf columns_from(Buf optional, int column) {
    return optional.data ? buf_at(optional, column) : optional;
}

/* The weights for a run of the result's columns are unpacked into the type of `a`, as bitsandbytes
 * does it. A panel has all of k if it can, since `out` may be too narrow for a partial sum. */
static void product_by_panels(Stream *stream, const MatmulOp *op) {
    Buf room = {cuda_stream(stream)->panel, op->a.type};
    int most = (int)(PANEL_BYTES / type_size(room.type) / QUANT_BLOCK);
    int depth = MIN(op->k, most), width = most / depth * QUANT_BLOCK;
    for (int column = 0; column < op->n; column += width)
        for (int at = 0; at < op->k; at += depth) {
            MatmulOp part = *op;
            part.n = MIN(width, op->n - column);
            part.k = MIN(depth, op->k - at);
            part.a = buf_at(op->a, at);
            part.b = room;
            part.out = buf_at(op->out, column);
            part.addend = at > 0 ? part.out : columns_from(op->addend, column);
            part.bias = at > 0 ? (Buf){0} : columns_from(op->bias, column);
            if (op->form == MATMUL_NT)
                cuda_dequantize(stream, room, matrix_at(op->b, (size_t)column * op->k + at), part.n,
                                part.k, op->k);
            else
                cuda_dequantize(stream, room, matrix_at(op->b, (size_t)at * op->n + column), part.k,
                                part.n, op->n);
            dense_product(stream, &part);
        }
}

void cuda_matmul(Stream *stream, const MatmulOp *op) {
    enum { FEW_ROWS = 16 };
    if (op->m == 0 || op->n == 0)
        return;
    if (!type_is_quantized(op->b.type))
        dense_product(stream, op);
    else if (op->form == MATMUL_NT && op->m <= FEW_ROWS && op->a_stride == op->k)
        cuda_quantized_rows(stream,
                            &(ExpertProductOp){op->m, op->n, op->k, .a = op->a, op->b, op->bias,
                                               .out = op->out, op->out_stride},
                            op->addend);
    else
        product_by_panels(stream, op);
}
