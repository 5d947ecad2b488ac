/* The cases of the op check. Shapes are drawn afresh in each round, from ranges that cross the
 * kernels' vector widths and tile sizes. Operands are made in separate statements, since C leaves
 * the order within an initialiser open. */
#include <math.h>

#include "engine/device/mixture_cases.h"
#include "engine/device/quantized_cases.h"
#include "engine/device/recurrent_cases.h"
#include "engine/device/trial_ops.h"

enum { MOST_MOMENT_BLOCKS = 11 };

static Buf inputs(Trial *trial, size_t count) {
    return trial_activations(trial, count, -1, 1);
}

static float *floats(Trial *trial, size_t count) {
    return trial_floats(trial, count, -1, 1);
}

/* These two are full of NaN, which the op must replace. */
static Buf result(Trial *trial, size_t count) {
    return trial_activations(trial, count, NAN, NAN);
}

static float *float_result(Trial *trial, size_t count) {
    return trial_floats(trial, count, NAN, NAN);
}

/* In a large round it goes up to `large`, and half the time is a multiple of 8. */
static int some_width(Trial *trial, int least, int most, int large) {
    if (!trial->large)
        return trial_size(trial, least, most);
    int width = trial_size(trial, most, large);
    return trial_size(trial, 0, 1) ? width - width % 8 : width;
}

/* Variants 0 to 2 have few rows; 3 to 5 many; 6 to 8 are NN, and 9 and 10 TN. Variants 8 and 10
 * take `a` in fp32, as a scalar head's backward pass does. */
static void matmul(Trial *trial, Stream *stream, int variant) {
    MatmulOp op = {.form = variant < 6 ? MATMUL_NT : variant < 9 ? MATMUL_NN : MATMUL_TN};
    bool round = trial->large, tn = op.form == MATMUL_TN;
    op.m = variant < 3 ? trial_size(trial, 1, 11) : round ? 72 : trial_size(trial, 65, 70);
    op.n = trial_size(trial, 1, round ? 5 : 20) * (round ? 8 : 1);
    op.k = round ? 8 * trial_size(trial, 1, 5) : trial_size(trial, 1, variant < 3 ? 70 : 20);
    op.a_stride = (tn ? op.m : op.k) + trial_size(trial, 0, 2) * (round ? 8 : 1);
    op.out_stride = op.n + trial_size(trial, 0, 2) * (round ? 8 : 1);
    size_t a_size = (tn ? op.k : op.m) * op.a_stride, out_size = op.m * op.out_stride;
    op.a = variant == 8 || variant == 10 ? buf_f32(floats(trial, a_size)) : inputs(trial, a_size);
    op.b = tn ? inputs(trial, op.n * op.k) : trial_weights(trial, op.n * op.k);
    bool wide = tn || trial_size(trial, 0, 2) == 0;
    op.out = wide ? buf_f32(floats(trial, out_size)) : inputs(trial, out_size);
    int addend = trial_size(trial, 0, 2);
    if (addend)
        op.addend = addend == 1 || wide ? op.out : inputs(trial, out_size);
    if (op.form == MATMUL_NT && trial_size(trial, 0, 1))
        op.bias = trial_weights(trial, op.n);
    op_matmul(stream, op);
}

static void column_sum(Trial *trial, Stream *stream, int variant) {
    ColumnSumOp op = {.width = some_width(trial, 1, 40, 1100) + 128 * variant};
    op.rows = trial_size(trial, 1, trial->large ? 40 : 5);
    op.in = inputs(trial, op.rows * op.width);
    op.sums = floats(trial, op.width);
    op_column_sum(stream, op);
}

