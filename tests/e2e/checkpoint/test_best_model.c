/* --eval_interval and --keep_best_model in the trainers of one model, and the cards of saved
 * models. */
#include "tests/e2e/checkpoint/runs.h"

/* The held-out rows are the rejected answers, so their loss falls and then rises. */
#define BEST                                                                                       \
    SFT "--eval_data_path other.jsonl --eval_interval 1 --keep_best_model --learning_rate 5e-2 "   \
        "--lr_scheduler_type constant --num_warmup_steps 0 "

static int set_up(void **state) {
    runs_set_up(state);
    succeed("sed 's/\"chosen\"/\"was\"/; s/\"rejected\"/\"chosen\"/; s/\"was\"/\"rejected\"/' "
            "rows.jsonl >other.jsonl; quartet " BEST "--max_steps 12 --output_dir whole");
    return 0;
}

TEST(the_best_model_is_that_of_the_lowest_held_out_loss) {
    const cJSON *evaluations = events("whole", "eval"), *summary = events("whole", "summary");
    int best = 1;
    assert_int_equal(cJSON_GetArraySize(evaluations), 13);
    for (int step = 1; step <= 12; step++)
        best = number_at(evaluations, step, "loss") < number_at(evaluations, best, "loss") ? step
                                                                                           : best;
    assert_below(best, 12);
    assert_int_equal(number_at(summary, 0, "best_step"), best);
    assert_near(number_at(summary, 0, "best_loss"), number_at(evaluations, best, "loss"), 0);
    succeed("quartet " BEST "--max_steps %d --output_dir short; "
            "cmp short/model.safetensors whole/model_best/model.safetensors",
            best);
}

TEST(each_trainer_evaluates_at_the_interval) {
    succeed("sed 's/\"chosen\"/\"label\": true, \"completion\"/; s/, \"rejected\".*/}/' rows.jsonl "
            ">marked.jsonl");
    const char *const trainers[] = {"reward", "dpo", "kto"};
    for (size_t i = 0; i < COUNT_OF(trainers); i++) {
        const char *rows = i == 2 ? "marked.jsonl" : "rows.jsonl";
        succeed("quartet %s" ONE_MODEL "--data_path %s --eval_data_path %s --eval_interval 2 "
                "--max_steps 3 --keep_best_model --output_dir %s; test -s %s/model_best/best.json",
                trainers[i], rows, rows, trainers[i], trainers[i]);
        assert_int_equal(number_at(events(trainers[i], "eval"), 1, "step"), 2);
    }
    assert_refused(shell("quartet " SFT "--keep_best_model --output_dir none"), 2,
                   "needs held-out rows");
}

/* The kills fall into the saves of several best models, and at last into that of the final one. */
TEST(a_kill_while_it_is_replaced_loses_nothing) {
    int call = 20;
    for (;; call += long_tests_wanted() ? 1 : 9) {
        Outcome life = shell("rm -rf broken; " FAULTS("kill export %d") BEST
                             "--max_steps 12 --save_steps 1 --output_dir broken",
                             call);
        if (life.exit == 0)
            break;
        ended_with(KILLED, life);
        succeed("quartet " BEST "--max_steps 12 --resume --output_dir broken; "
                "diff -r whole/model_best broken/model_best");
    }
    assert_below(60, call);
}

TEST(a_card_has_the_run_and_no_local_path) {
    succeed(
        "quartet sft --model $PWD/policy --data_path $PWD/rows.jsonl --eval_data_path rows.jsonl "
        "--max_steps 2 --learning_rate 0.03 --system_prompt abba --output_dir carded");
    const char *card =
        succeed("no grep -e \"$PWD\" -e abba carded/README.md; cat carded/README.md").out;
    const char *const parts[] = {"---\nlibrary_name: transformers\npipeline_tag: text-generation\n",
                                 "`policy`",
                                 "`rows.jsonl`",
                                 "supervised fine-tuning, up to step 2",
                                 "| Learning rate | 0.03 |",
                                 "| step | 0 | 2 |"};
    card = lasting_text("%s", card);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        assert_contains(card, parts[i]);
    assert_contains(card,
                    lasting_text("%.4g |\n", number_at(events("carded", "eval"), -1, "loss")));
}

