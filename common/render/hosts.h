/* Shortens long host lists for people. */
#pragma once
#include "base/arena.h"

/* Returns a short list as it is, and of a long one its start and its size:
 * "g[01-04,07,...] (812 nodes)". That is never a valid host list, nor is its first word, so it
 * cannot be pasted into a command and taken for the whole. NULL gives NULL. */
const char *hosts_shorten(struct arena *arena, const char *list);
