/* A mixture of experts. A router chooses some MLPs for each token, and their results are summed
 * with its weights; one more, the shared expert, may serve every token.
 *
 * The router and the shared expert lie in the block's unit, and each expert is a unit of its own.
 * The host waits for the routing, and then fetches only the experts that have rows. Decoding on
 * resident weights does not wait: there the device finds each row's expert. */
#include "engine/model/parts/mlp.h"

typedef struct {
    Layer router, shared_gate;
    Mlp shared; /* of width 0 if there is none */
    Mlp expert; /* all are laid out alike */
    int first_segment;
} Weights;

/* A mixture within one call, with its arrays. */
typedef struct {
    Unit block;
    const MixtureConfig *config;
    const Weights *weights;
    Routing routing;
    Buf results;      /* of the experts, for all rows; the backward pass leaves gradients there */
    Buf gathered;     /* the input of the rows at hand */
    MlpArrays expert; /* `expanded` is for all rows, and the rest for those at hand */
    Buf low;          /* [rows at hand, rank], in decoding */
    MlpArrays shared;
    Buf ungated;  /* the shared expert's results, if it has a gate */
    float *gates; /* [tokens] */
    float *d_row_weights, *d_gates;
    Buf d_logits;
    Buf in, d_out;
} Mixture;

static void lay_out(Layout *layout, const BlockConfig *block, void *own) {
    const MixtureConfig *config = &block->mixture;
    Weights *weights = own;
    int width = layout->model->config.width;
    Linear router = linear_single(config->router, config->experts, width, config->has_biases);
    router.bare = true;
    layout_linear(layout, &weights->router, router);
    if (block->mlp.width)
        mlp_lay_out(layout, &weights->shared, block->mlp, &block->feeding);
    layout_linear(layout, &weights->shared_gate,
                  linear_single(config->shared_gate, 1, width, false));
}

static void lay_out_experts(Layout *layout, const BlockConfig *block, void *own) {
    const MixtureConfig *config = &block->mixture;
    Weights *weights = own;
    BranchConfig modules = {.in = {config->in},
                            .out = config->out,
                            .in_bias = config->has_biases,
                            .out_bias = config->has_biases};
    assert(!block->feeding.output_norm && !block->feeding.sum_norm); /* see expert_backward() */
    weights->first_segment = layout->model->segment_count;
    for (int expert = 0; expert < config->experts; expert++) {
        layout_open_expert(layout, (Stacking){expert, config->experts}, config->transposed);
        while (layout_next_stage(layout))
            mlp_lay_out(layout, &weights->expert, config->expert, &modules);
    }
}

static int expert_segment(const Weights *weights, int expert) {
    return weights->first_segment + 2 * expert;
}

static Routing carve_routing(Site *site) {
    const MixtureConfig *config = &site->config->mixture;
    size_t tokens = site->unit.pass->batch.size.tokens, rows = tokens * config->chosen;
    Routing routing = {site->unit.rows, config->experts, config->chosen,
                       .renormalise = config->renormalise};
    TAKE(&site->tape, routing.probabilities, tokens * config->experts);
    TAKE(&site->tape, routing.choices, rows);
    TAKE(&site->tape, routing.places, rows);
    TAKE(&site->tape, routing.starts, config->experts + 1);
    TAKE(&site->tape, routing.row_tokens, rows);
    TAKE(&site->tape, routing.row_experts, rows);
    TAKE(&site->tape, routing.row_weights, rows);
    return routing;
}

