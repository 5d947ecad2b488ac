#include "engine/model/families/readers.h"

/* ALiBi sets no limit to the context, and the config names none. */
enum { CONTEXT = 1 << 15 };

static const TensorNames names = {
    .wrapper = "transformer.",
    .tokens = "word_embeddings",
    .embedding_norm = "word_embeddings_layernorm",
    .final_norm = "ln_f",
    .head = "lm_head",
    .blocks = "h",
};

static const BlockConfig bloom_block = {
    &attention_mixer,
    &mlp_feed_forward,
    .mixing = {"input_layernorm",
               {"self_attention.query_key_value"},
               "self_attention.dense",
               .in_bias = true,
               .out_bias = true},
    .feeding = {"post_attention_layernorm",
                {"mlp.dense_h_to_4h"},
                "mlp.dense_4h_to_h",
                .in_bias = true,
                .out_bias = true},
    .attention = {.rotary = NO_ROTARY, .scoring.alibi = true, .interleaved = true},
    .mlp.activation = ACT_GELU_TANH,
};

static Status read_bloom(const cJSON *json, ModelConfig *config) {
    BlockConfig block = bloom_block;
    int slices = 1;
    config->context = CONTEXT;
    config->final_norm = config->tied = true;
    TRY(key_size(json, key_either(json, "n_embed", "hidden_size"), &config->width));
    TRY(read_layers(json, key_either(json, "num_hidden_layers", "n_layer"), config));
    TRY(read_plain_heads(json, key_either(json, "num_attention_heads", "n_head"), config->width,
                         &block.attention.heads));
    TRY(key_size(json, "vocab_size", &config->vocabulary));
    TRY(key_size(json, "max_position_embeddings", &config->context));
    config->embedding_width = config->width;
    block.mlp.width = 4 * config->width;
    repeat_block(config, &block);
    TRY(read_epsilon(json, "layer_norm_epsilon", 1e-5, config));
    TRY(json_get_int(json, "pretraining_tp", &slices));
    if (slices > 1) /* transformers then leaves out two biases */
        TRY(key_require_bool(json, "slow_but_exact", false));
    return key_require_bool(json, "apply_residual_connection_post_layernorm", false);
}

const Family bloom_family = {
    .model_type = "bloom",
    .language_class = "BloomForCausalLM",
    .scorer_class = "BloomForSequenceClassification",
    .names = &names,
    .read = read_bloom,
    .dropout_keys = {NULL, "attention_dropout", "hidden_dropout"},
    .trains_pad_row = true,
};
