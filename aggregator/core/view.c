#include "core/view.h"

#include "base/text.h"
#include "core/join.h"
#include "core/promises.h"

#include <inttypes.h>
#include <stdio.h>

#define MERGES_PER_CALL 100
#define UNSHOWN_LIFE MINUTE

struct view {
    const struct policy *policy;
    const struct ledger *ledger;
    struct allocation *allocation; /* NULL where no scheduler runs. */
    struct arena *scratch;

    struct node *by_name;    /* Also those that have sent only an inventory so far. */
    struct node_list listed; /* Those that have something to show. */
    bool sorted, merges_due;
    mono_ns purged_at;

    char unmatched[MAX_NODE_NAME_BYTES + 1];
};

struct view *view_new(const struct policy *policy, const struct ledger *ledger)
{
    struct view *view = xcalloc(1, sizeof(*view));
    view->policy = policy;
    view->ledger = ledger;
    view->scratch = arena_new();
    return view;
}

void view_free(struct view *view)
{
    if (!view)
        return;
    struct node *node = view->by_name;
    HASH_CLEAR(hh, view->by_name);
    while (node) {
        struct node *next = node->hh.next;
        node_free(node);
        node = next;
    }
    free(view->listed.items);
    allocation_free(view->allocation);
    arena_free(view->scratch);
    free(view);
}

void view_rejoin(struct view *view, struct node *node)
{
    const struct account *account = ledger_account(view->ledger, node->name);
    node->version++;
    node_mark_disabled(node, account);
    if (view->allocation)
        node_join(node, view->allocation);
    else
        node_mark_claims(node, account, view->policy);
}

static void merge_if_due(struct view *view, struct node *node)
{
    if (!node->merge_due)
        return;
    node_merge(node, view->policy);
    view_rejoin(view, node);
}

void view_set_policy(struct view *view, const struct policy *policy)
{
    view->policy = policy;
    for (size_t i = 0; i < view->listed.count; i++)
        view->listed.items[i]->merge_due = true;
    view->merges_due = true;
    view_catch_up(view);
}

void view_set_allocation(struct view *view, struct allocation *allocation)
{
    struct allocation *old = view->allocation;
    view->allocation = allocation;
    for (size_t i = 0; i < view->listed.count; i++)
        view_rejoin(view, view->listed.items[i]);
    allocation_free(old);
}

const struct allocation *view_allocation(const struct view *view)
{
    return view->allocation;
}

void view_catch_up(struct view *view)
{
    size_t merged = 0;
    for (size_t i = 0; view->merges_due && i < view->listed.count && merged < MERGES_PER_CALL;
         i++) {
        merged += view->listed.items[i]->merge_due;
        merge_if_due(view, view->listed.items[i]);
    }
    view->merges_due = merged == MERGES_PER_CALL;
}

const char *view_name_for(const struct view *view, const char *agent_name)
{
    struct error err;
    arena_reset(view->scratch);
    const char *name = slurm_conf_node_name(view->scratch, view->policy->gres.slurm, agent_name);
    return name == agent_name || node_name_check(name, &err) ? name : agent_name;
}

static struct node *find_any(const struct view *view, const char *name)
{
    struct node *node;
    HASH_FIND_STR(view->by_name, name, node);
    return node;
}

bool view_take_inventory(struct view *view, const struct report *report, const char *peer,
                         mono_ns now, struct error *err)
{
    const char *name = view_name_for(view, report->node);
    struct node *node = find_any(view, name);
    uint64_t most = view->policy->max_nodes;
    if (!node && most && HASH_COUNT(view->by_name) >= most)
        return FAIL(err, ERR_INVALID, "%s would be one more than max_nodes, %" PRIu64, name, most);
    if (!node) {
        node = node_new(name);
        HASH_ADD_KEYPTR(hh, view->by_name, node->name, strlen(node->name), node);
    }
    speakers_take_inventory(&node->speakers, report, peer, now);
    return true;
}

static void list_node(struct view *view, struct node *node)
{
    struct node_list *list = &view->listed;
    list->items = xrealloc(list->items, (list->count + 1) * sizeof(*list->items));
    list->items[list->count++] = node;
    view->sorted = false;
}

bool view_take_load(struct view *view, const struct report *report, mono_ns now,
                    struct node **shown, struct error *err)
{
    struct node *node = find_any(view, view_name_for(view, report->node));
    enum load_verdict verdict =
        node ? speakers_take_load(&node->speakers, report->load, view->policy->stale_intervals, now)
             : LOAD_UNMATCHED;
    if (verdict == LOAD_MALFORMED)
        return FAIL(err, ERR_INVALID, "the load of %s does not line up with its inventory",
                    report->node);
    if (verdict == LOAD_TOO_SOON)
        return FAIL(err, ERR_INVALID, "%s sends over %d loads a second", report->node,
                    MAX_LOADS_PER_SECOND);
    if (verdict == LOAD_UNMATCHED)
        snprintf(view->unmatched, sizeof(view->unmatched), "%s", report->node);
    if (verdict == LOAD_SHOWN) {
        if (!node->inventory)
            list_node(view, node);
        node_show_load(node, report);
        merge_if_due(view, node);
    }
    *shown = verdict == LOAD_SHOWN ? node : NULL;
    return true;
}

char *view_take_unmatched(struct view *view, struct arena *arena)
{
    char *name = view->unmatched[0] ? arena_strdup(arena, view->unmatched) : NULL;
    view->unmatched[0] = '\0';
    return name;
}

static int compare_nodes(const void *a, const void *b)
{
    return text_compare((*(struct node *const *)a)->name, (*(struct node *const *)b)->name);
}

struct node_list view_nodes_unsorted(const struct view *view)
{
    return view->listed;
}

struct node_list view_nodes(struct view *view)
{
    if (!view->sorted)
        sort(view->listed.items, view->listed.count, sizeof(*view->listed.items), compare_nodes);
    view->sorted = true;
    return view->listed;
}

size_t node_list_after(struct node_list nodes, const char *name)
{
    size_t low = 0, high = name ? nodes.count : 0;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (text_compare(nodes.items[middle]->name, name) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct node *view_find(const struct view *view, const char *name)
{
    struct node *node = find_any(view, name);
    node = node ? node : find_any(view, view_name_for(view, name));
    return node && node->inventory ? node : NULL;
}

void view_drop(struct view *view, struct node_list nodes)
{
    for (size_t i = 0; i < nodes.count; i++)
        nodes.items[i]->inventory = NULL;
    size_t kept = 0;
    for (size_t i = 0; i < view->listed.count; i++) {
        struct node *node = view->listed.items[i];
        if (node->inventory || !view->by_name) {
            view->listed.items[kept++] = node;
            continue;
        }
        HASH_DEL(view->by_name, node);
        node_free(node);
    }
    view->listed.count = kept;
}

void view_drop_unshown(struct view *view, mono_ns now)
{
    if (now - view->purged_at < UNSHOWN_LIFE || HASH_COUNT(view->by_name) == view->listed.count)
        return;
    view->purged_at = now;
    for (struct node *node = view->by_name, *next; node && view->by_name; node = next) {
        next = node->hh.next;
        if (!node->inventory && now - node->speakers.items[0]->heard_at > UNSHOWN_LIFE) {
            HASH_DEL(view->by_name, node);
            node_free(node);
        }
    }
}

const struct policy *view_policy(const struct view *view)
{
    return view->policy;
}

const struct ledger *view_ledger(const struct view *view)
{
    return view->ledger;
}
