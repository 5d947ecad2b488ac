/* samples.jsonl: a few of the actor's answers from along the run, for people and for the report. */
#pragma once

#include "orchestrator/train/training_run.h"
#include "reward/score_parts.h"

typedef struct {
    int step; /* the steps that the actor had taken when it answered */
    bool held_out;
    int group;          /* answers to each prompt */
    bool has_reference; /* and so a KL */
    bool has_advantage; /* one for each answer */
    const PartNames *parts;
} SampleOrigin;

/* Records the answers to the first prompts of a scored rollout. They replace those of later steps,
 * and this step's but for its evaluation before its training: those are an earlier run's, or were
 * made after the checkpoint. */
MUST_USE Status sample_log_write(const TrainingRun *run, const ModelFolder *actor,
                                 const Rollout *rollout, SampleOrigin origin);
