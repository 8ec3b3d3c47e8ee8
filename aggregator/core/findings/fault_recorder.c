#include "core/findings/fault_recorder.h"

#include "base/text.h"
#include "core/findings/node.h"
#include "core/findings/parts.h"
#include "wire/decode.h"
#include "wire/degraded.h"

#define MOST_HOLDERS_NAMED 16

struct collector {
    struct arena *arena;
    const struct node *node;
    mono_ns now;
    const Pb__ProblemsReply *findings;
    struct node_faults faults;
    uint64_t hash; /* Of the records of findings. */
};

/* A card or an adapter. */
struct part {
    enum part_kind kind;
    const char *name;
    Pb__LoggedFault fault; /* What all its records have in common. */
    uint64_t key;
    const struct gpu *gpus; /* Those whose jobs a fault of it hits. */
    size_t n_gpus;
};

static void add_once(struct arena *arena, struct strings *texts, const char *text)
{
    if (text && texts->count < MOST_HOLDERS_NAMED && !strings_contain(*texts, text))
        strings_add(arena, texts, text);
}

/* A job that started after an Xid was not hit by it. */
static void name_holders(const struct collector *collector, const struct part *part,
                         uint64_t age_ms, Pb__LoggedFault *fault)
{
    struct arena *arena = collector->arena;
    struct strings jobs = {0}, users = {0};
    for (const struct gpu *gpu = part->gpus; gpu < part->gpus + part->n_gpus; gpu++) {
        for (const struct holder *holder = gpu->holders; holder < gpu->holders + gpu->n_holders;
             holder++) {
            if (age_ms && (collector->now - holder->started_at) / MILLISECOND < (int64_t)age_ms)
                continue;
            add_once(arena, &jobs, holder->job);
            add_once(arena, &users, holder->user);
        }
        for (size_t i = 0; !age_ms && i < gpu->n_unclaimed; i++)
            add_once(arena, &users, gpu->unclaimed[i].user);
    }
    fault->job = jobs.count ? strings_join(arena, jobs, ",") : NULL;
    fault->user = users.count ? strings_join(arena, users, ",") : NULL;
}

static Pb__LoggedFault *add_record(struct collector *collector, const struct part *part,
                                   const char *code, const char *message, uint64_t age_ms)
{
    Pb__LoggedFault *fault = arena_copy(collector->arena, &part->fault, sizeof(*fault));
    fault->node = collector->node->name;
    fault->has_simulated = fault->simulated = collector->node->facts.simulated;
    fault->code = (char *)code;
    fault->message = (char *)message;
    name_holders(collector, part, age_ms, fault);
    ARENA_APPEND(collector->arena, collector->faults.records, collector->faults.n_records,
                 (struct fault_record){fault, part->key, age_ms});
    return fault;
}

static void add_findings(struct collector *collector, const struct part *part)
{
    size_t first = collector->faults.n_records;
    for (size_t i = 0; i < collector->findings->n_findings; i++) {
        const Pb__Finding *finding = collector->findings->findings[i];
        const char *text = part_finding_text(finding, part->kind, part->name);
        if (!text || !strings_contain(degraded_finding_codes(), finding->code) ||
            text_equal(finding->code, "gpu-xid") || !part_finding_is_fault(finding, text))
            continue;
        collector->hash = hash_text(hash_text(collector->hash + part->key, part->name), text);
        size_t like = first;
        while (like < collector->faults.n_records &&
               !text_equal(collector->faults.records[like].fault->code, finding->code))
            like++;
        if (like == collector->faults.n_records) {
            add_record(collector, part, finding->code, text, 0);
            continue;
        }
        Pb__LoggedFault *fault = (Pb__LoggedFault *)collector->faults.records[like].fault;
        fault->message = arena_concat(collector->arena, fault->message, "; ", text);
    }
}

static void note_present(struct collector *collector, const char *name)
{
    if (name)
        ARENA_APPEND(collector->arena, collector->faults.part_keys, collector->faults.n_part_keys,
                     fault_part_key(name));
}

/* A slice's UUID is not its card's, so a divided card is known by its serial number alone. */
static struct part card_part(const struct collector *collector, const Pb__Device *device)
{
    struct part part = {PART_CARD, device->pci, .fault = PB__LOGGED_FAULT__INIT};
    part.fault.gpu = arena_concat(collector->arena, collector->node->name, "/", device->pci);
    part.fault.uuid = device->instance ? NULL : device->uuid;
    part.fault.serial = device->serial;
    part.fault.model = device->model;
    part.key = fault_part_key(text_or(part.fault.uuid, device->serial));
    return part;
}

