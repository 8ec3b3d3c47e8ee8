/* Finds what jobs hold, according to Slurm, on GPUs that have no holder here: those of a node with
 * no agent, whose allocation cannot be read, or that has yet to get the latest poll. */
#include "core/alloc/alloc.h"

#include "base/text.h"
#include "core/alloc/slurm_gres.h"
#include "core/alloc/slurm_source.h"

struct amount {
    uint64_t gpus, shares;
};

/* If it is not certain which reading is true, the largest counts. */
static struct amount read_holding(struct arena *arena, const struct slurm_holding *holding)
{
    struct amount most = {0};
    for (size_t i = 0; i < holding->readings.count; i++) {
        struct slurm_gres_items items;
        if (!slurm_gres_items_parse(arena, holding->readings.items[i], &items))
            continue;
        uint64_t gpus = slurm_gres_items_total(items, GRES_GPU),
                 shares = slurm_gres_items_total(items, GRES_SHARD) +
                          slurm_gres_items_total(items, GRES_MPS);
        most.gpus = gpus > most.gpus ? gpus : most.gpus;
        most.shares = shares > most.shares ? shares : most.shares;
    }
    return most;
}

static void subtract_seen(const struct node *node, const char *job, struct amount *amount)
{
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        for (const struct holder *holder = gpu->holders; holder < gpu->holders + gpu->n_holders;
             holder++) {
            if (!text_equal(holder->job, job))
                continue;
            amount->gpus -= !holder->shares && amount->gpus;
            amount->shares -= holder->shares < amount->shares ? holder->shares : amount->shares;
        }
    }
}

void alloc_list_unseen_holdings(const struct alloc *alloc, struct holding_sink sink)
{
    if (!alloc->slurm)
        return;
    AUTO(arena) arena = arena_new();
    const struct node **matched = slurm_source_match_nodes(alloc, arena);
    for (size_t n = 0; n < alloc->slurm->n_nodes; n++) {
        const struct slurm_node *slurm = &alloc->slurm->nodes[n];
        const struct node *node = matched[n];
        if (node && slurm_source_node(node) == slurm && !node->allocation.doubt && !node->n_missing)
            continue;
        for (size_t i = 0; i < slurm->n_holdings; i++) {
            const char *job = slurm->holdings[i].job->label;
            if (!sink.wants(sink.context, job))
                continue;
            struct amount amount = read_holding(arena, &slurm->holdings[i]);
            if (node)
                subtract_seen(node, job, &amount);
            sink.take(sink.context, job, (uint32_t)amount.gpus, amount.shares);
        }
    }
}
