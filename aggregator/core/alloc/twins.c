#include "core/alloc/twins.h"

#include "base/text.h"
#include "core/cluster/card_key.h"
#include "wire/device.h"

#define MAX_NAMES_OF_KERNEL 16 /* Each report of these nodes looks at all the others. */

/* The nodes on which a card has been claimed or disabled, or that have run on a kernel. It need not
 * be so any more. */
struct twin_key {
    char **nodes;
    size_t n_nodes;
    UT_hash_handle hh;
    char key[];
};

static void clear_table(struct twin_key **table)
{
    struct twin_key *entry = *table;
    HASH_CLEAR(hh, *table);
    for (struct twin_key *next; entry; entry = next) {
        next = entry->hh.next;
        for (size_t i = 0; i < entry->n_nodes; i++)
            free(entry->nodes[i]);
        free(entry->nodes);
        free(entry);
    }
}

void twins_clear(struct alloc *alloc)
{
    clear_table(&alloc->watched_cards);
    clear_table(&alloc->kernels);
}

static bool is_taken(const struct gpu *gpu)
{
    return gpu_is_claimed(gpu) || gpu->facts.planned_whole || gpu->facts.shares_planned ||
           gpu->facts.disabled;
}

static struct twin_key *find(struct twin_key *table, const char *key)
{
    struct twin_key *entry = NULL;
    if (key)
        HASH_FIND_STR(table, key, entry);
    return entry;
}

static void watch(struct twin_key **table, const char *key, const char *node)
{
    if (!key || !*key)
        return;
    struct twin_key *entry = find(*table, key);
    if (!entry) {
        entry = xcalloc(1, sizeof(*entry) + strlen(key) + 1);
        memcpy(entry->key, key, strlen(key) + 1);
        HASH_ADD_STR(*table, key, entry);
    }
    for (size_t i = 0; i < entry->n_nodes; i++)
        if (text_equal(entry->nodes[i], node))
            return;
    entry->nodes = xrealloc(entry->nodes, (entry->n_nodes + 1) * sizeof(*entry->nodes));
    entry->nodes[entry->n_nodes++] = xstrdup(node);
}

static void watch_kernel(struct alloc *alloc, const struct node *node)
{
    const struct twin_key *entry = find(alloc->kernels, node->inventory->boot_id);
    if (node->n_gpus && (!entry || entry->n_nodes < MAX_NAMES_OF_KERNEL))
        watch(&alloc->kernels, node->inventory->boot_id, node->name);
}

/* Each reboot leaves an entry behind. */
static void drop_old_kernels(struct alloc *alloc)
{
    struct node_list all = cluster_nodes_unsorted(alloc->cluster);
    if (HASH_COUNT(alloc->kernels) <= 2 * all.count)
        return;
    clear_table(&alloc->kernels);
    for (size_t i = 0; i < all.count; i++)
        watch_kernel(alloc, all.items[i]);
}

void twins_watch(struct alloc *alloc, const struct node *node)
{
    if (node->facts.simulated)
        return;
    drop_old_kernels(alloc);
    watch_kernel(alloc, node);
    for (size_t i = 0; i < node->n_gpus; i++)
        if (is_taken(&node->gpus[i]))
            watch(&alloc->watched_cards, card_key_of(node, &node->gpus[i]).text, node->name);
}

void twins_watch_place(struct alloc *alloc, const Pb__Placement *place,
                       const Pb__StoredPlace *stored)
{
    for (size_t i = 0; !place->simulated && i < place->n_ids; i++)
        watch(&alloc->watched_cards, card_key_in_place(place, i, stored->agent_id).text,
              place->node);
}

void twins_watch_cards(struct alloc *alloc, const char *name, struct strings cards)
{
    const struct node *node = cluster_find(alloc->cluster, name);
    for (size_t i = 0; !(node && node->facts.simulated) && i < cards.count; i++)
        watch(&alloc->watched_cards, cards.items[i], name);
}

/* NULL unless the node's kernel has had another name too. */
static const struct twin_key *find_shared_kernel(const struct alloc *alloc, const struct node *node)
{
    const struct twin_key *entry = find(alloc->kernels, node->inventory->boot_id);
    return entry && entry->n_nodes > 1 ? entry : NULL;
}

/* When the node's agent started, by our clock. */
static mono_ns started_at(const struct node *node)
{
    return node->restored ? INT64_MAX : node->sessions.items[0]->taken_offset;
}

static bool ran_together(const struct node *a, const struct node *b)
{
    return a->sampled_at > started_at(b) && b->sampled_at > started_at(a);
}

/* Whether a claim or `disable` under this name says that it has the card. A card that is taken out
 * of a known node is not held back just because all of that node is disabled. */
