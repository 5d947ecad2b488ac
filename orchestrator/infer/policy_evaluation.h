/* Policies answer prompts and a checker or a reward model scores the answers, with one model in
 * memory at a time. It serves `eval`, the end of a pipeline, and the choice of PPO's answer length.
 */
#pragma once

#include "orchestrator/infer/episodes.h"
#include "reward/checker.h"

typedef struct {
    const RunOptions *run;
    const char *output_dir; /* see Run */
    GenerationOptions generation;
    int batch_size;         /* of generation, on each rank */
    CheckerOptions checker; /* zeroed for none */
} PolicyEvaluationOptions;

typedef struct {
    const char *label;
    const ModelFolder *model;
    const ModelFolder *prompter;     /* its tokenizer and template write prompts and end answers */
    int usual_prompt, common_prompt; /* see EngineOptions */
    Rollout rollout;
    const Examples *prompts;
} Policy;

enum { MAX_POLICIES = 3 };

/* Zeroed, it is closed. */
typedef struct {
    PolicyEvaluationOptions options;
    Run run;
    Engine *engine; /* the model in memory */
    Policy policies[MAX_POLICIES];
    int count;
    int samples; /* answers to each prompt, which are neighbours in a rollout */
    bool scored;
} PolicyEvaluation;

/* Close on failure too. */
MUST_USE Status policy_evaluation_open(PolicyEvaluation *evaluation,
                                       PolicyEvaluationOptions options, int samples);
void policy_evaluation_close(PolicyEvaluation *evaluation);

/* Gives the policy a rollout of the first prompts. All policies draw the same random numbers, and a
 * prompt's first answer is the one that `generate` gives. */
MUST_USE Status policy_evaluation_add(PolicyEvaluation *evaluation, Policy policy,
                                      const Examples *prompts, RolloutLimits limits);

/* In each, `role` places the models. */
MUST_USE Status policy_evaluation_generate(PolicyEvaluation *evaluation, Role role);
MUST_USE Status policy_evaluation_score(PolicyEvaluation *evaluation, ModelFolder *reward,
                                        Role role);

/* Under the banners of DeepSpeed-Chat's prompt_eval.py. */
MUST_USE Status policy_evaluation_print_answers(const PolicyEvaluation *evaluation);
/* Any mean scores, and the win rate of a second policy over the first. */
void policy_evaluation_print_summary(const PolicyEvaluation *evaluation);
