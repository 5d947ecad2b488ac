/* Distillation: at each position the policy learns a teacher's whole distribution over the next
 * token. The teacher must have read the same texts last.
 *
 * The divergence is the generalized Jensen-Shannon one, with TRL's `beta`: at 0 it is the forward
 * KL, which covers all that the teacher may say, and at 1 the reverse KL, which seeks its modes. */
#pragma once

#include "engine/engine.h"

#define REVERSE_KL 1.0

/* The loss is the mean over all outputs. Covers one whole update, and adds its gradient to the
 * engine. */
MUST_USE Status distill_train(Engine *student, Sequences texts, double beta, double *loss);

/* Sets sums[texts.count] to the divergence of all of each text's outputs. */
MUST_USE Status distill_divergences(Engine *student, Sequences texts, double beta, double *sums);
