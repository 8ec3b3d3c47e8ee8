#include "core/usage/usage.h"

#include "base/text.h"
#include "core/alloc/alloc.h"
#include "core/cluster/hash.h"
#include "core/usage/holder_message.h"
#include "core/usage/idle_unclaimed.h"
#include "core/usage/low_load.h"
#include "gres/hostlist.h"
#include "wire/device.h"
#include "wire/load.h"

/* Use of a GPU that others hold all of has no part. It has a mean, but adds nothing to theirs. */
#define TINY_PART 1e-9

/* A load as a percentage of what is held, which is how the history counts it too. */
struct mean {
    double sum;   /* In percent of a whole GPU. */
    double count; /* In GPUs. */
};

struct group {
    Pb__Usage usage;
    struct mean busy, recent_busy, low_busy;
    struct strings nodes, gpu_ids;
    struct kind *kinds;
    size_t n_kinds;
    const struct node_summary *last_node;
    const struct gpu *last_idle_gpu;
    const struct holder *lowest; /* The one with the lowest id, or for a user the first. */
    uint64_t last_job;
};

/* A kind of GPU that a group has. Several may be of one type. */
struct kind {
    uint64_t names_hash;
    const struct gpu *example;
};

struct scan {
    struct arena *arena;
    const struct usage_request *request;
    mono_ns now;
    struct usage_result result;
    struct hash_map by_key, earlier; /* The groups on this page, and the set of those before it. */
    struct hash_map counted_jobs;    /* A set, of each job together with its group. */
    struct group **groups;
    size_t n_groups;
    const char *page_end; /* The name of the last node that is on the page. */

    /* These are about the node that is being read. */
    const struct node_summary *node;
    const char *name;
    uint64_t age_ms;
    bool stale;
    enum {
        BEFORE_PAGE,
        ON_PAGE,
        AFTER_PAGE
    } place;
};

/* NULL if the group is on another page. */
static struct group *find_group(struct scan *scan, uint64_t key)
{
    if (scan->place == BEFORE_PAGE) {
        hash_map_put(scan->arena, &scan->earlier, key, NULL);
        return NULL;
    }
    struct group *group = hash_map_get(&scan->by_key, key);
    if (group || scan->result.next_page_token || hash_map_has(&scan->earlier, key))
        return group;
    if (scan->place == AFTER_PAGE) {
        scan->result.next_page_token = (char *)scan->page_end;
        return NULL;
    }
    group = ARENA_NEW(scan->arena, struct group);
    pb__usage__init(&group->usage);
    hash_map_put(scan->arena, &scan->by_key, key, group);
    ARENA_APPEND(scan->arena, scan->groups, scan->n_groups, group);
    return group;
}

static uint64_t group_key(const struct scan *scan, const struct holder_summary *holder)
{
    enum usage_grouping grouping = scan->request->grouping;
    return grouping == USAGE_BY_JOB    ? holder->keys.job
           : grouping == USAGE_BY_USER ? holder->keys.user
                                       : 0;
}

static uint64_t job_in_group(const struct scan *scan, const struct holder_summary *holder)
{
    return holder->keys.job + 3 * group_key(scan, holder);
}

static void count_job(struct scan *scan, struct group *group, const struct holder_summary *holder)
{
    enum usage_grouping grouping = scan->request->grouping;
    if (group->usage.jobs && group->last_job == holder->keys.job)
        return;
    group->last_job = holder->keys.job;
    if (grouping != USAGE_BY_JOB &&
        !hash_map_put(scan->arena, &scan->counted_jobs, job_in_group(scan, holder), NULL))
        return;
    PB_SET(&group->usage, jobs, group->usage.jobs + 1);
    if (!group->lowest ||
        (grouping == USAGE_TOTAL &&
         text_compare(node_summary_holder(scan->node, holder)->job, group->lowest->job) < 0))
        group->lowest = node_summary_holder(scan->node, holder);
}

