/* Inputs for each layer, as Gemma 4 has them. A token's are its row of a second table plus a normed
 * projection of its embedding. Each block takes its own in a third branch: a gated MLP whose gates
 * come from the residual stream, and whose values are that input. */
#include <math.h>

#include "engine/model/parts/mlp.h"

static int all_width(const Pass *pass) {
    return pass->model->layer_tokens.width;
}

static LookupOp lookup(const Pass *pass, Piece piece, Buf table, Buf rows) {
    return (LookupOp){pass->batch.size.tokens, all_width(pass), piece.first, piece.rows,
                      pass->batch.ids,         table,           .rows = rows};
}

void layer_tokens_forward(const Pass *pass, Piece piece) {
    op_gather(pass_stream(pass), lookup(pass, piece, piece.lease.weights, pass->layer_inputs));
}

void layer_tokens_backward(const Pass *pass, Piece piece) {
    token_lookup_backward(
        pass, lookup(pass, piece, buf_f32(piece.lease.gradients), pass->d_layer_inputs));
}

static void scale(const Pass *pass, Buf rows, float factor) {
    size_t count = (size_t)pass->batch.size.tokens * all_width(pass);
    op_blend(pass_stream(pass), (BlendOp){count, rows, rows, .take = factor});
}

static float table_scale(const Pass *pass) {
    return pass_round_to_weights(pass, sqrtf(pass->model->layer_norm.width));
}

/* The projection is divided by the root of the model's width, which to a norm is the same as a
 * larger epsilon. */
static NormOp projection_norm(const Unit *unit) {
    const Pass *pass = unit->pass;
    NormOp op = norm_op(unit, pass->model->layer_norm, pass->layer_projected, pass->layer_inputs);
    op.rows *= pass->model->config.layers;
    op.epsilon *= pass->model->config.width;
    op.addend = pass->layer_inputs;
    return op;
}

void layer_inputs_forward(const Unit *unit) {
    const Pass *pass = unit->pass;
    scale(pass, pass->layer_inputs, table_scale(pass));
    linear_forward(unit, &pass->model->layer_projection, pass_hidden(pass, 0), (Buf){0},
                   pass->layer_projected);
    op_norm(pass_stream(pass), projection_norm(unit));
    scale(pass, pass->layer_inputs, M_SQRT1_2);
}

void layer_inputs_backward(Pass *pass, const Unit *unit) {
    const Model *model = pass->model;
    Buf d_projected = pass->layer_inputs; /* which the blocks have done with */
    scale(pass, pass->d_layer_inputs, M_SQRT1_2);
    op_norm_backward(pass_stream(pass),
                     norm_backward_op(unit, model->layer_norm, projection_norm(unit),
                                      pass->d_layer_inputs, d_projected));
    linear_backward(unit, &model->layer_projection, pass_hidden(pass, 0), d_projected,
                    pass->d_hidden, true);
    scale(pass, pass->d_layer_inputs, table_scale(pass));
}

static void lay_out(Layout *layout, const BlockConfig *config, void *weights) {
    const ModelConfig *model = &layout->model->config;
    Mlp *mlp = weights;
    int width = model->layer_input_width;
    mlp->config = (MlpConfig){width, .activation = config->mlp.activation};
    layout_linear(layout, &mlp->in,
                  linear_single(config->injecting.in[0], width, model->width, false));
    layout_linear(layout, &mlp->out,
                  linear_single(config->injecting.out, model->width, width, false));
}

static Mlp mlp_of(const Site *site) {
    Mlp mlp = *(const Mlp *)site->weights;
    mlp.in = layer_padded(mlp.in, 2 * mlp.config.width);
    return mlp;
}

static void carve(Site *site) {
    Mlp mlp = mlp_of(site);
    mlp_carve(site, &mlp);
}

/* From the block's columns of those for all layers, to the values among the MLP's inputs. */
static CopyHeadsOp values_copy(const Site *site, Buf all, Buf expanded) {
    const Pass *pass = site->unit.pass;
    int width = pass->model->config.layer_input_width;
    return (CopyHeadsOp){
        site->unit.rows, 1, width,
        .from = {buf_at(all, (size_t)site->unit.layer * width), .token_stride = all_width(pass)},
        .to = {buf_at(expanded, width), .token_stride = 2 * width}};
}

static void forward(Site site, Buf in, Buf addend, Buf out) {
    const Pass *pass = site.unit.pass;
    Mlp mlp = mlp_of(&site);
    MlpArrays arrays = mlp_carve(&site, &mlp);
    op_copy_heads(pass_stream(pass), values_copy(&site, pass->layer_inputs, arrays.expanded));
    mlp_forward(&site.unit, &mlp, arrays, in, addend, out);
}

static void backward(Site site, Buf in, Buf d_out, Buf d_in, bool add) {
    const Pass *pass = site.unit.pass;
    Mlp mlp = mlp_of(&site);
    MlpArrays arrays = mlp_carve(&site, &mlp);
    CopyHeadsOp there = values_copy(&site, pass->d_layer_inputs, arrays.d_expanded), back = there;
    back.from = there.to;
    back.to = there.from;
    mlp_backward(&site.unit, &mlp, arrays, in, d_out, d_in, add);
    op_copy_heads(pass_stream(pass), back);
}

const FeedForward layer_input_feed_forward = {
    {sizeof(Mlp), lay_out, carve}, .forward = forward, .backward = backward};
