#include "core/query/forget.h"

bool forget_has_claims(const struct claim_service *claims, const struct node *node)
{
    return grants_of_node(claims->grants, node->name).count > 0;
}

uint64_t forget_nodes(struct claim_service *claims, struct change_feed *feed,
                      struct node_list nodes, mono_ns now)
{
    uint64_t batch = 0;
    for (size_t i = 0; i < nodes.count; i++) {
        change_feed_forget(feed, nodes.items[i], now);
        batch =
            write_queue_delete(claims->local_writes, PB__STORED__VALUE_NODE, nodes.items[i]->name);
    }
    cluster_drop(claims->cluster, nodes);
    return claims->replica.shared ? 0 : batch;
}
