/* From a path to rows: a container gives records, and a shape makes a row of each. */
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "data/rows/container.h"
#include "data/rows/rows.h"
#include "data/rows/shape.h"

typedef struct {
    const char *path;
    unsigned required;
    RowTexts texts;
    Rows rows;
} Reader;

/* Whether `path` reads as owner/name, where the owner is no folder and the name no JSON file. */
static bool names_hub_data_set(const char *path) {
    const char *slash = strchr(path, '/');
    if (!slash || slash == path || strchr(slash + 1, '/') || strstr(slash, ".json"))
        return false;
    Path owner;
    return path_format(&owner, "%.*s", (int)(slash - path), path) == OK &&
           access(owner.text, F_OK) != 0;
}

static Status load(const char *path, Text *contents) {
    if (path_is_folder(path))
        return FAIL(ERR_INPUT, "%s is a folder; name a JSON Lines or JSON file", path);
    if (names_hub_data_set(path))
        return FAIL(ERR_INPUT,
                    "%s: no such file. Hub data sets are not read by name; export the rows as "
                    "JSON Lines and name that file",
                    path);
    return file_read(path, contents);
}

static Status accept_record(void *context, const cJSON *record, size_t line) {
    Reader *reader = context;
    Row row = {.file = reader->path, .line = line};
    Status status = shape_read(record, reader->required, &reader->texts, &row);
    TRY(AT(status, "%s:%zu", reader->path, line));
    return rows_append(&reader->rows, &row);
}

Status rows_read(Rows *rows, const char *path, unsigned required) {
    Reader reader = {.path = path, .required = required};
    Text contents = {0};
    Status status;
    TRY_GOTO(load(path, &contents));
    TRY_GOTO(container_read(text_str(&contents), path, (RecordSink){accept_record, &reader}));
    if (reader.rows.count == 0)
        status = FAIL(ERR_INPUT, "%s has no rows; write one JSON object on each line", path);
    else
        status = rows_take(rows, &reader.rows);
done:
    rows_free(&reader.rows);
    row_texts_free(&reader.texts);
    text_free(&contents);
    return status;
}
