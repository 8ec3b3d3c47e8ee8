#include "kept_files.h"

#include <errno.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>
#include <uthash.h>

enum {
    MAX_FILES = 512, /* Half of the usual limit on descriptors. */
    /* A table in sysfs comes in pieces of nearly a page. A read that gives less than half of one
     * has therefore reached the end. */
    PAGE_BYTES = 4096,
    MAX_BYTES = PAGE_BYTES / 2,
};

struct kept_file {
    int fd;
    bool used;
    /* sysfs fails the read of a file that has been removed. A copy of it does not, so there the
     * time of the inode's last change is compared. */
    bool is_copy;
    struct timespec changed_at;
    UT_hash_handle hh;
    char path[];
};

struct kept_files {
    struct kept_file *by_path;
};

struct kept_files *kept_files_new(void)
{
    return xcalloc(1, sizeof(struct kept_files));
}

static void close_file(struct kept_file *file)
{
    close(file->fd);
    free(file);
}

static void drop(struct kept_files *files, struct kept_file *file)
{
    HASH_DEL(files->by_path, file);
    close_file(file);
}

/* Rebuilds the table with only the files that have been used, or with none. */
static void close_files(struct kept_files *files, bool keep_used)
{
    struct kept_file *file = files->by_path;
    HASH_CLEAR(hh, files->by_path);
    for (struct kept_file *next; file; file = next) {
        next = file->hh.next;
        if (keep_used && file->used)
            HASH_ADD_KEYPTR(hh, files->by_path, file->path, strlen(file->path), file);
        else
            close_file(file);
    }
}

void kept_files_close_unused(struct kept_files *files)
{
    const struct kept_file *unused = files->by_path;
    while (unused && unused->used)
        unused = unused->hh.next;
    if (unused)
        close_files(files, true);
    for (struct kept_file *file = files->by_path; file; file = file->hh.next)
        file->used = false;
}

void kept_files_free(struct kept_files *files)
{
    if (files)
        close_files(files, false);
    free(files);
}

void kept_files_add(struct kept_files *files, const char *path, int fd, size_t size)
{
    struct stat status;
    struct statfs system;
    if (size > MAX_BYTES || HASH_COUNT(files->by_path) == MAX_FILES || fstat(fd, &status) != 0 ||
        !S_ISREG(status.st_mode) || fstatfs(fd, &system) != 0) {
        close(fd);
        return;
    }
    size_t length = strlen(path);
    struct kept_file *file = xcalloc(1, sizeof(*file) + length + 1);
    file->fd = fd;
    file->used = true;
    file->is_copy = system.f_type != SYSFS_MAGIC;
    file->changed_at = status.st_ctim;
    memcpy(file->path, path, length + 1);
    HASH_ADD_KEYPTR(hh, files->by_path, file->path, length, file);
}

static bool is_outdated(const struct kept_file *file)
{
    struct stat status;
    return file->is_copy && (fstat(file->fd, &status) != 0 || !status.st_nlink ||
                             status.st_ctim.tv_sec != file->changed_at.tv_sec ||
                             status.st_ctim.tv_nsec != file->changed_at.tv_nsec);
}

bool kept_files_read(struct kept_files *files, const char *path, struct arena *arena, char **bytes,
                     size_t *size)
{
    struct kept_file *file;
    HASH_FIND_STR(files->by_path, path, file);
    if (!file)
        return false;
    if (is_outdated(file)) {
        drop(files, file);
        return false;
    }

    char page[PAGE_BYTES];
    ssize_t got = TEMP_FAILURE_RETRY(pread(file->fd, page, sizeof(page), 0));
    if (got >= 0 && got <= MAX_BYTES) {
        file->used = true;
        *size = (size_t)got;
        page[got] = '\0';
        *bytes = arena_copy(arena, page, *size + 1);
        return true;
    }

    /* After ENODEV a new file may have its place. Any other error is the driver's answer. */
    int error = errno;
    drop(files, file);
    *bytes = NULL;
    errno = error;
    return got < 0 && error != ENODEV;
}
