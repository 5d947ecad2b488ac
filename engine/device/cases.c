/* The cases of the op check. Shapes are drawn afresh in each round, from ranges that cross the
 * kernels' vector widths and tile sizes. Operands are made in separate statements, since C leaves
 * the order within an initialiser open. */
#include "engine/device/trial.h"

static Buf inputs(Trial *trial, size_t count) {
    return trial_values(trial, TYPE_F32, count, -1, 1);
}

static Buf weights(Trial *trial, int variant, size_t count) {
    return trial_values(trial, variant % TYPE_COUNT, count, -1, 1);
}

static Dropout some_dropout(Trial *trial, int tokens) {
    return (Dropout){0.25f, 3, (const uint32_t *)trial_ids(trial, tokens, INT32_MAX)};
}

/* Variants 0 to 2 have few rows; 3 to 5 many; 6 to 8 are NN, and 9 is TN. */
static void matmul(Trial *trial, Stream *stream, int variant) {
    MatmulOp op = {.form = variant < 6 ? MATMUL_NT : variant < 9 ? MATMUL_NN : MATMUL_TN};
    op.m = variant < 3 ? trial_size(trial, 1, 11) : trial_size(trial, 65, 70);
    op.n = trial_size(trial, 1, 20);
    op.k = trial_size(trial, 1, variant < 3 ? 70 : 20);
    op.a_stride = (op.form == MATMUL_TN ? op.m : op.k) + trial_size(trial, 0, 2);
    op.out_stride = op.n + trial_size(trial, 0, 2);
    op.a = inputs(trial, (op.form == MATMUL_TN ? op.k : op.m) * op.a_stride);
    op.b = weights(trial, variant, op.n * op.k);
    op.out = inputs(trial, op.m * op.out_stride);
    int addend = trial_size(trial, 0, 2);
    if (addend)
        op.addend = addend == 1 ? op.out : inputs(trial, op.m * op.out_stride);
    if (trial_size(trial, 0, 1))
        op.bias = weights(trial, variant, op.n);
    op_matmul(stream, op);
}

static void column_sum(Trial *trial, Stream *stream, int variant) {
    ColumnSumOp op = {.width = trial_size(trial, 1, 40) + 128 * variant};
    op.rows = trial_size(trial, 1, 5);
    op.in = inputs(trial, op.rows * op.width);
    op.sums = inputs(trial, op.width).data;
    op_column_sum(stream, op);
}

/* Variants 0 to 2 gather; 3 scatters. */
static void lookup(Trial *trial, Stream *stream, int variant) {
    LookupOp op = {.count = 8, .first_id = 1, .table_rows = 3, .add = variant == 1};
    op.width = trial_size(trial, 1, 150);
    op.ids = trial_ids(trial, op.count, 5);
    op.table = weights(trial, variant, op.table_rows * op.width);
    op.rows = inputs(trial, op.count * op.width);
    (variant < 3 ? op_gather : op_scatter_add)(stream, op);
}

static void norm(Trial *trial, Stream *stream, int variant) {
    NormOp op = {.kind = variant % 2 ? NORM_RMS : NORM_LAYER, .rows = 3, .epsilon = 1e-2f};
    op.width = trial_size(trial, 5, 150);
    size_t size = op.rows * op.width;
    op.in = trial_values(trial, TYPE_F32, size, -1, 3);
    op.gain = weights(trial, variant, op.width);
    op.out = trial_result(trial, size);
    NormBackwardOp back = {.forward = op, .add = variant >= 2};
    back.d_out = inputs(trial, size);
    back.d_in = back.add ? inputs(trial, size) : trial_result(trial, size);
    back.d_gain = inputs(trial, op.width).data;
    back.scratch = trial_scratch(trial, 2 * op.rows);
    if (op.kind == NORM_LAYER) {
        op.bias = weights(trial, variant, op.width);
        back.d_bias = inputs(trial, op.width).data;
    }
    op_norm(stream, op);
    op_norm_backward(stream, back);
}

static void activation(Trial *trial, Stream *stream, int variant) {
    ActivationOp op = {.kind = variant % 4, .rows = 2, .width = trial_size(trial, 1, 50)};
    size_t size = op.rows * op.width, in_size = size * activation_inputs(op.kind);
    float reach = variant < 4 ? 4 : 120; /* far enough for exp() to overflow */
    op.in = trial_values(trial, TYPE_F32, in_size, -reach, reach);
    op.out = trial_result(trial, size);
    Buf d_out = inputs(trial, size);
    op_activation(stream, op);
    op_activation_backward(stream, (ActivationBackwardOp){op, d_out, trial_result(trial, in_size)});
}

