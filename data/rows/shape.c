#include "data/rows/shape.h"

enum { KEYS_SHOWN = 8 };

typedef struct {
    RowField bit;
    const char *key, *other_key;
} Field;

static const Field PROMPT = {FIELD_PROMPT, "prompt", NULL};
static const Field CHOSEN = {FIELD_CHOSEN, "chosen", "answer"};
static const Field REJECTED = {FIELD_REJECTED, "rejected", NULL};

static const char *kind_of(const cJSON *value) {
    return cJSON_IsObject(value)   ? "an object"
           : cJSON_IsArray(value)  ? "a list"
           : cJSON_IsString(value) ? "a string"
           : cJSON_IsNumber(value) ? "a number"
           : cJSON_IsBool(value)   ? "a boolean"
                                   : "null";
}

/* Lists the keys that the row does have, since the usual cause is a column of another name. */
static Status missing(const cJSON *record, const Field *field) {
    if (cJSON_GetObjectItemCaseSensitive(record, field->key))
        return FAIL(ERR_INPUT, "\"%s\" is null; give it a string, or remove the row", field->key);
    Text message = {0};
    text_printf(&message, "the row has no \"%s\"", field->key);
    if (field->other_key)
        text_printf(&message, " or \"%s\"", field->other_key);
    int shown = 0;
    for (const cJSON *member = record->child; member; member = member->next, shown++) {
        if (shown == KEYS_SHOWN) {
            text_printf(&message, " and others");
            break;
        }
        text_printf(&message, "%s\"%.40s\"", shown ? ", " : ", only ", member->string);
    }
    Status status = text_status(&message);
    if (status == OK)
        status = FAIL(ERR_INPUT, "%s; add or rename the field", message.bytes);
    text_free(&message);
    return status;
}

static Status read_field(const cJSON *record, const Field *field, unsigned required, Text *text,
                         Str *value) {
    const cJSON *member = json_member(record, field->key);
    if (!member && field->other_key)
        member = json_member(record, field->other_key);
    *value = (Str){0};
    if (!member)
        return required & field->bit ? missing(record, field) : OK;
    if (!cJSON_IsString(member))
        return FAIL(ERR_INPUT, "\"%s\" is %s; write it as one string", member->string,
                    kind_of(member));
    text_clear(text);
    json_append_value(text, member);
    *value = text_str(text);
    return text_status(text);
}

Status shape_read(const cJSON *record, unsigned required, RowTexts *texts, Row *row) {
    if (!cJSON_IsObject(record))
        return FAIL(ERR_INPUT, "the row is %s; write it as an object, such as {\"prompt\": \"Hi\"}",
                    kind_of(record));
    TRY(read_field(record, &PROMPT, required, &texts->prompt, &row->prompt));
    TRY(read_field(record, &CHOSEN, required, &texts->chosen, &row->chosen));
    return read_field(record, &REJECTED, required, &texts->rejected, &row->rejected);
}

void row_texts_free(RowTexts *texts) {
    text_free(&texts->prompt);
    text_free(&texts->chosen);
    text_free(&texts->rejected);
}
