#include "data/hub/name.h"

#include <ctype.h>
#include <string.h>

#include "base/file.h"

enum { LONGEST_PART = 96, SHORTEST_HASH = 32, COMMIT_DIGITS = 40, LONGEST_HASH = 64 };

/* The Hub's rule for an owner or a model: letters, digits, _, and . or - neither doubled nor at an
 * end. The cache relies on it, since it spells the slash as two dashes. */
static bool is_name_part(Str part) {
    for (size_t at = 0; at < part.length; at++) {
        char byte = part.bytes[at];
        bool joins = (byte == '.' || byte == '-') && at > 0 && at + 1 < part.length &&
                     part.bytes[at - 1] != byte;
        if (!isalnum((unsigned char)byte) && byte != '_' && !joins)
            return false;
    }
    return part.length > 0 && part.length <= LONGEST_PART;
}

bool name_is_repository(const char *name) {
    Str first = {name, strcspn(name, "/")};
    return is_name_part(first) &&
           (!name[first.length] || is_name_part(str_from(name + first.length + 1)));
}

Status name_check_repository(const char *name) {
    if (path_is_file(name))
        return FAIL(ERR_INPUT, "%s is a file; name the folder that holds the model", name);
    if (!name_is_repository(name))
        return FAIL(ERR_INPUT,
                    "%s: no such folder; name a model's folder, or a model on the Hugging Face "
                    "Hub such as distilbert/distilgpt2",
                    name);
    Path parent;
    TRY(path_format(&parent, "%.*s", (int)strcspn(name, "/"), name));
    if (path_is_folder(parent.text))
        return FAIL(ERR_INPUT,
                    "%s: no such folder; if you mean the Hub model of that name, run from a "
                    "folder that has no %s/",
                    name, parent.text);
    return OK;
}

bool name_is_hash(const char *name) {
    size_t length = strspn(name, "0123456789abcdef");
    return name[length] == '\0' && length >= SHORTEST_HASH && length <= LONGEST_HASH;
}

bool name_is_commit(const char *revision) {
    return name_is_hash(revision) && strlen(revision) == COMMIT_DIGITS;
}

bool name_is_plain_path(const char *path) {
    for (const char *at = path;; at++) {
        bool starts_part = at == path || at[-1] == '/';
        if (starts_part && (*at == '\0' || *at == '.' || *at == '/'))
            return false;
        if (*at == '\0')
            return true;
        if (*at == '\\' || iscntrl((unsigned char)*at))
            return false;
    }
}

bool name_is_plain_file(const char *name) {
    return name_is_plain_path(name) && !strchr(name, '/');
}
