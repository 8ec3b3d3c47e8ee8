#include "auth/keyring_watch.h"

#include "base/log.h"

#include <errno.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

/* A new file counts once it is closed, because until then it is incomplete. */
#define KEY_EVENTS (IN_CLOSE_WRITE | IN_MOVE | IN_DELETE | IN_ATTRIB)
#define FOLDER_EVENTS (IN_CREATE | IN_MOVED_TO) /* `allowed` itself may be replaced. */
#define REST_PER_LOAD 4                         /* Loading takes at most a fifth of the time. */

struct keyring_watch {
    int fd;
    mono_ns rests_until;
};

struct keyring_watch *keyring_watch_new(void)
{
    struct keyring_watch *watch = xcalloc(1, sizeof(*watch));
    watch->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (watch->fd < 0)
        log_warning("cannot watch the keys: %s; send SIGHUP after each change", strerror(errno));
    return watch;
}

void keyring_watch_free(struct keyring_watch *watch)
{
    if (watch && watch->fd >= 0)
        close(watch->fd);
    free(watch);
}

struct keyring *keyring_watch_load(struct keyring_watch *watch, const char *folder,
                                   struct error *err)
{
    AUTO(arena) arena = arena_new();
    mono_ns started_at = clock_now();
    char events[4096];
    while (read(watch->fd, events, sizeof(events)) > 0)
        continue;
    const char *allowed = arena_concat(arena, folder, "/", ALLOWED_FOLDER);
    inotify_add_watch(watch->fd, folder, FOLDER_EVENTS);
    if (watch->fd >= 0 && inotify_add_watch(watch->fd, allowed, KEY_EVENTS) < 0 && errno != ENOENT)
        log_warning("cannot watch %s: %s; send SIGHUP after each change", allowed, strerror(errno));

    struct keyring *keyring = keyring_load(folder, err);
    mono_ns now = clock_now();
    watch->rests_until = now + REST_PER_LOAD * (now - started_at);
    return keyring;
}

int keyring_watch_fd(const struct keyring_watch *watch, mono_ns now)
{
    return watch && now >= watch->rests_until ? watch->fd : -1;
}
