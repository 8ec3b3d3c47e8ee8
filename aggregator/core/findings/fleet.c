#include "core/findings/fleet.h"

#include <stdio.h>

#define LOOK_INTERVAL (200 * MILLISECOND)
#define LOOK_INTERVAL_PER_NODE (MILLISECOND / 10)

/* A tick does about half a millisecond of work. */
enum {
    WORK_PER_TICK = 2000,
    WORK_PER_NODE = 2,
    WORK_PER_TRAIT_READ = 1,
    WORK_PER_UPDATE = 50,
};

static bool takes_part(const struct cluster *cluster, const struct node_summary *summary,
                       mono_ns now)
{
    return !summary->contested && !node_summary_is_stale(summary, cluster_policy(cluster), now);
}

static bool is_survey_due(const struct fleet *fleet, struct cluster *cluster, mono_ns now)
{
    struct node_list nodes = cluster_nodes_unsorted(cluster);
    size_t count = 0;
    for (size_t i = 0; i < nodes.count; i++) {
        bool present = takes_part(cluster, &nodes.summaries[i], now);
        if (present != nodes.summaries[i].surveyed)
            return true;
        count += present;
    }
    return count != fleet->peers.n_nodes;
}

/* This and the next return the work that they have done. */
static size_t count_node(struct peers *peers, struct node *node)
{
    size_t work = 0;
    if (!node->health.traits_hash) {
        AUTO(arena) scratch = arena_new();
        struct traits traits = traits_of_node(scratch, node);
        node->health.traits_hash = traits.hash;
        work += traits.count * WORK_PER_TRAIT_READ;
    }
    const struct profile *profile = peers_find(peers, node->health.traits_hash);
    if (!profile) {
        struct traits traits = traits_of_node(peers->arena, node);
        profile = peers_add(peers, traits);
        work += 2 * traits.count * WORK_PER_TRAIT_READ;
    }
    peers_count(peers, profile);
    return work;
}

/* A node that has changed since it was counted keeps its findings until the next survey. */
static size_t judge_node(struct peers *peers, struct cluster *cluster, struct node *node)
{
    struct profile *profile =
        node->health.traits_hash ? peers_find(peers, node->health.traits_hash) : NULL;
    if (!profile || !node_health_keep(&node->health.odd, peers_judge(peers, profile)))
        return 0;
    cluster_update_urgently(cluster, node->name);
    return WORK_PER_UPDATE;
}

/* Returns whether every node has had its turn. */
static bool continue_phase(struct fleet *fleet, struct cluster *cluster, mono_ns now)
{
    struct node_list nodes = cluster_nodes(cluster);
    size_t i = node_list_after(nodes, *fleet->last_node ? fleet->last_node : NULL);
    for (size_t work = 0; i < nodes.count && work < WORK_PER_TICK; i++) {
        struct node_summary *summary = &nodes.summaries[i];
        if (fleet->phase == FLEET_COUNTING)
            summary->surveyed = takes_part(cluster, summary, now);
        work += WORK_PER_NODE;
        if (summary->surveyed)
            work += fleet->phase == FLEET_COUNTING
                        ? count_node(&fleet->peers, nodes.items[i])
                        : judge_node(&fleet->peers, cluster, nodes.items[i]);
    }
    snprintf(fleet->last_node, sizeof(fleet->last_node), "%s",
             i < nodes.count ? nodes.items[i - 1]->name : "");
    return i == nodes.count;
}

void fleet_tick(struct fleet *fleet, struct cluster *cluster, mono_ns now)
{
    if (fleet->phase == FLEET_RESTING) {
        if (now < fleet->next_look_at)
            return;
        fleet->next_look_at =
            now + LOOK_INTERVAL +
            (mono_ns)cluster_nodes_unsorted(cluster).count * LOOK_INTERVAL_PER_NODE;
        if (!is_survey_due(fleet, cluster, now))
            return;
        fleet->peers = (struct peers){.arena = arena_new()};
        fleet->phase = FLEET_COUNTING;
    }
    if (!continue_phase(fleet, cluster, now))
        return;
    fleet->phase = fleet->phase == FLEET_COUNTING ? FLEET_JUDGING : FLEET_RESTING;
    if (fleet->phase == FLEET_RESTING)
        fleet_clear(fleet);
}

void fleet_clear(struct fleet *fleet)
{
    arena_free(fleet->peers.arena);
    fleet->peers = (struct peers){.n_nodes = fleet->peers.n_nodes};
}