static Mixture carve_mixture(Site *site) {
    const Pass *pass = site->unit.pass;
    const Weights *weights = site->weights;
    const Mlp *expert = &weights->expert;
    Mixture m = {site->unit, &site->config->mixture, weights, .routing = carve_routing(site)};
    size_t width = pass->model->config.width, tokens = pass->batch.size.tokens;
    size_t rows = tokens * m.config->chosen, at_hand = pass->kind == PASS_DECODE ? rows : tokens;
    m.results = pass_take_rows(pass, &site->tape, rows, width);
    m.expert.expanded = pass_take_rows(pass, &site->tape, rows, expert->in.outputs);
    m.gathered = pass_take_rows(pass, &site->scratch, at_hand, width);
    m.expert.activated = pass_take_rows(pass, &site->scratch, at_hand, expert->config.width);
    if (pass->kind == PASS_DECODE)
        m.low = pass_take_rows(pass, &site->scratch, at_hand, pass->model->largest_rank);
    if (weights->shared.config.width)
        m.shared = mlp_carve(site, &weights->shared);
    if (m.config->shared_gate) {
        m.ungated = site_rows(site, &site->tape, width);
        TAKE(&site->tape, m.gates, tokens);
    }
    if (site_trains(site)) {
        m.expert.d_expanded = site_rows(site, &site->scratch, expert->in.outputs);
        m.expert.d_activated = site_rows(site, &site->scratch, expert->config.width);
        m.d_logits = site_rows(site, &site->scratch, m.config->experts);
        TAKE(&site->scratch, m.d_row_weights, rows);
        TAKE(&site->scratch, m.d_gates, tokens);
    }
    return m;
}

static void carve(Site *site) {
    carve_mixture(site);
}

static int model_width(const Mixture *m) {
    return m->weights->router.inputs;
}

/* Sharded weights travel whatever the routing is, since another rank may have chosen them. */
static void prefetch(const Pass *pass, int layer, Access access) {
    const Model *model = pass->model;
    bool skipped = pass->kind == PASS_PREFILL && layer == model->config.layers - 1;
    if (skipped || !store_shards(pass->store, VIEW_WEIGHTS))
        return;
    for (int expert = 0; expert < model->config.blocks[layer].mixture.experts; expert++)
        unit_prefetch(pass, expert_segment(model->blocks[layer].feed_forward, expert), access);
}

/* `expert` has the number of its rows, and `first` is the first of them. */
typedef void Visit(const Mixture *m, const Unit *expert, size_t first);

/* An expert without rows is left where it is, but for the views that the ranks hold in shards. */
static void visit_experts(const Mixture *m, Access access, Visit *visit) {
    const Pass *pass = m->block.pass;
    Store *store = pass->store;
    const int32_t *starts = store_await_routing(store, &m->routing);
    bool gathers = store_shards(store, VIEW_WEIGHTS);
    bool reduces = access == ACCESS_BOTH && store_shards(store, VIEW_GRADIENTS);
    for (int e = 0; e < m->config->experts && !gathers; e++)
        if (starts[e + 1] > starts[e])
            unit_prefetch(pass, expert_segment(m->weights, e), access);
        else if (reduces)
            store_prefetch(store, expert_segment(m->weights, e), ACCESS_GRADIENTS);

    for (int e = 0; e < m->config->experts; e++) {
        int segment = expert_segment(m->weights, e), rows = starts[e + 1] - starts[e];
        if (rows > 0 || gathers) {
            Unit expert = unit_fetch(pass, segment, access, rows);
            if (rows > 0)
                visit(m, &expert, starts[e]);
            unit_release(&expert);
        } else if (reduces) {
            store_release(store, store_fetch(store, segment, 0, ACCESS_GRADIENTS));
        }
    }
}

static void gather_rows(const Mixture *m, size_t first, int rows) {
    op_gather(pass_stream(m->block.pass),
              (LookupOp){rows, model_width(m), .table_rows = m->routing.tokens,
                         .ids = m->routing.row_tokens + first, .table = m->in,
                         .rows = m->gathered});
}

static MlpArrays arrays_from(const Mixture *m, size_t first) {
    MlpArrays arrays = m->expert;
    arrays.expanded = buf_at(arrays.expanded, first * m->weights->expert.in.outputs);
    return arrays;
}

static Buf results_from(const Mixture *m, size_t first) {
    return buf_at(m->results, first * model_width(m));
}

static void expert_forward(const Mixture *m, const Unit *expert, size_t first) {
    gather_rows(m, first, expert->rows);
    mlp_forward(expert, &m->weights->expert, arrays_from(m, first), m->gathered, (Buf){0},
                results_from(m, first));
}

