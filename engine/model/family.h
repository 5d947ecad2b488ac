/* A family of models: its names for things, and a reader of its config keys. Each has a file in
 * families/. Where a key may be absent, the default there is that of its class in transformers. */
#pragma once

#include "engine/model/architecture.h"
#include "engine/model/rope.h"

#define LAYER_VOCABULARY_KEY "vocab_size_per_layer_input"

/* The modules outside the blocks. What is NULL does not exist. */
typedef struct {
    const char *wrapper; /* before every name but the heads'; a bare backbone's file omits it */
    const char *tokens, *positions, *embedding_norm, *project_in, *project_out, *final_norm;
    const char *layer_tokens, *layer_projection, *layer_norm; /* see parts/layer_input.c */
    const char *head;
    const char *blocks; /* followed by the layer's number */
    bool transposed;    /* the blocks' matrices are stored [in, out] */

    /* Files may have these in place of the wrapper and of the head's whole name. */
    const char *former_wrapper, *former_head;
    /* The starts of the names of what is no part of the text model, after any "model.". */
    const char *towers[4];
} TensorNames;

/* Where published checkpoints differ from transformers' model. */
typedef struct {
    const char *ending; /* of a parameter's name there */
    /* What stands in its place: one tensor, or two that divide its rows. A `*` is an expert's
     * number, and means that the experts are not stacked. */
    const char *parts[2];
} Renaming;

struct Family {
    const char *model_type;
    const char *language_class;
    const char *scorer_class; /* the backbone's, where transformers has no classifier */
    const TensorNames *names;
    const Renaming *published; /* optional; ends with a zeroed one */
    /* It must refuse any key that changes the mathematics and that it cannot obey. */
    Status (*read)(const cJSON *json, ModelConfig *config);
    const RopeKeys *rope;                  /* one for each of ModelConfig.rotaries in use */
    const char *dropout_keys[DROP_PLACES]; /* NULL where the family has no dropout */
    bool nested; /* the text model's keys, which are all that `read` gets, are in "text_config" */
    bool reads_layer_configs; /* "per_layer_config" */
    bool trains_pad_row;      /* its token table has no `padding_idx` in transformers */
};

MUST_USE Status family_find(const char *model_type, const Family **family);
