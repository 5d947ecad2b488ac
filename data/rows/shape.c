#include "data/rows/shape.h"

#include <string.h>

#include "data/rows/glaive.h"
#include "data/rows/parser.h"
#include "data/rows/tools.h"

/* ---- The prompt's columns ---- */

static Status read_history(Cell history, Text *turns) {
    for (const cJSON *pair = history.value->child; pair; pair = pair->next) {
        if (cJSON_GetArraySize(pair) != 2)
            return FAIL_CELL(history, "must be a list of [question, answer] pairs");
        for (const cJSON *words = pair->child; words; words = words->next) {
            conversation_open_turn(turns, words == pair->child ? SPEAKER_USER : SPEAKER_ASSISTANT);
            TRY(cell_append_string(turns, (Cell){words, history.name, false}));
        }
    }
    return OK;
}

/* In a table, the pairs are a cell of JSON. Any other string there is not Alpaca's history. */
static Status read_spelled_history(RowParser *parser, Text *turns) {
    const char *spelled = parser->cells[COLUMN_HISTORY].value->valuestring;
    if (spelled[0] != '[' || spelled[1 + strspn(spelled + 1, " \t\r\n")] != '[')
        return OK;
    Cell history = use(parser, COLUMN_HISTORY);
    cJSON *pairs;
    Status status = json_parse(str_from(spelled), "its line", 1, &pairs);
    if (status == ERR_INPUT)
        return FAIL_CELL(history, "is not JSON; save the column with json.dumps()");
    TRY(status);
    history.value = pairs;
    status = read_history(history, turns);
    cJSON_Delete(pairs);
    return status;
}

static bool has_variables(const RowParser *parser) {
    return parser->texts->variables.length > 0;
}

/* Many data sets keep a structure under "context" that is no part of the request. */
static bool has_input(const RowParser *parser) {
    Cell input = parser->cells[COLUMN_INPUT];
    return is_filled(input.value) &&
           (input.asks || parser->map->paths[COLUMN_INPUT].bytes || cJSON_IsString(input.value));
}

/* A prompt that is one string stays plain text, unless the row shows that it is a user's turn. */
static Status read_prompt_string(RowParser *parser) {
    Cell *cells = parser->cells, cell = use(parser, COLUMN_PROMPT);
    Text *prompt = &parser->texts->prompt, *turns = &parser->texts->scratch[0];
    const cJSON *history = cells[COLUMN_HISTORY].value;
    bool alpaca = names_match(cell.name, str_from("instruction"));
    parser->shape->name = alpaca ? "Alpaca" : cell.asks ? "question and answer" : NULL;
    TRY(cell_append_string(prompt, cell));
    if (has_input(parser)) {
        text_add(prompt, prompt->length > 0 ? "\n\n" : "");
        TRY(cell_append_string_or_number(prompt, use(parser, COLUMN_INPUT)));
    }
    if (holds_messages(history))
        TRY(messages_read(use(parser, COLUMN_HISTORY), &parser->rules, turns));
    else if (is_filled(history) && cJSON_IsArray(history))
        TRY(read_history(use(parser, COLUMN_HISTORY), turns));
    else if (is_filled(history) && cJSON_IsString(history))
        TRY(read_spelled_history(parser, turns));
    if (turns->length == 0 && !is_filled(cells[COLUMN_SYSTEM].value) && !has_variables(parser) &&
        !holds_messages(cells[COLUMN_CHOSEN].value) &&
        (!cell.asks || is_transcript(text_str(prompt))))
        return OK;
    Text *own = &parser->texts->scratch[1];
    conversation_add_text(own, text_str(prompt));
    conversation_make_context(own, own->length);
    text_append(turns, text_str(own));
    set_text(prompt, text_str(turns));
    return OK;
}

/* The last turn that the assistant is to learn is the answer, unless the flag names a column for
 * it, or a pair of columns has both answers. */
static Status read_conversation(RowParser *parser) {
    Cell *cells = parser->cells, cell = use(parser, COLUMN_MESSAGES);
    Text *prompt = &parser->texts->prompt;
    TRY(messages_read(cell, &parser->rules, prompt));
    parser->shape->name =
        names_match(cell.name, str_from("conversations")) ? "ShareGPT" : "messages";

    bool answered = cells[COLUMN_CHOSEN].value &&
                    (cells[COLUMN_REJECTED].value || parser->map->paths[COLUMN_CHOSEN].bytes);
    bool seeks_answer = parser->fields.required & FIELD_CHOSEN && !cells[COLUMN_CHOSEN].value;
    Str earlier = text_str(prompt);
    Turn last = {0};
    while (conversation_pop(&earlier, &last) && !turn_is_learned(last) && seeks_answer)
        continue;
    if (!turn_is_learned(last) && seeks_answer)
        return FAIL_CELL(cell, "has no assistant turn to learn; add one, or remove the row");
    if (!answered && turn_is_learned(last))
        answer_set(parser, CHOSEN, last);
    if (last.speaker == SPEAKER_ASSISTANT && !last.started)
        prompt->length = earlier.length;
    else
        parser->context = prompt->length;
    return OK;
}

