/* The one way in which every stage turns a prompt and an answer into tokens. */
#pragma once

#include "data/chat/render.h"

/* Where a scorer's text ends, and so where its score is read. */
typedef enum {
    /* As in transformers: all that the template renders, or the text and an EOS, less the pad
     * tokens at its end. */
    SCORED_WHOLE,
    SCORED_TO_TERMINATOR,
    SCORED_BEFORE_TERMINATOR, /* DeepSpeed-Chat's, which has never read one */
} ScoredText;

typedef struct {
    Tokenizer *tokenizer;
    Chat chat;
    int vocabulary; /* the model's rows; a token beyond them is refused */
    bool joint;     /* a language model's token may span prompt and answer */
    ScoredText scored;
    int32_t pad; /* a scorer's, or -1 */
    int glued;   /* texts so far, without a template, in which no white space precedes the answer */

    /* Zero at first. */
    bool is_fork;
    unsigned noticed;    /* the rendering's notices that have been printed */
    Rendering rendering; /* of the latest call */
    Text head;           /* the latest text before an answer, which a pair's second side reuses */
    AddedTokens head_added;
    TokenList head_ids, window, closing;
    Text piece;
} Encoder;

/* An encoder for another thread. It is freed first, and on failure too. */
MUST_USE Status encoder_fork(const Encoder *encoder, Encoder *fork);

/* Frees the scratch, the tokenizer and the chat. */
void encoder_free(Encoder *encoder);

/* Warns, once, of what the template has not shown as the rows had it. */
void encoder_print_notices(Encoder *encoder);

/* Whether each can read the other's ids. Without a tokenizer, as in a dry run, that is assumed. */
bool encoders_agree(const Encoder *a, const Encoder *b);

/* Appends the prompt's tokens, up to where the answer begins. A model needs one token to predict
 * from, so a prompt of no tokens becomes the terminator. */
MUST_USE Status encode_prompt(Encoder *encoder, Str prompt, TokenList *ids);

/* Appends the tokens of `text` where it follows the token `previous`, which stays as it is. */
MUST_USE Status encode_continuation(Encoder *encoder, int32_t previous, Str text, TokenList *ids);

/* Appends a passage of encoder->rendering for a language model, and the terminator unless it has an
 * end of turn. It is tokenized as one text, unless a token would then span the last prompt and its
 * answer: training must see the tokens that generation starts from.
 *
 * Sets `learned` to a pair for each span, counted from the passage's start: the first token that
 * the text before it lacks, but never 0; and one past its last. */
MUST_USE Status encode_passage(Encoder *encoder, size_t passage, TokenList *ids,
                               TokenList *learned);

/* How a scorer's text fitted its limit. */
typedef struct {
    size_t uncut;     /* its tokens before any cut */
    bool answer_left; /* it was not cut, or some of the answer remains */
} Fit;

/* Sets `ids` to a scorer's text, whose score is read at the last of them. One that is over `limit`
 * loses its tail, and is closed as a whole one is. */
MUST_USE Status encode_scored(Encoder *encoder, Str prompt, Str answer, int limit, TokenList *ids,
                              Fit *fit);
/* The same for `ids`, which hold a prompt and an answer with no end of turn. */
MUST_USE Status encode_close_scored(Encoder *encoder, int32_t end, int answer_start, int limit,
                                    TokenList *ids, Fit *fit);
