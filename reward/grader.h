/* The checkers that are built in. Each passes or fails an answer; docs/rewards.md has their rules.
 */
#pragma once

#include "base/json.h"
#include "reward/checker_options.h"

static inline bool grader_needs_label(Grader grader) {
    return grader == GRADER_NUMBER || grader == GRADER_EXACT;
}

/* Refuses a row by which no answer could pass. */
MUST_USE Status grader_check_row(const CheckerOptions *options, const cJSON *row);

MUST_USE Status grader_judge(const CheckerOptions *options, Str answer, const cJSON *row,
                             bool *passes);
