/* pass@k: the chance that at least one of k answers to a prompt passes a checker. */
#pragma once

#include "base/rollout.h"

/* The answers to a prompt are `samples` neighbours in the rollout. */
typedef struct {
    const Rollout *rollout;
    int samples;
    double pass_score; /* the least of the checker's that passes */
} Attempts;

/* A mean over prompts. Answers to one prompt are not independent, so its error is over those too;
 * with one prompt it is NaN. */
typedef struct {
    double mean, standard_error;
} Estimate;

/* For one prompt, without bias: the share of all sets of k of its answers that hold a passing one.
 */
double pass_at_k(int samples, int passed, int k);

/* `baseline` is NULL, or has the same prompts; the result is then the difference from that, prompt
 * by prompt, so that what makes a prompt hard for both adds nothing to the error. */
Estimate estimate_pass_rate(Attempts attempts, const Attempts *baseline, int k);
