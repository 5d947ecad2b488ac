/* From a model's files to its store. */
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

/* That of its experts. */
Naming weights_naming(const WeightSource *source, const Model *model);

/* False for a scalar head that starts at zero. */
bool weights_have_score(const WeightSource *source, const Model *model);

/* Of the start of each tensor in the files, or else of how they are drawn. */
MUST_USE Status weights_fingerprint(const WeightSource *source, uint64_t *hash);

/* Whether the head's row for the token is missing, or all but equal to zero or to another row, as
 * those of unused tokens are. */
MUST_USE Status weights_row_is_untrained(const WeightSource *source, const Model *model,
                                         int32_t token, bool *untrained);

/* One tensor as the source has it, with all that is merged into it. */
typedef struct {
    const WeightSource *source;
    const Model *model;
    const Tensor *tensor;
    Found found;
    size_t stored_count; /* of its elements */
    float *mean_row;     /* of those, if there are more rows to fill */
    Factors factors[2];  /* the adapter's, and the checkpoint's */
    DataType type;       /* to which merged values are rounded */
} TensorReader;

/* Close on failure too. */
MUST_USE Status tensor_reader_open(TensorReader *reader, const WeightSource *source,
                                   const Model *model, const Tensor *tensor, DataType type);
/* Elements of the files' layout. A transposed tensor must be read whole. */
MUST_USE Status tensor_reader_read(const TensorReader *reader, size_t first, size_t count,
                                   float *values);
void tensor_reader_close(TensorReader *reader);

/* The type in which the files hold the blocks' matrices. */
DataType weights_type(const WeightSource *source, const Model *model);

/* What the files lack is drawn: LoRA's factors too. A token table's added rows start at the mean of
 * the others. Borrowed segments are left alone. */
MUST_USE Status weights_load(const WeightSource *source, const Model *model, Store *store);
/* After that: makes the end row equal to the row of the token `like`. */
MUST_USE Status weights_start_end_row(const Model *model, Store *store, int32_t like);
