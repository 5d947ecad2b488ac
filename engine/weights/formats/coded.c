#include "engine/weights/formats/coded.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "engine/device/quantized.h"
#include "engine/weights/formats/format.h"

enum { RUN = 1 << 12, BYTE_VALUES = 256, MXFP4_BLOCK = 32, MOST_STATE_BYTES = 1024 };

typedef enum { CODED_NF4, CODED_FP4, CODED_INT8, CODED_FP8, CODED_MXFP4 } Scheme;

/* Its tensors are copies without names. */
typedef struct {
    Coding base;
    Scheme scheme;
    float values[NIBBLE_VALUES]; /* of 4-bit codes */
    /* The tensor, seen as matrices of `size`, has a scale for each `block` of them. */
    size_t size[2], block[2];
    StoredTensor scales;
    /* After double quantization a scale is map[its byte] * (the scale of its run) + offset. */
    StoredTensor map, run_scales;
    size_t run;
    float offset;
} Coded;

static Status read_bytes(const TensorFiles *stored, const StoredTensor *tensor, size_t first,
                         size_t count, void *bytes) {
    StoredFile file = stored->files[tensor->file];
    return file_read_at(file.descriptor, file.path, tensor->offset + first, bytes, count);
}

static bool has_nibbles(Scheme scheme) {
    return scheme != CODED_INT8 && scheme != CODED_FP8;
}

static Status read_nested_scales(const TensorFiles *stored, const Coded *coded, size_t first,
                                 size_t count, float *scales) {
    uint8_t bytes[RUN];
    float map[BYTE_VALUES], of_runs[RUN];
    size_t first_run = first / coded->run, runs = (first + count - 1) / coded->run + 1 - first_run;
    TRY(read_bytes(stored, &coded->scales, first, count, bytes));
    TRY(tensor_files_read(stored, &coded->map, 0, BYTE_VALUES, map));
    TRY(tensor_files_read(stored, &coded->run_scales, first_run, runs, of_runs));
    for (size_t i = 0; i < count; i++)
        scales[i] = map[bytes[i]] * of_runs[(first + i) / coded->run - first_run] + coded->offset;
    return OK;
}

static Status read_scales(const TensorFiles *stored, const Coded *coded, size_t first, size_t count,
                          float *scales) {
    uint8_t exponents[RUN];
    if (coded->run)
        return read_nested_scales(stored, coded, first, count, scales);
    if (coded->scales.type == TYPE_COUNT) {
        TRY(read_bytes(stored, &coded->scales, first, count, exponents));
        for (size_t i = 0; i < count; i++)
            scales[i] = ldexpf(1, exponents[i] - 127);
        return OK;
    }
    TRY(tensor_files_read(stored, &coded->scales, first, count, scales));
    for (size_t i = 0; i < count && coded->scheme == CODED_INT8; i++)
        scales[i] /= INT8_MAX;
    return OK;
}

/* At most RUN elements, within one row. */
static Status read_run(const TensorFiles *stored, const StoredTensor *tensor, size_t first,
                       size_t count, Codes to) {
    const Coded *coded = (const Coded *)tensor->coding;
    const size_t *size = coded->size, *block = coded->block;
    size_t row = first / size[1], column = first % size[1];
    size_t band = row / size[0] * CEIL_DIV(size[0], block[0]) + row % size[0] / block[0];
    size_t start = column / block[1], end = (column + count - 1) / block[1] + 1;
    float scales[RUN] = {0};
    TRY(read_scales(stored, coded, band * CEIL_DIV(size[1], block[1]) + start, end - start,
                    scales));
    for (size_t b = start, i = 0; b < end; b++)
        for (size_t stop = MIN(count, (b + 1) * block[1] - column); i < stop; i++)
            to.scales[i] = scales[b - start];
    if (!has_nibbles(coded->scheme))
        return read_bytes(stored, tensor, first, count, to.codes);

    uint8_t pairs[RUN / 2 + 1];
    size_t odd = first % 2, high_first = coded->scheme != CODED_MXFP4;
    TRY(read_bytes(stored, tensor, first / 2, CEIL_DIV(odd + count, 2), pairs));
    for (size_t i = odd; i < odd + count; i++)
        to.codes[i - odd] = pairs[i / 2] >> ((i + high_first) % 2 * 4) & 15;
    return OK;
}

