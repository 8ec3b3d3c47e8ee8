/* One thing that can be allocated: a GPU, or a slice of one. Of its load, it has only what filters
 * and totals need. The rest stays packed in the node until someone asks for it. */
#pragma once
#include "core/cluster/gpu_pace.h"
#include "core/cluster/holder.h"
#include "core/cluster/meters.h"
#include "wire/use.h"

/* The texts that describe a GPU, and that identical cards share. Any may be NULL. */
struct gpu_names {
    const char *type, *model, *profile, *driver, *driver_version;
};

/* The facts that come from judging a GPU's samples. They reach the stream only by way of its state.
 */
struct __attribute__((packed)) gpu_use_facts {
    uint64_t extra_age_ms; /* How much older than the node's report its sample is. */
    bool in_use;
    bool unexplained;        /* It is in use, and no process accounts for that. */
    bool began_under_claim;  /* It has been in use ever since a claim had it whole. */
    bool unknown;            /* Its use cannot be seen, and no scheduler vouches for it. */
    bool has_busy_percent;   /* Its load is known, or at least an upper bound on it. */
    bool processes_complete; /* The agent can see all its processes. */
};

/* All that a GPU's state, or a count of GPUs, may depend on. The struct is hashed whole, so a new
 * member separates node classes and is published with no further change. It has no padding or
 * pointer for that reason. */
struct __attribute__((packed)) gpu_facts {
    uint64_t names_hash; /* Of its gpu_names. */
    uint64_t memory_bytes;
    uint64_t shares, shares_used;
    uint64_t shares_planned; /* Of claims that are not durable yet. Only other claims see these. */
    uint64_t booked_bytes, booked_bytes_planned;
    uint64_t kept_for; /* The number of the only waiter that may be granted it, or 0. */
    Pb__Vendor vendor;
    uint8_t condition;  /* A Pb__Reason. */
    uint8_t withheld;   /* A Pb__Reason why its scheduler starts nothing new on it, or 0. */
    uint8_t share_kind; /* A Pb__ShareKind. */
    bool has_memory_bytes, is_slice;
    bool configured; /* It has a sharing record, and so an index. */
    bool disabled;
    bool exclusive;       /* Its compute mode allows one process at a time. */
    bool foreign_process; /* It is claimed, and a user who has no claim on it uses it. */
    bool one_sharing, allocation_unknown, held_whole;
    bool holder_hidden; /* It is in use by a job that the scheduler does not show us. */
    bool planned_whole;
    bool over_booking; /* Someone uses more of its memory than they have booked. */
    struct gpu_use_facts use;
};

/* What the stream shows beyond the facts, and no count depends on. It too is hashed whole. */
struct gpu_details {
    uint64_t identity_hash; /* Of its device and its record. */
    uint64_t holders_hash, unclaimed_hash, disabled_reason_hash;
    uint64_t faults_total;
};

struct gpu {
    /* What a scan reads comes first, so that it takes two cache lines. */
    struct gpu_facts facts;
    uint32_t index;
    const char *type;

    /* Measurements. A query that reads them must go node by node, and they cause no change on the
     * stream. */
    double busy_percent;
    uint64_t memory_used_bytes;
    uint64_t idle_ms;
    bool has_memory_used_bytes, has_idle_ms, has_processes;

    bool memory_is_numa;
    struct use use; /* What use_judge needs for the next sample. */
    const Pb__Device *device;
    struct holder *holders; /* Owned. Change them only with gpu_set_holders. */
    size_t n_holders;
    struct holder *unclaimed; /* Owned. See unclaimed.h. */
    size_t n_unclaimed;

    struct gpu_meter meter;
    struct gpu_pace pace;
    struct gpu_details details;
    uint64_t settings_hash; /* Of its gpu_settings. */
    const char *disabled_reason;
    mono_ns condition_since, in_use_since;
    mono_ns held_at; /* The time of the last sample at which gpu_is_held_for_its_use. */
};

struct gpu_names gpu_names_of(const struct gpu *gpu);
uint64_t gpu_names_hash(const struct gpu_names *names);

/* Copies the holders, and tells `sink` of those that start or end. One that stays keeps its
 * measurements. */
void gpu_set_holders(struct gpu *gpu, const struct holder *holders, size_t count,
                     const struct node *node, holder_sink *sink);

/* The part of the GPU, from 0 to 1, that a job, a claim or unclaimed use counts for. Unclaimed
 * users divide equally what nobody holds, so a GPU's parts never add up to more than 1. */
double gpu_part_of(const struct gpu *gpu, const struct holder *holder);

/* Takes the GPU's condition from a sample. Returns whether it has changed. */
bool gpu_take_condition(struct gpu *gpu, const Pb__GpuLoad *load, mono_ns sampled_at);

/* Whether the process belongs to any of its holders. */
bool gpu_holder_owns_process(const struct gpu *gpu, const Pb__Process *process);

/* Whether its use should end with its holders. What runs beside a booking was not started by it. */
bool gpu_is_held_for_its_use(const struct gpu *gpu);

static inline uint64_t gpu_shares(const struct gpu *gpu, Pb__ShareKind kind)
{
    if (kind == PB__SHARE_KIND__SHARE_KIND_MEMORY)
        return gpu->facts.memory_bytes;
    return gpu->facts.share_kind == kind ? gpu->facts.shares : 0;
}

/* Parts of GPUs are summed as whole numbers. Halves, thirds and so on to sixteenths are exact. */
#define WHOLE_GPU UINT64_C(720720000)

static inline uint64_t gpu_part(uint64_t shares, uint64_t capacity)
{
    return shares >= capacity ? WHOLE_GPU : (uint64_t)((__uint128_t)shares * WHOLE_GPU / capacity);
}

static inline bool gpu_is_held(const struct gpu *gpu)
{
    return gpu->facts.held_whole || gpu->facts.shares_used || gpu->facts.booked_bytes;
}

/* On a node that has become a scheduler's, old claims come after the jobs. */
static inline bool gpu_is_claimed(const struct gpu *gpu)
{
    return gpu->n_holders && gpu->holders[gpu->n_holders - 1].source->is_claim;
}

static inline bool gpu_has_failed(const struct gpu *gpu)
{
    return gpu->facts.condition == PB__REASON__REASON_LOST ||
           gpu->facts.condition == PB__REASON__REASON_FAULTY;
}
