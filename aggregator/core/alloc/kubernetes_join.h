/* Works out which pods hold a node's GPUs, and which GPUs Kubernetes can hand out. The API server
 * says how many of a device plug-in's GPUs each pod has, and the kubelet's checkpoint says which.
 * Under DRA, a claim names both the devices and the pods. */
#pragma once
#include "core/alloc/kubernetes_cache.h"
#include "core/cluster/node.h"

/* One GPU as Kubernetes has it. */
struct kube_slot {
    struct holder *holders;
    size_t n_holders;
    uint64_t shares, shares_used; /* `shares` is 0 unless it can be shared. */
    bool whole, unknown, advertised, tainted;
};

struct kube_join {
    struct kube_slot *slots; /* One for each GPU. */
    /* Why some slot is unknown. It is NULL while a new pod may simply not have been reported yet.
     */
    const char *doubt;
    bool blind; /* Nothing is known, not even who is there for certain. */
};

/* It changes nothing. Its texts are valid until the cache or the node's inventory next changes. */
struct kube_join kubernetes_join(struct arena *arena, const struct kube_cache *cache,
                                 const struct kube_host *host, const struct node *node);
