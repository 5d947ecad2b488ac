/* The list of rows, and the memory behind it. */
#include "data/rows/rows.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

/* A field is stored with a NUL after it. */
static size_t room(Str field) {
    return field.length + 1;
}

/* Copies `field` to *cursor, which is zeroed, and moves that on. An absent field stays absent. */
static Str place(char **cursor, Str field) {
    if (!field.bytes)
        return field;
    Str placed = {memcpy(*cursor, field.bytes, field.length), field.length};
    *cursor += room(field);
    return placed;
}

Status rows_append(Rows *rows, const Row *row) {
    Row copy = *row; /* `row` may be in the array that is about to move */
    Str file = copy.file ? str_from(copy.file) : (Str){0};
    TRY(GROW(rows->rows, rows->capacity, rows->count + 1));
    TRY(ALLOC(copy.storage,
              room(copy.prompt) + room(copy.chosen) + room(copy.rejected) + room(file)));

    char *cursor = copy.storage;
    copy.prompt = place(&cursor, copy.prompt);
    copy.chosen = place(&cursor, copy.chosen);
    copy.rejected = place(&cursor, copy.rejected);
    copy.file = place(&cursor, file).bytes;
    rows->rows[rows->count++] = copy;
    return OK;
}

Status rows_take(Rows *rows, Rows *more) {
    TRY(GROW(rows->rows, rows->capacity, rows->count + more->count));
    for (size_t i = 0; i < more->count; i++)
        rows->rows[rows->count++] = more->rows[i];
    free(more->rows);
    *more = (Rows){0};
    return OK;
}

void rows_free(Rows *rows) {
    for (size_t i = 0; i < rows->count; i++)
        free(rows->rows[i].storage);
    free(rows->rows);
    *rows = (Rows){0};
}