/* An expert's forward pass is redone here and not with its block's, to fetch it only once. */
static void expert_backward(const Mixture *m, const Unit *expert, size_t first) {
    Buf rows = results_from(m, first);
    if (pass_recomputes(expert->pass, m->block.layer))
        expert_forward(m, expert, first);
    else
        gather_rows(m, first, expert->rows);
    op_combine_backward(pass_stream(expert->pass),
                        (CombineBackwardOp){expert->rows, model_width(m),
                                            m->routing.row_tokens + first,
                                            m->routing.row_weights + first, .d_out = m->d_out,
                                            .rows = rows, .d_weights = m->d_row_weights + first});
    mlp_backward(expert, &m->weights->expert, arrays_from(m, first), m->gathered, rows, rows,
                 false);
}

/* Rows to decode, with the weights of their experts. */
typedef struct {
    Unit unit;         /* expert 0's, or with strides of 0 that of the one expert at hand */
    size_t strides[2]; /* by ParamOffset.frozen */
    size_t first;
} Run;

/* As linear_forward(), for a layer that is one module. */
static void linear_by_row(const Mixture *m, const Run *run, const Layer *layer, Buf in, Buf out) {
    const Unit *unit = &run->unit;
    Stream *stream = pass_stream(unit->pass);
    const int32_t *experts = m->routing.row_experts + run->first;
    ParamOffset matrix = layer->slabs->weight;
    size_t stride = run->strides[matrix.frozen];
    stride *= matrix.blocks ? type_size(unit->weights[matrix.frozen].type) : 1;
    op_expert_product(stream,
                      (ExpertProductOp){unit->rows, layer->outputs, layer->inputs, experts, in,
                                        weights_at(unit, matrix),
                                        layer->has_bias ? weights_at(unit, layer->bias) : (Buf){0},
                                        stride, run->strides[layer->bias.frozen], out,
                                        .out_stride = layer->outputs});
    if (layer->adapter_count == 0)
        return;
    int rank = layer->adapters->rank;
    op_expert_product(stream, (ExpertProductOp){unit->rows, rank, layer->inputs, experts, in,
                                                buf_at(unit->weights[0], layer->adapters->down),
                                                .b_stride = run->strides[0], .out = m->low, rank});
    op_blend(stream,
             (BlendOp){(size_t)unit->rows * rank, m->low, m->low, .take = layer->adapters->scale});
    op_expert_product(stream, (ExpertProductOp){unit->rows, layer->outputs, rank, experts, m->low,
                                                buf_at(unit->weights[0], layer->adapters->up),
                                                .b_stride = run->strides[0], .out = out,
                                                layer->outputs, .add = true});
}

static void decode_run(const Mixture *m, const Run *run) {
    const Mlp *mlp = &m->weights->expert;
    MlpArrays arrays = arrays_from(m, run->first);
    gather_rows(m, run->first, run->unit.rows);
    linear_by_row(m, run, &mlp->in, m->gathered, arrays.expanded);
    mlp_activate(&run->unit, mlp, arrays);
    linear_by_row(m, run, &mlp->out, arrays.activated, results_from(m, run->first));
}

static void expert_decode(const Mixture *m, const Unit *expert, size_t first) {
    decode_run(m, &(Run){*expert, .first = first});
}

static void decode_experts(const Mixture *m) {
    const Pass *pass = m->block.pass;
    Run all = {.unit = {pass, .rows = m->routing.tokens * m->config->chosen}};
    int second = expert_segment(m->weights, MIN(1, m->config->experts - 1));
    for (int frozen = 0; frozen < 2; frozen++) {
        Buf own = store_resident_weights(pass->store, m->weights->first_segment + frozen);
        Buf next = store_resident_weights(pass->store, second + frozen);
        all.unit.weights[frozen] = own;
        all.strides[frozen] = ((uintptr_t)next.data - (uintptr_t)own.data) / type_size(own.type);
    }
    if (all.unit.weights[0].data || all.unit.weights[1].data)
        decode_run(m, &all);
    else
        visit_experts(m, ACCESS_WEIGHTS, expert_decode);
}

