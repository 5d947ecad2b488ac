/* Which of a model's matrices are held quantized. */
#pragma once

#include "engine/weights/weights.h"

typedef struct {
    int bits;       /* 4, 8, or 0 for only those that were saved so */
    DataType plain; /* of the store */
    bool trained;   /* the store is, so only frozen segments may be quantized */
    bool merges;    /* an adapter into the weights */
} Quantizing;

/* How a run had quantized a matrix before it trained factors for it. Zeroed, it had not. */
typedef struct {
    DataType type, plain; /* as for codes_choose() */
} BaseRounding;

/* Fills roundings[2], for the adapter that is merged and for the checkpoint. */
void weights_roundings(const WeightSource *source, const Model *model, const Tensor *tensor,
                       BaseRounding *roundings);

/* 4 or 8 if any matrix is held in NF4 or in 8 bits; otherwise 0. */
int model_bits(const Model *model);

/* Lays the model out anew, if any is. A source that is not open counts as what config.json says. */
MUST_USE Status weights_quantize(const WeightSource *source, Model *model, Quantizing how);
