#include "wire/socket.h"

#include "base/clock.h"
#include "base/text.h"
#include "wire/address.h"
#include "wire/decode.h"
#include "wire/handshake.h"

#include <netdb.h>
#include <sys/un.h>

enum {
    KEEPALIVE_IDLE_S = 10,
    KEEPALIVE_INTERVAL_S = 2,
    KEEPALIVE_PROBES = 3,
    UNACKNOWLEDGED_MS = 5000,
    RECONNECT_MS = 500, /* libzmq adds up to as much again at random, which spreads a fleet. */
    SHUTDOWN_WAIT_US = 500000,
    LISTEN_BACKLOG = 4096,
    MAX_SUBSCRIPTION_BYTES = 1024, /* The handshake has to fit too. */
    /* libzmq learns of a peer's progress in steps of half this, so only the other half is sure. */
    QUEUED_REPLIES = 256,
    QUEUED_MESSAGES = 16, /* For each peer. More would only be stale on arrival. */
};

static volatile sig_atomic_t exit_status;

static void exit_now(int signal_number)
{
    (void)signal_number;
    _exit(exit_status);
}

/* libzmq's shutdown waits for a host name look-up in progress, which takes minutes if DNS is down.
 * By now main() has returned and everything is written, so that wait is cut short. */
static void shut_down_zmq(int status, void *unused)
{
    (void)unused;
    fflush(stdout);
    exit_status = status;
    signal(SIGALRM, exit_now);
    ualarm(SHUTDOWN_WAIT_US, 0);
    zsys_shutdown();
    alarm(0);
}

void sockets_init(size_t max_sockets)
{
    zsys_handler_set(NULL); /* Otherwise czmq installs its own SIGTERM handler. */
    void *context = zsys_init();
    on_exit(shut_down_zmq, NULL); /* It runs before the handler that zsys_init has registered. */
    /* Turn zero-copy off, or each queued message pins a receive buffer of about 24 KiB. It is a
     * draft option, which the public headers lack. */
    enum {
        ZERO_COPY_RECV = 10
    };
    zmq_ctx_set(context, ZERO_COPY_RECV, 0);
    zsys_set_logstream(stderr);
    zsys_set_max_sockets(max_sockets < zsys_socket_limit() ? max_sockets : zsys_socket_limit());
}

void sockets_init_listener(void)
{
    zsys_handler_set(NULL);
    zsys_set_io_threads(SERVICES);
    sockets_init(16);
}

/* TCP keepalive detects dead links. ZMTP heartbeats stay off, because they can abort a receiver. */
static zsock_t *new_socket(int type, struct error *err)
{
    zsock_t *socket = zsock_new(type);
    if (!socket) {
        error_set(err, ERR_REFUSED, "cannot make a socket: %s", zmq_strerror(errno));
        return NULL;
    }
    zsock_set_sndhwm(socket, QUEUED_MESSAGES);
    zsock_set_rcvhwm(socket, 0); /* With a full queue, a peer that pings aborts libzmq 4.3.4. */
    zsock_set_tcp_keepalive(socket, 1);
    zsock_set_tcp_keepalive_idle(socket, KEEPALIVE_IDLE_S);
    zsock_set_tcp_keepalive_intvl(socket, KEEPALIVE_INTERVAL_S);
    zsock_set_tcp_keepalive_cnt(socket, KEEPALIVE_PROBES);
    return socket;
}

zsock_t *socket_open_reporter(const struct credentials *credentials, struct error *err)
{
    zsock_t *socket = new_socket(ZMQ_XPUB, err);
    if (!socket)
        return NULL;
    zsock_set_xpub_verbose(socket, 1); /* Report a subscription that another peer has too. */
    zsock_set_immediate(socket, 1);    /* Queue nothing for an aggregator that is disconnected. */
    /* Keepalive does not run while data is unacknowledged. */
    zsock_set_tcp_maxrt(socket, UNACKNOWLEDGED_MS);
    zsock_set_connect_timeout(socket, UNACKNOWLEDGED_MS);
    zsock_set_reconnect_ivl(socket, RECONNECT_MS);
    if (!handshake_use(zsock_resolve(socket), credentials, err))
        zsock_destroy(&socket);
    return socket;
}

