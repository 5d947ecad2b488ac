/* The reference ops, but for attention's. */
#include "engine/device/cpu/reference.h"

#include <math.h>
#include <string.h>

#include "engine/device/lane.h"

void reference_copy(Stream *stream UNUSED, const CopyOp *op) {
    memcpy(op->to, op->from, op->bytes);
}

void reference_zero(Stream *stream UNUSED, const ZeroOp *op) {
    memset(op->data, 0, op->bytes);
}

void reference_blend(Stream *stream UNUSED, const BlendOp *op) {
    float take = op->factor.data ? op->take * element(op->factor, 0) : op->take;
    for (size_t i = 0; i < op->count; i++)
        floats(op->out)[i] =
            take * element(op->in, i) + (op->keep ? op->keep * element(op->out, i) : 0);
}

void reference_matmul(Stream *stream UNUSED, const MatmulOp *op) {
    for (size_t i = 0; i < (size_t)op->m; i++)
        for (size_t j = 0; j < (size_t)op->n; j++) {
            size_t at = i * op->out_stride + j;
            double sum = element(op->addend, at) + element(op->bias, j);
            for (size_t p = 0; p < (size_t)op->k; p++) {
                size_t a = op->form == MATMUL_TN ? p * op->a_stride + i : i * op->a_stride + p;
                size_t b = op->form == MATMUL_NT ? j * op->k + p : p * op->n + j;
                sum += floats(op->a)[a] * element(op->b, b);
            }
            floats(op->out)[at] = sum;
        }
}

void reference_column_sum(Stream *stream UNUSED, const ColumnSumOp *op) {
    for (int c = 0; c < op->width; c++) {
        double sum = 0;
        for (size_t r = 0; r < (size_t)op->rows; r++)
            sum += element(op->in, r * op->width + c);
        op->sums[c] += sum;
    }
}

void reference_gather(Stream *stream UNUSED, const LookupOp *op) {
    for (size_t i = 0; i < (size_t)op->count; i++) {
        int64_t row = op->ids[i] - op->first_id;
        float *out = floats(op->rows) + i * op->width;
        for (int c = 0; c < op->width && row >= 0 && row < op->table_rows; c++)
            out[c] = (op->add ? out[c] : 0) + element(op->table, row * op->width + c);
    }
}

void reference_scatter_add(Stream *stream UNUSED, const LookupOp *op) {
    for (size_t i = 0; i < (size_t)op->count; i++) {
        int64_t row = op->ids[i] - op->first_id;
        for (int c = 0; c < op->width && row >= 0 && row < op->table_rows; c++)
            floats(op->table)[row * op->width + c] += element(op->rows, i * op->width + c);
    }
}

/* A norm maps x to (x - mean) * scale. */
static void norm_moments(const NormOp *op, const float *x, double *mean, double *scale) {
    double sum = 0, squares = 0;
    for (int c = 0; c < op->width; c++)
        sum += x[c];
    *mean = op->kind == NORM_LAYER ? sum / op->width : 0;
    for (int c = 0; c < op->width; c++)
        squares += (x[c] - *mean) * (x[c] - *mean);
    *scale = 1 / sqrt(squares / op->width + op->epsilon);
}

static double norm_gain(const NormOp *op, int column) {
    return norm_gain_offset(op) + element(op->gain, column);
}

void reference_norm(Stream *stream UNUSED, const NormOp *op) {
    for (size_t r = 0; r < (size_t)op->rows; r++) {
        const float *x = floats(op->in) + norm_row(op, r);
        double mean, scale;
        norm_moments(op, x, &mean, &scale);
        for (int c = 0; c < op->width; c++)
            floats(op->out)[norm_row(op, r) + c] = (x[c] - mean) * scale * norm_gain(op, c) +
                                                   element(op->bias, c) +
                                                   element(op->addend, norm_row(op, r) + c);
    }
}

