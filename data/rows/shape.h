/* Row shapes: which members of a record are the prompt and the answers. */
#pragma once

#include "base/json.h"
#include "data/rows/rows.h"

/* The texts of one record. Zeroed, it is ready; it keeps its memory from record to record. */
typedef struct {
    Text prompt, chosen, rejected;
} RowTexts;

/* Points the fields of `row` into `texts`, until the next call. `required` is a set of RowField.
 * A message names the field; the caller knows the place. */
MUST_USE Status shape_read(const cJSON *record, unsigned required, RowTexts *texts, Row *row);
void row_texts_free(RowTexts *texts);
