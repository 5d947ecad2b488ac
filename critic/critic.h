/* The critic: before each token of an answer, an estimate of the reward still to come. */
#pragma once

#include "engine/engine.h"

typedef struct {
    Engine *engine;
    /* Taken off the model's outputs. One that began as a reward model shares that model's
     * arbitrary offset, which centring removes from the scores. */
    double offset;
} Critic;

/* Sets the episodes' values. */
MUST_USE Status critic_estimate(const Critic *critic, Rollout *rollout);

/* Adds the gradient of PPO's clipped value loss, a mean over the answers' tokens. */
MUST_USE Status critic_learn(const Critic *critic, const Rollout *rollout, double clip,
                             double *loss);