static void add_place(struct scan *scan, struct group *group, const struct holder_summary *holder)
{
    const struct gpu *gpu = &scan->node->gpus[holder->gpu];
    if (group->last_node != scan->node)
        strings_add(scan->arena, &group->nodes, scan->name);
    group->last_node = scan->node;
    size_t unseen = group->n_kinds;
    while (unseen && group->kinds[unseen - 1].names_hash != holder->names_hash)
        unseen--;
    if (!unseen)
        ARENA_APPEND(scan->arena, group->kinds, group->n_kinds,
                     (struct kind){holder->names_hash, gpu});
    if (scan->request->list_gpus)
        strings_add(scan->arena, &group->gpu_ids, gpu_id(scan->arena, scan->name, gpu->device));
    if (scan->node->simulated)
        PB_SET(&group->usage, simulated, true);
}

static void add_to_mean(struct mean *mean, bool known, double percent_of_gpu, double part)
{
    if (!known)
        return;
    mean->sum += part > 0 ? percent_of_gpu : percent_of_gpu * TINY_PART;
    mean->count += part > 0 ? part : TINY_PART;
}

static void add_load(struct group *group, const struct holder_summary *holder)
{
    Pb__Usage *usage = &group->usage;
    add_to_mean(&group->busy, holder->has_busy_percent, holder->busy_percent, holder->part);
    add_to_mean(&group->recent_busy, holder->has_recent_busy_percent, holder->recent_busy_percent,
                holder->part);
    /* Both terms are below 2^63, and a reply with a larger number would be rejected. */
    uint64_t bytes = usage->memory_bytes + holder->memory_bytes;
    if (holder->has_memory_bytes)
        PB_SET(usage, memory_bytes, bytes < INT64_MAX ? bytes : INT64_MAX);
}

static void add_idleness(const struct scan *scan, struct group *group,
                         const struct holder_summary *holder, uint64_t idle_ms)
{
    const struct gpu *gpu = &scan->node->gpus[holder->gpu];
    Pb__Usage *usage = &group->usage;
    usage->has_gpus_idle = true;
    /* Two jobs of one user can share a GPU, which is still one GPU. */
    if (idle_ms && group->last_idle_gpu != gpu) {
        usage->gpus_idle++;
        group->last_idle_gpu = gpu;
    }
    if (!scan->request->only_idle)
        return;
    double part = holder->shares ? gpu_part_of(gpu, node_summary_holder(scan->node, holder)) : 1;
    PB_SET(usage, gpu_hours, usage->gpu_hours + part * (double)idle_ms / MS_PER_HOUR);
    if (!usage->has_idle_ms || idle_ms < usage->idle_ms)
        PB_SET(usage, idle_ms, idle_ms);
}

/* Each is an entry of its own, on the page that has its node. */
static void add_idle_unclaimed(struct scan *scan, const struct holder_summary *use,
                               uint64_t idle_ms)
{
    if (scan->place == BEFORE_PAGE || scan->result.next_page_token)
        return;
    Pb__Usage *usage =
        idle_unclaimed_describe(scan->arena, scan->request, scan->name, scan->node, use, idle_ms);
    if (usage && scan->place == AFTER_PAGE)
        scan->result.next_page_token = (char *)scan->page_end;
    else if (usage)
        PB_ADD(scan->arena, &scan->result, unclaimed, usage);
}

