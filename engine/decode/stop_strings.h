/* Strings that end an answer, as transformers' stop_strings do: the answer's last token is the one
 * that completes a string, which may begin in the prompt and may end within that token. */
#pragma once

#include "base/text.h"
#include "base/tokens.h"

/* It borrows all that it points to. Zeroed, it has no strings. */
typedef struct {
    char *const *items;
    int count;
    /* Appends the bytes that a token stands for, which need not be whole characters. */
    Status (*spell)(void *tokenizer, int32_t id, Text *bytes);
    void *tokenizer;
} StopStrings;

/* Whether the text's last token completes one of them. */
MUST_USE Status stop_strings_match(const StopStrings *stops, Tokens text, Text *scratch,
                                   bool *matches);