static bool is_on_record(const struct alloc *alloc, const char *name, bool known, const char *key)
{
    struct grant_list grants = grants_of_node(&alloc->grants, name);
    for (const struct grant *grant = grants.items; grant < grants.items + grants.count; grant++)
        for (size_t i = 0; i < grant->place->n_ids; i++)
            if (text_equal(card_key_in_place(grant->place, i, grant->stored->agent_id).text, key))
                return true;
    struct disabled_list disabled = cluster_disabled(alloc->cluster, name);
    for (size_t i = 0; i < disabled.count; i++)
        if ((!known || *node_device_part(disabled.items[i].target)) &&
            strings_contain(disabled.items[i].cards, key))
            return true;
    return false;
}

static bool has_taken(const struct alloc *alloc, const char *name, const struct node *asker,
                      const char *key)
{
    const struct node *node = cluster_find(alloc->cluster, name);
    bool listed = false;
    for (size_t i = 0; node && i < node->n_gpus; i++) {
        if (!text_equal(card_key_of(node, &node->gpus[i]).text, key))
            continue;
        if (is_taken(&node->gpus[i]))
            return !ran_together(node, asker);
        listed = true;
    }
    /* The node may have been forgotten, or another machine may have its name by now. */
    return !listed && is_on_record(alloc, name, node, key);
}

static mono_ns stale_after(const struct alloc *alloc, const struct node *node)
{
    return (mono_ns)(cluster_policy(alloc->cluster)->stale_intervals * node->interval_ms) *
           MILLISECOND;
}

static struct twin find_on_kernel(const struct alloc *alloc, const struct node *node,
                                  const struct gpu *gpu, const struct node *other)
{
    if (!other || other == node || !text_equal(other->inventory->boot_id, node->inventory->boot_id))
        return (struct twin){0};
    bool reporting = ran_together(node, other) &&
                     node->sampled_at - other->sampled_at <= stale_after(alloc, other);
    for (const struct gpu *twin = other->gpus; twin < other->gpus + other->n_gpus; twin++)
        if (!device_compare(twin->device, gpu->device) &&
            (is_taken(twin) ||
             (reporting && started_at(other) < started_at(node) && !is_taken(gpu))))
            return (struct twin){other->name, reporting};
    return (struct twin){0};
}

struct twin twins_find(const struct alloc *alloc, const struct node *node, const struct gpu *gpu)
{
    struct twin twin = {0};
    if (node->facts.simulated || node->restored)
        return twin;
    const struct twin_key *entry = find_shared_kernel(alloc, node);
    for (size_t i = 0; entry && !twin.node && i < entry->n_nodes; i++)
        twin = find_on_kernel(alloc, node, gpu, cluster_find(alloc->cluster, entry->nodes[i]));

    entry = alloc->watched_cards ? find(alloc->watched_cards, card_key_of(node, gpu).text) : NULL;
    for (size_t i = 0; entry && !twin.node && i < entry->n_nodes; i++)
        if (!text_equal(entry->nodes[i], node->name) &&
            has_taken(alloc, entry->nodes[i], node, entry->key))
            twin.node = entry->nodes[i];
    return twin;
}

void twins_watch_and_update(struct alloc *alloc, const struct node *node, mono_ns now)
{
    twins_watch(alloc, node);
    const struct twin_key *kernel = find_shared_kernel(alloc, node);
    for (size_t i = 0; kernel && i < kernel->n_nodes; i++)
        cluster_update_urgently(alloc->cluster, kernel->nodes[i]);

    /* A twin's agent began after this one's last report, or ended before this one began. In the
     * second case its node is stale by now, unless that has only just happened. */
    const struct policy *policy = cluster_policy(alloc->cluster);
    bool superseded = alloc->newest_agent_at >= node->sampled_at;
    if (node->facts.simulated || !alloc->watched_cards ||
        (!superseded && started_at(node) < now - stale_after(alloc, node) - MINUTE))
        return;
    struct node_list all = cluster_nodes_unsorted(alloc->cluster);
    for (size_t n = 0; n < all.count; n++) {
        mono_ns sampled_at = all.summaries[n].sampled_at;
        if ((sampled_at > started_at(node) && !superseded) ||
            node_summary_is_stale(&all.summaries[n], policy, now) ||
            ran_together(node, all.items[n]))
            continue;
        for (size_t i = 0; i < all.items[n]->n_gpus; i++) {
            const struct gpu *gpu = &all.items[n]->gpus[i];
            if (!gpu->facts.allocation_unknown && twins_find(alloc, all.items[n], gpu).node)
                cluster_update_urgently(alloc->cluster, all.items[n]->name);
        }
    }
}

void twins_take_load(struct alloc *alloc, struct node *node)
{
    /* Nodes that are stale are not updated when a twin is claimed. */
    bool was_silent =
        node->was_restored || node->sample_gap > 2 * (mono_ns)node->interval_ms * MILLISECOND;
    if (started_at(node) > alloc->newest_agent_at)
        alloc->newest_agent_at = started_at(node);
    if (!node->stored || node->was_restored) {
        twins_watch(alloc, node);
        node->shares_kernel = find_shared_kernel(alloc, node) != NULL;
    }
    if (node->has_twin || node->shares_kernel || (was_silent && alloc->watched_cards))
        cluster_update_node(alloc->cluster, node);
}
