#include "core/cluster/node_merge.h"

#include "base/text.h"
#include "core/cluster/gpu_settings.h"
#include "core/cluster/hash.h"
#include "gres_pb/conf_files.h"
#include "gres_pb/machine.h"
#include "wire/device.h"

#define MAX_GPU_SHARES ((uint64_t)1 << 34) /* So that no sum over a cluster overflows. */

/* Where pods run, shares are not the records' to give, and last while allocation is unknown. */
static void attach_records(struct node *node, const struct machine *machine)
{
    bool gives_shares = !node->facts.runs_pods;
    for (struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        gpu->facts.configured = false;
        gpu->type = NULL;
        gpu->facts.share_kind = PB__SHARE_KIND__SHARE_KIND_UNSPECIFIED;
        gpu->facts.shares = gives_shares ? 0 : gpu->facts.shares;
        gpu->facts.one_sharing = false;
    }

    uint32_t n_gpus = 0;
    GRES_EACH (record, node->records) {
        n_gpus += gres_is(record, GRES_GPU);
        if (!record->gpu || machine->rows[record->gpu - 1] == SIZE_MAX)
            continue;
        struct gpu *gpu = &node->gpus[machine->rows[record->gpu - 1]];
        if (gres_is(record, GRES_GPU) && !gpu->facts.configured) {
            gpu->facts.configured = true;
            gpu->index = n_gpus - 1;
            gpu->type = text_clean((char *)record->type);
        } else if (gives_shares && gres_name_is_shared(record->name) && record->count &&
                   (!gpu->facts.shares || gres_is(record, GRES_SHARD))) {
            /* Where a node has both, mps is tied to no GPU, so shards win. */
            gpu->facts.share_kind = gres_is(record, GRES_MPS) ? PB__SHARE_KIND__SHARE_KIND_MPS
                                                              : PB__SHARE_KIND__SHARE_KIND_SHARD;
            gpu->facts.shares = record->count < MAX_GPU_SHARES ? record->count : MAX_GPU_SHARES;
            gpu->facts.one_sharing = record->flags & GRES_ONE_SHARING;
        }
    }
}

static uint64_t hash_records(struct gres_list records)
{
    uint64_t hash = 0;
    GRES_EACH (record, records) {
        const char *texts[] = {record->name, record->type, record->cores, record->links};
        for (size_t i = 0; i < ARRAY_LEN(texts); i++)
            hash = hash_text(hash, texts[i]);
        for (size_t i = 0; i < record->files.count; i++)
            hash = hash_text(hash, record->files.items[i]);
        hash = hash_number(hash_number(hash, record->count), record->flags);
    }
    return hash;
}

static void hash_gpu(struct arena *arena, const struct node *node, size_t n_cards, struct gpu *gpu)
{
    struct gpu_names names = gpu_names_of(gpu);
    gpu->facts.names_hash = gpu_names_hash(&names);

    struct bytes device = message_pack(arena, &gpu->device->base);
    const uint64_t record[] = {gpu->facts.names_hash, gpu->facts.share_kind,
                               gpu->facts.configured ? gpu->index + 1ULL : 0,
                               node->facts.simulated};
    gpu->details.identity_hash =
        hash_bytes(hash_bytes(0, record, sizeof(record)), device.data, device.size);

    struct gpu_settings settings = gpu_settings_of(gpu->device, n_cards, node->inventory->n_nics);
    gpu->settings_hash = gpu_settings_hash(&settings);
}

static void keep_notes(struct node *node, struct arena *arena, const struct gres_work *work)
{
    node->merge = (struct gres_work){.arena = arena};
    gres_copy_notes(&node->merge, work);
}

static bool shares_file(const Pb__Inventory *inventory, const Pb__Device *missing)
{
    for (size_t i = 0; i < inventory->n_devices; i++)
        for (size_t f = 0; f < missing->n_files; f++)
            if (strings_contain(PB_STRINGS(inventory->devices[i], files), missing->files[f]))
                return true;
    return false;
}

static int compare_devices(const void *a, const void *b)
{
    return device_compare(*(Pb__Device *const *)a, *(Pb__Device *const *)b);
}