void reference_norm_backward(Stream *stream UNUSED, const NormBackwardOp *op) {
    const NormOp *norm = &op->forward;
    int width = norm->width;
    for (size_t r = 0; r < (size_t)norm->rows; r++) {
        const float *x = floats(norm->in) + norm_row(norm, r),
                    *d_out = floats(op->d_out) + norm_row(norm, r);
        float *d_in = floats(op->d_in) + norm_row(norm, r);
        double mean, scale, d_mean = 0, d_along = 0;
        norm_moments(norm, x, &mean, &scale);
        for (int c = 0; c < width; c++) {
            double d_unit = d_out[c] * norm_gain(norm, c);
            d_mean += norm->kind == NORM_LAYER ? d_unit / width : 0;
            d_along += d_unit * (x[c] - mean) * scale / width;
        }
        for (int c = 0; c < width; c++) {
            double unit = (x[c] - mean) * scale, d_unit = d_out[c] * norm_gain(norm, c);
            d_in[c] = (op->add ? d_in[c] : 0) + scale * (d_unit - d_mean - unit * d_along);
            if (op->d_gain)
                op->d_gain[c] += d_out[c] * unit;
            if (op->d_bias)
                op->d_bias[c] += d_out[c];
        }
    }
}

/* Every activation is x * gate(x). */
static double gate(Activation kind, double x, double *slope) {
    double root = sqrt(2 / M_PI), t;
    switch (kind) {
    case ACT_GELU_TANH:
    case ACT_GEGLU:
        t = tanh(root * (x + 0.044715 * x * x * x));
        *slope = 0.5 * (1 - t * t) * root * (1 + 3 * 0.044715 * x * x);
        return 0.5 * (1 + t);
    case ACT_GELU:
        *slope = 0.5 * root * exp(-0.5 * x * x);
        return 0.5 * (1 + erf(x / sqrt(2)));
    case ACT_SWIGLU:
        t = 1 / (1 + exp(-x));
        *slope = t * (1 - t);
        return t;
    case ACT_RELU:
        break;
    }
    *slope = 0;
    return x > 0;
}

void reference_activation(Stream *stream UNUSED, const ActivationOp *op) {
    for (size_t r = 0; r < (size_t)op->rows; r++)
        for (int c = 0; c < op->width; c++) {
            const float *in = floats(op->in) + r * op->width * activation_inputs(op->kind) + c;
            double slope, value = activation_is_gated(op->kind) ? in[op->width] : 1;
            floats(op->out)[r * op->width + c] = *in * gate(op->kind, *in, &slope) * value;
        }
}

void reference_activation_backward(Stream *stream, const ActivationBackwardOp *op) {
    Activation kind = op->forward.kind;
    int width = op->forward.width;
    if (op->forward.out.data)
        reference_activation(stream, &op->forward);
    for (size_t r = 0; r < (size_t)op->forward.rows; r++)
        for (int c = 0; c < width; c++) {
            size_t at = r * width * activation_inputs(kind) + c;
            const float *in = floats(op->forward.in) + at;
            double d_out = element(op->d_out, r * width + c);
            double slope, open = gate(kind, *in, &slope);
            double value = activation_is_gated(kind) ? in[width] : 1;
            floats(op->d_in)[at] = d_out * value * (open + *in * slope);
            if (activation_is_gated(kind))
                floats(op->d_in)[at + width] = d_out * *in * open;
        }
}

void reference_dropout(Stream *stream UNUSED, const DropoutOp *op) {
    for (int r = 0; r < op->rows; r++)
        for (int c = 0; c < op->width; c++) {
            size_t at = (size_t)r * op->width + c;
            floats(op->out)[at] =
                element(op->addend, at) +
                dropout_scale(op) * element(op->in, at) * dropout_factor(op->dropout, r, 0, c);
        }
}

void reference_copy_heads(Stream *stream UNUSED, const CopyHeadsOp *op) {
    for (int t = 0; t < op->tokens; t++)
        for (int h = 0; h < op->count; h++) {
            const float *from = floats(op->from.data) + strided_head(op->from, t, h);
            float *to = floats(op->to.data) + strided_head(op->to, t, h);
            for (int c = 0; c < op->width; c++)
                to[c] = (op->add ? to[c] : 0) + from[c];
        }
}

void reference_gate(Stream *stream UNUSED, const GateOp *op) {
    size_t at = 0;
    for (int t = 0; t < op->tokens; t++)
        for (int h = 0; h < op->count; h++)
            for (int c = 0; c < op->width; c++, at++) {
                double x = element(op->gates.data, strided_head(op->gates, t, h) + c);
                floats(op->out)[at] = element(op->in, at) * (op->silu ? x : 1) / (1 + exp(-x));
            }
}

