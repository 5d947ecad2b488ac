/* From the residual stream to one number for each pick. The picked rows go through the tail (the
 * final norm and projection) and become features. A scalar head is one more layer. A language
 * model's logits exist for one chunk of picks at a time, filled from its table piece by piece.
 * So do a teacher's, from its own table and the features that its own pass has kept. */
#include "engine/model/layers.h"

static Buf last_hidden(const Pass *pass) {
    return pass_hidden(pass, pass->model->config.layers);
}

/* Whether the last block has left the picks' rows, and no others. */
static bool comes_picked(const Pass *pass) {
    return pass->kind == PASS_DECODE || pass_narrows(pass);
}

static Buf picked(const Pass *pass) {
    return comes_picked(pass) ? last_hidden(pass) : pass->picked;
}

static Buf normed_picks(const Pass *pass) {
    return pass->model->final_norm.width ? pass->normed_picks : picked(pass);
}

static Buf features_of(const Pass *pass) {
    return pass->model->project_out.outputs ? pass->projected_picks : normed_picks(pass);
}

static void tail_forward(const Pass *pass) {
    const Model *model = pass->model;
    if (!comes_picked(pass))
        pass_pick(pass, model->config.width, last_hidden(pass), pass->picked);
    Unit tail = unit_fetch(pass, model->tail, ACCESS_WEIGHTS, pass->batch.size.picks);
    if (model->final_norm.width)
        norm_forward(&tail, model->final_norm, picked(pass), pass->normed_picks);
    if (model->project_out.outputs)
        linear_forward(&tail, &model->project_out, normed_picks(pass), (Buf){0},
                       pass->projected_picks);
    if (model->head == HEAD_SCALAR)
        linear_forward(&tail, &model->score, features_of(pass), (Buf){0}, buf_f32(pass->outputs));
    unit_release(&tail);
}

static void tail_backward(const Pass *pass) {
    const Model *model = pass->model;
    Unit tail = unit_fetch(pass, model->tail, ACCESS_BOTH, pass->batch.size.picks);
    Buf d_out = pass->d_features;
    if (pass->defers_table)
        op_copy(pass_stream(pass),
                (CopyOp){WITHIN_DEVICE, pass->deferred_features.data, features_of(pass).data,
                         (size_t)pass->batch.size.picks * model->vocabulary.width *
                             type_size(pass->type)});
    if (model->head == HEAD_SCALAR)
        linear_backward(&tail, &model->score, features_of(pass), buf_f32(pass->derivatives), d_out,
                        false);
    if (model->project_out.outputs) {
        linear_backward(&tail, &model->project_out, normed_picks(pass), d_out, pass->d_normed,
                        false);
        d_out = pass->d_normed;
    }
    if (model->final_norm.width) {
        Buf d_in = model->project_out.outputs ? pass->d_features : pass->d_normed;
        norm_backward(&tail, model->final_norm, picked(pass), d_out, d_in, false);
        d_out = d_in;
    }
    unit_release(&tail);

    int width = model->config.width;
    if (comes_picked(pass))
        op_copy(pass_stream(pass),
                (CopyOp){WITHIN_DEVICE, pass->d_hidden.data, d_out.data,
                         (size_t)pass->batch.size.picks * width * type_size(pass->type)});
    else
        pass_spread(pass, width, d_out, pass->d_hidden);
}

typedef struct {
    int first, rows; /* among the picks */
    Buf features;
} Chunk;

static int head_chunks(const Pass *pass) {
    bool has_logits = pass->model->head == HEAD_TOKENS && pass->output != OUTPUT_FEATURES;
    return has_logits ? CEIL_DIV(pass->batch.size.picks, pass->chunk_rows) : 0;
}

static Chunk chunk_at(const Pass *pass, int index) {
    int first = index * pass->chunk_rows;
    return (Chunk){first, MIN(pass->chunk_rows, pass->batch.size.picks - first),
                   buf_at(features_of(pass), (size_t)first * pass->model->vocabulary.width)};
}

static void fill_logits(const Pass *pass, Chunk chunk) {
    Table table = pass->model->vocabulary;
    for (Piece piece = {0}; table_next(pass, table.segment, ACCESS_WEIGHTS, &piece);)
        pass_matmul(pass, (MatmulOp){MATMUL_NT, chunk.rows, piece.rows, table.width,
                                     .a = chunk.features, .b = piece.lease.weights,
                                     .out = buf_f32(pass->logits.data + piece.first),
                                     .a_stride = table.width, .out_stride = pass->logits.stride});
    if (pass->model->end_row) {
        Buf column = buf_f32(pass->logits.data + model_head(pass->model)->end_token);
        pass_matmul(pass, (MatmulOp){MATMUL_NT, chunk.rows, 1, table.width, .a = chunk.features,
                                     .b = pass->end_row, .out = column, .addend = column,
                                     .a_stride = table.width, .out_stride = pass->logits.stride});
    }
    if (pass->logits.cap)
        op_soft_cap(pass_stream(pass), (SoftCapOp){chunk.rows, pass->logits});
}

