/* Softmax attention, over all earlier tokens or a window of them. One layer makes the queries, keys
 * and values; they may go through norms, and the first two be turned by their positions. It may
 * also make a gate for each element of the result. */
#include "engine/model/parts/kv_sharing.h"

/* The parts of a row of qkv. */
enum { QUERIES, KEYS, VALUES };

typedef struct {
    Layer in; /* any gates, then the queries, the keys and the values */
    Norm query_norm, key_norm;
    ParamOffset sinks;
} Weights;

typedef struct {
    Buf projected; /* what becomes `qkv`; the same array, unless there are norms */
    Buf qkv;
    float *normalizers;
    Buf gates, ungated; /* if it is gated */
    Buf d_projected, d_qkv, d_gates;
    float *row_scratch;
    void *workspace; /* NULL unless the device wants one */
} Arrays;

static int mixed_width(const BlockConfig *config) {
    return config->attention.heads.queries * config->attention.heads.width;
}

static int gate_width(const BlockConfig *config) {
    return config->attention.gated ? mixed_width(config) : 0;
}

static bool borrows(const BlockConfig *config) {
    return config->attention.kv == KV_BORROWED;
}

static CacheNeeds cache_needs(const BlockConfig *config) {
    Heads heads = config->attention.heads;
    return (CacheNeeds){.per_slot = borrows(config) ? 0 : (size_t)2 * heads.kv_heads * heads.width};
}

static void lay_out(Layout *layout, const BlockConfig *config, void *own) {
    const AttentionConfig *attention = &config->attention;
    Weights *weights = own;
    Heads heads = attention->heads;
    int queries = mixed_width(config), keys = heads.kv_heads * heads.width;
    Linear in =
        linear_fused(config->mixing.in, (int[MOST_FUSED]){gate_width(config) + queries, keys, keys},
                     layout->model->config.width, config->mixing.in_bias);
    if (borrows(config) || attention->keys_as_values)
        in.modules[borrows(config) ? KEYS : VALUES] = NULL;
    if (attention->interleaved)
        in.interleaving = (Interleaving){heads.queries, .parts = 3};
    if (attention->gated)
        in.interleaving = (Interleaving){heads.queries, .parts = 2, .reversed = true};
    layout_linear(layout, &weights->in, in);
    layout_norm(layout, &weights->query_norm, attention->query_norm,
                attention->norms_span_heads ? queries : heads.width);
    layout_norm(layout, &weights->key_norm, borrows(config) ? NULL : attention->key_norm,
                attention->norms_span_heads ? keys : heads.width);
    if (attention->sinks)
        layout_array(layout, &weights->sinks, attention->sinks, TENSOR_VECTOR, 1, heads.queries);
}

static bool has_norms(const Site *site) {
    return site->config->attention.query_norm != NULL;
}

static Arrays carve_arrays(Site *site) {
    const Pass *pass = site->unit.pass;
    Heads heads = site->config->attention.heads;
    int tokens = pass->batch.size.tokens, width = heads_qkv_width(heads);
    Arrays arrays = {.qkv = site_rows(site, &site->tape, width)};
    arrays.projected = has_norms(site) ? site_rows(site, &site->tape, width) : arrays.qkv;
    TAKE(&site->tape, arrays.normalizers, (size_t)tokens * heads.queries);
    arrays.gates = site_rows(site, &site->tape, gate_width(site->config));
    arrays.ungated = site_rows(site, &site->tape, gate_width(site->config));
    if (!site_trains(site))
        return arrays;
    arrays.d_gates = site_rows(site, &site->scratch, gate_width(site->config));
    arrays.d_qkv = site_rows(site, &site->scratch, width);
    arrays.d_projected = has_norms(site) ? site_rows(site, &site->scratch, width) : arrays.d_qkv;
    TAKE(&site->scratch, arrays.row_scratch, (size_t)2 * tokens * heads.queries);
    if (pass->runtime->device->wants_attention_workspace && pass->type != TYPE_F32 &&
        pass->dropout[DROP_ATTENTION] == 0)
        arrays.workspace = arena_take(&site->scratch, attention_workspace_bytes(heads, tokens), 1);
    return arrays;
}

static void carve(Site *site) {
    carve_arrays(site);
}

static Layer qkv_layer(const Site *site) {
    const Layer *in = &((const Weights *)site->weights)->in;
    int gates = gate_width(site->config);
    return layer_padded(layer_rows(in, gates, in->outputs - gates),
                        heads_qkv_width(site->config->attention.heads));
}

