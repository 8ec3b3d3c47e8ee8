#include "wire/leader_search.h"

#include "base/text.h"
#include "base/units.h"
#include "wire/address.h"
#include "wire/attempt.h"
#include "wire/decode.h"

#include <string.h>

#define SCOUT_PAUSE (200 * MILLISECOND)
#define SCOUT_PAUSE_IN_QUEUE (2 * SECOND)
#define COPY_GOOD_AFTER (500 * MILLISECOND)

/* What one call knows of each aggregator but the one that it is asking. */
enum scout {
    SCOUT_IDLE,
    SCOUT_DUE,
    SCOUT_SENT,
    SCOUT_DONE, /* It takes no part in an election, or refuses us. */
};

struct call {
    struct leader_search *search;
    struct arena *arena;
    struct attempt attempt; /* Its connection is NULL while no aggregator is being asked. */
    enum scout *scouts;
    mono_ns scout_at;
    const Pb__LeaderReply *news; /* The latest, from one that does not lead. */
    struct bytes copy;           /* A list from such a one. */
    mono_ns copy_good_at;
    struct error *err;
};

void leader_search_init(struct leader_search *search, const struct route *route)
{
    *search = (struct leader_search){
        route, .connections = xcalloc(route->queries.count + 1, sizeof(*search->connections))};
}

void leader_search_clear(struct leader_search *search)
{
    for (size_t i = 0; search->connections && i <= search->route->queries.count; i++)
        connection_close(&search->connections[i], !search->connections[i].answered);
    free(search->connections);
    arena_free(search->named_arena);
}

static const struct route *route_to(const struct leader_search *search, size_t *index)
{
    if (*index < search->route->queries.count)
        return search->route;
    *index = 0;
    return &search->named;
}

bool leader_search_connect(struct leader_search *search, size_t index, struct arena *arena,
                           struct error *err)
{
    struct connection *connection = &search->connections[index];
    /* A refusal is from an earlier call, and the key may have been allowed since. */
    if (connection->context && connection_is_refused(connection, arena))
        connection_close(connection, true);
    const struct route *route = route_to(search, &index);
    return connection->context || connection_open(connection, route, index, false, err);
}

static size_t count_known(const struct leader_search *search)
{
    return search->route->queries.count + search->named.queries.count;
}

static bool ask(struct call *call, size_t index, uint64_t term)
{
    struct leader_search *search = call->search;
    struct connection *connection = &search->connections[index];
    /* This also makes an aggregator that wakes up later drop the request. */
    if (call->attempt.connection)
        connection_close(call->attempt.connection, true);
    if (connection->queries_fell_back)
        connection_close(connection, true);
    search->leader = index;
    search->term = term;
    call->scouts[index] = SCOUT_IDLE;
    call->scout_at = clock_now() + SCOUT_PAUSE;
    if (!leader_search_connect(search, index, call->arena, call->err))
        return false;
    attempt_use(&call->attempt, connection);
    return true;
}

/* A named leader must be one that the settings would allow in the list. */
static void take_news(struct call *call, const Pb__LeaderReply *news)
{
    struct leader_search *search = call->search;
    const struct route *route = search->route;
    struct connection *named = &search->connections[route->queries.count];
    struct error err;
    call->news = news;
    if (!news->endpoint || strings_contain(route->queries, news->endpoint) ||
        strings_contain(search->named.queries, news->endpoint) || !strstr(news->endpoint, "://") ||
        !address_endpoint(call->arena, news->endpoint, SERVICE_QUERIES, &err) ||
        !endpoint_check_reach(news->endpoint, route->beyond_loopback, &err))
        return;
    if (call->attempt.connection == named)
        call->attempt.connection = NULL;
    connection_close(named, true);
    arena_free(search->named_arena);
    struct arena *arena = search->named_arena = arena_new();
    search->named = (struct route){.credentials = route->credentials, .timeout = route->timeout};
    strings_add(arena, &search->named.queries, arena_strdup(arena, news->endpoint));
    call->scouts[route->queries.count] = SCOUT_IDLE;
    call->scout_at = 0;
}

