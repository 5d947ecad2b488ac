#include "base/memory.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static atomic_uint_fast64_t allocations;

static Status out_of_memory(size_t bytes) {
    return FAIL(ERR_SYSTEM, "out of memory: could not allocate %.1f MiB", bytes / 1048576.0);
}

void *memory_zeroed(size_t count, size_t element_size) {
    size_t bytes = size_multiply(count, element_size);
    void *block = bytes < PTRDIFF_MAX ? calloc(1, MAX(bytes, 1)) : NULL;
    if (!block)
        out_of_memory(bytes);
    allocations++;
    return block;
}

Status memory_grow(void *pointer_address, size_t *capacity, size_t needed, size_t element_size) {
    if (needed <= *capacity)
        return OK;
    size_t count = MAX(needed, size_multiply(*capacity, 2));
    size_t bytes = size_multiply(count, element_size);
    void *block;
    memcpy(&block, pointer_address, sizeof block);
    block = bytes < PTRDIFF_MAX ? realloc(block, bytes) : NULL;
    if (!block)
        return out_of_memory(bytes);
    allocations++;
    memcpy(pointer_address, &block, sizeof block);
    *capacity = count;
    return OK;
}

Status memory_copy_string(char **copy, const char *string) {
    size_t size = strlen(string) + 1;
    TRY(ALLOC(*copy, size));
    memcpy(*copy, string, size);
    return OK;
}

Status memory_map_pages(void **pages, size_t bytes) {
    *pages = mmap(NULL, MAX(bytes, 1), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (*pages == MAP_FAILED) {
        *pages = NULL;
        return out_of_memory(bytes);
    }
    allocations++;
    madvise(*pages, bytes, MADV_HUGEPAGE); /* only advice: small pages work too */
    return OK;
}

void memory_unmap_pages(void *pages, size_t bytes) {
    if (pages)
        munmap(pages, MAX(bytes, 1));
}

uint64_t memory_allocation_count(void) {
    return allocations;
}

/* A field of /proc/self/status that counts kilobytes; 0 where there is no such file. */
static size_t process_bytes(const char *field) {
    FILE *file = fopen("/proc/self/status", "r");
    if (!file)
        return 0;
    char line[256];
    size_t kilobytes = 0;
    while (fgets(line, sizeof line, file))
        if (strncmp(line, field, strlen(field)) == 0)
            kilobytes = strtoull(line + strlen(field), NULL, 10);
    fclose(file);
    return kilobytes * 1024;
}

size_t memory_resident_bytes(void) {
    return process_bytes("VmRSS:");
}

size_t memory_peak_bytes(void) {
    return process_bytes("VmHWM:");
}
