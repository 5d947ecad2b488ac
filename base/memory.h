/* The one seam for host allocation, and size arithmetic. Everything here is released with free(),
 * except pages. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b)-1) / (b))

/* NaN stays NaN. */
static inline double clamp(double value, double least, double most) {
    return value < least ? least : value > most ? most : value;
}

/* Points `pointer` at `count` zeroed elements. */
#define ALLOC(pointer, count)                                                                      \
    (((pointer) = memory_zeroed((count), sizeof(__typeof__(*(pointer))))) ? OK : ERR_SYSTEM)

/* Makes room for `needed` elements, keeping the contents; `capacity` is a size_t that counts them.
 * On failure the array is as it was. */
#define GROW(pointer, capacity, needed)                                                            \
    memory_grow(&(pointer), &(capacity), (needed), sizeof(__typeof__(*(pointer))))

/* NULL on failure, with the message set. A count of zero gives a valid block. */
MUST_USE void *memory_zeroed(size_t count, size_t element_size);
MUST_USE Status memory_grow(void *pointer_address, size_t *capacity, size_t needed,
                            size_t element_size);
MUST_USE Status memory_copy_string(char **copy, const char *string);

/* Zeroed, page-aligned memory for tensors, on huge pages where the system grants them. */
MUST_USE Status memory_map_pages(void **pages, size_t bytes);
void memory_unmap_pages(void *pages, size_t bytes);

/* How many allocations this process has made through this file. Tests hold it still over a step. */
uint64_t memory_allocation_count(void);

/* Resident bytes of this process: now, and at their highest. */
size_t memory_resident_bytes(void);
size_t memory_peak_bytes(void);

/* Saturates at SIZE_MAX, which no allocator grants. */
static inline size_t size_multiply(size_t a, size_t b) {
    size_t product;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

static inline size_t size_add(size_t a, size_t b) {
    size_t sum;
    return __builtin_add_overflow(a, b, &sum) ? SIZE_MAX : sum;
}
