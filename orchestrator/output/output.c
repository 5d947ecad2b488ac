#include "orchestrator/output/output.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/log.h"
#include "engine/comm/world.h"
#include "orchestrator/output/checkpoint.h"

#define DEFAULT_PARENT "output"
/* What NEW_RUN is called once the run before it is gone, while its own files move up. */
#define MOVING_RUN ".finished-run"
/* In a run folder of 0.1.0, this file stands for an empty NEW_RUN. */
#define OVERWRITE_MARK "OVERWRITING"

static const RunFiles no_files = {.checkpoint = -1};

static bool is_first_rank(void) {
    return world_joined()->rank == 0;
}

static Status create_dated(const char *command, Path *folder) {
    char date[32];
    strftime(date, sizeof date, "%Y%m%d-%H%M%S",
             localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    TRY(folder_create(DEFAULT_PARENT));
    TRY(path_format(folder, DEFAULT_PARENT "/%s-%s", command, date));
    for (int twin = 2; mkdir(folder->text, 0777) != 0; twin++) {
        if (errno != EEXIST)
            return FAIL(ERR_SYSTEM, "cannot create the folder %s: %s", folder->text,
                        strerror(errno));
        TRY(path_format(folder, DEFAULT_PARENT "/%s-%s-%d", command, date, twin));
    }
    return OK;
}

Status output_create_default(const OutputOptions *options, const char *command, Path *folder) {
    if (options->resume)
        return FAIL(ERR_USAGE, "--resume needs the --output_dir to go on from");
    Status status = is_first_rank() ? create_dated(command, folder) : OK;
    TRY(AT(status, "pass --output_dir, or --no_save"));
    world_broadcast(world_joined(), folder, sizeof *folder, 0);
    log_note("the output folder is %s", folder->text);
    return OK;
}

void output_leave_default(const char *folder) {
    if (!is_first_rank())
        return;
    folder_remove_if_empty(folder);
    folder_remove_if_empty(DEFAULT_PARENT);
    if (path_is_folder(folder))
        log_note("the run is in %s, its --output_dir", folder);
}

static Status folder_at(const char *target, int depth, Path *folder) {
    TRY(path_format(folder, "%s", target));
    for (int i = 0; i < depth; i++) {
        Path above = *folder;
        TRY(path_join(folder, above.text, NEW_RUN));
    }
    return OK;
}

static bool has_folder(const char *folder, const char *name) {
    Path path;
    return path_join(&path, folder, name) == OK && path_is_folder(path.text);
}

/* The place of the latest run. */
static Status find_deepest(const char *target, int *depth, Path *folder) {
    for (*depth = 0;; ++*depth) {
        TRY(folder_at(target, *depth, folder));
        if (!has_folder(folder->text, NEW_RUN))
            return OK;
    }
}

Status output_find(const char *target, Path *folder, RunFiles *found) {
    *found = no_files;
    TRY(find_deepest(target, &(int){0}, folder));
    return folder_has(target, OVERWRITE_MARK) ? OK : run_files_survey(folder->text, found);
}

static Status move_up(const char *folder) {
    Path moving;
    TRY(path_join(&moving, folder, MOVING_RUN));
    return path_is_folder(moving.text) ? run_files_move(moving.text, folder) : OK;
}

/* Ends what a kill has interrupted. */
static Status recover(const char *target) {
    Path folder;
    if (folder_has(target, OVERWRITE_MARK)) {
        TRY(folder_at(target, 1, &folder));
        TRY(folder_create(folder.text));
        TRY(file_remove(target, OVERWRITE_MARK));
    }
    TRY(find_deepest(target, &(int){0}, &folder));
    return move_up(folder.text);
}

static Status refuse(const char *target, int depth, RunFiles latest) {
    if (depth > 0)
        return FAIL(ERR_USAGE,
                    "%s holds a run, and in " NEW_RUN
                    " one that is to replace it; pass --resume to "
                    "go on with the new one, --overwrite to replace both, or remove " NEW_RUN
                    " to keep the earlier one",
                    target);
    if (latest.checkpoint >= 0 && !latest.finished)
        return FAIL(ERR_USAGE,
                    "%s holds an unfinished run, saved after step %d; pass --resume to go on with "
                    "it, or --overwrite to start again",
                    target, latest.checkpoint);
    return FAIL(ERR_USAGE, "%s holds %s; choose another --output_dir, or pass --overwrite", target,
                latest.finished  ? "a finished model"
                : latest.weights ? "a model"
                                 : "the metrics of a run that ended before its first checkpoint");
}

/* A run that has failed before its first step has left nothing to lose. Of one that is itself only
 * an attempt to overwrite, the metrics alone are not kept either. */
static Status start_anew(Output *output, RunFiles latest) {
    bool has_results = latest.weights || latest.checkpoint >= 0;
    if (output->depth > 0 && !has_results) {
        TRY(file_remove(output->folder.text, METRICS_FILE));
        TRY(file_remove(output->folder.text, SAMPLES_FILE));
        TRY(file_remove(output->folder.text, GROUPS_FILE));
    } else if (has_results || latest.steps) {
        TRY(folder_at(output->target, ++output->depth, &output->folder));
        TRY(folder_create(output->folder.text));
    }
    output->tentative = output->depth > 0;
    if (output->depth > 0)
        log_note("the run is kept in %s until it has finished, and then replaces the one in %s",
                 output->folder.text, output->target);
    return OK;
}

static Status choose_folder(Output *output, const OutputOptions *options) {
    RunFiles latest;
    TRY(recover(output->target));
    TRY(run_files_check_foreign(output->target, output->trainer));
    TRY(find_deepest(output->target, &output->depth, &output->folder));
    TRY(run_files_survey(output->folder.text, &latest));

    bool resumable = latest.finished || latest.checkpoint >= 0;
    bool begun = latest.metrics || output->depth > 0;
    if (options->resume && (resumable || (begun && !options->overwrite))) {
        output->found = latest;
        return OK;
    }
    if (options->overwrite)
        return start_anew(output, latest);
    bool taken = output->depth > 0 || latest.weights || latest.steps || latest.checkpoint >= 0;
    return taken ? refuse(output->target, output->depth, latest) : OK;
}

Status output_lock(FolderLock *lock, const char *folder) {
    Status status = folder_create(folder);
    if (status == OK)
        status = folder_lock(lock, folder);
    return AT(status, "--output_dir %s", folder);
}

Status output_open(Output *output, const OutputOptions *options, TrainerKind trainer) {
    *output = (Output){options->dir, .trainer = trainer, .found = no_files};
    if (is_first_rank() && path_is_folder(output->target)) {
        TRY(output_lock(&output->lock, output->target));
        TRY(choose_folder(output, options));
    }
    world_broadcast(world_joined(), &output->depth, sizeof output->depth, 0);
    world_broadcast(world_joined(), &output->found, sizeof output->found, 0);
    return folder_at(output->target, output->depth, &output->folder);
}

Status output_final_path(const char *path, Path *final) {
    static const char part[] = "/" NEW_RUN;
    TRY(path_format(final, "%s", path));
    for (char *at = final->text; (at = strstr(at, part));) {
        const char *rest = at + strlen(part);
        if (*rest == '/' || *rest == '\0')
            memmove(at, rest, strlen(rest) + 1);
        else
            at++;
    }
    return OK;
}

static Status check_start(const char *target, TrainerKind trainer, const char *start,
                          const char *name) {
    Path run, read, above;
    if (!target || !*start)
        return OK;
    TRY(output_final_path(target, &run));
    TRY(output_final_path(start, &read));
    TRY(path_join(&above, read.text, "../.."));
    if (folder_has(read.text, CHECKPOINT_STATE) && paths_are_same(above.text, run.text))
        return FAIL(ERR_USAGE,
                    "the run starts from %s, and would remove it; choose another --output_dir, or "
                    "go on with that checkpoint's own run by --resume",
                    name);
    for (SavedModel i = 0; i < SAVED_MODEL_COUNT; i++) {
        Path model, adapter;
        TRY(saved_model_path(&model, run.text, i));
        TRY(path_join(&adapter, model.text, ADAPTER_FOLDER));
        if (trainer_writes(trainer, i) &&
            (paths_are_same(read.text, model.text) || paths_are_same(read.text, adapter.text)))
            return FAIL(ERR_USAGE,
                        "the run starts from %s, and would save over it; choose another "
                        "--output_dir",
                        name);
    }
    return OK;
}

Status output_check_start(const OutputOptions *options, TrainerKind trainer, const char *start,
                          const char *name) {
    for (Stage stage = 0; options->step_dirs && stage < STAGE_COUNT; stage++)
        TRY(check_start(options->step_dirs[stage], stage_trainer(stage), start, name));
    return options->no_save ? OK : check_start(options->dir, trainer, start, name);
}

/* Files move up by being renamed, which works within one filesystem. */
static Status check_writable(const Output *output, const char *name) {
    struct stat run, place;
    Path path, within;
    TRY(path_join(&path, output->target, name));
    TRY(path_format(&within, "%s/", path.text));
    if (access(within.text, W_OK | X_OK) != 0)
        return errno == ENOENT ? OK
                               : FAIL(ERR_SYSTEM,
                                      "cannot write in %s: %s; move it, or choose another "
                                      "--output_dir",
                                      path.text, strerror(errno));
    if (output->depth > 0 && stat(output->folder.text, &run) == 0 &&
        lstat(path.text, &place) == 0 && run.st_dev != place.st_dev)
        return FAIL(ERR_USAGE,
                    "%s is on another filesystem, so --overwrite cannot replace it at the end; "
                    "remove it, or choose another --output_dir",
                    path.text);
    return OK;
}

/* For a folder that did not exist when it was opened. */
static Status create_and_lock(Output *output) {
    TRY(output_lock(&output->lock, output->target));
    if (folder_has(output->target, METRICS_FILE))
        return FAIL(ERR_SYSTEM,
                    "another run has written to %s since this one began; choose another "
                    "--output_dir",
                    output->target);
    return OK;
}

Status output_create(Output *output) {
    if (!is_first_rank())
        return OK;
    if (!output->lock.held)
        TRY(create_and_lock(output));
    TRY(check_writable(output, CHECKPOINTS_FOLDER));
    for (SavedModel i = 0; i < SAVED_MODEL_COUNT; i++)
        if (trainer_writes(output->trainer, i))
            TRY(check_writable(output, saved_model_folders[i]));
    return run_files_remove_partial(output->folder.text);
}

Status output_open_skipped_step(Output *output, const OutputOptions *step, TrainerKind trainer) {
    OutputOptions resuming = *step;
    bool waits = is_first_rank() && has_folder(step->dir, NEW_RUN);
    if (world_all_reduce(world_joined(), waits).most == 0)
        return OK;
    resuming.resume = true;
    resuming.overwrite = false;
    TRY(output_open(output, &resuming, trainer));
    if (output->found.finished)
        return OK;
    return FAIL(ERR_USAGE,
                "%s is about to be replaced by an unfinished run; finish that with --resume, or "
                "remove %s to build on the earlier one",
                output->target, output->folder.text);
}

Status output_redirect_step(Output *output, OutputOptions *step) {
    step->dir = output->folder.text;
    step->overwrite = false;
    if (output->depth > 0)
        return output_create(output);
    folder_unlock(&output->lock); /* the step takes it */
    return OK;
}

/* A kill before the renaming leaves a finished NEW_RUN, for which --resume comes here again; one
 * after it leaves the rest to recover(). */
static Status replace_above(const Output *output, int depth) {
    Path above, finished, moving;
    TRY(folder_at(output->target, depth - 1, &above));
    TRY(path_join(&finished, above.text, NEW_RUN));
    TRY(path_join(&moving, above.text, MOVING_RUN));
    TRY(run_files_remove(above.text, output->trainer, finished.text));
    TRY(path_rename(finished.text, moving.text));
    return move_up(above.text);
}

Status output_finish(Output *output) {
    output->tentative = false;
    for (int depth = output->depth; depth > 0 && is_first_rank(); depth--) {
        Status status = replace_above(output, depth);
        TRY(AT(status,
               "the run has finished, and --resume will put it in the earlier one's place"));
    }
    output->depth = 0;
    world_barrier(world_joined());
    return folder_at(output->target, 0, &output->folder);
}

void output_close(Output *output) {
    if (output->tentative && !run_files_have_steps(output->folder.text))
        folder_discard(output->folder.text);
    folder_unlock(&output->lock);
    *output = (Output){0};
}

Status output_check_shared(const char *folder) {
    World *world = world_joined();
    char name[64] = "";
    if (world->size == 1)
        return OK;
    if (world->rank == 0) {
        snprintf(name, sizeof name, ".ranks-%ld-%ld", (long)getpid(), (long)time(NULL));
        Status status = folder_create(folder);
        TRY(AT(status, "--output_dir %s", folder));
        TRY(file_write(folder, name, str_from("")));
    }
    world_broadcast(world, name, sizeof name, 0);
    Reduction blind = world_all_reduce(world, folder_has(folder, name) ? -1 : world->rank);
    if (world->rank == 0)
        TRY(file_remove(folder, name));
    world_barrier(world);
    if (blind.most >= 0)
        return FAIL(
            ERR_USAGE,
            "rank %.0f does not see %s, where each step leaves its model for the next; pass "
            "an --output_dir that all nodes share",
            blind.most, folder);
    return OK;
}

void output_say_finished(const char *folder) {
    log_result("The run in %s has finished already, so there is nothing to resume.", folder);
    log_note("to train further, start a run from its model, with another --output_dir");
}
