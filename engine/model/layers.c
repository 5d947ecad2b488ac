#include "engine/model/layers.h"

/* The store lends one segment's weights at a time. So beside a frozen part, the trained one, which
 * is small, is used from a copy. */
static Buf copy_trained(const Pass *pass, int segment) {
    void *copy = pass->trained_copies[pass->model->segments[segment].expert];
    Lease lease = store_fetch(pass->store, segment, 0, ACCESS_WEIGHTS);
    op_copy(pass_stream(pass), (CopyOp){WITHIN_DEVICE, copy, lease.weights.data,
                                        lease.extent.count * type_size(lease.weights.type)});
    store_release(pass->store, lease);
    return (Buf){copy, lease.weights.type};
}

Unit unit_fetch(const Pass *pass, int segment, Access access, int rows) {
    Unit unit = {pass, .rows = rows};
    if (pass->model->segments[segment + 1].size == 0) {
        unit.trained = store_fetch(pass->store, segment, 0, access);
        unit.weights[0] = unit.trained.weights;
        return unit;
    }
    if (pass->model->segments[segment].size > 0)
        unit.weights[0] = copy_trained(pass, segment);
    if (access == ACCESS_BOTH)
        unit.trained = store_fetch(pass->store, segment, 0, ACCESS_GRADIENTS);
    unit.frozen = store_fetch(pass->store, segment + 1, 0, ACCESS_WEIGHTS);
    unit.weights[1] = unit.frozen.weights;
    return unit;
}

void unit_release(const Unit *unit) {
    store_release(unit->pass->store, unit->frozen);
    store_release(unit->pass->store, unit->trained);
}

void unit_prefetch(const Pass *pass, int segment, Access access) {
    store_prefetch(pass->store, segment, access);
    store_prefetch(pass->store, segment + 1, ACCESS_WEIGHTS);
}

Buf weights_at(const Unit *unit, ParamOffset param) {
    Buf start = buf_at(unit->weights[param.frozen], param.offset);
    return (Buf){start.data, param.blocks ? param.blocks : start.type};
}

static Buf factor_at(const Unit *unit, size_t offset) {
    return buf_at(unit->weights[0], offset);
}

static float *gradient_at(const Unit *unit, size_t offset) {
    return unit->trained.gradients + offset;
}

float *gradient_of(const Unit *unit, ParamOffset param) {
    return param.frozen ? unit->pass->unwanted : gradient_at(unit, param.offset);
}

Layer layer_rows(const Layer *layer, int first, int rows) {
    Layer part = {layer->inputs, rows, .has_bias = layer->has_bias, .bias = layer->bias};
    part.bias.offset += first;
    for (const Slab *slab = layer->slabs; slab < layer->slabs + layer->slab_count; slab++) {
        int from = MAX(first, slab->first), to = MIN(first + rows, slab->first + slab->rows);
        ParamOffset weight = slab->weight;
        weight.offset += (from - slab->first) * slab->pitch;
        if (from < to)
            part.slabs[part.slab_count++] = (Slab){from - first, to - from, weight, slab->pitch};
    }
    for (const Adapter *a = layer->adapters; a < layer->adapters + layer->adapter_count; a++) {
        int from = MAX(first, a->first), to = MIN(first + rows, a->first + a->rows);
        size_t up = a->up + (size_t)(from - a->first) * a->rank;
        if (from < to)
            part.adapters[part.adapter_count++] =
                (Adapter){from - first, to - from, a->down, up, a->rank, a->scale, a->matrix};
    }
    return part;
}

static Buf columns_from(Buf optional, int column) {
    return optional.data ? buf_at(optional, column) : optional;
}

static void scale_low(const Unit *unit, Adapter adapter) {
    Buf low = unit->pass->low;
    op_blend(pass_stream(unit->pass),
             (BlendOp){(size_t)unit->rows * adapter.rank, low, low, .take = adapter.scale});
}

/* Each adapter has a mask of its own. Their sites count down, and so meet none of pass_dropout().
 */
