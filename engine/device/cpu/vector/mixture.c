/* A mixture of experts: routing, combining, the products of decoding, and gpt-oss's activation. */
#include "engine/device/cpu/vector/simd.h"

/* By insertion into a sorted list, which few logits enter. Gives the largest. */
static float choose_experts(const Routing *routing, const float *logits, int32_t *choices) {
    float best[MAX_CHOSEN] = {0};
    int last = routing->chosen - 1;
    for (int e = 0; e < routing->experts; e++) {
        float logit = isnan(logits[e]) ? -INFINITY : logits[e];
        if (e > last && logit <= best[last])
            continue;
        int at = MIN(e, last);
        for (; at > 0 && logit > best[at - 1]; at--) {
            best[at] = best[at - 1];
            choices[at] = choices[at - 1];
        }
        best[at] = logit;
        choices[at] = e;
    }
    return best[0];
}

static void route_token(const RouteOp *op, size_t token) {
    const Routing *routing = &op->routing;
    int count = routing->experts;
    float *row = routing->probabilities + token * count;
    for (int e = 0; op->bias.data && e < count; e += LANES)
        store(row + e, count - e, load(row + e, count - e) + load_weights(op->bias, e, count - e));
    float largest = choose_experts(routing, row, routing->choices + token * routing->chosen);
    Vec sum = {0};
    for (int e = 0; e < count; e += LANES) {
        Vec power = keep_first(exponential(load(row + e, count - e) - largest), count - e, 0);
        store(row + e, count - e, power);
        sum += power;
    }
    float scale = 1 / sum_lanes(sum);
    for (int e = 0; e < count; e += LANES)
        store(row + e, count - e, load(row + e, count - e) * scale);
}

/* A counting sort. */
static void sort_rows(const RouteOp *op) {
    const Routing *routing = &op->routing;
    int32_t next[MAX_EXPERTS] = {0};
    int rows = routing->tokens * routing->chosen;
    for (int choice = 0; choice < rows; choice++)
        next[routing->choices[choice]]++;
    routing->starts[0] = 0;
    for (int e = 0; e < routing->experts; e++) {
        if (op->loads)
            op->loads[e] += next[e];
        routing->starts[e + 1] = routing->starts[e] + next[e];
        next[e] = routing->starts[e];
    }
    for (int choice = 0; choice < rows; choice++) {
        int token = choice / routing->chosen, expert = routing->choices[choice];
        int row = routing->places[choice] = next[expert]++;
        routing->row_tokens[row] = token;
        routing->row_experts[row] = expert;
        routing->row_weights[row] = routing_weight(routing, token, expert);
    }
}

void KERNEL(route)(Stream *stream UNUSED, const RouteOp *op) {
    const Routing *routing = &op->routing;
#pragma omp parallel for schedule(static) if (WORTH_THREADS(routing->tokens * routing->experts))
    for (int t = 0; t < routing->tokens; t++)
        route_token(op, t);
    sort_rows(op);
}

/* The weights are a softmax over the chosen experts if they are renormalised, and otherwise part of
 * one over all. So the mean of their gradients is taken from the former, or from all. */
void KERNEL(route_backward)(Stream *stream UNUSED, const RouteBackwardOp *op) {
    const Routing *routing = &op->routing;
    int count = routing->experts;
#pragma omp parallel for schedule(static) if (WORTH_THREADS(routing->tokens * count))
    for (size_t t = 0; t < (size_t)routing->tokens; t++) {
        const float *p = routing->probabilities + t * count;
        const int32_t *places = routing->places + t * routing->chosen;
        float *d_logits = floats(op->d_logits) + t * count, mean = 0;
        for (int j = 0; j < routing->chosen; j++)
            mean += routing->row_weights[places[j]] * op->d_row_weights[places[j]];
        float of_chosen = routing->renormalise ? mean : 0, of_all = mean - of_chosen;
        float mean_load = op->balance != 0 ? dot(p, op->loads, count) : 0;
        for (int e = 0; e < count; e += LANES) {
            Vec loads = op->balance != 0 ? load(op->loads + e, count - e) : splat(0);
            store(d_logits + e, count - e,
                  load(p + e, count - e) * (op->balance * (loads - mean_load) - of_all));
        }
        for (int j = 0; j < routing->chosen; j++)
            d_logits[routing->row_experts[places[j]]] +=
                routing->row_weights[places[j]] * (op->d_row_weights[places[j]] - of_chosen);
    }
}

INLINE float weight_of(const float *weights, size_t row, bool gated) {
    return !weights ? 1 : gated ? sigmoid(splat(weights[row]))[0] : weights[row];
}

void KERNEL(combine)(Stream *stream UNUSED, const CombineOp *op) {
    int width = op->width;
#pragma omp parallel for schedule(static) if (WORTH_THREADS((size_t)op->tokens * width))
    for (size_t t = 0; t < (size_t)op->tokens; t++) {
        const float *rows[MAX_CHOSEN];
        float weights[MAX_CHOSEN];
        for (int j = 0; j < op->chosen; j++) {
            size_t row = op->places ? (size_t)op->places[t * op->chosen + j] : t;
            rows[j] = floats(op->rows) + row * width;
            weights[j] = weight_of(op->weights, row, op->gated);
        }
        for (int c = 0; c < width; c += LANES) {
            Vec sum = {0};
            for (int j = 0; j < op->chosen; j++)
                sum += weights[j] * load(rows[j] + c, width - c);
            store(floats(op->out) + t * width + c, width - c,
                  sum + load_optional(op->addend, t * width + c, width - c));
        }
    }
}

