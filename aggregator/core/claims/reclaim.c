#include "core/claims/reclaim.h"

#include "base/text.h"
#include "core/claims/lease.h"
#include "core/claims/limits.h"
#include "core/cluster/card_key.h"
#include "core/placement/select_gpus.h"
#include "wire/device.h"

struct reclaim {
    struct claim_service *service;
    const Pb__ClaimRequest *request;
    const Pb__Claim *terms;
    struct arena *arena;
    uint64_t *weight; /* Of the places so far. */
};

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool has_repeat(struct strings names)
{
    sort(names.items, names.count, sizeof(*names.items), compare_names);
    for (size_t i = 1; i < names.count; i++)
        if (text_equal(names.items[i - 1], names.items[i]))
            return true;
    return false;
}

bool reclaim_check(const Pb__Claim *lost, struct error *err)
{
    AUTO(arena) arena = arena_new();
    struct strings names = {0};
    bool good = lost->n_places > 0 && (!lost->kind || PB_KNOWN(share_kind, lost->kind));
    for (size_t p = 0; good && p < lost->n_places; p++) {
        const Pb__Placement *place = lost->places[p];
        good = place->node && place->n_ids &&
               (lost->kind != PB__SHARE_KIND__SHARE_KIND_MEMORY || place->n_ids == 1) &&
               place->n_shares == (lost->kind ? place->n_ids : 0);
        strings_add(arena, &names, place->node);
        for (size_t i = 0; good && i < place->n_ids; i++) {
            good = text_after(text_after(place->ids[i], place->node), "/") &&
                   (!lost->kind || place->shares[i]);
            strings_add(arena, &names, place->ids[i]);
        }
    }
    return (good && !has_repeat(names)) ||
           FAIL(err, ERR_INVALID,
                "the lost claim must name each of its nodes and GPUs once, with their shares");
}

static bool is_on(const struct grant *grant, const char *id)
{
    for (size_t i = 0; i < grant->place->n_ids; i++)
        if (text_equal(grant->place->ids[i], id))
            return true;
    return false;
}

static bool holds_part_of(const struct gpu *gpu, const char *user)
{
    for (size_t i = 0; i < gpu->n_holders; i++)
        if (text_equal(gpu->holders[i].user, user))
            return true;
    return false;
}

/* For a GPU that claims have too much of. Only one that is sure to stay makes that final. The
 * caller's own lost claim is ended, and so is an older one that a restored store has brought back,
 * since it must have ended before the lost one was granted. */
static const char *judge_holders(const struct reclaim *reclaim, const char *node, const char *id)
{
    struct claim_service *service = reclaim->service;
    const Pb__Claim *lost = reclaim->request->lost;
    const char *verdict = "claimed";
    struct grant_list grants = grants_of_node(service->grants, node);
    for (const struct grant *grant = grants.items; grant < grants.items + grants.count; grant++) {
        if (!is_on(grant, id))
            continue;
        const Pb__Claim *other = grant->terms;
        struct claim *claim = claim_table_find(&service->table, other->id);
        bool own =
            text_equal(other->id, lost->id) && text_equal(other->owner, reclaim->terms->owner);
        bool revived = service->recovery.until && !claim->renewed &&
                       (!other->kind || !lost->kind) &&
                       other->fence <= service->recovery.stored_fence &&
                       lost->fence > service->recovery.stored_fence;
        if (!claim->batch && (own || revived))
            lease_end(service, claim);
        if (claim->batch || claim->end_batch)
            verdict = CANNOT_TELL;
    }
    return verdict;
}

/* A key's name need not be its user's login, which the request then gives as `owner` and `uid`. */
static bool has_foreign_process(const struct reclaim *reclaim, const struct gpu *gpu,
                                const Pb__GpuLoad *load)
{
    const Pb__ClaimRequest *request = reclaim->request;
    for (size_t i = 0; i < load->n_processes; i++) {
        const Pb__Process *process = load->processes[i];
        if (process->user && !process->ignored && gpu->facts.use.in_use &&
            !text_equal(process->user, reclaim->terms->owner) &&
            !text_equal(process->user, request->owner) &&
            !(request->has_uid && process->has_uid && process->uid == request->uid) &&
            !holds_part_of(gpu, process->user))
            return true;
    }
    return false;
}

