#include "core/query/gone_nodes.h"

#include "core/alloc/alloc.h"
#include "core/cluster/known_nodes.h"

#define STALL SECOND
#define PASS_PAUSE SECOND
#define PAUSE_PER_SILENT_NODE (MILLISECOND / 2)

/* A shorter silence is not stored, so that a brief outage costs no writes. It is also how long a
 * node has to report after a start, in case its return was not stored. */
#define BRIEF MINUTE

#define SUMMARIES_PER_TICK 4096

static mono_ns brief_silence(const struct policy *policy)
{
    return earliest(BRIEF, policy->forget_after / 4);
}

/* Unlike staleness, this gives a node from the store its usual time to report. */
static bool is_silent(const struct node_summary *summary, const struct policy *policy, mono_ns now)
{
    return node_summary_age_ms(summary, now) > policy->stale_intervals * summary->interval_ms;
}

static void store_silence(struct claim_service *claims, struct node *node)
{
    node->silence_stored = true;
    Pb__StoredNode record = known_nodes_record(node);
    write_queue_put(claims->local_writes, node->name, &STORED(NODE, node, &record));
}

/* Notes that the node is silent, and returns whether to forget it now. `crowded` says that there
 * are too many nodes. Those that have been away longest then go first. */
static bool review(struct gone_nodes *gone, struct claim_service *claims, struct node *node,
                   bool crowded, mono_ns now)
{
    const struct policy *policy = cluster_policy(claims->cluster);
    /* After a crash the stored clock can be behind a node's record. */
    if (!node->silent_since || node->silent_since > claims->listening_clock)
        node->silent_since = claims->listening_clock;
    mono_ns silence = claims->listening_clock - node->silent_since;
    bool kept = forget_has_claims(claims, node) || alloc_may_list(claims->alloc, node);
    cluster_set_presence(claims->cluster, node, kept ? NODE_KEPT : NODE_GONE);
    if (!kept) {
        if (crowded ? silence >= gone->last_longest / 2 && silence > 0
                    : silence >= policy->forget_after &&
                          now - node->sampled_at >= brief_silence(policy))
            return true;
        gone->longest = silence > gone->longest ? silence : gone->longest;
    }
    if (!node->silence_stored && silence >= brief_silence(policy))
        store_silence(claims, node);
    return false;
}

/* It goes from the end of the list, where taking a node out moves the fewest others. */
static void continue_pass(struct gone_nodes *gone, struct claim_service *claims,
                          struct change_feed *feed, mono_ns now)
{
    struct node_list all = cluster_nodes_unsorted(claims->cluster);
    struct node *items[FORGET_AT_ONCE];
    struct node_list due = {.items = items};
    size_t excess = cluster_count_excess(claims->cluster), reviewed = 0;
    gone->left = gone->left < all.count ? gone->left : all.count;
    for (size_t i = 0; gone->left && i < SUMMARIES_PER_TICK && reviewed < FORGET_AT_ONCE; i++) {
        size_t position = --gone->left;
        if (!is_silent(&all.summaries[position], cluster_policy(claims->cluster), now))
            continue;
        reviewed++;
        if (review(gone, claims, all.items[position], due.count < excess, now))
            items[due.count++] = all.items[position];
    }
    if (due.count)
        forget_nodes(claims, feed, due, now);
}

void gone_nodes_tick(struct gone_nodes *gone, struct claim_service *claims,
                     struct change_feed *feed, mono_ns now)
{
    struct cluster *cluster = claims->cluster;
    const struct policy *policy = cluster_policy(cluster);
    mono_ns elapsed = now - gone->ticked_at;
    gone->ticked_at = now;
    if (!policy->forget_after || elapsed > STALL || policy->backlog) {
        /* The reports that have queued up must be taken in before any node is judged. */
        *gone = (struct gone_nodes){now, now + PASS_PAUSE, .last_longest = gone->last_longest};
        return;
    }
    claims->listening_clock += elapsed;

    size_t silent = cluster_count_silent(cluster);
    if (silent && now - claims->listening_saved_at > brief_silence(policy))
        claim_service_save_listening_clock(claims, now);
    if (!gone->left && (now >= gone->next_pass_at || cluster_count_excess(cluster))) {
        *gone = (struct gone_nodes){now, now + PASS_PAUSE + (mono_ns)silent * PAUSE_PER_SILENT_NODE,
                                    cluster_nodes_unsorted(cluster).count,
                                    .last_longest = gone->longest};
    }
    if (gone->left)
        continue_pass(gone, claims, feed, now);
}