bool socket_connect(zsock_t *socket, const char *endpoint, struct error *err)
{
    zsock_set_ipv6(socket, endpoint_is_ipv6(endpoint));
    return zmq_connect(zsock_resolve(socket), endpoint) == 0 ||
           FAIL(err, ERR_REFUSED, "cannot connect to %s: %s", endpoint, zmq_strerror(errno));
}

/* libzmq binds to addresses and interface names only. Gives the endpoint with its host name
 * resolved, or as it is if that fails. */
static const char *resolve_host(struct arena *arena, const char *endpoint)
{
    const char *host = text_after(endpoint, "tcp://"), *port = strrchr(endpoint, ':');
    struct addrinfo hints = {.ai_family = AF_INET}, *found;
    if (!host || !isalpha((unsigned char)*host) ||
        getaddrinfo(arena_strndup(arena, host, (size_t)(port - host)), NULL, &hints, &found) != 0)
        return endpoint;

    char numeric[NI_MAXHOST];
    if (!getnameinfo(found->ai_addr, found->ai_addrlen, numeric, sizeof(numeric), NULL, 0,
                     NI_NUMERICHOST))
        endpoint = arena_printf(arena, "tcp://%s%s", numeric, port);
    freeaddrinfo(found);
    return endpoint;
}

/* libzmq deletes whatever is at an ipc:// path before it binds, be it a file or a live socket. */
static bool path_is_taken(const char *endpoint)
{
    const char *path = text_after(endpoint, "ipc://");
    struct stat status;
    if (!path || stat(path, &status) != 0)
        return false;

    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool live = connect(probe, (struct sockaddr *)&address, sizeof(address)) == 0;
    close(probe);
    errno = EADDRINUSE;
    return live || !S_ISSOCK(status.st_mode);
}

static bool require_keys(zsock_t *socket, const char *domain, const char *secret_key)
{
    enum {
        /* A draft option. With it, a socket with no ZAP handler refuses everyone instead of
         * accepting everyone. */
        ZAP_ENFORCE_DOMAIN = 93
    };
    void *handle = zsock_resolve(socket);
    zmq_setsockopt(handle, ZAP_ENFORCE_DOMAIN, &(int){1}, sizeof(int));
    return zmq_setsockopt(handle, ZMQ_ZAP_DOMAIN, domain, strlen(domain)) == 0 &&
           zmq_setsockopt(handle, ZMQ_CURVE_SERVER, &(int){1}, sizeof(int)) == 0 &&
           zmq_setsockopt(handle, ZMQ_CURVE_SECRETKEY, secret_key, KEY_LENGTH + 1) == 0;
}

zsock_t *socket_listen(int type, const struct listening *how, struct error *err)
{
    zsock_t *socket = new_socket(type, err);
    if (!socket)
        return NULL;
    if (type == ZMQ_SUB)
        zsock_set_subscribe(socket, "");
    if (type == ZMQ_PUB)
        zsock_set_sndhwm(socket, how->queue);
    if (type == ZMQ_ROUTER) {
        zsock_set_sndhwm(socket, QUEUED_REPLIES);
        zsock_set_router_mandatory(socket, 1);
    }
    zsock_set_affinity(socket, 1 << how->thread);
    zsock_set_backlog(socket, LISTEN_BACKLOG);
    zsock_set_ipv6(socket, endpoint_is_ipv6(how->endpoint));
    /* libzmq silently disconnects a peer that exceeds this. It is above our own limit, so that most
     * oversize messages are refused and counted by us. */
    const struct decode_limits *limits = type == ZMQ_SUB ? &report_limits : &request_limits;
    zsock_set_maxmsgsize(socket,
                         type == ZMQ_PUB ? MAX_SUBSCRIPTION_BYTES : (int)(4 * limits->max_bytes));

    AUTO(arena) arena = arena_new();
    const char *domain = type == ZMQ_SUB   ? DOMAIN_REPORTS
                         : type == ZMQ_PUB ? DOMAIN_STREAM
                                           : DOMAIN_QUERIES;
    if (how->monitor && type != ZMQ_PUB)
        zsock_set_zap_domain(socket, domain); /* So that the handler sees peers with no key too. */
    if ((how->secret_key && !require_keys(socket, domain, how->secret_key)) ||
        (how->monitor && !monitor_start(zsock_resolve(socket), zsock_resolve(how->monitor),
                                        ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_DISCONNECTED)) ||
        path_is_taken(how->endpoint) ||
        zmq_bind(zsock_resolve(socket), resolve_host(arena, how->endpoint)) != 0) {
        error_set(err, ERR_REFUSED, "cannot listen on %s: %s", how->endpoint, zmq_strerror(errno));
        zsock_destroy(&socket);
    }
    return socket;
}

