/* ds_config.json. In these texts, ' stands for ". */
#include "base/log.h"
#include "cli/flags/resolve.h"
#include "engine/zero/staging.h"
#include "tests/e2e/deepspeed/stand_in.h"

static CommandLine line;
static const Settings *const settings = &line.settings;

static const char *write_config(const char *name, const char *text) {
    char *json = (char *)lasting_text("%s", text);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    return scratch_file(name, json);
}

static Status configure(Command command, const char *text, const char *more) {
    line_free(&line);
    line = line_start(command);
    TRY(line_parse_text(
        &line, lasting_text("--deepspeed_config '%s' %s", write_config("ds.json", text), more),
        FROM_USER));
    return resolve_flags(&line, &(cJSON *){NULL});
}

static const char whole[] =
    "{ # as people write them\n"
    "  'train_batch_size': 24, 'train_micro_batch_size_per_gpu': 4, /* so 6 in an update */\n"
    "  'gradient_clipping': 0.5, 'steps_per_print': 10,\n"
    "  'fp16': {'enabled': true, 'loss_scale_window': 1e2, 'initial_scale_power': 12},\n"
    "  'optimizer': {'type': 'Adam', 'params': {'lr': 2e-4, 'betas': [0.8, 0.9,], 'eps': 1e-6,\n"
    "                                           'weight_decay': 0.25}},\n"
    "  'scheduler': {'type': 'WarmupLR', 'params': {'warmup_num_steps': 2, 'warmup_min_lr': 0,\n"
    "                                               'warmup_type': 'linear'}},\n"
    "  'zero_optimization': {'stage': 3, 'stage3_max_live_parameters': 1e12, // a count\n"
    "    'use_multi_rank_bucket_allreduce': true, 'leaf_module': {'names': []},\n"
    "    'offload_param': {'device': 'cpu', 'pin_memory': true},\n"
    "    'offload_optimizer': {'device': 'nvme', 'nvme_path': 'drive//swap'}},\n"
    "  'quantization': {'subchannel': {'enabled': false}}, 'gradient_allreduce_op': 'mean',\n"
    "  'aio': {'queue_depth': 4}, 'hybrid_engine': {'enabled': true}, 'amp': {'enabled': false},\n"
    "}";

TEST(a_config_fills_the_settings_of_all_four_models) {
    assert_ok(configure(PPO, whole, "--upstream_defaults"));
    assert_true(settings->batch.train_batch_size == 4 &&
                settings->batch.gradient_accumulation_steps == 6);
    assert_true(settings->run.hardware.dtype == TYPE_F16 &&
                settings->optimizer.num_warmup_steps == 2);
    assert_int_equal(settings->optimizer.lr_scheduler_type, SCHEDULE_CONSTANT_WITH_WARMUP);
    assert_string_equal(settings->run.nvme_path, "drive//swap");
    assert_string_equal(settings->run.aio_config, scratch_path("ds.json"));
    const ModelOptions *models[] = {&settings->model, &settings->critic, &settings->ref,
                                    &settings->reward};
    for (int i = 0; i < 4; i++) {
        assert_true(models[i]->zero_stage == 3 && models[i]->offload_param == TIER_HOST);
        assert_int_equal(models[i]->offload_optimizer, i < 2 ? TIER_SWAP : AUTO);
    }
    for (int i = 0; i < 2; i++) {
        OptimizerRule rule = models[i]->optimizer;
        assert_true(models[i]->learning_rate == 2e-4 && models[i]->weight_decay == 0.25);
        assert_true(rule.beta1 == 0.8 && rule.beta2 == 0.9 && rule.epsilon == 1e-6);
        assert_true(rule.max_gradient_norm == 0.5 && rule.loss_scale.first == 4096);
        assert_true(rule.loss_scale.window == 100 && rule.loss_scale.hysteresis == 2);
    }
    assert_ok(configure(PPO, whole, ""));
}

