/* Whether LoRA has to train the head's row for the token that ends a turn, and where that starts.
 */
#pragma once

#include "engine/weights/weights.h"

/* Whether the head's row for the token is missing, or all but equal to zero or to another row, as
 * those of unused tokens are. */
MUST_USE Status weights_row_is_untrained(const WeightSource *source, const Model *model,
                                         int32_t token, bool *untrained);

/* After weights_load(): makes the end row equal to the row of the token `like`. */
MUST_USE Status weights_start_end_row(const Model *model, Store *store, int32_t like);
