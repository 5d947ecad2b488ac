#include "engine/model/layout.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "engine/model/family.h"

/* Appends to one of the model's arrays, unless the layout has failed. */
#define APPEND(layout, array, count, capacity, item)                                               \
    do {                                                                                           \
        if ((layout)->status == OK &&                                                              \
            ((layout)->status = GROW(array, capacity, (size_t)(count) + 1)) == OK)                 \
            (array)[(count)++] = (item);                                                           \
    } while (0)

Linear linear_fused(const char *const modules[MOST_FUSED], const int rows[MOST_FUSED], int inputs,
                    bool has_bias) {
    Linear linear = {.inputs = inputs, .has_bias = has_bias};
    for (int i = 0; i < MOST_FUSED; i++) {
        linear.modules[i] = modules[i];
        linear.rows[modules[1] ? i : 0] += rows[i];
    }
    return linear;
}

void layout_set_scope(Layout *layout, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(layout->scope, sizeof layout->scope, format, args);
    va_end(args);
}

static void add_segment(Layout *layout, Segment segment) {
    Model *model = layout->model;
    APPEND(layout, model->segments, model->segment_count, layout->segment_capacity, segment);
}

int layout_open_unit(Layout *layout) {
    layout->stage = STAGE_OPEN;
    layout->unit[0] = (Segment){0};
    layout->unit[1] = (Segment){.frozen = true};
    layout->transposed =
        layout->layer != NO_LAYER && layout->model->config.family->names->transposed;
    return layout->model->segment_count;
}

void layout_open_expert(Layout *layout, Stacking stacking, bool transposed) {
    layout_open_unit(layout);
    layout->unit[0].expert = layout->unit[1].expert = true;
    layout->stacking = stacking;
    layout->transposed = transposed;
}

bool layout_next_stage(Layout *layout) {
    if (++layout->stage < STAGE_CLOSED)
        return true;
    add_segment(layout, layout->unit[0]);
    add_segment(layout, layout->unit[1]);
    layout->stacking = (Stacking){0};
    return false;
}

/* Takes room at the end of one of the open unit's segments. */
static ParamOffset take(Layout *layout, bool frozen, TensorKind kind, size_t count) {
    return (ParamOffset){segment_take(&layout->unit[frozen], kind, count), .frozen = frozen};
}

static ParamOffset param_after(ParamOffset param, size_t count) {
    return (ParamOffset){param.offset + count, param.frozen, param.blocks};
}

static Tensor tensor_at(const Layout *layout, ParamOffset param, TensorKind kind, int rows,
                        int columns) {
    Extent extent = {layout->model->segment_count + param.frozen, param.offset,
                     (size_t)rows * columns};
    return (Tensor){
        .kind = kind, extent, rows, columns, .stacking = layout->stacking, .layer = layout->layer};
}

static void add_tensor(Layout *layout, const char *module, Tensor tensor) {
    static const char *const endings[] = {[TENSOR_MATRIX] = ".weight",
                                          [TENSOR_GAIN] = ".weight",
                                          [TENSOR_BIAS] = ".bias",
                                          [TENSOR_VECTOR] = "",
                                          [TENSOR_SCALAR] = "",
                                          [TENSOR_FILTER] = "",
                                          [TENSOR_DOWN] = ".lora_A.weight",
                                          [TENSOR_UP] = ".lora_B.weight"};
    Model *model = layout->model;
    char expert[16] = "";
    if (tensor.stacking.experts)
        snprintf(expert, sizeof expert, ".%d", tensor.stacking.expert);
    if (module)
        snprintf(tensor.name, sizeof tensor.name, "%s%s%s%s", layout->scope, module, expert,
                 endings[tensor.kind]);
    if (kind_is_factor(tensor.kind))
        APPEND(layout, model->factors, model->factor_count, layout->factor_capacity, tensor);
    else
        APPEND(layout, model->tensors, model->tensor_count, layout->tensor_capacity, tensor);
}

static bool is_adapted(const Layout *layout, const char *module) {
    Lora lora = layout->model->lora;
    char name[TENSOR_NAME_SIZE];
    if (lora.rank == 0 || !lora.modules)
        return lora.rank > 0 && layout->layer != NO_LAYER;
    snprintf(name, sizeof name, "%s%s", layout->scope, module);
    for (Str part = {lora.modules, 0}; lora_next_pattern(&part);)
        if (memmem(name, strlen(name), part.bytes, part.length))
            return true;
    return false;
}

