/* A trained model's learning rate, schedule, dropout and LoRA, with their defaults. */
#pragma once

#include "engine/engine.h"
#include "orchestrator/options.h"

/* TRL's flags for LoRA. Numbers may be AUTO. */
typedef struct {
    bool use_peft, use_rslora;
    int rank;
    double alpha, dropout;
    Words modules, parameters;
} PeftOptions;

static inline bool peft_is_on(const PeftOptions *peft) {
    return peft->use_peft || peft->rank > 0;
}

/* Whether both are on, and ask for adapters of the same shape. */
bool peft_adapts_alike(const PeftOptions *a, const PeftOptions *b);

/* They hold for every model that a run trains. */
typedef struct {
    int lr_scheduler_type; /* a ScheduleKind */
    int num_warmup_steps;  /* or AUTO */
    int warmup_type;       /* a WarmupType */
    bool only_optimize_lora, train_pad_row;
    PeftOptions peft;
    bool upstream_defaults; /* take all of DeepSpeed-Chat's defaults, the harmful ones too */
    int optim;              /* an Optim */
} OptimizerOptions;

static inline bool uses_lora(const OptimizerOptions *options, const ModelOptions *model) {
    return model->lora_dim > 0 || peft_is_on(&options->peft);
}

/* Fills in the defaults, and prints the values in force. `rate_at_82m` is the default learning
 * rate for a model of distilgpt2's size. */
Training hyperparameters_resolve(const OptimizerOptions *options, const ModelOptions *model,
                                 const char *name, size_t parameters, double rate_at_82m,
                                 int64_t updates);
