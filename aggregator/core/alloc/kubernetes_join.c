#include "core/alloc/kubernetes_join.h"

#include "base/text.h"
#include "core/alloc/kubernetes_devices.h"

#include <inttypes.h>
#include <math.h>

#define ADMISSION_TIME (5 * SECOND) /* For the kubelet to give a bound pod its devices. */
#define MAX_COUNT 1000000
#define SHARES_WITHOUT_CAPACITY 100

static const struct holder_source pods = {.is_pod = true};

struct join {
    struct arena *arena;
    const struct kube_cache *cache;
    const struct kube_host *host;
    const struct node *node;
    const Pb__KubeletCheckpoint *checkpoint;
    struct kube_slot *slots;
    bool unnamed; /* Something is held, and it cannot be told what. */
    const char *doubt;
};

static uint64_t to_count(double value)
{
    return value < MAX_COUNT ? (uint64_t)value : MAX_COUNT;
}

/* With no `shares`, it has the whole GPU. */
static void add_holder(struct join *join, size_t position, struct holder holder)
{
    struct kube_slot *slot = &join->slots[position];
    slot->whole = slot->whole || !holder.shares;
    for (struct holder *same = slot->holders; same < slot->holders + slot->n_holders; same++) {
        if (text_equal(same->alt_id, holder.alt_id)) {
            same->shares = same->shares && holder.shares ? same->shares + holder.shares : 0;
            return;
        }
    }
    holder.source = &pods;
    ARENA_APPEND(join->arena, slot->holders, slot->n_holders, holder);
}

/* A static pod's kubelet_uid is the same each time that it runs, but its `key` is not. */
static struct holder holder_of_pod(const struct kube_pod *pod, uint64_t key, const char *container)
{
    return (struct holder){.job = pod->job,
                           .run_key = key,
                           .alt_id = pod->kubelet_uid,
                           .user = pod->namespace,
                           .name = container,
                           .started_at = pod->started_at};
}

/* Device plug-ins */

/* One resource on the node. The arrays are by GPU. */
struct resource {
    const char *name;
    uint64_t *offered, *used;
    uint64_t replicas; /* The most that one GPU is offered as. */
    uint64_t requested;
};

static bool offer_as_registered(const struct join *join, struct resource *resource)
{
    bool any = false;
    for (size_t r = 0; r < join->checkpoint->n_resources; r++) {
        const Pb__CheckpointResource *registered = join->checkpoint->resources[r];
        if (!text_equal(registered->name, resource->name))
            continue;
        for (size_t i = 0; i < registered->n_device_ids; i++) {
            size_t position = kube_find_plugin_device(join->node, registered->device_ids[i]);
            if (position != SIZE_MAX && ++resource->offered[position] > resource->replicas)
                resource->replicas++;
            any = true;
        }
    }
    return any;
}

static void offer_by_count(const struct join *join, struct resource *resource)
{
    const struct kube_node *listed = kube_host_node(join->host);
    const struct node *node = join->node;
    size_t members = node->n_missing;
    for (size_t i = 0; i < node->n_gpus; i++) {
        resource->offered[i] = !join->slots[i].advertised &&
                               kube_resource_suits(listed, resource->name, &node->gpus[i]);
        members += resource->offered[i];
    }
    uint64_t capacity = to_count(kube_amount_of(listed->capacity, resource->name));
    resource->replicas = members && capacity > members ? capacity / members : 1;
    for (size_t i = 0; i < node->n_gpus; i++)
        resource->offered[i] *= resource->replicas;
}

static void take_device(struct join *join, struct resource *resource, size_t position,
                        const char *id, struct holder holder)
{
    uint64_t offered = resource->offered[position];
    uint64_t replicas = offered ? offered : resource->replicas;
    struct kube_slot *slot = &join->slots[position];
    resource->used[position]++;
    holder.shares = replicas > 1 || kube_id_is_replica(id);
    slot->shares_used += holder.shares;
    if (holder.shares && slot->shares < replicas)
        slot->shares = replicas;
    add_holder(join, position, holder);
}

static void take_entry(struct join *join, struct resource *resource, struct holder holder,
                       const Pb__CheckpointEntry *entry, struct strings *named)
{
    for (size_t i = 0; i < entry->n_device_ids; i++) {
        const char *id = entry->device_ids[i];
        size_t position = kube_find_plugin_device(join->node, id);
        if (position == SIZE_MAX || strings_contain(*named, id))
            continue;
        strings_add(join->arena, named, id);
        take_device(join, resource, position, id, holder);
    }
}

/* Returns how many devices could be named. An init container's are given again to the containers
 * that follow it, so it is named only for those that no other has. */
