/* The cluster: every node that has reported. It is soft state, which the agents rebuild within
 * seconds. */
#pragma once
#include "core/cluster/disabled.h"
#include "core/cluster/node_summary.h"
#include "core/cluster/prefetch.h"

/* A list that the cluster gives is valid until the cluster next changes. */
struct node_list {
    struct node **items;
    size_t count;
    struct node_summary *summaries; /* One for each node. NULL in a list that a caller has made. */
};

static inline const char *node_list_name(struct node_list nodes, size_t position)
{
    return *nodes.summaries[position].name ? nodes.summaries[position].name
                                           : nodes.items[position]->name;
}

/* Call it at each step of a scan that reads every node's GPUs. */
static inline void node_list_prefetch(struct node_list nodes, size_t position)
{
    enum {
        AHEAD = 4,
        MOST_GPUS = 8
    };
    if ((position += AHEAD) >= nodes.count)
        return;
    prefetch_bytes(nodes.items[position], offsetof(struct node, controller_gres));
    prefetch(&nodes.items[position]->sampled_at);
    for (size_t i = 0; i < nodes.summaries[position].n_gpus && i < MOST_GPUS; i++) {
        prefetch(&nodes.summaries[position].gpus[i]);
        prefetch(&nodes.summaries[position].gpus[i].type);
        prefetch(&nodes.summaries[position].gpus[i].has_memory_used_bytes);
    }
}

/* The same for a scan that reads the summaries of every node's holders. */
static inline void node_list_prefetch_holders(struct node_list nodes, size_t position)
{
    enum {
        AHEAD = 4,
        MOST_BYTES = 1024
    };
    if ((position += AHEAD) >= nodes.count)
        return;
    size_t size =
        node_summary_count_all(&nodes.summaries[position]) * sizeof(struct holder_summary);
    prefetch_bytes(nodes.summaries[position].holders, size < MOST_BYTES ? size : MOST_BYTES);
}

/* The same for a scan that reads what each node's allocation source says. */
static inline void node_list_prefetch_allocation(struct node_list nodes, size_t position)
{
    if (position + 16 >= nodes.count)
        return;
    const struct node *node = nodes.items[position + 16];
    prefetch(&node->facts.allocation.scheduled);
    prefetch(&node->n_missing);
    prefetch(&node->position);
    prefetch(&node->allocation.source);
    prefetch(&node->allocation.doubt);
    node = nodes.items[position + 8];
    prefetch(node->allocation.partitions.items);
    prefetch_bytes(node->allocation.source_data, 256);
    node = nodes.items[position + 4];
    if (node->allocation.partitions.count)
        prefetch(node->allocation.partitions.items[0]);
}

/* The same for a scan that reads every node's labels. */
static inline void node_list_prefetch_labels(struct node_list nodes, size_t position)
{
    if (position + 16 >= nodes.count)
        return;
    prefetch(&nodes.items[position + 16]->labels);
    prefetch_bytes(nodes.items[position + 8]->labels.list.items, 256);
}

/* The position of the first node after `name`, which need not exist any more. NULL gives 0. */
size_t node_list_after(struct node_list nodes, const char *name);

struct cluster;

/* How the cluster reaches the layers above it. */
struct cluster_hooks {
    void *context; /* The first argument of the next three. */
    /* The name of the node that an agent of this name reports for. */
    const char *(*node_name)(void *context, struct arena *arena, const char *agent_name);
    /* Sets the node's allocation source. It runs before the merge. */
    void (*choose_source)(void *context, struct node *node);
    /* Sets who holds the node's GPUs. It runs after the merge. */
    void (*allocate)(void *context, struct node *node);
    /* Shows each new load to the node's source. */
    void (*take_load)(struct node *node, const Pb__Load *load);
    /* Sets the unclaimed use of the node's GPUs. It runs once their use has been judged. */
    void (*find_unclaimed)(struct node *node, const Pb__Load *load);
    holder_sink *holder_sink;
};

