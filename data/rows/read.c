#include "data/rows/read.h"

#include "base/log.h"
#include "data/chat/strings.h"
#include "data/formats/reader.h"
#include "data/rows/marks.h"
#include "data/rows/unread.h"

typedef struct {
    size_t count;
    Text first; /* the message about the first of them */
} Skipped;

typedef struct {
    const ReadOptions *options;
    const FileList *files;
    size_t file;
    Rows *rows;
    RowTexts texts;
    Text columns;
    Expansion expansion;
    size_t good;
    Skipped bad, lacking, marked;
    size_t empty; /* good rows with an empty prompt or answer */
    RowPlace first_empty;
    Text shape; /* of the first good row */
} Reader;

static const char *path_of(const Reader *reader) {
    return reader->files->paths[reader->file];
}

static Status skip(Reader *reader, Skipped *skipped, size_t line) {
    if (skipped->count++ == 0)
        text_add(&skipped->first, status_message());
    TRY(text_status(&skipped->first));
    return rows_append(reader->rows, &(Row){.place = {path_of(reader), line}});
}

/* `record` is NULL if it is malformed. Any other may overwrite the latest message. */
static Status outline(Reader *reader, const cJSON *record, size_t line) {
    const ReadOptions *options = reader->options;
    if (!options->outlines)
        return OK;
    Fields fields = {.required = FIELD_PROMPT, .wanted = FIELD_PROMPT | FIELD_CHOSEN};
    Row row = {0};
    Status status =
        record ? shape_read(record, &options->columns, fields, &reader->texts, &row, &(Shape){0})
               : ERR_INPUT;
    if (status == ERR_INPUT)
        row = (Row){0};
    else
        TRY(status);
    row.place = (RowPlace){path_of(reader), line};
    return outlines_append(options->outlines, &row);
}

static Status reject_row(Reader *reader, size_t line) {
    if (reader->options->skip_bad_rows)
        return skip(reader, &reader->bad, line);
    if (reader->good > 0) /* otherwise the whole file may be at fault */
        status_set_message("%s (--skip_bad_rows leaves such rows out)", status_message());
    return ERR_INPUT;
}

static Status reject_record(void *context, size_t line) {
    TRY(outline(context, NULL, line));
    return reject_row(context, line);
}

static void describe(Text *text, const Shape *shape) {
    const char *separator = ", from the columns ";
    text_add(text, shape->name);
    for (ColumnPart part = 0; part < COLUMN_PARTS; part++) {
        Str name = shape->columns[part].name;
        if (name.bytes) {
            text_printf(text, "%s\"%.*s\"", separator, (int)name.length, name.bytes);
            separator = ", ";
        }
    }
}

static bool is_empty(Str text) {
    return text.bytes && text.length == 0;
}

/* A model would learn to say nothing. An empty answer may be rejected, or scored. */
static Status refuse_empty_cell(Fields fields, Cell chosen) {
    const char *words = cJSON_GetStringValue(chosen.value);
    bool trains = fields_are_learned(fields) || fields.required & FIELD_REJECTED;
    if (trains && words && str_trim(str_from(words)).length == 0)
        return FAIL_CELL(chosen, "is empty; fill it in, or remove the row");
    return OK;
}

/* A row that is marked as a bad example becomes a gap, with the reason in status_message(). */
static Status read_shaped(Reader *reader, const cJSON *record, Row *row, Shape *shape) {
    const ColumnMap *map = &reader->options->columns;
    Fields fields = reader->options->fields;
    const cJSON *bad = NULL;
    TRY(shape_read(record, map, fields, &reader->texts, row, shape));
    Verdicts verdicts = row->prompt.length > 0 && !shape->is_pair ? ALL_VERDICTS : PLAIN_VERDICTS;
    if (fields.required & FIELD_VERDICT) {
        if (shape->is_pair)
            return FAIL(ERR_INPUT, "the row is a pair of answers; train on it with `quartet dpo`");
        TRY(marks_read_verdict(record, map, &row->undesirable));
        verdicts = NO_VERDICTS;
    }
    if (fields_are_learned(fields) && row->chosen.bytes)
        TRY(marks_of_row(record, map, verdicts, &bad));
    if (bad) {
        row->prompt = (Str){0};
        return FAIL(OK,
                    "\"%s\" marks the answer as one not to learn (if it means something else, "
                    "pass --data_columns ignore=%s)",
                    bad->string, bad->string);
    }
    if (!row->undesirable)
        TRY(refuse_empty_cell(fields, shape->columns[COLUMN_CHOSEN]));
    return unread_refuse(record, map, fields, shape, row);
}

