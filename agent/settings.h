/* The agent's settings: flags, then the environment, then the file, then defaults. */
#pragma once
#include "base/flags.h"
#include "collector.h"
#include "publisher.h"

#include <sys/types.h>

struct settings {
    struct arena *arena;
    const char *path; /* The file that was read, or NULL. */
    const char *node, *host;
    struct destination to;
    const char *keys, *identity;    /* Either may be NULL. */
    struct strings query_endpoints; /* The query endpoints of the aggregators in `to`. */
    const char *publish;            /* The endpoint for subscribers, or NULL. */
    const char *state_dir;          /* NULL for the default. */
    const char *device_params;      /* A list of files, separated by colons. */
    const char *slurm_conf;         /* Only for the indexes that `freq` takes. May be NULL. */
    const char *freq_group;         /* Its members may set the clocks of GPUs that they hold. */
    struct lookup *freq_group_lookup;
    struct collector_options collector;
};

extern const struct flag agent_flags[];

/* Addresses and keys are loaded and checked only if the agent is `publishing`. Fails with
 * ERR_INVALID. */
struct settings *settings_load(const struct flags *flags, bool publishing, struct error *err);
void settings_free(struct settings *settings); /* Accepts NULL. */
DEFINE_AUTO(settings)

const char *settings_state_dir(const struct settings *settings);

/* Gives the number of `freq_group`. False if there is no such group, or it is not known yet. */
bool settings_freq_group(const struct settings *settings, gid_t *out);