/* `policy` is borrowed, here and below, until it is replaced. */
struct cluster *cluster_new(const struct policy *policy, struct cluster_hooks hooks);
void cluster_free(struct cluster *cluster); /* Accepts NULL. */

/* Agents name this aggregator by its epoch. Call it before the first report. */
void cluster_set_epoch(struct cluster *cluster, uint64_t epoch);
uint64_t cluster_epoch(const struct cluster *cluster);

/* The one way to change a node: change one of its inputs, such as a claim or a poll, and call this.
 * It chooses the node's allocation source, merges it if need be, applies what is held and disabled,
 * raises its version, refreshes its summary and marks it for the stream. */
void cluster_update_node(struct cluster *cluster, struct node *node);
void cluster_update_all(struct cluster *cluster);

/* For news that would take too long to apply to every node at once. Each is outdated until its next
 * update. The second function gives one such node, or NULL if none is left. */
void cluster_outdate_all(struct cluster *cluster);
struct node *cluster_next_outdated(struct cluster *cluster);
bool cluster_is_outdated(const struct cluster *cluster, const struct node *node);

/* The same as cluster_update_node, for a node that may not be known. It also becomes urgent, which
 * means that it is published at once and not when the change feed next comes round to it. */
void cluster_update_urgently(struct cluster *cluster, const char *name);

/* The nodes that have become urgent since the last call, oldest first. Some may be listed twice. */
struct node_list cluster_take_urgent(struct cluster *cluster);

/* Has every node merged again: some now, and the rest by cluster_tick or when they report. */
void cluster_set_policy(struct cluster *cluster, const struct policy *policy);
const struct policy *cluster_policy(const struct cluster *cluster);

/* `target` is a node's name or a GPU's id. A NULL reason enables it. */
void cluster_disable(struct cluster *cluster, const char *target, const char *reason);
struct disabled_list cluster_disabled(const struct cluster *cluster, const char *node);
struct disabled_list cluster_all_disabled(const struct cluster *cluster, struct arena *arena);

/* The first takes over the silence, which replaces any with its id. Some nodes follow a change at
 * once, and the rest as after cluster_set_policy. */
void cluster_silence(struct cluster *cluster, struct silence *silence);
void cluster_unsilence(struct cluster *cluster, const struct silence *silence);
const struct silences *cluster_silences(const struct cluster *cluster);

/* The name of the node that an agent of this name reports for. Valid until the next call. */
const char *cluster_name_for(const struct cluster *cluster, const char *agent_name);

/* These fail with ERR_INVALID, and then change nothing. `peer` is the agent's address. `applied`
 * becomes the node if the load is now its latest, else NULL. `queued_for` is the longest that the
 * load can have waited in our own queue. */
MUST_USE bool cluster_take_inventory(struct cluster *cluster, const struct report *report,
                                     const char *peer, mono_ns now, struct error *err);
MUST_USE bool cluster_take_load(struct cluster *cluster, const struct report *report, mono_ns now,
                                mono_ns queued_for, struct node **applied, struct error *err);

/* The latest node whose load came without its inventory, if any has since the last call. */
char *cluster_take_unmatched(struct cluster *cluster, struct arena *arena);

struct node_list cluster_nodes(struct cluster *cluster); /* In order of name. */
struct node_list cluster_nodes_unsorted(const struct cluster *cluster);

/* By its own name or its agent's. NULL if no such node has sent a load. */
struct node *cluster_find(const struct cluster *cluster, const char *name);

/* Marks a silent node. Its next load makes it present again. */
void cluster_set_presence(struct cluster *cluster, struct node *node, enum node_presence presence);
size_t cluster_count_silent(const struct cluster *cluster);

/* A new node gets the place of one that has gone without waiting for it to be forgotten. This is
 * how many of those must now be forgotten to keep to max_nodes. */
size_t cluster_count_excess(const struct cluster *cluster);

/* Frees these nodes. The list must be the caller's own. */
void cluster_drop(struct cluster *cluster, struct node_list nodes);

/* Goes on merging after a change of policy, and frees nodes that sent an inventory but no load. */
void cluster_tick(struct cluster *cluster, mono_ns now);
