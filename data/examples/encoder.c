#include "data/examples/encoder.h"

#include <ctype.h>

Status encoder_fork(const Encoder *encoder, Encoder *fork) {
    *fork = (Encoder){.chat = encoder->chat,
                      .vocabulary = encoder->vocabulary,
                      .joint = encoder->joint,
                      .scored = encoder->scored,
                      .pad = encoder->pad,
                      .is_fork = true};
    return tokenizer_fork(encoder->tokenizer, &fork->tokenizer);
}

void encoder_free(Encoder *encoder) {
    if (!encoder->is_fork)
        chat_close(&encoder->chat);
    tokenizer_free(encoder->tokenizer);
    rendering_free(&encoder->rendering);
    text_free(&encoder->head);
    text_free(&encoder->piece);
    token_list_free(&encoder->head_ids);
    token_list_free(&encoder->window);
    token_list_free(&encoder->closing);
    *encoder = (Encoder){0};
}

void encoder_print_notices(Encoder *encoder) {
    left_out_print_notices(encoder->rendering.notices & ~encoder->noticed);
    encoder->noticed = encoder->rendering.notices;
}

bool encoders_agree(const Encoder *a, const Encoder *b) {
    return !a->tokenizer || !b->tokenizer || tokenizer_same_vocabulary(a->tokenizer, b->tokenizer);
}

static Tokens tokens_from(const TokenList *list, size_t start) {
    return (Tokens){list->ids + start, (int)(list->count - start)};
}

static Status check_rows(const Encoder *encoder, Tokens tokens) {
    for (int i = 0; i < tokens.count; i++)
        if (tokens.ids[i] >= encoder->vocabulary)
            return FAIL(ERR_INPUT,
                        "the tokenizer gives token %d, but the model has only %d; use the "
                        "tokenizer that the model was trained with",
                        tokens.ids[i], encoder->vocabulary);
    return OK;
}

/* Whether the tokenizer must put its BOS before a text of the rendering. */
static AddedTokens prefix_for(const Encoder *encoder, Str text) {
    Str bos = encoder->chat.bos;
    return encoder->rendering.framed || (bos.length > 0 && str_starts_with(text, bos)) ? ADD_NOTHING
                                                                                       : ADD_PREFIX;
}

static Status encode(const Encoder *encoder, Str text, AddedTokens added, TokenList *ids) {
    size_t start = ids->count;
    TRY(tokenizer_encode(encoder->tokenizer, text, added, ids));
    return check_rows(encoder, tokens_from(ids, start));
}

Status encode_prompt(Encoder *encoder, Str prompt, TokenList *ids) {
    size_t start = ids->count;
    TRY(chat_render(&encoder->chat, prompt, (Str){0}, LEARN_WHOLE, &encoder->rendering));
    Str text = text_str(&encoder->rendering.text);
    TRY(encode(encoder, text, prefix_for(encoder, text), ids));
    return ids->count == start ? token_list_push(ids, encoder->chat.terminator) : OK;
}

/* ---- From bytes to tokens ---- */

static Status encode_head(Encoder *encoder, Str head, AddedTokens added) {
    if (head.length > 0 && str_equal(head, text_str(&encoder->head)) &&
        encoder->head_added == added)
        return OK;
    text_clear(&encoder->head);
    encoder->head_ids.count = 0;
    encoder->head_added = added;
    TRY(encode(encoder, head, added, &encoder->head_ids));
    text_append(&encoder->head, head);
    return text_status(&encoder->head);
}

/* Sets encoder->window to the tokens of `text` where it follows `lead`. If a token spans the two,
 * the window is left empty. */
static Status encode_after(Encoder *encoder, Str lead, Str text) {
    TokenList *window = &encoder->window;
    window->count = 0;
    text_clear(&encoder->piece);
    text_append(&encoder->piece, lead);
    text_append(&encoder->piece, text);
    TRY(text_status(&encoder->piece));
    TRY(tokenizer_encode(encoder->tokenizer, lead, ADD_NOTHING, window));
    size_t count = window->count;
    TRY(tokenizer_encode(encoder->tokenizer, text_str(&encoder->piece), ADD_NOTHING, window));
    Tokens alone = {window->ids, (int)count}, both = tokens_from(window, count);
    bool parted = tokens_common_prefix(alone, both) == alone.count;
    window->count = parted ? (size_t)(both.count - alone.count) : 0;
    if (window->count > 0)
        memmove(window->ids, both.ids + count, window->count * sizeof *window->ids);
    return check_rows(encoder, tokens_from(window, 0));
}

