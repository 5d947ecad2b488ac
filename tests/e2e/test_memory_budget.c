/* The flags of placement, the plan and the budget, from the command line. */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/program.h"

#define MIB 1048576.0
#define TINY_SFT "quartet sft --random_init --model tiny --data_path rows --max_steps 2 "
#define PPO_ON(model)                                                                              \
    "ppo --random_init --actor_model " model " --critic_model " model " --data_path rows "         \
    "--max_answer_seq_len 4 --ignore_eos --max_steps 1 "
#define LARGE_SFT "sft --random_init --model large --data_path rows --train_on all "

static int set_up(void **state) {
    (void)state;
    write_model("tiny", "gpt2", 64);
    write_model("large", "llama", 64); /* 42M parameters, of which the tables have 33M */
    succeed("sed -i 's/257/32000/; s/_size\": 32,/_size\": 512,/; s/_size\": 64/_size\": 2048/' "
            "large/config.json");
    succeed("for i in 1 2 3 4; do printf '{\"prompt\": \"%%30s\", \"chosen\": \"%%20s\", "
            "\"rejected\": \"x\"}\\n' $i $i; done >rows");
    return 0;
}

/* The table's row for a model, with runs of spaces squeezed and the figures left out. */
static const char *places(const char *flags, const char *model) {
    return succeed("quartet " PPO_ON(
                       "tiny") "--dry_run %s | grep '^%s  ' | grep -oE 'host|nvme' | xargs",
                   flags, model)
        .out;
}

