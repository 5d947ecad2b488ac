#include "cli/config/write.h"

#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/config/credentials.h"
#include "cli/config/document.h"
#include "cli/flags/commands.h"
#include "cli/flags/resolve.h"
#include "cli/flags/values.h"
#include "orchestrator/output/sealed.h"

/* These would lead a repeat into the first run's files, or have been worked into other flags. */
#define OF_ONE_ATTEMPT                                                                             \
    "@(output[_-]dir|tensorboard_path|run_name|no_save|overwrite|resume|max_minutes|dry_run|"      \
    "print_settings|profile|verbose|config|recipe|step[123]_args)"
#define MAY_NAME_A_FILE "@(*_path|*_config|reward_base|unsupervised_dataset_name)"

static bool describes_the_run(const CommandLine *line, const Flag *flag) {
    return (flag->commands & line->command) && flag_is_setting(flag) &&
           !name_matches(OF_ONE_ATTEMPT, flag->name);
}

/* A default is left to be chosen again, and a ds_config to be read again. */
static bool is_written(const CommandLine *line, const Flag *flag) {
    if (!describes_the_run(line, flag))
        return false;
    const void *setting = line_setting(line, flag);
    Origin origin = line_origin(line, setting);
    return origin != FROM_DEFAULT && origin != FROM_FINGERPRINT && origin != FROM_CONFIG &&
           !value_is_auto(flag, setting) &&
           (flag->kind != FLAG_TEXT || *(const char *const *)setting);
}

