/* The rows of a data set, as text. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/text.h"

typedef enum {
    FIELD_PROMPT = 1 << 0,
    FIELD_CHOSEN = 1 << 1, /* in a file: "chosen", or else "answer" */
    FIELD_REJECTED = 1 << 2,
} RowField;

/* A field that the row lacks has NULL bytes. Each is valid UTF-8, and may hold NULs. */
typedef struct {
    Str prompt, chosen, rejected;
    const char *file; /* where the row stands, for messages */
    size_t line;
    char *storage; /* the one block that holds all of the above, so that a row moves as a value */
} Row;

/* Zeroed, it is empty. It owns all that its rows point to. */
typedef struct {
    Row *rows;
    size_t count, capacity;
} Rows;

/* Appends the rows of a JSON Lines file or a JSON array, told apart by content. Each row must have
 * the `required` fields (a set of RowField). A file with no rows is an error. On failure `rows` is
 * as it was. */
MUST_USE Status rows_read(Rows *rows, const char *path, unsigned required);
/* Appends a copy of `row` and of all that it points to. */
MUST_USE Status rows_append(Rows *rows, const Row *row);
void rows_free(Rows *rows);

/* The weights of --data_split, such as "2,4,4": one share for each of the three stages. */
typedef struct {
    double weights[3];
} Split;
MUST_USE Status split_parse(const char *text, Split *split);

/* Keeps only share `stage` (0, 1 or 2): the rows that DeepSpeed-Chat picks, in its order. The share
 * may be empty. */
MUST_USE Status rows_keep_share(Rows *rows, const Split *split, int stage, uint32_t seed);

/* Moves the rows of `more` to the end of `rows`. */
MUST_USE Status rows_take(Rows *rows, Rows *more);

/* Moves about a tenth of the distinct prompts, with all their rows, to `held_out`, and always at
 * least one while one stays. The choice depends on the prompts and the seed, not on row order. */
MUST_USE Status rows_hold_out(Rows *rows, uint64_t seed, Rows *held_out);
