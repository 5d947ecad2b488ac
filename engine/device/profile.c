#include "engine/device/profile.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "engine/device/cost.h"

#define LEAST_SHOWN_SHARE 0.002

enum { MOST_PHASES = 24, MOST_DEVICES = 2 };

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

static void record(Stream *stream, OpKind kind, const void *op, double began) {
    Profile *profile = stream->device->profile;
    if (stream_finish(stream) != OK || !profile->phase) /* a failure shows again at the next wait */
        return;
    Tally *tally = &profile->phase->ops[kind];
    double seconds = clock_seconds() - began;
    Cost cost = stream->device->shares_host_memory ? cost_on_host(kind, op) : cost_of(kind, op, 0);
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
