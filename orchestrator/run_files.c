#include "orchestrator/run_files.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "orchestrator/checkpoint.h"
#include "orchestrator/model_writer.h"

#define TEMPLATE_FOLDER "additional_chat_templates"

const char *const model_folders[MODEL_FOLDERS] = {"actor", "critic", "actor_ema", "actor_best", ""};

/* In the order in which they arrive in a folder. */
typedef enum { FILE_WEIGHTS, FILE_OTHER, FILE_CONFIG, FILE_METRICS, FILE_KINDS } FileKind;

static const struct {
    const char *pattern;
    FileKind kind;
} model_files[] = {
    {"model.safetensors", FILE_WEIGHTS},
    {"model-[0-9]*-of-[0-9]*[0-9].safetensors", FILE_WEIGHTS},
    {"pytorch_model.bin", FILE_WEIGHTS},
    {"pytorch_model-[0-9]*-of-[0-9]*[0-9].bin", FILE_WEIGHTS},
    {"adapter_model.safetensors", FILE_WEIGHTS},
    {"adapter_model.bin", FILE_WEIGHTS},
    {"model.safetensors.index.json", FILE_OTHER},
    {"pytorch_model.bin.index.json", FILE_OTHER},
    {"generation_config.json", FILE_OTHER},
    {"tokenizer.json", FILE_OTHER},
    {"tokenizer.model", FILE_OTHER},
    {"tokenizer_config.json", FILE_OTHER},
    {"special_tokens_map.json", FILE_OTHER},
    {"added_tokens.json", FILE_OTHER},
    {"vocab.json", FILE_OTHER},
    {"merges.txt", FILE_OTHER},
    {"chat_template.jinja", FILE_OTHER},
    {"chat_template.json", FILE_OTHER},
    {"config.json", FILE_CONFIG},
    {PEFT_CONFIG, FILE_CONFIG},
};

/* FILE_KINDS for a name that no model's file has. */
static FileKind model_file_kind(const char *name) {
    for (size_t i = 0; i < COUNT_OF(model_files); i++)
        if (fnmatch(model_files[i].pattern, name, 0) == 0)
            return model_files[i].kind;
    return FILE_KINDS;
}

Status model_folder_path(Path *path, const char *run, ModelFolder folder) {
    return folder == FOLDER_MODEL ? path_format(path, "%s", run)
                                  : path_join(path, run, model_folders[folder]);
}

/* Of a folder that may hold one model, or one adapter. */
typedef struct {
    bool weights;
    char other[NAME_MAX + 1]; /* one of its other files, or empty */
} ModelFiles;

static Status note_model_file(void *context, const char *folder, const char *name) {
    ModelFiles *found = context;
    FileKind kind = model_file_kind(name);
    if (kind == FILE_WEIGHTS)
        found->weights = true;
    else if (kind != FILE_KINDS && folder_has(folder, name))
        snprintf(found->other, sizeof found->other, "%s", name);
    return OK;
}

/* The model's own folder, and its adapter's. */
static Status model_parts(Path parts[2], const char *run, ModelFolder folder) {
    TRY(model_folder_path(&parts[0], run, folder));
    return path_join(&parts[1], parts[0].text, ADAPTER_FOLDER);
}

