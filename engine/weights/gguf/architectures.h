/* The architectures of llama.cpp that stand for our families. It has a fixed graph for each, so a
 * row here says what that graph can be told, and a model that differs in anything else is refused.
 */
#pragma once

#include "engine/model/model.h"

typedef enum {
    /* What a file may ask for. */
    HAS_WINDOWS = 1 << 0,      /* in any layers */
    HAS_ROPE_FACTORS = 1 << 1, /* a divisor for each frequency */
    HAS_LONG_ROPE = 1 << 2,    /* two such lists, by the length of the context */
    HAS_SCALES = 1 << 3,       /* of embedding, scores, branches and logits; and no rotary at all */
    HAS_ANY_HEAD_WIDTH = 1 << 4, /* or else the queries are as wide as the residual stream */
    HAS_OUTPUT_BIAS = 1 << 5,    /* attention's */
    HAS_MLP_BIASES = 1 << 6,
    HAS_PARALLEL_BRANCHES = 1 << 7,
    HAS_HEADS_BY_WINDOW = 1 << 8, /* and shared keys and values, and the blocks' own inputs */

    /* What it must have. */
    NEEDS_HEAD = 1 << 9, /* even if that is tied to the embedding */
    NEEDS_TIED_HEAD = 1 << 10,
    NEEDS_OUTPUT_BIAS = 1 << 11,
    NEEDS_CAPS = 1 << 12,
    NEEDS_EXPERTS = 1 << 13, /* in every layer */
    NEEDS_UNGROUPED_HEADS = 1 << 14,
    NEEDS_ONE_THETA = 1 << 15,

    /* Its conventions. */
    TURNS_NEIGHBOURS = 1 << 16, /* rotary pairs are adjacent, and not half a head apart */
    FUSES_MLP = 1 << 17,        /* the gates and the values are one tensor */
    RAW_ROUTING = 1 << 18,      /* the chosen experts' weights are not renormalised */
    UNSCALED_SCORES = 1 << 19,
} GgufTrait;

typedef struct {
    const char *model_types[3];
    const char *name;
    unsigned traits; /* GgufTrait */
    Activation activation;
    const char *feeding_norm, *final_norm; /* their names, where those are not the usual ones */
    int unturned_period; /* if not 0, each layer at a multiple of it has no rotary positions */
    int layers_of_27b;   /* with so many, scores are scaled by the width over the heads */
} GgufArchitecture;

/* Refuses by name a family that llama.cpp lacks, and a setting that it would compute otherwise. */
MUST_USE Status gguf_find_architecture(const ModelConfig *config, const GgufArchitecture **found);
/* Sets the message for such a setting. */
MUST_USE Status gguf_refuse(const GgufArchitecture *architecture, const char *what);

/* The first block with attention, with a window or without; failing that, the first of any kind. */
const BlockConfig *gguf_attention_block(const ModelConfig *config, bool windowed);
