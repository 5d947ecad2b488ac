/* The template renders a question, a stand-in for the model's turn, and the observation. All that
 * follows the stand-in's end of turn is the observation's text. */
#include "data/chat/observation.h"

#include <string.h>

#define STAND_IN "zqturn"
#define OBSERVED "zqobserved"

static Status parse_variables(Str prompt, cJSON **variables) {
    Str object = conversation_variables(prompt);
    *variables = NULL;
    return object.bytes ? json_parse(object, "the row's variables", 1, variables) : OK;
}

static const cJSON *first_tool(const cJSON *variables) {
    const cJSON *tools = json_member(variables, "tools");
    return tools ? tools->child : NULL;
}

/* ---- From JSON ---- */

static void add_content(Text *turns, const cJSON *content) {
    if (cJSON_IsString(content))
        json_append_value(turns, content);
    else
        json_write_value(turns, content);
}

static bool is_message(const cJSON *value) {
    return cJSON_IsObject(value) && json_member(value, "role");
}

static Status read_message(const cJSON *message, Text *turns) {
    static const char *const keys[] = {"name", "tool_call_id"};
    const char *role = cJSON_GetStringValue(json_member(message, "role"));
    const cJSON *content = json_member(message, "content");
    bool is_tool = role && strcmp(role, "tool") == 0;
    if (!content || (!is_tool && (!role || strcmp(role, "user") != 0)))
        return FAIL(ERR_INPUT, "a message needs a \"content\", and the \"role\" tool or user");
    Text words = {0}, details = {0};
    add_content(&words, content);
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const cJSON *value = json_member(message, keys[i]);
        if (!cJSON_IsString(value))
            continue;
        text_printf(&details, "%s\"%s\": ", details.length ? ", " : "{", keys[i]);
        json_write_value(&details, value);
    }
    if (details.length > 0)
        text_add(&details, "}");
    conversation_add(turns, (Turn){is_tool ? SPEAKER_TOOL : SPEAKER_USER, text_str(&words),
                                   .details = {details.bytes, details.length}});
    turns->failed |= words.failed || details.failed;
    text_free(&words);
    text_free(&details);
    return text_status(turns);
}

Status observation_read(const cJSON *value, Str prompt, Text *turns) {
    cJSON *variables;
    if (is_message(value))
        return read_message(value, turns);
    if (cJSON_IsArray(value) && is_message(value->child)) {
        for (const cJSON *message = value->child; message; message = message->next)
            TRY(read_message(message, turns));
        return OK;
    }
    TRY(parse_variables(prompt, &variables));
    conversation_open_turn(turns, first_tool(variables) ? SPEAKER_TOOL : SPEAKER_USER);
    cJSON_Delete(variables);
    add_content(turns, value);
    return text_status(turns);
}

/* ---- To text ---- */

typedef struct {
    const Chat *chat;
    Observation observation;
    Rendering *scratch;
    cJSON *variables;
    bool stands_for_calls; /* the stand-in has them, and no words */
    Text calls;            /* of the stand-in, as its details; empty if no tool speaks */
    Text results; /* the observation's turns, each tool's with the name and the id of its call */
    Text details, conversation;
} Job;

/* Some templates repeat it. It is the one that the model's turn names last, and longest. */
static const char *called_tool(const Job *job) {
    const char *called = NULL, *latest = NULL;
    for (const cJSON *tool = first_tool(job->variables); tool; tool = tool->next) {
        const cJSON *function = json_member(tool, "function");
        const char *name = cJSON_GetStringValue(json_member(function ? function : tool, "name"));
        const char *at = name && *name ? str_find_last(job->observation.written, name) : NULL;
        const char *end = at ? at + strlen(name) : NULL;
        bool better =
            end && (!latest || end > latest || (end == latest && strlen(name) > strlen(called)));
        if (better || !called) {
            called = name;
            latest = end;
        }
    }
    return called ? called : "tool";
}

static void write_name(Text *json, const Job *job, const cJSON *details) {
    const char *name = cJSON_GetStringValue(json_member(details, "name"));
    text_add(json, "\"name\": ");
    json_write_string(json, str_from(name ? name : called_tool(job)));
}

/* Mistral's templates want nine characters. */
static void write_id(Text *json, const cJSON *details, int index) {
    const cJSON *id = json_member(details, "tool_call_id");
    if (id)
        json_write_value(json, id);
    else
        text_printf(json, "\"call%05d\"", index);
}

static Status add_result(Job *job, Turn result, int index) {
    cJSON *given = NULL;
    if (result.details.bytes)
        TRY(json_parse(result.details, "the observation", 1, &given));
    text_add(&job->calls, job->calls.length ? ", " : "{\"tool_calls\": [");
    text_add(&job->calls, "{\"id\": ");
    write_id(&job->calls, given, index);
    text_add(&job->calls, ", \"type\": \"function\", \"function\": {");
    write_name(&job->calls, job, given);
    text_printf(&job->calls, ", \"arguments\": {\"zqkey\": \"" STAND_IN "\"}}}");

    text_clear(&job->details);
    text_add(&job->details, "{\"tool_call_id\": ");
    write_id(&job->details, given, index);
    text_add(&job->details, ", ");
    write_name(&job->details, job, given);
    text_add(&job->details, "}");
    cJSON_Delete(given);
    result.details = text_str(&job->details);
    conversation_add(&job->results, result);
    return text_status(&job->details);
}

