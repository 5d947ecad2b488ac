/* An engine's part of a checkpoint. Tensors have the names and the layout of the model's files, but
 * for moments in 8 bits (weights/moment_file.h). Nothing in it depends on placement or on the
 * ranks. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/internal.h"
#include "engine/weights/formats/safetensors.h"
#include "engine/weights/moment_file.h"

static const struct {
    StoreView view;
    const char *prefix, *prefix_of_blocks;
} views[] = {{VIEW_MASTERS, MASTERS_PREFIX, NULL},
             {VIEW_FIRST_MOMENTS, "first_moments/", "first_moment_blocks/"},
             {VIEW_SECOND_MOMENTS, "second_moments/", "second_moment_blocks/"}};

static size_t view_count(const Engine *engine) {
    return engine->options.training ? COUNT_OF(views) : engine->options.ema_source ? 1 : 0;
}

/* `view` is an index into `views`, here and below. */
static bool is_blocks(const Engine *engine, const Tensor *tensor, size_t view) {
    return views[view].prefix_of_blocks && store_moments_are_narrow(engine->store, tensor->extent);
}

static Export export_of_blocks(const Tensor *tensor, size_t view) {
    Export export = {.tensor = tensor, views[view].view, .as_blocks = true};
    snprintf(export.name, sizeof export.name, "%s%s", views[view].prefix_of_blocks, tensor->name);
    return export;
}

uint64_t engine_state_bytes(const Engine *engine) {
    uint64_t bytes = 0;
    for (size_t view = 0; view < view_count(engine); view++)
        for (const Tensor *t = NULL; (t = model_next_trained(&engine->model, t));)
            bytes += is_blocks(engine, t, view)
                         ? t->extent.count / MOMENT_BLOCK * sizeof(MomentBlock)
                         : t->extent.count * sizeof(float);
    return bytes;
}

Progress *engine_progress(Engine *engine) {
    return &engine->progress;
}

static Status list_state(const Engine *engine, Export **exports, int *count) {
    const Model *model = &engine->model;
    *count = 0;
    TRY(ALLOC(*exports,
              COUNT_OF(views) * (MOST_PARTS * model->tensor_count + model->factor_count)));
    for (size_t i = 0; i < view_count(engine); i++)
        for (const Tensor *tensor = NULL; (tensor = model_next_trained(model, tensor));)
            if (is_blocks(engine, tensor, i))
                (*exports)[(*count)++] = export_of_blocks(tensor, i);
            else
                exports_add(*exports, count, file_form(model, tensor, AS_PUBLISHED),
                            views[i].prefix, (Export){.tensor = tensor, views[i].view});
    return OK;
}

Status engine_write_state(Engine *engine, const char *folder, const char *file) {
    Export *exports;
    int count;
    TRY(list_state(engine, &exports, &count));
    Status status = exports_write(&engine->model, engine->store, exports, count,
                                  (Destination){folder, file, .type = TYPE_F32});
    free(exports);
    return status;
}

static Status find_parts(Found *found, const Tensor *tensor, const char *prefix) {
    for (int i = 0; i < found->form.parts; i++) {
        char name[TENSOR_NAME_SIZE + 32];
        snprintf(name, sizeof name, "%s%s", prefix, found->form.names[i]);
        const StoredTensor *stored = found->parts[i] = tensor_files_find(found->files, name);
        /* A run that was begun without this row has not changed it. */
        if (!stored && tensor->kind == TENSOR_END_ROW)
            return OK;
        if (!stored || stored->type != TYPE_F32 || !shape_equal(stored->shape, found->form.shape))
            return FAIL(ERR_INPUT,
                        "it has no fp32 tensor %s of shape %s, so it is of another model", name,
                        shape_text(found->form.shape).text);
    }
    return OK;
}

/* `files` are NULL on the ranks that receive from rank 0. */
static Status read_tensor(Engine *engine, const TensorFiles *files, const Tensor *tensor,
                          size_t view, float *values) {
    if (is_blocks(engine, tensor, view))
        return moment_file_read(tensor, engine->store, views[view].view, values, files,
                                export_of_blocks(tensor, view).name, engine_world(engine));
    Found found = {files, .form = file_form(&engine->model, tensor, AS_PUBLISHED)};
    if (files)
        TRY(find_parts(&found, tensor, views[view].prefix));
    for (size_t done = 0; done < tensor->extent.count;) {
        Extent piece = piece_at(tensor, done);
        if (found.parts[0])
            TRY(found_read(&found, tensor, done, piece.count, values));
        else
            memset(values, 0, piece.count * sizeof *values);
        world_broadcast(engine_world(engine), values, piece.count * sizeof *values, 0);
        TRY(piece_write(tensor, engine->store, views[view].view, piece, values));
        done += piece.count;
    }
    return OK;
}

Status engine_read_state(Engine *engine, const char *path) {
    const Model *model = &engine->model;
    TensorFiles files = {0};
    float *values;
    bool reads = engine_world(engine)->rank == 0;
    Status status;
    TRY(piece_buffer_create(model, &values));
    TRY_GOTO(reads ? format_open_file(&safetensors_format, &files, path) : OK);
    for (size_t view = 0; view < view_count(engine); view++)
        for (const Tensor *t = NULL; status == OK && (t = model_next_trained(model, t));)
            status = read_tensor(engine, reads ? &files : NULL, t, view, values);
    status = AT(status, "%s", path);
done:
    tensor_files_close(&files);
    free(values);
    return status;
}
