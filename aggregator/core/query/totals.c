/* The queries that count GPUs: `status` and `inventory`. */
#include "base/text.h"
#include "core/claims/authority.h"
#include "core/cluster/hash.h"
#include "core/placement/filter.h"
#include "core/query/aggregate.h"
#include "core/query/handlers.h"
#include "core/query/leader.h"

#include <string.h>

Pb__StatusReply *answer_status(const struct query *query, const Pb__StatusRequest *request)
{
    (void)request;
    const struct counters *counters = query->counters;
    struct node_classes classes = node_classes_find(
        query_context(query), &(struct filter){.given = PB_NEW(query->arena, filter)}, false);

    Pb__StatusReply *reply = PB_NEW(query->arena, status_reply);
    reply->version = GPUROLL_VERSION;
    reply->aggregator = (char *)cluster_policy(query->cluster)->name;
    PB_SET(reply, authority, authority_grants_now(query->claims, query->now));
    PB_SET(reply, uptime_ms, (uint64_t)((query->now - query->started_at) / MILLISECOND));
    PB_SET(reply, reports_received, counters->reports_received);
    PB_SET(reply, reports_rejected, counters->reports_rejected);
    PB_SET(reply, requests_received, counters->requests_received);
    PB_SET(reply, requests_rejected, counters->requests_rejected);
    PB_SET(reply, keys_refused, counters->keys_refused);
    PB_SET(reply, connections_cut, counters->connections_cut);
    PB_SET(reply, reports_dropped, counters->reports_dropped);
    PB_SET(reply, replies_dropped, counters->replies_dropped);
    mono_ns backlog = cluster_policy(query->cluster)->backlog;
    if (backlog)
        PB_SET(reply, behind_ms, (uint64_t)(backlog / MILLISECOND));
    PB_SET(reply, nodes, (uint32_t)classes.nodes.count);
    reply->has_nodes_fresh = reply->has_nodes_simulated = reply->has_gpus = true;
    reply->has_shard = reply->has_mps = reply->has_nodes_without_authority = true;
    PB_SET(reply, claims, HASH_COUNT(query->claims->table.claims));
    reply->store_failure = query->claims->store_failure;
    if (query->claims->replica.shared)
        reply->leader = leader_describe(query->claims, query->arena, query->now);

    for (size_t k = 0; k < classes.count; k++) {
        const struct node_class *node_class = node_classes_get(&classes, k);
        const struct node *node = node_class->example;
        reply->nodes_fresh += node_class->status.stale ? 0 : node_class->count;
        reply->nodes_simulated += node->facts.simulated ? node_class->count : 0;
        reply->nodes_without_authority += node->facts.lacks_authority ? node_class->count : 0;
        reply->gpus += (uint32_t)node->n_gpus * node_class->count;
        uint64_t age_ms = node_class->status.age_ms + node_extra_age_ms(node);
        if (!node_class->status.stale && age_ms >= reply->age_ms)
            PB_SET(reply, age_ms, age_ms);
        for (size_t i = 0; i < node->n_gpus; i++) {
            reply->shard +=
                gpu_shares(&node->gpus[i], PB__SHARE_KIND__SHARE_KIND_SHARD) * node_class->count;
            reply->mps +=
                gpu_shares(&node->gpus[i], PB__SHARE_KIND__SHARE_KIND_MPS) * node_class->count;
        }
    }
    return reply;
}

enum grouping {
    BY_MODEL,
    BY_VENDOR,
    BY_TYPE,
    BY_DRIVER,
    BY_MEMORY,
    BY_NODE,
    BY_LABELS,
    BY_FIRMWARE, /* This and the rest are of struct gpu_settings. */
    BY_POWER_LIMIT,
    BY_ECC,
    BY_LINKS,
    BY_PCIE,
    BY_CLIQUE,
    BY_GPUS,
    BY_ADAPTERS,
    GROUPINGS,
};

