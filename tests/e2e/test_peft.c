/* TRL's flags for LoRA, from the command line. tests/oracle/check_peft.py has the arithmetic. */
#include "tests/support/program.h"

#define SFT "quartet sft --data_path rows --max_steps 2 --output_dir out --overwrite "
#define PPO_SIZES                                                                                  \
    "--max_prompt_seq_len 8 --max_answer_seq_len 4 --per_device_generation_batch_size 4 "          \
    "--per_device_training_batch_size 4 --max_steps 4 "
#define PPO                                                                                        \
    "quartet ppo --actor_model_name_or_path tuned/adapter --critic_model_name_or_path "            \
    "judge/adapter --data_path rows --use_peft " PPO_SIZES

static int set_up(void **state) {
    (void)state;
    succeed("for i in $(seq 16); do "
            "echo '{\"prompt\": \"'$i':\", \"chosen\": \" yes\", \"rejected\": \" no'$i'\"}'; done "
            "> rows");
    write_model("shape", "llama", 32);
    succeed("quartet sft --random_init --model shape --data_path rows --max_steps 2 --output_dir "
            "base");
    succeed(
        "quartet sft --model base --data_path rows --lora_r 2 --lora_alpha 6 --output_dir tuned");
    succeed("quartet reward --model base --data_path rows --lora_r 3 --lora_target_modules "
            "all-linear --output_dir judge");
    return 0;
}

static void assert_adapts_base(const char *model, int rank) {
    succeed("grep -q '\"base_model_name_or_path\": \".*/base\"' %s/adapter/adapter_config.json && "
            "grep -q '\"r\": %d,' %s/adapter/adapter_config.json",
            model, rank, model);
}

static int count_of(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

TEST(ppo_holds_one_base_and_gives_the_same_bits_with_four_or_after_a_resume) {
    assert_int_equal(count_of(succeed(PPO "--dry_run").out, "shares the actor's"), 3);
    succeed(PPO "--lora_dropout 0.1 --save_steps 2 --output_dir one");
    assert_near(number_at(events("one", "train"), 0, "kl"), 0, 1e-5);
    assert_below(1e-5, fabs(number_at(events("one", "train"), 3, "kl")));
    assert_adapts_base("one/actor", 2);
    assert_adapts_base("one/critic", 3);

#define APART "--critic_offload_param nvme --offload_reference_model --offload_reward_model "
    assert_int_equal(count_of(succeed(PPO APART "--dry_run").out, "shares the actor's"), 0);
    succeed(PPO APART "--lora_dropout 0.1 --output_dir apart");
    succeed(PPO "--lora_dropout 0.1 --actor_offload_param nvme --offload --output_dir swapped");
    succeed("cp -r one resumed && rm -rf resumed/checkpoints/*4 resumed/actor resumed/critic && "
            "sed -i '$d' resumed/metrics.jsonl && quartet ppo --output_dir resumed --resume");
    succeed("for run in apart swapped resumed; do for model in actor critic; do "
            "cmp {one,$run}/$model/adapter/adapter_model.safetensors || exit; done; done");
}

TEST(a_pipeline_goes_from_adapter_to_adapter_of_the_first_base) {
    succeed("quartet pipeline --model_name_or_path base --data_path rows --lora_r 2 "
            "--allow_weak_reward_model --output_dir all --step3_args '" PPO_SIZES "'");
    assert_adapts_base("all/step2", 2);
    assert_adapts_base("all/step3/actor", 2);
    assert_contains(succeed("grep -c '\"shares\": \"actor\"' all/step3/run.json").out, "3");
}

TEST(flags_that_contradict_each_other_or_the_adapter_or_the_model_are_refused) {
    static const char *const cases[][2] = {
        {"base --lora_alpha 4", "--lora_alpha needs --lora_r"},
        {"base --lora_r 2 --lora_dim 2", "--lora_dim is for DeepSpeed-Chat's"},
        {"base --use_peft --lora_learning_rate 1", "--lora_learning_rate is for"},
        {"base --lora_r 2 --lora_target_modules proj", "model.layers.0.mlp.down_proj"},
        {"base --lora_r 2 --lora_target_modules q_proj lm_head", "leave out lm_head"},
        {"base --lora_r 2 --lora_target_modules embed_tokens", "leave out model.embed_tokens"},
        {"base --lora_r 2 --lora_target_modules '(q'", "nor a regular expression"},
        {"tuned/adapter --lora_r 4", "a rank of 2 and an alpha of 6"},
        {"tuned/adapter --use_peft --lora_alpha 2", "without --lora_alpha"},
        {"tuned/adapter --use_peft --lora_target_modules q_proj", "other targets"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(shell(SFT "--model %s", cases[i][0]), 2, cases[i][1]);
    assert_contains(succeed(SFT "--model base --lora_r 2 --lora_target_modules q_proj,c_fc").err,
                    "is named c_fc");
    succeed(SFT "--model tuned/adapter --lora_r 2 --lora_target_modules v_proj q_proj");
}

TEST(an_adapter_that_replaces_tensors_is_merged_with_a_warning) {
    succeed("quartet sft --model base --data_path rows --lora_dim 2 --output_dir more");
    const char *said = succeed(SFT "--model more/adapter --lora_r 4").err;
    assert_contains(said, "cannot stay apart from its base");
    assert_contains(said, "no adapter is saved");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ppo_holds_one_base_and_gives_the_same_bits_with_four_or_after_a_resume),
        cmocka_unit_test(a_pipeline_goes_from_adapter_to_adapter_of_the_first_base),
        cmocka_unit_test(flags_that_contradict_each_other_or_the_adapter_or_the_model_are_refused),
        cmocka_unit_test(an_adapter_that_replaces_tensors_is_merged_with_a_warning),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
