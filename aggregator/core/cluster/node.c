/* Hashes of a fixed size take half the instructions when inlined, and each report needs many. */
#define XXH_INLINE_ALL

#include "core/cluster/node.h"

#include "base/text.h"
#include "core/cluster/bookings.h"
#include "core/cluster/claim_use.h"
#include "core/cluster/hash.h"
#include "core/cluster/missing_cards.h"
#include "core/cluster/unclaimed.h"
#include "wire/card.h"
#include "wire/decode.h"
#include "wire/device.h"

#define CACHE_LINE_BYTES ((size_t)64)

struct node *node_new(const char *name, holder_sink *sink)
{
    struct node *node = xcalloc(1, sizeof(*node));
    node->name = xstrdup(name);
    node->holder_sink = sink;
    return node;
}

static void end_holders(struct node *node)
{
    for (size_t i = 0; i < node->n_gpus; i++) {
        gpu_set_holders(&node->gpus[i], NULL, 0, node, node->holder_sink);
        unclaimed_end_all(&node->gpus[i], node, node->holder_sink);
    }
}

void node_free(struct node *node)
{
    end_holders(node);
    agent_sessions_clear(&node->sessions);
    free(node->allocation.doubt);
    arena_free(node->inventory_arena);
    arena_free(node->merge.arena);
    shared_records_release(node->shared_records);
    free(node->controller_gres);
    free(node->load);
    free(node->distances);
    free(node->drain.failure);
    free(node->labels.list.items);
    node_health_clear(&node->health);
    free(node->name);
    free(node);
}

static void adopt_inventory(struct node *node, const struct agent_session *session)
{
    AUTO(arena) scratch = arena_new();
    const ProtobufCMessage *unpacked =
        message_reopen(scratch, &pb__inventory__descriptor,
                       (struct bytes){session->inventory, session->inventory_size});
    /* The first copy only measures how large an arena the second needs. */
    size_t before = arena_used(scratch);
    message_copy_compact(scratch, unpacked);
    arena_alloc_raw(scratch, session->n_devices * sizeof(struct gpu));
    struct arena *arena = arena_new_sized(arena_used(scratch) - before);
    const Pb__Inventory *inventory = message_copy_compact(arena, unpacked);
    card_unfold_devices(inventory);
    struct gpu *gpus = arena_alloc(arena, inventory->n_devices * sizeof(*gpus));

    /* Both lists are in order. A device that stays keeps its holders and its recent samples. */
    for (size_t i = 0, old = 0; i < inventory->n_devices; i++) {
        const Pb__Device *device = inventory->devices[i];
        while (old < node->n_gpus && device_compare(node->gpus[old].device, device) < 0)
            old++;
        if (old < node->n_gpus && device_compare(node->gpus[old].device, device) == 0) {
            gpus[i] = node->gpus[old];
            node->gpus[old].holders = node->gpus[old].unclaimed = NULL;
            node->gpus[old].n_holders = node->gpus[old].n_unclaimed = 0;
        }
        gpus[i].device = device;
        gpus[i].facts.vendor = device->vendor;
        gpus[i].facts.is_slice = device->instance != NULL;
        PB_COPY(&gpus[i].facts, device, memory_bytes);
        gpus[i].memory_is_numa = use_memory_is_numa(device);
    }

    end_holders(node);
    if (node->inventory)
        node->missing =
            missing_cards_find(arena, node->inventory, inventory, node->missing, &node->n_missing);
    node->stored = false;
    node->interval_ms = inventory->interval_ms;
    node->aliased = !text_equal(node->name, inventory->node);
    node->facts.simulated = inventory->simulated;
    free(TAKE(node->distances));
    arena_free(node->inventory_arena);
    node->inventory_arena = arena;
    node->inventory = inventory;
    node->gpus = gpus;
    node->n_gpus = inventory->n_devices;
    node->merge_due = true;
}