static int module_count(const Linear *linear) {
    int count = 0;
    while (count < MOST_FUSED && linear->modules[count])
        count++;
    return count;
}

static Interleaving interleaving_of(const Linear *linear, int module) {
    return module == 0 ? linear->interleaving : (Interleaving){0};
}

/* Whether all its tensors are frozen, adapted or not. */
static bool is_frozen(const Layout *layout, const Linear *linear) {
    Lora lora = layout->model->lora;
    return lora.only || (lora.rank > 0 && linear->bare);
}

static DataType quantized_type(const Layout *layout, int tensor) {
    return layout->quantized ? layout->quantized[tensor] : 0;
}

/* A slab for each run of modules that are stored alike. */
static void find_slabs(const Layout *layout, Layer *layer, const Linear *linear) {
    Slab *slab = NULL;
    for (int i = 0; i < module_count(linear); layer->outputs += linear->rows[i++]) {
        bool frozen = is_frozen(layout, linear) || is_adapted(layout, linear->modules[i]);
        DataType blocks =
            layer->inputs % QUANT_BLOCK ? 0 : quantized_type(layout, layer->first_tensor + i);
        size_t pitch =
            type_bytes(blocks ? blocks : layout->plain, layer->inputs) / type_size(layout->plain);
        if (!slab || slab->weight.frozen != frozen || slab->weight.blocks != blocks) {
            slab = &layer->slabs[layer->slab_count++];
            *slab = (Slab){layer->outputs, .weight = {0, frozen, blocks}, pitch};
        }
        slab->rows += linear->rows[i];
    }
}

static void place_matrices(Layout *layout, Layer *layer, const Linear *linear) {
    int module = 0;
    *layer = (Layer){.inputs = linear->inputs, .first_tensor = layout->model->tensor_count};
    find_slabs(layout, layer, linear);
    for (Slab *slab = layer->slabs; slab < layer->slabs + layer->slab_count; slab++) {
        slab->weight.offset =
            take(layout, slab->weight.frozen, TENSOR_MATRIX, slab->rows * slab->pitch).offset;
        for (int row = 0; row < slab->rows; row += linear->rows[module++]) {
            Tensor matrix = tensor_at(layout, param_after(slab->weight, row * slab->pitch),
                                      TENSOR_MATRIX, linear->rows[module], layer->inputs);
            matrix.transposed = layout->transposed;
            matrix.quantized = quantized_type(layout, layer->first_tensor + module);
            matrix.bare = linear->bare;
            matrix.interleaving = interleaving_of(linear, module);
            add_tensor(layout, linear->modules[module], matrix);
        }
    }
}

static Tensor take_factor(Layout *layout, TensorKind kind, int rows, int columns) {
    return tensor_at(layout, take(layout, false, kind, (size_t)rows * columns), kind, rows,
                     columns);
}

static AdapterSize adapter_size(const Layout *layout, const char *module, int matrix) {
    const Lora *lora = &layout->model->lora;
    if (lora->sizes)
        return lora->sizes[matrix];
    return is_adapted(layout, module) ? (AdapterSize){lora->rank, 1} : (AdapterSize){0};
}

static void place_adapters(Layout *layout, Layer *layer, const Linear *linear) {
    Model *model = layout->model;
    for (int i = 0, row = 0; i < module_count(linear); row += linear->rows[i++]) {
        AdapterSize size = adapter_size(layout, linear->modules[i], layer->first_tensor + i);
        if (size.rank == 0)
            continue;
        Tensor down = take_factor(layout, TENSOR_DOWN, size.rank, layer->inputs);
        Tensor up = take_factor(layout, TENSOR_UP, linear->rows[i], size.rank);
        down.matrix = layer->first_tensor + i;
        down.scale = lora_scale(&model->lora, size);
        up.interleaving = interleaving_of(linear, i);
        add_tensor(layout, linear->modules[i], down);
        add_tensor(layout, linear->modules[i], up);
        layer->adapters[layer->adapter_count++] = (Adapter){
            row, up.rows, down.extent.first, up.extent.first, size.rank, down.scale, down.matrix};
        model->largest_rank = MAX(model->largest_rank, size.rank);
        model->widest_adapted_input = MAX(model->widest_adapted_input, layer->inputs);
    }
}

