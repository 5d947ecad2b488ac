/* Rounding to 16 bits that keeps a small update. */
#pragma once

#include "engine/model/model.h"

/* A merged weight is a 16-bit number plus a change that is often below half a step, so the nearest
 * number is the old weight again. This takes each value to one of its two neighbours in `type`,
 * with the odds that keep its mean; sums over a layer's inputs then keep the change.
 *
 * The values are elements `first` on of the files' tensor. The draws depend only on its name and
 * those indices, so an adapter gives the same weights when it is saved merged as when it loads. */
void round_stochastically(float *values, size_t count, DataType type, const Tensor *tensor,
                          size_t first);
