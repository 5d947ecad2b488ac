#include "engine/weights/pieces.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/weights/codes.h"

#define PIECE_ELEMENTS ((size_t)1 << 18)

Shape file_shape(const Tensor *tensor) {
    if (kind_is_vector(tensor->kind))
        return (Shape){1, {tensor->columns}};
    if (tensor->kind == TENSOR_FILTER)
        return (Shape){3, {tensor->rows, 1, tensor->columns}};
    return tensor->transposed ? (Shape){2, {tensor->columns, tensor->rows}}
                              : (Shape){2, {tensor->rows, tensor->columns}};
}

/* A transposed tensor moves whole. GPT-2's largest is 41 MB, and gpt-oss's 66 MB. */
static size_t piece_size(const Tensor *tensor) {
    if (tensor->interleaving.heads)
        return tensor->extent.count / tensor->interleaving.parts / tensor->interleaving.heads;
    size_t step = tensor->quantized ? tensor->columns : 1;
    return tensor->transposed ? tensor->extent.count
                              : MIN(CEIL_DIV(PIECE_ELEMENTS, step) * step, tensor->extent.count);
}

/* Where rows are not whole blocks, neither need a piece be. */
size_t quantized_run(const Tensor *tensor) {
    return tensor_in_blocks(tensor) ? piece_size(tensor) : tensor->extent.count;
}

/* From the index of a head's part in the files to that in the store. */
static size_t place_of(Interleaving order, size_t index) {
    size_t head = index / order.parts, part = index % order.parts;
    return (order.reversed ? order.parts - 1 - part : part) * order.heads + head;
}

Extent piece_at(const Tensor *tensor, size_t done) {
    Extent whole = tensor->extent;
    size_t size = piece_size(tensor);
    size_t at =
        tensor->interleaving.heads ? place_of(tensor->interleaving, done / size) * size : done;
    return (Extent){whole.segment, whole.first + at, MIN(size, whole.count - done)};
}

/* Room for any piece of the model's, and for its transpose after it. */
static size_t piece_buffer_bytes(const Model *model) {
    size_t largest = 0;
    for (int i = 0; i < model->tensor_count; i++)
        largest = MAX(largest, piece_size(&model->tensors[i]));
    for (int i = 0; i < model->factor_count; i++)
        largest = MAX(largest, piece_size(&model->factors[i]));
    return 2 * largest * sizeof(float);
}

size_t transfer_bytes(const Model *model) {
    size_t factors = 0, run = 0;
    for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++)
        run = MAX(run, t->quantized ? quantized_run(t) : 0);
    for (int i = 0; i + 1 < model->factor_count; i += 2)
        factors = MAX(factors, model->factors[i].extent.count + model->factors[i + 1].extent.count);
    return (factors > 0 ? 2 : 1) * piece_buffer_bytes(model) + factors * sizeof(float) +
           run * QUANTIZING_BYTES +
           (model->config.saved.present ? piece_buffer_bytes(model) / 2 : 0);
}

Status piece_buffer_create(const Model *model, float **values) {
    return ALLOC(*values, piece_buffer_bytes(model) / sizeof(float));
}

void matrix_transpose(float *to, const float *from, size_t rows, size_t columns) {
    enum { BAND = 16 }; /* rows read together, so that whole cache lines are written */
    for (size_t band = 0; band < rows; band += BAND)
        for (size_t c = 0; c < columns; c++)
            for (size_t r = band; r < MIN(band + BAND, rows); r++)
                to[c * rows + r] = from[r * columns + c];
}

/* The elements of the store that a piece's blocks take. */
static Extent blocks_of(const Tensor *tensor, const Store *store, Extent piece) {
    size_t size = type_size(store_type(store)), start = tensor->extent.first;
    return (Extent){piece.segment,
                    start + type_bytes(tensor->quantized, piece.first - start) / size,
                    type_bytes(tensor->quantized, piece.count) / size};
}

bool piece_is_held(const Tensor *tensor, const Store *store, Extent piece) {
    Extent extent = tensor_in_blocks(tensor) ? blocks_of(tensor, store, piece) : piece;
    return store_first_held(store, extent).count > 0;
}

