/* Softmax over the vocabulary: log-probabilities, their gradient, and sampling. */
#include <float.h>

#include "engine/device/cpu/vector/simd.h"
#include "engine/device/lane.h"

enum { BLOCK = 1024 }; /* logits summed in fp32 before the sum moves to a double */

/* A token's weight is exp((logit - top) * scale), or 0 if its logit is below `least`. */
typedef struct {
    const float *logits;
    int count;
    float top, scale, least;
} Weights;

typedef struct {
    double total;  /* of the weights */
    double moment; /* of weight times its logarithm */
} Sums;

static Weights weights_of(const float *logits, int count, float scale) {
    Vec top = splat(-FLT_MAX);
    for (int i = 0; i < count; i += LANES)
        top = larger(keep_first(load(logits + i, count - i), count - i, -FLT_MAX), top);
    return (Weights){logits, count, largest_lane(top), scale, -INFINITY};
}

static Sums sum_block(Weights w, int first, int size) {
    Vec total = {0}, moment = {0};
    for (int i = first, end = MIN(first + size, w.count); i < end; i += LANES) {
        Vec logits = load(w.logits + i, end - i), exponent = (logits - w.top) * w.scale;
        Vec weight =
            keep_first(choose(logits < w.least, splat(0), exponential(exponent)), end - i, 0);
        total += weight;
        moment += weight * exponent;
    }
    return (Sums){sum_lanes(total), sum_lanes(moment)};
}

static Sums sum_all(Weights w) {
    Sums sums = {0};
    for (int first = 0; first < w.count; first += BLOCK) {
        Sums block = sum_block(w, first, BLOCK);
        sums.total += block.total;
        sums.moment += block.moment;
    }
    return sums;
}

static float logprob_of(Weights w, Sums sums, int id) {
    return (w.logits[id] - w.top) * w.scale - log(sums.total);
}

void KERNEL(soft_cap)(Stream *stream UNUSED, const SoftCapOp *op) {
    int count = op->logits.vocabulary;
    float cap = op->logits.cap;
#pragma omp parallel for collapse(2) schedule(static) if (WORTH_THREADS((size_t)op->rows * count))
    for (int r = 0; r < op->rows; r++)
        for (int first = 0; first < count; first += BLOCK) {
            float *logits = logits_row(op->logits, r);
            for (int i = first, end = MIN(first + BLOCK, count); i < end; i += LANES)
                store(logits + i, end - i, soft_capped(load(logits + i, end - i), cap));
        }
}

void KERNEL(logprob)(Stream *stream UNUSED, const LogprobOp *op) {
    size_t size = op->logits.vocabulary;
#pragma omp parallel for schedule(static) if (WORTH_THREADS(op->rows * size))
    for (int r = 0; r < op->rows; r++) {
        Weights w = weights_of(logits_row(op->logits, r), op->logits.vocabulary, op->scale);
        Sums sums = sum_all(w);
        op->normalizers[r] = (double)w.top * w.scale + log(sums.total);
        op->logprobs[r] = logprob_of(w, sums, op->targets[r]);
    }
}

void KERNEL(logprob_backward)(Stream *stream UNUSED, const LogprobBackwardOp *op) {
    const LogprobOp *head = &op->forward;
    int count = head->logits.vocabulary;
#pragma omp parallel for schedule(static) if (WORTH_THREADS((size_t)head->rows * count))
    for (int r = 0; r < head->rows; r++) {
        const float *logits = logits_row(head->logits, r);
        float *d_logits = floats(op->d_logits) + (size_t)r * head->logits.stride;
        float scale = head->scale, normalizer = head->normalizers[r];
        float factor = op->d_logprobs[r] * scale, cap = head->logits.cap;
        float target_slope = cap ? soft_cap_slope(splat(logits[head->targets[r]]), cap)[0] : 1;
        for (int i = 0; i < count; i += LANES) {
            Vec logit = load(logits + i, count - i);
            Vec d_logit = -factor * exponential(logit * scale - normalizer);
            store(d_logits + i, count - i, cap ? d_logit * soft_cap_slope(logit, cap) : d_logit);
        }
        d_logits[head->targets[r]] = -factor * expm1f(head->logprobs[r]) * target_slope;
    }
}

