#include "core/stream/node_diff.h"

#include "base/text.h"
#include "base/units.h"
#include "core/cluster/hash.h"
#include "core/findings/node.h"
#include "core/stream/events.h"
#include "core/stream/gpu_encode.h"
#include "wire/decode.h"
#include "wire/device.h"

void node_diff_free(struct published_node *published)
{
    if (!published)
        return;
    for (size_t i = 0; i < published->n_gpus; i++)
        free(published->gpus[i].jobs.items);
    free(published->gpus);
    free(published->ids);
    free((void *)published->findings.data);
    free(published);
}

static uint64_t hash_rival(const struct node *node, const struct node_status *status)
{
    return status->rival ? hash_number(hash_number(0, status->rival->incarnation),
                                       node->sessions.items[0]->incarnation)
                         : 0;
}

bool node_diff_is_due(const struct published_node *published, const struct node *node,
                      const struct node_status *status)
{
    return published->version != node->version || published->stale != status->stale ||
           published->rival_hash != hash_rival(node, status) || published->claims.count;
}

static struct published_gpu summarise(const struct gpu *gpu, const struct node_status *status)
{
    struct availability state = availability_of(gpu, status);
    struct gpu_facts facts = gpu->facts;
    facts.use = (struct gpu_use_facts){0};
    facts.shares_planned = facts.booked_bytes_planned = facts.kept_for = 0;
    facts.planned_whole = false;
    const uint64_t derived[] = {state.state, state.reason, state.shares};
    uint64_t hash =
        hash_bytes(hash_bytes(0, &facts, sizeof(facts)), &gpu->details, sizeof(gpu->details));
    return (struct published_gpu){
        .hash = hash_bytes(hash, derived, sizeof(derived)),
        .identity_hash = hash_number(gpu->details.identity_hash, facts.shares),
        .allocation_hash = facts.allocation_unknown
                               ? 0
                               : hash_number(gpu->details.holders_hash, facts.shares_used),
        .faults_total = gpu->details.faults_total,
        .state = state,
    };
}

static Pb__Change *change_new(struct arena *arena, const struct node *node)
{
    Pb__Change *change = PB_NEW(arena, change);
    change->node = node->name;
    return change;
}

static bool has_same_devices(const struct published_node *published, const struct node *node)
{
    for (size_t i = 0; i < published->n_gpus && published->n_gpus == node->n_gpus; i++)
        if (!device_is_named(node->gpus[i].device, published->ids[i] + strlen(node->name) + 1))
            return false;
    return published->n_gpus == node->n_gpus;
}

static char **pack_ids(struct strings ids)
{
    size_t size = ids.count * sizeof(char *);
    for (size_t i = 0; i < ids.count; i++)
        size += strlen(ids.items[i]) + 1;
    char **packed = xcalloc(1, size), *end = (char *)(packed + ids.count);
    for (size_t i = 0; i < ids.count; i++)
        end = stpcpy(packed[i] = end, ids.items[i]) + 1;
    return packed;
}

/* Makes the published GPUs match the node's, one for one. Those that are new are zeroed. */
static void match_devices(struct published_node *published, const struct event_writer *writer)
{
    const struct node *node = writer->node;
    struct strings ids = {0};
    struct published_gpu *gpus = xcalloc(node->n_gpus, sizeof(*gpus));
    for (size_t i = 0; i < node->n_gpus; i++)
        strings_add(writer->arena, &ids, gpu_id(writer->arena, node->name, node->gpus[i].device));

    for (size_t old = 0; old < published->n_gpus; old++) {
        size_t i = 0;
        while (i < ids.count && !text_equal(ids.items[i], published->ids[old]))
            i++;
        if (i < ids.count) {
            gpus[i] = published->gpus[old];
            continue;
        }
        free(published->gpus[old].jobs.items);
        char *id = arena_strdup(writer->arena, published->ids[old]);
        PB_ADD(writer->arena, writer->change, removed, id);
        events_add(writer, "inventory", "%s is gone", id + strlen(node->name) + 1)->gpu = id;
    }
    free(published->gpus);
    free(published->ids);
    published->gpus = gpus;
    published->ids = pack_ids(ids);
    published->n_gpus = ids.count;
}

static bool has_claim_change(const struct published_node *published, const struct gpu *gpu)
{
    for (size_t i = 0; i < published->claims.count; i++)
        if (published->claims.items[i].gpu == gpu)
            return true;
    return false;
}

