#include "orchestrator/train/best_model.h"

#include <math.h>
#include <stdio.h>

#include "base/log.h"
#include "orchestrator/output/save_model.h"
#include "orchestrator/train/loop.h"

Status best_model_check(const TrainingRun *run, int held_out_rows) {
    if (!run->options.evaluation->keep_best_model)
        return OK;
    if (run->options.output->no_save)
        return FAIL(ERR_USAGE, "--keep_best_model saves a model, and --no_save forbids that");
    if (held_out_rows == 0 && !run->options.run->dry_run)
        return FAIL(ERR_USAGE, "--keep_best_model needs held-out rows; pass --eval_data_path");
    return OK;
}

/* Losses compare only on the same rows. */
static const char *held_out_digest(const TrainingRun *run) {
    const Fingerprint *fingerprint = &run->fingerprint;
    for (size_t i = 0; i < fingerprint->count; i++)
        if (strcmp(fingerprint->items[i].name, "--eval_data_path") == 0)
            return fingerprint->items[i].value;
    return "";
}

static Status parse_record(const TrainingRun *run, const cJSON *record, BestModel *best) {
    const char *rows = "";
    TRY(json_get_string(record, "held_out_rows", &rows));
    if (strcmp(rows, held_out_digest(run)) != 0) {
        log_note("the held-out rows have changed, so the best model is chosen anew");
        return OK;
    }
    TRY(json_get_int(record, "step", &best->step));
    return json_get_double(record, "loss", &best->loss);
}

Status best_model_recall(const TrainingRun *run, BestModel *best) {
    cJSON *record = NULL;
    *best = (BestModel){.loss = INFINITY};
    if (run->base.world->rank == 0 && run->steps > 0)
        TRY(recall_best_model(run, SAVED_BEST_MODEL, &record));
    Status status = record ? parse_record(run, record, best) : OK;
    cJSON_Delete(record);
    TRY(AT(status, "%s/%s/" BEST_RECORD, run->output.folder.text,
           saved_model_folders[SAVED_BEST_MODEL]));
    world_broadcast(run->base.world, best, sizeof *best, 0);
    return OK;
}

Status best_model_consider(const TrainingRun *run, const ModelFolder *source, Engine *engine,
                           BestModel *best) {
    char record[256];
    if (!(run->eval_loss < best->loss))
        return OK;
    snprintf(record, sizeof record, "{\"step\": %d, \"loss\": %s, \"held_out_rows\": \"%s\"}\n",
             run->steps, decimal(run->eval_loss).text, held_out_digest(run));
    TRY(save_best_model(run, source, engine, SAVED_BEST_MODEL, record));
    *best = (BestModel){run->steps, .loss = run->eval_loss};
    log_detail("the lowest held-out loss so far; saved the model as %s",
               saved_model_folders[SAVED_BEST_MODEL]);
    return OK;
}

Status best_model_finish(TrainingRun *run, const BestModel *best) {
    if (best->step == 0)
        return loop_finish(run, NULL);
    log_result("The best model is that of step %d, with a held-out loss of %.4f, in %s/%s",
               best->step, best->loss, run->output.target, saved_model_folders[SAVED_BEST_MODEL]);
    return loop_finish(run, best);
}
