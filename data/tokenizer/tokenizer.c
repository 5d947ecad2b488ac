/* Encoding, decoding and questions about a loaded tokenizer. */
#include "data/tokenizer/tokenizer.h"
#include "data/tokenizer/internal.h"

typedef struct {
    Tokenizer *tokenizer;
    TokenList *ids;
} Encoding;

static Status encode_word(void *context, Piece word) {
    Encoding *encoding = context;
    return bpe_encode(encoding->tokenizer->bpe, word.text, encoding->ids);
}

static PrefixRule prefix_rule(bool legacy, Place place) {
    if (legacy)
        return place == INSIDE_TEXT ? PREFIX_UNLESS_SPACE : PREFIX_ALWAYS;
    return place == AT_TEXT_START ? PREFIX_UNLESS_SPACE : PREFIX_NEVER;
}

/* `piece` holds no added token. */
static Status encode_plain(void *context, Piece piece) {
    Encoding *encoding = context;
    Tokenizer *tokenizer = encoding->tokenizer;
    if (tokenizer->bpe)
        return splitter_split(&tokenizer->splitter, piece, (PieceSink){encode_word, context});
    const int32_t *ids;
    size_t count;
    TRY(piece_model_encode(tokenizer->pieces, piece.text,
                           prefix_rule(tokenizer->settings.legacy, piece.place), &ids, &count));
    return token_list_append(encoding->ids, (Tokens){ids, (int)count});
}

static Status normalize_and_encode(void *context, Piece piece) {
    Encoding *encoding = context;
    TRY(normalizer_apply(&encoding->tokenizer->normalizer, &piece));
    return finder_split(&encoding->tokenizer->normalized_tokens, piece, INSIDE_TEXT,
                        (PieceSink){encode_plain, context}, encoding->ids);
}

static Status append_list(TokenList *ids, const TokenList *more) {
    return token_list_append(ids, (Tokens){more->ids, (int)more->count});
}

Status tokenizer_encode(Tokenizer *tokenizer, Str text, AddedTokens added, TokenList *ids) {
    if (!utf8_is_valid(text)) /* every later stage relies on this to stay inside the text */
        return FAIL(ERR_INPUT, "the text to tokenize is not valid UTF-8");
    Encoding encoding = {tokenizer, ids};
    if (added != ADD_NOTHING)
        TRY(append_list(ids, &tokenizer->prefix));
    TRY(finder_split(&tokenizer->raw_tokens, (Piece){text, AT_TEXT_START}, AFTER_RAW_TOKEN,
                     (PieceSink){normalize_and_encode, &encoding}, ids));
    return added == ADD_ALL ? append_list(ids, &tokenizer->suffix) : OK;
}