static bool can_be_plain(const char *text) {
    static const char safe[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ/_0123456789.-";
    return *text && text[strspn(text, safe)] == '\0' && !strchr("_0123456789.-", *text) &&
           !word_is_boolean(text, &(bool){0}) && strcasecmp(text, "null") != 0;
}

/* JSON's strings are YAML's, but for the characters that YAML refuses or takes for line ends. */
static void write_string(Text *yaml, const char *text) {
    static const char *const escapes[][2] = {
        {"\u2028", "\\L"}, {"\u2029", "\\P"}, {"\uFFFE", "\\uFFFE"}, {"\uFFFF", "\\uFFFF"}};
    Text json = {0};
    if (can_be_plain(text))
        text_append(&json, str_from(text));
    else
        json_write_string(&json, str_from(text));
    for (Str rest = text_str(&json); rest.length > 0;) {
        Str character = {rest.bytes, utf8_character_length(rest)}, shown = character;
        for (size_t i = 0; i < COUNT_OF(escapes); i++)
            shown = str_equal(character, str_from(escapes[i][0])) ? str_from(escapes[i][1]) : shown;
        text_append_printable(yaml, shown);
        rest = str_after(rest, character.length);
    }
    yaml->failed |= json.failed;
    text_free(&json);
}

/* So that the config works from any folder. A path may select one of DeepSpeed-Chat's data sets. */
static const char *made_absolute(const char *path, Path *absolute) {
    Path here;
    bool changes = *path != '/' && access(path, F_OK) == 0 && getcwd(here.text, sizeof here.text) &&
                   path_join(absolute, here.text, path) == OK &&
                   data_sources_read_alike(absolute->text, path);
    return changes ? absolute->text : path;
}

static void write_word(Text *yaml, const Flag *flag, const char *word) {
    Text shown = {0};
    Path absolute;
    if (flag->secret) {
        credentials_withhold(&shown, flag->name, word);
        word = text_str(&shown).bytes;
    } else if (name_matches(MAY_NAME_A_FILE, flag->name) ||
               (name_matches("*chat_template", flag->name) && path_is_file(word))) {
        word = made_absolute(word, &absolute);
    }
    write_string(yaml, word);
    if (flag->secret && strstr(word, "${env:"))
        text_printf(yaml, "  # ${env:...} may be a credential; a repeat reads that variable");
    yaml->failed |= shown.failed;
    text_free(&shown);
}

/* YAML 1.1, and so PyYAML, takes 1e-05 for a string. */
static void write_number(Text *yaml, double number) {
    Decimal spelled = decimal(number);
    int digits = (int)strcspn(spelled.text, ".e");
    text_printf(yaml, "%.*s%s%s", digits, spelled.text, spelled.text[digits] == 'e' ? ".0" : "",
                spelled.text + digits);
}

static void write_value(Text *yaml, const Flag *flag, const void *setting) {
    const Words *list = setting;
    switch (flag->kind) {
    case FLAG_NUMBER:
        write_number(yaml, *(const double *)setting);
        break;
    case FLAG_CHOICE:
        write_string(yaml, flag->choices[*(const int *)setting]);
        break;
    case FLAG_TEXT:
        write_word(yaml, flag, *(const char *const *)setting);
        break;
    case FLAG_LIST:
        text_printf(yaml, "[");
        for (int i = 0; i < list->count; i++) {
            text_printf(yaml, "%s", i ? ", " : "");
            write_word(yaml, flag, list->items[i]);
        }
        text_printf(yaml, "]");
        break;
    default:
        value_write_json(yaml, flag, setting);
    }
}

/* Whether the top of a pipeline's config says it already. Its model is only step 1's. */
static bool follows_pipeline(const CommandLine *step, const Flag *flag,
                             const CommandLine *pipeline) {
    const void *own = line_setting(step, flag), *shared = line_setting(pipeline, flag);
    const Flag *above = line_flag_of(pipeline, shared);
    if (!above || !is_written(pipeline, above) ||
        (own == &step->settings.model.name_or_path && step->command != SFT))
        return false;
    Text first = {0}, second = {0};
    value_write_json(&first, flag, own);
    value_write_json(&second, flag, shared);
    bool same = !first.failed && str_equal(text_str(&first), text_str(&second));
    text_free(&first);
    text_free(&second);
    return same;
}

/* `pipeline` is NULL unless this is one of its sections. */
static void write_flags(Text *yaml, const CommandLine *line, const CommandLine *pipeline) {
    for (const Flag *flag = flags; flag < flags + flag_count; flag++) {
        if (!is_written(line, flag) || (pipeline && follows_pipeline(line, flag, pipeline)))
            continue;
        text_printf(yaml, "%s%s: ", pipeline ? "  " : "", flag->name);
        write_value(yaml, flag, line_setting(line, flag));
        text_printf(yaml, "\n");
    }
}

/* What a step has from its pipeline, without which it cannot be repeated alone. */
static void write_links(Text *yaml, const CommandLine *step, const cJSON *manifest) {
    for (const Flag *flag = flags; flag < flags + flag_count; flag++) {
        if (!describes_the_run(step, flag) || !name_matches("*model_name_or_path", flag->name))
            continue;
        const cJSON *model = json_member(json_member(manifest, "settings"), flag->name);
        if (is_written(step, flag) || !cJSON_IsString(model))
            continue;
        text_printf(yaml, "%s: ", flag->name);
        write_word(yaml, flag, model->valuestring);
        text_printf(yaml, "\n");
    }
    text_printf(yaml, "hold_out_seed: %d\n", step->settings.data.hold_out_seed);
}

/* What the run chose for its machine. `manifest` is NULL if it has not begun. */
static void write_choices(Text *yaml, const CommandLine *line, const cJSON *manifest,
                          const char *indent) {
    const RunOptions *run = &line->settings.run;
    const struct {
        const void *setting;
        const char *key; /* in run.json */
    } choices[] = {{&run->hardware.dtype, "type"},
                   {&run->hardware.threads, "threads"},
                   {&run->micro_batch_tokens, "micro_batch_tokens"}};
    for (size_t i = 0, written = 0; i < COUNT_OF(choices); i++) {
        const Flag *flag = line_flag_of(line, choices[i].setting);
        const cJSON *value = json_member(manifest, choices[i].key);
        if (!value || is_written(line, flag) ||
            line_origin(line, choices[i].setting) == FROM_CONFIG)
            continue;
        if (written++ == 0)
            text_printf(yaml,
                        "%s# Chosen for the machine. The bits depend on these; remove them to "
                        "let another choose.\n",
                        indent);
        text_printf(yaml, "%s%s: ", indent, flag->name);
        if (cJSON_IsString(value))
            write_string(yaml, value->valuestring);
        else
            json_write_value(yaml, value);
        text_printf(yaml, "\n");
    }
}

static Status write_section(Text *yaml, const CommandLine *step, const CommandLine *pipeline) {
    const char *folder = step->settings.output.dir;
    cJSON *manifest = NULL;
    if (folder_has(folder, MANIFEST_FILE))
        TRY(json_load(folder, MANIFEST_FILE, &manifest));
    text_printf(yaml, "\n%s:\n", command_info(step->command)->name);
    write_flags(yaml, step, pipeline);
    write_choices(yaml, step, manifest, "  ");
    cJSON_Delete(manifest);
    return OK;
}

static Status choose_name(const char *folder, const char **name) {
    static const char *const names[] = {CONFIG_FILE, SPARE_CONFIG_FILE};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        bool own;
        *name = names[i];
        TRY(sealed_check(folder, *name, SEALED_CONFIG, &own));
        if (own || !folder_has(folder, *name))
            return OK;
    }
    return FAIL(ERR_USAGE,
                "%s has a " CONFIG_FILE " and a " SPARE_CONFIG_FILE " of yours, and the run "
                "needs one of these names; move one, or choose another folder",
                folder);
}

