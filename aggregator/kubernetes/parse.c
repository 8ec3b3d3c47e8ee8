#include "kubernetes/parse.h"

#include "base/text.h"
#include "kubernetes/quantity.h"

#include <math.h>
#include <string.h>
#include <time.h>

#define MAX_TEXT_BYTES 1024
#define MAX_AMOUNTS 64
#define MAX_AGE_SECONDS (3650 * DAY / SECOND)

/* All that is kept goes through the functions that add it to `hash`. */
struct reader {
    struct arena *arena, *scratch;
    const struct kubernetes_options *options;
    struct kube_moment moment;
    uint64_t hash;
    const char *fault; /* The first field that is wrong. */
};

#define EACH_ITEM(item, array)                                                                     \
    for (size_t item##_at = 0; ((item) = json_array_get(array, item##_at)); item##_at++)

static void reject(struct reader *reader, const char *field)
{
    reader->fault = text_or(reader->fault, field);
}

/* A field may be missing or null, but must not be of another type. */
static json_t *typed(struct reader *reader, json_t *parent, const char *key, json_type type)
{
    json_t *json = json_object_get(parent, key);
    if (json && json_typeof(json) == type)
        return json;
    if ((json && !json_is_null(json)) || (parent && !json_is_object(parent)))
        reject(reader, key);
    return NULL;
}

static json_t *object_in(struct reader *reader, json_t *parent, const char *key)
{
    return typed(reader, parent, key, JSON_OBJECT);
}

static json_t *array_in(struct reader *reader, json_t *parent, const char *key)
{
    return typed(reader, parent, key, JSON_ARRAY);
}

static const char *text_in(struct reader *reader, json_t *parent, const char *key)
{
    const char *text = json_string_value(typed(reader, parent, key, JSON_STRING));
    return text && *text ? text : NULL;
}

static const char *need_text(struct reader *reader, json_t *parent, const char *key)
{
    const char *text = text_in(reader, parent, key);
    if (!text || strlen(text) > MAX_TEXT_BYTES)
        reject(reader, key);
    return text_or(text, "");
}

static bool flag_in(struct reader *reader, json_t *parent, const char *key)
{
    return !json_is_false(json_object_get(parent, key)) && typed(reader, parent, key, JSON_TRUE);
}

static const char *keep_text(struct reader *reader, const char *text)
{
    reader->hash = hash_text(reader->hash, text);
    return text ? text_clean(arena_strndup(reader->arena, text, strnlen(text, MAX_TEXT_BYTES)))
                : NULL;
}

static double keep_number(struct reader *reader, double number)
{
    reader->hash = hash_bytes(reader->hash, &number, sizeof(number));
    return number;
}

static bool keep_flag(struct reader *reader, bool flag)
{
    reader->hash = hash_number(reader->hash, flag);
    return flag;
}

static double quantity_in(struct reader *reader, json_t *parent, const char *key)
{
    const char *text = text_in(reader, parent, key);
    double value = 0;
    if (text && !quantity_parse(text, &value))
        reject(reader, key);
    return reader->fault ? 0 : value;
}

static void keep_amount(struct reader *reader, struct kube_amounts *amounts, const char *name,
                        double value)
{
    /* A pod that asks for so many resources makes its node unknown by those that are kept. */
    if (value > 0 && amounts->count < MAX_AMOUNTS)
        ARENA_APPEND(reader->arena, amounts->items, amounts->count,
                     (struct kube_amount){keep_text(reader, name), keep_number(reader, value)});
}

static struct kube_amounts read_gpu_resources(struct reader *reader, json_t *resources)
{
    struct kube_amounts amounts = {0};
    const char *name;
    json_t *value;
    json_object_foreach (resources, name, value)
        if (kube_resource_vendor(name))
            keep_amount(reader, &amounts, name, quantity_in(reader, resources, name));
    keep_number(reader, (double)amounts.count);
    return amounts;
}

static json_t *find_item(json_t *array, const char *key, const char *text)
{
    json_t *item;
    EACH_ITEM (item, array)
        if (text_equal(TEXT_AT(item, key), text))
            return item;
    return NULL;
}

static bool taint_repels(struct reader *reader, json_t *taint)
{
    const char *effect = text_in(reader, taint, "effect");
    return (text_equal(effect, "NoSchedule") || text_equal(effect, "NoExecute")) &&
           !strings_contain(reader->options->tolerations, need_text(reader, taint, "key"));
}

/* Nodes */

/* An admin who uncordons leaves our annotation behind, and may later cordon the node again. The API
 * server knows who set the field last. */
static const char *find_our_cordon(json_t *metadata)
{
    json_t *entry;
    EACH_ITEM (entry, JSON_AT(metadata, "managedFields"))
        if (text_equal(TEXT_AT(entry, "manager"), FIELD_MANAGER) &&
            JSON_AT(entry, "fieldsV1", "f:spec", "f:unschedulable"))
            return TEXT_AT(metadata, "annotations", CORDON_ANNOTATION);
    return NULL;
}

/* GPU pods tolerate a taint that is named after a GPU resource: an admission plug-in sees to that.
 */
static const char *find_node_taint(struct reader *reader, json_t *taints)
{
    json_t *taint;
    EACH_ITEM (taint, taints) {
        const char *key = need_text(reader, taint, "key");
        if (!kube_resource_vendor(key) && taint_repels(reader, taint))
            return key;
    }
    return NULL;
}

static struct labels read_labels(struct reader *reader, json_t *all)
{
    struct labels labels = {0};
    struct error err;
    for (size_t i = 0; i < reader->options->labels.count; i++) {
        Pb__Label *label =
            kubernetes_label_choice(reader->scratch, reader->options->labels.items[i]);
        const char *value = TEXT_AT(all, label->value);
        label->value = (char *)(value && !*value ? LABEL_TRUE : value);
        if (label_check(label, &err))
            ARENA_APPEND(reader->arena, labels.items, labels.count,
                         label_new(reader->arena, keep_text(reader, label->name),
                                   keep_text(reader, label->value)));
    }
    return labels;
}

static const char *read_node(struct reader *reader, json_t *json, struct kube_object *out)
{
    struct kube_node *node = &out->node;
    json_t *metadata = object_in(reader, json, "metadata"), *spec = object_in(reader, json, "spec"),
           *status = object_in(reader, json, "status");
    node->capacity = read_gpu_resources(reader, object_in(reader, status, "capacity"));
    node->allocatable = read_gpu_resources(reader, object_in(reader, status, "allocatable"));
    node->labels = read_labels(reader, object_in(reader, metadata, "labels"));
    node->taint = keep_text(reader, find_node_taint(reader, array_in(reader, spec, "taints")));
    node->cordoned = keep_flag(reader, flag_in(reader, spec, "unschedulable"));
    node->our_cordon = keep_text(reader, node->cordoned ? find_our_cordon(metadata) : NULL);
    json_t *ready = find_item(array_in(reader, status, "conditions"), "type", "Ready");
    node->ready = keep_flag(reader, text_equal(text_in(reader, ready, "status"), "True"));
    return need_text(reader, metadata, "name");
}

/* Pods */

static json_t *requests_of(struct reader *reader, json_t *container)
{
    json_t *resources = object_in(reader, container, "resources");
    json_t *limits = object_in(reader, resources, "limits");
    return limits ? limits : object_in(reader, resources, "requests");
}

static void list_gpu_resources(struct reader *reader, json_t *containers, struct strings *names)
{
    const char *name;
    json_t *container, *value;
    EACH_ITEM (container, containers) {
        json_t *requests = requests_of(reader, container);
        json_object_foreach (requests, name, value)
            if (names->count <= MAX_AMOUNTS && kube_resource_vendor(name) &&
                !strings_contain(*names, name))
                strings_add(reader->scratch, names, name);
    }
}

/* Init containers run one at a time, beside the sidecars that come before them. */
static double count_request(struct reader *reader, json_t *spec, const char *resource)
{
    double running = 0, most = 0;
    json_t *container;
    EACH_ITEM (container, JSON_AT(spec, "initContainers")) {
        double count = quantity_in(reader, requests_of(reader, container), resource);
        most = fmax(most, running + count);
        running += text_equal(text_in(reader, container, "restartPolicy"), "Always") ? count : 0;
    }
    EACH_ITEM (container, JSON_AT(spec, "containers"))
        running += quantity_in(reader, requests_of(reader, container), resource);
    return fmax(most, running);
}

static void keep_use(struct reader *reader, struct kube_pod *pod, const char *claim,
                     const char *container)
{
    if (claim)
        ARENA_APPEND(
            reader->arena, pod->uses, pod->n_uses,
            (struct kube_claim_use){keep_text(reader, claim), keep_text(reader, container)});
}

static const char *find_container_with_claim(json_t *spec, const char *name)
{
    static const char *const lists[] = {"containers", "initContainers"};
    json_t *container;
    for (size_t i = 0; i < ARRAY_LEN(lists); i++)
        EACH_ITEM (container, JSON_AT(spec, lists[i]))
            if (find_item(JSON_AT(container, "resources", "claims"), "name", name))
                return TEXT_AT(container, "name");
    return NULL;
}

static void read_claim_uses(struct reader *reader, json_t *spec, json_t *status,
                            struct kube_pod *pod)
{
    json_t *use, *made = array_in(reader, status, "resourceClaimStatuses");
    EACH_ITEM (use, array_in(reader, spec, "resourceClaims")) {
        const char *name = need_text(reader, use, "name");
        keep_use(reader, pod,
                 text_or(text_in(reader, use, "resourceClaimName"),
                         text_in(reader, find_item(made, "name", name), "resourceClaimName")),
                 find_container_with_claim(spec, name));
    }
}

/* The scheduler may serve a request by count from a DRA driver, through a claim that it makes. */
static void read_requests(struct reader *reader, json_t *spec, json_t *status, struct kube_pod *pod)
{
    struct strings names = {0};
    json_t *init = array_in(reader, spec, "initContainers"), *container;
    list_gpu_resources(reader, init, &names);
    EACH_ITEM (container, names.count ? init : NULL)
        strings_add(reader->arena, &pod->init_containers,
                    keep_text(reader, need_text(reader, container, "name")));
    list_gpu_resources(reader, array_in(reader, spec, "containers"), &names);
    json_t *by_claim = object_in(reader, status, "extendedResourceClaimStatus");
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        json_t *mapping =
            find_item(array_in(reader, by_claim, "requestMappings"), "resourceName", name);
        if (mapping)
            keep_use(reader, pod, need_text(reader, by_claim, "resourceClaimName"),
                     text_in(reader, mapping, "containerName"));
        else
            keep_amount(reader, &pod->requests, name, count_request(reader, spec, name));
    }
}

