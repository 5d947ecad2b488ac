/* Which of a model's matrices are held quantized. */
#pragma once

#include "engine/weights/weights.h"

typedef struct {
    int bits;       /* 4, 8, or 0 for only those that were saved so */
    DataType plain; /* of the store */
    bool trained;   /* the store is, so only frozen segments may be quantized */
    bool merges;    /* an adapter into the weights */
} Quantizing;

/* Lays the model out anew, if any is. A source that is not open counts as what config.json says. */
MUST_USE Status weights_quantize(const WeightSource *source, Model *model, Quantizing how);
