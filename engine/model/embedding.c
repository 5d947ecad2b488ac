/* From tokens and positions to the residual stream. */
#include <string.h>

#include "engine/model/layers.h"

/* `offset` is the table's row for id 0. */
static void look_up(const Pass *pass, Table table, const int32_t *ids, int offset, Buf rows,
                    bool add) {
    for (Piece piece = {0}; table_next(pass, table, ACCESS_WEIGHTS, &piece);)
        op_gather(pass_stream(pass),
                  (LookupOp){pass->batch.size.tokens, table.width, piece.first - offset, piece.rows,
                             ids, piece.lease.weights, rows, add});
}

static void look_up_backward(const Pass *pass, Table table, const int32_t *ids, int offset,
                             Buf d_rows) {
    for (Piece piece = {0}; table_next(pass, table, ACCESS_GRADIENTS, &piece);)
        op_scatter_add(pass_stream(pass),
                       (LookupOp){pass->batch.size.tokens, table.width, piece.first - offset,
                                  piece.rows, ids, buf_f32(piece.lease.gradients), .rows = d_rows});
}

static void drop_in_place(const Pass *pass, Buf rows) {
    Dropout dropout = pass_dropout(pass, DROP_EMBEDDING, 0);
    if (dropout.rate > 0)
        op_dropout(pass_stream(pass),
                   (DropoutOp){pass->batch.size.tokens, pass->model->config.width, dropout,
                               .in = rows, .out = rows});
}

void embedding_forward(const Pass *pass) {
    const Model *model = pass->model;
    const ModelConfig *config = &model->config;
    const Batch *batch = &pass->batch;
    Buf hidden = pass_hidden(pass, 0);
    bool projected = model->project_in.outputs > 0;

    look_up(pass, model->tokens, batch->ids, 0, projected ? pass->embedded : hidden, false);
    if (projected) {
        Unit stem = unit_fetch(pass, model->stem, ACCESS_WEIGHTS, batch->size.tokens);
        linear_forward(&stem, model->project_in, pass->embedded, (Buf){0}, hidden);
        unit_release(&stem);
    }
    if (config->rotary) {
        AnglesOp op = {batch->size.tokens, config->heads.width, batch->positions,
                       .angles = pass->angles};
        memcpy(op.frequencies, config->frequencies, sizeof op.frequencies);
        op_angles(pass_stream(pass), op);
    } else {
        look_up(pass, model->positions, batch->positions, config->position_offset, hidden, true);
    }
    drop_in_place(pass, hidden);
}

void embedding_backward(const Pass *pass) {
    const Model *model = pass->model;
    const Batch *batch = &pass->batch;
    Buf d_embedded = pass->d_hidden;

    drop_in_place(pass, pass->d_hidden);
    if (!model->config.rotary)
        look_up_backward(pass, model->positions, batch->positions, model->config.position_offset,
                         pass->d_hidden);
    if (model->project_in.outputs) {
        Unit stem = unit_fetch(pass, model->stem, ACCESS_BOTH, batch->size.tokens);
        d_embedded = pass->d_normed;
        linear_backward(&stem, model->project_in, pass->embedded, pass->d_hidden, d_embedded,
                        false);
        unit_release(&stem);
    }
    look_up_backward(pass, model->tokens, batch->ids, 0, d_embedded);
}
