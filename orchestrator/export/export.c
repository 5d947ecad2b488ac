/* `quartet export`: a model, an adapter or a checkpoint as a Hugging Face folder or a GGUF file. */
#include <fnmatch.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/log.h"
#include "engine/weights/gguf/architectures.h"
#include "engine/weights/gguf/write.h"
#include "orchestrator/commands.h"
#include "orchestrator/export/gguf_vocabulary.h"
#include "orchestrator/output/checkpoint.h"
#include "orchestrator/output/model_card.h"
#include "orchestrator/output/save_model.h"

#define GGUF_ENDING ".gguf"

const char *const outtype_names[] = {"f32", "bf16", "f16", "q8_0", NULL};

typedef struct {
    const Settings *settings;
    const char *output;
    ModelFolder model;
    StoredModel stored;
    int outtype; /* a DataType, or OUTTYPE_Q8_0 */
} ExportJob;

static bool is_gguf_file(const char *path) {
    char magic[4] = "";
    FILE *file = path_is_file(path) ? fopen(path, "rb") : NULL;
    bool read = file && fread(magic, 1, sizeof magic, file) == sizeof magic;
    if (file)
        fclose(file);
    return read && memcmp(magic, "GGUF", sizeof magic) == 0;
}

static Status check_file(const char *path, bool overwrite) {
    if (lstat(path, &(struct stat){0}) != 0)
        return OK;
    if (!is_gguf_file(path))
        return FAIL(ERR_USAGE, "%s exists, and is no GGUF file; choose another --output", path);
    return overwrite
               ? OK
               : FAIL(ERR_USAGE, "%s exists; choose another --output, or pass --overwrite", path);
}

static bool holds_run(const char *folder) {
    return folder_has(folder, METRICS_FILE) || folder_has(folder, MANIFEST_FILE) ||
           folder_has(folder, CHECKPOINT_STATE);
}

static bool is_name_of_saved_model(const char *name) {
    for (SavedModel i = 0; i < SAVED_MODEL; i++)
        if (strcmp(name, saved_model_folders[i]) == 0)
            return true;
    return strcmp(name, ADAPTER_FOLDER) == 0;
}

/* As RUN/actor is, RUN/actor/adapter, and any folder in a checkpoint. */
static bool is_part_of_run(const char *folder) {
    Path above;
    if (!realpath(folder, above.text))
        return false;
    for (char *slash; (slash = strrchr(above.text, '/')) > above.text;) {
        *slash = '\0';
        if (!is_name_of_saved_model(slash + 1))
            return folder_has(above.text, CHECKPOINT_STATE);
        if (holds_run(above.text))
            return true;
    }
    return false;
}

static Status check_folder(const char *folder, bool overwrite) {
    RunFiles found;
    TRY(folder_check_create(folder, &(Path){0}));
    TRY(run_files_survey(folder, &found));
    if (holds_run(folder))
        return FAIL(ERR_USAGE, "%s holds a run or a checkpoint; choose another --output", folder);
    if (is_part_of_run(folder))
        return FAIL(ERR_USAGE, "%s is part of a run or a checkpoint; choose another --output",
                    folder);
    TRY(run_files_check_model(folder, "--output"));
    if (found.weights && !overwrite)
        return FAIL(ERR_USAGE, "%s holds a model; choose another --output, or pass --overwrite",
                    folder);
    return OK;
}

static Status check_not_read(const ExportJob *job) {
    const char *read[] = {job->model.folder.text, job->model.adapter.text};
    const char *replaced[] = {".", ADAPTER_FOLDER, SAVING_FOLDER, SAVING_FOLDER "/" ADAPTER_FOLDER};
    for (size_t r = 0; r < COUNT_OF(replaced); r++) {
        Path path;
        TRY(path_join(&path, job->output, replaced[r]));
        for (size_t i = 0; i < COUNT_OF(read); i++)
            if (*read[i] && paths_are_same(read[i], path.text))
                return FAIL(ERR_USAGE,
                            "the export reads %s, and would replace it; choose another --output",
                            read[i]);
    }
    Path own;
    TRY(path_join(&own, job->model.folder.text, ADAPTER_FOLDER));
    if (paths_are_same(own.text, job->output))
        return FAIL(ERR_USAGE,
                    "%s is the adapter of the model that is read; choose another --output",
                    job->output);
    return OK;
}

/* A checkpoint's masters are in fp32, whatever its run computed in. */
static DataType own_type(const ExportJob *job) {
    const CheckpointModel *checkpoint = &job->model.checkpoint;
    return checkpoint->state ? checkpoint->type
                             : weights_type(&job->stored.source, &job->stored.model);
}

