/* The agents that report under one node name. Normally there is one, followed by another when it
 * restarts. Two that take turns are two machines. That is a name clash, and the first stays
 * current.
 *
 * A restarted agent cannot be told from a second machine until the current agent either reports
 * again or misses a report. So a restart takes effect one and a half intervals after the old
 * agent's last report. */
#pragma once
#include "wire/report.h"

#define MAX_AGENT_SESSIONS 4
#define MAX_LOADS_PER_SECOND 500
#define LOAD_BURST 5000 /* This many may come at once, as when a queue empties. */

/* Loads in a row that came with about the same delay. */
struct steady_run {
    mono_ns since, offset; /* Both are those of the first of the loads. */
    unsigned loads;
};

/* One run of an agent, from its start to its exit. */
struct agent_session {
    uint64_t incarnation;
    char *origin; /* Its host name and address, for messages. */
    char *address;

    /* Its newest inventory. The bytes are NULL once the node has them unpacked. */
    uint8_t *inventory;
    size_t inventory_size, n_devices;
    uint32_t generation;
    mono_ns interval;

    /* Its newest load. */
    uint64_t sequence;
    bool skipped;  /* The load before it was lost or dropped. */
    uint64_t turn; /* The value of `turns` at that load; 0 before the first. */
    mono_ns heard_at, sampled_at;
    /* An offset is our clock minus the agent's uptime. `taken_offset` is the least at which we took
     * a load in. `arrival_offset` is the greatest before which a load cannot have arrived. */
    mono_ns taken_offset, arrival_offset;
    struct steady_run steady;
    mono_ns rate_at; /* When its loads so far would have ended, at the highest rate allowed. */
    unsigned alternations;
};

struct agent_sessions {
    struct agent_session *items[MAX_AGENT_SESSIONS]; /* The first is the current agent. */
    size_t count;
    uint64_t turns;
};

enum load_verdict {
    LOAD_APPLIED,   /* It is from the current agent, or has made its agent current. */
    LOAD_IGNORED,   /* It is a repeat, or comes from a second machine. */
    LOAD_UNMATCHED, /* Its inventory has not arrived. */
    LOAD_TOO_SOON,  /* It is past the limit on rate. */
    LOAD_MALFORMED, /* It does not line up with its inventory. */
};

void agent_sessions_clear(struct agent_sessions *sessions);

void agent_sessions_take_inventory(struct agent_sessions *sessions, const struct report *report,
                                   const char *peer, mono_ns now);

/* `queued_for` is the longest that the load can have waited in our own queue. */
enum load_verdict agent_sessions_take_load(struct agent_sessions *sessions, const Pb__Load *load,
                                           uint64_t stale_intervals, mono_ns now,
                                           mono_ns queued_for);

/* A second machine that reports under the name, or NULL. */
const struct agent_session *agent_sessions_rival(const struct agent_sessions *sessions,
                                                 uint64_t stale_intervals, mono_ns now);
