#include "critic/critic.h"

#include <math.h>

#include "critic/advantage.h"

typedef struct {
    Episode *episodes;
    double offset, clip, weight;
    double loss;
    double gamma, lambda;
} ValueContext;

Status critic_narrow(Critic *critic, int vocabulary, RolloutLimits limits) {
    critic->vocabulary = vocabulary;
    return ALLOC(critic->ids, size_multiply(limits.episodes,
                                            size_add(limits.prompt_length, limits.answer_length)));
}

static Sequences readable(const Critic *critic, const Rollout *rollout) {
    Sequences sequences = rollout_sequences(rollout);
    int32_t *ids = critic->ids;
    for (int i = 0; ids && i < sequences.count; ids += sequences.items[i++].length) {
        Sequence *sequence = &rollout->sequences[i];
        for (int at = 0; at < sequence->length; at++)
            ids[at] = MIN(sequence->ids[at], critic->vocabulary - 1);
        sequence->ids = ids;
    }
    return sequences;
}

static void keep_values(void *context, GroupOutputs group) {
    const ValueContext *state = context;
    Episode *episode = &state->episodes[group.first];
    for (int k = 0; k < episode->answer_length; k++)
        episode->values[k] = group.outputs[k] - state->offset;
}

Status critic_values(const Critic *critic, Rollout *rollout) {
    ValueContext state = {.episodes = rollout->episodes, .offset = critic->offset};
    return engine_evaluate(critic->engine, readable(critic, rollout),
                           (Objective){keep_values, &state, 0});
}

static void add_value_loss(void *context, GroupOutputs group) {
    ValueContext *state = context;
    const Episode *episode = &state->episodes[group.first];
    for (int k = 0; k < episode->answer_length; k++) {
        double value = group.outputs[k] - state->offset, old = episode->values[k];
        double plain = value - episode->returns[k];
        double held = clamp(value, old - state->clip, old + state->clip) - episode->returns[k];
        bool clipped = fabs(held) > fabs(plain);
        state->loss += state->weight * 0.5 * (clipped ? held * held : plain * plain);
        group.derivatives[k] = clipped ? 0 : state->weight * plain;
    }
}

Status critic_train(const Critic *critic, const Rollout *rollout, double clip, double *loss) {
    Sequences sequences = readable(critic, rollout);
    ValueContext state = {rollout->episodes, critic->offset, clip,
                          .weight = 1.0 / sequences_outputs(sequences)};
    TRY(engine_train(critic->engine, sequences, (Objective){add_value_loss, &state, 0}, 1));
    *loss = state.loss;
    return OK;
}

static void estimate_and_add_loss(void *context, GroupOutputs group) {
    const ValueContext *state = context;
    keep_values(context, group);
    advantage_gae(&(Rollout){state->episodes + group.first, .count = 1}, state->gamma,
                  state->lambda);
    add_value_loss(context, group);
}

/* The values have not moved, so there is nothing to clip. */
Status critic_values_and_train(const Critic *critic, Rollout *rollout, double gamma, double lambda,
                               double *loss) {
    Sequences sequences = readable(critic, rollout);
    ValueContext state = {rollout->episodes, critic->offset,
                          .clip = INFINITY,  1.0 / sequences_outputs(sequences),
                          .gamma = gamma,    lambda};
    TRY(engine_train(critic->engine, sequences, (Objective){estimate_and_add_loss, &state, 0}, 1));
    *loss = state.loss;
    return OK;
}
