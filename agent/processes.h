/* Adds the name, user, job, pod and container of each process that a backend has found on a GPU.
 * Only the short name, the user id and the cgroup are read, never the command line or the
 * environment. */
#pragma once
#include "backends/backend.h"

struct process_users;

struct process_users *process_users_new(void);
void process_users_free(struct process_users *users);

/* A process has a uid but no user until the name has been found. */
void processes_describe(struct process_users *users, struct sample *sample);