static bool read_label_grouping(const struct query *query, const char *name, struct strings *names)
{
    if (!label_check_name(name, query->err))
        return FAIL_WITHIN(query->err, "cannot group by that label");
    if (!strings_contain(*names, name))
        strings_add(query->arena, names, name);
    return names->count <= MAX_LABELS_IN_QUERY ||
           FAIL(query->err, ERR_INVALID, "cannot group by more than %d labels",
                MAX_LABELS_IN_QUERY);
}

static bool read_groupings(const struct query *query, struct strings words, bool *by,
                           struct strings *label_names)
{
    static const char *names[GROUPINGS] = {
        [BY_MODEL] = "model",
        [BY_VENDOR] = "vendor",
        [BY_TYPE] = "type",
        [BY_DRIVER] = "driver",
        [BY_MEMORY] = "memory",
        [BY_NODE] = "node",
        [BY_FIRMWARE] = "firmware",
        [BY_POWER_LIMIT] = "power_limit",
        [BY_ECC] = "ecc",
        [BY_LINKS] = "links",
        [BY_PCIE] = "pcie",
        [BY_CLIQUE] = "clique",
        [BY_GPUS] = "gpus",
        [BY_ADAPTERS] = "adapters",
        [BY_LABELS] = BY_ALL_LABELS,
    };
    struct strings known = {names, GROUPINGS};
    for (size_t i = 0; i < words.count; i++) {
        const char *label = text_after(words.items[i], BY_LABEL);
        if (label && !read_label_grouping(query, label, label_names))
            return false;
        if (!label && !strings_contain(known, words.items[i]))
            return FAIL(query->err, ERR_INVALID, "cannot group by '%.100s'; %s", words.items[i],
                        text_suggest(query->arena, words.items[i], known));
    }
    for (size_t i = 0; i < GROUPINGS; i++)
        by[i] = words.count ? strings_contain(words, names[i]) : i == BY_MODEL;
    return true;
}

static bool is_by_settings(const bool *by)
{
    return memchr(by + BY_FIRMWARE, true, GROUPINGS - BY_FIRMWARE) != NULL;
}

static struct gpu_settings *choose_settings(struct arena *arena, const bool *by,
                                            const struct node *node, const struct gpu *gpu)
{
    static const enum grouping groupings[GPU_SETTINGS] = {
        [SETTING_POWER_LIMIT] = BY_POWER_LIMIT,
        [SETTING_ECC] = BY_ECC,
        [SETTING_LINKS] = BY_LINKS,
        [SETTING_PCIE_WIDTH] = BY_PCIE,
        [SETTING_PCIE_GENERATION] = BY_PCIE,
        [SETTING_CLIQUE] = BY_CLIQUE,
        [SETTING_NODE_GPUS] = BY_GPUS,
        [SETTING_NODE_ADAPTERS] = BY_ADAPTERS,
    };
    struct gpu_settings settings =
        gpu_settings_of(gpu->device, by[BY_GPUS] ? gpu_settings_count_cards(node->inventory) : 0,
                        node->inventory->n_nics);
    settings.firmware = by[BY_FIRMWARE] ? settings.firmware : NULL;
    settings.fabric_cluster = by[BY_CLIQUE] ? settings.fabric_cluster : NULL;
    for (size_t i = 0; i < GPU_SETTINGS; i++)
        settings.numbers[i] = by[groupings[i]] ? settings.numbers[i] : 0;
    return arena_copy(arena, &settings, sizeof(settings));
}

static void describe_settings(const struct gpu_settings *settings, Pb__InventoryGroup *out)
{
    out->firmware = (char *)settings->firmware;
    out->fabric_cluster = (char *)settings->fabric_cluster;
#define SHOW(field, setting)                                                                       \
    if (settings->numbers[setting])                                                                \
    PB_SET(out, field, (__typeof__(out->field))(settings->numbers[setting] - 1))
    SHOW(power_limit_watts, SETTING_POWER_LIMIT);
    SHOW(ecc, SETTING_ECC);
    SHOW(links, SETTING_LINKS);
    SHOW(pcie_width, SETTING_PCIE_WIDTH);
    SHOW(pcie_generation, SETTING_PCIE_GENERATION);
    SHOW(fabric_clique, SETTING_CLIQUE);
    SHOW(node_gpus, SETTING_NODE_GPUS);
    SHOW(node_adapters, SETTING_NODE_ADAPTERS);
}

