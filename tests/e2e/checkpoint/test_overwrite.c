/* The output folder's rule: a run always saves, and nothing that was there is lost to it. */
#include "tests/e2e/checkpoint/runs.h"

#define RUN SFT "--max_steps 6 --save_steps 2 "
#define OTHER RUN "--learning_rate 0.01 "
#define CHECKED                                                                                    \
    "ppo --actor_model_name_or_path policy --advantage grpo --data_path rows.jsonl "               \
    "--eval_data_path rows.jsonl --max_answer_seq_len 4 --max_steps 2 --reward_command "

static int set_up(void **state) {
    runs_set_up(state);
    succeed("quartet " RUN "--output_dir finished && quartet " OTHER "--output_dir other");
    END_WITH(KILLED, FAULTS("kill step 6") RUN "--output_dir unfinished");
    scratch_file("counter", "n=0\nwhile read -r line && [ $n != $1 ]; do\n"
                            "n=$((n + 1)) && echo \"{\\\"score\\\": $((n % 3))}\"\ndone\n");
    return 0;
}

static void assert_untouched(const char *before) {
    succeed("diff -r -x .lock -x .new-run out %s >&2", before);
}

TEST(a_run_without_a_folder_makes_one_and_only_no_save_saves_nothing) {
    Outcome run =
        succeed("mkdir -p bare && cd bare && ln -s ../policy ../rows.jsonl . && quartet " RUN);
    assert_contains(run.err, "the output folder is output/sft-");
    assert_contains(run.err, "the run is in output/sft-");
    succeed("cmp bare/output/sft-*/model.safetensors finished/model.safetensors");
    assert_string_equal(succeed("cd bare && quartet " RUN ">&2 && ls output | wc -l").out, "2\n");

    succeed("cd bare && rm -r output && quartet " SFT "--no_save && quartet " SFT
            "--no_save --output_dir named && quartet " SFT "--dry_run");
    END_WITH(1, "cd bare && quartet " SFT "--data_path nowhere.jsonl");
    assert_string_equal(succeed("ls -A bare").out, "policy\nrows.jsonl\n");
}

TEST(the_starting_model_may_go_while_the_run_lasts) {
    succeed("mkdir fleeting; cp -r policy fleeting; " FAULTS("pause step 3") RUN
            "--model_name_or_path fleeting/policy --output_dir orphan" UNTIL_HELD
            "rm -r fleeting; kill -CONT $held; wait $!");
    assert_same_run("orphan", "finished");
}

TEST(what_is_no_run_s_is_refused_with_or_without_the_flag) {
    static const char *const cases[][2] = {
        {"echo '{\"epoch\": 1}' >metrics.jsonl", "a metrics.jsonl that is not Quartet's"},
        {"echo {} >config.json", "a config.json that saving would replace"},
        {"mkdir adapter && echo {} >adapter/tokenizer.json", "a tokenizer.json that saving"},
        {"mkdir -p checkpoints/step-000002 && touch checkpoints/step-000002/model.pth",
         "step-000002 is no checkpoint of Quartet's"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        succeed("rm -rf mine && mkdir mine && cd mine && %s", cases[i][0]);
        start_from("mine");
        assert_refused(shell("quartet " RUN "--output_dir out"), 2, cases[i][1]);
        assert_refused(shell("quartet " RUN "--overwrite --output_dir out"), 2, cases[i][1]);
        succeed("diff -r out mine");
    }
}

TEST(weights_and_metrics_need_the_flag_even_without_the_rest_of_their_run) {
    static const char *const files[] = {"model.safetensors",
                                        "model-00001-of-00002.safetensors",
                                        "pytorch_model.bin",
                                        "adapter_model.safetensors",
                                        "adapter/adapter_model.safetensors",
                                        "actor/model.safetensors"};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        succeed("rm -rf out && mkdir -p out/adapter out/actor && echo mine >out/%s", files[i]);
        assert_refused(shell("quartet " RUN "--output_dir out"), 2, "holds a model");
        assert_refused(shell("quartet " RUN "--resume --output_dir out"), 2, "pass --overwrite");
        assert_string_equal(succeed("cat out/%s", files[i]).out, "mine\n");
    }
    END_WITH(KILLED, "rm -r out; " FAULTS("kill step 2") RUN "--output_dir out");
    assert_refused(shell("quartet " RUN "--output_dir out"), 2, "the metrics of a run that ended");
    END_WITH(KILLED, "rm -r out; " FAULTS("kill step 1") RUN "--output_dir out");
    succeed("quartet " RUN "--output_dir out");
}