static DropoutOp adapter_dropout(const Unit *unit, const Layer *layer, Adapter adapter, Buf in,
                                 Buf addend, Buf out) {
    const Pass *pass = unit->pass;
    Dropout dropout = {pass->adapter_dropout, UINT32_MAX - adapter.matrix, pass->batch.seeds};
    return (DropoutOp){unit->rows, layer->inputs, dropout, in, out, .addend = addend};
}

static Buf adapter_input(const Unit *unit, const Layer *layer, Adapter adapter, Buf in) {
    const Pass *pass = unit->pass;
    if (pass->adapter_dropout == 0)
        return in;
    op_dropout(pass_stream(pass),
               adapter_dropout(unit, layer, adapter, in, (Buf){0}, pass->dropped));
    return pass->dropped;
}

/* Sets pass->low to `in` times the down factor, scaled. */
static void go_down(const Unit *unit, const Layer *layer, Adapter adapter, Buf in) {
    const Pass *pass = unit->pass;
    pass_matmul(pass, (MatmulOp){MATMUL_NT, unit->rows, adapter.rank, layer->inputs, .a = in,
                                 .b = factor_at(unit, adapter.down), .out = pass->low,
                                 .a_stride = layer->inputs, .out_stride = adapter.rank});
    scale_low(unit, adapter);
}

void linear_forward(const Unit *unit, const Layer *layer, Buf in, Buf addend, Buf out) {
    const Pass *pass = unit->pass;
    Buf bias = layer->has_bias ? weights_at(unit, layer->bias) : (Buf){0};
    for (const Slab *slab = layer->slabs; slab < layer->slabs + layer->slab_count; slab++)
        pass_matmul(pass,
                    (MatmulOp){MATMUL_NT, unit->rows, slab->rows, layer->inputs, .a = in,
                               .b = weights_at(unit, slab->weight), .out = buf_at(out, slab->first),
                               .addend = columns_from(addend, slab->first),
                               .bias = columns_from(bias, slab->first), .a_stride = layer->inputs,
                               .out_stride = layer->outputs});
    for (int i = 0; i < layer->adapter_count; i++) {
        Adapter adapter = layer->adapters[i];
        Buf sum = buf_at(out, adapter.first);
        int rank = adapter.rank;
        go_down(unit, layer, adapter, adapter_input(unit, layer, adapter, in));
        pass_matmul(pass, (MatmulOp){MATMUL_NT, unit->rows, adapter.rows, rank, .a = pass->low,
                                     .b = factor_at(unit, adapter.up), .out = sum, .addend = sum,
                                     .a_stride = rank, .out_stride = layer->outputs});
    }
}

/* A product y = x times the transpose of weights[outputs, inputs], seen from its backward pass. */
typedef struct {
    int outputs, inputs;
    Buf x, d_y;
    int y_stride;
} Product;

static void add_weight_gradient(const Unit *unit, Product product, size_t offset) {
    Buf sum = buf_f32(gradient_at(unit, offset));
    pass_matmul(unit->pass, (MatmulOp){MATMUL_TN, product.outputs, product.inputs, unit->rows,
                                       .a = product.d_y, .b = product.x, .out = sum, .addend = sum,
                                       .a_stride = product.y_stride, .out_stride = product.inputs});
}

static void find_input_gradient(const Unit *unit, Product product, Buf weights, Buf d_x, bool add) {
    pass_matmul(unit->pass,
                (MatmulOp){MATMUL_NN, unit->rows, product.inputs, product.outputs, .a = product.d_y,
                           .b = weights, .out = d_x, .addend = add ? d_x : (Buf){0},
                           .a_stride = product.y_stride, .out_stride = product.inputs});
}

static void adapter_backward(const Unit *unit, const Layer *layer, Adapter adapter, Buf in,
                             Buf d_out, Buf d_in) {
    const Pass *pass = unit->pass;
    Buf low = pass->low; /* and then its gradient */
    Product up = {adapter.rows, adapter.rank, low, buf_at(d_out, adapter.first), layer->outputs};
    Product down = {adapter.rank, layer->inputs, adapter_input(unit, layer, adapter, in), low,
                    adapter.rank};
    go_down(unit, layer, adapter, down.x);
    add_weight_gradient(unit, up, adapter.up);
    find_input_gradient(unit, up, factor_at(unit, adapter.up), low, false);
    scale_low(unit, adapter);
    add_weight_gradient(unit, down, adapter.down);
    if (pass->adapter_dropout == 0) {
        find_input_gradient(unit, down, factor_at(unit, adapter.down), d_in, true);
        return;
    }
    find_input_gradient(unit, down, factor_at(unit, adapter.down), pass->dropped, false);
    op_dropout(pass_stream(pass), adapter_dropout(unit, layer, adapter, pass->dropped, d_in, d_in));
}