static Status accept_record(void *context, const cJSON *record, size_t line) {
    Reader *reader = context;
    const ReadOptions *options = reader->options;
    TRY(outline(reader, record, line));
    Row row = {.place = {path_of(reader), line}};
    Shape shape = {.name = "DeepSpeed-Chat's rule for this data set"};
    Status status =
        options->set ? named_set_read(options->set, record, options->fields, &reader->texts, &row)
                     : read_shaped(reader, record, &row, &shape);
    if (status != OK || !row.prompt.bytes) {
        status_prefix_message("%s:%zu", row.place.file, line);
        return status == OK ? skip(reader, options->set ? &reader->lacking : &reader->marked, line)
               : status == ERR_INPUT ? reject_row(reader, line)
                                     : status;
    }
    if (reader->good++ == 0)
        describe(&reader->shape, &shape);
    bool unasked = shape.columns[COLUMN_PROMPT].value && is_empty(row.prompt);
    if ((unasked || is_empty(row.chosen) || is_empty(row.rejected)) && reader->empty++ == 0)
        reader->first_empty = row.place;
    if (options->fields.wanted & FIELD_COLUMNS) {
        text_clear(&reader->columns);
        json_write_value(&reader->columns, record);
        TRY(text_status(&reader->columns));
        row.columns = text_str(&reader->columns);
    }
    return rows_append(reader->rows, &row);
}

static bool knows_column(void *context, const char *name) {
    const ReadOptions *options = ((const Reader *)context)->options;
    return options->set ? named_set_reads(options->set, name)
                        : column_is_known(&options->columns, name);
}

static bool wants_column(void *context, const char *name) {
    const ReadOptions *options = ((const Reader *)context)->options;
    bool rules_out =
        unread_refuses(name) || (is_row_mark(name) && fields_are_learned(options->fields));
    return knows_column(context, name) ||
           (rules_out && !options->set && !column_is_ignored(&options->columns, name));
}

static void show_progress(void *context, double share) {
    progress_update(((const Reader *)context)->file + share);
}

static Status report(const Reader *reader, const char *label) {
    const Skipped *bad = &reader->bad, *lacking = &reader->lacking, *marked = &reader->marked;
    TRY(text_status(&reader->shape));
    if (reader->good == 0 && bad->count > 0)
        return FAIL(ERR_INPUT, "all %zu rows are bad; the first is %s", bad->count,
                    bad->first.bytes);
    if (reader->good == 0 && marked->count > 0)
        return FAIL(ERR_INPUT, "all %zu rows are marked as bad examples; the first is %s",
                    marked->count, marked->first.bytes);
    if (reader->good + lacking->count == 0)
        return FAIL(ERR_INPUT, "%s has no rows; write one JSON object on each line", label);
    if (reader->good > 0)
        log_detail("%s: %zu rows, read as %s", label, reader->good, reader->shape.bytes);
    if (bad->count > 0)
        log_warning("%s: skipped %zu bad rows; the first is %s", label, bad->count,
                    bad->first.bytes);
    if (marked->count > 0)
        log_warning("%s: left out %zu rows that are marked as bad examples; the first is %s", label,
                    marked->count, marked->first.bytes);
    if (reader->empty > 0)
        log_warning(
            "%s: %zu rows have an empty prompt or answer, and are kept; the first is %s:%zu", label,
            reader->empty, reader->first_empty.file, reader->first_empty.line);
    if (lacking->count > 0)
        log_note("%s: skipped %zu rows that lack what this step needs; the first is %s", label,
                 lacking->count, lacking->first.bytes);
    return OK;
}

Status rows_read(Rows *rows, const FileList *files, const char *label, const ReadOptions *options) {
    if (options->set && options->fields.required & FIELD_VERDICT)
        return FAIL(ERR_INPUT, "%s has no good-or-bad labels; use `quartet dpo` or `sft`", label);
    Reader reader = {.options = options, .files = files, .rows = rows};
    RecordSink sink = {.accept = accept_record,
                       .reject = reject_record,
                       .knows = knows_column,
                       .wants = wants_column,
                       .takes_others = options->fields.wanted & FIELD_COLUMNS,
                       .progress = show_progress,
                       .context = &reader,
                       .encoding = options->encoding,
                       .expansion = &reader.expansion};
    Status status = OK;
    progress_begin("reading", 0, files->count);
    for (; reader.file < files->count && status == OK; reader.file++)
        status = records_read(path_of(&reader), sink);
    progress_end();
    if (status == OK)
        status = report(&reader, label);
    row_texts_free(&reader.texts);
    text_free(&reader.columns);
    text_free(&reader.shape);
    text_free(&reader.bad.first);
    text_free(&reader.lacking.first);
    text_free(&reader.marked.first);
    return status;
}
