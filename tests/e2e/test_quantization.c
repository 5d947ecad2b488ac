/* The flags for frozen weights in 4 or 8 bits, and checkpoints that were saved quantized. */
#include "tests/support/program.h"

#define SFT "sft --model_name_or_path wide --data_path rows --max_steps 2 "
#define QLORA SFT "--lora_r 2 --load_in_4bit "
#define PPO                                                                                        \
    "quartet ppo --actor_model_name_or_path wide --critic_model_name_or_path scorer --data_path "  \
    "rows --max_steps 1 --max_answer_seq_len 4 "

static void write_config(const char *name, int width, const char *more) {
    write_model(name, "llama", 32);
    scratch_file(lasting_text("%s/config.json", name),
                 lasting_text("{\"model_type\": \"llama\", \"vocab_size\": 257, \"hidden_size\": "
                              "%d, \"intermediate_size\": %d, \"num_hidden_layers\": 2, "
                              "\"num_attention_heads\": %d, \"max_position_embeddings\": 32%s}",
                              width, 3 * width, width / 32, more));
}

static int set_up(void **state) {
    (void)state;
    scratch_file("rows", "{\"prompt\": \"what\", \"chosen\": \" this\", \"rejected\": \" no\"}\n"
                         "{\"prompt\": \"why\", \"chosen\": \" so\", \"rejected\": \" not\"}\n");
    write_config("empty", 64, ", \"initializer_range\": 0.2");
    succeed("quartet sft --random_init --model_name_or_path empty --data_path rows --max_steps 1 "
            "--output_dir wide && quartet reward --model_name_or_path wide --data_path rows "
            "--max_steps 1 --output_dir scorer");
    return 0;
}

static double first_kl(const char *name, const char *flags) {
    succeed(PPO "%s --output_dir %s", flags, name);
    return fabs(number_at(events(name, "train"), 0, "kl"));
}

TEST(the_reference_follows_a_quantized_base_wherever_it_lives) {
    double shared = first_kl("shared", "--lora_r 2 --load_in_4bit");
    assert_near(shared, 0, 0);
    assert_near(first_kl("narrow", "--lora_r 2 --load_in_4bit --dtype bf16"), 0, 0);
    assert_near(first_kl("apart", "--lora_r 2 --load_in_4bit --ref_offload_param nvme"), shared, 0);
    assert_below(1e-3, first_kl("own", "--lora_r 2 --load_in_4bit --ref_bits none"));
}

TEST(each_frozen_role_has_bits_of_its_own) {
    first_kl("plain", "");
    assert_below(1e-3, first_kl("reference", "--ref_bits 4"));
    assert_below(first_kl("reward", "--reward_bits 8"), 1e-5);
    double plain = number_at(events("plain", "train"), 0, "reward");
    assert_near(number_at(events("reference", "train"), 0, "reward"), plain, 0);
    assert_below(0, fabs(number_at(events("reward", "train"), 0, "reward") - plain));
}

TEST(in_eval_the_reward_model_has_its_own_bits_too) {
#define EVAL "quartet eval --model_name_or_path wide --data_path rows --max_new_tokens 4 "
#define SCORED EVAL "--reward_model_name_or_path scorer "
    succeed(SCORED ">exact; " SCORED "--reward_bits 4 >judge; no cmp exact judge");
    succeed(SCORED "--load_in_4bit >policy; " SCORED "--load_in_4bit --reward_bits 4 >both; "
                   "no cmp policy both");
    assert_refused(shell(EVAL "--reward_bits 4"), 2, "--reward_model_name_or_path");
}

TEST(a_pipeline_shows_the_answers_of_a_quantized_actor_with_its_adapter_apart) {
    Outcome run = succeed(
        "quartet pipeline --model_name_or_path wide --data_path rows --lora_r 2 --max_steps 1 "
        "--max_answer_seq_len 4 --step3_args=--load_in_4bit --allow_weak_reward_model --output_dir "
        "steps");
    assert_contains(run.err, "step3/actor/adapter is an adapter, which is applied to");
    assert_contains(run.out, "Mean score over");
}

