/* Linear layers, norms and tables, forward and backward, on weights borrowed from the store. */
#pragma once

#include "engine/model/pass.h"

/* A fetched unit, and the rows that are to go through its layers. */
typedef struct {
    const Pass *pass;
    int rows;
    Lease trained, frozen;
    Buf weights[2]; /* by ParamOffset.frozen */
    int layer;      /* of a block, or NO_LAYER */
} Unit;

Unit unit_fetch(const Pass *pass, int segment, Access access, int rows);
void unit_release(const Unit *unit);
/* Tells the store of a coming unit_fetch(). */
void unit_prefetch(const Pass *pass, int segment, Access access);

/* The same leases, for the tokens of another pass. */
static inline Unit unit_for(const Unit *unit, const Pass *pass) {
    Unit other = *unit;
    other.pass = pass;
    other.rows = pass->batch.size.tokens;
    return other;
}

Buf weights_at(const Unit *unit, ParamOffset param);
/* Of an array that is no matrix. What is added to that of a frozen one is lost. */
float *gradient_of(const Unit *unit, ParamOffset param);

/* Some of a layer's outputs as a layer of their own, so that they may fill an array alone. */
Layer layer_rows(const Layer *layer, int first, int rows);

/* A layer that fills only the first columns of an array with this many. */
static inline Layer layer_padded(Layer layer, int outputs) {
    assert(layer.outputs == outputs || !layer.has_bias);
    layer.outputs = outputs;
    return layer;
}

/* out = layer(in) + addend, which is optional and may be `out`. */
void linear_forward(const Unit *unit, const Layer *layer, Buf in, Buf addend, Buf out);
/* Both backward passes add to the gradients of what is trained, and set d_in or, with `add`, add to
 * it. */
void linear_backward(const Unit *unit, const Layer *layer, Buf in, Buf d_out, Buf d_in, bool add);
/* Its two halves, in either order, for a layer without adapters. */
void linear_input_gradient(const Unit *unit, const Layer *layer, Buf d_out, Buf d_in, bool add);
void linear_weight_gradients(const Unit *unit, const Layer *layer, Buf in, Buf d_out);

void norm_forward(const Unit *unit, Norm norm, Buf in, Buf out);
void norm_backward(const Unit *unit, Norm norm, Buf in, Buf d_out, Buf d_in, bool add);

/* Their ops, for a caller that changes them. */
NormOp norm_op(const Unit *unit, Norm norm, Buf in, Buf out);
NormBackwardOp norm_backward_op(const Unit *unit, Norm norm, NormOp forward, Buf d_out, Buf d_in);

/* A run of a table's rows, fetched. */
typedef struct {
    int first, rows;
    Lease lease;
    int fetched; /* pieces so far */
} Piece;

/* for (Piece piece = {0}; table_next(pass, segment, access, &piece);) visits the whole table. Each
 * call releases the piece before. A frozen table has no gradients to visit. */
bool table_next(const Pass *pass, int segment, Access access, Piece *piece);

/* embedding.c. Adds to the gradient of a table of tokens. Unless the pass trains the pad's row, it
 * leaves that out, as transformers does: a new model's is zero, and a norm's derivative there would
 * drown every other gradient. */
void token_lookup_backward(const Pass *pass, LookupOp op);

/* The kinds of unit that trunk.c walks over, from embedding.c, parts/layer_input.c and block.c. */
void tokens_forward(const Pass *pass, Piece piece);
void tokens_backward(const Pass *pass, Piece piece);
void stem_forward(const Unit *stem);
void stem_backward(Pass *pass, const Unit *stem);
void positions_forward(const Pass *pass, Piece piece);
void positions_backward(const Pass *pass, Piece piece);
void input_forward(const Unit *unit);
void input_backward(Pass *pass, const Unit *unit);
void layer_tokens_forward(const Pass *pass, Piece piece);
void layer_tokens_backward(const Pass *pass, Piece piece);
void layer_inputs_forward(const Unit *unit);
void layer_inputs_backward(Pass *pass, const Unit *unit);
void block_forward(const Unit *unit);
void block_backward(Pass *pass, const Unit *unit);
void block_prefetch(const Pass *pass, int layer, Access access);