/* Variants 0 to 2 gather; 3 scatters into a gradient, and 4 into activations. */
static void lookup(Trial *trial, Stream *stream, int variant) {
    LookupOp op = {.first_id = 1, .table_rows = 3, .add = variant == 1};
    op.count = trial->large ? 37 : 8;
    op.width = some_width(trial, 1, 150, 300);
    op.ids = trial_ids(trial, op.count, 5);
    size_t size = op.table_rows * op.width;
    op.table = variant < 3    ? trial_weights(trial, size)
               : variant == 3 ? buf_f32(floats(trial, size))
                              : inputs(trial, size);
    op.rows = inputs(trial, op.count * op.width);
    (variant < 3 ? op_gather : op_scatter_add)(stream, op);
}

/* Variant 3 leaves a gap after every two rows. Variant 4 is zero-centred and has an addend, and 5
 * has no gain. */
static void norm(Trial *trial, Stream *stream, int variant) {
    NormOp op = {.kind = variant % 2 || variant == 4 ? NORM_RMS : NORM_LAYER,
                 .zero_centred = variant == 4};
    op.width = some_width(trial, 5, 150, variant == 0 ? 3000 : 600);
    op.rows = trial->large && variant == 2 ? 19 : 3;
    op.run = variant == 3 ? 2 : 0;
    op.run_stride = 3 * op.width;
    op = trial_norm(trial, op);
    if (variant == 4)
        op.addend = inputs(trial, op.rows * op.width);
    if (variant == 5)
        op.gain = (Buf){0};
    op_norm(stream, op);
    op_norm_backward(stream, trial_norm_backward(trial, op, variant >= 2));
}

static void activation(Trial *trial, Stream *stream, int variant) {
    ActivationOp op = {.kind = variant / 2, .rows = 2, .width = some_width(trial, 1, 50, 1300)};
    op = trial_activation(trial, op, variant % 2 ? 120 : 4); /* far enough for exp() to overflow */
    op_activation(stream, op);
    op_activation_backward(stream, trial_activation_backward(trial, op, op.rows, variant % 3));
}

/* Variant 0 works in place; the others scale, and 2 drops nothing. */
static void dropout(Trial *trial, Stream *stream, int variant) {
    DropoutOp op = {
        .rows = 3, .width = some_width(trial, 1, 50, 1300), .scale = variant ? 0.3f : 0};
    if (variant < 2)
        op.dropout = trial_dropout(trial, op.rows);
    op.in = inputs(trial, op.rows * op.width);
    op.out = variant ? result(trial, op.rows * op.width) : op.in;
    if (variant)
        op.addend = inputs(trial, op.rows * op.width);
    op_dropout(stream, op);
}

/* Heads with gaps between them, and between tokens. */
static StridedHeads some_strides(Trial *trial, int count, int width) {
    int gap = trial->large ? 8 : 1, head_stride = width + gap * trial_size(trial, 0, 2);
    return (StridedHeads){.token_stride = count * head_stride + gap * trial_size(trial, 0, 1),
                          head_stride};
}

static void copy_heads(Trial *trial, Stream *stream, int variant) {
    CopyHeadsOp op = {
        .tokens = 2, .count = 3, .width = some_width(trial, 1, 40, 400), .add = variant};
    op.from = some_strides(trial, op.count, op.width);
    op.to = some_strides(trial, op.count, op.width);
    op.from.data = inputs(trial, op.tokens * op.from.token_stride);
    op.to.data = inputs(trial, op.tokens * op.to.token_stride);
    op_copy_heads(stream, op);
}

static void gate(Trial *trial, Stream *stream, int variant) {
    GateOp op = {.tokens = 2, .count = 1 + variant % 2 * 2, .width = some_width(trial, 1, 40, 400)};
    op.silu = variant >= 2;
    op.gates = some_strides(trial, op.count, op.width);
    op = trial_gate(trial, op);
    op_gate(stream, op);
    op_gate_backward(stream, trial_gate_backward(trial, op));
}

static Heads some_heads(Trial *trial, int widest) {
    Heads heads = {.kv_heads = trial_size(trial, 1, 2)};
    heads.queries = heads.kv_heads * trial_size(trial, 1, 2);
    heads.width = 2 * trial_size(trial, 1, widest / 2);
    return heads;
}

