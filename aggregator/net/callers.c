#include "net/callers.h"

#include "base/user_names.h"
#include "net/socket_user.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <uthash.h>

#define CONNECTIONS_KEPT 4 /* For each descriptor. The sender of an older message is not known. */
#define NAME_PATIENCE SECOND

struct user {
    struct peer peer;
    char number[sizeof("4294967295")];
    UT_hash_handle hh;
};

struct accepted {
    uint64_t number;   /* 0 for none. */
    struct user *user; /* NULL if it is not known. */
    bool open;
};

struct descriptor {
    struct accepted connections[CONNECTIONS_KEPT]; /* The latest comes first. */
};

struct listener {
    zsock_t *monitor; /* NULL if its connections are not followed. */
    bool by_user;     /* Its callers are known by their user. */
    struct descriptor *descriptors;
    size_t n_descriptors;
    size_t non_admins; /* How many of its open connections are not an admin's. */
    uint64_t n_closed;
};

struct callers {
    struct zap *zap;
    bool has_keys;
    atomic_bool non_admin_may_report; /* Until it is set, a report's sender needs no look-up. */

    pthread_mutex_t lock; /* For all that follows. */
    int netlink;
    struct listener listeners[SERVICES];
    uint64_t n_accepted;
    struct user *users;
    struct user_names *names;
};

/* A user keeps the first name that is found, because claims belong to it. */
static void update_name(struct callers *callers, struct user *user)
{
    struct peer *peer = &user->peer;
    const char *name = user_names_get(callers->names, peer->uid, clock_now(), 0);
    peer->login = name ? name : user->number;
    peer->name = peer->role == ROLE_ADMIN ? NULL : peer->login;
    if (name)
        peer->name_due_at = 0;
}

static struct user *find_user(struct callers *callers, int fd)
{
    uid_t uid;
    struct user *user;
    if (!socket_user_find(callers->netlink, fd, &uid))
        return NULL;
    HASH_FIND(hh, callers->users, &uid, sizeof(uid), user);
    if (user)
        return user;
    user = xcalloc(1, sizeof(*user));
    user->peer = (struct peer){.role = uid == 0 || uid == geteuid() ? ROLE_ADMIN : ROLE_CONTROLLER,
                               .uid = uid,
                               .name_due_at = clock_now() + NAME_PATIENCE};
    snprintf(user->number, sizeof(user->number), "%u", uid);
    update_name(callers, user);
    HASH_ADD(hh, callers->users, peer.uid, sizeof(uid), user);
    return user;
}

static bool is_open_non_admin(const struct accepted *connection)
{
    return connection->open && (!connection->user || connection->user->peer.role != ROLE_ADMIN);
}

static void take_event(struct callers *callers, struct listener *listener, uint16_t event,
                       uint32_t fd)
{
    if (fd >= listener->n_descriptors) {
        size_t count = 2 * (size_t)fd + 1, size = sizeof(struct descriptor);
        listener->descriptors = xrealloc(listener->descriptors, count * size);
        memset(listener->descriptors + listener->n_descriptors, 0,
               (count - listener->n_descriptors) * size);
        listener->n_descriptors = count;
    }
    struct accepted *latest = listener->descriptors[fd].connections;
    listener->non_admins -= is_open_non_admin(latest);
    listener->n_closed += latest->open;
    latest->open = false;
    if (event != ZMQ_EVENT_ACCEPTED)
        return;
    memmove(latest + 1, latest, (CONNECTIONS_KEPT - 1) * sizeof(*latest));
    *latest = (struct accepted){++callers->n_accepted,
                                listener->by_user ? find_user(callers, (int)fd) : NULL, true};
    listener->non_admins += is_open_non_admin(latest);
}

static void read_monitor(struct callers *callers, enum service service)
{
    struct listener *listener = &callers->listeners[service];
    for (struct frames frames; listener->monitor && frames_receive(listener->monitor, &frames);
         frames_close(&frames)) {
        uint16_t event;
        uint32_t fd;
        const uint8_t *data = frames_get(&frames, 0).data;
        memcpy(&event, data, sizeof(event));
        memcpy(&fd, data + sizeof(event), sizeof(fd));
        take_event(callers, listener, event, fd);
    }
}

void callers_tick(struct callers *callers)
{
    pthread_mutex_lock(&callers->lock);
    for (enum service service = 0; service < SERVICES; service++)
        read_monitor(callers, service);
    pthread_mutex_unlock(&callers->lock);
}

static uint64_t stamp_handshake(void *context)
{
    struct callers *callers = context;
    callers_tick(callers);
    pthread_mutex_lock(&callers->lock);
    uint64_t stamp = callers->n_accepted;
    if (callers->listeners[SERVICE_REPORTS].non_admins)
        callers->non_admin_may_report = true;
    pthread_mutex_unlock(&callers->lock);
    return stamp;
}

