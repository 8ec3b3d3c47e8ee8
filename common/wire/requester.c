#include "wire/requester.h"

#include "base/random.h"
#include "base/units.h"
#include "wire/attempt.h"
#include "wire/decode.h"
#include "wire/for_authority.h"
#include "wire/leader_search.h"

#include <inttypes.h>

#define PROBE_PAUSE (500 * MILLISECOND)
#define PROBE_TIMEOUT (200 * MILLISECOND)

struct requester {
    const struct route *route;
    struct leader_search search; /* It has the connections, from the first call on. */
    size_t current;
    mono_ns probe_at;
};

struct requester *requester_new(const struct route *route)
{
    struct requester *requester = xcalloc(1, sizeof(*requester));
    requester->route = route;
    return requester;
}

void requester_free(struct requester *requester)
{
    if (requester)
        leader_search_clear(&requester->search);
    free(requester);
}

/* The aggregator that it goes back to. A leader has the caller's own changes soonest. */
static size_t preferred(const struct requester *requester)
{
    const struct leader_search *search = &requester->search;
    return search->term && search->leader < requester->route->queries.count ? search->leader : 0;
}

static bool ask(struct requester *requester, size_t index, struct arena *arena,
                const Pb__Request *request, mono_ns timeout, struct bytes *reply)
{
    struct attempt attempt = attempt_new(request, timeout);
    attempt_use(&attempt, &requester->search.connections[index]);
    return attempt_wait(&attempt, arena, reply);
}

/* It connects in the background, so an aggregator that is still away costs a call no time. */
static bool preferred_is_back(struct requester *requester, struct arena *arena)
{
    size_t index = preferred(requester);
    struct error err;
    if (clock_now() < requester->probe_at)
        return false;
    requester->probe_at = clock_now() + PROBE_PAUSE;
    if (!leader_search_connect(&requester->search, index, arena, &err))
        return false;
    zmq_pollitem_t connected = {requester->search.connections[index].queries,
                                .events = ZMQ_POLLOUT};
    if (zmq_poll(&connected, 1, 0) <= 0)
        return false;

    Pb__Request *request = PB_NEW(arena, request);
    request->query_case = PB__REQUEST__QUERY_STATUS;
    request->status = PB_NEW(arena, status_request);
    struct bytes reply;
    return ask(requester, index, arena, request, PROBE_TIMEOUT, &reply);
}

const char *requester_fallback(const struct requester *requester)
{
    size_t current = requester->current;
    return current != preferred(requester) && requester->search.connections[current].answered
               ? requester->route->queries.items[current]
               : NULL;
}

/* Adds an idempotency key to a claim or release that has none, so that it can safely be resent. */
static const Pb__Request *make_repeatable(struct arena *arena, const Pb__Request *request)
{
    bool claims = request->query_case == PB__REQUEST__QUERY_CLAIM;
    if (!claims && request->query_case != PB__REQUEST__QUERY_RELEASE)
        return request;
    Pb__Request *copy = message_copy(arena, &request->base);
    char **key = claims ? &copy->claim->key : &copy->release->key;
    *key = *key ? *key : arena_printf(arena, "%" PRIx64, random_id());
    return copy;
}

static bool ask_each(struct requester *requester, struct arena *arena, const Pb__Request *request,
                     struct bytes *reply, struct error *err)
{
    const struct route *route = requester->route;
    struct leader_search *search = &requester->search;
    size_t count = route->queries.count, *current = &requester->current;
    if (*current != preferred(requester) && preferred_is_back(requester, arena)) {
        connection_close(&search->connections[*current], true);
        *current = preferred(requester);
    }
    bool refused = false;
    for (size_t tried = 0; tried < count; tried++) {
        struct connection *connection = &search->connections[*current];
        if (!leader_search_connect(search, *current, arena, err))
            return false;
        if (ask(requester, *current, arena, request, route->timeout / (mono_ns)count, reply))
            return true;
        refused = connection_explain(connection, route, *current, arena, err) || refused;
        connection_close(connection, true);
        *current = (*current + 1) % count;
        struct error ignored;
        if (*current != preferred(requester) &&
            !leader_search_connect(search, preferred(requester), arena, &ignored))
            requester->probe_at = 0; /* The next call tries again. */
    }
    return !refused && FAIL(err, ERR_TIMEOUT, NO_ANSWER " at %s within %s",
                            strings_join(arena, route->queries, " or "),
                            format_duration(arena, route->timeout));
}

bool requester_exchange(struct requester *requester, struct arena *arena,
                        const Pb__Request *request, struct bytes *reply, struct error *err)
{
    if (!requester->search.connections)
        leader_search_init(&requester->search, requester->route);
    if (!is_for_authority(request->query_case))
        return ask_each(requester, arena, request, reply, err);
    bool answered = leader_search_exchange(&requester->search, arena,
                                           make_repeatable(arena, request), reply, err);
    requester->current = preferred(requester);
    return answered;
}

Pb__Reply *requester_call(struct requester *requester, struct arena *arena,
                          const Pb__Request *request, struct error *err)
{
    struct bytes reply;
    return requester_exchange(requester, arena, request, &reply, err)
               ? reply_decode(arena, reply, request->query_case, err)
               : NULL;
}
