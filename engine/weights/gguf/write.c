#include "engine/weights/gguf/write.h"

#include <math.h>
#include <stdlib.h>

#include "base/log.h"
#include "engine/weights/gguf/plan.h"
#include "engine/weights/load.h"

enum { BAND_ELEMENTS = 1 << 18, QUANTIZATION_VERSION = 2 };

static GgufType type_of(const GgufTensor *entry, GgufType wanted) {
    bool has_blocks = entry->shape.sizes[entry->shape.rank - 1] % GGUF_Q8_BLOCK == 0;
    return entry->exact ? GGUF_F32 : wanted == GGUF_Q8_0 && !has_blocks ? GGUF_F16 : wanted;
}

/* Where the item that comes to `index` was. */
static size_t source_of(Reordering order, size_t index) {
    if (!order.unit || index < (size_t)order.skipped)
        return index;
    size_t unit = order.unit, run = unit * order.first * order.second;
    size_t within = (index - order.skipped) % run, item = within / unit;
    return index - within + (item % order.first * order.second + item / order.first) * unit +
           within % unit;
}

/* One matrix on its way out, a band of rows at a time. It is read whole only if it is reordered. */
typedef struct {
    const GgufTensor *entry;
    GgufType type;
    TensorReader reader;
    size_t rows, columns;
    float *whole, *band;
} Conversion;

static void gather(const Conversion *conversion, size_t first, size_t rows) {
    const GgufTensor *entry = conversion->entry;
    size_t columns = conversion->columns;
    bool transposed = entry->tensor->transposed;
    size_t row_stride = transposed ? 1 : columns, stride = transposed ? conversion->rows : 1;
    for (size_t r = 0; r < rows; r++) {
        const float *row = conversion->whole + source_of(entry->rows, first + r) * row_stride;
        for (size_t c = 0; c < columns; c++)
            conversion->band[r * columns + c] = row[source_of(entry->columns, c) * stride];
    }
}

static Status write_band(const Conversion *conversion, size_t first, size_t rows,
                         FileWriter *file) {
    const GgufTensor *entry = conversion->entry;
    size_t count = rows * conversion->columns;
    float *band = conversion->band;
    if (conversion->whole)
        gather(conversion, first, rows);
    else
        TRY(tensor_reader_read(&conversion->reader, first * conversion->columns, count, band));
    for (size_t i = 0; entry->change != AS_STORED && i < count; i++)
        band[i] = entry->change == PLUS_ONE ? band[i] + 1 : -expf(band[i]);
    TRY(type_check_range(conversion->type == GGUF_Q8_0 ? TYPE_F16 : conversion->reader.type, band,
                         count, entry->tensor->name));
    return gguf_write_values(file, conversion->type, band, count);
}

static Status write_matrix(const StoredModel *stored, const GgufTensor *entry, const Tensor *tensor,
                           GgufType type, FileWriter *file) {
    size_t columns = kind_is_vector(tensor->kind) ? 1 : tensor->columns;
    Conversion conversion = {entry, type, .rows = tensor->extent.count / columns, columns};
    size_t each = conversion.rows / MAX(1, entry->parts), end = (entry->part + 1) * each;
    size_t band_rows = CEIL_DIV(BAND_ELEMENTS, columns);
    Status status;
    TRY_GOTO(tensor_reader_open(&conversion.reader, &stored->source, &stored->model, tensor,
                                gguf_plain_type(type)));
    TRY_GOTO(ALLOC(conversion.band, MIN(band_rows, each) * columns));
    if (tensor->transposed || entry->rows.unit || entry->columns.unit) {
        TRY_GOTO(ALLOC(conversion.whole, tensor->extent.count));
        TRY_GOTO(tensor_reader_read(&conversion.reader, 0, tensor->extent.count, conversion.whole));
    }
    for (size_t row = end - each; row < end; row += band_rows)
        TRY_GOTO(write_band(&conversion, row, MIN(band_rows, end - row), file));
done:
    free(conversion.whole);
    free(conversion.band);
    tensor_reader_close(&conversion.reader);
    return status;
}

static Status write_tensor(const StoredModel *stored, const GgufTensor *entry, GgufType type,
                           FileWriter *file) {
    const Tensor *tensor = entry->tensor;
    if (!tensor)
        return gguf_write_values(file, type, entry->divisors, entry->shape.sizes[0]);
    TRY(write_matrix(stored, entry, tensor, type, file));
    for (int expert = 1; expert < tensor->stacking.experts; expert++) {
        tensor = tensor_of_next_expert(tensor);
        TRY(write_matrix(stored, entry, tensor, type, file));
    }
    return OK;
}

static Status write_file(const StoredModel *stored, const GgufPlan *plan, GgufType wanted,
                         const char *path) {
    FileWriter file = {0};
    Status status;
    progress_begin("export", 0, plan->count);
    TRY_GOTO(file_writer_open(&file, path));
    TRY_GOTO(gguf_write_header(&file, plan->header));
    for (size_t i = 0; i < plan->count; i++) {
        const GgufTensor *entry = &plan->tensors[i];
        TRY_GOTO(write_tensor(stored, entry, type_of(entry, wanted), &file));
        TRY_GOTO(gguf_end_tensor(&file, entry->shape, type_of(entry, wanted)));
        progress_update(i + 1);
    }
    status = file_writer_commit(&file);
done:
    file_writer_close(&file);
    progress_end();
    return status;
}

/* llama.cpp's number for a file whose matrices have that type. */
static int file_type(GgufType type) {
    return type == GGUF_Q8_0 ? 7 : type == GGUF_BF16 ? 32 : type == GGUF_F16;
}

Status gguf_write_model(const StoredModel *stored, GgufHeader *header, GgufType type,
                        const char *path) {
    GgufPlan plan = {&stored->model, .header = header};
    Status status;
    TRY(gguf_find_architecture(&stored->model.config, &plan.architecture));
    header->scope = plan.architecture->name;
    gguf_add_string(header, "general.architecture", str_from(header->scope));
    gguf_add_integer(header, "general.file_type", file_type(type));
    gguf_add_integer(header, "general.quantization_version", QUANTIZATION_VERSION);
    TRY_GOTO(gguf_name_tensors(&plan));
    TRY_GOTO(gguf_describe_rotary(&plan, stored->config_files.model));
    gguf_describe_model(&plan);
    for (const GgufTensor *entry = plan.tensors; entry < plan.tensors + plan.count; entry++)
        gguf_add_tensor(header, entry->name, entry->shape, type_of(entry, type));
    status = write_file(stored, &plan, type, path);
done:
    free(plan.tensors);
    return status;
}
