#include "engine/device/cost.h"

#include <math.h>

#include "engine/device/lane.h"
#include "engine/device/quantized.h"

const char *const op_names[] = {
#define X(name, Op) #name,
    DEVICE_OPS(X)
#undef X
};

static double bytes_of(Buf buf, double count) {
    return buf.data ? count * type_bytes(buf.type, QUANT_BLOCK) / QUANT_BLOCK : 0;
}

static Cost moving(double bytes) {
    return (Cost){.bytes = bytes};
}

static Cost cost_of_matmul(const MatmulOp *op) {
    double m = op->m, n = op->n, k = op->k;
    return (Cost){2 * m * n * k, bytes_of(op->a, m * k) + bytes_of(op->b, n * k) +
                                     bytes_of(op->out, m * n) + bytes_of(op->addend, m * n)};
}

/* Spans that are equally long are the least work. The backward pass has five products for two, and
 * a gradient for each operand. */
static Cost cost_of_attention(const AttentionOp *op, double pairs, bool backward) {
    double tokens = op->tokens, width = op->heads.queries * op->heads.width;
    double seen = tokens / op->span_count / 2;
    if (pairs == 0)
        pairs = tokens * (op->window ? fmin(seen, op->window) : seen);
    double bytes =
        bytes_of(op->qkv, tokens * heads_qkv_width(op->heads)) + bytes_of(op->out, tokens * width);
    return (Cost){2 * (backward ? 5 : 2) * pairs * width, (1 + backward) * bytes};
}

/* `keys` are those that must be read. */
static Cost cost_of_decoding(const AttentionDecodeOp *op, double pairs, double keys) {
    double width = op->heads.queries * op->heads.width;
    return (Cost){4 * pairs * width,
                  bytes_of(op->cache.data, 2 * keys * op->heads.kv_heads * op->heads.width) +
                      2 * bytes_of(op->out, op->count * width)};
}

static int positions_seen(int position, int window) {
    return position + 1 - window_start(position, window);
}

static double attention_pairs(const AttentionOp *op) {
    double pairs = 0;
    for (const Span *span = op->spans; span < op->spans + op->span_count; span++) {
        int first = span->parent < 0 ? 0 : op->spans[span->parent].length;
        for (int position = first; position < first + span->length; position++)
            pairs += positions_seen(position, op->window);
    }
    return pairs;
}

/* Keys that neighbours share are read once. */
static Cost cost_of_lanes(const AttentionDecodeOp *op) {
    double pairs = 0, keys = 0;
    for (const Lane *lane = op->lanes; lane < op->lanes + op->count; lane++) {
        int position = lane_position(lane), seen = positions_seen(position, op->window);
        bool follows = lane > op->lanes;
        int shared = follows && lane[-1].first_slot == lane->first_slot     ? position
                     : follows && lane[-1].parent_slot == lane->parent_slot ? lane->parent_length
                                                                            : 0;
        pairs += seen;
        keys += MIN(seen, position + 1 - shared);
    }
    return cost_of_decoding(op, pairs, keys);
}

static Cost cost_of_lookup(const LookupOp *op, double ids, bool scatters) {
    double rows = ids * op->width, table = fmin(ids, op->table_rows) * op->width;
    return moving(4.0 * op->count + (1 + op->add) * bytes_of(op->rows, rows) +
                  (1 + scatters) * bytes_of(op->table, table));
}

static double norm_bytes(const NormOp *op) {
    return bytes_of(op->in, (double)op->rows * op->width);
}

static double logit_count(const LogprobOp *op) {
    return (double)op->rows * op->logits.vocabulary;
}

/* As if its rows had one expert. */
static Cost cost_of_expert_product(const ExpertProductOp *op) {
    return cost_of_matmul(
        &(MatmulOp){MATMUL_NT, op->rows, op->n, op->k, .a = op->a, .b = op->b, .out = op->out});
}

/* In decoding, each token reads a state and writes it. */
static double state_bytes(Scan scan, size_t state) {
    return scan.spans ? 0 : 8.0 * scan.tokens * state;
}

static Cost cost_of_convolution(const ConvolutionOp *op, bool backward) {
    double count = (double)op->scan.tokens * op->channels;
    return moving(bytes_of(op->in, count * ((1 + backward) * convolution_inputs(op->kind) + 1)) +
                  state_bytes(op->scan, convolution_state(op->channels, op->taps)));
}

/* A token has three products with the state, and each has two in the backward pass. */
static Cost cost_of_delta_rule(const DeltaRuleOp *op, bool backward) {
    DeltaHeads heads = op->heads;
    size_t state = heads.values * delta_head_state(heads);
    double tokens = op->scan.tokens;
    double width = (1.0 + backward) * delta_qkv_width(heads) + heads.values * heads.value_width;
    return (Cost){(backward ? 12 : 6) * tokens * state,
                  bytes_of(op->qkv, tokens * width) + state_bytes(op->scan, state)};
}