/* Variant 1 turns backwards, and only a part of each head. In either, about half of the
 * texts are long. */
static void rotation(Trial *trial, Stream *stream, int variant) {
    Heads heads = some_heads(trial, 70);
    heads.width = trial->large ? 128 : heads.width;
    int width = variant ? 2 * trial_size(trial, 1, heads.width / 2) : heads.width;
    AnglesOp angles = trial_angles(trial, 3, width);
    angles.rotary.short_context = 2500;
    angles.text_lengths = variant ? trial_ids(trial, angles.tokens, 5000) : NULL;
    op_angles(stream, angles);
    op_rotate(stream, trial_rotation(trial, &angles, heads, variant));
}

/* A GPU has a kernel for heads of up to 64, and one each for up to 128, 256 and 512. */
static int head_width_of_class(Trial *trial, int class) {
    int widest = MIN(64 << class, trial->widest_head);
    return trial_size(trial, 0, 1) ? widest : widest - 8 * trial_size(trial, 1, widest / 16 - 1);
}

/* Variant 0 has wide heads; 1 a long span, and a window; 2 dropout. A large round has each class of
 * width with dropout and without, and a long parent; its variant 0 fills several tiles of keys. */
static void attention(Trial *trial, Stream *stream, int variant) {
    AttentionOp op = {.heads = some_heads(trial, variant ? 6 : 40), .span_count = 4};
    Span spans[] = {{.parent = -1}, {.parent = 0}, {.parent = 0}, {.parent = -1}};
    bool large = trial->large;
    if (!large && variant > 2)
        return;
    if (large)
        op.heads = (Heads){variant < 2 ? 2 : 1, 1, head_width_of_class(trial, variant % 3)};
    int longer[] = {large ? 33 : 0, variant == 1 ? 66 : large && variant == 0 ? 130 : 0, 0, 0};
    for (int s = 0; s < op.span_count; s++)
        spans[s].length = trial_size(trial, 1, 6) + longer[s];
    if (variant == 1)
        op.window = trial_size(trial, 1, 90);
    op = trial_attention(trial, op, spans, large ? variant > 2 : variant == 2);
    op_attention(stream, op);
    op_attention_backward(stream, trial_attention_backward(trial, op));
}

/* Variant 0 has sinks, 1 a soft cap, 2 ALiBi, and 3 all of them. Each has a scale of its own. */
static AttentionScoring some_scoring(Trial *trial, Heads heads, int variant) {
    AttentionScoring scoring = {0.7f / sqrtf(heads.width), variant % 2 ? 1.5f : 0,
                                .alibi = variant >= 2};
    if (variant % 3 == 0)
        scoring.sinks = trial_weights(trial, heads.queries);
    return scoring;
}

/* Three heads, since ALiBi treats those past a power of two apart. In a large round, variant 0 has
 * the widest heads, and each further one the next class down. Variant 3 has dropout too. */
static void scored_attention(Trial *trial, Stream *stream, int variant) {
    AttentionOp op = {{3, 1, trial_size(trial, 1, 12)}, variant == 1 ? 20 : 0, .span_count = 2};
    Span spans[] = {{.parent = -1}, {.parent = 0}};
    if (trial->large)
        op.heads = (Heads){variant < 2 ? 1 : 3, 1, head_width_of_class(trial, 3 - variant)};
    spans[0].length = trial_size(trial, 1, 6) + (variant == 2 && !trial->large ? 64 : 0);
    spans[1].length = trial_size(trial, 1, 6) + (trial->large ? 16 : 0);
    op.scoring = some_scoring(trial, op.heads, variant);
    op = trial_attention(trial, op, spans, variant == 3);
    op_attention(stream, op);
    op_attention_backward(stream, trial_attention_backward(trial, op));
}

