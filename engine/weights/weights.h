/* A model's files: which stored tensor is which of the model's, and whether they all fit. */
#pragma once

#include "engine/weights/masters.h"
#include "engine/weights/peft.h"

/* What a scalar head starts from when the files have none. */
typedef enum { NEW_SCORE_REFUSED, NEW_SCORE_ZERO, NEW_SCORE_RANDOM } NewScore;

typedef struct {
    bool random_init; /* for a folder with no weights at all */
    NewScore new_score;
    uint64_t seed;
    const char *reward_class; /* the label of a classifier that a scalar head is, or NULL */
    MastersOptions checkpoint;
} Initialisation;

typedef struct {
    TensorFiles stored; /* empty for random weights */
    Peft adapter;
    bool keeps_adapter; /* only its score head is loaded, and peft_load() does the rest */
    Masters masters;
    Initialisation initialisation;
    int base_bits; /* WeightMarks.base_bits of all these together; it outlasts the files */
} WeightSource;

/* In safetensors or as pytorch_model.bin. */
bool weights_present(const char *folder);

/* What the headers of a model's or an adapter's weights tell. Zeroed, there are none. */
typedef struct {
    bool present, has_score;
    WeightMarks marks;
    char obstacle[TENSOR_NAME_SIZE]; /* of an adapter; see peft_obstacle() */
    uint64_t digest;                 /* of the start of each of a model's tensors */
} WeightSurvey;

MUST_USE Status weights_survey(const char *folder, WeightSurvey *survey);
MUST_USE Status weights_survey_adapter(const char *folder, bool tied, WeightSurvey *survey);

/* Checks that the folder holds every tensor of the model in its shape, and reads none of them.
 * `adapter` is NULL, or the folder of a PEFT adapter to merge in. Close on failure too. */
MUST_USE Status weights_open(WeightSource *source, const char *folder, const char *adapter,
                             const Model *model, Initialisation initialisation);
void weights_close(WeightSource *source);
/* Closes all that a save will not read. Open files outlast a move or a removal of their folder. */
void weights_keep_towers(WeightSource *source, const Model *model);

/* In the adapter, if that replaces it, or else in the base. */
Found weights_find(const WeightSource *source, const Model *model, const Tensor *tensor);

static inline bool found_is_master(const WeightSource *source, const Found *found) {
    return found->files == &source->masters.stored;
}

/* What was saved quantized is [out, in], whatever the family's files otherwise hold. */
static inline bool found_is_transposed(const Tensor *tensor, const Found *found) {
    return tensor->transposed && found->parts[0] && found->parts[0]->coding;
}

static inline bool tensor_has_token_rows(const Model *model, const Tensor *tensor) {
    int segment = tensor->extent.segment;
    return segment == model->tokens.segment ||
           (model->layer_tokens.rows > 0 && segment == model->layer_tokens.segment) ||
           (model->vocabulary.rows > 0 && segment == model->vocabulary.segment);
}

/* That of its experts. */
Naming weights_naming(const WeightSource *source, const Model *model);

/* False for a scalar head that starts at zero. */
bool weights_have_score(const WeightSource *source, const Model *model);

/* Of the start of each tensor in the files, or else of how they are drawn. */
MUST_USE Status weights_fingerprint(const WeightSource *source, uint64_t *hash);

/* The type in which the files hold the blocks' matrices. */
DataType weights_type(const WeightSource *source, const Model *model);