void KERNEL(combine_backward)(Stream *stream UNUSED, const CombineBackwardOp *op) {
    int width = op->width;
#pragma omp parallel for schedule(static) if (WORTH_THREADS((size_t)op->count * width))
    for (size_t r = 0; r < (size_t)op->count; r++) {
        size_t token = op->row_tokens ? (size_t)op->row_tokens[r] : r;
        const float *d_out = floats(op->d_out) + token * width;
        float *row = floats(op->rows) + r * width, weight = weight_of(op->weights, r, op->gated);
        Vec sum = {0};
        for (int c = 0; c < width; c += LANES) {
            Vec d = load(d_out + c, width - c);
            sum += d * load(row + c, width - c);
            store(row + c, width - c, weight * d);
        }
        op->d_weights[r] = sum_lanes(sum) * (op->gated ? weight * (1 - weight) : 1);
    }
}

void KERNEL(expert_product)(Stream *stream, const ExpertProductOp *op) {
    for (int first = 0, end = 0; first < op->rows; first = end) {
        int expert = op->row_experts[first];
        while (end < op->rows && op->row_experts[end] == expert)
            end++;
        Buf out = buf_at(op->out, (size_t)first * op->out_stride);
        MatmulOp product = {MATMUL_NT,
                            end - first,
                            op->n,
                            op->k,
                            .a = buf_at(op->a, (size_t)first * op->k),
                            .b = expert_matrix(op, expert),
                            .out = out,
                            .addend = op->add ? out : (Buf){0},
                            .a_stride = op->k,
                            .out_stride = op->out_stride,
                            .use = MATMUL_DECODE};
        if (op->bias.data)
            product.bias = buf_at(op->bias, expert * op->bias_stride);
        KERNEL(matmul)(stream, &product);
    }
}

#define EVERY_OTHER(lane, first) ((first) + 2 * (lane))
#define IN_TURN(lane, first) ((first) + (lane) / 2 + (lane) % 2 * LANES)

/* Up to LANES of the activation's pairs. */
typedef struct {
    Vec gates, values;
} Pairs;

INLINE Pairs load_pairs(const float *from, ptrdiff_t left) {
    Vec low = load(from, 2 * left);
    Vec high = 2 * left > LANES ? load(from + LANES, 2 * left - LANES) : splat(0);
    return (Pairs){SHUFFLE(low, high, FOR_LANES(EVERY_OTHER, 0)),
                   SHUFFLE(low, high, FOR_LANES(EVERY_OTHER, 1))};
}

INLINE void store_pairs(float *to, ptrdiff_t left, Pairs pairs) {
    store(to, 2 * left, SHUFFLE(pairs.gates, pairs.values, FOR_LANES(IN_TURN, 0)));
    if (2 * left > LANES)
        store(to + LANES, 2 * left - LANES,
              SHUFFLE(pairs.gates, pairs.values, FOR_LANES(IN_TURN, LANES / 2)));
}

/* NaN stays NaN. */
INLINE Pairs clamp_pairs(Pairs raw, float limit) {
    Vec values = choose(raw.values > limit, splat(limit), raw.values);
    return (Pairs){choose(raw.gates > limit, splat(limit), raw.gates),
                   choose(values < -limit, splat(-limit), values)};
}

void KERNEL(clamped_glu)(Stream *stream UNUSED, const ClampedGluOp *op) {
    ptrdiff_t count = (ptrdiff_t)op->rows * op->width;
#pragma omp parallel for schedule(static) if (WORTH_THREADS(count))
    for (ptrdiff_t at = 0; at < count; at += LANES) {
        Pairs in = clamp_pairs(load_pairs(floats(op->in) + 2 * at, count - at), op->limit);
        store(floats(op->out) + at, count - at,
              in.gates * sigmoid(op->alpha * in.gates) * (in.values + 1));
    }
}

void KERNEL(clamped_glu_backward)(Stream *stream UNUSED, const ClampedGluBackwardOp *op) {
    const ClampedGluOp *glu = &op->forward;
    ptrdiff_t count = (ptrdiff_t)glu->rows * glu->width;
#pragma omp parallel for schedule(static) if (WORTH_THREADS(count))
    for (ptrdiff_t at = 0; at < count; at += LANES) {
        Pairs raw = load_pairs(floats(glu->in) + 2 * at, count - at),
              in = clamp_pairs(raw, glu->limit);
        Vec open = sigmoid(glu->alpha * in.gates);
        Vec d = load(floats(op->d_out) + at, count - at) * open;
        Vec d_gates = d * (1 + glu->alpha * in.gates * (1 - open)) * (in.values + 1);
        store_pairs(floats(op->d_in) + 2 * at, count - at,
                    (Pairs){choose(in.gates == raw.gates, d_gates, splat(0)),
                            choose(in.values == raw.values, d * in.gates, splat(0))});
    }
}