TEST(overwriting_replaces_all_of_the_earlier_run_and_nothing_else) {
#define NOTES "NOTES.md best.json adapter/NOTES.md adapter/.git/HEAD checkpoints/NOTES.md"
    succeed("rm -rf out && quartet " RUN "--lora_dim 2 --max_shard_size 4K --output_dir out && "
            "cd out && ls model-00002-of* && mkdir adapter/.git && "
            "echo mine | tee " NOTES " checkpoints/step-000004/NOTES.md");
    succeed("quartet " OTHER "--overwrite --output_dir out");
    assert_string_equal(
        succeed("cd out && cat " NOTES " checkpoints/step-000004.kept/NOTES.md").out,
        "mine\nmine\nmine\nmine\nmine\nmine\n");
    succeed("cd out && rm " NOTES " && rmdir adapter/.git adapter");
    assert_same_run("out", "other");
    assert_string_equal(checkpoints_in("out"), "4 4.kept 6");
}

TEST(overwriting_keeps_a_model_s_files_that_the_earlier_run_did_not_write) {
    succeed("rm -rf lora && quartet " RUN "--lora_dim 2 --output_dir lora && cp -r lora lora_copy");
    start_from("finished");
    succeed("cp -r lora/adapter out && echo mine >out/chat_template.jinja && quartet " OTHER
            "--overwrite --output_dir out && diff -r out/adapter lora/adapter && "
            "grep mine out/chat_template.jinja.kept && rm -r out/adapter out/*.kept");
    assert_same_run("out", "other");

    succeed(
        "rm -r out/checkpoints && ln -s ../lora/adapter ../lora/checkpoints out && quartet " OTHER
        "--overwrite --output_dir out && test -L out/adapter && quartet " OTHER
        "--lora_dim 2 --overwrite --output_dir out && test ! -L out/adapter && "
        "ls out/adapter/adapter_config.json && diff -r lora lora_copy");
}

TEST(the_earlier_run_stays_whole_until_the_new_one_has_finished) {
    static const char *const earlier[] = {"finished", "unfinished"};
    static const char *const moments[] = {"load 1", "step 2", "step 6", "export 3"};
    for (size_t i = 0; i < COUNT_OF(earlier) * COUNT_OF(moments); i++) {
        start_from(earlier[i % 2]);
        END_WITH(KILLED, FAULTS("kill %s") OTHER "--overwrite --output_dir out", moments[i / 2]);
        assert_untouched(earlier[i % 2]);
        assert_refused(shell("quartet " RUN "--output_dir out"), 2, "remove .new-run");
        assert_contains(succeed("quartet " OTHER "--resume --output_dir out").err,
                        i < 4 ? "starts afresh" : "resuming after step");
        assert_same_run("out", "other");
    }
}

TEST(an_overwrite_that_fails_before_its_first_step_leaves_no_trace) {
    start_from("unfinished");
    assert_refused(shell("quartet " RUN "--overwrite --data_path nowhere.jsonl --output_dir out"),
                   1, "nowhere.jsonl");
    succeed("diff -r -x .lock out unfinished");

    succeed("rm -r out && quartet " CHECKED "'sh counter -1' --keep_best_actor --enable_ema "
            "--output_dir out && cp -r out best");
    END_WITH(1,
             "quartet " CHECKED "'sh counter 30' --keep_best_actor --overwrite --output_dir out");
    succeed("diff -r out best");
    succeed("quartet " CHECKED "'sh counter -1' --overwrite --output_dir out");
    assert_string_equal(succeed("cd out && ls -d */").out, "actor/\n");
}

