#include "data/examples/examples.h"

/* A row on its way to being an example. */
typedef struct {
    TokenList texts[2];
    Sequence sequences[2]; /* without their ids */
    int count;
    enum { KEPT, CUT, TOO_LONG, EQUAL } fate;
} Draft;

unsigned example_fields(ExampleKind kind) {
    if (kind == EXAMPLE_PROMPT)
        return FIELD_PROMPT;
    bool pair = kind == EXAMPLE_PAIR_ENDS || kind == EXAMPLE_PAIR_TOKENS;
    return FIELD_PROMPT | FIELD_CHOSEN | (pair ? FIELD_REJECTED : 0);
}

static Status draft_prompt(Draft *draft, const Row *row, Encoder *encoder, int limit) {
    TRY(encode_prompt(encoder, row->prompt, &draft->texts[0]));
    int length = (int)draft->texts[0].count;
    draft->sequences[0] = (Sequence){.length = length, .first_output = length};
    draft->fate = length > limit ? TOO_LONG : KEPT;
    return OK;
}

static Status draft_text(Draft *draft, const Row *row, ExampleKind kind, Encoder *encoder,
                         int limit) {
    TokenList *text = &draft->texts[0];
    int answer_start;
    TRY(encode_text(encoder, row->prompt, row->chosen, text, &answer_start));
    int first_learned = kind == EXAMPLE_TEXT ? 1 : answer_start;
    draft->fate = first_learned >= limit ? TOO_LONG : text->count > (size_t)limit ? CUT : KEPT;
    text->count = MIN(text->count, (size_t)limit);
    draft->sequences[0] =
        (Sequence){.length = (int)text->count - 1, .first_output = first_learned - 1};
    return OK;
}

static Status draft_pair(Draft *draft, const Row *row, ExampleKind kind, Encoder *encoder,
                         int limit) {
    Tokens sides[2] = {0};
    bool cut = false, answer_left = true;
    draft->count = row->rejected.bytes ? 2 : 1;
    for (int side = 0; side < draft->count; side++) {
        TokenList *text = &draft->texts[side];
        int answer_start;
        TRY(encode_text(encoder, row->prompt, side == 0 ? row->chosen : row->rejected, text,
                        &answer_start));
        if (text->count > (size_t)limit) {
            text->count = limit;
            text->ids[limit - 1] = encoder->terminator;
            cut = true;
            answer_left &= answer_start < limit - 1;
        }
        sides[side] = (Tokens){text->ids, (int)text->count};
    }
    int shared = tokens_common_prefix(sides[0], sides[1]);
    for (int side = 0; side < draft->count; side++) {
        int last = sides[side].count - 1;
        draft->sequences[side] =
            (Sequence){.length = last + 1,
                       .first_output = kind == EXAMPLE_PAIR_TOKENS ? MIN(shared, last) : last,
                       .joins_previous = side == 1};
    }
    draft->fate = cut ? CUT : KEPT;
    if (kind != EXAMPLE_SCORED && !answer_left)
        draft->fate = TOO_LONG;
    else if (kind != EXAMPLE_SCORED && shared == MAX(sides[0].count, sides[1].count))
        draft->fate = EQUAL;
    return OK;
}

static Status add_row(Examples *examples, Draft *draft, const Row *row, ExampleKind kind,
                      Encoder *encoder, int limit) {
    draft->count = 1;
    draft->texts[0].count = draft->texts[1].count = 0;
    if (kind == EXAMPLE_PROMPT)
        TRY(draft_prompt(draft, row, encoder, limit));
    else if (kind == EXAMPLE_ANSWER || kind == EXAMPLE_TEXT)
        TRY(draft_text(draft, row, kind, encoder, limit));
    else
        TRY(draft_pair(draft, row, kind, encoder, limit));

    examples->cut += draft->fate == CUT;
    examples->too_long += draft->fate == TOO_LONG;
    examples->equal += draft->fate == EQUAL;
    if (!examples->first_over_limit && (draft->fate == CUT || draft->fate == TOO_LONG))
        examples->first_over_limit = row;
    if (draft->fate == TOO_LONG || draft->fate == EQUAL)
        return OK;

    examples->items[examples->count++] = (Example){row, examples->sequence_count, draft->count};
    for (int i = 0; i < draft->count; i++) {
        draft->sequences[i].key = examples->ids.count; /* its offset, until the ids stop moving */
        examples->sequences[examples->sequence_count++] = draft->sequences[i];
        TRY(token_list_append(&examples->ids,
                              (Tokens){draft->texts[i].ids, (int)draft->texts[i].count}));
    }
    int tokens = (int)sequences_tokens((Sequences){draft->sequences, draft->count});
    examples->longest = MAX(examples->longest, tokens);
    examples->shortest = examples->count == 1 ? tokens : MIN(examples->shortest, tokens);
    return OK;
}

Status examples_make(Examples *examples, const Rows *rows, ExampleKind kind, Encoder *encoder,
                     int limit) {
    *examples = (Examples){0};
    TRY(ALLOC(examples->items, rows->count));
    TRY(ALLOC(examples->sequences, 2 * rows->count));
    Draft draft = {0};
    Status status = OK;
    for (size_t i = 0; i < rows->count && status == OK; i++) {
        const Row *row = &rows->rows[i];
        status = add_row(examples, &draft, row, kind, encoder, limit);
        status = AT(status, "%s:%zu", row->file, row->line);
    }
    for (int i = 0; i < examples->sequence_count && status == OK; i++) {
        Sequence *sequence = &examples->sequences[i];
        sequence->ids = examples->ids.ids + sequence->key;
        sequence->key = i;
    }
    token_list_free(&draft.texts[0]);
    token_list_free(&draft.texts[1]);
    return status;
}

void examples_free(Examples *examples) {
    free(examples->items);
    free(examples->sequences);
    token_list_free(&examples->ids);
    *examples = (Examples){0};
}

Sequences examples_first(const Examples *examples, int count) {
    int end = count < examples->count ? examples->items[count].first : examples->sequence_count;
    return (Sequences){examples->sequences, end};
}