static void update_gpus(struct published_node *published, const struct event_writer *writer,
                        struct gpu_encoder *encoder)
{
    const struct node *node = writer->node;
    for (size_t i = 0; i < published->n_gpus; i++) {
        struct published_gpu before = published->gpus[i],
                             next = summarise(&node->gpus[i], &encoder->status);
        if (before.hash == next.hash && before.jobs.known &&
            !has_claim_change(published, &node->gpus[i]))
            continue;
        next.jobs = before.jobs;
        struct holder_changes holders =
            holder_changes_take(writer->arena, node, &node->gpus[i], published->claims, &next.jobs);
        published->gpus[i] = next;
        if ((before.hash == next.hash && !holders.count) || (node->restored && !published->version))
            continue;
        Pb__Gpu *encoded = gpu_encode(encoder, i);
        PB_ADD(writer->arena, writer->change, gpus, encoded);
        if (published->joined || holders.count)
            events_add_gpu_changes(
                writer, &(struct gpu_change){&node->gpus[i], encoded, &before, &next, holders},
                encoder->hide_names);
    }
    for (size_t i = 0; i < published->claims.count; i++)
        if (!published->claims.items[i].gpu)
            events_add_claim_of_gone_gpu(writer, &published->claims.items[i], encoder->hide_names);
    published->claims = (struct holder_changes){0};
}

/* A subscriber who selects by label may not have the node yet, so all its GPUs are sent again. */
static void update_labels(struct published_node *published, const struct event_writer *writer)
{
    const struct node_labels *labels = &writer->node->labels;
    PB_SET_LABELS(writer->change, labels, labels->list);
    if (published->labels_hash == labels->hash)
        return;
    published->labels_hash = labels->hash;
    for (size_t i = 0; i < published->n_gpus; i++)
        published->gpus[i].hash = 0;
    if (published->version)
        events_add(writer, "labels", "now has %s",
                   text_or(labels_format(writer->arena, labels->list), "no labels"));
}

/* Returns whether the findings differ from those last published. */
static bool update_findings(struct published_node *published, const struct event_writer *writer,
                            const Pb__ProblemsReply *found)
{
    struct arena *arena = writer->arena;
    Pb__ProblemsReply *ageless = PB_NEW(arena, problems_reply);
    for (size_t i = 0; i < found->n_findings; i++) {
        PB_ADD(arena, ageless, findings,
               arena_copy(arena, found->findings[i], sizeof(Pb__Finding)));
        ageless->findings[i]->has_duration_ms = false;
    }
    struct bytes packed = message_pack(arena, &ageless->base);
    if (bytes_equal(packed, published->findings))
        return false;

    published->findings_hash = 0;
    for (size_t i = 0; i < found->n_findings; i++)
        published->findings_hash = hash_finding(published->findings_hash, found->findings[i]) | 1;

    /* A stale node's findings are withheld, not cleared. */
    const Pb__ProblemsReply *before =
        writer->change->stale
            ? NULL
            : message_unpack(arena, &pb__problems_reply__descriptor, published->findings);
    if (before)
        events_add_finding_changes(writer, before, found);
    uint8_t *kept = xrealloc((void *)published->findings.data, packed.size);
    published->findings = (struct bytes){memcpy(kept, packed.data, packed.size), packed.size};
    return true;
}

Pb__Change *node_diff_update(struct published_node *published, struct read_context context,
                             const struct node *node)
{
    struct gpu_encoder encoder = gpu_encoder_for(context, node);
    const struct node_status *status = &encoder.status;
    Pb__Change *change = change_new(context.arena, node);
    const struct event_writer writer = {context.arena, node, change};
    bool delayed =
        status->stale && node_is_delayed(node, cluster_policy(context.cluster), context.now);
    PB_SET(change, stale, status->stale);

    if (!published->joined && !node->restored)
        events_add(&writer, "joined", "joined with %s",
                   format_count(context.arena, node->n_gpus, "GPU"));
    else if (published->joined && published->stale && !status->stale)
        events_add(&writer, "back", "%s", published->delayed ? "is fresh again" : "reports again");
    else if (published->joined && status->stale &&
             (!published->stale || (published->delayed && !delayed)))
        events_add(&writer, "stale", "%s",
                   delayed ? "is stale, because the aggregator is behind"
                           : "has stopped reporting");
    if (!has_same_devices(published, node))
        match_devices(published, &writer);
    update_labels(published, &writer);
    update_gpus(published, &writer, &encoder);

    bool changed = change->n_events || change->n_gpus;
    const Pb__ProblemsReply *found = findings_of_node(context, node);
    PB_BORROW(change, found, findings);
    changed = update_findings(published, &writer, found) || changed;
    /* A node from the store is there before anyone can have a snapshot, so it is no change. */
    changed = changed && (published->version || !node->restored);
    published->joined = !node->restored;
    published->stale = status->stale;
    published->delayed = delayed;
    published->version = node->version;
    published->rival_hash = hash_rival(node, status);

    return changed ? change : NULL;
}

Pb__Change *node_diff_forgotten(const struct published_node *published, struct arena *arena,
                                const struct node *node)
{
    Pb__Change *change = change_new(arena, node);
    PB_SET(change, forgotten, true);
    change->removed = published->ids;
    change->n_removed = published->n_gpus;
    events_add(&(struct event_writer){arena, node, change}, "forgotten", "was forgotten");
    return change;
}
