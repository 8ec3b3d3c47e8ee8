#include "core/alloc/kubernetes_cache.h"

#include "base/text.h"

#include <string.h>
#include <utlist.h>

static struct kube_host *find_host(const struct kube_cache *cache, const char *name)
{
    struct kube_host *host;
    HASH_FIND_STR(cache->hosts, name, host);
    return host;
}

static struct kube_host *need_host(struct kube_cache *cache, const char *name)
{
    struct kube_host *host = find_host(cache, name);
    if (host)
        return host;
    size_t length = strlen(name);
    host = xcalloc(1, sizeof(*host) + length + 1);
    memcpy(host->name, name, length + 1);
    HASH_ADD_KEYPTR(hh, cache->hosts, host->name, length, host);
    return host;
}

static void free_host(struct kube_host *host)
{
    for (size_t kind = 0; kind < KUBE_KINDS; kind++) {
        for (struct kube_entry *entry = host->of[kind], *next; entry; entry = next) {
            next = entry->next;
            kube_object_free(entry->object);
            free(entry);
        }
    }
    for (size_t i = 0; i < KUBE_ENDED_PODS; i++)
        kube_object_free(host->ended[i].object);
    free(host);
}

void kube_cache_free(struct kube_cache *cache)
{
    if (!cache)
        return;
    for (size_t kind = 0; kind < KUBE_KINDS; kind++) {
        HASH_CLEAR(hh, cache->entries[kind]);
        free(cache->states[kind].failure);
    }
    struct kube_host *host = cache->hosts;
    HASH_CLEAR(hh, cache->hosts);
    for (struct kube_host *next; host; host = next) {
        next = host->hh.next;
        free_host(host);
    }
    free(cache);
}

static void remove_entry(struct kube_cache *cache, struct kube_entry *entry,
                         const struct kube_change *change)
{
    struct kube_host *host = entry->host;
    if (change->kind == KUBE_POD) {
        struct kube_ended *slot = &host->ended[host->n_ended++ % KUBE_ENDED_PODS];
        kube_object_free(slot->object);
        *slot = (struct kube_ended){TAKE(entry->object), change->at, change->type == KUBE_END};
    }
    DL_DELETE(host->of[change->kind], entry);
    HASH_DEL(cache->entries[change->kind], entry);
    kube_object_free(entry->object);
    free(entry);

    for (size_t kind = 0; kind < KUBE_KINDS; kind++)
        if (host->of[kind])
            return;
    HASH_DEL(cache->hosts, host);
    free_host(host);
}

static void add_entry(struct kube_cache *cache, const struct kube_change *change)
{
    struct kube_entry *entry = xcalloc(1, sizeof(*entry));
    entry->key = change->key;
    entry->object = change->object;
    entry->host = need_host(cache, change->object->node_name);
    DL_APPEND(entry->host->of[change->kind], entry);
    HASH_ADD(hh, cache->entries[change->kind], key, sizeof(entry->key), entry);
}

static void change_object(struct kube_cache *cache, const struct kube_change *change,
                          struct arena *arena, struct strings *touched)
{
    struct kube_entry *entry;
    HASH_FIND(hh, cache->entries[change->kind], &change->key, sizeof(change->key), entry);
    if (entry)
        strings_add(arena, touched, arena_strdup(arena, entry->host->name));
    if (entry && change->object && text_equal(entry->host->name, change->object->node_name)) {
        kube_object_free(entry->object);
        entry->object = change->object;
        return;
    }
    if (entry)
        remove_entry(cache, entry, change);
    if (change->object) {
        add_entry(cache, change);
        strings_add(arena, touched, change->object->node_name);
    }
}

void kube_cache_apply(struct kube_cache *cache, const struct kube_change *change,
                      struct arena *arena, struct strings *touched)
{
    struct kube_state *state = &cache->states[change->kind];
    if (change->type == KUBE_CURRENT) {
        free(state->failure);
        *state = (struct kube_state){change->at, .answered = true, .forbidden = change->forbidden};
    } else if (change->type == KUBE_FAILED) {
        free(state->failure);
        state->failure = text_clean(change->failure);
    } else if (change->type != KUBE_START) {
        change_object(cache, change, arena, touched);
    }
}

const struct kube_host *kube_cache_host(const struct kube_cache *cache, const char *name)
{
    return cache ? find_host(cache, name) : NULL;
}

bool kube_cache_is_pending(const struct kube_cache *cache)
{
    for (size_t kind = 0; kind < KUBE_KINDS; kind++)
        if (!cache->states[kind].answered && !cache->states[kind].failure)
            return true;
    return false;
}

const char *kube_cache_failure(const struct kube_cache *cache)
{
    for (size_t kind = 0; kind < KUBE_KINDS; kind++)
        if (cache->states[kind].failure)
            return cache->states[kind].failure;
    return kube_cache_is_pending(cache) ? "the API server has not answered yet" : NULL;
}

bool kube_cache_knows_nodes(const struct kube_cache *cache)
{
    return cache->states[KUBE_NODE].answered && cache->states[KUBE_SLICE].answered;
}

mono_ns kube_cache_current_at(const struct kube_cache *cache)
{
    mono_ns oldest = INT64_MAX;
    for (size_t kind = 0; kind < KUBE_KINDS; kind++)
        oldest = earliest(oldest, cache->states[kind].current_at);
    return oldest;
}

/* A node that was deleted and made again has two objects until a listing is complete. */
const struct kube_node *kube_host_node(const struct kube_host *host)
{
    return host && host->of[KUBE_NODE] ? &host->of[KUBE_NODE]->prev->object->node : NULL;
}

const struct kube_pod *kube_host_pod(const struct kube_host *host, const char *kubelet_uid)
{
    if (!host)
        return NULL;
    KUBE_EACH (entry, host, KUBE_POD)
        if (text_equal(entry->object->pod.kubelet_uid, kubelet_uid))
            return &entry->object->pod;
    return NULL;
}

/* The latest counts, since a static pod can end more than once. */
const struct kube_ended *kube_host_ended(const struct kube_host *host, const char *kubelet_uid)
{
    for (size_t back = 1; host && back <= host->n_ended && back <= KUBE_ENDED_PODS; back++) {
        const struct kube_ended *ended = &host->ended[(host->n_ended - back) % KUBE_ENDED_PODS];
        if (text_equal(ended->object->pod.kubelet_uid, kubelet_uid))
            return ended;
    }
    return NULL;
}

bool kube_host_has_gpus(const struct kube_host *host)
{
    if (!host)
        return false;
    const struct kube_node *node = kube_host_node(host);
    if (host->of[KUBE_SLICE] || host->of[KUBE_CLAIM] || (node && node->capacity.count))
        return true;
    KUBE_EACH (entry, host, KUBE_POD)
        if (entry->object->pod.requests.count)
            return true;
    return false;
}
