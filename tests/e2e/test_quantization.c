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

static double loss_of(const char *model) {
    const char *out = succeed("quartet eval --data_path rows --model_name_or_path %s", model).out;
    const char *at = strstr(out, "loss: ");
    assert_non_null(at);
    return strtod(at + strlen("loss: "), NULL);
}

static void assert_same_model(const char *model, double expected) {
    assert_near(loss_of(model), expected, 1e-5);
}

TEST(each_form_of_a_run_is_the_model_that_it_trained) {
    static const char *const runs[][2] = {
        {"--lora_r 2", "4"}, {"--lora_r 2", "8"}, {"--lora_dim 2", "4"}};
    static const char *const forms[] = {"run", "run/adapter", "run/checkpoints/step-000002"};
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        const char *flag = lasting_text("--load_in_%sbit", runs[i][1]);
        succeed("rm -rf run; quartet " SFT "%s %s --save_steps 2 --output_dir run", runs[i][0],
                flag);
        double trained = loss_of("run");
        assert_below(1e-3, fabs(loss_of(lasting_text("wide %s", flag)) - trained));
        for (size_t j = 0; j < COUNT_OF(forms); j++) {
            succeed("rm -rf made; quartet export --model_name_or_path %s --output made", forms[j]);
            assert_same_model(forms[j], trained);
            assert_same_model(lasting_text("%s %s", forms[j], flag), trained);
            assert_same_model("made", trained);
            assert_failed(shell("quartet eval --data_path rows --model_name_or_path made %s", flag),
                          1, "round the training away");
        }
    }
}

TEST(an_adapter_is_refused_on_a_base_that_has_changed) {
#define LOSS_OF "quartet eval --data_path rows --model_name_or_path "
    succeed("cp -r wide changing; quartet " QLORA "--model changing --output_dir on_changing");
    double trained = loss_of("on_changing");
    assert_contains(succeed(LOSS_OF "on_changing/adapter --load_in_8bit").err, "and keeps them");
    succeed("quartet " SFT "--learning_rate 1e-2 --overwrite --output_dir changing");
    assert_same_model("on_changing", trained);
    assert_failed(shell(LOSS_OF "on_changing --load_in_4bit"), 1, "trained on other weights");
    assert_failed(shell(LOSS_OF "on_changing/adapter"), 1, "trained on other weights");
#define EXPORT "quartet export --model_name_or_path on_changing/adapter --base_model_name_or_path "
    assert_contains(succeed(EXPORT "changing --output other").err, "trained on other weights");
    succeed(EXPORT "wide --output found 2>said; no grep 'other weights' said");
    assert_same_model("found", trained);
}

TEST(plain_lora_is_not_rounded_with_its_base) {
    succeed("quartet " SFT
            "--lora_r 2 --lora_target_modules all-linear --save_steps 2 --output_dir lora");
    assert_same_model("lora --load_in_4bit", loss_of("lora/adapter --load_in_4bit"));
    assert_same_model("lora/checkpoints/step-000002 --load_in_4bit", loss_of("lora"));
}

TEST(training_goes_on_from_each_form) {
    static const char *const starts[] = {"first --lora_r 2 --load_in_4bit",
                                         "first/adapter --use_peft",
                                         "first/adapter",
                                         "first/adapter --lora_dim 2 --load_in_4bit",
                                         "first/checkpoints/step-000002 --lora_r 2 --load_in_4bit",
                                         "first"};
    double loss = NAN;
    succeed("quartet " QLORA "--save_steps 2 --output_dir first");
    for (size_t i = COUNT_OF(starts); i-- > 0;) {
        succeed("rm -rf next; quartet sft --data_path rows --max_steps 1 --save_steps 1 "
                "--output_dir next --model_name_or_path %s",
                starts[i]);
        double own = number_at(events("next", "train"), 0, "loss");
        loss = isnan(loss) ? own : loss;
        assert_near(own, loss, 1e-5);
        if (!strstr(starts[i], "checkpoints"))
            assert_same_model("next/checkpoints/step-000001", loss_of("next"));
    }
    succeed("quartet dpo --model_name_or_path first --data_path rows --max_steps 1 --ref_bits 4 "
            "--output_dir next --overwrite");
    assert_near(number_at(events("next", "train"), 0, "loss"), log(2), 1e-5);
}

