/* The settings under `kubernetes`. */
#pragma once
#include "core/core.h"
#include "remote/remote.h"

struct kubernetes_options {
    bool enabled;
    const char *server, *token_file; /* The second may be NULL. */
    struct remote_tls tls;
    mono_ns interval, timeout;
    struct strings labels;      /* Each is a key, or NAME=KEY. */
    struct strings tolerations; /* The keys of taints that GPU pods are taken to tolerate. */
    enum drain_mode cordon;
    struct drain_rules cordon_rules;
};

/* Call the second once the flags are known too. It fills in what a pod is given. */
struct kubernetes_options kubernetes_options_read(struct arena *arena, struct config_group *root);
MUST_USE bool kubernetes_options_settle(struct arena *arena, struct kubernetes_options *options,
                                        struct error *err);

/* These leave out the options for cordoning, which alone may change without a restart. */
struct kubernetes_options kubernetes_options_copy(struct arena *arena,
                                                  const struct kubernetes_options *options);
bool kubernetes_options_equal(const struct kubernetes_options *a,
                              const struct kubernetes_options *b);

/* Splits an item of `labels`. The label's `value` is the key in Kubernetes. */
Pb__Label *kubernetes_label_choice(struct arena *arena, const char *item);
