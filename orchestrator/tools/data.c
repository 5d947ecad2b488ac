/* `quartet data`: the rows as the trainers understand them, and what a model makes of them. */
#include "base/json.h"
#include "base/log.h"
#include "data/examples/tokenize_row.h"
#include "engine/device/cpu/cpu.h"
#include "orchestrator/commands.h"
#include "orchestrator/infer/episodes.h"
#include "orchestrator/setup/dataset.h"
#include "orchestrator/setup/lengths.h"

enum { PROMPT, CHOSEN, REJECTED, FIELDS };
static const char *const field_names[FIELDS] = {"prompt", "chosen", "rejected"};

typedef struct {
    const Settings *settings;
    DataSources sources;
    ModelFolder model;
    TokenizedRow tokenized;
    Text buffer, line, words;
    TokenList lengths[FIELDS]; /* of each row's prompt and whole texts */
} DataPreview;

static void write_answer(Text *line, const char *name, Str answer, Text *words) {
    text_printf(line, ", \"%s\": %s", name, answer.bytes ? "" : "null");
    if (!answer.bytes)
        return;
    text_clear(words);
    answer_write_text(words, answer);
    json_write_string(line, text_str(words));
    line->failed |= words->failed;
}

static void write_texts(Text *line, const Row *row, Text *words) {
    Str texts[FIELDS] = {row->prompt, row->chosen, row->rejected};
    Str variables = conversation_variables(row->prompt);
    text_add(line, "{\"prompt\": ");
    json_write_prompt(line, row->prompt);
    for (int field = CHOSEN; field < FIELDS; field++)
        write_answer(line, field_names[field], texts[field], words);
    for (int field = PROMPT; field < FIELDS; field++) {
        if (is_conversation(texts[field])) {
            text_printf(line, ", \"%s_messages\": ", field_names[field]);
            conversation_write_messages(line, texts[field]);
        }
    }
    if (variables.bytes) {
        text_add(line, ", \"template_variables\": ");
        text_append(line, variables);
    }
}

/* Runs of token indices, each as [first, one past the last]. */
static void write_learned(Text *line, Sequence sequence) {
    const char *opening = "";
    text_add(line, "\"learned\": [");
    for (int at = sequence.first_output; at < sequence.length; at++) {
        int first = at;
        while (at < sequence.length && !(sequence.skipped && sequence.skipped[at]))
            at++;
        if (at > first) {
            text_printf(line, "%s[%d, %d]", opening, first + 1, at + 1);
            opening = ", ";
        }
    }
    text_add(line, "]");
}

/* What sft trains on, for a row where that is not just the template's text. */
static void write_sequences(Text *line, const TokenizedRow *tokenized, const Rendering *rendering) {
    for (int i = 0; i < tokenized->count; i++) {
        Sequence sequence = tokenized->sequences[i];
        text_add(line, i ? ", {\"text\": " : ", \"sequences\": [{\"text\": ");
        json_write_string(line, rendering_passage(rendering, i));
        text_add(line, ", \"ids\": ");
        json_write_ids(line, (Tokens){sequence.ids, sequence.length + 1});
        text_add(line, ", ");
        write_learned(line, sequence);
        text_add(line, i + 1 < tokenized->count ? "}" : "}]");
    }
}

/* The sequence of the template's own text. If the last answer is learned after another prompt than
 * that text has, this shows where it stands in it. */
static Status own_sequence(DataPreview *job, const Row *side, Sequence *sequence) {
    TokenizedRow *tokenized = &job->tokenized;
    bool rewritten = job->model.encoder.rendering.rewritten || tokenized->count == 0;
    if (rewritten)
        TRY(tokenize_row(tokenized, side, EXAMPLE_TEXT, &job->model.encoder, INT32_MAX));
    *sequence = tokenized->count > 0 ? tokenized->sequences[tokenized->count - 1]
                                     : (Sequence){.length = -1};
    if (rewritten)
        sequence->first_output = tokenized->learned.ids[0] - 1;
    return OK;
}

static Status write_scored_ids(DataPreview *job, const Row *side) {
    TRY(tokenize_row(&job->tokenized, side, EXAMPLE_SCORED, &job->model.encoder, INT32_MAX));
    text_add(&job->line, ", \"scored_ids\": ");
    json_write_ids(&job->line, (Tokens){job->tokenized.ids.ids, (int)job->tokenized.ids.count});
    return OK;
}

static Status write_tokens(DataPreview *job, const Row *row, int field) {
    Row side = {row->prompt, field == REJECTED ? row->rejected : row->chosen, .place = row->place,
                .prompt_apart = row->prompt_apart};
    const Rendering *rendering = &job->model.encoder.rendering;
    const char *name = field_names[field];
    bool shown = job->settings->show_tokens;
    Text *line = &job->line;
    if (field != PROMPT && !side.chosen.bytes)
        return OK;
    TRY(tokenize_row(&job->tokenized, &side, field == PROMPT ? EXAMPLE_PROMPT : EXAMPLE_ANSWER,
                     &job->model.encoder, INT32_MAX));
    if (shown && field == CHOSEN && (rendering->rewritten || rendering->passage_count > 1))
        write_sequences(line, &job->tokenized, rendering);
    Sequence sequence;
    TRY(own_sequence(job, &side, &sequence));
    Tokens ids = {sequence.ids, sequence.length + (field != PROMPT)};
    text_printf(line, ", \"%s_tokens\": %d", name, ids.count);
    if (shown) {
        text_printf(line, ", \"%s_text\": ", name);
        json_write_string(line, text_str(&rendering->text));
        text_printf(line, ", \"%s_ids\": ", name);
        json_write_ids(line, ids);
    }
    if (shown && field == CHOSEN) {
        text_add(line, ", ");
        write_learned(line, sequence);
        TRY(write_scored_ids(job, &side));
    }
    return token_list_push(&job->lengths[field], ids.count);
}