static Status open_model(ExportJob *job, bool as_gguf) {
    const Settings *settings = job->settings;
    ModelFolder *model = &job->model;
    TRY(model_folder_open(model, settings->model.name_or_path, &settings->load, false));
    if (settings->load.base && !model->checkpoint.state && !model->adapter.text[0])
        return FAIL(ERR_USAGE,
                    "--base_model_name_or_path is for an adapter or a checkpoint, and %s is "
                    "a whole model; leave it out",
                    model->name);
    TRY(model_folder_use_template(model, settings->model.chat_template, CHAT_TEMPLATE_FLAG));
    bool scorer = model_folder_has_score(model);
    if (scorer && as_gguf)
        return FAIL(ERR_INPUT,
                    "%s is a reward model or a critic, and GGUF is for models that "
                    "answer; export it as a folder instead",
                    model->name);
    if (scorer && model->encoder.scored == SCORED_BEFORE_TERMINATOR)
        return FAIL(ERR_INPUT,
                    "%s is read where DeepSpeed-Chat trained it, which a saved folder "
                    "cannot record; use it as it is",
                    model->name);
    Run run = {.options = &settings->run};
    EngineOptions options =
        model_folder_engine(model, &run, "model", scorer ? HEAD_SCALAR : HEAD_TOKENS, 1);
    TRY(stored_model_open(&job->stored, &options));
    if (job->outtype == AUTO)
        job->outtype = as_gguf && own_type(job) == TYPE_F32 ? TYPE_F16 : own_type(job);
    return OK;
}

/* What a killed export to the same file has left, which may be gigabytes. */
static Status remove_if_partial(void *file, const char *folder, const char *name) {
    bool left = str_starts_with(str_from(name), str_from(file)) &&
                fnmatch(".+([0-9]).partial", name + strlen(file), FNM_EXTMATCH) == 0;
    return left ? file_remove(folder, name) : OK;
}

static Status write_gguf(const ExportJob *job) {
    static const GgufType types[] = {GGUF_F32, GGUF_BF16, GGUF_F16, GGUF_Q8_0};
    const char *file = basename(job->output);
    GgufHeader header = {0};
    Path name, folder;
    const GgufArchitecture *architecture;
    Status status = gguf_find_architecture(&job->model.config, &architecture);
    TRY(AT(status, "%s", job->model.name));
    TRY(path_format(&name, "%.*s", (int)(strlen(file) - strlen(GGUF_ENDING)), file));
    TRY(path_format(&folder, "%.*s", (int)(file - job->output), job->output));
    TRY_GOTO(gguf_add_vocabulary(&header, &job->model, name.text));
    TRY_GOTO(*folder.text ? folder_create(folder.text) : OK);
    TRY_GOTO(folder_visit(*folder.text ? folder.text : ".", remove_if_partial, (void *)file));
    status = gguf_write_model(&job->stored, &header, types[job->outtype], job->output);
done:
    gguf_header_free(&header);
    return AT(status, "%s", job->model.name);
}

/* A whole model keeps its card, which may hold its licence. */
static Status write_card(const ExportJob *job, const char *folder) {
    const ModelFolder *model = &job->model;
    const CheckpointModel *checkpoint = &model->checkpoint;
    Path from, to;
    if (checkpoint->state || model->adapter.text[0] || !folder_has(model->folder.text, CARD_FILE))
        return model_card_write(folder,
                                (CardFacts){model, job->stored.model.head, checkpoint->state,
                                            checkpoint->folder.text, .step = checkpoint->step});
    TRY(path_join(&from, model->folder.text, CARD_FILE));
    TRY(path_join(&to, folder, CARD_FILE));
    return file_copy(from.text, UINT64_MAX, to.text);
}

static Status fill_folder(void *context, const char *folder) {
    const ExportJob *job = context;
    SaveOptions options = save_options(&job->model, job->stored.model.head, &job->settings->export);
    TRY(tokenizer_save(job->model.encoder.tokenizer, folder, options.pad));
    TRY(write_card(job, folder));
    return stored_model_save(&job->stored, folder, job->outtype, options);
}

static Status export(ExportJob *job) {
    bool as_gguf = str_ends_with(str_from(job->output), str_from(GGUF_ENDING));
    bool overwrite = job->settings->output.overwrite;
    if (!*job->output)
        return FAIL(ERR_USAGE,
                    "--output is empty; name a folder, or a file that ends in " GGUF_ENDING);
    if (job->outtype == OUTTYPE_Q8_0 && !as_gguf)
        return FAIL(ERR_USAGE, "--outtype q8_0 is for GGUF; end --output with " GGUF_ENDING);
    TRY(as_gguf ? check_file(job->output, overwrite) : check_folder(job->output, overwrite));
    TRY(open_model(job, as_gguf));
    TRY(check_not_read(job));
    TRY(as_gguf ? write_gguf(job) : replace_model(job->output, SAVED_MODEL, fill_folder, job));
    log_result("wrote %s, with %zu parameters in %s", job->output, job->stored.model.parameters,
               outtype_names[job->outtype]);
    return OK;
}

Status export_run(const Settings *settings) {
    ExportJob job = {settings, settings->export_command.output,
                     .outtype = settings->export_command.outtype};
    Status status = export(&job);
    stored_model_close(&job.stored);
    model_folder_close(&job.model);
    return status;
}
