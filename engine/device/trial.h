/* The operands of one case of the op check. A case runs twice, on two devices, and gets the same
 * shapes and values both times. Afterwards every operand is compared, inputs too, and so are the
 * guard bytes between them. */
#pragma once

#include "engine/device/device.h"

typedef struct Trial Trial;

typedef struct {
    const char *name;
    int variants; /* each round runs the case this many times */
    void (*run)(Trial *trial, Stream *stream, int variant);
} OpCase;

extern const OpCase op_cases[];
extern const int op_case_count;

/* A size in [least, most]. */
int trial_size(Trial *trial, int least, int most);

/* Values spread evenly over [low, high]. */
Buf trial_values(Trial *trial, DataType type, size_t count, float low, float high);
/* Full of NaN, which the op must replace. */
Buf trial_result(Trial *trial, size_t count);
/* Neither set nor compared. */
float *trial_scratch(Trial *trial, size_t count);
/* A copy of host data, compared bit for bit. */
void *trial_exact(Trial *trial, const void *data, size_t bytes);
/* `count` integers in [0, bound). */
int32_t *trial_ids(Trial *trial, size_t count, int bound);
/* Zeroed. */
double *trial_double(Trial *trial);
Draw *trial_draws(Trial *trial, size_t count);
