#include "reward/pairwise_loss.h"

#include <math.h>

typedef struct {
    Sequences pairs;
    PairwiseLoss *result;
} PairwiseContext;

static void add_pair_loss(void *context, GroupOutputs group) {
    const PairwiseContext *state = context;
    PairwiseLoss *result = state->result;
    int chosen_count = sequence_outputs(state->pairs.items[group.first]);
    int rejected_count = sequence_outputs(state->pairs.items[group.first + 1]);
    int chosen_end = chosen_count - 1, rejected_end = chosen_end + rejected_count;
    int span = MAX(chosen_count, rejected_count);
    double weight = 2.0 / state->pairs.count;

    for (int t = 0; t < span; t++) {
        int chosen = MIN(t, chosen_end), rejected = MIN(chosen_count + t, rejected_end);
        double margin = (double)group.outputs[chosen] - group.outputs[rejected];
        double slope = -weight / span / (1 + exp(margin));
        result->loss += weight / span * (fmax(-margin, 0) + log1p(exp(-fabs(margin))));
        group.derivatives[chosen] += slope;
        group.derivatives[rejected] -= slope;
    }
    result->accuracy += group.outputs[chosen_end] > group.outputs[rejected_end];
    result->chosen_score += weight * group.outputs[chosen_end];
    result->rejected_score += weight * group.outputs[rejected_end];
}

static Status run(bool trains, Engine *model, Sequences pairs, PairwiseLoss *loss) {
    *loss = (PairwiseLoss){0};
    Objective objective = {add_pair_loss, &(PairwiseContext){pairs, loss}, 0};
    TRY(trains ? engine_train(model, pairs, objective, 1)
               : engine_evaluate(model, pairs, objective));
    loss->accuracy /= 0.5 * pairs.count; /* a count until here, so that 1 is exactly 1 */
    return OK;
}

Status pairwise_loss_train(Engine *model, Sequences pairs, PairwiseLoss *loss) {
    return run(true, model, pairs, loss);
}

Status pairwise_loss_evaluate(Engine *model, Sequences pairs, PairwiseLoss *loss) {
    return run(false, model, pairs, loss);
}
