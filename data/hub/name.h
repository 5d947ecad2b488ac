/* Which names may reach a URL or a path in the cache. */
#pragma once

#include "base/text.h"

/* A branch, a tag or a commit of a repository on the Hub. */
typedef struct {
    const char *name, *branch;
    bool is_data_set; /* or else a model */
    bool is_cached;   /* a whole copy is at hand, so a busy Hub is not worth waiting for */
} Repository;

/* Whether the Hub allows `name`, as NAME or OWNER/NAME. */
bool name_is_repository(const char *name);

/* Passes the name of a model on the Hub. Anything else, `name` being no folder, is reported as the
 * local path that it must have been meant for. */
MUST_USE Status name_check_repository(const char *name);

/* Whether `name` is a commit's or a blob's hash. */
bool name_is_hash(const char *name);

/* Whether a revision is a whole commit hash, rather than the name of a branch or a tag. */
bool name_is_commit(const char *revision);

/* Whether `name` stays inside the folder that it is joined to. */
bool name_is_plain_file(const char *name);
/* Likewise for a name that may have folders before it. */
bool name_is_plain_path(const char *path);