static struct aggregate_key inventory_key(struct arena *arena, const bool *by,
                                          const struct node *node, const struct gpu *gpu)
{
    struct gpu_names names = gpu_names_of(gpu);
    return (struct aggregate_key){
        .names.model = by[BY_MODEL] ? names.model : NULL,
        .names.profile = by[BY_MODEL] ? names.profile : NULL,
        .names.type = by[BY_TYPE] ? names.type : NULL,
        .names.driver = by[BY_DRIVER] ? names.driver : NULL,
        .names.driver_version = by[BY_DRIVER] ? names.driver_version : NULL,
        .vendor = by[BY_VENDOR] ? gpu->facts.vendor : PB__VENDOR__VENDOR_UNSPECIFIED,
        .has_memory_bytes = by[BY_MEMORY] && gpu->facts.has_memory_bytes,
        .memory_bytes = by[BY_MEMORY] ? gpu->facts.memory_bytes : 0,
        .settings = is_by_settings(by) ? choose_settings(arena, by, node, gpu) : NULL,
        .simulated = node->facts.simulated,
    };
}

static Pb__InventoryGroup *describe_inventory_group(struct arena *arena,
                                                    const struct aggregate_group *group)
{
    const struct aggregate_key *key = &group->key;
    Pb__InventoryGroup *out = PB_NEW(arena, inventory_group);
    out->model = (char *)key->names.model;
    out->profile = (char *)key->names.profile;
    out->type = (char *)key->names.type;
    out->driver = (char *)key->names.driver;
    out->driver_version = (char *)key->names.driver_version;
    if (key->vendor)
        PB_SET(out, vendor, key->vendor);
    PB_COPY(out, key, memory_bytes);
    if (key->settings)
        describe_settings(key->settings, out);
    for (size_t i = 0; i < key->labels.count; i++)
        if (key->labels.items[i]->value)
            PB_ADD(arena, out, labels, key->labels.items[i]);
    PB_SET(out, gpus, group->gpus);
    PB_SET(out, free, group->free);
    PB_SET(out, held, group->held);
    PB_SET(out, unavailable, group->unavailable);
    PB_SET(out, shard, group->shard);
    PB_SET(out, mps, group->mps);
    out->has_simulated = out->simulated = key->simulated;
    return out;
}

static void add_class(struct aggregate *aggregate, const struct filter *filter, const bool *by,
                      struct node_class *node_class)
{
    const struct node *node = node_class->example;
    bool by_settings = is_by_settings(by);
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        if (filter_judge(filter, gpu, &node_class->status) != FILTER_MATCH)
            continue;
        const struct aggregate_key *known =
            aggregate_known_key(aggregate, gpu, node->facts.simulated, by_settings);
        struct aggregate_key key = known ? *known : inventory_key(aggregate->arena, by, node, gpu);
        struct availability availability = availability_of(gpu, &node_class->status);
        aggregate_add(aggregate, &key, node_class, gpu, &availability, gpu->facts.shares);
    }
}

static void list_groups(const struct aggregate *aggregate, Pb__InventoryReply *reply)
{
    for (size_t i = 0; i < aggregate->n_groups; i++) {
        Pb__InventoryGroup *group =
            describe_inventory_group(aggregate->arena, aggregate->groups[i]);
        group->nodes = hostlist_fold_sorted(aggregate->arena, aggregate->groups[i]->nodes);
        PB_ADD(aggregate->arena, reply, groups, group);
    }
}

/* Makes each class's data the aggregate of one of its nodes. */
static void count_examples(struct arena *arena, const struct filter *filter, const bool *by,
                           const struct node_classes *classes)
{
    for (size_t k = 0; k < classes->count; k++) {
        struct node_class *node_class = node_classes_get(classes, k), alone = *node_class;
        alone.count = 1;
        struct aggregate own = {.arena = arena};
        add_class(&own, filter, by, &alone);
        aggregate_sort(&own);
        node_class->data = arena_copy(arena, &own, sizeof(own));
    }
}

