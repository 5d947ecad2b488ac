/* Kahneman-Tversky optimisation: the policy learns from single answers, each marked good or bad. An
 * answer's implicit reward is DPO's, and it is judged against the policy's KL to the reference. */
#pragma once

#include "engine/engine.h"

typedef struct {
    Sequences answers;
    const double *reference; /* [answers.count] the sum of each one's outputs under the reference */
    const bool *undesirable; /* [answers.count] */
    double kl;               /* in nats an answer; it has no gradient */
    double beta, desirable_weight, undesirable_weight;
} KtoBatch;

typedef struct {
    double loss;       /* a mean over the answers */
    double rewards[2]; /* means over the desirable ones, and over the others */
    int counts[2];
} KtoLoss;

/* Covers one whole update, and adds its gradient to the engine. */
MUST_USE Status kto_train(Engine *actor, KtoBatch batch, KtoLoss *loss);
MUST_USE Status kto_evaluate(Engine *actor, KtoBatch batch, KtoLoss *loss);

/* Room for kto_mismatch(). Each array of tokens holds as many as the answers' sequences have ids.
 */
typedef struct {
    Sequence *sequences;
    int32_t *ids;
    bool *skipped;
} KtoMismatches;

/* The texts on which the KL is estimated: each prompt with the answer of the sequence before it,
 * cut to `limit` ids. The answers may be longer than that, and may be room.sequences. */
Sequences kto_mismatch(Sequences answers, int limit, KtoMismatches room);
