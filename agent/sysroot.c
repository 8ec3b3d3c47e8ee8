#include "sysroot.h"

#include "archive.h"
#include "base/file.h"
#include "base/text.h"
#include "kept_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#define MAX_FILE_BYTES (4 * MIB)

struct sysroot {
    int fd;
    bool confine;   /* Keep absolute links inside the root, which needs openat2 (Linux 5.6). */
    char *unpacked; /* The temporary folder, if it was given as a tarball. */
    struct visits *visits;
    struct kept_files *kept; /* NULL if there are none. */
    bool in_round;
};

static int open_confined(int root, const char *path, int flags)
{
    struct open_how how = {.flags = (uint64_t)flags, .resolve = RESOLVE_IN_ROOT};
    long fd;
    int tries = 8; /* A rename anywhere on the machine can fail a look-up that passes "..". */
    do
        fd = syscall(SYS_openat2, root, path, &how, sizeof(how));
    while (fd < 0 && errno == EAGAIN && --tries);
    return (int)fd;
}

static struct sysroot *open_folder(const char *path, struct error *err)
{
    int fd = open(path ? path : "/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) {
        error_set(err, ERR_INVALID, "cannot use %s as the sysroot: %s", path ? path : "/",
                  strerror(errno));
        return NULL;
    }
    int probe = path ? open_confined(fd, ".", O_PATH | O_CLOEXEC) : -1;
    if (probe >= 0)
        close(probe);

    struct sysroot *root = xcalloc(1, sizeof(*root));
    *root = (struct sysroot){.fd = fd, .confine = probe >= 0};
    return root;
}

