#include "cli/config/document.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#include "base/file.h"
#include "base/memory.h"

/* A tree weighs the bytes of its texts, and so much for each node. Copies count too. */
enum { DEEPEST = 16, NODE_WEIGHT = 64, HEAVIEST = 1 << 20 };

typedef struct {
    yaml_parser_t parser;
    yaml_event_t event; /* the current one */
    Str source;
    cJSON *anchors; /* copies, by name */
    size_t weight;
    int line;
} Reader;

bool name_matches(const char *pattern, const char *name) {
    return fnmatch(pattern, name, FNM_EXTMATCH) == 0;
}

bool word_is_boolean(const char *word, bool *value) {
    *value = fnmatch("@(true|yes|on)", word, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
    return *value || fnmatch("@(false|no|off)", word, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static Status out_of_memory(void) {
    return FAIL(ERR_SYSTEM, "out of memory");
}

static int line_at(Str source, size_t offset) {
    int line = 1;
    for (size_t i = 0; i < MIN(offset, source.length); i++)
        line += source.bytes[i] == '\n';
    return line;
}

/* YAML takes "key:value" for a text that goes on, and so finds fault only with what follows it. */
static Status check_space_after_key(Reader *reader, int line) {
    char start[100];
    size_t at = 0;
    for (int passed = 1; passed < line && at < reader->source.length; at++)
        passed += reader->source.bytes[at] == '\n';
    Str rest = str_after(reader->source, at);
    snprintf(start, sizeof start, "%.*s", (int)rest.length, rest.bytes);
    const char *key = start + strspn(start, " ");
    size_t length = strspn(key, "abcdefghijklmnopqrstuvwxyz0123456789_-");
    if (length == 0 || key[length] != ':' || strchr(" \t\r\n", key[length + 1]))
        return OK;
    reader->line = line;
    return FAIL(ERR_INPUT, "add a space after \"%.*s:\"", (int)length, key);
}

static Status advance(Reader *reader) {
    const yaml_parser_t *parser = &reader->parser;
    yaml_event_delete(&reader->event);
    if (yaml_parser_parse(&reader->parser, &reader->event)) {
        reader->line = (int)reader->event.start_mark.line + 1;
        return OK;
    }
    if (parser->error == YAML_MEMORY_ERROR)
        return out_of_memory();
    if (parser->error == YAML_READER_ERROR) {
        reader->line = line_at(reader->source, parser->problem_offset);
        return FAIL(ERR_INPUT, "%s; a config is text in UTF-8", parser->problem);
    }
    TRY(check_space_after_key(reader,
                              parser->context ? (int)parser->context_mark.line + 1 : reader->line));
    reader->line = (int)parser->problem_mark.line + 1;
    return FAIL(ERR_INPUT,
                "not YAML: %s in column %zu; indent with spaces, and quote a value that has \": \" "
                "or starts with a symbol",
                parser->problem, parser->problem_mark.column + 1);
}

static size_t own_weight(const cJSON *node) {
    return NODE_WEIGHT + (node->valuestring ? strlen(node->valuestring) : 0);
}

static size_t weight_of(const cJSON *node) {
    size_t weight = own_weight(node) + (node->string ? strlen(node->string) : 0);
    for (const cJSON *child = node->child; child; child = child->next)
        weight += weight_of(child);
    return weight;
}

static Status add_weight(Reader *reader, size_t weight) {
    reader->weight += weight;
    return reader->weight <= HEAVIEST
               ? OK
               : FAIL(ERR_INPUT, "with its aliases written out, the config is over the limit of "
                                 "1 MiB or 16,384 values");
}

static Status copy_node(Reader *reader, const cJSON *node, cJSON **copy) {
    TRY(add_weight(reader, weight_of(node)));
    return (*copy = cJSON_Duplicate(node, true)) ? OK : out_of_memory();
}

static Status read_alias(Reader *reader, cJSON **node) {
    const char *name = (const char *)reader->event.data.alias.anchor;
    const cJSON *anchored = cJSON_GetObjectItemCaseSensitive(reader->anchors, name);
    return anchored ? copy_node(reader, anchored, node)
                    : FAIL(ERR_INPUT, "a * names no anchor that has ended before it; quote it if "
                                      "it is text");
}

static Status create_scalar(const yaml_event_t *event, cJSON **node) {
    const char *text = (const char *)event->data.scalar.value;
    bool plain =
        event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
        !(event->data.scalar.tag && strcmp((char *)event->data.scalar.tag, YAML_STR_TAG) == 0);
    if (strlen(text) != event->data.scalar.length)
        return FAIL(ERR_INPUT, "a value cannot hold a NUL");
    *node = !plain                                      ? cJSON_CreateString(text)
            : name_matches("?(~|null|Null|NULL)", text) ? cJSON_CreateNull()
                                                        : cJSON_CreateRaw(text);
    return OK;
}

/* *node is the caller's to free, on failure too. */
static Status read_node(Reader *reader, int depth, cJSON **node);

static Status read_items(Reader *reader, int depth, cJSON *list) {
    for (;;) {
        cJSON *item = NULL;
        TRY(advance(reader));
        if (reader->event.type == YAML_SEQUENCE_END_EVENT)
            return OK;
        Status status = read_node(reader, depth, &item);
        cJSON_AddItemToArray(list, item);
        TRY(status);
    }
}

static Status read_member(Reader *reader, int depth, cJSON *mapping) {
    cJSON *key = NULL, *value = NULL;
    Status status;
    TRY_GOTO(read_node(reader, depth, &key));
    if (!node_is_scalar(key))
        TRY_GOTO(FAIL(ERR_INPUT, "a key must be a word"));
    const cJSON *earlier = cJSON_GetObjectItemCaseSensitive(mapping, key->valuestring);
    if (earlier)
        TRY_GOTO(FAIL(ERR_INPUT, "\"%.100s\" is on line %d too; keep one of them", key->valuestring,
                      node_line(earlier)));
    TRY_GOTO(advance(reader));
    TRY_GOTO(read_node(reader, depth, &value));
    value->valueint = node_line(key);
    status = json_set(mapping, key->valuestring, value);
    value = NULL;
done:
    cJSON_Delete(key);
    cJSON_Delete(value);
    return status;
}

/* A mapping's own keys win, and then those of the earlier sources. */
static Status merge(Reader *reader, cJSON *mapping, const cJSON *sources) {
    bool several = cJSON_IsArray(sources);
    for (const cJSON *source = several ? sources->child : sources; source; source = source->next) {
        if (!cJSON_IsObject(source)) {
            reader->line = node_line(sources);
            return FAIL(ERR_INPUT, "<< takes a mapping, or a list of them");
        }
        for (const cJSON *member = source->child; member; member = member->next) {
            cJSON *copy;
            if (cJSON_GetObjectItemCaseSensitive(mapping, member->string))
                continue;
            TRY(copy_node(reader, member, &copy));
            TRY(json_set(mapping, member->string, copy));
        }
    }
    return OK;
}

static Status read_members(Reader *reader, int depth, cJSON *mapping) {
    TRY(advance(reader));
    while (reader->event.type != YAML_MAPPING_END_EVENT) {
        TRY(read_member(reader, depth, mapping));
        TRY(advance(reader));
    }
    cJSON *sources = cJSON_DetachItemFromObjectCaseSensitive(mapping, "<<");
    Status status = merge(reader, mapping, sources);
    cJSON_Delete(sources);
    return status;
}

static Status read_contents(Reader *reader, int depth, const yaml_char_t *tag, cJSON **node) {
    yaml_event_type_t type = reader->event.type;
    if (depth > DEEPEST)
        return FAIL(ERR_INPUT, "it is nested more than %d deep", DEEPEST);
    if (tag && fnmatch("tag:yaml.org,2002:@(str|int|float|bool|null|seq|map|python/tuple)",
                       (const char *)tag, FNM_EXTMATCH) != 0)
        return FAIL(ERR_INPUT, "a tag after ! is not supported; write the value itself");
    if (type == YAML_SCALAR_EVENT)
        TRY(create_scalar(&reader->event, node));
    else
        *node = type == YAML_SEQUENCE_START_EVENT ? cJSON_CreateArray() : cJSON_CreateObject();
    if (!*node)
        return out_of_memory();
    (*node)->valueint = reader->line;
    TRY(add_weight(reader, own_weight(*node)));
    return type == YAML_SEQUENCE_START_EVENT  ? read_items(reader, depth + 1, *node)
           : type == YAML_MAPPING_START_EVENT ? read_members(reader, depth + 1, *node)
                                              : OK;
}

static Status read_node(Reader *reader, int depth, cJSON **node) {
    const yaml_event_t *event = &reader->event;
    if (event->type == YAML_ALIAS_EVENT)
        return read_alias(reader, node);
    /* The events of all three kinds of node start with these two. */
    const yaml_char_t *anchor = event->data.scalar.anchor, *tag = event->data.scalar.tag;
    char *name = NULL;
    cJSON *copy;
    Status status;
    if (anchor)
        TRY(memory_copy_string(&name, (const char *)anchor));
    TRY_GOTO(read_contents(reader, depth, tag, node));
    if (name) {
        TRY_GOTO(copy_node(reader, *node, &copy));
        status = json_set(reader->anchors, name, copy);
    }
done:
    free(name);
    return status;
}

static Status read_stream(Reader *reader, cJSON **root) {
    TRY(advance(reader));
    for (;;) {
        TRY(advance(reader));
        if (reader->event.type == YAML_STREAM_END_EVENT)
            break;
        cJSON *document = NULL;
        TRY(advance(reader));
        Status status = read_node(reader, 0, &document);
        if (status == OK && !cJSON_IsNull(document) && *root)
            status = FAIL(ERR_INPUT, "a second document ends here; a config has one");
        if (status != OK || cJSON_IsNull(document))
            cJSON_Delete(document);
        else
            *root = document;
        TRY(status);
        TRY(advance(reader));
    }
    if (!*root && !(*root = cJSON_CreateObject()))
        return out_of_memory();
    reader->line = node_line(*root);
    if (cJSON_IsObject(*root))
        return OK;
    TRY(check_space_after_key(reader, reader->line));
    return FAIL(ERR_INPUT, "a config has lines of \"flag: value\"");
}

/* JSON writes a character beyond U+FFFF as two escapes, which YAML lacks. */
static void join_surrogates(Text *joined, Str json) {
    enum { PAIR = sizeof "\\uD83D\\uDE00" - 1 };
    for (size_t at = 0, step; at < json.length; at += step) {
        char pair[PAIR + 1] = "";
        if (json.bytes[at] == '\\')
            memcpy(pair, json.bytes + at, MIN(PAIR, json.length - at));
        if (*pair && fnmatch("?ud[89ab][0-9a-f][0-9a-f]\\\\ud[c-f][0-9a-f][0-9a-f]", pair,
                             FNM_CASEFOLD) == 0) {
            unsigned long high = strtoul(pair + 2, NULL, 16), low = strtoul(pair + 8, NULL, 16);
            text_printf(joined, "\\U%08lX", 0x10000 + ((high & 0x3FF) << 10 | (low & 0x3FF)));
            step = PAIR;
        } else {
            step = MIN(*pair ? 2 : 1, json.length - at);
            text_append(joined, (Str){json.bytes + at, step});
        }
    }
}

static bool is_json(Str source) {
    size_t at = 0;
    while (at < source.length && strchr(" \t\r\n\xEF\xBB\xBF", source.bytes[at]))
        at++;
    return at < source.length && source.bytes[at] == '{';
}

Status document_parse(Str source, const char *name, cJSON **root) {
    Reader reader = {.source = source};
    Text joined = {0};
    *root = NULL;
    if (source.length > LARGEST_DOCUMENT)
        return FAIL(ERR_INPUT, "%s is over %d KiB, which is too large for a config", name,
                    LARGEST_DOCUMENT >> 10);
    if (is_json(source)) {
        join_surrogates(&joined, source);
        reader.source = text_str(&joined);
    }
    reader.anchors = cJSON_CreateObject();
    bool ready = yaml_parser_initialize(&reader.parser) && reader.anchors && !joined.failed;
    if (ready)
        yaml_parser_set_input_string(&reader.parser, (const unsigned char *)reader.source.bytes,
                                     reader.source.length);
    Status status = ready ? read_stream(&reader, root) : out_of_memory();
    if (status != OK) {
        cJSON_Delete(*root);
        *root = NULL;
    }
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    cJSON_Delete(reader.anchors);
    text_free(&joined);
    return AT(status, "%s:%d", name, reader.line);
}

Status document_load(const char *path, cJSON **root) {
    Text source = {0};
    Status status = file_read_start(path, LARGEST_DOCUMENT + 1, &source);
    if (status == OK)
        status = document_parse(text_str(&source), path, root);
    text_free(&source);
    return status;
}

static bool is_json_number(const char *word) {
    return strlen(word) < 64 && fnmatch("?(-)@(0|[1-9]*([0-9]))?(.+([0-9]))?([eE]?([-+])+([0-9]))",
                                        word, FNM_EXTMATCH) == 0;
}

void node_write_json(Text *json, const cJSON *node) {
    bool on, mapping = cJSON_IsObject(node);
    if (cJSON_IsNull(node)) {
        text_printf(json, "null");
    } else if (cJSON_IsRaw(node) && word_is_boolean(node->valuestring, &on)) {
        text_printf(json, "%s", on ? "true" : "false");
    } else if (cJSON_IsRaw(node) && is_json_number(node->valuestring)) {
        text_printf(json, "%s", node->valuestring);
    } else if (node_is_scalar(node)) {
        json_write_string(json, str_from(node->valuestring));
    } else {
        text_printf(json, "%c", mapping ? '{' : '[');
        for (const cJSON *child = node->child; child; child = child->next) {
            if (mapping)
                json_write_key(json, child);
            node_write_json(json, child);
            text_printf(json, "%s", child->next ? ", " : "");
        }
        text_printf(json, "%c", mapping ? '}' : ']');
    }
}
