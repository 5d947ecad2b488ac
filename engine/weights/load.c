#include "engine/weights/load.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "engine/weights/codes.h"
#include "engine/weights/rounding.h"

static void draw(const WeightSource *source, const Model *model, const Tensor *tensor, size_t first,
                 size_t count, float *values) {
    Initialisation how = source->initialisation;
    double deviation = tensor->kind == TENSOR_MATRIX ? model->config.init_deviation : 0;
    if (tensor->kind == TENSOR_SCORE && how.new_score == NEW_SCORE_RANDOM)
        deviation = 1 / sqrt(tensor->columns + 1.0);
    /* PEFT bounds a down factor by its inputs, and DeepSpeed-Chat by its rank. */
    double root = sqrt(model->lora.sizes ? tensor->columns : tensor->rows);
    uint64_t key =
        random_hash(random_derive(how.seed, RANDOM_WEIGHTS), tensor->name, strlen(tensor->name));
#pragma omp parallel for schedule(static) if (count > 4096)
    for (size_t i = 0; i < count; i++)
        if (tensor->kind == TENSOR_DOWN)
            values[i] = (2 * random_uniform(random_derive(key, first + i)) - 1) / root;
        else
            values[i] = deviation > 0
                            ? deviation * random_normal(random_derive(key, first + i))
                            : tensor->kind == TENSOR_SCALAR || (tensor->kind == TENSOR_GAIN &&
                                                                !model->config.zero_centred_norms);
}

static Status find_mean_row(TensorReader *reader) {
    size_t width = reader->tensor->columns, rows = reader->stored_count / width;
    TRY(ALLOC(reader->mean_row, 2 * width));
    float *values = reader->mean_row + width;
    for (size_t row = 0; row < rows; row++) {
        TRY(tensor_files_read(reader->found.files, reader->found.parts[0], row * width, width,
                              values));
        for (size_t c = 0; c < width; c++)
            reader->mean_row[c] += (values[c] - reader->mean_row[c]) / (row + 1);
    }
    return OK;
}

Status tensor_reader_open(TensorReader *reader, const WeightSource *source, const Model *model,
                          const Tensor *tensor, DataType type) {
    *reader = (TensorReader){source, model, .tensor = tensor, .type = type};
    if (!kind_is_factor(tensor->kind))
        reader->found = weights_find(source, model, tensor);
    if (!reader->found.parts[0])
        return OK;
    reader->stored_count = tensor_has_token_rows(model, tensor)
                               ? (size_t)reader->found.parts[0]->shape.sizes[0] * tensor->columns
                               : tensor->extent.count;
    if (!found_is_master(source, &reader->found) &&
        (!source->keeps_adapter || tensor->kind == TENSOR_SCORE))
        TRY(peft_read_factors(&source->adapter, tensor, &reader->factors[0]));
    TRY(masters_read_factors(&source->masters, model, tensor, &reader->factors[1]));
    weights_roundings(source, model, tensor, reader->roundings);
    /* The last is left to the loader, if that quantizes alike. */
    BaseRounding *last = &reader->roundings[type_is_quantized(reader->roundings[1].type)];
    if (last->type == tensor->quantized)
        *last = (BaseRounding){0};
    return reader->stored_count < tensor->extent.count ? find_mean_row(reader) : OK;
}

void tensor_reader_close(TensorReader *reader) {
    for (size_t i = 0; i < COUNT_OF(reader->factors); i++)
        factors_free(&reader->factors[i]);
    free(reader->mean_row);
}

/* A message belongs to its thread, so a read that fails is made again by the caller's. */
static Status read_stored(const TensorReader *reader, size_t first, size_t count, float *values) {
    enum { CHUNK = 1 << 14 };
    bool failed = false;
#pragma omp parallel for schedule(static) reduction(|| : failed) if (count > 2 * CHUNK)
    for (size_t at = 0; at < count; at += CHUNK)
        failed = failed || found_read(&reader->found, reader->tensor, first + at,
                                      MIN(CHUNK, count - at), values + at) != OK;
    return failed ? found_read(&reader->found, reader->tensor, first, count, values) : OK;
}

/* A transposed tensor moves whole. */
static Status read_across(const TensorReader *reader, size_t count, float *values) {
    float *saved;
    assert(count == reader->tensor->extent.count);
    TRY(ALLOC(saved, count));
    Status status = read_stored(reader, 0, count, saved);
    matrix_transpose(values, saved, reader->tensor->rows, reader->tensor->columns);
    free(saved);
    return status;
}

static Status round_base(const Tensor *matrix, BaseRounding how, size_t count, float *values) {
    float *across;
    if (!type_is_quantized(how.type))
        return OK;
    if (!matrix->transposed)
        return codes_round(how.type, values, count, matrix->columns, how.plain);
    TRY(ALLOC(across, count));
    matrix_transpose(across, values, matrix->columns, matrix->rows);
    Status status = codes_round(how.type, across, count, matrix->columns, how.plain);
    matrix_transpose(values, across, matrix->rows, matrix->columns);
    free(across);
    return status;
}