/* A pod has its GPUs from when it is bound. */
static mono_ns read_start(struct reader *reader, json_t *metadata, json_t *status)
{
    json_t *bound = find_item(array_in(reader, status, "conditions"), "type", "PodScheduled");
    const char *text =
        text_or(TEXT_AT(bound, "lastTransitionTime"), TEXT_AT(metadata, "creationTimestamp"));
    reader->hash = hash_text(reader->hash, text);
    struct tm parts = {0};
    int64_t age = text && strptime(text, "%Y-%m-%dT%H:%M:%SZ", &parts)
                      ? reader->moment.unix_seconds - timegm(&parts)
                      : 0;
    return reader->moment.now - (age < 0 || age > MAX_AGE_SECONDS ? 0 : age * SECOND);
}

static const char *read_pod(struct reader *reader, json_t *json, struct kube_object *out)
{
    struct kube_pod *pod = &out->pod;
    json_t *metadata = object_in(reader, json, "metadata"), *spec = object_in(reader, json, "spec"),
           *status = object_in(reader, json, "status");
    const char *node = text_in(reader, spec, "nodeName"), *phase = text_in(reader, status, "phase");
    if (!spec)
        reject(reader, "spec");
    if (!node || text_equal(phase, "Succeeded") || text_equal(phase, "Failed"))
        return NULL;
    read_requests(reader, spec, status, pod);
    read_claim_uses(reader, spec, status, pod);
    if (!pod->requests.count && !pod->n_uses)
        return NULL;

    pod->namespace = keep_text(reader, need_text(reader, metadata, "namespace"));
    pod->job = keep_text(reader, arena_concat(reader->scratch, pod->namespace, "/",
                                              need_text(reader, metadata, "name")));
    /* Anyone can write this annotation, but only a mirror pod belongs to a node. */
    const char *mirrored = find_item(JSON_AT(metadata, "ownerReferences"), "kind", "Node")
                               ? TEXT_AT(metadata, "annotations", "kubernetes.io/config.mirror")
                               : NULL;
    pod->kubelet_uid = keep_text(reader, text_or(mirrored, need_text(reader, metadata, "uid")));
    pod->started_at = read_start(reader, metadata, status);
    return node;
}

