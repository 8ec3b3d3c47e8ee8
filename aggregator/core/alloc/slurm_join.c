#include "core/alloc/slurm_join.h"

#include "base/idset.h"
#include "base/text.h"
#include "core/alloc/slurm_gres.h"
#include "core/cluster/hash.h"

#include <inttypes.h>

static const struct holder_source slurm_jobs = {.is_claim = false};

/* One GPU as the controller has it. */
struct slot {
    const char *type;
    bool whole;   /* It is held whole. */
    bool touched; /* Some of its shares are in use. */
    bool counted; /* The node's own list gave its shares. */
    bool unknown;
    bool no_consume;  /* A job has it without using it up, so the node does not count it. */
    bool unexplained; /* More of it is in use than the listed jobs have. */
    uint64_t used, total;
    struct holder *holders;
    size_t n_holders;
};

struct join {
    struct arena *arena;
    struct slot *slots; /* By index. */
    size_t count;
    mono_ns polled_at;
    uint64_t unplaced_gpus, unplaced_shares; /* In use, where the node does not say on which GPU. */
    uint64_t unplaced_touched; /* GPUs with shares in use that were cut from the node's list. */
    bool jobs_current;         /* Each of the node's jobs was read, and none has come since. */
};

static bool same_type(const char *wanted, const char *type)
{
    return !wanted || (type && strcasecmp(wanted, type) == 0);
}

static void make_slots(struct join *join, const struct node *node)
{
    GRES_EACH (record, node->records)
        if (gres_is(record, GRES_GPU))
            ARENA_APPEND(join->arena, join->slots, join->count,
                         (struct slot){.type = record->type});
}

/* NULL if the controller's Gres= is what our merge gives. */
static const char *find_disagreement(struct arena *arena, const struct node *node,
                                     struct slurm_gres_items configured)
{
    static const char *const names[] = {GRES_GPU, GRES_SHARD, GRES_MPS};
    struct slurm_gres_items wanted = {0};
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        ARENA_APPEND(arena, wanted.items, wanted.count,
                     (struct slurm_gres_item){
                         .name = names[i], .count = slurm_gres_items_total(configured, names[i])});
    for (const struct slurm_gres_item *item = configured.items;
         item < configured.items + configured.count; item++) {
        struct slurm_gres_item of_type = {.name = GRES_GPU, .type = item->type};
        for (size_t i = 0; i < configured.count; i++)
            of_type.count += text_equal(configured.items[i].name, GRES_GPU) &&
                                     same_type(item->type, configured.items[i].type)
                                 ? configured.items[i].count
                                 : 0;
        if (text_equal(item->name, GRES_GPU))
            ARENA_APPEND(arena, wanted.items, wanted.count, of_type);
    }

    for (const struct slurm_gres_item *item = wanted.items; item < wanted.items + wanted.count;
         item++) {
        uint64_t ours = 0;
        GRES_EACH (record, node->records)
            ours += gres_is(record, item->name) && same_type(item->type, record->type)
                        ? record->count
                        : 0;
        if (ours != item->count)
            return arena_printf(arena,
                                "the controller has %" PRIu64 " %s, and the files give %" PRIu64,
                                item->count, gres_label(arena, item->name, item->type), ours);
    }
    return NULL;
}

/* "3/4", or "-/4" for a GPU that is held whole. */
static bool parse_share(const char *text, uint64_t *used, uint64_t *total)
{
    const char *rest = text_after(text, "-");
    *used = 0;
    return (rest || (rest = text, text_take_u64(&rest, used))) &&
           text_to_u64(text_after(rest, "/"), 10, total) && *used <= *total &&
           *total <= UINT32_MAX * 4ULL;
}

/* A node's list of shares covers the GPUs of its type. */
static bool take_share_list(struct join *join, const struct slurm_gres_item *item)
{
    size_t next = 0;
    for (struct slot *slot = join->slots; slot < join->slots + join->count; slot++) {
        if (item->shares.count != join->count && !same_type(item->type, slot->type))
            continue;
        uint64_t used, total;
        if (next == item->shares.count || !parse_share(item->shares.items[next], &used, &total))
            return false;
        slot->whole = slot->whole || item->shares.items[next][0] == '-';
        slot->counted = true;
        slot->used += used;
        slot->total += total;
        slot->touched = slot->used > 0;
        next++;
    }
    return next == item->shares.count;
}

static bool take_use(struct join *join, const struct slurm_gres_item *item)
{
    bool gpu = text_equal(item->name, GRES_GPU);
    if (item->shares.count)
        return take_share_list(join, item);
    struct idset indexes;
    idset_parse(item->indexes, &indexes);
    size_t placed = 0;
    for (size_t i = 0; i < join->count; i++) {
        placed += idset_has(&indexes, i);
        if (idset_has(&indexes, i))
            *(gpu ? &join->slots[i].whole : &join->slots[i].touched) = true;
    }
    if (item->count && !placed)
        *(gpu ? &join->unplaced_gpus : &join->unplaced_shares) += item->count;
    else if (item->cut && placed < item->count)
        *(gpu ? &join->unplaced_gpus : &join->unplaced_touched) += item->count - placed;
    return placed == idset_count(&indexes) &&
           (!gpu || !placed || placed == item->count || (item->cut && placed < item->count));
}

