#include "lib/mirror.h"

#include "base/text.h"
#include "lib/lean.h"
#include "wire/decode.h"
#include "wire/device.h"

#include <string.h>

/* uthash would exit when memory runs out, which the library must not. */
#define uthash_malloc(size) xrealloc(NULL, size)
#define uthash_fatal(message) __builtin_unreachable()
#include "base/sparse_hash.h"

#define CACHE_LINE_BYTES 64

struct entry {
    uint64_t revision;          /* The node has every change up to this revision. */
    struct arena *arena, *load; /* The second holds its latest sample, if it has had one. */
    Pb__NodeState *state;
    size_t size; /* `state` and all that it points at are one block of this many bytes. */
    UT_hash_handle hh;
    char name[];
};

struct node_table {
    struct entry **items; /* In order of name. */
    size_t count, capacity;
    struct entry *by_name;
};

struct mirror {
    const struct hostlist *wanted;
    bool lean, started;
    uint64_t epoch, first_page, last_page;
    uint64_t revision; /* The latest revision that has been seen. */
    uint64_t certain;  /* No change up to this revision has been missed. */
    struct node_table present, forgotten;
    struct lean_devices devices;
    struct arena *scratch;
};

static struct entry *table_find(const struct node_table *table, const char *name)
{
    struct entry *entry;
    HASH_FIND_STR(table->by_name, name, entry);
    return entry;
}

