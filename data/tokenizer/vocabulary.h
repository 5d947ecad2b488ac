/* Token spellings by id, and ids by spelling. */
#pragma once

#include <stdint.h>

#include "base/json.h"

enum { NO_TOKEN = -1 };

typedef struct {
    uint32_t offset, length; /* in Vocabulary.spellings */
    bool defined;
} VocabularyEntry;

/* Zeroed, it is empty. Ids may have gaps. */
typedef struct {
    Text spellings;
    VocabularyEntry *entries; /* [size] */
    size_t entry_capacity;
    int32_t size;      /* one more than the highest id */
    int32_t count;     /* ids in use */
    int32_t *slots;    /* open addressing; id + 1, or 0 for a free slot */
    size_t slot_count; /* a power of two, at least twice `count` */
} Vocabulary;

/* Refuses an id or a spelling that is taken. */
MUST_USE Status vocabulary_add(Vocabulary *vocabulary, Str spelling, int32_t id);

/* Adds every member of {"spelling": id, ...}. */
MUST_USE Status vocabulary_read(Vocabulary *vocabulary, const cJSON *object);

int32_t vocabulary_find(const Vocabulary *vocabulary, Str spelling); /* or NO_TOKEN */

/* Empty for an id that is not in use. Valid until the next addition. */
Str vocabulary_spelling(const Vocabulary *vocabulary, int32_t id);

void vocabulary_free(Vocabulary *vocabulary);
