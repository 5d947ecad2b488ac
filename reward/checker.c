#include "reward/checker.h"

#include <math.h>
#include <stdio.h>

#include "base/interrupt.h"
#include "base/json.h"

enum { SHOWN_BYTES = 120 };

Status checker_open(Checker *checker, CheckerOptions options, const Encoder *policy, World *world,
                    int episodes) {
    *checker = (Checker){.options = options, .policy = policy, .world = world};
    if (options.label_column && !options.url)
        return FAIL(ERR_USAGE, "--reward_label_column is for a --reward_url; a --reward_command "
                               "gets all the columns");
    Status status = options.command && world->rank == 0 ? child_check(options.command) : OK;
    TRY(AT(status, "--reward_command"));
    if (options.url)
        TRY(server_open(&checker->server, options.url, options.timeout));
    return ALLOC(checker->scores, episodes);
}

Status checker_start(Checker *checker) {
    const char *command = checker->options.command;
    Status status =
        command && checker->world->rank == 0 ? child_start(&checker->child, command) : OK;
    return AT(status, "--reward_command %s", command);
}

void checker_close(Checker *checker) {
    child_stop(&checker->child);
    server_close(checker->server);
    free(checker->scores);
    text_free(&checker->request);
    text_free(&checker->words);
}

/* ---- What both protocols share ---- */

/* Moves checker->words to the request, as a JSON string. */
static Status send_words(Checker *checker) {
    json_write_string(&checker->request, text_str(&checker->words));
    TRY(text_status(&checker->words));
    text_clear(&checker->words);
    return OK;
}

static Status parse_row(Str columns, cJSON **row) {
    return json_parse(columns.length ? columns : str_from("{}"), "row", 1, row);
}

/* A verdict of true or false counts as 1 or 0. */
static bool add_score(const cJSON *value, float *score) {
    *score += (float)(cJSON_IsBool(value) ? cJSON_IsTrue(value) : cJSON_GetNumberValue(value));
    return isfinite(*score);
}

/* Gives the reply's start as a JSON string, in the place of the request. */
static const char *quote(Checker *checker, Str reply) {
    Text *quoted = &checker->request;
    text_clear(quoted);
    json_write_string(quoted, (Str){reply.bytes, MIN(reply.length, SHOWN_BYTES)});
    text_add(quoted, reply.length > SHOWN_BYTES ? "..." : "");
    return text_str(quoted).bytes;
}

static Status refuse_reply(Checker *checker, Str reply, const char *wanted) {
    const char *culprit = str_find(reply, "NaN")        ? ", with a NaN"
                          : str_find(reply, "Infinity") ? ", with an Infinity"
                                                        : "";
    return FAIL(ERR_CHECKER, "it answered %s%s, where it must answer %s", quote(checker, reply),
                culprit, wanted);
}

/* *parsed is NULL if the reply is not JSON, as Python's NaN is not. */
static Status parse_reply(Str reply, cJSON **parsed) {
    Status status = json_parse(reply, "reply", 1, parsed);
    if (status != OK)
        *parsed = NULL;
    return status == ERR_INPUT ? OK : status;
}

/* ---- A program ---- */

/* Our two keys win over the row's, which get a prefix. A prompt is not sent twice. */
static void write_columns(Text *request, const cJSON *row) {
    for (const cJSON *column = row->child; column; column = column->next) {
        bool prompt = strcmp(column->string, "prompt") == 0;
        if (prompt && cJSON_IsString(column))
            continue;
        text_add(request, ", ");
        if (prompt || strcmp(column->string, "answer") == 0)
            text_printf(request, "\"row_%s\": ", column->string);
        else
            json_write_key(request, column);
        json_write_value(request, column);
    }
}

static Status write_line(Checker *checker, const Episode *episode) {
    Text *request = &checker->request;
    cJSON *row;
    text_clear(request);
    text_add(request, "{\"prompt\": ");
    prompt_write_text(&checker->words, episode->prompt);
    TRY(send_words(checker));
    text_add(request, ", \"answer\": ");
    TRY(tokenizer_decode(checker->policy->tokenizer, episode_words(episode), AS_ANSWER,
                         &checker->words));
    TRY(send_words(checker));
    TRY(parse_row(episode->columns, &row));
    write_columns(request, row);
    cJSON_Delete(row);
    text_add(request, "}\n");
    return text_status(request);
}

static Status ask_program(Checker *checker, const Episode *episode, float *score) {
    Str reply;
    cJSON *parsed;
    TRY(write_line(checker, episode));
    TRY(child_ask(&checker->child, text_str(&checker->request), checker->options.timeout, &reply));
    TRY(parse_reply(reply, &parsed));
    bool sound = add_score(json_member(parsed, "score"), score);
    cJSON_Delete(parsed);
    return sound ? OK : refuse_reply(checker, reply, "{\"score\": x} with a finite x");
}

/* ---- A server ---- */

static Status write_tokens(Checker *checker, Tokens tokens) {
    TRY(tokenizer_decode(checker->policy->tokenizer, tokens, (DecodeOptions){0}, &checker->words));
    return send_words(checker);
}

