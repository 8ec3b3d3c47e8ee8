/* Chooses which aggregators the agent, the simulator and clients talk to. The first of these wins:
 * -a, $GPUROLL_AGGREGATOR, the file's `aggregators`, and the default address. */
#pragma once
#include "base/config.h"
#include "base/flags.h"
#include "wire/address.h"
#include "wire/keys.h"

#define FLAG_AGGREGATOR                                                                            \
    {                                                                                              \
        "aggregator", 'a', "ADDRESS", "HOST[:PORT], by default " DEFAULT_ADDRESS "; repeatable"    \
    }
#define FLAG_INSECURE                                                                              \
    {                                                                                              \
        "insecure", 0, NULL, "allow addresses beyond loopback without keys"                        \
    }

#define FLAG_KEYS                                                                                  \
    {                                                                                              \
        "keys", 0, "DIR", "folder of keys, by default " SYSTEM_KEYS                                \
    }
#define FLAG_IDENTITY                                                                              \
    {                                                                                              \
        "identity", 0, "KEY", "the key to use, by name or path"                                    \
    }

struct targets {
    struct strings addresses;
    const char *origin; /* Where they were given, for messages. */
    bool overridden;    /* The addresses come from a flag or the environment. */
    bool insecure;
    const char *keys, *identity; /* Either may be NULL. */
};

/* What flags or the library's options say. Any text may be NULL. */
struct given_targets {
    const char *addresses, *keys, *identity;
    bool insecure;
};

/* It is inline so that libgpuroll does not link the flags, which print. */
static inline struct given_targets targets_from_flags(struct arena *arena,
                                                      const struct flags *flags)
{
    return (struct given_targets){strings_join(arena, flags_values(flags, "aggregator"), ","),
                                  flags_value(flags, "keys"), flags_value(flags, "identity"),
                                  flags_has(flags, "insecure")};
}

/* Reads `aggregators`, `insecure`, `keys` and `identity` from `root`, which may be NULL. */
struct targets targets_choose(struct arena *arena, struct given_targets given,
                              struct config_group *root, bool for_person);

static inline struct targets targets_read(struct arena *arena, const struct flags *flags,
                                          struct config_group *root, bool for_person)
{
    return targets_choose(arena, targets_from_flags(arena, flags), root, for_person);
}

#define CLIENT_MIN_TIMEOUT MILLISECOND
#define CLIENT_MAX_TIMEOUT HOUR

/* All that client.conf sets. client/python/gpuroll/_settings.py reads the same file. */
struct client_settings {
    struct targets targets;
    struct strings streams; /* Empty unless the file also names the aggregators in use. */
    mono_ns timeout;
    bool cuda_ordinals;
};

/* Reads `path`, or no file if that is empty. With NULL, it reads the user's file or else the
 * system's, if there is one. Fails with ERR_INVALID. */
MUST_USE bool client_settings_read(struct arena *arena, const char *path,
                                   struct given_targets given, struct client_settings *out,
                                   struct error *err);

/* One endpoint for each distinct address, and at least one. Fails with ERR_INVALID. */
MUST_USE bool targets_endpoints(struct arena *arena, const struct targets *targets,
                                enum service service, struct strings *out, struct error *err);