TEST(quantizing_a_checkpoint_of_lora_gets_a_warning) {
#define SAVED "saving/checkpoints/step-000001"
    succeed("quartet " QLORA "--output_dir saving --save_steps 1");
    const char *score = "quartet eval --data_path rows --model_name_or_path ";
    assert_null(strstr(succeed("%s" SAVED, score).err, "warning"));
    assert_contains(succeed("%s" SAVED " --load_in_4bit", score).err, "rounds much of it away");
}

TEST(ranks_that_shard_the_blocks_save_what_others_do) {
    need_mpi();
    for (int stage = 1; stage <= 3; stage += 2)
        succeed("timeout 100 mpirun --oversubscribe --bind-to none -np 2 \"$QUARTET\" " QLORA
                "--zero_stage %d --output_dir stage%d",
                stage, stage);
    succeed("cmp stage1/model.safetensors stage3/model.safetensors");
}

TEST(a_resumed_run_keeps_its_bits) {
    succeed("quartet " QLORA "--output_dir whole --save_steps 1 --save_total_limit 2 && "
            "cp -r whole resumed && rm -r resumed/checkpoints/step-000002");
    assert_refused(shell("quartet " SFT "--lora_r 2 --load_in_8bit --output_dir resumed --resume"),
                   2, "--load_in_4bit");
    succeed("quartet " SFT "--output_dir resumed --resume && "
            "cmp whole/model.safetensors resumed/model.safetensors");
    succeed("grep 'base in 4 bits' resumed/README.md; no grep bits wide/README.md");
}

TEST(what_cannot_be_quantized_is_refused) {
    assert_refused(shell("quartet " SFT "--load_in_8bit"), 2, "pass --lora_r");
    assert_refused(shell("quartet " QLORA "--load_in_8bit"), 2, "one of them");
    assert_refused(shell(PPO "--lora_r 2 --load_in_4bit --enable_ema"), 1, "--enable_ema");
}

TEST(the_plan_never_quantizes_and_names_that_as_a_way_out) {
    skip_under_sanitizers();
    write_config("large", 4096, "");
#define LARGE "quartet sft --model_name_or_path large --lora_r 2 --max_seq_len 16 --dry_run "
    assert_failed(shell(LARGE "--memory_budget 600M"), 1, "--load_in_4bit");
    succeed(LARGE "--memory_budget 600M --load_in_4bit");
}

TEST(other_methods_and_missing_scales_are_refused_by_name) {
    static const char *const cases[][2] = {
        {"{\"quant_method\": \"awq\"}", "\"awq\" is not supported"},
        {"{\"quant_method\": \"compressed-tensors\", \"format\": \"pack-quantized\", "
         "\"config_groups\": {\"g\": {\"weights\": {\"type\": \"int\", \"num_bits\": 4}}}}",
         "\"pack-quantized\" is not supported"},
        {"{\"quant_method\": \"fp8\", \"weight_block_size\": [0, 128]}", "weight_block_size"},
        {"{\"quant_method\": \"fp8\"}", "quantized tensor w: its scales are missing"},
    };
    scratch_file("header",
                 "{\"w\":{\"dtype\":\"F8_E4M3\",\"shape\":[1,2],\"data_offsets\":[0,2]}}");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_config("saved", 64, lasting_text(", \"quantization_config\": %s", cases[i][0]));
        succeed(
            "printf '\\100\\0\\0\\0\\0\\0\\0\\0%%-64s..' \"$(<header)\" >saved/model.safetensors");
        assert_failed(shell("quartet generate --model_name_or_path saved --data_path rows"), 1,
                      cases[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_reference_follows_a_quantized_base_wherever_it_lives),
        cmocka_unit_test(each_frozen_role_has_bits_of_its_own),
        cmocka_unit_test(in_eval_the_reward_model_has_its_own_bits_too),
        cmocka_unit_test(a_pipeline_shows_the_answers_of_a_quantized_actor_with_its_adapter_apart),
        cmocka_unit_test(quantizing_a_checkpoint_of_lora_gets_a_warning),
        cmocka_unit_test(ranks_that_shard_the_blocks_save_what_others_do),
        cmocka_unit_test(a_resumed_run_keeps_its_bits),
        cmocka_unit_test(what_cannot_be_quantized_is_refused),
        cmocka_unit_test(the_plan_never_quantizes_and_names_that_as_a_way_out),
        cmocka_unit_test(other_methods_and_missing_scales_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
