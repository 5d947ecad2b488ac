/* AdamW's side on the host: clipping, and the coefficients of a step. The
 * arithmetic on tensors is the device's `adam` op. */
#pragma once

#include "engine/device/ops.h"
#include "engine/optim/loss_scale.h"
#include "engine/optim/schedule.h"

typedef enum { OPTIM_ADAMW, OPTIM_ADAMW_8BIT } Optim;
extern const char *const optim_names[]; /* until a NULL */

/* What only a DeepSpeed config changes. */
typedef struct {
    double beta1, beta2, epsilon;
    double max_gradient_norm; /* 0 for no clipping */
    ScaleRule loss_scale;
} OptimizerRule;

/* DeepSpeed-Chat's. */
#define DEFAULT_OPTIMIZER_RULE                                                                     \
    { 0.9, 0.95, 1e-8, .max_gradient_norm = 1, .loss_scale = DEFAULT_SCALE_RULE }

typedef struct {
    Schedule schedule;
    double adapter_peak; /* the rate of LoRA's factors, on the same schedule */
    double weight_decay;
    OptimizerRule rule;

} AdamW;

typedef struct {
    AdamStep base, adapters;
} AdamSteps;

/* The update that follows `applied` others, for a gradient that is `loss_scale` times one of this
 * finite global norm. */
AdamSteps adamw_steps(const AdamW *adamw, int applied, double gradient_norm, double loss_scale);
