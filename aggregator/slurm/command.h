/* Runs a program with no shell, under a deadline. */
#pragma once
#include "base/arena.h"
#include "base/clock.h"
#include "base/error.h"

/* Gives what it printed, if it exits with 0. It is killed at the timeout, or when `stop_fd` becomes
 * readable. It does not get the variables that would change the form of Slurm's output. */
char *command_run(struct arena *arena, const char *const *argv, mono_ns timeout, int stop_fd,
                  struct error *err);