#define WHOLE UINT64_MAX
#define NO_CONSUME (UINT64_MAX - 1)

static bool has_shares_in_use(const struct join *join, const struct slot *slot)
{
    return slot->touched || join->unplaced_shares || join->unplaced_touched;
}

/* What one reading says that a job has of each GPU. NULL if it cannot be true of this node. When
 * one of a GPU's sharers ends, 22.05 drops the rest from the node's line. So a reading in its form
 * needs no support from the node if it is `certain`. */
static uint64_t *read_amounts(const struct join *join, const char *text, bool certain)
{
    struct slurm_gres_items items;
    if (!slurm_gres_items_parse(join->arena, text, &items))
        return NULL;
    uint64_t *amounts = arena_alloc(join->arena, join->count * sizeof(*amounts)), total;
    for (const struct slurm_gres_item *item = items.items; item < items.items + items.count;
         item++) {
        struct idset indexes;
        idset_parse(item->indexes, &indexes);
        size_t left = idset_count(&indexes);
        bool gpu = text_equal(item->name, GRES_GPU);
        if ((item->shares.count && item->shares.count != join->count) || (!gpu && left > 1))
            return NULL;
        /* A no_consume GPU is printed with its index and a count of 0. */
        uint64_t each = !gpu ? item->count : item->count ? WHOLE : NO_CONSUME;
        for (size_t i = 0; i < join->count; i++) {
            uint64_t amount = idset_has(&indexes, i) ? each : 0;
            left -= idset_has(&indexes, i);
            if (item->shares.count && !parse_share(item->shares.items[i], &amount, &total))
                return NULL;
            const struct slot *slot = &join->slots[i];
            if (amount && amount != NO_CONSUME &&
                !(gpu ? slot->whole || join->unplaced_gpus
                      : has_shares_in_use(join, slot) ||
                            (certain && !item->shares.count && !slot->counted)))
                return NULL;
            amounts[i] = amount ? amount : amounts[i];
        }
        if (left)
            return NULL;
    }
    return amounts;
}

static bool takes_anothers_gpu(const struct join *join, const uint64_t *amounts)
{
    for (size_t i = 0; i < join->count; i++)
        if (amounts[i] && amounts[i] != NO_CONSUME && join->slots[i].n_holders &&
            (amounts[i] == WHOLE || !join->slots[i].holders->shares))
            return true;
    return false;
}

static bool is_doubtful(const struct slurm_holding *holding)
{
    return holding->readings.count > 1 || holding->job->finishing;
}

/* False if it cannot be told what the job holds. */
static bool take_holding(struct join *join, const struct slurm_holding *holding)
{
    const uint64_t *amounts = NULL;
    for (size_t i = 0; i < holding->readings.count; i++) {
        const uint64_t *reading =
            read_amounts(join, holding->readings.items[i], !is_doubtful(holding));
        if (reading && is_doubtful(holding) && takes_anothers_gpu(join, reading))
            continue;
        if ((reading && amounts) || (!*holding->readings.items[i] && holding->readings.count > 1))
            return false;
        amounts = reading ? reading : amounts;
    }

    const struct slurm_job *job = holding->job;
    for (size_t i = 0; amounts && i < join->count; i++) {
        if (!amounts[i])
            continue;
        struct holder holder = {.source = &slurm_jobs,
                                .job = job->label,
                                .raw_id = arena_printf(join->arena, "%" PRIu64, job->id),
                                .alt_id = job->sluid,
                                .user = job->user,
                                .name = job->name,
                                .account = job->account,
                                .partition = job->partition,
                                .time_limit = job->time_limit,
                                .ends_by = job->ends_by,
                                .suspended = job->suspended,
                                .run_key = job->start ? hash_text(0, job->start) : 0,
                                .shares = amounts[i] >= NO_CONSUME ? 0 : amounts[i],
                                .started_at = join->polled_at - job->run_time};
        join->slots[i].no_consume = amounts[i] == NO_CONSUME;
        join->slots[i].touched |= holder.shares && !has_shares_in_use(join, &join->slots[i]);
        ARENA_APPEND(join->arena, join->slots[i].holders, join->slots[i].n_holders, holder);
    }
    return true;
}

