/* The rows of a data set, as text. A store holds the texts; lists of rows only point into it, so
 * they are cheap to shuffle and divide. */
#pragma once

#include "data/formats/data_files.h"
#include "data/rows/spool.h"

typedef enum {
    FIELD_PROMPT = 1 << 0,
    FIELD_CHOSEN = 1 << 1,
    FIELD_REJECTED = 1 << 2,
    FIELD_COLUMNS = 1 << 3,
    FIELD_VERDICT = 1 << 4, /* a mark of good or bad; without it, bad examples are left out */
} RowField;

/* Sets of RowField: what a row must have, and what is kept of it. */
typedef struct {
    unsigned required, wanted;
    const char *why_answered; /* for the message about a row without an answer; or NULL */
} Fields;

/* Whether the chosen answer is one to imitate: in sft, which needs it alone, and in the preview of
 * all there is. It is not where answers are compared or scored. */
static inline bool fields_are_learned(Fields fields) {
    return fields.required & FIELD_CHOSEN ? !(fields.wanted & FIELD_REJECTED)
                                          : fields.wanted & FIELD_REJECTED;
}

/* Where a row stands, for messages. */
typedef struct {
    const char *file;
    size_t line;
} RowPlace;

/* Each text is plain or a conversation (data/chat/conversation.h). An answer that the row
 * lacks has NULL bytes. Words are valid UTF-8, and may hold NULs. */
typedef struct {
    Str prompt, chosen, rejected;
    RowPlace place;
    Str columns;      /* the whole record as a JSON object, if that is wanted */
    bool undesirable; /* by its verdict */
    /* The prompt is plain text in a column of its own. If a template makes turns of it, they are
     * context only. */
    bool prompt_apart;
} Row;

/* Zeroed, it is empty. */
typedef struct {
    Spool texts;
    FileList files;
} RowStore;

void row_store_free(RowStore *store);

typedef struct {
    uint64_t offset;    /* of its texts, end to end */
    int32_t lengths[4]; /* in the order of RowField; -1 if absent */
    uint32_t file;
    bool undesirable, prompt_apart;
    size_t line;
} StoredRow;

/* With only `store` set, it is empty. */
typedef struct {
    RowStore *store;
    StoredRow *items;
    size_t count, capacity;
} Rows;

/* Appends a copy of `row`. One whose prompt has NULL bytes is a gap: it stands for a row that was
 * skipped, so that the stages' shares do not depend on which rows each stage can use. */
MUST_USE Status rows_append(Rows *rows, const Row *row);
/* Only dividing and joining may come before this. */
void rows_close_gaps(Rows *rows);

/* The texts last until the next use of `buffer`, or the next append. Threads may read at once. */
MUST_USE Status rows_get(const Rows *rows, size_t index, Text *buffer, Row *row);
RowPlace rows_place(const Rows *rows, size_t index);
/* These last as long as the store, whose spool must be sealed. */
Str rows_prompt(const Rows *rows, size_t index);
Str rows_columns(const Rows *rows, size_t index);

/* Appends to `selected`, which has the same store, the rows that have a set of RowField. */
MUST_USE Status rows_select(const Rows *rows, unsigned fields, Rows *selected);
/* Moves the rows of `more`, which has the same store, to the end of `rows`. */
MUST_USE Status rows_take(Rows *rows, Rows *more);
/* Empties the list, and leaves the store alone. */
void rows_free(Rows *rows);

/* The weights of --data_split, such as "2,4,4": one share for each of the three stages. */
typedef struct {
    double weights[3];
} Split;
MUST_USE Status split_parse(const char *text, Split *split);

/* Keeps only share `stage` (0, 1 or 2): the rows that DeepSpeed-Chat picks, in its order. The share
 * may be empty. */
MUST_USE Status rows_keep_share(Rows *rows, const Split *split, int stage, uint32_t seed);

/* Puts all rows in the order in which DeepSpeed-Chat blends data sets. */
MUST_USE Status rows_blend(Rows *rows, uint32_t seed);

/* Moves DeepSpeed-Chat's evaluation tenth of a data set that has only training rows. */
MUST_USE Status rows_split_off_tenth(Rows *rows, uint32_t seed, Rows *tenth);

enum { HOLD_OUT_ONE_IN = 10 };

/* Release 0.1.0's rule, by which its checkpoints resume; hold_out.h has the present one. Moves
 * about a tenth of the distinct prompts, with all their rows, to `held_out`, and always at least
 * one while one stays. The choice depends on the prompts and the seed, not on row order. */
MUST_USE Status rows_hold_out_prompts(Rows *rows, uint64_t seed, Rows *held_out);