TEST(auto_takes_the_command_line_s_value) {
    const char *text =
        "{'train_batch_size': 'auto', 'gradient_accumulation_steps': 'auto', 'fp16': {'enabled': "
        "'auto'}, 'bf16': {'enabled': 'auto'}, 'gradient_clipping': 'auto', 'optimizer': {'type': "
        "'AdamW', 'params': {'lr': 'auto', 'betas': 'auto'}}, 'scheduler': {'type': "
        "'WarmupDecayLR', 'params': {'warmup_min_lr': 'auto', 'total_num_steps': 'auto'}}}";
    assert_ok(configure(SFT, text, "--learning_rate 3e-5 --dtype bf16 --gradient_accumulation 7"));
    assert_true(settings->model.learning_rate == 3e-5 && settings->run.hardware.dtype == TYPE_BF16);
    assert_true(settings->batch.gradient_accumulation_steps == 7 &&
                settings->batch.train_batch_size == 16);
    assert_near(settings->model.optimizer.beta2, 0.95, 0);
    assert_ok(configure(SFT, "{'optimizer': {'type': 'AdamW'}}", ""));
    assert_near(settings->model.optimizer.beta2, 0.999, 0);
}

TEST(the_type_follows_the_two_switches) {
    static const struct {
        const char *text, *flags;
        int type;
    } cases[] = {
        {"{}", "--upstream_defaults", TYPE_F16},
        {"{'bfloat16': {'enabled': true}}", "--upstream_defaults", TYPE_BF16},
        {"{'fp16': {'enabled': false}}", "--upstream_defaults", TYPE_F32},
        {"{'fp16': {'enabled': false}}", "", TYPE_F32},
        {"{'fp16': {'enabled': false}}", "--dtype bf16", TYPE_BF16},
        {"{'fp16': {'enabled': 'auto'}, 'bf16': {'enabled': false}}", "--upstream_d", TYPE_F16},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_ok(configure(SFT, cases[i].text, cases[i].flags));
        assert_int_equal(settings->run.hardware.dtype, cases[i].type);
    }
}

TEST(the_total_batch_decides_the_factor_that_is_open) {
    assert_ok(configure(SFT, "{'train_batch_size': 32}", "--num_gpus 4"));
    assert_true(settings->batch.train_batch_size == 8 &&
                settings->batch.gradient_accumulation_steps == 1);
    assert_ok(configure(SFT, "{'train_batch_size': 32, 'gradient_accumulation_steps': 8}", ""));
    assert_int_equal(settings->batch.train_batch_size, 4);
    assert_ok(configure(SFT, "{'train_batch_size': 32}", "--per_device_train 2 --num_gpus 2"));
    assert_int_equal(settings->batch.gradient_accumulation_steps, 8);
}

TEST(deprecated_names_work) {
    assert_ok(configure(SFT, "{'zero_optimization': true}", ""));
    assert_int_equal(settings->model.zero_stage, 1);
    assert_ok(configure(SFT,
                        "{'zero_optimization': {'cpu_offload': true, 'cpu_offload_param': true, "
                        "'cpu_offload_use_pin_memory': true}}",
                        ""));
    assert_int_equal(settings->model.offload_optimizer, TIER_HOST);
    assert_int_equal(settings->model.offload_param, TIER_HOST);
}

TEST(a_model_s_own_file_replaces_the_common_one) {
    const char *own =
        write_config("own.json", "{'zero_optimization': {'stage': 1}, 'train_batch_size': 5}");
    assert_ok(configure(PPO, "{'zero_optimization': {'stage': 3}}",
                        lasting_text("--ref_deepspeed_config '%s'", own)));
    assert_true(settings->ref.zero_stage == 1 && settings->reward.zero_stage == 3);
    assert_int_equal(settings->batch.train_batch_size, 16); /* the reference does not train */
    assert_fails(configure(PPO, "{'train_micro_batch_size_per_gpu': 4}",
                           lasting_text("--actor_deepspeed_config '%s'", own)),
                 ERR_INPUT, "ds.json: \"train_micro_batch_size_per_gpu\" disagrees with another");
}

