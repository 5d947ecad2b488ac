/* The rewriting of text that comes before it is split: the "normalizer" of tokenizer.json. */
#pragma once

#include <stdint.h>

#include "base/json.h"
#include "data/tokenizer/piece.h"

typedef struct NormalizerStep NormalizerStep;

/* Zeroed, it changes nothing. */
typedef struct {
    NormalizerStep *steps;
    size_t count, capacity;
    int32_t *code_points; /* room for utf8proc to work in */
    size_t code_point_capacity;
    Text outline; /* see TokenizerOutline */
} Normalizer;

/* Each appends steps. A NULL `spec` has none. */
MUST_USE Status normalizer_read(Normalizer *normalizer, const cJSON *spec);
MUST_USE Status normalizer_add_nfc(Normalizer *normalizer);
MUST_USE Status normalizer_add_replacement(Normalizer *normalizer, Str old, Str content);

/* Afterwards `piece` may point into the normalizer, until the next call. */
MUST_USE Status normalizer_apply(Normalizer *normalizer, Piece *piece);

void normalizer_free(Normalizer *normalizer);
