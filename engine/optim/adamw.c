#include "engine/optim/adamw.h"

#include <math.h>

/* DeepSpeed-Chat's, which has no flags for them either. */
#define BETA1 0.9
#define BETA2 0.95
#define EPSILON 1e-8
#define MAX_GRADIENT_NORM 1.0

AdamStep adamw_step(const AdamW *adamw, double gradient_norm) {
    double rate = schedule_rate(adamw->schedule, adamw->applied), count = adamw->applied + 1;
    return (AdamStep){
        .gradient_scale = fmin(1, MAX_GRADIENT_NORM / (gradient_norm + 1e-6)),
        .beta1 = BETA1,
        .beta2 = BETA2,
        .keep = 1 - rate * adamw->weight_decay,
        .step = rate / (1 - pow(BETA1, count)),
        .second_scale = 1 / sqrt(1 - pow(BETA2, count)),
        .epsilon = EPSILON,
    };
}
