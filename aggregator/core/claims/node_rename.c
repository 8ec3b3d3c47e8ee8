#include "core/claims/node_rename.h"

#include "base/text.h"
#include "core/alloc/twins.h"
#include "core/claims/lease.h"
#include "core/cluster/card_key.h"
#include "wire/decode.h"

bool node_rename_note(struct node_renames *all, const struct cluster *cluster, const char *name,
                      const char *agent_name)
{
    const char *next = cluster_name_for(cluster, agent_name);
    if (text_equal(name, next))
        return false;
    all->arena = all->arena ? all->arena : arena_new();
    strings_add(all->arena, &all->from, arena_strdup(all->arena, name));
    strings_add(all->arena, &all->to, arena_strdup(all->arena, next));
    return true;
}

/* What a node's name or a GPU's id becomes: `id` itself if it stays. */
static char *renamed(const struct node_renames *all, char *id)
{
    for (size_t i = 0; i < all->from.count; i++) {
        const char *rest = text_after(id, all->from.items[i]);
        if (rest && (!*rest || *rest == '/'))
            return arena_printf(all->arena, "%s%s", all->to.items[i], rest);
    }
    return id;
}

static void move_claims(struct claim_service *service, const struct node_renames *all)
{
    struct claim *claim = service->table.claims, *next;
    for (size_t left = HASH_COUNT(claim); left--; claim = next) {
        next = claim->hh.next;
        Pb__StoredClaim *record = message_copy(all->arena, &claim->record->base);
        bool moves = false;
        for (size_t p = 0; p < record->claim->n_places; p++) {
            Pb__Placement *place = record->claim->places[p];
            char *node = renamed(all, place->node);
            moves = moves || node != place->node;
            place->node = node;
            for (size_t i = 0; i < place->n_ids; i++)
                place->ids[i] = renamed(all, place->ids[i]);
        }
        if (moves)
            lease_move(service, claim, record);
    }
    claim_table_sort(&service->table);
}

static void move_disabled(struct claim_service *service, const struct node_renames *all)
{
    struct disabled_list moved = {0};
    for (size_t i = 0; i < all->from.count; i++) {
        struct disabled_list disabled = cluster_disabled(service->cluster, all->from.items[i]);
        for (size_t d = 0; d < disabled.count; d++)
            ARENA_APPEND(all->arena, moved.items, moved.count,
                         disabled_copy(all->arena, disabled.items[d]));
    }
    for (size_t i = 0; i < moved.count; i++)
        claim_service_disable(service, (struct disabled_target){.target = moved.items[i].target});
    for (size_t i = 0; i < moved.count; i++) {
        moved.items[i].target = renamed(all, moved.items[i].target);
        claim_service_disable(service, moved.items[i]);
    }
}

void node_rename_apply(struct node_renames *all, struct claim_service *service)
{
    if (all->from.count) {
        move_claims(service, all);
        move_disabled(service, all);
    }
    arena_free(all->arena);
    *all = (struct node_renames){0};
}

/* A GPU that is claimed or disabled. */
struct taken {
    const char *id, *uuid, *new_id; /* `new_id` is `id` itself if its card has not moved. */
};

struct moves {
    struct arena *arena;
    const struct node *node;
    struct taken *taken;
    size_t n_taken;
    bool any;
};

/* NULL for a whole node, and for a card that is known only by its address. */
static const char *uuid_of(const struct disabled_target *disabled)
{
    return *node_device_part(disabled->target) && disabled->cards.count &&
                   !strchr(disabled->cards.items[0], '/')
               ? disabled->cards.items[0]
               : NULL;
}

static void add_taken(struct moves *moves, const char *id, const char *uuid)
{
    struct taken taken = {id, uuid, card_current_id(moves->arena, moves->node, id, uuid)};
    moves->any |= taken.new_id != id;
    ARENA_APPEND(moves->arena, moves->taken, moves->n_taken, taken);
}

static const char *destination(const struct moves *moves, const char *id, const char *uuid)
{
    if (!moves->any || !uuid)
        return id;
    const char *new_id = card_current_id(moves->arena, moves->node, id, uuid);
    const struct gpu *gpu = node_find_gpu(moves->node, id);
    bool gone = new_id == id && !(gpu && text_equal(gpu->device->uuid, uuid));
    for (const struct taken *other = moves->taken; other < moves->taken + moves->n_taken; other++) {
        bool same_uuid = text_equal(other->uuid, uuid);
        /* Some cards all have one UUID, so what looks like a move is the loss of one of them. */
        if (!gone && same_uuid && text_equal(other->id, new_id))
            return id;
        if (gone && !same_uuid && other->new_id != other->id && text_equal(other->new_id, id))
            return card_id_at(moves->arena, moves->node, id, uuid);
    }
    return new_id;
}

