/* Joins the watchers to the core: hands over their changes a few at a time, and cordons and
 * uncordons as the core plans. */
#pragma once
#include "kubernetes/options.h"

struct kubernetes_sync;

/* Makes the allocation of Kubernetes's nodes unknown until everything has been listed. */
struct kubernetes_sync *kubernetes_sync_start(struct core *core,
                                              const struct kubernetes_options *options,
                                              struct error *err);

/* The rest accept NULL. */
void kubernetes_sync_stop(struct kubernetes_sync *sync);

/* Does a short slice of work, and returns whether more is left. Call it every few milliseconds.
 * Only the options for cordoning may change between calls. */
bool kubernetes_sync_work(struct kubernetes_sync *sync, const struct kubernetes_options *options,
                          mono_ns now);
