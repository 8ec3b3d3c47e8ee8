/* Finds the GPU that a device plug-in or a DRA driver means. Each gives its position in the node,
 * or SIZE_MAX if it is none of the node's. */
#pragma once
#include "core/alloc/kubernetes_objects.h"
#include "core/cluster/node.h"

size_t kube_find_plugin_device(const struct node *node, const char *id);
size_t kube_find_dra_device(const struct node *node, const struct kube_device *device);

/* Whether the id is certainly that of one of several replicas. */
bool kube_id_is_replica(const char *id);

/* Whether a plug-in's resource would usually include the GPU, for when the kubelet has not said. */
bool kube_resource_suits(const struct kube_node *listed, const char *resource,
                         const struct gpu *gpu);