static uint64_t hash_authorities(const Pb__Authorities *authorities)
{
    uint64_t hash = hash_number(0, authorities->settling);
    for (size_t i = 0; i < authorities->n_connected; i++)
        hash =
            hash_number(hash + authorities->connected[i]->silent, authorities->connected[i]->epoch);
    return hash | 1;
}

static enum node_authority find_authority(const struct node *node, const struct policy *policy,
                                          uint64_t epoch)
{
    if (node->inventory->aggregators <= 1)
        return AUTHORITY_OURS;
    AUTO(arena) arena = arena_new();
    const Pb__Authorities *heard =
        node->authorities_hash ? node_unpack_load(node, arena)->authorities : NULL;
    if (policy->elected && !epoch)
        return AUTHORITY_PENDING;
    bool authority = policy->authority || policy->elected;
    if (!heard)
        return authority ? AUTHORITY_OURS : AUTHORITY_ELSEWHERE;
    bool any_alive = false;
    for (size_t i = 0; i < heard->n_connected; i++)
        any_alive = any_alive || !heard->connected[i]->silent;
    if (!authority)
        return any_alive || heard->settling ? AUTHORITY_ELSEWHERE : AUTHORITY_MISSING;

    /* Only an aggregator that the agent names alone may act, so two never act at once. */
    for (size_t i = 0; i < heard->n_connected; i++)
        if (heard->connected[i]->epoch != epoch)
            return AUTHORITY_DOUBLED;
    return heard->n_connected && !heard->settling ? AUTHORITY_OURS : AUTHORITY_PENDING;
}

void node_find_authority(struct node *node, const struct policy *policy, uint64_t epoch)
{
    node->facts.authority = find_authority(node, policy, epoch);
    node->facts.lacks_authority = node->facts.authority != AUTHORITY_OURS;
}

/* GCC drops a call to a function that only prefetches, unless it is inlined first. */
static inline __attribute__((always_inline)) void prefetch(const void *start, size_t size)
{
    for (size_t offset = 0; offset < size; offset += CACHE_LINE_BYTES)
        __builtin_prefetch((const char *)start + offset);
}

/* In a large cluster none of a node is in the cache by its next load. Asking for it level by level
 * makes the misses overlap, where each GPU's would otherwise wait for the one before. */
static inline __attribute__((always_inline)) void prefetch_node(const struct node *node)
{
    prefetch(node, sizeof(*node));
    __builtin_prefetch(node->inventory);
    __builtin_prefetch(node->published);
    prefetch(node->gpus, node->n_gpus * sizeof(*node->gpus));
    prefetch(node->load, node->load_size);
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        __builtin_prefetch(&gpu->device->memory_bytes);
        prefetch(gpu->holders, gpu->n_holders ? sizeof(*gpu->holders) : 0);
    }
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        if (!gpu->n_holders)
            continue;
        __builtin_prefetch(gpu->holders->job);
        prefetch(gpu->holders->recent, 3 * CACHE_LINE_BYTES);
    }
}

bool node_begin_load(struct node *node, const struct report *report, const struct policy *policy)
{
    prefetch_node(node);
    struct agent_session *session = node->sessions.items[0];
    bool same_agent = node->inventory && node->inventory->incarnation == session->incarnation;
    bool continuous = same_agent && session->sampled_at - node->sampled_at <=
                                        (mono_ns)policy->stale_intervals * session->interval;
    if (!same_agent || node->inventory->generation != session->generation)
        adopt_inventory(node, session);
    free(TAKE(session->inventory));

    /* Loads differ by a few bytes, and moving the buffer each time would fragment the heap. */
    if (report->bytes.size > node->load_capacity || report->bytes.size < node->load_capacity / 4) {
        node->load_capacity = report->bytes.size + report->bytes.size / 8;
        node->load = xrealloc(node->load, node->load_capacity);
    }
    memcpy(node->load, report->bytes.data, report->bytes.size);
    node->load_size = report->bytes.size;
    uint64_t authorities =
        report->load->authorities ? hash_authorities(report->load->authorities) : 0;
    node->merge_due |= authorities != node->authorities_hash;
    node->authorities_hash = authorities;
    node->sample_gap = node->version ? session->sampled_at - node->sampled_at : 0;
    node->was_restored = node->restored;
    node->restored = false;
    node->sampled_at = session->sampled_at;

    /* The merge does not miss the device files of a lost GPU, so it depends on the conditions. */
    for (size_t i = 0; i < node->n_gpus; i++)
        node->merge_due |=
            gpu_take_condition(&node->gpus[i], report->load->gpus[i], node->sampled_at);
    return continuous;
}