/* libzmq frees the port a little after the socket is closed. */
bool socket_reopen_publisher(zsock_t **socket, const struct listening *how, struct error *err)
{
    zsock_destroy(socket);
    for (mono_ns deadline = clock_now() + SECOND; !*socket && clock_now() < deadline;) {
        clock_sleep_until(clock_now() + 10 * MILLISECOND);
        *socket = socket_listen(ZMQ_PUB, how, err);
    }
    return *socket != NULL;
}

bool frames_receive(zsock_t *socket, struct frames *out)
{
    void *handle = zsock_resolve(socket);
    out->count = out->dropped_bytes = 0;
    for (bool more = true; more; out->count++) {
        zmq_msg_t surplus;
        zmq_msg_t *part = out->count < ARRAY_LEN(out->parts) ? &out->parts[out->count] : &surplus;
        zmq_msg_init(part);
        if (zmq_msg_recv(part, handle, ZMQ_DONTWAIT) < 0) {
            frames_close(out);
            return false;
        }
        more = zmq_msg_more(part);
        if (part == &surplus) {
            out->dropped_bytes += zmq_msg_size(part);
            zmq_msg_close(part);
        }
    }
    return true;
}

struct bytes frames_get(struct frames *frames, size_t index)
{
    zmq_msg_t *part = &frames->parts[index];
    return (struct bytes){zmq_msg_data(part), zmq_msg_size(part)};
}

zmq_msg_t *frames_from_peer(struct frames *frames)
{
    return &frames->parts[frames->count > 1];
}

const char *frames_property(struct frames *frames, const char *name)
{
    return zmq_msg_gets(frames_from_peer(frames), name);
}

const char *frames_peer(struct frames *frames)
{
    const char *address = frames_property(frames, "Peer-Address");
    return address && *address ? address : "an unknown address";
}

void frames_close(struct frames *frames)
{
    for (size_t i = 0; i < frames->count && i < ARRAY_LEN(frames->parts); i++)
        zmq_msg_close(&frames->parts[i]);
}

void socket_send(zsock_t *socket, const struct bytes *frames, size_t count)
{
    void *handle = zsock_resolve(socket);
    for (size_t i = 0; i < count; i++)
        if (zmq_send(handle, frames[i].data, frames[i].size,
                     ZMQ_DONTWAIT | (i + 1 < count ? ZMQ_SNDMORE : 0)) < 0)
            return;
}

struct counted_frame {
    atomic_size_t *unread;
    /* Written last and read first, since ThreadSanitizer cannot see libzmq hand the frame over. */
    atomic_size_t size;
    uint8_t data[];
};

/* It runs on whichever thread is the last to use the frame. */
static void free_counted(void *data, void *hint)
{
    (void)data;
    struct counted_frame *frame = hint;
    size_t size = frame->size;
    *frame->unread -= size;
    free(frame);
}

bool socket_send_counted(zsock_t *socket, const struct bytes *frames, size_t count,
                         atomic_size_t *unread)
{
    void *handle = zsock_resolve(socket);
    for (size_t i = 0; i + 1 < count; i++)
        if (zmq_send(handle, frames[i].data, frames[i].size, ZMQ_DONTWAIT | ZMQ_SNDMORE) < 0)
            return false;

    struct bytes last = frames[count - 1];
    struct counted_frame *frame = xrealloc(NULL, sizeof(*frame) + last.size);
    frame->unread = unread;
    memcpy(frame->data, last.data, last.size);
    frame->size = last.size;
    *unread += last.size;
    zmq_msg_t message;
    if (zmq_msg_init_data(&message, frame->data, last.size, free_counted, frame) != 0)
        out_of_memory();
    bool sent = zmq_msg_send(&message, handle, ZMQ_DONTWAIT) >= 0;
    zmq_msg_close(&message);
    return sent;
}