/* Two lanes share a prompt, and one has none. Variant 1 has a long prompt, answers that may reach a
 * second page, and a window. A large round has each class of width; its variant 0 has a context
 * that is long enough to split, and its variant 2 more heads in a group than a tile has rows. */
static void decoding(Trial *trial, Stream *stream, int variant) {
    enum { COUNT = 3 };
    AttentionDecodeOp op = {.count = COUNT, .heads = some_heads(trial, variant ? 6 : 40)};
    bool large = trial->large;
    if (!large && variant == 2)
        return;
    int prompt = trial_size(trial, COUNT, 9) + (variant == 1            ? 64
                                                : large && variant == 0 ? 270
                                                                        : 0);
    if (large)
        op.heads.width = head_width_of_class(trial, variant);
    if (variant == 2)
        op.heads = (Heads){18, 1, op.heads.width};
    op.window = variant == 1 ? trial_size(trial, 1, 90) : 0;
    int answer = (1 + variant % 2) * KV_PAGE, first_answer = CEIL_DIV(prompt, KV_PAGE) * KV_PAGE;
    op.longest = prompt + answer;
    Lane lanes[COUNT] = {0};
    for (int i = 0; i < COUNT; i++) {
        lanes[i].parent_length = i < 2 ? prompt : 0;
        lanes[i].first_slot = first_answer + i * answer;
        lanes[i].length = trial_size(trial, 0, answer - 1);
    }
    op.cache.slots = first_answer + COUNT * answer;
    op = trial_decoding(trial, op, lanes);
    op_cache_store(stream, (CacheStoreOp){2, op.heads, op.qkv, op.cache,
                                          .slots = trial_exact(trial, (int32_t[]){2, 1},
                                                               2 * sizeof(int32_t))});
    op_cache_store(stream, (CacheStoreOp){COUNT, op.heads, op.qkv, op.cache, .lanes = op.lanes});
    op_attention_decode(stream, op);
}

/* In a large round, variant 0 has the widest heads, and 3 a context that is long enough to split.
 */
static void scored_decoding(Trial *trial, Stream *stream, int variant) {
    AttentionDecodeOp op = {2, {6, 2, trial_size(trial, 1, 12)}, .window = variant == 1 ? 20 : 0};
    if (trial->large)
        op.heads = (Heads){variant == 2 ? 11 : 3, 1, head_width_of_class(trial, 3 - variant)};
    int prompt = trial_size(trial, 1, 20) + (variant < 3 ? 0 : trial->large ? 256 : 64);
    int first_answer = CEIL_DIV(prompt, KV_PAGE) * KV_PAGE;
    Lane lanes[] = {{.parent_length = prompt, first_answer, trial_size(trial, 0, KV_PAGE - 1)},
                    {.first_slot = first_answer + KV_PAGE}};
    op.longest = prompt + KV_PAGE;
    op.cache.slots = first_answer + 2 * KV_PAGE;
    op.scoring = some_scoring(trial, op.heads, variant);
    op_attention_decode(stream, trial_decoding(trial, op, lanes));
}

/* Lanes that have the same pages for unequal lengths, as in a prefill: more rows than a CPU's tile
 * has, across the end of a block of keys. Variant 1 has a window. */
static void chunk_attention(Trial *trial, Stream *stream, int variant) {
    enum { COUNT = 7 };
    AttentionDecodeOp op = {COUNT,
                            {4, 2, trial->large ? 80 : trial_size(trial, 1, 20)},
                            .window = variant ? trial_size(trial, 1, 9) : 0};
    int first = trial_size(trial, 58, 66);
    Lane lanes[COUNT];
    for (int i = 0; i < COUNT; i++)
        lanes[i] = (Lane){.length = first + i};
    op.longest = first + COUNT;
    op.cache.slots = CEIL_DIV(op.longest, KV_PAGE) * KV_PAGE;
    op_attention_decode(stream, trial_decoding(trial, op, lanes));
}

