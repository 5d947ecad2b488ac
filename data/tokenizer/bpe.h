/* Byte-pair encoding: a word starts as characters, and the neighbouring pair of lowest rank is
 * merged until none has a rank. A word of n characters takes O(n log n). */
#pragma once

#include "base/tokens.h"
#include "data/tokenizer/vocabulary.h"

typedef struct Bpe Bpe;

typedef struct {
    /* A character outside the vocabulary becomes its <0x..> tokens if `byte_fallback` is set and
     * they exist, or else `unknown`, or nothing if that is NO_TOKEN. */
    bool byte_fallback;
    int32_t unknown;
    bool fuse_unknown;  /* one `unknown` stands for a run of characters */
    bool ignore_merges; /* a word that is in the vocabulary is taken whole */
} BpeOptions;

/* Borrows `vocabulary`, and disregards the tokens that are added to its end later. */
MUST_USE Status bpe_create(const Vocabulary *vocabulary, BpeOptions options, Bpe **bpe);
/* Borrows the merges of `bpe`, and has its own working memory. Free it on failure too. */
MUST_USE Status bpe_fork(const Bpe *bpe, Bpe **fork);
void bpe_free(Bpe *bpe);

/* Three sources of merges, of which a tokenizer uses one: the list in tokenizer.json, the lines of
 * merges.txt, or every way to cut a token into two others, ranked by the id of the whole. */
MUST_USE Status bpe_read_merge_list(Bpe *bpe, const cJSON *list);
MUST_USE Status bpe_read_merge_lines(Bpe *bpe, Str lines);
MUST_USE Status bpe_derive_merges(Bpe *bpe);

BpeOptions bpe_options(const Bpe *bpe);

typedef struct {
    int32_t left, right, merged;
    uint32_t rank; /* from 1; in the table, 0 marks a free slot */
} BpeMerge;

/* In order of rank. The caller frees the list. */
MUST_USE Status bpe_list_merges(const Bpe *bpe, BpeMerge **merges, size_t *count);
/* Whether merging its characters fails to make some token, so that `ignore_merges` matters.
 * Those in angle brackets, which no splitter leaves whole, do not count. */
MUST_USE Status bpe_has_unmerged_tokens(Bpe *bpe, bool *found);

/* Appends to `ids`. */
MUST_USE Status bpe_encode(Bpe *bpe, Str word, TokenList *ids);
