/* The aggregator's settings: flags, then the file, then defaults. */
#pragma once
#include "base/flags.h"
#include "core/core.h"
#include "etcd/options.h"
#include "history/options.h"
#include "http/options.h"
#include "kubernetes/options.h"
#include "slurm/files.h"
#include "slurm/sync.h"
#include "wire/address.h"
#include "wire/keys.h"

struct settings {
    struct arena *arena;
    const char *path; /* Of the file that was read, if any. */
    const char *endpoints[SERVICES];
    struct http_options http;
    bool http_public_names;
    uint64_t subscriber_queue;
    const char *state_dir;
    const char *keys; /* NULL for none. */
    struct key own_key;
    struct slurm_paths slurm_paths;
    struct history_options history;
    struct slurm_options slurm;
    struct kubernetes_options kubernetes;
    struct etcd_options etcd;
    struct policy policy; /* Without the parts that come from Slurm's files. */
};

extern const struct flag aggregator_flags[];

struct settings *settings_load(const struct flags *flags, struct error *err); /* ERR_INVALID. */
void settings_free(struct settings *settings);                                /* Accepts NULL. */
DEFINE_AUTO(settings)

/* Fails with ERR_INVALID if the change needs a restart. */
MUST_USE bool settings_check_change(const struct settings *old, const struct settings *next,
                                    struct error *err);
