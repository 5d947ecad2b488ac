#include "engine/device/quantized_cases.h"

#include "base/random.h"
#include "engine/device/quantized.h"
#include "engine/device/trial_ops.h"

enum { MOST_BLOCKS = 256 };

static DataType some_type(Trial *trial) {
    return (DataType)trial_size(trial, TYPE_NF4, TYPE_MXFP4);
}

/* Any codes, with scales that keep the weights within [-1, 1]. */
static Buf some_blocks(Trial *trial, DataType type, size_t count) {
    uint32_t words[MOST_BLOCKS * sizeof(ByteBlock) / sizeof(uint32_t)];
    size_t each = type_bytes(type, QUANT_BLOCK) / sizeof *words, blocks = count / QUANT_BLOCK;
    uint64_t key = trial_size(trial, 0, 1 << 30);
    assert(blocks <= MOST_BLOCKS);
    for (size_t i = 0; i < blocks * each; i++)
        words[i] = (uint32_t)random_derive(key, i);
    for (uint32_t *scale = words; scale < words + blocks * each; scale += each) {
        float share = (float)(*scale % 1000) / 1000 / (type == TYPE_INT8 ? 128 : 1);
        if (type == TYPE_MXFP4)
            *scale = (124 - *scale % 3) << 23 | (124 - *scale % 4) << 7;
        else
            memcpy(scale, &share, sizeof share);
    }
    return (Buf){trial_exact(trial, words, type_bytes(type, count)), type};
}

/* Variant 0 has few rows, 1 many, and 2 is NN. For the last two, a GPU rounds the weights as it
 * does the activations. */
void quantized_product_case(Trial *trial, Stream *stream, int variant) {
    MatmulOp op = {.form = variant < 2 ? MATMUL_NT : MATMUL_NN};
    int rows = trial_size(trial, 1, trial->large ? 21 : 5);
    int width = QUANT_BLOCK * trial_size(trial, 1, trial->large && variant == 0 ? 11 : 2);
    op.m = variant == 1 ? trial_size(trial, 65, 70) : trial_size(trial, 1, 11);
    op.n = op.form == MATMUL_NT ? rows : width;
    op.k = op.form == MATMUL_NT ? width : rows;
    op.a_stride = op.k + (variant > 0 ? 8 * trial_size(trial, 0, 1) : 0);
    op.out_stride = op.n + trial_size(trial, 0, 2);
    op.a = trial_input(trial, "a", op.m, op.a_stride);
    op.b = some_blocks(trial, some_type(trial), (size_t)rows * width);
    op.out = trial_matrix(trial, (Matrix){"out", HOLDS_ACTIVATIONS, op.m, op.out_stride, -1, 1,
                                          .rounded_terms = variant > 0});
    int addend = trial_size(trial, 0, 2);
    if (addend)
        op.addend = addend == 1 ? op.out : trial_input(trial, "addend", op.m, op.out_stride);
    if (op.form == MATMUL_NT && trial_size(trial, 0, 1))
        op.bias = trial_weights(trial, op.n);
    op_matmul(stream, op);
}

void quantized_expert_case(Trial *trial, Stream *stream, int variant) {
    enum { EXPERTS = 3, MOST_ROWS = 6 };
    int32_t experts[EXPERTS * MOST_ROWS];
    ExpertProductOp op = {.add = trial_size(trial, variant, 1)};
    DataType type = some_type(trial);
    for (int e = 0; e < EXPERTS; e += 2)
        for (int rows = trial_size(trial, 1, MOST_ROWS); rows > 0; rows--)
            experts[op.rows++] = e;
    op.n = op.out_stride = trial_size(trial, 1, 9);
    op.k = QUANT_BLOCK * trial_size(trial, 1, trial->large ? 5 : 2);
    size_t apart = (size_t)op.n * op.k + QUANT_BLOCK;
    op.b_stride = type_bytes(type, apart);
    op.bias_stride = op.n + 1;
    op.row_experts = trial_exact(trial, experts, op.rows * sizeof *experts);
    op.a = trial_input(trial, "a", op.rows, op.k);
    op.b = some_blocks(trial, type, EXPERTS * apart);
    op.bias = trial_weights(trial, EXPERTS * op.bias_stride);
    op.out = trial_input(trial, "out", op.rows, op.out_stride);
    op_expert_product(stream, op);
}
