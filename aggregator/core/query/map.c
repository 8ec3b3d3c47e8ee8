/* The query `map`, which gives the least that is needed to draw every GPU. */
#include "base/text.h"
#include "core/cluster/hash.h"
#include "core/cluster/unclaimed.h"
#include "core/placement/availability.h"
#include "core/query/handlers.h"
#include "core/query/map_search.h"
#include "core/usage/holder_message.h"
#include "wire/usage.h"

#include <inttypes.h>

#define PAGE_GPUS 2000
#define MAX_LABEL_NAMES 8
#define UNKNOWN_LOAD (-1)

/* The page token carries the sums along, so that no page has to read the whole cluster. */
struct position {
    uint64_t busy_permille, measured;
    const char *after; /* The last node of the previous page, or NULL. */
};

static bool read_position(const struct query *query, const char *token, struct position *out)
{
    *out = (struct position){0};
    if (!token)
        return true;
    struct strings parts = strings_split(query->arena, token, " ");
    out->after = parts.count == 3 ? parts.items[2] : NULL;
    return (out->after ||
            FAIL(query->err, ERR_INVALID, "the page token is not one of this query's")) &&
           query_page_number(query, parts.items[0], &out->busy_permille) &&
           query_page_number(query, parts.items[1], &out->measured);
}

static bool is_failure(Pb__Reason reason)
{
    return reason == PB__REASON__REASON_HUNG || reason == PB__REASON__REASON_LOST ||
           reason == PB__REASON__REASON_FAULTY || reason == PB__REASON__REASON_UNREADABLE ||
           reason == PB__REASON__REASON_UNUSABLE || reason == PB__REASON__REASON_NAME_CLASH;
}

/* Whether the whole GPU is idle, and `idle --partly` counts it. */
static bool is_idle(const struct query *query, const struct gpu *gpu)
{
    const uint64_t least_ms = USAGE_DEFAULT_IDLE_TIME / MILLISECOND;
    if (!gpu->has_idle_ms || gpu->idle_ms < least_ms)
        return false;
    for (size_t i = 0; i < gpu->n_holders; i++)
        if (!gpu->holders[i].suspended &&
            holder_idle_ms(gpu->holders[i].started_at, gpu->idle_ms, query->now) >= least_ms)
            return true;
    for (size_t i = 0; i < gpu->n_unclaimed; i++)
        if (holder_idle_ms(gpu->unclaimed[i].started_at, gpu->idle_ms, query->now) >= least_ms)
            return true;
    return false;
}

static Pb__MapState state_of(const struct query *query, const struct gpu *gpu,
                             const struct node_status *status)
{
    struct availability availability = availability_of(gpu, status);
    if (availability.state == PB__STATE__STATE_FREE)
        return PB__MAP_STATE__MAP_STATE_FREE;
    if (availability.state == PB__STATE__STATE_OCCUPIED)
        return is_idle(query, gpu) ? PB__MAP_STATE__MAP_STATE_IDLE
                                   : PB__MAP_STATE__MAP_STATE_OCCUPIED;
    /* A job goes on working on a draining node, so its GPUs are drawn as held. */
    bool draining = availability.held && availability.reason == PB__REASON__REASON_DRAINED;
    if (availability.state == PB__STATE__STATE_UNAVAILABLE && !draining)
        return is_failure(availability.reason) ? PB__MAP_STATE__MAP_STATE_FAILED
                                               : PB__MAP_STATE__MAP_STATE_UNAVAILABLE;
    if (is_idle(query, gpu))
        return PB__MAP_STATE__MAP_STATE_IDLE;
    bool shared = draining ? !gpu->facts.held_whole : availability.state == PB__STATE__STATE_SHARED;
    return shared ? PB__MAP_STATE__MAP_STATE_SHARED : PB__MAP_STATE__MAP_STATE_ALLOCATED;
}

enum grouping {
    BY_PARTITION,
    BY_TYPE,
    BY_NOTHING,
    BY_ONE_LABEL,
};

