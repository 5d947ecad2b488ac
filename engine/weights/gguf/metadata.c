/* The keys under an architecture's name. llama.cpp passes over those that it has no use for. */
#include "base/log.h"
#include "engine/weights/gguf/plan.h"

typedef int LayerValue(const BlockConfig *block);

static int mlp_width(const BlockConfig *block) {
    return block->mixture.experts ? block->mixture.expert.width : block->mlp.width;
}

/* A short convolution is known by having none. */
static int kv_heads(const BlockConfig *block) {
    return block->mixer == &short_convolution_mixer ? 0 : block->attention.heads.kv_heads;
}

static int slides(const BlockConfig *block) {
    return block->attention.window > 0;
}

static int is_recurrent(const BlockConfig *block) {
    return block->mixer == &delta_rule_mixer;
}

static void add_list(const GgufPlan *plan, const char *key, GgufKind kind, LayerValue *value) {
    const ModelConfig *config = &plan->model->config;
    gguf_add_list(plan->header, key, kind, config->layers);
    for (int layer = 0; layer < config->layers; layer++)
        gguf_append_number(plan->header, kind, value(&config->blocks[layer]));
}

/* One number if the layers agree. */
static void add_by_layer(const GgufPlan *plan, const char *key, LayerValue *value) {
    const ModelConfig *config = &plan->model->config;
    int layer = 1;
    while (layer < config->layers && value(&config->blocks[layer]) == value(config->blocks))
        layer++;
    if (layer == config->layers)
        gguf_add_integer(plan->header, key, value(config->blocks));
    else
        add_list(plan, key, GGUF_INT32, value);
}

/* Where llama.cpp has no window, it computes the model for texts that fit into one. */
static int context_length(const GgufPlan *plan) {
    const ModelConfig *config = &plan->model->config;
    int window = gguf_attention_block(config, true)->attention.window;
    if (plan_has(plan, HAS_WINDOWS) || window == 0 || window >= config->context)
        return config->context;
    log_note("llama.cpp's \"%s\" has no sliding window, so the file's context is %d tokens",
             plan->architecture->name, window);
    return window;
}

static void describe_attention(const GgufPlan *plan) {
    const ModelConfig *config = &plan->model->config;
    const AttentionConfig *full = &gguf_attention_block(config, false)->attention;
    const AttentionConfig *sliding = &gguf_attention_block(config, true)->attention;
    GgufHeader *header = plan->header;
    gguf_add_integer(header, ".attention.head_count", full->heads.queries);
    add_by_layer(plan, ".attention.head_count_kv", kv_heads);
    gguf_add_integer(header, ".attention.key_length", full->heads.width);
    gguf_add_integer(header, ".attention.value_length", full->heads.width);
    if (full->scoring.cap)
        gguf_add_float(header, ".attn_logit_softcapping", full->scoring.cap);
    if (!plan_has(plan, HAS_WINDOWS))
        return;
    gguf_add_integer(header, ".attention.sliding_window", sliding->window);
    add_list(plan, ".attention.sliding_window_pattern", GGUF_BOOL, slides);
    if (!plan_has(plan, HAS_HEADS_BY_WINDOW))
        return;
    int borrowers = 0;
    for (int layer = 0; layer < config->layers; layer++)
        borrowers += config->blocks[layer].attention.kv == KV_BORROWED;
    gguf_add_integer(header, ".attention.key_length_swa", sliding->heads.width);
    gguf_add_integer(header, ".attention.value_length_swa", sliding->heads.width);
    gguf_add_integer(header, ".attention.shared_kv_layers", borrowers);
    gguf_add_integer(header, ".embedding_length_per_layer_input", config->layer_input_width);
}

static void describe_recurrence(const GgufPlan *plan) {
    const ModelConfig *config = &plan->model->config;
    const BlockConfig *block = config->blocks;
    GgufHeader *header = plan->header;
    while (block < config->blocks + config->layers - 1 && block->mixer == &attention_mixer)
        block++;
    if (block->mixer == &short_convolution_mixer)
        gguf_add_integer(header, ".shortconv.l_cache", block->convolution.taps);
    if (block->mixer != &delta_rule_mixer)
        return;
    DeltaHeads heads = block->delta.heads;
    add_list(plan, ".attention.recurrent_layers", GGUF_BOOL, is_recurrent);
    gguf_add_integer(header, ".ssm.conv_kernel", block->delta.taps);
    gguf_add_integer(header, ".ssm.state_size", heads.key_width);
    gguf_add_integer(header, ".ssm.group_count", heads.keys);
    gguf_add_integer(header, ".ssm.time_step_rank", heads.values);
    gguf_add_integer(header, ".ssm.inner_size", heads.values * heads.value_width);
}

static void describe_mixture(GgufHeader *header, const BlockConfig *block) {
    gguf_add_integer(header, ".expert_count", block->mixture.experts);
    gguf_add_integer(header, ".expert_used_count", block->mixture.chosen);
    gguf_add_integer(header, ".expert_feed_forward_length", block->mixture.expert.width);
    if (block->mlp.width)
        gguf_add_integer(header, ".expert_shared_feed_forward_length", block->mlp.width);
}

static void describe_scales(GgufHeader *header, const ModelConfig *config) {
    gguf_add_float(header, ".attention.scale", config->blocks->attention.scoring.scale);
    gguf_add_float(header, ".embedding_scale", config->embedding_scale);
    gguf_add_float(header, ".residual_scale", config->residual_scale);
    gguf_add_float(header, ".logit_scale", 1 / config->logit_scale);
    /* To Granite, this says whether there are rotary positions. */
    gguf_add_bool(header, ".rope.scaling.finetuned", config->blocks->attention.rotary != NO_ROTARY);
}

void gguf_describe_model(GgufPlan *plan) {
    const ModelConfig *config = &plan->model->config;
    GgufHeader *header = plan->header;
    gguf_add_integer(header, ".vocab_size", config->vocabulary);
    gguf_add_integer(header, ".context_length", context_length(plan));
    gguf_add_integer(header, ".embedding_length", config->width);
    gguf_add_integer(header, ".block_count", config->layers);
    add_by_layer(plan, ".feed_forward_length", mlp_width);
    gguf_add_float(header,
                   config->norm == NORM_RMS ? ".attention.layer_norm_rms_epsilon"
                                            : ".attention.layer_norm_epsilon",
                   config->epsilon);
    describe_attention(plan);
    describe_recurrence(plan);
    if (config->blocks->mixture.experts)
        describe_mixture(header, config->blocks);
    if (plan_has(plan, HAS_SCALES))
        describe_scales(header, config);
    if (plan_has(plan, HAS_PARALLEL_BRANCHES))
        gguf_add_bool(header, ".use_parallel_residual", config->blocks->parallel);
    if (plan->architecture->activation == ACT_GEGLU) /* Gemma's, which has a cap unless told */
        gguf_add_float(header, ".final_logit_softcapping", config->logit_cap);
}
