#include "core/findings/claims.h"

#include "base/units.h"
#include "core/alloc/twins.h"
#include "core/cluster/bookings.h"

#include <inttypes.h>

/* NULL if the GPU can still give what the claim has of it. */
static const char *find_shortfall(struct arena *arena, const struct gpu *gpu,
                                  const Pb__Claim *terms)
{
    if (!gpu || !gpu->facts.configured)
        return gpu ? "is no longer configured" : "is gone";
    if (terms->kind == PB__SHARE_KIND__SHARE_KIND_MEMORY)
        return gpu->facts.booked_bytes > gpu->facts.memory_bytes ? "has less memory than is booked"
                                                                 : NULL;
    if (terms->kind && terms->kind != gpu->facts.share_kind)
        return arena_printf(arena, "has no %s any more", PB_WORD(arena, share_kind, terms->kind));
    if (gpu->facts.shares_used > gpu->facts.shares)
        return arena_printf(arena, "has %" PRIu64 " shares, with %" PRIu64 " claimed",
                            gpu->facts.shares, gpu->facts.shares_used);
    return NULL;
}

static void check_grant(const struct finding_list *list, const struct grant *grant)
{
    struct arena *arena = list->context.arena;
    for (size_t i = 0; i < grant->place->n_ids; i++) {
        const char *id = grant->place->ids[i];
        const struct gpu *gpu = node_find_gpu(list->node, id);
        const char *shortfall = find_shortfall(arena, gpu, grant->terms);
        uint64_t capacity = grant_capacity(grant, i);
        if (!shortfall && capacity && capacity != gpu->facts.shares &&
            grant->terms->kind != PB__SHARE_KIND__SHARE_KIND_MEMORY)
            finding_list_add(list,
                             finding_new(arena, FINDING_WARNING, "claim-shares-changed",
                                         "claim %s has %" PRIu64 " of %" PRIu64
                                         " shares of GPU %s, which now has %" PRIu64,
                                         grant->terms->id, grant->place->shares[i], capacity,
                                         node_device_part(id), gpu->facts.shares),
                             "it keeps at least its part of the GPU; this clears when it ends");
        if (shortfall)
            finding_list_add(list,
                             finding_new(arena, FINDING_ERROR, "claim-over-capacity",
                                         "claim %s is on GPU %s, which %s", grant->terms->id,
                                         node_device_part(id), shortfall),
                             "restore the capacity, or have the owner release the claim");
    }
}

/* The message has no measurement, so that it is published only once. */
static void check_bookings(const struct finding_list *list, const struct gpu *gpu)
{
    struct arena *arena = list->context.arena;
    const Pb__GpuLoad *load = node_unpack_load(list->node, arena)->gpus[gpu - list->node->gpus];
    for (const struct holder *holder = gpu->holders; holder < gpu->holders + gpu->n_holders;
         holder++) {
        struct booking_use use = bookings_of_user(gpu, holder, load);
        if (use.used_bytes > use.booked_bytes)
            finding_list_add(
                list,
                finding_new(arena, FINDING_WARNING, "over-booking",
                            "GPU %u: %s uses more than the %s of memory that they have booked",
                            gpu->index, list->context.hide_names ? "someone" : holder->user,
                            format_size(arena, use.booked_bytes)),
                "have them ask for more with --mem; others on the GPU may run out");
    }
}

static void check_twins(const struct finding_list *list)
{
    const struct node *node = list->node;
    for (size_t i = 0; node->has_twin && i < node->n_gpus; i++) {
        struct twin twin = twins_find(list->context.alloc, node, &node->gpus[i]);
        const char *pci = node->gpus[i].device->pci;
        if (twin.reporting)
            finding_list_add(
                list,
                finding_new(list->context.arena, FINDING_ERROR, "gpu-doubled",
                            "GPU %s is also reported by %s, another agent on this machine", pci,
                            twin.node),
                "stop one of the two agents, and `gpuroll forget` its node");
        else if (twin.node)
            finding_list_add(
                list,
                finding_new(list->context.arena, FINDING_ERROR, "gpu-renamed",
                            "GPU %s is the same card as one that is claimed or disabled on %s", pci,
                            twin.node),
                "give the node its old name, or release the claim or enable the GPU there");
    }
}

void findings_check_claims(const struct finding_list *list)
{
    struct grant_list grants = grants_of_node(&list->context.alloc->grants, list->node->name);
    for (size_t i = 0; i < grants.count; i++)
        if (!grants.items[i].planned)
            check_grant(list, &grants.items[i]);
    check_twins(list);
    for (size_t i = 0; grants.count && i < list->node->n_gpus; i++)
        if (list->node->gpus[i].facts.over_booking)
            check_bookings(list, &list->node->gpus[i]);

    struct disabled_list disabled = cluster_disabled(list->context.cluster, list->node->name);
    for (size_t i = 0; i < disabled.count; i++) {
        const char *name = node_device_part(disabled.items[i].target);
        finding_list_add(
            list,
            finding_new(list->context.arena, FINDING_WARNING, "gpu-disabled", "%s%s: disabled: %s",
                        *name ? "GPU " : "all GPUs", name,
                        list->context.hide_names ? "hidden" : disabled.items[i].reason),
            *name ? "when it is fit for use, run `gpuroll enable NODE/GPU`"
                  : "when it is fit for use, run `gpuroll enable NODE`");
    }
}
