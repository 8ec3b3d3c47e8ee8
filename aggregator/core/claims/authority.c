#include "core/claims/authority.h"

#include "core/alloc/alloc.h"

bool authority_check_node(const struct node *node, struct error *err)
{
    bool elsewhere =
        node->facts.authority == AUTHORITY_ELSEWHERE || node->facts.authority == AUTHORITY_MISSING;
    return !node->facts.allocation.claimable || !elsewhere ||
           FAIL(
               err, ERR_REFUSED,
               "%s reports to several aggregators, and this one is not the authority; ask the one with authority = true",
               node->name);
}

bool authority_check_request(struct cluster *cluster, const struct filter *filter,
                             struct error *err)
{
    const char *refusal = NULL, *doubled = NULL;
    bool any_ours = false;
    struct node_list nodes = cluster_nodes(cluster);
    for (size_t i = 0; i < nodes.count; i++) {
        const struct node *node = nodes.items[i];
        if (!filter_takes_node(filter, node))
            continue;
        if (!authority_check_node(node, err))
            return false;
        if (!node->facts.allocation.claimable)
            refusal = node->allocation.source->claim_refusal;
        else if (node->facts.authority == AUTHORITY_DOUBLED)
            doubled = node->name;
        else
            any_ours = true;
    }
    if (doubled && !any_ours)
        return FAIL(
            err, ERR_REFUSED,
            "%s reports to more than one authority, so none grants claims there; see 'gpuroll problems'",
            doubled);
    return any_ours || !refusal || FAIL(err, ERR_REFUSED, "%s", refusal);
}

bool authority_check_listing(struct cluster *cluster, const struct filter *filter,
                             struct error *err)
{
    struct node_list nodes = cluster_nodes(cluster);
    for (size_t i = 0; i < nodes.count; i++)
        if (filter_takes_node(filter, nodes.items[i]) && !authority_check_node(nodes.items[i], err))
            return FAIL_WITHIN(err, "the claims are not known here");
    return true;
}

bool authority_check_renewal(const struct alloc *alloc, const Pb__Claim *terms, struct error *err)
{
    for (size_t i = 0; i < terms->n_places; i++) {
        const char *node = terms->places[i]->node, *refusal = alloc_renewal_refusal(alloc, node);
        if (refusal)
            return FAIL(err, ERR_REFUSED, "claim %s on %s cannot be renewed, and will run out: %s",
                        terms->id, node, refusal);
    }
    return true;
}

bool authority_grants_now(const struct claim_service *claims, mono_ns now)
{
    const struct alloc *alloc = claims->alloc;
    if (!claim_service_leads(claims, now) || claims->store_failure || alloc_claim_refusal(alloc))
        return false;
    bool any_claimable = false;
    struct node_list nodes = cluster_nodes_unsorted(alloc->cluster);
    for (size_t i = 0; i < nodes.count; i++) {
        const struct node_facts *facts = &nodes.items[i]->facts;
        if (facts->allocation.claimable && !facts->lacks_authority)
            return true;
        any_claimable = any_claimable || facts->allocation.claimable;
    }
    return !any_claimable;
}