/* Like an ignored card, a missing one is no GPU of the node but keeps its position. One whose file
 * another card has now was gone before the driver numbered them, so it has no position. */
static const Pb__Inventory *add_missing_cards(struct arena *arena, const struct node *node)
{
    Pb__Inventory *inventory = arena_copy(arena, node->inventory, sizeof(*inventory));
    inventory->n_ignored = 0;
    for (size_t i = 0; i < node->inventory->n_ignored; i++)
        PB_ADD(arena, inventory, ignored, node->inventory->ignored[i]);
    for (size_t i = 0; i < node->n_missing; i++)
        if (!shares_file(inventory, node->missing[i]))
            PB_ADD(arena, inventory, ignored, node->missing[i]);
    sort(inventory->ignored, inventory->n_ignored, sizeof(*inventory->ignored), compare_devices);
    return inventory;
}

static bool is_short_of_gpus(const struct gres_work *work, struct gres_list records)
{
    for (size_t i = 0; i < work->n_notes; i++)
        if (text_equal(work->notes[i].code, "count-too-low"))
            return true;
    return !records.count;
}

static size_t count_bound_gpus(const struct machine *machine, struct gres_list records)
{
    size_t count = 0;
    GRES_EACH (record, records)
        count +=
            gres_is(record, GRES_GPU) && record->gpu && machine->rows[record->gpu - 1] != SIZE_MAX;
    return count;
}

/* A running scheduler still counts a card that has gone, so others keep their indexes. This merges
 * as if it were there, and replaces `machine` and `records` if that gives each GPU a record. */
static void keep_places(struct arena *arena, const struct node *node,
                        const struct gres_config *config, const struct machine **machine,
                        struct gres_list *records)
{
    struct machine *whole = machine_describe(arena, node->name, add_missing_cards(arena, node),
                                             node_conditions(node, arena), LOST_KEEP_THEIR_PLACE);
    whole->assume_files = true;
    struct gres_work work = {.arena = arena};
    struct gres_list merged;
    if (!gres_merge(&work, config, &whole->node, &merged))
        return;
    merged = gres_bind(&work, &whole->node, merged);
    if (node->n_gpus && count_bound_gpus(whole, merged) == node->n_gpus) {
        *machine = whole;
        *records = merged;
    }
}

void node_merge(struct node *node, const struct policy *policy, struct shared_records **table)
{
    AUTO(arena) scratch = arena_new();
    struct gres_config config =
        node->facts.standalone ? (struct gres_config){.rules = policy->gres.rules} : policy->gres;
    if (node->facts.runs_pods)
        config.rules.count = 0;
    if (node->inventory->gres_conf)
        config.gres = conf_files_gres(scratch, node->inventory->gres_conf);
    config.controller_gres = node->controller_gres;
    config.version = node->scheduler_version;
    node->order_unknown = gres_order_is_unknown(&config) && node->n_gpus > 1;

    const struct machine *machine =
        machine_describe(scratch, node->name, node->inventory, node_conditions(node, scratch),
                         LOST_KEEP_THEIR_PLACE);
    struct gres_work work = {.arena = scratch};
    struct gres_list records;
    records = gres_merge(&work, &config, &machine->node, &records)
                  ? gres_bind(&work, &machine->node, records)
                  : (struct gres_list){0};

    if (node->scheduler_listed && is_short_of_gpus(&work, records))
        keep_places(scratch, node, &config, &machine, &records);

    arena_free(node->merge.arena);
    node->records_hash = hash_records(records);
    shared_records_release(node->shared_records);
    node->shared_records = shared_records_hold(table, &records, node->records_hash);
    node->records = records;
    /* The first copy only measures how large an arena the second needs. */
    size_t before = arena_used(scratch);
    keep_notes(node, scratch, &work);
    keep_notes(node, arena_new_sized(arena_used(scratch) - before), &work);
    node->merge_due = node->policy_outdated = false;
    attach_records(node, machine);
    size_t n_cards = gpu_settings_count_cards(node->inventory);
    for (size_t i = 0; i < node->n_gpus; i++)
        hash_gpu(scratch, node, n_cards, &node->gpus[i]);
}