Cost cost_of(OpKind kind, const void *any, double visits) {
    switch (kind) {
    case OP_matmul:
        return cost_of_matmul(any);
    case OP_attention:
    case OP_attention_backward:
        return cost_of_attention(any, visits, kind == OP_attention_backward);
    case OP_attention_decode:
        return cost_of_decoding(any, visits, visits);
    case OP_gather:
    case OP_scatter_add:
        return cost_of_lookup(any, visits, kind == OP_scatter_add);
    case OP_convolution:
    case OP_convolution_decode:
    case OP_convolution_backward:
        return cost_of_convolution(any, kind == OP_convolution_backward);
    case OP_delta_rule:
    case OP_delta_rule_decode:
    case OP_delta_rule_backward:
        return cost_of_delta_rule(any, kind == OP_delta_rule_backward);
    case OP_copy: {
        const CopyOp *op = any;
        return moving((op->direction == WITHIN_DEVICE ? 2.0 : 1.0) * op->bytes);
    }
    case OP_zero:
        return moving(((const ZeroOp *)any)->bytes);
    case OP_blend: {
        const BlendOp *op = any;
        return moving(bytes_of(op->in, op->count) +
                      (op->keep ? 2 : 1) * bytes_of(op->out, op->count));
    }
    case OP_column_sum: {
        const ColumnSumOp *op = any;
        return moving(bytes_of(op->in, (double)op->rows * op->width));
    }
    case OP_dropout: {
        const DropoutOp *op = any;
        double count = (double)op->rows * op->width;
        return moving(2 * bytes_of(op->in, count) + bytes_of(op->addend, count));
    }
    case OP_angles: {
        const AnglesOp *op = any;
        return moving(4.0 * op->tokens * op->rotary.width);
    }
    case OP_copy_heads: {
        const CopyHeadsOp *op = any;
        return moving((2 + op->add) *
                      bytes_of(op->to.data, (double)op->tokens * op->count * op->width));
    }
    case OP_gate:
    case OP_gate_backward: {
        const GateOp *op = any;
        return moving((kind == OP_gate ? 3 : 5) *
                      bytes_of(op->in, (double)op->tokens * op->count * op->width));
    }
    case OP_soft_cap: {
        const SoftCapOp *op = any;
        return moving(8.0 * op->rows * op->logits.vocabulary);
    }
    case OP_rotate: {
        const RotateOp *op = any;
        double count = (double)op->tokens * op->width;
        return moving(4 * count +
                      2 * bytes_of(op->qkv, count * (op->heads.queries + op->heads.kv_heads)));
    }
    case OP_cache_store: {
        const CacheStoreOp *op = any;
        return moving(2 *
                      bytes_of(op->qkv, 2.0 * op->tokens * op->heads.kv_heads * op->heads.width));
    }
    case OP_sum_squares:
        return moving(4.0 * ((const SumSquaresOp *)any)->count);
    case OP_adam: {
        const AdamOp *op = any;
        return moving((7 + op->clear) * 4.0 * op->count + bytes_of(op->weights, op->count));
    }
    case OP_adam_8bit: {
        const Adam8BitOp *op = any;
        double count = (double)op->blocks * MOMENT_BLOCK;
        return moving((3 + op->clear) * 4.0 * count + 4.0 * op->blocks * sizeof(MomentBlock) +
                      bytes_of(op->weights, count));
    }
    case OP_divergence: {
        const DivergenceOp *op = any;
        double count = (double)op->rows * op->teacher.vocabulary;
        return moving(8 * count + bytes_of(op->d_logits, count));
    }
    case OP_norm:
        return moving((2 + !!((const NormOp *)any)->addend.data) * norm_bytes(any));
    case OP_norm_backward:
        return moving((3 + ((const NormBackwardOp *)any)->add) * norm_bytes(any));
    case OP_activation:
    case OP_activation_backward: {
        const ActivationOp *op = any;
        int inputs = activation_inputs(op->kind);
        int arrays = kind == OP_activation ? inputs + 1 : 2 * inputs + 1 + !!op->out.data;
        return moving(arrays * bytes_of(op->in, (double)op->rows * op->width));
    }
    case OP_logprob:
        return moving(4 * logit_count(any));
    case OP_logprob_backward:
        return moving(4 * logit_count(any) +
                      bytes_of(((const LogprobBackwardOp *)any)->d_logits, logit_count(any)));
    case OP_sample: {
        const SampleOp *op = any;
        return moving(4.0 * op->count * op->logits.vocabulary);
    }
    case OP_route:
    case OP_route_backward: {
        const Routing *routing = any;
        return moving(8.0 * routing->tokens * routing->experts);
    }
    case OP_combine: {
        const CombineOp *op = any;
        double count = (double)op->tokens * op->width;
        return moving((op->chosen + 1) * bytes_of(op->rows, count) + bytes_of(op->addend, count));
    }
    case OP_combine_backward: {
        const CombineBackwardOp *op = any;
        return moving(3 * bytes_of(op->rows, (double)op->count * op->width));
    }
    case OP_expert_product:
        return cost_of_expert_product(any);
    case OP_clamped_glu:
    case OP_clamped_glu_backward: {
        const ClampedGluOp *op = any;
        return moving((kind == OP_clamped_glu ? 3 : 5) *
                      bytes_of(op->in, (double)op->rows * op->width));
    }
    default:
        return (Cost){0};
    }
}

Cost cost_on_host(OpKind kind, const void *op) {
    if (kind == OP_attention_decode)
        return cost_of_lanes(op);
    bool has_spans = kind == OP_attention || kind == OP_attention_backward;
    return cost_of(kind, op, has_spans ? attention_pairs(op) : 0);
}
