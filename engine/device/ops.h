/* Every operation that a device offers, and what it computes. cpu/reference*.c spell each one out.
 *
 * All pointers are device memory unless a comment says otherwise. Matrices are row-major and dense.
 * An operand marked "optional" is absent when its pointer is NULL. Results are overwritten unless
 * marked "+=". Operands do not overlap unless a comment allows it. Sums are taken in fp32 or
 * better, in an order that depends only on the shapes and the thread count. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/batch.h"
#include "engine/device/buf.h"
#include "engine/device/mixture_ops.h"
#include "engine/device/recurrent_ops.h"

typedef enum { TO_DEVICE, TO_HOST, WITHIN_DEVICE } CopyDirection;

/* Host memory at either end must stay as it is, and unread, until an event after the copy. */
typedef struct {
    CopyDirection direction;
    void *to;
    const void *from;
    size_t bytes;
} CopyOp;

typedef struct {
    void *data;
    size_t bytes;
} ZeroOp;

/* out = keep * out + take * in. With a `keep` of 0, `out` is not read, and may be `in`. */
typedef struct {
    size_t count;
    Buf in;  /* of any type */
    Buf out; /* fp32, or activations */
    float take, keep;
    Buf factor; /* optional: one weight, by which `take` is multiplied */
} BlendOp;

typedef enum {
    MATMUL_NT, /* a[m, k] times the transpose of b[n, k]: a layer's forward pass */
    MATMUL_NN, /* a[m, k] times b[k, n]: the gradient of its input */
    MATMUL_TN, /* the transpose of a[k, m] times b[k, n]: the gradient of its weights */
} MatmulForm;

/* In generation, which rows meet in a product depends on the schedule. So there a CPU's result for
 * a row does not depend on the other rows, or on their number. */
typedef enum { MATMUL_BATCH, MATMUL_PREFILL, MATMUL_DECODE } MatmulUse;

/* out = product + addend + bias. On any device, `a` and `out` may be fp32. */
typedef struct {
    MatmulForm form;
    int m, n, k;
    Buf a, b;   /* `b` may be quantized, unless the form is MATMUL_TN */
    Buf out;    /* [m, n] */
    Buf addend; /* optional, laid out as `out`, which it may be */
    Buf bias;   /* optional [n] */
    int a_stride, out_stride;
    MatmulUse use;
    bool allows_bf16; /* `a` and `b` may be rounded to that, where it is faster */
} MatmulOp;

typedef struct {
    int rows, width;
    Buf in;      /* [rows, width] */
    float *sums; /* += [width] */
} ColumnSumOp;

/* A piece of a table holds the rows for ids first_id .. first_id + table_rows - 1. Entries of `ids`
 * outside it are passed over, so a table can be served piece by piece.
 *   gather:       rows[i] = table[ids[i]], or += with `add`
 *   scatter_add:  table[ids[i]] += rows[i], in the order of i */
typedef struct {
    int count, width, first_id, table_rows;
    const int32_t *ids; /* [count] */
    Buf table;          /* [table_rows, width] */
    Buf rows;           /* [count, width] */
    bool add;
} LookupOp;

typedef enum { NORM_LAYER, NORM_RMS } NormKind;

typedef struct {
    NormKind kind;
    int rows, width;
    float epsilon;
    Buf in, out;    /* [rows, width] */
    Buf gain, bias; /* optional [width] */
    /* If not 0, the rows come in runs of this many, which start `run_stride` elements apart: so
     * they may be some of each token's heads. The backward pass's operands are laid out alike. */
    int run, run_stride;
    bool zero_centred; /* it multiplies by 1 + gain, which is summed in fp32 */
    Buf addend;        /* optional, laid out as `out`, which it may be */
} NormOp;

/* What is added to the gain, where one that is absent reads as zero. */
KERNEL_INLINE float norm_gain_offset(const NormOp *op) {
    return op->zero_centred || !op->gain.data;
}

