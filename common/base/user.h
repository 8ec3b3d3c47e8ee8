/* The names and folders of users. */
#pragma once
#include "base/arena.h"
#include "base/lookup.h"

#include <sys/types.h>

/* The login name, or else the number. It may block on a directory service. */
char *user_name(struct arena *arena, uid_t uid);

/* These two start a look-up in the background. The first finds what user_name does, but has no
 * answer if the directory service fails. The second finds the number of a group. */
struct lookup *user_look_up(uid_t uid);
struct lookup *user_look_up_group(const char *name);

/* The name of this process's user, or NULL if it has not been found within `patience`. */
char *user_own_name(struct arena *arena, mono_ns patience);

/* The names of this process's groups, with commas, or NULL in the same way. */
char *user_own_groups(struct arena *arena, mono_ns patience);

/* Returns the folder `gpuroll` in the user's XDG configuration folder, or NULL without $HOME. */
const char *user_config_dir(struct arena *arena);
