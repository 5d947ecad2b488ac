#include "engine/weights/export.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/model/family.h"
#include "engine/weights/formats/safetensors.h"
#include "engine/weights/formats/torch.h"
#include "engine/weights/moment_file.h"
#include "engine/weights/rounding.h"
#include "engine/weights/towers.h"

typedef struct {
    Store *store;
    const Export *exports;
    DataType type;
    float *values;
    const TensorFiles *origin;
    Copier copier;
} Saving;

void exports_add(Export *exports, int *count, FileForm form, const char *prefix, Export like) {
    like.parts = form.parts;
    like.stacked = form.stacked;
    if (form.stacked && like.tensor->stacking.expert > 0)
        return;
    for (like.part = 0; like.part < form.parts; like.part++) {
        snprintf(like.name, sizeof like.name, "%s%s", prefix, form.names[like.part]);
        exports[(*count)++] = like;
    }
}

static const char *describe(void *context, int index, Shape *shape) {
    const Export *export = &((Saving *)context)->exports[index];
    if (export->kept) {
        *shape = export->kept->shape;
        return export->kept->name;
    }
    const Tensor *tensor = export->tensor;
    if (export->as_blocks) {
        *shape = moment_file_shape(tensor);
        return export->name;
    }
    *shape = file_shape(tensor);
    shape->sizes[0] = export->rows ? export->rows : shape->sizes[0] / MAX(1, export->parts);
    if (export->stacked && kind_is_factor(tensor->kind))
        shape->sizes[tensor->kind == TENSOR_UP] *= tensor->stacking.experts;
    else if (export->stacked)
        *shape = shape_stacked(*shape, tensor->stacking.experts);
    return export->name;
}

static DataType type_of(void *context, int index) {
    const Saving *saving = context;
    if (saving->exports[index].as_blocks)
        return TYPE_RAW_BYTES;
    return saving->exports[index].kept ? saving->exports[index].kept->type : saving->type;
}

static Status read_factors(const Tensor *matrix, Store *store, Factors *factors) {
    if (matrix->end_row) { /* an update of rank one */
        TRY(factors_create(factors, matrix, 1, 1));
        factors->up[matrix->end_token] = 1;
        return tensor_export(matrix->end_row, store, VIEW_WEIGHTS, factors->down);
    }
    if (!matrix->factors)
        return OK;
    TRY(factors_create(factors, matrix, matrix->factors->rows, matrix->factors->scale));
    TRY(tensor_export(&matrix->factors[0], store, VIEW_WEIGHTS, factors->down));
    return tensor_export(&matrix->factors[1], store, VIEW_WEIGHTS, factors->up);
}

static Status check_finite(const Tensor *tensor, const float *values, size_t count) {
    if (all_finite(values, count))
        return OK;
    return FAIL(
        ERR_NUMERIC,
        "tensor %s is no longer finite, so the model was not saved; lower the learning rate",
        tensor->name);
}

static Status write_pieces(const Saving *saving, const Export *export, const Factors *factors,
                           FileWriter *file) {
    const Tensor *tensor = export->tensor;
    float *values = saving->values;
    size_t each = tensor->extent.count / MAX(1, export->parts), first = export->part * each;
    size_t end = export->rows ? (size_t) export->rows * tensor->columns : first + each;
    for (size_t done = 0, count; done < end; done += count) {
        Extent piece = piece_at(tensor, done < tensor->extent.count ? done : 0);
        count = piece.count;
        if (done + count <= first)
            continue;
        if (done < tensor->extent.count) {
            TRY(piece_read(tensor, saving->store, export->view, piece, values));
            factors_merge(factors, tensor, done, count, values);
            if (tensor->factors || store_type(saving->store) != saving->type) /* or an average */
                round_stochastically(values, count, saving->type, tensor, done);
        } else {
            memset(values, 0, count * sizeof *values);
        }
        TRY(check_finite(tensor, values, count));
        size_t from = MAX(first, done);
        if (file)
            TRY(tensor_write(file, saving->type, values + (from - done),
                             MIN(done + count, end) - from));
    }
    return OK;
}

static Status write_one(const Saving *saving, const Export *export, FileWriter *file) {
    Factors factors = {0};
    if (export->kept)
        return file ? tower_tensor_copy(saving->origin, export->kept, file) : OK;
    if (saving->copier.copy)
        return saving->copier.copy(saving->copier.context, export, saving->values, file);
    Status status = export->merged ? read_factors(export->tensor, saving->store, &factors) : OK;
    if (status == OK)
        status = write_pieces(saving, export, &factors, file);
    factors_free(&factors);
    return status;
}

