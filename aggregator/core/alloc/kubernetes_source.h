/* The allocation source for the nodes of a Kubernetes cluster. */
#pragma once
#include "core/alloc/kubernetes_objects.h"
#include "core/alloc/other_holders.h"
#include "core/alloc/source.h"

extern const struct alloc_source kubernetes_source;

/* Takes over what the change owns, and updates the nodes that it concerns. If those are all of
 * them, the second function must be called until it gives NULL. It gives the next to update. */
void kubernetes_source_take_change(struct alloc *alloc, const struct kube_change *change);
struct node *kubernetes_source_next_outdated(struct alloc *alloc);

/* Whether Kubernetes hands out the node's GPUs, going by its last answer. */
bool kubernetes_source_has_gpus(const struct alloc *alloc, const struct node *node);

/* Whether it may turn out to, once it answers. */
bool kubernetes_source_is_undecided(const struct alloc *alloc, const struct node *node);

/* Whether it lists the node, or cannot be asked and may well do so. */
bool kubernetes_source_may_list(const struct alloc *alloc, const struct node *node);

/* NAMESPACE/NAME of a pod that has or lately had GPUs on the node, or NULL. */
const char *kubernetes_source_name_pod(const struct node *node, const char *uid);

/* For a node that has another scheduler as its source. The first adds the pods there to `others`,
 * which has one for each GPU, and the second adds a finding if there can be any. */
void kubernetes_source_add_pods(const struct alloc *alloc, const struct node *node,
                                struct arena *arena, struct other_holders *others);
void kubernetes_source_check_overlap(const struct alloc *alloc, const struct node *node,
                                     struct arena *arena, Pb__ProblemsReply *out);
