#include "lib/client.h"

#include "base/text.h"
#include "base/units.h"
#include "base/user.h"
#include "lib/oom_guard.h"
#include "wire/decode.h"
#include "wire/fields.h"
#include "wire/targets.h"

#include <string.h>
#include <unistd.h>

const char *gpuroll_version(void)
{
    return GPUROLL_VERSION;
}

bool client_read_options(struct arena *arena, const char *const *options, struct strings names,
                         const char **values, struct error *err)
{
    for (; options && options[0]; options += 2) {
        size_t i = 0;
        while (i < names.count && !text_equal(names.items[i], options[0]))
            i++;
        if (i == names.count)
            return FAIL(err, ERR_INVALID, "unknown option '%.100s'; %s", options[0],
                        text_suggest(arena, options[0], names));
        values[i] = options[1];
    }
    return true;
}

static bool read_route(struct arena *arena, const char *addresses, const char *const *options,
                       struct route *route, struct error *err)
{
    enum {
        CONFIG,
        TIMEOUT,
        INSECURE,
        STREAMS,
        KEYS,
        IDENTITY,
        OPTIONS
    };
    const char *names[] = {[CONFIG] = "config",   [TIMEOUT] = "timeout", [INSECURE] = "insecure",
                           [STREAMS] = "streams", [KEYS] = "keys",       [IDENTITY] = "identity"};
    const char *values[OPTIONS] = {0};
    if (!client_read_options(arena, options, (struct strings){names, OPTIONS}, values, err))
        return false;
    if (addresses && !*addresses)
        return FAIL(err, ERR_INVALID, "no aggregator address is given");
    struct given_targets given = {addresses, values[KEYS], values[IDENTITY], false};
    struct client_settings settings;
    if (!client_settings_read(arena, values[CONFIG], given, &settings, err))
        return false;
    struct targets *targets = &settings.targets;
    route->timeout = settings.timeout;
    if (values[TIMEOUT] && !parse_duration(values[TIMEOUT], CLIENT_MIN_TIMEOUT, CLIENT_MAX_TIMEOUT,
                                           &route->timeout, err))
        return FAIL_WITHIN(err, "timeout");
    if (values[INSECURE] && !parse_boolean(values[INSECURE], &targets->insecure, err))
        return FAIL_WITHIN(err, "insecure");

    route->beyond_loopback = targets->insecure || targets->keys;
    if (addresses)
        targets->origin = NULL; /* It would name the command's flag. */
    if (!credentials_load(arena, targets->keys, targets->identity, NULL, &route->credentials,
                          err) ||
        !targets_endpoints(arena, targets, SERVICE_QUERIES, &route->queries, err))
        return false;

    struct strings streams =
        values[STREAMS] ? strings_split(arena, values[STREAMS], ",") : settings.streams;
    bool named = values[STREAMS] || streams.count;
    /* The stream's address cannot be derived from a ZeroMQ endpoint for the queries. */
    if (!named && strstr(strings_join(arena, targets->addresses, ","), "://"))
        return true;
    return address_endpoints(arena, named ? streams : targets->addresses, SERVICE_STREAM,
                             route->beyond_loopback, &route->streams, err) &&
           (route->streams.count == route->queries.count ||
            FAIL(err, ERR_INVALID, "streams: name one for each aggregator"));
}

static struct gpuroll *open_client(const char *addresses, const char *const *options,
                                   struct error *err)
{
    struct gpuroll *client = xcalloc(1, sizeof(*client));
    client->arena = arena_new();
    client->reply = arena_new();
    client->spare = arena_new();
    client->requester = requester_new(&client->route);
    if (!read_route(client->arena, addresses, options, &client->route, err))
        gpuroll_close(TAKE(client));
    return client;
}

struct gpuroll *gpuroll_open(const char *addresses, const char *const *options,
                             struct gpuroll_error *error)
{
    OOM_GUARD(error);
    struct error err;
    return oom_guard_leave(open_client(addresses, options, &err), &err, error);
}

void gpuroll_close(struct gpuroll *client)
{
    if (!client)
        return;
    keeper_free(client->keeper);
    requester_free(client->requester);
    arena_free(client->arena);
    arena_free(client->reply);
    arena_free(client->spare);
    free(client);
}

static struct arena *start_call(struct gpuroll *client)
{
    struct arena *arena = client->spare;
    client->spare = client->reply;
    arena_reset(arena);
    return client->reply = arena;
}

static const ProtobufCMessage *member(const ProtobufCMessage *message, const char *name)
{
    return (const ProtobufCMessage *)gpuroll_item((const struct gpuroll_message *)message, name, 0);
}

static bool set_fields(struct arena *arena, ProtobufCMessage *message, const char *const *fields,
                       struct error *err)
{
    for (; fields && fields[0]; fields += 2)
        if (fields[1] && !message_set(arena, message, fields[0], fields[1], err))
            return false;
    return true;
}

/* A key names its own claims, so with one the user's name is not worth a long wait. */
static bool name_owner(const struct route *route, struct arena *arena, Pb__Request *request,
                       struct error *err)
{
    if (request->query_case != PB__REQUEST__QUERY_CLAIM)
        return true;
    Pb__ClaimRequest *claim = request->claim;
    bool needed = !claim->owner && !route->credentials.server_key;
    if (!claim->user) {
        claim->user =
            user_own_name(arena, needed ? route->timeout : earliest(route->timeout, SECOND));
        PB_SET(claim, uid, geteuid());
    }
    claim->owner = claim->owner ? claim->owner : claim->user;
    return claim->owner || !needed ||
           FAIL(err, ERR_REFUSED,
                "nothing is claimed, because the directory service has not named the user %u",
                geteuid());
}