/* ResourceSlices */

/* A driver may leave its own domain off an attribute's name. */
static json_t *find_attribute(struct reader *reader, json_t *attributes, const char *driver,
                              const char *name)
{
    json_t *found = object_in(reader, attributes, name);
    return found ? found
                 : json_object_get(attributes, arena_concat(reader->scratch, driver, "/", name));
}

static const char *text_attribute(struct reader *reader, json_t *attributes, const char *driver,
                                  const char *name)
{
    return TEXT_AT(find_attribute(reader, attributes, driver, name), "string");
}

static void read_attributes(struct reader *reader, json_t *attributes, const char *driver,
                            struct kube_device *device)
{
    static const char *const own_pci[] = {"resource.kubernetes.io/pciBusID", "pciAddr",
                                          "pciAddress"};
    const char *pci = text_attribute(reader, attributes, driver, "parentPciAddr");
    device->is_part =
        keep_flag(reader, pci || find_attribute(reader, attributes, driver, "parentUUID"));
    for (size_t i = 0; i < ARRAY_LEN(own_pci) && !pci; i++)
        pci = text_attribute(reader, attributes, driver, own_pci[i]);
    device->pci = keep_text(reader, pci);
    device->uuid = keep_text(reader, text_attribute(reader, attributes, driver, "uuid"));
    device->profile = keep_text(reader, text_attribute(reader, attributes, driver, "profile"));
    double minor = json_number_value(
        JSON_AT(find_attribute(reader, attributes, driver, "renderIndex"), "int"));
    device->render_minor = (uint32_t)keep_number(reader, minor > 0 && minor < 1e9 ? minor : 0);
}