TEST(an_unfinished_overwrite_is_an_earlier_run_too) {
    start_from("finished");
    END_WITH(KILLED, FAULTS("kill step 6") RUN "--seed 7 --overwrite --output_dir out");
    END_WITH(KILLED, FAULTS("kill step 6") OTHER "--overwrite --output_dir out");
    assert_untouched("finished");
    assert_string_equal(checkpoints_in("out/.new-run"), "2 4");
    succeed("quartet " OTHER "--resume --output_dir out");
    assert_same_run("out", "other");
}

TEST(a_kill_while_the_runs_change_places_is_made_good_by_resume) {
    int kills = 0;
    for (int moment = 1;; moment += long_tests_wanted() ? 1 : 5, kills++) {
        start_from("finished");
        Outcome life = shell(FAULTS("kill finish %d") OTHER "--overwrite --output_dir out", moment);
        if (life.exit == 0)
            break;
        ended_with(KILLED, life);
        assert_contains(succeed("quartet " OTHER "--resume --output_dir out").out,
                        "finished already");
        succeed("cp other/report.html out");
        assert_same_run("out", "other");
        assert_string_equal(checkpoints_in("out"), "4 6");
    }
    assert_below(4, kills);
}

TEST(the_mark_of_release_0_1_still_sets_the_earlier_run_aside) {
    start_from("finished");
    assert_contains(
        succeed("touch out/OVERWRITING && quartet " OTHER "--resume --output_dir out").err,
        "starts afresh");
    assert_same_run("out", "other");
}

/* The first write that fails frees the reserve, and the second waits. */
TEST(a_full_disk_holds_the_run_up_until_there_is_room) {
    static const char *const moments[] = {"step 3", "save 1", "export 1"};
    for (size_t i = 0; i < COUNT_OF(moments); i++) {
        Outcome run =
            succeed("rm -rf out; " FAULTS("fill %s 2") RUN "--output_dir out", moments[i]);
        assert_contains(run.err, "is full; the run waits");
        assert_same_run("out", "finished");
    }
}

TEST(the_room_for_the_final_save_is_reserved) {
#define SMALL_DISK "mkdir -p small && unshare -rm sh -c 'mount -t tmpfs -o size=4m none small"
    if (shell(SMALL_DISK "'").exit != 0)
        skip();
    scratch_file("crowd", FAULTS("pause step 3") SFT
                 "--max_steps 6 --output_dir small/out" UNTIL_HELD
                 "cat /dev/zero >small/filler; kill -CONT $held; wait $! && "
                 "cmp small/out/model.safetensors finished/model.safetensors");
    assert_contains(succeed(SMALL_DISK " && timeout 100 sh crowd'").err, "No space left");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_without_a_folder_makes_one_and_only_no_save_saves_nothing),
        cmocka_unit_test(the_starting_model_may_go_while_the_run_lasts),
        cmocka_unit_test(what_is_no_run_s_is_refused_with_or_without_the_flag),
        cmocka_unit_test(weights_and_metrics_need_the_flag_even_without_the_rest_of_their_run),
        cmocka_unit_test(overwriting_replaces_all_of_the_earlier_run_and_nothing_else),
        cmocka_unit_test(overwriting_keeps_a_model_s_files_that_the_earlier_run_did_not_write),
        cmocka_unit_test(the_earlier_run_stays_whole_until_the_new_one_has_finished),
        cmocka_unit_test(an_overwrite_that_fails_before_its_first_step_leaves_no_trace),
        cmocka_unit_test(an_unfinished_overwrite_is_an_earlier_run_too),
        cmocka_unit_test(a_kill_while_the_runs_change_places_is_made_good_by_resume),
        cmocka_unit_test(the_mark_of_release_0_1_still_sets_the_earlier_run_aside),
        cmocka_unit_test(a_full_disk_holds_the_run_up_until_there_is_room),
        cmocka_unit_test(the_room_for_the_final_save_is_reserved),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