Status coded_read(const TensorFiles *stored, const StoredTensor *tensor, size_t first, size_t count,
                  Codes codes) {
    const Coded *coded = (const Coded *)tensor->coding;
    first += coded->base.passed;
    for (size_t done = 0, run; done < count; done += run) {
        run = MIN(MIN(RUN, count - done), coded->size[1] - (first + done) % coded->size[1]);
        TRY(read_run(stored, tensor, first + done, run, codes_at(codes, done)));
    }
    return OK;
}

/* Four bits of exponent and three of mantissa, with no infinity. */
static float e4m3_value(uint8_t code) {
    int exponent = code >> 3 & 15, mantissa = code & 7;
    int steps = exponent ? (8 + mantissa) << (exponent - 1) : mantissa;
    return (code & 127) == 127 ? NAN : (float)steps * (code & 128 ? -0x1p-9f : 0x1p-9f);
}

static Status read_values(const TensorFiles *stored, const StoredTensor *tensor, size_t first,
                          size_t count, float *values) {
    const Coded *coded = (const Coded *)tensor->coding;
    uint8_t codes[RUN] = {0};
    for (size_t done = 0; done < count; done += RUN, values += RUN) {
        size_t run = MIN(RUN, count - done);
        TRY(coded_read(stored, tensor, first + done, run, (Codes){codes, values}));
        for (size_t i = 0; i < run; i++)
            values[i] *= coded->scheme == CODED_FP8    ? e4m3_value(codes[i])
                         : coded->scheme == CODED_INT8 ? (float)(int8_t)codes[i]
                                                       : coded->values[codes[i]];
    }
    return OK;
}

DataType coded_type(const StoredTensor *tensor) {
    const Coded *coded = (const Coded *)tensor->coding;
    if (!coded)
        return TYPE_F32;
    if (coded->scheme == CODED_NF4 && coded->block[1] % QUANT_BLOCK == 0)
        return TYPE_NF4;
    return coded->scheme == CODED_INT8    ? TYPE_INT8
           : coded->scheme == CODED_MXFP4 ? TYPE_MXFP4
                                          : TYPE_F32;
}

/* A tensor that may be codes, while its companions are looked for. */
typedef struct {
    TensorFiles *stored;
    bool *absorbed; /* for each of the files' tensors */
    StoredTensor *tensor;
    Coded coded;
} Group;

/* The tensor with that ending in place of the last `cut` characters of the name; or NULL. */
static const StoredTensor *take(Group *group, size_t cut, const char *ending) {
    const char *own = group->tensor->name;
    char name[512];
    snprintf(name, sizeof name, "%.*s%s", (int)(strlen(own) - cut), own, ending);
    const StoredTensor *found = tensor_files_find(group->stored, name);
    if (!found || found == group->tensor)
        return NULL;
    group->absorbed[found - group->stored->tensors] = true;
    return found;
}

static size_t elements_of(Shape shape) {
    return shape_bytes(shape, TYPE_F32) / sizeof(float);
}

static bool has_type(const StoredTensor *tensor, const char *name) {
    return strcmp(tensor->type_name, name) == 0;
}

/* Bytes, or with `floats` those. */
static Status keep(StoredTensor *copy, const StoredTensor *found, size_t count, bool floats) {
    if (!found || elements_of(found->shape) != count ||
        (floats ? found->type == TYPE_COUNT : found->type != TYPE_COUNT || found->bytes != count))
        return FAIL(ERR_INPUT, "its scales are missing, or do not fit it");
    *copy = *found;
    copy->name = NULL;
    return OK;
}

/* Runs of `block` elements share a scale, from one end of the tensor to the other. Gives how many
 * scales that makes. */
