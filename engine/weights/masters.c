#include "engine/weights/masters.h"

#include <stdio.h>
#include <stdlib.h>

#include "engine/weights/formats/safetensors.h"

#define END_ROW_TENSOR "lm_head.end_row"

Status masters_open(Masters *masters, MastersOptions options) {
    masters->options = options;
    return options.file ? format_open_file(&safetensors_format, &masters->stored, options.file)
                        : OK;
}

void masters_close(Masters *masters) {
    tensor_files_close(&masters->stored);
}

/* The first `length` bytes of `name`, and then `ending`. */
static const StoredTensor *find(const Masters *masters, const char *name, size_t length,
                                const char *ending) {
    char key[TENSOR_NAME_SIZE + 32];
    snprintf(key, sizeof key, MASTERS_PREFIX "%.*s%s", (int)length, name, ending);
    return tensor_files_find(&masters->stored, key);
}

static const StoredTensor *find_whole(const Masters *masters, const char *name) {
    return find(masters, name, strlen(name), "");
}

Found masters_find(const Masters *masters, const Model *model, const Tensor *tensor) {
    Found found = {.files = &masters->stored};
    if (masters->stored.count > 0)
        found.form = file_form(model, tensor, AS_PUBLISHED);
    for (int i = 0; i < found.form.parts; i++)
        found.parts[i] = find_whole(masters, found.form.names[i]);
    return found;
}

bool masters_have_score(const Masters *masters) {
    return find_whole(masters, SCORE_TENSOR) != NULL;
}

typedef struct {
    const StoredTensor *down, *up; /* an end row is a `down` alone */
} Update;

static Update find_update(const Masters *masters, const Model *model, const Tensor *matrix) {
    if (matrix->kind != TENSOR_MATRIX)
        return (Update){0};
    const Tensor *head =
        model->head == HEAD_TOKENS || model->config.tied ? model_head(model) : NULL;
    if (matrix == head)
        return (Update){.down = find_whole(masters, END_ROW_TENSOR)};
    size_t module = strrchr(matrix->name, '.') - matrix->name;
    return (Update){find(masters, matrix->name, module, ".lora_A.weight"),
                    find(masters, matrix->name, module, ".lora_B.weight")};
}

bool masters_have_factors(const Masters *masters, const Model *model, const Tensor *matrix) {
    return find_update(masters, model, matrix).up != NULL;
}

static bool is_matrix(const StoredTensor *stored, int64_t rows, int64_t columns) {
    return stored && stored->type == TYPE_F32 &&
           shape_equal(stored->shape, (Shape){2, {rows, columns}});
}

static bool fits(const Masters *masters, Update update, const Tensor *matrix) {
    if (!update.down)
        return !update.up;
    int64_t rank = update.down->shape.sizes[0];
    int32_t token = masters->options.end_token;
    if (update.down == find_whole(masters, END_ROW_TENSOR))
        return is_matrix(update.down, 1, matrix->columns) && token >= 0 && token < matrix->rows;
    return rank > 0 && rank < INT_MAX && is_matrix(update.down, rank, matrix->columns) &&
           is_matrix(update.up, matrix->rows, rank);
}

/* A scorer that starts from a language model does without its head. */
static bool is_of_head(const char *name) {
    return strstr(name, "/lm_head.") || strstr(name, "/embed_out.");
}

static Status check_tensors(const Masters *masters, const Model *model, bool *used) {
    const StoredTensor *all = masters->stored.tensors;
    for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++) {
        Found found = masters_find(masters, model, t);
        Update update = find_update(masters, model, t);
        enum { MOST = 4 };
        const StoredTensor *own[MOST] = {found.parts[0], found.parts[1], update.down, update.up};
        if (!fits(masters, update, t))
            return FAIL(ERR_INPUT, "its factors of %s do not fit the base model", t->name);
        for (int i = 0; i < MOST; i++)
            if (own[i])
                used[own[i] - all] = true;
    }
    for (size_t i = 0; i < masters->stored.count; i++)
        if (!used[i] && str_starts_with(str_from(all[i].name), str_from(MASTERS_PREFIX)) &&
            !(model->head == HEAD_SCALAR && is_of_head(all[i].name)))
            return FAIL(ERR_INPUT, "the base model has no place for its tensor %s", all[i].name);
    return OK;
}

Status masters_check(const Masters *masters, const Model *model) {
    bool *used;
    if (masters->stored.count == 0)
        return OK;
    TRY(ALLOC(used, masters->stored.count));
    Status status = check_tensors(masters, model, used);
    free(used);
    return AT(status, "%s", masters->options.file);
}

Status masters_read_factors(const Masters *masters, const Model *model, const Tensor *matrix,
                            Factors *factors) {
    Update update = find_update(masters, model, matrix);
    if (!update.down)
        return OK;
    size_t rank = update.down->shape.sizes[0];
    double scale = masters->options.lora_scale ? masters->options.lora_scale : 1.0 / rank;
    TRY(json_get_double(masters->options.other_scales, matrix->name, &scale));
    TRY(factors_create(factors, matrix, (int)rank, update.up ? scale : 1));
    TRY(tensor_files_read(&masters->stored, update.down, 0, rank * matrix->columns, factors->down));
    if (update.up)
        return tensor_files_read(&masters->stored, update.up, 0, matrix->rows * rank, factors->up);
    factors->up[masters->options.end_token] = 1;
    return OK;
}
