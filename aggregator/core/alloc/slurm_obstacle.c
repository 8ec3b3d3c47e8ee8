#include "core/alloc/slurm_obstacle.h"

#include "base/text.h"
#include "core/cluster/hash.h"

#define SMALLEST_JOB_TIME HOUR
#define UNLIMITED_TIME (365 * DAY) /* Slurm plans a job with no limit as one of a year. */

/* One job in one partition of one node. */
struct trial {
    const struct slurm_snapshot *snapshot;
    const struct slurm_node *node;
    const struct slurm_partition *partition;
    const struct job_needs *needs;
    const struct slurm_reservation *named; /* The job's reservation, or NULL. */
    mono_ns start;
    bool emptied;

    uint64_t cpus, memory_bytes; /* With the defaults filled in. */
    mono_ns time, blocked_until;
};

static uint64_t first_set(uint64_t value, uint64_t otherwise)
{
    return value ? value : otherwise;
}

static uint64_t divide_up(uint64_t total, uint64_t part)
{
    return (total + part - 1) / part;
}

static bool is_member(const struct job_needs *needs, const char *group)
{
    return hash_map_has(&needs->groups, hash_text(0, group));
}

static bool is_in_groups(const struct job_needs *needs, struct strings groups)
{
    for (size_t i = 0; i < groups.count; i++)
        if (needs->any_group || is_member(needs, groups.items[i]))
            return true;
    return false;
}

static bool is_admin(const struct trial *trial)
{
    return text_equal(trial->needs->user, "root") ||
           text_equal(trial->needs->user, trial->snapshot->settings.slurm_user);
}

static bool may_use_partition(const struct trial *trial)
{
    const struct slurm_partition *partition = trial->partition;
    if (partition->needs_reservation && !trial->needs->reservation)
        return false;
    if (!trial->needs->user)
        return true;
    if (is_admin(trial))
        return !partition->no_root || !text_equal(trial->needs->user, "root");
    return !partition->root_only &&
           (!partition->groups.count || is_in_groups(trial->needs, partition->groups));
}

/* Accounts are not known, so a reservation that only they limit is open to all. */
static bool may_use_reservation(const struct trial *trial)
{
    const struct slurm_reservation *named = trial->named;
    if (!named || !trial->needs->user ||
        (is_admin(trial) && trial->snapshot->settings.admins_use_any_reservation))
        return true;
    if (named->users.count)
        return strings_contain(named->users, trial->needs->user) != named->users_denied;
    return !named->groups.count || is_in_groups(trial->needs, named->groups);
}

/* The part of the node that is in the job's own reservation, or NULL. */
static const struct slurm_reserved *own_part(const struct trial *trial)
{
    for (size_t i = 0; i < trial->node->n_reserved; i++)
        if (trial->node->reserved[i].reservation == trial->named)
            return &trial->node->reserved[i];
    return NULL;
}

static uint64_t default_memory(const struct trial *trial, uint64_t cpus)
{
    const struct slurm_job_limits *own = &trial->partition->limits,
                                  *site = &trial->snapshot->settings.limits;
    uint64_t per_gpu = first_set(own->default_bytes_per_gpu, site->default_bytes_per_gpu);
    if (per_gpu && trial->needs->gpus)
        return per_gpu * trial->needs->gpus;
    struct slurm_memory given =
        own->default_memory.bytes ? own->default_memory : site->default_memory;
    if (given.bytes)
        return given.bytes * (given.per_cpu ? cpus : 1);
    /* With no default, a job gets all of the node's memory, even if that is over the limit. */
    return trial->snapshot->settings.allocates_memory ? trial->node->memory_bytes : 1;
}

static struct slurm_memory max_memory(const struct trial *trial)
{
    struct slurm_memory own = trial->partition->limits.max_memory;
    return own.bytes ? own : trial->snapshot->settings.limits.max_memory;
}