static size_t feature_bytes(const Pass *pass, const Model *model, size_t rows) {
    return rows * model->vocabulary.width * type_size(pass->type);
}

static size_t end_row_bytes(const Pass *pass) {
    return pass->model->end_row->extent.count * type_size(pass->end_row.type);
}

/* A teacher's pass leaves on the host all that its logits need besides its table. */
static void keep_for_student(const Pass *pass) {
    Stream *stream = pass_stream(pass);
    op_copy(stream, (CopyOp){TO_HOST, pass->kept_features, features_of(pass).data,
                             feature_bytes(pass, pass->model, pass->batch.size.picks)});
    if (pass->model->end_row)
        op_copy(stream,
                (CopyOp){TO_HOST, pass->kept_end_row, pass->end_row.data, end_row_bytes(pass)});
}

static void fill_teacher_logits(const Pass *pass, Chunk chunk) {
    const Teacher *teacher = &pass->teacher;
    Pass own = *pass;
    own.model = teacher->model;
    own.store = teacher->store;
    own.logits = teacher->logits;
    own.end_row = teacher->end_row;
    if (own.model->end_row)
        stream_upload(pass_stream(pass), own.end_row.data, pass->kept_end_row, end_row_bytes(&own));
    chunk.features = teacher->features;
    stream_upload(pass_stream(pass), chunk.features.data,
                  (char *)pass->kept_features + feature_bytes(pass, own.model, chunk.first),
                  feature_bytes(pass, own.model, chunk.rows));
    fill_logits(&own, chunk);
}

static void fill_chunk(const Pass *pass, Chunk chunk) {
    if (pass->output == OUTPUT_DIVERGENCE)
        fill_teacher_logits(pass, chunk);
    fill_logits(pass, chunk);
}

static void prefetch_chunk(const Pass *pass) {
    const Teacher *teacher = &pass->teacher;
    if (pass->output == OUTPUT_DIVERGENCE)
        store_prefetch(teacher->store, teacher->model->vocabulary.segment, ACCESS_WEIGHTS);
    store_prefetch(pass->store, pass->model->vocabulary.segment, ACCESS_WEIGHTS);
}

static DivergenceOp divergence_op(const Pass *pass, Chunk chunk) {
    DivergenceOp op = {chunk.rows,
                       pass->teacher.beta,
                       pass->logit_scale,
                       pass->teacher.logit_scale,
                       pass->logits,
                       pass->teacher.logits,
                       .divergences = pass->outputs + chunk.first};
    op.teacher.vocabulary = MIN(op.teacher.vocabulary, op.student.vocabulary);
    return op;
}

static LogprobOp logprob_op(const Pass *pass, Chunk chunk) {
    return (LogprobOp){.rows = chunk.rows,
                       .scale = pass->logit_scale,
                       .logits = pass->logits,
                       .targets = pass->batch.targets + chunk.first,
                       .logprobs = pass->outputs + chunk.first,
                       .normalizers = pass->log_normalizers + chunk.first};
}

static void chunk_forward(const Pass *pass, Chunk chunk) {
    fill_chunk(pass, chunk);
    if (pass->output == OUTPUT_DIVERGENCE)
        op_divergence(pass_stream(pass), divergence_op(pass, chunk));
    else
        op_logprob(pass_stream(pass), logprob_op(pass, chunk));
}

/* Spends the chunk's logits on their gradient. A divergence is found on the way, and needs no
 * forward pass. */
static void logits_backward(const Pass *pass, Chunk chunk) {
    const float *derivatives = pass->derivatives + chunk.first;
    if (pass->output == OUTPUT_DIVERGENCE) {
        DivergenceOp op = divergence_op(pass, chunk);
        op.d_divergences = derivatives;
        op.d_logits = pass->d_logits;
        op_divergence(pass_stream(pass), op);
    } else {
        op_logprob_backward(pass_stream(pass), (LogprobBackwardOp){logprob_op(pass, chunk),
                                                                   derivatives, pass->d_logits});
    }
}

static void end_row_backward(const Pass *pass, Chunk chunk, Buf d_features) {
    int width = pass->model->vocabulary.width, stride = pass->logits.stride;
    Buf column = buf_at(pass->d_logits, model_head(pass->model)->end_token);
    Buf d_row = buf_f32(pass->d_end_row);
    pass_matmul(pass,
                (MatmulOp){MATMUL_TN, 1, width, chunk.rows, .a = column, .b = chunk.features,
                           .out = d_row, .addend = d_row, .a_stride = stride, .out_stride = width});
    pass_matmul(pass, (MatmulOp){MATMUL_NN, chunk.rows, width, 1, .a = column, .b = pass->end_row,
                                 .out = d_features, .addend = d_features, .a_stride = stride,
                                 .out_stride = width});
}

