/* Everything that a command line can say. Only the commands' entry points see all of it; they hand
 * each module its own options. Those that a single command reads are declared here. */
#pragma once

#include "actor/dpo.h"
#include "orchestrator/infer/policy_evaluation.h"
#include "orchestrator/ppo/algorithm.h"
#include "orchestrator/ppo/unsupervised.h"
#include "orchestrator/setup/lengths.h"
#include "orchestrator/setup/placement.h"
#include "orchestrator/train/hyperparameters.h"
#include "orchestrator/train/training_run.h"
#include "reward/redact.h" /* for whoever prints or stores a checker's flags */

typedef enum { TRAIN_ON_ANSWER, TRAIN_ON_ALL, TRAIN_ON_LAST } TrainOn;
typedef enum { PAIR_LOSS_END, PAIR_LOSS_TOKENS } PairLossKind;

typedef struct {
    int train_on;                                /* sft: a TrainOn */
    int pair_loss;                               /* reward: a PairLossKind */
    int dpo_loss;                                /* dpo: a DpoLossType */
    double beta, label_smoothing;                /* dpo */
    double simpo_gamma;                          /* or AUTO */
    double desirable_weight, undesirable_weight; /* kto, which has a beta too */
} LossOptions;

static inline ExampleKind train_on_examples(TrainOn train_on) {
    return train_on == TRAIN_ON_ALL    ? EXAMPLE_TEXT
           : train_on == TRAIN_ON_LAST ? EXAMPLE_LAST_ANSWER
                                       : EXAMPLE_ANSWER;
}

#define DEFAULT_PASS_SCORE 1.0

typedef struct {
    const char *baseline; /* a policy to compare the model with */
    int language;         /* of the built-in prompts: a Language */
    int num_return_sequences;
    double pass_score; /* the checker's least score for an answer that passes; or AUTO */
    int best_of;       /* generate's; or AUTO */
} EvalCommandOptions;

enum { OUTTYPE_Q8_0 = TYPE_COUNT };
extern const char *const outtype_names[]; /* until a NULL */

typedef struct {
    const char *output;
    int outtype; /* a DataType, OUTTYPE_Q8_0 or AUTO */
} ExportCommandOptions;

/* The flags of DeepSpeed-Chat's e2e_rlhf.py. */
typedef struct {
    Words steps; /* each "1", "2" or "3"; none is all */
    const char *actor_model, *reward_model, *output_dir;
    int deployment;
    bool allow_weak_reward_model;
    int actor_stage, reward_stage; /* one above the stage, and 0 for none */
} PipelineOptions;

static inline bool pipeline_has_step(const PipelineOptions *options, Stage stage) {
    Words steps = options->steps;
    for (int i = 0; i < steps.count; i++)
        if (steps.items[i][0] == '1' + (int)stage)
            return true;
    return steps.count == 0;
}

typedef struct {
    bool full_size, time_ops, list_ops, miniature;
    const char *cases; /* NULL for all */
} SelftestOptions;

typedef struct {
    const char *model;                         /* NULL when the sizes are given instead */
    double total_params, largest_layer_params; /* 0 when absent */
    int num_gpus_per_node, num_nodes;
    double additional_buffer_factor;
    int zero_stage; /* 2 or 3; 0 for every table that the sizes allow */
} EstimateOptions;

/* Of the stand-in for the `deepspeed` launcher. */
typedef struct {
    int ranks_per_node, nodes; /* below 1 for all that there are */
    const char *hostfile, *include, *exclude;
    bool force_multi;
    int trainer;
} LaunchSettings;

typedef struct {
    ModelOptions model; /* in PPO, the actor */
    ModelOptions critic, ref, reward, ema;
    RunOptions run;
    OffloadOptions offload;
    LoadOptions load;
    DataOptions data;
    LengthOptions lengths;
    GenerationOptions generation;

    BatchOptions batch;
    OptimizerOptions optimizer;
    EvaluationOptions evaluation;
    OutputOptions output;
    ExportOptions export;
    CheckpointOptions checkpoint;
    LogOptions log;
    FlagRecord flag_record;
    LossOptions loss;
    PpoOptions ppo;
    UnsupervisedOptions unsupervised;

    const char *config, *recipe, *deepspeed_config;
    bool print_settings;
    bool load_in_4bit, load_in_8bit;        /* they become the models' bits */
    const char *reward_base, *step_args[3]; /* the pipeline's */
    PipelineOptions pipeline;
    EvalCommandOptions eval;
    ExportCommandOptions export_command;
    EstimateOptions estimate;
    SelftestOptions selftest;
    LaunchSettings launch;
    const char *system_message; /* chat's */
    bool show_tokens;           /* data's */
    uint64_t io_size;           /* nvme-tune's */
    const char *report_path;    /* NULL for report.html in the first folder */
} Settings;

static inline TrainingOptions settings_for_training(const Settings *s) {
    return (TrainingOptions){&s->run,    &s->load,       &s->batch, &s->evaluation, &s->output,
                             &s->export, &s->checkpoint, &s->log,   &s->flag_record};
}

static inline PolicyEvaluationOptions settings_for_policies(const Settings *s) {
    return (PolicyEvaluationOptions){&s->run, s->output.dir, s->generation,
                                     .batch_size = s->batch.generation_batch_size};
}
