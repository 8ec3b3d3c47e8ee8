/* Where a program keeps its own files unless it is told otherwise. */
#pragma once
#include "base/arena.h"

#define SYSTEM_STATE_DIR "/var/lib/gpuroll"

/* That for root, and for others `gpuroll` in the XDG state folder. */
const char *default_state_dir(struct arena *arena);
