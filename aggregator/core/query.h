/* Answers queries from the view. A new query is a message pair in the schema, a handler declared in
 * handlers.h, and a case in query.c. */
#pragma once
#include "core/core.h"

/* A reply that must wait until a batch of writes has ended. */
struct hold {
    uint64_t batch;        /* 0 if it need not wait. */
    const char *if_failed; /* The error to send in its place then. NULL sends it all the same. */
};

/* Turns the bytes of a Request into a Reply, which may be an error. The reply lives in `arena` and
 * borrows from the view, so pack it before the view changes. */
Pb__Reply *query_answer(struct core *core, struct arena *arena, struct bytes request,
                        const struct peer *caller, mono_ns now, struct hold *hold);

Pb__Reply *query_error(struct arena *arena, const struct error *err);