/* Where the name is, or would be. */
static size_t table_position(const struct node_table *table, const char *name)
{
    size_t low = 0, high = table->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (text_compare(table->items[middle]->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct entry *table_add(struct node_table *table, const char *name)
{
    if (table->count == table->capacity) {
        table->items = xrealloc(table->items, (2 * table->capacity + 16) * sizeof(struct entry *));
        table->capacity = 2 * table->capacity + 16;
    }
    size_t length = strlen(name), position = table_position(table, name);
    struct entry *entry = xcalloc(1, sizeof(*entry) + length + 1);
    memcpy(entry->name, name, length + 1);
    HASH_ADD_KEYPTR(hh, table->by_name, entry->name, length, entry);
    struct entry **slot = &table->items[position];
    memmove(slot + 1, slot, (table->count++ - position) * sizeof(struct entry *));
    return *slot = entry;
}

/* A large mirror is far larger than the processor's caches, and following a node's pointers one by
 * one would be mostly waiting. */
static void entry_prefetch(const struct entry *entry)
{
    for (size_t at = 0; at < entry->size; at += CACHE_LINE_BYTES)
        __builtin_prefetch((const char *)entry->state + at);
}

static void entry_clear(struct entry *entry)
{
    arena_free(TAKE(entry->arena));
    arena_free(TAKE(entry->load));
}

/* `state` may borrow from the entry that it replaces. It is copied twice, the first time to find
 * its size, because an arena that grows by itself wastes a third of its memory. */
static Pb__NodeState *table_put(struct mirror *mirror, struct node_table *table,
                                const Pb__NodeState *state, uint64_t revision)
{
    arena_reset(mirror->scratch);
    state = message_copy(mirror->scratch, &state->base);
    struct arena *arena = arena_new_sized(arena_used(mirror->scratch));
    struct entry *entry = table_find(table, state->node);
    entry = entry ? entry : table_add(table, state->node);
    entry_clear(entry);
    entry->revision = revision;
    entry->arena = arena;
    entry->size = arena_used(mirror->scratch);
    return entry->state = message_copy(arena, &state->base);
}

static void table_remove(struct node_table *table, const char *name)
{
    struct entry *entry = table_find(table, name);
    if (!entry)
        return;
    size_t position = table_position(table, name);
    struct entry **slot = &table->items[position];
    memmove(slot, slot + 1, (--table->count - position) * sizeof(struct entry *));
    HASH_DEL(table->by_name, entry);
    entry_clear(entry);
    free(entry);
}

static void table_clear(struct node_table *table)
{
    HASH_CLEAR(hh, table->by_name);
    for (size_t i = 0; i < table->count; i++) {
        entry_clear(table->items[i]);
        free(table->items[i]);
    }
    free(table->items);
}

struct mirror *mirror_new(const struct hostlist *nodes, bool lean)
{
    struct mirror *mirror = xcalloc(1, sizeof(*mirror));
    mirror->wanted = nodes;
    mirror->lean = lean;
    mirror->scratch = arena_new();
    return mirror;
}

void mirror_free(struct mirror *mirror)
{
    if (!mirror)
        return;
    table_clear(&mirror->present);
    table_clear(&mirror->forgotten);
    lean_devices_clear(&mirror->devices);
    arena_free(mirror->scratch);
    free(mirror);
}

static bool wants(const struct mirror *mirror, const char *node)
{
    return node && (!mirror->wanted || hostlist_contains(mirror->wanted, node));
}

static bool gpus_are_valid(Pb__Gpu *const *gpus, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!gpus[i]->id || !gpus[i]->device)
            return false;
    return true;
}

static void put_node(struct mirror *mirror, const Pb__NodeState *state, uint64_t revision)
{
    if (!mirror->lean) {
        table_put(mirror, &mirror->present, state, revision);
        return;
    }
    AUTO(arena) arena = arena_new();
    Pb__NodeState lean = *state;
    lean.gpus = arena_alloc(arena, lean.n_gpus * sizeof(Pb__Gpu *));
    Pb__Device **devices = arena_alloc(arena, lean.n_gpus * sizeof(Pb__Device *));
    for (size_t i = 0; i < lean.n_gpus; i++) {
        lean.gpus[i] = lean_gpu(arena, state->gpus[i]);
        devices[i] = lean_devices_share(&mirror->devices, state->gpus[i]->device);
    }
    Pb__NodeState *kept = table_put(mirror, &mirror->present, &lean, revision);
    for (size_t i = 0; i < lean.n_gpus; i++)
        kept->gpus[i]->device = devices[i];
}

enum mirror_verdict mirror_take_page(struct mirror *mirror, const Pb__SnapshotReply *page)
{
    if (mirror->started && page->epoch != mirror->epoch)
        return MIRROR_RESTART;
    if (!mirror->started)
        mirror->first_page = mirror->revision = mirror->certain = page->revision;
    mirror->started = true;
    mirror->epoch = page->epoch;
    mirror->last_page = page->revision;

    /* A change holds whole GPUs, so it is harmless to apply one that a later page already includes.
     */
    for (size_t i = 0; i < page->n_nodes; i++) {
        const Pb__NodeState *state = page->nodes[i];
        if (!state->node || !gpus_are_valid(state->gpus, state->n_gpus))
            return MIRROR_GAP;
        put_node(mirror, state, mirror->first_page);
    }
    return MIRROR_APPLIED;
}

static uint64_t known_through(const struct mirror *mirror, const char *node)
{
    const struct entry *entry = table_find(&mirror->present, node);
    entry = entry ? entry : table_find(&mirror->forgotten, node);
    return entry ? entry->revision : mirror->first_page;
}

static int compare_gpus(const void *a, const void *b)
{
    return device_compare((*(Pb__Gpu *const *)a)->device, (*(Pb__Gpu *const *)b)->device);
}

static bool is_replaced(const Pb__Change *change, const char *id)
{
    for (size_t i = 0; i < change->n_gpus; i++)
        if (text_equal(change->gpus[i]->id, id))
            return true;
    return strings_contain(PB_STRINGS(change, removed), id);
}

static void forget_node(struct mirror *mirror, const Pb__Change *change)
{
    Pb__NodeState state = PB__NODE_STATE__INIT;
    state.node = change->node;
    table_put(mirror, &mirror->forgotten, &state, change->revision);
    table_remove(&mirror->present, change->node);
}

static void update_node(struct mirror *mirror, const Pb__Change *change)
{
    AUTO(arena) arena = arena_new();
    Pb__NodeState *state = PB_NEW(arena, node_state);
    state->node = change->node;
    PB_BORROW(state, change, findings);
    PB_BORROW(state, change, labels);
    PB_COPY(state, change, stale);

    const Pb__NodeState *old = mirror_find(mirror, change->node);
    for (size_t i = 0; old && i < old->n_gpus; i++)
        if (!is_replaced(change, old->gpus[i]->id))
            PB_ADD(arena, state, gpus, old->gpus[i]);
    for (size_t i = 0; i < change->n_gpus; i++)
        PB_ADD(arena, state, gpus, change->gpus[i]);
    sort(state->gpus, state->n_gpus, sizeof(*state->gpus), compare_gpus);

    put_node(mirror, state, change->revision);
    table_remove(&mirror->forgotten, change->node);
}

enum mirror_verdict mirror_take_change(struct mirror *mirror, const Pb__Change *change)
{
    if (change->epoch != mirror->epoch)
        return MIRROR_RESTART;
    if (!wants(mirror, change->node))
        return MIRROR_PASSED;
    uint64_t known = known_through(mirror, change->node);
    if (change->revision <= known)
        return MIRROR_PASSED;
    if (change->previous_revision > known || !gpus_are_valid(change->gpus, change->n_gpus) ||
        (!mirror->wanted && change->revision != mirror->revision + 1))
        return MIRROR_GAP;

    if (change->forgotten)
        forget_node(mirror, change);
    else
        update_node(mirror, change);
    mirror->revision = change->revision > mirror->revision ? change->revision : mirror->revision;
    mirror->certain = mirror->wanted ? mirror->certain : mirror->revision;
    return MIRROR_APPLIED;
}

enum mirror_verdict mirror_take_heartbeat(struct mirror *mirror, const Pb__Heartbeat *heartbeat)
{
    if (heartbeat->epoch != mirror->epoch)
        return MIRROR_RESTART;
    if (heartbeat->revision <= mirror->certain)
        return MIRROR_PASSED;
    if (!mirror->wanted || heartbeat->previous_revision > mirror->certain)
        return MIRROR_GAP;
    for (size_t i = 0; i < heartbeat->n_changed; i++) {
        const Pb__NodeRevision *changed = heartbeat->changed[i];
        if (wants(mirror, changed->node) &&
            changed->revision > known_through(mirror, changed->node))
            return MIRROR_GAP;
    }
    mirror->certain = heartbeat->revision;
    mirror->revision = mirror->certain > mirror->revision ? mirror->certain : mirror->revision;
    return MIRROR_PASSED;
}

void mirror_prefetch(const struct mirror *mirror, const char *name)
{
    const struct entry *entry = table_find(&mirror->present, name);
    if (entry)
        entry_prefetch(entry);
}

const Pb__NodeState *mirror_take_sample(struct mirror *mirror, Pb__Sample *sample,
                                        struct arena **home)
{
    struct entry *entry = sample->node ? table_find(&mirror->present, sample->node) : NULL;
    if (!entry || entry->state->stale || !sample->load || sample->n_ids != sample->load->n_gpus ||
        sample->n_ids != entry->state->n_gpus)
        return NULL;
    Pb__Gpu **gpus = entry->state->gpus;
    for (size_t i = 0; i < sample->n_ids; i++)
        if (!text_equal(sample->ids[i], gpus[i]->id))
            return NULL;

    const Pb__Load *load = sample->load;
    for (size_t i = 0; i < load->n_gpus; i++) {
        load->gpus[i]->simulated_holder = NULL;
        if (mirror->lean)
            *gpus[i]->load = *load->gpus[i];
        else
            gpus[i]->load = load->gpus[i];
        PB_SET(gpus[i], age_ms, sample->age_ms + load->gpus[i]->age_ms);
    }
    arena_free(entry->load);
    entry->load = TAKE(*home);
    return entry->state;
}

bool mirror_is_exact(const struct mirror *mirror)
{
    return mirror->certain >= mirror->last_page;
}

uint64_t mirror_epoch(const struct mirror *mirror)
{
    return mirror->epoch;
}

uint64_t mirror_revision(const struct mirror *mirror)
{
    return mirror->revision;
}

size_t mirror_count(const struct mirror *mirror)
{
    return mirror->present.count;
}

const Pb__NodeState *mirror_node(const struct mirror *mirror, size_t index)
{
    struct entry *const *items = mirror->present.items;
    if (mirror->lean && index + 2 < mirror->present.count) {
        __builtin_prefetch(items[index + 2]);
        entry_prefetch(items[index + 1]);
    }
    return items[index]->state;
}

const Pb__NodeState *mirror_find(const struct mirror *mirror, const char *name)
{
    const struct entry *entry = table_find(&mirror->present, name);
    return entry ? entry->state : NULL;
}