static void fill_defaults(struct trial *trial)
{
    const struct job_needs *needs = trial->needs;
    const struct slurm_partition *partition = trial->partition;
    const struct slurm_settings *settings = &trial->snapshot->settings;
    mono_ns longest = partition->max_time ? partition->max_time : UNLIMITED_TIME;
    if (needs->smallest) {
        trial->cpus = trial->memory_bytes = 1;
        trial->time = earliest(longest, SMALLEST_JOB_TIME);
        return;
    }
    trial->time = needs->time               ? needs->time
                  : partition->default_time ? partition->default_time
                                            : longest;

    uint64_t per_gpu =
        first_set(partition->limits.default_cpus_per_gpu, settings->limits.default_cpus_per_gpu);
    uint64_t cpus = first_set(needs->cpus, first_set(per_gpu * needs->gpus, 1));
    struct slurm_memory most = max_memory(trial);
    /* Slurm adds CPUs until the memory for each is within the limit. */
    uint64_t memory_bytes = first_set(needs->memory_bytes, default_memory(trial, cpus));
    if (most.bytes && most.per_cpu && memory_bytes > cpus * most.bytes)
        cpus = divide_up(memory_bytes, most.bytes);
    uint64_t step = settings->allocates_threads ? 1 : first_set(trial->node->threads_per_core, 1);
    trial->cpus = divide_up(cpus, step) * step;
    if (partition->whole_nodes && trial->cpus < trial->node->cpus)
        trial->cpus = trial->node->cpus;
    trial->memory_bytes = first_set(needs->memory_bytes, default_memory(trial, trial->cpus));
}

/* The most CPUs that all the partition's jobs may have on the node together. */
static uint64_t partition_cpus(const struct trial *trial)
{
    uint64_t by_node = first_set(trial->partition->max_cpus_per_node, UINT64_MAX),
             by_socket = first_set(trial->partition->max_cpus_per_socket * trial->node->sockets,
                                   UINT64_MAX);
    return by_node < by_socket ? by_node : by_socket;
}

static enum obstacle_kind check_limits(const struct trial *trial)
{
    const struct slurm_partition *partition = trial->partition;
    const struct slurm_node *node = trial->node;
    uint32_t nodes = trial->needs->nodes;
    struct slurm_memory most = max_memory(trial);
    if (!may_use_partition(trial) || !may_use_reservation(trial))
        return OBSTACLE_RESTRICTED;
    /* A request that says how many nodes it needs, but has no whole GPU, is for shares. Slurm never
     * grants those together with a whole node. */
    if (partition->whole_nodes && nodes && !trial->needs->gpus)
        return OBSTACLE_RESTRICTED;
    if (trial->named && !trial->named->flexible && !own_part(trial))
        return OBSTACLE_OUTSIDE_RESERVATION;
    if (nodes && (nodes < partition->min_nodes || nodes > first_set(partition->max_nodes, nodes)))
        return OBSTACLE_NODE_LIMIT;
    if (partition->max_time && trial->time > partition->max_time)
        return OBSTACLE_TIME_LIMIT;
    if (trial->cpus > partition_cpus(trial) || (node->has_cpus && trial->cpus > node->cpus))
        return OBSTACLE_TOO_FEW_CPUS;
    if ((node->has_memory && trial->memory_bytes > node->memory_bytes) ||
        (most.bytes && !most.per_cpu && trial->memory_bytes > most.bytes))
        return OBSTACLE_TOO_LITTLE_MEMORY;
    return OBSTACLE_NONE;
}

/* Gives the CPUs that reservations leave to the job for as long as it runs. */
static enum obstacle_kind check_reservations(struct trial *trial, uint64_t *cpus_left)
{
    const struct slurm_reservation *named = trial->named;
    if (named && !named->flexible && named->starts_at > trial->start) {
        trial->blocked_until = named->starts_at;
        return OBSTACLE_RESERVED_SOON;
    }
    const struct slurm_reserved *own = named ? own_part(trial) : NULL;
    enum obstacle_kind found = OBSTACLE_NONE;
    for (size_t i = 0; i < trial->node->n_reserved; i++) {
        const struct slurm_reserved *part = &trial->node->reserved[i];
        const struct slurm_reservation *other = part->reservation;
        if (other == named || other->ends_at <= trial->start ||
            other->starts_at >= trial->start + trial->time ||
            (own && (named->maintenance || (named->overlaps && !other->maintenance))))
            continue;
        *cpus_left -= part->cpus && part->cpus < *cpus_left ? part->cpus : *cpus_left;
        if (part->cpus && *cpus_left >= trial->cpus)
            continue;
        if (found != OBSTACLE_RESERVED)
            found = other->starts_at <= trial->start ? OBSTACLE_RESERVED : OBSTACLE_RESERVED_SOON;
        if (other->ends_at > trial->blocked_until)
            trial->blocked_until = other->ends_at;
    }
    if (own && own->cpus && !named->flexible && own->cpus < *cpus_left)
        *cpus_left = own->cpus;
    return found;
}

