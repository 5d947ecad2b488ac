#include "engine/model/pass.h"

enum { ROUND_STRIDE = 64 };

Buf pass_take_rows(const Pass *pass, Arena *arena, size_t rows, size_t width) {
    return (Buf){arena_take(arena, size_multiply(rows, width), type_size(pass->type)), pass->type};
}

float pass_round_to_weights(const Pass *pass, float value) {
    uint32_t bits;
    type_narrow(&bits, store_type(pass->store), &value, 1);
    type_widen(&value, &bits, store_type(pass->store), 1);
    return value;
}

static Buf take_end_row(const Pass *pass, const Model *model, Arena *arena) {
    DataType type = store_type(pass->store);
    return (Buf){arena_take(arena, model->end_row->extent.count, type_size(type)), type};
}

static Buf take_layer_inputs(const Pass *pass, Arena *arena) {
    return pass_take_rows(pass, arena, pass->batch.size.tokens, pass->model->layer_tokens.width);
}

static void take_lent_kv(const Pass *pass, Arena *arena, Buf arrays[MAX_ROTARIES]) {
    const ModelConfig *config = &pass->model->config;
    for (const BlockConfig *b = config->blocks; b < config->blocks + config->layers; b++)
        if (b->attention.kv == KV_LENT)
            arrays[b->attention.rotary] =
                pass_take_rows(pass, arena, pass->batch.size.tokens,
                               (size_t)2 * b->attention.heads.kv_heads * b->attention.heads.width);
}

static Buf take_gradient_rows(const Pass *pass, Arena *arena) {
    const ModelConfig *config = &pass->model->config;
    BatchSize size = pass->batch.size; /* a shared token may be picked several times */
    return pass_take_rows(pass, arena, MAX(size.tokens, size.picks),
                          MAX(config->width, config->embedding_width));
}

/* It takes the gradient of `embedded` to the table, and a sum's norm trades it for d_hidden. */
static bool d_normed_lasts(const Pass *pass) {
    const Model *model = pass->model;
    bool lasts = pass_keeps_embedded(pass);
    for (const BlockLayers *b = model->blocks; b < model->blocks + model->config.layers; b++)
        lasts |= b->mixing.sum.width || b->feeding.sum.width || b->injecting.sum.width;
    return lasts;
}

/* What only a backward pass needs beyond the unit that makes it. */
static void carve_reread(Pass *pass, Arena *arena) {
    const Model *model = pass->model;
    size_t picks = pass->batch.size.picks;
    pass->layer_projected = take_layer_inputs(pass, arena);
    if (pass->kind == PASS_PREFILL)
        return;
    if (pass->kind != PASS_DECODE) {
        pass->picked_input = pass_take_rows(pass, arena, picks, model->config.width);
        pass->picked_mixed =
            pass_take_rows(pass, arena, picks, model->blocks[model->config.layers - 1].out.inputs);
    }
    TAKE(arena, pass->outputs, picks);
    if (model->head == HEAD_TOKENS)
        TAKE(arena, pass->log_normalizers, picks);
}

static void carve_training_state(Pass *pass, Arena *arena) {
    size_t picks = pass->batch.size.picks;
    carve_reread(pass, arena);
    TAKE(arena, pass->derivatives, picks);
    pass->d_hidden = take_gradient_rows(pass, arena);
    if (d_normed_lasts(pass))
        pass->d_normed = take_gradient_rows(pass, arena);
    pass->d_layer_inputs = take_layer_inputs(pass, arena);
    take_lent_kv(pass, arena, pass->d_lent_kv);
    if (pass->defers_table)
        pass->deferred_features = pass_take_rows(pass, arena, picks, pass->model->vocabulary.width);
}

/* The blocks' own inputs read the first again. */
static int last_hidden(const Pass *pass) {
    const ModelConfig *config = &pass->model->config;
    return pass->kind != PASS_TRAIN ? 0
           : pass->stash            ? config->layer_input_width > 0
                                    : config->layers;
}

