/* An admin's queries: `forget`, `disable` and `enable`. */
#include "base/text.h"
#include "core/claims/authority.h"
#include "core/claims/expiry.h"
#include "core/query/forget.h"
#include "core/query/handlers.h"
#include "wire/device.h"

#define MAX_REASON_BYTES 256

/* Finds at least one node, or fails with ERR_INVALID or ERR_ABSENT. */
static bool find_nodes(const struct query *query, const char *text, struct node_list *out)
{
    const struct hostlist *names = hostlist_parse(query->arena, text, query->err);
    struct node_list all = cluster_nodes(query->cluster);
    *out = (struct node_list){0};
    for (size_t i = 0; names && i < all.count; i++)
        if (hostlist_contains(names, all.items[i]->name))
            ARENA_APPEND(query->arena, out->items, out->count, all.items[i]);
    return names && (out->count || FAIL(query->err, ERR_ABSENT, "no node '%.200s' is known", text));
}

static struct strings names_of(struct arena *arena, struct node_list nodes)
{
    struct strings names = {0};
    for (size_t i = 0; i < nodes.count; i++)
        strings_add(arena, &names, arena_strdup(arena, nodes.items[i]->name));
    return names;
}

/* Finds one page of the nodes that the request is about. */
static bool find_page(const struct query *query, const Pb__ForgetRequest *request,
                      struct node_list *out, Pb__ForgetReply *reply)
{
    const struct hostlist *names = NULL;
    if ((request->nodes || !request->stale) &&
        !(names = hostlist_parse(query->arena, text_or(request->nodes, ""), query->err)))
        return false;
    size_t most = request->has_page_size || request->stale
                      ? query_page_size(request->page_size, FORGET_AT_ONCE)
                      : SIZE_MAX;
    const struct policy *policy = cluster_policy(query->cluster);
    struct node_list all = cluster_nodes(query->cluster);
    *out = (struct node_list){0};
    for (size_t i = node_list_after(all, request->page_token); i < all.count; i++) {
        if ((names && !hostlist_contains(names, node_list_name(all, i))) ||
            (request->stale && (!node_summary_is_stale(&all.summaries[i], policy, query->now) ||
                                node_is_delayed(all.items[i], policy, query->now))))
            continue;
        if (out->count && out->count == most) {
            reply->next_page_token = arena_strdup(query->arena, out->items[most - 1]->name);
            break;
        }
        ARENA_APPEND(query->arena, out->items, out->count, all.items[i]);
    }
    return out->count || request->stale || request->page_token ||
           FAIL(query->err, ERR_ABSENT, "no node '%.200s' is known", text_or(request->nodes, ""));
}

static char *fold_names(struct arena *arena, struct node_list nodes)
{
    return nodes.count ? hostlist_fold_sorted(arena, names_of(arena, nodes)) : NULL;
}

Pb__ForgetReply *answer_forget(const struct query *query, const Pb__ForgetRequest *request)
{
    Pb__ForgetReply *reply = PB_NEW(query->arena, forget_reply);
    struct node_list page, nodes = {0}, kept = {0};
    if (!find_page(query, request, &page, reply))
        return NULL;
    for (size_t i = 0; i < page.count; i++) {
        struct node_list *list =
            request->stale && forget_has_claims(query->claims, page.items[i]) ? &kept : &nodes;
        ARENA_APPEND(query->arena, list->items, list->count, page.items[i]);
    }
    reply->nodes = fold_names(query->arena, nodes);
    reply->kept = fold_names(query->arena, kept);
    PB_SET(reply, count, (uint32_t)nodes.count);
    query->wait->batch = forget_nodes(query->claims, query->feed, nodes, query->now);
    if (!request->stale && claim_service_leads(query->claims, query->now))
        expiry_end_overdue(query->claims, query->now);
    query->wait->if_failed = "it is forgotten, but a restart may undo that";
    return reply;
}

/* The id that "NODE/DEVICE" or "NODE:INDEX" names. A card's own id covers its slices. */
static const char *find_gpu(const struct query *query, const char *target)
{
    size_t length = strcspn(target, "/:");
    const struct node *node = query_find_node(query, arena_strndup(query->arena, target, length));
    const char *name = target + length + 1;
    uint64_t index;
    bool by_index = text_to_u64(name, 10, &index);
    for (size_t i = 0; node && i < node->n_gpus; i++) {
        const struct gpu *gpu = &node->gpus[i];
        if (by_index ? gpu->facts.configured && gpu->index == index
                     : device_is_named(gpu->device, name))
            return gpu_id(query->arena, node->name, gpu->device);
        if (text_equal(gpu->device->pci, name))
            return arena_printf(query->arena, "%s/%s", node->name, name);
    }
    if (node)
        error_set(query->err, ERR_ABSENT, "%s has no GPU '%.100s'", node->name, name);
    return NULL;
}

