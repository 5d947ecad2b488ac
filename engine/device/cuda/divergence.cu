/* The divergence of a student's distribution from a teacher's, and its gradient: a block for each
 * pair of rows, which it reads three times. */
#include <float.h>

#include "engine/device/cuda/pack.cuh"

constexpr int MOST_THREADS = 512;

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define FOR_ROW(at, count) for (int at = threadIdx.x * PACK; at < (count); at += blockDim.x * PACK)

struct Softmax {
    const float *logits;
    float scale, top, log_sum;

    DEVICE float logprob(float logit) const {
        return (logit - top) * scale - log_sum;
    }
};

/* In one pass: each thread keeps its sum relative to the largest logit that it has met. */
DEVICE Softmax softmax_of(const float *logits, int count, float scale) {
    float top = -FLT_MAX, sum = 0;
    FOR_ROW(at, count) {
        Pack pack = load(logits, at, count - at);
        float before = top;
        FOR_PACK(i) {
            top = at + i < count ? fmaxf(top, pack.at[i]) : top;
        }
        sum *= __expf((before - top) * scale);
        FOR_PACK(i) {
            sum += at + i < count ? __expf((pack.at[i] - top) * scale) : 0;
        }
    }
    float highest = block_reduce(top, Larger());
    sum = block_reduce(sum * __expf((top - highest) * scale), Add());
    return {logits, scale, highest, logf(sum)};
}

struct Odds {
    float q, p;
    float student_excess, teacher_excess; /* log(q / m) and log(p / m) */
};

struct Pair {
    Softmax student, teacher;
    float beta, log_beta, log_rest; /* the last is of 1 - beta */

    /* At a beta of 0, m is q; and at 1, p. */
    DEVICE Odds odds(float student_logit, float teacher_logit) const {
        float log_q = student.logprob(student_logit), log_p = teacher.logprob(teacher_logit);
        float log_m = beta == 0 ? log_q : log_p;
        if (beta > 0 && beta < 1) {
            float a = log_q + log_rest, b = log_p + log_beta;
            log_m = fmaxf(a, b) + log1pf(__expf(-fabsf(a - b)));
        }
        return {__expf(log_q), __expf(log_p), log_q - log_m, log_p - log_m};
    }
};

static __global__ void __launch_bounds__(MOST_THREADS) diverge(DivergenceOp op) {
    size_t row = blockIdx.x;
    int count = op.teacher.vocabulary;
    float beta = op.beta, of_student = beta == 1 ? 1 : 1 - beta, of_teacher = beta == 0 ? 1 : beta;
    Pair pair = {softmax_of(logits_row(op.student, row), count, op.student_scale),
                 softmax_of(logits_row(op.teacher, row), count, op.teacher_scale), beta, logf(beta),
                 log1pf(-beta)};
    float student_kl = 0, teacher_kl = 0;
    FOR_ROW(at, count) {
        Pack student = load(pair.student.logits, at, count - at);
        Pack teacher = load(pair.teacher.logits, at, count - at);
        FOR_PACK(i) {
            Odds odds = pair.odds(student.at[i], teacher.at[i]);
            student_kl += at + i < count ? odds.q * odds.student_excess : 0;
            teacher_kl += at + i < count ? odds.p * odds.teacher_excess : 0;
        }
    }
    student_kl = block_reduce(student_kl, Add());
    teacher_kl = block_reduce(teacher_kl, Add());
    if (threadIdx.x == 0)
        op.divergences[row] = of_student * student_kl + of_teacher * teacher_kl;
    if (!op.d_divergences)
        return;

    float factor = op.d_divergences[row] * op.student_scale * of_student;
    float over_cap = op.student.cap ? 1 / op.student.cap : 0;
    FOR_ROW(at, op.student.vocabulary) {
        Pack student = load(pair.student.logits, at, count - at), slopes;
        Pack teacher = load(pair.teacher.logits, at, count - at);
        FOR_PACK(i) {
            Odds odds = pair.odds(student.at[i], teacher.at[i]);
            float tangent = student.at[i] * over_cap;
            float slope = beta == 0 ? odds.q - odds.p : odds.q * (odds.student_excess - student_kl);
            slopes.at[i] = at + i < count ? factor * slope * (1 - tangent * tangent) : 0;
        }
        store(op.d_logits, row * op.student.stride + at, op.student.vocabulary - at, slopes);
    }
}

void cuda_divergence(Stream *stream, const DivergenceOp *op) {
    launch(stream, diverge, grid_of_rows(op->rows, op->student.vocabulary, MOST_THREADS), *op);
}
