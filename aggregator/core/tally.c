#include "core/tally.h"

#include "base/text.h"
#include "core/digest.h"

static int compare_keys(const struct tally_key *a, const struct tally_key *b)
{
    int order = COMPARE(a->simulated, b->simulated);
    order = order ? order : text_compare(a->node, b->node);
    order = order ? order : COMPARE(a->vendor, b->vendor);
    order = order ? order : text_compare(a->model, b->model);
    order = order ? order : text_compare(a->profile, b->profile);
    order = order ? order : text_compare(a->type, b->type);
    order = order ? order : text_compare(a->driver, b->driver);
    order = order ? order : text_compare(a->driver_version, b->driver_version);
    order = order ? order : COMPARE(a->has_memory_bytes, b->has_memory_bytes);
    return order ? order : COMPARE(a->memory_bytes, b->memory_bytes);
}

static struct tally_group *find_group(struct tally *tally, const struct tally_key *key)
{
    const char *texts[] = {key->node, key->model,  key->profile,
                           key->type, key->driver, key->driver_version};
    uint64_t digest =
        digest_number(key->vendor << 2 | key->simulated << 1 | key->has_memory_bytes, 0);
    for (size_t i = 0; i < ARRAY_LEN(texts); i++)
        digest = texts[i] ? digest_text(digest, texts[i]) : digest + 1;
    digest = digest_number(digest, key->memory_bytes);

    struct tally_group *group;
    HASH_FIND_BYHASHVALUE(hh, tally->by_key, &digest, sizeof(digest), (unsigned)digest, group);
    if (!group) {
        group = ARENA_NEW(tally->arena, struct tally_group);
        group->key = *key;
        group->digest = digest;
        HASH_ADD_BYHASHVALUE(hh, tally->by_key, digest, sizeof(digest), (unsigned)digest, group);
        ARENA_APPEND(tally->arena, tally->groups, tally->n_groups, group);
    }
    return group;
}

/* The groups that a kind is in. */
struct membership {
    struct tally_group *group;
    struct membership *next;
};

void tally_add(struct tally *tally, const struct tally_key *key, struct kind *kind,
               const struct row *row, uint64_t shares)
{
    tally->n_nodes += kind->verdict ? 0 : kind->count;
    tally->dated = tally->dated || kind->dated;
    if (kind->standing.age_ms + row->extra_age_ms > tally->oldest_ms)
        tally->oldest_ms = kind->standing.age_ms + row->extra_age_ms;

    struct tally_group *group = find_group(tally, key);
    if (group->last_kind != kind) {
        kind->verdict = arena_copy(tally->arena, &(struct membership){group, kind->verdict},
                                   sizeof(struct membership));
        group->last_kind = kind;
        group->on_last_kind = 0;
    }
    Pb__State state = row_state(row, &kind->standing).state;
    if (state == PB__STATE__STATE_FREE && ++group->on_last_kind > group->most_per_node)
        group->most_per_node = group->on_last_kind;
    group->gpus += kind->count;
    group->free += state == PB__STATE__STATE_FREE ? kind->count : 0;
    group->unavailable += state == PB__STATE__STATE_UNAVAILABLE ? kind->count : 0;
    group->shard += row->share_kind == PB__SHARE_KIND__SHARE_KIND_SHARD ? shares * kind->count : 0;
    group->mps += row->share_kind == PB__SHARE_KIND__SHARE_KIND_MPS ? shares * kind->count : 0;
}

static int compare_groups(const void *a, const void *b)
{
    return compare_keys(&(*(struct tally_group *const *)a)->key,
                        &(*(struct tally_group *const *)b)->key);
}

void tally_finish(struct tally *tally, const struct census *census)
{
    for (size_t n = 0; n < census->nodes.count; n++)
        for (struct membership *in = census->kind_of[n] ? census->kind_of[n]->verdict : NULL; in;
             in = in->next)
            strings_add(tally->arena, &in->group->nodes, node_list_name(census->nodes, n));
    HASH_CLEAR(hh, tally->by_key);
    sort(tally->groups, tally->n_groups, sizeof(*tally->groups), compare_groups);
}
