/* The divergence of a student's distribution from a teacher's, and its gradient. A thread takes a
 * pair of rows through all its passes, while they are in its cache. */
#include <float.h>

#include "engine/device/cpu/vector/simd.h"

enum { BLOCK = 1024 }; /* terms summed in fp32 before the sum moves to a double */

typedef struct {
    const float *logits;
    int count;
    float scale, top, log_sum;
} Softmax;

INLINE Vec logprobs_at(Softmax row, int i) {
    return (load(row.logits + i, row.count - i) - row.top) * row.scale - row.log_sum;
}

static Softmax softmax_of(const float *logits, int count, float scale) {
    Vec top = splat(-FLT_MAX);
    for (int i = 0; i < count; i += LANES)
        top = larger(keep_first(load(logits + i, count - i), count - i, -FLT_MAX), top);
    Softmax row = {logits, count, scale, largest_lane(top), 0};
    double sum = 0;
    for (int first = 0; first < count; first += BLOCK) {
        Vec part = {0};
        for (int i = first; i < MIN(first + BLOCK, count); i += LANES)
            part += keep_first(exponential(logprobs_at(row, i)), count - i, 0);
        sum += sum_lanes(part);
    }
    row.log_sum = (float)log(sum);
    return row;
}

/* log(1 + e^-|x|), by the series of atanh, whose argument is at most 1/3. */
INLINE Vec softplus_excess(Vec x) {
    Vec small = exponential(-larger(x, -x)), z = small / (2 + small), series = splat(2.0f / 15);
    UNROLL
    for (int power = 13; power > 0; power -= 2)
        series = series * (z * z) + 2.0f / (float)power;
    return z * series;
}

typedef struct {
    Softmax student, teacher;
    float beta, log_beta, log_rest; /* the last is of 1 - beta */
} Pair;

typedef struct {
    Vec q, p;
    Vec student_excess, teacher_excess; /* log(q / m) and log(p / m) */
} Terms;

/* At a beta of 0, m is q; and at 1, p. */
INLINE Terms terms_at(const Pair *pair, int i) {
    Vec log_q = logprobs_at(pair->student, i), log_p = logprobs_at(pair->teacher, i);
    Vec log_m = pair->beta == 0 ? log_q : log_p;
    if (pair->beta > 0 && pair->beta < 1) {
        Vec a = log_q + pair->log_rest, b = log_p + pair->log_beta;
        log_m = larger(a, b) + softplus_excess(a - b);
    }
    return (Terms){exponential(log_q), pair->beta < 1 ? exponential(log_p) : splat(0),
                   log_q - log_m, log_p - log_m};
}

static void diverge_row(const DivergenceOp *op, int r) {
    int count = op->teacher.vocabulary;
    float beta = op->beta, of_student = beta == 1 ? 1 : 1 - beta, of_teacher = beta == 0 ? 1 : beta;
    const Pair pair = {softmax_of(logits_row(op->student, r), count, op->student_scale),
                       softmax_of(logits_row(op->teacher, r), count, op->teacher_scale), beta,
                       logf(beta), log1pf(-beta)};
    double student_kl = 0, teacher_kl = 0;
    for (int first = 0; first < count; first += BLOCK) {
        Vec student = {0}, teacher = {0};
        for (int i = first; i < MIN(first + BLOCK, count); i += LANES) {
            Terms terms = terms_at(&pair, i);
            student += keep_first(terms.q * terms.student_excess, count - i, 0);
            teacher += keep_first(terms.p * terms.teacher_excess, count - i, 0);
        }
        student_kl += sum_lanes(student);
        teacher_kl += sum_lanes(teacher);
    }
    op->divergences[r] = (float)(of_student * student_kl + of_teacher * teacher_kl);
    if (!op->d_divergences)
        return;

    float *d_logits = floats(op->d_logits) + (size_t)r * op->student.stride;
    float factor = op->d_divergences[r] * op->student_scale * of_student, cap = op->student.cap;
    for (int i = 0; i < count; i += LANES) {
        Terms terms = terms_at(&pair, i);
        Vec slope =
            beta == 0 ? terms.q - terms.p : terms.q * (terms.student_excess - (float)student_kl);
        if (cap)
            slope *= soft_cap_slope(load(pair.student.logits + i, count - i), cap);
        store(d_logits + i, count - i, factor * slope);
    }
    memset(d_logits + count, 0, (op->student.vocabulary - count) * sizeof *d_logits);
}

void KERNEL(divergence)(Stream *stream UNUSED, const DivergenceOp *op) {
    size_t size = op->teacher.vocabulary;
#pragma omp parallel for schedule(static) if (WORTH_THREADS(op->rows * size))
    for (int r = 0; r < op->rows; r++)
        diverge_row(op, r);
}
