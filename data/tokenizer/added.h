/* Added tokens, such as <|endoftext|>: found in the text by their spelling, before it is split into
 * words. The leftmost match wins, and of those the longest. */
#pragma once

#include "base/tokens.h"
#include "data/tokenizer/piece.h"

typedef struct {
    int32_t id;
    bool special;        /* decoding can skip it */
    bool normalized;     /* sought in the normalized text, not in the raw text */
    bool single_word;    /* only where no letter or digit touches it */
    bool lstrip, rstrip; /* swallows the white space on that side */
} AddedToken;

typedef struct TrieNode TrieNode;

/* Zeroed, it finds nothing. */
typedef struct {
    uint32_t roots[256]; /* by first byte */
    TrieNode *nodes;
    size_t count, capacity;
    bool special_is_text; /* special tokens are passed over: "split_special_tokens" */
} TokenFinder;

/* `spelling` is valid UTF-8. Of two tokens with one spelling, the first stays. */
MUST_USE Status finder_add(TokenFinder *finder, Str spelling, AddedToken token);

/* In the order of the text, appends the tokens found to `ids` and hands the rest to `between`.
 * Text that follows a token is at the place `after_token`. */
MUST_USE Status finder_split(const TokenFinder *finder, Piece piece, Place after_token,
                             PieceSink between, TokenList *ids);

void finder_free(TokenFinder *finder);
