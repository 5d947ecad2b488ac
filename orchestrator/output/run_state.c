#include "orchestrator/output/run_state.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#include "base/log.h"
#include "orchestrator/output/checkpoint.h"
#include "orchestrator/output/lineage.h"
#include "orchestrator/output/model_record.h"

enum { MAX_ENTRIES = 6 * MAX_PLANNED_ENGINES + 16 };

/* The engines' numbers and the trainer's, as one list. */
typedef struct {
    CheckpointEntry items[MAX_ENTRIES];
    char names[MAX_ENTRIES][48];
    int count;
} EntryList;

/* Such as reward_model. */
typedef struct {
    char text[24];
} Key;

static Key key_of(const Engine *engine) {
    Key key;
    snprintf(key.text, sizeof key.text, "%s", engine_options(engine)->name);
    for (char *c = key.text; *c; c++)
        *c = (char)(*c == ' ' ? '_' : tolower((unsigned char)*c));
    return key;
}

static Status tensors_file(const Engine *engine, Path *name) {
    return path_format(name, "%s" CHECKPOINT_TENSORS, key_of(engine).text);
}

static void add_entry(EntryList *all, const Engine *engine, CheckpointEntry entry) {
    char *name = all->names[all->count];
    assert(all->count < MAX_ENTRIES);
    snprintf(name, sizeof *all->names, "%s%s%s", engine ? key_of(engine).text : "",
             engine ? "." : "", entry.name);
    entry.name = name;
    all->items[all->count++] = entry;
}

static void list_entries(const TrainingRun *run, EntryList *all) {
    all->count = 0;
    for (const CheckpointEntry *own = run->entries; own->name; own++)
        add_entry(all, NULL, *own);
    for (const Role *role = run->base.roles; role < run->base.roles + run->base.role_count;
         role++) {
        Progress *progress = engine_progress(role->engine);
        LossScale *scale = &progress->loss_scale;
        if (!engine_options(role->engine)->training)
            continue;
        add_entry(all, role->engine, (CheckpointEntry){"updates", .count = &progress->applied});
        add_entry(all, role->engine, (CheckpointEntry){"skipped", .count = &progress->skipped});
        add_entry(all, role->engine,
                  (CheckpointEntry){"skipped_in_a_row", .count = &progress->skipped_in_a_row});
        if (scale->rule.fixed > 0)
            continue;
        add_entry(all, role->engine, (CheckpointEntry){"loss_scale", .number = &scale->factor});
        add_entry(all, role->engine, (CheckpointEntry){"loss_scale_clean", .count = &scale->clean});
        add_entry(all, role->engine,
                  (CheckpointEntry){"loss_scale_overflows", .count = &scale->overflows});
    }
}

uint64_t run_state_bytes(const TrainingRun *run) {
    uint64_t bytes = 0;
    for (int i = 0; i < run->base.role_count; i++)
        bytes += engine_state_bytes(run->base.roles[i].engine);
    return bytes;
}

/* The reward model or the teacher, which a flag need not have named. */
static void write_judge(const TrainingRun *run, Text *json) {
    for (const Role *role = run->base.roles; role < run->base.roles + run->base.role_count;
         role++) {
        bool judges =
            engine_model(role->engine)->head == HEAD_SCALAR || run->trainer == TRAINER_DISTILL;
        if (!judges || engine_options(role->engine)->training)
            continue;
        const ModelFolder *judge = training_run_source(run, role->engine);
        PublicName name = public_name(judge->name, true);
        json->failed |=
            !judge->checkpoint.state && public_model_name(judge->origin.text, &name) != OK;
        text_printf(json, "  \"judge\": ");
        json_write_string(json, str_from(name.text));
        text_printf(json, ",\n");
        return;
    }
}

void run_state_write_job(const TrainingRun *run, Text *json) {
    const BatchOptions *batch = run->options.batch;
    text_printf(json,
                "  \"release\": \"" QUARTET_VERSION "\",\n  \"batch_ranks\": %d,\n"
                "  \"batch_size\": %d,\n  \"generation_batch_size\": %d,\n"
                "  \"accumulation\": %d,\n  \"micro_batch_tokens\": %d,\n",
                run->base.batch_ranks, batch->train_batch_size, batch->generation_batch_size,
                batch->gradient_accumulation_steps, run->base.runtime->options.micro_batch_tokens);
    if (run->options.flags->json)
        text_printf(json, "  %s,\n", run->options.flags->json);
    write_judge(run, json);
    text_printf(json, "  \"terms\": {");
    fingerprint_write(&run->fingerprint, json);
    text_printf(json, "\n  }");
}

