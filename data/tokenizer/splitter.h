/* Cuts text into words, spelled as the vocabulary spells them: the "pre_tokenizer" of
 * tokenizer.json. Merges never cross the edge of a word. */
#pragma once

#include "base/json.h"
#include "data/tokenizer/piece.h"

typedef struct SplitterStep SplitterStep;

/* Zeroed, it takes the whole text as one word. */
typedef struct {
    SplitterStep *steps;
    size_t count, capacity;
    Text outline; /* see TokenizerOutline */
} Splitter;

/* Which pieces get a space in front, unless they start with one. */
typedef enum { PREPEND_ALWAYS, PREPEND_FIRST, PREPEND_NEVER } PrependScheme;

/* Each appends steps. A NULL `spec` has none. */
MUST_USE Status splitter_read(Splitter *splitter, const cJSON *spec);
MUST_USE Status splitter_add_regex(Splitter *splitter, const char *regex); /* a match is a word */
MUST_USE Status splitter_add_byte_level(Splitter *splitter, bool add_prefix_space, bool use_regex);
MUST_USE Status splitter_add_metaspace(Splitter *splitter, Str mark, PrependScheme scheme);

/* Reads the scheme of a Metaspace pre-tokenizer or decoder. */
MUST_USE Status prepend_scheme_read(const cJSON *spec, PrependScheme *scheme);

MUST_USE Status splitter_split(Splitter *splitter, Piece piece, PieceSink words);
void splitter_free(Splitter *splitter);