KERNEL_INLINE size_t norm_row(const NormOp *op, size_t row) {
    return op->run ? row / op->run * op->run_stride + row % op->run * op->width : row * op->width;
}

typedef struct {
    NormOp forward;         /* its `out`, `bias` and `addend` are not read */
    Buf d_out, d_in;        /* [rows, width] */
    bool add;               /* d_in += */
    float *d_gain, *d_bias; /* optional += [width]; d_bias only beside d_gain */
    float *scratch;         /* [rows, 2] */
} NormBackwardOp;

/* The last two read rows twice as wide as they write: the gates, then the values. GeGLU's GELU is
 * the one with tanh. */
typedef enum { ACT_GELU_TANH, ACT_GELU, ACT_RELU, ACT_SWIGLU, ACT_GEGLU } Activation;

KERNEL_INLINE bool activation_is_gated(Activation kind) {
    return kind == ACT_SWIGLU || kind == ACT_GEGLU;
}

KERNEL_INLINE int activation_inputs(Activation kind) {
    return activation_is_gated(kind) ? 2 : 1;
}

typedef struct {
    Activation kind;
    int rows, width; /* of `out` */
    Buf in, out;
} ActivationOp;

typedef struct {
    ActivationOp forward; /* its `out` is optional, and is computed again */
    Buf d_out, d_in;
} ActivationBackwardOp;

/* Which elements are dropped is a function of these and the element's column (see dropout.h), so
 * the backward pass draws the same mask. A rate of 0 drops nothing and reads no seeds. */
typedef struct {
    float rate;
    uint32_t site;         /* the place in the model */
    const uint32_t *seeds; /* [tokens] */
} Dropout;

/* out = addend + scale * in * mask / (1 - rate). It is its own backward pass. */
typedef struct {
    int rows, width;
    Dropout dropout;
    Buf in, out; /* may be the same */
    Buf addend;  /* optional */
    float scale; /* 0 for 1 */
} DropoutOp;

KERNEL_INLINE float dropout_scale(const DropoutOp *op) {
    return op->scale ? op->scale : 1;
}

/* Some heads of each token, among the other columns of a matrix. */
typedef struct {
    Buf data;
    int token_stride, head_stride;
} StridedHeads;

KERNEL_INLINE size_t strided_head(StridedHeads heads, size_t token, size_t head) {
    return token * heads.token_stride + head * heads.head_stride;
}

typedef struct {
    int tokens, count, width; /* `count` heads of `width` for each token */
    StridedHeads from, to;    /* activations */
    bool add;                 /* to += */
} CopyHeadsOp;

/* out = in * sigmoid(gates), or with `silu` in * gates * sigmoid(gates) */
typedef struct {
    int tokens, count, width;
    StridedHeads gates;
    Buf in, out; /* [tokens, count * width]; may be the same */
    bool silu;
} GateOp;

typedef struct {
    GateOp forward;  /* its `out` is not read */
    Buf d_out, d_in; /* may be the same */
    Buf d_gates;     /* laid out as the gates */
} GateBackwardOp;

enum { NARROW_HEAD_WIDTH = 256, MAX_HEAD_WIDTH = 512 };

/* A token's row of `qkv` is its query heads, its key heads and its value heads, end to end. Each
 * key and value head serves a run of queries / kv_heads query heads. */
typedef struct {
    int queries, kv_heads, width;
} Heads;

KERNEL_INLINE int heads_qkv_width(Heads heads) {
    return (heads.queries + 2 * heads.kv_heads) * heads.width;
}

typedef struct {
    int width;   /* of what turns in a head */
    float scale; /* of the cosines and sines */
    float frequencies[MAX_HEAD_WIDTH / 2];
    /* LongRoPE's, or 0. Every token of a text that is longer than this turns by the others. */
    int short_context;
    float long_frequencies[MAX_HEAD_WIDTH / 2];
} Rotary;

