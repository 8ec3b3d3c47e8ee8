#include "core/cluster/cluster.h"

#include "base/text.h"
#include "core/cluster/node_labels.h"
#include "core/cluster/node_merge.h"

#include <inttypes.h>
#include <stdio.h>

#define MERGES_PER_CALL 100
#define FIRST_LOAD_TIMEOUT MINUTE

struct cluster {
    const struct policy *policy;
    uint64_t epoch;
    struct cluster_hooks hooks;
    struct disabled_table disabled;
    struct silences silences;
    struct shared_records *records;
    struct arena *scratch;

    struct node *by_name;      /* Also those that have sent only an inventory so far. */
    struct node_list listed;   /* Those that have sent a load. */
    size_t capacity, n_sorted; /* Those after the sorted ones have joined since. */
    size_t first_outdated;     /* No node before this position is outdated. */
    struct node_list urgent;
    size_t urgent_capacity;
    size_t n_silent[NODE_PRESENCES]; /* The count of those present is not kept. */
    bool merges_due;
    mono_ns purged_at;

    char unmatched[MAX_NODE_NAME_BYTES + 1];
};

struct cluster *cluster_new(const struct policy *policy, struct cluster_hooks hooks)
{
    struct cluster *cluster = xcalloc(1, sizeof(*cluster));
    cluster->policy = policy;
    cluster->hooks = hooks;
    cluster->scratch = arena_new();
    return cluster;
}

uint64_t cluster_epoch(const struct cluster *cluster)
{
    return cluster->epoch;
}

void cluster_set_epoch(struct cluster *cluster, uint64_t epoch)
{
    cluster->epoch = epoch;
}

void cluster_free(struct cluster *cluster)
{
    if (!cluster)
        return;
    struct node *node = cluster->by_name;
    HASH_CLEAR(hh, cluster->by_name);
    while (node) {
        struct node *next = node->hh.next;
        node_free(node);
        node = next;
    }
    for (size_t i = 0; i < cluster->listed.count; i++)
        node_summary_clear(&cluster->listed.summaries[i]);
    free(cluster->listed.items);
    free(cluster->listed.summaries);
    free(cluster->urgent.items);
    disabled_clear(&cluster->disabled);
    silences_clear(&cluster->silences);
    arena_free(cluster->scratch);
    free(cluster);
}

static struct node *find_any(const struct cluster *cluster, const char *name)
{
    struct node *node;
    HASH_FIND_STR(cluster->by_name, name, node);
    return node;
}

/* Brings together what the inventory, the policy, the admins and the allocation source say. */
static void join(struct cluster *cluster, struct node *node)
{
    cluster->listed.summaries[node->position].outdated = false;
    node_find_authority(node, cluster->policy, cluster->epoch);
    cluster->hooks.choose_source(cluster->hooks.context, node);
    bool merged = node->merge_due;
    if (merged) {
        silences_select(&cluster->silences, node->name, &node->health.silences);
        node_merge(node, cluster->policy, &cluster->records);
    }
    disabled_apply(&cluster->disabled, node);
    cluster->hooks.allocate(cluster->hooks.context, node);
    node_labels_refresh(node, cluster->policy, merged);
}

/* Every change to a node ends here. Findings also depend on the inputs of a join, so that always
 * counts as a change. Most loads change nothing but measurements. */
static void finish_change(struct cluster *cluster, struct node *node, bool joined)
{
    node->version += node_refresh(node, cluster->policy) || joined;
    node_summary_refresh(&cluster->listed.summaries[node->position], node, cluster->policy);
}

void cluster_update_node(struct cluster *cluster, struct node *node)
{
    join(cluster, node);
    finish_change(cluster, node, true);
}

void cluster_update_all(struct cluster *cluster)
{
    for (size_t i = 0; i < cluster->listed.count; i++)
        cluster_update_node(cluster, cluster->listed.items[i]);
}

void cluster_outdate_all(struct cluster *cluster)
{
    for (size_t i = 0; i < cluster->listed.count; i++)
        cluster->listed.summaries[i].outdated = true;
    cluster->first_outdated = 0;
}

