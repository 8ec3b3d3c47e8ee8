/* The command move-store, which moves all but the known nodes between SQLite and etcd. It copies
 * first and deletes last, so it can be run again if it is interrupted. */
#pragma once
#include "etcd/options.h"

/* `destination` is "etcd" or "sqlite". */
MUST_USE bool move_store(const char *destination, const struct etcd_options *options,
                         const char *state_dir, struct error *err);
