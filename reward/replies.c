#include "reward/replies.h"

#include <ctype.h>
#include <float.h>
#include <math.h>

#include "base/log.h"
#include "data/chat/observation.h"

enum { SHOWN_BYTES = 120, ESCAPE_BYTES = 6 };

/* ---- JSON as Python writes it ---- */

static bool take(Str *text, const char *start) {
    if (!str_starts_with(*text, str_from(start)))
        return false;
    *text = str_after(*text, strlen(start));
    return true;
}

/* `halves` are the digits that may follow \ud. */
static bool starts_with_surrogate(Str text, const char *halves) {
    return text.length >= ESCAPE_BYTES && take(&text, "\\u") && tolower(text.bytes[0]) == 'd' &&
           text.bytes[1] && strchr(halves, tolower((unsigned char)text.bytes[1]));
}

/* The bytes of the character or the escape that starts the rest of a string; 0 if it is broken. */
static size_t character_length(Str text) {
    if (starts_with_surrogate(text, "89ab"))
        return starts_with_surrogate(str_after(text, ESCAPE_BYTES), "cdef") ? 2 * ESCAPE_BYTES : 0;
    if (starts_with_surrogate(text, "cdef"))
        return 0;
    return text.bytes[0] == '\\' ? MIN(2, text.length) : utf8_character_length(text);
}

/* Python's json module writes more than JSON: NaN and the infinities, which become null here, and
 * half of a surrogate pair, which becomes U+FFFD as a byte that is not UTF-8 does. */
static void write_strict(Text *json, Str reply) {
    for (bool quoted = false; reply.length > 0;) {
        if (!quoted &&
            (take(&reply, "NaN") || take(&reply, "Infinity") || take(&reply, "-Infinity"))) {
            text_add(json, "null");
            continue;
        }
        size_t length = quoted ? character_length(reply) : 1;
        quoted ^= reply.bytes[0] == '"';
        text_append(json, length ? (Str){reply.bytes, length} : str_from("\\ufffd"));
        reply = str_after(reply, length ? length : reply.bytes[0] == '\\' ? ESCAPE_BYTES : 1);
    }
}

/* *parsed is NULL if the reply is not JSON. */
static Status parse(ReplyReader *reader, Str reply, cJSON **parsed) {
    text_clear(&reader->scratch);
    write_strict(&reader->scratch, reply);
    TRY(text_status(&reader->scratch));
    Status status = json_parse(text_str(&reader->scratch), "reply", 1, parsed);
    return status == ERR_INPUT ? OK : status;
}

const char *reply_quote(ReplyReader *reader, Str reply) {
    Text *quoted = &reader->scratch;
    text_clear(quoted);
    json_write_string(quoted, (Str){reply.bytes, MIN(reply.length, SHOWN_BYTES)});
    text_add(quoted, reply.length > SHOWN_BYTES ? "..." : "");
    return text_str(quoted).bytes;
}

static Status refuse(ReplyReader *reader, Str reply, const char *wanted) {
    const char *culprit = str_find(reply, "NaN")        ? ", with a NaN"
                          : str_find(reply, "Infinity") ? ", with an Infinity"
                                                        : "";
    const char *hint = reader->has_turns                  ? ", or an observation"
                       : str_find(reply, "\"observation") ? "; an observation needs --max_turns"
                                                          : "";
    return FAIL(ERR_CHECKER, "it answered %s%s, where it must answer %s%s",
                reply_quote(reader, reply), culprit, wanted, hint);
}

/* ---- One episode's share of a reply ---- */

/* A verdict of true or false counts as 1 or 0. NaN if the value is no number. */
static double number_of(const cJSON *value) {
    return cJSON_IsBool(value) ? cJSON_IsTrue(value) : cJSON_GetNumberValue(value);
}

/* False if it has neither a sound score nor an observation in its place. */
static bool add_score(Verdict *verdict, const cJSON *score, bool observes) {
    if (!score || cJSON_IsNull(score))
        return observes;
    verdict->scored = true;
    verdict->score += number_of(score);
    return fabs(verdict->score) <= FLT_MAX;
}

/* A null says that the part does not apply. A part never fails a run, since it is only logged. */
static void add_part(ReplyReader *reader, Verdict *verdict, const char *name, const cJSON *value) {
    if (!value || cJSON_IsNull(value))
        return;
    double number = number_of(value);
    int index = isfinite(number) ? part_names_index(reader->names, name) : -1;
    if (index >= 0) {
        verdict->parts[index] = score_part_add(verdict->parts[index], number);
    } else if (!reader->warned) {
        log_warning("the checker's score %s is not logged: a part must be a number, with one of at "
                    "most %d names of up to %d bytes",
                    reply_quote(reader, str_from(name)), MAX_SCORE_PARTS, LONGEST_PART_NAME);
        reader->warned = true;
    }
}

static const cJSON *first_part(const cJSON *reply, const char *key) {
    const cJSON *parts = json_member(reply, key);
    return cJSON_IsObject(parts) ? parts->child : NULL;
}

