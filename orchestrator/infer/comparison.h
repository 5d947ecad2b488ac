/* The model of a command, and perhaps a baseline, answer the same prompts; a checker and a reward
 * model score the answers. Each model has its own tokenizer and template. */
#pragma once

#include "orchestrator/infer/inference.h"

/* Zeroed, it is closed. The command's model is the last of the evaluation's policies. */
typedef struct {
    PolicyEvaluation evaluation;
    ModelFolder baseline, reward;
    ModelOptions reward_options; /* placed as the model is, but with its own bits */
    Examples prompts[2];
} Comparison;

/* Refuses flags about a checker or a reward model that the command has not been given. */
MUST_USE Status comparison_check_flags(const Settings *settings);
/* What it reads of a row. */
Fields comparison_fields(const Settings *settings);

/* Gives each of `rows`, which are the job's, `samples` answers. It closes the job's run, since each
 * model has its own. Close on failure too. */
MUST_USE Status comparison_run(Comparison *comparison, Inference *job, const Rows *rows,
                               int samples);
/* `status` is the command's. */
void comparison_close(Comparison *comparison, Status status);
