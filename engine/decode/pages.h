/* The host's account of a KV cache's pages. A prompt or an answer holds a list of them, which may
 * lie anywhere in the cache, and a page table puts each list at consecutive addresses. Lists may
 * start with the same pages, so each page knows the one before it, and they form trees. */
#pragma once

#include "base/arena.h"
#include "engine/device/ops.h"

/* Zeroed, it is empty. */
typedef struct {
    int32_t last, count;
} PageList;

typedef struct {
    int size;
    int32_t *previous;   /* [size] */
    int32_t *references; /* [size] the lists that hold each */
    PageList free;
} PagePool;

static inline int pages_for(int slots) {
    return CEIL_DIV(slots, KV_PAGE);
}

/* Every page is free. They are first taken in order. */
PagePool pages_carve(Arena *arena, int size);

/* A new list, which holds the first `count` pages of another. */
PageList pages_share(PagePool *pool, PageList list, int count);
/* Appends pages to a list. So many must be free. */
PageList pages_extend(PagePool *pool, PageList list, int count);
void pages_release(PagePool *pool, PageList list);

/* A KvCache's, as it is built on the host. */
typedef struct {
    int32_t *entries;
    int count, capacity;
} PageTable;

/* Appends the list, and gives the address of its first slot. */
int pages_map(const PagePool *pool, PageList list, PageTable *table);
