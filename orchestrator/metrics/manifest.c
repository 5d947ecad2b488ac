#include "orchestrator/metrics/manifest.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/random.h>

#include "base/log.h"
#include "orchestrator/metrics/provenance.h"

const char *const manifest_tiers[TIER_COUNT] = {"device", "host", "swap"};

static void write_text(Text *json, const char *key, const char *text) {
    text_printf(json, ", \"%s\": ", key);
    json_write_string(json, str_from(text));
}

static void write_sizes(Text *json, const char *key, const uint64_t bytes[TIER_COUNT]) {
    text_printf(json, ",\n   \"%s\": ", key);
    for (Tier tier = 0; tier < TIER_COUNT; tier++)
        text_printf(json, "%s\"%s\": %" PRIu64, tier ? ", " : "{", manifest_tiers[tier],
                    bytes[tier]);
    text_printf(json, "}");
}

/* A model that no flag names starts from its twin's files, or else from the actor's. */
static const char *source_of(const TrainingRun *run, Role role) {
    if (role.model->name_or_path)
        return role.model->name_or_path;
    const char *twin = role.twin ? role.twin->name_or_path : NULL;
    return twin ? twin : run->base.roles->model->name_or_path;
}

static Status write_model(Text *json, const TrainingRun *run, Role role,
                          const EngineBytes *holding) {
    const EngineOptions *options = engine_options(role.engine);
    const Model *model = engine_model(role.engine);
    Path source;
    TRY(output_final_path(source_of(run, role), &source));
    text_printf(json, "\n  {\"name\": ");
    json_write_string(json, str_from(options->name));
    write_text(json, "source", source.text);
    text_printf(json, ", \"parameters\": %zu, \"trained_parameters\": %zu",
                (size_t)model->parameters,
                options->training ? (size_t)model->trained_parameters : 0);
    if (options->base_owner)
        write_text(json, "shares", engine_options(options->base_owner)->name);
    write_sizes(json, "weights", holding->weights);
    write_sizes(json, "optimizer", holding->optimizer);
    text_printf(json, "}");
    return OK;
}

/* What a default came to, if the fingerprint has that as a number or a word; otherwise null. */
static void write_choice(Text *json, const Fingerprint *fingerprint, const char *flag) {
    const char *value = "unset";
    char *end;
    for (size_t i = 0; i < fingerprint->count; i++) {
        const FingerprintEntry *entry = &fingerprint->items[i];
        if (strncmp(entry->name, "--", 2) == 0 && strcmp(entry->name + 2, flag) == 0)
            value = entry->value;
    }
    double number = strtod(value, &end);
    if (!*end && number >= 0 && number < 0x1p53 && number == floor(number))
        text_printf(json, "%.0f", number);
    else if (!*end && number >= 0)
        json_write_number(json, number);
    else if (!*end || strpbrk(value, "# ") || strstr("|auto|unset|off|", value))
        text_printf(json, "null");
    else
        json_write_string(json, str_from(value));
}

/* Of a flag that names a model, which a pipeline may have chosen. NULL for any other. */
static const char *model_named_by(const TrainingRun *run, const char *flag) {
    for (const Role *role = run->base.roles; role < run->base.roles + run->base.role_count; role++)
        if (str_starts_with(str_from(flag), str_from(role->prefix)) &&
            strcmp(flag + strlen(role->prefix), "model_name_or_path") == 0)
            return role->model->name_or_path;
    return NULL;
}

static Status write_settings(Text *json, const TrainingRun *run) {
    cJSON *settings;
    if (!run->options.flags->settings)
        return OK;
    TRY(json_parse(str_from(run->options.flags->settings), "the settings", 1, &settings));
    text_printf(json, " \"settings\": {");
    for (const cJSON *setting = settings->child; setting; setting = setting->next) {
        text_printf(json, "\n    ");
        json_write_key(json, setting);
        const char *model = model_named_by(run, setting->string);
        Path final;
        if (model && output_final_path(model, &final) == OK)
            json_write_string(json, str_from(final.text));
        else if (strcmp(setting->string, "threads") == 0)
            text_printf(json, "%d", cpu_threads());
        else if (cJSON_IsNull(setting))
            write_choice(json, &run->fingerprint, setting->string);
        else
            json_write_value(json, setting);
        text_printf(json, "%s", setting->next ? "," : "},\n");
    }
    cJSON_Delete(settings);
    return OK;
}

