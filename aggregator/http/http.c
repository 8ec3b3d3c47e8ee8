#include "http/http.h"

#include "base/log.h"
#include "base/text.h"
#include "http/routes.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MAX_CONNECTIONS 64U
#define SILENCE_S 30U /* A connection that is quiet for this long is closed. */

struct http {
    struct routes routes;
    bool wanted;               /* False if HTTP is off. */
    struct MHD_Daemon *daemon; /* NULL if nothing is served. */
};

static bool is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

static struct addrinfo *resolve(const char *address, struct error *err)
{
    AUTO(arena) arena = arena_new();
    const char *colon = strrchr(address, ':');
    size_t bracket = address[0] == '[';
    const char *host =
        arena_strndup(arena, address + bracket, (size_t)(colon - address) - 2 * bracket);
    struct addrinfo *found = NULL;
    int failure = getaddrinfo(text_equal(host, "*") ? "0.0.0.0" : host, colon + 1,
                              &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (failure)
        error_set(err, ERR_INVALID, "%s", gai_strerror(failure));
    return failure ? NULL : found;
}

/* libmicrohttpd could do this, but would not tell why it failed. */
static int listen_on(const struct addrinfo *place, struct error *err)
{
    int fd = socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, place->ai_addr, place->ai_addrlen) == 0 && listen(fd, MAX_CONNECTIONS) == 0)
        return fd;
    error_set(err, ERR_REFUSED, "%s", strerror(errno));
    if (fd >= 0)
        close(fd);
    return -1;
}

static bool serve(struct http *http, const char *address, struct error *err)
{
    struct addrinfo *place = resolve(address, err);
    if (!place)
        return false;
    http->routes.on_loopback = is_loopback(place->ai_addr);
    int fd = listen_on(place, err);
    freeaddrinfo(place);
    if (fd < 0)
        return false;

    /* With poll, because the agents' connections take the descriptors that select can reach. */
    http->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
        routes_handle, &http->routes, MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_CONNECTION_LIMIT,
        MAX_CONNECTIONS, MHD_OPTION_CONNECTION_TIMEOUT, SILENCE_S, MHD_OPTION_UNESCAPE_CALLBACK,
        unescape_without_nul, NULL, MHD_OPTION_END);
    return http->daemon || FAIL(err, ERR_REFUSED, "libmicrohttpd did not start");
}

void http_set_access(struct http *http, struct http_access access)
{
    AUTO(arena) arena = arena_new();
    struct error err;
    struct routes *routes = &http->routes;
    bool needs_token = http->wanted && access.keys && !access.public_names && !access.hide_names;
    const char *token = needs_token ? token_load(arena, access.keys, &err) : NULL;
    if (needs_token && !token)
        log_warning("%s; HTTP shows names to nobody until `gpuroll keygen` has made a token",
                    err.message);
    pthread_mutex_lock(&routes->lock);
    routes->needs_token = needs_token;
    routes->hide_names = access.hide_names;
    snprintf(routes->token, sizeof(routes->token), "%s", text_or(token, ""));
    pthread_mutex_unlock(&routes->lock);
}

struct http *http_start(const struct http_options *options, struct http_access access,
                        struct error *err)
{
    struct request_queue *queue = request_queue_new(err);
    if (!queue)
        return NULL;
    struct http *http = xcalloc(1, sizeof(*http));
    http->routes = (struct routes){queue, .lock = PTHREAD_MUTEX_INITIALIZER};
    http->wanted = options->address != NULL;
    http_set_access(http, access);
    if (!options->address)
        return http;
    if (serve(http, options->address, err)) {
        log_info("serving http://%s/%s", options->address,
                 http->routes.on_loopback ? "" : " to anyone who can reach it");
        return http;
    }

    error_prefix(err, "cannot serve HTTP on %s", options->address);
    if (options->configured) {
        http_stop(http);
        return NULL;
    }
    log_warning("%s; going on without it", err->message);
    return http;
}

void http_stop(struct http *http)
{
    if (!http)
        return;
    request_queue_close(http->routes.queue);
    if (http->daemon)
        MHD_stop_daemon(http->daemon);
    request_queue_free(http->routes.queue);
    free(http);
}

void http_send_held(struct http *http, uint64_t held_for, struct bytes reply)
{
    request_queue_send_held(http->routes.queue, held_for, reply);
}

int http_fd(const struct http *http)
{
    return request_queue_fd(http->routes.queue);
}

void http_answer(struct http *http, struct core *core)
{
    request_queue_answer(http->routes.queue, core);
}
