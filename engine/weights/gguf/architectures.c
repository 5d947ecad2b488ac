#include "engine/weights/gguf/architectures.h"

#include <math.h>
#include <string.h>

#include "engine/model/family.h"

#define LIKE_LLAMA (TURNS_NEIGHBOURS | HAS_ANY_HEAD_WIDTH | HAS_OUTPUT_BIAS | HAS_MLP_BIASES)
#define ANY_ROPE (HAS_ROPE_FACTORS | HAS_LONG_ROPE)
#define BIASED (HAS_OUTPUT_BIAS | NEEDS_OUTPUT_BIAS | HAS_MLP_BIASES)
#define LIKE_GEMMA (HAS_WINDOWS | HAS_ANY_HEAD_WIDTH)
#define AFTER_ATTENTION "post_attention_norm"

/* clang-format off */
static const GgufArchitecture architectures[] = {
    {{"bloom"}, "bloom", BIASED, .activation = ACT_GELU_TANH},
    {{"gemma2"}, "gemma2", LIKE_GEMMA | NEEDS_TIED_HEAD | NEEDS_CAPS, ACT_GEGLU, .layers_of_27b = 46},
    {{"gemma3", "gemma3_text"}, "gemma3", LIKE_GEMMA, ACT_GEGLU, .layers_of_27b = 62},
    {{"gemma4", "gemma4_text"}, "gemma4",
     LIKE_GEMMA | HAS_ROPE_FACTORS | HAS_HEADS_BY_WINDOW | UNSCALED_SCORES, .activation = ACT_GEGLU},
    {{"gpt2"}, "gpt2", BIASED, .activation = ACT_GELU_TANH},
    {{"gpt_neox"}, "gptneox", BIASED | HAS_PARALLEL_BRANCHES | NEEDS_HEAD, .activation = ACT_GELU_TANH},
    {{"gpt_oss"}, "gpt-oss", BIASED | HAS_WINDOWS | HAS_ANY_HEAD_WIDTH | NEEDS_HEAD | NEEDS_EXPERTS,
     ACT_SWIGLU, .feeding_norm = AFTER_ATTENTION},
    {{"granite", "granitemoehybrid"}, "granite", LIKE_LLAMA | ANY_ROPE | HAS_SCALES, .activation = ACT_SWIGLU},
    {{"granitemoe"}, "granitemoe", LIKE_LLAMA | ANY_ROPE | HAS_SCALES, .activation = ACT_SWIGLU},
    {{"lfm2"}, "lfm2", 0, ACT_SWIGLU, .final_norm = "token_embd_norm"},
    {{"llama", "mistral", "mixtral"}, "llama", LIKE_LLAMA | ANY_ROPE, .activation = ACT_SWIGLU},
    {{"olmo2", "olmo3"}, "olmo2", HAS_WINDOWS | NEEDS_HEAD | NEEDS_ONE_THETA, .activation = ACT_SWIGLU},
    {{"olmoe"}, "olmoe", NEEDS_HEAD | NEEDS_EXPERTS | NEEDS_UNGROUPED_HEADS | RAW_ROUTING,
     .activation = ACT_SWIGLU},
    {{"phi3"}, "phi3", HAS_LONG_ROPE | FUSES_MLP, .activation = ACT_SWIGLU},
    {{"qwen2"}, "qwen2", 0, .activation = ACT_SWIGLU},
    {{"qwen3"}, "qwen3", HAS_ANY_HEAD_WIDTH, .activation = ACT_SWIGLU},
    {{"qwen3_moe"}, "qwen3moe", HAS_ANY_HEAD_WIDTH | NEEDS_EXPERTS, .activation = ACT_SWIGLU},
    {{"qwen3_5", "qwen3_5_text"}, "qwen35", HAS_ANY_HEAD_WIDTH, ACT_SWIGLU, .feeding_norm = AFTER_ATTENTION},
    {{"qwen3_5_moe", "qwen3_5_moe_text"}, "qwen35moe", HAS_ANY_HEAD_WIDTH | NEEDS_EXPERTS, ACT_SWIGLU,
     .feeding_norm = AFTER_ATTENTION},
    {{"smollm3"}, "smollm3", TURNS_NEIGHBOURS | HAS_ANY_HEAD_WIDTH, ACT_SWIGLU, .unturned_period = 4},
};
/* clang-format on */

Status gguf_refuse(const GgufArchitecture *architecture, const char *what) {
    return FAIL(ERR_INPUT,
                "llama.cpp's \"%s\" cannot compute a model with %s; export it as a folder instead",
                architecture->name, what);
}

const BlockConfig *gguf_attention_block(const ModelConfig *config, bool windowed) {
    const BlockConfig *other = NULL;
    for (const BlockConfig *b = config->blocks; b < config->blocks + config->layers; b++) {
        if (b->mixer == &attention_mixer && (b->attention.window > 0) == windowed)
            return b;
        other = !other && b->mixer == &attention_mixer ? b : other;
    }
    return other ? other : config->blocks;
}

static bool is_near(double a, double b) {
    return fabs(a - b) <= 1e-6 * fabs(b);
}