size_t added_token_index(const Tokenizer *tokenizer, int32_t id) {
    size_t low = 0, high = tokenizer->added_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (tokenizer->added[middle].id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const AddedToken *added_token(const Tokenizer *tokenizer, int32_t id) {
    size_t at = added_token_index(tokenizer, id);
    bool found = at < tokenizer->added_count && tokenizer->added[at].id == id;
    return found ? &tokenizer->added[at] : NULL;
}

Status added_token_in_text(Tokenizer *tokenizer, AddedToken token, Str *spelling) {
    Piece piece = {vocabulary_spelling(&tokenizer->vocabulary, token.id), INSIDE_TEXT};
    if (token.normalized)
        TRY(normalizer_apply(&tokenizer->normalizer, &piece));
    *spelling = piece.text;
    return OK;
}

Status tokenizer_decode(Tokenizer *tokenizer, Tokens tokens, DecodeOptions options, Text *text) {
    Decoding decoding = {.decoder = &tokenizer->decoder, .continuation = options.continuation};
    Status status;
    for (int i = 0; i < tokens.count; i++) {
        Str spelling = vocabulary_spelling(&tokenizer->vocabulary, tokens.ids[i]);
        const AddedToken *added = added_token(tokenizer, tokens.ids[i]);
        if (added)
            TRY_GOTO(added_token_in_text(tokenizer, *added, &spelling));
        if (spelling.length > 0 && !(options.skip_special && added && added->special))
            decoding_add(&decoding, spelling);
    }
    status = options.raw ? decoding_finish_raw(&decoding, text) : decoding_finish(&decoding, text);
done:
    decoding_free(&decoding);
    return status;
}

int tokenizer_size(const Tokenizer *tokenizer) {
    return tokenizer->vocabulary.size;
}

int32_t tokenizer_bos(const Tokenizer *tokenizer) {
    return tokenizer->roles[ROLE_BOS];
}

int32_t tokenizer_pad(const Tokenizer *tokenizer) {
    return tokenizer->roles[ROLE_PAD];
}

int32_t tokenizer_eos(const Tokenizer *tokenizer) {
    return tokenizer->roles[ROLE_EOS];
}

int32_t tokenizer_added_id(const Tokenizer *tokenizer, Str spelling) {
    int32_t id = vocabulary_find(&tokenizer->vocabulary, spelling);
    return added_token(tokenizer, id) ? id : NO_TOKEN;
}

bool tokenizer_is_added(const Tokenizer *tokenizer, int32_t id) {
    return added_token(tokenizer, id) != NULL;
}

bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id) {
    const AddedToken *token = added_token(tokenizer, id);
    return token && token->special;
}

bool tokenizer_adds_bos(const Tokenizer *tokenizer) {
    return tokenizer->prefix.count == 1 && tokenizer->prefix.ids[0] == tokenizer->roles[ROLE_BOS];
}

Str tokenizer_spelling(const Tokenizer *tokenizer, int32_t id) {
    return vocabulary_spelling(&tokenizer->vocabulary, id);
}

bool tokenizer_same_vocabulary(const Tokenizer *a, const Tokenizer *b) {
    for (int32_t id = 0; id < MAX(a->vocabulary.size, b->vocabulary.size); id++)
        if (!str_equal(vocabulary_spelling(&a->vocabulary, id),
                       vocabulary_spelling(&b->vocabulary, id)))
            return false;
    return true;
}

/* How unlikely a spelling is in text, where a space is a space and not a mark. */
static int rarity(Str spelling) {
    bool marked =
        str_starts_with(spelling, str_from("Ġ")) || str_starts_with(spelling, str_from(SPACE_MARK));
    if (marked && spelling.length >= 6)
        return 3;
    if (str_equal(spelling, str_from("ĸ"))) /* the one letter of GPT-2's alphabet out of use */
        return 2;
    return spelling.length > 0;
}

int32_t tokenizer_spare_pad(const Tokenizer *tokenizer, int32_t terminator) {
    int32_t pad = tokenizer->roles[ROLE_PAD];
    if (pad != NO_TOKEN && pad != terminator)
        return pad;
    for (size_t i = 0; i < tokenizer->added_count; i++)
        if (tokenizer->added[i].special && tokenizer->added[i].id != terminator)
            return tokenizer->added[i].id;
    int highest = 0;
    pad = NO_TOKEN;
    for (int32_t id = tokenizer->vocabulary.size - 1; id >= 0; id--) {
        int candidate = rarity(vocabulary_spelling(&tokenizer->vocabulary, id));
        if (candidate > highest && id != terminator) {
            highest = candidate;
            pad = id;
        }
    }
    return pad;
}

static void free_tables(Tokenizer *tokenizer) {
    files_free(&tokenizer->files);
    settings_free(&tokenizer->settings);
    cJSON_Delete(tokenizer->spec);
    vocabulary_free(&tokenizer->vocabulary);
    free(tokenizer->added);
    finder_free(&tokenizer->raw_tokens);
    finder_free(&tokenizer->normalized_tokens);
    token_list_free(&tokenizer->prefix);
    token_list_free(&tokenizer->suffix);
}

void tokenizer_free(Tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    normalizer_free(&tokenizer->normalizer);
    splitter_free(&tokenizer->splitter);
    bpe_free(tokenizer->bpe);
    piece_model_free(tokenizer->pieces);
    if (!tokenizer->is_fork)
        free_tables(tokenizer);
    free(tokenizer);
}