struct node *cluster_next_outdated(struct cluster *cluster)
{
    for (; cluster->first_outdated < cluster->listed.count; cluster->first_outdated++)
        if (cluster->listed.summaries[cluster->first_outdated].outdated)
            return cluster->listed.items[cluster->first_outdated];
    return NULL;
}

bool cluster_is_outdated(const struct cluster *cluster, const struct node *node)
{
    return cluster->listed.summaries[node->position].outdated;
}

void cluster_update_urgently(struct cluster *cluster, const char *name)
{
    struct node *node = find_any(cluster, name);
    if (!node || !node->inventory)
        return;
    cluster_update_node(cluster, node);
    struct node_list *urgent = &cluster->urgent;
    if (urgent->count == cluster->urgent_capacity) {
        cluster->urgent_capacity = 2 * urgent->count + 16;
        urgent->items = xrealloc(urgent->items, cluster->urgent_capacity * sizeof(*urgent->items));
    }
    urgent->items[urgent->count++] = node;
}

struct node_list cluster_take_urgent(struct cluster *cluster)
{
    struct node_list urgent = cluster->urgent;
    cluster->urgent.count = 0;
    return urgent;
}

static void merge_some(struct cluster *cluster)
{
    size_t merged = 0;
    for (size_t i = 0; cluster->merges_due && i < cluster->listed.count && merged < MERGES_PER_CALL;
         i++) {
        struct node *node = cluster->listed.items[i];
        if (!node->policy_outdated)
            continue;
        node->merge_due = true;
        cluster_update_node(cluster, node);
        merged++;
    }
    cluster->merges_due = merged == MERGES_PER_CALL;
}

void cluster_set_policy(struct cluster *cluster, const struct policy *policy)
{
    cluster->policy = policy;
    for (size_t i = 0; i < cluster->listed.count; i++)
        cluster->listed.items[i]->policy_outdated = true;
    cluster->merges_due = true;
    merge_some(cluster);
}

void cluster_disable(struct cluster *cluster, const char *target, const char *reason)
{
    AUTO(arena) arena = arena_new();
    disabled_set(&cluster->disabled, target, reason);
    cluster_update_urgently(cluster, arena_strndup(arena, target, strcspn(target, "/")));
}

struct disabled_list cluster_disabled(const struct cluster *cluster, const char *node)
{
    return disabled_of_node(&cluster->disabled, node);
}

struct disabled_list cluster_all_disabled(const struct cluster *cluster, struct arena *arena)
{
    return disabled_all(&cluster->disabled, arena);
}

/* A silence may cover every node, so they take it in as they do a new policy. */
static void outdate_nodes(struct cluster *cluster, const struct hostlist *names)
{
    for (size_t i = 0; i < cluster->listed.count; i++)
        if (hostlist_contains(names, node_list_name(cluster->listed, i)))
            cluster->listed.items[i]->policy_outdated = cluster->merges_due = true;
}

void cluster_silence(struct cluster *cluster, struct silence *silence)
{
    silences_remove(&cluster->silences,
                    silences_find(&cluster->silences, silence->record->silence->id));
    silences_add(&cluster->silences, silence);
    outdate_nodes(cluster, silence->nodes);
    merge_some(cluster);
}

void cluster_unsilence(struct cluster *cluster, const struct silence *silence)
{
    outdate_nodes(cluster, silence->nodes);
    silences_remove(&cluster->silences, silence);
    merge_some(cluster);
}

const struct silences *cluster_silences(const struct cluster *cluster)
{
    return &cluster->silences;
}

const char *cluster_name_for(const struct cluster *cluster, const char *agent_name)
{
    struct error err;
    arena_reset(cluster->scratch);
    const char *name =
        cluster->hooks.node_name(cluster->hooks.context, cluster->scratch, agent_name);
    return name == agent_name || node_name_check(name, &err) ? name : agent_name;
}

void cluster_set_presence(struct cluster *cluster, struct node *node, enum node_presence presence)
{
    cluster->n_silent[node->presence] -= node->presence != NODE_PRESENT;
    cluster->n_silent[presence] += presence != NODE_PRESENT;
    node->presence = presence;
}

size_t cluster_count_silent(const struct cluster *cluster)
{
    return cluster->n_silent[NODE_GONE] + cluster->n_silent[NODE_KEPT];
}