static bool follow(struct callers *callers, enum service service, const char *endpoint,
                   struct error *err)
{
    struct listener *listener = &callers->listeners[service];
    listener->by_user = !callers->has_keys && endpoint_check_reach(endpoint, false, err);
    if (!listener->by_user && service != SERVICE_QUERIES)
        return true;
    listener->monitor = zsock_new(ZMQ_PAIR);
    if (!listener->monitor)
        return FAIL(err, ERR_REFUSED, "cannot make a socket: %s", zmq_strerror(errno));
    if (listener->by_user && callers->netlink < 0 && (callers->netlink = socket_user_open()) < 0)
        return FAIL(err, ERR_REFUSED,
                    "cannot ask the kernel who connects: %s; allow AF_NETLINK, or use keys",
                    strerror(errno));
    return true;
}

/* A handshake on another service has the ZAP thread read this monitor, so it needs the lock even
 * before its own socket is bound. */
zsock_t *callers_listen(struct callers *callers, enum service service, struct listening how,
                        struct error *err)
{
    zsock_t *socket = NULL;
    pthread_mutex_lock(&callers->lock);
    if (follow(callers, service, how.endpoint, err)) {
        how.monitor = callers->listeners[service].monitor;
        socket = socket_listen(service == SERVICE_REPORTS ? ZMQ_SUB : ZMQ_ROUTER, &how, err);
    }
    pthread_mutex_unlock(&callers->lock);
    return socket;
}

struct callers *callers_open(struct keyring *keyring, struct error *err)
{
    struct callers *callers = xcalloc(1, sizeof(*callers));
    *callers = (struct callers){.has_keys = keyring != NULL,
                                .names = user_names_new(),
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .netlink = -1};
    callers->zap = zap_open(keyring, (struct zap_observer){stamp_handshake, callers}, err);
    if (callers->zap)
        return callers;
    callers_close(callers);
    return NULL;
}

void callers_close(struct callers *callers)
{
    if (!callers)
        return;
    zap_close(callers->zap);
    for (enum service service = 0; service < SERVICES; service++) {
        zsock_destroy(&callers->listeners[service].monitor);
        free(callers->listeners[service].descriptors);
    }
    struct user *user = callers->users;
    HASH_CLEAR(hh, callers->users);
    while (user) {
        struct user *next = user->hh.next;
        free(user);
        user = next;
    }
    if (callers->netlink >= 0)
        close(callers->netlink);
    user_names_free(callers->names);
    free(callers);
}

struct zap *callers_zap(const struct callers *callers)
{
    return callers->zap;
}

static int descriptor_of(struct frames *frames)
{
    return zmq_msg_get(frames_from_peer(frames), ZMQ_SRCFD);
}

/* The result is zeroed if the connection is not known. */
static struct accepted find_connection(const struct listener *listener, struct frames *frames)
{
    size_t fd = (size_t)descriptor_of(frames);
    uint64_t stamp = zap_stamp(frames);
    for (size_t i = 0; fd < listener->n_descriptors && i < CONNECTIONS_KEPT; i++)
        if (listener->descriptors[fd].connections[i].number <= stamp)
            return listener->descriptors[fd].connections[i];
    return (struct accepted){0};
}

const struct peer *callers_identify(struct callers *callers, enum service service,
                                    struct frames *frames)
{
    static const struct peer admin = {.role = ROLE_ADMIN}, unknown = {.role = ROLE_READER};
    const struct listener *listener = &callers->listeners[service];
    if (callers->has_keys)
        return zap_identify(callers->zap, frames);
    if (!listener->by_user || (service == SERVICE_REPORTS && !callers->non_admin_may_report))
        return &admin;

    pthread_mutex_lock(&callers->lock);
    struct user *user = find_connection(listener, frames).user;
    if (user && user->peer.name_due_at)
        update_name(callers, user);
    pthread_mutex_unlock(&callers->lock);
    return user ? &user->peer : &unknown;
}

bool callers_has_gone(struct callers *callers, struct frames *request)
{
    pthread_mutex_lock(&callers->lock);
    bool open = find_connection(&callers->listeners[SERVICE_QUERIES], request).open;
    pthread_mutex_unlock(&callers->lock);
    /* The kernel knows of a hang-up before the monitor does. */
    return !open || poll(&(struct pollfd){descriptor_of(request), .events = POLLRDHUP}, 1, 0) > 0;
}

struct caller_connection callers_connection_of(struct callers *callers, struct frames *request)
{
    pthread_mutex_lock(&callers->lock);
    uint64_t number = find_connection(&callers->listeners[SERVICE_QUERIES], request).number;
    pthread_mutex_unlock(&callers->lock);
    return (struct caller_connection){(size_t)descriptor_of(request), number};
}

uint64_t callers_count_closed(struct callers *callers)
{
    pthread_mutex_lock(&callers->lock);
    uint64_t count = callers->listeners[SERVICE_QUERIES].n_closed;
    pthread_mutex_unlock(&callers->lock);
    return count;
}

bool callers_is_connected(struct callers *callers, struct caller_connection connection)
{
    pthread_mutex_lock(&callers->lock);
    const struct listener *listener = &callers->listeners[SERVICE_QUERIES];
    const struct accepted *latest = connection.descriptor < listener->n_descriptors
                                        ? listener->descriptors[connection.descriptor].connections
                                        : NULL;
    bool open = latest && latest->open && latest->number == connection.number;
    pthread_mutex_unlock(&callers->lock);
    return open;
}
