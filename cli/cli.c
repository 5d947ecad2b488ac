#include "cli/cli.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "cli/config/read.h"
#include "cli/config/write.h"
#include "cli/deepspeed/stand_in.h"
#include "cli/flags/manual.h"
#include "cli/flags/resolve.h"
#include "cli/flags/resume.h"
#include "cli/pipeline.h"
#include "cli/report/end_of_run.h"
#include "cli/report/report.h"
#include "cli/tracking.h"
#include "engine/comm/world.h"
#include "engine/swap/tune.h"
#include "orchestrator/commands.h"
#include "orchestrator/output/output.h"

static Status run_nvme_tune(const Settings *settings) {
    return swap_tune(settings->run.nvme_path, settings->io_size);
}

/* A command has one of the three functions. */
typedef struct {
    Command command;
    Status (*run)(const Settings *settings);
    Status (*run_line)(CommandLine *line); /* gets the user's flags alone, unchecked */
    Status (*run_words)(Words words);
} Handler;

static const Handler handlers[] = {
    {PIPELINE, .run_line = pipeline_command},
    {SFT, .run = sft_run},
    {REWARD, .run = reward_run},
    {PPO, .run = ppo_run},
    {GRPO, .run = grpo_run},
    {DISTILL, .run = distill_run},
    {DPO, .run = dpo_run},
    {KTO, .run = kto_run},
    {REPORT, .run_words = report_run},
    {EXPORT, .run = export_run},
    {CHAT, .run = chat_run},
    {EVAL, .run = eval_run},
    {GENERATE, .run = generate_run},
    {SCORE, .run = score_run},
    {DATA, .run = data_run},
    {TOKENIZE, .run = tokenize_run},
    {ESTIMATE, .run = estimate_run},
    {NVME_TUNE, .run = run_nvme_tune},
    {SELFTEST, .run = selftest_run},
    {LAUNCHER, .run_words = stand_in_run},
    {0, .run_words = manual_run},
};

static const Handler *handler_of(const CommandInfo *entry) {
    const Handler *handler = handlers;
    for (; handler->command != entry->command; handler++)
        assert(handler + 1 < handlers + COUNT_OF(handlers));
    return handler;
}

/* All ranks have the same results, and the first prints them. */
static Status join_ranks(void) {
    TRY(world_join());
    if (world_joined()->rank == 0)
        return OK;
    log_silence();
    return freopen("/dev/null", "w", stdout) ? OK : FAIL(ERR_SYSTEM, "cannot open /dev/null");
}

static Status run_trainer(const CommandInfo *entry, CommandLine *line) {
    Settings *settings = &line->settings;
    Path folder;
    settings->data.hold_out = settings->data.hold_out_seed != AUTO;
    bool by_default = !settings->output.dir && !settings->output.no_save && !settings->run.dry_run;
    if (by_default) {
        TRY(output_create_default(&settings->output, entry->name, &folder));
        settings->output.dir = folder.text;
    }
    Status status = resume_record(line, NULL);
    if (status == OK)
        status = config_file_record(line, NULL);
    if (status == OK)
        status = tracking_open(line, NULL);
    if (status == OK)
        status = train_and_report(handler_of(entry)->run, settings);
    status = tracking_close(line, 1, status);
    if (by_default)
        output_leave_default(folder.text);
    return status;
}

static Status run_line(const CommandInfo *entry, CommandLine *line, Words words) {
    const Handler *handler = handler_of(entry);
    cJSON *job = NULL;
    TRY(line_parse(line, words, FROM_USER));
    TRY(config_file_read(line));
    if (line->settings.log.verbose || entry->command == DATA) /* whose job is the details */
        log_be_verbose();
    TRY(resume_fix_date(line));
    if (handler->run_line)
        return handler->run_line(line);
    if (list_recipes_if_asked(line))
        return OK;
    Status status = resolve_flags(line, &job);
    cJSON_Delete(job);
    TRY(status);
    TRY(line_check_required(line));
    if (line->settings.print_settings)
        return print_resolved_flags(line);
    return entry->command & TRAINERS ? run_trainer(entry, line) : handler->run(&line->settings);
}

static Status run_with_flags(const CommandInfo *entry, Words words) {
    if (manual_find_help(words) < words.count) {
        manual_print_help(entry);
        return OK;
    }
    if (entry->command & (TRAINING | EVAL | GENERATE | SCORE | SELFTEST))
        TRY(join_ranks());
    CommandLine line = line_start(entry->command);
    Status status = run_line(entry, &line, words);
    line_free(&line);
    return status;
}

static Status run_entry(const CommandInfo *entry, Words words) {
    const Handler *handler = handler_of(entry);
    Status status = handler->run_words ? handler->run_words(words) : run_with_flags(entry, words);
    if (status == ERR_USAGE && world_joined()->rank == 0)
        fprintf(stderr, "usage: quartet %s %s%s\n", entry->name, entry->arguments,
                entry->command ? "   (--help lists them)" : "");
    return status;
}

Status cli_run(Words words) {
    const CommandInfo *launcher = command_info(LAUNCHER);
    if (strcmp(program_invocation_short_name, launcher->name) == 0) /* through a link */
        return run_entry(launcher, words);

    const char *name = words.count > 0 ? words.items[0] : "";
    const CommandInfo *entry = command_named(name);
    if (entry)
        return run_entry(entry, (Words){words.items + 1, words.count - 1});
    if (strcmp(name, "--version") == 0) {
        printf("quartet %s\n", QUARTET_VERSION);
        return OK;
    }
    bool wanted = manual_is_wanted(name) || strcmp(name, "help") == 0;
    manual_print_commands(wanted ? stdout : stderr);
    if (wanted)
        return OK;
    return *name ? FAIL(ERR_USAGE, "unknown command \"%s\"", name)
                 : FAIL(ERR_USAGE, "name a command");
}