/* The logits are fp32 whatever the model's type, since their rounding decides close choices. */
static void route(const Mixture *m, Balance balance) {
    Stream *stream = pass_stream(m->block.pass);
    Layer router = m->weights->router;
    Buf bias = router.has_bias ? weights_at(&m->block, router.bias) : (Buf){0};
    Buf probabilities = buf_f32(m->routing.probabilities);
    router.has_bias = false;
    linear_forward(&m->block, &router, m->in, (Buf){0}, probabilities);
    op_route(stream, (RouteOp){m->routing, bias, balance.loads});
    if (balance.shares)
        op_column_sum(stream, (ColumnSumOp){m->routing.tokens, m->routing.experts, probabilities,
                                            balance.shares});
}

static void shared_forward(const Mixture *m, Buf addend, Buf out) {
    if (!m->config->shared_gate) {
        mlp_forward(&m->block, &m->weights->shared, m->shared, m->in, addend, out);
        return;
    }
    mlp_forward(&m->block, &m->weights->shared, m->shared, m->in, (Buf){0}, m->ungated);
    linear_forward(&m->block, &m->weights->shared_gate, m->in, (Buf){0}, buf_f32(m->gates));
    if (out.data)
        op_combine(pass_stream(m->block.pass),
                   (CombineOp){m->routing.tokens, 1, model_width(m), .weights = m->gates,
                               .gated = true, m->ungated, addend, out});
}

static void shared_backward(const Mixture *m, Buf d_in) {
    Buf d_results = m->config->shared_gate ? m->ungated : m->d_out;
    if (m->config->shared_gate) {
        op_combine_backward(pass_stream(m->block.pass),
                            (CombineBackwardOp){m->routing.tokens, model_width(m),
                                                .weights = m->gates, .gated = true, m->d_out,
                                                m->ungated, m->d_gates});
        linear_backward(&m->block, &m->weights->shared_gate, m->in, buf_f32(m->d_gates), d_in,
                        true);
    }
    mlp_backward(&m->block, &m->weights->shared, m->shared, m->in, d_results, d_in, true);
}

static void combine(const Mixture *m, const float *weights, Buf addend, Buf out) {
    op_combine(pass_stream(m->block.pass),
               (CombineOp){m->routing.tokens, m->routing.chosen, model_width(m), m->routing.places,
                           weights, .rows = m->results, addend, out});
}

static void forward(Site site, Buf in, Buf addend, Buf out) {
    const Pass *pass = site.unit.pass;
    Mixture m = carve_mixture(&site);
    bool shares = m.weights->shared.config.width > 0;
    m.in = in;
    route(&m, out.data ? pass->balance : (Balance){0});
    if (shares)
        shared_forward(&m, addend, out);
    if (!out.data)
        return;
    if (pass->kind == PASS_DECODE)
        decode_experts(&m);
    else
        visit_experts(&m, ACCESS_WEIGHTS, expert_forward);
    combine(&m, m.routing.row_weights, shares ? out : addend, out);
}

static void backward(Site site, Buf in, Buf d_out, Buf d_in, bool add) {
    const Pass *pass = site.unit.pass;
    Mixture m = carve_mixture(&site);
    m.in = in;
    m.d_out = d_out;
    visit_experts(&m, ACCESS_BOTH, expert_backward);
    combine(&m, NULL, add ? d_in : (Buf){0}, d_in);
    op_route_backward(pass_stream(pass),
                      (RouteBackwardOp){m.routing, m.d_row_weights, pass->balance.slope,
                                        pass->balance.loads, m.d_logits});
    linear_backward(&m.block, &m.weights->router, in, m.d_logits, d_in, true);
    if (m.weights->shared.config.width)
        shared_backward(&m, d_in);
}

const FeedForward mixture_feed_forward = {
    {sizeof(Weights), lay_out, carve}, forward, backward, lay_out_experts, prefetch};
