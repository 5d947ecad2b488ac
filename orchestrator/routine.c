#include "orchestrator/routine.h"

#include <signal.h>

#include "base/interrupt.h"
#include "base/log.h"
#include "orchestrator/checkpoint.h"
#include "orchestrator/manifest.h"

/* Until a save has been timed, it is taken to go at the pace of a slow network drive. */
#define FIRST_GUESS_BYTES_A_SECOND 100e6
#define SPARE_SECONDS 1.0

static bool keeps_checkpoints(const Settings *settings) {
    return settings->output_dir && settings->save_total_limit > 0;
}

static Status check_flags(const Settings *settings) {
    const char *needy = settings->save_steps > 0        ? "--save_steps"
                        : settings->max_minutes != AUTO ? "--max_minutes"
                                                        : NULL;
    if (settings->resume && !settings->output_dir)
        return FAIL(ERR_USAGE, "--resume needs the --output_dir to go on from");
    if (needy && !keeps_checkpoints(settings))
        return FAIL(ERR_USAGE, "%s needs an --output_dir, and a --save_total_limit above 0", needy);
    return OK;
}

Status routine_open(Run *run, const Settings *settings, TrainerKind trainer) {
    TRY(run_open(run, settings));
    run->trainer = trainer;
    if (settings->dry_run)
        return OK;
    TRY(check_flags(settings));
    if (!settings->output_dir)
        return OK;
    if (keeps_checkpoints(settings))
        interrupt_catch(SIGUSR1); /* the others may still end a download at once */
    if (run->world->rank == 0) {
        TRY(output_claim(&run->output, settings->output_dir));
        TRY(output_check(settings, &run->finished));
        TRY(output_check_own(settings->output_dir, MANIFEST_FILE, MANIFEST_START));
        if (trainer == TRAINER_PPO)
            TRY(output_check_own(settings->output_dir, SAMPLES_FILE, SAMPLES_START));
        if (settings->overwrite && !settings->resume)
            TRY(output_supersede(&run->output));
    }
    run->finished = world_tally(run->world, run->finished).most > 0;
    if (run->finished)
        output_say_finished(settings->output_dir);
    return settings->resume && !run->finished ? state_find(run) : OK;
}

/* A new checkpoint is whole before the oldest goes. An earlier run's will be removed or reused. */
static Status check_room(const Run *run) {
    const Settings *settings = run->settings;
    int count = keeps_checkpoints(settings) ? MIN(settings->save_total_limit, INT_MAX - 1) + 1 : 0;
    if (settings->save_steps > 0 && settings->max_steps != AUTO)
        count = MIN(count, settings->max_steps / settings->save_steps + 1);
    for (int step = INT_MAX; count > 0; count--) {
        TRY(checkpoint_newest(settings->output_dir, step, &step));
        if (step < 0)
            break;
    }
    uint64_t models = run_saved_bytes(run), each = state_bytes(run);
    uint64_t bytes = size_add(models, size_multiply(each, count));
    SwapFolder drive;
    /* Of a path that cannot be inspected, creating the folder gives the better account. */
    if (swap_inspect(settings->output_dir, &drive) != OK || drive.free_bytes >= bytes)
        return OK;
    return FAIL(
        ERR_SYSTEM,
        "%s has %s free, and needs %s for the model and %d times %s for checkpoints; make "
        "room, choose another --output_dir, or lower --save_total_limit, where 0 writes none",
        settings->output_dir, size_text(drive.free_bytes).text, size_text(models).text, count,
        size_text(each).text);
}

static Status check_writable(const Run *run) {
    const char *output = run->settings->output_dir;
    TRY(output_check_writable(output, CHECKPOINTS_FOLDER));
    for (int i = 0; i < PPO_FOLDERS && run->trainer == TRAINER_PPO; i++)
        TRY(output_check_writable(output, ppo_folders[i]));
    return OK;
}

Status routine_begin(Run *run, const RunState *state) {
    const Settings *settings = run->settings;
    TRY(state->terms.status);
    if (run->saved) {
        Status status = terms_compare(&state->terms, json_member(run->saved, "terms"));
        TRY(AT(status, "%s", run->saved_folder.text));
    }
    if (!settings->output_dir)
        log_warning("there is no --output_dir, so nothing will be saved");
    if (run->world->rank == 0 && settings->output_dir) {
        TRY(check_room(run));
        TRY(output_open(&run->output));
        TRY(check_writable(run));
    }
    if (keeps_checkpoints(settings)) {
        interrupt_catch(SIGINT);
        interrupt_catch(SIGTERM);
    }
    return OK;
}

typedef struct {
    Run *run;
    const RunState *state;
    uint64_t recorded; /* the bytes of the metrics after the last whole step */
    int saved_steps;
    double saved_at, save_seconds, longest_step;
} Keeper;

