#include "data/examples/encoder.h"

void encoder_free(Encoder *encoder) {
    tokenizer_free(encoder->tokenizer);
    text_free(&encoder->joined);
    token_list_free(&encoder->prompt);
    *encoder = (Encoder){0};
}

bool encoders_agree(const Encoder *a, const Encoder *b) {
    return !a->tokenizer || !b->tokenizer || tokenizer_same_vocabulary(a->tokenizer, b->tokenizer);
}

static Status encode(const Encoder *encoder, Str text, TokenList *ids) {
    size_t start = ids->count;
    TRY(tokenizer_encode(encoder->tokenizer, text, ADD_PREFIX, ids));
    for (size_t i = start; i < ids->count; i++)
        if (ids->ids[i] >= encoder->vocabulary)
            return FAIL(ERR_INPUT,
                        "the tokenizer gives token %d, but the model has only %d; use the "
                        "tokenizer that the model was trained with",
                        ids->ids[i], encoder->vocabulary);
    return OK;
}

Status encode_prompt(Encoder *encoder, Str prompt, TokenList *ids) {
    size_t start = ids->count;
    TRY(encode(encoder, prompt, ids));
    return ids->count == start ? token_list_push(ids, encoder->terminator) : OK;
}

Status encode_text(Encoder *encoder, Str prompt, Str answer, TokenList *ids, int *answer_start) {
    size_t start = ids->count;
    encoder->prompt.count = 0;
    TRY(encode(encoder, prompt, &encoder->prompt));
    if (encoder->prompt.count == 0)
        TRY(token_list_push(ids, encoder->terminator));

    text_clear(&encoder->joined);
    text_append(&encoder->joined, prompt);
    text_append(&encoder->joined, answer);
    TRY(text_status(&encoder->joined));
    TRY(encode(encoder, text_str(&encoder->joined), ids));

    Tokens text = {ids->ids + start, (int)(ids->count - start)};
    int shared =
        tokens_common_prefix(text, (Tokens){encoder->prompt.ids, (int)encoder->prompt.count});
    *answer_start = MAX(1, shared);
    encoder->straddled += (size_t)shared < encoder->prompt.count;
    bool ended = text.count > *answer_start && text.ids[text.count - 1] == encoder->terminator;
    return ended ? OK : token_list_push(ids, encoder->terminator);
}
