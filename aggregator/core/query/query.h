/* What a query's handler is given, and the helpers that handlers share. */
#pragma once
#include "auth/keyring.h"
#include "core/claims/service.h"
#include "core/placement/filter.h"
#include "core/placement/read_context.h"
#include "core/query/answer.h"
#include "core/stream/change_feed.h"

struct history_question;
struct past;

struct query {
    struct cluster *cluster;
    const struct alloc *alloc;
    struct claim_service *claims;
    struct change_feed *feed;
    struct counters *counters;
    struct past *past;
    mono_ns started_at, now;

    struct arena *arena; /* The reply lives here. */
    const struct peer *caller;
    const Pb__Request *request;
    const struct history_question *answered; /* Set when the request is back from the history. */
    bool hide_names;          /* This caller may not see the names of users and jobs. */
    struct commit_wait *wait; /* NULL unless the query's row in the table says that it writes. */
    bool *provisional;        /* These two are as in struct answer. */
    uint64_t *held_for;
    mono_ns deadline; /* When the client stops waiting. */
    struct error *err;
};

static inline struct read_context query_context(const struct query *query)
{
    return (struct read_context){query->cluster, query->alloc,      query->arena,
                                 query->now,     query->hide_names, query->caller->name};
}

static inline struct node_status query_node_status(const struct query *query,
                                                   const struct node *node)
{
    return read_context_status(query_context(query), node);
}

static inline size_t query_page_size(uint32_t wanted, size_t most)
{
    return wanted && wanted < most ? wanted : most;
}

/* Whether the caller may see this user's name, and the user's jobs. */
bool query_shows_user(const struct query *query, const char *user);

/* Whether the filter's users include the owner or the controller, which may be NULL. */
bool query_takes_owner(const struct filter *filter, const char *owner, const char *controller);

/* The rest fill the query's error when they fail. */

/* Where names are hidden, a filter that names jobs takes only the caller's own. */
MUST_USE bool query_filter(const struct query *query, const Pb__Filter *given, struct filter *out);

/* Returns false. */
bool query_fail_no_labelled_node(const struct query *query, const char *labels);

/* Leaves `out` alone if there is no token. */
MUST_USE bool query_page_number(const struct query *query, const char *token, uint64_t *out);

/* NULL if there is no such node. */
const struct node *query_find_node(const struct query *query, const char *name);
