#include "core/stream/holder_changes.h"

#include "core/cluster/hash_map.h"

struct published_job {
    uint64_t key;
    const char *id, *user; /* The second may be NULL. */
};

struct holder_change holder_change_of_claim(const struct node *node,
                                            const struct claim_change *change)
{
    static const char *const causes[] = {
        [CLAIM_MADE] = "claimed", [CLAIM_RELEASED] = "released", [CLAIM_EXPIRED] = "expired"};
    return (struct holder_change){.gpu = node_find_gpu(node, change->gpu),
                                  .gpu_id = change->gpu,
                                  .id = change->claim,
                                  .user = change->owner,
                                  .by = change->author,
                                  .cause = causes[change->cause],
                                  .is_claim = true,
                                  .starts = change->cause == CLAIM_MADE};
}

static const char *append_text(char **end, const char *text)
{
    char *start = *end;
    if (!text)
        return NULL;
    *end = stpcpy(start, text) + 1;
    return start;
}

static struct published_jobs copy_jobs(const struct gpu *gpu)
{
    struct published_jobs jobs = {.known = true};
    size_t text_bytes = 0;
    for (size_t i = 0; i < gpu->n_holders; i++) {
        const struct holder *holder = &gpu->holders[i];
        if (holder->source->is_claim)
            continue;
        jobs.count++;
        text_bytes += strlen(holder->job) + 1 + (holder->user ? strlen(holder->user) + 1 : 0);
    }
    if (!jobs.count)
        return jobs;
    jobs.items = xcalloc(1, jobs.count * sizeof(*jobs.items) + text_bytes);
    char *end = (char *)(jobs.items + jobs.count);
    for (size_t i = 0, n = 0; i < gpu->n_holders; i++) {
        const struct holder *holder = &gpu->holders[i];
        if (holder->source->is_claim)
            continue;
        jobs.items[n].key = holder->keys.job;
        jobs.items[n].id = append_text(&end, holder->job);
        jobs.items[n++].user = append_text(&end, holder->user);
    }
    return jobs;
}

/* Adds each of `jobs` that `others` lacks. */
static void add_jobs(struct arena *arena, struct published_jobs jobs, struct published_jobs others,
                     struct holder_change change, struct holder_changes *out)
{
    struct hash_map seen = {0};
    for (size_t i = 0; jobs.count && i < others.count; i++)
        hash_map_put(arena, &seen, others.items[i].key, NULL);
    for (size_t i = 0; i < jobs.count; i++) {
        if (hash_map_has(&seen, jobs.items[i].key))
            continue;
        change.id = arena_strdup(arena, jobs.items[i].id);
        change.user = arena_strdup(arena, jobs.items[i].user);
        ARENA_APPEND(arena, out->items, out->count, change);
    }
}

static void add_claims(struct arena *arena, struct holder_changes claims, const struct gpu *gpu,
                       bool starts, struct holder_changes *out)
{
    for (size_t i = 0; i < claims.count; i++)
        if (claims.items[i].gpu == gpu && claims.items[i].starts == starts)
            ARENA_APPEND(arena, out->items, out->count, claims.items[i]);
}

struct holder_changes holder_changes_take(struct arena *arena, const struct node *node,
                                          const struct gpu *gpu, struct holder_changes claims,
                                          struct published_jobs *jobs)
{
    struct holder_changes changes = {0};
    add_claims(arena, claims, gpu, false, &changes);
    /* Simulated jobs come with the node's reports. */
    if (!gpu->facts.allocation_unknown && !(node->restored && node->facts.simulated)) {
        struct published_jobs next = copy_jobs(gpu);
        if (jobs->known) {
            add_jobs(arena, *jobs, next, (struct holder_change){gpu, .cause = "ended"}, &changes);
            add_jobs(arena, next, *jobs,
                     (struct holder_change){gpu, .cause = "started", .starts = true}, &changes);
        }
        free(jobs->items);
        *jobs = next;
    }
    add_claims(arena, claims, gpu, true, &changes);
    return changes;
}
