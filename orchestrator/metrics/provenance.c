#include "orchestrator/metrics/provenance.h"

#include <dnnl.h>
#include <fnmatch.h>
#include <gnu/libc-version.h>
#include <inttypes.h>
#include <nettle/sha2.h>
#include <nettle/version.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/json.h"
#include "base/log.h"
#include "orchestrator/output/output.h"

#define MODEL_FILE                                                                                 \
    "@(*.safetensors|*.index.json|*config.json|tokenizer.@(json|model)|vocab.json|merges.txt|"     \
    "@(added_tokens|special_tokens_map).json|chat_template.*)"
#define TORCH_FILE "@(pytorch|adapter)_model*.bin"

typedef struct {
    char text[2 * SHA256_DIGEST_SIZE + 1];
} Digest;

typedef struct {
    struct sha256_ctx state;
    double bytes;
} Hashing;

static Status hash_block(void *context, Str block) {
    Hashing *hashing = context;
    sha256_update(&hashing->state, block.length, (const uint8_t *)block.bytes);
    progress_update(hashing->bytes += (double)block.length);
    return OK;
}

/* The Hub's cache names a large file by its SHA-256, which saves reading it. */
static bool digest_from_cache(const char *path, Digest *digest) {
    Path target;
    const char *name = realpath(path, target.text) ? strrchr(target.text, '/') + 1 : "";
    size_t length = sizeof digest->text - 1;
    if (strlen(name) != length || strspn(name, "0123456789abcdef") != length ||
        fnmatch("*/blobs/*", target.text, 0) != 0)
        return false;
    memcpy(digest->text, name, sizeof digest->text);
    return true;
}

static Status digest_file(const char *path, uint64_t size, Digest *digest) {
    Hashing hashing = {0};
    uint8_t bytes[SHA256_DIGEST_SIZE];
    if (digest_from_cache(path, digest))
        return OK;
    sha256_init(&hashing.state);
    progress_begin("checksum of inputs", 0, (double)size);
    Status status = file_read_blocks(path, UINT64_MAX, hash_block, &hashing);
    progress_end();
#if NETTLE_VERSION_MAJOR >= 4
    sha256_digest(&hashing.state, bytes);
#else
    sha256_digest(&hashing.state, sizeof bytes, bytes);
#endif
    for (size_t i = 0; i < sizeof bytes; i++)
        snprintf(digest->text + 2 * i, 3, "%02x", bytes[i]);
    return status;
}

/* A pipe has been read, and so has neither a size nor a digest. */
static Status write_file(Text *json, const char *path, const char *name) {
    struct stat info;
    Digest digest;
    text_printf(json, "\n    {\"name\": ");
    json_write_string(json, str_from(name));
    if (stat(path, &info) == 0 && S_ISREG(info.st_mode)) {
        TRY(digest_file(path, (uint64_t)info.st_size, &digest));
        text_printf(json, ", \"bytes\": %" PRIu64 ", \"sha256\": \"%s\"", (uint64_t)info.st_size,
                    digest.text);
    }
    text_printf(json, "}");
    return OK;
}

static Status write_files(Text *json, const FileList *files, bool whole_paths) {
    text_printf(json, "\"files\": [");
    for (size_t i = 0; files && i < files->count; i++) {
        const char *path = files->paths[i];
        text_printf(json, "%s", i ? "," : "");
        TRY(write_file(json, path, whole_paths ? path : basename(path)));
    }
    text_printf(json, "]}");
    return OK;
}

typedef struct {
    FileList files;
    const char *pattern;
    bool has_safetensors;
} Listing;

static Status list_file(void *context, const char *folder, const char *name) {
    Listing *listing = context;
    Path path;
    if (fnmatch(listing->pattern, name, FNM_EXTMATCH) != 0)
        return OK;
    listing->has_safetensors |= fnmatch("*.safetensors", name, 0) == 0;
    TRY(path_join(&path, folder, name));
    return file_list_add(&listing->files, path.text);
}

static Status write_folder(Text *json, const char *model, const char *folder) {
    Listing listing = {.pattern = MODEL_FILE};
    Path final;
    Status status;
    TRY_GOTO(folder_visit(folder, list_file, &listing));
    listing.pattern = TORCH_FILE;
    if (!listing.has_safetensors)
        TRY_GOTO(folder_visit(folder, list_file, &listing));
    file_list_sort(&listing.files);
    TRY_GOTO(output_final_path(folder, &final));
    text_printf(json, ",\n  {\"of\": \"%s\", \"folder\": ", model);
    json_write_string(json, str_from(final.text));
    text_printf(json, ", ");
    status = write_files(json, &listing.files, false);
done:
    file_list_free(&listing.files);
    return status;
}

static Status write_checkpoint(Text *json, const EngineOptions *options) {
    const char *file = options->initialisation.checkpoint.file;
    if (!file)
        return OK;
    text_printf(json, ",\n  {\"of\": \"%s\", ", options->name);
    return write_files(json, &(FileList){.paths = (char *[]){(char *)file}, .count = 1}, true);
}

/* Each folder comes once, under the first model that reads it. */
static Status write_models(Text *json, const Run *run) {
    const char *folders[2 * MAX_PLANNED_ENGINES];
    int count = 0;
    for (int i = 0; i < 2 * run->role_count; i++) {
        const EngineOptions *options = engine_options(run->roles[i / 2].engine);
        const char *folder = i % 2 ? options->adapter : options->folder;
        bool known = !folder;
        for (int j = 0; j < count && !known; j++)
            known = paths_are_same(folders[j], folder);
        if (!known)
            TRY(write_folder(json, options->name, folders[count++] = folder));
        if (i % 2)
            TRY(write_checkpoint(json, options));
    }
    return OK;
}

Status provenance_write(Text *json, const Run *run, const FileList *data) {
    const dnnl_version_t *onednn = dnnl_version();
    text_printf(
        json,
        " \"versions\": {\"quartet\": \"" QUARTET_VERSION "\", \"compiler\": \"%s\", "
        "\"glibc\": \"%s\", \"onednn\": \"%d.%d.%d\"},\n \"inputs\": [\n  {\"of\": \"data\", ",
        __VERSION__, gnu_get_libc_version(), onednn->major, onednn->minor, onednn->patch);
    TRY(write_files(json, data, true));
    TRY(write_models(json, run));
    text_printf(json, "],\n");
    return text_status(json);
}