static size_t scale_runs(Group *group, Scheme scheme, size_t block) {
    size_t count = elements_of(group->tensor->shape);
    group->coded = (Coded){.scheme = scheme, .size = {1, count}, .block = {1, MAX(1, block)}};
    return CEIL_DIV(count, MAX(1, block));
}

static Status follow_state(Group *group, const cJSON *state, Scheme scheme) {
    const cJSON *shape = json_member(state, "shape");
    double rows = cJSON_GetNumberValue(cJSON_GetArrayItem(shape, 0));
    double columns = cJSON_GetNumberValue(cJSON_GetArrayItem(shape, 1)), offset = 0;
    int block = 0, run = 0;
    TRY(json_get_int(state, "blocksize", &block));
    TRY(json_get_int(state, "nested_blocksize", &run));
    TRY(json_get_double(state, "nested_offset", &offset));
    if (cJSON_GetArraySize(shape) != 2 || block < 1 || run < 0 ||
        !(rows >= 1 && rows <= INT32_MAX && columns >= 1 && columns <= INT32_MAX))
        return FAIL(ERR_INPUT, "its quant_state has no block size, or not the shape of a matrix");
    group->tensor->shape = (Shape){2, {(int64_t)rows, (int64_t)columns}};

    Coded *coded = &group->coded;
    StoredTensor values;
    size_t scales = scale_runs(group, scheme, block);
    TRY(keep(&values, take(group, 0, ".quant_map"), NIBBLE_VALUES, true));
    TRY(tensor_files_read(group->stored, &values, 0, NIBBLE_VALUES, coded->values));
    TRY(keep(&coded->scales, take(group, 0, ".absmax"), scales, run == 0));
    if (run == 0)
        return OK;
    coded->run = run;
    coded->offset = (float)offset;
    TRY(keep(&coded->map, take(group, 0, ".nested_quant_map"), BYTE_VALUES, true));
    return keep(&coded->run_scales, take(group, 0, ".nested_absmax"), CEIL_DIV(scales, coded->run),
                true);
}

/* bitsandbytes keeps the shape and the block size as JSON, in a tensor of bytes. */
static Status join_four_bits(Group *group, const StoredTensor *state, Scheme scheme) {
    char text[MOST_STATE_BYTES];
    cJSON *json;
    size_t length = MIN(sizeof text, state->bytes);
    TRY(read_bytes(group->stored, state, 0, length, text));
    TRY(json_parse_object((Str){text, length}, "its quant_state", &json));
    Status status = follow_state(group, json, scheme);
    cJSON_Delete(json);
    return status;
}

static Status join_int8(Group *group, const StoredTensor *scales) {
    take(group, 0, "_format");
    size_t rows = scale_runs(group, CODED_INT8, group->tensor->shape.sizes[1]);
    return keep(&group->coded.scales, scales, rows, true);
}

/* NAME_blocks is [..., blocks, 16]. */
static Status join_mxfp4(Group *group) {
    Shape *shape = &group->tensor->shape;
    const StoredTensor *scales = take(group, strlen("_blocks"), "_scales");
    if (shape->rank < 3 || shape->sizes[--shape->rank] != MXFP4_BLOCK / 2)
        return FAIL(ERR_INPUT, "it is not in blocks of %d", MXFP4_BLOCK);
    shape->sizes[shape->rank - 1] *= MXFP4_BLOCK;
    size_t count = scale_runs(group, CODED_MXFP4, MXFP4_BLOCK);
    memcpy(group->coded.values, nibble_values(TYPE_MXFP4), sizeof group->coded.values);
    return keep(&group->coded.scales, scales, count, false);
}

