#include "data/tokenizer/outline.h"

#include "data/tokenizer/internal.h"

TokenizerOutline tokenizer_outline(const Tokenizer *tokenizer) {
    return (TokenizerOutline){
        text_str(&tokenizer->normalizer.outline).bytes,
        text_str(&tokenizer->splitter.outline).bytes,
        tokenizer->bpe,
        tokenizer->added,
        tokenizer->added_count,
        tokenizer->roles[ROLE_UNKNOWN],
        .has_odd_prefix = tokenizer->prefix.count > 0 && !tokenizer_adds_bos(tokenizer),
        .special_is_text = tokenizer->settings.split_special_tokens,
    };
}
