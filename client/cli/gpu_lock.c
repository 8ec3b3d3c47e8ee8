#include "cli/gpu_lock.h"

#include "agent_ipc/socket.h"
#include "base/state_dir.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static bool agent_listens(const char *state_dir)
{
    int fd = agent_socket_open(state_dir, false);
    return fd >= 0 && close(fd) == 0;
}

struct gpu_lock gpu_lock_new(struct arena *arena, const char *state_dir, struct strings gpus)
{
    struct gpu_lock lock = {.fds = arena_alloc(arena, gpus.count * sizeof(int))};
    if (!state_dir && agent_listens(state_dir_default(arena)))
        state_dir = state_dir_default(arena);
    struct stat folder;
    if (stat(state_dir ? state_dir : SYSTEM_STATE_DIR, &folder) < 0)
        return lock;
    for (size_t i = 0; i < gpus.count; i++)
        strings_add(arena, &lock.names,
                    arena_printf(arena, "gpuroll-run/%jx/%jx/%s", (uintmax_t)folder.st_dev,
                                 (uintmax_t)folder.st_ino, gpus.items[i]));
    return lock;
}

/* Returns a socket on which `attach`, which is bind or connect, has succeeded. Or -1. */
static int open_named(const char *name, __typeof__(bind) *attach)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "%s", name);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || attach(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

int named_lock_take(const char *name)
{
    return open_named(name, bind);
}

bool named_lock_is_held(const char *name)
{
    int fd = open_named(name, connect);
    return fd >= 0 && close(fd) == 0;
}

static void tell_holder(const char *name)
{
    int fd = open_named(name, connect);
    if (fd < 0)
        return;
    send(fd, "", 1, 0);
    close(fd);
}

bool gpu_lock_take(struct gpu_lock *lock)
{
    if (lock->held)
        return true;
    bool all = true;
    for (size_t i = 0; i < lock->names.count; i++) {
        lock->fds[i] = named_lock_take(lock->names.items[i]);
        if (lock->fds[i] < 0 && errno == EADDRINUSE) {
            tell_holder(lock->names.items[i]);
            all = false;
        }
    }
    lock->held = true;
    if (!all)
        gpu_lock_drop(lock);
    return all;
}

bool gpu_lock_wanted(struct gpu_lock *lock)
{
    bool wanted = false;
    char byte;
    for (size_t i = 0; lock->held && i < lock->names.count; i++)
        while (recv(lock->fds[i], &byte, 1, 0) >= 0)
            wanted = true;
    return wanted;
}

void gpu_lock_drop(struct gpu_lock *lock)
{
    for (size_t i = 0; lock->held && i < lock->names.count; i++)
        close(lock->fds[i]);
    lock->held = false;
}
