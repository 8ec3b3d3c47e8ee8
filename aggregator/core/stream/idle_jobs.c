#include "core/stream/idle_jobs.h"

#include "base/text.h"
#include "base/units.h"
#include "core/cluster/hash.h"
#include "core/findings/node.h"
#include "core/stream/events.h"
#include "core/usage/usage.h"
#include "wire/load.h"
#include "wire/usage.h"

/* A scan costs as much as the query, so a larger cluster is scanned less often. */
#define SCAN_PERIOD SECOND
#define SCAN_PERIOD_PER_NODE MILLISECOND

struct idle_job {
    bool told; /* Subscribers know that it is idle. */
    /* Until then, what the scan found, or NULL if the job has worked since. Read only its figures
     * and its nodes, because its other texts are borrowed. */
    const Pb__Usage *found;
    const char *first_node;
};

void idle_jobs_clear(struct idle_jobs *jobs)
{
    arena_free(jobs->arena);
    *jobs = (struct idle_jobs){0};
}

/* Gives the jobs that `idle` lists by default, by the hashes of their ids. */
static struct hash_map find_idle(struct arena *arena, const struct alloc *alloc, mono_ns now)
{
    Pb__Filter *held = PB_NEW(arena, filter);
    PB_SET(held, held, true);
    struct usage_request request = {
        .filter = &(struct filter){.given = held},
        .grouping = USAGE_BY_JOB,
        .only_idle = true,
        .idle_for_ms = USAGE_DEFAULT_IDLE_TIME / MILLISECOND,
        .page_size = SIZE_MAX,
    };
    struct usage_result result = usage_compute(arena, alloc, &request, now);
    struct hash_map found = {0};
    for (size_t i = 0; i < result.n_groups; i++)
        hash_map_put(arena, &found, hash_text(0, result.groups[i]->job), result.groups[i]);
    return found;
}

/* Carries a holder's job over into `next` if it is idle, or has not worked since it was. */
static bool carry_over(const struct idle_jobs *jobs, const struct hash_map *found,
                       const struct holder_summary *holder, const char *node, mono_ns now,
                       struct idle_jobs *next)
{
    /* If it has the id of an idle job, it is a new run of that job. */
    if (now - holder->started_at < USAGE_DEFAULT_IDLE_TIME)
        return false;
    const struct idle_job *old = hash_map_get(&jobs->by_job, holder->keys.job);
    struct idle_job job = {.told = old && old->told};
    job.found = job.told ? NULL : hash_map_get(found, holder->keys.job);
    if (!job.told && !job.found)
        return false;
    if (!hash_map_has(&next->by_job, holder->keys.job)) {
        job.first_node = arena_strdup(next->arena, node);
        hash_map_put(next->arena, &next->by_job, holder->keys.job,
                     arena_copy(next->arena, &job, sizeof(job)));
    }
    return true;
}

void idle_jobs_tick(struct idle_jobs *jobs, const struct alloc *alloc, mono_ns now)
{
    if (now < jobs->scan_at)
        return;
    struct node_list nodes = cluster_nodes(alloc->cluster);
    struct idle_jobs next = {arena_new(), .scan_at = now + SCAN_PERIOD +
                                                     (mono_ns)nodes.count * SCAN_PERIOD_PER_NODE};
    struct hash_map found = find_idle(next.arena, alloc, now);
    for (size_t n = 0; n < nodes.count && (found.count || jobs->by_job.count); n++) {
        const struct node_summary *summary = &nodes.summaries[n];
        node_list_prefetch_holders(nodes, n);
        for (size_t i = 0; i < summary->n_holders; i++)
            if (carry_over(jobs, &found, &summary->holders[i], node_list_name(nodes, n), now,
                           &next) &&
                nodes.items[n]->published)
                nodes.items[n]->published->has_idle_job = true;
    }
    idle_jobs_clear(jobs);
    *jobs = next;
}

static Pb__Event *add_event(const struct event_writer *writer, bool hide_names,
                            const struct holder *holder, const char *kind, const char *what)
{
    bool is_claim = holder->source->is_claim;
    Pb__Event *event = events_add(writer, kind, "%s %s (%s) %s", is_claim ? "claim" : "job",
                                  holder->job, text_or(holder->user, "-"), what);
    *(is_claim ? &event->claim : &event->job) = (char *)holder->job;
    event->user = (char *)holder->user;
    if (hide_names)
        events_hide_names(writer->arena, event);
    return event;
}

/* An idle time of 0 alone shows no work, because that is also where a new agent starts. */
static bool is_working(struct arena *arena, const struct node *node, const struct gpu *gpu)
{
    return gpu->has_idle_ms && !gpu->idle_ms &&
           load_is_working(node_unpack_load(node, arena)->gpus[gpu - node->gpus]);
}

static void tell_working(const struct event_writer *writer, bool hide_names, const struct gpu *gpu,
                         const struct holder *holder, struct idle_job *job)
{
    if ((!job->told && !job->found) || !is_working(writer->arena, writer->node, gpu))
        return;
    if (job->told)
        add_event(writer, hide_names, holder, "working", "works again");
    *job = (struct idle_job){0};
}

static void tell_idle(const struct event_writer *writer, bool hide_names, const struct gpu *gpu,
                      const struct holder *holder, struct idle_job *job)
{
    (void)gpu;
    if (!job->found || !text_equal(job->first_node, writer->node->name))
        return;
    const char *what =
        arena_printf(writer->arena, "has been idle for %s on %s",
                     format_duration_ms(writer->arena, job->found->idle_ms), job->found->nodes);
    Pb__Event *event = add_event(writer, hide_names, holder, "idle", what);
    PB_COPY(event, job->found, idle_ms);
    *job = (struct idle_job){.told = true};
}

/* Calls `tell` for each of the node's holders that is in `jobs`. Returns whether there is any. */
static bool tell_each(struct idle_jobs *jobs, const struct event_writer *writer, bool hide_names,
                      __typeof__(tell_idle) *tell)
{
    bool any = false;
    const struct node *node = writer->node;
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        for (size_t i = 0; i < gpu->n_holders; i++) {
            struct idle_job *job = hash_map_get(&jobs->by_job, gpu->holders[i].keys.job);
            if (job && !gpu->facts.allocation_unknown)
                tell(writer, hide_names, gpu, &gpu->holders[i], job);
            any = any || job;
        }
    }
    return any;
}

Pb__Change *idle_jobs_review(struct idle_jobs *jobs, struct read_context context,
                             const struct node *node)
{
    if (node->published->stale)
        return NULL;
    Pb__Change *change = PB_NEW(context.arena, change);
    const struct event_writer writer = {context.arena, node, change};
    /* Work comes first, since it may have begun after the scan. */
    node->published->has_idle_job = tell_each(jobs, &writer, context.hide_names, tell_working) &&
                                    tell_each(jobs, &writer, context.hide_names, tell_idle);
    if (!change->n_events)
        return NULL;
    change->node = node->name;
    PB_SET(change, stale, false);
    const Pb__ProblemsReply *found = findings_of_node(context, node);
    PB_BORROW(change, found, findings);
    return change;
}