TEST(a_checkpoint_on_top_of_another_is_written_as_its_refusal_says) {
    succeed("quartet " QLORA "--save_steps 2 --output_dir lower && quartet sft --data_path rows "
            "--model_name_or_path lower/checkpoints/step-000002 --lora_r 2 --max_steps 2 "
            "--save_steps 1 --save_total_limit 2 --output_dir upper");
    assert_failed(
        shell(
            "quartet generate --data_path rows --model_name_or_path upper/checkpoints/step-000001"),
        1, "a new folder");
    succeed("mkdir -p early/checkpoints && cp -r upper/checkpoints/step-000001 early/checkpoints "
            "&& quartet sft --output_dir early --resume --max_steps 1 && test -s "
            "early/model.safetensors && ! cmp early/model.safetensors upper/model.safetensors");
}

TEST(a_pipeline_goes_from_adapter_to_adapter) {
    succeed("for i in $(seq 20); do echo '{\"prompt\": \"'$i'\", \"chosen\": \" so\", "
            "\"rejected\": \" no\"}'; done >many && quartet pipeline --model_name_or_path wide "
            "--data_path many --lora_r 2 --load_in_4bit --allow_weak_reward_model --output_dir "
            "piped --step1_args '--max_steps 2' --step2_args '--max_steps 1' --step3_args "
            "'--max_steps 1 --max_answer_seq_len 4'");
    assert_near(number_at(events("piped/step3", "train"), 0, "kl"), 0, 0);
    succeed("for step in step1 step2 step3/actor; do cd piped/$step/adapter && grep -q '/wide\"' "
            "adapter_config.json && grep -q quartet_base_bits adapter_model.safetensors && cd - || "
            "exit; done");
}

TEST(a_teacher_has_the_references_bits) {
#define DISTILL                                                                                    \
    "quartet distill --model_name_or_path wide --teacher_model_name_or_path wide --data_path "     \
    "rows --max_steps 1 --max_answer_seq_len 4 "
    succeed(DISTILL "--output_dir alike && " DISTILL "--ref_bits 4 --output_dir unlike");
    assert_below(fabs(number_at(events("alike", "train"), 0, "loss")), 1e-5);
    assert_below(1e-3, number_at(events("unlike", "train"), 0, "loss"));
    succeed(DISTILL "--lora_r 2 --load_in_4bit --output_dir quantized_student");
    assert_below(1e-3, number_at(events("quantized_student", "train"), 0, "loss"));
}

TEST(what_cannot_be_quantized_is_refused) {
#define GRPO "quartet grpo --model_name_or_path wide --data_path rows --reward_checker json "
    assert_refused(shell(GRPO "--kl_coef 0 --ref_bits 4"), 2, "leave out --ref_bits");
    assert_refused(shell(GRPO "--reward_bits 4"), 2, "leave out --reward_bits");
    assert_refused(shell(GRPO "--per_device_train_batch_size 4"), 2,
                   "--per_device_training_batch_size");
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
        cmocka_unit_test(ranks_that_shard_the_blocks_save_what_others_do),
        cmocka_unit_test(a_resumed_run_keeps_its_bits),
        cmocka_unit_test(each_form_of_a_run_is_the_model_that_it_trained),
        cmocka_unit_test(an_adapter_is_refused_on_a_base_that_has_changed),
        cmocka_unit_test(plain_lora_is_not_rounded_with_its_base),
        cmocka_unit_test(training_goes_on_from_each_form),
        cmocka_unit_test(a_checkpoint_on_top_of_another_is_written_as_its_refusal_says),
        cmocka_unit_test(a_pipeline_goes_from_adapter_to_adapter),
        cmocka_unit_test(a_teacher_has_the_references_bits),
        cmocka_unit_test(what_cannot_be_quantized_is_refused),
        cmocka_unit_test(the_plan_never_quantizes_and_names_that_as_a_way_out),
        cmocka_unit_test(other_methods_and_missing_scales_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
