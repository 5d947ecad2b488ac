/* Each of a model's tensors under llama.cpp's name and in its order. A module is known by its part
 * in the block's description, so nothing here knows a family. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/model/family.h"
#include "engine/weights/gguf/plan.h"

/* A failure sticks. */
typedef struct {
    GgufPlan *plan;
    bool *used;                         /* [model->tensor_count] */
    char own_scope[96], gguf_scope[16]; /* before the names on either side */
    Status status;
} Listing;

static Shape shape_of(const GgufTensor *entry) {
    const Tensor *tensor = entry->tensor;
    bool vector = kind_is_vector(tensor->kind);
    int rows = (vector ? tensor->columns : tensor->rows) / MAX(1, entry->parts);
    Shape shape = {0};
    if (tensor->stacking.experts)
        shape.sizes[shape.rank++] = tensor->stacking.experts;
    if (vector || rows > 1)
        shape.sizes[shape.rank++] = rows;
    if (!vector)
        shape.sizes[shape.rank++] = tensor->columns;
    return shape;
}

/* Adds the tensor `own` + `own_ending`, if the model has it, as `name` + `ending`. */
static void add(Listing *listing, const char *own, const char *own_ending, const char *name,
                const char *ending, GgufTensor entry) {
    const Model *model = listing->plan->model;
    char whole[2 * TENSOR_NAME_SIZE];
    snprintf(whole, sizeof whole, "%s%s%s", listing->own_scope, own ? own : "", own_ending);
    const Tensor *tensor = entry.tensor = own ? model_tensor(model, whole) : NULL;
    if (!tensor || listing->status != OK)
        return;
    snprintf(entry.name, sizeof entry.name, "%s%s%s", listing->gguf_scope, name, ending);
    entry.shape = shape_of(&entry);
    entry.exact |= tensor->kind != TENSOR_MATRIX || entry.shape.rank == 1;
    listing->status = plan_append(listing->plan, &entry);
    listing->used[tensor - model->tensors] = true;
    for (int expert = 1; expert < tensor->stacking.experts; expert++) {
        tensor = tensor_of_next_expert(tensor);
        listing->used[tensor - model->tensors] = true;
    }
}

static const GgufTensor plain;

static void add_weight(Listing *listing, const char *module, const char *name, GgufTensor entry) {
    add(listing, module, ".weight", name, ".weight", entry);
}

static void add_module(Listing *listing, const char *module, const char *name, GgufTensor entry,
                       bool with_bias) {
    add_weight(listing, module, name, entry);
    if (with_bias)
        add(listing, module, ".bias", name, ".bias", entry);
}

static void add_norm(Listing *listing, const char *module, const char *name) {
    bool zero_centred = listing->plan->model->config.zero_centred_norms;
    add_module(listing, module, name, (GgufTensor){.change = zero_centred ? PLUS_ONE : AS_STORED},
               true);
}

static void add_attention(Listing *listing, const BlockConfig *block) {
    const AttentionConfig *attention = &block->attention;
    const char *const *in = block->mixing.in;
    Heads heads = attention->heads;
    GgufTensor turned = {0}, fused = {0};
    if (plan_has(listing->plan, TURNS_NEIGHBOURS))
        turned.rows = (Reordering){2, heads.width / 2, .unit = 1};
    if (attention->interleaved)
        fused.rows = (Reordering){heads.queries, 3, .unit = heads.width};
    add_module(listing, in[0], in[1] ? "attn_q" : "attn_qkv", in[1] ? turned : fused, true);
    add_module(listing, in[1], "attn_k", turned, true);
    add_module(listing, in[2], "attn_v", plain, true);
    add_module(listing, block->mixing.out, "attn_output", plain,
               plan_has(listing->plan, HAS_OUTPUT_BIAS));
    add_norm(listing, attention->query_norm, "attn_q_norm");
    add_norm(listing, attention->key_norm, "attn_k_norm");
    add(listing, attention->sinks, "", "attn_sinks", ".weight", plain);
}

static void add_convolution(Listing *listing, const BlockConfig *block) {
    add_weight(listing, block->mixing.in[0], "shortconv.in_proj", plain);
    add(listing, block->convolution.filter, "", "shortconv.conv", ".weight", plain);
    add_weight(listing, block->mixing.out, "shortconv.out_proj", plain);
}

/* A key head serves a run of value heads here, and there one in every so many. */
static void add_delta_rule(Listing *listing, const BlockConfig *block) {
    const DeltaConfig *delta = &block->delta;
    DeltaHeads heads = delta->heads;
    Reordering by_head = {heads.keys, heads.values / heads.keys, .unit = 1};
    Reordering values = by_head, after_keys;
    values.unit = heads.value_width;
    after_keys = values;
    after_keys.skipped = 2 * heads.keys * heads.key_width;
    add_weight(listing, block->mixing.in[0], "attn_qkv", (GgufTensor){.rows = after_keys});
    add_weight(listing, block->mixing.in[1], "attn_gate", (GgufTensor){.rows = values});
    add_weight(listing, block->mixing.in[2], "ssm_beta", (GgufTensor){.rows = by_head});
    add_weight(listing, block->mixing.in[3], "ssm_alpha", (GgufTensor){.rows = by_head});
    add(listing, delta->filter, "", "ssm_conv1d", ".weight", (GgufTensor){.rows = after_keys});
    add(listing, delta->step_biases, "", "ssm_dt", ".bias", (GgufTensor){.rows = by_head});
    add(listing, delta->log_rates, "", "ssm_a", "",
        (GgufTensor){.rows = by_head, .change = MINUS_EXPONENTIAL});
    add_weight(listing, delta->norm, "ssm_norm", plain);
    add_weight(listing, block->mixing.out, "ssm_out", (GgufTensor){.columns = values});
}

