/* A file is the length of its header (8 bytes, little-endian), the header (JSON: for each tensor a
 * type, a shape and a range of bytes), and the data. */
#include "engine/weights/formats/safetensors.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"

#define SINGLE "model.safetensors"
#define INDEX "model.safetensors.index.json"
#define SHARD "model-%05d-of-%05d.safetensors"
#define METADATA "__metadata__"
#define SCORE_POSITION "quartet_score_position"
#define BASE_BITS "quartet_base_bits"
#define BASE_DIGEST "quartet_base_digest"

enum { MAX_HEADER_BYTES = 100000000 };

static const char *const stored_type_names[] = {"F32", "BF16", "F16", [TYPE_RAW_BYTES] = "U8"};

/* Reads a list of whole numbers. False if it is anything else, or too long. */
static bool read_sizes(const cJSON *list, Shape *shape) {
    const cJSON *item;
    *shape = (Shape){0};
    cJSON_ArrayForEach(item, list) {
        double size = item->valuedouble;
        if (shape->rank == COUNT_OF(shape->sizes) || !cJSON_IsNumber(item) || size < 0 ||
            size > 0x1p53 || size != floor(size))
            return false;
        shape->sizes[shape->rank++] = (int64_t)size;
    }
    return cJSON_IsArray(list);
}

static Status add_tensor(TensorFiles *stored, const cJSON *entry, uint64_t data_start,
                         uint64_t data_bytes) {
    StoredTensor tensor = {0};
    const char *type_name = cJSON_GetStringValue(json_member(entry, "dtype"));
    Shape range;
    if (!type_name || !read_sizes(json_member(entry, "shape"), &tensor.shape) ||
        !read_sizes(json_member(entry, "data_offsets"), &range) || range.rank != 2)
        return FAIL(ERR_INPUT, "the entry of tensor %s is malformed" DAMAGED, entry->string);
    snprintf(tensor.type_name, sizeof tensor.type_name, "%s", type_name);
    while (tensor.type < TYPE_COUNT && strcmp(type_name, stored_type_names[tensor.type]) != 0)
        tensor.type++;
    uint64_t begin = range.sizes[0], end = range.sizes[1];
    if (begin > end || end > data_bytes ||
        (tensor.type < TYPE_COUNT && end - begin != shape_bytes(tensor.shape, tensor.type)))
        return FAIL(ERR_INPUT, "tensor %s does not fit its place" DAMAGED, entry->string);
    tensor.offset = data_start + begin;
    tensor.bytes = end - begin;
    return format_add_tensor(stored, str_from(entry->string), tensor);
}

static bool has_spaced_shape(const char *header) {
    static const char start[] = "\"shape\":[";
    for (const char *at = header; (at = strstr(at, start));) {
        at += strlen(start);
        at += strspn(at, "0123456789");
        if (at[0] == ',')
            return at[1] == ' ';
    }
    return false;
}

static void read_marks(WeightMarks *marks, const char *text, const cJSON *header) {
    const cJSON *metadata = json_member(header, METADATA);
    const char *position = cJSON_GetStringValue(json_member(metadata, SCORE_POSITION));
    const char *bits = cJSON_GetStringValue(json_member(metadata, BASE_BITS));
    const char *digest = cJSON_GetStringValue(json_member(metadata, BASE_DIGEST));
    if (digest)
        marks->base_digest = strtoull(digest, NULL, 16);
    if (bits)
        marks->base_bits = strcmp(bits, "4") == 0 ? 4 : strcmp(bits, "8") == 0 ? 8 : 0;
    marks->spaced_shapes |= has_spaced_shape(text);
    if (position)
        snprintf(marks->score_position, sizeof marks->score_position, "%s", position);
}

static Status read_header(TensorFiles *stored, StoredFile file) {
    const char *path = file.path;
    uint64_t length = 0;
    if (file.size >= sizeof length)
        TRY(file_read_at(file.descriptor, path, 0, &length, sizeof length));
    if (length == 0 || length > MAX_HEADER_BYTES || length > file.size - sizeof length)
        return FAIL(ERR_INPUT, "%s has no safetensors header" DAMAGED, path);
    char *text;
    cJSON *header = NULL;
    const cJSON *entry;
    uint64_t data_start = sizeof length + length;
    Status status;
    TRY(ALLOC(text, length + 1));
    TRY_GOTO(file_read_at(file.descriptor, path, sizeof length, text, length));
    TRY_GOTO(json_parse((Str){text, length}, path, 1, &header));
    if (!cJSON_IsObject(header))
        TRY_GOTO(FAIL(ERR_INPUT, "%s: its header is not an object" DAMAGED, path));
    read_marks(&stored->marks, text, header);
    cJSON_ArrayForEach(entry, header) {
        if (strcmp(entry->string, METADATA) != 0)
            status = add_tensor(stored, entry, data_start, file.size - data_start);
        TRY_GOTO(AT(status, "%s", path));
    }
done:
    cJSON_Delete(header);
    free(text);
    return status;
}

