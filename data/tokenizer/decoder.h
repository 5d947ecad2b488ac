/* Joins the spellings of tokens into text: the "decoder" of tokenizer.json. */
#pragma once

#include "base/json.h"

/* What becomes of the space that encoding put in front of the text. */
typedef enum {
    KEEP_LEADING_SPACE,
    DROP_ONE_LEADING_SPACE,
    DROP_MARKS_OF_FIRST_TOKEN,
} LeadingSpace;

typedef struct {
    bool spaces_between_tokens; /* all that happens when the file names no decoder */
    bool byte_level;            /* spellings are in GPT-2's alphabet */
    bool byte_fallback;         /* <0x0A> is a byte */
    char space_mark[5];         /* the character that stands for a space, if any */
    LeadingSpace leading_space;
} Decoder;

/* `spec` may be NULL. */
MUST_USE Status decoder_read(Decoder *decoder, const cJSON *spec);
Decoder decoder_for_sentencepiece(bool drop_leading_space);

/* One text under way. It starts zeroed but for `decoder` and `continuation`. */
typedef struct {
    const Decoder *decoder;
    bool continuation; /* other tokens came before, so no space is a leading one */
    bool started;
    Text bytes;
    Text fallback; /* the current run of <0x..> tokens */
} Decoding;

void decoding_add(Decoding *decoding, Str spelling);

/* Appends the result to `text` as valid UTF-8. */
MUST_USE Status decoding_finish(Decoding *decoding, Text *text);
/* Or as it is, with any broken sequences. */
MUST_USE Status decoding_finish_raw(const Decoding *decoding, Text *bytes);
void decoding_free(Decoding *decoding);