void reference_gate_backward(Stream *stream UNUSED, const GateBackwardOp *back) {
    const GateOp *op = &back->forward;
    size_t at = 0;
    for (int t = 0; t < op->tokens; t++)
        for (int h = 0; h < op->count; h++)
            for (int c = 0; c < op->width; c++, at++) {
                size_t gate_at = strided_head(op->gates, t, h) + c;
                double x = element(op->gates.data, gate_at), open = 1 / (1 + exp(-x));
                double slope = op->silu ? open * (1 + x * (1 - open)) : open * (1 - open);
                double d_out = element(back->d_out, at);
                floats(back->d_gates)[gate_at] = d_out * element(op->in, at) * slope;
                floats(back->d_in)[at] = d_out * open * (op->silu ? x : 1);
            }
}

void reference_soft_cap(Stream *stream UNUSED, const SoftCapOp *op) {
    for (size_t r = 0; r < (size_t)op->rows; r++) {
        float *logits = logits_row(op->logits, r);
        for (int i = 0; i < op->logits.vocabulary; i++)
            logits[i] = capped(logits[i], op->logits.cap);
    }
}

static int likeliest(const float *logits, int count) {
    int best = 0;
    for (int i = 1; i < count; i++)
        best = logits[i] > logits[best] ? i : best;
    return best;
}

static double log_normalizer(const float *logits, int count, double scale) {
    double top = logits[likeliest(logits, count)] * scale, sum = 0;
    for (int i = 0; i < count; i++)
        sum += exp(logits[i] * scale - top);
    return top + log(sum);
}

void reference_logprob(Stream *stream UNUSED, const LogprobOp *op) {
    for (size_t r = 0; r < (size_t)op->rows; r++) {
        const float *logits = logits_row(op->logits, r);
        double normalizer = log_normalizer(logits, op->logits.vocabulary, op->scale);
        op->normalizers[r] = normalizer;
        op->logprobs[r] = (double)logits[op->targets[r]] * op->scale - normalizer;
    }
}

void reference_logprob_backward(Stream *stream UNUSED, const LogprobBackwardOp *op) {
    const LogprobOp *head = &op->forward;
    for (size_t r = 0; r < (size_t)head->rows; r++) {
        const float *logits = logits_row(head->logits, r);
        float *d_logits = floats(op->d_logits) + r * head->logits.stride;
        for (int i = 0; i < head->logits.vocabulary; i++) {
            double probability = exp((double)logits[i] * head->scale - head->normalizers[r]);
            d_logits[i] = ((i == head->targets[r]) - probability) * op->d_logprobs[r] *
                          head->scale * cap_slope(logits[i], head->logits.cap);
        }
    }
}

typedef struct {
    double q, p;
    double student_excess, teacher_excess; /* log(q / m) and log(p / m) */
} Odds;

/* At a beta of 0, m is q; and at 1, p. */
static Odds odds_of(double log_q, double log_p, double beta) {
    double log_m = beta == 0   ? log_q
                   : beta == 1 ? log_p
                               : log(beta * exp(log_p) + (1 - beta) * exp(log_q));
    return (Odds){exp(log_q), exp(log_p), log_q - log_m, log_p - log_m};
}

void reference_divergence(Stream *stream UNUSED, const DivergenceOp *op) {
    int count = op->teacher.vocabulary;
    double beta = op->beta, s = op->student_scale, t = op->teacher_scale;
    double of_student = beta == 1 ? 1 : 1 - beta, of_teacher = beta == 0 ? 1 : beta;
    for (size_t r = 0; r < (size_t)op->rows; r++) {
        const float *student = logits_row(op->student, r), *teacher = logits_row(op->teacher, r);
        double student_sum = log_normalizer(student, count, s), student_kl = 0;
        double teacher_sum = log_normalizer(teacher, count, t), teacher_kl = 0;
        for (int i = 0; i < count; i++) {
            Odds odds = odds_of(student[i] * s - student_sum, teacher[i] * t - teacher_sum, beta);
            student_kl += odds.q * odds.student_excess;
            teacher_kl += odds.p * odds.teacher_excess;
        }
        op->divergences[r] = of_student * student_kl + of_teacher * teacher_kl;
        for (int i = 0; op->d_divergences && i < op->student.vocabulary; i++) {
            double slope = 0;
            if (i < count) {
                Odds odds =
                    odds_of(student[i] * s - student_sum, teacher[i] * t - teacher_sum, beta);
                slope = beta == 0 ? odds.q - odds.p
                                  : of_student * odds.q * (odds.student_excess - student_kl);
            }
            floats(op->d_logits)[r * op->student.stride + i] =
                slope * op->d_divergences[r] * s * cap_slope(student[i], op->student.cap);
        }
    }
}

