/* What the files of this folder share: all that is to be written, before any weight is read. */
#pragma once

#include "engine/weights/formats/gguf.h"
#include "engine/weights/gguf/architectures.h"

/* A change of order among a tensor's rows or columns. After the first `skipped` of them, each run
 * of [first, second, unit] becomes [second, first, unit]. Zeroed, it changes nothing. */
typedef struct {
    int first, second, unit, skipped;
} Reordering;

typedef enum { AS_STORED, PLUS_ONE, MINUS_EXPONENTIAL } ValueChange;

/* One tensor of the file. Its source is [outputs, inputs], and a vector is one column. */
typedef struct {
    char name[64];
    const Tensor *tensor; /* of the first expert, if it stacks them all; NULL for `divisors` */
    const float *divisors;
    Shape shape;
    bool exact; /* it stays in fp32 */
    Reordering rows, columns;
    int part, parts; /* if there are several, it has this share of the reordered rows */
    ValueChange change;
} GgufTensor;

/* Zeroed but for its first three members, it is empty. */
typedef struct {
    const Model *model;
    const GgufArchitecture *architecture;
    GgufHeader *header;
    GgufTensor *tensors;
    size_t count, capacity;
    float divisors[2][MAX_HEAD_WIDTH / 2]; /* of the rotary frequencies: usual, and long */
} GgufPlan;

static inline bool plan_has(const GgufPlan *plan, GgufTrait trait) {
    return (plan->architecture->traits & trait) != 0;
}

static inline MUST_USE Status plan_append(GgufPlan *plan, const GgufTensor *tensor) {
    TRY(GROW(plan->tensors, plan->capacity, plan->count + 1));
    plan->tensors[plan->count++] = *tensor;
    return OK;
}

/* metadata.c: the keys with the model's sizes. */
void gguf_describe_model(GgufPlan *plan);
/* rotary.c: the keys and the tensors of its rotary positions. `json` is its config.json. */
MUST_USE Status gguf_describe_rotary(GgufPlan *plan, const cJSON *json);
/* tensor_names.c: all its weights. Refuses one that the architecture has no place for. */
MUST_USE Status gguf_name_tensors(GgufPlan *plan);
