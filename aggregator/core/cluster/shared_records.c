#include "core/cluster/shared_records.h"

#include "base/text.h"
#include "core/cluster/hash.h"

#include <uthash.h>

struct shared_records {
    struct shared_records **table; /* NULL if other records had its key first. */
    uint64_t key;
    size_t holds;
    struct arena *arena;
    struct gres_list records;
    UT_hash_handle hh;
};

static bool records_equal(struct gres_list left, struct gres_list right)
{
    bool equal = left.count == right.count;
    for (size_t i = 0; equal && i < left.count; i++) {
        const struct gres_record *a = &left.items[i], *b = &right.items[i];
        equal = a->count == b->count && a->flags == b->flags && a->gpu == b->gpu &&
                text_equal(a->name, b->name) && text_equal(a->type, b->type) &&
                text_equal(a->cores, b->cores) && text_equal(a->links, b->links) &&
                strings_equal(a->files, b->files) && a->source.line == b->source.line &&
                text_equal(a->source.file, b->source.file);
    }
    return equal;
}

static struct shared_records *copy_records(struct gres_list records, uint64_t key)
{
    /* The first copy only measures how large an arena the second needs. */
    AUTO(arena) scratch = arena_new();
    gres_copy(&(struct gres_work){.arena = scratch}, records);
    struct shared_records *shared = xcalloc(1, sizeof(*shared));
    shared->key = key;
    shared->arena = arena_new_sized(arena_used(scratch));
    shared->records = gres_copy(&(struct gres_work){.arena = shared->arena}, records);
    return shared;
}

struct shared_records *shared_records_hold(struct shared_records **table, struct gres_list *records,
                                           uint64_t hash)
{
    GRES_EACH (record, *records)
        hash = hash_number(hash + record->gpu, record->source.line);
    struct shared_records *shared;
    HASH_FIND(hh, *table, &hash, sizeof(hash), shared);
    if (!shared) {
        shared = copy_records(*records, hash);
        shared->table = table;
        HASH_ADD(hh, *table, key, sizeof(hash), shared);
    } else if (!records_equal(shared->records, *records)) {
        /* An agent can forge a hash, and must not choose another node's records with it. */
        shared = copy_records(*records, hash);
    }
    shared->holds++;
    *records = shared->records;
    return shared;
}

void shared_records_release(struct shared_records *shared)
{
    if (!shared || --shared->holds)
        return;
    if (shared->table)
        HASH_DEL(*shared->table, shared);
    arena_free(shared->arena);
    free(shared);
}