/* There is a scale for each block, for each row, or for the whole matrix. */
static Status join_fp8(Group *group, const int block[2]) {
    const StoredTensor *scales = take(group, 0, "_scale_inv");
    Shape shape = group->tensor->shape;
    size_t rows = shape.sizes[shape.rank - 2], columns = shape.sizes[shape.rank - 1];
    size_t matrices = elements_of(shape) / (rows * columns);
    scales = scales ? scales : take(group, 0, "_scale");
    size_t each = scales ? elements_of(scales->shape) / matrices : 0;
    Coded *coded = &group->coded;
    *coded = (Coded){.scheme = CODED_FP8, .size = {rows, columns}, .block = {rows, columns}};
    if (each > 1) {
        coded->block[0] = block[0] ? block[0] : 1;
        coded->block[1] = block[1] ? (size_t)block[1] : columns;
    }
    bool exponents = scales && (has_type(scales, "U8") || has_type(scales, "F8_E8M0"));
    return keep(&coded->scales, scales,
                matrices * CEIL_DIV(rows, coded->block[0]) * CEIL_DIV(columns, coded->block[1]),
                !exponents);
}

static Status join(Group *group, const int fp8_block[2]) {
    StoredTensor *tensor = group->tensor;
    Str name = str_from(tensor->name);
    const StoredTensor *other;
    if (tensor->shape.rank < 2 || elements_of(tensor->shape) == 0)
        return OK;
    if ((other = take(group, 0, ".quant_state.bitsandbytes__nf4")))
        TRY(join_four_bits(group, other, CODED_NF4));
    else if ((other = take(group, 0, ".quant_state.bitsandbytes__fp4")))
        TRY(join_four_bits(group, other, CODED_FP4));
    else if (has_type(tensor, "I8") && str_ends_with(name, str_from(".weight")))
        TRY(join_int8(group, take(group, strlen(".weight"), ".SCB")));
    else if (has_type(tensor, "U8") && str_ends_with(name, str_from("_blocks")))
        TRY(join_mxfp4(group));
    else if (has_type(tensor, "F8_E4M3"))
        TRY(join_fp8(group, fp8_block));
    else
        return OK;

    size_t count = elements_of(tensor->shape);
    if (tensor->bytes < (has_nibbles(group->coded.scheme) ? CEIL_DIV(count, 2) : count))
        return FAIL(ERR_INPUT, "it has too few bytes for its shape");
    Coded *coded;
    TRY(ALLOC(coded, 1));
    *coded = group->coded;
    coded->base.read = read_values;
    tensor->coding = &coded->base;
    tensor->type = TYPE_BF16;
    return OK;
}

/* Only weights are quantized here, so the scales of anything else have no use. */
static bool scales_activations(const char *name) {
    static const char *const endings[] = {".input_scale", "activation_scale", ".k_scale",
                                          ".v_scale", ".kv_scale"};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (str_ends_with(str_from(name), str_from(endings[i])))
            return true;
    return false;
}

static void drop_absorbed(TensorFiles *stored, const bool *absorbed) {
    size_t kept = 0;
    for (size_t i = 0; i < stored->count; i++) {
        StoredTensor tensor = stored->tensors[i];
        const Coded *coded = (const Coded *)tensor.coding;
        if (coded && coded->scheme == CODED_MXFP4)
            *strrchr(tensor.name, '_') = '\0';
        if (absorbed[i] || scales_activations(tensor.name)) {
            free(tensor.name);
            free(tensor.coding);
        } else {
            stored->tensors[kept++] = tensor;
        }
    }
    stored->count = kept;
    tensor_files_sort(stored);
}

Status coded_tensors_join(TensorFiles *stored, const int fp8_block[2]) {
    bool *absorbed;
    Status status = OK;
    TRY(ALLOC(absorbed, stored->count));
    for (size_t i = 0; i < stored->count && status == OK; i++) {
        StoredTensor *tensor = &stored->tensors[i];
        status = absorbed[i] ? OK : join(&(Group){stored, absorbed, .tensor = tensor}, fp8_block);
        status =
            AT(status, "%s: quantized tensor %s", stored->files[tensor->file].path, tensor->name);
    }
    if (status == OK)
        drop_absorbed(stored, absorbed);
    free(absorbed);
    return status;
}