/* It counts the same figures that `gpus` shows for the holder, which on a stale node are none. */
static void add_holder(struct scan *scan, const struct holder_summary *holder)
{
    const struct usage_request *request = scan->request;
    struct usage_result *result = &scan->result;
    bool judged = !scan->stale && holder->has_idle_ms;
    uint64_t idle_ms = judged && holder->idle_ms
                           ? holder_idle_ms(holder->started_at, holder->idle_ms, scan->now)
                           : 0;
    double mean_percent = 0;
    bool low = request->past && !scan->stale &&
               low_load_judge(scan->arena, request, scan->name, scan->node, holder, &mean_percent);
    judged = judged || low;
    idle_ms = low && idle_ms < request->idle_for_ms ? request->idle_for_ms : idle_ms;
    uint64_t age_ms = scan->age_ms;
    if (holder->has_extra_age)
        age_ms += scan->node->gpus[holder->gpu].facts.use.extra_age_ms;
    result->holders++;
    result->not_judged += !judged && !holder->unclaimed;
    if (!scan->stale && age_ms >= result->age_ms)
        PB_SET(result, age_ms, age_ms);
    if (request->only_idle && (!idle_ms || idle_ms < request->idle_for_ms))
        return;
    if (request->only_idle && holder->unclaimed) {
        add_idle_unclaimed(scan, holder, idle_ms);
        return;
    }

    struct group *group = find_group(scan, group_key(scan, holder));
    if (!group)
        return;
    if (!holder->unclaimed)
        count_job(scan, group, holder);
    else if (!group->lowest)
        group->lowest = node_summary_holder(scan->node, holder);
    group->usage.gpus_unclaimed += holder->unclaimed;
    add_place(scan, group, holder);
    PB_SET(&group->usage, gpus, group->usage.gpus + (!holder->shares && !holder->unclaimed));
    PB_SET(&group->usage, shares, group->usage.shares + holder->shares);
    if (!scan->stale)
        add_load(group, holder);
    if (judged)
        add_idleness(scan, group, holder, idle_ms);
    add_to_mean(&group->low_busy, low, mean_percent * holder->part, holder->part);
}

/* Such a GPU could be anybody's, so a filter on users or jobs does not rule it out. `status` is
 * NULL unless the filter needs it. */
static void count_unexplained(struct scan *scan, const struct node_status *status)
{
    const struct filter *filter = scan->request->filter;
    const struct node_summary *node = scan->node;
    if (!status && !filter->types) {
        scan->result.gpus_hidden += node->gpus_hidden;
        scan->result.gpus_unknown += node->gpus_unknown;
        return;
    }
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        if (!filter_takes_type(filter, gpu, gpu->facts.names_hash))
            continue;
        if (!gpu->facts.allocation_unknown)
            scan->result.gpus_hidden += gpu->facts.holder_hidden;
        else if (!status || filter_judge(filter, gpu, status) == FILTER_MATCH)
            scan->result.gpus_unknown++;
    }
}

static void add_node(struct scan *scan, const struct node_status *status)
{
    const struct filter *filter = scan->request->filter;
    const struct node_summary *node = scan->node;
    if (node->gpus_unknown || node->gpus_hidden)
        count_unexplained(scan, status);
    size_t count =
        filter->unclaimed && !scan->stale ? node_summary_count_all(node) : node->n_holders;
    for (size_t i = 0; i < count; i++) {
        const struct holder_summary *holder = &node->holders[i];
        const struct gpu *gpu = &node->gpus[holder->gpu];
        /* Processes whose user is not known are nobody's to sum up. */
        if (holder->unclaimed && !scan->request->only_idle &&
            holder->keys.user == hash_text(0, NULL))
            continue;
        if (!holder->allocation_unknown &&
            (!filter_names_holders(filter) || filter_takes_keys(filter, &holder->keys)) &&
            (!filter->types || filter_takes_type(filter, gpu, holder->names_hash)) &&
            (!status || filter_judge(filter, gpu, status) == FILTER_MATCH))
            add_holder(scan, holder);
    }
}

static void describe_job(Pb__Usage *usage, const struct holder *holder, mono_ns now)
{
    usage->state = "running";
    usage->name = (char *)holder->name;
    usage->account = (char *)holder->account;
    usage->partition = (char *)holder->partition;
    if (holder->ends_by)
        PB_SET(usage, time_left_ms,
               holder->ends_by > now ? (uint64_t)((holder->ends_by - now) / MILLISECOND) : 0);
}

