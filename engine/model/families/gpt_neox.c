#include "engine/model/families/llama.h"

static const TensorNames names = {
    .wrapper = "gpt_neox.",
    .tokens = "embed_in",
    .final_norm = "final_layer_norm",
    .head = "embed_out",
    .blocks = "layers",
};

static const RopeKeys rope = {"rotary_emb_base", "rotary_pct", .default_share = 0.25};

static const BlockConfig gpt_neox_block = {
    &attention_mixer,
    &mlp_feed_forward,
    .mixing = {"input_layernorm",
               {"attention.query_key_value"},
               "attention.dense",
               .in_bias = true},
    .feeding = {"post_attention_layernorm",
                {"mlp.dense_h_to_4h"},
                "mlp.dense_4h_to_h",
                .in_bias = true,
                .out_bias = true},
    .parallel = true,
    .attention.interleaved = true,
};

static Status read_gpt_neox(const cJSON *json, ModelConfig *config) {
    BlockConfig block = gpt_neox_block;
    config->context = 2048;
    config->final_norm = true;
    TRY(read_sizes(json, config));
    TRY(key_size(json, "intermediate_size", &block.mlp.width));
    TRY(read_plain_heads(json, "num_attention_heads", config->width, &block.attention.heads));
    TRY(read_activation(json, "hidden_act", "gelu", &block.mlp.activation));
    TRY(json_get_bool(json, "use_parallel_residual", &block.parallel));
    TRY(read_attention_bias(json, &block));
    repeat_block(config, &block);
    TRY(read_epsilon(json, "layer_norm_eps", 1e-5, config));
    return key_require_number(json, "head_dim", block.attention.heads.width);
}

const Family gpt_neox_family = {
    .model_type = "gpt_neox",
    .language_class = "GPTNeoXForCausalLM",
    .scorer_class = "GPTNeoXForSequenceClassification",
    .names = &names,
    .read = read_gpt_neox,
    .rope = &rope,
    .dropout_keys = {"hidden_dropout", "attention_dropout", "hidden_dropout"},
    .trains_pad_row = true,
};