static int likeliest(Weights w) {
    for (int i = 0; i < w.count; i++)
        if (w.logits[i] == w.top)
            return i;
    return 0;
}

/* The token at which the running sum of weights passes `mass`. */
static int token_at(Weights w, double mass) {
    int first = 0;
    for (; first + BLOCK < w.count; first += BLOCK) {
        double block = sum_block(w, first, BLOCK).total;
        if (mass < block)
            break;
        mass -= block;
    }
    for (int i = first; i < w.count; i++) {
        mass -= w.logits[i] < w.least ? 0 : expf((w.logits[i] - w.top) * w.scale);
        if (mass < 0)
            return i;
    }
    return likeliest(w); /* rounding left a crumb, or the logits are not finite */
}

/* A row's tokens, divided at a logit. */
typedef struct {
    double amount;      /* of those at or above it: their number, or their weight */
    float above, below; /* the nearest logit on each side */
} Division;

INLINE Division divide_at(Weights w, float logit, bool weighed) {
    Vec negated_above = splat(-w.top), below = splat(-FLT_MAX);
    double amount = 0;
    for (int first = 0; first < w.count; first += BLOCK) {
        Vec sum = {0};
        for (int i = first, end = MIN(first + BLOCK, w.count); i < end; i += LANES) {
            Vec logits = keep_first(load(w.logits + i, end - i), end - i, -INFINITY);
            Mask is_above = logits >= logit;
            sum += choose(is_above, weighed ? exponential((logits - w.top) * w.scale) : splat(1),
                          splat(0));
            negated_above = choose(is_above, larger(-logits, negated_above), negated_above);
            below = choose(is_above, below, larger(logits, below));
        }
        amount += sum_lanes(sum);
    }
    return (Division){amount, -largest_lane(negated_above), largest_lane(below)};
}

/* The highest logit, from w.least up, at and above which the tokens come to `amount`. Each halving
 * moves a bound to a logit of the row, so they meet after a dozen or two, without a sort. */
INLINE float logit_that_holds(Weights w, double amount, bool weighed) {
    float low = fmaxf(w.least, -FLT_MAX), high = w.top;
    while (low < high) {
        float middle = low / 2 + high / 2;
        Division division = divide_at(w, middle > low ? middle : high, weighed);
        if (division.amount >= amount)
            low = division.above;
        else
            high = division.below;
    }
    return low;
}

static Weights filtered(Weights w, SampleFilter filter) {
    if (filter.top_k > 0)
        w.least = logit_that_holds(w, filter.top_k, false);
    if (filter.tail > 0)
        w.least = logit_that_holds(w, (1.0 - filter.tail) * sum_all(w).total, true);
    if (filter.min_p > 0)
        w.least = fmaxf(w.least, w.top + logf(filter.min_p) / w.scale);
    return w;
}

static int drawn_token(const SampleOp *op, Weights w, double total, double uniform) {
    if (op->greedy)
        return likeliest(w);
    if (sample_filter_is_on(op->filter) && isfinite(total)) {
        w = filtered(w, op->filter);
        total = sum_all(w).total;
    }
    return token_at(w, uniform * total);
}

void KERNEL(sample)(Stream *stream UNUSED, const SampleOp *op) {
    size_t size = op->logits.vocabulary;
#pragma omp parallel for schedule(dynamic) if (WORTH_THREADS(op->count * size))
    for (int r = 0; r < op->count; r++) {
        if (op->lanes[r].state != LANE_RUNNING)
            continue;
        Weights w = weights_of(logits_row(op->logits, r), op->logits.vocabulary, op->scale);
        Sums sums = sum_all(w);
        int id = drawn_token(op, w, sums.total, lane_uniform(&op->lanes[r]));
        float entropy = log(sums.total) - sums.moment / sums.total;
        lane_advance(op, r, (Draw){id, logprob_of(w, sums, id), entropy});
    }
}