/* What makes a model of each engine's tensors. */
static Status write_models(const TrainingRun *run, Text *json) {
    int count = 0;
    text_printf(json, "  \"models\": {");
    for (const Role *role = run->base.roles; role < run->base.roles + run->base.role_count;
         role++) {
        if (engine_state_bytes(role->engine) == 0)
            continue;
        text_printf(json, "%s\n    \"%s\": {", count++ ? "," : "", key_of(role->engine).text);
        TRY(model_record_write(training_run_source(run, role->engine), role->engine, json));
        text_printf(json, "}");
    }
    text_printf(json, "\n  },\n");
    return OK;
}

/* By hand, since cJSON does not write every double so that it reads back. */
static Status write_json(const TrainingRun *run, int steps, const char *folder) {
    EntryList all;
    Text json = {0};
    list_entries(run, &all);
    text_printf(&json,
                "{\n  \"format\": \"" CHECKPOINT_FORMAT
                "\",\n  \"version\": %d,\n  \"trainer\": \"%s\",\n"
                "  \"step\": %d,\n  \"values\": {",
                CHECKPOINT_VERSION, trainer_names[run->trainer], steps);
    for (const CheckpointEntry *k = all.items; k < all.items + all.count; k++) {
        text_printf(&json, "%s\n    \"%s\": ", k > all.items ? "," : "", k->name);
        if (k->count)
            text_printf(&json, "%d", *k->count);
        else
            json_write_number(&json, *k->number);
    }
    text_printf(&json, "\n  },\n");
    Status status = write_models(run, &json);
    run_state_write_job(run, &json);
    text_printf(&json, "\n}\n");
    if (status == OK)
        status = text_status(&json);
    if (status == OK)
        status = file_write(folder, CHECKPOINT_STATE, text_str(&json));
    text_free(&json);
    return status;
}

/* `folder` is NULL on all ranks but the first. */
static Status write_tensors(const TrainingRun *run, const char *folder) {
    for (const Role *role = run->base.roles; role < run->base.roles + run->base.role_count;
         role++) {
        Path name;
        TRY(tensors_file(role->engine, &name));
        if (engine_state_bytes(role->engine) > 0)
            TRY(engine_write_state(role->engine, folder, name.text));
    }
    return OK;
}

static Status write_files(const TrainingRun *run, int steps, uint64_t recorded,
                          const char *partial) {
    Path metrics;
    TRY(write_tensors(run, partial));
    TRY(path_join(&metrics, partial, METRICS_FILE));
    TRY(file_copy(run->metrics.path.text, recorded, metrics.text));
    TRY(write_json(run, steps, partial));
    return checkpoint_commit(run->output.folder.text, partial, steps);
}

/* Gradients that keep failing come from weights that are finite, but have diverged. */
static int first_unhealthy_step(const TrainingRun *run, int steps) {
    if (run->warned_at && *run->warned_at > 0)
        return *run->warned_at;
    for (int i = 0; i < run->base.role_count; i++)
        if (engine_progress(run->base.roles[i].engine)->skipped_in_a_row > 0)
            return steps;
    return 0;
}

/* Once a run collapses or diverges, the oldest checkpoint from before that is kept. */
static Status prune(const TrainingRun *run, int steps) {
    const char *output = run->output.folder.text;
    int limit = run->options.checkpoint->save_total_limit;
    StepRange healthy;
    TRY(checkpoint_steps(output, -1, first_unhealthy_step(run, steps), &healthy));
    if (healthy.count == 0)
        return checkpoint_prune(output, -1, limit);
    log_note("the checkpoint of step %d stays, since it is from before the warning",
             healthy.oldest);
    return checkpoint_prune(output, healthy.oldest, MAX(1, limit - 1));
}

Status run_state_save(TrainingRun *run, int steps, uint64_t recorded) {
    const char *output = run->output.folder.text;
    Path partial;
    if (run->base.world->rank > 0)
        return write_tensors(run, NULL);
    Status status = checkpoint_begin(output, &partial);
    if (status == OK && (status = write_files(run, steps, recorded, partial.text)) != OK)
        folder_discard(partial.text);
    TRY(AT(status, "while saving the checkpoint of step %d", steps));
    return prune(run, steps);
}

