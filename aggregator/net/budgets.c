#include "net/budgets.h"

#include "base/file.h"
#include "base/log.h"
#include "base/tcp.h"
#include "base/text.h"
#include "base/units.h"
#include "net/socket_user.h"

#include <malloc.h>
#include <netdb.h>
#include <xxhash.h>

#define CHECK_EVERY (50 * MILLISECOND)
#define GROWTH_BYTES (16 * MIB)
#define GROWTH_BYTES_PER_CONNECTION (4 * KIB) /* Looking at 10,000 takes some 20 ms. */
#define ALERT (2 * SECOND)                    /* A peer that was cut is likely to come back. */
#define PATIENCE (2 * SECOND)
#define PATIENCE_BYTES (64 * MIB)
#define DESCRIPTORS_PER_STEP 128
#define SPARE_DESCRIPTORS 64
#define HANDSHAKE_BYTES KIB /* libzmq never delivers these. */
#define STUCK_MS 1000
#define QUEUE_BYTES MIB /* What a full queue takes beside its messages. */

/* A fleet that is new to the aggregator connects before its nodes can be counted. So there is room
 * for this many more connections, until no node has joined for this long. */
#define JOINING_CONNECTIONS 32768
#define JOINING (10 * SECOND)

static const struct {
    uint64_t held_by_one, held; /* Bytes that libzmq has read and not delivered. */
    uint64_t unread;            /* Bytes that we have sent, and libzmq has yet to pass on. */
    size_t connections, connections_per_node; /* For one caller. */
} limits[SERVICES] = {
    [SERVICE_REPORTS] = {5 * MIB, 32 * MIB, UINT64_MAX, 4096, 2},
    [SERVICE_QUERIES] = {2 * MIB, 16 * MIB, 64 * MIB, 4096, 2},
    /* A subscription takes some 40 times its length. */
    [SERVICE_STREAM] = {MIB, 2 * MIB, 128 * MIB, 1024, 0},
};

static atomic_size_t unread_bytes[SERVICES];

struct surveyed {
    struct connection_id id;
    struct tcp_stats tcp;
    uint64_t read_bytes, held_bytes;
    uint64_t caller;
};

struct survey {
    struct surveyed *items;
    size_t count;
};

struct budgets {
    struct flood_guard *guard;
    uint64_t descriptor_limit, surveyed_at_bytes;
    int statm, netlink;
    mono_ns check_at, surveyed_at, alert_until;
    struct log_limit cut_log, descriptor_log;

    struct arena *arena; /* NULL between surveys. */
    struct survey surveys[SERVICES];
    uint64_t descriptors_left;
    size_t connections; /* In the last survey. */

    mono_ns joining_until; /* 0 while the nodes account for the connections that bring reports. */
    size_t most_nodes;
};

struct budgets *budgets_new(struct flood_guard *guard, uint64_t descriptor_limit)
{
    struct budgets *budgets = xcalloc(1, sizeof(*budgets));
    *budgets = (struct budgets){guard, descriptor_limit, .netlink = socket_user_open(),
                                .statm = open("/proc/self/statm", O_RDONLY | O_CLOEXEC)};
    if (budgets->statm < 0)
        log_warning("without /proc, a peer that floods cannot be found and cut off");
    return budgets;
}

void budgets_free(struct budgets *budgets)
{
    if (!budgets)
        return;
    close(budgets->statm);
    close(budgets->netlink);
    arena_free(budgets->arena);
    free(budgets);
}

atomic_size_t *budgets_unread(enum service service)
{
    return &unread_bytes[service];
}

static uint64_t resident_bytes(const struct budgets *budgets)
{
    char text[128] = "";
    uint64_t pages = 0;
    const char *second = pread(budgets->statm, text, sizeof(text) - 1, 0) > 0
                             ? text_after(strchr(text, ' '), " ")
                             : NULL;
    return second && text_take_u64(&second, &pages) ? pages * (uint64_t)getpagesize() : 0;
}

/* One more than the highest that may be open. */
static uint64_t descriptor_table_size(const struct budgets *budgets)
{
    struct error err;
    uint64_t size;
    const char *status = file_read_text(budgets->arena, "/proc/self/status", MIB, &err);
    return status && text_to_u64(text_field(budgets->arena, status, "FDSize", ':'), 10, &size)
               ? size
               : budgets->descriptor_limit;
}

/* A listener that is out of descriptors spins, and nobody new gets in. */
static void check_descriptors(struct budgets *budgets, mono_ns now)
{
    int lowest_free = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    if (lowest_free < 0 ? errno == EMFILE
                        : (uint64_t)lowest_free + SPARE_DESCRIPTORS > budgets->descriptor_limit)
        log_limited(
            &budgets->descriptor_log, now,
            "the limit of %" PRIu64
            " descriptors is too low: each connection needs one; raise LimitNOFILE or ulimit -Hn",
            budgets->descriptor_limit);
    if (lowest_free >= 0)
        close(lowest_free);
}

/* As of the last survey. */
static bool is_joining(const struct budgets *budgets)
{
    return budgets->surveyed_at < budgets->joining_until;
}

