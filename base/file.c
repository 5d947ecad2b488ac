#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <ftw.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

static Status cannot(const char *verb, const char *path) {
    return FAIL(errno == ENOENT ? ERR_INPUT : ERR_SYSTEM, "cannot %s %s: %s", verb, path,
                strerror(errno));
}

static struct {
    void (*wait)(void *context, const char *path);
    void *context;
} full_disk;

void file_on_full_disk(void (*wait)(void *context, const char *path), void *context) {
    full_disk.wait = wait;
    full_disk.context = context;
}

/* After a call that has failed. */
static bool should_retry(const char *path) {
    if (!full_disk.wait || (errno != ENOSPC && errno != EDQUOT))
        return errno == EINTR;
    full_disk.wait(full_disk.context, path);
    return true;
}

Status path_format(Path *path, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int length = vsnprintf(path->text, sizeof path->text, format, args);
    va_end(args);
    if (length < 0 || (size_t)length >= sizeof path->text)
        return FAIL(ERR_INPUT, "a path is too long: %.200s...", path->text);
    return OK;
}

Status path_join(Path *path, const char *folder, const char *name) {
    size_t length = strlen(folder);
    return path_format(path, "%s%s%s", folder, length && folder[length - 1] != '/' ? "/" : "",
                       name);
}

bool path_is_file(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode);
}

bool path_is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool path_is_link(const char *path) {
    struct stat info;
    return lstat(path, &info) == 0 && S_ISLNK(info.st_mode);
}

bool paths_are_same(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool folder_has(const char *folder, const char *name) {
    Path path;
    return path_join(&path, folder, name) == OK && path_is_file(path.text);
}

Status folder_create(const char *path) {
    Path prefix;
    for (size_t end = 1; end <= strlen(path); end++) {
        if (path[end] != '/' && path[end] != '\0')
            continue;
        TRY(path_format(&prefix, "%.*s", (int)end, path));
        while (!path_is_folder(prefix.text) && mkdir(prefix.text, 0777) != 0)
            if (!should_retry(prefix.text) && !(errno == EEXIST && path_is_folder(prefix.text)))
                return cannot("create the folder", prefix.text);
    }
    return OK;
}

Status folder_check_create(const char *path, Path *resolved) {
    char real[PATH_MAX];
    Path above, parent;
    if (realpath(path, real)) {
        errno = ENOTDIR;
        return path_is_folder(real) ? path_format(resolved, "%s", real)
                                    : cannot("create the folder", path);
    }
    if (errno != ENOENT || strcmp(path, ".") == 0)
        return cannot("create the folder", path);
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    TRY(path_format(&above, "%.*s", slash ? (int)(slash - path) + (slash == path) : 1,
                    slash ? path : "."));
    TRY(folder_check_create(above.text, &parent));
    if (access(parent.text, W_OK | X_OK) != 0 && errno != ENOENT)
        return cannot("create the folder", path);
    return *name ? path_join(resolved, parent.text, name)
                 : path_format(resolved, "%s", parent.text);
}

Status file_read_at(int descriptor, const char *path, uint64_t offset, void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(descriptor, (char *)bytes + done, size - done, (off_t)(offset + done));
        if (got == 0)
            return FAIL(ERR_INPUT, "%s ends too early; copy or download it again", path);
        if (got < 0 && errno != EINTR)
            return cannot("read", path);
        done += got < 0 ? 0 : (size_t)got;
    }
    return OK;
}

Status file_append(int descriptor, const char *path, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t put = write(descriptor, (const char *)bytes + done, size - done);
        if (put < 0 && !should_retry(path))
            return cannot("write", path);
        done += put < 0 ? 0 : (size_t)put;
    }
    return OK;
}

Status file_writer_open(FileWriter *writer, const char *path) {
    writer->open = writer->checksummed = false;
    writer->checksum = 0;
    TRY(path_format(&writer->path, "%s", path));
    TRY(path_format(&writer->partial, "%s.%d.partial", path, (int)getpid()));
    int flags = O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC;
    while ((writer->descriptor = open(writer->partial.text, flags, 0666)) < 0)
        if (!should_retry(path))
            return cannot("write", path);
    writer->open = true;
    return OK;
}

Status file_writer_write(FileWriter *writer, const void *bytes, size_t size) {
    if (writer->checksummed && size > 0)
        writer->checksum = crc32_z(writer->checksum, bytes, size);
    return file_append(writer->descriptor, writer->path.text, bytes, size);
}

/* Makes a rename durable. Some filesystems cannot sync a folder, which is no reason to fail. */
static Status sync_parent(Path path) {
    const char *parent = dirname(path.text);
    int folder = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return OK;
    bool lost = fsync(folder) != 0 && (errno == EIO || errno == ENOSPC || errno == EDQUOT);
    Status status = lost ? cannot("write", parent) : OK;
    close(folder);
    return status;
}

Status file_writer_commit(FileWriter *writer) {
    if (fsync(writer->descriptor) != 0)
        return cannot("write", writer->path.text);
    TRY(path_rename(writer->partial.text, writer->path.text));
    close(writer->descriptor);
    writer->open = false;
    return OK;
}

