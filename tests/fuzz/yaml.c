/* The input is the --config of a pipeline. */
#include "cli/config/credentials.h"
#include "cli/config/read.h"
#include "tests/fuzz/fuzz.h"

static void check_withholding(const char *command) {
    Text shown = {0}, restored = {0};
    credentials_withhold(&shown, "reward_command", command);
    if (credentials_restore(&restored, text_str(&shown).bytes) == OK)
        REQUIRE(str_equal(text_str(&restored), str_from(command)));
    text_free(&shown);
    text_free(&restored);
}

Status fuzz_yaml(Str input) {
    static const Command commands[STAGE_COUNT] = {SFT, REWARD, PPO};
    CommandLine pipeline = line_start(PIPELINE);
    pipeline.settings.config = fuzz_file("config.yaml", input);
    Status status = config_file_read(&pipeline);
    for (Stage stage = 0; stage < STAGE_COUNT && status == OK; stage++) {
        CommandLine step = line_derive(&pipeline, commands[stage]);
        status = config_file_read_section(&pipeline, stage, &step);
        if (step.settings.ppo.checker.command)
            check_withholding(step.settings.ppo.checker.command);
        line_free(&step);
    }
    line_free(&pipeline);
    return status == ERR_USAGE ? ERR_INPUT : status;
}
