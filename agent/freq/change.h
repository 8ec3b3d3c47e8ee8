/* Setting clocks and putting them back. The earlier setting is on the disk before any clock moves,
 * and stays there until all of it is restored, so a reset mends whatever a crash leaves. The caller
 * holds the lock of the saved clocks. */
#pragma once
#include "freq/driver.h"
#include "freq/saved.h"
#include "freq/selection.h"
#include "gres/freq.h"

struct change {
    struct arena *arena;
    const Pb__FreqJob *job;
    struct sysroot *root;
    struct nvml_session session;
    struct saved_place place;
    Pb__SavedClocks *saved;
    Pb__FreqResult *result; /* Gets a row for each GPU. If it is a dry run, nothing is written. */
};

/* Only gives the rows. */
void change_resolve(struct change *change, struct selection selection, struct freq_spec spec);

/* On all of the GPUs or none. It replaces an earlier set, but keeps what that one saved. */
MUST_USE bool change_set(struct change *change, struct selection selection, struct freq_spec spec,
                         struct error *err);

/* Restores each saved GPU that `chosen` has a true for, going on past one that fails. */
MUST_USE bool change_reset(struct change *change, const bool *chosen, struct error *err);
