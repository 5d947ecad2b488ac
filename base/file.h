/* Paths and files. Every failure names the path and the system's reason. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/text.h"

typedef struct {
    char text[PATH_MAX];
} Path;

MUST_USE PRINTF_LIKE(2) Status path_format(Path *path, const char *format, ...);
MUST_USE Status path_join(Path *path, const char *folder, const char *name);

/* Symbolic links are followed. */
bool path_is_file(const char *path);
bool path_is_folder(const char *path);
bool paths_are_same(const char *a, const char *b);
bool folder_has(const char *folder, const char *name);

bool path_is_link(const char *path);

/* Creates the folder and its parents; one that exists is fine. */
MUST_USE Status folder_create(const char *path);
/* Fails where that would, but creates nothing. `resolved` is the absolute path, without links. */
MUST_USE Status folder_check_create(const char *path, Path *resolved);

/* Appends the whole file, or all that a pipe gives, to `contents`. */
MUST_USE Status file_read(const char *path, Text *contents);
/* Or only its first `most` bytes. */
MUST_USE Status file_read_start(const char *path, uint64_t most, Text *contents);
/* Hands those to `take`, a block at a time. */
MUST_USE Status file_read_blocks(const char *path, uint64_t most,
                                 Status (*take)(void *context, Str block), void *context);

/* Reads exactly `size` bytes at `offset`. `path` is for the message. */
MUST_USE Status file_read_at(int descriptor, const char *path, uint64_t offset, void *bytes,
                             size_t size);

/* Writes all the bytes at the descriptor's position. */
MUST_USE Status file_append(int descriptor, const char *path, const void *bytes, size_t size);

/* Until this is called with NULL, whatever finds the disk or the quota full as it creates or writes
 * a file or a folder calls `wait`, and tries again. */
void file_on_full_disk(void (*wait)(void *context, const char *path), void *context);

/* A file that appears whole or not at all: it is written under another name, synced and renamed. */
typedef struct {
    Path path, partial;
    int descriptor;
    bool open;
    bool checksummed;  /* once that is set, writing keeps this up: */
    uint32_t checksum; /* zlib's CRC-32 of all since it was 0 */
} FileWriter;

MUST_USE Status file_writer_open(FileWriter *writer, const char *path);
MUST_USE Status file_writer_write(FileWriter *writer, const void *bytes, size_t size);
MUST_USE Status file_writer_commit(FileWriter *writer);
/* Removes what was not committed. Accepts a zeroed writer. */
void file_writer_close(FileWriter *writer);

/* Writes `folder/name` through a FileWriter. */
MUST_USE Status file_write(const char *folder, const char *name, Str contents);

/* Copies the first `most` bytes, or all that there are, through a FileWriter. */
MUST_USE Status file_copy(const char *from, uint64_t most, const char *to);

typedef struct {
    uint64_t bytes;
    uint32_t crc; /* zlib's */
} FileSum;
MUST_USE Status file_sum(const char *path, FileSum *sum);

/* Of a file or a folder, and so that it outlasts a power cut. */
MUST_USE Status path_rename(const char *from, const char *to);

/* Removes `folder/name`; a file that is not there is fine. */
MUST_USE Status file_remove(const char *folder, const char *name);

/* Removes a folder with all that is in it, following no link. One that is not there is fine. */
MUST_USE Status folder_remove(const char *path);

/* The same after a failure, whose message it leaves as it is. */
void folder_discard(const char *path);

void folder_remove_if_empty(const char *path);

/* Keeps other processes that ask for it out of a folder, until it is let go or this one ends. It is
 * the file .lock in there. Zeroed, it is not held. */
typedef struct {
    Path path;
    int descriptor;
    bool held;
} FolderLock;

MUST_USE Status folder_lock(FolderLock *lock, const char *folder);
void folder_unlock(FolderLock *lock);

/* Calls `visit` for each entry, which it may remove or move. A folder that is not there has none.
 */
typedef Status FolderVisit(void *context, const char *folder, const char *name);
MUST_USE Status folder_visit(const char *folder, FolderVisit *visit, void *context);

/* Those whose names match a shell pattern. */
MUST_USE Status files_remove(const char *folder, const char *pattern);
