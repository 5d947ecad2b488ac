#include "engine/weights/end_row.h"

#include <math.h>
#include <stdlib.h>

static float squared_distance(const float *a, const float *b, size_t count) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < count; i++)
        sum += (a[i] - b[i]) * (a[i] - b[i]);
    return sum;
}

/* As a share of a typical row's length. The row of <|im_end|> is 0.015 from its nearest in
 * SmolLM2-135M, and 0.14 once that model has been tuned to chat. */
#define UNTRAINED_DISTANCE 0.05

Status weights_row_is_untrained(const WeightSource *source, const Model *model, int32_t token,
                                bool *untrained) {
    const Tensor *head = model_head(model);
    Found found = weights_find(source, model, head);
    size_t width = head->columns, rows = head->rows - model->config.added_rows;
    *untrained = (size_t)token >= rows;
    if (found_is_master(source, &found)) {
        rows = found.parts[0]->shape.sizes[0];
        *untrained = (size_t)token >= rows;
    }
    if (*untrained || !found.parts[0])
        return OK;
    float *own;
    Status status;
    TRY(ALLOC(own, 3 * width));
    float *other = own + width, *zero = other + width;
    TRY_GOTO(tensor_files_read(found.files, found.parts[0], token * width, width, own));
    TRY_GOTO(peft_replace_rows(&source->adapter, model, head, token * width, width, own));
    double nearest = squared_distance(own, zero, width), typical = 0;
    for (size_t row = 0; row < rows; row++) {
        TRY_GOTO(tensor_files_read(found.files, found.parts[0], row * width, width, other));
        typical += squared_distance(other, zero, width) / (double)rows;
        if (row != (size_t)token)
            nearest = fmin(nearest, squared_distance(own, other, width));
    }
    *untrained = nearest < UNTRAINED_DISTANCE * UNTRAINED_DISTANCE * typical;
done:
    free(own);
    return status;
}

Status weights_start_end_row(const Model *model, Store *store, int32_t like) {
    const Tensor *head = model_head(model);
    size_t width = head->columns;
    Extent wanted = {head->extent.segment, like * width, width};
    Extent present = {head->extent.segment, head->end_token * width, width};
    float *rows; /* [2, width] */
    Status status;
    TRY(ALLOC(rows, 2 * width));
    TRY_GOTO(store_read(store, VIEW_WEIGHTS, wanted, rows));
    TRY_GOTO(store_read(store, VIEW_WEIGHTS, present, rows + width));
    for (size_t i = 0; i < width; i++)
        rows[i] -= rows[width + i];
    status = store_write(store, VIEW_MASTERS, model->end_row->extent, rows);
done:
    free(rows);
    return status;
}
