/* `adapters`: the RDMA adapters of every node, with their ports. */
#include "core/query/handlers.h"
#include "wire/topology.h"

#define PAGE_NODES 2000 /* The most that a page looks at, however few of them have an adapter. */
#define PAGE_ADAPTERS 100

Pb__AdaptersReply *answer_adapters(const struct query *query, const Pb__AdaptersRequest *request)
{
    Pb__AdaptersReply *reply = PB_NEW(query->arena, adapters_reply);
    struct node_list nodes = cluster_nodes(query->cluster);
    size_t n = node_list_after(nodes, request->page_token), end = n + PAGE_NODES;
    for (size_t count = 0; n < nodes.count && n < end && count < PAGE_ADAPTERS; n++) {
        const struct node *node = nodes.items[n];
        if (!node->inventory->n_nics || query_node_status(query, node).stale)
            continue;
        Pb__NodeAdapters *entry = PB_NEW(query->arena, node_adapters);
        entry->node = node->name;
        PB_COPY(entry, node->inventory, simulated);
        const Pb__Load *load = node_unpack_load(node, query->arena);
        for (size_t i = 0; i < node->inventory->n_nics; i++)
            PB_ADD(query->arena, entry, nics,
                   topology_join_nic(query->arena, node->inventory->nics[i], load));
        PB_ADD(query->arena, reply, nodes, entry);
        count += entry->n_nics;
    }
    reply->next_page_token = n < nodes.count ? nodes.items[n - 1]->name : NULL;
    return reply;
}