/* What is known of the jobs on a node. If they are hidden, the worst is assumed. */
struct neighbours {
    bool other_user, same_partition, other_partition;
};

static struct neighbours find_neighbours(const struct trial *trial)
{
    const struct slurm_node *node = trial->node;
    bool hidden = node->free_cpus < node->cpus && !node->n_holdings;
    struct neighbours found = {hidden, hidden, hidden};
    for (size_t i = 0; i < node->n_holdings; i++) {
        const struct slurm_job *job = node->holdings[i].job;
        bool same = text_equal(job->partition, trial->partition->name);
        found.other_user |= trial->needs->smallest || !text_equal(job->user, trial->needs->user);
        found.same_partition |= same || !job->partition;
        found.other_partition |= !same;
    }
    return found;
}

static bool is_kept_for_others(const struct trial *trial)
{
    const struct job_needs *needs = trial->needs;
    const char *owner = trial->node->owner, *label = trial->node->mcs_label;
    if (owner && (needs->smallest || !text_equal(owner, needs->user)))
        return true;
    if (label && (needs->smallest || !trial->snapshot->settings.labels_jobs ||
                  !(text_equal(label, needs->user) || is_member(needs, label))))
        return true;
    return trial->partition->one_user_per_node && find_neighbours(trial).other_user;
}

/* Slurm says how many of a node's CPUs are allocated, but not to which partition or reservation.
 * So wherever they may count against the job, they do. */
static bool has_cpus_for_job(const struct trial *trial, uint64_t unreserved)
{
    const struct slurm_node *node = trial->node;
    const struct slurm_partition *partition = trial->partition;
    uint64_t used = trial->emptied ? 0 : node->cpus - node->free_cpus;
    if (used && node->n_holdings < partition->jobs_per_cpu &&
        !find_neighbours(trial).other_partition)
        used = 0;
    if (used + trial->cpus > unreserved || (used && partition->whole_nodes))
        return false;
    return used + trial->cpus <= partition_cpus(trial) || !find_neighbours(trial).same_partition;
}

static enum obstacle_kind run_trial(struct trial *trial)
{
    const struct slurm_node *node = trial->node;
    const struct slurm_settings *settings = &trial->snapshot->settings;
    fill_defaults(trial);
    enum obstacle_kind kind = check_limits(trial);
    if (kind != OBSTACLE_NONE)
        return kind;
    if (!trial->partition->up)
        return OBSTACLE_PARTITION_DOWN;
    if (slurm_obstacle_out_of_service(trial->snapshot, node))
        return OBSTACLE_OUT_OF_SERVICE;
    if (!trial->emptied && is_kept_for_others(trial))
        return OBSTACLE_RESERVED;
    uint64_t unreserved = node->has_cpus ? node->cpus : UINT64_MAX;
    if ((kind = check_reservations(trial, &unreserved)) != OBSTACLE_NONE)
        return kind;
    if (node->has_cpus && !has_cpus_for_job(trial, unreserved))
        return OBSTACLE_CPU_FULL;
    if (trial->emptied)
        return OBSTACLE_NONE;
    if (node->has_memory && trial->memory_bytes > node->free_memory_bytes &&
        (settings->allocates_memory || !settings->known))
        return OBSTACLE_MEMORY_FULL;
    return node->completing ? OBSTACLE_COMPLETING
           : node->planned  ? OBSTACLE_PLANNED
                            : OBSTACLE_NONE;
}

