/* Advantage estimators. They read and write episodes, and need no model. */
#pragma once

#include "base/rollout.h"

/* Generalised advantage estimation: sets advantages and returns from rewards and values. Nothing
 * follows an answer's last token, whether it stopped or was cut off. */
void advantage_gae(Rollout *rollout, double gamma, double lambda);

/* To mean 0 and variance 1 over all the rollout's tokens. Equal advantages become 0. */
void advantage_whiten(Rollout *rollout);
