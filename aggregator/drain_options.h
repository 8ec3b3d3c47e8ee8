/* The settings for draining Slurm's nodes and for cordoning Kubernetes's, which differ only in
 * their names. */
#pragma once
#include "base/config.h"
#include "core/core.h"

enum drain_mode drain_options_read(struct arena *arena, struct config_group *group, bool cordon,
                                   struct drain_rules *rules);