static Layer gate_layer(const Site *site) {
    return layer_rows(&((const Weights *)site->weights)->in, 0, gate_width(site->config));
}

static size_t first_column(Heads heads, int part) {
    return part == QUERIES ? 0
                           : (size_t)(heads.queries + (part - KEYS) * heads.kv_heads) * heads.width;
}

/* The norm of one part. */
typedef struct {
    Norm layer;
    size_t column; /* of its first head */
    NormOp op;
} HeadNorm;

static HeadNorm head_norm(const Site *site, int part, Buf in) {
    const Weights *weights = site->weights;
    Heads heads = site->config->attention.heads;
    HeadNorm norm = {part == QUERIES ? weights->query_norm : weights->key_norm,
                     .column = first_column(heads, part)};
    norm.op = norm_op(&site->unit, norm.layer, buf_at(in, norm.column), (Buf){0});
    norm.op.run =
        (part == QUERIES ? heads.queries : heads.kv_heads) * heads.width / norm.layer.width;
    norm.op.run_stride = heads_qkv_width(heads);
    norm.op.rows *= norm.op.run;
    if (part == VALUES)
        norm.op.gain = (Buf){0};
    return norm;
}

static int last_normed_part(const Site *site) {
    return borrows(site->config) ? QUERIES : site->config->attention.norms_values ? VALUES : KEYS;
}

/* Of one part, from one array to another or the same. */
static void copy_kv(const Site *site, Buf from, int from_part, Buf to, int to_part, bool add) {
    Heads heads = site->config->attention.heads;
    int stride = heads_qkv_width(heads);
    op_copy_heads(
        pass_stream(site->unit.pass),
        (CopyHeadsOp){
            site->unit.rows, 1, heads.kv_heads * heads.width,
            .from = {buf_at(from, first_column(heads, from_part)), .token_stride = stride},
            .to = {buf_at(to, first_column(heads, to_part)), .token_stride = stride}, add});
}

static void norms_forward(const Site *site, const Arrays *arrays) {
    int last = last_normed_part(site);
    if (last == KEYS)
        copy_kv(site, arrays->projected, VALUES, arrays->qkv, VALUES, false);
    for (int part = QUERIES; part <= last; part++) {
        HeadNorm norm = head_norm(site, part, arrays->projected);
        norm.op.out = buf_at(arrays->qkv, norm.column);
        op_norm(pass_stream(site->unit.pass), norm.op);
    }
}

static void norms_backward(const Site *site, const Arrays *arrays) {
    int last = last_normed_part(site);
    if (last == KEYS)
        copy_kv(site, arrays->d_qkv, VALUES, arrays->d_projected, VALUES, false);
    for (int part = QUERIES; part <= last; part++) {
        HeadNorm norm = head_norm(site, part, arrays->projected);
        NormBackwardOp op =
            norm_backward_op(&site->unit, norm.layer, norm.op, buf_at(arrays->d_qkv, norm.column),
                             buf_at(arrays->d_projected, norm.column));
        op.scratch = arrays->row_scratch;
        if (part == VALUES)
            op.d_gain = NULL;
        op_norm_backward(pass_stream(site->unit.pass), op);
    }
}

static bool copies_keys(const Site *site) {
    return site->config->attention.keys_as_values && !borrows(site->config);
}

static void rotate(const Site *site, Buf qkv, bool backward) {
    const Pass *pass = site->unit.pass;
    const AttentionConfig *config = &site->config->attention;
    if (config->rotary != NO_ROTARY)
        op_rotate(pass_stream(pass),
                  (RotateOp){site->unit.rows, pass->model->config.rotaries[config->rotary].width,
                             config->heads, pass->angles[config->rotary], backward, qkv});
}

static AttentionScoring scoring_of(const Site *site) {
    const Weights *weights = site->weights;
    AttentionScoring scoring = site->config->attention.scoring;
    if (site->config->attention.sinks)
        scoring.sinks = weights_at(&site->unit, weights->sinks);
    return scoring;
}

