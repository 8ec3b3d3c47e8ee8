#include "auth/zap.h"

#include "base/log.h"
#include "base/text.h"

#include <inttypes.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#define STAMP_PROPERTY "X-Stamp"
#define STAMP_DIGITS 16

#define CROWD 256
#define CROWD_PAUSE_MS 500
#define ENDPOINT "inproc://zeromq.zap.01"

/* The frames of a ZAP request that follow its routing id, as in ZeroMQ's RFC 27. */
enum {
    ZAP_DELIMITER,
    ZAP_VERSION,
    ZAP_REQUEST_ID,
    ZAP_DOMAIN,
    ZAP_ADDRESS,
    ZAP_ROUTING_ID,
    ZAP_MECHANISM,
    ZAP_KEY,
    ZAP_FRAMES,
};

struct zap {
    pthread_t thread;
    zsock_t *socket, *closer;
    int stop_fd;
    bool has_keys;
    struct zap_observer observer;
    struct log_limit refusal_log;
    _Atomic uint64_t refusals;

    /* Held while the handler's thread reads `keyring`, and while the owner replaces it. */
    pthread_mutex_t lock;
    struct keyring *keyring;
};

static bool role_may_connect(enum role role, struct bytes domain)
{
    if (bytes_equal(domain, bytes_of(DOMAIN_REPORTS)))
        return role == ROLE_AGENT || role == ROLE_ADMIN;
    return role >= (bytes_equal(domain, bytes_of(DOMAIN_QUERIES)) ? ROLE_AGENT : ROLE_READER);
}

static bool check_key(struct zap *zap, struct frames *request, const char *key)
{
    struct bytes domain = frames_get(request, ZAP_DOMAIN),
                 address = frames_get(request, ZAP_ADDRESS);
    pthread_mutex_lock(&zap->lock);
    const struct peer *peer = keyring_find(zap->keyring, key);
    enum role role = peer ? peer->role : ROLE_NONE;
    pthread_mutex_unlock(&zap->lock);
    if (role_may_connect(role, domain))
        return true;

    zap->refusals++;
    log_limited(&zap->refusal_log, clock_now(), "refused the key %s from %.*s for %.*s: %s%s", key,
                (int)address.size, (const char *)address.data, (int)domain.size,
                (const char *)domain.data, role ? "its role is " : "it is not allowed",
                role ? role_word(role) : "");
    return false;
}

/* Writes the stamp as a property of ZMTP: each of its name and value follows its length. */
static struct bytes write_stamp(struct zap *zap, struct frames *request, char *out, size_t size)
{
    /* libzmq records no descriptor for a peer that has no address, which could then supply one. */
    bool has_address = request->count > ZAP_ADDRESS && frames_get(request, ZAP_ADDRESS).size;
    uint64_t stamp =
        has_address && zap->observer.stamp ? zap->observer.stamp(zap->observer.context) : 0;
    int length = snprintf(out, size, "%c" STAMP_PROPERTY "%c%c%c%c%0*" PRIx64,
                          (int)strlen(STAMP_PROPERTY), 0, 0, 0, STAMP_DIGITS, STAMP_DIGITS, stamp);
    return (struct bytes){(const uint8_t *)out, (size_t)length};
}

static void answer(struct zap *zap, struct bytes pipe, struct frames *request)
{
    char key[KEY_LENGTH + 1] = "", metadata[64];
    bool curve = request->count == ZAP_FRAMES &&
                 bytes_equal(frames_get(request, ZAP_MECHANISM), bytes_of("CURVE")) &&
                 frames_get(request, ZAP_KEY).size == KEY_LENGTH / 5 * 4;
    if (curve)
        zmq_z85_encode(key, frames_get(request, ZAP_KEY).data, KEY_LENGTH / 5 * 4);
    bool allowed = !zap->has_keys || (curve && check_key(zap, request, key));

    /* Always send a user id and a stamp, or the peer could supply its own. */
    const struct bytes reply[] = {
        pipe,
        bytes_of(""),
        bytes_of("1.0"),
        frames_get(request, request->count > ZAP_REQUEST_ID ? ZAP_REQUEST_ID : 0),
        bytes_of(allowed ? "200" : "400"),
        bytes_of(""),
        bytes_of(key),
        write_stamp(zap, request, metadata, sizeof(metadata))};
    socket_send(zap->socket, reply, ARRAY_LEN(reply));
}