static uint64_t take_entries(struct join *join, struct resource *resource,
                             const struct kube_pod *pod, uint64_t key)
{
    struct strings named = {0};
    for (int init = 0; init <= (pod->init_containers.count > 0); init++) {
        for (size_t i = 0; i < join->checkpoint->n_entries; i++) {
            const Pb__CheckpointEntry *entry = join->checkpoint->entries[i];
            if (text_equal(entry->pod_uid, pod->kubelet_uid) &&
                text_equal(entry->resource, resource->name) &&
                strings_contain(pod->init_containers, entry->container) == init)
                take_entry(join, resource, holder_of_pod(pod, key, entry->container), entry,
                           &named);
        }
    }
    return named.count;
}

static void take_pods(struct join *join, struct resource *resource)
{
    const struct node *node = join->node;
    mono_ns patience = ADMISSION_TIME + 2 * (mono_ns)node->interval_ms * MILLISECOND;
    uint64_t overdue = 0;
    KUBE_EACH (entry, join->host, KUBE_POD) {
        const struct kube_pod *pod = &entry->object->pod;
        uint64_t asked = to_count(ceil(kube_amount_of(pod->requests, resource->name)));
        uint64_t named = asked ? take_entries(join, resource, pod, entry->key) : 0;
        resource->requested += asked;
        join->unnamed = join->unnamed || named < asked;
        if (named < asked && node->sampled_at - pod->started_at > patience)
            overdue += asked - named;
    }
    if (overdue)
        join->doubt = arena_printf(
            join->arena, "pods have %" PRIu64 " of %s that %s", overdue, resource->name,
            node->inventory->checkpoint
                ? "the kubelet's checkpoint does not tie to a GPU"
                : "cannot be named, as the agent sees no kubelet checkpoint");
}

static uint64_t left_on(const struct resource *resource, size_t position)
{
    uint64_t offered = resource->offered[position], used = resource->used[position];
    return offered > used ? offered - used : 0;
}

/* The scheduler goes by the node's count alone. If that is less than the GPUs make up, the last
 * ones stand for those that it leaves out, and idle ones before held ones. */
static void keep_to_allocatable(const struct join *join, struct resource *resource)
{
    const struct node *node = join->node;
    uint64_t allocatable =
        to_count(kube_amount_of(kube_host_node(join->host)->allocatable, resource->name));
    uint64_t room = allocatable > resource->requested ? allocatable - resource->requested : 0;
    uint64_t offered = 0, left = 0;
    for (size_t i = 0; i < node->n_gpus; i++) {
        offered += node->gpus[i].facts.condition ? 0 : resource->offered[i];
        left += node->gpus[i].facts.condition ? 0 : left_on(resource, i);
    }
    for (int held = 0; held < 2; held++) {
        for (size_t i = node->n_gpus; i--;) {
            bool excess =
                offered > allocatable || (left > room && left_on(resource, i) && !join->unnamed);
            if (!excess || node->gpus[i].facts.condition || (resource->used[i] && !held))
                continue;
            offered -= resource->offered[i];
            left -= left_on(resource, i);
            resource->offered[i] = 0;
        }
    }
}

static void take_resource(struct join *join, const char *name)
{
    size_t n_gpus = join->node->n_gpus;
    struct resource resource = {name, arena_alloc(join->arena, n_gpus * sizeof(uint64_t)),
                                .used = arena_alloc(join->arena, n_gpus * sizeof(uint64_t))};
    if (!offer_as_registered(join, &resource))
        offer_by_count(join, &resource);
    for (size_t i = 0; i < n_gpus; i++)
        if (resource.offered[i] > 1)
            join->slots[i].shares = resource.offered[i];
    take_pods(join, &resource);
    keep_to_allocatable(join, &resource);
    for (size_t i = 0; i < n_gpus; i++)
        join->slots[i].advertised |= resource.offered[i] > 0;
}

static void take_resources(struct join *join, struct kube_amounts amounts, struct strings *taken)
{
    for (size_t i = 0; i < amounts.count; i++) {
        if (!strings_contain(*taken, amounts.items[i].name)) {
            strings_add(join->arena, taken, amounts.items[i].name);
            take_resource(join, amounts.items[i].name);
        }
    }
}

/* DRA */

static bool is_in_pool(const struct kube_slice *slice, const char *driver, const char *pool)
{
    return text_equal(slice->driver, driver) && text_equal(slice->pool, pool);
}

static bool is_superseded(const struct kube_host *host, const struct kube_slice *slice)
{
    KUBE_EACH (other, host, KUBE_SLICE)
        if (other->object->slice.generation > slice->generation &&
            is_in_pool(&other->object->slice, slice->driver, slice->pool))
            return true;
    return false;
}