static Status write_interleaved(const Saving *saving, const Export *export, FileWriter *file) {
    const Tensor *tensor = export->tensor;
    size_t experts = tensor->stacking.experts, count = tensor->extent.count;
    float *all;
    Status status;
    TRY(ALLOC(all, (experts + 1) * count));
    float *own = all + experts * count;
    for (size_t e = 0; e < experts; e++) {
        tensor = e > 0 ? tensor_of_next_expert(tensor) : tensor;
        TRY_GOTO(tensor_export(tensor, saving->store, export->view, own));
        TRY_GOTO(check_finite(tensor, own, count));
        for (size_t i = 0; i < count; i++)
            all[i * experts + e] = own[i];
    }
    status = file ? tensor_write(file, saving->type, all, experts * count) : OK;
done:
    free(all);
    return status;
}

static Status write_tensor(void *context, int index, FileWriter *file) {
    const Saving *saving = context;
    Export export = saving->exports[index];
    if (export.as_blocks)
        return moment_file_write(export.tensor, saving->store, export.view, saving->values, file);
    if (export.stacked && export.tensor->kind == TENSOR_UP)
        return write_interleaved(saving, &export, file);
    TRY(write_one(saving, &export, file));
    for (int e = 1; export.stacked && e < export.tensor->stacking.experts; e++) {
        export.tensor = tensor_of_next_expert(export.tensor);
        TRY(write_one(saving, &export, file));
    }
    return OK;
}

static Status deliver(const TensorSource *source, Destination to) {
    if (to.folder)
        return to.file       ? safetensors_save_file(source, to.folder, to.file)
               : to.as_torch ? torch_save(source, to.folder)
                             : safetensors_save(source, to.folder);
    for (int i = 0; i < source->count; i++)
        TRY(write_tensor(source->context, i, NULL));
    return OK;
}

Status exports_write(const Model *model, Store *store, const Export *exports, int count,
                     Destination destination) {
    Saving saving = {store, exports, destination.type, .origin = destination.origin,
                     destination.copier};
    TensorSource source = {
        count,    destination.type,      destination.shard_bytes, &saving,
        describe, write_tensor,          destination.alias,       destination.score_position,
        type_of,  destination.base_bits, destination.base_digest};
    TRY(piece_buffer_create(model, &saving.values));
    Status status = deliver(&source, destination);
    free(saving.values);
    return status;
}

/* `wrapper` takes the place of the family's, and `head` names the one tensor that has none. */
static void rename_export(Export *export, const TensorNames *names, const char *wrapper,
                          const char *head) {
    const Export plain = *export;
    Str name = str_from(plain.name), own = str_from(names->wrapper);
    if (str_starts_with(name, own))
        snprintf(export->name, sizeof export->name, "%s%s", wrapper, name.bytes + own.length);
    else
        snprintf(export->name, sizeof export->name, "%s", head);
}

static bool has_former_names(const TensorNames *names, const TensorFiles *origin) {
    for (size_t i = 0; names->former_wrapper && i < origin->count; i++)
        if (str_starts_with(str_from(origin->tensors[i].name), str_from(names->former_wrapper)))
            return true;
    return false;
}

Status export_model(const Model *model, Store *store, int vocabulary, Destination destination) {
    const TensorNames *names = model->config.family->names;
    const TensorFiles *origin = destination.origin;
    int towers = tower_tensor_count(names, origin), count = 0;
    bool scorer = model->head == HEAD_SCALAR;
    const char *wrapper = names->wrapper;
    char own_head[32];
    snprintf(own_head, sizeof own_head, "%s.weight", names->head);
    const char *head = scorer ? SCORE_TENSOR : own_head;
    if (scorer && destination.as_torch && towers == 0) {
        wrapper = UPSTREAM_WRAPPER;
        head = UPSTREAM_SCORE_TENSOR;
    } else if (has_former_names(names, origin)) {
        wrapper = names->former_wrapper;
        head = scorer || !names->former_head ? head : names->former_head;
    }

    Export *exports;
    TRY(ALLOC(exports, MOST_PARTS * model->tensor_count + towers));
    for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++)
        exports_add(exports, &count, file_form(model, t, destination.naming), "",
                    (Export){.tensor = t, VIEW_WEIGHTS, .merged = true});
    for (int i = 0; i < count; i++)
        rename_export(&exports[i], names, wrapper, head);
    for (size_t i = 0; i < origin->count; i++)
        if (is_in_tower(names, &origin->tensors[i]))
            exports[count++].kept = &origin->tensors[i];
    exports[0].rows = vocabulary;
    destination.alias = !scorer && model->config.tied ? head : NULL;
    Status status = exports_write(model, store, exports, count, destination);
    free(exports);
    return status;
}
