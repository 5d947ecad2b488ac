#include "cli/deepspeed/stand_in.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/config/read.h"
#include "cli/deepspeed/recipes.h"
#include "cli/deepspeed/resources.h"
#include "cli/flags/lookup.h"
#include "cli/flags/manual.h"
#include "cli/launch/ranks.h"

/* DeepSpeed-Chat's folders, in the order of trainer_names. */
static const char *const folders[] = {"step1_supervised_finetuning",
                                      "step2_reward_model_finetuning", "step2_dpo_finetuning",
                                      "step3_rlhf_finetuning"};

static const CommandInfo *trainer_at(size_t index) {
    return command_named(trainer_names[index]);
}

/* `script` is a path, which need not exist, or a Python module's name. NULL if it does not tell. */
static const CommandInfo *trainer_by_path(const char *script) {
    const char *slash = strrchr(script, '/');
    Path folder, resolved;
    bool found =
        path_format(&folder, "%.*s.", slash ? (int)(slash + 1 - script) : 0, script) == OK &&
        realpath(folder.text, resolved.text);
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        if (found && strcmp(strrchr(resolved.text, '/') + 1, folders[i]) == 0)
            return trainer_at(i);
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        if (strstr(script, folders[i]))
            return trainer_at(i);
    return NULL;
}

static int count_known(const CommandInfo *trainer, Words words) {
    int known = 0;
    FlagMatch match;
    for (int i = 0; i < words.count; i++)
        known += words.items[i][0] == '-' &&
                 flag_look_up(trainer->command, words.items[i], &match) == OK;
    return known;
}

/* The one that knows most of the flags. */
static Status trainer_by_flags(const char *script, Words words, const CommandInfo **trainer) {
    int known[COUNT_OF(folders)], most = 0, fitting = 0;
    char names[32] = "";
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        known[i] = count_known(trainer_at(i), words);
        most = MAX(most, known[i]);
    }
    for (size_t i = 0, end = 0; i < COUNT_OF(folders); i++)
        if (known[i] == most) {
            *trainer = trainer_at(i);
            end += snprintf(names + end, sizeof names - end, "%s%s", fitting++ ? "|" : "",
                            (*trainer)->name);
        }
    if (fitting > 1)
        return FAIL(ERR_USAGE,
                    "neither the folder of %s nor its flags tell which trainer it is; pass "
                    "--trainer %s before the script",
                    script, names);
    log_note("by its flags, %s is %s", script, names);
    return OK;
}

/* A wrong flag is found here, once, and not by every rank. They print the notes.
 *
 * A recipe brings upstream's conventions itself, and so do the record of a resumed run and its
 * config.yaml. Given as flags, they would win over what those say. */
static Status read_flags(CommandLine *line, Launch *launch) {
    const Settings *settings = &line->settings;
    bool resumed;
    log_mute(true);
    Status status = line_parse(line, launch->flags, FROM_USER);
    if (status == OK)
        status = config_file_read(line);
    log_mute(false);
    TRY(status);
    launch->plan_only = settings->run.dry_run || settings->print_settings;
    TRY(launch_finds_record(line, launch->trainer, settings->output.dir, &resumed));
    if (resumed || settings->recipe || settings->config)
        return OK;
    argv_add_split(&launch->defaults, upstream_conventions(line->command));
    TRY(line_parse_text(line, upstream_conventions(line->command), FROM_UPSTREAM));
    return line_check_required(line);
}

static Status start_ranks(const LaunchSettings *settings, const CommandInfo *trainer, Words words) {
    CommandLine line = line_start(trainer->command);
    Launch launch = {.trainer = trainer->name, .flags = words};
    int code;
    Status status = read_flags(&line, &launch);
    TRY_GOTO(AT(status, "%s", trainer->name));
    bool on_cpu = line.settings.run.hardware.device == DEVICE_CPU;
    TRY_GOTO(resources_choose(&launch.hosts, settings, &on_cpu));
    if (!launch.hosts.remote && !on_cpu && !launch.plan_only)
        argv_add(&launch.defaults, "--device=cuda"); /* so that none falls back to the CPU */
    if (!launch.hosts.remote && on_cpu && !launch_is_single(&launch))
        log_note("no GPU is in use, so the %d ranks share the CPU", launch.hosts.items[0].ranks);
    TRY_GOTO(launch_run(&launch, NULL, &code));
    if (code != 0) {
        status = code == 2 ? ERR_USAGE : ERR_SYSTEM;
        status_set_message("mpirun exited with status %d", code);
    }
done:
    line_free(&line);
    launch_free(&launch);
    return status;
}

static Status run(CommandLine *line, Words words) {
    const LaunchSettings *settings = &line->settings.launch;
    int help = manual_find_help(words);
    bool wants_help = help < words.count;
    words.count = help;
    TRY(line_parse_leading(line, &words));
    if (words.count == 0 && !wants_help)
        return FAIL(ERR_USAGE, "name the script, such as main.py");

    const CommandInfo *entry = command_info(LAUNCHER);
    if (words.count > 0) {
        const char *script = words.items[0];
        words = (Words){words.items + 1, words.count - 1};
        entry = settings->trainer != AUTO ? trainer_at(settings->trainer) : trainer_by_path(script);
        if (!entry)
            TRY(trainer_by_flags(script, words, &entry));
    }
    if (!wants_help)
        return start_ranks(settings, entry, words);
    manual_print_help(entry);
    return OK;
}

Status stand_in_run(Words words) {
    CommandLine line = line_start(LAUNCHER);
    Status status = run(&line, words);
    line_free(&line);
    return status;
}