/* A range that is rounded must be whole rows that start a block. */
static Status read_merged(const TensorReader *reader, size_t first, size_t count, float *values) {
    Found found = reader->found;
    size_t stored = first < reader->stored_count ? MIN(count, reader->stored_count - first) : 0;
    if (!found.parts[0]) {
        draw(reader->source, reader->model, reader->tensor, first, count, values);
        return OK;
    }
    TRY(found_is_transposed(reader->tensor, &found) ? read_across(reader, count, values)
                                                    : read_stored(reader, first, stored, values));
    for (size_t i = stored; i < count; i++)
        values[i] = reader->mean_row[(first + i) % reader->tensor->columns];
    if (!found_is_master(reader->source, &found) && !reader->source->keeps_adapter)
        TRY(peft_replace_rows(&reader->source->adapter, reader->model, reader->tensor, first, count,
                              values));
    bool merged = reader->factors[0].rank > 0 || reader->factors[1].rank > 0;
    for (size_t i = 0; i < COUNT_OF(reader->factors); i++) {
        TRY(round_base(reader->tensor, reader->roundings[i], count, values));
        factors_merge(&reader->factors[i], reader->tensor, first, count, values);
    }
    if (merged)
        round_stochastically(values, count, reader->type, reader->tensor, first);
    if (!all_finite(values, count))
        return FAIL(ERR_INPUT, "%s: tensor %s%s holds NaN or infinity; use an earlier checkpoint",
                    found.files->files[found.parts[0]->file].path, found.parts[0]->name,
                    merged ? ", with its adapter," : "");
    return OK;
}

Status tensor_reader_read(const TensorReader *reader, size_t first, size_t count, float *values) {
    if (!type_is_quantized(reader->roundings[0].type) &&
        !type_is_quantized(reader->roundings[1].type))
        return read_merged(reader, first, count, values);
    size_t width = reader->tensor->columns, unit = width;
    while (unit % QUANT_BLOCK != 0)
        unit += width;
    size_t start = first - first % unit;
    size_t end = MIN(CEIL_DIV(first + count, unit) * unit, reader->tensor->extent.count);
    float *rows;
    TRY(ALLOC(rows, end - start));
    Status status = read_merged(reader, start, end - start, rows);
    memcpy(values, rows + (first - start), count * sizeof *values);
    free(rows);
    return status;
}

/* A rank reads only what it holds; but all of a transposed tensor, if it holds any. */
static Status load_pieces(const TensorReader *reader, Store *store, float *values) {
    const Tensor *tensor = reader->tensor;
    for (size_t done = 0; done < tensor->extent.count;) {
        Extent piece = piece_at(tensor, done), left = piece, part;
        while ((part = store_first_held(store, left)).count > 0) {
            part = tensor->transposed ? piece : part;
            TRY(tensor_reader_read(reader, done + part.first - piece.first, part.count, values));
            TRY(piece_write(tensor, store, VIEW_MASTERS, part, values));
            left.first = part.first + part.count;
            left.count = piece.first + piece.count - left.first;
        }
        done += piece.count;
    }
    return OK;
}

/* `values` has room for twice the count. */
static Status read_codes(const TensorReader *reader, size_t first, size_t count, Codes codes,
                         float *values) {
    const Tensor *tensor = reader->tensor;
    if (found_coded_type(&reader->found) == tensor->quantized &&
        reader->factors[0].rank + reader->factors[1].rank == 0) {
        TRY(found_read_codes(&reader->found, tensor, first, count, codes));
    } else {
        TRY(tensor_reader_read(reader, first, count, values));
        if (tensor->transposed)
            matrix_transpose(values + count, values, tensor->columns, tensor->rows);
        codes_choose(codes, tensor->quantized, tensor->transposed ? values + count : values, count,
                     tensor->columns, reader->type);
    }
    if (!all_finite(codes.scales, count))
        return FAIL(ERR_INPUT, "quantized, tensor %s has a scale that is not finite", tensor->name);
    return OK;
}

static Status load_quantized(const TensorReader *reader, Store *store) {
    const Tensor *tensor = reader->tensor;
    size_t run = quantized_run(tensor), total = tensor->extent.count;
    float *values = memory_zeroed(run, QUANTIZING_BYTES);
    Status status = OK;
    if (!values)
        return ERR_SYSTEM;
    Codes codes = {(uint8_t *)(values + 3 * run), values + 2 * run};
    for (size_t done = 0, read = 0; done < total; done += piece_at(tensor, done).count) {
        Extent piece = piece_at(tensor, done);
        size_t first = done - done % run;
        if (!piece_is_held(tensor, store, piece))
            continue;
        if (done >= read)
            TRY_GOTO(read_codes(reader, first, MIN(run, total - first), codes, values));
        read = first + run;
        TRY_GOTO(piece_write_codes(tensor, store, piece, codes_at(codes, done - first), values));
    }
done:
    free(values);
    return status;
}

static Status load_tensor(const WeightSource *source, const Model *model, const Tensor *tensor,
                          Store *store, float *values) {
    TensorReader reader;
    if (model->segments[tensor->extent.segment].borrowed)
        return OK;
    Status status = tensor_reader_open(&reader, source, model, tensor, store_type(store));
    if (status == OK)
        status = tensor->quantized ? load_quantized(&reader, store)
                                   : load_pieces(&reader, store, values);
    tensor_reader_close(&reader);
    return status;
}

Status weights_load(const WeightSource *source, const Model *model, Store *store) {
    float *values;
    Status status = OK;
    TRY(piece_buffer_create(model, &values));
    for (int i = 0; i < model->tensor_count; i++)
        TRY_GOTO(load_tensor(source, model, &model->tensors[i], store, values));
    for (int i = 0; i < model->factor_count; i++)
        TRY_GOTO(load_tensor(source, model, &model->factors[i], store, values));
done:
    free(values);
    return status;
}
