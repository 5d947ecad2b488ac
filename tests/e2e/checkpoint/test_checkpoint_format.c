/* Each version still resumes, and damage to any of its files is found. */
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "orchestrator/output/checkpoint.h"
#include "tests/e2e/checkpoint/runs.h"

#define RESUME "quartet ppo $(cat '" FIXTURE "/flags') --resume --output_dir out "
#define SAVED "out/checkpoints/step-000002"
#define NEWER "out/checkpoints/step-000004"

static void start_from_version_1(void) {
    succeed("rm -rf out && mkdir -p out/checkpoints && cp -r '" FIXTURE "/step-000002' " SAVED);
}

static const cJSON *lines_of(const char *command) {
    return json_lines(succeed("%s", command).out);
}

TEST(version_1_resumes_to_its_recorded_results) {
    static const char *const kernels[] = {"auto", "portable"};
    for (size_t i = 0; i < COUNT_OF(kernels); i++) {
        start_from_version_1();
        Outcome run = succeed(RESUME "--cpu_kernels %s", kernels[i]);
        assert_contains(run.err, "resuming after step 2");
        assert_null(strstr(run.err, "not the same"));
        assert_close_lines(events("out", NULL), lines_of("cat '" FIXTURE "/unbroken.jsonl'"));
    }
    assert_close_lines(lines_of("quartet score --data_path rows.jsonl --model out/critic"),
                       lines_of("cat '" FIXTURE "/scores.jsonl'"));
    assert_close_lines(lines_of("quartet generate --data_path rows.jsonl --temperature 0 "
                                "--max_new_tokens 4 --model out/actor_ema"),
                       lines_of("cat '" FIXTURE "/answers.jsonl'"));
}

#define VERSION_2 SOURCE_DIR "/tests/fixtures/checkpoint-v2"

TEST(version_2_resumes_to_its_recorded_results) {
    succeed("rm -rf out && mkdir -p out/checkpoints && cp -r '" VERSION_2 "/student' . && "
            "cp -r '" VERSION_2 "/step-000002' " SAVED);
    const char *resume = "quartet distill $(cat '" VERSION_2 "/flags') --resume --output_dir out";
    assert_refused(shell("%s --optim adamw", resume), 1, "--optim");
    assert_contains(succeed("%s", resume).err, "resuming after step 2");
    assert_close_lines(events("out", NULL), lines_of("cat '" VERSION_2 "/unbroken.jsonl'"));
}

/* As another release would have written it. */
static void rewrite_state(const char *script) {
    FileSum sum;
    start_from_version_1();
    succeed("sed -i '%s' " SAVED "/state.json", script);
    assert_ok(file_sum(scratch_path(SAVED "/state.json"), &sum));
    succeed("sed -i '$s/.*/%08" PRIx32 " %" PRIu64 " state.json/' " SAVED "/CHECKSUMS", sum.crc,
            sum.bytes);
}

TEST(a_newer_version_is_refused_and_left_alone) {
    rewrite_state("s/\"version\": 1/\"version\": 999/");
    assert_refused(shell(RESUME), 1, "its format is version 999");
    assert_string_equal(checkpoints_in("out"), "2");
}

TEST(unknown_and_missing_terms_and_digests_of_another_kind_do_not_refuse_it) {
    rewrite_state("s/\"--seed\"/\"--gone\"/; s/\\(\"--data_path\": \"#\\)1:./\\10:x/");
    assert_contains(succeed(RESUME).err, "(the tokens of --data_path: this release cannot tell)");
}

TEST(a_flag_that_is_newer_than_the_checkpoint_counts_as_changed_if_it_is_given) {
    start_from_version_1();
    assert_refused(shell(RESUME "--optim adamw_8bit"), 1, "--optim: adamw before, adamw_8bit now");
    assert_contains(succeed(RESUME "--ref_bits 8").err,
                    "settings (--ref_bits: auto before, 8 now)");
}