/* The same for the middle of a text. Many tokenizers put a space before a text, so it is tokenized
 * after a character that it does not merge with. */
static Status encode_inside(Encoder *encoder, Str text) {
    static const char *const leads[] = {"0", "\n", "\x01"};
    encoder->window.count = 0;
    for (size_t i = 0; i < COUNT_OF(leads) && encoder->window.count == 0; i++)
        TRY(encode_after(encoder, str_from(leads[i]), text));
    return OK;
}

Status encode_continuation(Encoder *encoder, int32_t previous, Str text, TokenList *ids) {
    encoder->window.count = 0;
    if (tokenizer_is_added(encoder->tokenizer, previous))
        TRY(encode_after(encoder, tokenizer_spelling(encoder->tokenizer, previous), text));
    else
        TRY(encode_inside(encoder, text));
    return token_list_append(ids, tokens_from(&encoder->window, 0));
}

typedef struct {
    size_t byte;
    int token;
} Anchor;

/* Finds the tokens at rising bytes of a text. It tokenizes again from the latest place at which a
 * token is known to start, which keeps a long conversation from taking quadratic time. */
typedef struct {
    Str text;
    AddedTokens added;
    Tokens ids;
    Anchor anchor;
    bool at_added_token; /* which nothing before it can change */
    Anchor next;         /* where the search for those goes on */
} Locator;

static void pass_added_tokens(const Encoder *encoder, Locator *locator, size_t byte) {
    for (Anchor *next = &locator->next; next->token < locator->ids.count; next->token++) {
        int32_t id = locator->ids.ids[next->token];
        if (!tokenizer_is_added(encoder->tokenizer, id) ||
            (next->token == 0 && locator->added == ADD_PREFIX))
            continue;
        Str spelling = tokenizer_spelling(encoder->tokenizer, id);
        const char *at = str_search(str_after(locator->text, next->byte), spelling);
        size_t found = next->byte = at ? (size_t)(at - locator->text.bytes) : locator->text.length;
        if (found >= byte)
            return;
        next->byte = found + spelling.length;
        if (found >= locator->anchor.byte) {
            locator->anchor = (Anchor){found, next->token};
            locator->at_added_token = true;
        }
    }
}

/* The tokens that lie wholly before a byte; and whether one spans it. */
static Status locate(Encoder *encoder, Locator *locator, size_t byte, int *token, bool *spanned) {
    enum { MOST_CHANGED_TOKENS = 4 }; /* at the end of a text that is cut; more is a wrong anchor */
    TokenList *window = &encoder->window;
    pass_added_tokens(encoder, locator, byte);
    Anchor anchor = locator->anchor;
    int shared = 0, count = 0;
    if (anchor.byte > 0 && anchor.byte < byte) {
        Str between = str_slice(locator->text, anchor.byte, byte);
        window->count = 0;
        TRY(locator->at_added_token ? encode(encoder, between, ADD_NOTHING, window)
                                    : encode_inside(encoder, between));
        count = (int)window->count;
        shared = tokens_common_prefix(
            (Tokens){locator->ids.ids + anchor.token, locator->ids.count - anchor.token},
            tokens_from(window, 0));
    }
    if (shared == 0 || count - shared > MOST_CHANGED_TOKENS) {
        anchor.token = 0;
        TRY(encode_head(encoder, (Str){locator->text.bytes, byte}, locator->added));
        count = (int)encoder->head_ids.count;
        shared = tokens_common_prefix(locator->ids, tokens_from(&encoder->head_ids, 0));
    }
    *token = anchor.token + shared;
    *spanned = shared < count;
    if (!*spanned) {
        locator->anchor = (Anchor){byte, *token};
        locator->at_added_token = false;
    }
    return OK;
}

