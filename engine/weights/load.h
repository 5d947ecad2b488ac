/* From a model's files to its store. */
#pragma once

#include "engine/weights/quantize.h"

/* One tensor as the source has it, with all that is merged into it. */
typedef struct {
    const WeightSource *source;
    const Model *model;
    const Tensor *tensor;
    Found found;
    size_t stored_count;       /* of its elements */
    float *mean_row;           /* of those, if there are more rows to fill */
    Factors factors[2];        /* the adapter's, and the checkpoint's */
    BaseRounding roundings[2]; /* before each of those is merged */
    DataType type;             /* to which merged values are rounded */
} TensorReader;

/* Close on failure too. */
MUST_USE Status tensor_reader_open(TensorReader *reader, const WeightSource *source,
                                   const Model *model, const Tensor *tensor, DataType type);
/* Elements of the files' layout. A transposed tensor must be read whole. */
MUST_USE Status tensor_reader_read(const TensorReader *reader, size_t first, size_t count,
                                   float *values);
void tensor_reader_close(TensorReader *reader);

/* What the files lack is drawn: LoRA's factors too. A token table's added rows start at the mean of
 * the others. Borrowed segments are left alone. */
MUST_USE Status weights_load(const WeightSource *source, const Model *model, Store *store);
