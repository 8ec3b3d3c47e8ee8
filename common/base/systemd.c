/* The protocol is that of sd_notify(3). libsystemd is not linked, so that one build runs on every
 * distribution. */
#include "base/systemd.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static void notify(const char *state)
{
    const char *name = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = name ? strlen(name) : 0;
    if (!length || length >= sizeof(address.sun_path))
        return;
    memcpy(address.sun_path, name, length);
    if (name[0] == '@') /* An abstract address. */
        address.sun_path[0] = '\0';

    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    sendto(fd, state, strlen(state), MSG_NOSIGNAL, (struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length));
    close(fd);
}

void systemd_notify_ready(struct systemd_watchdog *watchdog)
{
    const char *timeout_us = getenv("WATCHDOG_USEC"), *watched = getenv("WATCHDOG_PID");
    if (timeout_us && (!watched || strtol(watched, NULL, 10) == getpid())) {
        long long given_us = strtoll(timeout_us, NULL, 10);
        watchdog->period = given_us > 0 ? earliest(given_us, DAY / 1000) * 1000 / 3 : 0;
    }
    notify("READY=1");
}

mono_ns systemd_ping_watchdog(struct systemd_watchdog *watchdog, mono_ns now)
{
    if (!watchdog->period)
        return INT64_MAX;
    if (now >= watchdog->due_at) {
        notify("WATCHDOG=1");
        watchdog->due_at = now + watchdog->period;
    }
    return watchdog->due_at;
}
