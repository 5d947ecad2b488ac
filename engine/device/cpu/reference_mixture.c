/* The reference ops of a mixture of experts. */
#include <math.h>

#include "engine/device/cpu/reference.h"

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static void choose_experts(const Routing *routing, const float *logits, int32_t *choices) {
    bool taken[MAX_EXPERTS] = {0};
    for (int j = 0; j < routing->chosen; j++) {
        int best = -1;
        for (int e = 0; e < routing->experts; e++)
            if (!taken[e] && (best < 0 || logits[e] > fmaxf(logits[best], -INFINITY)))
                best = e;
        choices[j] = best;
        taken[best] = true;
    }
}

static void softmax(float *values, int count) {
    double largest = -INFINITY, sum = 0;
    for (int i = 0; i < count; i++)
        largest = fmax(largest, values[i]);
    for (int i = 0; i < count; i++)
        sum += exp(values[i] - largest);
    for (int i = 0; i < count; i++)
        values[i] = exp(values[i] - largest) / sum;
}

void reference_route(Stream *stream UNUSED, const RouteOp *op) {
    const Routing *routing = &op->routing;
    for (size_t t = 0; t < (size_t)routing->tokens; t++) {
        float *logits = routing->probabilities + t * routing->experts;
        for (int e = 0; e < routing->experts; e++)
            logits[e] += (float)element(op->bias, e);
        choose_experts(routing, logits, routing->choices + t * routing->chosen);
        softmax(logits, routing->experts);
    }
    int row = routing->starts[0] = 0;
    for (int e = 0; e < routing->experts; routing->starts[++e] = row) {
        for (int choice = 0; choice < routing->tokens * routing->chosen; choice++) {
            if (routing->choices[choice] != e)
                continue;
            routing->row_tokens[row] = choice / routing->chosen;
            routing->row_experts[row] = e;
            routing->row_weights[row] = routing_weight(routing, choice / routing->chosen, e);
            routing->places[choice] = row++;
        }
        if (op->loads)
            op->loads[e] += row - routing->starts[e];
    }
}

void reference_route_backward(Stream *stream UNUSED, const RouteBackwardOp *op) {
    const Routing *routing = &op->routing;
    for (size_t t = 0; t < (size_t)routing->tokens; t++) {
        const float *p = routing->probabilities + t * routing->experts;
        const int32_t *choices = routing->choices + t * routing->chosen;
        const int32_t *places = routing->places + t * routing->chosen;
        double d_p[MAX_EXPERTS], total = 0, d_total = 0, mean = 0;
        for (int j = 0; j < routing->chosen; j++)
            total += p[choices[j]];
        for (int j = 0; j < routing->chosen; j++)
            d_total -= op->d_row_weights[places[j]] * p[choices[j]] / (total * total);
        for (int e = 0; e < routing->experts; e++)
            d_p[e] = op->balance != 0 ? op->balance * op->loads[e] : 0;
        for (int j = 0; j < routing->chosen; j++) {
            double d_weight = op->d_row_weights[places[j]];
            d_p[choices[j]] += routing->renormalise ? d_weight / total + d_total : d_weight;
        }
        for (int e = 0; e < routing->experts; e++)
            mean += p[e] * d_p[e];
        for (int e = 0; e < routing->experts; e++)
            floats(op->d_logits)[t * routing->experts + e] = p[e] * (d_p[e] - mean);
    }
}

void reference_combine(Stream *stream UNUSED, const CombineOp *op) {
    for (size_t t = 0; t < (size_t)op->tokens; t++)
        for (int c = 0; c < op->width; c++) {
            double sum = element(op->addend, t * op->width + c);
            for (int j = 0; j < op->chosen; j++) {
                size_t row = op->places ? (size_t)op->places[t * op->chosen + j] : t;
                double weight = op->weights ? op->weights[row] : 1;
                sum +=
                    (op->gated ? sigmoid(weight) : weight) * element(op->rows, row * op->width + c);
            }
            floats(op->out)[t * op->width + c] = sum;
        }
}

void reference_combine_backward(Stream *stream UNUSED, const CombineBackwardOp *op) {
    for (size_t r = 0; r < (size_t)op->count; r++) {
        size_t token = op->row_tokens ? (size_t)op->row_tokens[r] : r;
        const float *d_out = floats(op->d_out) + token * op->width;
        float *row = floats(op->rows) + r * op->width;
        double weight = op->gated ? sigmoid(op->weights[r]) : op->weights[r], sum = 0;
        for (int c = 0; c < op->width; c++) {
            sum += (double)d_out[c] * row[c];
            row[c] = weight * d_out[c];
        }
        op->d_weights[r] = op->gated ? sum * weight * (1 - weight) : sum;
    }
}

void reference_expert_product(Stream *stream UNUSED, const ExpertProductOp *op) {
    for (size_t r = 0; r < (size_t)op->rows; r++)
        for (size_t j = 0; j < (size_t)op->n; j++) {
            size_t expert = op->row_experts[r];
            float *out = floats(op->out) + r * op->out_stride + j;
            double sum = (op->add ? *out : 0) + element(op->bias, expert * op->bias_stride + j);
            for (size_t p = 0; p < (size_t)op->k; p++)
                sum += element(op->a, r * op->k + p) *
                       element(expert_matrix(op, expert), j * op->k + p);
            *out = sum;
        }
}

static double clamped(double x, double least, double most) {
    return x < least ? least : x > most ? most : x;
}

void reference_clamped_glu(Stream *stream UNUSED, const ClampedGluOp *op) {
    for (size_t i = 0; i < (size_t)op->rows * op->width; i++) {
        double gate = clamped(element(op->in, 2 * i), -INFINITY, op->limit);
        double value = clamped(element(op->in, 2 * i + 1), -op->limit, op->limit);
        floats(op->out)[i] = gate * sigmoid(op->alpha * gate) * (value + 1);
    }
}

/* As in PyTorch, an input at its limit still has a gradient. */
void reference_clamped_glu_backward(Stream *stream UNUSED, const ClampedGluBackwardOp *op) {
    const ClampedGluOp *glu = &op->forward;
    for (size_t i = 0; i < (size_t)glu->rows * glu->width; i++) {
        double raw_gate = element(glu->in, 2 * i), raw_value = element(glu->in, 2 * i + 1);
        double gate = clamped(raw_gate, -INFINITY, glu->limit);
        double value = clamped(raw_value, -glu->limit, glu->limit);
        double open = sigmoid(glu->alpha * gate), d_out = element(op->d_out, i);
        double slope = open + glu->alpha * gate * open * (1 - open);
        floats(op->d_in)[2 * i] = gate == raw_gate ? d_out * slope * (value + 1) : 0;
        floats(op->d_in)[2 * i + 1] = value == raw_value ? d_out * gate * open : 0;
    }
}
