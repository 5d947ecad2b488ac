#include "orchestrator/output.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "engine/weights/weights.h"
#include "orchestrator/checkpoint.h"

/* While it exists, the checkpoints and the metrics beside it are an earlier run's. */
#define MARK "OVERWRITING"
#define SUMMARY "summary"

static const char *const model_places[] = {".", "actor", "critic", "actor_ema", "actor_best"};
const char *const *const ppo_folders = model_places + 1;

static Status holds_model(const char *output, bool *holds) {
    *holds = false;
    for (size_t i = 0; i < COUNT_OF(model_places); i++) {
        Path folder;
        TRY(path_join(&folder, output, model_places[i]));
        *holds |= folder_has(folder.text, "config.json") && weights_present(folder.text);
        *holds |= folder_has(folder.text, "adapter/" PEFT_CONFIG);
    }
    return OK;
}

/* The summary is written after the models, and nothing after it. */
static Status ends_with_summary(const char *output, bool *ends) {
    char tail[2048] = "";
    struct stat info;
    Path path;
    *ends = false;
    TRY(path_join(&path, output, METRICS_FILE));
    if (stat(path.text, &info) != 0 || !S_ISREG(info.st_mode))
        return OK;
    int descriptor = open(path.text, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return FAIL(ERR_SYSTEM, "cannot open %s: %s", path.text, strerror(errno));
    size_t length = MIN((size_t)info.st_size, sizeof tail - 1);
    Status status = file_read_at(descriptor, path.text, info.st_size - length, tail, length);
    close(descriptor);
    *ends = strstr(tail, "{\"event\": \"" SUMMARY "\"") && tail[length - 1] == '\n';
    return status;
}

bool output_is_superseded(const char *folder) {
    return folder_has(folder, MARK);
}

Status output_check(const Settings *settings, bool *finished) {
    const char *folder = settings->output_dir;
    bool has_model, summarized, superseded = output_is_superseded(folder);
    int step;
    TRY(holds_model(folder, &has_model));
    TRY(ends_with_summary(folder, &summarized));
    TRY(checkpoint_newest(folder, INT_MAX, &step));
    *finished = settings->resume && has_model && summarized && !superseded;
    bool own_run = superseded || step >= 0 || folder_has(folder, METRICS_FILE);
    if (settings->overwrite || (settings->resume && own_run))
        return OK;
    if (superseded && step >= 0)
        return FAIL(ERR_USAGE,
                    "%s holds a run that another was about to replace; pass --overwrite, or to "
                    "keep it, remove the file " MARK " there and pass --resume",
                    folder);
    if (step >= 0 && !summarized)
        return FAIL(ERR_USAGE,
                    "%s holds an unfinished run, saved after step %d; pass --resume to go on with "
                    "it, or --overwrite to start again",
                    folder, step);
    if (has_model && !summarized && folder_has(folder, METRICS_FILE))
        return FAIL(ERR_USAGE,
                    "%s holds a model, and a run that ended before its first checkpoint; choose "
                    "another --output_dir, or pass --overwrite",
                    folder);
    if (has_model || step >= 0)
        return FAIL(ERR_USAGE,
                    "%s holds a finished model; choose another --output_dir, or pass --overwrite",
                    folder);
    return OK;
}

Status output_claim(Output *output, const char *folder) {
    output->folder = folder;
    Status status = path_is_folder(folder) ? folder_lock(&output->lock, folder) : OK;
    return AT(status, "--output_dir %s", folder);
}

/* Only a folder with something for --resume to find needs it. */
static Status mark(const char *folder) {
    bool summarized;
    int step;
    TRY(ends_with_summary(folder, &summarized));
    TRY(checkpoint_newest(folder, INT_MAX, &step));
    if (output_is_superseded(folder) || (step < 0 && !summarized))
        return OK;
    return file_write(folder, MARK,
                      str_from("A new run is replacing the one here, so --resume starts afresh.\n"
                               "To go on with the earlier run instead, remove this file.\n"));
}

Status output_supersede(Output *output) {
    bool already = output_is_superseded(output->folder);
    Status status = mark(output->folder);
    output->tentative = !already && output_is_superseded(output->folder);
    return status;
}

static Status cannot_write(const Output *output) {
    return FAIL(ERR_SYSTEM, "cannot write %s: %s", output->metrics_path.text, strerror(errno));
}

Status output_check_writable(const char *folder, const char *name) {
    Path path;
    TRY(path_format(&path, "%s/%s/", folder, name));
    if (access(path.text, W_OK | X_OK) == 0 || errno == ENOENT)
        return OK;
    return FAIL(ERR_SYSTEM, "cannot write in %s: %s; move it, or choose another --output_dir",
                path.text, strerror(errno));
}

static bool is_own(const char *folder, const char *name, const char *start) {
    char bytes[64] = "";
    Path path;
    FILE *file = path_join(&path, folder, name) == OK ? fopen(path.text, "re") : NULL;
    if (!file)
        return true; /* there is none, or else writing it will say what is wrong */
    bool own = fread(bytes, 1, strlen(start), file) > 0 && strcmp(bytes, start) == 0;
    fclose(file);
    return own;
}

Status output_check_own(const char *folder, const char *name, const char *start) {
    if (!folder_has(folder, name) || is_own(folder, name, start))
        return OK;
    return FAIL(ERR_USAGE, "%s has a %s that is not Quartet's, and would be replaced; move it",
                folder, name);
}

/* What a FileWriter leaves when its process is killed. */
static Status remove_leftovers(const char *output) {
    for (size_t i = 0; i < COUNT_OF(model_places); i++) {
        Path folder;
        TRY(path_join(&folder, output, model_places[i]));
        if (path_is_folder(folder.text))
            TRY(files_remove(folder.text, "*.[0-9]*.partial"));
    }
    return OK;
}

/* For a folder that did not exist when it was checked. */
static Status create_and_claim(Output *output) {
    Status status = folder_create(output->folder);
    TRY(AT(status, "--output_dir %s", output->folder));
    TRY(output_claim(output, output->folder));
    if (folder_has(output->folder, METRICS_FILE))
        return FAIL(ERR_SYSTEM,
                    "another run has written to %s since this one began; choose another "
                    "--output_dir",
                    output->folder);
    return OK;
}

Status output_open(Output *output) {
    if (!output->lock.held)
        TRY(create_and_claim(output));
    TRY(remove_leftovers(output->folder));
    TRY(path_join(&output->metrics_path, output->folder, METRICS_FILE));
    output->metrics = fopen(output->metrics_path.text, "ae");
    return output->metrics ? OK : cannot_write(output);
}

void output_close(Output *output) {
    Path path;
    if (output->metrics)
        fclose(output->metrics);
    if (output->tentative && path_join(&path, output->folder, MARK) == OK)
        unlink(path.text);
    folder_unlock(&output->lock);
    *output = (Output){0};
}

Status output_forget(const char *folder) {
    Path metrics;
    TRY(mark(folder));
    TRY(checkpoint_prune(folder, -1, 0));
    if (folder_has(folder, PAGE_FILE) && is_own(folder, PAGE_FILE, PAGE_START))
        TRY(file_remove(folder, PAGE_FILE));
    TRY(path_join(&metrics, folder, METRICS_FILE));
    if (path_is_file(metrics.text) && truncate(metrics.text, 0) != 0)
        return FAIL(ERR_SYSTEM, "cannot write %s: %s", metrics.text, strerror(errno));
    return output_is_superseded(folder) ? file_remove(folder, MARK) : OK;
}

Status output_record(Output *output, const char *event, int step, const Metric *metrics) {
    FILE *file = output->metrics;
    if (!file)
        return OK;
    output->tentative = false;
    if (!output->recording)
        TRY(output_forget(output->folder));
    output->recording = true;
    fprintf(file, "{\"event\": \"%s\", \"step\": %d", event, step);
    for (const Metric *metric = metrics; metric->key; metric++) {
        double value = metric->value;
        if (fabs(value) < 0x1p53 && value == floor(value))
            fprintf(file, ", \"%s\": %.0f", metric->key, value);
        else
            fprintf(file, ", \"%s\": %s", metric->key,
                    isfinite(value) ? decimal(value).text : "null");
    }
    fputs("}\n", file);
    if (fflush(file) != 0 || ferror(file))
        return cannot_write(output);
    /* A network drive may report a failed write only now. */
    bool lost = strcmp(event, SUMMARY) == 0 && fsync(fileno(file)) != 0 && errno != EINVAL;
    return lost ? cannot_write(output) : OK;
}

uint64_t output_recorded(const Output *output) {
    struct stat info;
    return output->recording && fstat(fileno(output->metrics), &info) == 0 ? info.st_size : 0;
}

Status output_restore(Output *output, const char *checkpoint) {
    Path saved;
    TRY(path_join(&saved, checkpoint, METRICS_FILE));
    TRY(file_copy(saved.text, UINT64_MAX, output->metrics_path.text));
    fclose(output->metrics);
    output->metrics = fopen(output->metrics_path.text, "ae");
    output->recording = output->metrics != NULL;
    return output->metrics ? OK : cannot_write(output);
}

void output_say_finished(const char *folder) {
    log_result("The run in %s has finished already, so there is nothing to resume.", folder);
    log_note("to train further, start a run from its model, with another --output_dir");
}
