#include "core/placement/availability.h"

#include "core/cluster/bookings.h"

/* Why nothing new can start on a GPU that is in service. */
static Pb__Reason find_block(const struct gpu *gpu, const struct node_status *status)
{
    if (status->node->facts.allocation.recovering)
        return PB__REASON__REASON_RECOVERING;
    if (gpu->facts.withheld)
        return gpu->facts.withheld;
    return gpu->facts.kept_for && gpu->facts.kept_for != status->waiter ? PB__REASON__REASON_PLANNED
                                                                        : status->blocked;
}

static Pb__Reason find_reason(const struct gpu *gpu, const struct node_status *status)
{
    if (status->node->facts.allocation.powered_down)
        return PB__REASON__REASON_POWERED_DOWN;
    if (status->stale)
        return PB__REASON__REASON_STALE;
    if (status->rival)
        return PB__REASON__REASON_NAME_CLASH;
    if (gpu->facts.disabled &&
        (!gpu->facts.condition || gpu->facts.condition > PB__REASON__REASON_DISABLED))
        return PB__REASON__REASON_DISABLED;
    if (gpu->facts.condition)
        return gpu->facts.condition;
    if (!gpu->facts.configured)
        return PB__REASON__REASON_UNCONFIGURED;
    if (status->unschedulable_reason)
        return PB__REASON__REASON_DRAINED;
    if (gpu->facts.allocation_unknown)
        return PB__REASON__REASON_ALLOCATION_UNKNOWN;
    if (gpu->facts.use.unknown && !gpu->facts.held_whole)
        return PB__REASON__REASON_USE_UNKNOWN;
    /* That a GPU is held or occupied says more than that its node is full. */
    return gpu_is_held(gpu) || gpu->facts.use.in_use ? PB__REASON__REASON_UNSPECIFIED
                                                     : find_block(gpu, status);
}

static Pb__State find_state(const struct gpu *gpu)
{
    if (gpu_is_held(gpu))
        return gpu->facts.held_whole ? PB__STATE__STATE_ALLOCATED : PB__STATE__STATE_SHARED;
    return gpu->facts.use.in_use ? PB__STATE__STATE_OCCUPIED : PB__STATE__STATE_FREE;
}

static const char *find_obstacle(const struct gpu *gpu, const struct node_status *status,
                                 struct availability availability)
{
    if (availability.state == PB__STATE__STATE_FREE)
        return NULL;
    if (availability.reason == PB__REASON__REASON_DRAINED && status->unschedulable_reason)
        return status->unschedulable_reason;
    if (availability.state == PB__STATE__STATE_SHARED && gpu->facts.booked_bytes)
        return "booked";
    if (availability.state != PB__STATE__STATE_SHARED ||
        gpu->facts.shares_used >= gpu->facts.shares)
        return availability_word(availability);
    if (gpu->facts.foreign_process)
        return "foreign_process";
    /* A second holder could not open a context. MPS clients share their server's. */
    if (gpu->facts.exclusive && gpu->facts.share_kind != PB__SHARE_KIND__SHARE_KIND_MPS)
        return "exclusive";
    Pb__Reason block = find_block(gpu, status);
    return block ? availability_word((struct availability){.reason = block}) : NULL;
}

/* With one_sharing, only one GPU of a node may have shares in use at a time. */
static bool another_is_sharing(const struct gpu *gpu, const struct node_status *status)
{
    const struct node *node = status->node;
    for (const struct gpu *other = node->gpus; other < node->gpus + node->n_gpus; other++)
        if (other->device != gpu->device && other->facts.one_sharing &&
            (other->facts.shares_used || (status->for_claim && other->facts.shares_planned)))
            return true;
    return false;
}

static struct availability judge(const struct gpu *gpu, const struct node_status *status)
{
    struct availability out = {.reason = find_reason(gpu, status),
                               .held = gpu_is_held(gpu) && !gpu->facts.allocation_unknown};
    out.state = out.reason ? PB__STATE__STATE_UNAVAILABLE : find_state(gpu);
    out.obstacle = find_obstacle(gpu, status, out);
    if (!out.obstacle && !(gpu->facts.one_sharing && another_is_sharing(gpu, status)))
        out.shares = gpu->facts.shares - gpu->facts.shares_used;
    return out;
}