/* The angles of rotary position embedding: position times frequency, in fp32. */
typedef struct {
    int tokens;
    const int32_t *positions;
    float *angles; /* [tokens, rotary.width]: the cosines, then the sines */
    Rotary rotary;
    const int32_t *text_lengths; /* optional [tokens]; otherwise each token ends its text */
} AnglesOp;

KERNEL_INLINE const float *angles_frequencies(const AnglesOp *op, size_t token) {
    int most = op->rotary.short_context;
    bool is_long =
        most && (op->text_lengths ? op->text_lengths[token] : op->positions[token] + 1) > most;
    return is_long ? op->rotary.long_frequencies : op->rotary.frequencies;
}

/* Turns elements i and i + width / 2 of each query and key head by angle i, in place. Those from
 * `width` on stay as they are. */
typedef struct {
    int tokens, width;
    Heads heads;
    const float *angles;
    bool backward; /* by minus the angle */
    Buf qkv;
} RotateOp;

/* How a query's dot products with the keys become the scores of its softmax, in this order.
 * scoring.h has the arithmetic that the back ends share. */
typedef struct {
    float scale; /* 0 for 1 / sqrt(width) */
    float cap;   /* a score becomes cap * tanh(score / cap); 0 for none */
    bool alibi;  /* it loses the head's slope for each position between the key and the query */
    Buf sinks;   /* optional weights [queries]: one more score in each softmax, with no value */
} AttentionScoring;

/* Causal attention within spans. */
typedef struct {
    Heads heads;
    int window; /* a query sees this many positions, itself included; 0 for all */
    int tokens, span_count;
    const Span *spans; /* in the order of their tokens */
    SpanSummary summary;
    Dropout dropout; /* on the attention weights */
    Buf qkv;
    Buf out;            /* [tokens, queries * width] */
    float *normalizers; /* [tokens, queries] the log of each softmax's sum */
    AttentionScoring scoring;
} AttentionOp;

typedef struct {
    AttentionOp forward; /* with its results */
    Buf d_out, d_qkv;
    float *scratch;  /* [tokens, queries] */
    void *workspace; /* optional, for a device that wants it; it may change the order of sums */
    float *d_sinks;  /* optional += [queries] */
} AttentionBackwardOp;

/* Room for cuDNN to take a batch of spans of 2,048 tokens at once, up to a limit beyond which it
 * takes them in groups. */
static inline size_t attention_workspace_bytes(Heads heads, int tokens) {
    return MIN((size_t)tokens * heads.queries * (5 << 10), (size_t)512 << 20);
}

enum { KV_PAGE = 16 }; /* slots */

/* One layer's keys and values. Lanes know them by address: address a is in slot a % KV_PAGE of
 * page page_table[a / KV_PAGE], and page p is the slots from p * KV_PAGE on. A slot that no lane
 * has reached may hold anything, NaN included, and so may an entry of the table. */
typedef struct {
    Buf data; /* [2 * kv_heads, slots, width]: the key heads, then the value heads */
    int slots;
    const int32_t *page_table;
} KvCache;

typedef enum { LANE_RUNNING, LANE_STOPPED, LANE_FULL } LaneState;

/* An answer being decoded. It lives on the device and only `sample` changes it, so that the same
 * ops with the same arguments decode every token. Its two slots are addresses in the cache, and
 * multiples of KV_PAGE. */
typedef struct {
    int32_t parent_slot, parent_length; /* the prompt but for its last token; may be shared */
    int32_t first_slot;                 /* of its own tokens, from the prompt's last on */
    int32_t length;                     /* tokens sampled, not counting the one that ends it */
    int32_t output;                     /* its row of the draws */
    int32_t token;                      /* to be read next */
    int64_t state;                      /* a LaneState; this wide, it leaves no padding */
    uint64_t key;
} Lane;