static struct kube_device read_device(struct reader *reader, json_t *json, const char *driver)
{
    struct kube_device device = {.name = keep_text(reader, need_text(reader, json, "name"))};
    json_t *basic = object_in(reader, json, "basic"); /* In v1beta1. */
    json = basic ? basic : json;
    read_attributes(reader, object_in(reader, json, "attributes"), driver, &device);
    json_t *taint, *value;
    EACH_ITEM (taint, array_in(reader, json, "taints"))
        device.tainted = device.tainted || taint_repels(reader, taint);
    keep_flag(reader, device.tainted);

    device.shareable = keep_flag(reader, flag_in(reader, json, "allowMultipleAllocations"));
    json_t *capacity = device.shareable ? object_in(reader, json, "capacity") : NULL;
    const char *name;
    json_object_foreach (capacity, name, value)
        keep_amount(reader, &device.capacity, name, quantity_in(reader, value, "value"));
    return device;
}

static const char *read_slice(struct reader *reader, json_t *json, struct kube_object *out)
{
    struct kube_slice *slice = &out->slice;
    json_t *spec = object_in(reader, json, "spec"), *pool = object_in(reader, spec, "pool"),
           *device;
    slice->driver = keep_text(reader, need_text(reader, spec, "driver"));
    if (!kube_driver_vendor(slice->driver))
        return NULL;
    slice->pool = keep_text(reader, need_text(reader, pool, "name"));
    slice->generation =
        keep_number(reader, json_number_value(typed(reader, pool, "generation", JSON_REAL)));
    EACH_ITEM (device, array_in(reader, spec, "devices"))
        ARENA_APPEND(reader->arena, slice->devices, slice->n_devices,
                     read_device(reader, device, slice->driver));
    return text_in(reader, spec, "nodeName");
}

/* ResourceClaims */

static struct kube_result read_result(struct reader *reader, json_t *json)
{
    struct kube_result result = {.driver = keep_text(reader, need_text(reader, json, "driver"))};
    result.pool = keep_text(reader, need_text(reader, json, "pool"));
    result.device = keep_text(reader, need_text(reader, json, "device"));
    result.is_share = keep_flag(reader, text_in(reader, json, "shareID") != NULL);
    json_t *consumed = object_in(reader, json, "consumedCapacity"), *value;
    const char *name;
    json_object_foreach (consumed, name, value)
        keep_amount(reader, &result.consumed, name, quantity_in(reader, consumed, name));
    return result;
}

/* The scheduler selects the node by name whenever a device is a node's own. */
static const char *find_claim_node(json_t *allocation)
{
    json_t *term = json_array_get(JSON_AT(allocation, "nodeSelector", "nodeSelectorTerms"), 0);
    json_t *field = find_item(JSON_AT(term, "matchFields"), "key", "metadata.name");
    return json_string_value(json_array_get(JSON_AT(field, "values"), 0));
}