void budgets_tick(struct budgets *budgets, mono_ns now)
{
    if (now < budgets->check_at || budgets->arena)
        return;
    budgets->check_at = now + CHECK_EVERY;
    check_descriptors(budgets, now);
    /* Memory that is free but resident could be filled again with no growth to show for it. */
    if (budgets->alert_until && now >= budgets->alert_until) {
        budgets->alert_until = 0;
        malloc_trim(0);
    }

    uint64_t resident = resident_bytes(budgets);
    if (resident < budgets->surveyed_at_bytes)
        budgets->surveyed_at_bytes = resident;
    bool due = budgets->alert_until || (is_joining(budgets) && now >= budgets->joining_until) ||
               resident - budgets->surveyed_at_bytes >=
                   GROWTH_BYTES + GROWTH_BYTES_PER_CONNECTION * budgets->connections;
    for (enum service service = 0; service < SERVICES; service++)
        due = due || unread_bytes[service] > limits[service].unread;
    if (!due)
        return;
    budgets->surveyed_at_bytes = resident;
    budgets->surveyed_at = now;
    budgets->arena = arena_new();
    budgets->descriptors_left = descriptor_table_size(budgets);
    budgets->connections = 0;
    memset(budgets->surveys, 0, sizeof(budgets->surveys));
}

static void measure_held(const struct budgets *budgets, struct surveyed *connection)
{
    uint64_t passed = flood_guard_delivered(budgets->guard, connection->id) + HANDSHAKE_BYTES;
    connection->held_bytes = connection->read_bytes > passed ? connection->read_bytes - passed : 0;
}

static void look_at(struct budgets *budgets, int fd)
{
    struct surveyed connection = {0};
    /* The id comes first, so that a later connection's figures are not held against it. */
    if (!flood_guard_find(budgets->guard, fd, &connection.id) ||
        !tcp_get_stats(fd, &connection.tcp))
        return;
    connection.read_bytes = connection.tcp.received_bytes;
    measure_held(budgets, &connection);
    if (connection.held_bytes) {
        uint64_t in_kernel = tcp_unread_bytes(fd);
        connection.read_bytes -=
            in_kernel < connection.read_bytes ? in_kernel : connection.read_bytes;
        measure_held(budgets, &connection);
    }
    struct survey *survey = &budgets->surveys[connection.id.service];
    ARENA_APPEND(budgets->arena, survey->items, survey->count, connection);
    budgets->connections++;
}

static size_t usual_connections(enum service service, size_t nodes)
{
    return limits[service].connections + limits[service].connections_per_node * nodes;
}

static size_t most_connections(const struct budgets *budgets, enum service service, size_t nodes)
{
    return usual_connections(service, nodes) +
           (service == SERVICE_REPORTS && is_joining(budgets) ? JOINING_CONNECTIONS : 0);
}

/* A caller that has been cut for its connections gets no new time by opening them again. */
static void follow_joining(struct budgets *budgets, size_t nodes)
{
    if (budgets->surveys[SERVICE_REPORTS].count <= usual_connections(SERVICE_REPORTS, nodes)) {
        budgets->joining_until = budgets->alert_until ? budgets->joining_until : 0;
    } else if (!budgets->joining_until || nodes > budgets->most_nodes) {
        budgets->joining_until = budgets->surveyed_at + JOINING;
        budgets->most_nodes = nodes;
    }
}

static bool is_stuck(const struct surveyed *connection)
{
    return connection->tcp.unsent_bytes && connection->tcp.since_sent_ms >= STUCK_MS;
}

static bool has_too_much_unread(const struct survey *survey, enum service service)
{
    uint64_t bytes = unread_bytes[service];
    for (size_t i = 0; service == SERVICE_STREAM && i < survey->count; i++)
        bytes += is_stuck(&survey->items[i]) ? QUEUE_BYTES : 0;
    return bytes > limits[service].unread;
}

static bool may_have_excess(const struct budgets *budgets, enum service service, size_t nodes)
{
    const struct survey *survey = &budgets->surveys[service];
    uint64_t held = 0;
    for (size_t i = 0; i < survey->count; i++) {
        if (survey->items[i].held_bytes > limits[service].held_by_one)
            return true;
        held += survey->items[i].held_bytes;
    }
    return held > limits[service].held ||
           survey->count > most_connections(budgets, service, nodes) ||
           has_too_much_unread(survey, service);
}

enum survey_state budgets_survey(struct budgets *budgets, size_t nodes)
{
    if (!budgets->arena)
        return SURVEY_IDLE;
    if (!budgets->descriptors_left)
        return SURVEY_EXCESS;
    for (int i = 0; i < DESCRIPTORS_PER_STEP && budgets->descriptors_left; i++)
        look_at(budgets, (int)--budgets->descriptors_left);
    if (budgets->descriptors_left)
        return SURVEY_GOING;
    follow_joining(budgets, nodes);
    for (enum service service = 0; service < SERVICES; service++)
        if (may_have_excess(budgets, service, nodes))
            return SURVEY_EXCESS;
    arena_free(TAKE(budgets->arena));
    return SURVEY_IDLE;
}