/* One page of the answer, as it is being made. */
struct page {
    const struct query *query;
    const Pb__MapRequest *request;
    enum grouping by;
    const char *label; /* For BY_ONE_LABEL. */
    struct map_search search;
    struct hash_map groups; /* The reply's, by their names and whether they are simulated. */
    Pb__MapReply *reply;
};

static bool read_grouping(const struct query *query, const char *word, struct page *page)
{
    static const char *names[] = {[BY_PARTITION] = "partition", [BY_TYPE] = "type"};
    if ((page->label = text_after(word, BY_LABEL))) {
        page->by = BY_ONE_LABEL;
        return label_check_name(page->label, query->err) ||
               FAIL_WITHIN(query->err, "cannot group by that label");
    }
    for (page->by = 0; page->by < BY_NOTHING; page->by++)
        if (text_equal(word, names[page->by]))
            return true;
    return !word || FAIL(query->err, ERR_INVALID, "cannot group by '%.100s'; %s", word,
                         text_suggest(query->arena, word, (struct strings){names, BY_NOTHING}));
}

/* The groups that have any of the node's GPUs. NULL stands for the GPUs that are in none. */
static struct strings groups_of(const struct page *page, const struct node *node)
{
    static const char *none[] = {NULL};
    if (page->by == BY_PARTITION && node->allocation.partitions.count)
        return node->allocation.partitions;
    if (page->by == BY_ONE_LABEL) {
        struct strings value = {0};
        strings_add(page->query->arena, &value, labels_find(node->labels.list, page->label));
        return value;
    }
    if (page->by != BY_TYPE)
        return (struct strings){none, 1};
    struct strings types = {0};
    for (size_t i = 0; i < node->n_gpus; i++) {
        size_t first = 0;
        while (!text_equal(node->gpus[first].type, node->gpus[i].type))
            first++;
        if (first == i)
            strings_add(page->query->arena, &types, node->gpus[i].type);
    }
    return types;
}

static void count_in_group(struct page *page, const Pb__MapNode *node)
{
    struct arena *arena = page->query->arena;
    uint64_t key = hash_text(node->simulated, node->group);
    Pb__MapGroup *group = hash_map_get(&page->groups, key);
    if (!group) {
        group = PB_NEW(arena, map_group);
        group->name = node->group;
        PB_COPY(group, node, simulated);
        hash_map_put(arena, &page->groups, key, group);
        PB_ADD(arena, page->reply, groups, group);
    }
    for (size_t i = 0; i < node->n_states; i++) {
        if (node->n_matches && !node->matches[i])
            continue;
        PB_SET(group, gpus, group->gpus + 1);
        PB_SET(group, free, group->free + (node->states[i] == PB__MAP_STATE__MAP_STATE_FREE));
    }
}

/* The first user who holds or uses the GPU, and "+" if there are others. */
static char *user_of(const struct query *query, const struct gpu *gpu, bool stale)
{
    const char *first = NULL;
    size_t count = gpu->n_holders + unclaimed_count(gpu, stale);
    for (size_t i = 0; i < count && !gpu->facts.allocation_unknown; i++) {
        const char *user =
            i < gpu->n_holders ? gpu->holders[i].user : gpu->unclaimed[i - gpu->n_holders].user;
        if (!user || !query_shows_user(query, user))
            continue;
        if (first && !text_equal(first, user))
            return arena_concat(query->arena, first, " +", "");
        first = user;
    }
    return (char *)text_or(first, "");
}

static bool is_measured(const struct gpu *gpu, const struct node_status *status)
{
    return !status->stale && gpu->facts.use.has_busy_percent;
}

