#include "engine/weights/formats/gguf.h"

#include <assert.h>
#include <math.h>

#include "base/memory.h"
#include "engine/weights/formats/format.h"

enum { VERSION = 3, ALIGNMENT = 32, BLOCKS_AT_ONCE = 1024 };

/* An element is its level times the scale, which is in f16. */
typedef struct {
    uint16_t scale;
    int8_t levels[GGUF_Q8_BLOCK];
} Q8Block;

void gguf_header_free(GgufHeader *header) {
    text_free(&header->keys);
    text_free(&header->tensors);
}

static void append_string(Text *text, Str string) {
    append_little_endian(text, string.length, 8);
    text_append(text, string);
}

static void add_key(GgufHeader *header, const char *key, GgufKind kind) {
    const char *scope = *key == '.' ? header->scope : "";
    append_little_endian(&header->keys, strlen(scope) + strlen(key), 8);
    text_printf(&header->keys, "%s%s", scope, key);
    append_little_endian(&header->keys, kind, 4);
    header->key_count++;
}

void gguf_append_number(GgufHeader *header, GgufKind kind, double value) {
    float single = value;
    if (kind == GGUF_FLOAT32)
        text_append(&header->keys, (Str){(const char *)&single, sizeof single});
    else
        append_little_endian(&header->keys, (int64_t)value, kind == GGUF_BOOL ? 1 : 4);
}

void gguf_append_string(GgufHeader *header, Str value) {
    append_string(&header->keys, value);
}

static void add_number(GgufHeader *header, const char *key, GgufKind kind, double value) {
    add_key(header, key, kind);
    gguf_append_number(header, kind, value);
}

void gguf_add_integer(GgufHeader *header, const char *key, uint32_t value) {
    add_number(header, key, GGUF_UINT32, value);
}

void gguf_add_float(GgufHeader *header, const char *key, float value) {
    add_number(header, key, GGUF_FLOAT32, value);
}

void gguf_add_bool(GgufHeader *header, const char *key, bool value) {
    add_number(header, key, GGUF_BOOL, value);
}

void gguf_add_string(GgufHeader *header, const char *key, Str value) {
    add_key(header, key, GGUF_STRING);
    gguf_append_string(header, value);
}

void gguf_add_list(GgufHeader *header, const char *key, GgufKind kind, uint64_t count) {
    add_key(header, key, GGUF_LIST);
    append_little_endian(&header->keys, kind, 4);
    append_little_endian(&header->keys, count, 8);
}

static size_t data_bytes(Shape shape, GgufType type) {
    size_t bytes = shape_bytes(shape, gguf_plain_type(type));
    return type == GGUF_Q8_0 ? bytes / sizeof(float) / GGUF_Q8_BLOCK * sizeof(Q8Block) : bytes;
}

void gguf_add_tensor(GgufHeader *header, const char *name, Shape shape, GgufType type) {
    append_string(&header->tensors, str_from(name));
    append_little_endian(&header->tensors, shape.rank, 4);
    for (int i = shape.rank - 1; i >= 0; i--)
        append_little_endian(&header->tensors, shape.sizes[i], 8);
    append_little_endian(&header->tensors, type, 4);
    append_little_endian(&header->tensors, header->data_bytes, 8);
    header->data_bytes += CEIL_DIV(data_bytes(shape, type), ALIGNMENT) * ALIGNMENT;
    header->tensor_count++;
}

static Status pad(FileWriter *file, size_t written) {
    static const char zeros[ALIGNMENT];
    return file_writer_write(file, zeros, -written % ALIGNMENT);
}

Status gguf_write_header(FileWriter *file, const GgufHeader *header) {
    const struct {
        char magic[4];
        uint32_t version;
        uint64_t tensors, keys;
    } start = {{'G', 'G', 'U', 'F'}, VERSION, header->tensor_count, header->key_count};
    TRY(text_status(&header->keys));
    TRY(text_status(&header->tensors));
    TRY(file_writer_write(file, &start, sizeof start));
    TRY(file_writer_write(file, header->keys.bytes, header->keys.length));
    TRY(file_writer_write(file, header->tensors.bytes, header->tensors.length));
    return pad(file, sizeof start + header->keys.length + header->tensors.length);
}

static Q8Block quantize(const float values[GGUF_Q8_BLOCK]) {
    Q8Block block;
    float largest = 0;
    for (int i = 0; i < GGUF_Q8_BLOCK; i++)
        largest = MAX(largest, fabsf(values[i]));
    float scale = largest / INT8_MAX, inverse = isnormal(scale) ? 1 / scale : 0;
    type_narrow(&block.scale, TYPE_F16, &scale, 1);
    for (int i = 0; i < GGUF_Q8_BLOCK; i++)
        block.levels[i] = (int8_t)roundf(values[i] * inverse);
    return block;
}

Status gguf_write_values(FileWriter *file, GgufType type, const float *values, size_t count) {
    if (type != GGUF_Q8_0)
        return tensor_write(file, gguf_plain_type(type), values, count);
    assert(count % GGUF_Q8_BLOCK == 0);
    Q8Block blocks[BLOCKS_AT_ONCE];
    for (size_t left = count / GGUF_Q8_BLOCK, part; left > 0; left -= part) {
        part = MIN(left, BLOCKS_AT_ONCE);
        for (size_t i = 0; i < part; i++, values += GGUF_Q8_BLOCK)
            blocks[i] = quantize(values);
        TRY(file_writer_write(file, blocks, part * sizeof *blocks));
    }
    return OK;
}

Status gguf_end_tensor(FileWriter *file, Shape shape, GgufType type) {
    return pad(file, data_bytes(shape, type));
}