static Status read_prompt(RowParser *parser) {
    Cell *cells = parser->cells, *prompt = &cells[COLUMN_PROMPT];
    parser->has_prompt = cells[COLUMN_MESSAGES].value || prompt->value;
    if (holds_messages(cells[COLUMN_MESSAGES].value) ||
        (cells[COLUMN_MESSAGES].value && !prompt->value))
        return read_conversation(parser);
    if (!prompt->value)
        return OK;
    if (!holds_messages(prompt->value))
        return read_prompt_string(parser);
    parser->shape->name = cJSON_IsObject(prompt->value) ? "OpenAI preferences" : "message lists";
    TRY(messages_read(use(parser, COLUMN_PROMPT), &parser->rules, &parser->texts->prompt));
    parser->context = parser->texts->prompt.length;
    return OK;
}

/* ---- What goes before the prompt's turns ---- */

static Status read_variables(RowParser *parser) {
    Cell *cells = parser->cells;
    text_clear(&parser->texts->variables);
    return variables_write(&parser->texts->variables,
                           parser->rules.passes_tools ? cells[COLUMN_TOOLS] : (Cell){0},
                           cells[COLUMN_DOCUMENTS], cells[COLUMN_KEYWORDS]);
}

/* A transcript that was found within the answers has room for a system turn only as turns. */
static void split_transcript(RowParser *parser) {
    RowTexts *texts = parser->texts;
    text_clear(&texts->scratch[0]);
    conversation_add_text(&texts->scratch[0], text_str(&texts->prompt));
    set_text(&texts->prompt, text_str(&texts->scratch[0]));
    for (int side = CHOSEN; side < SIDES; side++) {
        set_text(&texts->scratch[0],
                 str_without_start(text_str(&texts->answers[side]), str_from(" ")));
        set_text(&texts->answers[side], text_str(&texts->scratch[0]));
    }
}

/* An answer goes on from an assistant's turn that the prompt's own column ends in. */
static void settle_context(RowParser *parser) {
    Text *prompt = &parser->texts->prompt;
    Str earlier = text_str(prompt);
    Turn last;
    conversation_make_context(prompt, parser->context);
    if (parser->context == prompt->length && parser->shape->columns[COLUMN_PROMPT].value &&
        conversation_pop(&earlier, &last) && last.speaker == SPEAKER_ASSISTANT &&
        !turn_calls_tools(last))
        conversation_leave_started(prompt);
}

/* Puts the variables first, and then the system column, unless the turns have a system turn. */
static Status complete_prompt(RowParser *parser) {
    Text *prompt = &parser->texts->prompt, *whole = &parser->texts->scratch[0];
    bool has_system = is_filled(parser->cells[COLUMN_SYSTEM].value);
    Str turns = text_str(prompt);
    if (turns.length > 0 && !is_conversation(turns)) {
        if (!(has_system || has_variables(parser)) || !is_transcript(turns))
            return OK;
        split_transcript(parser);
    } else if (turns.length == 0 && !parser->shape->columns[COLUMN_MESSAGES].value) {
        return OK;
    }
    settle_context(parser);
    turns = text_str(prompt);
    text_clear(whole);
    if (has_variables(parser))
        conversation_add_variables(whole, text_str(&parser->texts->variables));
    for (ColumnPart part = COLUMN_TOOLS; part <= COLUMN_KEYWORDS; part++)
        if (is_filled(parser->cells[part].value))
            use(parser, part);
    Turn first = {SPEAKER_USER, .words = turns};
    conversation_next(&(Str){turns.bytes, turns.length}, &first);
    if (has_system && first.speaker != SPEAKER_SYSTEM) {
        conversation_open_turn(whole, SPEAKER_SYSTEM);
        TRY(cell_append_string(whole, use(parser, COLUMN_SYSTEM)));
    }
    if (whole->length > 0) {
        text_append(whole, turns);
        set_text(prompt, text_str(whole));
    }
    return OK;
}

/* ---- Which column is what ---- */

/* "input" and "text" are the prompt where nothing else is; and only a request has an input. */
static void settle_prompt_column(RowParser *parser) {
    Cell *cells = parser->cells, *prompt = &cells[COLUMN_PROMPT];
    bool answered = cells[COLUMN_CHOSEN].name.bytes != NULL;
    if (!prompt->name.bytes && !cells[COLUMN_MESSAGES].name.bytes) {
        Cell *stand_in = &cells[cells[COLUMN_INPUT].name.bytes ? COLUMN_INPUT : COLUMN_TEXT];
        if (answered || stand_in->asks) {
            *prompt = *stand_in;
            *stand_in = (Cell){0};
        }
    }
    if (!prompt->asks && !parser->map->paths[COLUMN_INPUT].bytes)
        cells[COLUMN_INPUT] = (Cell){0};
}

