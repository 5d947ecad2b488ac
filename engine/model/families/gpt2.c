#include "engine/model/families/readers.h"

static const TensorNames names = {
    .wrapper = "transformer.",
    .tokens = "wte",
    .positions = "wpe",
    .final_norm = "ln_f",
    .head = "lm_head",
    .blocks = "h",
    .transposed = true,
};

static const BlockConfig gpt2_block = {
    &attention_mixer,
    &mlp_feed_forward,
    .mixing = {"ln_1", {"attn.c_attn"}, "attn.c_proj", .in_bias = true, .out_bias = true},
    .feeding = {"ln_2", {"mlp.c_fc"}, "mlp.c_proj", .in_bias = true, .out_bias = true},
    .attention.rotary = NO_ROTARY,
};

/* Its config also answers to the names that the other families use, and those win. */
static Status read_gpt2(const cJSON *json, ModelConfig *config) {
    BlockConfig block = gpt2_block;
    config->context = 1024;
    for (int place = 0; place < DROP_PLACES; place++)
        config->dropout[place] = 0.1f;
    config->final_norm = config->tied = true;
    TRY(key_size(json, key_either(json, "hidden_size", "n_embd"), &config->width));
    TRY(read_layers(json, key_either(json, "num_hidden_layers", "n_layer"), config));
    TRY(key_size(json, key_either(json, "max_position_embeddings", "n_positions"),
                 &config->context));
    TRY(read_plain_heads(json, key_either(json, "num_attention_heads", "n_head"), config->width,
                         &block.attention.heads));
    config->embedding_width = config->width;
    block.mlp.width = 4 * config->width;
    TRY(key_size(json, "n_inner", &block.mlp.width));
    TRY(key_size(json, "vocab_size", &config->vocabulary));
    TRY(read_activation(json, "activation_function", "gelu_new", &block.mlp.activation));
    repeat_block(config, &block);
    TRY(read_epsilon(json, "layer_norm_epsilon", 1e-5, config));
    TRY(key_require_bool(json, "scale_attn_weights", true));
    TRY(key_require_bool(json, "scale_attn_by_inverse_layer_idx", false));
    return key_require_bool(json, "add_cross_attention", false);
}

const Family gpt2_family = {
    .model_type = "gpt2",
    .language_class = "GPT2LMHeadModel",
    .scorer_class = "GPT2ForSequenceClassification",
    .names = &names,
    .read = read_gpt2,
    .dropout_keys = {"embd_pdrop", "attn_pdrop", "resid_pdrop"},
    .trains_pad_row = true,
};