static char *list_types(struct arena *arena, const struct group *group)
{
    if (group->n_kinds == 1)
        return (char *)group->kinds->example->type;
    struct strings types = {0};
    for (size_t i = 0; i < group->n_kinds; i++) {
        const char *type = group->kinds[i].example->type;
        if (type && !strings_contain(types, type))
            strings_add(arena, &types, type);
    }
    return types.count ? strings_join(arena, types, ",") : NULL;
}

static void finish_group(struct scan *scan, struct group *group)
{
    const struct usage_request *request = scan->request;
    Pb__Usage *usage = &group->usage;
    if (!request->hide_names)
        usage->user = (char *)group->lowest->user;
    if (request->grouping != USAGE_BY_USER &&
        (!request->hide_names || group->lowest->source->is_claim))
        usage->job = (char *)group->lowest->job;
    if (request->grouping != USAGE_BY_USER && !request->hide_names)
        describe_job(usage, group->lowest, scan->now);
    usage->has_jobs = true;
    usage->has_gpus_unclaimed = request->grouping == USAGE_BY_USER;
    scan->result.lowest = group->lowest;
    usage->nodes = hostlist_fold_sorted(scan->arena, group->nodes);
    usage->type = list_types(scan->arena, group);
    if (group->gpu_ids.count)
        usage->gpu_ids = strings_join(scan->arena, group->gpu_ids, ",");
    if (group->busy.count > 0)
        PB_SET(usage, busy_percent, load_round_percent(group->busy.sum / group->busy.count));
    if (group->recent_busy.count > 0)
        PB_SET(usage, recent_busy_percent,
               load_round_percent(group->recent_busy.sum / group->recent_busy.count));
    if (group->low_busy.count > 0)
        PB_SET(usage, mean_busy_percent,
               load_round_percent(group->low_busy.sum / group->low_busy.count));
    PB_ADD(scan->arena, &scan->result, groups, usage);
}

static void add_held(struct scan *scan, uint64_t job, uint32_t gpus, uint64_t shares)
{
    struct group *group = hash_map_get(&scan->by_key, job);
    if (!group)
        return;
    PB_SET(&group->usage, gpus_held, group->usage.gpus_held + gpus);
    PB_SET(&group->usage, shares_held, group->usage.shares_held + shares);
}

/* Cancelling 7+0, the first part of a heterogeneous job, ends 7+1 too, so it answers for both. */
static void count_held(void *context, const char *job, uint32_t gpus, uint64_t shares)
{
    struct scan *scan = context;
    add_held(scan, hash_text(0, job), gpus, shares);
    const char *plus = strchr(job, '+');
    if (plus && strcmp(plus, "+0") != 0)
        add_held(scan, hash_text(0, arena_printf(scan->arena, "%.*s+0", (int)(plus - job), job)),
                 gpus, shares);
}

static bool may_count(void *context, const char *job)
{
    const struct scan *scan = context;
    return hash_map_has(&scan->by_key, hash_text(0, job)) || strchr(job, '+');
}

/* People cancel what `idle` lists, so all of a job's GPUs count, even those that the filter leaves
 * out or that no agent reports. */
static void count_whole_jobs(struct scan *scan, const struct alloc *alloc, struct node_list nodes)
{
    for (size_t n = 0; n < nodes.count; n++) {
        const struct node_summary *node = &nodes.summaries[n];
        node_list_prefetch_holders(nodes, n);
        for (size_t i = 0; i < node->n_holders; i++) {
            const struct holder_summary *holder = &node->holders[i];
            if (holder->is_part)
                count_held(scan, node_summary_holder(node, holder)->job, !holder->shares,
                           holder->shares);
            else
                add_held(scan, holder->keys.job, !holder->shares, holder->shares);
        }
    }
    alloc_list_unseen_holdings(alloc, (struct holding_sink){scan, may_count, count_held});
}

