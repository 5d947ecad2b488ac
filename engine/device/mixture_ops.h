/* The ops of a mixture of experts, under the conventions of ops.h.
 *
 * Each token chooses some experts, and gets a row for each choice. The rows are sorted by expert
 * and then by token, so those of one expert are a matrix. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "engine/device/buf.h"

enum { MAX_EXPERTS = 1024, MAX_CHOSEN = 32 };

typedef struct {
    int tokens, experts, chosen;
    bool renormalise;     /* a token's weights sum to 1, as if the softmax came after the choice */
    float *probabilities; /* [tokens, experts] */
    int32_t *choices;     /* [tokens, chosen] experts, the likeliest first */
    int32_t *places;      /* [tokens, chosen] the row of each choice */
    int32_t *starts;      /* [experts + 1] each expert's first row */
    int32_t *row_tokens, *row_experts; /* [tokens * chosen] */
    float *row_weights;                /* likewise */
} Routing;

/* The weight of a token's choice of this expert. */
KERNEL_INLINE float routing_weight(const Routing *routing, size_t token, int expert) {
    const float *probabilities = routing->probabilities + token * routing->experts;
    float total = 0;
    for (int j = 0; j < routing->chosen; j++)
        total += probabilities[routing->choices[token * routing->chosen + j]];
    return routing->renormalise ? probabilities[expert] / total : probabilities[expert];
}

/* Fills the routing from the router's logits, which `probabilities` holds beforehand. Of equal
 * logits the first is chosen, and NaN counts as the least, so the rows are valid for any input. */
typedef struct {
    Routing routing;
    Buf bias;     /* optional [experts], added to the logits */
    float *loads; /* optional, += [experts] the rows of each */
} RouteOp;

/* The loss also has the term balance * sum(loads[e] * probabilities[t, e]), with constant loads. */
typedef struct {
    Routing routing;
    const float *d_row_weights;
    float balance;
    const float *loads; /* [experts]; not read if `balance` is 0 */
    Buf d_logits;       /* [tokens, experts] */
} RouteBackwardOp;

/* out[t] = addend[t] + the sum over the token's rows r of weights[r] * rows[r]. */
typedef struct {
    int tokens, chosen, width;
    const int32_t *places; /* optional if `chosen` is 1: token t then has row t */
    const float *weights;  /* optional: all are 1 */
    bool gated;            /* each weight goes through a sigmoid */
    Buf rows;              /* [tokens * chosen, width] */
    Buf addend;            /* optional, and may be `out` */
    Buf out;               /* [tokens, width] */
} CombineOp;

/* For any run of the rows, which it replaces by their gradients. */
typedef struct {
    int count, width;
    const int32_t *row_tokens; /* optional [count]: row r is then token r's */
    const float *weights;      /* [count] */
    bool gated;
    Buf d_out;        /* [tokens, width] */
    Buf rows;         /* [count, width] */
    float *d_weights; /* [count] */
} CombineBackwardOp;

/* out[r] = a[r] times the transpose of its expert's b[n, k], plus that expert's bias. The host need
 * not know the experts, so a decoded token can be replayed. It is meant for few rows an expert. A
 * row's result is the same in every call that has all the rows of its expert. */
typedef struct {
    int rows, n, k;
    const int32_t *row_experts;   /* [rows] */
    Buf a;                        /* [rows, k] */
    Buf b, bias;                  /* of expert 0; the bias is optional */
    size_t b_stride, bias_stride; /* from one expert's to the next; 0 if only one is at hand */
    Buf out;
    int out_stride;
    bool add; /* out += */
} ExpertProductOp;

/* A quantized `b` has its stride in bytes, since experts do not lie whole blocks apart. */
KERNEL_INLINE Buf expert_matrix(const ExpertProductOp *op, size_t expert) {
    size_t unit = type_is_quantized(op->b.type) ? 1 : type_size(op->b.type);
    return (Buf){(char *)op->b.data + expert * op->b_stride * unit, op->b.type};
}

/* gpt-oss's activation. `in` has a gate g and a value v in turn for each element of `out`, which is
 * g * sigmoid(alpha * g) * (v + 1), with g held below `limit` and v within it on both sides. */
typedef struct {
    int rows, width; /* of `out` */
    float alpha, limit;
    Buf in, out;
} ClampedGluOp;

typedef struct {
    ClampedGluOp forward; /* its `out` is not used */
    Buf d_out, d_in;
} ClampedGluBackwardOp;

#define MIXTURE_OPS(X)                                                                             \
    X(route, RouteOp)                                                                              \
    X(route_backward, RouteBackwardOp)                                                             \
    X(combine, CombineOp)                                                                          \
    X(combine_backward, CombineBackwardOp)                                                         \
    X(expert_product, ExpertProductOp)                                                             \
    X(clamped_glu, ClampedGluOp)                                                                   \
    X(clamped_glu_backward, ClampedGluBackwardOp)