static void place_bias(Layout *layout, Layer *layer, const Linear *linear) {
    layer->has_bias = true;
    layer->bias = take(layout, is_frozen(layout, linear), TENSOR_BIAS, layer->outputs);
    for (int i = 0, row = 0; i < module_count(linear); row += linear->rows[i++]) {
        Tensor bias =
            tensor_at(layout, param_after(layer->bias, row), TENSOR_BIAS, 1, linear->rows[i]);
        bias.interleaving = interleaving_of(linear, i);
        add_tensor(layout, linear->modules[i], bias);
    }
}

void layout_linear(Layout *layout, Layer *layer, Linear linear) {
    linear.bare |= layout->stacking.experts > 0;
    if (layout->stage == STAGE_MATRICES)
        place_matrices(layout, layer, &linear);
    else if (layout->stage == STAGE_FACTORS)
        place_adapters(layout, layer, &linear);
    else if (linear.has_bias)
        place_bias(layout, layer, &linear);
}

static ParamOffset add_array(Layout *layout, const char *module, bool frozen, TensorKind kind,
                             int rows, int columns) {
    Model *model = layout->model;
    size_t count = (size_t)rows * columns;
    ParamOffset param = take(layout, frozen, kind, count);
    add_tensor(layout, module, tensor_at(layout, param, kind, rows, columns));
    if (frozen)
        model->largest_frozen_array = MAX(model->largest_frozen_array, count);
    return param;
}

void layout_norm(Layout *layout, Norm *norm, const char *module, int width) {
    const Model *model = layout->model;
    if (!module || layout->stage != STAGE_VECTORS)
        return;
    *norm = (Norm){width, add_array(layout, module, model->lora.only, TENSOR_GAIN, 1, width),
                   .has_bias = model->config.norm == NORM_LAYER};
    if (norm->has_bias)
        norm->bias = add_array(layout, module, model->lora.only, TENSOR_BIAS, 1, width);
}

void layout_array(Layout *layout, ParamOffset *param, const char *name, TensorKind kind, int rows,
                  int columns) {
    Lora lora = layout->model->lora;
    if (layout->stage == (kind_is_vector(kind) ? STAGE_VECTORS : STAGE_MATRICES))
        *param = add_array(layout, name, lora.rank > 0 || lora.only, kind, rows, columns);
}

void layout_score(Layout *layout) {
    Model *model = layout->model;
    int width = model->config.embedding_width;
    if (layout->stage != STAGE_MATRICES)
        return;
    ParamOffset param = take(layout, false, TENSOR_SCORE, width);
    Tensor score = tensor_at(layout, param, TENSOR_SCORE, 1, width);
    strcpy(score.name, SCORE_TENSOR);
    model->score = (Layer){width, 1, .slabs = {{0, 1, param, width}}, .slab_count = 1};
    add_tensor(layout, NULL, score);
}

Table layout_table(Layout *layout, const char *module, int rows, int width) {
    const Model *model = layout->model;
    Table table = {model->segment_count, rows, width};
    size_t size = (size_t)rows * width; /* whole rows, with no gap after them */
    add_tensor(layout, module, tensor_at(layout, (ParamOffset){0}, TENSOR_MATRIX, rows, width));
    add_segment(layout, (Segment){size, size, .row = width, .frozen = model->lora.only});
    return table;
}

Status layout_finish(Layout *layout) {
    Model *model = layout->model;
    TRY(layout->status);
    TRY(GROW(model->factors, layout->factor_capacity, (size_t)model->factor_count + 1));
    for (const Tensor *t = model->factors; t < model->factors + model->factor_count; t++)
        if (t->kind == TENSOR_DOWN)
            model->tensors[t->matrix].factors = t;
    for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++) {
        model->parameters += t->extent.count;
        model->quantized_parameters += tensor_in_blocks(t) ? t->extent.count : 0;
    }
    for (const Tensor *t = NULL; (t = model_next_trained(model, t));)
        model->trained_parameters += t->extent.count;
    return OK;
}
