/* What is kept of the objects of a Kubernetes cluster, and the news of them. Each object but a
 * taint rule belongs to one node. None ever changes: a newer one with the same UID replaces it. */
#pragma once
#include "base/clock.h"
#include "wire/labels.h"

enum kube_kind {
    KUBE_NODE,
    KUBE_POD,
    KUBE_SLICE,
    KUBE_CLAIM,
    KUBE_TAINT_RULE,
    KUBE_KINDS,
};

/* A device plug-in's resource, or one of a device's capacities. */
struct kube_amount {
    const char *name;
    double value;
};

struct kube_amounts {
    struct kube_amount *items;
    size_t count;
};

/* 0 if there is none of that name. */
double kube_amount_of(struct kube_amounts amounts, const char *name);

/* The vendor whose GPUs a device plug-in's resource, or a DRA driver, hands out. 0 for any other.
 */
Pb__Vendor kube_resource_vendor(const char *name);
Pb__Vendor kube_driver_vendor(const char *name);

struct kube_node {
    struct kube_amounts capacity, allocatable; /* Only of GPUs. */
    struct labels labels;                      /* The chosen ones. */
    const char *taint;      /* The key of one that keeps GPU pods away, or NULL. */
    const char *our_cordon; /* The reason, if it is the aggregator that has cordoned it. */
    bool cordoned, ready;
};

/* A pod that is bound to a node, has not ended, and asks for GPUs or has ResourceClaims. */
struct kube_pod {
    const char *job; /* NAMESPACE/NAME */
    const char *namespace;
    const char *kubelet_uid;        /* A static pod's differs from the API server's. */
    struct kube_amounts requests;   /* Of device plug-ins, as the scheduler counts them. */
    struct strings init_containers; /* Empty unless one asks for GPUs. */
    struct kube_claim_use {
        const char *claim, *container;
    } * uses;
    size_t n_uses;
    mono_ns started_at;
};

/* What it is joined on are attributes, any of which may be missing. */
struct kube_device {
    const char *name, *uuid, *profile;
    const char *pci;       /* Its own, or that of the card that it is part of. */
    uint32_t render_minor; /* Or 0. */
    bool is_part, tainted;
    bool shareable; /* Only then is its capacity kept. */
    struct kube_amounts capacity;
};

struct kube_slice {
    const char *driver, *pool;
    double generation;
    struct kube_device *devices;
    size_t n_devices;
};

/* A ResourceClaim to which GPUs are allocated. */
struct kube_claim {
    const char *namespace, *name;
    struct kube_result {
        const char *driver, *pool, *device;
        bool is_share;
        struct kube_amounts consumed;
    } * results;
    size_t n_results;
    struct kube_consumer {
        const char *name, *uid;
    } * pods; /* If it is reserved for none, the claim itself stands in. */
    size_t n_pods;
};

/* A DeviceTaintRule that keeps GPU pods away. NULL matches any. */
struct kube_taint_rule {
    const char *driver, *device;
};

/* Taint rules are filed under this and their pool, which no node can be called. Those for every
 * pool are under this alone. */
#define KUBE_POOL_PREFIX "/"

struct kube_object {
    struct arena *arena; /* It holds this struct too. */
    const char *node_name;
    uint64_t hash; /* Of all that was read into it. */
    mono_ns read_at;
    union {
        struct kube_node node;
        struct kube_pod pod;
        struct kube_slice slice;
        struct kube_claim claim;
        struct kube_taint_rule rule;
    };
};

void kube_object_free(struct kube_object *object); /* Accepts NULL. */

/* A hash of an object's UID, which the API server draws at random. It is never 0. */
uint64_t kube_key_of(const char *uid);

/* The changes of one kind must be applied in their order. */
struct kube_change {
    enum kube_change_type {
        KUBE_START, /* Kubernetes is watched from now on, and has yet to answer. */
        KUBE_PUT,
        KUBE_END,     /* The object has just gone, or is no longer of interest. */
        KUBE_MISSING, /* It went at some time when nobody watched. */
        KUBE_CURRENT, /* The changes so far are all that there were until `at`. */
        KUBE_FAILED,  /* Objects of this kind are unknown until they are current again. */
    } type;
    enum kube_kind kind;
    mono_ns at;
    uint64_t key;
    struct kube_object *object; /* Owned. Only with KUBE_PUT. */
    char *failure;              /* Owned. Only with KUBE_FAILED. */
    bool forbidden;             /* With KUBE_CURRENT: there may be objects that cannot be seen. */
};
