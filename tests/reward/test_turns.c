/* Workers, named parts and several turns, from the command line. A token is a byte here, and about
 * one in eight ends a turn. */
#include "base/memory.h"
#include "tests/e2e/mock_reward_server.h"
#include "tests/support/program.h"

#define COMMON                                                                                     \
    "--random_init --data_path rows --eval_data_path rows --max_answer_seq_len 24 --max_steps 4 "  \
    "--num_samples_per_prompt 4 --stop {a..z} {0..5} --output_dir out "
#define GRPO "quartet grpo --model model " COMMON
#define PPO "quartet ppo --actor_model model " COMMON
#define FRESH GRPO "--overwrite "
#define TURNS "--reward_command ./tool --max_turns 3 "

enum { CONTEXT = 32 };

static MockRewards *server;

static void write_checker(const char *name, const char *action) {
    scratch_file(name, lasting_text("#!/bin/sh\nsay() { printf '%%s\\n' \"$1\"; }\n"
                                    "while IFS= read -r line; do\n%s\ndone\n",
                                    action));
    succeed("chmod +x '%s'", name);
}

/* What it says depends on the line alone. */
#define TOOL                                                                                       \
    "if [ $((${#line} % 4)) = 0 ]; then\n"                                                         \
    "say \"{\\\"score\\\": $((${#line} % 7)), \\\"scores\\\": {\\\"size\\\": ${#line}}}\"\n"       \
    "else say \"{\\\"observation\\\": \\\"$((${#line} % 13))\\\"}\"; fi"

static int set_up(void **state) {
    (void)state;
    scratch_file("rows", "{\"prompt\": \"ab\", \"turn\": \"left\", \"answer\": 3}\n"
                         "{\"prompt\": \"a long prompt, this\", \"answer\": \"#### 4\"}\n");
    write_model("model", "llama", CONTEXT);
    write_checker("tool", TOOL);
    unsetenv("http_proxy"), unsetenv("all_proxy"), unsetenv("ALL_PROXY");
    server = mock_rewards_start();
    return 0;
}

static void assert_same_results(const char *a, const char *b) {
    succeed("for file in $(cd %s; find . -name '*.safetensors' ! -path '*/checkpoints/*') "
            "samples.jsonl groups.jsonl; do cmp %s/$file %s/$file; done",
            a, a, b);
    succeed("untimed() { grep -v summary $1/metrics.jsonl | sed -E 's/seconds\": [^,}]*//g'; }; "
            "diff <(untimed %s) <(untimed %s)",
            a, b);
}

TEST(results_do_not_depend_on_the_workers) {
    succeed(FRESH TURNS "--output_dir one && " FRESH TURNS "--reward_workers 3");
    assert_below(1.2, number_at(events("out", "train"), 0, "turns"));
    assert_same_results("one", "out");

    int requests = server->requests;
    succeed(FRESH "--reward_url %s --output_dir one", server->url);
    assert_int_equal(server->requests - requests, 4 + 2);
    succeed(FRESH "--reward_url %s --reward_workers 3", server->url);
    assert_int_equal(server->requests - requests, 4 + 2 + 4 * 8 + 2 * 2);
    assert_same_results("one", "out");
}

TEST(a_killed_run_resumes_to_the_same_bits) {
    static const char *const commands[] = {GRPO "--beta 0.1 ", PPO "--lam 0.9 --ppo_epochs 2 "};
    write_checker("killer", "case $line in *'\"turn\": 2'*) [ -d out/checkpoints/*2 ] && "
                            "kill -9 $(cat pid); esac\n" TOOL);
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        succeed("rm -rf out whole; %s" TURNS "--output_dir whole", commands[i]);
        Outcome killed = shell("sh -c 'echo $$ >pid; exec \"$0\" \"$@\"' \"$QUARTET\" %s"
                               "--reward_command ./killer --max_turns 3 --save_steps 2; exit $?",
                               commands[i] + strlen("quartet"));
        assert_int_equal(killed.exit, 128 + 9);
        assert_contains(succeed("%s" TURNS "--resume --reward_workers 2", commands[i]).err,
                        "resuming after step 2");
        assert_same_results("whole", "out");
    }
}

TEST(ranks_play_the_same_episodes) {
    need_mpi();
    succeed(FRESH TURNS "--max_steps 1 --output_dir one");
    succeed("mpirun -n 2 --oversubscribe \"$QUARTET\" %s --max_steps 1 --reward_workers 2",
            &(FRESH TURNS)[strlen("quartet")]);
    succeed("cmp one/groups.jsonl out/groups.jsonl");
}

