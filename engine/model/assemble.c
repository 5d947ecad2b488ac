/* From a ModelConfig to a Model: its units, in the order of their segments. */
#include <string.h>

#include "engine/model/family.h"
#include "engine/model/part.h"

enum { UNITS_BEFORE_BLOCKS = 6 };

static void add_to_trunk(Model *model, UnitKind kind, int segment, int layer) {
    model->trunk[model->trunk_count++] = (TrunkUnit){kind, segment, layer};
}

/* Between the table's width and the residual stream's. With one width, there is none. */
static Linear projection(const char *module, int rows, int inputs) {
    return linear_single(rows == inputs ? NULL : module, rows, inputs, false);
}

static void add_embedding(Layout *layout) {
    Model *model = layout->model;
    const ModelConfig *config = &model->config;
    const TensorNames *names = config->family->names;
    layout_set_scope(layout, "%s", names->wrapper);
    model->tokens =
        layout_table(layout, names->tokens, config->vocabulary, config->embedding_width);
    if (names->positions)
        model->positions = layout_table(layout, names->positions,
                                        config->context + config->position_offset, config->width);
    model->stem = layout_open_unit(layout);
    while (layout_next_stage(layout))
        layout_linear(layout, &model->project_in,
                      projection(names->project_in, config->width, config->embedding_width));
    int input = names->embedding_norm ? layout_open_unit(layout) : NO_SEGMENT;
    while (input != NO_SEGMENT && layout_next_stage(layout))
        layout_norm(layout, &model->embedding_norm, names->embedding_norm, config->width);

    add_to_trunk(model, UNIT_TOKENS, model->tokens.segment, NO_LAYER);
    add_to_trunk(model, UNIT_STEM, model->stem, NO_LAYER);
    if (names->positions)
        add_to_trunk(model, UNIT_POSITIONS, model->positions.segment, NO_LAYER);
    add_to_trunk(model, UNIT_INPUT, input, NO_LAYER);
}

static void add_layer_inputs(Layout *layout) {
    Model *model = layout->model;
    const ModelConfig *config = &model->config;
    const TensorNames *names = config->family->names;
    int width = config->layers * config->layer_input_width;
    model->layer_tokens = layout_table(layout, names->layer_tokens, config->vocabulary, width);
    int segment = layout_open_unit(layout);
    while (layout_next_stage(layout)) {
        layout_linear(layout, &model->layer_projection,
                      linear_single(names->layer_projection, width, config->width, false));
        layout_norm(layout, &model->layer_norm, names->layer_norm, config->layer_input_width);
    }
    add_to_trunk(model, UNIT_LAYER_TOKENS, model->layer_tokens.segment, NO_LAYER);
    add_to_trunk(model, UNIT_LAYER_INPUTS, segment, NO_LAYER);
}

static void lay_out_norms(Layout *layout, BranchNorms *norms, const BranchConfig *config) {
    int width = layout->model->config.width;
    layout_norm(layout, &norms->input, config->norm, width);
    layout_norm(layout, &norms->output, config->output_norm, width);
    layout_norm(layout, &norms->sum, config->sum_norm, width);
}

static Status add_block(Layout *layout, int layer) {
    Model *model = layout->model;
    const TensorNames *names = model->config.family->names;
    const BlockConfig *config = &model->config.blocks[layer];
    const Mixer *mixer = config->mixer;
    const FeedForward *feed_forward = config->feed_forward;
    BlockLayers *block = &model->blocks[layer];
    block->mixer = memory_zeroed(1, mixer->part.weights_size);
    block->feed_forward = memory_zeroed(1, feed_forward->part.weights_size);
    const Part *injector = config->injecting.out ? &layer_input_feed_forward.part : NULL;
    block->injector = injector ? memory_zeroed(1, injector->weights_size) : NULL;
    if (!block->mixer || !block->feed_forward || (injector && !block->injector))
        return ERR_SYSTEM;

    layout->layer = layer;
    layout_set_scope(layout, "%s%s.%d.", names->wrapper, names->blocks, layer);
    block->segment = layout_open_unit(layout);
    while (layout_next_stage(layout)) {
        lay_out_norms(layout, &block->mixing, &config->mixing);
        mixer->part.lay_out(layout, config, block->mixer);
        layout_linear(layout, &block->out,
                      linear_single(config->mixing.out, model->config.width, mixer->width(config),
                                    config->mixing.out_bias));
        lay_out_norms(layout, &block->feeding, &config->feeding);
        feed_forward->part.lay_out(layout, config, block->feed_forward);
        lay_out_norms(layout, &block->injecting, &config->injecting);
        if (injector)
            injector->lay_out(layout, config, block->injector);
        if (config->scalar)
            layout_array(layout, &block->scalar, config->scalar, TENSOR_SCALAR, 1, 1);
    }
    if (feed_forward->lay_out_units)
        feed_forward->lay_out_units(layout, config, block->feed_forward);
    layout->layer = NO_LAYER;
    add_to_trunk(model, UNIT_BLOCK, block->segment, layer);

    CacheNeeds cache = mixer->cache(config);
    block->cache_before = model->cache;
    model->cache.per_slot += cache.per_slot;
    model->cache.per_state += cache.per_state;
    return OK;
}