static void dropout(Trial *trial, Stream *stream, int variant) {
    DropoutOp op = {.rows = 3, .width = trial_size(trial, 1, 50)};
    op.dropout = some_dropout(trial, op.rows);
    op.in = inputs(trial, op.rows * op.width);
    op.out = variant ? trial_result(trial, op.rows * op.width) : op.in;
    if (variant)
        op.addend = inputs(trial, op.rows * op.width);
    op_dropout(stream, op);
}

static Heads some_heads(Trial *trial, int widest) {
    Heads heads = {.kv_heads = trial_size(trial, 1, 2)};
    heads.queries = heads.kv_heads * trial_size(trial, 1, 2);
    heads.width = 2 * trial_size(trial, 1, widest / 2);
    return heads;
}

static void rotation(Trial *trial, Stream *stream, int variant) {
    Heads heads = some_heads(trial, 70);
    AnglesOp angles = {.tokens = 3, .head_width = heads.width};
    for (int i = 0; i < heads.width / 2; i++)
        angles.frequencies[i] = 1.0f / (1 + i * i);
    angles.positions = trial_ids(trial, angles.tokens, 5000);
    angles.angles = trial_result(trial, angles.tokens * heads.width).data;
    Buf qkv = inputs(trial, angles.tokens * heads_qkv_width(heads));
    op_angles(stream, angles);
    op_rotate(stream, (RotateOp){angles.tokens, heads, angles.angles, variant, qkv});
}

/* Variant 0 has wide heads; 1 a long span, and a window; 2 dropout. */
static void attention(Trial *trial, Stream *stream, int variant) {
    AttentionOp op = {.heads = some_heads(trial, variant ? 6 : 40), .span_count = 4};
    Span spans[] = {{.parent = -1}, {.parent = 0}, {.parent = 0}, {.parent = -1}};
    int tokens = 0;
    for (int s = 0; s < op.span_count; s++) {
        spans[s].start = tokens;
        spans[s].length = trial_size(trial, 1, 6) + (variant == 1 && s == 1 ? 66 : 0);
        tokens += spans[s].length;
    }
    op.spans = trial_exact(trial, spans, sizeof spans);
    if (variant == 1)
        op.window = trial_size(trial, 1, 90);
    if (variant == 2)
        op.dropout = some_dropout(trial, tokens);
    size_t rows = tokens * op.heads.queries, qkv_size = tokens * heads_qkv_width(op.heads);
    op.qkv = trial_values(trial, TYPE_F32, qkv_size, -2, 2);
    op.out = trial_result(trial, rows * op.heads.width);
    op.normalizers = trial_result(trial, rows).data;
    Buf d_out = inputs(trial, rows * op.heads.width);
    op_attention(stream, op);
    op_attention_backward(stream, (AttentionBackwardOp){op, d_out, trial_result(trial, qkv_size)});
}

/* Two lanes share a prompt, and one has none. Variant 1 has a long prompt, and a window. */
static void decoding(Trial *trial, Stream *stream, int variant) {
    enum { COUNT = 3, ANSWER = 4 };
    AttentionDecodeOp op = {.count = COUNT, .heads = some_heads(trial, variant ? 6 : 40)};
    int prompt = trial_size(trial, COUNT, 9) + 64 * variant;
    op.window = variant ? trial_size(trial, 1, 90) : 0;
    Lane lanes[COUNT] = {0};
    for (int i = 0; i < COUNT; i++) {
        lanes[i].parent_length = i < 2 ? prompt : 0;
        lanes[i].first_slot = prompt + i * ANSWER;
        lanes[i].length = trial_size(trial, 0, ANSWER - 1);
    }
    op.lanes = trial_exact(trial, lanes, sizeof lanes);
    op.cache.slots = prompt + COUNT * ANSWER;
    op.cache.data = inputs(trial, 2 * op.heads.kv_heads * op.cache.slots * op.heads.width);
    op.qkv = trial_values(trial, TYPE_F32, COUNT * heads_qkv_width(op.heads), -3, 3);
    op.out = trial_result(trial, COUNT * op.heads.queries * op.heads.width);
    op_cache_store(stream, (CacheStoreOp){2, op.heads, op.qkv, op.cache, .first_slot = 1});
    op_cache_store(stream, (CacheStoreOp){COUNT, op.heads, op.qkv, op.cache, .lanes = op.lanes});
    op_attention_decode(stream, op);
}

