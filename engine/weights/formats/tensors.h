/* Named tensors in files, whatever their format. */
#pragma once

#include "base/dtype.h"
#include "base/file.h"

typedef struct {
    int rank;
    int64_t sizes[8];
} Shape;

bool shape_equal(Shape a, Shape b);
/* Saturates, as size_multiply() does. */
size_t shape_bytes(Shape shape, DataType type);

/* As [2, 3]. */
typedef struct {
    char text[192];
} ShapeText;
ShapeText shape_text(Shape shape);

typedef struct Coding Coding;

typedef struct {
    char *name;
    Shape shape;
    char type_name[16];
    DataType type; /* TYPE_COUNT for one that cannot be read, such as an integer type */
    int file;
    uint64_t offset; /* of its data in that file */
    uint64_t bytes;  /* of that, in safetensors */
    Coding *coding;  /* NULL unless it was saved quantized; owned */
    /* 0 if the elements follow each other there. Otherwise it is a view, such as a transposed one,
     * with these steps for each index and this many elements from its first to its last. */
    size_t span;
    int64_t strides[8];
} StoredTensor;

typedef struct {
    char *path;
    int descriptor;
    uint64_t size;
} StoredFile;

/* What safetensors headers say about their writer. */
typedef struct {
    bool spaced_shapes;      /* "shape":[2, 3]: Quartet's; no Python library leaves that space */
    char score_position[24]; /* as the metadata records it; otherwise empty */
    int base_bits; /* 4 or 8 for an adapter that was trained on a base of so many, and their sum */
    uint64_t base_digest; /* WeightSurvey.digest of an adapter's base in training; 0 if unknown */
} WeightMarks;

/* Zeroed, it is empty. */
typedef struct {
    StoredTensor *tensors; /* sorted by name */
    size_t count, capacity;
    StoredFile *files;
    size_t file_count, file_capacity;
    WeightMarks marks;
} TensorFiles;

/* The start of what coded.c knows of a tensor. */
struct Coding {
    Status (*read)(const TensorFiles *, const StoredTensor *, size_t first, size_t count, float *);
    size_t passed; /* elements before its first; see tensor_files_keep_row() */
};

/* For a format's reader, once it has added a file's tensors. */
void tensor_files_sort(TensorFiles *stored);
void tensor_files_close(TensorFiles *stored);

/* NULL if there is none of that name. */
const StoredTensor *tensor_files_find(const TensorFiles *stored, const char *name);

/* Makes one of its matrices a single row of what it was. */
void tensor_files_keep_row(TensorFiles *stored, const StoredTensor *matrix, int row);

/* Reads `count` elements from `first` on, widened to fp32. */
MUST_USE Status tensor_files_read(const TensorFiles *stored, const StoredTensor *tensor,
                                  size_t first, size_t count, float *values);

/* In safetensors, a TensorSource may give this type: U8, which it writes as it is. */
#define TYPE_RAW_BYTES TYPE_COUNT

/* What to write. `write` is called once for each tensor, in order, and passes all its elements to
 * tensor_write(), in as many calls as it likes. A name lasts until the next call of `describe`. */
typedef struct {
    int count;
    DataType type;
    uint64_t shard_bytes; /* a shard is no larger, unless one tensor is */
    void *context;
    const char *(*describe)(void *context, int tensor, Shape *shape); /* gives its name */
    Status (*write)(void *context, int tensor, FileWriter *file);
    /* NULL, or a second name for tensor 0, which a format that can share storage adds. */
    const char *alias;
    const char *score_position;                     /* NULL, or a mark for a safetensors header */
    DataType (*type_of)(void *context, int tensor); /* NULL if all have `type` */
    int base_bits;                                  /* 0, or another mark */
    uint64_t base_digest;                           /* likewise */
} TensorSource;

static inline DataType source_type(const TensorSource *source, int tensor) {
    return source->type_of ? source->type_of(source->context, tensor) : source->type;
}

MUST_USE Status tensor_write(FileWriter *file, DataType type, const float *values, size_t count);
/* Refuses a finite number that `type` would turn into infinity. `name` is the tensor's. */
MUST_USE Status type_check_range(DataType type, const float *values, size_t count,
                                 const char *name);