/* Of the tokens whose logits are at least `least`: their number, and the sum of their weights. */
typedef struct {
    int count;
    double mass;
} Likeliest;

static Likeliest likeliest_from(const SampleOp *op, const float *logits, double top, float least) {
    Likeliest those = {0};
    for (int i = 0; i < op->logits.vocabulary; i++)
        if (logits[i] >= least)
            those = (Likeliest){those.count + 1, those.mass + exp((logits[i] - top) * op->scale)};
    return those;
}

/* The least logit that the filter keeps. top_p keeps a token if the likelier ones fall short of it.
 */
static float least_kept(const SampleOp *op, const float *logits, double top) {
    SampleFilter filter = op->filter;
    float least = (float)top, of_top_k = -INFINITY;
    for (int i = 0; i < op->logits.vocabulary && filter.top_k > 0; i++)
        if (logits[i] > of_top_k &&
            likeliest_from(op, logits, top, logits[i]).count >= filter.top_k)
            of_top_k = logits[i];
    double wanted = (1.0 - filter.tail) * likeliest_from(op, logits, top, of_top_k).mass;
    for (int i = 0; i < op->logits.vocabulary; i++)
        if (logits[i] < least && logits[i] >= of_top_k &&
            exp((logits[i] - top) * op->scale) >= filter.min_p &&
            likeliest_from(op, logits, top, nextafterf(logits[i], INFINITY)).mass < wanted)
            least = logits[i];
    return least;
}

void reference_sample(Stream *stream UNUSED, const SampleOp *op) {
    for (int r = 0; r < op->count; r++) {
        if (op->lanes[r].state != LANE_RUNNING)
            continue;
        const float *logits = logits_row(op->logits, r);
        double normalizer = log_normalizer(logits, op->logits.vocabulary, op->scale);
        int id = likeliest(logits, op->logits.vocabulary);
        double top = logits[id], entropy = 0;
        float least = sample_filter_is_on(op->filter) ? least_kept(op, logits, top) : -INFINITY;
        double left = lane_uniform(&op->lanes[r]) * likeliest_from(op, logits, top, least).mass;
        for (int i = 0; i < op->logits.vocabulary; i++) {
            double logprob = (double)logits[i] * op->scale - normalizer;
            double weight = logits[i] >= least ? exp((logits[i] - top) * op->scale) : 0;
            entropy -= exp(logprob) * logprob;
            if (!op->greedy && left >= 0 && left < weight)
                id = i;
            left -= weight;
        }
        lane_advance(op, r, (Draw){id, (double)logits[id] * op->scale - normalizer, entropy});
    }
}

void reference_sum_squares(Stream *stream UNUSED, const SumSquaresOp *op) {
    for (size_t i = 0; i < op->count; i++)
        *op->total += (double)op->values[i] * op->values[i];
}

void reference_adam(Stream *stream UNUSED, const AdamOp *op) {
    AdamStep s = op->step;
    for (size_t i = 0; i < op->count; i++) {
        double g = (double)op->gradients[i] * s.gradient_scale;
        double first = op->first[i] * (double)s.beta1 + (1 - s.beta1) * g;
        double second = op->second[i] * (double)s.beta2 + (1 - s.beta2) * g * g;
        op->masters[i] = op->masters[i] * (double)s.keep -
                         s.step * first / (sqrt(second) * s.second_scale + s.epsilon);
        op->first[i] = first;
        op->second[i] = second;
        if (op->clear)
            op->gradients[i] = 0;
    }
    if (op->weights.data)
        type_narrow(op->weights.data, op->weights.type, op->masters, op->count);
}