static bool find_targets(const struct query *query, const char *target, struct strings *out)
{
    struct node_list nodes;
    *out = (struct strings){0};
    if (strpbrk(target, "/:")) {
        strings_add(query->arena, out, find_gpu(query, target));
        return out->items[0] != NULL;
    }
    if (!find_nodes(query, target, &nodes))
        return false;
    *out = names_of(query->arena, nodes);
    return true;
}

static const char *node_of(struct arena *arena, const char *target)
{
    return arena_strndup(arena, target, strcspn(target, "/"));
}

/* Asking the wrong aggregator, or misspelling one name of a list, would leave a GPU in service that
 * the admin takes to be disabled. */
static bool may_disable(const struct query *query, const char *given, struct strings targets)
{
    struct arena *arena = query->arena;
    for (size_t i = 0; i < targets.count; i++)
        if (!authority_check_node(cluster_find(query->cluster, node_of(arena, targets.items[i])),
                                  query->err))
            return false;
    if (strpbrk(given, "/:"))
        return true;
    struct strings names = hostlist_expand(arena, hostlist_parse(arena, given, query->err));
    for (size_t i = 0; i < names.count; i++)
        if (!cluster_find(query->cluster, names.items[i]))
            return FAIL(query->err, ERR_ABSENT, "no node '%s' is known, so nothing is disabled",
                        names.items[i]);
    return true;
}

static void set_reason(const struct query *query, const char *target, const char *reason)
{
    const struct node *node = cluster_find(query->cluster, node_of(query->arena, target));
    struct disabled_target disabled = {.target = (char *)target, .reason = (char *)reason};
    if (node && reason)
        disabled.cards = disabled_find_cards(query->arena, node, target);
    *query->wait = (struct commit_wait){.batch = claim_service_disable(query->claims, disabled),
                                        .if_failed = "it is in force, but a restart may undo it"};
}

Pb__DisableReply *answer_disable(const struct query *query, const Pb__DisableRequest *request)
{
    const char *reason = request->reason && *request->reason ? request->reason : "no reason given";
    struct strings targets;
    if (strlen(reason) > MAX_REASON_BYTES) {
        error_set(query->err, ERR_INVALID, "a reason has at most %d bytes", MAX_REASON_BYTES);
        return NULL;
    }
    if (!find_targets(query, text_or(request->target, ""), &targets) ||
        !may_disable(query, request->target, targets))
        return NULL;

    Pb__DisableReply *reply = PB_NEW(query->arena, disable_reply);
    for (size_t i = 0; i < targets.count; i++) {
        set_reason(query, targets.items[i], reason);
        PB_ADD(query->arena, reply, targets, (char *)targets.items[i]);
    }
    return reply;
}

/* Adds the disabled targets that are `target` or a part of it. Fails if it is itself part of one.
 */
static bool find_disabled(const struct query *query, const char *target, Pb__EnableReply *out)
{
    struct disabled_list list = cluster_disabled(query->cluster, node_of(query->arena, target));
    for (size_t i = 0; i < list.count; i++) {
        const char *disabled = list.items[i].target, *rest = text_after(disabled, target);
        if (rest && (!*rest || *rest == '/'))
            PB_ADD(query->arena, out, targets, arena_strdup(query->arena, disabled));
        else if (text_after(text_after(target, disabled), "/"))
            return FAIL(query->err, ERR_REFUSED, "all of %s is disabled; enable that", disabled);
    }
    return true;
}

Pb__EnableReply *answer_enable(const struct query *query, const Pb__EnableRequest *request)
{
    const char *target = text_or(request->target, "");
    Pb__EnableReply *reply = PB_NEW(query->arena, enable_reply);
    /* The target is first looked up as written, since the node or GPU that it names may be gone. */
    struct strings targets = {0};
    if (!find_disabled(query, target, reply) ||
        (!reply->n_targets && !find_targets(query, target, &targets)))
        return NULL;
    for (size_t i = 0; i < targets.count; i++)
        if (!find_disabled(query, targets.items[i], reply))
            return NULL;
    for (size_t i = 0; i < reply->n_targets; i++)
        set_reason(query, reply->targets[i], NULL);
    return reply;
}
