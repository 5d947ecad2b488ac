#include "orchestrator/setup/dataset.h"

#include "base/json.h"
#include "base/log.h"
#include "data/examples/tokenize_row.h"

enum { SHOWN_END_BYTES = 400, ASSUMED_TEXT = 512, ASSUMED_PROMPT = 256 };

static const char *character_start(const char *at) {
    while ((*at & 0xC0) == 0x80)
        at--;
    return at;
}

/* As a JSON string; of a long text, both ends. */
static void write_abridged(Text *json, Str text) {
    if (text.length > 3 * SHOWN_END_BYTES) {
        json_write_string(json, str_before(text, character_start(text.bytes + SHOWN_END_BYTES)));
        text_add(json, " ... ");
        text = str_onward(text, character_start(text.bytes + text.length - SHOWN_END_BYTES));
    }
    json_write_string(json, text);
}

Status dataset_show_first_row(const Rows *rows, Encoder *encoder) {
    const Chat *chat = &encoder->chat;
    Rendering *rendering = &encoder->rendering;
    Text buffer = {0}, shown = {0}, quoted = {0};
    Row row;
    Status status;
    unsigned notices = rendering->notices; /* they are for the texts that are used */
    TRY_GOTO(rows_get(rows, 0, &buffer, &row));
    status = chat_render(chat, row.prompt, row.chosen, LEARN_WHOLE, rendering);
    TRY_GOTO(AT(status, "%s:%zu", row.place.file, row.place.line));
    Str text = row.chosen.bytes ? rendering_passage(rendering, 0) : text_str(&rendering->text);
    Str end = text_str(&chat->standard.ends[0].text);
    text_append(&shown, text);
    if (row.chosen.bytes && !rendering->framed && !str_ends_with(text, end))
        text_append(&shown, end);
    TRY_GOTO(text_status(&shown));
    write_abridged(&quoted, text_str(&shown));
    TRY_GOTO(text_status(&quoted));
    log_detail("chat template: %s; the model reads %s:%zu as %s", chat_name(chat), row.place.file,
               row.place.line, quoted.bytes);
done:
    rendering->notices = notices;
    text_free(&buffer);
    text_free(&shown);
    text_free(&quoted);
    return status;
}

static Status skip_refused(Rows *rows, ExampleKind kind, const Chat *chat) {
    Rendering rendering = {0};
    Text buffer = {0}, first = {0};
    size_t given = rows->count, kept = 0;
    Status status = OK;
    for (size_t i = 0; i < given; i++) {
        Row row;
        TRY_GOTO(rows_get(rows, i, &buffer, &row));
        Status verdict = row_check_template(&row, kind, chat, &rendering);
        TRY_GOTO(verdict == ERR_INPUT ? OK : verdict);
        if (verdict == OK)
            rows->items[kept++] = rows->items[i];
        else if (kept == i)
            text_add(&first, status_message());
    }
    rows->count = kept;
    TRY_GOTO(text_status(&first));
    if (kept == 0 && given > 0)
        status = FAIL(ERR_INPUT, "the chat template refuses all %zu rows; the first is %s", given,
                      first.bytes);
    else if (kept < given)
        log_warning("skipped %zu rows that the chat template refuses; the first is %s",
                    given - kept, first.bytes);
done:
    rendering_free(&rendering);
    text_free(&buffer);
    text_free(&first);
    return status;
}

Status dataset_skip_refused(DataSources *sources, ExampleKind kind, const Encoder *encoder) {
    if (!sources->skip_bad_rows || !encoder->tokenizer)
        return OK;
    TRY(skip_refused(&sources->train, kind, &encoder->chat));
    return skip_refused(&sources->eval, kind, &encoder->chat);
}

static void report(const char *part, const Examples *examples, TokenLimit limit) {
    RowPlace first = examples->first_over_limit;
    if (log_is_verbose() || examples->cut + examples->too_long + examples->equal > 0)
        log_note("%s rows: %d of %zu used (%d cut to %d tokens); skipped: %d with too long a "
                 "prompt, %d with equal answers; %zu tokens in all",
                 part, examples->count, examples->rows->count, examples->cut, limit.tokens,
                 examples->too_long, examples->equal, examples->ids.count);
    else
        log_note("%s rows: %d, with %zu tokens in all", part, examples->count, examples->ids.count);
    if (examples->split > 0)
        log_note(
            "the chat template rewrites earlier turns, so %d %s rows become several sequences; "
            "--no_split_turns keeps each as one",
            examples->split, part);
    if (first.file && !limit.given)
        log_warning("%d %s rows do not fit the model's context, the first at %s:%zu: %d lose the "
                    "end of their answer, and %d are skipped",
                    examples->cut + examples->too_long, part, first.file, first.line, examples->cut,
                    examples->too_long);
}