TEST(each_switch_moves_its_own_models_at_any_stage_and_a_model_s_flag_wins) {
    static const char *const models[] = {"actor", "critic", "reference", "reward model"};
    static const char *const cases[][5] = {
        {"", "host host\n", "host host\n", "host\n", "host\n"},
        {"--offload_reward_model", "host host\n", "host host\n", "host\n", "nvme\n"},
        {"--offload_reward_model --critic_zero_stage 3", "host host\n", "host host\n", "host\n",
         "nvme\n"},
        {"--offload_reference_model --ref_zero_stage 1", "host host\n", "host host\n", "nvme\n",
         "host\n"},
        {"--offload --actor_zero_stage 2", "host nvme\n", "host nvme\n", "host\n", "host\n"},
        {"--offload --critic_zero_stage 3", "host nvme\n", "nvme nvme\n", "host\n", "host\n"},
        {"--offload --actor_offload_optimizer cpu --offload_reward_model --reward_offload_param "
         "none "
         "--actor_offload_param nvme --ref_offload_param nvme",
         "nvme host\n", "host nvme\n", "nvme\n", "host\n"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        for (size_t model = 0; model < COUNT_OF(models); model++)
            assert_string_equal(places(cases[i][0], models[model]), cases[i][model + 1]);
}

TEST(two_jobs_share_a_folder_leave_nothing_and_save_what_a_resident_run_does) {
    succeed("quartet " PPO_ON("tiny") "--output_dir resident && mkdir shared");
    succeed("echo '{\"aio\": {\"block_size\": 4096, \"queue_depth\": 2, \"thread_count\": 2}}' "
            ">aio.json");
    const char *line = "quartet " PPO_ON(
        "tiny") "--offload --actor_zero_stage 3 --critic_zero_stage 3 "
                "--offload_reward_model --offload_reference_model --nvme_path shared";
    succeed("%s --overwrite --output_dir a & job=$!; %s --output_dir b --aio_config aio.json && "
            "wait $job",
            line, line);
    succeed("diff -r -x metrics.jsonl -x run.json -x config.yaml -x report.html resident a && diff "
            "-r -x "
            "metrics.jsonl -x run.json -x config.yaml -x report.html resident b && rmdir "
            "shared");
    assert_below(0, number_at(events("a", "summary"), 0, "swap_read_bytes"));
    assert_below(0, number_at(events("a", "summary"), 0, "swap_written_bytes"));
    succeed("quartet generate --model a/actor --data_path rows >kept && test -s kept && "
            "quartet generate --model a/actor --data_path rows --offload_param nvme --nvme_path . "
            "| cmp kept");
}

TEST(a_pipeline_offloads_in_every_step) {
    succeed("quartet pipeline --random_init --model tiny --data_path rows --max_prompt_seq_len 40 "
            "--overwrite --output_dir all --offload --offload_reward_model");
    for (int step = 1; step <= 3; step++)
        assert_below(0, number_at(events(lasting_text("all/step%d", step), "summary"), 0,
                                  "swap_written_bytes"));
}

TEST(a_dry_run_needs_only_configs_and_writes_nothing) {
    succeed("mkdir bare && cp large/config.json bare");
    Outcome run = succeed(
        "quartet ppo --actor_model bare --critic_model bare --dry_run --offload --output_dir dry");
    static const char *const rows[] = {"\nload ",    "\nrollout ",        "\nupdate ",
                                       "\nsave ",    "written in a step", "\ntime: about ",
                                       " TB a day\n"};
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        assert_contains(run.out, rows[i]);
    assert_contains(succeed("quartet pipeline --model bare --dry_run --output_dir dry").out,
                    "\ncritic ");
    succeed("'" SOURCE_DIR "/scripts/run_step1.sh' dry --model bare --dry_run && test ! -e dry");
}

TEST(a_swap_without_a_folder_or_without_room_is_refused) {
    assert_refused(shell(TINY_SFT "--offload --no_save"), 2, "pass --nvme_path");
    assert_refused(shell("(ulimit -f 64; " TINY_SFT "--offload --nvme_path .)"), 1, "bytes");
    scratch_file("vast/config.json",
                 "{\"model_type\": \"gpt2\", \"vocab_size\": 9, \"n_embd\": 262144, "
                 "\"n_head\": 1024, \"n_layer\": 256}");
    assert_refused(shell("quartet sft --model vast --dry_run --offload --memory_budget 9000T "
                         "--overwrite --output_dir o"),
                   1, "the swap and the saved models would take");
    assert_refused(shell("quartet sft --model vast --dry_run"), 1, "more than this machine has");
    assert_refused(shell("quartet grpo --model vast --reward_command true --dry_run"), 1,
                   "--max_answer_seq_len");
}

TEST(the_plan_foretells_the_bytes_written) {
    static const char *const flags[] = {"", "--micro_batch_tokens 20",
                                        "--micro_batch_tokens 110 --dtype bf16"};
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        double written[2], planned = 0; /* loading writes too, so a step is the difference */
        for (int steps = 1; steps <= 2; steps++) {
            Outcome run = succeed(
                TINY_SFT "--max_steps %d --num_train_epochs 2 --train_on all --offload --overwrite "
                         "--output_dir o %s",
                steps, flags[i]);
            planned =
                strtod(strstr(strstr(run.err, "\nswap: "), ", and ") + strlen(", and "), NULL);
            written[steps - 1] = number_at(events("o", "summary"), 0, "swap_written_bytes");
        }
        assert_near((written[1] - written[0]) / MIB, planned, 0.06);
    }
}

/* Runs the program, and holds its plan to the peak that its parent sees. Gives that peak. */
static double check_peak(const char *arguments) {
    int status;
    struct rusage usage;
    const char *line = lasting_text("cd \"$SCRATCH\" && exec \"$QUARTET\" %s --threads 2 "
                                    "--overwrite --output_dir out >log 2>&1",
                                    arguments);
    pid_t child = fork();
    if (child == 0)
        _exit(execl("/bin/sh", "sh", "-c", line, (char *)NULL));
    assert_int_equal(wait4(child, &status, 0, &usage), child);
    if (status != 0)
        FAIL_TEST("%s failed:\n%s", arguments, shell("cat log").out);
    double peak = usage.ru_maxrss * 1024.0,
           plan = number_at(events("out", "summary"), 0, "planned_host_bytes");
    print_message("peak %.0f MiB, plan %.0f MiB\n", peak / MIB, plan / MIB);
    assert_below(peak, plan);
    assert_below(plan, 1.15 * peak + 64 * MIB);
    return peak;
}

TEST(the_peak_is_under_the_plan_and_close_to_it) {
    skip_under_sanitizers();
    check_peak(LARGE_SFT);
    check_peak(LARGE_SFT "--dtype bf16 --offload --zero_stage 3");
    check_peak("reward --random_init --model large --data_path rows --gradient_checkpointing");
    double resident = check_peak(PPO_ON("large"));
    assert_below(check_peak(PPO_ON("large") "--offload_reference_model --offload_reward_model"),
                 resident - 100 * MIB);
}

TEST(a_model_larger_than_the_budget_loads_trains_and_saves_within_it) {
    skip_under_sanitizers();
    assert_below(check_peak(LARGE_SFT "--memory_budget 150M --nvme_path ."), 150 * MIB);
    assert_below(150 * MIB, strtod(succeed("wc -c <out/model.safetensors").out, NULL));
}

TEST(a_run_that_cannot_fit_is_refused_with_a_setting_that_does) {
    skip_under_sanitizers();
    static const char *const budgets[] = {"300M", "1M"};
    for (size_t i = 0; i < COUNT_OF(budgets); i++) {
        Outcome run =
            shell("quartet " LARGE_SFT "--offload_optimizer none --memory_budget %s", budgets[i]);
        assert_refused(run, 1, "MiB over the budget of");
        const char *advice = strstr(run.err, "it fits with:") + strlen("it fits with:");
        assert_contains(advice, "--offload_optimizer nvme");
        check_peak(lasting_text(LARGE_SFT "--offload_optimizer none --memory_budget %s %.*s",
                                budgets[i], (int)strcspn(advice, "\n"), advice));
    }
}

TEST(the_advice_names_a_folder_for_the_swap_when_there_is_none) {
    skip_under_sanitizers();
    const char *line =
        "quartet score --random_init --model large --data_path rows --memory_budget 1M";
    succeed("%s $(%s 2>&1 | sed -n 's/.*it fits with://p') | grep chosen_score", line, line);
}

TEST(data_that_took_more_than_the_budget_to_read_is_refused) {
    skip_under_sanitizers();
    succeed(
        "printf '[{\"prompt\": \"a\", \"chosen\": \"b\", \"note\": \"%%60000000s\"}]' '' >bulky");
    assert_refused(shell(TINY_SFT "--data_path bulky --memory_budget 100M"), 1, "reading the data");
}

static const char *planned_changes(const char *flags) {
    succeed("mkdir -p deep && sed 's/layers\": 2/layers\": 24/; s/: 64}/: 512}/' large/config.json "
            ">deep/config.json");
    return succeed("quartet sft --model deep --dry_run %s | sed -n 's/.*the plan adds://p'", flags)
        .out;
}

/* This model's states take 2.0 GiB, and its activations 0.8 GiB. Where several plans fit, the
 * machine's speeds choose; tests/engine/plan/ has that choice. */
TEST(the_planner_takes_the_cheapest_steps_and_the_swap_only_when_it_is_offered) {
    skip_under_sanitizers();
    assert_string_equal(planned_changes("--memory_budget 4G --nvme_path ."), "");
    assert_string_equal(planned_changes("--memory_budget 2500M"), " --gradient_checkpointing\n");
    assert_contains(planned_changes("--memory_budget 2200M --nvme_path ."), " nvme\n");
    assert_contains(planned_changes("--memory_budget 2280M"),
                    " --gradient_checkpointing --micro_batch_tokens ");
    assert_contains(planned_changes("--memory_budget 600M --nvme_path ."),
                    " --offload_param nvme --offload_optimizer nvme\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_switch_moves_its_own_models_at_any_stage_and_a_model_s_flag_wins),
        cmocka_unit_test(two_jobs_share_a_folder_leave_nothing_and_save_what_a_resident_run_does),
        cmocka_unit_test(a_pipeline_offloads_in_every_step),
        cmocka_unit_test(a_dry_run_needs_only_configs_and_writes_nothing),
        cmocka_unit_test(a_swap_without_a_folder_or_without_room_is_refused),
        cmocka_unit_test(the_plan_foretells_the_bytes_written),
        cmocka_unit_test(the_peak_is_under_the_plan_and_close_to_it),
        cmocka_unit_test(a_model_larger_than_the_budget_loads_trains_and_saves_within_it),
        cmocka_unit_test(a_run_that_cannot_fit_is_refused_with_a_setting_that_does),
        cmocka_unit_test(the_advice_names_a_folder_for_the_swap_when_there_is_none),
        cmocka_unit_test(data_that_took_more_than_the_budget_to_read_is_refused),
        cmocka_unit_test(the_planner_takes_the_cheapest_steps_and_the_swap_only_when_it_is_offered),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
