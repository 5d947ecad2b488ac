/* Text to token ids and back, as transformers does it for the same folder. */
#pragma once

#include <stdbool.h>

#include "base/json.h"
#include "base/tokens.h"

typedef struct Tokenizer Tokenizer;

/* Which of the tokens that the tokenizer puts around a text are wanted. */
typedef enum {
    ADD_NOTHING,
    ADD_PREFIX, /* those before it, such as BOS; training appends its own terminator */
    ADD_ALL,    /* transformers' add_special_tokens=True */
} AddedTokens;

/* Loads the tokenizer of a model folder. What it cannot reproduce exactly, it refuses by name. */
MUST_USE Status tokenizer_load(const char *folder, Tokenizer **tokenizer);
void tokenizer_free(Tokenizer *tokenizer);

/* A tokenizer for another thread to encode with. It shares the tables of `tokenizer`, so it is
 * cheap, and must be freed first; on failure too. */
MUST_USE Status tokenizer_fork(const Tokenizer *tokenizer, Tokenizer **fork);

/* Appends to `ids`. `text` is valid UTF-8 and may hold NULs. One thread at a time. */
MUST_USE Status tokenizer_encode(Tokenizer *tokenizer, Str text, AddedTokens added, TokenList *ids);

/* Appends to `text` what `tokens` spell, as valid UTF-8: broken sequences become U+FFFD. Ids beyond
 * the vocabulary (a model may have more rows) spell nothing. A `continuation` follows other tokens,
 * so it keeps the leading space that SentencePiece drops at the start of a text. */
typedef struct {
    bool skip_special;
    bool continuation;
    bool raw; /* for one token: its bytes, though they are not whole characters */
} DecodeOptions;
#define AS_ANSWER ((DecodeOptions){.skip_special = true, .continuation = true})
MUST_USE Status tokenizer_decode(Tokenizer *tokenizer, Tokens tokens, DecodeOptions options,
                                 Text *text);

/* Makes `spelling` one special token, as transformers does for an additional special token, and
 * has it saved so. A token that the vocabulary has keeps its id; a new one takes the next. The
 * tokenizer must have no fork at the time. */
MUST_USE Status tokenizer_add_special(Tokenizer *tokenizer, Str spelling, int32_t *id);

/* One more than the highest id, added tokens included. */
int tokenizer_size(const Tokenizer *tokenizer);

/* Each is -1 when the tokenizer has none. */
int32_t tokenizer_bos(const Tokenizer *tokenizer);
int32_t tokenizer_eos(const Tokenizer *tokenizer);
int32_t tokenizer_pad(const Tokenizer *tokenizer);
int32_t tokenizer_added_id(const Tokenizer *tokenizer, Str spelling);

/* Whether the token is found in a text by its spelling; and whether decoding can also skip it. */
bool tokenizer_is_added(const Tokenizer *tokenizer, int32_t id);
bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id);

/* Whether ADD_PREFIX puts the BOS, and only that, before a text. */
bool tokenizer_adds_bos(const Tokenizer *tokenizer);

/* As the vocabulary has it; empty for an id that is not in use. */
Str tokenizer_spelling(const Tokenizer *tokenizer, int32_t id);

/* The folder's chat templates, as an object of their Jinja texts by name; a lone one is "default".
 * The caller owns *templates, on failure too. */
MUST_USE Status tokenizer_chat_templates(const Tokenizer *tokenizer, cJSON **templates);
/* Makes those the only templates that are saved. With NULL, none is. */
MUST_USE Status tokenizer_set_chat_templates(Tokenizer *tokenizer, const cJSON *templates);
/* Likewise the tokens that a template knows by name, such as "bos_token". */
MUST_USE Status tokenizer_named_tokens(const Tokenizer *tokenizer, cJSON **tokens);

/* Whether every id stands for the same token in both, so that they can read each other's ids. */
bool tokenizer_same_vocabulary(const Tokenizer *a, const Tokenizer *b);

/* An id other than `terminator` that can serve as padding in transformers without changing how
 * ordinary text is split: the pad token, or else another special token, or else a late token of the
 * vocabulary whose spelling does not occur in text. */
int32_t tokenizer_spare_pad(const Tokenizer *tokenizer, int32_t terminator);

/* Writes the whole tokenizer into `folder`, which must hold no other. With `pad` >= 0, that token
 * is saved as the pad token. */
MUST_USE Status tokenizer_save(const Tokenizer *tokenizer, const char *folder, int32_t pad);