static const char *read_claim(struct reader *reader, json_t *json, struct kube_object *out)
{
    struct kube_claim *claim = &out->claim;
    json_t *metadata = object_in(reader, json, "metadata"), *item;
    json_t *status = object_in(reader, json, "status");
    json_t *allocation = object_in(reader, status, "allocation");
    /* Access for an admin takes nothing from anybody. */
    EACH_ITEM (item, array_in(reader, object_in(reader, allocation, "devices"), "results"))
        if (kube_driver_vendor(need_text(reader, item, "driver")) &&
            !flag_in(reader, item, "adminAccess"))
            ARENA_APPEND(reader->arena, claim->results, claim->n_results,
                         read_result(reader, item));
    if (!claim->n_results)
        return NULL;

    claim->namespace = keep_text(reader, need_text(reader, metadata, "namespace"));
    claim->name = keep_text(reader, need_text(reader, metadata, "name"));
    EACH_ITEM (item, array_in(reader, status, "reservedFor")) {
        if (!text_equal(text_in(reader, item, "resource"), "pods"))
            continue;
        struct kube_consumer pod = {.name = keep_text(reader, need_text(reader, item, "name"))};
        pod.uid = keep_text(reader, need_text(reader, item, "uid"));
        ARENA_APPEND(reader->arena, claim->pods, claim->n_pods, pod);
    }
    if (!claim->n_pods)
        ARENA_APPEND(reader->arena, claim->pods, claim->n_pods,
                     (struct kube_consumer){claim->name,
                                            keep_text(reader, need_text(reader, metadata, "uid"))});
    return text_or(find_claim_node(allocation), claim->results->pool);
}

/* DeviceTaintRules */

/* A rule may count for more devices than it taints. Selecting by class or by an expression, which
 * ended with 1.34, is not evaluated. With no selector it should taint nothing, but the scheduler of
 * 1.34 taints everything. */
static const char *read_taint_rule(struct reader *reader, json_t *json, struct kube_object *out)
{
    json_t *spec = object_in(reader, json, "spec"),
           *selector = object_in(reader, spec, "deviceSelector");
    if (!spec)
        reject(reader, "spec");
    if (!taint_repels(reader, object_in(reader, spec, "taint")))
        return NULL;
    out->rule.driver = keep_text(reader, text_in(reader, selector, "driver"));
    out->rule.device = keep_text(reader, text_in(reader, selector, "device"));
    return arena_concat(reader->scratch, KUBE_POOL_PREFIX,
                        text_or(text_in(reader, selector, "pool"), ""), "");
}

static struct kube_object *read_object(struct reader *reader, enum kube_kind kind, json_t *json)
{
    /* Each gives the name of the object's node, or NULL if the object is not needed. */
    static const char *(*const readers[KUBE_KINDS])(struct reader *, json_t *,
                                                    struct kube_object *) = {
        [KUBE_NODE] = read_node,
        [KUBE_POD] = read_pod,
        [KUBE_SLICE] = read_slice,
        [KUBE_CLAIM] = read_claim,
        [KUBE_TAINT_RULE] = read_taint_rule,
    };
    struct kube_object *object = ARENA_NEW(reader->arena, struct kube_object);
    reader->hash = 0;
    object->node_name = keep_text(reader, readers[kind](reader, json, object));
    object->arena = reader->arena;
    object->hash = reader->hash;
    object->read_at = reader->moment.now;
    return object;
}

bool kube_parse_object(enum kube_kind kind, json_t *json, const struct kubernetes_options *options,
                       struct kube_moment moment, struct kube_object **out, struct error *err)
{
    AUTO(arena) trial = arena_new();
    AUTO(arena) scratch = arena_new();
    struct reader reader = {trial, scratch, options, .moment = moment};
    /* The first reading only measures how large an arena the second needs. */
    bool needed = read_object(&reader, kind, json)->node_name != NULL;
    *out = NULL;
    if (reader.fault)
        return FAIL(err, ERR_INVALID, "an object's '%.100s' is missing or malformed", reader.fault);
    if (needed) {
        reader.arena = arena_new_sized(arena_used(trial));
        *out = read_object(&reader, kind, json);
    }
    return true;
}
