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

static BaseRounding rounding_for(const WeightSource *source, const Model *model,
                                 const Tensor *tensor, int bits, DataType plain) {
    Quantizing how = {bits, plain, .trained = false};
    if (bits == 0 || !may_be_quantized(model, tensor, how))
        return (BaseRounding){0};
    Found found = weights_find(source, model, tensor);
    bool as_it_is = !found.parts[0] || found.files == &source->masters.stored ||
                    type_is_quantized(found_coded_type(&found));
    return as_it_is ? (BaseRounding){0}
                    : (BaseRounding){type_for(source, model, tensor, how), plain};
}

static bool merges_adapter_into(const WeightSource *source, const Tensor *tensor) {
    return !source->keeps_adapter && peft_size(&source->adapter, tensor).rank > 0;
}

void weights_roundings(const WeightSource *source, const Model *model, const Tensor *tensor,
                       BaseRounding *roundings) {
    const TensorFiles *adapter = &source->adapter.stored;
    const MastersOptions *run = &source->masters.options;
    roundings[0] = roundings[1] = (BaseRounding){0};
    if (adapter->marks.base_bits && !source->keeps_adapter &&
        weights_find(source, model, tensor).files == &source->stored)
        roundings[0] =
            rounding_for(source, model, tensor, adapter->marks.base_bits, adapter->tensors->type);
    BaseRounding own = rounding_for(source, model, tensor, run->base_bits, run->type);
    bool left_alone = type_is_quantized(roundings[0].type) &&
                      (own.type == roundings[0].type || merges_adapter_into(source, tensor));
    roundings[1] = left_alone ? roundings[1] : own;
}

/* Quantizing would round away some of a checkpoint's factors, and nearly all of any that are added
 * to values which lie on the codes. */
static bool would_lose_factors(const WeightSource *source, const Model *model,
                               const Tensor *tensor) {
    BaseRounding roundings[2];
    if (masters_have_factors(&source->masters, model, tensor))
        return true;
    if (!merges_adapter_into(source, tensor))
        return false;
    Found found = weights_find(source, model, tensor);
    weights_roundings(source, model, tensor, roundings);
    return type_is_quantized(roundings[0].type) || type_is_quantized(found_coded_type(&found));
}

int model_bits(const Model *model) {
    for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++)
        if (t->quantized == TYPE_NF4 || t->quantized == TYPE_INT8)
            return t->quantized == TYPE_NF4 ? 4 : 8;
    return 0;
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
        if (may_be_quantized(model, &model->tensors[i], how) &&
            !would_lose_factors(source, model, &model->tensors[i]))
            types[i] = type_for(source, model, &model->tensors[i], how);
    for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++)
        if (t->stacking.experts && t->stacking.expert == 0)
            unify_experts(model, t, types);
    Status status = model_quantize(model, types, how.plain);
    free(types);
    return status;
}