/* `kind` ends each name. A lone `in` of a gated MLP holds the gates and the values. */
static void add_mlp(Listing *listing, const char *const in[2], const char *out, MlpConfig mlp,
                    const char *kind) {
    char gate[32], up[32], down[32];
    snprintf(gate, sizeof gate, "ffn_gate%s", kind);
    snprintf(up, sizeof up, "ffn_up%s", kind);
    snprintf(down, sizeof down, "ffn_down%s", kind);
    bool gated = mlp.activation == ACT_SWIGLU || mlp.activation == ACT_GEGLU;
    bool biased = plan_has(listing->plan, HAS_MLP_BIASES);
    if (in[1]) {
        add_module(listing, in[0], gate, plain, biased);
        add_module(listing, in[1], up, plain, biased);
    } else if (gated && !plan_has(listing->plan, FUSES_MLP)) {
        /* A clamped one has them in turn. */
        Reordering rows = mlp.alpha ? (Reordering){mlp.width, 2, .unit = 1} : plain.rows;
        add_module(listing, in[0], gate, (GgufTensor){.rows = rows, .part = 0, 2}, biased);
        add_module(listing, in[0], up, (GgufTensor){.rows = rows, .part = 1, 2}, biased);
    } else {
        add_module(listing, in[0], up, plain, biased);
    }
    add_module(listing, out, down, plain, biased);
}

static void add_mixture(Listing *listing, const MixtureConfig *mixture) {
    char in[64], out[64];
    snprintf(in, sizeof in, "%s.0", mixture->in);
    snprintf(out, sizeof out, "%s.0", mixture->out);
    add_module(listing, mixture->router, "ffn_gate_inp", (GgufTensor){.exact = true}, true);
    add_mlp(listing, (const char *[]){in, NULL}, out, mixture->expert, "_exps");
    add_weight(listing, mixture->shared_gate, "ffn_gate_inp_shexp", plain);
}

static void add_block(Listing *listing, const BlockConfig *block) {
    const char *feeding_norm = listing->plan->architecture->feeding_norm;
    add_norm(listing, block->mixing.norm, "attn_norm");
    if (block->mixer == &attention_mixer)
        add_attention(listing, block);
    else if (block->mixer == &short_convolution_mixer)
        add_convolution(listing, block);
    else
        add_delta_rule(listing, block);
    add_norm(listing, block->mixing.output_norm, "post_attention_norm");
    add_norm(listing, block->feeding.norm, feeding_norm ? feeding_norm : "ffn_norm");
    if (block->mixture.experts)
        add_mixture(listing, &block->mixture);
    if (block->mlp.width)
        add_mlp(listing, block->feeding.in, block->feeding.out, block->mlp,
                block->mixture.experts ? "_shexp" : "");
    add_norm(listing, block->feeding.output_norm, "post_ffw_norm");
    add_weight(listing, block->injecting.in[0], "inp_gate", plain);
    add_weight(listing, block->injecting.out, "proj", plain);
    add_norm(listing, block->injecting.output_norm, "post_norm");
    add(listing, block->scalar, "", "layer_output_scale", ".weight", plain);
}

static void add_outside_blocks(Listing *listing) {
    const ModelConfig *config = &listing->plan->model->config;
    const TensorNames *names = config->family->names;
    const char *final_norm = listing->plan->architecture->final_norm;
    if (!config->tied)
        add_weight(listing, names->head, "output", plain);
    snprintf(listing->own_scope, sizeof listing->own_scope, "%s", names->wrapper);
    if (config->tied && plan_has(listing->plan, NEEDS_HEAD))
        add_weight(listing, names->tokens, "output", plain);
    add_weight(listing, names->tokens, "token_embd", plain);
    add_weight(listing, names->positions, "position_embd", (GgufTensor){.exact = true});
    add_norm(listing, names->embedding_norm, "token_embd_norm");
    add_weight(listing, names->layer_tokens, "per_layer_token_embd", plain);
    add_weight(listing, names->layer_projection, "per_layer_model_proj", plain);
    add_norm(listing, names->layer_norm, "per_layer_proj_norm");
    add_norm(listing, names->final_norm, final_norm ? final_norm : "output_norm");
}

Status gguf_name_tensors(GgufPlan *plan) {
    const Model *model = plan->model;
    const TensorNames *names = model->config.family->names;
    Listing listing = {.plan = plan};
    TRY(ALLOC(listing.used, model->tensor_count));
    add_outside_blocks(&listing);
    for (int layer = 0; layer < model->config.layers; layer++) {
        snprintf(listing.own_scope, sizeof listing.own_scope, "%s%s.%d.", names->wrapper,
                 names->blocks, layer);
        snprintf(listing.gguf_scope, sizeof listing.gguf_scope, "blk.%d.", layer);
        add_block(&listing, &model->config.blocks[layer]);
    }
    for (int i = 0; i < model->tensor_count && listing.status == OK; i++)
        if (!listing.used[i])
            listing.status = gguf_refuse(plan->architecture, model->tensors[i].name);
    free(listing.used);
    return listing.status;
}