/* Token i goes to slots[i], or, with `lanes`, to lane i's next slot. */
typedef struct {
    int tokens;
    Heads heads;
    Buf qkv;
    KvCache cache;
    const int32_t *slots;
    const Lane *lanes; /* optional */
} CacheStoreOp;

/* Attention for one new token a lane, whose key and value are in the cache already. Lanes that have
 * pages in common are best neighbours. */
typedef struct {
    int count;
    Heads heads;
    int window;
    const Lane *lanes;
    KvCache cache;
    Buf qkv, out;
    /* Above every lane's position, whatever the window, for as long as these arguments are
     * replayed. A back end may divide its work by it, so it may change the rounding. */
    int longest;
    AttentionScoring scoring;
} AttentionDecodeOp;

/* Always in fp32: in bf16, GPT-2's would be half a nat apart. A stride that is a round number keeps
 * the products on their fast path, whatever the vocabulary. */
typedef struct {
    float *data; /* [rows, stride] */
    int vocabulary, stride;
    float cap; /* if not 0, `soft_cap` comes before every op that reads them */
} Logits;

KERNEL_INLINE float *logits_row(Logits logits, size_t row) {
    return logits.data + row * logits.stride;
}

/* Each logit becomes cap * tanh(logit / cap), in place. */
typedef struct {
    int rows;
    Logits logits;
} SoftCapOp;

/* The log-probability of each row's target under softmax(logits * scale). */
typedef struct {
    int rows;
    float scale;
    Logits logits;
    const int32_t *targets;        /* [rows] */
    float *logprobs, *normalizers; /* [rows] */
} LogprobOp;

typedef struct {
    LogprobOp forward;       /* with its results */
    const float *d_logprobs; /* [rows] */
    Buf d_logits;            /* from before any cap; laid out as the logits, which it may be */
} LogprobBackwardOp;

/* How far q = softmax(student * student_scale) is from p = softmax(teacher * teacher_scale), in
 * each row. With m = beta * p + (1 - beta) * q, that is beta * KL(p, m) + (1 - beta) * KL(q, m);
 * but KL(p, q) for a beta of 0, and KL(q, p) for 1. Both softmaxes span the teacher's vocabulary,
 * which may be the smaller. */
typedef struct {
    int rows;
    float beta, student_scale, teacher_scale;
    Logits student, teacher;
    float *divergences;         /* [rows] */
    const float *d_divergences; /* optional [rows] */
    Buf d_logits;               /* with those: the student's, as in LogprobBackwardOp */
} DivergenceOp;

typedef struct {
    int32_t id;
    float logprob, entropy;
} Draw;

enum { MAX_STOP_TOKENS = 16 };

typedef struct {
    int count;
    int32_t ids[MAX_STOP_TOKENS];
} StopTokens;

KERNEL_INLINE bool stop_tokens_hold(const StopTokens *stops, int32_t id) {
    for (int i = 0; i < stops->count; i++)
        if (stops->ids[i] == id)
            return true;
    return false;
}

/* False if there is no room. */
static inline bool stop_tokens_add(StopTokens *stops, int32_t id) {
    if (!stop_tokens_hold(stops, id) && stops->count < MAX_STOP_TOKENS)
        stops->ids[stops->count++] = id;
    return stop_tokens_hold(stops, id);
}

/* Which tokens may be drawn. Each rule applies to what those before it leave, as in transformers,
 * and keeps a token that ties with one that it keeps. Zeroed, it keeps all. */
typedef struct {
    int top_k;   /* the so many likeliest */
    float tail;  /* 1 - top_p: drops the least likely, up to this share of the probability */
    float min_p; /* those that have at least this share of the likeliest's probability */
} SampleFilter;

KERNEL_INLINE bool sample_filter_is_on(SampleFilter filter) {
    return filter.top_k > 0 || filter.tail > 0 || filter.min_p > 0;
}

/* For each running lane, draws a token from softmax(logits * scale), by the inverse of the
 * distribution function, and advances the lane (see lane.h). A draw's log-probability and entropy
 * are from before the filter. */
