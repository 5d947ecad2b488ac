/* A stage's data: its rows, made into examples. */
#pragma once

#include "data/examples/examples.h"
#include "engine/plan/plan.h"
#include "orchestrator/setup/data_sources.h"

/* Zeroed, it is empty. */
typedef struct {
    DataSources rows;
    Examples train, eval;
} Dataset;

/* The most tokens of an example. */
typedef struct {
    const char *flag;
    int tokens;
    bool given; /* by the flag; otherwise it follows from the context */
} TokenLimit;

/* Says how many rows are used, cut and skipped, and fails if none is left to train on.
 * A dry run without data or a tokenizer gets only the counts: one step of `step_rows` rows, each as
 * long as a given limit, or else of a usual length. A model without a template that trains only on
 * conversations takes the Human/Assistant form as its own. */
MUST_USE Status dataset_encode(Dataset *data, ExampleKind kind, Encoder *encoder, TokenLimit limit,
                               int64_t step_rows);

/* Prints the template's name, and the first row as the model reads it. */
MUST_USE Status dataset_show_first_row(const Rows *rows, Encoder *encoder);

/* Under --skip_bad_rows, removes and counts the rows that the model's chat template refuses. It
 * comes before any examples are made of them. dataset_encode() does it for its own model. */
MUST_USE Status dataset_skip_refused(DataSources *sources, ExampleKind kind,
                                     const Encoder *encoder);

/* Of the training rows, packed so many at a time, with the starts that they share counted once. */
RowShape dataset_usual_row(const Dataset *data, int together);

void dataset_free(Dataset *data);

static inline int dataset_longest(const Dataset *data) {
    return MAX(data->train.longest, data->eval.longest);
}

static inline int dataset_shortest(const Dataset *data) {
    return data->eval.count > 0 ? MIN(data->train.shortest, data->eval.shortest)
                                : data->train.shortest;
}
