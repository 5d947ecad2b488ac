/* Runs of token ids. */
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

/* Ids that someone else owns. */
typedef struct {
    const int32_t *ids;
    int count;
} Tokens;

/* A growing list. Zeroed, it is empty. */
typedef struct {
    int32_t *ids;
    size_t count, capacity;
} TokenList;

MUST_USE static inline Status token_list_append(TokenList *list, Tokens more) {
    if (more.count == 0)
        return OK;
    TRY(GROW(list->ids, list->capacity, list->count + (size_t)more.count));
    memcpy(list->ids + list->count, more.ids, (size_t)more.count * sizeof *more.ids);
    list->count += (size_t)more.count;
    return OK;
}

MUST_USE static inline Status token_list_push(TokenList *list, int32_t id) {
    return token_list_append(list, (Tokens){&id, 1});
}

static inline void token_list_free(TokenList *list) {
    free(list->ids);
    *list = (TokenList){0};
}

/* How many ids the two share at their start. */
static inline int tokens_common_prefix(Tokens a, Tokens b) {
    int count = 0;
    while (count < MIN(a.count, b.count) && a.ids[count] == b.ids[count])
        count++;
    return count;
}
