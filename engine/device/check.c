#include "engine/device/check.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "engine/device/cpu/cpu.h"
#include "engine/device/trial.h"

enum { TRIAL_BYTES = 1 << 20, MAX_OPERANDS = 16, GUARD_BYTES = 64, GUARD = 0xA5 };

/* Relative to 1 + |expected|. Operands are of order 1 and sums have a few hundred terms, so fp32
 * rounding stays below 1e-5; a dropped or repeated term is of order 1e-2 and more. */
#define TOLERANCE 3e-5

typedef enum { AS_VALUES, AS_BYTES, AS_DOUBLE, AS_DRAWS, AS_SCRATCH } Comparison;

typedef struct {
    Comparison comparison;
    DataType type;
    size_t offset, bytes;
} Operand;

struct Trial {
    Device *device;
    Stream *stream;
    char *host, *memory; /* [TRIAL_BYTES] each: the host's copy, and the device's */
    uint64_t key;        /* moves on with every draw */
    size_t used;
    Operand operands[MAX_OPERANDS];
    int count;
};

static uint64_t draw(Trial *trial) {
    return trial->key = random_derive(trial->key, 0);
}

int trial_size(Trial *trial, int least, int most) {
    return least + (int)(draw(trial) % (most - least + 1));
}

/* Adds an operand, and gives the host's copy for the caller to fill before send(). */
static void *add(Trial *trial, Comparison comparison, DataType type, size_t bytes) {
    size_t offset = trial->used, room = (CEIL_DIV(bytes, GUARD_BYTES) + 1) * GUARD_BYTES;
    assert(trial->count < MAX_OPERANDS && offset + room <= TRIAL_BYTES);
    trial->operands[trial->count++] = (Operand){comparison, type, offset, bytes};
    trial->used += room;
    memset(trial->host + offset, 0, bytes);
    memset(trial->host + offset + bytes, GUARD, room - bytes);
    return trial->host + offset;
}

static void *send(Trial *trial) {
    size_t offset = trial->operands[trial->count - 1].offset;
    stream_upload(trial->stream, trial->memory + offset, trial->host + offset,
                  trial->used - offset);
    return trial->memory + offset;
}

Buf trial_values(Trial *trial, DataType type, size_t count, float low, float high) {
    Buf host = {add(trial, AS_VALUES, type, count * type_size(type)), type};
    uint64_t key = draw(trial);
    for (size_t i = 0; i < count; i++) {
        float value = low + (high - low) * random_uniform(random_mix(key + i));
        type_narrow(buf_at(host, i).data, type, &value, 1);
    }
    return (Buf){send(trial), type};
}

Buf trial_result(Trial *trial, size_t count) {
    return trial_values(trial, TYPE_F32, count, NAN, NAN);
}

float *trial_scratch(Trial *trial, size_t count) {
    add(trial, AS_SCRATCH, TYPE_F32, count * sizeof(float));
    return send(trial);
}

void *trial_exact(Trial *trial, const void *data, size_t bytes) {
    memcpy(add(trial, AS_BYTES, TYPE_F32, bytes), data, bytes);
    return send(trial);
}

int32_t *trial_ids(Trial *trial, size_t count, int bound) {
    int32_t *ids = add(trial, AS_BYTES, TYPE_F32, count * sizeof *ids);
    for (size_t i = 0; i < count; i++)
        ids[i] = trial_size(trial, 0, bound - 1);
    return send(trial);
}

double *trial_double(Trial *trial) {
    add(trial, AS_DOUBLE, TYPE_F32, sizeof(double));
    return send(trial);
}

Draw *trial_draws(Trial *trial, size_t count) {
    add(trial, AS_DRAWS, TYPE_F32, count * sizeof(Draw));
    return send(trial);
}

static bool near(double actual, double expected, double tolerance) {
    return fabs(actual - expected) <= tolerance * (1 + fabs(expected));
}

