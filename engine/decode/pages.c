#include "engine/decode/pages.h"

PagePool pages_carve(Arena *arena, int size) {
    PagePool pool = {size, .free = {0, size}};
    TAKE(arena, pool.previous, size);
    TAKE(arena, pool.references, size);
    for (int page = 0; pool.previous && page < size; page++)
        pool.previous[page] = page + 1;
    return pool;
}

static int32_t pop(const PagePool *pool, PageList *list) {
    int32_t page = list->last;
    assert(list->count > 0);
    *list = (PageList){pool->previous[page], list->count - 1};
    return page;
}

static void push(PagePool *pool, PageList *list, int32_t page) {
    pool->previous[page] = list->last;
    *list = (PageList){page, list->count + 1};
}

PageList pages_share(PagePool *pool, PageList list, int count) {
    while (list.count > count)
        pop(pool, &list);
    for (PageList rest = list; rest.count > 0;)
        pool->references[pop(pool, &rest)]++;
    return list;
}

PageList pages_extend(PagePool *pool, PageList list, int count) {
    for (int i = 0; i < count; i++) {
        push(pool, &list, pop(pool, &pool->free));
        pool->references[list.last] = 1;
    }
    return list;
}

void pages_release(PagePool *pool, PageList list) {
    while (list.count > 0) {
        int32_t page = pop(pool, &list);
        if (--pool->references[page] == 0)
            push(pool, &pool->free, page);
    }
}

int pages_map(const PagePool *pool, PageList list, PageTable *table) {
    int first = table->count;
    table->count += list.count;
    assert(table->count <= table->capacity);
    for (int at = table->count - 1; at >= first; at--)
        table->entries[at] = pop(pool, &list);
    return first * KV_PAGE;
}
