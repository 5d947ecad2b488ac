/* LoRA adapters as the PEFT library keeps them: adapter_config.json, and a file with the factors
 * and with any other tensor that was trained. */
#pragma once

#include <string.h>

#include "engine/weights/export.h"

#define PEFT_CONFIG "adapter_config.json"
#define PEFT_WEIGHTS "adapter_model.safetensors"
#define PEFT_WRAPPER "base_model.model."
#define PEFT_ROWS ".token_adapter.trainable_tokens_delta" /* which are the rows, not changes */

/* Zeroed, there is none. */
typedef struct {
    cJSON *config;
    TensorFiles stored;
    bool *used; /* [stored.count] */
    int rank;
    double alpha;
    bool stabilised; /* the scale is alpha over the rank's root, and not over the rank */
    bool keeps_tie;  /* between a trained embedding and the head */
} Peft;

/* The model that an adapter belongs to. */
typedef struct {
    Path name;       /* or path */
    Path revision;   /* on the Hub; empty for the main one */
    uint64_t digest; /* of its weights, for peft_save() to record */
} PeftBase;

MUST_USE Status peft_base(const char *folder, PeftBase *base);

/* Refuses by name any setting but plain LoRA's. Close on failure too. */
MUST_USE Status peft_open(Peft *peft, const char *folder);
void peft_close(Peft *peft);

/* The adapter's own version of the tensor, or NULL. */
const StoredTensor *peft_replacement(const Peft *peft, const char *name);
/* If it has factors for a classifier's head of so many labels, keeps those of one. */
void peft_keep_label(Peft *peft, int labels, int label);
/* Fails unless each of its tensors fits one of the model's, or leaves a tower as it is. */
MUST_USE Status peft_check(const Peft *peft, const Model *model);
/* Leaves `factors` zeroed for a tensor that has none. Free on failure too. */
MUST_USE Status peft_read_factors(const Peft *peft, const Tensor *matrix, Factors *factors);

/* Puts the rows that the adapter trained alone into `count` elements of a table, which start at
 * element `first`. */
MUST_USE Status peft_replace_rows(const Peft *peft, const Model *model, const Tensor *table,
                                  size_t first, size_t count, float *values);

/* Of the matrix's factors. */
AdapterSize peft_size(const Peft *peft, const Tensor *matrix);
/* The token whose row it has trained alone, if the model has that row; otherwise -1. */
int32_t peft_end_token(const Peft *peft, const Model *model);

/* peft_load.c. An adapter can be kept beside its base if it has only factors of linear layers, a
 * score head and one row of the head's table. This names any other tensor, or is NULL. */
const char *peft_obstacle(const Peft *peft, bool tied);
/* After the base has loaded: sets the factors and the end row of a model that was made for it. */
MUST_USE Status peft_load(const Peft *peft, const Model *model, Store *store);

typedef struct {
    char *const *items;
    int count;
} PeftNames;

/* As in PEFT's LoraConfig. What is zero is that of an adapter that is kept, or else the default. */
typedef struct {
    bool on;
    int rank;
    double alpha, dropout;
    bool stabilised;
    PeftNames modules, parameters;
} PeftSettings;

/* peft_targets.c. Fills sizes[model->tensor_count], which start at zero, and a Lora that borrows
 * them. `kept` is optional; settings that contradict it are refused. */
MUST_USE Status peft_choose_lora(const PeftSettings *settings, const Peft *kept, const Model *model,
                                 AdapterSize *sizes, Lora *lora);

/* Whether the key is the whole of a name, or its end after a dot. */
bool peft_key_matches(const char *key, Str name);

/* peft_save.c. Writes all that is trained. With `base`, that makes the model. */
MUST_USE Status peft_save(const Model *model, Store *store, const PeftBase *base,
                          Destination destination);

/* PEFT wraps the experts' module once for each stack that it adapts, the first innermost. This is
 * the matrix of the same expert whose wrapper would lie around this one's, or NULL. */
static inline const Tensor *outer_matrix(const Tensor *matrix) {
    const Tensor *next = matrix + 1;
    return matrix->stacking.experts && next->kind == TENSOR_MATRIX && next->stacking.experts &&
                   next->stacking.expert == matrix->stacking.expert
               ? next
               : NULL;
}

/* The length of the module's part in a tensor's name. */
static inline int module_length(const char *name) {
    return (int)(strrchr(name, '.') - name);
}