static Status add_observation(const cJSON *value, const Episode *episode, Text *turns) {
    Status status = observation_read(value, episode->prompt, turns);
    return status == ERR_INPUT ? AT(ERR_CHECKER, "its observation") : status;
}

/* ---- A program ---- */

static const cJSON *observation_in(const ReplyReader *reader, const cJSON *reply, const char *key) {
    return reader->has_turns ? json_member(reply, key) : NULL;
}

static Status read_object(ReplyReader *reader, Str reply, const cJSON *parsed, Outcomes one) {
    const cJSON *observation = observation_in(reader, parsed, "observation");
    if (!add_score(one.verdicts, json_member(parsed, "score"), observation))
        return refuse(reader, reply, "{\"score\": x} with a finite x");
    for (const cJSON *part = first_part(parsed, "scores"); part; part = part->next)
        add_part(reader, one.verdicts, part->string, part);
    return observation ? add_observation(observation, one.episodes, one.observations) : OK;
}

Status reply_read_line(ReplyReader *reader, Str reply, Outcomes one) {
    cJSON *parsed;
    TRY(parse(reader, reply, &parsed));
    Status status = read_object(reader, reply, parsed, one);
    cJSON_Delete(parsed);
    return status;
}

static bool has_verdict(const ReplyReader *reader, const cJSON *parsed) {
    return json_member(parsed, "score") || observation_in(reader, parsed, "observation");
}

Status reply_has_verdict(ReplyReader *reader, Str reply, bool *has) {
    cJSON *parsed;
    TRY(parse(reader, reply, &parsed));
    *has = has_verdict(reader, parsed);
    cJSON_Delete(parsed);
    return OK;
}

/* ---- A server ---- */

/* A value that is no list stands for a list of one. */
static int count_items(const cJSON *list) {
    return cJSON_IsArray(list) ? cJSON_GetArraySize(list) : list != NULL;
}

static const cJSON *first_item(const cJSON *list) {
    return list && cJSON_IsArray(list) ? list->child : list;
}

static Status check_count(int given, const char *what, int asked) {
    if (given == asked)
        return OK;
    return FAIL(ERR_CHECKER, "it gave %d %s%s for %d quer%s; it must give one for each", given,
                what, given == 1 ? "" : "s", asked, asked == 1 ? "y" : "ies");
}

/* One number for a whole batch is OpenRLHF's way to give its mean. */
static void add_parts(ReplyReader *reader, const cJSON *part, Outcomes outcomes, int asked) {
    for (; part; part = part->next) {
        bool each = cJSON_IsArray(part) && cJSON_GetArraySize(part) == asked;
        const cJSON *value = each ? part->child : part;
        for (int i = 0; i < outcomes.count; i++) {
            if (!outcomes.episodes[i].open)
                continue;
            add_part(reader, &outcomes.verdicts[i], part->string, value);
            value = each ? value->next : value;
        }
    }
}

static Status read_lists(ReplyReader *reader, Str reply, const cJSON *parsed, Outcomes outcomes,
                         int *answered) {
    const char *wanted = "{\"rewards\": [...]} with a finite number for each query";
    const cJSON *rewards = cJSON_IsNumber(parsed) ? parsed : json_member(parsed, "rewards");
    const cJSON *observations = observation_in(reader, parsed, "observations");
    int asked = 0;
    for (int i = 0; i < outcomes.count; i++)
        asked += outcomes.episodes[i].open;
    if (!rewards && !observations)
        return outcomes.count == 1 && has_verdict(reader, parsed)
                   ? read_object(reader, reply, parsed, outcomes)
                   : refuse(reader, reply, wanted);
    *answered = count_items(rewards ? rewards : observations);
    TRY(check_count(*answered, rewards ? "reward" : "observation", asked));
    TRY(observations ? check_count(count_items(observations), "observation", asked) : OK);

    const cJSON *reward = first_item(rewards), *observation = first_item(observations);
    for (int i = 0; i < outcomes.count; i++) {
        bool observes = observation && !cJSON_IsNull(observation);
        if (!outcomes.episodes[i].open)
            continue;
        if (!add_score(&outcomes.verdicts[i], reward, observes))
            return refuse(reader, reply, wanted);
        if (observes)
            TRY(add_observation(observation, &outcomes.episodes[i], &outcomes.observations[i]));
        reward = reward ? reward->next : NULL;
        observation = observation ? observation->next : NULL;
    }
    add_parts(reader, first_part(parsed, "scores"), outcomes, asked);
    add_parts(reader, first_part(parsed, "extra_logs"), outcomes, asked);
    return OK;
}

Status reply_read_body(ReplyReader *reader, Str reply, Outcomes outcomes, int *answered) {
    cJSON *parsed;
    *answered = 0;
    TRY(parse(reader, reply, &parsed));
    Status status = read_lists(reader, reply, parsed, outcomes, answered);
    cJSON_Delete(parsed);
    return status;
}
