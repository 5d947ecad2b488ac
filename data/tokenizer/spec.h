/* Reading the parts of tokenizer.json: objects with a "type", some of which list others. */
#pragma once

#include <string.h>

#include "base/json.h"

/* Empty when the part names none. */
static inline const char *spec_type(const cJSON *spec) {
    const char *type = cJSON_GetStringValue(json_member(spec, "type"));
    return type ? type : "";
}

static inline bool spec_is(const cJSON *spec, const char *type) {
    return strcmp(spec_type(spec), type) == 0;
}

static inline Status spec_refuse(const cJSON *spec, const char *supported) {
    return FAIL(ERR_INPUT, "type \"%s\" is not supported; use a model whose tokenizer has %s",
                spec_type(spec), supported);
}

/* The start of the list in a Sequence; NULL if it is empty. */
MUST_USE static inline Status spec_first_step(const cJSON *spec, const char *key,
                                              const cJSON **step) {
    const cJSON *list = json_member(spec, key);
    if (!list || !cJSON_IsArray(list))
        return FAIL(ERR_INPUT, "\"%s\" must be a list", key);
    *step = list->child;
    return OK;
}

/* Appends a member that must be a string. */
MUST_USE static inline Status spec_append_string(Text *text, const cJSON *spec, const char *key) {
    const cJSON *member = json_member(spec, key);
    if (!cJSON_IsString(member))
        return FAIL(ERR_INPUT, "\"%s\" must be a string", key);
    json_append_value(text, member);
    return text_status(text);
}

/* Of a member "pattern" that pattern_read() has taken. */
static inline const char *spec_pattern(const cJSON *spec) {
    const cJSON *pattern = json_member(spec, "pattern"), *regex = json_member(pattern, "Regex");
    const char *text = cJSON_GetStringValue(regex ? regex : json_member(pattern, "String"));
    return text ? text : "";
}

/* The bound keeps a damaged file from asking for a table of gigabytes. */
enum { TOKEN_ID_LIMIT = 1 << 24 };

static inline bool spec_is_id(const cJSON *value) {
    return value && cJSON_IsNumber(value) && value->valuedouble == value->valueint &&
           value->valueint >= 0 && value->valueint < TOKEN_ID_LIMIT;
}

/* Of a member "spelling": id, checks the id and sets `spelling`, NULs included. */
MUST_USE static inline Status spec_read_token(Text *spelling, const cJSON *member) {
    if (!spec_is_id(member))
        return FAIL(ERR_INPUT, "the id of \"%s\" must be an integer from 0 to %d", member->string,
                    TOKEN_ID_LIMIT - 1);
    text_clear(spelling);
    json_append_value(spelling, &(cJSON){.valuestring = member->string});
    return text_status(spelling);
}
