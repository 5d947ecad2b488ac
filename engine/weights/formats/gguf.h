/* Writing GGUF, version 3: typed keys, a list of tensors, and their data. */
#pragma once

#include "engine/weights/formats/tensors.h"

/* Of a tensor. The numbers are the format's. */
typedef enum { GGUF_F32 = 0, GGUF_F16 = 1, GGUF_Q8_0 = 8, GGUF_BF16 = 30 } GgufType;
enum { GGUF_Q8_BLOCK = 32 }; /* a row of that type is whole blocks of so many elements */

/* Of a key's value, or of the items of its list. */
typedef enum {
    GGUF_UINT32 = 4,
    GGUF_INT32 = 5,
    GGUF_FLOAT32 = 6,
    GGUF_BOOL = 7,
    GGUF_STRING = 8,
    GGUF_LIST = 9
} GgufKind;

/* All that comes before the data. Zeroed, it is empty. A failure to allocate sticks. */
typedef struct {
    const char *scope; /* before each key that starts with a dot */
    Text keys, tensors;
    uint64_t key_count, tensor_count, data_bytes;
} GgufHeader;

void gguf_header_free(GgufHeader *header);

void gguf_add_integer(GgufHeader *header, const char *key, uint32_t value);
void gguf_add_float(GgufHeader *header, const char *key, float value);
void gguf_add_bool(GgufHeader *header, const char *key, bool value);
void gguf_add_string(GgufHeader *header, const char *key, Str value);

/* The next `count` calls of the two below give its items. */
void gguf_add_list(GgufHeader *header, const char *key, GgufKind kind, uint64_t count);
void gguf_append_number(GgufHeader *header, GgufKind kind, double value);
void gguf_append_string(GgufHeader *header, Str value);

/* The shape is as PyTorch gives it, with a row's length last. */
void gguf_add_tensor(GgufHeader *header, const char *name, Shape shape, GgufType type);

/* After the header, each tensor in its turn is written in whole rows, and then ended. */
MUST_USE Status gguf_write_header(FileWriter *file, const GgufHeader *header);
MUST_USE Status gguf_write_values(FileWriter *file, GgufType type, const float *values,
                                  size_t count);
MUST_USE Status gguf_end_tensor(FileWriter *file, Shape shape, GgufType type);

/* To which its values are rounded; for blocks, before they are quantized. */
static inline DataType gguf_plain_type(GgufType type) {
    return type == GGUF_F16 ? TYPE_F16 : type == GGUF_BF16 ? TYPE_BF16 : TYPE_F32;
}
