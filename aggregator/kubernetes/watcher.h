/* Lists and watches one kind of object on a thread of its own.
 *
 * A quiet watch cannot be told from a dead one. So the server is asked to end each watch after one
 * interval, and the next goes on from its last version. A watch that ends in that way shows that
 * the objects are current. After a failure they are unknown until they have been listed again. */
#pragma once
#include "kubernetes/feed.h"

struct kube_watcher;

/* `options` is borrowed, and `sink` is called on the new thread. That ends once `stop_fd` is
 * readable, which the second function waits for. */
struct kube_watcher *kube_watcher_start(enum kube_kind kind,
                                        const struct kubernetes_options *options, int stop_fd,
                                        kube_change_sink *sink, void *context, struct error *err);
void kube_watcher_join(struct kube_watcher *watcher); /* Accepts NULL. */
