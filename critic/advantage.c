#include "critic/advantage.h"

#include <math.h>

void advantage_gae(Rollout *rollout, double gamma, double lambda) {
    for (Episode *e = rollout->episodes; e < rollout->episodes + rollout->count; e++) {
        double next_value = 0, advantage = 0;
        for (int k = e->answer_length - 1; k >= 0; k--) {
            double surprise = e->rewards[k] + gamma * next_value - e->values[k];
            advantage = surprise + gamma * lambda * advantage;
            e->advantages[k] = advantage;
            e->returns[k] = advantage + e->values[k];
            next_value = e->values[k];
        }
    }
}

void advantage_whiten(Rollout *rollout) {
    Episode *end = rollout->episodes + rollout->count;
    double count = 0, mean = 0, squares = 0;
    for (const Episode *e = rollout->episodes; e < end; e++)
        for (int k = 0; k < e->answer_length; k++) { /* Welford's running mean and variance */
            double distance = e->advantages[k] - mean;
            mean += distance / ++count;
            squares += distance * (e->advantages[k] - mean);
        }
    double scale = 1 / sqrt(squares / count + 1e-8);
    for (Episode *e = rollout->episodes; e < end; e++)
        for (int k = 0; k < e->answer_length; k++)
            e->advantages[k] = (e->advantages[k] - mean) * scale;
}
