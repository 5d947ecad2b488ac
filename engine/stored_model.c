#include "engine/stored_model.h"

#include "engine/weights/load.h"

Status stored_model_open(StoredModel *stored, const EngineOptions *options) {
    ModelConfig config;
    TRY(config_read(options->folder, &stored->config_files, &config));
    config_grow(&config, options->tokens);
    TRY(model_create(&stored->model, &config, options->head, (Lora){0}));
    return weights_open(&stored->source, options->folder, options->adapter, &stored->model,
                        options->initialisation);
}

void stored_model_close(StoredModel *stored) {
    weights_close(&stored->source);
    model_free(&stored->model);
    config_files_free(&stored->config_files);
}

typedef struct {
    const StoredModel *stored;
    DataType type;
} Copy;

static Status copy_tensor(void *context, const Export *export, float *values, FileWriter *file) {
    const Copy *copy = context;
    const Tensor *tensor = export->tensor;
    size_t each = tensor->extent.count / MAX(1, export->parts), first = export->part * each;
    TensorReader reader;
    Status status;
    TRY_GOTO(tensor_reader_open(&reader, &copy->stored->source, &copy->stored->model, tensor,
                                copy->type));
    for (size_t done = 0, count; done < first + each; done += count) {
        count = piece_at(tensor, done).count;
        size_t from = MAX(first, done), to = MIN(done + count, first + each);
        if (from >= to)
            continue;
        TRY_GOTO(tensor_reader_read(&reader, done, count, values));
        TRY_GOTO(type_check_range(copy->type, values, count, tensor->name));
        TRY_GOTO(tensor_write(file, copy->type, values + (from - done), to - from));
    }
done:
    tensor_reader_close(&reader);
    return status;
}

Status stored_model_save(const StoredModel *stored, const char *folder, DataType type,
                         SaveOptions options) {
    const Model *model = &stored->model;
    ConfigChanges changes = {.scorer = model->head == HEAD_SCALAR,
                             .type = type,
                             .vocabulary = model->config.vocabulary,
                             .terminator = options.terminator,
                             .pad = options.pad,
                             .score_position = options.score_position,
                             .dropout = -1,
                             .stops = options.stops};
    assert(!options.vocabulary);
    TRY(export_model(model, NULL, 0,
                     (Destination){folder, .as_torch = options.as_torch, type, options.shard_bytes,
                                   .origin = &stored->source.stored,
                                   .naming = weights_naming(&stored->source, model),
                                   .copier = {copy_tensor, &(Copy){stored, type}},
                                   .base_bits = stored->source.base_bits}));
    return config_save(&model->config, &stored->config_files, changes, folder);
}
