/* Cordons and uncordons nodes on a thread of its own. */
#pragma once
#include "kubernetes/options.h"

struct kube_cordoner;

/* `options` is borrowed. The thread ends once `stop_fd` is readable, which the second waits for. */
struct kube_cordoner *kube_cordoner_start(const struct kubernetes_options *options, int stop_fd,
                                          struct error *err);
void kube_cordoner_join(struct kube_cordoner *cordoner); /* Accepts NULL. */

/* No node is changed after this time. At first there is no limit. */
void kube_cordoner_allow_until(struct kube_cordoner *cordoner, mono_ns until);

/* Neither of these blocks. An action that has failed comes back with the cause as its `reason`. */
void kube_cordoner_act(struct kube_cordoner *cordoner, const struct drain_action *action);
bool kube_cordoner_take_failure(struct kube_cordoner *cordoner, struct drain_action *out);