/* Gives the GPU as the one who asks must see it, which may be a copy in `spare`. */
static const struct gpu *with_plans(const struct gpu *gpu, const struct node_status *status,
                                    struct gpu *spare)
{
    const struct gpu_facts *facts = &gpu->facts;
    if (!status->for_claim ||
        !(facts->planned_whole || facts->shares_planned || facts->booked_bytes_planned))
        return gpu;
    *spare = *gpu;
    spare->facts.held_whole |= facts->planned_whole;
    spare->facts.shares_used += facts->shares_planned;
    spare->facts.booked_bytes += facts->booked_bytes_planned;
    return spare;
}

struct availability availability_of(const struct gpu *gpu, const struct node_status *status)
{
    struct gpu spare;
    return judge(with_plans(gpu, status, &spare), status);
}

/* Unlike shares, a booking may go beside a program that has no claim. But one that has lost its
 * claim must be able to take the whole GPU back. */
static const char *find_booking_obstacle(const struct gpu *gpu, const struct node_status *status,
                                         struct availability availability)
{
    const struct gpu_facts *facts = &gpu->facts;
    if (availability.reason || facts->held_whole)
        return availability.obstacle;
    if (facts->shares_used)
        return "shared";
    if (facts->use.in_use && facts->use.began_under_claim)
        return "occupied";
    if (facts->exclusive && availability.state != PB__STATE__STATE_FREE)
        return "exclusive";
    if (!gpu->has_memory_used_bytes && facts->use.in_use &&
        (!facts->booked_bytes || facts->foreign_process || facts->use.unexplained))
        return "unmeasured";
    Pb__Reason block = find_block(gpu, status);
    return block ? availability_word((struct availability){.reason = block}) : NULL;
}

struct availability availability_for_booking(const struct gpu *gpu,
                                             const struct node_status *status)
{
    struct gpu spare;
    gpu = with_plans(gpu, status, &spare);
    struct availability out = judge(gpu, status);
    out.obstacle = find_booking_obstacle(gpu, status, out);
    out.shares = out.obstacle ? 0 : bookings_room(gpu);
    return out;
}

const char *availability_word(struct availability availability)
{
    static const char *const states[] = {
        [PB__STATE__STATE_ALLOCATED] = "allocated",
        [PB__STATE__STATE_SHARED] = "shared",
        [PB__STATE__STATE_OCCUPIED] = "occupied",
        [PB__STATE__STATE_FREE] = "free",
    };
    static const char *const reasons[] = {
        [PB__REASON__REASON_STALE] = "stale",
        [PB__REASON__REASON_NAME_CLASH] = "name_clash",
        [PB__REASON__REASON_PAUSED] = "paused",
        [PB__REASON__REASON_HUNG] = "hung",
        [PB__REASON__REASON_LOST] = "lost",
        [PB__REASON__REASON_FAULTY] = "faulty",
        [PB__REASON__REASON_NO_DRIVER] = "no_driver",
        [PB__REASON__REASON_DISABLED] = "disabled",
        [PB__REASON__REASON_UNCONFIGURED] = "unconfigured",
        [PB__REASON__REASON_DRAINED] = "drained",
        [PB__REASON__REASON_ALLOCATION_UNKNOWN] = "allocation_unknown",
        [PB__REASON__REASON_STARTING] = "starting",
        [PB__REASON__REASON_UNREADABLE] = "unreadable",
        [PB__REASON__REASON_UNUSABLE] = "unusable",
        [PB__REASON__REASON_USE_UNKNOWN] = "use_unknown",
        [PB__REASON__REASON_PARTITION_DOWN] = "partition_down",
        [PB__REASON__REASON_RESERVED] = "reserved",
        [PB__REASON__REASON_CPU_FULL] = "cpu_full",
        [PB__REASON__REASON_MEMORY_FULL] = "memory_full",
        [PB__REASON__REASON_RESTRICTED] = "restricted",
        [PB__REASON__REASON_RESERVED_SOON] = "reserved_soon",
        [PB__REASON__REASON_COMPLETING] = "completing",
        [PB__REASON__REASON_PLANNED] = "planned",
        [PB__REASON__REASON_POWERED_DOWN] = "powered_down",
        [PB__REASON__REASON_RECOVERING] = "recovering",
        [PB__REASON__REASON_TAINTED] = "tainted",
        [PB__REASON__REASON_UNADVERTISED] = "unadvertised",
    };
    return availability.reason ? reasons[availability.reason] : states[availability.state];
}