static const Pb__Reply *decode(const struct call *call, struct bytes bytes)
{
    struct error err;
    return message_decode(call->arena, &pb__reply__descriptor, bytes, &reply_limits, &err);
}

static bool take_reply(struct call *call, struct bytes *out)
{
    if (!call->attempt.connection ||
        !connection_receive(call->attempt.connection, call->arena, out))
        return false;
    const Pb__Reply *reply = decode(call, *out);
    if (!reply || !reply->ask_leader)
        return true;
    call->attempt.connection = NULL;
    call->scout_at = call->news ? call->scout_at : 0;
    take_news(call, reply->ask_leader);
    if (reply->answer_case != PB__REPLY__ANSWER_ERROR) {
        call->copy = *out;
        /* One that is cut off from the store knows of no leader, and another may be granting. */
        bool may_be_led = reply->ask_leader->name || count_known(call->search) > 1;
        call->copy_good_at = clock_now() + (may_be_led ? COPY_GOOD_AFTER : 0);
    }
    return false;
}

static bool hear_scout(struct call *call, size_t index)
{
    struct connection *connection = &call->search->connections[index];
    struct bytes bytes;
    if (connection_is_refused(connection, call->arena))
        call->scouts[index] = SCOUT_DONE;
    if (!connection_receive(connection, call->arena, &bytes))
        return true;
    const Pb__Reply *reply = decode(call, bytes);
    const Pb__LeaderReply *news =
        reply && reply->answer_case == PB__REPLY__ANSWER_LEADER ? reply->leader : NULL;
    call->scouts[index] = news && news->elected ? SCOUT_IDLE : SCOUT_DONE;
    if (call->scouts[index] == SCOUT_DONE)
        return true;
    /* With the same term, it is the one that is being asked, under another address. */
    if (news->leading)
        return (call->attempt.connection && news->term == call->search->term) ||
               ask(call, index, news->term);
    Pb__Request__QueryCase query = call->attempt.request->query_case;
    bool may_list =
        !call->news && (query == PB__REQUEST__QUERY_CLAIMS || query == PB__REQUEST__QUERY_QUEUE);
    take_news(call, news);
    return !may_list || ask(call, index, 0);
}

static bool is_scouted(const struct call *call, size_t index)
{
    return &call->search->connections[index] != call->attempt.connection &&
           call->scouts[index] != SCOUT_DONE;
}

static void start_round(struct call *call, mono_ns now)
{
    const struct attempt *attempt = &call->attempt;
    bool in_queue = attempt->connection && attempt->send_at > now + SCOUT_PAUSE_IN_QUEUE;
    call->scout_at = now + (in_queue ? SCOUT_PAUSE_IN_QUEUE : SCOUT_PAUSE);
    for (size_t i = 0; i < count_known(call->search); i++) {
        struct connection *connection = &call->search->connections[i];
        struct error err;
        if (!is_scouted(call, i) || (call->scouts[i] == SCOUT_SENT && !connection->broke))
            continue;
        call->scouts[i] =
            leader_search_connect(call->search, i, call->arena, &err) ? SCOUT_DUE : SCOUT_DONE;
        connection->broke = false;
        connection->serial++;
    }
}

/* Returns how many items it has filled. */
static size_t send_scouts(struct call *call, zmq_pollitem_t *items)
{
    Pb__Request request = PB__REQUEST__INIT;
    request.query_case = PB__REQUEST__QUERY_LEADER;
    request.leader = &(Pb__LeaderRequest)PB__LEADER_REQUEST__INIT;
    size_t count = 0;
    for (size_t i = 0; i < count_known(call->search); i++) {
        struct connection *connection = &call->search->connections[i];
        if (!is_scouted(call, i) || call->scouts[i] == SCOUT_IDLE)
            continue;
        if (call->scouts[i] == SCOUT_DUE &&
            connection_send(connection, message_pack(call->arena, &request.base)))
            call->scouts[i] = SCOUT_SENT;
        items[count++] = (zmq_pollitem_t){
            connection->queries, .events = call->scouts[i] == SCOUT_DUE ? ZMQ_POLLOUT : ZMQ_POLLIN};
    }
    return count;
}

