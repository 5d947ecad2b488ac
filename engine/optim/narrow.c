#include "engine/optim/narrow.h"

enum { LEAST_NARROW = 4096 }; /* elements of a tensor */

/* A rare token's moments would round to zero beside a common one's. */
static bool is_embedding(const Model *model, const Tensor *tensor) {
    int segment = tensor->extent.segment;
    for (int i = 0; i < model->trunk_count; i++)
        if (model->trunk[i].segment == segment)
            return model->segments[segment].row > 0;
    return false;
}

Status narrow_moments(const Model *model, Store *store, size_t *parameters) {
    *parameters = 0;
    for (const Tensor *tensor = NULL; (tensor = model_next_trained(model, tensor));) {
        if (tensor->extent.count < LEAST_NARROW || is_embedding(model, tensor))
            continue;
        TRY(store_narrow_moments(store, tensor->extent));
        *parameters += store_moments_are_narrow(store, tensor->extent) ? tensor->extent.count : 0;
    }
    return OK;
}
