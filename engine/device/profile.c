#include "engine/device/profile.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

#define LEAST_SHOWN_SHARE 0.002

enum { MOST_PHASES = 24, MOST_DEVICES = 2 };

typedef enum {
#define X(name, Op) OP_##name,
    DEVICE_OPS(X)
#undef X
        OP_COUNT
} OpKind;

static const char *const op_names[] = {
#define X(name, Op) #name,
    DEVICE_OPS(X)
#undef X
};

typedef struct {
    double flops, bytes;
} Cost;

typedef struct {
    double seconds;
    Cost cost;
} Tally;

typedef struct {
    const char *owner, *activity;
    double seconds;
    Tally ops[OP_COUNT];
} ProfiledPhase;

struct Profile {
    Device *devices[MOST_DEVICES];
    Ops own_ops[MOST_DEVICES];
    int device_count;
    ProfiledPhase phases[MOST_PHASES], *phase; /* NULL between phases */
    int phase_count;
    double phase_began;
    bool stopped;
    Peaks best; /* of any one op */
};

static double bytes_of(Buf buf, double count) {
    return buf.data ? count * type_size(buf.type) : 0;
}

static Cost cost_of_matmul(const MatmulOp *op) {
    double m = op->m, n = op->n, k = op->k;
    return (Cost){2 * m * n * k, bytes_of(op->a, m * k) + bytes_of(op->b, n * k) +
                                     bytes_of(op->out, m * n) + bytes_of(op->addend, m * n)};
}

/* The spans are on the device, so they are taken to be equally long. That is the least work. */
static Cost cost_of_attention(const AttentionOp *op, double products) {
    double tokens = op->tokens, width = op->heads.queries * op->heads.width;
    double seen = tokens / op->span_count / 2;
    return (Cost){2 * products * tokens * width * (op->window ? fmin(seen, op->window) : seen),
                  products / 2 *
                      (bytes_of(op->qkv, tokens * heads_qkv_width(op->heads)) +
                       bytes_of(op->out, tokens * width))};
}

static Cost moving(double bytes) {
    return (Cost){.bytes = bytes};
}

static Cost cost_of(OpKind kind, const void *any) {
    switch (kind) {
    case OP_matmul:
        return cost_of_matmul(any);
    case OP_attention:
        return cost_of_attention(any, 2);
    case OP_attention_backward:
        return cost_of_attention(any, 5);
    case OP_copy:
        return moving(2.0 * ((const CopyOp *)any)->bytes);
    case OP_zero:
        return moving(((const ZeroOp *)any)->bytes);
    case OP_sum_squares:
        return moving(4.0 * ((const SumSquaresOp *)any)->count);
    case OP_adam: {
        const AdamOp *op = any;
        return moving((7 + op->clear) * 4.0 * op->count + bytes_of(op->weights, op->count));
    }
    case OP_norm:
    case OP_norm_backward: {
        const NormOp *op = any;
        return moving((kind == OP_norm ? 2 : 3) * bytes_of(op->in, (double)op->rows * op->width));
    }
    case OP_activation:
    case OP_activation_backward: {
        const ActivationOp *op = any;
        int arrays = 1 + (kind == OP_activation ? 1 : 2) * activation_inputs(op->kind);
        return moving(arrays * bytes_of(op->in, (double)op->rows * op->width));
    }
    case OP_logprob:
    case OP_logprob_backward: {
        const LogprobOp *op = any;
        return moving((kind == OP_logprob ? 4.0 : 8.0) * op->rows * op->logits.vocabulary);
    }
    case OP_sample: {
        const SampleOp *op = any;
        return moving(4.0 * op->count * op->logits.vocabulary);
    }
    default: /* small, or its size is known only to the device */
        return (Cost){0};
    }
}

static void record(Stream *stream, OpKind kind, const void *op, double began) {
    Profile *profile = stream->device->profile;
    if (stream_finish(stream) != OK || !profile->phase) /* a failure shows again at the next wait */
        return;
    Tally *tally = &profile->phase->ops[kind];
    Cost cost = cost_of(kind, op);
    double seconds = clock_seconds() - began;
    tally->seconds += seconds;
    tally->cost.flops += cost.flops;
    tally->cost.bytes += cost.bytes;
    profile->best.flops = fmax(profile->best.flops, cost.flops / seconds);
    profile->best.bytes_a_second = fmax(profile->best.bytes_a_second, cost.bytes / seconds);
}

static const Ops *own_ops(const Device *device) {
    return &device->profile->own_ops[device != device->profile->devices[0]];
}

