#include "wire/socket.h"

#include "base/text.h"
#include "wire/address.h"
#include "wire/decode.h"

#include <netdb.h>
#include <sys/un.h>

enum {
    KEEPALIVE_IDLE_S = 10,
    KEEPALIVE_INTERVAL_S = 2,
    KEEPALIVE_PROBES = 3,
    UNACKNOWLEDGED_MS = 5000,
    RECONNECT_MS = 500, /* libzmq adds up to as much again at random, which spreads a fleet. */
    LISTEN_BACKLOG = 4096,
    MAX_SUBSCRIPTION_BYTES = 512, /* The handshake has to fit too. */
    QUEUED_MESSAGES = 16,         /* For one peer. More would only be stale on arrival. */
};

void sockets_init(size_t max_sockets)
{
    zsys_handler_set(NULL); /* Or the first socket takes over SIGTERM. */
    zsys_init();
    zsys_set_logstream(stderr);
    zsys_set_max_sockets(max_sockets < zsys_socket_limit() ? max_sockets : zsys_socket_limit());
}

/* TCP notices a dead link for us. ZMTP heartbeats stay off: they can abort a receiver. */
static zsock_t *new_socket(int type, struct error *err)
{
    zsock_t *socket = zsock_new(type);
    if (!socket) {
        error_set(err, ERR_REFUSED, "cannot make a socket: %s", zmq_strerror(errno));
        return NULL;
    }
    zsock_set_sndhwm(socket, QUEUED_MESSAGES);
    zsock_set_tcp_keepalive(socket, 1);
    zsock_set_tcp_keepalive_idle(socket, KEEPALIVE_IDLE_S);
    zsock_set_tcp_keepalive_intvl(socket, KEEPALIVE_INTERVAL_S);
    zsock_set_tcp_keepalive_cnt(socket, KEEPALIVE_PROBES);
    return socket;
}

zsock_t *socket_open_reporter(struct strings endpoints, struct error *err)
{
    zsock_t *socket = new_socket(ZMQ_XPUB, err);
    if (!socket)
        return NULL;
    zsock_set_xpub_verbose(socket, 1); /* Report a subscription that another peer has too. */
    zsock_set_immediate(socket, 1);    /* Queue nothing for an aggregator that is away. */
    zsock_set_tcp_maxrt(socket, UNACKNOWLEDGED_MS); /* Keepalive is idle while data is unsent. */
    zsock_set_connect_timeout(socket, UNACKNOWLEDGED_MS);
    zsock_set_reconnect_ivl(socket, RECONNECT_MS);

    for (size_t i = 0; i < endpoints.count; i++) {
        zsock_set_ipv6(socket, endpoint_is_ipv6(endpoints.items[i]));
        if (zmq_connect(zsock_resolve(socket), endpoints.items[i]) != 0) {
            error_set(err, ERR_REFUSED, "cannot connect to %s: %s", endpoints.items[i],
                      zmq_strerror(errno));
            zsock_destroy(&socket);
            return NULL;
        }
    }
    return socket;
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

static zsock_t *bind_socket(zsock_t *socket, const char *endpoint, size_t max_frame_bytes,
                            struct error *err)
{
    zsock_set_rcvhwm(socket, 0); /* With a full queue, a peer that pings aborts libzmq 4.3.4. */
    zsock_set_backlog(socket, LISTEN_BACKLOG);
    zsock_set_ipv6(socket, endpoint_is_ipv6(endpoint));
    zsock_set_maxmsgsize(socket, (int)max_frame_bytes);

    AUTO(arena) arena = arena_new();
    if (path_is_taken(endpoint) ||
        zmq_bind(zsock_resolve(socket), resolve_host(arena, endpoint)) != 0) {
        error_set(err, ERR_REFUSED, "cannot listen on %s: %s", endpoint, zmq_strerror(errno));
        zsock_destroy(&socket);
    }
    return socket;
}

zsock_t *socket_listen(int type, const char *endpoint, struct error *err)
{
    zsock_t *socket = new_socket(type, err);
    if (!socket)
        return NULL;
    if (type == ZMQ_SUB)
        zsock_set_subscribe(socket, "");
    /* Past this libzmq hangs up unseen. Up to it, an oversize message is refused and counted. */
    const struct decode_limits *limits = type == ZMQ_SUB ? &report_limits : &request_limits;
    return bind_socket(socket, endpoint, 4 * limits->max_bytes, err);
}

zsock_t *socket_publish(const char *endpoint, int queue, struct error *err)
{
    zsock_t *socket = new_socket(ZMQ_PUB, err);
    if (!socket)
        return NULL;
    zsock_set_sndhwm(socket, queue);
    return bind_socket(socket, endpoint, MAX_SUBSCRIPTION_BYTES, err);
}

bool frames_receive(zsock_t *socket, struct frames *out)
{
    void *handle = zsock_resolve(socket);
    out->count = 0;
    for (bool more = true; more; out->count++) {
        zmq_msg_t surplus;
        zmq_msg_t *part = out->count < ARRAY_LEN(out->parts) ? &out->parts[out->count] : &surplus;
        zmq_msg_init(part);
        if (zmq_msg_recv(part, handle, ZMQ_DONTWAIT) < 0) {
            frames_close(out);
            return false;
        }
        more = zmq_msg_more(part);
        if (part == &surplus)
            zmq_msg_close(part);
    }
    return true;
}

struct bytes frames_get(struct frames *frames, size_t index)
{
    zmq_msg_t *part = &frames->parts[index];
    return (struct bytes){zmq_msg_data(part), zmq_msg_size(part)};
}

const char *frames_peer(struct frames *frames)
{
    const char *address = zmq_msg_gets(&frames->parts[0], "Peer-Address");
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
