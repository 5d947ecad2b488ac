#include "cli/flags/foreign_names.h"

#include <fnmatch.h>
#include <stdio.h>

#define BATCH "per_device_train_batch_size per_device_training_batch_size"
#define NO_NEED(reason) "", "leave it out: " reason
#define LACKING(feature, way_out) "", "Quartet has no " feature "; " way_out

/* clang-format off */
static const ForeignName names[] = {
    /* Models and data. */
    {"@(pretrain|model|model_name|model_path|sft_model_path|base_model)", "model_name_or_path", NULL},
    {"@(reward_pretrain|reward_model|reward_model_path)", "reward_model_name_or_path reward_base", NULL},
    {"critic_pretrain", "critic_model_name_or_path", NULL},
    {"@(ref_pretrain|ref_model)", "ref_model_name_or_path", NULL},
    {"teacher_model", "teacher_model_name_or_path", NULL},
    {"@(dataset|datasets|dataset_name|dataset_mixer|prompt_data|train_file)", "data_path", NULL},
    {"@(eval_dataset|validation_file)", "eval_data_path", NULL},
    {"@(dataset_@(train|test)_split|dataset_splits|@(train|eval)_split)", "",
     "name the files with --data_path and --eval_data_path"},
    {"@(dataset_text_field|@(input|output|prompt|chosen|rejected)_key)", "data_columns",
     "such as prompt=question,chosen=answer"},
    {"label_key", "reward_label_column", NULL},
    {"pretrain_data", "unsupervised_dataset_name", NULL},
    {"ptx_coef", "unsup_coef", NULL},
    {"@(chat_template_path|tokenizer_chat_template|input_template)", "chat_template", NULL},
    {"@(assistant|completion)_only_loss", "train_on", "whose default learns only the answers"},
    {"@(max_length|max_seq_length|max_len)", "max_seq_len", NULL},
    {"@(max_prompt_length|prompt_max_len)", "max_prompt_seq_len", NULL},
    {"@(max_completion_length|generate_max_len|response_length|max_?(new_)tokens|max_answer_seq_len)",
     "max_answer_seq_len max_new_tokens", NULL},

    /* Batches and the optimizer. */
    {"@(micro_train_batch_size|batch_size)", BATCH, NULL},
    {"train_batch_size", BATCH, "which the ranks and --gradient_accumulation_steps multiply"},
    {"per_device_train_batch_size", "per_device_training_batch_size",
     "or --per_device_generation_batch_size, which both count prompts and not answers"},
    {"generation_batch_size", "per_device_generation_batch_size",
     "which counts one rank's prompts and not all the answers"},
    {"?(micro_)rollout_batch_size", "per_device_generation_batch_size", NULL},
    {"@(n_samples_per_prompt|num_generations|rloo_k)", "num_samples_per_prompt num_return_sequences", NULL},
    {"max_epochs", "ppo_epochs num_train_epochs", NULL},
    {"@(num_ppo_epochs|num_iterations)", "ppo_epochs", NULL},
    {"@(num_episodes|num_epochs|epochs)", "num_train_epochs", NULL},
    {"lr", "learning_rate", NULL},
    {"lr_scheduler", "lr_scheduler_type", NULL},
    {"warmup_steps", "num_warmup_steps", NULL},
    {"?(lr_)warmup_ratio", "num_warmup_steps", "which counts updates"},
    {"l2", "weight_decay", NULL},
    {"@(adam_@(beta[12s]|epsilon)|max_grad_norm|max_norm)", "deepspeed_config",
     "a file that sets Adam's constants and gradient_clipping"},
    {"@(bf16|fp16|torch_dtype|param_dtype|bnb_4bit_compute_dtype)", "dtype", "which takes bf16, fp16 or fp32"},
    {"@(use_cpu|no_cuda)", "device", "which takes cpu"},
    {"adam_offload", "offload", NULL},
    {"ref_reward_offload", "offload_reference_model", "with --offload_reward_model"},
    {"lora_rank", "lora_r lora_dim", NULL},
    {"target_modules", "lora_target_modules lora_module_name", NULL},
    {"@(peft|lora)_config", "use_peft", "with --lora_r, --lora_alpha and --lora_target_modules"},
    {"?(lora_)task_type", NO_NEED("the command decides an adapter's task")},
    {"use_dora", LACKING("DoRA", "leave it out for plain LoRA")},
    {"?(lora_)modules_to_save",
     LACKING("choice of modules to train beside an adapter",
             "a score head always trains, and under --lora_dim so do the embeddings and norms")},
    {"@(bnb_4bit_*|use_bnb_nested_quant)",
     NO_NEED("--load_in_4bit is always NF4, without double quantization")},
    {"aux_loss_coef", "router_aux_loss_coef", NULL},

    /* Losses and rewards. */
    {"init_kl_coef", "kl_coef", NULL},
    {"eps_clip", "cliprange", NULL},
    {"value_clip", "cliprange_value", NULL},
    {"lambd", "lam", NULL},
    {"advantage_estimator", "advantage", NULL},
    {"reward_clip_range", "clip_reward", NULL},
    {"dynamic_filtering", "dynamic_sampling", NULL},
    {"remote_rm_url", "reward_url", NULL},
    {"reward_funcs", "reward_checker reward_command", NULL},
    {"reward_weights",
     LACKING("weights for the scores, which it adds", "weigh them within one --reward_command")},

    /* Output. */
    {"@(save_path|ckpt_path)", "output_dir", NULL},
    {"overwrite_output_dir", "overwrite", NULL},
    {"@(resume_from_checkpoint|load_checkpoint)", "resume", NULL},
    {"max_ckpt_num", "save_total_limit", NULL},
    {"save_strategy", "save_steps", NULL},
    {"@(eval_steps|eval_strategy|evaluation_strategy)", "eval_interval", NULL},
    {"load_best_model_at_end", "keep_best_model", NULL},
    {"@(use_wandb|use_tensorboard|log_with)", "report_to", NULL},
    {"wandb_run_name", "run_name", NULL},
    {"logging_dir", "tensorboard_path", NULL},
    {"log_completions", "print_answers", NULL},
    {"log_level", "verbose", NULL},

    {"logging_@(steps|strategy|first_step)", NO_NEED("every step is logged")},
    {"do_@(train|eval)", NO_NEED("held-out rows are always evaluated")},
    {"@(packing|packing_samples|padding_free)", NO_NEED("nothing is padded")},
    {"apply_chat_template", NO_NEED("the model's template is applied")},
    {"@(flash_attn|attn_implementation|use_liger_kernel|use_vllm|vllm_*|colocate_*)",
     NO_NEED("Quartet has its own kernels")},
    {"@(dataset_num_proc|dataloader_*|preprocessing_num_workers)", NO_NEED("all threads tokenize")},
    {"@(gradient_checkpointing_kwargs|remove_unused_columns|trust_remote_code|ddp_*)",
     NO_NEED("no Python is run")},
    {"@(push_to_hub|hub_*)", NO_NEED("nothing is uploaded")},
};
/* clang-format on */

const char *foreign_choice(const char *word) {
    static const char *const choices[][2] = {
        {"?(torch.)bfloat16", "bf16"},
        {"?(torch.)float16", "fp16"},
        {"?(torch.)float32", "fp32"},
        /* Paging moves the moments, and changes no result. */
        {"@(adamw_torch?(_fused)|paged_adamw_32bit)", "adamw"},
        {"@(adamw_bnb|paged_adamw)_8bit", "adamw_8bit"},
    };
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        if (fnmatch(choices[i][0], word, FNM_EXTMATCH) == 0)
            return choices[i][1];
    return word;
}

const ForeignName *foreign_name_find(Str name) {
    char word[64];
    snprintf(word, sizeof word, "%.*s", (int)name.length, name.bytes);
    for (const ForeignName *entry = names; entry < names + COUNT_OF(names); entry++)
        if (fnmatch(entry->theirs, word, FNM_EXTMATCH) == 0)
            return entry;
    return NULL;
}
