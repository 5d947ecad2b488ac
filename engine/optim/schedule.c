#include "engine/optim/schedule.h"

#include <math.h>
#include <stddef.h>

#define POLYNOMIAL_FINAL_RATE 1e-7

const char *const schedule_names[] = {"linear",     "cosine",   "cosine_with_restarts",
                                      "polynomial", "constant", "constant_with_warmup",
                                      NULL};
const char *const warmup_names[] = {"linear", "log", NULL};

double schedule_rate(Schedule schedule, int applied) {
    double peak = schedule.peak, final = fmin(peak, POLYNOMIAL_FINAL_RATE);
    if (schedule.kind != SCHEDULE_CONSTANT && applied < schedule.warmup)
        return schedule.warmup_type == WARMUP_LOG
                   ? peak * log1p(applied) / log(fmax(2, schedule.warmup))
                   : peak * applied / schedule.warmup;
    double progress =
        fmin(1, (applied - schedule.warmup) / fmax(1, schedule.total - schedule.warmup));
    switch (schedule.kind) {
    case SCHEDULE_LINEAR:
        return peak * (1 - progress);
    case SCHEDULE_COSINE:
    case SCHEDULE_COSINE_WITH_RESTARTS: /* with upstream's one cycle, it never restarts */
        return peak * (1 + cos(M_PI * progress)) / 2;
    case SCHEDULE_POLYNOMIAL:
        return (peak - final) * (1 - progress) + final;
    default:
        return peak;
    }
}