/* ---- Texts for a language model ---- */

static bool are_glued(Str text, size_t seam) {
    return seam > 0 && seam < text.length && isgraph((unsigned char)text.bytes[seam - 1]) &&
           isalnum((unsigned char)text.bytes[seam]);
}

/* Replaces the text at `start` by the tokens of its two sides, and moves *token to the second. */
static Status part_at_seam(Encoder *encoder, const Locator *whole, size_t seam, TokenList *ids,
                           size_t start, int *token) {
    TRY(encode_head(encoder, (Str){whole->text.bytes, seam}, whole->added));
    TRY(encode_inside(encoder, str_after(whole->text, seam)));
    if (encoder->window.count == 0)
        return OK;
    ids->count = start;
    *token = (int)encoder->head_ids.count;
    TRY(token_list_append(ids, tokens_from(&encoder->head_ids, 0)));
    return token_list_append(ids, tokens_from(&encoder->window, 0));
}

/* A model needs one token to predict from, so the terminator stands for a prompt of none. */
static Status lead_empty_prompt(Encoder *encoder, AddedTokens added, TokenList *ids) {
    if (added == ADD_NOTHING && !encoder->rendering.framed) /* it starts with the BOS */
        return OK;
    TRY(encode_head(encoder, str_from(""), added));
    return encoder->head_ids.count == 0 ? token_list_push(ids, encoder->chat.terminator) : OK;
}

static Status close_passage(const Encoder *encoder, TokenList *ids, size_t start,
                            TokenList *learned) {
    int32_t *last = &learned->ids[learned->count - 2];
    bool ended = (int)(ids->count - start) > last[0] &&
                 chat_stops_at(&encoder->chat, ids->ids[ids->count - 1]);
    if (encoder->rendering.marked)
        return OK;
    TRY(ended ? OK : token_list_push(ids, encoder->chat.terminator));
    last[1] = (int32_t)(ids->count - start);
    return OK;
}

Status encode_passage(Encoder *encoder, size_t passage, TokenList *ids, TokenList *learned) {
    const Rendering *rendering = &encoder->rendering;
    const ByteRange *spans = &rendering->spans[rendering->passages[passage].first_span];
    size_t count = rendering->passages[passage].span_count, start = ids->count;
    Str text = rendering_passage(rendering, passage);
    Locator locator = {text, .added = prefix_for(encoder, text)};
    TRY(spans[0].start == 0 ? lead_empty_prompt(encoder, locator.added, ids) : OK);
    int led = (int)(ids->count - start);
    TRY(encode(encoder, text, locator.added, ids));
    locator.ids = tokens_from(ids, start + led);
    learned->count = 0;
    for (size_t i = 0; i < count; i++) {
        int first, end = locator.ids.count;
        bool spanned, end_spanned = false;
        TRY(locate(encoder, &locator, spans[i].start, &first, &spanned));
        if (spans[i].end < text.length)
            TRY(locate(encoder, &locator, spans[i].end, &end, &end_spanned));
        if (spanned && i + 1 == count && !encoder->joint && !rendering->marked)
            TRY(part_at_seam(encoder, &locator, spans[i].start, ids, start + led, &first));
        TRY(token_list_push(learned, MAX(1, led + first)));
        TRY(token_list_push(learned, led + MIN(end + end_spanned, locator.ids.count)));
    }
    encoder->glued += !rendering->framed && !encoder->chat.present && are_glued(text, spans->start);
    return close_passage(encoder, ids, start, learned);
}

/* ---- Texts for a scorer ---- */

/* Cuts `ids` so that encoder->closing fits after them, and appends that. */
static Status close_scored(Encoder *encoder, int answer_start, int limit, TokenList *ids,
                           Fit *fit) {
    const TokenList *closing = &encoder->closing;
    size_t room = (size_t)limit - MIN((size_t)limit, closing->count);
    *fit = (Fit){ids->count + closing->count,
                 .answer_left = ids->count <= room || (size_t)answer_start < room};
    ids->count = MIN(ids->count, room);
    TRY(token_list_append(ids, tokens_from(closing, 0)));
    ids->count = MIN(ids->count, (size_t)limit);
    while (encoder->scored == SCORED_WHOLE && ids->count > 1 &&
           ids->ids[ids->count - 1] == encoder->pad)
        ids->count--;
    return OK;
}