/* Even if the release fails, the caller no longer wants the claim, so its lease should run out. */
static void stop_keeping(struct gpuroll *client, const Pb__Request *request)
{
    if (request->query_case == PB__REQUEST__QUERY_RELEASE)
        gpuroll_unkeep(client, request->release->id);
}

static const ProtobufCMessage *call(struct gpuroll *client, const char *query,
                                    const char *const *fields, const char *const *more,
                                    struct error *err)
{
    struct arena *arena = start_call(client);
    Pb__Request *request = PB_NEW(arena, request);
    if (!message_set(arena, &request->base, text_or(query, ""), NULL, err))
        return NULL;
    ProtobufCMessage *question = (ProtobufCMessage *)member(&request->base, query);
    if (!set_fields(arena, question, fields, err) || !set_fields(arena, question, more, err))
        return NULL;
    if (!name_owner(&client->route, arena, request, err))
        return NULL;

    stop_keeping(client, request);
    const Pb__Reply *reply = requester_call(client->requester, arena, request, err);
    if (!reply && err->code == ERR_TIMEOUT && request->query_case == PB__REQUEST__QUERY_CLAIM) {
        struct error cause = *err;
        error_set(err, ERR_TIMEOUT,
                  "%s; if the claim was granted all the same, `gpuroll claims` lists it",
                  cause.message);
    }
    const ProtobufCMessage *answer = reply ? member(&reply->base, query) : NULL;
    if (reply && !answer)
        error_set(err, ERR_INVALID, "'%.100s' is not a query", query);
    return answer;
}

const struct gpuroll_message *gpuroll_call(struct gpuroll *client, const char *query,
                                           const char *const *fields, struct gpuroll_error *error)
{
    OOM_GUARD(error);
    struct error err;
    return oom_guard_leave(call(client, query, fields, NULL, &err), &err, error);
}

static const ProtobufCMessage *claim(struct gpuroll *client, const char *gres,
                                     const char *const *fields, struct error *err)
{
    return call(client, "claim", GPUROLL_PAIRS("fit.gres", gres), fields, err);
}

const struct gpuroll_message *gpuroll_claim(struct gpuroll *client, const char *gres,
                                            const char *const *fields, struct gpuroll_error *error)
{
    OOM_GUARD(error);
    struct error err;
    return oom_guard_leave(claim(client, gres, fields, &err), &err, error);
}

const struct gpuroll_message *gpuroll_renew(struct gpuroll *client, const char *id,
                                            struct gpuroll_error *error)
{
    return gpuroll_call(client, "renew", GPUROLL_PAIRS("id", id), error);
}

const struct gpuroll_message *gpuroll_release(struct gpuroll *client, const char *id,
                                              struct gpuroll_error *error)
{
    return gpuroll_call(client, "release", GPUROLL_PAIRS("id", id), error);
}

const struct gpuroll_message *gpuroll_claims(struct gpuroll *client, const char *const *fields,
                                             struct gpuroll_error *error)
{
    return gpuroll_call(client, "claims", fields, error);
}

static const void *call_packed(struct gpuroll *client, const void *data, size_t size,
                               size_t *reply_size, struct error *err)
{
    struct arena *arena = start_call(client);
    Pb__Request *request = message_decode(arena, &pb__request__descriptor,
                                          (struct bytes){data, size}, &request_limits, err);
    if (!request) {
        error_prefix(err, "bad request");
        return NULL;
    }
    stop_keeping(client, request);
    struct bytes reply;
    if (!name_owner(&client->route, arena, request, err) ||
        !requester_exchange(client->requester, arena, request, &reply, err))
        return NULL;
    *reply_size = reply.size;
    return reply.data;
}

const void *gpuroll_call_packed(struct gpuroll *client, const void *request, size_t request_size,
                                size_t *reply_size, struct gpuroll_error *error)
{
    OOM_GUARD(error);
    struct error err;
    return oom_guard_leave(call_packed(client, request, request_size, reply_size, &err), &err,
                           error);
}

const char *gpuroll_fallback(const struct gpuroll *client)
{
    return requester_fallback(client->requester);
}

static struct keeper *need_keeper(struct gpuroll *client, struct error *err)
{
    return client->keeper ? client->keeper : (client->keeper = keeper_new(&client->route, err));
}

static const void *keep(struct gpuroll *client, const char *id, struct error *err)
{
    mono_ns asked_at = clock_now();
    const Pb__RenewReply *reply =
        (const void *)call(client, "renew", GPUROLL_PAIRS("id", id), NULL, err);
    return reply && need_keeper(client, err) &&
                   keeper_add(client->keeper, reply->claim, asked_at, err)
               ? reply
               : NULL;
}

const struct gpuroll_message *gpuroll_keep(struct gpuroll *client, const char *id,
                                           struct gpuroll_error *error)
{
    OOM_GUARD(error);
    struct error err;
    return oom_guard_leave(keep(client, id, &err), &err, error);
}

void gpuroll_unkeep(struct gpuroll *client, const char *id)
{
    if (client->keeper && id)
        keeper_remove(client->keeper, id);
}

bool gpuroll_is_held(const struct gpuroll *client, const char *id)
{
    return client->keeper && id && keeper_holds(client->keeper, id);
}

const char *gpuroll_next_lost(struct gpuroll *client)
{
    return client->keeper ? keeper_next_lost(client->keeper) : NULL;
}

int gpuroll_lost_fd(struct gpuroll *client)
{
    struct error err;
    return need_keeper(client, &err) ? keeper_fd(client->keeper) : -1;
}
