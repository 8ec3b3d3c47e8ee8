/* The settings under `etcd`. */
#pragma once
#include "remote/remote.h"

#define MAX_ETCD_MEMBERS 9

struct etcd_options {
    struct strings members; /* Their URLs. Without any, the claims are kept in SQLite. */
    const char *prefix;     /* It ends in a slash. */
    struct remote_tls tls;
    const char *user, *password_file; /* Both or neither. */
    mono_ns lease;
    const char *advertise; /* The endpoint at which clients reach this aggregator, or NULL. */
};

struct etcd_options etcd_options_read(struct arena *arena, struct config_group *root);

/* Gives `advertise` its default, and refuses to send a password in the clear unless that is
 * allowed. Fails with ERR_INVALID. */
MUST_USE bool etcd_options_settle(struct arena *arena, struct etcd_options *options,
                                  const char *queries_endpoint, bool insecure, struct error *err);

struct etcd_options etcd_options_copy(struct arena *arena, const struct etcd_options *options);
bool etcd_options_equal(const struct etcd_options *a, const struct etcd_options *b);