static void add_node_to_group(struct page *page, struct node_status status, const char *group)
{
    const struct query *query = page->query;
    const struct node *node = status.node;
    /* A GPU can be free in one of its partitions and not in another. */
    if (page->by == BY_PARTITION && group)
        filter_adjust_status(&(struct filter){.partitions = {&group, 1}}, &status);

    Pb__MapNode *out = PB_NEW(query->arena, map_node);
    out->node = node->name;
    out->group = (char *)group;
    out->type = (char *)(page->by == BY_TYPE ? group : node->gpus[0].type);
    out->has_simulated = out->simulated = node->facts.simulated;
    bool wanted = !page->search.n_words;
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        if (page->by == BY_TYPE && !text_equal(gpu->type, group))
            continue;
        Pb__MapState state = state_of(query, gpu, &status);
        PB_ADD(query->arena, out, states, state);
        PB_ADD(query->arena, out, busy_percents,
               is_measured(gpu, &status) ? (int32_t)(gpu->busy_percent + 0.5) : UNKNOWN_LOAD);
        if (page->request->users)
            PB_ADD(query->arena, out, users, user_of(query, gpu, status.stale));
        if (page->search.n_words) {
            bool matches = map_search_matches(&page->search, &status, gpu, state);
            PB_ADD(query->arena, out, matches, matches);
            wanted = wanted || matches;
        }
    }
    if (wanted) {
        PB_ADD(query->arena, page->reply, nodes, out);
        count_in_group(page, out);
    }
}

/* A label that is only present or absent makes a poor grouping, and nodes can have dozens. */
static void note_label_names(struct page *page, struct labels labels)
{
    Pb__MapReply *reply = page->reply;
    for (size_t i = 0; i < labels.count && reply->n_label_names < MAX_LABEL_NAMES; i++)
        if (!text_equal(labels.items[i]->value, LABEL_TRUE) &&
            !strings_contain(PB_STRINGS(reply, label_names), labels.items[i]->name))
            PB_ADD(page->query->arena, reply, label_names, labels.items[i]->name);
}

/* Returns how much of the page the node has taken, in GPUs. */
static size_t add_node(struct page *page, const struct node *node, struct position *sums)
{
    struct node_status status = query_node_status(page->query, node);
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        bool measured = is_measured(gpu, &status);
        sums->measured += measured;
        sums->busy_permille += measured ? (uint64_t)(10 * gpu->busy_percent + 0.5) : 0;
    }
    note_label_names(page, node->labels.list);
    struct strings groups = groups_of(page, node);
    for (size_t i = 0; i < groups.count; i++)
        add_node_to_group(page, status, groups.items[i]);
    return node->n_gpus * (page->by == BY_TYPE ? 1 : groups.count);
}

Pb__MapReply *answer_map(const struct query *query, const Pb__MapRequest *request)
{
    Pb__Filter *given = PB_NEW(query->arena, filter);
    given->nodes = request->nodes;
    given->labels = request->labels;
    Pb__MapReply *reply = PB_NEW(query->arena, map_reply);
    struct page page = {query, request, .reply = reply};
    struct filter filter;
    struct position position;
    if (!query_filter(query, given, &filter) ||
        !read_position(query, request->page_token, &position) ||
        !read_grouping(query, request->by, &page) ||
        !map_search_compile(query, request->search, &page.search))
        return NULL;

    struct node_list nodes = cluster_nodes(query->cluster);
    size_t n = node_list_after(nodes, position.after);
    for (size_t gpus = 0; n < nodes.count && gpus < PAGE_GPUS; n++) {
        node_list_prefetch(nodes, n);
        if (filter_takes_listed(&filter, nodes, n) && nodes.items[n]->n_gpus)
            gpus += add_node(&page, nodes.items[n], &position);
    }
    reply->users = (char **)page.search.users.items;
    reply->n_users = page.search.users.count;
    reply->jobs = (char **)page.search.jobs.items;
    reply->n_jobs = page.search.jobs.count;
    if (n < nodes.count)
        reply->next_page_token =
            arena_printf(query->arena, "%" PRIu64 " %" PRIu64 " %s", position.busy_permille,
                         position.measured, nodes.items[n - 1]->name);
    else if (position.measured)
        PB_SET(reply, busy_percent,
               (double)position.busy_permille / 10 / (double)position.measured);
    return reply;
}
