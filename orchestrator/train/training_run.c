#include "orchestrator/train/training_run.h"

#include <string.h>

#include "base/log.h"

void training_run_close(TrainingRun *run) {
    log_mute(false);
    tensorboard_close(&run->tensorboard);
    metrics_file_close(&run->metrics);
    disk_space_close(&run->space);
    output_close(&run->output);
    text_free(&run->provenance);
    fingerprint_free(&run->fingerprint);
    cJSON_Delete(run->saved);
    run_close(&run->base);
}

Status training_run_open_model(TrainingRun *run, ModelFolder *model, const ModelOptions *named,
                               const ModelOptions *own) {
    const RunOptions *options = run->options.run;
    bool may_download = options->stop_after != STOP_NEVER && !named->is_stand_in;
    if (may_download) /* which a silent check must not hide */
        log_mute(false);
    TRY(model_folder_open_in(model, named->name_or_path, run->options.load,
                             own->bits == AUTO ? named->bits : own->bits,
                             options->dry_run || named->is_stand_in));
    if (may_download)
        log_mute(true);
    assert(run->model_count < MAX_PLANNED_ENGINES);
    run->models[run->model_count++] = model;
    TRY(output_check_start(run->options.output, run->trainer, model->checkpoint.folder.text,
                           model->name));
    TRY(output_check_start(run->options.output, run->trainer, model->folder.text, model->name));
    return output_check_start(run->options.output, run->trainer, model->adapter.text, model->name);
}

/* An engine borrows the name of its folder. */
const ModelFolder *training_run_source(const TrainingRun *run, const Engine *engine) {
    int index = 0;
    for (; run->models[index]->folder.text != engine_options(engine)->folder; index++)
        assert(index + 1 < run->model_count);
    return run->models[index];
}

int training_run_eval_rows(const TrainingRun *run, int batch_size, int held_out) {
    int64_t batches = MAX(0, run->options.evaluation->eval_iters);
    return batches > 0 ? (int)MIN(run_rows(&run->base, batches * batch_size), held_out) : held_out;
}

static void show_behind_bar(const Metric *metrics) {
    for (const Metric *metric = metrics; metric->key; metric++)
        if (strcmp(metric->key, "loss") == 0 || strcmp(metric->key, "reward") == 0)
            progress_show(metric->key, metric->value);
}

Status training_run_record(TrainingRun *run, const char *event, int step, const Metric *metrics) {
    if (strcmp(event, "train") == 0)
        show_behind_bar(metrics);
    profile_phase(run->base.runtime->profile, NULL, NULL);
    for (const Metric *metric = metrics; metric->key; metric++)
        if (strcmp(event, "eval") == 0 && strcmp(metric->key, "loss") == 0)
            run->eval_loss = metric->value;
    TRY(metrics_file_write(&run->metrics, event, step, metrics));
    TRY(tensorboard_record(&run->tensorboard, event, step, run->rows, metrics));
    tracker_record(run->options.log->tracker, event, step, metrics);
    world_barrier_untimed(run->base.world);
    return OK;
}

Status training_run_summarize(TrainingRun *run, const BestModel *best) {
    Runtime *runtime = run->base.runtime;
    TRY(runtime_finish(runtime));
    bool rewarded = run->trainer == TRAINER_PPO || run->trainer == TRAINER_GRPO;
    const Comm *comm = runtime->exchange.comm;
    double peak = world_all_reduce(run->base.world, memory_peak_bytes()).most;
    SwapTraffic traffic = runtime->swap ? swap_traffic(runtime->swap) : (SwapTraffic){0};
    if (runtime->profile)
        profile_print(runtime->profile, run->steps - run->resumed_steps,
                      runtime_device_arena(runtime));
    const Metric metrics[] = {
        {"seconds", clock_seconds() - run->base.began},
        {"skipped_updates", run_skipped_updates(&run->base)},
        {"planned_host_bytes", run->base.planned_host_bytes},
        {"peak_host_bytes", peak},
        {"ranks", run->base.world->size},
        {"sent_bytes", comm ? comm_sent_bytes(comm) : 0},
        {"planned_device_bytes", run->base.planned_device_bytes},
        {"peak_device_bytes", runtime->device->peak_bytes},
        {"swap_read_bytes", traffic.read},
        {"swap_written_bytes", traffic.written},
        metric_if(best, "best_step", best ? best->step : 0),
        metric_if(best && rewarded, "best_reward", best ? best->retest : 0),
        metric_if(best && !rewarded, "best_loss", best ? best->loss : 0),
        {0},
    };
    TRY(metrics_file_write(&run->metrics, "summary", run->steps, metrics));
    TRY(metrics_file_sync(&run->metrics));
    tracker_record(run->options.log->tracker, "summary", run->steps, metrics);
    return OK;
}
