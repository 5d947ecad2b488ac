/* Which tensors keep Adam's moments in 8 bits. */
#pragma once

#include "engine/model/model.h"

/* Those that bitsandbytes would under transformers' trainer, if they are whole blocks of the store.
 * Gives the number of their parameters. */
MUST_USE Status narrow_moments(const Model *model, Store *store, size_t *parameters);
