/* The Hugging Face cache, which other programs read and write at the same time:
 *
 *   models--OWNER--NAME/blobs/HASH                the contents of a file
 *                       snapshots/COMMIT/FILE     a link to its blob
 *                       .no_exist/COMMIT/FILE     says that the commit has no such file
 *                       refs/BRANCH               the commit that was fetched last
 *   .locks/models--OWNER--NAME/HASH.lock          held while that blob is written
 *
 * The folders of a data set start with datasets-- instead. */
#pragma once

#include "base/file.h"
#include "data/hub/name.h"

/* One repository, at one commit. */
typedef struct {
    Path repository, locks;
    const char *branch;
    char commit[72];
    Path snapshot, absences;
} Cache;

/* Neither touches the disk. The name and `commit` have passed the checks of name.h. */
MUST_USE Status cache_locate(Cache *cache, const char *root, Repository repository);
MUST_USE Status cache_select(Cache *cache, const char *commit);

/* Selects the commit that the branch's ref names; a commit needs no ref. False if there is none. */
bool cache_select_branch(Cache *cache);
/* Points the branch's ref at the selected commit. Writes nothing if it does so already. */
MUST_USE Status cache_set_branch(const Cache *cache);

/* Only a hint for later runs, so a cache that cannot be written is no failure. */
void cache_mark_absent(const Cache *cache, const char *file);

/* A blob under its lock. Bytes that arrived in an earlier run are kept. */
typedef struct {
    const char *hash; /* the caller's */
    uint64_t size;
    uint64_t held; /* how many of its bytes are on disk */
    Path path, incomplete;
    int lock, descriptor; /* the latter is -1 for a blob that was whole already */
} Blob;

/* Waits for any other process that is writing the blob. Close it whether or not this succeeds. */
MUST_USE Status blob_open(Blob *blob, const Cache *cache, const char *hash, uint64_t size);
MUST_USE Status blob_append(Blob *blob, Str bytes);
/* Forgets the bytes held, once they have proved to be the wrong ones. */
void blob_discard(Blob *blob);
/* Makes the whole blob appear in the snapshot as `file`. */
MUST_USE Status blob_publish(const Blob *blob, const Cache *cache, const char *file);
void blob_close(Blob *blob);
