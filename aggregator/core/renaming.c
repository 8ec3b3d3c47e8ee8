#include "core/renaming.h"

#include "core/claims.h"
#include "wire/decode.h"

bool renaming_note(struct core *core, const char *name, const char *agent_name)
{
    const char *next = view_name_for(core->view, agent_name);
    if (text_equal(name, next))
        return false;
    struct renamings *all = &core->renamings;
    all->arena = all->arena ? all->arena : arena_new();
    strings_add(all->arena, &all->from, arena_strdup(all->arena, name));
    strings_add(all->arena, &all->to, arena_strdup(all->arena, next));
    return true;
}

/* What a node's name or a GPU's id becomes: `id` itself if it stays. */
static char *renamed(const struct renamings *all, char *id)
{
    for (size_t i = 0; i < all->from.count; i++) {
        const char *rest = text_after(id, all->from.items[i]);
        if (rest && (!*rest || *rest == '/'))
            return arena_printf(all->arena, "%s%s", all->to.items[i], rest);
    }
    return id;
}

static void move_claims(struct core *core, const struct renamings *all)
{
    struct claim *claim = core->ledger.claims, *next;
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
            claims_move(core, claim, record);
    }
    ledger_sort(&core->ledger);
}

static void move_disabled(struct core *core, const struct renamings *all)
{
    struct strings targets = {0}, reasons = {0};
    for (size_t i = 0; i < all->from.count; i++) {
        const struct account *account = ledger_account(&core->ledger, all->from.items[i]);
        for (size_t d = 0; account && d < account->n_disabled; d++) {
            strings_add(all->arena, &targets,
                        arena_strdup(all->arena, account->disabled[d].target));
            strings_add(all->arena, &reasons,
                        arena_strdup(all->arena, account->disabled[d].reason));
        }
    }
    for (size_t i = 0; i < targets.count; i++)
        core_disable(core, targets.items[i], NULL);
    for (size_t i = 0; i < targets.count; i++)
        core_disable(core, renamed(all, (char *)targets.items[i]), reasons.items[i]);
}

void renamings_carry_out(struct core *core)
{
    struct renamings *all = &core->renamings;
    if (all->from.count) {
        move_claims(core, all);
        move_disabled(core, all);
    }
    arena_free(all->arena);
    *all = (struct renamings){0};
}