static void settle_columns(RowParser *parser) {
    Cell *cells = parser->cells, *messages = &cells[COLUMN_MESSAGES];
    if (messages->name.bytes && names_match(messages->name, str_from("chat")) &&
        !holds_messages(messages->value) && !is_glaive_chat(messages->value))
        *messages = (Cell){0};
    /* In ms-swift's pairs, the conversation is the chosen side. */
    if (holds_messages(messages->value) && is_filled(cells[COLUMN_REJECTED].value) &&
        !cells[COLUMN_CHOSEN].value) {
        cells[COLUMN_CHOSEN] = *messages;
        cells[COLUMN_PROMPT] = *messages = (Cell){0};
        return;
    }
    settle_prompt_column(parser);
    /* OpenAI's preferences keep their tools beside the prompt's messages. */
    const cJSON *tools = json_member(cells[COLUMN_PROMPT].value, "tools");
    if (tools && !cells[COLUMN_TOOLS].value)
        cells[COLUMN_TOOLS] = (Cell){tools, str_from(tools->string), false};
}

static Status read_parts(RowParser *parser) {
    const Cell *cells = parser->cells;
    const char *system = cJSON_GetStringValue(cells[COLUMN_SYSTEM].value);
    bool prompt_named = cells[COLUMN_PROMPT].name.bytes || cells[COLUMN_MESSAGES].name.bytes;
    bool passes_tools = parser->rules.passes_tools =
        is_filled(cells[COLUMN_TOOLS].value) && !(system && lists_tools(str_from(system)));
    TRY(read_variables(parser));
    if (!prompt_named && cells[COLUMN_TEXT].value && !holds_messages(cells[COLUMN_CHOSEN].value)) {
        TRY(answers_read_text(parser));
    } else {
        TRY(read_prompt(parser));
        TRY(answers_read(parser));
    }
    if (passes_tools != parser->rules.passes_tools)
        TRY(read_variables(parser));
    TRY(complete_prompt(parser));
    return parser->fields.wanted & FIELD_CHOSEN ? answers_add_thought(parser) : OK;
}

static Status read_glaive(RowParser *parser) {
    Cell *cells = parser->cells, chat = cells[COLUMN_MESSAGES], system = cells[COLUMN_SYSTEM];
    cJSON *converted;
    Status status;
    TRY_GOTO(glaive_convert(chat.value, system.value, &converted));
    const cJSON *tools = json_member(converted, "tools");
    cells[COLUMN_MESSAGES].value = converted;
    if (cJSON_IsString(system.value))
        cells[COLUMN_SYSTEM] = (Cell){0};
    if (is_filled(tools))
        cells[COLUMN_TOOLS] = (Cell){tools, system.name, false};
    status = read_parts(parser);
    parser->shape->name = "Glaive";
    parser->shape->columns[COLUMN_MESSAGES] = chat;
    parser->shape->columns[COLUMN_SYSTEM] = system;
    if (is_filled(tools))
        parser->shape->columns[COLUMN_TOOLS] = (Cell){0};
done:
    cJSON_Delete(converted);
    return status;
}

static Status refuse_unanswered(const RowParser *parser, ColumnPart part) {
    Status status = columns_lack(parser->record, part, parser->cells[part]);
    const char *why = parser->fields.why_answered;
    return why ? FAIL(status, "%s. %s", status_message(), why) : status;
}

Status shape_read(const cJSON *record, const ColumnMap *map, Fields fields, RowTexts *texts,
                  Row *row, Shape *shape) {
    RowParser parser = {record,           map,
                        .fields = fields, .rules.strict = fields_are_learned(fields),
                        .texts = texts,   .shape = shape};
    *shape = (Shape){0};
    row_texts_clear(texts);
    TRY(columns_find(record, map, parser.cells));
    settle_columns(&parser);
    TRY((is_glaive_chat(parser.cells[COLUMN_MESSAGES].value) ? read_glaive : read_parts)(&parser));
    TRY(row_texts_status(texts));

    if (!parser.has_prompt)
        return columns_lack(
            record, COLUMN_PROMPT,
            parser.cells[parser.cells[COLUMN_PROMPT].name.bytes ? COLUMN_PROMPT : COLUMN_MESSAGES]);
    row->prompt = text_str(&texts->prompt);
    row->prompt_apart = shape->columns[COLUMN_PROMPT].value && !is_conversation(row->prompt);
    Str *answers[SIDES] = {&row->chosen, &row->rejected};
    for (int side = CHOSEN; side < SIDES; side++) {
        if (!parser.has_answer[side] && fields.required & FIELD_CHOSEN << side)
            return refuse_unanswered(&parser, COLUMN_CHOSEN + side);
        bool kept = parser.has_answer[side] && fields.wanted & FIELD_CHOSEN << side;
        *answers[side] = kept ? text_str(&texts->answers[side]) : (Str){0};
    }
    shape->is_pair = is_filled(parser.cells[COLUMN_REJECTED].value);
    if (!shape->name)
        shape->name = parser.cells[COLUMN_REJECTED].value ? "prompt, chosen and rejected"
                      : parser.cells[COLUMN_CHOSEN].value ? "prompt and completion"
                                                          : "prompts";
    return OK;
}