void file_writer_close(FileWriter *writer) {
    if (!writer->open)
        return;
    close(writer->descriptor);
    unlink(writer->partial.text);
    writer->open = false;
}

Status file_write(const char *folder, const char *name, Str contents) {
    Path path;
    FileWriter writer;
    TRY(path_join(&path, folder, name));
    TRY(file_writer_open(&writer, path.text));
    Status status = file_writer_write(&writer, contents.bytes, contents.length);
    if (status == OK)
        status = file_writer_commit(&writer);
    file_writer_close(&writer);
    return status;
}

Status file_read_blocks(const char *path, uint64_t most, Status (*take)(void *context, Str block),
                        void *context) {
    FILE *file = fopen(path, "rbe");
    if (!file)
        return cannot("open", path);
    char block[1 << 16];
    Status status = OK;
    for (size_t size = 1; size > 0 && status == OK; most -= size) {
        size = fread(block, 1, most < sizeof block ? most : sizeof block, file);
        status = ferror(file) ? cannot("read", path) : take(context, (Str){block, size});
    }
    fclose(file);
    return status;
}

static Status append_block(void *text, Str block) {
    text_append(text, block);
    return text_status(text);
}

Status file_read_start(const char *path, uint64_t most, Text *contents) {
    return file_read_blocks(path, most, append_block, contents);
}

Status file_read(const char *path, Text *contents) {
    return file_read_start(path, UINT64_MAX, contents);
}

static Status write_block(void *writer, Str block) {
    return file_writer_write(writer, block.bytes, block.length);
}

Status file_copy(const char *from, uint64_t most, const char *to) {
    FileWriter writer;
    TRY(file_writer_open(&writer, to));
    Status status = file_read_blocks(from, most, write_block, &writer);
    if (status == OK)
        status = file_writer_commit(&writer);
    file_writer_close(&writer);
    return status;
}

static Status sum_block(void *context, Str block) {
    FileSum *sum = context;
    sum->bytes += block.length;
    sum->crc = crc32_z(sum->crc, (const Bytef *)block.bytes, block.length);
    return OK;
}

Status file_sum(const char *path, FileSum *sum) {
    *sum = (FileSum){0};
    return file_read_blocks(path, UINT64_MAX, sum_block, sum);
}

Status path_rename(const char *from, const char *to) {
    Path renamed;
    TRY(path_format(&renamed, "%s", to));
    while (rename(from, to) != 0)
        if (!should_retry(to))
            return cannot("write", to);
    return sync_parent(renamed);
}

Status file_remove(const char *folder, const char *name) {
    Path path;
    TRY(path_join(&path, folder, name));
    return unlink(path.text) == 0 || errno == ENOENT ? OK : cannot("remove", path.text);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static bool remove_tree(const char *path) {
    enum { OPEN_FOLDERS = 8 };
    return nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT;
}

Status folder_remove(const char *path) {
    return remove_tree(path) ? OK : cannot("remove", path);
}

void folder_discard(const char *path) {
    remove_tree(path);
}

void folder_remove_if_empty(const char *path) {
    rmdir(path);
}

/* A holder removes the file before it lets go, so a lock counts only on the file that still has the
 * name. Some cluster filesystems have no locks, and there every asker gets one. */
Status folder_lock(FolderLock *lock, const char *folder) {
    TRY(path_join(&lock->path, folder, ".lock"));
    while (!lock->held) {
        struct stat opened, named;
        lock->descriptor = open(lock->path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (lock->descriptor < 0)
            return cannot("write in", folder);
        bool taken = flock(lock->descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
        lock->held = !taken && fstat(lock->descriptor, &opened) == 0 &&
                     stat(lock->path.text, &named) == 0 && opened.st_ino == named.st_ino;
        if (!lock->held)
            close(lock->descriptor);
        if (taken)
            return FAIL(ERR_SYSTEM, "another run is writing there; wait for it to end, or choose "
                                    "another folder");
    }
    return OK;
}

void folder_unlock(FolderLock *lock) {
    if (!lock->held)
        return;
    unlink(lock->path.text);
    close(lock->descriptor);
    lock->held = false;
}

Status folder_visit(const char *folder, FolderVisit *visit, void *context) {
    if (!path_is_folder(folder))
        return OK;
    DIR *listing = opendir(folder);
    if (!listing)
        return cannot("list", folder);
    Status status = OK;
    for (struct dirent *entry; status == OK && (errno = 0, entry = readdir(listing));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            status = visit(context, folder, entry->d_name);
    if (status == OK && errno != 0)
        status = cannot("list", folder);
    closedir(listing);
    return status;
}

static Status remove_if_matching(void *pattern, const char *folder, const char *name) {
    return fnmatch(pattern, name, FNM_PERIOD) == 0 ? file_remove(folder, name) : OK;
}

Status files_remove(const char *folder, const char *pattern) {
    return folder_visit(folder, remove_if_matching, (void *)pattern);
}
