#include "core/query/aggregate.h"

#include "base/text.h"
#include "core/cluster/hash.h"

static int compare_labels(struct labels a, struct labels b)
{
    int order = 0;
    for (size_t i = 0; !order && i < a.count && i < b.count; i++) {
        order = text_compare(a.items[i]->name, b.items[i]->name);
        order = order ? order : text_compare(a.items[i]->value, b.items[i]->value);
    }
    return order ? order : COMPARE(b.count, a.count);
}

static int compare_keys(const struct aggregate_key *a, const struct aggregate_key *b)
{
    int order = COMPARE(a->simulated, b->simulated);
    order = order ? order : compare_labels(a->labels, b->labels);
    order = order ? order : COMPARE(a->vendor, b->vendor);
    order = order ? order : text_compare(a->names.model, b->names.model);
    order = order ? order : text_compare(a->names.profile, b->names.profile);
    order = order ? order : text_compare(a->names.type, b->names.type);
    order = order ? order : text_compare(a->names.driver, b->names.driver);
    order = order ? order : text_compare(a->names.driver_version, b->names.driver_version);
    order = order ? order : COMPARE(a->has_memory_bytes, b->has_memory_bytes);
    order = order ? order : COMPARE(a->memory_bytes, b->memory_bytes);
    return order || !a->settings ? order : gpu_settings_compare(a->settings, b->settings);
}

static struct aggregate_group *find_group(struct aggregate *aggregate,
                                          const struct aggregate_key *key)
{
    const uint64_t numbers[] = {
        key->vendor,       key->simulated,   key->has_memory_bytes,
        key->memory_bytes, key->labels_hash, key->settings ? gpu_settings_hash(key->settings) : 0};
    uint64_t hash = hash_bytes(gpu_names_hash(&key->names), numbers, sizeof(numbers));

    struct aggregate_group *group = hash_map_get(&aggregate->by_key, hash);
    if (!group) {
        group = ARENA_NEW(aggregate->arena, struct aggregate_group);
        group->key = *key;
        hash_map_put(aggregate->arena, &aggregate->by_key, hash, group);
        ARENA_APPEND(aggregate->arena, aggregate->groups, aggregate->n_groups, group);
    }
    return group;
}

/* A key is made of these facts, and a look-up by them need not read its texts. */
static uint64_t hash_facts(const struct gpu *gpu, bool simulated, bool by_settings)
{
    const uint64_t facts[] = {gpu->facts.names_hash, gpu->facts.vendor, simulated,
                              gpu->facts.has_memory_bytes, gpu->facts.memory_bytes};
    return hash_bytes(by_settings ? gpu->settings_hash : 0, facts, sizeof(facts));
}

const struct aggregate_key *aggregate_known_key(const struct aggregate *aggregate,
                                                const struct gpu *gpu, bool simulated,
                                                bool by_settings)
{
    const struct aggregate_group *group =
        hash_map_get(&aggregate->by_facts, hash_facts(gpu, simulated, by_settings));
    return group ? &group->key : NULL;
}

static struct aggregate_group *find_group_of(struct aggregate *aggregate,
                                             const struct aggregate_key *key, const struct gpu *gpu)
{
    uint64_t hash = hash_facts(gpu, key->simulated, key->settings != NULL);
    struct aggregate_group *group = hash_map_get(&aggregate->by_facts, hash);
    if (!group)
        hash_map_put(aggregate->arena, &aggregate->by_facts, hash,
                     group = find_group(aggregate, key));
    return group;
}

/* The groups that a class is in. */
struct membership {
    struct aggregate_group *group;
    struct membership *next;
};

void aggregate_add(struct aggregate *aggregate, const struct aggregate_key *key,
                   struct node_class *node_class, const struct gpu *gpu,
                   const struct availability *availability, uint64_t shares)
{
    aggregate->n_nodes += node_class->data ? 0 : node_class->count;
    aggregate->has_age = aggregate->has_age || node_class->has_age;
    if (node_class->status.age_ms + gpu->facts.use.extra_age_ms > aggregate->oldest_ms)
        aggregate->oldest_ms = node_class->status.age_ms + gpu->facts.use.extra_age_ms;

    struct aggregate_group *group = find_group_of(aggregate, key, gpu);
    if (group->last_class != node_class) {
        node_class->data =
            arena_copy(aggregate->arena, &(struct membership){group, node_class->data},
                       sizeof(struct membership));
        group->last_class = node_class;
        group->on_last_class = 0;
    }
    Pb__State state = availability->state;
    if (state == PB__STATE__STATE_FREE && ++group->on_last_class > group->most_per_node)
        group->most_per_node = group->on_last_class;
    group->gpus += node_class->count;
    group->free += state == PB__STATE__STATE_FREE ? node_class->count : 0;
    group->held += availability->held ? node_class->count : 0;
    group->unavailable += state == PB__STATE__STATE_UNAVAILABLE ? node_class->count : 0;
    group->shard +=
        gpu->facts.share_kind == PB__SHARE_KIND__SHARE_KIND_SHARD ? shares * node_class->count : 0;
    group->mps +=
        gpu->facts.share_kind == PB__SHARE_KIND__SHARE_KIND_MPS ? shares * node_class->count : 0;
}

void aggregate_add_node(struct aggregate *aggregate, const struct aggregate_key *key,
                        const struct aggregate_group *counted, const char *node)
{
    struct aggregate_group *group = find_group(aggregate, key);
    group->gpus += counted->gpus;
    group->free += counted->free;
    group->held += counted->held;
    group->unavailable += counted->unavailable;
    group->shard += counted->shard;
    group->mps += counted->mps;
    if (counted->free > group->most_per_node)
        group->most_per_node = counted->free;
    strings_add(aggregate->arena, &group->nodes, node);
}

static int compare_groups(const void *a, const void *b)
{
    return compare_keys(&(*(struct aggregate_group *const *)a)->key,
                        &(*(struct aggregate_group *const *)b)->key);
}

void aggregate_sort(struct aggregate *aggregate)
{
    sort(aggregate->groups, aggregate->n_groups, sizeof(*aggregate->groups), compare_groups);
}

void aggregate_finish(struct aggregate *aggregate, const struct node_classes *classes)
{
    for (size_t n = 0; n < classes->nodes.count; n++)
        for (struct membership *in = classes->class_of[n] ? classes->class_of[n]->data : NULL; in;
             in = in->next)
            strings_add(aggregate->arena, &in->group->nodes, node_list_name(classes->nodes, n));
    aggregate_sort(aggregate);
}
