#include "orchestrator/metrics/metrics_file.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "orchestrator/output/run_files.h"

static Status cannot_write(const MetricsFile *file) {
    return FAIL(ERR_SYSTEM, "cannot write %s: %s", file->path.text, strerror(errno));
}

Status metrics_file_open(MetricsFile *file, const char *folder, const char *checkpoint) {
    enum { USUAL_LINE = 4096 };
    Path saved;
    TRY(GROW(file->line.bytes, file->line.capacity, USUAL_LINE));
    TRY(path_join(&file->path, folder, METRICS_FILE));
    if (checkpoint) {
        TRY(path_join(&saved, checkpoint, METRICS_FILE));
        TRY(file_copy(saved.text, UINT64_MAX, file->path.text));
    } else {
        TRY(file_write(folder, METRICS_FILE, str_from("")));
    }
    file->descriptor = open(file->path.text, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (file->descriptor < 0)
        return cannot_write(file);
    file->open = true;
    file->bytes = (uint64_t)lseek(file->descriptor, 0, SEEK_END);
    return OK;
}

void metrics_file_close(MetricsFile *file) {
    if (file->open)
        close(file->descriptor);
    file->open = false;
    text_free(&file->line);
}

/* Whole numbers have no point, and the others read back as they were. */
static Decimal format_number(double value) {
    Decimal text = {"null"};
    if (fabs(value) < 0x1p53 && value == floor(value))
        snprintf(text.text, sizeof text.text, "%.0f", value);
    else if (isfinite(value))
        text = decimal(value);
    return text;
}

Status metrics_file_write(MetricsFile *file, const char *event, int step, const Metric *metrics) {
    Text *line = &file->line;
    if (!file->open)
        return OK;
    text_clear(line);
    text_printf(line, METRICS_START "%s\", \"step\": %d", event, step);
    for (const Metric *metric = metrics; metric->key; metric++) {
        if (!*metric->key)
            continue;
        text_printf(line, ", ");
        json_write_string(line, str_from(metric->key));
        text_printf(line, ": %s", format_number(metric->value).text);
    }
    text_printf(line, "}\n");
    TRY(text_status(line));
    file->bytes += line->length;
    return file_append(file->descriptor, file->path.text, line->bytes, line->length);
}

Status metrics_file_sync(MetricsFile *file) {
    return file->open && fsync(file->descriptor) != 0 && errno != EINVAL ? cannot_write(file) : OK;
}

Status metrics_file_last(const char *folder, const char *event, cJSON **line) {
    char start[64];
    Text lines = {0};
    Path path;
    Str last = {0};
    Status status;
    *line = NULL;
    snprintf(start, sizeof start, METRICS_START "%s\"", event);
    TRY(path_join(&path, folder, METRICS_FILE));
    TRY_GOTO(file_read(path.text, &lines));
    for (const char *at = text_str(&lines).bytes; (at = strstr(at, start)); at += last.length)
        last = (Str){at, strcspn(at, "\n")};
    if (last.bytes)
        status = json_parse(last, path.text, 1, line);
done:
    text_free(&lines);
    return status;
}