/* The folder has at least one. */
static Status read_newest_sound(const char *output, int *step, Text *json) {
    TRY(checkpoint_read_newest(output, false, step, json));
    if (*step < 0)
        return FAIL(ERR_INPUT,
                    "every checkpoint in %s is damaged; restore one from a copy, or start "
                    "again with --overwrite instead of --resume",
                    output);
    return OK;
}

static bool has_fingerprint(const Text *json) {
    return str_find(text_str(json), "\"terms\": {") != NULL;
}

/* Of a finished run, whose checkpoints know more than a run.json of 0.1.0 does; or of one that has
 * no checkpoint. */
static Status read_manifest(const char *output, Text *json) {
    Path path;
    TRY(path_join(&path, output, MANIFEST_FILE));
    if (path_is_file(path.text))
        TRY(file_read(path.text, json));
    return has_fingerprint(json) ? OK : checkpoint_read_newest(output, true, &(int){0}, json);
}

static Status get_count(const cJSON *json, const char *key, int most, int *value) {
    *value = 0;
    TRY(json_get_int(json, key, value));
    return *value > 0 && *value <= most ? OK
                                        : FAIL(ERR_INPUT, "\"%s\" is missing or out of range", key);
}

static Status check_checkpoint(TrainingRun *run, const cJSON *json, int step) {
    TRY(checkpoint_check_format(json));
    TRY(get_count(json, "step", INT_MAX - 1, &run->steps));
    if (run->steps != step)
        return FAIL(ERR_INPUT, "it is of step %d, so its folder has been renamed", run->steps);
    return OK;
}

/* The rows of a step decide the place in the data. So while the flags are the same, a step keeps
 * its rows, however many ranks now share them. */
static Status adopt_sizes(TrainingRun *run, const cJSON *json) {
    const BatchOptions *options = run->options.batch;
    int ranks, batch, generation_batch, accumulation, tokens;
    TRY(get_count(json, "batch_ranks", MAX_RANKS, &ranks));
    TRY(get_count(json, "batch_size", INT_MAX, &batch));
    TRY(get_count(json, "generation_batch_size", INT_MAX, &generation_batch));
    TRY(get_count(json, "accumulation", INT_MAX, &accumulation));
    TRY(get_count(json, "micro_batch_tokens", 1 << 20, &tokens));
    if (run->options.run->micro_batch_tokens == AUTO &&
        (run->steps > 0 || run->output.found.finished))
        run->base.runtime->options.micro_batch_tokens = tokens;
    if (batch == options->train_batch_size && generation_batch == options->generation_batch_size &&
        accumulation == options->gradient_accumulation_steps)
        run->base.batch_ranks = ranks;
    if (run->base.batch_ranks != run->base.world->size)
        log_note("the run began on %d ranks and now has %d; a step keeps its rows", ranks,
                 run->base.world->size);
    return OK;
}

static Status share_text(World *world, Text *text) {
    size_t length = text->length;
    world_broadcast(world, &length, sizeof length, 0);
    if (world->rank > 0 && length > 0)
        text_printf(text, "%*s", (int)length, "");
    TRY(text_status(text));
    if (length > 0)
        world_broadcast(world, text->bytes, length, 0);
    return OK;
}

/* Frees `text`, which the first rank has read with `status`. Of an empty one, *job is NULL. */
static Status share_job(Status status, Text *text, const char *folder, cJSON **job) {
    *job = NULL;
    if (status == OK)
        status = share_text(world_joined(), text);
    if (status == OK && text->length > 0)
        status = json_parse(text_str(text), folder, 1, job);
    text_free(text);
    return status;
}

static Status read_job(const char *output_dir, bool unsaved_too, Text *json, bool *begun) {
    Path folder;
    RunFiles found;
    TRY(output_find(output_dir, &folder, &found));
    *begun = found.finished || found.checkpoint >= 0 || found.steps;
    if (!found.finished && found.checkpoint >= 0)
        return checkpoint_read_newest(folder.text, true, &(int){0}, json);
    if (!found.finished && !(found.metrics && unsaved_too))
        return OK;
    TRY(run_files_check_own(folder.text, MANIFEST_FILE, MANIFEST_START));
    TRY(read_manifest(folder.text, json));
    if (!found.finished && !has_fingerprint(json)) /* nothing of 0.1.0 is left to go on with */
        text_clear(json);
    return OK;
}