const Format safetensors_format = {SINGLE, INDEX, read_header};

static size_t source_bytes(const TensorSource *source, int tensor) {
    Shape shape;
    source->describe(source->context, tensor, &shape);
    DataType type = source_type(source, tensor);
    return type == TYPE_RAW_BYTES ? shape_bytes(shape, TYPE_F32) / sizeof(float)
                                  : shape_bytes(shape, type);
}

/* The tensor after the last of the shard that starts at `first`. */
static int shard_end(const TensorSource *source, int first) {
    int end = first + 1;
    for (uint64_t bytes = source_bytes(source, first); end < source->count; end++)
        if ((bytes += source_bytes(source, end)) > source->shard_bytes)
            break;
    return end;
}

static Status write_header(const TensorSource *source, int first, int end, FileWriter *file) {
    Text header = {0};
    size_t offset = 0;
    text_printf(&header, "{\"" METADATA "\":{\"format\":\"pt\"");
    if (source->score_position)
        text_printf(&header, ",\"" SCORE_POSITION "\":\"%s\"", source->score_position);
    if (source->base_bits)
        text_printf(&header, ",\"" BASE_BITS "\":\"%d\"", source->base_bits);
    if (source->base_digest)
        text_printf(&header, ",\"" BASE_DIGEST "\":\"%016" PRIx64 "\"", source->base_digest);
    text_printf(&header, "}");
    for (int i = first; i < end; offset += source_bytes(source, i++)) {
        Shape shape;
        const char *name = source->describe(source->context, i, &shape);
        text_printf(&header, ",\"%s\":{\"dtype\":\"%s\",\"shape\":%s,\"data_offsets\":[%zu,%zu]}",
                    name, stored_type_names[source_type(source, i)], shape_text(shape).text, offset,
                    offset + source_bytes(source, i));
    }
    text_printf(&header, "}%*s", (int)(7 - header.length % 8), ""); /* aligns the data */
    uint64_t length = header.length;
    Status status;
    TRY_GOTO(text_status(&header));
    TRY_GOTO(file_writer_write(file, &length, sizeof length));
    TRY_GOTO(file_writer_write(file, header.bytes, header.length));
done:
    text_free(&header);
    return status;
}

static Status write_shard(const TensorSource *source, int first, int end, const char *folder,
                          const char *name) {
    Path path;
    FileWriter file = {0};
    Status status;
    TRY(path_join(&path, folder, name));
    TRY_GOTO(file_writer_open(&file, path.text));
    TRY_GOTO(write_header(source, first, end, &file));
    for (int i = first; i < end; i++)
        TRY_GOTO(source->write(source->context, i, &file));
    TRY_GOTO(file_writer_commit(&file));
done:
    file_writer_close(&file);
    return status;
}

static Status write_shards(const TensorSource *source, int shards, const char *folder) {
    Text index = {0};
    size_t total = 0;
    Status status;
    text_printf(&index, "{\n  \"weight_map\": {");
    for (int shard = 1, first = 0; shard <= shards; shard++) {
        char name[64];
        int end = shard_end(source, first);
        snprintf(name, sizeof name, SHARD, shard, shards);
        TRY_GOTO(write_shard(source, first, end, folder, name));
        for (Shape shape; first < end; total += source_bytes(source, first++))
            text_printf(&index, "%s\n    \"%s\": \"%s\"", first ? "," : "",
                        source->describe(source->context, first, &shape), name);
    }
    text_printf(&index, "\n  },\n  \"metadata\": {\"total_size\": %zu}\n}\n", total);
    TRY_GOTO(text_status(&index));
    TRY_GOTO(file_write(folder, INDEX, text_str(&index)));
done:
    text_free(&index);
    return status;
}

Status safetensors_save_file(const TensorSource *source, const char *folder, const char *name) {
    return write_shard(source, 0, source->count, folder, name);
}

Status safetensors_save(const TensorSource *source, const char *folder) {
    int shards = 0;
    for (int first = 0; first < source->count; first = shard_end(source, first))
        shards++;
    return shards == 1 ? safetensors_save_file(source, folder, SINGLE)
                       : write_shards(source, shards, folder);
}
