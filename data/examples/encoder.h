/* The one way in which every stage turns a prompt and an answer into tokens. */
#pragma once

#include "data/chat/chat.h"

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
    Rendering rendering; /* of the latest call */
    Text head;           /* the latest text before an answer, which a pair's second side reuses */
    bool head_framed;
    TokenList head_ids, window;
    Text piece;
} Encoder;

/* An encoder for another thread. It is freed first, and on failure too. */
MUST_USE Status encoder_fork(const Encoder *encoder, Encoder *fork);

/* Frees the scratch and the tokenizer. */
void encoder_free(Encoder *encoder);

/* Whether each can read the other's ids. Without a tokenizer, as in a dry run, that is assumed. */
bool encoders_agree(const Encoder *a, const Encoder *b);

/* Appends the prompt's tokens, up to where the answer begins. A model needs one token to predict
 * from, so a prompt of no tokens becomes the terminator. */
MUST_USE Status encode_prompt(Encoder *encoder, Str prompt, TokenList *ids);

/* Appends prompt and answer for a language model, and the terminator unless the answer ends with
 * it. They are tokenized as one text, unless a token would then span the two: training must see the
 * tokens that generation starts from. The answer starts, counted from the text's start, at the
 * first token that the prompt alone lacks; but never at 0. */
MUST_USE Status encode_text(Encoder *encoder, Str prompt, Str answer, TokenList *ids,
                            int *answer_start);

/* How a scorer's text fitted its limit. */
typedef struct {
    size_t uncut;     /* its tokens before any cut */
    bool answer_left; /* it was not cut, or some of the answer remains */
} Fit;

/* Sets `ids` to a scorer's text, whose score is read at the last of them. One that is over `limit`
 * loses its tail, and is closed as a whole one is. */
MUST_USE Status encode_scored(Encoder *encoder, Str prompt, Str answer, int limit, TokenList *ids,
                              Fit *fit);
/* The same for `ids`, which hold a prompt and an answer with no terminator. Not for SCORED_WHOLE,
 * which is defined on text. */
MUST_USE Status encode_close_scored(Encoder *encoder, int answer_start, int limit, TokenList *ids,
                                    Fit *fit);

/* `text` is what encode_text() has just given, or its start. Sets spoken[text.count] at the tokens
 * of the assistant's turns within the prompt. */
MUST_USE Status encode_mark_earlier_answers(Encoder *encoder, Tokens text, bool *spoken);
