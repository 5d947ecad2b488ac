/* What the modules' options are made of. Each module declares its own options in its header, and
 * cli/flags/table.c has their defaults. Strings are borrowed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "engine/optim/adamw.h"

/* For a number whose default depends on the model or the data. */
enum { AUTO = -1 };

typedef struct {
    char *const *items;
    int count;
} Words;

typedef enum { STAGE_SFT, STAGE_REWARD, STAGE_PPO, STAGE_COUNT } Stage;
typedef enum {
    TRAINER_SFT,
    TRAINER_REWARD,
    TRAINER_DPO,
    TRAINER_PPO,
    TRAINER_GRPO,
    TRAINER_KTO,
    TRAINER_DISTILL
} TrainerKind;
/* Their commands, and then NULL. */
extern const char *const trainer_names[];

/* Of a model's frozen matrices. */
typedef enum { BITS_NONE, BITS_4, BITS_8 } WeightBits;
extern const char *const bits_names[]; /* until a NULL */

/* 4, 8, or 0 for none and for AUTO. */
static inline int bits_count(int bits) {
    return bits == BITS_4 ? 4 : bits == BITS_8 ? 8 : 0;
}

#define CHAT_TEMPLATE_FLAG "--chat_template"
#define REWARD_TEMPLATE_FLAG "--reward_chat_template"

/* The flags that each model has for itself, such as --actor_dropout and --critic_dropout. */
typedef struct {
    const char *name_or_path;
    bool is_stand_in; /* for the model that an earlier step of a pipeline has yet to write */
    const char *chat_template; /* NULL for the model's own */
    double learning_rate, weight_decay;
    double dropout;       /* AUTO is none; but with `upstream_defaults`, what config.json says */
    double aux_loss_coef; /* AUTO is what config.json says */
    OptimizerRule optimizer;
    int lora_dim;                 /* 0 or less is off */
    const char *lora_module_name; /* NULL for all of the blocks' linear layers */
    double lora_learning_rate;    /* or AUTO */
    int bits; /* a WeightBits; or AUTO for those of a trained model with the same files */
    const char *deepspeed_config;
    bool gradient_checkpointing;
    int zero_stage;
    int offload_param, offload_optimizer; /* each a Tier, or AUTO */
} ModelOptions;
