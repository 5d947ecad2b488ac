/* A tensor between the files' layout and the store's. It moves in pieces, so that a model of any
 * size needs only a small buffer. */
#pragma once

#include "engine/model/model.h"
#include "engine/weights/formats/coded.h"

Shape file_shape(const Tensor *tensor);

/* Where the piece that starts at element `done` of the files' tensor lies in the store. */
Extent piece_at(const Tensor *tensor, size_t done);

/* A buffer for any piece of the model's and its transpose, and the factors of one matrix. */
size_t transfer_bytes(const Model *model);
MUST_USE Status piece_buffer_create(const Model *model, float **values);

/* `values` is such a buffer, and in the files' layout. Writing spoils it. */
MUST_USE Status piece_read(const Tensor *tensor, Store *store, StoreView view, Extent piece,
                           float *values);
MUST_USE Status piece_write(const Tensor *tensor, Store *store, StoreView view, Extent piece,
                            float *values);

/* Of a quantized matrix, the elements that are quantized together: whole pieces, and whole rows of
 * [out, in]. They take this many bytes each on their way in. */
size_t quantized_run(const Tensor *tensor);
#define QUANTIZING_BYTES (3 * sizeof(float) + 1)
/* Whether this rank holds any of such a matrix's piece. */
bool piece_is_held(const Tensor *tensor, const Store *store, Extent piece);
/* `room` is for the piece's floats. */
MUST_USE Status piece_write_codes(const Tensor *tensor, Store *store, Extent piece, Codes codes,
                                  float *room);

/* from[rows, columns] becomes to[columns, rows]. */
void matrix_transpose(float *to, const float *from, size_t rows, size_t columns);

/* Fills values[tensor->extent.count], in the layout of the files. */
MUST_USE Status tensor_export(const Tensor *tensor, Store *store, StoreView view, float *values);
/* The reverse, into the masters. */
MUST_USE Status tensor_import(const Tensor *tensor, Store *store, const float *values);

/* An adapter's factors on the host, as files hold them. Zeroed, it changes nothing. */
typedef struct {
    float *down, *up; /* [rank, inputs] and [outputs, rank] */
    int rank;
    float scale;
} Factors;

MUST_USE Status factors_create(Factors *factors, const Tensor *matrix, int rank, float scale);
void factors_free(Factors *factors);
/* Adds their product to `count` elements of the files' matrix, which start at element `first`. */
void factors_merge(const Factors *factors, const Tensor *matrix, size_t first, size_t count,
                   float *values);

bool all_finite(const float *values, size_t count);