/* With `many`, the vocabulary has several blocks. */
static Logits some_logits(Trial *trial, bool many) {
    Logits logits = {.vocabulary =
                         many ? some_width(trial, 1025, 2100, 9000) : trial_size(trial, 3, 50)};
    logits.stride = trial->large ? CEIL_DIV(logits.vocabulary, 8) * 8 : logits.vocabulary;
    return logits;
}

/* Variant 1 has many logits, far from zero as GPT-2's are. Variant 2 has a soft cap. */
static void logprob(Trial *trial, Stream *stream, int variant) {
    LogprobOp op = {.rows = 2, .scale = variant == 1 ? 1 : 1.5f};
    float low = variant == 1 ? -110 : -5;
    op.logits = some_logits(trial, variant);
    op.logits.cap = variant == 2 ? 4 : 0;
    op = trial_logprob(trial, op, low, low + 10);
    if (op.logits.cap)
        op_soft_cap(stream, (SoftCapOp){op.rows, op.logits});
    op_logprob(stream, op);
    op_logprob_backward(stream, trial_logprob_backward(trial, op, op.rows));
}

/* The variants go through three betas. From 3 on they have many logits, the student's far from
 * zero; 1 has a soft cap, and 5 no gradient. */
static void divergence(Trial *trial, Stream *stream, int variant) {
    static const float betas[] = {0, 1, 0.3f};
    DivergenceOp op = {2, betas[variant % 3], .student_scale = 1.5f, 0.75f};
    float low = variant < 3 ? -4 : -110;
    op.teacher = op.student = some_logits(trial, variant >= 3);
    op.teacher.vocabulary -= trial_size(trial, 0, 1);
    op.teacher.stride += 8;
    op.student.cap = variant == 1 ? 5 : 0;
    size_t count = (size_t)op.rows * op.student.stride;
    op.student.data = trial_floats(trial, count, low, low + 8);
    op.teacher.data = trial_floats(trial, (size_t)op.rows * op.teacher.stride, -5, 5);
    op.divergences = float_result(trial, op.rows);
    if (variant < 5) {
        op.d_divergences = floats(trial, op.rows);
        op.d_logits =
            trial->activations == TYPE_F32 ? buf_f32(op.student.data) : inputs(trial, count);
    }
    op_divergence(stream, op);
}

/* Variant 0 often stops; 1 is greedy; 2 has many logits; the others have filters. */
static void sample(Trial *trial, Stream *stream, int variant) {
    enum { COUNT = 3 };
    SampleOp op = {.count = COUNT, .scale = 0.8f, .greedy = variant == 1, .limit = 3};
    static const SampleFilter filters[] = {
        [3] = {.top_k = 2}, {.tail = 0.6f}, {.min_p = 0.5f}, {12, 0.3f, 0.1f}};
    op.filter = filters[variant];
    op.stops = (StopTokens){4, {0, 2, 5, 7}};
    Lane lanes[COUNT] = {0};
    for (int i = 0; i < COUNT; i++) {
        lanes[i].output = COUNT - 1 - i;
        lanes[i].length = trial_size(trial, 0, op.limit - 1);
        lanes[i].key = trial_size(trial, 0, 1 << 30);
    }
    lanes[1].state = trial_size(trial, LANE_RUNNING, LANE_STOPPED);
    op.logits = some_logits(trial, variant == 2 || (variant == 1 && trial->large));
    op_sample(stream, trial_sample(trial, op, lanes, -4, 4));
}

static void sum_squares(Trial *trial, Stream *stream, int variant) {
    SumSquaresOp op = {.count = trial_size(trial, 1, 50) + 2048 * variant};
    op.values = floats(trial, op.count);
    op.total = trial_double(trial);
    op_sum_squares(stream, op);
    op_sum_squares(stream, op);
}