size_t cluster_count_excess(const struct cluster *cluster)
{
    size_t counted = HASH_COUNT(cluster->by_name) - cluster->n_silent[NODE_KEPT];
    size_t most = cluster->policy->max_nodes, gone = cluster->n_silent[NODE_GONE];
    size_t excess = most && counted > most ? counted - most : 0;
    return excess < gone ? excess : gone;
}

/* Nodes that go and come back before they are forgotten cannot take it past twice the limit. */
static bool is_full(const struct cluster *cluster)
{
    size_t counted = HASH_COUNT(cluster->by_name) - cluster->n_silent[NODE_KEPT];
    size_t most = cluster->policy->max_nodes;
    return most && (counted - cluster->n_silent[NODE_GONE] >= most || counted >= 2 * most);
}

bool cluster_take_inventory(struct cluster *cluster, const struct report *report, const char *peer,
                            mono_ns now, struct error *err)
{
    const char *name = cluster_name_for(cluster, report->node);
    struct node *node = find_any(cluster, name);
    if (!node && is_full(cluster))
        return FAIL(err, ERR_INVALID, "%s would be one more than max_nodes, %" PRIu64, name,
                    cluster->policy->max_nodes);
    if (!node) {
        node = node_new(name, cluster->hooks.holder_sink);
        HASH_ADD_KEYPTR(hh, cluster->by_name, node->name, strlen(node->name), node);
    }
    agent_sessions_take_inventory(&node->sessions, report, peer, now);
    return true;
}

static void list_node(struct cluster *cluster, struct node *node)
{
    struct node_list *list = &cluster->listed;
    if (list->count == cluster->capacity) {
        cluster->capacity += cluster->capacity / 2 + 16;
        list->items = xrealloc(list->items, cluster->capacity * sizeof(*list->items));
        list->summaries = xrealloc(list->summaries, cluster->capacity * sizeof(*list->summaries));
    }
    node->position = list->count++;
    list->items[node->position] = node;
    list->summaries[node->position] = (struct node_summary){0};
}

static void end_silence(struct cluster *cluster, struct node *node)
{
    cluster_set_presence(cluster, node, NODE_PRESENT);
    node->stored = node->stored && !node->silence_stored;
    node->silence_stored = false;
    node->silent_since = 0;
}

static void apply_load(struct cluster *cluster, struct node *node, const struct report *report)
{
    if (!node->inventory)
        list_node(cluster, node);
    if (node->presence != NODE_PRESENT || node->silent_since)
        end_silence(cluster, node);
    bool continuous = node_begin_load(node, report, cluster->policy);
    bool joined = node->merge_due = node->merge_due || node->policy_outdated;
    if (joined)
        join(cluster, node);
    cluster->hooks.take_load(node, report->load);
    node_finish_load(node, report->load, continuous, cluster->policy);
    cluster->hooks.find_unclaimed(node, report->load);
    finish_change(cluster, node, joined);
}

bool cluster_take_load(struct cluster *cluster, const struct report *report, mono_ns now,
                       mono_ns queued_for, struct node **applied, struct error *err)
{
    struct node *node = find_any(cluster, cluster_name_for(cluster, report->node));
    enum load_verdict verdict =
        node ? agent_sessions_take_load(&node->sessions, report->load,
                                        cluster->policy->stale_intervals, now, queued_for)
             : LOAD_UNMATCHED;
    if (verdict == LOAD_MALFORMED)
        return FAIL(err, ERR_INVALID, "the load of %s does not line up with its inventory",
                    report->node);
    if (verdict == LOAD_TOO_SOON)
        return FAIL(err, ERR_INVALID, "%s sends over %d loads a second", report->node,
                    MAX_LOADS_PER_SECOND);
    if (verdict == LOAD_UNMATCHED)
        snprintf(cluster->unmatched, sizeof(cluster->unmatched), "%s", report->node);
    if (verdict == LOAD_APPLIED)
        apply_load(cluster, node, report);
    else if (node && node->inventory)
        finish_change(cluster, node, false); /* The load may have shown a name clash. */
    *applied = verdict == LOAD_APPLIED ? node : NULL;
    return true;
}

char *cluster_take_unmatched(struct cluster *cluster, struct arena *arena)
{
    char *name = cluster->unmatched[0] ? arena_strdup(arena, cluster->unmatched) : NULL;
    cluster->unmatched[0] = '\0';
    return name;
}

