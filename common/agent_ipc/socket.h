/* The running agent's Unix socket, in its state folder. A connection carries one request and one
 * reply. Errors and `state_dir` are as in agent.h. */
#pragma once
#include "base/clock.h"
#include "wire/message.h"

#include <gpuroll_local.pb-c.h>

/* The longest that a change of clocks may take, even if the driver hangs. */
#define FREQ_DEADLINE MINUTE

/* Listens on or connects to the socket in `state_dir`, with no fallback to another folder. Returns
 * -1 with errno on failure. */
int agent_socket_open(const char *state_dir, bool listening);
int agent_socket_open_named(const char *state_dir, const char *name, bool listening);

/* Sends a request. Returns the reply if the agent carried it out, and otherwise NULL. */
Pb__ControlReply *agent_call(struct arena *arena, const char *state_dir,
                             const Pb__ControlRequest *request, struct error *err);
Pb__FreqResult *agent_call_freq(struct arena *arena, const char *state_dir, Pb__FreqOrder *request,
                                struct error *err);

/* Completes `reply` and sends it. `failure` is NULL on success. ERR_TIMEOUT tells the client to try
 * again, so that the agent itself never waits. */
void agent_socket_reply(int fd, Pb__ControlReply *reply, struct error *failure);
