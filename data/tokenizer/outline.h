/* What a tokenizer does, spelled out for a program that is to do the same. */
#pragma once

#include "data/tokenizer/added.h"
#include "data/tokenizer/bpe.h"
#include "data/tokenizer/tokenizer.h"

/* It borrows from the tokenizer. */
typedef struct {
    /* The steps of each stage, such as "NFC;" and "Isolated(PATTERN);bytes;". */
    const char *normalizer, *splitter;
    Bpe *bpe; /* NULL if the SentencePiece library encodes */
    const AddedToken *added;
    size_t added_count;
    int32_t unknown;      /* or NO_TOKEN */
    bool has_odd_prefix;  /* other tokens than one BOS come before a text */
    bool special_is_text; /* "split_special_tokens" */
} TokenizerOutline;

TokenizerOutline tokenizer_outline(const Tokenizer *tokenizer);