static void send_and_wait(struct call *call, zmq_pollitem_t *items, mono_ns now)
{
    if (now >= call->scout_at)
        start_round(call, now);
    size_t count = send_scouts(call, items);
    mono_ns due_at = earliest(call->scout_at, call->attempt.deadline);
    if (call->attempt.connection) {
        due_at = earliest(due_at, attempt_send(&call->attempt, call->arena, now, items + count));
        count += 2;
    }
    zmq_poll(items, (int)count, clock_timeout_ms(now, due_at));
}

/* Says so if the aggregator that is named as the leader refuses our key. */
static bool leader_refuses(struct call *call)
{
    struct leader_search *search = call->search;
    for (size_t i = 0; call->news && i < count_known(search); i++) {
        struct connection *connection = &search->connections[i];
        size_t index = i;
        const struct route *route = route_to(search, &index);
        if (connection->context && text_equal(route->queries.items[index], call->news->endpoint) &&
            connection_is_refused(connection, call->arena))
            return connection_explain(connection, route, index, call->arena, call->err);
    }
    return false;
}

static bool give_up(struct call *call)
{
    struct leader_search *search = call->search;
    struct connection *connection = call->attempt.connection;
    const Pb__LeaderReply *news = call->news;
    const char *timeout = format_duration(call->arena, search->route->timeout);
    size_t index = search->leader;
    const struct route *route = route_to(search, &index);
    if (news && news->name)
        error_set(call->err, ERR_TIMEOUT, "no answer from the leader, %s at %s, within %s",
                  news->name, text_or(news->endpoint, "no address"), timeout);
    else if (news)
        error_set(call->err, ERR_TIMEOUT, "no aggregator leads: %s", text_or(news->reason, ""));
    else
        error_set(call->err, ERR_TIMEOUT, NO_ANSWER " at %s within %s", route->queries.items[index],
                  timeout);
    leader_refuses(call);
    if (connection) {
        connection_explain(connection, route, index, call->arena, call->err);
        connection_close(connection, true);
    }
    /* A question that was lost with a connection that only seems alive is never answered. */
    for (size_t i = 0; i < count_known(search); i++)
        if (call->scouts[i] == SCOUT_SENT)
            connection_close(&search->connections[i], true);
    return false;
}

bool leader_search_exchange(struct leader_search *search, struct arena *arena,
                            const Pb__Request *request, struct bytes *reply, struct error *err)
{
    size_t most = search->route->queries.count + 1;
    struct call call = {search, arena, attempt_new(request, search->route->timeout),
                        arena_alloc(arena, most * sizeof(*call.scouts)), .err = err};
    zmq_pollitem_t *items = arena_alloc(arena, (most + 2) * sizeof(*items));
    if (!ask(&call, search->leader, search->term))
        return false;
    while (!take_reply(&call, reply)) {
        for (size_t i = 0; i < count_known(search); i++)
            if (call.scouts[i] == SCOUT_SENT && !hear_scout(&call, i))
                return false;
        struct connection *connection = call.attempt.connection;
        mono_ns now = clock_now();
        bool over = now >= call.attempt.deadline || leader_refuses(&call) ||
                    (connection && connection_is_refused(connection, arena));
        if (call.copy.data && (over || (!connection && now >= call.copy_good_at))) {
            *reply = call.copy;
            return true;
        }
        if (over)
            return give_up(&call);
        send_and_wait(&call, items, now);
    }
    return true;
}
