/* A config file, YAML or JSON, as a tree whose aliases and merge keys are resolved.
 *
 * Only a flag knows what type a scalar should have, so scalars keep their spelling: a plain one is
 * a cJSON_Raw, and any other a cJSON_String. */
#pragma once

#include "base/json.h"

enum { LARGEST_DOCUMENT = 256 << 10 };

/* Gives a mapping, which the caller owns. `name` is for messages. */
MUST_USE Status document_parse(Str source, const char *name, cJSON **root);
MUST_USE Status document_load(const char *path, cJSON **root);

/* Of a member's key, or of any other node. */
static inline int node_line(const cJSON *node) {
    return node->valueint;
}

static inline bool node_is_scalar(const cJSON *node) {
    return cJSON_IsRaw(node) || cJSON_IsString(node);
}

/* The pattern is the shell's, with its extensions such as @(this|that). */
bool name_matches(const char *pattern, const char *name);

/* False unless `word` is true, yes or on, or false, no or off, in any case. */
bool word_is_boolean(const char *word, bool *value);

/* As JSON, in which a plain scalar is a boolean or a number if it can be one. */
void node_write_json(Text *json, const cJSON *node);
