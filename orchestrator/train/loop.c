#include "orchestrator/train/loop.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/interrupt.h"
#include "base/log.h"
#include "orchestrator/metrics/manifest.h"
#include "orchestrator/output/checkpoint.h"

/* Until a save has been timed, it is taken to go at the pace of a slow network drive. */
#define FIRST_GUESS_BYTES_A_SECOND 100e6
#define SPARE_SECONDS 1.0

/* By this process, in any step of a pipeline. */
static bool has_made_a_step;

static bool keeps_checkpoints(const TrainingRun *run) {
    return !run->options.output->no_save && run->options.checkpoint->save_total_limit > 0;
}

static Status check_flags(const TrainingRun *run) {
    const CheckpointOptions *options = run->options.checkpoint;
    const char *flag = options->save_steps > 0        ? "--save_steps"
                       : options->max_minutes != AUTO ? "--max_minutes"
                                                      : NULL;
    if (run->options.output->no_save && (flag || run->options.output->resume))
        return FAIL(ERR_USAGE, "%s needs checkpoints, and --no_save writes none",
                    flag ? flag : "--resume");
    if (flag && !keeps_checkpoints(run))
        return FAIL(ERR_USAGE, "%s needs a --save_total_limit above 0", flag);
    const LogOptions *log = run->options.log;
    if (log->enable_tensorboard && run->base.world->rank == 0)
        TRY(tensorboard_check(log->tensorboard_path, run->trainer));
    return OK;
}

Status loop_open(TrainingRun *run, TrainerKind trainer, TrainingOptions options) {
    *run = (TrainingRun){.trainer = trainer, .options = options};
    TRY(run_open(&run->base, options.run, options.output->dir));
    log_mute(options.run->stop_after != STOP_NEVER);
    if (!options.run->dry_run)
        TRY(check_flags(run));
    if (run_only_plans(&run->base) || options.output->no_save)
        return OK;
    if (keeps_checkpoints(run))
        interrupt_catch(SIGUSR1); /* the others may still end a download at once */
    TRY(output_open(&run->output, options.output, trainer));
    log_mute(run->output.found.finished); /* it is then set up only to be compared */
    return options.output->resume ? run_state_find(run) : OK;
}

static Status compare_jobs(const TrainingRun *run) {
    const cJSON *saved = json_member(run->saved, "terms");
    Status status = saved
                        ? fingerprint_compare(&run->fingerprint, saved, run->output.found.finished)
                        : manifest_compare(run, run->saved);
    return AT(status, "%s", run->saved_folder.text);
}

/* A new checkpoint is whole before the oldest goes. Those of a resumed run have their room. */
static Status count_need(const TrainingRun *run, DiskNeed *need) {
    const CheckpointOptions *options = run->options.checkpoint;
    int count = keeps_checkpoints(run) ? MIN(options->save_total_limit, INT_MAX - 1) + 1 : 0;
    if (options->save_steps > 0 && run->options.batch->max_steps != AUTO)
        count = MIN(count, run->options.batch->max_steps / options->save_steps + 1);
    StepRange saved;
    TRY(checkpoint_steps(run->output.folder.text, -1, INT_MAX, &saved));
    *need =
        (DiskNeed){run_saved_bytes(&run->base), run_state_bytes(run), MAX(0, count - saved.count)};
    return OK;
}

static Status create_folder(TrainingRun *run) {
    const char *folder = run->output.folder.text;
    DiskNeed need;
    TRY(count_need(run, &need));
    TRY(disk_space_check(folder, need));
    TRY(output_create(&run->output));
    disk_space_reserve(&run->space, folder, need);
    return OK;
}

Status loop_begin(TrainingRun *run) {
    fingerprint_add_flags(&run->fingerprint, run->options.flags);
    TRY(run->fingerprint.status);
    log_mute(false);
    if (run->saved)
        TRY(compare_jobs(run));
    if (run->output.found.finished) {
        output_say_finished(run->output.target);
        return output_finish(&run->output);
    }
    if (run->output.target && run->base.world->rank == 0)
        TRY(create_folder(run));
    TRY(manifest_prepare(run));
    if (keeps_checkpoints(run)) {
        interrupt_catch(SIGINT);
        interrupt_catch(SIGTERM);
        interrupt_catch(SIGHUP);
    }
    return OK;
}

typedef struct {
    TrainingRun *run;
    uint64_t recorded; /* the bytes of the metrics after the last whole step */
    int saved_steps;
    double saved_at, save_seconds, longest_step;
} Loop;

static Status save(Loop *loop) {
    TrainingRun *run = loop->run;
    double began = clock_seconds();
    double timeout = run_lift_timeout(&run->base);
    TRY(run_state_save(run, run->steps, loop->recorded));
    run_restore_timeout(&run->base, timeout);
    loop->saved_steps = run->steps;
    loop->saved_at = clock_seconds();
    loop->save_seconds = loop->saved_at - began;
    log_detail("saved the checkpoint of step %d in %.1f s", run->steps, loop->save_seconds);
    return OK;
}

