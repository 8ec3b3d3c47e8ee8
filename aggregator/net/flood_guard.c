#include "net/flood_guard.h"

#include "base/text.h"
#include "base/units.h"
#include "wire/report.h"

#include <uthash.h>
#include <xxhash.h>

#define RECOGNISE_EVERY_BYTES (64 * KIB)

/* The bytes that libzmq has delivered from one descriptor. Descriptor numbers are reused, so the
 * kernel's cookie tells which connection they belong to. */
struct fd_usage {
    uint64_t cookie, delivered, recognise_at, key_hash;
    uint64_t first_seen; /* The value of `drains` when the cookie was first seen. */
    const void *marker;  /* A pointer that all messages of one connection share. */
};

struct connection {
    const void *marker;
    intptr_t fd;
};

/* A connection that was cut, and may have left messages. A peer that floods comes back at once, so
 * one descriptor can have several. */
struct leftover {
    struct connection of;
    zmq_msg_t sample; /* While it is held, no new connection can get the same marker. */
    UT_hash_handle hh;
};

struct flood_guard {
    unsigned ports[SERVICES]; /* 0 for ipc://. */
    struct leftover *leftovers[SERVICES];
    bool has_keys;
    struct fd_usage *usages;
    size_t n_usages;
    uint64_t cuts;
    uint64_t drains;               /* How often any service's socket has been found empty. */
    uint64_t last_drain[SERVICES]; /* The value of `drains` just after each was last found so. */
    int spare_fd; /* Set aside, so that a cut works when descriptors have run out. */
};

struct flood_guard *flood_guard_new(const char *const *endpoints, bool has_keys)
{
    struct flood_guard *guard = xcalloc(1, sizeof(*guard));
    for (enum service service = 0; service < SERVICES; service++) {
        uint64_t port;
        if (text_after(endpoints[service], "tcp://") &&
            text_to_u64(strrchr(endpoints[service], ':') + 1, 10, &port))
            guard->ports[service] = (unsigned)port;
    }
    guard->has_keys = has_keys;
    guard->spare_fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    return guard;
}

void flood_guard_free(struct flood_guard *guard)
{
    if (!guard)
        return;
    for (enum service service = 0; service < SERVICES; service++)
        flood_guard_note_drained(guard, service);
    close(guard->spare_fd);
    free(guard->usages);
    free(guard);
}

static struct fd_usage *usage_of(struct flood_guard *guard, int fd)
{
    if ((size_t)fd >= guard->n_usages) {
        size_t count = (size_t)fd + (size_t)fd / 4 + 64;
        guard->usages = xrealloc(guard->usages, count * sizeof(*guard->usages));
        memset(guard->usages + guard->n_usages, 0,
               (count - guard->n_usages) * sizeof(*guard->usages));
        guard->n_usages = count;
    }
    return &guard->usages[fd];
}

/* The kernel never gives two sockets the same cookie. It is 0 for what is no socket. */
static uint64_t cookie_of(int fd)
{
    uint64_t cookie = 0;
    getsockopt(fd, SOL_SOCKET, SO_COOKIE, &cookie, &(socklen_t){sizeof(cookie)});
    return cookie;
}

static void recognise(const struct flood_guard *guard, struct fd_usage *usage, uint64_t cookie)
{
    if (cookie != usage->cookie)
        *usage = (struct fd_usage){cookie, .first_seen = guard->drains};
}

static int source_of(struct frames *frames)
{
    return zmq_msg_get(frames_from_peer(frames), ZMQ_SRCFD);
}

static struct leftover *find_leftover(const struct flood_guard *guard, enum service service,
                                      struct connection of)
{
    struct leftover *leftover;
    HASH_FIND(hh, guard->leftovers[service], &of, sizeof(of), leftover);
    return leftover;
}

static uint64_t bytes_on_wire(const struct flood_guard *guard, struct frames *frames, size_t first)
{
    enum {
        CURVE_BYTES = 33,
        SHORT_HEADER = 2,
        LONG_HEADER = 9
    };
    uint64_t total = frames->dropped_bytes;
    for (size_t i = first; i < frames->count; i++) {
        size_t size = (i < ARRAY_LEN(frames->parts) ? frames_get(frames, i).size : 0) +
                      (guard->has_keys ? CURVE_BYTES : 0);
        total += size + (size > UINT8_MAX ? LONG_HEADER : SHORT_HEADER);
    }
    return total;
}

