/* A run moves between rank counts and placements, in the middle of an epoch. */
#include "tests/e2e/checkpoint/runs.h"

#define MPIRUN "mpirun --timeout 300 --oversubscribe --bind-to none "
#define RUN PPO "--max_steps 7 --print_answers --resume "
/* On two ranks, these make the steps and updates of the flags in PPO. */
#define HALVED "--per_device_generation_batch_size 2 --per_device_training_batch_size 1 "
#define ON_NVME OFFLOADED "--nvme_path swap "

static int set_up(void **state) {
#ifdef MPI_MODULE
    setenv("QUARTET_MPI_MODULE", MPI_MODULE, true); /* quartet_faulty is not beside it */
#endif
    runs_set_up(state);
    succeed("quartet " RUN "--output_dir whole >whole.log");
    return 0;
}

static const cJSON *outputs(const char *command, const char *folder, const char *model) {
    return json_lines(
        succeed("quartet %s --data_path rows.jsonl --model %s/%s", command, folder, model).out);
}

static void assert_same_continuation(const char *folder) {
    const char *answer = "generate --temperature 0 --max_new_tokens 4";
    succeed("grep '^--- ' whole.log >.expected && grep '^--- ' %s.log | diff - .expected >&2",
            folder); /* every step's prompts and answers */
    assert_close_lines(events(folder, NULL), events("whole", NULL));
    assert_close_lines(outputs("score", folder, "critic"), outputs("score", "whole", "critic"));
    assert_close_lines(outputs(answer, folder, "actor_ema"), outputs(answer, "whole", "actor_ema"));
}

TEST(two_ranks_on_nvme_stop_when_one_gets_a_signal_and_resume_as_one_in_memory) {
#define TWO RUN HALVED ON_NVME "--output_dir down "
    need_mpi();
    Outcome run =
        END_WITH(STOPPED, MPIRUN "-np 1 \"$QUARTET\" " TWO ": -np 1 " FAULTS("hold rollout 5") TWO
                 ">down.log" UNTIL_HELD "kill $held; wait $!");
    assert_contains(run.err, "stopped by another rank after step 4 of 7");
    run = succeed("rm -r swap && quartet " RUN HALVED "--output_dir down >>down.log");
    assert_contains(run.err, "began on 2 ranks and now has 1; a step keeps its rows");
    assert_null(strstr(run.err, "changed settings"));
    assert_same_continuation("down");
}

TEST(one_rank_resumes_as_two_on_nvme_and_they_stop_when_mpirun_gets_sigusr1) {
    need_mpi();
    END_WITH(KILLED, FAULTS("kill step 3") RUN "--save_steps 2 --output_dir up >up.log");
    Outcome run = END_WITH(STOPPED, MPIRUN "-np 1 " FAULTS("hold rollout 4") RUN ON_NVME
                           "--output_dir up : -np 1 \"$QUARTET\" " RUN ON_NVME
                           "--output_dir up >>up.log" UNTIL_HELD "kill -s USR1 $!; wait $!");
    assert_contains(run.err, "stopped by SIGUSR1 after step 5 of 7");
    succeed(MPIRUN "-np 2 \"$QUARTET\" " RUN HALVED
                   "--actor_zero_stage 1 --critic_zero_stage 2 --output_dir up >>up.log");
    assert_same_continuation("up");
}

TEST(on_one_rank_a_change_of_placement_changes_no_bit) {
    END_WITH(KILLED, FAULTS("kill step 3") RUN ON_NVME "--save_steps 2 --output_dir about");
    END_WITH(KILLED, "rm -r swap; " FAULTS("kill step 3") RUN "--save_steps 2 --output_dir about");
    succeed("quartet " RUN ON_NVME "--output_dir about");
    assert_same_run("about", "whole");
}

/* The model's MLP has moments in 8 bits, which the ranks' shards cut in the middle of a tensor. */
TEST(moments_in_8_bits_keep_their_bits_through_any_sharding) {
#define NARROW                                                                                     \
    "sft --model '" SOURCE_DIR "/tests/fixtures/checkpoint-v2/student' --data_path rows.jsonl "    \
    "--optim adamw_8bit --per_device_train_batch_size 2 --max_steps 4 --save_steps 2 "
    need_mpi();
    succeed(MPIRUN "-np 2 \"$QUARTET\" " NARROW "--zero_stage 0 --output_dir narrow");
    succeed(
        "mkdir -p sharded/checkpoints && cp -r narrow/checkpoints/*2 sharded/checkpoints && " MPIRUN
        "-np 2 \"$QUARTET\" " NARROW "--zero_stage 1 --offload --resume --output_dir sharded");
    succeed("cmp {narrow,sharded}/checkpoints/step-000004/model.state.safetensors");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_ranks_on_nvme_stop_when_one_gets_a_signal_and_resume_as_one_in_memory),
        cmocka_unit_test(one_rank_resumes_as_two_on_nvme_and_they_stop_when_mpirun_gets_sigusr1),
        cmocka_unit_test(moments_in_8_bits_keep_their_bits_through_any_sharding),
        cmocka_unit_test(on_one_rank_a_change_of_placement_changes_no_bit),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
