#include "cli/tracking.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "cli/flags/commands.h"

/* For a server that is slow: after training, and when a finished run has nothing else to do. */
#define PATIENCE_SECONDS 4.0
#define IDLE_PATIENCE_SECONDS 60.0

static Status use_tensorboard(CommandLine *line, const char *output_dir) {
    LogOptions *log = &line->settings.log;
    Path folder;
    log->enable_tensorboard = true;
    if (log->tensorboard_path || !output_dir)
        return OK;
    TRY(path_join(&folder, output_dir, "tensorboard"));
    return line_keep(line, folder.text, &log->tensorboard_path);
}

static Status use_mlflow(CommandLine *line, const CommandLine *pipeline) {
    Settings *settings = &line->settings;
    const char *command = command_info(line->command)->name, *given = settings->log.run_name;
    Path name;
    if (settings->run.dry_run || settings->print_settings || world_joined()->rank > 0 ||
        settings->log.tracker)
        return OK;
    if (given && pipeline && given == pipeline->settings.log.run_name)
        TRY(path_join(&name, given, command));
    else
        TRY(path_format(&name, "%s",
                        given                  ? given
                        : settings->output.dir ? settings->output.dir
                                               : command));
    return tracker_open(&settings->log.tracker, name.text, pipeline != NULL);
}

Status tracking_open(CommandLine *line, const CommandLine *pipeline) {
    Words targets = line->settings.log.report_to;
    for (int i = 0; i < targets.count; i++) {
        const char *target = targets.items[i];
        if (strcmp(target, "tensorboard") == 0)
            TRY(use_tensorboard(line, (pipeline ? pipeline : line)->settings.output.dir));
        else if (strcmp(target, "mlflow") == 0)
            TRY(use_mlflow(line, pipeline));
        else if (strcmp(target, "none") != 0)
            return FAIL(
                ERR_USAGE, "--report_to takes mlflow, tensorboard or none, not \"%s\"%s", target,
                strcmp(target, "wandb") == 0 ? "; `wandb sync` uploads what tensorboard writes"
                                             : "");
    }
    return OK;
}

Status tracking_close(CommandLine *lines, int count, Status outcome) {
    char message[PATH_MAX];
    bool idle = true;
    snprintf(message, sizeof message, "%s", status_message());
    for (const CommandLine *line = lines; line < lines + count; line++) {
        const Settings *settings = &line->settings;
        idle &= !tracker_has_begun(settings->log.tracker);
        /* Until then, the folder may hold the run that this one overwrites. */
        bool has_files =
            !settings->output.no_save && (outcome == OK || !settings->output.overwrite);
        tracker_end(settings->log.tracker, outcome, has_files ? settings->output.dir : NULL);
    }
    double deadline = clock_seconds() + (idle ? IDLE_PATIENCE_SECONDS : PATIENCE_SECONDS);
    for (CommandLine *line = lines; line < lines + count; line++)
        tracker_close(line->settings.log.tracker, deadline);
    return outcome == OK ? OK : FAIL(outcome, "%s", message);
}
