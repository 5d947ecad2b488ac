#include "engine/weights/quantize.h"

#include <stdlib.h>

#define NOT_QUANTIZED TYPE_F32

/* transformers quantizes each nn.Linear but the head. It passes over the experts, which are most of
 * a mixture, only because it keeps them in stacks. */
static bool may_be_quantized(const Model *model, const Tensor *tensor, Quantizing how) {
    Segment segment = model->segments[tensor->extent.segment];
    return tensor->kind == TENSOR_MATRIX && segment.row == 0 &&
           (!tensor->bare || tensor->stacking.experts) && (segment.frozen || !how.trained);
}

/* What was saved in a type that products read stays as it is, and so does a linear layer that
 * bitsandbytes was told to skip. */
static DataType type_for(const WeightSource *source, const Model *model, const Tensor *tensor,
                         Quantizing how) {
    SavedQuantization saved = model->config.saved;
    DataType asked = how.bits == 4 ? TYPE_NF4 : how.bits == 8 ? TYPE_INT8 : NOT_QUANTIZED;
    DataType type = tensor->stacking.experts ? saved.experts : saved.linear;
    if (!saved.present || how.merges)
        return asked;
    Found found = weights_find(source, model, tensor);
    if (found.parts[0] && !found.parts[0]->coding && !tensor->stacking.experts &&
        saved.by_bitsandbytes)
        return NOT_QUANTIZED;
    type = found.parts[0] ? found_coded_type(&found) : type;
    return type_is_quantized(type) ? type : asked;
}

/* A mixture's experts are all laid out alike. */
static void unify_experts(const Model *model, const Tensor *first, DataType *types) {
    bool alike = true;
    for (const Tensor *t = first; t->stacking.expert + 1 < t->stacking.experts;) {
        t = tensor_of_next_expert(t);
        alike &= types[t - model->tensors] == types[first - model->tensors];
    }
    for (const Tensor *t = first; !alike; t = tensor_of_next_expert(t)) {
        types[t - model->tensors] = NOT_QUANTIZED;
        if (t->stacking.expert + 1 == t->stacking.experts)
            break;
    }
}

Status weights_quantize(const WeightSource *source, Model *model, Quantizing how) {
    DataType *types;
    if (how.bits == 0 && !model->config.saved.present)
        return OK;
    TRY(ALLOC(types, model->tensor_count));
    for (int i = 0; i < model->tensor_count; i++)
        if (may_be_quantized(model, &model->tensors[i], how))
            types[i] = type_for(source, model, &model->tensors[i], how);
    for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++)
        if (t->stacking.experts && t->stacking.expert == 0)
            unify_experts(model, t, types);
    Status status = model_quantize(model, types, how.plain);
    free(types);
    return status;
}