/* An Xid hits the jobs of the slices that report it. The log keeps it once for the card. */
static void add_xids(struct collector *collector, struct part part, const Pb__Load *load)
{
    size_t first = (size_t)(part.gpus - collector->node->gpus), end = first + part.n_gpus;
    for (size_t i = first; i < end; i++) {
        part.gpus = &collector->node->gpus[i];
        part.n_gpus = 1;
        for (size_t f = 0; f < load->gpus[i]->n_faults; f++) {
            const Pb__Fault *xid = load->gpus[i]->faults[f];
            if (xid->age_ms >= DAY / MILLISECOND)
                continue;
            Pb__LoggedFault *fault =
                add_record(collector, &part, XID_CODE, xid->description, xid->age_ms);
            PB_COPY(fault, xid, xid);
        }
    }
}

/* `load` is NULL unless its Xids are to be recorded. */
static void collect(struct collector *collector, const Pb__Load *load)
{
    const struct node *node = collector->node;
    for (size_t first = 0, end; first < node->n_gpus; first = end) {
        const Pb__Device *device = node->gpus[first].device;
        for (end = first;
             end < node->n_gpus && text_equal(node->gpus[end].device->pci, device->pci);)
            end++;
        struct part part = card_part(collector, device);
        part.gpus = &node->gpus[first];
        part.n_gpus = end - first;
        note_present(collector, part.fault.uuid);
        note_present(collector, part.fault.serial);
        add_findings(collector, &part);
        if (load)
            add_xids(collector, part, load);
    }
    for (size_t i = 0; i < node->n_missing; i++) {
        struct part part = card_part(collector, node->missing[i]);
        part.gpus = node->gpus;
        add_findings(collector, &part);
    }
    for (size_t i = 0; i < node->inventory->n_nics; i++) {
        const Pb__Nic *nic = node->inventory->nics[i];
        struct part part = {
            PART_ADAPTER, nic->name,   PB__LOGGED_FAULT__INIT, fault_part_key(nic->guid),
            node->gpus,   node->n_gpus};
        part.fault.adapter = nic->name;
        part.fault.uuid = nic->guid;
        part.fault.model = nic->model;
        note_present(collector, nic->guid);
        add_findings(collector, &part);
    }
}

static void hand_over(struct recorder *recorder, struct node_faults faults, mono_ns sampled_at)
{
    struct history_batch *batch = recorder_batch(recorder);
    faults.node = arena_strdup(batch->arena, faults.node);
    faults.time_ms = sampled_at / MILLISECOND + recorder->offset_ms;
    faults.records =
        arena_copy(batch->arena, faults.records, faults.n_records * sizeof(*faults.records));
    for (size_t i = 0; i < faults.n_records; i++)
        faults.records[i].fault = message_copy(batch->arena, &faults.records[i].fault->base);
    faults.part_keys =
        arena_copy(batch->arena, faults.part_keys, faults.n_part_keys * sizeof(*faults.part_keys));
    ARENA_APPEND(batch->arena, batch->faults, batch->n_faults, faults);
}

void fault_recorder_take_load(struct recorder *recorder, struct read_context context,
                              struct node *node, const Pb__Load *load)
{
    struct logged_faults *logged = &node->health.logged;
    bool again =
        logged->findings_hash && context.now - logged->at >= FAULTS_RESENT_MS * MILLISECOND;
    if (!recorder->step_ms || (logged->version == node->version && !again))
        return;
    logged->version = node->version;

    uint64_t xids_hash = load->incarnation + ((uint64_t)load->generation << 32) + 1;
    for (size_t i = 0; i < load->n_gpus; i++)
        xids_hash += load->gpus[i]->faults_total;
    bool news = xids_hash != logged->xids_hash;
    bool suspect = node->load_has_problems || node->n_missing || node->health.degraded.size ||
                   node->health.odd.size;
    if (!news && !suspect && !logged->findings_hash)
        return;

    struct collector collector = {context.arena, node, node->sampled_at,
                                  suspect ? findings_with_silenced(context, node)
                                          : PB_NEW(context.arena, problems_reply),
                                  .faults.node = node->name};
    collect(&collector, news ? load : NULL);
    if (!news && !again && collector.hash == logged->findings_hash)
        return;
    hand_over(recorder, collector.faults, node->sampled_at);
    *logged = (struct logged_faults){node->version, xids_hash, collector.hash, context.now};
}