static bool save_is_due(const Loop *loop) {
    const TrainingRun *run = loop->run;
    const CheckpointOptions *options = run->options.checkpoint;
    bool late =
        options->save_minutes > 0 && clock_seconds() - loop->saved_at >= 60 * options->save_minutes;
    if (!keeps_checkpoints(run) || run->steps == loop->saved_steps)
        return false;
    return (options->save_steps > 0 && run->steps % options->save_steps == 0) ||
           world_all_reduce(run->base.world, late).most > 0;
}

/* It leaves time for a step that can no longer be given up, and for the save. Half of the limit is
 * always for work, and one step always made, so that every resumed run makes progress. */
static void set_deadline(const Loop *loop) {
    double limit = 60 * loop->run->options.checkpoint->max_minutes;
    double reserve = loop->longest_step + 1.5 * loop->save_seconds + SPARE_SECONDS;
    if (limit > 0 && has_made_a_step)
        interrupt_at(program_start() + limit - MIN(reserve, limit / 2));
}

static Status stop(Loop *loop, const Sampler *sampler) {
    TrainingRun *run = loop->run;
    const char *cause = interrupt_cause() ? interrupt_cause() : "another rank";
    if (getenv(SIGNALS_RELAYED) && strcmp(cause, "SIGUSR1") == 0)
        cause = "a signal";
    run->output.tentative = false; /* --resume is to go on with this run, not an earlier one */
    if (run->steps == 0)
        return FAIL(ERR_STOPPED, "stopped by %s before the first step had ended", cause);
    if (run->steps > loop->saved_steps)
        TRY(save(loop));
    return FAIL(ERR_STOPPED,
                "stopped by %s after step %d of %d; to go on, run it again with --resume", cause,
                run->steps, sampler->steps);
}

/* The fault is not the run's, so none of its steps need be lost. */
static Status save_and_fail(Loop *loop, Status failure) {
    TrainingRun *run = loop->run;
    char cause[1024];
    if (run->steps == 0 || !keeps_checkpoints(run))
        return failure;
    snprintf(cause, sizeof cause, "%s", status_message());
    Status status = run->steps > loop->saved_steps ? save(loop) : OK;
    TRY(AT(status, "%s; and then", cause));
    return FAIL(failure, "%s. The run is saved after step %d; mend that, and go on with --resume",
                cause, run->steps);
}

/* A checkpoint comes before its step's evaluation, which can therefore be given up too. */
static Status take_steps(Loop *loop, Sampler *sampler, LoopCallbacks callbacks) {
    TrainingRun *run = loop->run;
    for (;; run->steps++) {
        loop->recorded = run->metrics.bytes;
        if (save_is_due(loop))
            TRY(save(loop));
        set_deadline(loop);
        run->base.runtime->may_give_up = keeps_checkpoints(run);
        TRY(runtime_check_interrupt(run->base.runtime));
        TRY(callbacks.evaluate(callbacks.context, run->steps));
        if (run->steps >= sampler->steps)
            return OK;

        double began = clock_seconds();
        run->rows = sampler_rows(sampler, run->steps + 1);
        TRY(callbacks.step(callbacks.context, sampler_batch(sampler, run->steps)));
        loop->longest_step = MAX(loop->longest_step, clock_seconds() - began);
        has_made_a_step = true;
        progress_update(run->steps + 1);
    }
}

static Status open_logs(TrainingRun *run) {
    if (run->output.target)
        TRY(metrics_file_open(&run->metrics, run->output.folder.text,
                              run->steps > 0 ? run->saved_folder.text : NULL));
    TRY(manifest_publish(run));
    const LogOptions *log = run->options.log;
    if (!log->enable_tensorboard)
        return OK;
    return tensorboard_open(&run->tensorboard, log->tensorboard_path, run->trainer, run->steps);
}

Status loop_run(TrainingRun *run, Sampler *sampler, LoopCallbacks callbacks) {
    if (run->steps > sampler->steps)
        return FAIL(
            ERR_USAGE,
            "%s is past the run's last step, %d; pass --max_steps %d to write its model, or "
            "more to go on",
            run->saved_folder.text, sampler->steps, run->steps);
    if (run->steps > 0)
        TRY(run_state_restore(run));
    if (run->base.world->rank == 0)
        TRY(open_logs(run));
    Loop loop = {run, .saved_steps = run->steps, .saved_at = clock_seconds(),
                 .save_seconds = run_state_bytes(run) / FIRST_GUESS_BYTES_A_SECOND};
    run->resumed_steps = run->steps;
    run->rows = sampler_rows(sampler, run->steps);
    progress_begin(trainer_names[run->trainer], run->steps, sampler->steps);
    Status status = take_steps(&loop, sampler, callbacks);
    progress_end();
    profile_stop(run->base.runtime->profile);
    run->base.runtime->may_give_up = false;
    disk_space_release(&run->space);
    if (status == ERR_CHECKER)
        return save_and_fail(&loop, status);
    return status == ERR_STOPPED ? stop(&loop, sampler) : status;
}

Status loop_finish(TrainingRun *run, const BestModel *best) {
    if (run->output.target && run->base.world->rank == 0)
        TRY(manifest_finish(run));
    TRY(training_run_summarize(run, best));
    return run->output.target ? output_finish(&run->output) : OK;
}
