#include "reward/requests.h"

#include <inttypes.h>

#include "data/chat/answer.h"

/* A key of a program's line, or a list of a server's body. A NULL key ends a table of them. */
typedef struct {
    const char *key;
    Status (*write)(Request request, const Episode *episode);
    bool needs_turns;
} Field;

Status row_parse(Str columns, cJSON **row) {
    return json_parse(columns.length ? columns : str_from("{}"), "row", 1, row);
}

static bool is_sent(Request request, const Field *field) {
    return !field->needs_turns || request.options->max_turns > 0;
}

static Status send_words(Request request) {
    json_write_string(request.json, text_str(request.words));
    TRY(text_status(request.words));
    text_clear(request.words);
    return OK;
}

static Status write_tokens(Request request, Tokens tokens, DecodeOptions options) {
    TRY(tokenizer_decode(request.policy->tokenizer, tokens, options, request.words));
    return send_words(request);
}

static Status write_prompt(Request request, const Episode *episode) {
    prompt_write_text(request.words, episode->prompt);
    return send_words(request);
}

static Status write_answer(Request request, const Episode *episode) {
    return write_tokens(request, episode_words(episode),
                        chat_answer_decoding(&request.policy->chat));
}

static Status write_query(Request request, const Episode *episode) {
    return write_tokens(request, (Tokens){episode->ids, episode_length(episode)},
                        (DecodeOptions){0});
}

static Status write_rendered_prompt(Request request, const Episode *episode) {
    return write_tokens(request, (Tokens){episode->ids, episode->prompt_length},
                        (DecodeOptions){0});
}

static Status write_label(Request request, const Episode *episode) {
    const char *column = request.options->label_column;
    cJSON *row;
    TRY(row_parse(episode->columns, &row));
    const cJSON *label = json_member(row, column ? column : "label");
    if (!label && !column)
        label = json_member(row, "answer");
    if (label)
        json_write_value(request.json, label);
    else
        text_add(request.json, "\"\"");
    cJSON_Delete(row);
    return OK;
}

static Status write_row(Request request, const Episode *episode) {
    text_append(request.json, episode->columns.length ? episode->columns : str_from("{}"));
    return OK;
}

static Status write_id(Request request, const Episode *episode) {
    text_printf(request.json, "\"%016" PRIx64 "\"", episode->key);
    return OK;
}

static Status write_turn(Request request, const Episode *episode) {
    text_printf(request.json, "%d", episode->earlier_turns + 1);
    return OK;
}

static Status write_last_turn(Request request, const Episode *episode) {
    bool last = !episode_may_go_on(episode, request.options->max_turns);
    text_add(request.json, last ? "true" : "false");
    return OK;
}

static Status write_history(Request request, const Episode *episode) {
    conversation_write_messages(request.json, text_str(&episode->history));
    return OK;
}

static const Field line_keys[] = {{"prompt", write_prompt, false},
                                  {"answer", write_answer, false},
                                  {"episode", write_id, true},
                                  {"turn", write_turn, true},
                                  {"last_turn", write_last_turn, true},
                                  {"history", write_history, true},
                                  {0}};

static const Field body_lists[] = {
    {"query", write_query, false},      {"prompts", write_rendered_prompt, false},
    {"labels", write_label, false},     {"rows", write_row, false},
    {"answers", write_answer, true},    {"episodes", write_id, true},
    {"turns", write_turn, true},        {"last_turns", write_last_turn, true},
    {"histories", write_history, true}, {0}};

/* Our keys win over the row's, which get a prefix. A prompt is not sent twice. */
static void write_column(Request request, const cJSON *column) {
    const Field *ours = line_keys;
    while (ours->key && (!is_sent(request, ours) || strcmp(ours->key, column->string) != 0))
        ours++;
    if (ours->write == write_prompt && cJSON_IsString(column))
        return;
    text_add(request.json, ", ");
    if (ours->key)
        text_printf(request.json, "\"row_%s\": ", ours->key);
    else
        json_write_key(request.json, column);
    json_write_value(request.json, column);
}

Status request_write_line(Request request, const Episode *episode) {
    cJSON *row;
    for (const Field *field = line_keys; field->key && is_sent(request, field); field++) {
        text_printf(request.json, "%s\"%s\": ", field == line_keys ? "{" : ", ", field->key);
        TRY(field->write(request, episode));
    }
    TRY(row_parse(episode->columns, &row));
    for (const cJSON *column = row->child; column; column = column->next)
        write_column(request, column);
    cJSON_Delete(row);
    text_add(request.json, "}\n");
    return text_status(request.json);
}

Status request_write_body(Request request, const Episode *episodes, int count) {
    for (const Field *list = body_lists; list->key && is_sent(request, list); list++) {
        const char *separator = "";
        text_printf(request.json, "%s\"%s\": [", list == body_lists ? "{" : "], ", list->key);
        for (const Episode *e = episodes; e < episodes + count; e++) {
            if (!e->open)
                continue;
            text_add(request.json, separator);
            TRY(list->write(request, e));
            separator = ", ";
        }
    }
    text_add(request.json, "]}");
    return text_status(request.json);
}
