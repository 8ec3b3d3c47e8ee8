/* The agent reads /sys, /proc and /dev only through a sysroot, so that a recorded machine drives
 * the same code as a live one. Links are resolved inside the root.
 *
 * Any file may be missing, empty, malformed or unreadable. All of these mean "unknown": getters
 * return NULL or false and leave `out` unchanged. */
#pragma once
#include "base/arena.h"
#include "base/error.h"

struct sysroot;

/* `path` is a folder, a tarball of one, or NULL for this machine's root. Fails with ERR_INVALID. */
struct sysroot *sysroot_open(const char *path, struct error *err);
void sysroot_free(struct sysroot *root); /* Accepts NULL. */

/* A path that was opened or listed, and with which flags of open(). */
struct visit {
    const char *path;
    int flags;
};

struct visits {
    struct arena *arena;
    struct visit *items;
    size_t count;
};

/* Adds each visit from now on to `visits`, for a capture. NULL stops that. */
void sysroot_record(struct sysroot *root, struct visits *visits);

/* Between these two calls, the files that are read under /sys are kept open for the next round. */
void sysroot_start_round(struct sysroot *root);
void sysroot_end_round(struct sysroot *root);

/* Call it when devices have come or gone, since a path may then lead to another file. */
void sysroot_close_kept_files(struct sysroot *root);

/* A folder under a root, and where to allocate what is read from it. It need not exist. */
struct dir {
    struct sysroot *root;
    struct arena *arena;
    const char *path; /* Absolute within the root. With NULL, nothing can be read. */
    bool unrecorded;
};

/* Returns `dir` with recording turned off, for files that do not belong in a capture. */
struct dir dir_unrecorded(struct dir dir);

PRINTF_LIKE(2, 3) struct dir dir_sub(struct dir dir, const char *format, ...);

/* Below, `name` is a path relative to `dir`; "." is the folder itself. */

bool dir_has(struct dir dir, const char *name);
int dir_open(struct dir dir, const char *name, int flags); /* -1 with errno on failure. */

/* Returns the file's exact bytes, followed by a NUL. */
char *dir_read(struct dir dir, const char *name, size_t *size);

/* Returns the text up to the first NUL, trimmed. */
char *dir_text(struct dir dir, const char *name);

/* Like dir_text, but passed through text_clean_label for use in a report. */
char *dir_label(struct dir dir, const char *name);

bool dir_u64(struct dir dir, const char *name, uint64_t *out);
bool dir_i64(struct dir dir, const char *name, int64_t *out);
bool dir_hex(struct dir dir, const char *name, uint64_t *out);

/* dir_link returns a link's target as written, and dir_link_name its last component. */
char *dir_link(struct dir dir, const char *name);
char *dir_link_name(struct dir dir, const char *name);

/* The entries, in natural order. */
struct strings dir_list(struct dir dir, const char *name);

/* Lists only the entries that are `prefix` and a number: "card0", but not "card0-DP-1". */
struct strings dir_list_numbered(struct dir dir, const char *name, const char *prefix);

/* Whether `dir` is in the kernel's sysfs, and not in a copy of it. */
bool dir_is_live(struct dir dir);
