/* Decodes a request, checks the caller's role, and calls the handler. */
#pragma once
#include "core/query/query.h"

/* The caller fills in `query` down to its `caller`. */
struct answer dispatch_request(struct query query, struct bytes request);

/* For a request that has passed those checks, and has come back from the history. */
Pb__Reply *dispatch_again(struct query *query, const Pb__Request *request);