TEST(damage_to_any_file_is_named_and_the_checkpoint_before_is_used) {
    static const char *const files[] = {"actor.state.safetensors",
                                        "critic.state.safetensors",
                                        "ema.state.safetensors",
                                        "metrics.jsonl",
                                        "state.json",
                                        "CHECKSUMS"};
    static const char *const damages[] = {
        "truncate -s -1 $f", "rm $f",
        ("byte=$(od -An -tu1 -j99 -N1 $f) && printf \"\\\\$(printf %o $((byte ^ 4)))\" | "
         "dd of=$f bs=1 seek=99 conv=notrunc")};
    start_from_version_1();
    succeed(RESUME "--save_steps 4 && mv out whole");
    for (size_t i = 0; i < COUNT_OF(files) * COUNT_OF(damages); i++) {
        const char *file = files[i / COUNT_OF(damages)];
        succeed("rm -rf out && mkdir out && cp -r whole/checkpoints out && f=" NEWER "/%s && %s",
                file, damages[i % COUNT_OF(damages)]);
        assert_fails(checkpoint_verify(scratch_path(NEWER), NULL), ERR_INPUT, file);
        if (i % 4 != 0 && !long_tests_wanted())
            continue;
        Outcome run = succeed(RESUME "--save_steps 4");
        assert_contains(run.err, "warning: the checkpoint of step 4 is damaged: ");
        assert_contains(run.err, file);
        assert_contains(run.err, "resuming after step 2");
        assert_same_run("out", "whole");
        assert_string_equal(checkpoints_in("out"), "2 4 4.damaged");
    }
}

TEST(every_flipped_bit_and_every_cut_of_the_list_of_checksums_shows) {
    const char *folder = scratch_path(SAVED), *path = scratch_path(SAVED "/CHECKSUMS");
    Text list = {0};
    start_from_version_1();
    assert_ok(file_read(path, &list));
    int descriptor = open(path, O_WRONLY);
    for (size_t bit = 0; bit < 8 * list.length; bit++) {
        char flipped = (char)(list.bytes[bit / 8] ^ 1 << bit % 8);
        assert_int_equal(pwrite(descriptor, &flipped, 1, bit / 8), 1);
        assert_fails(checkpoint_verify(folder, NULL), ERR_INPUT, "CHECKSUMS");
        assert_int_equal(pwrite(descriptor, list.bytes + bit / 8, 1, bit / 8), 1);
    }
    assert_ok(checkpoint_verify(folder, NULL));
    for (size_t length = list.length; length-- > 0;) {
        assert_int_equal(ftruncate(descriptor, length), 0);
        assert_fails(checkpoint_verify(folder, NULL), ERR_INPUT, "CHECKSUMS");
    }
    close(descriptor);
    text_free(&list);
}

TEST(with_all_checkpoints_damaged_the_run_does_not_start_afresh) {
    start_from_version_1();
    assert_refused(shell("rm " SAVED "/state.json && " RESUME), 1, "every checkpoint in out is");
    assert_string_equal(checkpoints_in("out"), "2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_1_resumes_to_its_recorded_results),
        cmocka_unit_test(version_2_resumes_to_its_recorded_results),
        cmocka_unit_test(a_newer_version_is_refused_and_left_alone),
        cmocka_unit_test(unknown_and_missing_terms_and_digests_of_another_kind_do_not_refuse_it),
        cmocka_unit_test(a_flag_that_is_newer_than_the_checkpoint_counts_as_changed_if_it_is_given),
        cmocka_unit_test(damage_to_any_file_is_named_and_the_checkpoint_before_is_used),
        cmocka_unit_test(every_flipped_bit_and_every_cut_of_the_list_of_checksums_shows),
        cmocka_unit_test(with_all_checkpoints_damaged_the_run_does_not_start_afresh),
    };
    return cmocka_run_group_tests(tests, runs_set_up, NULL);
}
