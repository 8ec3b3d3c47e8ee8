/* The objects of a Kubernetes cluster, by node. It is changed one object at a time. */
#pragma once
#include "core/alloc/kubernetes_objects.h"

#include <uthash.h>

#define KUBE_ENDED_PODS 8

struct kube_entry {
    struct kube_object *object; /* Owned. */
    struct kube_host *host;
    struct kube_entry *prev, *next; /* Those of its kind on its node, oldest first. */
    UT_hash_handle hh;
    uint64_t key;
};

/* All that names one node. */
struct kube_host {
    struct kube_entry *of[KUBE_KINDS];
    struct kube_ended {
        struct kube_object *object; /* Owned, or NULL. */
        mono_ns at;
        bool watched;         /* It ended at that time, and not just before it. */
    } ended[KUBE_ENDED_PODS]; /* A ring of the last pods. */
    size_t n_ended;
    UT_hash_handle hh;
    char name[];
};

#define KUBE_EACH(entry, host, kind)                                                               \
    for (const struct kube_entry *(entry) = (host)->of[kind]; (entry); (entry) = (entry)->next)

struct kube_cache {
    struct kube_host *hosts;
    struct kube_entry *entries[KUBE_KINDS]; /* By key. */
    struct kube_state {
        mono_ns current_at;
        bool answered; /* It has been current at some time. */
        bool forbidden;
        char *failure; /* Owned, or NULL. */
    } states[KUBE_KINDS];
};

void kube_cache_free(struct kube_cache *cache); /* Accepts NULL. */

/* Takes over what the change owns. Adds the names of the nodes that it concerns to `touched`. */
void kube_cache_apply(struct kube_cache *cache, const struct kube_change *change,
                      struct arena *arena, struct strings *touched);

/* NULL if nothing names that node. `cache` may be NULL. */
const struct kube_host *kube_cache_host(const struct kube_cache *cache, const char *name);

/* Why the cache may be wrong, or NULL. */
const char *kube_cache_failure(const struct kube_cache *cache);

/* Whether some kind has neither been listed nor failed yet. */
bool kube_cache_is_pending(const struct kube_cache *cache);

/* Whether it has ever been known which nodes there are, and what they advertise. */
bool kube_cache_knows_nodes(const struct kube_cache *cache);

mono_ns kube_cache_current_at(const struct kube_cache *cache);

/* These accept NULL for the host, and give NULL for what is not there. */
const struct kube_node *kube_host_node(const struct kube_host *host);
const struct kube_pod *kube_host_pod(const struct kube_host *host, const char *kubelet_uid);
const struct kube_ended *kube_host_ended(const struct kube_host *host, const char *kubelet_uid);

/* Whether the node advertises GPUs, or some are allocated there. Accepts NULL. */
bool kube_host_has_gpus(const struct kube_host *host);
