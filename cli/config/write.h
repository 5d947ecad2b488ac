/* What a run writes down of its command line: the config.yaml that repeats it, and the settings in
 * run.json. Neither has a credential, or a flag that is about one attempt, such as --output_dir. */
#pragma once

#include "cli/flags/parse.h"

/* A pipeline's lines, which outlast its run. */
typedef struct {
    const CommandLine *own, *steps;
    bool has_trained; /* a step has begun, in this process and on this rank */
} PipelineLines;

/* After resume_record(): gives the run its settings, and has it write its config as it begins.
 * `pipeline` is NULL for a trainer alone. */
MUST_USE Status config_file_record(CommandLine *line, PipelineLines *pipeline);

/* Once a pipeline has finished, and has replaced any that it overwrites. */
MUST_USE Status config_file_save_pipeline(const PipelineLines *pipeline);
