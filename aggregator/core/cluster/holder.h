/* A holder is a job or a claim on one GPU. The cluster emits a record when a holder starts, with
 * each of its samples and when it ends, and whatever keeps track of holders consumes those.
 * A user's unclaimed use of a GPU has the same struct and records; see unclaimed.h. */
#pragma once
#include "base/clock.h"
#include "core/cluster/job_alias.h"
#include "wire/message.h"

struct node;
struct gpu;
struct recent_load;
struct meter;

/* Each allocation source has one of these. Ids are unique only within a source. */
struct holder_source {
    bool is_claim;     /* Its holders are claims, and not jobs. */
    bool is_pod;       /* They are pods, whose `alt_id` is their UID and `name` their container. */
    bool is_unclaimed; /* They are unclaimed use, with no `job`, and may have no `user`. */
};

/* The hashes of the names by which a query can ask for a holder, each as `hash_text(0, name)`. */
struct holder_keys {
    uint64_t job, user, raw_id, alt_id;
    uint64_t whole_job; /* "17" for the task "17_3" and for the part "17+1". */
};

struct holder {
    const struct holder_source *source;
    /* The id of the job or claim. A job's means that job alone to scancel: "17", "17_3", "17+1". */
    const char *job;
    const char *raw_id; /* A job's number, which its processes carry, or NULL. Never shown. */
    const char *alt_id; /* Another id that its processes may carry, or NULL. */
    const char *user;
    bool has_uid; /* A claim's owner is known to be the account with this `uid`. */
    uint32_t uid;
    bool user_seen; /* A process has run under a claim's owner's name, so that is an account too. */
    uint64_t shares; /* 0 if it has the whole GPU, and 1 for a booking. */
    struct booking {
        uint64_t bytes; /* 0 unless the holder is a booking of memory. */
        const uint32_t
            *earlier_pids; /* On the GPU before it, so not its own. The claim has them. */
        size_t n_earlier_pids;
    } booking;
    uint64_t booked_bytes_used; /* Set by bookings_measure. */
    mono_ns started_at;
    uint32_t claimed_gpus; /* How many a claim has in all. */
    uint64_t run_key;      /* Tells the runs of one job id apart. 0 if its source cannot. */
    const char *name, *account, *partition; /* A job's. Each may be NULL. */
    mono_ns time_limit, ends_by;            /* Of a job. Each is 0 if there is none. */
    bool suspended; /* Its scheduler keeps it from working, so it is not called idle. */

    /* Its own figures from the latest load. */
    bool has_busy_percent, has_memory_bytes;
    double busy_percent;
    uint64_t memory_bytes;

    /* Only of unclaimed use, whose `name` is that of the process `pid`. */
    bool has_idle_ms;
    uint32_t pid;              /* Its process with the most memory. */
    uint64_t idle_ms;          /* On this GPU. Read it through holder_idle_ms. */
    uint64_t idle_anywhere_ms; /* Since any of its processes worked on any GPU of the node. */

    struct holder_keys keys; /* Set by gpu_set_holders. */

    /* These belong to usage/recent_load.c. The mean is as of the latest load. */
    bool has_recent_busy_percent;
    double recent_busy_percent;
    struct recent_load *recent;

    struct meter *meter; /* Belongs to usage/recorder.c. */
};

/* The id to show for the one that a process carries. Accepts NULL. */
const char *job_aliases_shown(struct job_aliases aliases, const char *raw_id);

enum holder_record_kind {
    HOLDER_START,
    HOLDER_SAMPLE, /* The holder's figures are those of the node's `sampled_at`. */
    HOLDER_END,    /* Also when its GPU or node leaves the cluster, or the aggregator stops. */
};

/* Every START is followed by exactly one END. The pointers are valid only during the call. */
struct holder_record {
    enum holder_record_kind kind;
    const struct node *node;
    const struct gpu *gpu;
    struct holder *holder;
};

typedef void holder_sink(const struct holder_record *record);

struct holder_keys holder_keys_of(const struct holder *holder);

static inline bool holder_came_after(const struct holder *holder, const Pb__Process *process)
{
    for (size_t i = 0; i < holder->booking.n_earlier_pids; i++)
        if (holder->booking.earlier_pids[i] == process->pid)
            return true;
    return false;
}

/* A job's processes carry its id. A claim's are those of its owner. */
bool holder_owns_process(const struct holder *holder, const Pb__Process *process);

/* What each process's load must be multiplied by. Kernels that run side by side can each be counted
 * in full, but together the processes cannot do more than their card. */
double process_load_scale(const Pb__GpuLoad *load);

/* Sets its figures to the sums over its own processes. Returns whether it has any. */
bool holder_sum_processes(struct holder *holder, const Pb__GpuLoad *load);

/* Takes a job's figures from a load. On a shared GPU only its own processes count, never the card.
 */
void holder_measure(struct holder *holder, const Pb__GpuLoad *load);