typedef struct {
    int count;
    float scale;
    bool greedy; /* takes the first of the likeliest tokens instead */
    Logits logits;
    StopTokens stops;
    int limit;                /* tokens an answer */
    Lane *lanes;              /* [count] */
    int32_t *ids, *positions; /* [count] the input of the next decoding step */
    Draw *draws;              /* [outputs, limit] */
    SampleFilter filter;
} SampleOp;

typedef struct {
    size_t count;
    const float *values;
    double *total; /* += */
} SumSquaresOp;

/* With g = gradient * gradient_scale, and each operation rounded by itself, from left to right, so
 * that every device gives the same bits:
 *   first = beta1 * first + (1 - beta1) * g
 *   second = beta2 * second + (1 - beta2) * g * g
 *   master = master * keep - step * first / (sqrt(second) * second_scale + epsilon) */
typedef struct {
    float gradient_scale, beta1, beta2, keep, step, second_scale, epsilon;
} AdamStep;

typedef struct {
    size_t count;
    AdamStep step;
    float *gradients;
    float *masters, *first, *second;
    Buf weights; /* optional: receives the masters in 16 bits */
    bool clear;  /* leaves the gradients at zero */
} AdamOp;

enum { MOMENT_BLOCK = 256 };

/* Moments in 8 bits. moment_codes.h says what a code stands for. Zeroed, all are zero. */
typedef struct {
    uint8_t codes[MOMENT_BLOCK];
    float scale; /* the largest magnitude among them, before they were rounded */
} MomentBlock;

/* AdamOp on whole blocks. The masters move by the new moments before those are rounded to codes. */
typedef struct {
    size_t blocks;
    AdamStep step;
    float *gradients, *masters;  /* [blocks, MOMENT_BLOCK] */
    MomentBlock *first, *second; /* [blocks] */
    Buf weights;
    bool clear;
} Adam8BitOp;

/* Bytes to leave between the op's arrays. A power of two apart, they fight over a CPU's cache. */
enum { ADAM_ARRAY_GAP = 37 * 4096 };

#define DEVICE_OPS(X)                                                                              \
    X(copy, CopyOp)                                                                                \
    X(zero, ZeroOp)                                                                                \
    X(angles, AnglesOp)                                                                            \
    X(cache_store, CacheStoreOp)                                                                   \
    ARITHMETIC_OPS(X)

#define ARITHMETIC_OPS(X)                                                                          \
    X(blend, BlendOp)                                                                              \
    X(matmul, MatmulOp)                                                                            \
    X(column_sum, ColumnSumOp)                                                                     \
    X(gather, LookupOp)                                                                            \
    X(scatter_add, LookupOp)                                                                       \
    X(norm, NormOp)                                                                                \
    X(norm_backward, NormBackwardOp)                                                               \
    X(activation, ActivationOp)                                                                    \
    X(activation_backward, ActivationBackwardOp)                                                   \
    X(dropout, DropoutOp)                                                                          \
    X(copy_heads, CopyHeadsOp)                                                                     \
    X(gate, GateOp)                                                                                \
    X(gate_backward, GateBackwardOp)                                                               \
    X(rotate, RotateOp)                                                                            \
    X(attention, AttentionOp)                                                                      \
    X(attention_backward, AttentionBackwardOp)                                                     \
    X(attention_decode, AttentionDecodeOp)                                                         \
    X(soft_cap, SoftCapOp)                                                                         \
    X(logprob, LogprobOp)                                                                          \
    X(logprob_backward, LogprobBackwardOp)                                                         \
    X(divergence, DivergenceOp)                                                                    \
    X(sample, SampleOp)                                                                            \
    X(sum_squares, SumSquaresOp)                                                                   \
    X(adam, AdamOp)                                                                                \
    X(adam_8bit, Adam8BitOp)                                                                       \
    MIXTURE_OPS(X)                                                                                 \
    RECURRENT_OPS(X)
