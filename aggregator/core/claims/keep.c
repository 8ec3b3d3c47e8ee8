#include "core/claims/keep.h"

#include "base/text.h"
#include "core/claims/limits.h"
#include "core/claims/queue.h"
#include "core/placement/node_classes.h"
#include "core/placement/once_released.h"
#include "core/placement/same_label.h"
#include "core/placement/select_gpus.h"
#include "core/placement/select_nodes.h"

/* Finds the nodes that have changed by other means than a report or a claim. */
#define REVIEW_STEP (250 * MILLISECOND)

/* How often the nodes that could serve a request for several are counted again. */
#define RECOUNT_STEP (2 * SECOND)

/* The last few waiters that were tried. One that asks for the same could get nothing more. */
struct tried {
    const struct waiter *waiters[8];
    size_t count;
};

/* Gives the first like it, or notes the waiter and gives NULL. */
static const struct waiter *find_same(struct tried *tried, const struct waiter *waiter)
{
    for (size_t i = 0; i < tried->count && i < ARRAY_LEN(tried->waiters); i++)
        if (tried->waiters[i]->request_hash == waiter->request_hash)
            return tried->waiters[i];
    tried->waiters[tried->count++ % ARRAY_LEN(tried->waiters)] = waiter;
    return NULL;
}

static bool can_be_kept(const struct node *node, const struct gpu *gpu)
{
    return node->facts.allocation.claimable && !gpu->facts.held_whole && !gpu->facts.planned_whole;
}

static struct node_status status_for(struct claim_service *service, const struct node *node,
                                     const struct waiter *waiter, mono_ns now)
{
    struct node_status status = node_status(node, cluster_policy(service->cluster), now);
    filter_adjust_status(&waiter->gres.filter, &status);
    return status;
}