void pass_carve_state(Pass *pass, Arena *arena) {
    const ModelConfig *config = &pass->model->config;
    size_t tokens = pass->batch.size.tokens;
    size_t layer_elements = CEIL_DIV(tokens * config->width, ARENA_ALIGNMENT) * ARENA_ALIGNMENT;
    pass->hidden_stride = layer_elements;
    pass->last_hidden = last_hidden(pass);
    pass->hidden = pass_take_rows(pass, arena, pass->last_hidden + 1, layer_elements);
    for (int i = 0; i < MAX_ROTARIES; i++)
        TAKE(arena, pass->angles[i], tokens * config->rotaries[i].width);
    if (pass_keeps_embedded(pass))
        pass->embedded = pass_take_rows(pass, arena, tokens, config->embedding_width);
    if (pass->balances)
        pass->balance = balance_carve(config, (int)tokens, arena);
    pass->layer_inputs = take_layer_inputs(pass, arena);
    if (!pass_generates(pass))
        take_lent_kv(pass, arena, pass->lent_kv);
    if (pass->model->end_row) {
        pass->end_row = take_end_row(pass, pass->model, arena);
        TAKE(arena, pass->d_end_row, config->embedding_width);
    }
    if (pass->kind == PASS_TRAIN)
        carve_training_state(pass, arena);
}

/* Gives the most scratch that a block needs. */
static size_t carve_tapes(Pass *pass, Arena *arena) {
    bool keeps_tapes = pass->kind == PASS_TRAIN && !pass->recompute;
    size_t tapes = 0, scratch = 0;
    for (int layer = 0; layer < pass->model->config.layers; layer++) {
        BlockBytes bytes = block_bytes(pass, layer);
        pass->tape_starts[layer] = keeps_tapes && !pass->stash ? tapes : 0;
        tapes = MAX(tapes, size_add(pass->tape_starts[layer], bytes.tape));
        scratch = MAX(scratch, bytes.scratch);
    }
    pass->tapes = arena_split(arena, keeps_tapes && pass->stash ? 0 : tapes);
    return scratch;
}

static bool needs_d_result(const Pass *pass) {
    const Model *model = pass->model;
    bool needed = pass->dropout[DROP_RESIDUAL] > 0 || model->config.residual_scale != 1;
    for (const BlockLayers *b = model->blocks; b < model->blocks + model->config.layers; b++)
        needed |= b->mixing.output.width || b->feeding.output.width;
    return needed && pass->kind == PASS_TRAIN;
}

static void carve_block_scratch(Pass *pass, Arena *arena, size_t bytes) {
    size_t tokens = pass->batch.size.tokens, width = pass->model->config.width;
    pass->normed = pass_take_rows(pass, arena, tokens, width);
    if (needs_d_result(pass))
        pass->d_result = pass_take_rows(pass, arena, tokens, width);
    pass->block_scratch = arena_split(arena, bytes);
}

static void carve_adapters(Pass *pass, Arena *arena) {
    const Model *model = pass->model;
    size_t largest[2] = {0};
    for (int i = 1; i < model->segment_count; i++)
        if (model->segments[i].frozen && model->segments[i].size > 0 && !model->segments[i].row)
            largest[model->segments[i].expert] =
                MAX(largest[model->segments[i].expert], model->segments[i - 1].size);
    for (int expert = 0; expert < 2; expert++)
        pass->trained_copies[expert] =
            arena_take(arena, largest[expert], type_size(store_type(pass->store)));
    size_t rows = MAX(pass->batch.size.tokens, pass->batch.size.picks);
    pass->low = pass_take_rows(pass, arena, rows, model->largest_rank);
    if (pass->adapter_dropout > 0)
        pass->dropped = pass_take_rows(pass, arena, rows, model->widest_adapted_input);
    TAKE(arena, pass->unwanted, model->largest_frozen_array);
}

static void carve_head(Pass *pass, Arena *arena) {
    const ModelConfig *config = &pass->model->config;
    size_t picks = pass->batch.size.picks;
    pass->picked = pass_take_rows(pass, arena, picks, config->width);
    pass->normed_picks = pass_take_rows(pass, arena, picks, config->width);
    if (pass->model->project_out.outputs)
        pass->projected_picks = pass_take_rows(pass, arena, picks, config->embedding_width);
}

