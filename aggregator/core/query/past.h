/* The requests that wait for the history, whose threads answer them. Their replies are held back
 * meanwhile. If the history fails or hangs, `job` is answered with what the cluster knows. */
#pragma once
#include "core/query/query.h"
#include "core/usage/recorder.h"

struct asked;

/* Starts zeroed. */
struct past {
    struct recorder recorder;
    struct history_health health;
    struct asked *asked; /* Oldest first. */
    size_t n_asked;
    uint64_t last_number;
};

void past_clear(struct past *past); /* No other thread may have a question. */

/* Hands the query's request to the history, and holds its reply back. `live` is what the cluster
 * says of a job, or NULL. False if it cannot wait, and then the query's error says why. */
bool past_ask(const struct query *query, const Pb__Reply *live, bool job_is_gone);

void past_note_waiter_gone(struct past *past, uint64_t held_for);

/* The `held_for` of a reply that is due, or 0. `query` needs only the core's parts and an arena.
 * The reply is valid until the next call. `finish` answers a request a second time, with the
 * history's findings in the query. */
typedef Pb__Reply *past_finisher(struct query *query, const Pb__Request *request);
uint64_t past_take_reply(struct query query, past_finisher *finish, struct bytes *reply);

void past_add_problems(const struct past *past, struct arena *arena, Pb__ProblemsReply *reply);