/* Returns whether the place has changed. The strings that it replaces stay in `arena`. */
static bool move_place(const struct moves *moves, struct arena *arena, Pb__Placement *place,
                       Pb__StoredPlace *stored)
{
    const char *agent_id = moves->node->inventory->agent_id;
    bool changed = false;
    if (place->n_uuids != place->n_ids) {
        place->uuids = arena_alloc(arena, place->n_ids * sizeof(*place->uuids));
        for (place->n_uuids = 0; place->n_uuids < place->n_ids;)
            place->uuids[place->n_uuids++] = "";
    }
    for (size_t i = 0; i < place->n_ids; i++) {
        const char *id = destination(moves, place->ids[i], place_uuid(place, i));
        const struct gpu *gpu = node_find_gpu(moves->node, id);
        if (id != place->ids[i]) {
            place->ids[i] = arena_strdup(arena, id);
            changed = true;
        } else if (gpu && gpu->device->uuid && !place_uuid(place, i)) {
            place->uuids[i] = arena_strdup(arena, gpu->device->uuid);
            changed = true;
        }
    }
    if (!agent_id || text_equal(agent_id, stored->agent_id))
        return changed;
    stored->agent_id = arena_strdup(arena, agent_id);
    return true;
}

static bool move_record(const struct moves *moves, struct arena *arena, Pb__StoredClaim *record)
{
    for (size_t p = 0; record && p < record->n_places; p++)
        if (text_equal(record->claim->places[p]->node, moves->node->name))
            return move_place(moves, arena, record->claim->places[p], record->places[p]);
    return false;
}

static bool same_cards(struct strings a, struct strings b)
{
    bool same = a.count == b.count;
    for (size_t i = 0; same && i < a.count; i++)
        same = text_equal(a.items[i], b.items[i]);
    return same;
}

/* All are enabled before any is disabled again, because two cards may have swapped places. */
static void move_disabled_cards(struct claim_service *service, const struct moves *moves,
                                struct disabled_list disabled)
{
    struct disabled_list changed = {0};
    for (const struct disabled_target *old = disabled.items; old < disabled.items + disabled.count;
         old++) {
        struct disabled_target new = *old;
        new.target = (char *)destination(moves, old->target, uuid_of(old));
        struct strings cards = disabled_find_cards(moves->arena, moves->node, new.target);
        if (cards.count && !uuid_of(old))
            new.cards = cards;
        if (new.target != old->target)
            claim_service_disable(service, (struct disabled_target){.target = old->target});
        if (new.target != old->target || !same_cards(new.cards, old->cards))
            ARENA_APPEND(moves->arena, changed.items, changed.count, new);
    }
    for (size_t i = 0; i < changed.count; i++)
        claim_service_disable(service, changed.items[i]);
}

void node_rename_follow_cards(struct claim_service *service, const struct node *node)
{
    struct grant_list grants = grants_of_node(service->grants, node->name);
    struct disabled_list listed = cluster_disabled(service->cluster, node->name), disabled = {0};
    if (!grants.count && !listed.count)
        return;
    AUTO(arena) arena = arena_new();
    struct moves moves = {.arena = arena, .node = node};
    for (const struct grant *grant = grants.items; grant < grants.items + grants.count; grant++)
        for (size_t i = 0; i < grant->place->n_ids; i++)
            add_taken(&moves, grant->place->ids[i], place_uuid(grant->place, i));
    for (size_t i = 0; i < listed.count; i++) {
        ARENA_APPEND(arena, disabled.items, disabled.count, disabled_copy(arena, listed.items[i]));
        add_taken(&moves, disabled.items[i].target, uuid_of(&disabled.items[i]));
    }

    for (const struct grant *grant = grants.items; grant < grants.items + grants.count; grant++) {
        struct claim *claim = claim_table_find(&service->table, grant->terms->id);
        move_record(&moves, claim->arena, claim->remainder);
        if (move_record(&moves, claim->arena, claim->record))
            lease_save(service, claim);
        twins_watch_place(service->alloc, grant->place, grant->stored);
    }
    move_disabled_cards(service, &moves, disabled);
    if (moves.any)
        cluster_update_urgently(service->cluster, node->name);
}
