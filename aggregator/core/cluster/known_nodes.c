#include "core/cluster/known_nodes.h"

#include "wire/card.h"
#include "wire/decode.h"

Pb__StoredNode known_nodes_record(const struct node *node)
{
    Pb__StoredNode record = PB__STORED_NODE__INIT;
    record.inventory = (Pb__Inventory *)node->inventory;
    PB_BORROW(&record, node, missing);
    record.has_scheduler_listed = record.scheduler_listed = node->scheduler_listed;
    if (node->silence_stored)
        PB_SET(&record, silent_since_ms, (uint64_t)(node->silent_since / MILLISECOND));
    return record;
}

/* The record is taken in as a report would be, followed by a load that has no measurement. */
bool known_nodes_restore(struct cluster *cluster, struct arena *arena, const Pb__StoredNode *stored,
                         mono_ns now, struct error *err)
{
    if (!stored->inventory || !stored->inventory->node)
        return FAIL(err, ERR_INVALID, "it has no inventory");
    uint64_t most = cluster_policy(cluster)->max_nodes;
    if (most && cluster_nodes_unsorted(cluster).count >= most)
        return true;
    /* Folded as an agent sends it, so that like devices share one Card in memory. */
    Pb__Inventory folded = *stored->inventory;
    folded.devices = card_fold_devices(arena, folded.devices, folded.n_devices);
    struct report report;
    if (!report_decode(arena, bytes_of(topic_name(arena, TOPIC_INVENTORY, stored->inventory->node)),
                       message_pack(arena, &folded.base), &report, err) ||
        !cluster_take_inventory(cluster, &report, "the store", now, err))
        return false;

    Pb__Load *load = PB_NEW(arena, load);
    PB_COPY(load, stored->inventory, incarnation);
    PB_COPY(load, stored->inventory, generation);
    for (size_t i = 0; i < stored->inventory->n_devices; i++)
        PB_ADD(arena, load, gpus, PB_NEW(arena, gpu_load));
    struct node *node;
    report = (struct report){report.node, .load = load, .bytes = message_pack(arena, &load->base)};
    if (!cluster_take_load(cluster, &report, now, 0, &node, err))
        return false;
    if (!node)
        return true;

    agent_sessions_clear(&node->sessions);
    node->n_missing = 0;
    node->scheduler_listed = stored->scheduler_listed;
    node->restored = node->stored = true;
    node->silence_stored =
        stored->silent_since_ms && stored->silent_since_ms < INT64_MAX / MILLISECOND;
    node->silent_since = node->silence_stored ? (mono_ns)stored->silent_since_ms * MILLISECOND : 0;
    for (size_t i = 0; i < stored->n_missing; i++)
        ARENA_APPEND(node->inventory_arena, node->missing, node->n_missing,
                     message_copy(node->inventory_arena, &stored->missing[i]->base));
    cluster_update_node(cluster, node);
    return true;
}
