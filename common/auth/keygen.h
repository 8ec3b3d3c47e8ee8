/* `keygen`, which both `gpuroll` and the aggregator have: makes the key files that wire/keys.h
 * reads. It never overwrites a file. */
#pragma once
#include "base/flags.h"

/* Reads the flags role, nodelist, public, personal and revoke, and prints what it did. `folder` is
 * NULL for the system's, and `name` is NULL for a new cluster's keys. */
MUST_USE bool keygen_run(const struct flags *flags, const char *folder, const char *name,
                         struct error *err);