#define X(name, Op)                                                                                \
    static void timed_##name(Stream *stream, const Op *op) {                                       \
        double began = clock_seconds();                                                            \
        own_ops(stream->device)->name(stream, op);                                                 \
        record(stream, OP_##name, op, began);                                                      \
    }
DEVICE_OPS(X)
#undef X

Status profile_create(Profile **profile) {
    return ALLOC(*profile, 1);
}

void profile_destroy(Profile *profile) {
    free(profile);
}

void profile_watch(Profile *profile, Device *device) {
    assert(profile->device_count < MOST_DEVICES);
    profile->own_ops[profile->device_count] = device->ops;
    profile->devices[profile->device_count++] = device;
    device->profile = profile;
#define X(name, Op) device->ops.name = timed_##name;
    DEVICE_OPS(X)
#undef X
}

void profile_phase(Profile *profile, const char *owner, const char *activity) {
    if (!profile || profile->stopped)
        return;
    double now = clock_seconds();
    if (profile->phase)
        profile->phase->seconds += now - profile->phase_began;
    profile->phase_began = now;
    profile->phase = NULL;
    if (!owner)
        return;
    ProfiledPhase *phase = profile->phases, *end = phase + profile->phase_count;
    while (phase < end &&
           (strcmp(phase->owner, owner) != 0 || strcmp(phase->activity, activity) != 0))
        phase++;
    if (phase == end) {
        assert(profile->phase_count < MOST_PHASES);
        profile->phases[profile->phase_count++] = (ProfiledPhase){owner, .activity = activity};
    }
    profile->phase = phase;
}

void profile_stop(Profile *profile) {
    profile_phase(profile, NULL, NULL);
    if (profile)
        profile->stopped = true;
}

static double floor_of(Cost cost, Peaks peaks) {
    return fmax(cost.flops / peaks.flops, cost.bytes / peaks.bytes_a_second);
}

typedef struct {
    double total;
    int steps;
} Scale;

static void print_row(const char *label, double seconds, double floor, Scale scale) {
    char share[16] = "";
    if (floor > 0)
        snprintf(share, sizeof share, " %8.0f%%", 100 * floor / seconds);
    log_result("%-26s %9.4f %6.1f%%%s", label, seconds / scale.steps, 100 * seconds / scale.total,
               share);
}

static double phase_floor(const ProfiledPhase *phase, Peaks peaks) {
    double floor = 0;
    for (OpKind kind = 0; kind < OP_COUNT; kind++)
        floor += floor_of(phase->ops[kind].cost, peaks);
    return floor;
}

static void print_phase(const ProfiledPhase *phase, Peaks peaks, Scale scale) {
    char label[64];
    double rest = phase->seconds, shown = INFINITY;
    snprintf(label, sizeof label, "%s: %s", phase->owner, phase->activity);
    print_row(label, phase->seconds, phase_floor(phase, peaks), scale);
    for (;;) { /* the longest first */
        const Tally *next = NULL;
        for (const Tally *op = phase->ops; op < phase->ops + OP_COUNT; op++)
            if (op->seconds < shown && (!next || op->seconds > next->seconds))
                next = op;
        if (!next || next->seconds < LEAST_SHOWN_SHARE * scale.total)
            break;
        snprintf(label, sizeof label, "  %s", op_names[next - phase->ops]);
        print_row(label, next->seconds, floor_of(next->cost, peaks), scale);
        rest -= shown = next->seconds;
    }
    if (rest >= LEAST_SHOWN_SHARE * scale.total)
        print_row("  other ops, and waiting", rest, 0, scale);
}

void profile_print(Profile *profile, int steps, Arena spare) {
    const Device *device = profile->devices[0];
    const ProfiledPhase *end = profile->phases + profile->phase_count;
    Peaks peaks = profile->best;
    Scale scale = {.steps = MAX(1, steps)};
    double floor = 0;
    if (device->measure_peaks)
        peaks = device->measure_peaks(spare.block, spare.size);
    for (const ProfiledPhase *phase = profile->phases; phase < end; phase++) {
        scale.total += phase->seconds;
        floor += phase_floor(phase, peaks);
    }
    log_result("Profile of %d steps. Floors are at %.0f GFLOP/s and %.1f GB/s, %s.", steps,
               peaks.flops / 1e9, peaks.bytes_a_second / 1e9,
               device->measure_peaks ? "as just measured" : "the best that any op reached");
    log_result("%-26s %9s %7s %9s", "phase and op", "s a step", "share", "of floor");
    for (const ProfiledPhase *phase = profile->phases; phase < end; phase++)
        print_phase(phase, peaks, scale);
    print_row("all", scale.total, floor, scale);
}
