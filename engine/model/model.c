#include "engine/model/model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 64 }; /* elements; the gaps hold zeros, and stay zero */

bool lora_next_pattern(Str *part) {
    part->bytes += part->length;
    part->bytes += strspn(part->bytes, ", ");
    part->length = strcspn(part->bytes, ", ");
    return part->length > 0;
}

float lora_scale(const Lora *lora, AdapterSize size) {
    return (float)(size.alpha / (lora->stabilised ? sqrt(size.rank) : size.rank));
}

size_t segment_take(Segment *segment, TensorKind kind, size_t count) {
    size_t start = segment->size, room = CEIL_DIV(count, ALIGNMENT) * ALIGNMENT;
    segment->size += room;
    if (!kind_is_vector(kind)) {
        assert(segment->decayed == start);
        segment->decayed += room;
    }
    if (kind_is_factor(kind))
        segment->factors += room;
    return start;
}

/* It lies in the stem, which a pass fetches first and whose gradient it adds to last. */
void model_add_end_row(Model *model, int32_t token) {
    int width = model->tokens.width;
    Extent extent = {model->stem,
                     segment_take(&model->segments[model->stem], TENSOR_END_ROW, width), width};
    model->factors[model->factor_count] =
        (Tensor){"lm_head.end_row", TENSOR_END_ROW, extent, 1, width, .layer = NO_LAYER};
    model->end_row = &model->factors[model->factor_count++];
    model->trained_parameters += width;
    Tensor *head = &model->tensors[model_head(model) - model->tensors];
    head->end_row = model->end_row;
    head->end_token = token;
}

void model_borrow_base(Model *model, const Model *owner) {
    assert(model->lora.only && owner->lora.only);
    for (int i = 0; i < MIN(model->segment_count, owner->segment_count); i++) {
        Segment *segment = &model->segments[i];
        segment->borrowed = segment->frozen;
        assert(!segment->frozen || segment->size == owner->segments[i].size);
    }
}

void model_free(Model *model) {
    for (int i = 0; model->blocks && i < model->config.layers; i++) {
        free(model->blocks[i].mixer);
        free(model->blocks[i].feed_forward);
        free(model->blocks[i].injector);
    }
    free(model->segments);
    free(model->trunk);
    free(model->blocks);
    free(model->tensors);
    free(model->factors);
    *model = (Model){0};
}

const Tensor *model_tensor(const Model *model, const char *name) {
    for (int i = 0; i < model->tensor_count; i++)
        if (strcmp(model->tensors[i].name, name) == 0)
            return &model->tensors[i];
    return NULL;
}

const Tensor *tensor_of_next_expert(const Tensor *tensor) {
    const Tensor *next = tensor + 1;
    assert(tensor->stacking.expert + 1 < tensor->stacking.experts);
    while (next->extent.segment != tensor->extent.segment + 2 ||
           next->extent.first != tensor->extent.first)
        next++;
    return next;
}

const Tensor *model_next_trained(const Model *model, const Tensor *tensor) {
    do {
        bool factor = tensor && kind_is_factor(tensor->kind);
        tensor = tensor ? tensor + 1 : model->tensors;
        if (!factor && tensor == model->tensors + model->tensor_count) {
            tensor = model->factors;
            factor = true;
        }
        if (factor && tensor == model->factors + model->factor_count)
            return NULL;
    } while (tensor_is_frozen(model, tensor));
    return tensor;
}