static Status write_query(Checker *checker, const Episode *e) {
    return write_tokens(checker, (Tokens){e->ids, e->prompt_length + e->answer_length});
}

static Status write_prompt(Checker *checker, const Episode *e) {
    return write_tokens(checker, (Tokens){e->ids, e->prompt_length});
}

Status checker_check_rows(const Checker *checker, const Examples *prompts) {
    const char *column = checker->options.label_column;
    for (int i = 0; i < prompts->count && column && prompts->items; i++) {
        cJSON *row;
        TRY(parse_row(rows_columns(prompts->rows, prompts->items[i].row), &row));
        bool labelled = json_member(row, column);
        cJSON_Delete(row);
        if (labelled)
            continue;
        RowPlace place = rows_place(prompts->rows, prompts->items[i].row);
        return FAIL(ERR_INPUT,
                    "%s:%zu: the row has no \"%s\"; add it, or name another --reward_label_column",
                    place.file, place.line, column);
    }
    return OK;
}

static Status write_label(Checker *checker, const Episode *episode) {
    const char *column = checker->options.label_column;
    cJSON *row;
    TRY(parse_row(episode->columns, &row));
    const cJSON *label = json_member(row, column ? column : "label");
    if (!label && !column)
        label = json_member(row, "answer");
    if (label)
        json_write_value(&checker->request, label);
    else
        text_add(&checker->request, "\"\"");
    cJSON_Delete(row);
    return OK;
}

static Status write_row(Checker *checker, const Episode *episode) {
    text_append(&checker->request, episode->columns.length ? episode->columns : str_from("{}"));
    return OK;
}

static Status write_body(Checker *checker, const Rollout *rollout) {
    static const struct {
        const char *key;
        Status (*write)(Checker *checker, const Episode *episode);
    } lists[] = {{"query", write_query},
                 {"prompts", write_prompt},
                 {"labels", write_label},
                 {"rows", write_row}};
    Text *request = &checker->request;
    text_clear(request);
    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        text_printf(request, "%s\"%s\": [", list ? "], " : "{", lists[list].key);
        for (int i = 0; i < rollout->count; i++) {
            text_add(request, i ? ", " : "");
            TRY(lists[list].write(checker, &rollout->episodes[i]));
        }
    }
    text_add(request, "]}");
    return text_status(request);
}

static Status add_rewards(Checker *checker, Str reply, const cJSON *rewards, int count) {
    const char *wanted = "{\"rewards\": [...]} with a finite number for each query";
    if (!cJSON_IsArray(rewards))
        return refuse_reply(checker, reply, wanted);
    if (cJSON_GetArraySize(rewards) != count)
        return FAIL(ERR_CHECKER, "it gave %d rewards for %d queries; it must give one for each",
                    cJSON_GetArraySize(rewards), count);
    float *score = checker->scores;
    for (const cJSON *reward = rewards->child; reward; reward = reward->next)
        if (!add_score(reward, score++))
            return refuse_reply(checker, reply, wanted);
    return OK;
}

static Status ask_server(Checker *checker, const Rollout *rollout) {
    Str reply;
    cJSON *parsed;
    TRY(write_body(checker, rollout));
    Status status = server_ask(checker->server, text_str(&checker->request), &reply);
    if (status == ERR_CHECKER && reply.length > 0)
        status_set_message("%s; it said %s", status_message(), quote(checker, reply));
    TRY(status);
    TRY(parse_reply(reply, &parsed));
    status = add_rewards(checker, reply, json_member(parsed, "rewards"), rollout->count);
    cJSON_Delete(parsed);
    return status;
}

/* ---- All ranks ---- */

static Status ask(Checker *checker, const Rollout *rollout) {
    const char *command = checker->options.command;
    memset(checker->scores, 0, rollout->count * sizeof *checker->scores);
    for (int i = 0; i < rollout->count && command; i++) {
        Status status = ask_program(checker, &rollout->episodes[i], &checker->scores[i]);
        TRY(AT(status, "--reward_command %s", command));
    }
    Status status = checker->server ? ask_server(checker, rollout) : OK;
    return AT(status, "--reward_url %s", server_name(checker->server));
}

static Status score(void *context, Rollout *rollout) {
    Checker *checker = context;
    struct {
        Status status;
        char message[1024];
    } outcome = {OK, ""};
    if (checker->world->rank == 0 && (outcome.status = ask(checker, rollout)) != OK)
        snprintf(outcome.message, sizeof outcome.message, "%s", status_message());
    if (outcome.status == ERR_CHECKER && interrupt_wanted()) /* a scheduler signals the whole job */
        outcome.status = ERR_STOPPED;
    world_broadcast(checker->world, &outcome, sizeof outcome, 0);
    if (outcome.status != OK)
        return FAIL(outcome.status, "%s", outcome.message);
    world_broadcast(checker->world, checker->scores, rollout->count * sizeof *checker->scores, 0);
    for (int i = 0; i < rollout->count; i++)
        rollout->episodes[i].score = checker->scores[i];
    return OK;
}

RewardSource checker_source(Checker *checker) {
    return (RewardSource){score, checker};
}
