/* A checkpoint is the model that its run would have saved at that step. */
#include "tests/e2e/checkpoint/runs.h"

#define LAST "/checkpoints/step-000003"
#define THREE_STEPS " --max_steps 3 --save_steps 3 --dtype fp32 "
#define RATE " --learning_rate 1e-2 "
#define ROWS " --data_path rows.jsonl --dtype fp32 "

static void assert_same_output(const char *command, const char *actual, const char *expected) {
    succeed("quartet %s" ROWS "--model %s >actual; quartet %s" ROWS "--model %s >expected; "
            "test -s expected; cmp actual expected",
            command, actual, command, expected);
}

/* All files but the card, which knows more in the run's own folder. */
static void assert_exports_as(const char *checkpoint, const char *model) {
    succeed("rm -rf exported; mkdir -p elsewhere; cd elsewhere; "
            "quartet export --model ../%s --output ../exported; cd ../exported; "
            "test -s model.safetensors; for file in *; do cmp $file ../%s/$file; done",
            checkpoint, model);
}

TEST(of_each_way_to_train_a_language_model) {
    const char *const ways[] = {
        "",
        "--lora_dim 2 --only_optimize_lora",
        "--lora_dim 2",
        "--use_peft --lora_r 2 --lora_alpha 7",
        "--add_eot_token --eot_token '<end>' --system_prompt a --chat_template human_assistant",
    };
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        succeed("rm -rf out; quartet " SFT THREE_STEPS RATE "--output_dir out %s", ways[i]);
        assert_same_output("generate --max_new_tokens 4", "out" LAST, "out");
        assert_exports_as("out" LAST, "out");
    }
    assert_contains(succeed("echo '{\"text\": \"<end>\"}' | quartet tokenize --model out" LAST).out,
                    "[8]");
    succeed("quartet estimate --model out" LAST
            "; quartet data --data_path rows.jsonl --model out" LAST);
}

TEST(of_a_run_that_began_from_an_adapter) {
    succeed("quartet " SFT THREE_STEPS RATE "--use_peft --lora_r 2 --output_dir first");
    const char *const ways[] = {"--use_peft", "--lora_dim 3", ""};
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        succeed(
            "rm -rf out; quartet sft --model first/adapter --data_path rows.jsonl" THREE_STEPS RATE
            "--output_dir out %s",
            ways[i]);
        assert_exports_as("out" LAST, "out");
    }
}

TEST(of_a_reward_model) {
    succeed("quartet reward" ONE_MODEL THREE_STEPS RATE
            "--output_dir scorer --score_position end_of_turn");
    assert_same_output("score", "scorer" LAST, "scorer");
    assert_exports_as("scorer" LAST, "scorer");
    assert_failed(shell("quartet generate" ROWS "--model scorer" LAST), 1, "is a reward model");
}

TEST(of_ppo_with_each_of_its_models) {
    succeed("quartet " PPO THREE_STEPS "--actor_lora_dim 2 --output_dir rl");
    assert_exports_as("rl" LAST, "rl/actor");
    assert_exports_as("rl" LAST "/critic", "rl/critic");
    assert_exports_as("rl" LAST "/actor_ema", "rl/actor_ema");
    assert_failed(shell("quartet score" ROWS "--model rl" LAST "/judge"), 1,
                  "its models are: actor, critic, actor_ema");
    succeed("quartet ppo --actor_model rl" LAST " --critic_model rl" LAST "/critic" ROWS
            "--max_answer_seq_len 4 --max_steps 1 --no_save");
}

TEST(of_ranks_that_shard_it) {
    need_mpi();
    succeed("mpirun --timeout 300 --oversubscribe --bind-to none -n 2 \"$QUARTET\" " SFT THREE_STEPS
                RATE "--zero_stage 3 --output_dir sharded");
    assert_exports_as("sharded" LAST, "sharded");
}

TEST(as_the_start_of_another_run) {
    succeed(
        "quartet " SFT THREE_STEPS RATE "--output_dir one; "
        "for start in one one" LAST "; do rm -rf two; "
        "quartet dpo --model $start --data_path rows.jsonl" THREE_STEPS RATE "--output_dir two; "
        "cksum <two/model.safetensors; done | grep -E '^[0-9]+ [0-9]+$' | uniq -c | grep '^ *2 '");
    assert_refused(shell("quartet sft --model one" LAST ROWS "--output_dir one --overwrite"), 2,
                   "would remove it");
    succeed("quartet sft --model one" LAST " --data_path rows.jsonl" THREE_STEPS
            "--lora_dim 2 --output_dir three");
    assert_failed(shell("quartet generate" ROWS "--model three" LAST), 1,
                  "on top of another checkpoint");
    succeed("rm -r one; quartet generate" ROWS "--max_new_tokens 1 --model two" LAST);
}

TEST(whose_start_has_moved_or_changed) {
    succeed("cp -r policy start; quartet sft --model start --data_path rows.jsonl" THREE_STEPS RATE
            "--lora_dim 2 --output_dir tuned; mv start moved");
    const char *generate = "quartet generate" ROWS "--model tuned" LAST;
    assert_failed(shell("%s", generate), 1, "no longer at");
    succeed("quartet export --model tuned" LAST " --base_model moved --output found; "
            "cmp found/model.safetensors tuned/model.safetensors; cp -r found start");
    assert_failed(shell("%s", generate), 1, "on other weights");
    succeed("printf x | dd of=tuned" LAST "/model.state.safetensors bs=1 seek=9000 conv=notrunc");
    assert_failed(shell("%s", generate), 1, "checksum");
}

/* Its run, resumed up to that step, writes the models without another update. */
TEST(of_release_0_1) {
    succeed("mkdir -p old/checkpoints; cp -r '" FIXTURE "/step-000002' old/checkpoints");
    assert_failed(shell("quartet generate" ROWS "--model old"), 1,
                  "such as old/checkpoints/step-000002");
    assert_failed(shell("quartet export --model old/checkpoints/ --output actor"), 1,
                  "such as old/checkpoints/step-000002");
    assert_failed(shell("quartet generate" ROWS "--model old/checkpoints/step-000002"), 1,
                  "does not say which model");
    succeed(
        "quartet export --model old/checkpoints/step-000002 --base_model policy --output actor; "
        "quartet export --model old/checkpoints/step-000002/critic --base_model judge --output "
        "critic; "
        "quartet ppo $(cat '" FIXTURE "/flags') --max_steps 2 --resume --output_dir old");
    assert_same_output("generate --max_new_tokens 4", "actor", "old/actor");
    assert_same_output("score", "critic", "old/critic");
    assert_same_output("score", "old/checkpoints/step-000002/critic", "old/critic");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(of_each_way_to_train_a_language_model),
        cmocka_unit_test(of_a_run_that_began_from_an_adapter),
        cmocka_unit_test(of_a_reward_model),
        cmocka_unit_test(of_ppo_with_each_of_its_models),
        cmocka_unit_test(of_ranks_that_shard_it),
        cmocka_unit_test(as_the_start_of_another_run),
        cmocka_unit_test(whose_start_has_moved_or_changed),
        cmocka_unit_test(of_release_0_1),
    };
    return cmocka_run_group_tests(tests, runs_set_up, NULL);
}
