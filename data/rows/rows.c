/* The list of rows, and the memory behind it. */
#include "data/rows/rows.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

/* Copies `field` to *cursor, which is zeroed, and moves that past the copy and a NUL. */
static Str place(char **cursor, Str field) {
    if (!field.bytes)
        return field;
    Str placed = {memcpy(*cursor, field.bytes, field.length), field.length};
    *cursor += field.length + 1;
    return placed;
}

Status rows_append(Rows *rows, const Row *row) {
    Row copy = *row; /* `row` may be in the array that is about to move */
    Str file = row->file ? str_from(row->file) : (Str){0};
    Str *parts[] = {&copy.prompt, &copy.chosen, &copy.rejected, &file};
    size_t size = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        size = size_add(size, parts[i]->length + 1);
    TRY(GROW(rows->rows, rows->capacity, rows->count + 1));
    TRY(ALLOC(copy.storage, size));

    char *cursor = copy.storage;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        *parts[i] = place(&cursor, *parts[i]);
    copy.file = file.bytes;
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