static bool values_agree(DataType type, const char *actual, const char *expected, size_t bytes) {
    /* Two results a rounding apart may narrow to neighbours. */
    double tolerance = type == TYPE_BF16 ? 0x1p-7 : type == TYPE_F16 ? 0x1p-10 : TOLERANCE;
    for (size_t at = 0; at < bytes; at += type_size(type)) {
        float a, b;
        type_widen(&a, actual + at, type, 1);
        type_widen(&b, expected + at, type, 1);
        if (!near(a, b, tolerance))
            return false;
    }
    return true;
}

static bool draws_agree(const Draw *actual, const Draw *expected, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (actual[i].id != expected[i].id ||
            !near(actual[i].logprob, expected[i].logprob, TOLERANCE) ||
            !near(actual[i].entropy, expected[i].entropy, TOLERANCE))
            return false;
    return true;
}

static bool operand_agrees(Operand operand, const void *actual, const void *expected) {
    for (size_t i = 0; i < GUARD_BYTES; i++)
        if (((const unsigned char *)actual)[operand.bytes + i] != GUARD)
            return false;
    switch (operand.comparison) {
    case AS_VALUES:
        return values_agree(operand.type, actual, expected, operand.bytes);
    case AS_BYTES:
        return memcmp(actual, expected, operand.bytes) == 0;
    case AS_DOUBLE:
        return near(*(const double *)actual, *(const double *)expected, TOLERANCE);
    case AS_DRAWS:
        return draws_agree(actual, expected, operand.bytes / sizeof(Draw));
    case AS_SCRATCH:
        break;
    }
    return true;
}

static Status trial_open(Trial *trial) {
    void *memory;
    TRY(ALLOC(trial->host, TRIAL_BYTES));
    TRY(trial->device->allocate(trial->device, MEMORY_DEVICE, TRIAL_BYTES, &memory));
    trial->memory = memory;
    return trial->device->stream_create(trial->device, &trial->stream);
}

static void trial_close(Trial *trial) {
    if (trial->stream)
        trial->device->stream_destroy(trial->stream);
    trial->device->release(trial->device, MEMORY_DEVICE, trial->memory, TRIAL_BYTES);
    free(trial->host);
}

static Status trial_run(Trial *trial, const OpCase *op_case, int variant, int round) {
    trial->key = random_derive(random_derive(round, op_case - op_cases), variant);
    trial->used = trial->count = 0;
    op_case->run(trial, trial->stream, variant);
    return stream_download(trial->stream, trial->host, trial->memory, trial->used);
}

static Status check_case(Trial *actual, Trial *expected, const OpCase *op_case, int round) {
    for (int variant = 0; variant < op_case->variants; variant++) {
        TRY(trial_run(actual, op_case, variant, round));
        TRY(trial_run(expected, op_case, variant, round));
        for (int i = 0; i < actual->count; i++) {
            Operand operand = actual->operands[i];
            if (!operand_agrees(operand, actual->host + operand.offset,
                                expected->host + operand.offset))
                return FAIL(ERR_NUMERIC,
                            "%s computes a wrong %s (round %d, variant %d, operand %d); run with "
                            "--cpu_kernels portable, and please report this",
                            actual->device->description, op_case->name, round, variant, i);
        }
    }
    return OK;
}

Status device_check(Device *device, int first_round, int rounds) {
    Trial actual = {.device = device}, expected = {0};
    Status status;
    TRY(cpu_device_create(KERNELS_REFERENCE, &expected.device));
    TRY_GOTO(trial_open(&actual));
    TRY_GOTO(trial_open(&expected));
    for (int round = first_round; round < first_round + rounds; round++)
        for (int i = 0; i < op_case_count; i++)
            TRY_GOTO(check_case(&actual, &expected, &op_cases[i], round));
done:
    trial_close(&actual);
    trial_close(&expected);
    expected.device->destroy(expected.device);
    return status;
}
