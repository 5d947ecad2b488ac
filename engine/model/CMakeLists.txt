target_sources(quartet_engine PRIVATE
  assemble.c block.c config.c config_keys.c embedding.c family.c head.c layers.c layout.c model.c
  balance.c pass.c quantization_config.c rope.c stash.c trunk.c
  parts/attention.c
  parts/delta_rule.c
  parts/kv_sharing.c
  parts/layer_input.c
  parts/mixture.c
  parts/mlp.c
  parts/short_convolution.c
  families/mixtures.c
  families/readers.c
  families/bloom.c
  families/gemma2.c
  families/gemma3.c
  families/gemma4.c
  families/gpt2.c
  families/gpt_neox.c
  families/gpt_oss.c
  families/granite.c
  families/granitemoe.c
  families/granitemoehybrid.c
  families/lfm2.c
  families/llama.c
  families/mistral.c
  families/mixtral.c
  families/olmo2.c
  families/olmoe.c
  families/opt.c
  families/phi3.c
  families/qwen2.c
  families/qwen3.c
  families/qwen3_5.c
  families/qwen3_5_moe.c
  families/qwen3_moe.c
  families/smollm3.c
)