static void take_sample(const struct node *node, struct gpu *gpu, const Pb__GpuLoad *load,
                        bool continuous, const struct policy *policy)
{
    struct use_sample sample = {gpu->device,
                                load,
                                node->interval_ms * MILLISECOND,
                                gpu->memory_is_numa,
                                gpu_is_held(gpu),
                                node->sessions.items[0]->skipped};
    gpu->in_use_since = gpu->use.in_use ? gpu->in_use_since : node->sampled_at;
    gpu->held_at = gpu_is_held_for_its_use(gpu) ? node->sampled_at : gpu->held_at;
    gpu->use = use_judge(continuous ? gpu->use : (struct use){0}, &sample, &policy->use);
    bool claimed = gpu_is_claimed(gpu);
    gpu->facts.use = (struct gpu_use_facts){
        .extra_age_ms = load->age_ms,
        .in_use = gpu->use.in_use,
        .began_under_claim = gpu->use.in_use && (gpu->facts.use.began_under_claim ||
                                                 (claimed && gpu->facts.held_whole)),
        /* A simulated job has no processes. */
        .unexplained = gpu->use.unexplained && !(node->facts.simulated && load->simulated_holder),
        /* A lower bound cannot show that a GPU is quiet. */
        .has_busy_percent = load->has_busy_percent && bound_is_ceiling(load->bound),
        .processes_complete = load->processes_complete,
    };
    gpu->busy_percent = load->busy_percent;
    PB_COPY(gpu, load, memory_used_bytes);
    PB_COPY(gpu, load, idle_ms);
    gpu->has_processes = load->n_processes > 0;
    gpu->details.faults_total = load->faults_total;
    if (!continuous || !gpu->facts.held_whole)
        gpu->pace = (struct gpu_pace){0};
    if (gpu->facts.held_whole)
        gpu_pace_take(&gpu->pace, load, node->sample_gap);

    /* Nobody knows who used it while the node was silent. */
    if (!continuous)
        unclaimed_end_all(gpu, node, node->holder_sink);
    gpu->facts.foreign_process = claimed && claim_use_measure(gpu, load, &policy->use);
    gpu->facts.over_booking = gpu->facts.booked_bytes && bookings_measure(gpu, load);
    for (size_t i = 0; i < gpu->n_holders; i++) {
        if (!claimed)
            holder_measure(&gpu->holders[i], load);
        node->holder_sink(&(struct holder_record){HOLDER_SAMPLE, node, gpu, &gpu->holders[i]});
    }
}

/* Findings read three parts of a load: the agent's own findings, the samples of GPUs that have a
 * condition, and the processes that belong to no holder, on a scheduler's GPUs or beside a claim.
 */
static uint64_t hash_evidence(const struct node *node, const Pb__Load *load)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < load->n_findings; i++)
        hash = hash_without_measurements(hash, &load->findings[i]->base);
    for (size_t i = 0; i < node->n_gpus; i++) {
        const struct gpu_facts *facts = &node->gpus[i].facts;
        const Pb__GpuLoad *sample = load->gpus[i];
        if (facts->condition)
            hash = hash_without_measurements(hash, &sample->base);
        bool checked =
            facts->foreign_process || (node->facts.allocation.scheduled && facts->use.in_use);
        for (size_t p = 0; checked && p < sample->n_processes; p++)
            if (!gpu_holder_owns_process(&node->gpus[i], sample->processes[p]))
                hash = hash_without_measurements(hash + i, &sample->processes[p]->base);
    }
    return hash;
}

