/* Takes a request to the authority. That is the first aggregator, unless the aggregators elect a
 * leader. So while a reply is late, or after one that names another leader, it asks the others who
 * leads. client/python/gpuroll/_leader.py does the same. */
#pragma once
#include "wire/connection.h"

struct leader_search {
    const struct route *route;
    /* One for each aggregator, and a last one for a leader that is named but not listed. */
    struct connection *connections;
    size_t leader; /* The one to ask first. */
    uint64_t term; /* In which it was found to lead, or 0. */

    struct arena *named_arena;
    struct route named;
};

void leader_search_init(struct leader_search *search, const struct route *route);

void leader_search_clear(struct leader_search *search);

/* Opens the connection, unless it is open and has not been refused. Fails with ERR_REFUSED. */
MUST_USE bool leader_search_connect(struct leader_search *search, size_t index, struct arena *arena,
                                    struct error *err);

/* As requester_exchange. If no leader answers, a list may come from another aggregator's copy. */
MUST_USE bool leader_search_exchange(struct leader_search *search, struct arena *arena,
                                     const Pb__Request *request, struct bytes *reply,
                                     struct error *err);
