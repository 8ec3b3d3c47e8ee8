/* Keeps open the small files that are read in every round. Finding a file in sysfs and opening it
 * costs several times as much as reading it, and a read from its start gives the value anew. */
#pragma once
#include "base/arena.h"

struct kept_files;

struct kept_files *kept_files_new(void);
void kept_files_free(struct kept_files *files); /* Closes them. Accepts NULL. */

/* Closes the files that have not been read since the last call. */
void kept_files_close_unused(struct kept_files *files);

/* Takes over `fd`, which has just been read in full and had `size` bytes. */
void kept_files_add(struct kept_files *files, const char *path, int fd, size_t size);

/* Returns false if `path` has to be opened. Otherwise `*bytes` becomes its contents and a NUL, or
 * NULL with errno set. */
bool kept_files_read(struct kept_files *files, const char *path, struct arena *arena, char **bytes,
                     size_t *size);
