#include "engine/weights/formats/tensors.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/memory.h"

enum { CONVERTED_AT_ONCE = 1 << 15, GATHERED_AT_ONCE = 1 << 10 };

bool shape_equal(Shape a, Shape b) {
    return a.rank == b.rank && memcmp(a.sizes, b.sizes, a.rank * sizeof *a.sizes) == 0;
}

ShapeText shape_text(Shape shape) {
    ShapeText out = {"["};
    size_t used = 1;
    for (int i = 0; i < shape.rank; i++)
        used += snprintf(out.text + used, sizeof out.text - used, "%s%" PRId64, i ? ", " : "",
                         shape.sizes[i]);
    out.text[used] = ']';
    return out;
}

size_t shape_bytes(Shape shape, DataType type) {
    size_t bytes = type_size(type);
    for (int i = 0; i < shape.rank; i++)
        bytes = size_multiply(bytes, shape.sizes[i]);
    return bytes;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const StoredTensor *)a)->name, ((const StoredTensor *)b)->name);
}

void tensor_files_sort(TensorFiles *stored) {
    if (stored->count > 0)
        qsort(stored->tensors, stored->count, sizeof *stored->tensors, by_name);
}

void tensor_files_close(TensorFiles *stored) {
    for (size_t i = 0; i < stored->count; i++) {
        free(stored->tensors[i].name);
        free(stored->tensors[i].coding);
    }
    for (size_t i = 0; i < stored->file_count; i++) {
        if (stored->files[i].descriptor >= 0)
            close(stored->files[i].descriptor);
        free(stored->files[i].path);
    }
    free(stored->tensors);
    free(stored->files);
    *stored = (TensorFiles){0};
}

const StoredTensor *tensor_files_find(const TensorFiles *stored, const char *name) {
    StoredTensor key = {.name = (char *)name};
    return stored->count ? bsearch(&key, stored->tensors, stored->count, sizeof key, by_name)
                         : NULL;
}

void tensor_files_keep_row(TensorFiles *stored, const StoredTensor *matrix, int row) {
    StoredTensor *own = &stored->tensors[matrix - stored->tensors];
    size_t passed = row * (own->span > 0 ? own->strides[0] : own->shape.sizes[1]);
    if (own->coding)
        own->coding->passed = passed;
    else
        own->offset += passed * type_size(own->type);
    own->span -= own->span > 0 ? passed : 0;
    own->shape.sizes[0] = 1;
}

/* Where a view has the element that comes `index`-th in order, in elements from its first. */
static size_t place_in_view(const StoredTensor *tensor, size_t index) {
    size_t place = 0;
    for (int i = tensor->shape.rank - 1; i >= 0; index /= tensor->shape.sizes[i--])
        place += index % tensor->shape.sizes[i] * tensor->strides[i];
    return place;
}

static void gather(const StoredTensor *tensor, const char *data, size_t first, size_t count,
                   float *values) {
    size_t size = type_size(tensor->type);
    float gathered[GATHERED_AT_ONCE];
    for (size_t done = 0; done < count; done += GATHERED_AT_ONCE) {
        size_t part = MIN(GATHERED_AT_ONCE, count - done);
        for (size_t i = 0; i < part; i++)
            memcpy((char *)gathered + i * size,
                   data + place_in_view(tensor, first + done + i) * size, size);
        type_widen(values + done, gathered, tensor->type, part);
    }
}

/* Neighbours in a view lie far apart in the file, so it is mapped, not read an element a call. */
static Status read_view(StoredFile file, const StoredTensor *tensor, size_t first, size_t count,
                        float *values) {
    size_t lead = tensor->offset % sysconf(_SC_PAGESIZE);
    size_t bytes = lead + tensor->span * type_size(tensor->type);
    char *pages =
        mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, file.descriptor, (off_t)(tensor->offset - lead));
    if (pages == MAP_FAILED)
        return FAIL(ERR_SYSTEM, "cannot map tensor %s of %s: %s", tensor->name, file.path,
                    strerror(errno));
    gather(tensor, pages + lead, first, count, values);
    munmap(pages, bytes);
    return OK;
}

Status tensor_files_read(const TensorFiles *stored, const StoredTensor *tensor, size_t first,
                         size_t count, float *values) {
    StoredFile file = stored->files[tensor->file];
    if (tensor->coding)
        return tensor->coding->read(stored, tensor, first, count, values);
    if (tensor->span > 0)
        return read_view(file, tensor, first, count, values);
    size_t size = type_size(tensor->type);
    uint64_t offset = tensor->offset + first * size;
    if (tensor->type == TYPE_F32)
        return file_read_at(file.descriptor, file.path, offset, values, count * size);
    uint16_t halves[CONVERTED_AT_ONCE];
    for (size_t done = 0; done < count; done += CONVERTED_AT_ONCE) {
        size_t part = MIN(CONVERTED_AT_ONCE, count - done);
        TRY(file_read_at(file.descriptor, file.path, offset + done * size, halves, part * size));
        type_widen(values + done, halves, tensor->type, part);
    }
    return OK;
}

Status tensor_write(FileWriter *file, DataType type, const float *values, size_t count) {
    if (type == TYPE_F32)
        return file_writer_write(file, values, count * sizeof *values);
    uint16_t halves[CONVERTED_AT_ONCE];
    for (size_t done = 0; done < count; done += CONVERTED_AT_ONCE) {
        size_t part = MIN(CONVERTED_AT_ONCE, count - done);
        type_narrow(halves, type, values + done, part);
        TRY(file_writer_write(file, halves, part * sizeof *halves));
    }
    return OK;
}

Status type_check_range(DataType type, const float *values, size_t count, const char *name) {
    enum { F16_LIMIT = 65520 }; /* the least that rounds to infinity */
    for (size_t i = 0; type == TYPE_F16 && i < count; i++)
        if (fabsf(values[i]) >= F16_LIMIT)
            return FAIL(ERR_NUMERIC, "tensor %s holds %g, which is beyond f16; use --outtype bf16",
                        name, values[i]);
    return OK;
}
