#include "cli/report/end_of_run.h"

#include <signal.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "cli/report/page.h"
#include "cli/report/sections.h"
#include "orchestrator/commands.h"
#include "orchestrator/setup/data_sources.h"
#include "orchestrator/setup/run.h"

/* Zeroed where there are no metrics, or where it is not for this process to write pages. */
static struct stat stat_metrics(const Settings *settings) {
    struct stat info;
    Path path;
    bool exists = settings->output.dir && !settings->run.dry_run && !settings->output.no_save &&
                  world_joined()->rank == 0 &&
                  path_join(&path, settings->output.dir, METRICS_FILE) == OK &&
                  stat(path.text, &info) == 0;
    return exists ? info : (struct stat){0};
}

static bool has_recorded(const Settings *settings, const struct stat *before) {
    struct stat now = stat_metrics(settings);
    return now.st_size != before->st_size || now.st_mtim.tv_sec != before->st_mtim.tv_sec ||
           now.st_mtim.tv_nsec != before->st_mtim.tv_nsec;
}

/* After a space, and quoted if a shell needs that. */
static void add_word(Text *command, const char *word) {
    bool plain = !strpbrk(word, " \t\n!\"#$&'()*;<>?[\\]`{|}~");
    text_printf(command, plain ? " " : " '");
    for (; *word; word++)
        text_printf(command, *word == '\'' ? "%c\\''" : "%c", *word);
    text_printf(command, "%s", plain ? "" : "'");
}

/* A policy can be tried, and a reward model used on the model that it started from. */
static Status write_next_command(Text *command, const Settings *settings, RunKind kind) {
    const char *folder = settings->output.dir;
    Path actor;
    TRY(saved_model_path(&actor, folder, SAVED_ACTOR));
    if (kind == KIND_REWARD) {
        text_printf(command, "ppo%s --actor_model_name_or_path",
                    settings->load.random_init ? " --random_init" : "");
        add_word(command, settings->model.name_or_path);
        text_printf(command, " --critic_model_name_or_path");
        add_word(command, folder);
        text_printf(command, " --data_path");
        for (int i = 0; i < settings->data.data_path.count; i++)
            add_word(command, settings->data.data_path.items[i]);
        if (settings->data.data_columns) {
            text_printf(command, " --data_columns");
            add_word(command, settings->data.data_columns);
        }
    } else {
        text_printf(command, "chat --model_name_or_path");
        add_word(command, folder_has(folder, "config.json") ? folder : actor.text);
    }
    return text_status(command);
}

/* A page for one step waits until that has finished. `is_last` ends the command with a summary. */
static Status save(const char *folder, const Settings *steps, int count, bool is_last) {
    Runs runs = {0};
    Text next = {0};
    Path path;
    Status status = OK;
    int found = 0;
    for (int i = 0; i < count; i++)
        TRY_GOTO(runs_add_one(&runs, steps[i].output.dir, &found));
    if (found == 0 || (count == 1 && !runs.items[0].finished))
        goto done;
    for (size_t i = runs.count; is_last && i-- > 0;) /* the page has the last step first */
        if (runs.items[i].finished)
            summary_print(&runs.items[i]);
    if (is_last && runs.items[0].finished && (count == 1 || runs.items[0].kind == KIND_PPO))
        TRY_GOTO(write_next_command(&next, &steps[count - 1], runs.items[0].kind));
    TRY_GOTO(run_files_check_own(folder, PAGE_FILE, PAGE_START));
    TRY_GOTO(path_join(&path, folder, PAGE_FILE));
    TRY_GOTO(page_save(&runs, path.text));
    (is_last ? log_note : log_detail)("the report is in %s", path.text);
    if (next.length > 0)
        log_note("next: quartet %s", next.bytes);
done:
    text_free(&next);
    runs_free(&runs);
    return status;
}

static void write_report(const char *folder, const Settings *steps, int count, bool is_last) {
    Status status = save(folder, steps, count, is_last);
    if (AT(status, "the run is saved, but not its report") != OK)
        log_warning("%s; then run `quartet report %s`", status_message(), folder);
}

/* A trainer's result is its folder. What it prints is a log, whose reader may leave. */
static void ignore_sigpipe(const Settings *settings) {
    if (!settings->run.dry_run)
        signal(SIGPIPE, SIG_IGN);
}

static void clear_stdout_error(const Settings *settings) {
    if (settings->run.dry_run || (fflush(stdout) == 0 && !ferror(stdout)))
        return;
    log_warning("some of the log could not be written to standard output; the run is whole");
    __fpurge(stdout);
    clearerr(stdout);
}

Status train_and_report(Status (*train)(const Settings *), const Settings *settings) {
    struct stat before = stat_metrics(settings);
    ignore_sigpipe(settings);
    TRY(train(settings));
    clear_stdout_error(settings);
    if (has_recorded(settings, &before))
        write_report(settings->output.dir, settings, 1, true);
    return OK;
}

Status pipeline_and_report(const Settings *settings, Settings stages[3]) {
    struct stat before[STAGE_COUNT];
    bool recorded[STAGE_COUNT], any = false;
    char message[PATH_MAX];
    for (Stage stage = 0; stage < STAGE_COUNT; stage++)
        before[stage] = stat_metrics(&stages[stage]);
    ignore_sigpipe(settings);
    Status status = pipeline_run(settings, stages);
    clear_stdout_error(settings);
    if (settings->run.dry_run || !run_should_close(status))
        return status;

    snprintf(message, sizeof message, "%s", status_message());
    for (Stage stage = 0; stage < STAGE_COUNT; stage++)
        any |= recorded[stage] = has_recorded(&stages[stage], &before[stage]);
    for (Stage stage = 0; stage < STAGE_COUNT && any; stage++) /* a kill leaves steps without one */
        if (recorded[stage] || !folder_has(stages[stage].output.dir, PAGE_FILE))
            write_report(stages[stage].output.dir, &stages[stage], 1, false);
    if (status != OK)
        return FAIL(status, "%s", message);
    if (any)
        write_report(settings->output.dir, stages, STAGE_COUNT, true);
    return OK;
}
