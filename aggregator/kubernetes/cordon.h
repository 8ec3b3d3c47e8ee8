/* Cordons and uncordons nodes on a thread of its own. */
#pragma once
#include "drain_queue.h"
#include "kubernetes/options.h"

struct kube_cordoner;

/* `options` and `cordons` are borrowed. The thread ends once `stop_fd` is readable, which the
 * second waits for. */
struct kube_cordoner *kube_cordoner_start(const struct kubernetes_options *options,
                                          struct drain_queue *cordons, int stop_fd,
                                          struct error *err);
void kube_cordoner_join(struct kube_cordoner *cordoner); /* Accepts NULL. */