static void add_head(Layout *layout) {
    Model *model = layout->model;
    const ModelConfig *config = &model->config;
    const TensorNames *names = config->family->names;
    layout_set_scope(layout, "%s", names->wrapper);
    model->tail = layout_open_unit(layout);
    while (layout_next_stage(layout)) {
        layout_linear(layout, &model->project_out,
                      projection(names->project_out, config->embedding_width, config->width));
        if (model->head == HEAD_SCALAR)
            layout_score(layout);
        if (config->final_norm)
            layout_norm(layout, &model->final_norm, names->final_norm, config->width);
    }
    layout_set_scope(layout, "%s", "");
    if (model->head == HEAD_TOKENS)
        model->vocabulary = config->tied ? model->tokens
                                         : layout_table(layout, names->head, config->vocabulary,
                                                        config->embedding_width);
}

/* Of the part of a matrix's name that LoRA's patterns are sought in: no ending, and no expert. */
static int adapted_name_length(const Tensor *matrix) {
    const char *end = strrchr(matrix->name, '.');
    if (matrix->stacking.experts)
        end = memrchr(matrix->name, '.', end - matrix->name);
    return (int)(end - matrix->name);
}

static Status refuse_pattern(const Model *model, Str pattern) {
    Text names = {0};
    for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++)
        if (t->kind == TENSOR_MATRIX && t->layer == 0 && t->stacking.expert == 0)
            text_printf(&names, "%.*s, ", adapted_name_length(t), t->name);
    status_set_message("\"%.*s\" is part of no linear layer's name; those are %sand so on for each "
                       "block",
                       (int)pattern.length, pattern.bytes, text_str(&names).bytes);
    text_free(&names);
    return ERR_USAGE;
}

static Status check_patterns(const Model *model) {
    for (Str part = {model->lora.modules, 0}; lora_next_pattern(&part);) {
        bool found = false;
        for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++)
            found |= t->factors && memmem(t->name, adapted_name_length(t), part.bytes, part.length);
        if (!found)
            return refuse_pattern(model, part);
    }
    return model->factor_count > 0 ? OK : refuse_pattern(model, str_from(model->lora.modules));
}

static Status assemble(Layout *layout) {
    Model *model = layout->model;
    const ModelConfig *config = &model->config;
    TRY(ALLOC(model->trunk, UNITS_BEFORE_BLOCKS + config->layers));
    TRY(ALLOC(model->blocks, config->layers));
    add_embedding(layout);
    if (config->layer_input_width)
        add_layer_inputs(layout);
    for (int layer = 0; layer < config->layers; layer++)
        TRY(add_block(layout, layer));
    add_head(layout);
    return layout_finish(layout);
}

Status model_create(Model *model, const ModelConfig *config, HeadKind head, Lora lora) {
    *model = (Model){.config = *config, .head = head, .lora = lora};
    TRY(assemble(&(Layout){model, .layer = NO_LAYER}));
    return lora.rank > 0 && lora.modules ? check_patterns(model) : OK;
}

Status model_quantize(Model *model, const DataType *types, DataType plain) {
    Model old = *model;
    *model = (Model){.config = old.config, .head = old.head, .lora = old.lora};
    model_free(&old);
    return assemble(&(Layout){model, .layer = NO_LAYER, .quantized = types, .plain = plain});
}