static Product slab_product(const Layer *layer, Slab slab, Buf in, Buf d_out) {
    return (Product){slab.rows, layer->inputs, in, buf_at(d_out, slab.first), layer->outputs};
}

void linear_input_gradient(const Unit *unit, const Layer *layer, Buf d_out, Buf d_in, bool add) {
    for (int i = 0; i < layer->slab_count; i++)
        find_input_gradient(unit, slab_product(layer, layer->slabs[i], (Buf){0}, d_out),
                            weights_at(unit, layer->slabs[i].weight), d_in, add || i > 0);
}

void linear_weight_gradients(const Unit *unit, const Layer *layer, Buf in, Buf d_out) {
    for (const Slab *slab = layer->slabs; slab < layer->slabs + layer->slab_count; slab++)
        if (!slab->weight.frozen)
            add_weight_gradient(unit, slab_product(layer, *slab, in, d_out), slab->weight.offset);
    if (layer->has_bias && !layer->bias.frozen)
        op_column_sum(pass_stream(unit->pass),
                      (ColumnSumOp){unit->rows, layer->outputs, d_out,
                                    gradient_at(unit, layer->bias.offset)});
}

void linear_backward(const Unit *unit, const Layer *layer, Buf in, Buf d_out, Buf d_in, bool add) {
    linear_weight_gradients(unit, layer, in, d_out);
    linear_input_gradient(unit, layer, d_out, d_in, add);
    for (int i = 0; i < layer->adapter_count; i++)
        adapter_backward(unit, layer, layer->adapters[i], in, d_out, d_in);
}

NormOp norm_op(const Unit *unit, Norm norm, Buf in, Buf out) {
    const ModelConfig *config = &unit->pass->model->config;
    return (NormOp){config->norm,
                    unit->rows,
                    norm.width,
                    config->epsilon,
                    .in = in,
                    .out = out,
                    .zero_centred = config->zero_centred_norms,
                    .gain = weights_at(unit, norm.gain),
                    .bias = norm.has_bias ? weights_at(unit, norm.bias) : (Buf){0}};
}

void norm_forward(const Unit *unit, Norm norm, Buf in, Buf out) {
    op_norm(pass_stream(unit->pass), norm_op(unit, norm, in, out));
}

NormBackwardOp norm_backward_op(const Unit *unit, Norm norm, NormOp forward, Buf d_out, Buf d_in) {
    bool trained = !norm.gain.frozen;
    return (NormBackwardOp){.forward = forward,
                            .d_out = d_out,
                            .d_in = d_in,
                            .d_gain = trained ? gradient_of(unit, norm.gain) : NULL,
                            .d_bias =
                                trained && norm.has_bias ? gradient_of(unit, norm.bias) : NULL,
                            .scratch = unit->pass->row_scratch};
}

void norm_backward(const Unit *unit, Norm norm, Buf in, Buf d_out, Buf d_in, bool add) {
    NormBackwardOp op =
        norm_backward_op(unit, norm, norm_op(unit, norm, in, (Buf){0}), d_out, d_in);
    op.add = add;
    op_norm_backward(pass_stream(unit->pass), op);
}

bool table_next(const Pass *pass, int segment, Access access, Piece *piece) {
    if (access == ACCESS_GRADIENTS && pass->model->segments[segment].frozen)
        return false;
    if (piece->fetched > 0)
        store_release(pass->store, piece->lease);
    if (piece->fetched == store_pieces(pass->store, segment))
        return false;
    piece->lease = store_fetch(pass->store, segment, piece->fetched++, access);
    size_t width = pass->model->segments[segment].row;
    piece->first = (int)(piece->lease.extent.first / width);
    piece->rows = (int)(piece->lease.extent.count / width);
    return true;
}