/* Variant 1 has a vocabulary of several blocks, with logits far from zero as GPT-2's are. */
static void logprob(Trial *trial, Stream *stream, int variant) {
    LogprobOp op = {.rows = 2, .scale = variant ? 1 : 1.5f};
    op.vocabulary = trial_size(trial, 1, 50) + 1024 * variant;
    float low = variant ? -110 : -5;
    op.logits = trial_values(trial, TYPE_F32, op.rows * op.vocabulary, low, low + 10);
    op.targets = trial_ids(trial, op.rows, op.vocabulary);
    op.logprobs = trial_result(trial, op.rows).data;
    op.normalizers = trial_result(trial, op.rows).data;
    op_logprob(stream, op);
    op_logprob_backward(stream, (LogprobBackwardOp){op, inputs(trial, op.rows).data});
}

/* Variant 0 often stops; 1 is greedy; 2 has a vocabulary of several blocks. */
static void sample(Trial *trial, Stream *stream, int variant) {
    enum { COUNT = 3 };
    SampleOp op = {.count = COUNT, .scale = 0.8f, .greedy = variant == 1, .limit = 3};
    op.stops = (StopTokens){2, {0, 2}};
    op.vocabulary = variant == 2 ? trial_size(trial, 1025, 2100) : trial_size(trial, 3, 20);
    Lane lanes[COUNT] = {0};
    for (int i = 0; i < COUNT; i++) {
        lanes[i].output = COUNT - 1 - i;
        lanes[i].length = trial_size(trial, 0, op.limit - 1);
        lanes[i].key = trial_size(trial, 0, 1 << 30);
    }
    lanes[1].state = trial_size(trial, LANE_RUNNING, LANE_STOPPED);
    op.lanes = trial_exact(trial, lanes, sizeof lanes);
    op.logits = trial_values(trial, TYPE_F32, COUNT * op.vocabulary, -4, 4);
    op.ids = trial_ids(trial, COUNT, 1);
    op.positions = trial_ids(trial, COUNT, 1);
    op.draws = trial_draws(trial, COUNT * op.limit);
    op_sample(stream, op);
}

static void sum_squares(Trial *trial, Stream *stream, int variant) {
    SumSquaresOp op = {.count = trial_size(trial, 1, 50) + 2048 * variant};
    op.values = inputs(trial, op.count).data;
    op.total = trial_double(trial);
    op_sum_squares(stream, op);
    op_sum_squares(stream, op);
}

static void adam(Trial *trial, Stream *stream, int variant) {
    AdamOp op = {.count = trial_size(trial, 1, 70),
                 .step = {0.5f, 0.9f, 0.95f, 0.99f, 0.3f, 2, 1e-2f}};
    op.gradients = inputs(trial, op.count).data;
    op.masters = inputs(trial, op.count).data;
    op.first = inputs(trial, op.count).data;
    op.second = trial_values(trial, TYPE_F32, op.count, 0, 1).data;
    if (variant != TYPE_F32)
        op.weights = weights(trial, variant, op.count);
    op.clear = trial_size(trial, 0, 1);
    op_adam(stream, op);
}

static void zero(Trial *trial, Stream *stream, int variant) {
    size_t count = trial_size(trial, 1, 50) + variant;
    op_zero(stream, (ZeroOp){trial_result(trial, count).data, count * sizeof(float)});
}

const OpCase op_cases[] = {
    {"matrix product", 10, matmul},
    {"column sum", 2, column_sum},
    {"table lookup", 4, lookup},
    {"norm", 4, norm},
    {"activation", 8, activation},
    {"dropout", 2, dropout},
    {"rotation", 2, rotation},
    {"attention", 3, attention},
    {"cached attention", 2, decoding},
    {"log-probability", 2, logprob},
    {"sample", 3, sample},
    {"sum of squares", 2, sum_squares},
    {"Adam step", 3, adam},
    {"zero fill", 1, zero},
};
const int op_case_count = COUNT_OF(op_cases);
