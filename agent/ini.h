/* The syntax of Open MPI's parameter files: "[section]" and "key = value" lines, with comments as
 * in the shell, C and C++. Nothing after "=" is a comment. */
#pragma once
#include "base/arena.h"
#include "base/error.h"

struct ini_entry {
    const char *key, *value;
    unsigned line;
};

struct ini_section {
    const char *name;
    unsigned line;
    struct ini_entry *entries;
    size_t n_entries;
};

struct ini {
    struct ini_section *sections;
    size_t n_sections;
};

/* `text` has LF line ends. Fails with ERR_INVALID and a message that starts "PATH:LINE: ". */
MUST_USE bool ini_parse(struct arena *arena, const char *path, const char *text, struct ini *out,
                        struct error *err);
