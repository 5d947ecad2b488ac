/* --report_to mlflow, against a mock. tests/oracle/check_mlflow.py has the real server. */
#include <unistd.h>

#include "base/log.h"
#include "orchestrator/metrics/tracker.h"
#include "tests/e2e/mock_mlflow.h"
#include "tests/support/program.h"

#define SFT                                                                                        \
    "quartet sft --model_name_or_path tiny --random_init --data_path rows --max_steps 6 "          \
    "--report_to mlflow "

static MockMlflow *server;

static int set_up(void **state __attribute__((unused))) {
    server = mock_mlflow_start();
    setenv("no_proxy", "*", true);
    write_model("tiny", "llama", 256);
    succeed("head -n 2 " EXAMPLES "/train.jsonl >rows");
    return 0;
}

static void use(const char *url) {
    memset(&server->state, 0, sizeof server->state);
    setenv("MLFLOW_TRACKING_URI", url, true);
}

static void assert_one_record(int steps, const char *status) {
    assert_int_equal(server->state.runs, 1);
    assert_string_equal(server->state.status, status);
    for (int step = 1; step < MOCK_STEPS; step++)
        assert_int_equal(server->state.losses[step], step <= steps);
}

TEST(the_server_gets_settings_metrics_and_files_and_no_file_gets_the_token) {
    use(server->url);
    Outcome run =
        succeed("MLFLOW_TRACKING_TOKEN=hush MLFLOW_EXPERIMENT_NAME='a b&c' "
                "MLFLOW_TAGS='{\"team\": \"red\"}' " SFT "--run_name first --output_dir a");
    assert_contains(run.err, "/#/experiments/7/runs/r1");
    assert_one_record(6, "FINISHED");
    assert_contains(server->state.authorization, "Bearer hush");
    const char *heard = server->state.heard;
    assert_contains(heard, "experiment_name=a%20b%26c ");
    assert_contains(heard, "{\"key\": \"mlflow.runName\", \"value\": \"first\"}");
    assert_contains(heard, "{\"key\": \"team\", \"value\": \"red\"}");
    assert_contains(heard, "{\"key\": \"max_seq_len\", \"value\": \"256\"}");
    assert_contains(heard, lasting_text("\"value\": %s}",
                                        decimal(number_at(events("a", "train"), 5, "loss")).text));
    assert_contains(heard, "PUT /api/2.0/mlflow-artifacts/artifacts/7/r1/artifacts/report.html ");
    assert_contains(heard, "quartet sft --config config.yaml");
    assert_null(strstr(heard, "hush"));
    succeed("no grep -r hush a");
}

TEST(a_resumed_run_sends_no_step_twice_and_a_repeat_is_another_record) {
    use(server->url);
    succeed(SFT
            "--save_steps 3 --output_dir b; rm -r b/*.safetensors b/[cgt]*.json b/checkpoints/*6; "
            "quartet sft --resume --output_dir b --max_steps 8");
    assert_one_record(8, "FINISHED");
    succeed("quartet sft --config b/config.yaml --no_save --save_steps 0");
    assert_int_equal(server->state.runs, 2);
}

TEST(a_server_that_is_down_costs_a_warning_and_gets_the_run_later) {
    use(lasting_text("http://me:hush@%s", server->closed_url + strlen("http://")));
    Outcome run = succeed(SFT "--output_dir c");
    assert_contains(run.err, "lacks some of the run");
    assert_null(strstr(run.err, "hush"));
    use(server->url);
    succeed("no grep -r hush c; quartet sft --resume --output_dir c");
    assert_one_record(6, "FINISHED");
}

TEST(a_missing_address_or_an_unknown_tracker_is_refused_at_once) {
    use("sqlite:///mlflow.db");
    assert_refused(shell(SFT), 2, "needs a server's address in MLFLOW_TRACKING_URI");
    assert_refused(shell(SFT "wandb --report_to wandb"), 2, "`wandb sync`");
}

static Tracker *begin_with_steps(int steps) {
    Tracker *tracker;
    assert_ok(tracker_open(&tracker, "run", false));
    tracker_begin(tracker, str_from("{\"tracking_id\": \"ab\"}"), NULL);
    for (int step = 1; step <= steps; step++)
        tracker_record(tracker, "train", step,
                       (Metric[]){{"loss", step}, {"reward/\"é/../x", NAN}, {0}});
    return tracker;
}

TEST(a_lost_reply_makes_no_second_point) {
    use(server->url);
    server->state.lost_replies = 1;
    Tracker *tracker = begin_with_steps(5);
    while (__atomic_load_n(&server->state.lost_replies, __ATOMIC_RELAXED) > 0)
        usleep(1000);
    tracker_end(tracker, ERR_STOPPED, NULL);
    tracker_close(tracker, clock_seconds() + 100);
    assert_one_record(5, "KILLED");
    assert_contains(server->state.heard, "\"train/reward_2F_22_C3_A9_2F_2E_2E_2Fx\", \"step\": 1,");
}

/* The alarm ends the program if a call waits for the request's timeout. */
TEST(a_silent_server_is_not_waited_for) {
    use(server->silent_url);
    setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1000", true);
    alarm(200);
    Tracker *tracker = begin_with_steps(5000);
    tracker_end(tracker, OK, NULL);
    tracker_close(tracker, clock_seconds() + 0.1);
    alarm(0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_server_gets_settings_metrics_and_files_and_no_file_gets_the_token),
        cmocka_unit_test(a_resumed_run_sends_no_step_twice_and_a_repeat_is_another_record),
        cmocka_unit_test(a_server_that_is_down_costs_a_warning_and_gets_the_run_later),
        cmocka_unit_test(a_missing_address_or_an_unknown_tracker_is_refused_at_once),
        cmocka_unit_test(a_lost_reply_makes_no_second_point),
        cmocka_unit_test(a_silent_server_is_not_waited_for),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
