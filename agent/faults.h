/* The faults of this node's cards. They are kept in the file `faults` in the state folder, with the
 * boot id, so that they outlive the agent but not a reboot. health.c decides when one begins and
 * ends. */
#pragma once
#include "base/clock.h"
#include "lost_links.h"
#include "state_file.h"

#include <gpuroll_local.pb-c.h>

struct fault {
    Pb__SavedFault *saved;
    mono_ns seen_at; /* 0 if it comes from the file. */
    /* Since `seen_at`, its card has left the bus or been unbound from its driver. */
    bool card_left;
    bool ended; /* Set this to have faults_drop_ended drop it. */
};

struct faults {
    struct arena *arena;
    struct state_location place;
    struct fault *items;
    size_t count;
    struct lost_links lost_links; /* They are kept in the same file. */
    uint64_t kernel_log_next;     /* The first record of the kernel's log that has not been read. */
    /* Why the file could not be read, or NULL. If it is set, any card may be faulty. */
    const char *unreadable;
    bool changed; /* The faults have changed since the file was written. */
};

/* With a NULL `state_dir` there is no file. `sysroot` is the path that `root` was opened with. */
struct faults *faults_load(const char *state_dir, struct sysroot *root, const char *sysroot);
void faults_free(struct faults *faults);

/* Makes a fault for `device`, whose reason the caller must set. It borrows from the arguments. */
Pb__SavedFault faults_make_for_device(const Pb__Device *device, Pb__Sign sign, const char *detail);

/* Adds a copy of `fault`, unless its card has one with the same sign and Xid. */
void faults_add(struct faults *faults, const Pb__SavedFault *fault, mono_ns now);

/* Drops the faults that have ended. */
void faults_drop_ended(struct faults *faults);

/* Drops all faults but the lost links, and returns a line that describes each. */
struct strings faults_clear(struct faults *faults, struct arena *arena);

/* Writes the file if anything has changed. Fails with ERR_REFUSED, and can be tried again. */
MUST_USE bool faults_save(struct faults *faults, struct error *err);