Status piece_write_codes(const Tensor *tensor, Store *store, Extent piece, Codes codes,
                         float *room) {
    if (!tensor_in_blocks(tensor)) {
        codes_widen(room, codes, tensor->quantized, piece.count);
        return store_write(store, VIEW_MASTERS, piece, room);
    }
    blocks_pack(room, codes, tensor->quantized, piece.count);
    return store_write_blocks(store, VIEW_WEIGHTS, blocks_of(tensor, store, piece), room);
}

Status piece_read(const Tensor *tensor, Store *store, StoreView view, Extent piece, float *values) {
    float *as_stored = tensor->transposed ? values + piece.count : values;
    float *spare = tensor->transposed ? values : values + piece.count;
    if (tensor_in_blocks(tensor)) {
        TRY(store_read_blocks(store, VIEW_WEIGHTS, blocks_of(tensor, store, piece), spare));
        blocks_widen(as_stored, spare, tensor->quantized, piece.count);
    } else {
        TRY(store_read(store, view, piece, as_stored));
    }
    if (tensor->transposed)
        matrix_transpose(values, as_stored, tensor->rows, tensor->columns);
    return OK;
}

Status piece_write(const Tensor *tensor, Store *store, StoreView view, Extent piece,
                   float *values) {
    float *as_stored = tensor->transposed ? values + piece.count : values;
    if (tensor->transposed)
        matrix_transpose(as_stored, values, tensor->columns, tensor->rows);
    return store_write(store, view, piece, as_stored);
}

Status tensor_export(const Tensor *tensor, Store *store, StoreView view, float *values) {
    float *buffer;
    Status status = OK;
    TRY(ALLOC(buffer, 2 * piece_size(tensor)));
    for (size_t done = 0; done < tensor->extent.count && status == OK; done += piece_size(tensor)) {
        Extent piece = piece_at(tensor, done);
        status = piece_read(tensor, store, view, piece, buffer);
        memcpy(values + done, buffer, piece.count * sizeof *values);
    }
    free(buffer);
    return status;
}

Status tensor_import(const Tensor *tensor, Store *store, const float *values) {
    assert(!tensor->transposed);
    for (size_t done = 0; done < tensor->extent.count; done += piece_size(tensor))
        TRY(store_write(store, VIEW_MASTERS, piece_at(tensor, done), values + done));
    return OK;
}

Status factors_create(Factors *factors, const Tensor *matrix, int rank, float scale) {
    *factors = (Factors){.rank = rank, .scale = scale};
    TRY(ALLOC(factors->down, (size_t)rank * matrix->columns));
    return ALLOC(factors->up, (size_t)matrix->rows * rank);
}

void factors_free(Factors *factors) {
    free(factors->down);
    free(factors->up);
    *factors = (Factors){0};
}

void factors_merge(const Factors *factors, const Tensor *matrix, size_t first, size_t count,
                   float *values) {
    size_t inputs = matrix->columns, rank = factors->rank, end = first + count;
    size_t output_stride = matrix->transposed ? 1 : inputs;
    size_t input_stride = matrix->transposed ? matrix->rows : 1;
    if (rank == 0)
        return;
        /* A transposed matrix comes whole, so for any matrix these are the outputs at hand. */
#pragma omp parallel for schedule(static) if (count * rank > 1 << 16)
    for (size_t output = first / inputs; output < CEIL_DIV(end, inputs); output++) {
        size_t start = output * inputs, from = MAX(first, start) - start;
        size_t to = MIN(end, start + inputs) - start;
        for (size_t k = 0; k < rank; k++) {
            float weight = factors->scale * factors->up[output * rank + k];
            const float *down = factors->down + k * inputs;
#pragma omp simd
            for (size_t input = from; input < to; input++)
                values[output * output_stride + input * input_stride - first] +=
                    weight * down[input];
        }
    }
}

bool all_finite(const float *values, size_t count) {
    int bad = 0;
#pragma omp parallel for simd schedule(static) reduction(| : bad) if (parallel : count > 1 << 15)
    for (size_t i = 0; i < count; i++)
        bad |= !(fabsf(values[i]) < INFINITY);
    return !bad;
}