static int compare_hashes(const void *a, const void *b)
{
    return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

/* A waiter keeps nothing in a rack that is too small for it. */
static bool is_open_to(const struct waiter *waiter, const struct node *node)
{
    const struct gres_request *gres = &waiter->gres;
    if (!filter_takes_node(&gres->filter, node))
        return false;
    if (!gres->same)
        return true;
    uint64_t hash = same_label_hash(node, gres->same);
    return gres->nodes == 1 ? hash != 0
                            : waiter->n_values && bsearch(&hash, waiter->values, waiter->n_values,
                                                          sizeof(hash), compare_hashes);
}

/* Sets the waiter of each GPU that has one. Returns how many of the queue's waiters that depends
 * on. */
static size_t find_keepers(struct claim_service *service, struct node *node, uint64_t *keepers,
                           mono_ns now)
{
    const struct queue *queue = &service->queue;
    size_t open = 0, n_kept = 0, index = 0;
    for (size_t i = 0; i < node->n_gpus; i++)
        open += can_be_kept(node, &node->gpus[i]);
    struct tried tried = {0};
    for (; n_kept < open && index < queue->count; index++) {
        const struct waiter *waiter = queue->order[index];
        if (waiter->too_few_nodes || find_same(&tried, waiter) || !is_open_to(waiter, node))
            continue;
        bool usable[MAX_DEVICES] = {0};
        struct node_status status = status_for(service, node, waiter, now);
        if (once_released_refusal(node, &status, &waiter->gres, usable))
            continue;
        for (size_t i = 0; i < node->n_gpus; i++) {
            if (usable[i] && !keepers[i] && can_be_kept(node, &node->gpus[i])) {
                keepers[i] = waiter->number;
                n_kept++;
            }
        }
    }
    return !n_kept ? 0 : n_kept < open ? SIZE_MAX : index;
}

static void wake_if_served(struct claim_service *service, struct node *node, struct waiter *waiter,
                           mono_ns now)
{
    if (waiter->state != WAITER_HELD)
        return;
    struct gpu_selection selection;
    struct node_status status = status_for(service, node, waiter, now);
    select_gpus(node, &status, &waiter->gres, &selection);
    if (selection.refusal)
        return;
    if (waiter->gres.nodes == 1)
        queue_wake(&service->queue, waiter, now);
    else
        service->queue.any_check_due = waiter->check_due = true;
}

static void wake_if_enough_nodes(struct claim_service *service, mono_ns now)
{
    struct queue *queue = &service->queue;
    for (size_t i = 0; queue->any_check_due && i < queue->count; i++) {
        struct waiter *waiter = queue->order[i];
        if (!waiter->check_due)
            continue;
        waiter->check_due = false;
        AUTO(arena) arena = arena_new();
        struct read_context context = {service->cluster, service->alloc, arena, .now = now};
        if (select_nodes(context, &waiter->gres, 0)->n_fits)
            queue_wake(queue, waiter, now);
    }
    queue->any_check_due = false;
}

static void review_node(struct claim_service *service, struct node *node, mono_ns now)
{
    uint64_t keepers[MAX_DEVICES] = {0};
    node->keep.depth = find_keepers(service, node, keepers, now);
    bool changed = false;
    for (size_t i = 0; i < node->n_gpus; i++) {
        /* It must not seem free while its waiter's grant is being stored. */
        if (node->gpus[i].facts.planned_whole && node->gpus[i].facts.kept_for) {
            node->keep.depth = SIZE_MAX;
            continue;
        }
        changed |= node->gpus[i].facts.kept_for != keepers[i];
        node->gpus[i].facts.kept_for = keepers[i];
    }
    service->queue.any_kept |= node->keep.depth > 0;
    if (changed)
        cluster_update_node(service->cluster, node);
    node->keep.version = node->version;
    for (size_t i = 0; i < node->n_gpus; i++)
        if (keepers[i] && (!i || keepers[i] != keepers[i - 1]))
            wake_if_served(service, node, queue_find(&service->queue, keepers[i]), now);
}

static void set_values(struct queue *queue, struct waiter *waiter, const uint64_t *values,
                       size_t count)
{
    size_t size = count * sizeof(*values), old_size = waiter->n_values * sizeof(*values);
    if (size == old_size && (!size || memcmp(values, waiter->values, size) == 0))
        return;
    free(waiter->values);
    waiter->values = size ? memcpy(xrealloc(NULL, size), values, size) : NULL;
    waiter->n_values = count;
    waiter->bytes += size - old_size;
    queue->bytes += size - old_size;
    if (old_size)
        queue->first_moved = 0;
}

/* What the nodes of a class could do for a waiter. */
struct class_offer {
    bool serves;
    bool has_open_gpu; /* One that the waiter could keep, and that nobody keeps yet. */
};

/* Returns the most nodes with one value that could serve the waiter. */
static size_t find_values(struct queue *queue, struct arena *arena, struct waiter *waiter,
                          const struct node_classes *classes, const struct same_label *same)
{
    for (size_t n = 0; n < classes->nodes.count; n++)
        if (classes->class_of[n])
            same->value_of[n]->n_possible +=
                ((const struct class_offer *)classes->class_of[n]->data)->serves;
    uint64_t *values = NULL;
    size_t count = 0, most = 0;
    for (size_t i = 0; i < same->n_values; i++) {
        const struct label_value *value = same->values[i];
        most = value->n_possible > most ? value->n_possible : most;
        if (waiter->gres.nodes > 1 && value->n_possible >= waiter->gres.nodes)
            ARENA_APPEND(arena, values, count, value->hash);
    }
    sort(values, count, sizeof(*values), compare_hashes);
    set_values(queue, waiter, values, count);
    return most;
}

/* Has those nodes reviewed on which the waiter could keep a GPU that nobody keeps yet. */
static void look_for_gpus(struct claim_service *service, struct waiter *waiter, mono_ns now)
{
    AUTO(arena) arena = arena_new();
    const struct gres_request *gres = &waiter->gres;
    struct read_context context = {service->cluster, service->alloc, arena, .now = now};
    struct node_classes classes =
        node_classes_find(context, &gres->filter, gres_request_reads_more_than_facts(gres));
    struct same_label same =
        gres->same ? same_label_sort(arena, &classes, gres->same) : (struct same_label){0};
    size_t n_serving = 0;
    const char *obstacle = NULL;
    for (size_t k = 0; k < classes.count; k++) {
        struct node_class *node_class = classes.items[k];
        if (!node_class->count)
            continue;
        struct class_offer *offer = node_class->data = ARENA_NEW(arena, struct class_offer);
        struct node *node = node_class->example;
        bool usable[MAX_DEVICES] = {0};
        const char *refusal = node->facts.allocation.claimable
                                  ? once_released_refusal(node, &node_class->status, gres, usable)
                                  : NEVER_FITS;
        if (refusal && !text_equal(refusal, NEVER_FITS) && !text_equal(obstacle, OVER_LIMIT))
            obstacle = refusal;
        /* A restart must not let others pass before the nodes have reported. */
        offer->serves = !refusal || !node_class->has_age;
        n_serving += offer->serves ? node_class->count : 0;
        for (size_t i = 0; !refusal && i < node->n_gpus; i++)
            if (usable[i] && can_be_kept(node, &node->gpus[i]) && !node->gpus[i].facts.kept_for)
                offer->has_open_gpu = true;
    }
    if (gres->same)
        n_serving = find_values(&service->queue, arena, waiter, &classes, &same);
    waiter->obstacle = n_serving < gres->nodes ? obstacle : NULL;
    waiter->too_few_nodes = gres->nodes > 1 && n_serving < gres->nodes;
    for (size_t n = 0; !waiter->too_few_nodes && n < classes.nodes.count; n++)
        if (classes.class_of[n] &&
            ((const struct class_offer *)classes.class_of[n]->data)->has_open_gpu &&
            (!gres->same || same.value_of[n]->n_possible >= gres->nodes))
            classes.nodes.items[n]->keep.version = 0;
}

static bool is_behind_own(const struct owner *owner, const struct waiter *waiter)
{
    return owner && owner->stuck_waiter && (!waiter || waiter->number > owner->stuck_waiter);
}

struct allowance keep_allowance(const struct claim_service *service, const char *owner,
                                const struct waiter *waiter)
{
    struct allowance allowance = limits_allowance(service, owner);
    if (is_behind_own(owners_find(service->owners, owner), waiter))
        allowance.left = 0;
    return allowance;
}

static void review_waiter(struct claim_service *service, struct waiter *waiter, struct tried *tried,
                          mono_ns now)
{
    struct owner *owner = waiter->owner;
    bool had_too_few = waiter->too_few_nodes, had_obstacle = waiter->obstacle;
    waiter->looked_for = true;
    waiter->behind_own = is_behind_own(owner, waiter);
    waiter->gres.allowance = keep_allowance(service, owner->name, waiter);
    const struct waiter *same = waiter->behind_own ? NULL : find_same(tried, waiter);
    if (waiter->behind_own) {
        waiter->obstacle = OVER_LIMIT;
    } else if (same) {
        waiter->too_few_nodes = same->too_few_nodes;
        waiter->obstacle = same->obstacle;
        set_values(&service->queue, waiter, same->values, same->n_values);
    } else {
        look_for_gpus(service, waiter, now);
    }
    if (waiter->too_few_nodes != had_too_few || (waiter->obstacle != NULL) != had_obstacle)
        service->queue.first_moved = 0;

    /* Once it has had to wait for the room, that is its own until it is served or cannot be. */
    if (!waiter->behind_own && owner->held && text_equal(waiter->obstacle, OVER_LIMIT))
        owner->stuck_waiter = waiter->number;
    else if (owner->stuck_waiter == waiter->number && waiter->obstacle)
        owner->stuck_waiter = 0;
}

static void review_waiters(struct claim_service *service, bool recount, mono_ns now)
{
    struct queue *queue = &service->queue;
    struct tried tried = {0};
    queue->measuring = false;
    for (size_t i = 0; i < queue->count; i++) {
        struct waiter *waiter = queue->order[i];
        queue->measuring |= gres_request_reads_measurements(&waiter->gres);
        if (!waiter->looked_for || (recount && waiter->gres.nodes > 1) ||
            waiter->behind_own != is_behind_own(waiter->owner, waiter))
            review_waiter(service, waiter, &tried, now);
    }
}

void keep_review(struct claim_service *service, mono_ns now)
{
    struct queue *queue = &service->queue;
    if ((!queue->count && !queue->any_kept) || (!queue->review_due && now < queue->review_at))
        return;
    queue_sort(queue, now);
    bool recount = now >= queue->recount_at;
    if (recount)
        queue->recount_at = now + RECOUNT_STEP;
    if (queue->review_due || recount)
        review_waiters(service, recount, now);

    queue->any_kept = false;
    struct node_list nodes = cluster_nodes_unsorted(service->cluster);
    for (size_t n = 0; n < nodes.count; n++) {
        struct node *node = nodes.items[n];
        if (node->keep.version != node->version || node->keep.depth > queue->first_moved)
            review_node(service, node, now);
        queue->any_kept |= node->keep.depth > 0;
    }
    wake_if_enough_nodes(service, now);
    queue->first_moved = SIZE_MAX;
    queue->review_due = false;
    queue->review_at = now + REVIEW_STEP;
}

void keep_take_load(struct claim_service *service, struct node *node, mono_ns now)
{
    struct queue *queue = &service->queue;
    if (!queue->count)
        return;
    if (queue->review_due)
        keep_review(service, now);
    /* A node's version shows neither that it was stale, nor for how long a GPU is occupied. */
    if (node->keep.version != node->version || node->keep.depth || queue->measuring ||
        node->was_restored || node->sample_gap > 2 * (mono_ns)node->interval_ms * MILLISECOND)
        review_node(service, node, now);
}

static bool could_use(struct claim_service *service, const struct waiter *waiter,
                      const Pb__Placement *place, mono_ns now)
{
    const struct node *node = cluster_find(service->cluster, place->node);
    struct node_status status = status_for(service, node, waiter, now);
    bool usable[MAX_DEVICES] = {0};
    if (!is_open_to(waiter, node) || once_released_refusal(node, &status, &waiter->gres, usable))
        return false;
    for (size_t i = 0; i < place->n_ids; i++)
        if (usable[node_find_gpu(node, place->ids[i]) - node->gpus])
            return true;
    return false;
}

/* Only each owner's first is counted, or a whole sweep would go to the front at once. */
void keep_count_passes(struct claim_service *service, const struct waiter *granted,
                       const Pb__FitReply *fit, mono_ns now)
{
    const struct queue *queue = &service->queue;
    struct tried tried = {0};
    for (size_t i = granted->position; i < queue->count; i++) {
        struct waiter *waiter = queue->order[i];
        if (waiter->number > granted->number || waiter->owner == granted->owner ||
            waiter->owner->passed_by == granted->number || waiter->too_few_nodes ||
            find_same(&tried, waiter))
            continue;
        size_t place = 0;
        while (place < fit->n_fits && !could_use(service, waiter, fit->fits[place], now))
            place++;
        if (place < fit->n_fits) {
            waiter->owner->passed_by = granted->number;
            queue_note_passed(service, waiter);
        }
    }
}

void keep_start_over(struct claim_service *service)
{
    struct queue *queue = &service->queue;
    for (size_t i = 0; i < queue->count; i++)
        queue->order[i]->looked_for = false;
    queue->first_moved = 0;
    queue->review_due = true;
}