Status dataset_encode(Dataset *data, ExampleKind kind, Encoder *encoder, TokenLimit limit,
                      int64_t step_rows) {
    const DataSources *rows = &data->rows;
    Chat *chat = &encoder->chat;
    if (!encoder->tokenizer || rows->train.count == 0) {
        if (!limit.given)
            limit.tokens =
                MIN(limit.tokens, kind == EXAMPLE_PROMPT ? ASSUMED_PROMPT : ASSUMED_TEXT);
        int tokens =
            example_fields(kind).required & FIELD_REJECTED ? 2 * limit.tokens : limit.tokens;
        data->train = (Examples){.count = (int)MIN(step_rows, INT32_MAX),
                                 .longest = tokens,
                                 .most_sequences = 2,
                                 .most_tokens = tokens};
        log_note("the plan assumes rows of %s %d", limit.flag, limit.tokens);
        return OK;
    }

    TRY(dataset_skip_refused(&data->rows, kind, encoder));
    TRY(examples_make(&data->train, &rows->train, kind, encoder, limit.tokens));
    if (!chat->present && !chat->declined && data->train.conversations == rows->train.count)
        TRY(chat_adopt_plain(chat, encoder->tokenizer));
    TRY(examples_make(&data->eval, &rows->eval, kind, encoder, limit.tokens));
    TRY(dataset_show_first_row(&rows->train, encoder));
    report("training", &data->train, limit);
    if (rows->eval.count > 0)
        report("evaluation", &data->eval, limit);
    if (encoder->glued > (data->train.sequence_count + data->eval.sequence_count) / 2)
        log_warning("in %d texts the answer runs into the prompt with no space between; start the "
                    "answers with one, or pass " CHAT_TEMPLATE_FLAG " " PLAIN_CHAT,
                    encoder->glued);
    if (rows->eval.count > 0 && data->eval.count == 0)
        log_warning("no evaluation row is left, so there will be no evaluation");
    if (data->train.count > 0)
        return OK;
    if (data->train.too_long == 0)
        return FAIL(ERR_INPUT,
                    "no row is left to train on: \"chosen\" and \"rejected\" do not "
                    "differ within %s %d",
                    limit.flag, limit.tokens);
    if (!limit.given)
        return FAIL(ERR_INPUT, "no row is left to train on: the prompts fill the context; shorten "
                               "them, or use a model with a longer one");
    return FAIL(ERR_INPUT, "no row is left to train on; raise %s, which is %d", limit.flag,
                limit.tokens);
}

RowShape dataset_usual_row(const Dataset *data, int together) {
    enum { SAMPLES = 256, MOST_TOGETHER = 8 };
    const Examples *train = &data->train;
    double tokens = 0, outputs = 0, lengths = 0, squares = 0, rows = 0;
    if (!train->items)
        return (RowShape){train->longest, train->longest, train->longest};
    together = MIN(MIN(together, MOST_TOGETHER), train->count);
    for (int64_t i = 0; i + together <= train->count;
         i += MAX(together, train->count / SAMPLES), rows += together) {
        Example first = train->items[i], last = train->items[i + together - 1];
        Sequences own = {train->sequences + first.first, last.first + last.count - first.first};
        BatchSize size = batch_measure(own, (Packing){.share_prefixes = true});
        tokens += size.tokens;
        outputs += size.picks;
        for (const Sequence *s = own.items; s < own.items + own.count; s++) {
            lengths += s->length;
            squares += (double)s->length * s->length;
        }
    }
    return (RowShape){tokens / rows, MAX(1, outputs / rows), squares / lengths};
}

void dataset_free(Dataset *data) {
    examples_free(&data->train);
    examples_free(&data->eval);
    data_sources_free(&data->rows);
}