struct sysroot *sysroot_open(const char *path, struct error *err)
{
    struct stat status;
    if (!path || stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return open_folder(path, err);

    char *folder = file_make_temp_folder(err);
    struct sysroot *root =
        folder && archive_unpack(path, folder, err) ? open_folder(folder, err) : NULL;
    if (root)
        root->unpacked = folder;
    else
        file_remove_temp_folder(folder);
    return root;
}

void sysroot_free(struct sysroot *root)
{
    if (!root)
        return;
    kept_files_free(root->kept);
    close(root->fd);
    file_remove_temp_folder(root->unpacked);
    free(root);
}

void sysroot_record(struct sysroot *root, struct visits *visits)
{
    root->visits = visits;
}

void sysroot_start_round(struct sysroot *root)
{
    root->kept = root->kept ? root->kept : kept_files_new();
    root->in_round = true;
}

void sysroot_end_round(struct sysroot *root)
{
    kept_files_close_unused(root->kept);
    root->in_round = false;
}

void sysroot_close_kept_files(struct sysroot *root)
{
    kept_files_free(TAKE(root->kept));
}

static void record(struct dir dir, const char *name, const char *entry, int flags)
{
    struct visits *visits = dir.root->visits;
    if (visits && !dir.unrecorded)
        ARENA_APPEND(visits->arena, visits->items, visits->count,
                     (struct visit){arena_printf(visits->arena, "%s/%s%s%s", dir.path, name,
                                                 entry ? "/" : "", text_or(entry, "")),
                                    flags});
}

struct dir dir_unrecorded(struct dir dir)
{
    dir.unrecorded = true;
    return dir;
}

struct dir dir_sub(struct dir dir, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const char *name = arena_vprintf(dir.arena, format, args);
    va_end(args);
    if (dir.path)
        dir.path = arena_printf(dir.arena, "%s/%s", dir.path, name);
    return dir;
}

/* Writes the path of `name` from the root. Fails with ENOENT. */
static bool join_path(struct dir dir, const char *name, char path[PATH_MAX])
{
    if (!dir.path || strlen(dir.path) + strlen(name) + strlen(".//") >= PATH_MAX) {
        errno = ENOENT;
        return false;
    }
    stpcpy(stpcpy(stpcpy(stpcpy(path, "./"), dir.path), "/"), name);
    return true;
}

int dir_open(struct dir dir, const char *name, int flags)
{
    char path[PATH_MAX];
    if (!join_path(dir, name, path))
        return -1;
    flags |= O_CLOEXEC | (flags & O_PATH ? 0 : O_NONBLOCK | O_NOCTTY);
    int fd = dir.root->confine ? open_confined(dir.root->fd, path, flags)
                               : openat(dir.root->fd, path, flags);
    if (fd >= 0)
        record(dir, name, NULL, flags);
    return fd;
}

bool dir_has(struct dir dir, const char *name)
{
    int fd = dir_open(dir, name, O_PATH);
    if (fd >= 0)
        close(fd);
    return fd >= 0;
}

char *dir_read(struct dir dir, const char *name, size_t *size)
{
    struct sysroot *root = dir.root;
    char path[PATH_MAX], *bytes;
    bool keep = text_after(dir.path, "/sys/") && root->in_round && !root->visits &&
                join_path(dir, name, path);
    if (keep && kept_files_read(root->kept, path, dir.arena, &bytes, size))
        return bytes;

    int fd = dir_open(dir, name, O_RDONLY);
    if (fd < 0)
        return NULL;
    bytes = file_read_fd(dir.arena, fd, MAX_FILE_BYTES, size);
    if (keep && bytes)
        kept_files_add(root->kept, path, fd, *size);
    else
        close(fd);
    return bytes;
}

char *dir_text(struct dir dir, const char *name)
{
    size_t size;
    char *text = dir_read(dir, name, &size);
    text = text ? text_trim(text) : NULL;
    return text && *text ? text : NULL;
}

char *dir_label(struct dir dir, const char *name)
{
    return text_clean_label(dir_text(dir, name));
}

bool dir_u64(struct dir dir, const char *name, uint64_t *out)
{
    /* Drivers write all ones for "no value", and no real reading exceeds INT64_MAX. */
    uint64_t value;
    if (!text_to_u64(dir_text(dir, name), 10, &value) || value > INT64_MAX)
        return false;
    *out = value;
    return true;
}

bool dir_i64(struct dir dir, const char *name, int64_t *out)
{
    return text_to_i64(dir_text(dir, name), out);
}

bool dir_hex(struct dir dir, const char *name, uint64_t *out)
{
    return text_to_u64(dir_text(dir, name), 16, out);
}

char *dir_link(struct dir dir, const char *name)
{
    int fd = dir_open(dir, name, O_PATH | O_NOFOLLOW);
    if (fd < 0)
        return NULL;
    char target[PATH_MAX];
    ssize_t length = readlinkat(fd, "", target, sizeof(target));
    close(fd);
    return length > 0 ? arena_strndup(dir.arena, target, (size_t)length) : NULL;
}

char *dir_link_name(struct dir dir, const char *name)
{
    char *target = dir_link(dir, name);
    return target ? text_clean_label(basename(target)) : NULL;
}

static DIR *open_stream(struct dir dir, const char *name)
{
    int fd = dir_open(dir, name, O_RDONLY | O_DIRECTORY);
    DIR *stream = fd < 0 ? NULL : fdopendir(fd);
    if (fd >= 0 && !stream)
        close(fd);
    return stream;
}

static struct strings list_entries(struct dir dir, const char *name, const char *numbered_prefix)
{
    struct strings names = {0};
    DIR *stream = open_stream(dir, name);
    if (!stream)
        return names;
    for (const struct dirent *entry; (entry = readdir(stream));) {
        uint64_t number;
        bool wanted = numbered_prefix
                          ? text_to_u64(text_after(entry->d_name, numbered_prefix), 10, &number)
                          : entry->d_name[0] != '.';
        if (!wanted)
            continue;
        strings_add(dir.arena, &names, arena_strdup(dir.arena, entry->d_name));
        record(dir, name, entry->d_name, O_PATH | O_NOFOLLOW);
    }
    closedir(stream);
    sort(names.items, names.count, sizeof(*names.items), text_compare_items);
    return names;
}

struct strings dir_list(struct dir dir, const char *name)
{
    return list_entries(dir, name, NULL);
}

struct strings dir_list_numbered(struct dir dir, const char *name, const char *prefix)
{
    return list_entries(dir, name, prefix);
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