static void describe(const struct slurm_node *node, struct job_obstacle *obstacle)
{
    static const struct {
        const char *word;
        Pb__Reason reason;
    } kinds[] = {
        [OBSTACLE_OTHER_PARTITION] = {"other_partition", PB__REASON__REASON_PARTITION_DOWN},
        [OBSTACLE_RESTRICTED] = {"restricted", PB__REASON__REASON_RESTRICTED},
        [OBSTACLE_OUTSIDE_RESERVATION] = {"outside_reservation", PB__REASON__REASON_RESTRICTED},
        [OBSTACLE_NODE_LIMIT] = {"node_limit", PB__REASON__REASON_RESTRICTED},
        [OBSTACLE_TIME_LIMIT] = {"time_limit", PB__REASON__REASON_RESTRICTED},
        [OBSTACLE_TOO_FEW_CPUS] = {"too_few_cpus", PB__REASON__REASON_CPU_FULL},
        [OBSTACLE_TOO_LITTLE_MEMORY] = {"too_little_host_memory", PB__REASON__REASON_MEMORY_FULL},
        [OBSTACLE_PARTITION_DOWN] = {"partition_down", PB__REASON__REASON_PARTITION_DOWN},
        [OBSTACLE_OUT_OF_SERVICE] = {NULL, PB__REASON__REASON_DRAINED},
        [OBSTACLE_RESERVED] = {"reserved", PB__REASON__REASON_RESERVED},
        [OBSTACLE_RESERVED_SOON] = {"reserved_soon", PB__REASON__REASON_RESERVED_SOON},
        [OBSTACLE_CPU_FULL] = {"cpu_full", PB__REASON__REASON_CPU_FULL},
        [OBSTACLE_MEMORY_FULL] = {"memory_full", PB__REASON__REASON_MEMORY_FULL},
        [OBSTACLE_COMPLETING] = {"completing", PB__REASON__REASON_COMPLETING},
        [OBSTACLE_PLANNED] = {"planned", PB__REASON__REASON_PLANNED},
        [OBSTACLE_NONE] = {NULL, PB__REASON__REASON_UNSPECIFIED},
    };
    obstacle->reason = kinds[obstacle->kind].reason;
    obstacle->word = obstacle->kind == OBSTACLE_OUT_OF_SERVICE ? node->unschedulable_reason
                                                               : kinds[obstacle->kind].word;
}

struct job_obstacle slurm_obstacle_find(const struct slurm_snapshot *snapshot,
                                        const struct slurm_node *node,
                                        const struct job_needs *needs, mono_ns start, bool emptied)
{
    static const struct slurm_partition unlisted = {.up = false};
    const struct slurm_reservation *named =
        slurm_snapshot_reservation(snapshot, needs->reservation);
    struct job_obstacle best = {.kind = needs->partitions.count ? OBSTACLE_OTHER_PARTITION
                                                                : OBSTACLE_PARTITION_DOWN};
    for (size_t i = 0; i < node->partitions.count; i++) {
        const char *name = node->partitions.items[i];
        if (needs->partitions.count && !strings_contain(needs->partitions, name))
            continue;
        const struct slurm_partition *listed = slurm_snapshot_partition(snapshot, name);
        struct trial trial = {snapshot, node,  listed ? listed : &unlisted, needs,
                              named,    start, .emptied = emptied};
        enum obstacle_kind kind = run_trial(&trial);
        if (!best.partition || kind > best.kind ||
            (kind == best.kind && trial.partition->is_default))
            best = (struct job_obstacle){kind, .partition = name, .until = trial.blocked_until};
    }
    describe(node, &best);
    return best;
}

const char *slurm_obstacle_out_of_service(const struct slurm_snapshot *snapshot,
                                          const struct slurm_node *node)
{
    for (size_t i = 0; i < node->n_reserved; i++)
        if (node->reserved[i].reservation->starts_at <= snapshot->polled_at &&
            text_equal(node->unschedulable_reason, "reserved"))
            return NULL;
    return node->unschedulable_reason;
}
