#include "core/usage/waiting.h"

#include "base/text.h"
#include "core/alloc/pending.h"
#include "core/placement/node_classes.h"

#include <inttypes.h>
#include <strings.h>

/* A node that has idle GPUs of the job's type. */
struct candidate {
    const struct node *node;
    uint32_t gpus;
    uint64_t amount; /* Of what the job asks for: GPUs or shares. */
    struct pending_cause cause;
};

struct fold {
    Pb__Obstacle *obstacle;
    struct strings nodes;
};

/* How much of what the job asks for nobody holds on this GPU, whatever its node's state is. */
static uint64_t idle_amount(const struct gpu *gpu, const struct job_request *needs,
                            const struct node_status *in_service)
{
    if (needs->type && (!gpu->type || strcasecmp(needs->type, gpu->type) != 0))
        return 0;
    struct availability availability = availability_of(gpu, in_service);
    if (text_equal(needs->gres, GRES_GPU))
        return availability.state == PB__STATE__STATE_FREE;
    Pb__ShareKind kind = text_equal(needs->gres, GRES_MPS) ? PB__SHARE_KIND__SHARE_KIND_MPS
                                                           : PB__SHARE_KIND__SHARE_KIND_SHARD;
    return gpu->facts.share_kind == kind ? availability.shares : 0;
}

/* The result has no cause yet. */
static struct candidate judge_class(const struct node_class *node_class,
                                    const struct job_request *needs)
{
    const struct node *node = node_class->example;
    struct node_status in_service = node_class->status;
    in_service.blocked = PB__REASON__REASON_UNSPECIFIED;
    in_service.unschedulable_reason = NULL;
    struct candidate out = {.node = node};
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        uint64_t amount = idle_amount(gpu, needs, &in_service);
        out.gpus += amount > 0;
        /* A job's shares on a node come from one GPU. */
        out.amount = text_equal(needs->gres, GRES_GPU) ? out.gpus
                     : amount > out.amount             ? amount
                                                       : out.amount;
    }
    return out;
}

static void add_to_fold(struct arena *arena, struct fold **folds, size_t *count,
                        const struct candidate *candidate)
{
    size_t i = 0;
    while (i < *count && !(text_equal((*folds)[i].obstacle->cause, candidate->cause.word) &&
                           text_equal((*folds)[i].obstacle->message, candidate->cause.message)))
        i++;
    if (i == *count)
        ARENA_APPEND(arena, *folds, *count, (struct fold){.obstacle = PB_NEW(arena, obstacle)});
    struct fold *fold = &(*folds)[i];
    fold->obstacle->cause = (char *)candidate->cause.word;
    fold->obstacle->message = (char *)candidate->cause.message;
    PB_SET(fold->obstacle, gpus, fold->obstacle->gpus + candidate->gpus);
    strings_add(arena, &fold->nodes, candidate->node->name);
}

static int compare_folds(const void *left, const void *right)
{
    const Pb__Obstacle *a = ((const struct fold *)left)->obstacle,
                       *b = ((const struct fold *)right)->obstacle;
    return a->gpus != b->gpus ? COMPARE(b->gpus, a->gpus) : text_compare(a->cause, b->cause);
}

static void find_obstacles(struct read_context context, const struct job_record *record,
                           const struct filter *filter, Pb__Waiting *out)
{
    struct arena *arena = context.arena;
    const struct job_request *needs = &record->needs;
    struct pending_job job = pending_job_of(arena, record, context.now);
    struct pending_cause too_few_here = {
        "too_few_on_node", arena_printf(arena, "too few are free on the node; it needs %s:%" PRIu64,
                                        needs->gres, needs->per_node)};
    struct node_classes classes =
        node_classes_find(context, &(struct filter){.given = PB_NEW(arena, filter)}, false);
    for (size_t k = 0; k < classes.count; k++) {
        struct candidate candidate = judge_class(node_classes_get(&classes, k), needs);
        if (candidate.gpus && pending_concerns_node(candidate.node))
            classes.items[k]->data = arena_copy(arena, &candidate, sizeof(candidate));
    }
    struct node_list nodes = classes.nodes;
    struct candidate *candidates = NULL;
    size_t n_candidates = 0;
    uint64_t usable = 0;
    /* If it wants the same on each node, what a node has beyond that is of no use. */
    bool by_node = needs->total == needs->nodes * needs->per_node;
    for (size_t n = 0; n < nodes.count; n++) {
        node_list_prefetch_allocation(nodes, n);
        if (!classes.class_of[n]->data)
            continue;
        struct candidate candidate = *(const struct candidate *)classes.class_of[n]->data;
        candidate.node = nodes.items[n];
        candidate.cause = pending_cause_on_node(&job, candidate.node);
        if (!candidate.cause.word && candidate.amount < needs->per_node)
            candidate.cause = too_few_here;
        if (!candidate.cause.word)
            usable += by_node ? needs->per_node : candidate.amount;
        if (filter_takes_listed(filter, nodes, n))
            ARENA_APPEND(arena, candidates, n_candidates, candidate);
    }

    struct pending_cause too_few = {"too_few",
                                    arena_printf(arena,
                                                 "it could have %" PRIu64 " of the %" PRIu64
                                                 " that it needs, and waits for the rest",
                                                 usable, needs->total)};
    struct fold *folds = NULL;
    size_t n_folds = 0;
    for (struct candidate *candidate = candidates; candidate < candidates + n_candidates;
         candidate++) {
        if (!candidate->cause.word)
            candidate->cause =
                usable < needs->total ? too_few : pending_last_cause(&job, candidate->node);
        add_to_fold(arena, &folds, &n_folds, candidate);
    }
    sort(folds, n_folds, sizeof(*folds), compare_folds);
    PB_SET(out, idle_gpus, 0);
    for (size_t i = 0; i < n_folds; i++) {
        folds[i].obstacle->nodes = hostlist_fold_sorted(arena, folds[i].nodes);
        out->idle_gpus += folds[i].obstacle->gpus;
        PB_ADD(arena, out, obstacles, folds[i].obstacle);
    }
}

Pb__Waiting *waiting_explain(struct read_context context, const struct job_record *record,
                             const struct filter *filter)
{
    const struct job_request *needs = &record->needs;
    Pb__Waiting *out = PB_NEW(context.arena, waiting);
    out->job = (char *)record->label;
    out->reason = (char *)record->reason;
    out->expected_start = (char *)record->start_time;
    if (needs->gres) {
        out->gres = arena_printf(context.arena, "%s:%" PRIu64,
                                 gres_label(context.arena, needs->gres, needs->type), needs->total);
        find_obstacles(context, record, filter, out);
    }
    return out;
}