static Status describe_calls(Job *job) {
    Str rest = job->observation.turns;
    int index = 0;
    for (Turn turn; conversation_next(&rest, &turn);)
        if (turn.speaker == SPEAKER_TOOL)
            TRY(add_result(job, turn, ++index));
        else
            conversation_add(&job->results, turn);
    text_add(&job->calls, index > 0 ? "]}" : "");
    TRY(text_status(&job->calls));
    return text_status(&job->results);
}

/* The row's variables and its system turn may decide how the next turn opens. With `marked`, the
 * observation's first words are a mark. */
static Status render_prompt(Job *job, bool marked, Str *text) {
    Str prompt = job->observation.prompt, variables = conversation_variables(prompt);
    Str results = text_str(&job->results);
    Text *conversation = &job->conversation;
    Turn turn;
    text_clear(conversation);
    if (variables.bytes)
        conversation_add_variables(conversation, variables);
    if (conversation_next(&prompt, &turn) && turn.speaker == SPEAKER_SYSTEM)
        conversation_add(conversation, turn);
    conversation_add(conversation, (Turn){SPEAKER_USER, .words = str_from("zqquestion")});
    conversation_add(conversation,
                     (Turn){SPEAKER_ASSISTANT, str_from(job->stands_for_calls ? "" : STAND_IN),
                            .details = job->stands_for_calls ? text_str(&job->calls) : (Str){0}});
    if (marked && conversation_next(&results, &turn)) {
        turn.words = str_from(OBSERVED);
        conversation_add(conversation, turn);
    }
    text_append(conversation, results);
    TRY(text_status(conversation));
    TRY(chat_render(job->chat, text_str(conversation), (Str){0}, LEARN_WHOLE, job->scratch));
    *text = text_str(&job->scratch->text);
    return OK;
}

/* Sets *start to where the observation's text begins, and *closed if the end of turn precedes it.
 */
static Status find_start(Job *job, const TurnEnd *end, size_t *start, bool *closed) {
    Str text;
    TRY(render_prompt(job, true, &text));
    const char *observed = str_find(text, OBSERVED);
    const char *at = observed ? str_find_last(str_before(text, observed), STAND_IN) : NULL;
    if (!at)
        return left_out_refuse(job->chat, observed ? "the turn before it" : "its words",
                               "give it as a message with another \"role\"");
    Str between = str_onward(str_before(text, observed), at + strlen(STAND_IN));
    at = str_search(between, text_str(&end->earlier));
    *closed = at && end->earlier.length > 0;
    if (!*closed && job->stands_for_calls)
        return left_out_refuse(job->chat, "any token that ends a call",
                               "give it as a message with the \"role\" user");
    *start = (size_t)((*closed ? at + end->earlier.length : between.bytes) - text.bytes);
    return OK;
}

static Status render(Job *job, Text *text) {
    const Chat *chat = job->chat;
    TRY(parse_variables(job->observation.prompt, &job->variables));
    TRY(describe_calls(job));
    bool has_tools = json_member(job->variables, "tools"), closed = false;
    const ChatTemplate *template =
        has_tools && chat->tool_use.jinja ? &chat->tool_use : &chat->standard;
    job->stands_for_calls = job->calls.length > 0 && !(template->left_out & PART_CALL) &&
                            template->ends[1].earlier.length > 0;
    const TurnEnd *end = &template->ends[job->stands_for_calls];
    size_t start = 0;
    Str whole;
    TRY(find_start(job, end, &start, &closed));
    TRY(render_prompt(job, false, &whole));

    /* No other token can stand for one that says who speaks next. */
    bool tells = end->opens_next || end->token != template->ends[0].token;
    int32_t stop = job->observation.stop;
    if (closed && (stop < 0 || (tells && stop != end->token)))
        text_append(text, text_str(&end->earlier));
    text_append(text, str_after(whole, MIN(start, whole.length)));
    return text_status(text);
}

Status observation_render(const Chat *chat, Observation observation, Rendering *scratch,
                          Text *text) {
    if (!chat->present && !is_conversation(observation.prompt)) {
        for (Turn turn; conversation_next(&observation.turns, &turn);)
            text_append(text, turn.words);
        return text_status(text);
    }
    Job job = {chat, observation, .scratch = scratch};
    Status status = render(&job, text);
    cJSON_Delete(job.variables);
    text_free(&job.calls);
    text_free(&job.results);
    text_free(&job.details);
    text_free(&job.conversation);
    return status;
}
