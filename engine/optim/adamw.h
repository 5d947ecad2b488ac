/* AdamW's side on the host: the count of updates, clipping, and the coefficients of a step. The
 * arithmetic on tensors is the device's `adam` op. */
#pragma once

#include "engine/device/ops.h"
#include "engine/optim/schedule.h"

typedef struct {
    Schedule schedule;
    double weight_decay;
    int applied; /* updates so far; a skipped one does not count */
} AdamW;

/* The next update, for a finite gradient of this global norm. */
AdamStep adamw_step(const AdamW *adamw, double gradient_norm);