/* As a string: the file's first bytes, or its last. Empty if there is no such file. */
static Status read_end(const char *folder, const char *name, bool last, char *bytes, size_t size) {
    struct stat info;
    Path path;
    memset(bytes, 0, size);
    TRY(path_join(&path, folder, name));
    if (stat(path.text, &info) != 0 || !S_ISREG(info.st_mode))
        return OK;
    int descriptor = open(path.text, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return FAIL(ERR_SYSTEM, "cannot open %s: %s", path.text, strerror(errno));
    size_t length = MIN((size_t)info.st_size, size - 1);
    Status status =
        file_read_at(descriptor, path.text, last ? info.st_size - length : 0, bytes, length);
    close(descriptor);
    return status;
}

/* A kill may have cut the file anywhere, even within its start. */
static bool starts_like(const char *head, const char *start) {
    return strncmp(head, start, MIN(strlen(head), strlen(start))) == 0;
}

/* Only one evaluation comes before the first step. */
static Status find_steps(const char *folder, bool *found) {
    char head[2048];
    TRY(read_end(folder, METRICS_FILE, false, head, sizeof head));
    *found = strstr(head, METRICS_START "train\"") != NULL;
    return OK;
}

bool run_files_have_steps(const char *folder) {
    bool found;
    return find_steps(folder, &found) != OK || found;
}

/* The summary follows the models, and nothing follows it. */
static Status survey_metrics(const char *folder, RunFiles *found) {
    char tail[2048];
    TRY(read_end(folder, METRICS_FILE, true, tail, sizeof tail));
    found->metrics = folder_has(folder, METRICS_FILE);
    found->finished =
        found->weights && strstr(tail, METRICS_START "summary\"") && tail[strlen(tail) - 1] == '\n';
    return find_steps(folder, &found->steps);
}

Status run_files_survey(const char *folder, RunFiles *found) {
    ModelFiles models = {0};
    for (ModelFolder i = 0; i < MODEL_FOLDERS; i++) {
        Path parts[2];
        TRY(model_parts(parts, folder, i));
        for (size_t p = 0; p < COUNT_OF(parts); p++)
            TRY(folder_visit(parts[p].text, note_model_file, &models));
    }
    *found = (RunFiles){.weights = models.weights};
    TRY(survey_metrics(folder, found));
    return checkpoint_newest(folder, INT_MAX, &found->checkpoint);
}

static Status is_own(const char *folder, const char *name, const char *start, bool *own) {
    char head[64];
    TRY(read_end(folder, name, false, head, sizeof head));
    *own = starts_like(head, start);
    return OK;
}

Status run_files_check_own(const char *folder, const char *name, const char *start) {
    bool own;
    TRY(is_own(folder, name, start, &own));
    return own ? OK
               : FAIL(ERR_USAGE,
                      "%s has a %s that is not Quartet's, and would be replaced; move it, or "
                      "choose another folder",
                      folder, name);
}

static Status check_model_part(const char *folder) {
    ModelFiles found = {0};
    TRY(folder_visit(folder, note_model_file, &found));
    if (found.weights || !found.other[0])
        return OK;
    return FAIL(ERR_USAGE,
                "%s has a %s that saving would replace, and no model that it belongs to; move it, "
                "or choose another --output_dir",
                folder, found.other);
}

Status run_files_check_foreign(const char *folder, TrainerKind trainer) {
    TRY(run_files_check_own(folder, METRICS_FILE, METRICS_START));
    TRY(run_files_check_own(folder, MANIFEST_FILE, MANIFEST_START));
    if (trainer == TRAINER_PPO)
        TRY(run_files_check_own(folder, SAMPLES_FILE, SAMPLES_START));
    for (ModelFolder i = 0; i < MODEL_FOLDERS; i++) {
        Path parts[2];
        TRY(model_parts(parts, folder, i));
        for (size_t p = 0; p < COUNT_OF(parts) && trainer_writes(trainer, i); p++)
            TRY(check_model_part(parts[p].text));
    }
    return checkpoint_check_own(folder);
}

static Status remove_of_kind(void *kind, const char *folder, const char *name) {
    return model_file_kind(name) == *(FileKind *)kind ? file_remove(folder, name) : OK;
}

static Status remove_model_part(const char *folder) {
    Path templates;
    TRY(path_join(&templates, folder, TEMPLATE_FOLDER));
    ModelFiles found = {0};
    TRY(folder_visit(folder, note_model_file, &found));
    if (!found.weights && !found.other[0])
        return OK;
    TRY(folder_visit(folder, remove_of_kind, &(FileKind){FILE_CONFIG}));
    TRY(files_remove(templates.text, "*.jinja"));
    folder_remove_if_empty(templates.text);
    TRY(folder_visit(folder, remove_of_kind, &(FileKind){FILE_OTHER}));
    return folder_visit(folder, remove_of_kind, &(FileKind){FILE_WEIGHTS});
}

Status run_files_remove_model(const char *run, ModelFolder folder) {
    Path parts[2];
    TRY(model_parts(parts, run, folder));
    if (folder == FOLDER_BEST)
        TRY(file_remove(parts[0].text, BEST_RECORD));
    TRY(remove_model_part(parts[1].text));
    folder_remove_if_empty(parts[1].text);
    return remove_model_part(parts[0].text);
}

static Status remove_own(const char *folder, const char *name, const char *start) {
    bool own;
    TRY(is_own(folder, name, start, &own));
    return own && folder_has(folder, name) ? file_remove(folder, name) : OK;
}

Status run_files_remove(const char *folder, TrainerKind trainer) {
    TRY(checkpoint_remove_all(folder));
    for (ModelFolder i = 0; i < MODEL_FOLDERS; i++) {
        Path model;
        if (!trainer_writes(trainer, i))
            continue;
        TRY(run_files_remove_model(folder, i));
        TRY(model_folder_path(&model, folder, i));
        if (i != FOLDER_MODEL)
            folder_remove_if_empty(model.text);
    }
    TRY(remove_own(folder, PAGE_FILE, PAGE_START));
    TRY(remove_own(folder, SAMPLES_FILE, SAMPLES_START));
    TRY(remove_own(folder, MANIFEST_FILE, MANIFEST_START));
    return remove_own(folder, METRICS_FILE, METRICS_START);
}

Status run_files_remove_partial(const char *folder) {
    static const char *const patterns[] = {METRICS_FILE ".[0-9]*.partial",
                                           MANIFEST_FILE ".[0-9]*.partial",
                                           SAMPLES_FILE ".[0-9]*.partial"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        TRY(files_remove(folder, patterns[i]));
    return OK;
}

typedef struct {
    const char *to;
    FileKind kind;
} Move;

static Status move_of_kind(void *context, const char *folder, const char *name) {
    const Move *move = context;
    FileKind kind = strcmp(name, METRICS_FILE) == 0 ? FILE_METRICS : model_file_kind(name);
    Path from, to;
    if ((kind == FILE_KINDS ? FILE_OTHER : kind) != move->kind)
        return OK;
    TRY(path_join(&from, folder, name));
    TRY(path_join(&to, move->to, name));
    return path_is_folder(from.text) && path_is_folder(to.text) ? run_files_move(from.text, to.text)
                                                                : path_rename(from.text, to.text);
}

Status run_files_move(const char *from, const char *to) {
    for (FileKind kind = 0; kind < FILE_KINDS; kind++)
        TRY(folder_visit(from, move_of_kind, &(Move){to, kind}));
    return folder_remove(from);
}
