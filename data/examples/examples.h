/* Rows as the sequences that a stage trains on. */
#pragma once

#include "base/batch.h"
#include "data/examples/encoder.h"
#include "data/examples/kind.h"
#include "data/rows/rows.h"

typedef struct {
    int row;
    int first, count; /* among the sequences */
    int room; /* a prompt's: the tokens that its answer may have; any number, until it is set */
} Example;

/* Zeroed, it is empty. It borrows the rows. */
typedef struct {
    const Rows *rows;
    Example *items;
    int count;
    Sequence *sequences; /* of all examples in order; a key is the sequence's index */
    int sequence_count;
    size_t sequence_capacity;

    /* What those point into. */
    TokenList ids;
    Text masks;

    int shortest, longest;     /* the tokens in one group of sequences */
    int split;                 /* examples of several groups, since their template rewrites turns */
    int most_sequences;        /* of one example */
    int64_t most_tokens;       /* likewise */
    int cut, too_long, equal;  /* rows that were kept but cut, and skipped for either reason */
    size_t conversations;      /* rows whose prompt is one */
    RowPlace first_over_limit; /* its file is NULL if no row was cut or too long */
} Examples;

/* The fields that rows of this kind must have, and that are read: sets of RowField. */
Fields example_fields(ExampleKind kind);

/* No text is longer than `limit` tokens, its terminator included. Many rows are tokenized on all of
 * OpenMP's threads, whose number does not change the result. */
MUST_USE Status examples_make(Examples *examples, const Rows *rows, ExampleKind kind,
                              Encoder *encoder, int limit);
void examples_free(Examples *examples);

/* Skips the prompts that have less room, and gives their number. */
int examples_skip_prompts(Examples *prompts, int least_room);
/* A length that few of the prompts exceed. */
int examples_usual_prompt(const Examples *prompts);
/* How many tokens all of them start with. */
int examples_common_prompt(const Examples *prompts);

/* NULL if that row has been skipped. */
const Example *examples_find(const Examples *examples, int row);

/* The sequences of the first `count` examples. */
Sequences examples_first(const Examples *examples, int count);

static inline Tokens example_prompt(const Examples *prompts, size_t index) {
    Sequence sequence = prompts->sequences[prompts->items[index].first];
    return (Tokens){sequence.ids, sequence.length};
}
