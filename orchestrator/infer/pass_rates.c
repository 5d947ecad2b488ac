#include "orchestrator/infer/pass_rates.h"

#include <math.h>

double pass_at_k(int samples, int passed, int k) {
    double all_fail = 1;
    for (int drawn = 0; drawn < k && all_fail > 0; drawn++)
        all_fail *= (double)(samples - passed - drawn) / (samples - drawn);
    return 1 - all_fail;
}

static double rate_of_prompt(Attempts attempts, int prompt, int k) {
    const Episode *answers = attempts.rollout->episodes + (size_t)prompt * attempts.samples;
    int passed = 0;
    for (int i = 0; i < attempts.samples; i++)
        passed += answers[i].checker_score >= attempts.pass_score;
    return pass_at_k(attempts.samples, passed, k);
}

Estimate estimate_pass_rate(Attempts attempts, const Attempts *baseline, int k) {
    int prompts = attempts.rollout->count / attempts.samples;
    double mean = 0, squares = 0;
    for (int i = 0; i < prompts; i++) {
        double rate =
            rate_of_prompt(attempts, i, k) - (baseline ? rate_of_prompt(*baseline, i, k) : 0);
        double away = rate - mean;
        mean += away / (i + 1);
        squares += away * (rate - mean);
    }
    return (Estimate){mean, prompts > 1 ? sqrt(squares / (prompts - 1) / prompts) : NAN};
}
