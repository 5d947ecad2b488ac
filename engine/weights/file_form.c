#include "engine/weights/file_form.h"

#include <stdio.h>
#include <string.h>

#include "engine/model/family.h"

/* An expert's tensor is STACK.EXPERT.weight or STACK.EXPERT.bias. */
ParameterName parameter_name(const Tensor *tensor) {
    ParameterName name;
    strcpy(name.text, tensor->name);
    if (tensor->stacking.experts && !kind_is_factor(tensor->kind)) {
        *strrchr(name.text, '.') = '\0';
        strcpy(strrchr(name.text, '.'), tensor->kind == TENSOR_BIAS ? "_bias" : "");
    }
    return name;
}

static const Renaming *find_renaming(const Family *family, const char *name) {
    for (const Renaming *r = family->published; r && r->ending; r++)
        if (str_ends_with(str_from(name), str_from(r->ending)))
            return r;
    return NULL;
}

static void rename_parts(FileForm *form, const Renaming *renaming, const char *name, int expert) {
    int kept = (int)(strlen(name) - strlen(renaming->ending));
    for (int i = 0; i < MOST_PARTS && renaming->parts[i]; form->parts = ++i) {
        const char *part = renaming->parts[i], *star = strchr(part, '*');
        if (star)
            snprintf(form->names[i], TENSOR_NAME_SIZE, "%.*s%.*s%d%s", kept, name,
                     (int)(star - part), part, expert, star + 1);
        else
            snprintf(form->names[i], TENSOR_NAME_SIZE, "%.*s%s", kept, name, part);
        form->stacked &= !star;
    }
}

Shape shape_stacked(Shape shape, int experts) {
    memmove(shape.sizes + 1, shape.sizes, shape.rank++ * sizeof *shape.sizes);
    shape.sizes[0] = experts;
    return shape;
}

FileForm file_form(const Model *model, const Tensor *tensor, Naming naming) {
    ParameterName name = parameter_name(tensor);
    const Renaming *renaming = find_renaming(model->config.family, name.text);
    FileForm form = {1, .stacked = tensor->stacking.experts && !kind_is_factor(tensor->kind),
                     file_shape(tensor)};
    strcpy(form.names[0], name.text);
    if (renaming && naming == AS_PUBLISHED)
        rename_parts(&form, renaming, name.text, tensor->stacking.expert);
    form.shape.sizes[0] /= form.parts;
    if (form.stacked)
        form.shape = shape_stacked(form.shape, tensor->stacking.experts);
    return form;
}

/* Some of a tensor's elements that lie in one part. */
typedef struct {
    const StoredTensor *part;
    size_t first, count;
} PartRun;

static PartRun run_at(const Found *found, const Tensor *tensor, size_t first, size_t most) {
    size_t each = tensor->extent.count / found->form.parts;
    size_t before = found->form.stacked ? tensor->stacking.expert * each : 0;
    return (PartRun){found->parts[first / each], before + first % each,
                     MIN(most, each - first % each)};
}

Status found_read(const Found *found, const Tensor *tensor, size_t first, size_t count,
                  float *values) {
    for (size_t done = 0; done < count;) {
        PartRun run = run_at(found, tensor, first + done, count - done);
        TRY(tensor_files_read(found->files, run.part, run.first, run.count, values + done));
        done += run.count;
    }
    return OK;
}

DataType found_coded_type(const Found *found) {
    for (int i = 0; i < found->form.parts; i++)
        if (!found->parts[i] || coded_type(found->parts[i]) != coded_type(found->parts[0]))
            return TYPE_F32;
    return found->parts[0] ? coded_type(found->parts[0]) : TYPE_F32;
}

Status found_read_codes(const Found *found, const Tensor *tensor, size_t first, size_t count,
                        Codes codes) {
    for (size_t done = 0; done < count;) {
        PartRun run = run_at(found, tensor, first + done, count - done);
        TRY(coded_read(found->files, run.part, run.first, run.count, codes_at(codes, done)));
        done += run.count;
    }
    return OK;
}