TEST(a_program_is_told_the_turn_and_what_came_before) {
    write_checker("noting",
                  "say \"$line\" >>asked\n"
                  "say '{\"score\": 1, \"observation\": \"\\\\\\\"\\ud83d\\ude00\\ud83d\"}'");
    succeed(FRESH "--reward_command ./noting --max_turns 2");
    const char *asked = succeed("cat asked").out;
    assert_contains(asked, "\"turn\": 1, \"last_turn\": false, \"history\": [], \"row_turn\": ");
    assert_contains(asked,
                    "\"turn\": 2, \"last_turn\": true, \"history\": [{\"role\": \"assistant\"");
    assert_contains(asked, "{\"role\": \"user\", \"content\": \"\\\\\\\"\U0001F600\uFFFD\"}]");
    assert_null(strstr(asked, "\"turn\": 3"));
    const cJSON *train = events("out", "train");
    assert_near(number_at(train, 0, "reward"), number_at(train, 0, "turns"), 0);

    succeed("rm asked; " FRESH "--reward_command ./noting && grep -q '\"turn\": \"left\"' asked");
    assert_near(number_at(events("out", "train"), 0, "reward"), 1, 0);
}

TEST(an_episode_ends_with_its_room_and_then_counts_as_cut_off) {
    write_checker("endless", "say '{\"observation\": \"!!!!\"}'");
    succeed(FRESH "--reward_command ./endless --max_turns 99 --reward_checker number");
    const cJSON *train = events("out", "train");
    for (int step = 0; step < 4; step++) {
        double own = number_at(train, step, "answer_length"),
               turns = number_at(train, step, "turns");
        assert_near(number_at(train, step, "truncated_fraction"), 1, 0);
        assert_near(number_at(train, step, "reward/number"), 0, 0);
        assert_near(number_at(train, step, "tokens") / 8, (2 + 19) / 2.0 + own + 4 * (turns - 1),
                    0);
        assert_in_range(number_at(train, step, "tokens"), 4 * (2 + 24 + CONTEXT) - 8 * 4,
                        4 * (2 + 24 + CONTEXT));
    }
    write_checker("long", "say '{\"score\": 1, \"observation\": \"'$(printf %099d 0)'\"}'");
    succeed(FRESH "--reward_command ./long --max_turns 3");
    assert_near(number_at(events("out", "train"), 0, "turns"), 1, 0);
    assert_near(number_at(events("out", "train"), 0, "truncated_fraction"), 1, 0);
    assert_near(number_at(events("out", "train"), 0, "reward"), 1, 0);
    assert_failed(shell(FRESH "--reward_command ./endless"), 1, "an observation needs --max_turns");
    assert_refused(shell(FRESH "--reward_checker json --max_turns 2"), 2, "--max_turns is for a");
    write_checker("odd", "say '{\"observation\": {\"role\": \"king\", \"content\": \"\"}}'");
    assert_failed(shell(FRESH "--reward_command ./odd --max_turns 2"), 1, "tool or user");
}

TEST(a_server_observes_and_names_parts) {
    server->faulty = server->requests;
    server->faults = 1;
    server->fault = "200 OK\r\n\r\n{\"rewards\": [null, 5], \"observations\": [\"?!\", null], "
                    "\"scores\": [1, 2], \"extra_logs\": {\"each\": [1, 2], \"mean\": 7}}";
    succeed(FRESH "--reward_url %s --max_turns 2", server->url);
    const cJSON *eval = events("out", "eval");
    assert_near(number_at(eval, 0, "turns"), 1.5, 0);
    assert_near(number_at(eval, 0, "reward"), (2 + 5) / 2.0, 0);
    assert_near(number_at(eval, 0, "reward/each"), 1.5, 0);
    assert_near(number_at(eval, 0, "reward/mean"), 7, 0);
    assert_contains(server->body, "\"turns\": [1, 1], \"last_turns\": [");
    assert_contains(succeed("head -n 1 out/samples.jsonl").out, "\"content\": \"?!\"}]");
}

TEST(a_reward_model_reads_all_turns) {
    scratch_file("pairs", "{\"prompt\": \"a\", \"chosen\": \"b\", \"rejected\": \"c\"}\n");
    write_model("wide", "llama", 512);
    succeed("quartet reward --random_init --model wide --data_path pairs --output_dir judge");
    static const char *const templates[] = {"", "--chat_template human_assistant"};
    for (size_t i = 0; i < COUNT_OF(templates); i++) {
        double scores[2];
        for (int k = 0; k < 2; k++) {
            write_checker("silent", lasting_text("say '{\"observation\": \"%c\"}'", "!?"[k]));
            succeed(FRESH
                    "--model wide --reward_model judge --reward_command ./silent --max_turns 2 "
                    "--max_steps 1 --max_answer_seq_len 128 %s",
                    templates[i]);
            scores[k] = number_at(events("out", "eval"), 0, "reward");
            assert_near(number_at(events("out", "eval"), 0, "turns"), 2, 0);
        }
        assert_below(0, fabs(scores[0] - scores[1]));
    }
}