bool budgets_cannot_wait(const struct budgets *budgets, mono_ns now)
{
    return now - budgets->surveyed_at > PATIENCE ||
           resident_bytes(budgets) > budgets->surveyed_at_bytes + PATIENCE_BYTES;
}

/* "" for a connection that has ended. */
static const char *address_of(int fd, char *text, size_t size)
{
    struct sockaddr_storage address;
    socklen_t length = sizeof(address);
    bool known = getpeername(fd, (struct sockaddr *)&address, &length) == 0 &&
                 getnameinfo((struct sockaddr *)&address, length, text, (socklen_t)size, NULL, 0,
                             NI_NUMERICHOST) == 0;
    return known ? text : "";
}

static void cut(struct budgets *budgets, const struct surveyed *connection, const char *why,
                mono_ns now)
{
    char text[NI_MAXHOST];
    const char *address = address_of(connection->id.fd, text, sizeof(text));
    if (!flood_guard_cut_id(budgets->guard, connection->id))
        return;
    log_limited(&budgets->cut_log, now, "cut off %s on port %u: %s", address,
                flood_guard_port(budgets->guard, connection->id.service), why);
    budgets->alert_until = now + ALERT;
}

static int compare_most_held_first(const void *a, const void *b)
{
    return COMPARE(((const struct surveyed *)b)->held_bytes,
                   ((const struct surveyed *)a)->held_bytes);
}

/* What was read before the queues were emptied, and is still not delivered, is no mere backlog. */
static void limit_held(struct budgets *budgets, struct survey *survey, enum service service,
                       mono_ns now)
{
    uint64_t held = 0;
    for (size_t i = 0; i < survey->count; i++) {
        measure_held(budgets, &survey->items[i]);
        held += survey->items[i].held_bytes;
    }
    sort(survey->items, survey->count, sizeof(*survey->items), compare_most_held_first);
    for (; survey->count; survey->items++, survey->count--) {
        uint64_t own = survey->items->held_bytes;
        if (own <= limits[service].held_by_one && held <= limits[service].held)
            return;
        cut(budgets, survey->items,
            arena_printf(budgets->arena, "it has sent %s more than could be taken in",
                         format_size(budgets->arena, own)),
            now);
        held -= own;
    }
}

/* libzmq does not say whose queue is long. It is those that take nothing, or else the slowest. */
static void limit_unread(struct budgets *budgets, const struct survey *survey, mono_ns now)
{
    static const char why[] = "it does not read what it is sent";
    const struct surveyed *slowest = NULL;
    for (const struct surveyed *c = survey->items; c < survey->items + survey->count; c++) {
        if (is_stuck(c))
            cut(budgets, c, why, now);
        if (c->tcp.unsent_bytes && (!slowest || c->tcp.since_sent_ms > slowest->tcp.since_sent_ms))
            slowest = c;
    }
    if (slowest && !is_stuck(slowest))
        cut(budgets, slowest, why, now);
}

/* A caller is a key. Until a connection has shown one, it is a local user or else an address. */
static uint64_t find_caller(const struct budgets *budgets, struct connection_id id)
{
    char text[NI_MAXHOST];
    uid_t uid;
    uint64_t key = flood_guard_key_hash(budgets->guard, id);
    if (key)
        return key;
    if (socket_user_find(budgets->netlink, id.fd, &uid))
        return uid;
    const char *address = address_of(id.fd, text, sizeof(text));
    return XXH3_64bits(address, strlen(address));
}

static int compare_by_caller_idlest_last(const void *left, const void *right)
{
    const struct surveyed *a = left, *b = right;
    return a->caller != b->caller ? COMPARE(a->caller, b->caller)
                                  : COMPARE(a->tcp.since_received_ms, b->tcp.since_received_ms);
}

static void limit_connections(struct budgets *budgets, const struct survey *survey, size_t most,
                              mono_ns now)
{
    const char *why = arena_printf(budgets->arena,
                                   "its key, user or address has more than %zu connections", most);
    for (size_t i = 0; i < survey->count; i++)
        survey->items[i].caller = find_caller(budgets, survey->items[i].id);
    sort(survey->items, survey->count, sizeof(*survey->items), compare_by_caller_idlest_last);
    for (size_t i = most; i < survey->count; i++)
        if (survey->items[i].caller == survey->items[i - most].caller)
            cut(budgets, &survey->items[i], why, now);
}

void budgets_enforce(struct budgets *budgets, size_t nodes, mono_ns now)
{
    for (enum service service = 0; service < SERVICES; service++) {
        struct survey *survey = &budgets->surveys[service];
        if (!may_have_excess(budgets, service, nodes))
            continue;
        limit_held(budgets, survey, service, now);
        if (has_too_much_unread(survey, service))
            limit_unread(budgets, survey, now);
        if (survey->count > most_connections(budgets, service, nodes))
            limit_connections(budgets, survey, most_connections(budgets, service, nodes), now);
    }
    arena_free(TAKE(budgets->arena));
}
