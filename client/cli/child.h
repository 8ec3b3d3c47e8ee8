/* The one command that `gpuroll run` runs. */
#pragma once
#include "base/arena.h"
#include "base/clock.h"
#include "base/error.h"

/* From here on a signal that would end this process goes to the child, or waits for it to start.
 * That leaves time to give back whatever was taken. */
void child_catch_signals(void);

/* Fails with ERR_REFUSED. A command that cannot be run ends with 126 or 127, as in a shell. */
MUST_USE bool child_start(struct arena *arena, struct strings words, struct error *err);

/* True once it has ended, with its exit status, or 128 and the signal that killed it. */
bool child_wait(mono_ns deadline, int *status);

/* Dies of SIGINT if Ctrl-C has ended the child. Only then does a shell leave its loop or script. */
void child_pass_on_interrupt(int status);
