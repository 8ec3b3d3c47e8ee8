#include "etcd/link.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <utlist.h>

struct parcel *parcel_new(enum parcel_kind kind)
{
    struct arena *arena = arena_new();
    struct parcel *parcel = ARENA_NEW(arena, struct parcel);
    *parcel = (struct parcel){kind, .records.arena = arena};
    return parcel;
}

void parcel_free(struct parcel *parcel)
{
    if (parcel)
        arena_free(parcel->records.arena);
}

struct link_state link_read(struct link *link)
{
    pthread_mutex_lock(&link->lock);
    struct link_state state = link->state;
    pthread_mutex_unlock(&link->lock);
    return state;
}

void link_send_to_loop(struct link *link, struct parcel *parcel)
{
    pthread_mutex_lock(&link->lock);
    DL_APPEND(link->for_loop, parcel);
    pthread_mutex_unlock(&link->lock);
    eventfd_write(link->loop_fd, 1);
}

bool link_pause(struct link *link, int wake_fd, mono_ns duration)
{
    struct pollfd items[] = {{.fd = link->stop_fd, .events = POLLIN},
                             {.fd = wake_fd, .events = POLLIN}};
    poll(items, ARRAY_LEN(items), clock_timeout_ms(0, duration));
    if (items[1].revents)
        eventfd_read(wake_fd, &(eventfd_t){0});
    return !items[0].revents;
}