/* Starts the text, and chooses the file's name by the folder that it will end up in. */
static Status begin(Text *yaml, const CommandLine *line, const char *folder, const char **name) {
    Path final;
    TRY(output_final_path(folder, &final));
    TRY(choose_name(final.text, name));
    text_printf(yaml,
                "# Written by quartet " QUARTET_VERSION ". To repeat the run in a new folder:\n"
                "#   quartet %s --config %s\n",
                command_info(line->command)->name, *name);
    if (world_joined()->size > 1)
        text_printf(yaml, "# It had %d ranks.\n", world_joined()->size);
    write_flags(yaml, line, NULL);
    return OK;
}

static Status save_trainer(const CommandLine *line, const char *folder, bool is_step) {
    Text yaml = {0};
    const char *name;
    cJSON *manifest;
    Status status;
    TRY(json_load(folder, MANIFEST_FILE, &manifest));
    TRY_GOTO(begin(&yaml, line, folder, &name));
    if (is_step)
        write_links(&yaml, line, manifest);
    write_choices(&yaml, line, manifest, "");
    TRY_GOTO(sealed_write(folder, name, SEALED_CONFIG, &yaml));
    if (strcmp(name, CONFIG_FILE) != 0)
        log_note("the output folder has a " CONFIG_FILE " of yours, so the run's is %s", name);
done:
    cJSON_Delete(manifest);
    text_free(&yaml);
    return status;
}

Status config_file_save_pipeline(const PipelineLines *pipeline) {
    const Settings *settings = &pipeline->own->settings;
    Text yaml = {0};
    const char *name;
    Status status;
    /* That of a whole pipeline says more than that of some of its steps. */
    if (!pipeline->has_trained || (settings->pipeline.steps.count % STAGE_COUNT != 0 &&
                                   folder_has(settings->output.dir, CONFIG_FILE)))
        return OK;
    TRY_GOTO(begin(&yaml, pipeline->own, settings->output.dir, &name));
    for (Stage stage = 0; stage < STAGE_COUNT; stage++)
        if (pipeline_has_step(&settings->pipeline, stage))
            TRY_GOTO(write_section(&yaml, &pipeline->steps[stage], pipeline->own));
    status = sealed_write(settings->output.dir, name, SEALED_CONFIG, &yaml);
done:
    text_free(&yaml);
    return status;
}

typedef struct {
    const CommandLine *line;
    PipelineLines *pipeline;
} Recorded;

/* The config of a pipeline that is being overwritten stays until the new one has finished. */
static Status save_as_run_begins(void *context, const char *folder) {
    const Recorded *run = context;
    TRY(save_trainer(run->line, folder, run->pipeline != NULL));
    if (!run->pipeline)
        return OK;
    run->pipeline->has_trained = true;
    return strstr(folder, "/" NEW_RUN) ? OK : config_file_save_pipeline(run->pipeline);
}

Status config_file_record(CommandLine *line, PipelineLines *pipeline) {
    FlagRecord *record = &line->settings.flag_record;
    Recorded *run = line_allocate(line, 1, sizeof *run);
    Text json = {0};
    Status status;
    if (!run)
        return ERR_SYSTEM;
    *run = (Recorded){line, pipeline};
    record->save_config = save_as_run_begins;
    record->context = run;
    text_printf(&json, "{\"command\": \"%s\"", command_info(line->command)->name);
    for (const Flag *flag = flags; flag < flags + flag_count; flag++)
        if (describes_the_run(line, flag))
            TRY_GOTO(write_resolved_flag(&json, line, flag));
    text_printf(&json, "}");
    TRY_GOTO(text_status(&json));
    status = line_keep(line, json.bytes, &record->settings);
done:
    text_free(&json);
    return status;
}