TEST(eval_and_generate_play_the_episodes_of_training) {
#define PLAYED                                                                                     \
    "--model model --random_init --data_path rows --temperature 1 --stop {a..z} {0..5} " TURNS
    scratch_file("short", "{\"prompt\": \"ab\"}\n{\"prompt\": \"cde\"}\n{\"prompt\": \"f\"}\n");
    succeed(FRESH TURNS "--eval_data_path short --max_steps 1");
    const cJSON *samples = json_lines(succeed("cat out/samples.jsonl").out);
    const cJSON *rows =
        json_lines(succeed("quartet generate " PLAYED
                           "--data_path short --max_new_tokens 24 --best_of 1 --pass_score 0 "
                           "| tee best")
                       .out);
    int observations = 0;
    for (int i = 0; i < 3; i++) {
        int earlier = cJSON_GetArraySize(json_member(cJSON_GetArrayItem(samples, i), "history"));
        const cJSON *turns = member_at(rows, i, "chosen");
        assert_int_equal(cJSON_GetArraySize(turns), earlier + 1);
        assert_string_equal(member_at(turns, -1, "content")->valuestring,
                            member_at(samples, i, "answer")->valuestring);
        assert_near(number_at(rows, i, "chosen_score"), number_at(samples, i, "reward"), 0);
        observations += earlier / 2;
    }
    assert_true(observations > 0);
    write_model("roomy", "llama", 256);
    succeed("quartet sft --model roomy --random_init --data_path best --no_save");
    assert_contains(
        succeed("quartet eval " PLAYED "--data_path short --max_new_tokens 24 --print_answers").out,
        "[user: ");
}

TEST(parts_reach_the_metrics_the_groups_and_the_report_as_text) {
    write_checker("parts", "case $line in *long*) part=null;; *) part=3;; esac\n"
                           "say '{\"score\": '${#line}', \"scores\": {\"<i>\\\"\\u001b\": true, "
                           "\"some\": '$part', \"why\": \"no\"}}'");
    Outcome run =
        succeed(FRESH "--reward_command ./parts --enable_tensorboard --tensorboard_path tb");
    assert_contains(run.err, "score \"why\" is not logged");
    assert_null(strchr(run.err, '\033'));
    assert_near(number_at(events("out", "train"), 3, "reward/<i>\"\033"), 1, 0);
    assert_near(number_at(events("out", "eval"), 0, "reward/some"), 3, 0);
    succeed("grep -rq train/reward/some tb");

    const cJSON *groups = json_lines(succeed("cat out/groups.jsonl").out);
    double total = 0, advantages = 0;
    assert_int_equal(cJSON_GetArraySize(groups), 4 * 8);
    for (int i = 0; i < 8; i++) {
        assert_near(number_at(groups, i, "group"), i >= 4, 0);
        total += number_at(groups, i, "reward");
        advantages += number_at(groups, i, "advantage");
    }
    assert_near(total / 8, number_at(events("out", "train"), 0, "reward"), 0);
    assert_near(advantages, 0, 1e-5);
    const char *page = succeed("cat out/report.html").out;
    assert_null(strstr(page, "<i>"));
    assert_contains(page, "<figcaption>reward/&#60;i");
    assert_contains(page, "<bdi>some</bdi> <b>3.00</b>");
    assert_contains(page, "Groups after 3 steps");
}

TEST(a_built_in_checker_needs_no_program_but_a_label_in_each_row) {
    succeed(FRESH "--reward_checker number --num_samples_per_prompt 32 --max_steps 1");
    const cJSON *groups = json_lines(succeed("cat out/groups.jsonl").out);
    assert_int_equal(cJSON_GetArraySize(groups), 32);
    assert_below(0, number_at(events("out", "train"), 0, "reward"));
    assert_refused(shell(FRESH "--reward_checker number --reward_label_column turn"), 1,
                   "rows:1: the label `left` ends in no single number");
}

/* Any one letter passes, and the next ends the answer. */
TEST(a_built_in_checker_reads_neither_a_stop_string_nor_an_open_thought) {
    succeed("letters=$(printf '\"%%s\", ' {A..Z}); for prompt in a '<think>'; do "
            "echo \"{\\\"prompt\\\": \\\"$prompt\\\", \\\"label\\\": [$letters 0]}\" >\"$prompt\"; "
            "done");
#define LETTERS                                                                                    \
    FRESH "--reward_checker exact --num_samples_per_prompt 400 --max_steps 1 "                     \
          "--max_answer_seq_len 2 "
    succeed(LETTERS "--data_path a --eval_data_path a");
    succeed("grep -qE '\"answer\": \"[A-Z][a-z]\", \"reward\": 1' out/groups.jsonl");
    succeed(LETTERS "--data_path '<think>' --eval_data_path a");
    assert_near(number_at(events("out", "train"), 0, "reward"), 0, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_do_not_depend_on_the_workers),
        cmocka_unit_test(a_killed_run_resumes_to_the_same_bits),
        cmocka_unit_test(ranks_play_the_same_episodes),
        cmocka_unit_test(a_program_is_told_the_turn_and_what_came_before),
        cmocka_unit_test(an_episode_ends_with_its_room_and_then_counts_as_cut_off),
        cmocka_unit_test(a_server_observes_and_names_parts),
        cmocka_unit_test(a_reward_model_reads_all_turns),
        cmocka_unit_test(eval_and_generate_play_the_episodes_of_training),
        cmocka_unit_test(parts_reach_the_metrics_the_groups_and_the_report_as_text),
        cmocka_unit_test(a_built_in_checker_needs_no_program_but_a_label_in_each_row),
        cmocka_unit_test(a_built_in_checker_reads_neither_a_stop_string_nor_an_open_thought),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
