/* The running agent's Unix socket, in its state folder, through which `pause` and `resume` reach
 * it. Only root and the agent's own user are served. */
#pragma once
#include "wire/message.h"

#include <gpuroll_local.pb-c.h>

/* Makes the folder if need be. Returns the listening descriptor, or -1. */
int control_listen(const char *state_dir, struct error *err);

/* Failing with ERR_TIMEOUT has the caller try again, so the agent itself need not wait. */
typedef bool control_handler(void *context, const Pb__ControlRequest *request, struct error *err);

/* Serves one waiting caller. */
void control_serve(int listener, control_handler *handle, void *context);

/* Fails with ERR_ABSENT if no agent listens there. */
MUST_USE bool control_call(const char *state_dir, const Pb__ControlRequest *request,
                           struct error *err);