static int compare_nodes(const void *a, const void *b)
{
    return text_compare((*(struct node *const *)a)->name, (*(struct node *const *)b)->name);
}

static void put(struct cluster *cluster, size_t position, struct node *node,
                const struct node_summary *summary)
{
    cluster->listed.items[node->position = position] = node;
    cluster->listed.summaries[position] = *summary;
    if (summary->outdated && position < cluster->first_outdated)
        cluster->first_outdated = position;
}

/* Merges the newcomers in from the back, so that a query during a storm of joins stays cheap. */
static void sort_in(struct cluster *cluster)
{
    AUTO(arena) arena = arena_new();
    struct node_list all = cluster->listed;
    size_t old = cluster->n_sorted, left = all.count - old;
    struct node **newcomers = arena_copy(arena, all.items + old, left * sizeof(*newcomers));
    const struct node_summary *summaries =
        arena_copy(arena, all.summaries + old, left * sizeof(*summaries));
    sort(newcomers, left, sizeof(*newcomers), compare_nodes);
    for (; left; left--) {
        struct node *node = newcomers[left - 1];
        for (size_t place =
                 node_list_after((struct node_list){all.items, old, all.summaries}, node->name);
             old > place; old--)
            put(cluster, old + left - 1, all.items[old - 1], &all.summaries[old - 1]);
        put(cluster, old + left - 1, node, &summaries[node->position - cluster->n_sorted]);
    }
    cluster->n_sorted = all.count;
}

struct node_list cluster_nodes_unsorted(const struct cluster *cluster)
{
    return cluster->listed;
}

struct node_list cluster_nodes(struct cluster *cluster)
{
    if (cluster->n_sorted < cluster->listed.count)
        sort_in(cluster);
    return cluster->listed;
}

size_t node_list_after(struct node_list nodes, const char *name)
{
    size_t low = 0, high = name ? nodes.count : 0;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (text_compare(node_list_name(nodes, middle), name) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct node *cluster_find(const struct cluster *cluster, const char *name)
{
    struct node *node = find_any(cluster, name);
    node = node ? node : find_any(cluster, cluster_name_for(cluster, name));
    return node && node->inventory ? node : NULL;
}

void cluster_drop(struct cluster *cluster, struct node_list nodes)
{
    size_t first = cluster->listed.count;
    for (size_t i = 0; i < nodes.count; i++) {
        nodes.items[i]->dropped = true;
        cluster_set_presence(cluster, nodes.items[i], NODE_PRESENT);
        first = nodes.items[i]->position < first ? nodes.items[i]->position : first;
    }
    struct node_list urgent = cluster_take_urgent(cluster);
    for (size_t i = 0; i < urgent.count; i++)
        if (!urgent.items[i]->dropped)
            cluster->urgent.items[cluster->urgent.count++] = urgent.items[i];

    size_t kept = first, n_sorted = cluster->n_sorted;
    for (size_t i = first; i < cluster->listed.count; i++) {
        struct node *node = cluster->listed.items[i];
        if (!node->dropped || !cluster->by_name) {
            put(cluster, kept++, node, &cluster->listed.summaries[i]);
            continue;
        }
        cluster->n_sorted -= i < n_sorted;
        node_summary_clear(&cluster->listed.summaries[i]);
        HASH_DEL(cluster->by_name, node);
        node_free(node);
    }
    cluster->listed.count = kept;
}

void cluster_tick(struct cluster *cluster, mono_ns now)
{
    merge_some(cluster);
    if (now - cluster->purged_at < FIRST_LOAD_TIMEOUT ||
        HASH_COUNT(cluster->by_name) == cluster->listed.count)
        return;
    cluster->purged_at = now;
    for (struct node *node = cluster->by_name, *next; node && cluster->by_name; node = next) {
        next = node->hh.next;
        if (!node->inventory && now - node->sessions.items[0]->heard_at > FIRST_LOAD_TIMEOUT) {
            HASH_DEL(cluster->by_name, node);
            node_free(node);
        }
    }
}

const struct policy *cluster_policy(const struct cluster *cluster)
{
    return cluster->policy;
}