static Logits take_logits(const ModelConfig *config, Arena *arena, size_t rows) {
    /* An odd multiple, or the rows of a tile would all fall into the same cache sets. */
    int stride = (CEIL_DIV(config->vocabulary, ROUND_STRIDE) | 1) * ROUND_STRIDE;
    Logits logits = {.vocabulary = config->vocabulary, stride, config->logit_cap};
    TAKE(arena, logits.data, size_multiply(rows, stride));
    return logits;
}

static void carve_logits(Pass *pass, Arena *arena) {
    const ModelConfig *config = &pass->model->config;
    size_t picks = pass->batch.size.picks;

    size_t most_rows = runtime_logit_rows(pass->runtime, config->vocabulary);
    size_t rows = pass->kind == PASS_DECODE ? picks : MIN(picks, most_rows);
    pass->chunk_rows = (int)CEIL_DIV(picks, CEIL_DIV(picks, rows)); /* equal chunks */
    pass->logits = take_logits(config, arena, rows);
    pass->d_logits = buf_f32(pass->logits.data);
    if (pass->kind == PASS_TRAIN && pass->type != TYPE_F32) {
        pass->d_logits = pass_take_rows(pass, arena, rows, pass->logits.stride);
        TAKE(arena, pass->d_features_sum, rows * config->embedding_width);
    }
    Teacher *teacher = &pass->teacher;
    if (teacher->model) {
        teacher->features = pass_take_rows(pass, arena, rows, teacher->model->vocabulary.width);
        teacher->logits = take_logits(&teacher->model->config, arena, rows);
        if (teacher->model->end_row)
            teacher->end_row = take_end_row(pass, teacher->model, arena);
    }
}

static void carve_gradients(Pass *pass, Arena *arena) {
    const Model *model = pass->model;
    BatchSize size = pass->batch.size;
    size_t rows = MAX(size.tokens, size.picks);
    int widest = MAX(model->config.width, model->config.embedding_width);
    pass->d_features = pass_take_rows(pass, arena, size.picks, widest);
    if (!d_normed_lasts(pass))
        pass->d_normed = take_gradient_rows(pass, arena);
    TAKE(arena, pass->row_scratch, 2 * rows * (model->layer_norm.width ? model->config.layers : 1));
}

void pass_carve_scratch(Pass *pass, Arena *arena) {
    /* First, so that the copy is at the same place for all Passes that run together. */
    if (pass->model->lora.rank > 0 || pass->model->lora.only)
        carve_adapters(pass, arena);
    size_t block_scratch = carve_tapes(pass, arena);
    if (pass->kind != PASS_TRAIN)
        carve_reread(pass, arena);
    if (pass->kind != PASS_PREFILL)
        carve_head(pass, arena);
    if (pass->kind == PASS_TRAIN)
        carve_gradients(pass, arena);

    /* No block runs while there are logits. */
    Arena same_place = *arena;
    carve_block_scratch(pass, arena, block_scratch);
    if (pass->kind != PASS_PREFILL && pass->model->head == HEAD_TOKENS)
        carve_logits(pass, &same_place);
    arena->used = MAX(arena->used, same_place.used);
}

static LookupOp pick_op(const Pass *pass, int width, Buf tokens, Buf picks) {
    const Batch *batch = &pass->batch;
    return (LookupOp){batch->size.picks,   width,           .table_rows = batch->size.tokens,
                      .ids = batch->picks, .table = tokens, .rows = picks};
}

void pass_pick(const Pass *pass, int width, Buf tokens, Buf picks) {
    op_gather(pass_stream(pass), pick_op(pass, width, tokens, picks));
}

void pass_spread(const Pass *pass, int width, Buf picks, Buf tokens) {
    size_t elements = (size_t)pass->batch.size.tokens * width;
    op_zero(pass_stream(pass), (ZeroOp){tokens.data, elements * type_size(tokens.type)});
    op_scatter_add(pass_stream(pass), pick_op(pass, width, tokens, picks));
}

Dropout pass_dropout(const Pass *pass, DropoutPlace place, int site) {
    return (Dropout){pass->dropout[place], site * DROP_PLACES + place, pass->batch.seeds};
}