static void adam(Trial *trial, Stream *stream, int variant) {
    int count = some_width(trial, 1, 70, 2500);
    op_adam(stream, trial_adam(trial, 1, count, variant == 2 || trial_size(trial, 0, 1)));
}

static MomentBlock *moment_blocks(Trial *trial, size_t count, bool blank) {
    MomentBlock blocks[MOST_MOMENT_BLOCKS] = {0};
    for (MomentBlock *block = blocks; block < blocks + count && !blank; block++) {
        int start = trial_size(trial, 0, UINT8_MAX);
        for (int i = 0; i < MOMENT_BLOCK; i++) /* each code once */
            block->codes[i] = (uint8_t)(start + 77 * i);
        block->scale = (float)trial_size(trial, 1, 1000) / 1000;
    }
    return trial_exact(trial, blocks, count * sizeof *blocks);
}

/* Variant 0 is the first step. In variant 2 the gradient is so small that all decades stay in use.
 */
static void adam_8bit(Trial *trial, Stream *stream, int variant) {
    size_t blocks = trial_size(trial, 1, trial->large ? MOST_MOMENT_BLOCKS : 2);
    size_t count = blocks * MOMENT_BLOCK;
    Adam8BitOp op = {blocks,
                     {variant == 2 ? 1e-5f : 0.5f, 0.9f, 0.95f, 0.99f, 0.3f, 2, 1e-2f},
                     .clear = variant == 1};
    op.gradients = floats(trial, count);
    op.masters = floats(trial, count);
    op.first = moment_blocks(trial, blocks, variant == 0);
    op.second = moment_blocks(trial, blocks, variant == 0);
    op.weights = trial_weights(trial, count);
    if (op.weights.type == TYPE_F32)
        op.weights = (Buf){0};
    op_adam_8bit(stream, op);
}

static void fill(Trial *trial, Stream *stream, int variant) {
    size_t count = some_width(trial, 1, 50, 2500);
    if (variant == 0) {
        op_zero(stream, (ZeroOp){float_result(trial, count), count * sizeof(float)});
        return;
    }
    Buf in = variant == 1   ? buf_f32(floats(trial, count))
             : variant == 2 ? trial_weights(trial, count)
                            : trial_activations(trial, count, -1, 1);
    Buf out = variant == 1   ? result(trial, count)
              : variant == 2 ? buf_f32(floats(trial, count))
                             : in;
    Buf factor = variant == 3 ? trial_weights(trial, 1) : (Buf){0};
    op_blend(stream, (BlendOp){count, in, out, 0.3f, variant == 2 ? 0.6f : 0, factor});
}

const OpCase op_cases[] = {
    {"matrix product", 11, matmul},
    {"column sum", 2, column_sum},
    {"table lookup", 5, lookup},
    {"norm", 6, norm},
    {"activation", 10, activation},
    {"dropout", 3, dropout},
    {"copy of heads", 2, copy_heads},
    {"gate", 4, gate},
    {"rotation", 2, rotation},
    {"attention", 6, attention},
    {"cached attention", 3, decoding},
    {"attention with other scores", 4, scored_attention},
    {"cached attention with other scores", 4, scored_decoding},
    {"attention of a chunk", 2, chunk_attention},
    {"log-probability", 3, logprob},
    {"sample", 7, sample},
    {"sum of squares", 2, sum_squares},
    {"Adam step", 3, adam},
    {"fill or blend", 4, fill},
    {"routing", 3, routing_case},
    {"sum of experts", 3, combining_case},
    {"product by expert", 2, expert_product_case},
    {"clamped activation", 2, clamped_glu_case},
    {"convolution", 4, convolution_case},
    {"delta rule", 3, delta_rule_case},
    {"quantized product", 3, quantized_product_case},
    {"quantized product by expert", 1, quantized_expert_case},
    {"divergence", 6, divergence},
    {"Adam step in 8 bits", 3, adam_8bit},
};
const int op_case_count = COUNT_OF(op_cases);
