#include "core/node.h"

#include "base/text.h"
#include "wire/decode.h"
#include "wire/device.h"

/* Where processes cannot be seen, or only draw, a GPU busier than this is taken to be in use. */
#define OCCUPIED_BUSY_PERCENT 10

struct node *node_new(const char *name)
{
    struct node *node = xcalloc(1, sizeof(*node));
    node->name = xstrdup(name);
    return node;
}

void node_free(struct node *node)
{
    speakers_clear(&node->speakers);
    arena_free(node->inventory_arena);
    arena_free(node->merge.arena);
    free(node->load);
    free(node->name);
    free(node);
}

/* The node's GPUs for the merge, ignored ones included, and the row of each, or NULL. */
struct hardware {
    struct gres_node node;
    struct row **rows;
};

static struct hardware describe_hardware(struct arena *arena, const struct node *node)
{
    const Pb__Inventory *inventory = node->inventory;
    size_t count = node->n_rows + inventory->n_ignored;
    struct gres_gpu *gpus = arena_alloc(arena, count * sizeof(*gpus));
    struct row **rows = arena_alloc(arena, count * sizeof(*rows));

    for (size_t i = 0, shown = 0, ignored = 0; i < count; i++) {
        bool is_shown = ignored == inventory->n_ignored ||
                        (shown < node->n_rows && device_compare(inventory->devices[shown],
                                                                inventory->ignored[ignored]) < 0);
        rows[i] = is_shown ? &node->rows[shown] : NULL;
        const Pb__Device *device =
            is_shown ? inventory->devices[shown++] : inventory->ignored[ignored++];
        gpus[i] = (struct gres_gpu){.model = device_full_model(arena, device),
                                    .files = device_gres_files(arena, device),
                                    .cores = device->cores,
                                    .integrated = device->integrated};
    }
    return (struct hardware){{node->name, gpus, count}, rows};
}

static void attach_records(struct node *node, const struct hardware *hardware)
{
    for (size_t i = 0; i < node->n_rows; i++) {
        struct row *row = &node->rows[i];
        row->configured = false;
        row->type = NULL;
        row->share_kind = PB__SHARE_KIND__SHARE_KIND_UNSPECIFIED;
        row->shares = 0;
    }

    uint32_t index = 0;
    for (size_t i = 0; i < node->records.count; i++) {
        const struct gres_record *record = &node->records.items[i];
        struct row *row = hardware->rows[record->gpu - 1];
        index += gres_is(record, GRES_GPU);
        if (!row)
            continue;
        if (gres_is(record, GRES_GPU)) {
            row->configured = true;
            row->index = index - 1;
            row->type = record->type;
        } else if (record->count) {
            row->share_kind = gres_is(record, GRES_MPS) ? PB__SHARE_KIND__SHARE_KIND_MPS
                                                        : PB__SHARE_KIND__SHARE_KIND_SHARD;
            row->shares = record->count;
        }
    }
}

void node_merge(struct node *node, const struct policy *policy)
{
    AUTO(arena) scratch = arena_new();
    struct gres_work work = {.arena = scratch};
    struct hardware hardware = describe_hardware(scratch, node);
    struct gres_list records;
    if (!gres_merge_rules(&work, &hardware.node, &policy->sharing, &records))
        records = (struct gres_list){0};

    arena_free(node->merge.arena);
    node->merge = (struct gres_work){.arena = arena_new()};
    node->records = gres_keep(&node->merge, &work, records);
    attach_records(node, &hardware);
}

static void adopt_inventory(struct node *node, const struct speaker *speaker)
{
    struct arena *arena = arena_new();
    const Pb__Inventory *inventory =
        message_reopen(arena, &pb__inventory__descriptor,
                       (struct bytes){speaker->inventory, speaker->inventory_size});
    struct row *rows = arena_alloc(arena, inventory->n_devices * sizeof(*rows));

    /* Both lists are in order. A device that stays keeps its row, and so its history. */
    for (size_t i = 0, old = 0; i < inventory->n_devices; i++) {
        const Pb__Device *device = inventory->devices[i];
        while (old < node->n_rows && device_compare(node->rows[old].device, device) < 0)
            old++;
        if (old < node->n_rows && device_compare(node->rows[old].device, device) == 0)
            rows[i] = node->rows[old];
        rows[i].device = device;
    }

    arena_free(node->inventory_arena);
    node->inventory_arena = arena;
    node->inventory = inventory;
    node->rows = rows;
    node->n_rows = inventory->n_devices;
}

static bool is_in_use(const Pb__GpuLoad *load)
{
    bool busy = load->busy_percent > OCCUPIED_BUSY_PERCENT;
    for (size_t i = 0; i < load->n_processes; i++)
        if (!load->processes[i]->ignored && (load->processes[i]->computes || busy))
            return true;
    return busy && !load->processes_complete;
}

void node_show_load(struct node *node, const struct report *report, const struct policy *policy)
{
    const struct speaker *speaker = node->speakers.items[0];
    if (!node->inventory || node->inventory->incarnation != speaker->incarnation ||
        node->inventory->generation != speaker->generation) {
        adopt_inventory(node, speaker);
        node_merge(node, policy);
    }

    node->load =
        memcpy(xrealloc(node->load, report->bytes.size), report->bytes.data, report->bytes.size);
    node->load_size = report->bytes.size;
    node->sampled_at = speaker->sampled_at;
    node->troubled = report->load->n_findings > 0;

    for (size_t i = 0; i < node->n_rows; i++) {
        struct row *row = &node->rows[i];
        const Pb__GpuLoad *load = report->load->gpus[i];
        if (load->condition != row->condition)
            row->condition_since = node->sampled_at;
        row->condition = load->condition;
        row->in_use = is_in_use(load);
        row->processes_complete = load->processes_complete;
        row->extra_age_ms = load->age_ms;
        node->troubled = node->troubled || load->condition;
        PB_COPY(row, load, busy_percent);
        /* A lower bound cannot show that a GPU is quiet. */
        row->has_busy_percent = row->has_busy_percent && load->bound != PB__BOUND__BOUND_LOWER;
        PB_COPY(row, load, memory_used_bytes);
    }
}

Pb__Load *node_unpack_load(const struct node *node, struct arena *arena)
{
    return message_reopen(arena, &pb__load__descriptor,
                          (struct bytes){node->load, node->load_size});
}

struct standing node_standing(const struct node *node, const struct policy *policy, mono_ns now)
{
    uint64_t age_ms = (uint64_t)((now - node->sampled_at) / MILLISECOND);
    return (struct standing){
        .age_ms = age_ms,
        .stale = age_ms > policy->stale_intervals * node->inventory->interval_ms,
        .rival = speakers_rival(&node->speakers, policy->stale_intervals, now),
    };
}

static Pb__Reason find_reason(const struct row *row, const struct standing *standing)
{
    if (standing->stale)
        return PB__REASON__REASON_STALE;
    if (standing->rival)
        return PB__REASON__REASON_NAME_CLASH;
    if (row->condition)
        return row->condition;
    return row->configured ? PB__REASON__REASON_UNSPECIFIED : PB__REASON__REASON_UNCONFIGURED;
}

struct row_state row_state(const struct row *row, const struct standing *standing)
{
    Pb__Reason reason = find_reason(row, standing);
    if (reason)
        return (struct row_state){PB__STATE__STATE_UNAVAILABLE, reason};
    return (struct row_state){.state =
                                  row->in_use ? PB__STATE__STATE_OCCUPIED : PB__STATE__STATE_FREE};
}