/* The agent is still looking up whose such a process is. */
static bool has_unnamed_process(const Pb__ClaimRequest *request, const Pb__GpuLoad *load)
{
    for (size_t i = 0; i < load->n_processes; i++) {
        const Pb__Process *process = load->processes[i];
        if (process->has_uid && !process->user && !process->ignored &&
            !(request->has_uid && process->uid == request->uid))
            return true;
    }
    return false;
}

/* `shares` is 0 for the whole GPU. */
static const char *check_gpu(const struct reclaim *reclaim, const struct node *node,
                             const struct gpu *gpu, const Pb__GpuLoad *load, uint64_t shares)
{
    const struct gpu_facts *facts = &gpu->facts;
    if (facts->disabled)
        return "disabled";
    if (facts->allocation_unknown)
        return CANNOT_TELL;
    if (!facts->configured || shares > gpu_shares(gpu, reclaim->request->lost->kind))
        return "gone";
    Pb__ShareKind kind = reclaim->request->lost->kind;
    bool books = kind == PB__SHARE_KIND__SHARE_KIND_MEMORY;
    uint64_t shared = facts->shares_used + facts->shares_planned,
             booked = facts->booked_bytes + facts->booked_bytes_planned,
             room = shares ? gpu_shares(gpu, kind) - shares : 0;
    if (facts->held_whole || facts->planned_whole || shared > (books ? 0 : room) ||
        booked > (books ? room : 0))
        return judge_holders(reclaim, node->name, gpu_id(reclaim->arena, node->name, gpu->device));
    if (books)
        return NULL;
    if (!has_foreign_process(reclaim, gpu, load))
        return facts->use.in_use && has_unnamed_process(reclaim->request, load) ? CANNOT_TELL
                                                                                : NULL;
    /* Those who share a GPU come back one by one, so the others are no holders yet. */
    return shares && reclaim->service->recovery.until ? NULL : "occupied";
}

static const char *plan_place(const struct reclaim *reclaim, const Pb__Placement *lost,
                              Pb__Placement *place)
{
    struct arena *arena = reclaim->arena;
    const struct node *node = cluster_find(reclaim->service->cluster, lost->node);
    if (!node)
        return CANNOT_TELL;
    if (!node->facts.allocation.claimable)
        return "scheduled";

    const Pb__Load *load = node_unpack_load(node, arena);
    place->node = node->name;
    place->type = lost->type;
    place->same_value = lost->same_value;
    PB_COPY(place, node->inventory, simulated);
    PB_BORROW(place, lost, shares);
    struct strings ids = {0};
    for (size_t i = 0; i < lost->n_ids; i++) {
        const struct gpu *gpu =
            node_find_gpu(node, card_current_id(arena, node, lost->ids[i], place_uuid(lost, i)));
        if (!gpu)
            return node->restored ? CANNOT_TELL : "gone";
        const char *obstacle = check_gpu(reclaim, node, gpu, load->gpus[gpu - node->gpus],
                                         lost->n_shares ? lost->shares[i] : 0);
        if (obstacle)
            return obstacle;
        Pb__ShareKind kind = reclaim->request->lost->kind;
        *reclaim->weight += kind ? gpu_part(lost->shares[i], gpu_shares(gpu, kind)) : WHOLE_GPU;
        PB_ADD(arena, place, indexes, gpu->index);
        PB_ADD(arena, place, ids, gpu_id(arena, node->name, gpu->device));
        PB_ADD(arena, place, uuids, (char *)text_or(gpu->device->uuid, ""));
        strings_add(arena, &ids, place->ids[i]);
    }
    return has_repeat(ids) ? "gone" : NULL;
}

const char *reclaim_plan(struct claim_service *service, const Pb__ClaimRequest *request,
                         Pb__Claim *terms, struct arena *arena)
{
    uint64_t weight = 0;
    const struct reclaim reclaim = {service, request, terms, arena, &weight};
    const Pb__Claim *lost = request->lost;
    struct strings nodes = {0};
    for (size_t i = 0; i < lost->n_places; i++) {
        PB_ADD(arena, terms, places, PB_NEW(arena, placement));
        const char *obstacle = plan_place(&reclaim, lost->places[i], terms->places[i]);
        if (obstacle)
            return obstacle;
        strings_add(arena, &nodes, terms->places[i]->node);
    }
    struct allowance allowance = limits_allowance(service, terms->owner);
    if (allowance.limited && weight > allowance.left)
        return OVER_LIMIT;
    terms->gres = lost->gres;
    PB_COPY(terms, lost, kind);
    /* A node has two names if its agent's differs from the scheduler's. */
    return has_repeat(nodes) ? "gone" : NULL;
}
