/* From a store to files. Every rank makes the same calls, and one of them writes. */
#pragma once

#include "engine/weights/file_form.h"

/* The names in DeepSpeed-Chat's reward models and critics. */
#define UPSTREAM_WRAPPER "rwtransformer."
#define UPSTREAM_SCORE_TENSOR "v_head.weight"

/* One tensor of the files. */
typedef struct {
    char name[TENSOR_NAME_SIZE + 64];
    const Tensor *tensor;
    StoreView view;
    bool merged;     /* with what LoRA adds to it */
    int rows;        /* if not 0, a table is cut to so many, or filled up with zeros */
    int part, parts; /* if there are several, it has only this share of the rows */
    /* It has the same tensor of each later expert too. Stacked factors are laid out as PEFT's are:
     * [experts * rank, inputs], and [outputs, rank * experts] with the expert changing fastest. */
    bool stacked;
    bool as_blocks;           /* the view is of moments in 8 bits: see moment_file.h */
    const StoredTensor *kept; /* in place of all that: a tower's, from Destination.origin */
} Export;

/* Appends the parts of the tensor's form, named after `prefix`: MOST_PARTS at most,
 * and nothing for the later experts of a stack. */
void exports_add(Export *exports, int *count, FileForm form, const char *prefix, Export like);

/* Writes a tensor in place of a store. `values` is a buffer for a piece. */
typedef struct {
    Status (*copy)(void *context, const Export *export, float *values, FileWriter *file);
    void *context;
} Copier;

typedef struct {
    const char *folder; /* NULL on the ranks that only send their shards */
    const char *file;   /* in safetensors; NULL for a model's standard names and shards */
    bool as_torch;      /* then pytorch_model.bin instead */
    DataType type;
    uint64_t shard_bytes;
    const char *alias, *score_position; /* see TensorSource */
    const TensorFiles *origin;          /* of a model with towers; otherwise it may be closed */
    Naming naming;                      /* of a model */
    Copier copier;                      /* optional */
    int base_bits;                      /* see WeightMarks */
    uint64_t base_digest;               /* likewise */
} Destination;

/* Refuses to write a number that is not finite. */
MUST_USE Status exports_write(const Model *model, Store *store, const Export *exports, int count,
                              Destination destination);

/* The model, with its adapters merged, and with its origin's towers and names. As
 * pytorch_model.bin, a scorer without towers has DeepSpeed-Chat's names. */
MUST_USE Status export_model(const Model *model, Store *store, int vocabulary,
                             Destination destination);
