#include "engine/optim/adamw.h"

#include <math.h>

const char *const optim_names[] = {"adamw", "adamw_8bit", NULL};

static AdamStep step_at(const AdamW *adamw, int applied, double rate, float gradient_scale) {
    OptimizerRule rule = adamw->rule;
    double count = applied + 1;
    return (AdamStep){
        .gradient_scale = gradient_scale,
        .beta1 = rule.beta1,
        .beta2 = rule.beta2,
        .keep = 1 - rate * adamw->weight_decay,
        .step = rate / (1 - pow(rule.beta1, count)),
        .second_scale = 1 / sqrt(1 - pow(rule.beta2, count)),
        .epsilon = rule.epsilon,
    };
}

/* All groups have the same share of their peaks. A base rate of 0 has none to give. */
static double adapter_rate(const AdamW *adamw, int applied) {
    Schedule schedule = adamw->schedule;
    schedule.peak = schedule.peak > 0 ? schedule.peak : 1;
    return adamw->adapter_peak * schedule_rate(schedule, applied) / schedule.peak;
}

AdamSteps adamw_steps(const AdamW *adamw, int applied, double gradient_norm, double loss_scale) {
    double limit = adamw->rule.max_gradient_norm;
    float scale = (limit > 0 ? fmin(1, limit / (gradient_norm + 1e-6)) : 1) / loss_scale;
    return (AdamSteps){step_at(adamw, applied, schedule_rate(adamw->schedule, applied), scale),
                       step_at(adamw, applied, adapter_rate(adamw, applied), scale)};
}