bool flood_guard_admits(struct flood_guard *guard, enum service service, struct frames *frames)
{
    int fd = source_of(frames);
    if (fd < 0 || !guard->ports[service])
        return true;
    struct fd_usage *usage = usage_of(guard, fd);
    /* Asking the kernel would cost a load a twentieth of its time, so it is done only now and then.
     * An agent's connection starts with an inventory. */
    struct bytes topic = frames_get(frames, 0);
    bool due = service == SERVICE_QUERIES || usage->delivered >= usage->recognise_at ||
               !bytes_take_prefix(&topic, TOPIC_LOAD);
    if (due || guard->leftovers[service]) {
        const void *marker = frames_peer(frames);
        struct leftover *leftover = find_leftover(guard, service, (struct connection){marker, fd});
        if (leftover) {
            zmq_msg_copy(&leftover->sample, frames_from_peer(frames));
            return false;
        }
        if (due || marker != usage->marker) {
            const char *key = guard->has_keys ? frames_property(frames, "User-Id") : NULL;
            recognise(guard, usage, cookie_of(fd));
            usage->recognise_at = usage->delivered + RECOGNISE_EVERY_BYTES;
            usage->key_hash = key ? XXH3_64bits(key, strlen(key)) : 0;
        }
        usage->marker = marker;
    }
    usage->delivered += bytes_on_wire(guard, frames, service == SERVICE_QUERIES);
    return true;
}

void flood_guard_note_drained(struct flood_guard *guard, enum service service)
{
    struct leftover *leftover = guard->leftovers[service];
    guard->last_drain[service] = ++guard->drains;
    HASH_CLEAR(hh, guard->leftovers[service]);
    while (leftover) {
        struct leftover *next = leftover->hh.next;
        zmq_msg_close(&leftover->sample);
        free(leftover);
        leftover = next;
    }
}

/* Returns SERVICES unless it is a connection to one of our ports. */
static enum service service_of(const struct flood_guard *guard, int fd)
{
    struct sockaddr_storage address = {0};
    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)});
    /* The port is at the same place in both families. */
    unsigned port = address.ss_family == AF_INET || address.ss_family == AF_INET6
                        ? ntohs(((struct sockaddr_in *)&address)->sin_port)
                        : 0;
    enum service service = 0;
    while (service < SERVICES && (!port || port != guard->ports[service]))
        service++;
    return service;
}

/* libzmq's thread may close the descriptor and reuse its number at any moment. So the socket is
 * first pinned under a number of our own, and shut only if it is the one that was recognised. */
static bool shut(struct flood_guard *guard, int fd)
{
    uint64_t cookie = usage_of(guard, fd)->cookie;
    if (!cookie || cookie_of(fd) != cookie || dup3(fd, guard->spare_fd, O_CLOEXEC) < 0)
        return false;
    bool done = cookie_of(guard->spare_fd) == cookie && shutdown(guard->spare_fd, SHUT_RDWR) == 0;
    dup3(STDERR_FILENO, guard->spare_fd, O_CLOEXEC);
    return done;
}

static bool cut(struct flood_guard *guard, enum service service, struct connection connection)
{
    bool done = shut(guard, (int)connection.fd);
    guard->cuts += done;
    /* Nothing that subscribers send passes through here. */
    if (service == SERVICE_STREAM || find_leftover(guard, service, connection))
        return done;
    struct leftover *leftover = xcalloc(1, sizeof(*leftover));
    leftover->of = connection;
    zmq_msg_init(&leftover->sample);
    HASH_ADD(hh, guard->leftovers[service], of, sizeof(leftover->of), leftover);
    return done;
}

/* An earlier connection's messages were all queued before its descriptor could be reused. So they
 * are gone once the socket has been empty since the present connection was first seen. */
bool flood_guard_knows_connection(struct flood_guard *guard, enum service service,
                                  struct frames *frames)
{
    int fd = source_of(frames);
    if (fd < 0 || service_of(guard, fd) != service)
        return false;
    struct fd_usage *usage = usage_of(guard, fd);
    recognise(guard, usage, cookie_of(fd));
    return guard->last_drain[service] > usage->first_seen;
}

void flood_guard_cut(struct flood_guard *guard, enum service service, struct frames *frames)
{
    cut(guard, service, (struct connection){frames_peer(frames), source_of(frames)});
}

bool flood_guard_find(struct flood_guard *guard, int fd, struct connection_id *out)
{
    uint64_t cookie = cookie_of(fd);
    *out = (struct connection_id){fd, cookie ? service_of(guard, fd) : SERVICES, cookie};
    if (out->service == SERVICES)
        return false;
    recognise(guard, usage_of(guard, fd), cookie);
    return true;
}

uint64_t flood_guard_delivered(const struct flood_guard *guard, struct connection_id id)
{
    const struct fd_usage *usage = &guard->usages[id.fd];
    return usage->cookie == id.cookie ? usage->delivered : UINT64_MAX / 2;
}

uint64_t flood_guard_key_hash(const struct flood_guard *guard, struct connection_id id)
{
    return guard->usages[id.fd].key_hash;
}

bool flood_guard_cut_id(struct flood_guard *guard, struct connection_id id)
{
    const struct fd_usage *usage = &guard->usages[id.fd];
    return usage->cookie == id.cookie && cookie_of(id.fd) == id.cookie &&
           cut(guard, id.service, (struct connection){usage->marker, id.fd});
}

unsigned flood_guard_port(const struct flood_guard *guard, enum service service)
{
    return guard->ports[service];
}

uint64_t flood_guard_cuts(const struct flood_guard *guard)
{
    return guard->cuts;
}