/* A set that grows step by step costs more than the rest of the scan. */
static void reserve_sets(struct scan *scan, struct node_list nodes, size_t first)
{
    const struct usage_request *request = scan->request;
    if (request->only_idle || filter_names_holders(request->filter) || request->filter->nodes ||
        request->filter->labels)
        return;
    bool by_job = request->grouping == USAGE_BY_JOB;
    size_t holders = 0;
    for (size_t n = 0; n < (by_job ? first : nodes.count); n++)
        holders += nodes.summaries[n].n_holders;
    hash_map_reserve(scan->arena, by_job ? &scan->earlier : &scan->counted_jobs, holders / 2);
}

static void prefetch_sets(const struct scan *scan, const struct node_summary *node)
{
    for (size_t i = 0; i < node->n_holders; i++) {
        hash_map_prefetch(&scan->earlier, node->holders[i].keys.job);
        hash_map_prefetch(&scan->counted_jobs, job_in_group(scan, &node->holders[i]));
    }
}

/* A group's holder and its texts are each an allocation of their own. */
static void prefetch_names(const struct scan *scan, size_t position)
{
    if (position + 8 >= scan->n_groups)
        return;
    const struct group *far = scan->groups[position + 8], *near = scan->groups[position + 4];
    prefetch(&far->kinds->example->type);
    prefetch(&far->lowest->job);
    prefetch(&far->lowest->ends_by);
    const char *texts[] = {near->lowest->job,       near->lowest->user,
                           near->lowest->name,      near->lowest->account,
                           near->lowest->partition, near->kinds->example->type};
    for (size_t i = 0; i < ARRAY_LEN(texts); i++)
        prefetch(texts[i]);
}

static void scan_nodes(struct scan *scan, const struct policy *policy, struct node_list nodes)
{
    const struct usage_request *request = scan->request;
    bool needs_status = filter_judges_state(request->filter);
    size_t first = node_list_after(nodes, request->page_token);
    reserve_sets(scan, nodes, first);
    for (size_t n = 0; n < nodes.count; n++) {
        node_list_prefetch_holders(nodes, n);
        if (n + 1 < nodes.count &&
            (scan->counted_jobs.capacity || (n < first && scan->earlier.capacity)))
            prefetch_sets(scan, &nodes.summaries[n + 1]);
        if (needs_status)
            node_list_prefetch(nodes, n);
        if (!filter_takes_listed(request->filter, nodes, n))
            continue;
        scan->node = &nodes.summaries[n];
        scan->name = node_list_name(nodes, n);
        scan->age_ms = node_summary_age_ms(scan->node, scan->now);
        scan->stale = node_summary_is_stale(scan->node, policy, scan->now);
        scan->place = n < first                                                        ? BEFORE_PAGE
                      : scan->n_groups + scan->result.n_unclaimed < request->page_size ? ON_PAGE
                                                                                       : AFTER_PAGE;
        if (scan->place == ON_PAGE)
            scan->page_end = scan->name;
        struct node_status status;
        if (needs_status)
            status = node_status(nodes.items[n], policy, scan->now);
        add_node(scan, needs_status ? &status : NULL);
    }
}

struct usage_result usage_compute(struct arena *arena, const struct alloc *alloc,
                                  const struct usage_request *request, mono_ns now)
{
    struct scan scan = {.arena = arena, .request = request, .now = now};
    struct node_list nodes = cluster_nodes(alloc->cluster);
    scan_nodes(&scan, cluster_policy(alloc->cluster), nodes);
    if (request->only_idle && scan.n_groups)
        count_whole_jobs(&scan, alloc, nodes);
    for (size_t i = 0; i < scan.n_groups; i++) {
        prefetch_names(&scan, i);
        Pb__Usage *usage = &scan.groups[i]->usage;
        usage->has_partly = usage->partly =
            usage->gpus < usage->gpus_held || usage->shares < usage->shares_held;
        if (!usage->partly || request->partly)
            finish_group(&scan, scan.groups[i]);
    }
    return scan.result;
}
