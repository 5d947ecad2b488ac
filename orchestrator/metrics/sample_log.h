/* A few of the actor's answers from along the run, for people and for the report: in samples.jsonl
 * one for each prompt, and in groups.jsonl all. */
#pragma once

#include "orchestrator/train/training_run.h"
#include "reward/score_parts.h"

typedef struct {
    int step; /* the steps that the actor had taken when it answered */
    bool held_out;
    int stride;             /* from the answer to one prompt to the answer to the next */
    bool has_reference;     /* and so a KL */
    bool has_advantage;     /* one for each answer */
    const PartNames *parts; /* NULL without a checker */
} SampleOrigin;

/* Each records the answers to the first prompts of a scored rollout. They replace those of this
 * step and of later ones, which are an earlier run's, or were made after the checkpoint. */
MUST_USE Status sample_log_write(const TrainingRun *run, const ModelFolder *actor,
                                 const Rollout *rollout, SampleOrigin origin);
MUST_USE Status sample_log_write_groups(const TrainingRun *run, const ModelFolder *actor,
                                        const Rollout *rollout, SampleOrigin origin);
