#include "core/tally.h"

#include "base/text.h"

#include <inttypes.h>

static int compare_texts(const char *a, const char *b)
{
    return text_equal(a, b) ? 0 : text_compare(a, b); /* The first is much the faster. */
}

static int compare_keys(const struct tally_key *a, const struct tally_key *b)
{
    int order = COMPARE(a->simulated, b->simulated);
    order = order ? order : compare_texts(a->node, b->node);
    order = order ? order : COMPARE(a->vendor, b->vendor);
    order = order ? order : compare_texts(a->model, b->model);
    order = order ? order : compare_texts(a->profile, b->profile);
    order = order ? order : compare_texts(a->type, b->type);
    order = order ? order : compare_texts(a->driver, b->driver);
    order = order ? order : compare_texts(a->driver_version, b->driver_version);
    order = order ? order : COMPARE(a->has_memory_bytes, b->has_memory_bytes);
    return order ? order : COMPARE(a->memory_bytes, b->memory_bytes);
}

static const char *or_mark(const char *text)
{
    return text ? text : "\t"; /* No reported string holds a control character. */
}

static struct tally_group *find_group(struct tally *tally, const struct tally_key *key)
{
    if (tally->last_group && compare_keys(key, &tally->last_group->key) == 0)
        return tally->last_group;

    const char *text =
        arena_printf(tally->arena, "%s\n%s\n%s\n%s\n%s\n%s\n%d %d %d %" PRIu64, or_mark(key->node),
                     or_mark(key->model), or_mark(key->profile), or_mark(key->type),
                     or_mark(key->driver), or_mark(key->driver_version), key->vendor,
                     key->simulated, key->has_memory_bytes, key->memory_bytes);
    struct tally_group *group;
    HASH_FIND_STR(tally->by_key, text, group);
    if (!group) {
        group = ARENA_NEW(tally->arena, struct tally_group);
        group->key = *key;
        HASH_ADD_KEYPTR(hh, tally->by_key, text, strlen(text), group);
        ARENA_APPEND(tally->arena, tally->groups, tally->n_groups, group);
    }
    return tally->last_group = group;
}

void tally_add(struct tally *tally, const struct tally_key *key, const struct node *node,
               const struct standing *standing, const struct row *row, uint64_t shares)
{
    tally->n_nodes += node != tally->last_node;
    tally->last_node = node;
    if (standing->age_ms + row->extra_age_ms > tally->oldest_ms)
        tally->oldest_ms = standing->age_ms + row->extra_age_ms;

    struct tally_group *group = find_group(tally, key);
    if (!group->nodes.count || group->nodes.items[group->nodes.count - 1] != node->name) {
        strings_add(tally->arena, &group->nodes, node->name);
        group->on_last_node = 0;
    }
    Pb__State state = row_state(row, standing).state;
    if (state == PB__STATE__STATE_FREE && ++group->on_last_node > group->most_per_node)
        group->most_per_node = group->on_last_node;
    group->gpus++;
    group->free += state == PB__STATE__STATE_FREE;
    group->unavailable += state == PB__STATE__STATE_UNAVAILABLE;
    group->shard += row->share_kind == PB__SHARE_KIND__SHARE_KIND_SHARD ? shares : 0;
    group->mps += row->share_kind == PB__SHARE_KIND__SHARE_KIND_MPS ? shares : 0;
}

static int compare_groups(const void *a, const void *b)
{
    return compare_keys(&(*(struct tally_group *const *)a)->key,
                        &(*(struct tally_group *const *)b)->key);
}

void tally_finish(struct tally *tally)
{
    HASH_CLEAR(hh, tally->by_key);
    sort(tally->groups, tally->n_groups, sizeof(*tally->groups), compare_groups);
}