void node_finish_load(struct node *node, const Pb__Load *load, bool continuous,
                      const struct policy *policy)
{
    node->load_has_problems = load->n_findings > 0;
    for (size_t i = 0; i < node->n_gpus; i++) {
        take_sample(node, &node->gpus[i], load->gpus[i], continuous, policy);
        node->load_has_problems = node->load_has_problems || node->gpus[i].facts.condition ||
                                  node->gpus[i].facts.foreign_process ||
                                  node->gpus[i].facts.over_booking;
    }
    node->evidence_hash =
        node->load_has_problems || node->facts.allocation.scheduled ? hash_evidence(node, load) : 0;
}

__attribute__((flatten)) bool node_refresh(struct node *node, const struct policy *policy)
{
    node->class_hash = hash_bytes(0, &node->facts, sizeof(node->facts));
    node->settings_class_hash = 0;
    uint64_t before = node->state_hash;
    node->state_hash = node->class_hash ^ node->evidence_hash;
    for (struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        gpu->facts.use.unknown =
            gpu->use.invisible && !node->facts.allocation.scheduled && !policy->use.allow_unknown;
        uint64_t facts = hash_bytes(0, &gpu->facts, sizeof(gpu->facts));
        node->class_hash += facts; /* A sum does not depend on the GPUs' order. */
        node->settings_class_hash += (facts | 1) * gpu->settings_hash;
        node->state_hash =
            hash_bytes(node->state_hash ^ facts, &gpu->details, sizeof(gpu->details));
    }
    return node->state_hash != before;
}

struct node_status node_status(const struct node *node, const struct policy *policy, mono_ns now)
{
    uint64_t age_ms = (uint64_t)((now - node->sampled_at) / MILLISECOND);
    return (struct node_status){
        .node = node,
        .blocked = node->facts.allocation.blocked,
        .age_ms = age_ms,
        .stale = node->restored || age_ms > policy->stale_intervals * node->interval_ms,
        .unschedulable_reason = node->facts.allocation.unschedulable_reason,
        .rival = agent_sessions_rival(&node->sessions, policy->stale_intervals, now),
    };
}

bool node_is_delayed(const struct node *node, const struct policy *policy, mono_ns now)
{
    mono_ns patience = (mono_ns)(policy->stale_intervals * node->interval_ms) * MILLISECOND;
    mono_ns heard_at = node->restored ? node->sampled_at : node->sessions.items[0]->heard_at;
    return policy->backlog && now - heard_at <= patience + 2 * policy->backlog;
}

uint64_t node_extra_age_ms(const struct node *node)
{
    uint64_t most = 0;
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++)
        if (!gpu->facts.condition && gpu->facts.use.extra_age_ms > most)
            most = gpu->facts.use.extra_age_ms;
    return most;
}

Pb__Load *node_unpack_load(const struct node *node, struct arena *arena)
{
    return message_reopen(arena, &pb__load__descriptor,
                          (struct bytes){node->load, node->load_size});
}

Pb__Reason *node_conditions(const struct node *node, struct arena *arena)
{
    Pb__Reason *conditions = arena_alloc(arena, node->n_gpus * sizeof(*conditions));
    for (size_t i = 0; i < node->n_gpus; i++)
        conditions[i] = node->gpus[i].facts.condition;
    return conditions;
}

const char *node_device_part(const char *id)
{
    const char *slash = strchr(id, '/');
    return slash ? slash + 1 : "";
}

const struct gpu *node_find_gpu(const struct node *node, const char *id)
{
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++)
        if (device_is_named(gpu->device, node_device_part(id)))
            return gpu;
    return NULL;
}