static bool has_taint_rule(const struct join *join, const char *pool, const char *driver,
                           const char *device)
{
    const struct kube_host *rules =
        kube_cache_host(join->cache, arena_concat(join->arena, KUBE_POOL_PREFIX, pool, ""));
    if (!rules)
        return false;
    KUBE_EACH (entry, rules, KUBE_TAINT_RULE) {
        const struct kube_taint_rule *rule = &entry->object->rule;
        if ((!rule->driver || text_equal(rule->driver, driver)) &&
            (!rule->device || text_equal(rule->device, device)))
            return true;
    }
    return false;
}

static bool is_tainted(const struct join *join, const struct kube_slice *slice,
                       const struct kube_device *device)
{
    return device->tainted || (join->cache->entries[KUBE_TAINT_RULE] &&
                               (has_taint_rule(join, slice->pool, slice->driver, device->name) ||
                                has_taint_rule(join, "", slice->driver, device->name)));
}

/* What a shareable device's shares measure: its memory in GiB, or else its first capacity. */
struct measure {
    const char *capacity; /* NULL if it has none. */
    double unit;
    uint64_t shares;
};

static struct measure measure_of(const struct kube_device *device)
{
    if (!device->capacity.count)
        return (struct measure){.unit = 1, .shares = SHARES_WITHOUT_CAPACITY};
    const char *name =
        kube_amount_of(device->capacity, "memory") > 0 ? "memory" : device->capacity.items->name;
    double total = kube_amount_of(device->capacity, name);
    double unit = total >= 2 * GIB ? GIB : total >= 1 && total <= MAX_COUNT ? 1 : total / 100;
    return (struct measure){name, unit, to_count(fmax(1, total / unit))};
}

/* A device that a current slice has, and that is one of the node's GPUs. */
struct offer {
    const struct kube_slice *slice;
    const struct kube_device *device;
    size_t position;
    double *consumed; /* Of each of its capacities. */
};

struct offers {
    struct offer *items;
    size_t count;
};

static struct offers take_slices(struct join *join)
{
    struct offers offers = {0};
    KUBE_EACH (entry, join->host, KUBE_SLICE) {
        const struct kube_slice *slice = &entry->object->slice;
        size_t count = is_superseded(join->host, slice) ? 0 : slice->n_devices;
        for (size_t i = 0; i < count; i++) {
            const struct kube_device *device = &slice->devices[i];
            size_t position = kube_find_dra_device(join->node, device);
            if (position == SIZE_MAX)
                continue;
            struct kube_slot *slot = &join->slots[position];
            slot->advertised = true;
            slot->tainted = slot->tainted || is_tainted(join, slice, device);
            slot->shares = device->shareable ? measure_of(device).shares : slot->shares;
            double *consumed = arena_alloc(join->arena, device->capacity.count * sizeof(double));
            ARENA_APPEND(join->arena, offers.items, offers.count,
                         (struct offer){slice, device, position, consumed});
        }
    }
    return offers;
}

static const struct offer *find_offer(struct offers offers, const struct kube_result *result)
{
    for (size_t i = 0; i < offers.count; i++)
        if (text_equal(offers.items[i].device->name, result->device) &&
            is_in_pool(offers.items[i].slice, result->driver, result->pool))
            return &offers.items[i];
    return NULL;
}

/* Returns the shares that the result has. Once any capacity is used up, none are left. */
static uint64_t consume(const struct offer *offer, const struct kube_result *result,
                        struct kube_slot *slot)
{
    struct kube_amounts capacity = offer->device->capacity;
    struct measure measure = measure_of(offer->device);
    uint64_t used = capacity.count ? 1 : slot->shares_used + 1;
    for (size_t i = 0; i < capacity.count; i++) {
        offer->consumed[i] += kube_amount_of(result->consumed, capacity.items[i].name);
        if (offer->consumed[i] >= capacity.items[i].value)
            used = measure.shares;
        else if (text_equal(capacity.items[i].name, measure.capacity))
            used = to_count(fmax((double)used, ceil(offer->consumed[i] / measure.unit)));
    }
    slot->shares_used = used > slot->shares_used ? used : slot->shares_used;
    return to_count(
        fmax(1, ceil(kube_amount_of(result->consumed, measure.capacity) / measure.unit)));
}

