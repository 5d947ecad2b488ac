/* A folder's weights in the safetensors format: one file, or shards with an index. */
#pragma once

#include "base/dtype.h"
#include "base/file.h"

typedef struct {
    int rank;
    int64_t sizes[8];
} Shape;

bool shape_equal(Shape a, Shape b);

/* As [2, 3]. */
typedef struct {
    char text[192];
} ShapeText;
ShapeText shape_text(Shape shape);

typedef struct {
    char *name;
    Shape shape;
    char type_name[16];
    DataType type; /* TYPE_COUNT for one that cannot be read, such as an integer type */
    int file;
    uint64_t offset; /* of its data in that file */
} StoredTensor;

typedef struct {
    char *path;
    int descriptor;
} StoredFile;

/* Zeroed, it is empty. */
typedef struct {
    StoredTensor *tensors; /* sorted by name */
    size_t count, capacity;
    StoredFile *files;
    size_t file_count, file_capacity;
} Safetensors;

bool safetensors_present(const char *folder);

/* Each reads headers only, and checks that every tensor lies within its file. Close on failure too.
 */
MUST_USE Status safetensors_open(Safetensors *stored, const char *folder);
MUST_USE Status safetensors_open_file(Safetensors *stored, const char *path);
void safetensors_close(Safetensors *stored);

/* NULL if there is none of that name. */
const StoredTensor *safetensors_find(const Safetensors *stored, const char *name);

/* Reads `count` elements from `first` on, widened to fp32. */
MUST_USE Status safetensors_read(const Safetensors *stored, const StoredTensor *tensor,
                                 size_t first, size_t count, float *values);

/* What to write. `write` is called once for each tensor, in order, and passes all its elements to
 * safetensors_write(), in as many calls as it likes. */
typedef struct {
    int count;
    DataType type;
    uint64_t shard_bytes; /* a shard is no larger, unless one tensor is */
    void *context;
    const char *(*describe)(void *context, int tensor, Shape *shape); /* gives its name */
    Status (*write)(void *context, int tensor, FileWriter *file);
} SafetensorsSource;

/* Removes the weights that have the standard names, which a loader might take for newer ones. */
MUST_USE Status safetensors_remove(const char *folder);

MUST_USE Status safetensors_save(const SafetensorsSource *source, const char *folder);
MUST_USE Status safetensors_write(FileWriter *file, DataType type, const float *values,
                                  size_t count);
