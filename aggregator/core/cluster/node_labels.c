#include "core/cluster/node_labels.h"

#include "base/text.h"
#include "core/cluster/hash.h"

#define CLIQUE_LABEL "clique"

static uint64_t hash_labels(struct labels labels)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < labels.count; i++)
        hash = hash_text(hash_text(hash, labels.items[i]->name), labels.items[i]->value);
    return hash;
}

static bool rule_covers(const struct label_rule *rule, const struct node *node)
{
    return !rule->nodes || hostlist_contains(rule->nodes, node->name) ||
           (node->aliased && hostlist_contains(rule->nodes, node->inventory->node));
}

/* Every GPU that could be granted must be in the clique, or `--same clique` would mislead. */
static void add_clique(struct arena *arena, const struct node *node, struct labels *labels)
{
    const Pb__Card *first = NULL;
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        const Pb__Card *card = gpu->device->card;
        bool joined = card && card->fabric_cluster && card->has_fabric_clique;
        if (!joined && gpu_has_failed(gpu))
            continue;
        first = first ? first : card;
        if (!joined || card->fabric_clique != first->fabric_clique ||
            !text_equal(card->fabric_cluster, first->fabric_cluster))
            return;
    }
    if (!first)
        return;
    struct error err;
    Pb__Label *label =
        label_new(arena, CLIQUE_LABEL,
                  arena_printf(arena, "%s.%u", first->fabric_cluster, first->fabric_clique));
    if (label_check(label, &err))
        labels_add_missing(arena, labels, (struct labels){&label, 1});
}

static int compare_labels(const void *a, const void *b)
{
    return strcmp((*(Pb__Label *const *)a)->name, (*(Pb__Label *const *)b)->name);
}

/* A selector then reads a node's labels from a few neighbouring cache lines. */
static struct labels copy_to_block(struct labels labels)
{
    size_t size = labels.count * (sizeof(Pb__Label *) + sizeof(Pb__Label));
    for (size_t i = 0; i < labels.count; i++)
        size += strlen(labels.items[i]->name) + strlen(labels.items[i]->value) + 2;
    Pb__Label **items = xcalloc(1, size), *copies = (Pb__Label *)(items + labels.count);
    char *end = (char *)(copies + labels.count);
    for (size_t i = 0; i < labels.count; i++) {
        pb__label__init(items[i] = &copies[i]);
        end = stpcpy(copies[i].name = end, labels.items[i]->name) + 1;
        end = stpcpy(copies[i].value = end, labels.items[i]->value) + 1;
    }
    return (struct labels){items, labels.count};
}

void node_labels_refresh(struct node *node, const struct policy *policy, bool merged)
{
    uint64_t source_hash = hash_labels(node->allocation.labels);
    if (!merged && source_hash == node->labels.source_hash)
        return;
    node->labels.source_hash = source_hash;

    AUTO(arena) arena = arena_new();
    struct labels all = {0};
    for (size_t i = 0; i < policy->label_rules.count; i++)
        if (rule_covers(&policy->label_rules.items[i], node))
            labels_add_missing(arena, &all, policy->label_rules.items[i].labels);
    labels_add_missing(arena, &all, PB_LABELS(node->inventory, labels));
    labels_add_missing(arena, &all, node->allocation.labels);
    add_clique(arena, node, &all);
    sort(all.items, all.count, sizeof(*all.items), compare_labels);

    uint64_t hash = hash_labels(all);
    if (hash == node->labels.hash)
        return;
    free(node->labels.list.items);
    node->labels.list = all.count ? copy_to_block(all) : (struct labels){0};
    node->labels.hash = hash;
}
