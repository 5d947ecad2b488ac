/* Cuts arrays out of one block. An arena without a block only counts, and hands out NULL: so the
 * code that lays memory out is also the code that plans its size. */
#pragma once

#include <assert.h>

#include "base/memory.h"

enum { ARENA_ALIGNMENT = 256 };

typedef struct {
    char *block;
    size_t size, used;
} Arena;

static inline void *arena_take(Arena *arena, size_t count, size_t element_size) {
    size_t start = arena->used;
    size_t padded = size_add(size_multiply(count, element_size), ARENA_ALIGNMENT - 1);
    arena->used = size_add(start, padded - padded % ARENA_ALIGNMENT);
    if (!arena->block)
        return NULL;
    assert(arena->used <= arena->size);
    return arena->block + start;
}

/* Points `pointer` at the next `count` elements. */
#define TAKE(arena, pointer, count) ((pointer) = arena_take((arena), (count), sizeof *(pointer)))
