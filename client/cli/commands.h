/* The commands. Each prints its answer, or returns false after filling the invocation's error. */
#pragma once
#include "cli/invocation.h"

bool command_status(struct invocation *call);
bool command_inventory(struct invocation *call);
bool command_free(struct invocation *call);

bool command_gpus(struct invocation *call);
bool command_node(struct invocation *call);
bool command_topo(struct invocation *call);
bool command_freq_resolve(struct invocation *call);

bool command_fit(struct invocation *call);
bool command_claim(struct invocation *call);
bool command_renew(struct invocation *call);
bool command_release(struct invocation *call);
bool command_claims(struct invocation *call);
bool command_queue(struct invocation *call);
bool command_run(struct invocation *call);

bool command_watch(struct invocation *call);
bool command_events(struct invocation *call);
bool command_top(struct invocation *call);

bool command_problems(struct invocation *call);
bool command_forget(struct invocation *call);
bool command_disable(struct invocation *call);
bool command_enable(struct invocation *call);

bool command_faults(struct invocation *call);
bool command_silence(struct invocation *call);
bool command_unsilence(struct invocation *call);
bool command_silences(struct invocation *call);

bool command_keygen(struct invocation *call);

bool command_check(struct invocation *call);
bool command_gres_list(struct invocation *call);
bool command_gres_merge(struct invocation *call);
bool command_gres_generate(struct invocation *call);

bool command_job(struct invocation *call);
bool command_users(struct invocation *call);
bool command_idle(struct invocation *call);
bool command_report(struct invocation *call);
bool command_history(struct invocation *call);
