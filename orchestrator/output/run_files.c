#include "orchestrator/output/run_files.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "engine/engine.h"
#include "orchestrator/output/checkpoint.h"
#include "orchestrator/output/sealed.h"

#define TEMPLATE_FOLDER "additional_chat_templates"

const char *const saved_model_folders[SAVED_MODEL_COUNT] = {"actor",      "critic",     "actor_ema",
                                                            "actor_best", "model_best", ""};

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
    {"preprocessor_config.json", FILE_OTHER},
    {"video_preprocessor_config.json", FILE_OTHER},
    {"processor_config.json", FILE_OTHER},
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

Status saved_model_path(Path *path, const char *run, SavedModel folder) {
    return folder == SAVED_MODEL ? path_format(path, "%s", run)
                                 : path_join(path, run, saved_model_folders[folder]);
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
static Status model_parts(Path parts[2], const char *run, SavedModel folder) {
    TRY(saved_model_path(&parts[0], run, folder));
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

Status run_files_survey(const char *folder, RunFiles *found) {
    ModelFiles models = {0};
    for (SavedModel i = 0; i < SAVED_MODEL_COUNT; i++) {
        Path parts[2];
        TRY(model_parts(parts, folder, i));
        for (size_t p = 0; p < COUNT_OF(parts); p++)
            TRY(folder_visit(parts[p].text, note_model_file, &models));
    }
    char tail[2048];
    TRY(read_end(folder, METRICS_FILE, true, tail, sizeof tail));
    /* The summary follows the models, and nothing follows it. */
    bool summarized = strstr(tail, METRICS_START "summary\"") && tail[strlen(tail) - 1] == '\n';
    *found = (RunFiles){.weights = models.weights,
                        .metrics = folder_has(folder, METRICS_FILE),
                        .finished = models.weights && summarized};
    TRY(find_steps(folder, &found->steps));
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

static Status check_model_part(const char *folder, const char *flag) {
    ModelFiles found = {0};
    TRY(folder_visit(folder, note_model_file, &found));
    if (found.weights || !found.other[0])
        return OK;
    return FAIL(ERR_USAGE,
                "%s has a %s that saving would replace, and no model that it belongs to; move it, "
                "or choose another %s",
                folder, found.other, flag);
}

Status run_files_check_model(const char *folder, const char *flag) {
    Path adapter;
    TRY(path_join(&adapter, folder, ADAPTER_FOLDER));
    TRY(check_model_part(folder, flag));
    return check_model_part(adapter.text, flag);
}

Status run_files_check_foreign(const char *folder, TrainerKind trainer) {
    TRY(run_files_check_own(folder, METRICS_FILE, METRICS_START));
    TRY(run_files_check_own(folder, MANIFEST_FILE, MANIFEST_START));
    if (trainer == TRAINER_PPO || trainer == TRAINER_GRPO || trainer == TRAINER_DISTILL) {
        TRY(run_files_check_own(folder, SAMPLES_FILE, SAMPLES_START));
        TRY(run_files_check_own(folder, GROUPS_FILE, SAMPLES_START));
    }
    for (SavedModel i = 0; i < SAVED_MODEL_COUNT; i++) {
        Path model;
        TRY(saved_model_path(&model, folder, i));
        if (trainer_writes(trainer, i))
            TRY(run_files_check_model(model.text, "--output_dir"));
    }
    return checkpoint_check_own(folder);
}

static Status check_card(const char *folder, bool *own) {
    return sealed_check(folder, CARD_FILE, SEALED_CARD, own);
}

/* An adapter that stays keeps its card. */
static Status remove_adapter_remains(const char *adapter) {
    bool own = false;
    if (!path_is_link(adapter) && !folder_has(adapter, PEFT_CONFIG))
        TRY(check_card(adapter, &own));
    if (own)
        TRY(file_remove(adapter, CARD_FILE));
    folder_remove_if_empty(adapter);
    return OK;
}

static Status remove_descriptions(const char *model, SavedModel folder) {
    if (folder == SAVED_BEST || folder == SAVED_BEST_MODEL)
        TRY(file_remove(model, BEST_RECORD));
    bool own;
    TRY(check_card(model, &own));
    return own ? file_remove(model, CARD_FILE) : OK;
}

/* Visits a model's files in the order in which they leave. `folder` holds a model or an adapter. */
typedef struct {
    FolderVisit *visit;
    void *context;
    FileKind kind; /* FILE_KINDS for the named templates */
} Walk;

static Status visit_of_kind(void *context, const char *folder, const char *name) {
    const Walk *walk = context;
    bool wanted = walk->kind == FILE_KINDS ? fnmatch("*.jinja", name, 0) == 0
                                           : model_file_kind(name) == walk->kind;
    return wanted ? walk->visit(walk->context, folder, name) : OK;
}

static Status visit_model(const char *folder, FolderVisit *visit, void *context) {
    ModelFiles found = {0};
    Path templates;
    TRY(folder_visit(folder, note_model_file, &found));
    if (!found.weights && !found.other[0])
        return OK;
    TRY(path_join(&templates, folder, TEMPLATE_FOLDER));
    TRY(folder_visit(folder, visit_of_kind, &(Walk){visit, context, FILE_CONFIG}));
    if (!path_is_link(templates.text))
        TRY(folder_visit(templates.text, visit_of_kind, &(Walk){visit, context, FILE_KINDS}));
    folder_remove_if_empty(templates.text);
    TRY(folder_visit(folder, visit_of_kind, &(Walk){visit, context, FILE_OTHER}));
    return folder_visit(folder, visit_of_kind, &(Walk){visit, context, FILE_WEIGHTS});
}

/* Of a file in `folder`, which is `run` or lies below it. */
static Status relative_name(Path *relative, const char *run, const char *folder, const char *name) {
    const char *below = folder + strlen(run);
    return path_join(relative, below + (*below == '/'), name);
}

typedef struct {
    const char *run;
    Text *json;
    int count;
} Listing;

static Status list_file(void *context, const char *folder, const char *name) {
    Listing *listing = context;
    Path relative;
    TRY(relative_name(&relative, listing->run, folder, name));
    text_printf(listing->json, "%s", listing->count++ ? ", " : "");
    json_write_string(listing->json, str_from(relative.text));
    return OK;
}

Status run_files_list(const char *folder, TrainerKind trainer, Text *json) {
    Listing listing = {folder, json, 0};
    text_printf(json, "\"files\": [");
    for (SavedModel i = 0; i < SAVED_MODEL_COUNT; i++) {
        Path parts[2];
        TRY(model_parts(parts, folder, i));
        for (size_t p = 0; p < COUNT_OF(parts) && trainer_writes(trainer, i); p++)
            TRY(visit_model(parts[p].text, list_file, &listing));
    }
    text_printf(json, "]");
    return OK;
}

static Status remove_file(void *context __attribute__((unused)), const char *folder,
                          const char *name) {
    return file_remove(folder, name);
}

Status run_files_remove_model(const char *run, SavedModel folder) {
    Path parts[2];
    TRY(model_parts(parts, run, folder));
    TRY(remove_descriptions(parts[0].text, folder));
    if (!path_is_link(parts[1].text))
        TRY(visit_model(parts[1].text, remove_file, NULL));
    TRY(remove_adapter_remains(parts[1].text));
    return visit_model(parts[0].text, remove_file, NULL);
}

/* Of the run that is replaced. */
typedef struct {
    const char *folder;
    const cJSON *listed; /* NULL unless it has finished, and under a release that lists its files */
    bool is_run;         /* and not just a model that someone has put there */
    bool replaced;       /* the successor has a model in the folder that is being visited */
} Earlier;

static bool is_listed(const cJSON *listed, const char *name) {
    for (const cJSON *item = listed->child; item; item = item->next)
        if (cJSON_IsString(item) && strcmp(item->valuestring, name) == 0)
            return true;
    return false;
}

static Status unused_name(Path *path, const char *folder, const char *name, const char *ending) {
    TRY(path_format(path, "%s/%s.%s", folder, name, ending));
    for (int twin = 2; access(path->text, F_OK) == 0; twin++)
        TRY(path_format(path, "%s/%s.%s-%d", folder, name, ending, twin));
    return OK;
}

static Status clear_file(void *context, const char *folder, const char *name) {
    const Earlier *earlier = context;
    Path relative, path, kept;
    TRY(relative_name(&relative, earlier->folder, folder, name));
    if (earlier->listed ? is_listed(earlier->listed, relative.text)
                        : earlier->is_run || earlier->replaced)
        return file_remove(folder, name);
    if (!earlier->replaced)
        return OK;
    TRY(path_join(&path, folder, name));
    TRY(unused_name(&kept, folder, name, "kept"));
    log_note("%s is not the earlier run's, and is now %s", path.text, kept.text);
    return path_rename(path.text, kept.text);
}

static Status clear_model(Earlier *earlier, SavedModel folder, const char *successor) {
    Path parts[2], new_parts[2];
    TRY(model_parts(parts, earlier->folder, folder));
    TRY(model_parts(new_parts, successor, folder));
    if (folder != SAVED_MODEL && path_is_link(parts[0].text))
        return OK;
    for (int p = path_is_link(parts[1].text) ? 0 : 1; p >= 0; p--) {
        ModelFiles coming = {0};
        TRY(folder_visit(new_parts[p].text, note_model_file, &coming));
        earlier->replaced = coming.weights;
        TRY(visit_model(parts[p].text, clear_file, earlier));
    }
    if (!folder_has(parts[0].text, "config.json"))
        TRY(remove_descriptions(parts[0].text, folder));
    TRY(remove_adapter_remains(parts[1].text));
    if (folder != SAVED_MODEL)
        folder_remove_if_empty(parts[0].text);
    return OK;
}

static Status clear_models(const char *folder, TrainerKind trainer, const char *successor) {
    cJSON *manifest = NULL;
    Status status =
        folder_has(folder, MANIFEST_FILE) ? json_load(folder, MANIFEST_FILE, &manifest) : OK;
    if (status == ERR_INPUT) /* a damaged one lists nothing */
        status = OK;
    Earlier earlier = {folder, json_member(manifest, "files"),
                       .is_run = folder_has(folder, METRICS_FILE)};
    for (SavedModel i = 0; i < SAVED_MODEL_COUNT && status == OK; i++)
        if (trainer_writes(trainer, i))
            status = clear_model(&earlier, i, successor);
    cJSON_Delete(manifest);
    return status;
}

static Status remove_own(const char *folder, const char *name, const char *start) {
    bool own;
    TRY(is_own(folder, name, start, &own));
    return own && folder_has(folder, name) ? file_remove(folder, name) : OK;
}

Status run_files_remove(const char *folder, TrainerKind trainer, const char *successor) {
    TRY(checkpoint_remove_all(folder));
    TRY(clear_models(folder, trainer, successor));
    TRY(remove_own(folder, PAGE_FILE, PAGE_START));
    TRY(remove_own(folder, SAMPLES_FILE, SAMPLES_START));
    TRY(remove_own(folder, GROUPS_FILE, SAMPLES_START));
    TRY(remove_own(folder, METRICS_FILE, METRICS_START));
    return remove_own(folder, MANIFEST_FILE, MANIFEST_START);
}

Status run_files_remove_partial(const char *folder) {
    TRY(files_remove(folder, METRICS_FILE ".[0-9]*.partial"));
    TRY(files_remove(folder, MANIFEST_FILE ".[0-9]*.partial"));
    TRY(files_remove(folder, GROUPS_FILE ".[0-9]*.partial"));
    TRY(files_remove(folder, "*" CONFIG_FILE ".[0-9]*.partial"));
    return files_remove(folder, SAMPLES_FILE ".[0-9]*.partial");
}

typedef struct {
    const char *to;
    FileKind kind;
} Move;

static Status move_of_kind(void *context, const char *folder, const char *name) {
    const Move *move = context;
    bool is_last = strcmp(name, METRICS_FILE) == 0 || strcmp(name, BEST_RECORD) == 0;
    FileKind kind = is_last ? FILE_METRICS : model_file_kind(name);
    Path from, to;
    if ((kind == FILE_KINDS ? FILE_OTHER : kind) != move->kind)
        return OK;
    TRY(path_join(&from, folder, name));
    TRY(path_join(&to, move->to, name));
    bool own = true;
    if (strcmp(name, CARD_FILE) == 0 && lstat(to.text, &(struct stat){0}) == 0)
        TRY(check_card(move->to, &own));
    if (!own) {
        log_note("%s is yours, so it stays as it is, and may describe an earlier model", to.text);
        TRY(check_card(folder, &own));
        if (own)
            return file_remove(folder, name);
        TRY(unused_name(&to, move->to, name, "new"));
    }
    if (path_is_link(to.text))
        TRY(file_remove(move->to, name));
    return path_is_folder(from.text) && path_is_folder(to.text) ? run_files_move(from.text, to.text)
                                                                : path_rename(from.text, to.text);
}

Status run_files_move(const char *from, const char *to) {
    for (FileKind kind = 0; kind < FILE_KINDS; kind++)
        TRY(folder_visit(from, move_of_kind, &(Move){to, kind}));
    return folder_remove(from);
}