static Status save(Keeper *keeper) {
    Run *run = keeper->run;
    double began = clock_seconds();
    TRY(state_save(run, keeper->state, run->steps, keeper->recorded));
    world_barrier(run->world);
    keeper->saved_steps = run->steps;
    keeper->saved_at = clock_seconds();
    keeper->save_seconds = keeper->saved_at - began;
    log_note("saved the checkpoint of step %d in %.1f s", run->steps, keeper->save_seconds);
    return OK;
}

static bool save_is_due(const Keeper *keeper) {
    const Run *run = keeper->run;
    const Settings *settings = run->settings;
    bool late = settings->save_minutes > 0 &&
                clock_seconds() - keeper->saved_at >= 60 * settings->save_minutes;
    if (!keeps_checkpoints(settings) || run->steps == keeper->saved_steps)
        return false;
    return (settings->save_steps > 0 && run->steps % settings->save_steps == 0) ||
           world_tally(run->world, late).most > 0;
}

/* It leaves time for a step that can no longer be given up, and for the save. Half of the limit is
 * always for work, so that a run which is resumed again and again gets on. */
static void set_deadline(const Keeper *keeper) {
    double limit = 60 * keeper->run->settings->max_minutes;
    double reserve = keeper->longest_step + 1.5 * keeper->save_seconds + SPARE_SECONDS;
    if (limit > 0)
        interrupt_at(program_start() + limit - MIN(reserve, limit / 2));
}

static Status stop(Keeper *keeper, const Course *course) {
    Run *run = keeper->run;
    const char *cause = interrupt_cause() ? interrupt_cause() : "another rank";
    run->output.tentative = false; /* --resume is to go on with this run, not an earlier one */
    if (run->steps == 0)
        return FAIL(ERR_STOPPED, "stopped by %s before the first step had ended", cause);
    if (run->steps > keeper->saved_steps)
        TRY(save(keeper));
    return FAIL(ERR_STOPPED,
                "stopped by %s after step %d of %d; to go on, run it again with --resume", cause,
                run->steps, course->steps);
}

/* The fault is not the run's, so none of its steps need be lost. */
static Status save_and_fail(Keeper *keeper, Status failure) {
    Run *run = keeper->run;
    char cause[1024];
    if (run->steps == 0 || !keeps_checkpoints(run->settings))
        return failure;
    snprintf(cause, sizeof cause, "%s", status_message());
    Status status = run->steps > keeper->saved_steps ? save(keeper) : OK;
    TRY(AT(status, "%s; and then", cause));
    return FAIL(failure, "%s. The run is saved after step %d; mend that, and go on with --resume",
                cause, run->steps);
}

/* A checkpoint comes before its step's evaluation, which can therefore be given up too. */
static Status take_steps(Keeper *keeper, Course *course, Routine routine) {
    Run *run = keeper->run;
    for (bool described = false;; run->steps++) {
        keeper->recorded = output_recorded(&run->output);
        if (save_is_due(keeper))
            TRY(save(keeper));
        set_deadline(keeper);
        run->runtime->may_give_up = keeps_checkpoints(run->settings);
        TRY(runtime_check_interrupt(run->runtime));
        TRY(routine.evaluate(routine.context, run->steps));
        TRY(manifest_save(run, &described));
        if (run->steps >= course->steps)
            return OK;

        double began = clock_seconds();
        run->rows = course_rows(course, run->steps + 1);
        TRY(routine.step(routine.context, course_lesson(course, run->steps)));
        keeper->longest_step = MAX(keeper->longest_step, clock_seconds() - began);
        progress_update(run->steps + 1);
    }
}

Status routine_run(Run *run, const RunState *state, Course *course, Routine routine) {
    const Settings *settings = run->settings;
    if (run->steps > course->steps)
        return FAIL(
            ERR_USAGE,
            "%s is past the run's last step, %d; pass --max_steps %d to write its model, or "
            "more to go on",
            run->saved_folder.text, course->steps, run->steps);
    if (run->saved)
        TRY(state_restore(run, state));
    if (settings->enable_tensorboard && run->world->rank == 0)
        TRY(run_open_board(run));
    Keeper keeper = {run, state, .saved_steps = run->steps, .saved_at = clock_seconds(),
                     .save_seconds = state_bytes(run) / FIRST_GUESS_BYTES_A_SECOND};
    run->resumed_steps = run->steps;
    run->rows = course_rows(course, run->steps);
    progress_begin(trainer_names[run->trainer], run->steps, course->steps);
    Status status = take_steps(&keeper, course, routine);
    progress_end();
    profile_stop(run->runtime->profile);
    run->runtime->may_give_up = false;
    if (status == ERR_CHECKER)
        return save_and_fail(&keeper, status);
    return status == ERR_STOPPED ? stop(&keeper, course) : status;
}
