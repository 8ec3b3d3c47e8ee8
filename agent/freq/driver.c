#include "freq/driver.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

static const struct {
    const char *name;
    const struct freq_driver *driver;
} drivers[] = {
    {"nvidia", &nvidia_freq_driver},
    {"amdgpu", &amd_freq_driver},
    {"i915", &intel_freq_driver},
    {"xe", &intel_freq_driver},
};

const struct freq_driver *freq_driver_find(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(drivers); i++)
        if (text_equal(name, drivers[i].name))
            return drivers[i].driver;
    return NULL;
}

bool tuning_save_file(struct tuning *tuning, const char *path, struct error *err)
{
    struct arena *arena = tuning->dir.arena;
    Pb__SavedFile *file = PB_NEW(arena, saved_file);
    file->path = arena_strdup(arena, path);
    file->text.data = (uint8_t *)dir_read(tuning->dir, path, &file->text.len);
    if (!file->text.data)
        return FAIL(err, ERR_REFUSED, "cannot read %s: %s", path, strerror(errno));
    file->has_text = true;
    PB_ADD(arena, tuning->gpu, files, file);
    return true;
}

/* A copy with a NUL after it. Its data is NULL if the file was not saved. */
static struct bytes saved_bytes(const struct tuning *tuning, const char *path)
{
    for (size_t i = 0; i < tuning->gpu->n_files; i++) {
        const Pb__SavedFile *file = tuning->gpu->files[i];
        if (!text_equal(file->path, path))
            continue;
        uint8_t *copy = arena_alloc(tuning->dir.arena, file->text.len + 1);
        if (file->text.len)
            memcpy(copy, file->text.data, file->text.len);
        return (struct bytes){copy, file->text.len};
    }
    return (struct bytes){0};
}

const char *tuning_saved_text(const struct tuning *tuning, const char *path)
{
    return (const char *)saved_bytes(tuning, path).data;
}

static bool write_bytes(struct tuning *tuning, const char *path, const char *text, size_t size,
                        struct error *err)
{
    int fd = dir_open(tuning->dir, path, O_WRONLY | O_TRUNC);
    bool written = fd >= 0 && write(fd, text, size) == (ssize_t)size;
    int cause = errno;
    if (fd >= 0)
        close(fd);
    if (written)
        tuning->changed = true;
    else
        error_set(err, ERR_REFUSED, "cannot write '%.*s' to %s: %s", (int)strcspn(text, "\n"), text,
                  path, strerror(cause));
    errno = cause;
    return written;
}

bool tuning_write(struct tuning *tuning, const char *path, const char *text, struct error *err)
{
    return write_bytes(tuning, path, text, strlen(text), err);
}

bool tuning_restore_file(struct tuning *tuning, const char *path, struct error *err)
{
    struct bytes saved = saved_bytes(tuning, path), present;
    present.data = (const uint8_t *)dir_read(tuning->dir, path, &present.size);
    return !saved.data || (present.data && bytes_equal(saved, present)) ||
           write_bytes(tuning, path, (const char *)saved.data, saved.size, err);
}

bool dir_is_live(struct dir dir)
{
    struct statfs status;
    int fd = dir_open(dir, ".", O_PATH);
    bool live = fd >= 0 && fstatfs(fd, &status) == 0 && status.f_type == SYSFS_MAGIC;
    if (fd >= 0)
        close(fd);
    return live;
}
