/* The outcome of a request, and the counters that `status` shows. */
#pragma once
#include "base/clock.h"
#include "wire/message.h"

/* What a reply must wait for before it is sent. */
struct commit_wait {
    uint64_t batch; /* The batch of writes that must end first, or 0 for none. */
    const char
        *if_failed;   /* The error to send instead if that fails. NULL sends the reply anyway. */
    mono_ns deadline; /* If the batch ends after this, there is no reply. 0 for no limit. */
};

struct answer {
    Pb__Reply *reply; /* It may be an error. It borrows from the cluster, so pack it at once. */
    struct commit_wait wait;
    /* A job is being looked up. Ask again a tick later, and send this reply only if that cannot be
     * done. */
    bool provisional;
    /* Unless it is 0, send nothing now: core_take_held_reply or core_take_history_reply will give
     * this number and the reply.
     */
    uint64_t held_for;
};

/* All count from the aggregator's start. */
struct counters {
    uint64_t reports_received, reports_rejected, requests_received, requests_rejected;
    uint64_t reports_dropped, replies_dropped, keys_refused, connections_cut;
};

Pb__Reply *answer_error(struct arena *arena, const struct error *err);
