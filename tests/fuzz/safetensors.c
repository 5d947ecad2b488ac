/* The input is a safetensors file, or the files of a folder with an index. One that opens with a
 * brace is a line of JSON and the data, and gets the length that mutation would rarely hit. */
#include "engine/weights/formats/safetensors.h"

#include <string.h>

#include "engine/weights/formats/coded.h"
#include "tests/fuzz/tensors.h"

static const char *const NAMES[] = {"model.safetensors.index.json", "model.safetensors", "a", "b",
                                    NULL};

static const char *write_with_length(Str input) {
    Str header = fuzz_take_until(&input, "\n");
    Text file = {0};
    text_append(&file, (Str){(const char *)&(uint64_t){header.length}, sizeof(uint64_t)});
    text_append(&file, header);
    text_append(&file, input);
    const char *path = fuzz_file("a", text_str(&file));
    text_free(&file);
    return path;
}

static Status open_folder(TensorFiles *stored, const char *folder) {
    TRY(format_open(&safetensors_format, stored, folder));
    for (size_t i = 0; i < stored->file_count; i++)
        REQUIRE(strrchr(stored->files[i].path, '/') == stored->files[i].path + strlen(folder));
    return OK;
}

Status fuzz_safetensors(Str input) {
    TensorFiles stored = {0};
    char first = input.length ? input.bytes[0] : 0;
    if (first == '=')
        return fuzz_read_tensors(&stored, open_folder(&stored, fuzz_folder(NAMES, input)));
    const char *path = first == '{' ? write_with_length(input) : fuzz_file("a", input);
    Status status = format_open_file(&safetensors_format, &stored, path);
    if (status == OK)
        status = coded_tensors_join(&stored, (int[]){2, 2});
    return fuzz_read_tensors(&stored, status);
}
