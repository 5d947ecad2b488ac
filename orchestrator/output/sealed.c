#include "orchestrator/output/sealed.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/random.h"

typedef struct {
    char text[128];
} Seal;

/* A comment in the file's language, whose length does not depend on the contents. */
static Seal seal_of(SealedKind kind, Str contents) {
    static const char *const around[][2] = {
        [SEALED_CARD] = {"<!-- Quartet wrote this card, and replaces it", " -->"},
        [SEALED_CONFIG] = {"# Quartet replaces this file", ""}};
    Seal seal;
    snprintf(seal.text, sizeof seal.text, "\n%s unless it is edited: %016" PRIx64 "%s\n",
             around[kind][0], random_hash(0, contents.bytes, contents.length), around[kind][1]);
    return seal;
}

Status sealed_write(const char *folder, const char *name, SealedKind kind, Text *text) {
    text_append(text, str_from(seal_of(kind, text_str(text)).text));
    TRY(text_status(text));
    return file_write(folder, name, text_str(text));
}

Status sealed_check(const char *folder, const char *name, SealedKind kind, bool *intact) {
    size_t length = str_from(seal_of(kind, str_from("")).text).length;
    Text file = {0};
    Path path;
    *intact = false;
    TRY(path_join(&path, folder, name));
    if (!path_is_file(path.text) || path_is_link(path.text) || access(path.text, R_OK) != 0)
        return OK;
    Status status = file_read(path.text, &file);
    *intact = status == OK && file.length > length &&
              str_ends_with(text_str(&file),
                            str_from(seal_of(kind, (Str){file.bytes, file.length - length}).text));
    text_free(&file);
    return status;
}