static double score_scale(const GgufArchitecture *architecture, const ModelConfig *config,
                          Heads heads) {
    int width =
        config->layers == architecture->layers_of_27b ? config->width / heads.queries : heads.width;
    return architecture->traits & UNSCALED_SCORES ? 1 : 1 / sqrt(width);
}

/* Each of these gives what is in the way, or NULL. */

static const char *check_attention(const GgufArchitecture *architecture, const ModelConfig *config,
                                   int layer) {
    const BlockConfig *block = &config->blocks[layer];
    const AttentionConfig *attention = &block->attention;
    Heads heads = attention->heads;
    unsigned traits = architecture->traits;
    int period = architecture->unturned_period;
    if (!(traits & HAS_ANY_HEAD_WIDTH) && heads.queries * heads.width != config->width)
        return "this \"head_dim\"";
    if (traits & NEEDS_UNGROUPED_HEADS && heads.kv_heads != heads.queries)
        return "this \"num_key_value_heads\"";
    if (!(traits & HAS_SCALES) && attention->scoring.scale &&
        !is_near(attention->scoring.scale, score_scale(architecture, config, heads)))
        return "this \"query_pre_attn_scalar\"";
    if (traits & NEEDS_CAPS && !(attention->scoring.cap && config->logit_cap))
        return "no \"attn_logit_softcapping\" or no \"final_logit_softcapping\"";
    if (traits & NEEDS_OUTPUT_BIAS && !block->mixing.out_bias)
        return "no \"attention_bias\"";
    if (period && (attention->rotary == NO_ROTARY) != ((layer + 1) % period == 0))
        return "these \"no_rope_layers\"";
    return NULL;
}

static const char *check_delta_rule(const ModelConfig *config, DeltaHeads heads) {
    if (heads.key_width != heads.value_width)
        return "a \"linear_value_head_dim\" unlike its \"linear_key_head_dim\"";
    /* Its norms of the queries and keys take this, where transformers has a constant. */
    return is_near(config->epsilon, 1e-6) ? NULL : "an \"rms_norm_eps\" other than 1e-6";
}

/* For the exact GELU it has the one with tanh, as in the files that its own converter writes. */
static const char *check_feed_forward(const GgufArchitecture *architecture,
                                      const BlockConfig *block) {
    const MixtureConfig *mixture = &block->mixture;
    Activation activation =
        block->mlp.activation == ACT_GELU ? ACT_GELU_TANH : block->mlp.activation;
    if (block->mlp.width && activation != architecture->activation)
        return "this activation function";
    if (!mixture->experts)
        return architecture->traits & NEEDS_EXPERTS ? "layers that have no experts" : NULL;
    if (mixture->renormalise == ((architecture->traits & RAW_ROUTING) != 0))
        return "this \"norm_topk_prob\"";
    if (mixture->expert.alpha &&
        !(is_near(mixture->expert.alpha, 1.702) && mixture->expert.limit == 7))
        return "this \"swiglu_alpha\" or \"swiglu_limit\"";
    return NULL;
}

/* Layers borrow from the last two that have keys and values: a sliding one, and a full one. */
static const char *check_sharing(const ModelConfig *config) {
    int own = 0;
    while (own < config->layers && config->blocks[own].attention.kv != KV_BORROWED)
        own++;
    bool usual = own >= 2 && (own == config->layers || (config->blocks[own - 2].attention.window &&
                                                        !config->blocks[own - 1].attention.window));
    return usual ? NULL : "this \"num_kv_shared_layers\"";
}

static const char *check_model(const GgufArchitecture *architecture, const ModelConfig *config) {
    const char *obstacle = NULL;
    if (architecture->traits & NEEDS_TIED_HEAD && !config->tied)
        return "a head that is not tied to its embedding";
    if (gguf_attention_block(config, false)->mixer != &attention_mixer)
        return "no attention at all";
    for (int layer = 0; layer < config->layers && !obstacle; layer++) {
        const BlockConfig *block = &config->blocks[layer];
        if (block->mixer == &attention_mixer)
            obstacle = check_attention(architecture, config, layer);
        else if (block->mixer == &delta_rule_mixer)
            obstacle = check_delta_rule(config, block->delta.heads);
        obstacle = obstacle ? obstacle : check_feed_forward(architecture, block);
    }
    return !obstacle && architecture->traits & HAS_HEADS_BY_WINDOW ? check_sharing(config)
                                                                   : obstacle;
}

Status gguf_find_architecture(const ModelConfig *config, const GgufArchitecture **found) {
    const char *model_type = config->family->model_type;
    for (*found = architectures; *found < architectures + COUNT_OF(architectures); ++*found)
        for (size_t i = 0; i < COUNT_OF((*found)->model_types) && (*found)->model_types[i]; i++)
            if (strcmp((*found)->model_types[i], model_type) == 0) {
                const char *obstacle = check_model(*found, config);
                return obstacle ? gguf_refuse(*found, obstacle) : OK;
            }
    return FAIL(ERR_INPUT,
                "llama.cpp has no architecture for \"model_type\": \"%s\"; export it as a folder "
                "instead",
                model_type);
}