/* libzmq keeps a pipe to the handler for as long as a connection lasts. It takes 12 KiB, and is not
 * used after the reply. A ROUTER closes a pipe only when another peer takes over its routing id.
 *
 * The socket must have been found empty since the pipe's request. Until then libzmq counts the pipe
 * as readable, and if it ends in the middle of another's request, libzmq goes on reading from the
 * wrong pipe or aborts. */
static void close_pipe(struct zap *zap, struct bytes pipe)
{
    void *closer = zsock_resolve(zap->closer);
    zmq_setsockopt(closer, ZMQ_ROUTING_ID, pipe.data, pipe.size);
    zmq_connect(closer, ENDPOINT);
    zsock_events(zap->socket); /* This makes it meet the new peer. */
    zmq_disconnect(closer, ENDPOINT);
}

/* Answers requests until none is waiting, and returns how many there were. */
static size_t answer_waiting(struct zap *zap)
{
    AUTO(arena) arena = arena_new();
    struct bytes *pipes = NULL;
    size_t count = 0;
    for (struct frames request;; frames_close(&request)) {
        uint8_t id[UINT8_MAX];
        int size = zmq_recv(zsock_resolve(zap->socket), id, sizeof(id), ZMQ_DONTWAIT);
        if (size < 0 || !frames_receive(zap->socket, &request))
            break;
        struct bytes pipe = {arena_copy(arena, id, (size_t)size), (size_t)size};
        answer(zap, pipe, &request);
        ARENA_APPEND(arena, pipes, count, pipe);
    }
    for (size_t i = 0; i < count; i++)
        close_pipe(zap, pipes[i]);
    return count;
}

static void *run(void *context)
{
    struct zap *zap = context;
    zmq_pollitem_t items[] = {{.socket = zsock_resolve(zap->socket), .events = ZMQ_POLLIN},
                              {.fd = zap->stop_fd, .events = ZMQ_POLLIN}};
    for (size_t answered = 0; !items[1].revents;) {
        answered += answer_waiting(zap);
        /* After a crowd has connected, the pipes have left holes all over the heap. */
        if (zmq_poll(items, ARRAY_LEN(items), answered >= CROWD ? CROWD_PAUSE_MS : -1) == 0) {
            malloc_trim(0);
            answered = 0;
        }
    }
    return NULL;
}

static void zap_free(struct zap *zap)
{
    zsock_destroy(&zap->closer);
    zsock_destroy(&zap->socket);
    close(zap->stop_fd);
    keyring_free(zap->keyring);
    free(zap);
}

struct zap *zap_open(struct keyring *keyring, struct zap_observer observer, struct error *err)
{
    struct zap *zap = xcalloc(1, sizeof(*zap));
    *zap = (struct zap){.socket = zsock_new_router(ENDPOINT),
                        .closer = zsock_new(ZMQ_DEALER),
                        .stop_fd = eventfd(0, EFD_CLOEXEC),
                        .has_keys = keyring != NULL,
                        .observer = observer,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .keyring = keyring};
    if (zap->socket)
        zsock_set_router_handover(zap->socket, 1);
    if (zap->socket && zap->closer && zap->stop_fd >= 0 &&
        (errno = pthread_create(&zap->thread, NULL, run, zap)) == 0)
        return zap;
    error_set(err, ERR_REFUSED, "cannot start checking keys: %s", zmq_strerror(errno));
    zap_free(zap);
    return NULL;
}

void zap_close(struct zap *zap)
{
    if (!zap)
        return;
    eventfd_write(zap->stop_fd, 1);
    pthread_join(zap->thread, NULL);
    zap_free(zap);
}

bool zap_replace_keys(struct zap *zap, struct keyring *keyring)
{
    struct keyring *old = zap->keyring;
    pthread_mutex_lock(&zap->lock);
    zap->keyring = keyring;
    pthread_mutex_unlock(&zap->lock);
    bool dropped = keyring_drops_subscriber(old, keyring);
    keyring_free(old);
    return dropped;
}

const struct peer *zap_identify(const struct zap *zap, struct frames *frames)
{
    return keyring_find(zap->keyring, frames_property(frames, "User-Id"));
}

uint64_t zap_stamp(struct frames *frames)
{
    uint64_t stamp;
    return text_to_u64(frames_property(frames, STAMP_PROPERTY), 16, &stamp) ? stamp : 0;
}

uint64_t zap_refusals(const struct zap *zap)
{
    return zap ? zap->refusals : 0;
}
