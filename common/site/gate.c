#include "site/gate.h"

#include "base/log.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

/* The frames of a ZAP request, as in ZeroMQ's RFC 27. */
enum {
    ZAP_VERSION,
    ZAP_REQUEST_ID,
    ZAP_DOMAIN,
    ZAP_ADDRESS,
    ZAP_ROUTING_ID,
    ZAP_MECHANISM,
    ZAP_KEY,
    ZAP_FRAMES,
};

struct gate {
    pthread_t thread;
    zsock_t *socket;
    int stop_fd;
    struct log_limit refusal_log;
    _Atomic uint64_t refusals;

    pthread_mutex_t lock; /* For the thread to read `keyring`, and for its owner to replace it. */
    struct keyring *keyring;
};

static bool may_enter(enum role role, struct bytes domain)
{
    if (bytes_equal(domain, bytes_of(DOMAIN_REPORTS)))
        return role == ROLE_AGENT || role == ROLE_ADMIN;
    return role >= (bytes_equal(domain, bytes_of(DOMAIN_QUERIES)) ? ROLE_AGENT : ROLE_READER);
}

static bool judge(struct gate *gate, struct frames *request, const char *key)
{
    struct bytes domain = frames_get(request, ZAP_DOMAIN),
                 address = frames_get(request, ZAP_ADDRESS);
    pthread_mutex_lock(&gate->lock);
    const struct peer *peer = keyring_find(gate->keyring, key);
    enum role role = peer ? peer->role : ROLE_NONE;
    pthread_mutex_unlock(&gate->lock);
    if (may_enter(role, domain))
        return true;

    gate->refusals++;
    log_limited(&gate->refusal_log, clock_now(), "refused the key %s from %.*s for %.*s: %s%s", key,
                (int)address.size, (const char *)address.data, (int)domain.size,
                (const char *)domain.data, role ? "its role is " : "it is not allowed",
                role ? role_word(role) : "");
    return false;
}

static void answer(struct gate *gate, struct frames *request)
{
    char key[KEY_LENGTH + 1] = "";
    bool curve = request->count == ZAP_FRAMES &&
                 bytes_equal(frames_get(request, ZAP_MECHANISM), bytes_of("CURVE")) &&
                 frames_get(request, ZAP_KEY).size == KEY_LENGTH / 5 * 4;
    if (curve)
        zmq_z85_encode(key, frames_get(request, ZAP_KEY).data, KEY_LENGTH / 5 * 4);
    bool allowed = curve && judge(gate, request, key);

    /* The user id is always given, or the peer could supply its own. */
    const struct bytes reply[] = {bytes_of("1.0"),
                                  frames_get(request, request->count > 1),
                                  bytes_of(allowed ? "200" : "400"),
                                  bytes_of(""),
                                  bytes_of(key),
                                  bytes_of("")};
    socket_send(gate->socket, reply, ARRAY_LEN(reply));
}

static void *run(void *context)
{
    struct gate *gate = context;
    zmq_pollitem_t items[] = {{.socket = zsock_resolve(gate->socket), .events = ZMQ_POLLIN},
                              {.fd = gate->stop_fd, .events = ZMQ_POLLIN}};
    while (!items[1].revents) {
        for (struct frames request; frames_receive(gate->socket, &request); frames_close(&request))
            answer(gate, &request);
        zmq_poll(items, ARRAY_LEN(items), -1);
    }
    return NULL;
}

static void gate_free(struct gate *gate)
{
    zsock_destroy(&gate->socket);
    close(gate->stop_fd);
    keyring_free(gate->keyring);
    free(gate);
}

struct gate *gate_open(struct keyring *keyring, struct error *err)
{
    struct gate *gate = xcalloc(1, sizeof(*gate));
    *gate = (struct gate){.socket = zsock_new_rep("inproc://zeromq.zap.01"),
                          .stop_fd = eventfd(0, EFD_CLOEXEC),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .keyring = keyring};
    if (gate->socket && gate->stop_fd >= 0 &&
        (errno = pthread_create(&gate->thread, NULL, run, gate)) == 0)
        return gate;
    error_set(err, ERR_REFUSED, "cannot start checking keys: %s", zmq_strerror(errno));
    gate_free(gate);
    return NULL;
}

void gate_close(struct gate *gate)
{
    if (!gate)
        return;
    eventfd_write(gate->stop_fd, 1);
    pthread_join(gate->thread, NULL);
    gate_free(gate);
}

bool gate_replace_keys(struct gate *gate, struct keyring *keyring)
{
    struct keyring *old = gate->keyring;
    pthread_mutex_lock(&gate->lock);
    gate->keyring = keyring;
    pthread_mutex_unlock(&gate->lock);
    bool dropped = keyring_drops_subscriber(old, keyring);
    keyring_free(old);
    return dropped;
}

const struct peer *gate_identify(const struct gate *gate, struct frames *frames)
{
    static const struct peer anyone = {.role = ROLE_ADMIN};
    return gate ? keyring_find(gate->keyring, frames_property(frames, "User-Id")) : &anyone;
}

uint64_t gate_refusals(const struct gate *gate)
{
    return gate ? gate->refusals : 0;
}
