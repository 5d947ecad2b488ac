#include "critic/critic.h"

#include <math.h>

typedef struct {
    Episode *episodes;
    double offset, clip, weight;
    double loss;
} Valuation;

static void keep_values(void *context, Reading reading) {
    const Valuation *valuation = context;
    Episode *episode = &valuation->episodes[reading.first];
    for (int k = 0; k < episode->answer_length; k++)
        episode->values[k] = reading.outputs[k] - valuation->offset;
}

Status critic_estimate(const Critic *critic, Rollout *rollout) {
    Valuation valuation = {.episodes = rollout->episodes, .offset = critic->offset};
    return engine_evaluate(critic->engine, rollout_sequences(rollout),
                           (Objective){keep_values, &valuation, 0});
}

static void add_value_loss(void *context, Reading reading) {
    Valuation *valuation = context;
    const Episode *episode = &valuation->episodes[reading.first];
    for (int k = 0; k < episode->answer_length; k++) {
        double value = reading.outputs[k] - valuation->offset, old = episode->values[k];
        double plain = value - episode->returns[k];
        double held =
            clamp(value, old - valuation->clip, old + valuation->clip) - episode->returns[k];
        bool clipped = fabs(held) > fabs(plain);
        valuation->loss += valuation->weight * 0.5 * (clipped ? held * held : plain * plain);
        reading.derivatives[k] = clipped ? 0 : valuation->weight * plain;
    }
}

Status critic_learn(const Critic *critic, const Rollout *rollout, double clip, double *loss) {
    Sequences sequences = rollout_sequences(rollout);
    Valuation valuation = {rollout->episodes, critic->offset, clip,
                           1.0 / sequences_outputs(sequences), 0};
    TRY(engine_train(critic->engine, sequences, (Objective){add_value_loss, &valuation, 0}));
    *loss = valuation.loss;
    return OK;
}
