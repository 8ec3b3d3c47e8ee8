#include "core/alloc/claims_source.h"

#include "base/text.h"
#include "core/alloc/kubernetes_source.h"
#include "core/alloc/slurm_snapshot.h"
#include "core/alloc/twins.h"

static const struct holder_source claim_holders = {.is_claim = true};

/* What the claims hold of one GPU. */
struct claimed {
    struct holder *holders;
    size_t count;
    uint64_t shares, shares_planned, booked_bytes, booked_bytes_planned;
    bool whole, planned_whole, other_kind, redivided;
};

static uint32_t count_gpus(const Pb__Claim *terms)
{
    size_t count = 0;
    for (size_t i = 0; i < terms->n_places; i++)
        count += terms->places[i]->n_ids;
    return (uint32_t)count;
}

/* A claim keeps its part of the card when the card is cut into more shares. */
static uint64_t shares_now(const struct grant *grant, size_t position, const struct gpu *gpu)
{
    uint64_t shares = grant->place->shares[position], then = grant_capacity(grant, position),
             now = gpu_shares(gpu, grant->terms->kind), product;
    if (!then || now <= then)
        return shares;
    return __builtin_mul_overflow(shares, now, &product) ? now
                                                         : product / then + (product % then > 0);
}

static void add_grant(struct arena *arena, const struct node *node, const struct grant *grant,
                      struct claimed *all)
{
    const Pb__Claim *terms = grant->terms;
    const Pb__Placement *place = grant->place;
    for (size_t i = 0; i < place->n_ids; i++) {
        const struct gpu *gpu = node_find_gpu(node, place->ids[i]);
        /* If its card is now divided otherwise, nobody can say which slices the claim has. */
        for (size_t g = 0; !gpu && g < node->n_gpus; g++)
            if (text_after(node_device_part(place->ids[i]), node->gpus[g].device->pci))
                all[g].redivided = true;
        if (!gpu)
            continue;

        struct claimed *claimed = &all[gpu - node->gpus];
        bool books = terms->kind == PB__SHARE_KIND__SHARE_KIND_MEMORY;
        uint64_t booked_bytes = books ? place->shares[i] : 0;
        uint64_t shares = terms->kind && !books ? shares_now(grant, i, gpu) : 0;
        bool other_kind = terms->kind && !books && terms->kind != gpu->facts.share_kind;
        if (grant->planned) {
            claimed->shares_planned += shares;
            claimed->booked_bytes_planned += booked_bytes;
            claimed->planned_whole = claimed->planned_whole || !terms->kind || other_kind;
            continue;
        }
        struct holder holder = {
            .source = &claim_holders,
            .job = terms->id,
            .user = terms->owner,
            .has_uid = terms->has_owner_uid,
            .uid = terms->owner_uid,
            .name = terms->note,
            .shares = books ? 1 : shares,
            .booking = {booked_bytes, grant->stored->earlier_pids, grant->stored->n_earlier_pids},
            .claimed_gpus = count_gpus(grant->terms),
            .started_at = grant->granted_at};
        ARENA_APPEND(arena, claimed->holders, claimed->count, holder);
        claimed->shares += shares;
        claimed->booked_bytes += booked_bytes;
        claimed->whole = claimed->whole || !terms->kind;
        claimed->other_kind = claimed->other_kind || other_kind;
    }
}

void claims_source_apply(const struct alloc *alloc, struct node *node, bool keep_others)
{
    AUTO(arena) arena = arena_new();
    struct claimed *all = arena_alloc(arena, node->n_gpus * sizeof(*all));
    struct grant_list grants = grants_of_node(&alloc->grants, node->name);
    for (size_t i = 0; i < grants.count; i++)
        add_grant(arena, node, &grants.items[i], all);

    node->has_twin = false;
    /* Until its first answer, a scheduler may yet turn out to list the node. */
    bool in_doubt = node->facts.lacks_authority || (alloc->slurm && alloc->slurm->pending) ||
                    kubernetes_source_is_undecided(alloc, node);
    for (size_t i = 0; i < node->n_gpus; i++) {
        struct gpu *gpu = &node->gpus[i];
        const struct claimed *claimed = &all[i];
        bool twin = twins_find(alloc, node, gpu).node != NULL;
        node->has_twin = node->has_twin || twin;
        gpu->facts.allocation_unknown =
            claimed->redivided || in_doubt || twin || (alloc->claims_in_doubt && !claimed->whole);
        gpu->facts.shares_planned = claimed->shares_planned;
        gpu->facts.planned_whole = claimed->planned_whole;
        gpu->facts.booked_bytes = claimed->booked_bytes;
        gpu->facts.booked_bytes_planned = claimed->booked_bytes_planned;
        gpu->facts.over_booking &= claimed->booked_bytes > 0;
        if (keep_others && !claimed->count && !gpu_is_claimed(gpu))
            continue;
        gpu->facts.held_whole = claimed->whole;
        /* Shares of another kind cannot be compared, so they leave none. */
        gpu->facts.shares_used = claimed->other_kind && claimed->shares < gpu->facts.shares
                                     ? gpu->facts.shares
                                     : claimed->shares;
        gpu_set_holders(gpu, claimed->holders, claimed->count, node, node->holder_sink);
    }
}

static bool covers(const struct alloc *alloc, const struct node *node)
{
    (void)alloc;
    (void)node;
    return true;
}

static void apply(const struct alloc *alloc, struct node *node)
{
    node->facts.allocation.recovering = alloc->recovering;
    claims_source_apply(alloc, node, false);
}

const struct alloc_source claims_source = {.covers = covers, .apply = apply};
