#include "core/cluster/large_nodes.h"

#include "base/units.h"

#define USUAL_BYTES (128 * KIB)
#define MAX_BYTES (256 * MIB)
#define TIDY_EVERY SECOND
#define UNLISTED_FOR (3 * MINUTE) /* The cluster keeps an inventory with no load for less. */

struct large_node {
    uint64_t inventory_bytes, load_bytes;
    mono_ns reported_at;
    bool listed; /* The cluster has been seen to list it. */
    UT_hash_handle hh;
    char name[];
};

void large_nodes_clear(struct large_nodes *large)
{
    struct large_node *node = large->by_name;
    HASH_CLEAR(hh, large->by_name);
    for (struct large_node *next; node; node = next) {
        next = node->hh.next;
        free(node);
    }
}

static void drop_forgotten(struct large_nodes *large, const struct cluster *cluster, mono_ns now)
{
    large->tidied_at = now;
    for (struct large_node *node = large->by_name, *next; node && large->by_name; node = next) {
        next = node->hh.next;
        if (cluster_find(cluster, node->name)) {
            node->listed = true;
        } else if (node->listed || now - node->reported_at > UNLISTED_FOR) {
            large->bytes -= node->inventory_bytes + node->load_bytes;
            HASH_DEL(large->by_name, node);
            free(node);
        }
    }
}

bool large_nodes_admit(struct large_nodes *large, const struct cluster *cluster,
                       const struct report *report, mono_ns now, struct error *err)
{
    uint64_t size = report->load
                        ? report->bytes.size
                        : report->unpacked_size + report->inventory->n_devices * sizeof(struct gpu);
    if (size <= USUAL_BYTES)
        return true;
    if (now - large->tidied_at >= TIDY_EVERY)
        drop_forgotten(large, cluster, now);

    struct large_node *node;
    HASH_FIND_STR(large->by_name, report->node, node);
    uint64_t counted = !node ? 0 : report->load ? node->load_bytes : node->inventory_bytes;
    uint64_t growth = size > counted ? size - counted : 0;
    if (large->bytes + growth > MAX_BYTES)
        return FAIL(err, ERR_INVALID,
                    "%s takes over %d KiB, and such nodes already take %d MiB; forget some",
                    report->node, (int)(USUAL_BYTES / KIB), (int)(MAX_BYTES / MIB));
    if (!node) {
        size_t length = strlen(report->node);
        node = xcalloc(1, sizeof(*node) + length + 1);
        memcpy(node->name, report->node, length + 1);
        HASH_ADD_KEYPTR(hh, large->by_name, node->name, length, node);
    }
    *(report->load ? &node->load_bytes : &node->inventory_bytes) += growth;
    large->bytes += growth;
    node->reported_at = now;
    node->listed = report->load && cluster_find(cluster, node->name);
    return true;
}
