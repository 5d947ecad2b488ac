/* The one way in which every stage turns a prompt and an answer into tokens. */
#pragma once

#include "data/tokenizer/tokenizer.h"

typedef struct {
    Tokenizer *tokenizer;
    int32_t terminator;
    int vocabulary; /* the model's rows; a token beyond them is refused */

    int straddled; /* texts so far in which one token spans the prompt's end and the answer's start
                    */
    Text joined;   /* scratch, zero at first */
    TokenList prompt;
} Encoder;

/* Frees the scratch and the tokenizer. */
void encoder_free(Encoder *encoder);

/* Whether each can read the other's ids. Without a tokenizer, as in a dry run, that is assumed. */
bool encoders_agree(const Encoder *a, const Encoder *b);

/* Appends the prompt's tokens, with the tokenizer's BOS if it has one. A model needs one token to
 * predict from, so a prompt of no tokens becomes the terminator. */
MUST_USE Status encode_prompt(Encoder *encoder, Str prompt, TokenList *ids);

/* Appends prompt and answer, tokenized as one text, and the terminator unless the answer ends with
 * it. The answer starts, counted from the text's start, at the first token that the prompt alone
 * lacks; but never at 0. */
MUST_USE Status encode_text(Encoder *encoder, Str prompt, Str answer, TokenList *ids,
                            int *answer_start);