Status run_state_peek_job(const char *output_dir, bool unsaved_too, cJSON **job) {
    Text json = {0};
    World *world = world_joined();
    bool begun = false;
    Status status = world->rank == 0 ? read_job(output_dir, unsaved_too, &json, &begun) : OK;
    TRY(share_job(status, &json, output_dir, job));
    world_broadcast(world, &begun, sizeof begun, 0);
    if (!begun)
        cJSON_DeleteItemFromObjectCaseSensitive(*job, "terms");
    return OK;
}

static Status adopt_job(TrainingRun *run, int step) {
    const char *trainer = "";
    if (step >= 0)
        TRY(check_checkpoint(run, run->saved, step));
    TRY(json_get_string(run->saved, "trainer", &trainer));
    if (strcmp(trainer, trainer_names[run->trainer]) != 0)
        return FAIL(ERR_INPUT, "`quartet %.16s` wrote it; run that, or choose another --output_dir",
                    trainer);
    return step >= 0 || json_member(run->saved, "terms") ? adopt_sizes(run, run->saved) : OK;
}

Status run_state_find(TrainingRun *run) {
    const char *output = run->output.folder.text;
    RunFiles found = run->output.found;
    bool goes_on = found.checkpoint >= 0 && !found.finished;
    Text json = {0};
    int step = -1;
    Status status = OK;
    if (run->base.world->rank == 0 && (goes_on || found.steps))
        status = goes_on ? read_newest_sound(output, &step, &json) : read_manifest(output, &json);
    TRY(share_job(status, &json, output, &run->saved));
    world_broadcast(run->base.world, &step, sizeof step, 0);
    TRY(goes_on ? checkpoint_path(output, step, &run->saved_folder)
                : path_format(&run->saved_folder, "%s", output));
    if (!goes_on && !found.finished)
        log_note("%s has no checkpoint of this run, so it starts afresh", output);
    if (!run->saved && found.finished)
        return FAIL(ERR_INPUT,
                    "%s holds a finished run, but no " MANIFEST_FILE " to tell whether it is this "
                    "job; choose another --output_dir, or pass --overwrite instead of --resume",
                    output);
    run->base.micro_batch_fixed |= run->saved != NULL;
    status = run->saved ? adopt_job(run, step) : OK;
    return AT(status, "%s", run->saved_folder.text);
}

/* One that the checkpoint lacks keeps its start; a null one was not finite. */
static Status restore_entry(const cJSON *values, CheckpointEntry entry) {
    if (entry.count) {
        TRY(json_get_int(values, entry.name, entry.count));
        return *entry.count >= 0 && *entry.count < INT_MAX / 2
                   ? OK
                   : FAIL(ERR_INPUT, "\"%s\" is out of range", entry.name);
    }
    if (cJSON_IsNull(cJSON_GetObjectItemCaseSensitive(values, entry.name)))
        *entry.number = NAN;
    return json_get_double(values, entry.name, entry.number);
}

/* Of damaged checkpoints, and of a partial checkpoint. */
static Status clear_up(const char *output, int steps) {
    for (int step;;) {
        TRY(checkpoint_newest(output, INT_MAX, &step));
        if (step <= steps)
            return checkpoint_prune(output, -1, INT_MAX);
        TRY(checkpoint_set_aside(output, step));
    }
}

Status run_state_restore(TrainingRun *run) {
    const char *folder = run->saved_folder.text;
    EntryList all;
    Status status = OK;
    list_entries(run, &all);
    for (int i = 0; i < all.count && status == OK; i++)
        status = restore_entry(json_member(run->saved, "values"), all.items[i]);
    TRY(AT(status, "%s/" CHECKPOINT_STATE, folder));
    for (const Role *role = run->base.roles; role < run->base.roles + run->base.role_count;
         role++) {
        Path name, path;
        TRY(tensors_file(role->engine, &name));
        TRY(path_join(&path, folder, name.text));
        if (engine_state_bytes(role->engine) > 0)
            TRY(engine_read_state(role->engine, path.text));
    }
    log_note("resuming after step %d, from %s", run->steps, folder);
    return run->base.world->rank == 0 ? clear_up(run->output.folder.text, run->steps) : OK;
}