static Status write_run(Text *json, const TrainingRun *run, bool finished) {
    PlanInput problem = {.runtime = run->base.runtime, .count = run->base.role_count};
    for (int i = 0; i < run->base.role_count; i++)
        problem.members[i].engine = run->base.roles[i].engine;
    MemoryBreakdown inventory = plan_breakdown(&problem);

    text_printf(json, MANIFEST_START "\"%s\"", trainer_names[run->trainer]);
    write_text(json, "device", run->base.runtime->device->description);
    text_printf(json, ", \"threads\": %d, \"type\": \"%s\", \"ranks\": %d, \"seed\": %d,\n",
                cpu_threads(), type_names[run->base.type], run->base.world->size,
                run->options.run->seed);
    text_printf(json, " \"models\": [");
    for (int i = 0; i < run->base.role_count; i++) {
        text_printf(json, "%s", i ? "," : "");
        TRY(write_model(json, run, run->base.roles[i], &inventory.members[i]));
    }
    text_printf(json, "]");
    write_sizes(json, "activations", inventory.working);
    text_printf(json, ",\n");
    text_append(json, text_str(&run->provenance));
    TRY(write_settings(json, run));
    run_state_write_job(run, json);
    if (finished) {
        text_printf(json, ",\n  ");
        TRY(run_files_list(run->output.folder.text, run->trainer, json));
    }
    text_printf(json, "}\n");
    return text_status(json);
}

/* By which a tracker's server knows the run. A resumed run keeps it, tracked or not. */
static Status write_tracking_id(Text *json, const TrainingRun *run) {
    cJSON *earlier = NULL;
    uint64_t random[2];
    if (run->options.output->resume && folder_has(run->output.folder.text, MANIFEST_FILE) &&
        json_load(run->output.folder.text, MANIFEST_FILE, &earlier) == ERR_SYSTEM)
        return ERR_SYSTEM;
    const char *id = cJSON_GetStringValue(json_member(earlier, "tracking_id"));
    bool inherited = id && id[strspn(id, "0123456789abcdef")] == '\0';
    if (inherited)
        text_printf(json, " \"tracking_id\": \"%s\",\n", id);
    cJSON_Delete(earlier);
    if (inherited || !run->options.log->tracker)
        return OK;
    if (getrandom(random, sizeof random, 0) != sizeof random)
        return FAIL(ERR_SYSTEM, "cannot draw an id for the run: %s", strerror(errno));
    text_printf(json, " \"tracking_id\": \"%016" PRIx64 "%016" PRIx64 "\",\n", random[0],
                random[1]);
    return OK;
}

Status manifest_prepare(TrainingRun *run) {
    double timeout = run_lift_timeout(&run->base);
    if (run->base.world->rank == 0 && run->output.target)
        TRY(provenance_write(&run->provenance, &run->base, run->data_files));
    if (run->base.world->rank == 0)
        TRY(write_tracking_id(&run->provenance, run));
    run_restore_timeout(&run->base, timeout);
    return text_status(&run->provenance);
}

Status manifest_publish(const TrainingRun *run) {
    const FlagRecord *flags = run->options.flags;
    const char *folder = run->output.folder.text;
    Text json = {0};
    Status status;
    TRY_GOTO(write_run(&json, run, false));
    if (run->output.target)
        TRY_GOTO(file_write(folder, MANIFEST_FILE, text_str(&json)));
    if (run->output.target && flags->save_config)
        TRY_GOTO(flags->save_config(flags->context, folder));
    tracker_begin(run->options.log->tracker, text_str(&json),
                  run->options.output->resume ? folder : NULL);
done:
    text_free(&json);
    return status;
}

Status manifest_finish(const TrainingRun *run) {
    Text json = {0};
    Status status = write_run(&json, run, true);
    if (status == OK)
        status = file_write(run->output.folder.text, MANIFEST_FILE, text_str(&json));
    text_free(&json);
    return status;
}

/* All that a run.json of 0.1.0 tells of its job. A model may have moved with its pipeline. */
Status manifest_compare(const TrainingRun *run, const cJSON *manifest) {
    int seed = run->options.run->seed;
    TRY(json_get_int(manifest, "seed", &seed));
    if (seed != run->options.run->seed)
        return FAIL(ERR_INPUT, "it is of a run with --seed %d; choose another --output_dir", seed);
    const cJSON *models = json_member(manifest, "models");
    for (int i = 0; i < run->base.role_count; i++) {
        const char *now = source_of(run, run->base.roles[i]), *before = now;
        TRY(json_get_string(cJSON_GetArrayItem(models, i), "source", &before));
        if (strcmp(basename(before), basename(now)) != 0 && !paths_are_same(before, now))
            return FAIL(ERR_INPUT,
                        "it is of a run with --%smodel_name_or_path %s, not %s; choose another "
                        "--output_dir",
                        run->base.roles[i].prefix, before, now);
    }
    if (run->output.found.finished)
        log_warning(
            "%s is of release 0.1.0, which did not record its data and flags; if this job has "
            "others, choose another --output_dir",
            run->saved_folder.text);
    return OK;
}
