/* One model of a checkpoint, as a user names it: OUTPUT/checkpoints/step-N, or step-N/critic and
 * the like. A checkpoint holds what was trained, and says which model its run began from; that one
 * gives the config, the tokenizer, and any weights that LoRA froze. */
#pragma once

#include "base/file.h"
#include "base/json.h"
#include "engine/engine.h"

/* Zeroed, there is none. The strings and the JSON belong to `state`. */
typedef struct {
    cJSON *state; /* state.json */
    Path folder, file;
    int step;
    DataType type; /* that its run computed in */
    bool scorer, has_lora;
    bool replaces_adapter; /* its run began from an adapter, and went on with those factors */
    Path start;            /* the name of the run's starting model; empty if it is not recorded */
    bool began_from_checkpoint;
    uint64_t base_digest;   /* WeightSurvey.digest of that model's weights; 0 if it is not known */
    MastersOptions masters; /* but for its `file` */

    const cJSON *special_tokens; /* a list of those that --add_eot_token added, or NULL */
    const cJSON *templates;      /* as the tokenizer would be saved with them */
    int pad;
    const char *score_position;
    /* Releases up to 0.2 recorded flags instead of those four. Each may be NULL. */
    const char *eot_token, *chat_template, *chat_template_kwargs, *system_prompt;
} CheckpointModel;

/* Leaves it zeroed unless `name` is a checkpoint's. With `verify`, it checks the sum of the model's
 * tensors. Close on failure too. */
MUST_USE Status checkpoint_model_open(CheckpointModel *model, const char *name, bool verify);
void checkpoint_model_close(CheckpointModel *model);
