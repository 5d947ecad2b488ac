/* `quartet export`. tests/oracle/check_gguf.py gives its GGUF files to llama.cpp. */
#include "base/dtype.h"
#include "engine/weights/formats/gguf.h"
#include "tests/support/program.h"

#define EXPORT "quartet export --model_name_or_path "
#define TRAIN                                                                                      \
    " --data_path '" EXAMPLES "/eval.jsonl' --max_steps 1 --learning_rate 1e-2 --dtype fp32 "

static int train_models(void **state) {
    (void)state;
    write_model("blank", "llama", 256);
    succeed("quartet sft --model blank --random_init" TRAIN "--output_dir base; "
            "quartet sft --model base --lora_dim 2" TRAIN "--output_dir tuned; "
            "quartet reward --model base" TRAIN "--output_dir judge");
    return 0;
}

TEST(an_adapter_becomes_the_model_that_its_run_saved) {
    succeed(EXPORT
            "tuned/adapter --output merged; cmp merged/model.safetensors tuned/model.safetensors; "
            "cmp merged/config.json tuned/config.json; grep 'adapter merged' merged/README.md");
    succeed(EXPORT "tuned/adapter --outtype f32 --output a.gguf; mv a.gguf first; " EXPORT
                   "tuned --outtype f32 --output a.gguf; cmp first a.gguf");
}

TEST(a_folder_takes_a_type_shards_and_a_template) {
    succeed(
        EXPORT
        "base --output narrow --outtype bf16 --max_shard_size 20K --chat_template human_assistant; "
        "grep bfloat16 narrow/config.json; test -s narrow/model.safetensors.index.json; "
        "test -s narrow/chat_template.jinja; cmp base/README.md narrow/README.md; "
        "for model in base narrow; do quartet eval --model $model --dtype bf16 --chat_template "
        "none "
        "--data_path '" EXAMPLES "/eval.jsonl' >$model.loss; done; cmp base.loss narrow.loss");
    succeed(EXPORT "judge --output scorer; cmp judge/model.safetensors scorer/model.safetensors; "
                   "grep last_token scorer/config.json");
}

TEST(nothing_is_overwritten_unasked) {
    succeed(EXPORT "base --output new/model.gguf; " EXPORT
                   "base --output copy; echo mine >notes.gguf; "
                   "mkdir failed; cp -r copy failed/.saving; "
                   "mkdir ppo; cp base/run.json ppo; cp -r tuned ppo/actor; "
                   "rm ppo/actor/{run.json,metrics.jsonl}; cp -r ppo/actor moved; "
                   "mkdir settings; echo {} >settings/config.json; echo mine >copy/README.md");
    const char *const refusals[][2] = {
        {"base --output new/model.gguf", "pass --overwrite"},
        {"base --output notes.gguf --overwrite", "is no GGUF file"},
        {"base --output copy", "pass --overwrite"},
        {"copy --output copy --overwrite", "would replace it"},
        {"failed/.saving --output failed", "would replace it"},
        {"base --output tuned --overwrite", "holds a run"},
        {"base --output tuned/adapter/ --overwrite", "is part of a run"},
        {"base --output ppo/actor --overwrite", "is part of a run"},
        {"base --output ppo/actor/adapter --overwrite", "is part of a run"},
        {"moved --output moved/adapter --overwrite", "is the adapter of the model"},
        {"base --output settings --overwrite", "has a config.json"},
        {"base --output other --outtype q8_0", "is for GGUF"},
        {"base --output other --base_model base", "is a whole model"},
    };
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        assert_failed(shell(EXPORT "%s", refusals[i][0]), 2, refusals[i][1]);
    succeed(EXPORT "base --output ppo/shipped; " EXPORT "base --output ppo/shipped --overwrite");
    succeed("touch killed.gguf.{7,my}.partial; " EXPORT "base --output killed.gguf; "
            "test ! -e killed.gguf.7.partial; test -e killed.gguf.my.partial");
    succeed(EXPORT
            "tuned --output copy --overwrite; cmp copy/model.safetensors tuned/model.safetensors; "
            "test $(cat copy/README.md) = mine; " EXPORT
            "tuned --output new/model.gguf --overwrite");
}

TEST(what_llama_cpp_would_compute_otherwise_is_refused_by_name) {
    const char *const refusals[][3] = {
        {"config.json", "s/^{/{\"hidden_act\": \"gelu_new\",/", "this activation function"},
        {"tokenizer.json", "s/\"normalizer\": null/\"normalizer\": {\"type\": \"Lowercase\"}/",
         "\"Lowercase;\""},
        {"tokenizer.json", "s/\"use_regex\": true/\"use_regex\": false/",
         "pre-tokenizer \"bytes;\""},
    };
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        succeed("rm -rf odd; cp -r base odd; sed -i '%s' odd/%s", refusals[i][1], refusals[i][0]);
        assert_failed(shell(EXPORT "odd --output odd.gguf"), 1, refusals[i][2]);
    }
    write_model("opt", "opt", 256);
    succeed("quartet sft --model opt --random_init" TRAIN "--output_dir unknown");
    assert_failed(shell(EXPORT "unknown --output odd.gguf"), 1,
                  "no architecture for \"model_type\": \"opt\"");
    assert_failed(shell(EXPORT "judge --output odd.gguf"), 1, "is a reward model");
    succeed("test -z \"$(find . -name 'odd.gguf*')\"");
}

TEST(a_block_of_q8_0_is_a_scale_and_levels) {
    float values[2 * GGUF_Q8_BLOCK] = {-63.5f, 0.5f, 0.74f, 0.76f}, scale;
    FileWriter file = {0};
    Text written = {0};
    assert_ok(file_writer_open(&file, scratch_path("blocks")));
    assert_ok(gguf_write_values(&file, GGUF_Q8_0, values, COUNT_OF(values)));
    assert_ok(file_writer_commit(&file));
    assert_ok(file_read(scratch_path("blocks"), &written));
    assert_int_equal(written.length, 68);
    type_widen(&scale, written.bytes, TYPE_F16, 1);
    assert_near(scale, 0.5, 0);
    assert_memory_equal(written.bytes + 2, ((const int8_t[66]){-127, 1, 1, 2}), 66);
    text_free(&written);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_adapter_becomes_the_model_that_its_run_saved),
        cmocka_unit_test(a_folder_takes_a_type_shards_and_a_template),
        cmocka_unit_test(nothing_is_overwritten_unasked),
        cmocka_unit_test(what_llama_cpp_would_compute_otherwise_is_refused_by_name),
        cmocka_unit_test(a_block_of_q8_0_is_a_scale_and_levels),
    };
    return cmocka_run_group_tests(tests, train_models, NULL);
}