/* `tail` is what the template puts after an end of turn. */
static Status close_with(Encoder *encoder, int32_t end, Str tail, const TokenList *ids) {
    encoder->closing.count = 0;
    if (encoder->scored != SCORED_BEFORE_TERMINATOR || ids->count == 0)
        TRY(token_list_push(&encoder->closing, end));
    if (encoder->scored != SCORED_WHOLE || tail.length == 0)
        return OK;
    TRY(encode_after(encoder, tokenizer_spelling(encoder->tokenizer, end), tail));
    return token_list_append(&encoder->closing, tokens_from(&encoder->window, 0));
}

Status encode_close_scored(Encoder *encoder, int32_t end, int answer_start, int limit,
                           TokenList *ids, Fit *fit) {
    TRY(close_with(encoder, end, text_str(&encoder->chat.standard.tail), ids));
    return close_scored(encoder, answer_start, limit, ids, fit);
}

/* The closing of the template's whole text is all that it has from the end of turn on. */
static Status encode_whole(Encoder *encoder, int limit, TokenList *ids, Fit *fit) {
    const Rendering *rendering = &encoder->rendering;
    Locator locator = {text_str(&rendering->text), .added = ADD_NOTHING};
    int answer_start = 0, end;
    bool spanned;
    TRY(encode(encoder, locator.text, ADD_NOTHING, ids));
    encoder->closing.count = 0;
    if (ids->count > (size_t)limit) {
        locator.ids = tokens_from(ids, 0);
        TRY(locate(encoder, &locator, rendering->spans->start, &answer_start, &spanned));
        TRY(locate(encoder, &locator, MIN(rendering->spans->end, locator.text.length), &end,
                   &spanned));
        end -= end > answer_start && chat_stops_at(&encoder->chat, ids->ids[end - 1]);
        TRY(token_list_append(&encoder->closing, tokens_from(ids, end)));
        ids->count = end;
    }
    return close_scored(encoder, answer_start, limit, ids, fit);
}

Status encode_scored(Encoder *encoder, Str prompt, Str answer, int limit, TokenList *ids,
                     Fit *fit) {
    const Chat *chat = &encoder->chat;
    const Rendering *rendering = &encoder->rendering;
    bool whole = encoder->scored == SCORED_WHOLE, spanned;
    Str tail = whole && prompt.length > 0 ? text_str(&chat->standard.tail) : str_from("");
    /* A row that is written in the template may have its ending already. */
    if (str_ends_with(str_without_end(answer, tail), text_str(&chat->standard.ends[0].text)))
        answer = str_without_end(answer, tail);
    ids->count = 0;
    TRY(chat_render(chat, prompt, answer, LEARN_WHOLE, &encoder->rendering));
    if (whole && rendering->framed && rendering->text.length > 0)
        return encode_whole(encoder, limit, ids, fit);

    Str text = rendering_passage(rendering, 0);
    Locator locator = {text, .added = prefix_for(encoder, text)};
    int answer_start;
    TRY(!whole && rendering->spans->start == 0 ? lead_empty_prompt(encoder, locator.added, ids)
                                               : OK);
    size_t led = ids->count;
    TRY(encode(encoder, text, locator.added, ids));
    locator.ids = tokens_from(ids, led);
    TRY(locate(encoder, &locator, rendering->spans->start, &answer_start, &spanned));
    answer_start = MAX(1, answer_start + (int)led);
    encoder->glued +=
        !rendering->framed && !chat->present && are_glued(text, rendering->spans->start);
    bool ended = (int)ids->count > answer_start && chat_stops_at(chat, ids->ids[ids->count - 1]);
    int32_t end = ended ? ids->ids[--ids->count] : chat->terminator;
    TRY(close_with(encoder, end, tail, ids));
    return close_scored(encoder, answer_start, limit, ids, fit);
}
