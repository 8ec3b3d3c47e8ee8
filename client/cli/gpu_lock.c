#include "cli/gpu_lock.h"

#include "base/text.h"
#include "cli/job_env.h"
#include "wire/device.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* Each GPU has a row of seats. A command on the whole GPU takes the first, and one on shares takes
 * any other. Both sit down before they look at the other side's seats, so of two that come at
 * once, at least one sees the other. */
#define WHOLE_SEAT 0
#define SEATS 257

/* The UUID follows a card to another address, but some cards have none, or all have the same. */
static const char *card_name(struct arena *arena, const Pb__NodeReply *node, const Pb__Gpu *gpu)
{
    const Pb__Device *device = gpu->device;
    size_t alike = 0;
    for (size_t i = 0; device->uuid && i < node->n_gpus; i++)
        alike += node->gpus[i]->device && text_equal(node->gpus[i]->device->uuid, device->uuid);
    return alike == 1 ? device->uuid : device_name(arena, device);
}

struct gpu_lock gpu_lock_new(struct arena *arena, const Pb__NodeReply *node, const Pb__Claim *claim)
{
    const Pb__Placement *place = claim->places[0];
    struct gpu_lock lock = {.fds = arena_alloc(arena, place->n_ids * sizeof(int)),
                            .shared = claim->kind};
    for (size_t i = 0; place->card_scope && i < place->n_ids; i++) {
        const Pb__Gpu *gpu = job_env_find_gpu(node, place->ids[i]);
        if (gpu)
            strings_add(arena, &lock.names,
                        arena_concat(arena, place->card_scope, "/", card_name(arena, node, gpu)));
    }
    return lock;
}

static struct sockaddr_un address_of(const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "%s", name);
    return address;
}

static struct sockaddr_un address_of_seat(const char *gpu, unsigned seat)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "gpuroll-run/%u/%s", seat, gpu);
    return address;
}

static int open_socket(void)
{
    return socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

/* Returns a socket on which `attach`, which is bind or connect, has succeeded. Or -1. */
static int open_at(struct sockaddr_un address, __typeof__(bind) *attach)
{
    int fd = open_socket();
    if (fd < 0 || attach(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

int named_lock_take(const char *name)
{
    return open_at(address_of(name), bind);
}

bool named_lock_is_held(const char *name)
{
    int fd = open_at(address_of(name), connect);
    return fd >= 0 && close(fd) == 0;
}

/* Tells those in the seats from `first` to before `end` that the GPU is wanted. Returns whether
 * there were any. */
static bool tell_holders(const char *gpu, unsigned first, unsigned end)
{
    bool any = false;
    int fd = open_socket();
    for (unsigned seat = first; fd >= 0 && seat < end; seat++) {
        struct sockaddr_un address = address_of_seat(gpu, seat);
        if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
            continue;
        any = true;
        send(fd, "", 1, 0);
    }
    if (fd >= 0)
        close(fd);
    return any;
}

static bool take_whole(const char *gpu, int *fd)
{
    *fd = open_at(address_of_seat(gpu, WHOLE_SEAT), bind);
    bool taken = *fd < 0 && errno == EADDRINUSE;
    return !tell_holders(gpu, taken ? WHOLE_SEAT : WHOLE_SEAT + 1, SEATS) && !taken;
}

/* If every seat is taken, the command goes without one, since the others keep the GPU shared. */
static bool take_shared(const char *gpu, int *fd)
{
    unsigned seat = WHOLE_SEAT + 1;
    do
        *fd = open_at(address_of_seat(gpu, seat), bind);
    while (*fd < 0 && errno == EADDRINUSE && ++seat < SEATS);
    return !tell_holders(gpu, WHOLE_SEAT, WHOLE_SEAT + 1);
}

bool gpu_lock_take(struct gpu_lock *lock)
{
    if (lock->held)
        return true;
    bool all = true;
    for (size_t i = 0; i < lock->names.count; i++)
        all &= (lock->shared ? take_shared : take_whole)(lock->names.items[i], &lock->fds[i]);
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
