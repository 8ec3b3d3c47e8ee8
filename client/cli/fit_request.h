/* The flags, waiting and output that `fit`, `claim` and `run` have in common. */
#pragma once
#include "cli/invocation.h"
#include "render/table.h"

/* Builds a request from --gres and the flags that go with it. Returns NULL on failure. */
Pb__FitRequest *fit_request_read(struct invocation *call);

struct fit_attempt {
    mono_ns left; /* Of --wait. */
    bool queued;  /* Set if the aggregator does the waiting, and must be asked again at once. */
};

/* Returns the reply, or NULL after filling the error. What it allocates in its invocation's arena
 * is freed after each attempt. */
typedef const Pb__FitReply *fit_asker(struct invocation *call, void *context,
                                      struct fit_attempt *attempt);

/* Calls `ask` once, or with --wait until the request fits or can never fit. A timeout is retried
 * too. */
const Pb__FitReply *fit_request_wait(struct invocation *call, fit_asker *ask, void *context);

/* The first builds a claim request from the flags, and the second sends it, waiting as
 * fit_request_wait does. Both return NULL after filling the error. `refusal` is set if the request
 * does not fit. */
Pb__ClaimRequest *fit_request_read_claim(struct invocation *call);
const Pb__Claim *fit_request_claim(struct invocation *call, Pb__ClaimRequest *request,
                                   const Pb__FitReply **refusal);

/* Reads --ttl, if it is given. */
MUST_USE bool fit_request_read_ttl(struct invocation *call, protobuf_c_boolean *has,
                                   uint64_t *ttl_ms);

/* "3 allocated, 1 stale", or "" if no node was rejected. */
const char *fit_request_describe_rejections(struct arena *arena, const Pb__FitReply *reply);

/* Fills the error for a verdict other than `fits`, and returns false. */
bool fit_request_fail(struct invocation *call, const Pb__FitRequest *request,
                      const Pb__FitReply *reply);

/* Fills two cells: the GPUs' indexes, and their shares unless those are booked bytes. */
void fit_request_add_cells(struct arena *arena, struct table *table, const Pb__Placement *place,
                           bool booked);

/* Gives the names of the user and the user's groups, by which a scheduler opens its partitions. If
 * they cannot be found soon, it warns, and gives the user's number and no group. */
void fit_request_name_user(const struct invocation *call, char **user, char **groups);