/* The scheduler reserves a claim before it binds the pod, and frees it after the pod's end. */
static struct holder holder_of_consumer(const struct join *join, const struct kube_object *object,
                                        struct kube_consumer consumer)
{
    const struct kube_claim *claim = &object->claim;
    const struct kube_ended *ended = kube_host_ended(join->host, consumer.uid);
    const struct kube_pod *pod =
        ended ? &ended->object->pod : kube_host_pod(join->host, consumer.uid);
    if (!pod)
        return (struct holder){.job =
                                   arena_concat(join->arena, claim->namespace, "/", consumer.name),
                               .alt_id = consumer.uid,
                               .run_key = kube_key_of(consumer.uid),
                               .user = claim->namespace,
                               .started_at = object->read_at};
    size_t i = 0;
    while (i < pod->n_uses && !text_equal(pod->uses[i].claim, claim->name))
        i++;
    return holder_of_pod(pod, kube_key_of(consumer.uid),
                         i < pod->n_uses ? pod->uses[i].container : NULL);
}

static void take_result(struct join *join, const struct kube_entry *entry,
                        const struct kube_result *result, const struct offer *offer)
{
    const struct kube_claim *claim = &entry->object->claim;
    uint64_t shares = result->is_share && offer->device->shareable
                          ? consume(offer, result, &join->slots[offer->position])
                          : 0;
    size_t count = claim->n_pods;
    for (size_t i = 0; i < count; i++) {
        struct holder holder = holder_of_consumer(join, entry->object, claim->pods[i]);
        holder.shares = shares > count ? shares / count : shares > 0;
        add_holder(join, offer->position, holder);
    }
}

static void take_claims(struct join *join, struct offers offers)
{
    KUBE_EACH (entry, join->host, KUBE_CLAIM) {
        const struct kube_claim *claim = &entry->object->claim;
        for (size_t i = 0; i < claim->n_results; i++) {
            const struct kube_result *result = &claim->results[i];
            const struct offer *offer = find_offer(offers, result);
            if (offer) {
                take_result(join, entry, result, offer);
                continue;
            }
            join->unnamed = true;
            join->doubt = arena_printf(
                join->arena,
                "a claim has the device %s of %s, which no ResourceSlice ties to a GPU",
                result->device, result->driver);
        }
    }
}

/* Pods that have one whole GPU together, as through one claim, get a share each. Then each has its
 * own load, and the GPU's time is counted once. */
static void settle(struct kube_slot *slot)
{
    if (slot->whole && slot->n_holders > 1) {
        for (size_t i = 0; i < slot->n_holders; i++)
            slot->holders[i].shares = 1;
        slot->whole = false;
        slot->shares = slot->shares_used = slot->n_holders;
    }
    slot->shares_used = slot->whole ? 0 : slot->shares_used;
    slot->shares = slot->shares > slot->shares_used ? slot->shares : slot->shares_used;
}

static const char *find_blindness(struct arena *arena, const struct kube_cache *cache,
                                  const struct kube_host *host, const struct node *node)
{
    if (kube_cache_failure(cache))
        return kube_cache_failure(cache);
    if (!kube_host_node(host))
        return "Kubernetes has no node of this name";
    const Pb__KubeletCheckpoint *checkpoint = node->inventory->checkpoint;
    if (!checkpoint || !checkpoint->failure)
        return NULL;
    /* Without a device plug-in, the checkpoint has nothing to say. */
    bool needed = kube_host_node(host)->capacity.count > 0;
    KUBE_EACH (entry, host, KUBE_POD)
        needed = needed || entry->object->pod.requests.count;
    return needed ? arena_printf(arena, "the kubelet's checkpoint cannot be used: %s",
                                 checkpoint->failure)
                  : NULL;
}

struct kube_join kubernetes_join(struct arena *arena, const struct kube_cache *cache,
                                 const struct kube_host *host, const struct node *node)
{
    static const Pb__KubeletCheckpoint no_checkpoint = PB__KUBELET_CHECKPOINT__INIT;
    struct join join = {arena,
                        cache,
                        host,
                        node,
                        node->inventory->checkpoint ? node->inventory->checkpoint : &no_checkpoint,
                        .slots = arena_alloc(arena, node->n_gpus * sizeof(*join.slots))};
    const char *blindness = find_blindness(arena, cache, host, node);
    if (!blindness) {
        struct strings taken = {0};
        take_resources(&join, kube_host_node(host)->capacity, &taken);
        KUBE_EACH (entry, host, KUBE_POD)
            take_resources(&join, entry->object->pod.requests, &taken);
        take_claims(&join, take_slices(&join));
    }
    for (struct kube_slot *slot = join.slots; slot < join.slots + node->n_gpus; slot++) {
        settle(slot);
        bool full = slot->whole || (slot->shares && slot->shares_used == slot->shares);
        slot->unknown = blindness || (join.unnamed && !full);
    }
    return (struct kube_join){join.slots, text_or(blindness, join.doubt), blindness != NULL};
}
