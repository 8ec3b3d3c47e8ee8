#include "backends/gpu_fds.h"

#include "base/text.h"
#include "wire/device.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    DRM_MAJOR = 226,
    NVIDIA_MAJOR = 195,
    STAT_FLAGS = 6, /* Its place in /proc/PID/stat, among the fields after the name. */
    PF_KTHREAD = 0x200000,
};

/* Whether the last part of the path is that of a GPU's file. */
static bool is_named_like_gpu(const char *path)
{
    static const char *const prefixes[] = {GPU_FILE_PREFIXES};
    uint64_t number;
    for (size_t i = 0; i < ARRAY_LEN(prefixes); i++)
        if (text_to_u64(text_after(strrchr(path, '/'), strrchr(prefixes[i], '/')), 10, &number))
            return true;
    return false;
}

/* Returns the host's name for the GPU file that a descriptor links to, or NULL. In a container or
 * chroot the file can have another path, so the device number decides. */
static const char *host_name(struct arena *arena, int folder, const char *entry, char *target)
{
    char *suffix = strrchr(target, ' ');
    if (text_equal(suffix, " (deleted)"))
        *suffix = '\0';
    if (!is_named_like_gpu(target))
        return NULL;

    /* AT_STATX_DONT_SYNC keeps a file on a dead NFS server from blocking us. */
    struct statx status;
    if (statx(folder, entry, AT_STATX_DONT_SYNC, STATX_TYPE, &status) == 0 &&
        S_ISCHR(status.stx_mode)) {
        unsigned minor = status.stx_rdev_minor;
        if (status.stx_rdev_major == NVIDIA_MAJOR)
            return arena_printf(arena, "/dev/nvidia%u", minor);
        if (status.stx_rdev_major == DRM_MAJOR)
            return arena_printf(arena, "/dev/dri/%s%u",
                                strstr(target, "/renderD") ? "renderD" : "card", minor);
    }
    return device_is_gpu_file(target) ? arena_strdup(arena, target) : NULL;
}

/* The process or thread that is being inspected. */
struct search {
    struct dir task;
    uint32_t pid;
    struct gpu_fds *fds;
    size_t n_descriptors; /* Counts all descriptors, not only those of GPUs. */
};

/* This function and the next return 0 or an errno. */
static int read_descriptor(struct search *search, int folder, const char *entry)
{
    char target[PATH_MAX];
    ssize_t length = readlinkat(folder, entry, target, sizeof(target) - 1);
    if (length < 0)
        return errno == ENOENT || errno == EINVAL ? 0 : errno;
    target[length] = '\0';
    search->n_descriptors++;

    struct dir task = search->task;
    struct gpu_fd found = {search->pid, host_name(task.arena, folder, entry, target), NULL};
    if (!found.file)
        return 0;
    /* Read the link again through the sysroot, so that a capture records just the links to GPUs. */
    dir_link(dir_sub(task, "fd"), entry);
    if (text_after(found.file, "/dev/dri/"))
        found.fdinfo = dir_text(dir_sub(task, "fdinfo"), entry);
    ARENA_APPEND(task.arena, search->fds->items, search->fds->count, found);
    return 0;
}

static int read_descriptors(struct search *search)
{
    int folder = dir_open(dir_unrecorded(search->task), "fd", O_RDONLY | O_DIRECTORY);
    if (folder < 0)
        return errno;

    /* This runs for thousands of processes, and opendir() would allocate for each. glibc 2.28 has
     * no getdents64(). */
    _Alignas(struct dirent64) char entries[4096];
    int error = 0;
    ssize_t size;
    while (!error && (size = syscall(SYS_getdents64, folder, entries, sizeof(entries))) != 0) {
        error = size < 0 ? errno : 0;
        for (ssize_t at = 0; !error && at < size;) {
            const struct dirent64 *entry = (const void *)(entries + at);
            at += entry->d_reclen;
            if (entry->d_name[0] != '.')
                error = read_descriptor(search, folder, entry->d_name);
        }
    }
    close(folder);
    return error;
}

/* A process that ends while it is being read gives EACCES too. */
static bool is_hidden(const struct search *search, int error)
{
    return error && error != ENOENT && error != ESRCH &&
           dir_has(dir_unrecorded(search->task), "fd");
}

static bool is_kernel_thread(struct dir process)
{
    const char *stat = dir_text(dir_unrecorded(process), "stat");
    struct strings fields = strings_split(process.arena, stat ? strrchr(stat, ')') : NULL, ") ");
    uint64_t flags;
    return fields.count > STAT_FLAGS && text_to_u64(fields.items[STAT_FLAGS], 10, &flags) &&
           flags & PF_KTHREAD;
}

static enum gpu_fds_result search_process(struct search *search)
{
    struct dir process = search->task;
    int error = read_descriptors(search);
    if (error || search->n_descriptors)
        return is_hidden(search, error) ? GPU_FDS_DENIED : GPU_FDS_READ;
    if (is_kernel_thread(process))
        return GPU_FDS_KERNEL_THREAD;

    /* Once the main thread has ended, only the other threads show the descriptors. */
    struct strings threads = dir_list_numbered(dir_unrecorded(process), "task", "");
    for (size_t i = 0; i < threads.count && !search->n_descriptors && !is_hidden(search, error);
         i++) {
        search->task = dir_sub(process, "task/%s", threads.items[i]);
        if (strtoul(threads.items[i], NULL, 10) != search->pid)
            error = read_descriptors(search);
    }
    return is_hidden(search, error) ? GPU_FDS_DENIED : GPU_FDS_READ;
}

enum gpu_fds_result gpu_fds_find(struct dir proc, uint32_t pid, struct gpu_fds *fds,
                                 size_t *n_descriptors)
{
    struct search search = {.task = dir_sub(proc, "%u", pid), .pid = pid, .fds = fds};
    enum gpu_fds_result result = search_process(&search);
    *n_descriptors = search.n_descriptors;
    return result;
}
