/* What the core hands to the history: records of use, samples of cards, and questions. Every
 * duration in them comes from the monotonic clock. The wall clock only dates the start of each
 * use, so a jump of it adds and removes no time, and leaves each use in one piece. */
#pragma once
#include "base/clock.h"
#include "core/cluster/hash.h"
#include "core/cluster/hash_map.h"
#include "core/usage/fault_records.h"

#include <stdatomic.h>

typedef int64_t wall_ms; /* Milliseconds since 1970, in UTC. */

#define MS_PER_HOUR 3.6e6
#define MS_PER_DAY ((wall_ms)86400000)
#define JOULES_PER_KWH 3.6e6

/* Each but the busy time is weighted by the part of the GPU that was held. They are stored in this
 * order. */
enum use_sum {
    SUM_HELD_MS,
    SUM_WATCHED_MS,  /* Held while its node reported, and the GPU answered. */
    SUM_MEASURED_MS, /* Watched, with the holder's load known. */
    SUM_BUSY_MS,     /* Weighted by its load on the whole GPU. A share can exceed its part. */
    SUM_IDLE_MS,     /* Measured, with a load under 1%. */
    SUM_JOULES,
    N_SUMS,
};

struct use_sums {
    uint64_t of[N_SUMS];
};

/* What a holder saw of its card, whatever its part of it. */
struct card_sums {
    uint64_t clock_mhz_ms, clock_ms; /* A clock counts only while the holder works. */
    uint64_t watt_ms, power_ms;
    uint64_t peak_memory; /* The holder's own, in bytes, plus one. 0 if it is unknown. */
};

/* These numbers are stored. */
enum use_kind {
    USE_JOB,
    USE_CLAIM,
    USE_UNCLAIMED,
    /* No use, but the time in service of one node's GPUs of one type. Its watched time is that of
     * use with no process to be seen. Its measured and busy time are what is known of those GPUs
     * and could be put down to no holder. */
    USE_CAPACITY,
};

enum run_state {
    RUN_RUNNING,
    RUN_ENDED,
    RUN_LOST, /* It is no longer seen, and its end was not seen either. */
};

/* Whose use it is. Any text may be NULL. */
struct use_owner {
    enum use_kind kind;
    bool simulated;
    const char *user, *account, *partition;
};

struct gpu_label {
    const char *node, *device; /* The two parts of its id. Capacity has "" as its device. */
    const char *type;          /* May be NULL. */
    int64_t index;             /* -1 if it has none. */
    uint64_t memory_bytes;     /* 0 if that is unknown. */
};

/* What one holder did on one GPU since its last record. */
struct use_record {
    struct use_owner owner;
    const char *job, *raw_id, *name; /* As in struct holder. */
    const char *uid;                 /* Of unclaimed use: its user's number as text, or NULL. */
    uint64_t run_key;
    struct gpu_label gpu;
    uint64_t shares;
    uint32_t claimed_gpus; /* As in struct holder. */
    double part;

    wall_ms from, to;
    /* For a job or claim, how long it had run at `from`. What the history lacks of that time was
     * held and not watched, and this is how none of it is counted twice. */
    int64_t age_ms;
    bool first; /* It is the first of its holder since the aggregator started. */
    enum run_state state;
    struct use_sums sums;
    struct card_sums card;
};

/* A part of one step of one card's series. */
struct card_sample {
    struct gpu_label gpu;
    bool simulated;
    wall_ms step_start;
    uint64_t covered_ms;
    uint64_t load_ms, percent_ms; /* How long its load was known, and the sum of that load. */
    uint64_t power_ms, watt_ms;
    uint64_t peak_memory; /* In bytes, plus one. 0 if it is unknown. */
};

/* A simulated node at its first report, for which a past may be made up. */
struct simulated_node {
    wall_ms time;
    struct simulated_gpu {
        struct gpu_label label;
        double limit_watts;
        const char *job, *user; /* NULL unless a job has it. The rest is about that job. */
        int64_t age_ms;
        double busy_percent;
        uint64_t memory_used_bytes;
    } * gpus;
    size_t n_gpus;
};

/* One holder's use of one GPU, over the time that `idle` asks about. */
struct mean_load {
    uint64_t measured_ms, busy_ms;
};

/* A request that needs the history. The core owns it, and touches nothing but `abandoned` until
 * another thread has set `done`. */
struct history_question {
    struct arena *arena;
    const Pb__Request *request; /* For `report`, `history`, `job`, `idle` or `faults`. */
    const char *only_user;      /* If it is set, the caller may see no other user's use. */
    bool hides_names;           /* From this caller, who may have no name. */
    uint64_t asker;             /* Stands for the caller, so that callers can take turns. */
    wall_ms now;
    uint64_t age_ms;     /* How far the records that came before it may lag. */
    const char *failure; /* Why the latest of those were not stored, or NULL. */
    Pb__Reply *reply;    /* For `job`, it starts as what the cluster says, which may be an error. */
    bool job_is_gone;    /* That error leaves no doubt that the job holds nothing now. */

    /* For `idle`: unclaimed use that began before the wall clock jumped is dated so many
     * milliseconds after `now`. There is an int64_t under the mean_load_key of each. */
    struct hash_map shifts;
    int64_t least_shift; /* At most 0. */

    /* The answer to `idle` is finished by the core. `mean_loads` has a struct mean_load under each
     * mean_load_key, and `low_holders` is the set of the hashes of their jobs or users. */
    struct hash_map mean_loads, low_holders;
    struct bytes packed; /* The reply to anything else. */
    struct error err;    /* Unless its code is ERR_NONE, there is no answer. */

    atomic_bool abandoned; /* Nobody waits for the answer any more. */
    atomic_bool done;
    struct history_question *next; /* For whoever has it in a queue. */
    uint64_t turn;
};

/* `holder` is the hash of a job's id, or for unclaimed use of the user's name. */
static inline uint64_t mean_load_key(uint64_t holder, const char *node, const char *device)
{
    return hash_text(hash_text(holder, node), device);
}

struct history_batch {
    struct arena *arena; /* It holds this struct too, but not the questions. */
    wall_ms from, to;    /* When the batch before it was taken, and when this one was. */
    struct simulated_node *new_nodes;
    size_t n_new_nodes;
    struct use_record *records;
    size_t n_records;
    struct card_sample *samples; /* Those of one node are together. */
    size_t n_samples;
    struct node_faults *faults;
    size_t n_faults;
    struct history_question **questions; /* They are to be answered after the rest is stored. */
    size_t n_questions;
    bool follows_stall;         /* The aggregator stood still until `from`. */
    bool follows_loss;          /* A batch before it was dropped. */
    struct history_batch *next; /* For whoever has it in a queue. */
};

/* What is wrong with the history's files. Each is a sentence, or empty. */
struct history_health {
    char failure[512]; /* Why nothing is being recorded. */
    char damage[512];
};

static inline struct history_batch *history_batch_new(void)
{
    struct arena *own = arena_new();
    struct history_batch *batch = ARENA_NEW(own, struct history_batch);
    batch->arena = own;
    return batch;
}

static inline void use_sums_add(struct use_sums *to, const struct use_sums *more)
{
    for (size_t i = 0; i < N_SUMS; i++)
        to->of[i] += more->of[i];
}

static inline void card_sums_add(struct card_sums *to, const struct card_sums *more)
{
    to->clock_mhz_ms += more->clock_mhz_ms;
    to->clock_ms += more->clock_ms;
    to->watt_ms += more->watt_ms;
    to->power_ms += more->power_ms;
    to->peak_memory = more->peak_memory > to->peak_memory ? more->peak_memory : to->peak_memory;
}