TEST(the_trainers_that_deepspeed_chat_lacks_take_a_config_too) {
    static const Command trainers[] = {GRPO, KTO, DISTILL};
    const char *steps = "{'scheduler': {'params': {'total_num_steps': 9}}}";
    for (size_t i = 0; i < COUNT_OF(trainers); i++) {
        assert_ok(configure(trainers[i], whole, ""));
        assert_near(settings->model.optimizer.max_gradient_norm, 0.5, 0);
        assert_near(settings->model.optimizer.beta1, 0.8, 0);
        assert_int_equal(settings->batch.train_batch_size, 4);
        assert_int_equal(settings->batch.gradient_accumulation_steps, 6);
        assert_int_equal(settings->ref.zero_stage, 3);
        assert_int_equal(settings->reward.zero_stage, trainers[i] == GRPO ? 3 : AUTO);
        assert_fails(configure(trainers[i], whole, "--ref_zero_stage 0"), ERR_USAGE,
                     "disagrees with --ref_zero_stage");
    }
    assert_ok(configure(DISTILL, steps, "--max_steps 9"));
    assert_fails(configure(GRPO, steps, "--max_steps 9"), ERR_USAGE, "is not the run's length");
}

TEST(a_value_that_contradicts_a_flag_names_both) {
    static const char *const cases[][3] = {
        {"{'zero_optimization': {'stage': 2}}", "--critic_zero_stage 3",
         "ds.json: \"zero_optimization.stage\" disagrees with --critic_zero_stage"},
        {"{'optimizer': {'params': {'lr': 1}}}", "--actor_learning_rate 2",
         "--actor_learning_rate"},
        {"{'fp16': {'enabled': false}}", "--dtype fp16", "\"fp16.enabled\" disagrees with --dtype"},
        {"{'zero_optimization': {'offload_optimizer': {'device': 'none'}}}", "--offload",
         "disagrees with --offload;"},
        {"{'scheduler': {'type': 'WarmupLR'}}", "--lr_scheduler_type cosine",
         "--lr_scheduler_type"},
        {"{'scheduler': {'params': {'total_num_steps': 9}}}", "", "--max_steps"},
        {"{'train_batch_size': 6}", "--per_device_training_batch_size 4", "times the ranks (1)"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(configure(PPO, cases[i][0], cases[i][1]), ERR_USAGE, cases[i][2]);
    assert_ok(configure(SFT, "{'zero_optimization': {'stage': 2}}", "--zero_stage 2"));
    assert_ok(configure(SFT, "{'zero_optimization': {'stage': 2}}", "--recipe llama2/7b"));
    assert_int_equal(settings->model.zero_stage, 2);
}

TEST(what_we_lack_and_what_is_malformed_is_refused_by_name) {
    static const char *const cases[][2] = {
        {"[1]", "ds.json: must hold a JSON object"},
        {"{\n'a': 1\n'b': 2}", "ds.json:3: not valid JSON"},
        {"{'fp16': {'enabled': true, 'enabled': false}}", "fp16: \"enabled\" is there twice"},
        {"{'fp16': {'enabled': true}, 'bf16': {'enabled': true}}", "both enabled"},
        {"{'fp16': true}", "\"fp16\" must be an object"},
        {"{'zero_optimization': {'stage': 4}}", "must be an integer from 0 to 3"},
        {"{'train_batch_size': 1e12}", "\"train_batch_size\" must be an integer"},
        {"{'bf16': {'bf16_optimizer_states': true}}", "is supported only as false"},
        {"{'gradient_allreduce_op': 'sum'}", "must be \"mean\""},
        {"{'quantization': {'subchannel': {'enabled': true}}}",
         "\"quantization\" is not supported"},
        {"{'zero_optimization': {'cpu_offload_params': true}}", "cpu_offload_params\" is unknown"},
        {"{'zero_optimization': {'cpu_offload': true, 'offload_optimizer': {'device': 'cpu'}}}",
         "are one setting"},
        {"{'zero_optimization': {'offload_param': {'device': 'tape'}}}", "none, cpu or nvme"},
        {"{'zero_optimization': {'zero_quantized_gradients': true}}",
         "\"zero_optimization.zero_quantized_gradients\" is supported only as false"},
        {"{'zero_optimization': {'mics_shard_size': 2}}", "only as -1"},
        {"{'optimizer': {'type': 'Lamb'}}", "\"optimizer.type\" is \"Lamb\""},
        {"{'optimizer': {'params': {'betas': [0.9]}}}", "two numbers"},
        {"{'optimizer': {'params': {'max_grad_norm': 1}}}", "use \"gradient_clipping\""},
        {"{'optimizer': {'type': 'Adam', 'params': {'adam_w_mode': false, 'weight_decay': 1}}}",
         "adam_w_mode"},
        {"{'scheduler': {'type': 'OneCycle'}}", "WarmupLR, WarmupDecayLR or WarmupCosineLR"},
        {"{'scheduler': {'params': {'warmup_type': 'cubic'}}}", "warmup_type"},
        {"{'curriculum_learning': {'enabled': true}}", "\"curriculum_learning\" is not supported"},
        {"{'aio': {'use_gds': true}}", "ds.json: \"use_gds\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(configure(PPO, cases[i][0], ""), ERR_INPUT, cases[i][1]);
}

/* DeepSpeed's WarmupLR: log(update + 1) / log(warmup_num_steps), counting from 0. */
TEST(a_scheduler_warms_up_logarithmically_unless_it_says_otherwise) {
    write_model("warm", "opt", 256);
    write_config("warm.json",
                 "{'scheduler': {'type': 'WarmupLR', 'params': {'warmup_max_lr': 0.01, "
                 "'warmup_num_steps': 8}}}");
    succeed(
        "quartet sft --model_name_or_path warm --random_init --max_steps 4 --data_path '" EXAMPLES
        "/eval.jsonl' --deepspeed_config warm.json --output_dir warmed");
    assert_near(number_at(events("warmed", "train"), 1, "lr"), 0.01 / 3, 1e-12);
    assert_near(number_at(events("warmed", "train"), 3, "lr"), 0.02 / 3, 1e-12);
}

TEST(a_run_with_a_config_is_the_run_with_its_flags) {
    const char *run = "quartet sft --model_name_or_path tiny --random_init --max_steps 3 "
                      "--data_path '" EXAMPLES "/eval.jsonl' --output_dir";
    write_model("tiny", "opt", 256);
    write_config("run.json",
                 "{'train_batch_size': 2, 'steps_per_print': 1, 'optimizer': {'params': {'lr': "
                 "0.01}}, 'zero_optimization': {'overlap_comm': true, 'offload_optimizer': "
                 "{'device': 'nvme'}}}");
    write_config("betas.json", "{'optimizer': {'params': {'betas': [0.5, 0.5]}}}");
    Outcome outcome = succeed("%s a --deepspeed_config run.json", run);
    assert_contains(outcome.err, "own machinery: steps_per_print, overlap_comm\n");
    assert_below(0, number_at(events("a", "summary"), 0, "swap_written_bytes"));
    run = lasting_text("%s b --per_device_train_batch_size 2 --learning_rate 0.01", run);
    succeed("%s && cmp a/model.safetensors b/model.safetensors", run);
    succeed("rm -r b && %s --deepspeed_config betas.json", run);
    succeed("no cmp a/model.safetensors b/model.safetensors");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_config_fills_the_settings_of_all_four_models),
        cmocka_unit_test(auto_takes_the_command_line_s_value),
        cmocka_unit_test(the_type_follows_the_two_switches),
        cmocka_unit_test(the_total_batch_decides_the_factor_that_is_open),
        cmocka_unit_test(deprecated_names_work),
        cmocka_unit_test(a_model_s_own_file_replaces_the_common_one),
        cmocka_unit_test(the_trainers_that_deepspeed_chat_lacks_take_a_config_too),
        cmocka_unit_test(a_value_that_contradicts_a_flag_names_both),
        cmocka_unit_test(what_we_lack_and_what_is_malformed_is_refused_by_name),
        cmocka_unit_test(a_scheduler_warms_up_logarithmically_unless_it_says_otherwise),
        cmocka_unit_test(a_run_with_a_config_is_the_run_with_its_flags),
    };
    log_mute(true);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