static void add_table_gradient(const Pass *pass, Chunk chunk, Piece piece) {
    int width = pass->model->vocabulary.width;
    Buf d_table = buf_f32(piece.lease.gradients);
    pass_matmul(pass, (MatmulOp){MATMUL_TN, piece.rows, width, chunk.rows,
                                 .a = buf_at(pass->d_logits, piece.first), .b = chunk.features,
                                 .out = d_table, .addend = d_table, .a_stride = pass->logits.stride,
                                 .out_stride = width});
}

static Access table_access(const Pass *pass) {
    return pass->defers_table ? ACCESS_WEIGHTS : ACCESS_BOTH;
}

/* From the chunk's logits, which it spends, to its rows of d_features. */
static void chunk_backward(const Pass *pass, Chunk chunk) {
    Stream *stream = pass_stream(pass);
    Table table = pass->model->vocabulary;
    Buf d_features = buf_at(pass->d_features, (size_t)chunk.first * table.width);
    Buf sum = pass->d_features_sum ? buf_f32(pass->d_features_sum) : d_features;
    int stride = pass->logits.stride;
    logits_backward(pass, chunk);
    for (Piece piece = {0}; table_next(pass, table.segment, table_access(pass), &piece);) {
        Buf d_logits = buf_at(pass->d_logits, piece.first);
        if (piece.lease.gradients)
            add_table_gradient(pass, chunk, piece);
        pass_matmul(pass, (MatmulOp){MATMUL_NN, chunk.rows, table.width, piece.rows, .a = d_logits,
                                     .b = piece.lease.weights, .out = sum,
                                     .addend = piece.first > 0 ? sum : (Buf){0}, .a_stride = stride,
                                     .out_stride = table.width});
    }
    if (pass->model->end_row)
        end_row_backward(pass, chunk, sum);
    if (pass->d_features_sum)
        op_blend(stream, (BlendOp){(size_t)chunk.rows * table.width, sum, d_features, .take = 1});
}

void head_forward(const Pass *pass) {
    tail_forward(pass);
    if (pass->output == OUTPUT_FEATURES)
        keep_for_student(pass);
    for (int i = 0; i < head_chunks(pass); i++)
        chunk_forward(pass, chunk_at(pass, i));
}

void head_backward(const Pass *pass) {
    for (int i = head_chunks(pass) - 1; i >= 0; i--) {
        if (i < head_chunks(pass) - 1) /* the last chunk's logits are still there */
            fill_chunk(pass, chunk_at(pass, i));
        chunk_backward(pass, chunk_at(pass, i));
    }
    tail_backward(pass);
}

void head_both(const Pass *pass) {
    tail_forward(pass);
    for (int i = 0; i < head_chunks(pass); i++) {
        (pass->output == OUTPUT_DIVERGENCE ? fill_chunk : chunk_forward)(pass, chunk_at(pass, i));
        chunk_backward(pass, chunk_at(pass, i));
    }
    tail_backward(pass);
}

/* What those fetch. A chunk's logits read the table, and its backward pass adds to its gradient. */
void head_prefetch(const Pass *pass, bool fused) {
    int table = pass->model->vocabulary.segment, chunks = head_chunks(pass);
    unit_prefetch(pass, pass->model->tail, ACCESS_WEIGHTS);
    for (int i = 0; i < chunks && !fused; i++)
        prefetch_chunk(pass);
    if (pass->kind != PASS_TRAIN)
        return;
    for (int i = 0; i < chunks; i++) {
        if (fused || i > 0)
            prefetch_chunk(pass);
        store_prefetch(pass->store, table, table_access(pass));
    }
    unit_prefetch(pass, pass->model->tail, ACCESS_BOTH);
}

/* In the order of the chunks that head_both() or head_backward() has. */
void head_table_gradient(const Pass *pass, bool fused) {
    Table table = pass->model->vocabulary;
    for (int i = 0, chunks = head_chunks(pass); i < chunks; i++) {
        Chunk chunk = chunk_at(pass, fused ? i : chunks - 1 - i);
        chunk.features = buf_at(pass->deferred_features, (size_t)chunk.first * table.width);
        fill_chunk(pass, chunk);
        logits_backward(pass, chunk);
        for (Piece piece = {0}; table_next(pass, table.segment, ACCESS_GRADIENTS, &piece);)
            add_table_gradient(pass, chunk, piece);
    }
}

void head_table_prefetch(const Pass *pass) {
    for (int i = 0; i < head_chunks(pass); i++) {
        prefetch_chunk(pass);
        store_prefetch(pass->store, pass->model->vocabulary.segment, ACCESS_GRADIENTS);
    }
}

void head_logits(const Pass *pass) {
    tail_forward(pass);
    fill_logits(pass, (Chunk){0, pass->batch.size.picks, features_of(pass)});
}