static AttentionOp attention_op(const Site *site, const Arrays *arrays, Buf mixed) {
    const Pass *pass = site->unit.pass;
    const AttentionConfig *config = &site->config->attention;
    return (AttentionOp){.heads = config->heads,
                         .window = config->window,
                         .tokens = pass->batch.size.tokens,
                         .span_count = pass->batch.size.spans,
                         .spans = pass->batch.spans,
                         .summary = pass->batch.summary,
                         .dropout = pass_dropout(pass, DROP_ATTENTION, site->unit.layer),
                         .qkv = arrays->qkv,
                         .out = mixed,
                         .normalizers = arrays->normalizers,
                         .scoring = scoring_of(site)};
}

static AttentionDecodeOp decode_op(const Site *site, const Arrays *arrays, Buf mixed) {
    const Pass *pass = site->unit.pass;
    const AttentionConfig *config = &site->config->attention;
    return (AttentionDecodeOp){.count = site->unit.rows,
                               .heads = config->heads,
                               .window = config->window,
                               .lanes = pass->lanes,
                               .cache = pass_kv_cache(pass, kv_owner(site)),
                               .qkv = arrays->qkv,
                               .out = mixed,
                               .longest = pass->batch.summary.longest,
                               .scoring = scoring_of(site)};
}

static GateOp gate_op(const Site *site, const Arrays *arrays, Buf mixed) {
    Heads heads = site->config->attention.heads;
    return (GateOp){
        site->unit.rows,       heads.queries,
        heads.width,           .gates = {arrays->gates, mixed_width(site->config), heads.width},
        .in = arrays->ungated, .out = mixed};
}

static void forward(Site site, Buf in, Buf mixed) {
    const Pass *pass = site.unit.pass;
    bool gated = site.config->attention.gated;
    Layer qkv = qkv_layer(&site);
    Stream *stream = pass_stream(pass);
    Arrays arrays = carve_arrays(&site);
    linear_forward(&site.unit, &qkv, in, (Buf){0}, arrays.projected);
    if (copies_keys(&site))
        copy_kv(&site, arrays.projected, KEYS, arrays.projected, VALUES, false);
    if (has_norms(&site))
        norms_forward(&site, &arrays);
    rotate(&site, arrays.qkv, false);
    kv_share(&site, arrays.qkv);
    if (pass_generates(pass) && !borrows(site.config))
        op_cache_store(stream, (CacheStoreOp){site.unit.rows, site.config->attention.heads,
                                              arrays.qkv, pass_kv_cache(pass, site.unit.layer),
                                              pass->slots, pass->lanes});
    if (!mixed.data)
        return;
    Buf attended = gated ? arrays.ungated : mixed;
    if (pass->lanes)
        op_attention_decode(stream, decode_op(&site, &arrays, attended));
    else
        op_attention(stream, attention_op(&site, &arrays, attended));
    if (gated) {
        Layer gate = gate_layer(&site);
        linear_forward(&site.unit, &gate, in, (Buf){0}, arrays.gates);
        op_gate(stream, gate_op(&site, &arrays, mixed));
    }
}

static void backward(Site site, Buf in, Buf mixed, Buf d_mixed, Buf d_in, bool add) {
    Stream *stream = pass_stream(site.unit.pass);
    bool gated = site.config->attention.gated;
    Layer qkv = qkv_layer(&site);
    Arrays arrays = carve_arrays(&site);
    const Weights *weights = site.weights;
    float *d_sinks = site.config->attention.sinks ? gradient_of(&site.unit, weights->sinks) : NULL;
    if (gated) {
        Layer gate = gate_layer(&site);
        op_gate_backward(stream, (GateBackwardOp){gate_op(&site, &arrays, mixed), d_mixed, d_mixed,
                                                  arrays.d_gates});
        linear_backward(&site.unit, &gate, in, arrays.d_gates, d_in, add);
    }
    op_attention_backward(
        stream, (AttentionBackwardOp){attention_op(&site, &arrays, gated ? arrays.ungated : mixed),
                                      d_mixed, arrays.d_qkv, arrays.row_scratch,
                                      .workspace = arrays.workspace, .d_sinks = d_sinks});
    kv_share_backward(&site, arrays.d_qkv);
    rotate(&site, arrays.d_qkv, true);
    if (has_norms(&site))
        norms_backward(&site, &arrays);
    if (copies_keys(&site))
        copy_kv(&site, arrays.d_projected, VALUES, arrays.d_projected, KEYS, true);
    linear_backward(&site.unit, &qkv, in, arrays.d_projected, d_in, add || gated);
}

const Mixer attention_mixer = {
    {sizeof(Weights), lay_out, carve}, mixed_width, cache_needs, forward, backward};
