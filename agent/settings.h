/* The agent's settings: flags, then the environment, then the file, then defaults. */
#pragma once
#include "base/flags.h"
#include "collector.h"

struct settings {
    struct arena *arena;
    const char *path; /* Of the file that was read, if any. */
    const char *node, *host;
    struct strings endpoints;
    const char *publish;       /* The endpoint for subscribers, or NULL. */
    const char *state_dir;     /* NULL for the default. */
    const char *device_params; /* The list of files. */
    struct collector_options collector;
};

extern const struct flag agent_flags[];

/* Only an agent that is `publishing` has its addresses judged. Fails with ERR_INVALID. */
struct settings *settings_load(const struct flags *flags, bool publishing, struct error *err);
void settings_free(struct settings *settings); /* Accepts NULL. */
DEFINE_AUTO(settings)

const char *settings_state_dir(const struct settings *settings);