static struct aggregate_key with_labels(struct arena *arena, struct aggregate_key key,
                                        const bool *by, struct strings names,
                                        const struct node *node)
{
    if (by[BY_LABELS]) {
        key.labels = node->labels.list;
        key.labels_hash = node->labels.hash;
        return key;
    }
    key.labels =
        (struct labels){arena_alloc(arena, names.count * sizeof(Pb__Label *)), names.count};
    for (size_t i = 0; i < names.count; i++) {
        const char *value = labels_find(node->labels.list, names.items[i]);
        key.labels.items[i] = label_new(arena, names.items[i], value);
        key.labels_hash = hash_text(key.labels_hash, value);
    }
    return key;
}

/* Simulated nodes come last. */
static void list_groups_by_node(struct arena *arena, const bool *by, struct strings label_names,
                                const struct node_classes *classes, Pb__InventoryReply *reply)
{
    for (int simulated = 0; simulated < 2; simulated++) {
        for (size_t n = 0; n < classes->nodes.count; n++) {
            if (!classes->class_of[n] || classes->nodes.summaries[n].simulated != simulated)
                continue;
            const struct aggregate *own = classes->class_of[n]->data;
            for (size_t i = 0; i < own->n_groups; i++) {
                struct aggregate_group counted = *own->groups[i];
                if (by[BY_LABELS] || label_names.count)
                    counted.key =
                        with_labels(arena, counted.key, by, label_names, classes->nodes.items[n]);
                Pb__InventoryGroup *group = describe_inventory_group(arena, &counted);
                group->node = group->nodes = (char *)node_list_name(classes->nodes, n);
                PB_ADD(arena, reply, groups, group);
            }
        }
    }
}

static void list_groups_by_label(struct arena *arena, const bool *by, struct strings label_names,
                                 const struct node_classes *classes, Pb__InventoryReply *reply)
{
    struct aggregate all = {.arena = arena};
    for (size_t n = 0; n < classes->nodes.count; n++) {
        node_list_prefetch_labels(classes->nodes, n);
        const struct aggregate *own = classes->class_of[n] ? classes->class_of[n]->data : NULL;
        for (size_t i = 0; own && i < own->n_groups; i++) {
            struct aggregate_key key =
                with_labels(arena, own->groups[i]->key, by, label_names, classes->nodes.items[n]);
            aggregate_add_node(&all, &key, own->groups[i], node_list_name(classes->nodes, n));
        }
    }
    aggregate_sort(&all);
    list_groups(&all, reply);
}

Pb__InventoryReply *answer_inventory(const struct query *query, const Pb__InventoryRequest *request)
{
    struct filter filter;
    bool by[GROUPINGS];
    struct strings label_names = {0};
    if (!query_filter(query, request->filter, &filter) ||
        !read_groupings(query, PB_STRINGS(request, by), by, &label_names))
        return NULL;

    struct aggregate aggregate = {.arena = query->arena};
    struct node_classes classes = is_by_settings(by)
                                      ? node_classes_find_by_settings(query_context(query), &filter)
                                      : node_classes_find(query_context(query), &filter, false);
    for (size_t k = 0; k < classes.count; k++)
        add_class(&aggregate, &filter, by, node_classes_get(&classes, k));

    Pb__InventoryReply *reply = PB_NEW(query->arena, inventory_reply);
    if (by[BY_NODE] || by[BY_LABELS] || label_names.count) {
        count_examples(query->arena, &filter, by, &classes);
        (by[BY_NODE] ? list_groups_by_node : list_groups_by_label)(query->arena, by, label_names,
                                                                   &classes, reply);
    } else {
        aggregate_finish(&aggregate, &classes);
        list_groups(&aggregate, reply);
    }
    PB_SET(reply, gpus, 0);
    PB_SET(reply, nodes, aggregate.n_nodes);
    for (size_t i = 0; i < reply->n_groups; i++)
        reply->gpus += reply->groups[i]->gpus;
    if (aggregate.has_age)
        PB_SET(reply, age_ms, aggregate.oldest_ms);
    return reply;
}
