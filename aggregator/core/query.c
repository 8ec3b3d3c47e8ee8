#include "core/query.h"

#include "base/text.h"
#include "core/handlers.h"
#include "wire/decode.h"

const struct node *query_find_node(const struct query *query, const char *name)
{
    if (!node_name_check(text_or(name, ""), query->err))
        return NULL;
    const struct node *node = view_find(query->view, name);
    if (!node)
        error_set(query->err, ERR_ABSENT, "no node '%s' is known", name);
    return node;
}

static Pb__ForgetReply *answer_forget(const struct query *query, const Pb__ForgetRequest *request)
{
    const char *text = request->nodes ? request->nodes : "";
    const struct hostlist *names = hostlist_parse(query->arena, text, query->err);
    if (!names)
        return NULL;
    struct node_list all = view_nodes(query->view), named = {0};
    struct strings dropped = {0};
    for (size_t i = 0; i < all.count; i++) {
        if (hostlist_contains(names, all.items[i]->name)) {
            ARENA_APPEND(query->arena, named.items, named.count, all.items[i]);
            strings_add(query->arena, &dropped, arena_strdup(query->arena, all.items[i]->name));
        }
    }
    core_forget(query->core, named, query->now);
    if (!dropped.count) {
        error_set(query->err, ERR_ABSENT, "no node '%.200s' is known", text);
        return NULL;
    }

    Pb__ForgetReply *reply = PB_NEW(query->arena, forget_reply);
    reply->nodes = hostlist_fold_sorted(query->arena, dropped);
    PB_SET(reply, count, (uint32_t)dropped.count);
    return reply;
}

/* A request's member and its reply's have the same name and number. */
static bool dispatch(const struct query *query, const Pb__Request *request, Pb__Reply *reply)
{
    reply->answer_case = (Pb__Reply__AnswerCase)request->query_case;
    switch (request->query_case) {
    case PB__REQUEST__QUERY_STATUS:
        return (reply->status = answer_status(query, request->status));
    case PB__REQUEST__QUERY_GPUS:
        return (reply->gpus = answer_gpus(query, request->gpus));
    case PB__REQUEST__QUERY_FREE:
        return (reply->free = answer_free(query, request->free));
    case PB__REQUEST__QUERY_INVENTORY:
        return (reply->inventory = answer_inventory(query, request->inventory));
    case PB__REQUEST__QUERY_NODE:
        return (reply->node = answer_node(query, request->node));
    case PB__REQUEST__QUERY_PROBLEMS:
        return (reply->problems = answer_problems(query, request->problems));
    case PB__REQUEST__QUERY_FORGET:
        return (reply->forget = answer_forget(query, request->forget));
    case PB__REQUEST__QUERY_TOPO:
        return (reply->topo = answer_topo(query, request->topo));
    case PB__REQUEST__QUERY_GRES:
        return (reply->gres = answer_gres(query, request->gres));
    case PB__REQUEST__QUERY_HARDWARE:
        return (reply->hardware = answer_hardware(query, request->hardware));
    case PB__REQUEST__QUERY_SNAPSHOT:
        return (reply->snapshot = answer_snapshot(query, request->snapshot));
    case PB__REQUEST__QUERY_EVENTS:
        return (reply->events = answer_events(query, request->events));
    case PB__REQUEST__QUERY_FIT:
        return (reply->fit = answer_fit(query, request->fit));
    default:
        return FAIL(query->err, ERR_INVALID,
                    "the request holds no query that gpuroll " GPUROLL_VERSION " knows");
    }
}

Pb__Reply *query_answer(struct core *core, struct arena *arena, struct bytes request, mono_ns now)
{
    struct error err;
    const Pb__Request *decoded =
        message_decode(arena, &pb__request__descriptor, request, &request_limits, &err);
    if (!decoded) {
        error_prefix(&err, "bad request");
        return query_error(arena, &err);
    }

    Pb__Reply *reply = PB_NEW(arena, reply);
    struct query query = {core->view, arena, now, &err, core};
    return dispatch(&query, decoded, reply) ? reply : query_error(arena, &err);
}

Pb__Reply *query_error(struct arena *arena, const struct error *err)
{
    Pb__Reply *reply = PB_NEW(arena, reply);
    reply->answer_case = PB__REPLY__ANSWER_ERROR;
    reply->error = error_to_message(arena, err);
    return reply;
}
