/* The files in the agent's state folder. Most belong to one boot of one machine. */
#pragma once
#include "sysroot.h"
#include "wire/message.h"

struct state_location {
    const char *state_dir;
    const char *boot_id;
    const char *machine; /* "" for the real machine, or the path of a sysroot that is a copy. */
};

/* `sysroot` is the path that `root` was opened with. */
struct state_location state_file_locate(struct arena *arena, const char *state_dir,
                                        struct sysroot *root, const char *sysroot);

/* Replaces the file in one step, or removes it if `content` is NULL. The change is on the disk when
 * this returns. Fails with ERR_REFUSED. */
MUST_USE bool state_file_write(const struct state_location *place, const char *name,
                               const ProtobufCMessage *content, struct error *err);