static Status print_rows(DataPreview *job) {
    const Rows *rows = &job->sources.train;
    for (size_t i = 0; i < rows->count; i++) {
        Row row;
        TRY(rows_get(rows, i, &job->buffer, &row));
        write_texts(&job->line, &row, &job->words);
        for (int field = PROMPT; field < FIELDS && job->model.name; field++)
            TRY(write_tokens(job, &row, field));
        text_add(&job->line, "}");
        TRY(print_line(&job->line));
    }
    return OK;
}

static int compare_lengths(const void *left, const void *right) {
    return *(const int32_t *)left - *(const int32_t *)right;
}

static void note_lengths(const char *what, TokenList *lengths) {
    if (lengths->count == 0)
        return;
    qsort(lengths->ids, lengths->count, sizeof *lengths->ids, compare_lengths);
    log_note("tokens of %s: least %d, median %d, 90th percentile %d, most %d", what,
             lengths->ids[0], lengths->ids[lengths->count / 2],
             lengths->ids[lengths->count * 9 / 10], lengths->ids[lengths->count - 1]);
}

/* Over the rows that have what the command needs. */
static Status note_limit(DataPreview *job, const char *command, ExampleKind kind, const char *flag,
                         int limit) {
    Rows rows = {.store = &job->sources.store};
    Examples examples = {0};
    Status status;
    TRY_GOTO(rows_select(&job->sources.train, example_fields(kind).required, &rows));
    TRY_GOTO(examples_make(&examples, &rows, kind, &job->model.encoder, limit));
    if (rows.count > 0)
        log_note("%s with %s %d would use %d of %zu rows: %d cut, %d dropped as too long, %d "
                 "dropped as equal",
                 command, flag, limit, examples.count, rows.count, examples.cut, examples.too_long,
                 examples.equal);
done:
    examples_free(&examples);
    rows_free(&rows);
    return status;
}

static Status preview_with_model(DataPreview *job) {
    const Settings *settings = job->settings;
    ModelFolder *model = &job->model;
    LengthLimits allowed;
    int limit;
    TRY(model_folder_open(&job->model, settings->model.name_or_path, &settings->load, true));
    if (!model->encoder.tokenizer)
        return FAIL(ERR_INPUT, "the tokenizer of %s is needed to count tokens", model->name);
    TRY(model_folder_use_template(&job->model, settings->model.chat_template, CHAT_TEMPLATE_FLAG));
    TRY(model_folder_length(model, "--max_seq_len", settings->lengths.max_seq_len, INT32_MAX,
                            &limit));
    TRY(lengths_allow(&settings->lengths, (ContextModels){model, .shortest = model}, &allowed));
    model->encoder.joint = settings->data.joint_tokenization;
    model_folder_train_scorer(model, false);
    TRY(dataset_skip_refused(&job->sources, EXAMPLE_ANSWER, &model->encoder));
    TRY(dataset_show_first_row(&job->sources.train, &job->model.encoder));
    TRY(print_rows(job));

    note_lengths("the prompt", &job->lengths[PROMPT]);
    note_lengths("prompt and chosen", &job->lengths[CHOSEN]);
    note_lengths("prompt and rejected", &job->lengths[REJECTED]);
    cpu_use_threads(MAX(0, settings->run.hardware.threads));
    TRY(note_limit(job, "sft", EXAMPLE_ANSWER, "--max_seq_len", limit));
    TRY(note_limit(job, "reward", EXAMPLE_PAIR_ENDS, "--max_seq_len", limit));
    return note_limit(job, "ppo", EXAMPLE_PROMPT, "--max_prompt_seq_len", allowed.prompt);
}

Status data_run(const Settings *settings) {
    DataPreview job = {.settings = settings};
    Status status;
    if (!settings->model.name_or_path &&
        (settings->show_tokens || settings->model.chat_template || settings->load.chat.kwargs ||
         settings->load.chat.system_prompt || settings->lengths.max_seq_len != AUTO ||
         settings->lengths.max_prompt_seq_len != AUTO))
        return FAIL(ERR_USAGE, "tokens, templates and limits need --model_name_or_path");
    TRY_GOTO(
        data_sources_read_all(&job.sources, &settings->data,
                              (Fields){.required = FIELD_PROMPT,
                                       .wanted = FIELD_PROMPT | FIELD_CHOSEN | FIELD_REJECTED}));
    status = settings->model.name_or_path ? preview_with_model(&job) : print_rows(&job);
done:
    for (int field = PROMPT; field < FIELDS; field++)
        token_list_free(&job.lengths[field]);
    text_free(&job.buffer);
    text_free(&job.line);
    text_free(&job.words);
    tokenized_row_free(&job.tokenized);
    model_folder_close(&job.model);
    data_sources_free(&job.sources);
    return status;
}
