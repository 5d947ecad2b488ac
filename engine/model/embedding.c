/* From tokens and positions to the residual stream. */
#include "engine/model/layers.h"

static Buf embedded(const Pass *pass) {
    return pass_keeps_embedded(pass) ? pass->embedded : pass_hidden(pass, 0);
}

static LookupOp token_lookup(const Pass *pass, Piece piece, Buf table, Buf rows) {
    return (LookupOp){pass->batch.size.tokens,
                      pass->model->tokens.width,
                      piece.first,
                      piece.rows,
                      pass->batch.ids,
                      table,
                      rows,
                      .add = false};
}

static LookupOp position_lookup(const Pass *pass, Piece piece, Buf table, Buf rows) {
    const ModelConfig *config = &pass->model->config;
    return (LookupOp){pass->batch.size.tokens,
                      config->width,
                      piece.first - config->position_offset,
                      piece.rows,
                      pass->batch.positions,
                      table,
                      rows,
                      .add = true};
}

/* For the rows of a piece from `first` to before `end`. */
static void scatter_rows(const Pass *pass, LookupOp op, int first, int end) {
    op.table = buf_at(op.table, (size_t)first * op.width);
    op.first_id += first;
    op.table_rows = end - first;
    if (op.table_rows > 0)
        op_scatter_add(pass_stream(pass), op);
}

void token_lookup_backward(const Pass *pass, LookupOp op) {
    int64_t pad_row = (int64_t)pass->model->config.pad - op.first_id;
    if (pass->trains_pad_row || pad_row < 0 || pad_row >= op.table_rows) {
        op_scatter_add(pass_stream(pass), op);
        return;
    }
    scatter_rows(pass, op, 0, (int)pad_row);
    scatter_rows(pass, op, (int)pad_row + 1, op.table_rows);
}

static float embedding_scale(const Pass *pass) {
    const ModelConfig *config = &pass->model->config;
    return config->rounds_embedding_scale ? pass_round_to_weights(pass, config->embedding_scale)
                                          : config->embedding_scale;
}

/* It is its own backward pass. */
static void scale_and_drop(const Pass *pass, Buf rows) {
    DropoutOp op = {pass->batch.size.tokens,
                    pass->model->config.width,
                    pass_dropout(pass, DROP_EMBEDDING, 0),
                    rows,
                    rows,
                    .scale = embedding_scale(pass)};
    if (op.dropout.rate > 0 || op.scale != 1)
        op_dropout(pass_stream(pass), op);
}

static void compute_angles(const Pass *pass, int table) {
    op_angles(pass_stream(pass),
              (AnglesOp){pass->batch.size.tokens, pass->batch.positions, pass->angles[table],
                         pass->model->config.rotaries[table], pass->batch.text_lengths});
}

static LookupOp end_row_lookup(const Pass *pass, Buf row, Buf rows) {
    Piece piece = {model_head(pass->model)->end_token, .rows = 1};
    LookupOp op = token_lookup(pass, piece, row, rows);
    op.add = true;
    return op;
}

static void end_row_forward(const Unit *stem) {
    const Pass *pass = stem->pass;
    Extent extent = pass->model->end_row->extent;
    Buf row = buf_at(stem->weights[0], extent.first);
    op_copy(pass_stream(pass), (CopyOp){WITHIN_DEVICE, pass->end_row.data, row.data,
                                        extent.count * type_size(row.type)});
    op_zero(pass_stream(pass), (ZeroOp){pass->d_end_row, extent.count * sizeof(float)});
    if (pass->model->config.tied)
        op_gather(pass_stream(pass), end_row_lookup(pass, pass->end_row, embedded(pass)));
}

static void end_row_backward(const Unit *stem, Buf d_rows) {
    const Pass *pass = stem->pass;
    Extent extent = pass->model->end_row->extent;
    Buf sum = buf_f32(stem->trained.gradients + extent.first);
    op_blend(pass_stream(pass),
             (BlendOp){extent.count, buf_f32(pass->d_end_row), sum, .take = 1, .keep = 1});
    if (pass->model->config.tied)
        token_lookup_backward(pass, end_row_lookup(pass, sum, d_rows));
}

static Buf d_embedded(const Pass *pass) {
    return pass_keeps_embedded(pass) ? pass->d_normed : pass->d_hidden;
}

void tokens_forward(const Pass *pass, Piece piece) {
    op_gather(pass_stream(pass), token_lookup(pass, piece, piece.lease.weights, embedded(pass)));
}

void tokens_backward(const Pass *pass, Piece piece) {
    token_lookup_backward(
        pass, token_lookup(pass, piece, buf_f32(piece.lease.gradients), d_embedded(pass)));
}

void stem_forward(const Unit *stem) {
    const Pass *pass = stem->pass;
    if (pass->model->end_row)
        end_row_forward(stem);
    if (pass->model->project_in.outputs)
        linear_forward(stem, &pass->model->project_in, pass->embedded, (Buf){0},
                       pass_hidden(pass, 0));
}

void stem_backward(Pass *pass, const Unit *stem) {
    if (pass->model->project_in.outputs)
        linear_backward(stem, &pass->model->project_in, pass->embedded, pass->d_hidden,
                        d_embedded(pass), false);
    if (pass->model->end_row)
        end_row_backward(stem, d_embedded(pass));
}

void positions_forward(const Pass *pass, Piece piece) {
    op_gather(pass_stream(pass),
              position_lookup(pass, piece, piece.lease.weights, pass_hidden(pass, 0)));
}

void positions_backward(const Pass *pass, Piece piece) {
    op_scatter_add(pass_stream(pass),
                   position_lookup(pass, piece, buf_f32(piece.lease.gradients), pass->d_hidden));
}

void input_forward(const Unit *unit) {
    const Pass *pass = unit->pass;
    const Model *model = pass->model;
    for (int table = 0; table < MAX_ROTARIES; table++)
        if (model->config.rotaries[table].width)
            compute_angles(pass, table);
    if (model->embedding_norm.width)
        norm_forward(unit, model->embedding_norm, pass->embedded, pass_hidden(pass, 0));
    scale_and_drop(pass, pass_hidden(pass, 0));
}

void input_backward(Pass *pass, const Unit *unit) {
    Norm norm = pass->model->embedding_norm;
    scale_and_drop(pass, pass->d_hidden);
    if (norm.width)
        norm_backward(unit, norm, pass->embedded, pass->d_hidden, d_embedded(pass), false);
}