/* Where the node gives only counts, the jobs say where. They must account for all of it. */
static void settle_from_jobs(struct join *join)
{
    uint64_t gpus = 0, shares = 0, touched = 0;
    for (struct slot *slot = join->slots; slot < join->slots + join->count; slot++) {
        uint64_t held = 0;
        bool whole = false;
        for (size_t i = 0; i < slot->n_holders; i++) {
            whole = whole || !slot->holders[i].shares;
            held += slot->holders[i].shares;
        }
        gpus += whole && !slot->whole && !slot->no_consume;
        if (join->unplaced_touched && held && !slot->touched) {
            slot->touched = true;
            touched++;
        }
        shares += slot->touched ? 0 : held;
        slot->unexplained = slot->whole ? !whole : slot->used > held || (slot->touched && !held);
        slot->whole = slot->whole || whole;
        /* 22.05 says only which GPUs have shares in use. */
        slot->used = slot->counted ? slot->used : held;
        slot->unknown = !slot->counted && slot->touched && (!held || !join->jobs_current);
    }
    bool placed = gpus == join->unplaced_gpus && shares == join->unplaced_shares &&
                  touched == join->unplaced_touched;
    for (size_t i = 0; i < join->count; i++)
        if (!join->slots[i].whole && !placed)
            join->slots[i].unknown = true;
}

/* Returns why the node's allocation is unknown, or NULL. */
static const char *read_node(struct join *join, const struct node *node,
                             const struct slurm_node *slurm)
{
    struct slurm_gres_items configured, used;
    if (!slurm)
        return "the controller does not list it";
    if (!slurm_gres_items_parse(join->arena, slurm->gres, &configured))
        return "its Gres is not understood";
    const char *disagreement = find_disagreement(join->arena, node, configured);
    if (disagreement || !join->count)
        return disagreement;
    if (slurm_gres_items_total(configured, GRES_SHARD) &&
        slurm_gres_items_total(configured, GRES_MPS))
        return "with both mps and shard, the controller ties mps to no GPU";

    bool understood = slurm_gres_items_parse(join->arena, slurm->gres_used, &used), has_gpu = false;
    for (size_t i = 0; understood && i < used.count; i++) {
        understood = take_use(join, &used.items[i]);
        has_gpu = has_gpu || text_equal(used.items[i].name, GRES_GPU);
    }
    if (!understood || !has_gpu)
        return "its GresUsed is not understood";
    /* Certain jobs go first, since they rule out what is forged or outdated in the rest. */
    join->jobs_current = !slurm->jobs_outdated;
    for (int doubtful = 0; doubtful < 2; doubtful++)
        for (size_t i = 0; i < slurm->n_holdings; i++)
            if (is_doubtful(&slurm->holdings[i]) == doubtful &&
                !take_holding(join, &slurm->holdings[i]))
                join->jobs_current = false;
    settle_from_jobs(join);
    return NULL;
}

void slurm_join(struct node *node, const struct slurm_node *slurm,
                const struct slurm_snapshot *snapshot, const struct other_holders *others)
{
    AUTO(arena) arena = arena_new();
    struct join join = {.arena = arena, .polled_at = snapshot->polled_at};
    make_slots(&join, node);
    const char *doubt = !slurm && !join.count ? NULL
                        : snapshot->failure   ? snapshot->failure
                                              : read_node(&join, node, slurm);

    for (struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        struct slot *slot = gpu->facts.configured && !doubt && gpu->index < join.count
                                ? &join.slots[gpu->index]
                                : &(struct slot){0};
        const struct other_holders *other = &others[gpu - node->gpus];
        for (size_t i = 0; i < other->count; i++)
            ARENA_APPEND(arena, slot->holders, slot->n_holders, other->items[i]);
        gpu->facts.allocation_unknown = doubt || slot->unknown || other->unknown;
        gpu->facts.held_whole = slot->whole || other->count;
        gpu->facts.holder_hidden =
            slot->unexplained && (join.jobs_current || gpu->facts.holder_hidden);

        /* The controller may spread shares otherwise than the files say. */
        if (slot->counted && gpu->facts.share_kind)
            gpu->facts.shares = slot->total;
        gpu->facts.shares_used = slot->used;
        gpu->facts.allocation_unknown =
            gpu->facts.allocation_unknown || slot->used > gpu->facts.shares;
        /* Holders are hidden while in doubt, but kept, so that one failed poll does not end them.
         */
        if (!doubt)
            gpu_set_holders(gpu, slot->holders, slot->n_holders, node, node->holder_sink);
    }
    for (size_t i = 0; i < join.count && !doubt; i++)
        if (join.slots[i].unknown)
            doubt =
                slurm->jobs_outdated
                    ? "its use has changed, and its jobs are yet to be listed again"
                    : "its jobs do not account for what it has in use, or PrivateData keeps them hidden";
    for (size_t i = 0; i < node->n_gpus && !doubt; i++)
        if (others[i].unknown)
            doubt = "it cannot be told which of its GPUs an old claim or a pod has";
    if (slurm)
        node->allocation.job_aliases = slurm->job_aliases;
    node->allocation.doubt = doubt ? text_clean(xstrdup(doubt)) : NULL;
}
