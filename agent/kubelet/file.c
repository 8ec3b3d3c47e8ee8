#include "kubelet/file.h"

#include "base/file.h"
#include "base/text.h"
#include "kubelet/parse.h"
#include "wire/decode.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* The kubelet's --root-dir does not move it. */
#define USUAL_PATH "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
#define MAX_FILE_MIB 4

static bool is_same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static bool is_unchanged(const struct stat *a, const struct stat *b)
{
    return a->st_mode == b->st_mode && a->st_dev == b->st_dev && a->st_ino == b->st_ino &&
           a->st_size == b->st_size && is_same_time(a->st_ctim, b->st_ctim);
}

static bool replace(struct checkpoint_file *file, const Pb__KubeletCheckpoint *next)
{
    AUTO(arena) scratch = arena_new();
    if (next && file->checkpoint &&
        bytes_equal(message_pack(scratch, &next->base),
                    message_pack(scratch, &file->checkpoint->base)))
        return false;
    arena_free(file->arena);
    file->arena = next ? arena_new() : NULL;
    file->checkpoint = next ? message_copy(file->arena, &next->base) : NULL;
    return true;
}

/* The error may pass, so the next refresh tries again. */
static bool take_error(struct checkpoint_file *file, const char *path, int error)
{
    file->status = (struct stat){0};
    if (error == ENOENT || error == ENOTDIR)
        return file->checkpoint && replace(file, NULL);
    AUTO(arena) arena = arena_new();
    return replace(file, checkpoint_failed(arena, path, strerror(error)));
}

static bool take_file(struct checkpoint_file *file, const char *path, int fd)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return take_error(file, path, errno);
    if (is_unchanged(&status, &file->status))
        return false;
    file->status = status;

    AUTO(arena) arena = arena_new();
    if (!S_ISREG(status.st_mode))
        return replace(file, checkpoint_failed(arena, path, "it is not a regular file"));
    if ((uint64_t)status.st_size > MAX_FILE_MIB * MIB)
        return replace(
            file, checkpoint_failed(arena, path,
                                    arena_printf(arena, "it is larger than %d MiB", MAX_FILE_MIB)));
    struct bytes text;
    text.data = (const uint8_t *)file_read_fd(arena, fd, MAX_FILE_MIB * MIB, &text.size);
    return text.data ? replace(file, checkpoint_parse(arena, path, text))
                     : take_error(file, path, errno);
}

bool checkpoint_file_refresh(struct checkpoint_file *file, struct sysroot *root, const char *path)
{
    path = text_or(path, USUAL_PATH);
    int fd = dir_open((struct dir){.root = root, .path = ""}, path + 1, O_RDONLY);
    if (fd < 0)
        return take_error(file, path, errno);
    bool changed = take_file(file, path, fd);
    close(fd);
    return changed;
}
