/* An adapter that stays beside its base, so that the base may be shared or packed, and training may
 * go on from the factors themselves. */
#include <stdlib.h>

#include "engine/weights/peft.h"

static bool ends_in(const StoredTensor *stored, const char *ending) {
    return str_ends_with(str_from(stored->name), str_from(ending));
}

const char *peft_obstacle(const Peft *peft, bool tied) {
    int rows = 0;
    for (size_t i = 0; i < peft->stored.count; i++) {
        const StoredTensor *t = &peft->stored.tensors[i];
        bool of_head = strstr(t->name, ".lm_head.") || strstr(t->name, ".embed_out.");
        bool factor = ends_in(t, ".lora_A.weight") || ends_in(t, ".lora_B.weight");
        bool end_row =
            ends_in(t, PEFT_ROWS) && (tied || of_head) && t->shape.sizes[0] == 1 && rows++ == 0;
        if (!(factor && !of_head) && !end_row && !strstr(t->name, PEFT_WRAPPER "score."))
            return t->name;
    }
    return NULL;
}

static Status import_finite(const Peft *peft, const Tensor *factor, Store *store,
                            const float *values) {
    if (!all_finite(values, factor->extent.count))
        return FAIL(ERR_INPUT, "%s: tensor %s holds NaN or infinity; use an earlier checkpoint",
                    peft->stored.files->path, factor->name);
    return tensor_import(factor, store, values);
}

static Status load_factors(const Peft *peft, const Tensor *matrix, Store *store) {
    Factors factors = {0};
    Status status;
    TRY_GOTO(peft_read_factors(peft, matrix, &factors));
    TRY_GOTO(import_finite(peft, &matrix->factors[0], store, factors.down));
    status = import_finite(peft, &matrix->factors[1], store, factors.up);
done:
    factors_free(&factors);
    return status;
}

/* PEFT keeps the row, and the model its difference from the base's. */
static Status load_end_row(const Peft *peft, const Model *model, Store *store) {
    const Tensor *head = model_head(model);
    size_t width = head->columns, first = head->end_token * width;
    float *row;
    Status status;
    TRY(ALLOC(row, 2 * width));
    float *base = row + width;
    TRY_GOTO(peft_replace_rows(peft, model, head, first, width, row));
    TRY_GOTO(store_read(store, VIEW_WEIGHTS, (Extent){head->extent.segment, first, width}, base));
    for (size_t i = 0; i < width; i++)
        row[i] -= base[i];
    status = import_finite(peft, model->end_row, store, row);
done:
    free(row);
    return status;
}

Status peft_load(const Peft *peft, const Model *model, Store *store) {
    for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++)
        if (t->factors)
            TRY(load_factors(peft, t, store));
    return peft_end_token(peft, model) >= 0 ? load_end_row(peft, model, store) : OK;
}