#define BRIEFLY " --data_path rows.jsonl --max_steps 1 "

TEST(a_card_follows_the_chain_to_the_first_base) {
    succeed("cache=$PWD/hub/models--maker--first; mkdir -p $cache/refs $cache/snapshots; "
            "commit=$(printf %%040d 1); printf $commit >$cache/refs/main; cp -rL policy "
            "$cache/snapshots/$commit; "
            "HF_HUB_CACHE=$PWD/hub quartet pipeline --model_name_or_path maker/first" BRIEFLY
            "--max_answer_seq_len 2 --allow_weak_reward_model --output_dir chain; mv "
            "chain/step3/actor moved; "
            "quartet sft --model moved --lora_dim 2" BRIEFLY "--output_dir later; "
            "quartet distill --model later/adapter --teacher_model_name_or_path policy --lmbda "
            "0" BRIEFLY "--output_dir student");
    const char *const parts[][2] = {
        {"moved", "\nbase_model: \"maker/first\"\n"},
        {"moved", "- **Base:** `maker/first`, whose licence still applies.\n- **Earlier:** "
                  "`step1`, by supervised"},
        {"moved", "- **Reward model:** `step2`.\n"},
        {"moved", lasting_text("| KL weight in the last step | %.4g |\n",
                               number_at(events("chain/step3", "train"), 0, "kl_coef"))},
        {"later", "\nbase_model: \"maker/first\"\n"},
        {"later/adapter", "library_name: peft\npipeline_tag: text-generation\ntags:"},
        {"later/adapter", "# A LoRA adapter for `moved`"},
        {"student", "\nbase_model: \"maker/first\"\n"},
        {"student", "- **Earlier:** `step1`, by supervised"},
        {"student", "- **Earlier:** `moved`, by PPO"},
        {"student", "- **Earlier:** `later`, by supervised"},
        {"student", "- **Teacher:** `policy`.\n"},
        {"student", "| Share of steps on its own answers | 0 |\n"},
    };
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        assert_contains(succeed("cat %s/README.md", parts[i][0]).out, parts[i][1]);
    succeed("cp -r later/adapter student; quartet sft --model moved --overwrite" BRIEFLY
            "--output_dir student; diff -r {later,student}/adapter");
    succeed("quartet sft --model moved --overwrite" BRIEFLY
            "--output_dir later; test ! -e later/adapter");
}

TEST(random_weights_have_no_base_whose_licence_applies) {
    write_model("blank", "llama", 256);
    succeed("quartet sft --model blank --random_init" BRIEFLY "--output_dir one; "
            "quartet sft --model one --use_peft --load_in_4bit" BRIEFLY
            "--output_dir two; grep '4 bits' two/README.md; "
            "for card in {one,two}/README.md; do grep 'Base:.* random weights.*`blank`' $card; "
            "no grep -e licence -e base_model -e '8 bits' $card; done");
}

TEST(only_an_unedited_card_is_replaced) {
    const char *again = "quartet " SFT "--output_dir out --overwrite --max_steps";
    succeed("mkdir out; echo mine >out/README.md; %s 1; test $(cat out/README.md) = mine; rm "
            "out/README.md",
            again);
    succeed("%s 2; %s 3; grep 'up to step 3' out/README.md", again, again);
    succeed("sed -i 's/^- quartet/- mine/' out/README.md; cp out/README.md edited; %s 4; cmp "
            "edited out/README.md",
            again);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_best_model_is_that_of_the_lowest_held_out_loss),
        cmocka_unit_test(each_trainer_evaluates_at_the_interval),
        cmocka_unit_test(a_kill_while_it_is_replaced_loses_nothing),
        cmocka_unit_test(a_card_has_the_run_and_no_local_path),
        cmocka_unit_test(a_card_follows_the_chain_to_the_first_base),
        cmocka_unit_test(random_weights_have_no_base_whose_licence_applies),
        cmocka_unit_test(only_an_unedited_card_is_replaced),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
