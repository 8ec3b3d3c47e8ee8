#include "core/told.h"

#include "base/text.h"
#include "base/units.h"
#include "core/digest.h"
#include "core/events.h"
#include "core/lister.h"
#include "wire/decode.h"
#include "wire/device.h"

void told_free(struct told *told)
{
    if (!told)
        return;
    free(told->rows);
    free(told->ids);
    free((void *)told->findings.data);
    free(told);
}

static uint64_t digest_rival(const struct node *node, const struct standing *standing)
{
    return standing->rival ? digest_number(digest_number(0, standing->rival->incarnation),
                                           node->speakers.items[0]->incarnation)
                           : 0;
}

bool told_may_be_behind(const struct told *told, const struct node *node,
                        const struct standing *standing)
{
    return told->version != node->version || told->stale != standing->stale ||
           told->rival != digest_rival(node, standing);
}

static struct told_row summarise(const struct row *row, const struct standing *standing)
{
    uint64_t allocation = digest_number(row->allocation_unknown ? UINT64_MAX : row->shares_used, 0);
    for (size_t i = 0; i < row->n_holders && !row->allocation_unknown; i++) {
        const struct holder *holder = &row->holders[i];
        allocation = digest_text(digest_number(allocation, holder->shares), holder->job);
        allocation = digest_text(digest_text(allocation, holder->label), holder->user);
    }
    return (struct told_row){digest_number(row->identity, row->shares), allocation,
                             row->faults_total, digest_text(0, row->disabled),
                             row_state(row, standing)};
}

static bool is_same(const struct told_row *a, const struct told_row *b)
{
    return a->identity == b->identity && a->allocation == b->allocation &&
           a->faults_total == b->faults_total && a->disabled == b->disabled &&
           a->state.state == b->state.state && a->state.reason == b->state.reason;
}

static Pb__Change *change_new(struct arena *arena, const struct node *node)
{
    Pb__Change *change = PB_NEW(arena, change);
    change->node = node->name;
    return change;
}

static bool has_same_devices(const struct told *told, const struct node *node)
{
    for (size_t i = 0; i < told->n_rows && told->n_rows == node->n_rows; i++)
        if (!device_is_named(node->rows[i].device, told->ids[i] + strlen(node->name) + 1))
            return false;
    return told->n_rows == node->n_rows;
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

/* Afterwards the told rows are in step with the node's, and the new ones are zeroed. */
static void line_up(struct told *told, const struct teller *teller)
{
    const struct node *node = teller->node;
    struct strings ids = {0};
    struct told_row *rows = xcalloc(node->n_rows, sizeof(*rows));
    for (size_t i = 0; i < node->n_rows; i++)
        strings_add(teller->arena, &ids, gpu_id(teller->arena, node->name, node->rows[i].device));

    for (size_t old = 0; old < told->n_rows; old++) {
        size_t i = 0;
        while (i < ids.count && !text_equal(ids.items[i], told->ids[old]))
            i++;
        if (i < ids.count) {
            rows[i] = told->rows[old];
            continue;
        }
        char *id = arena_strdup(teller->arena, told->ids[old]);
        PB_ADD(teller->arena, teller->change, removed, id);
        tell(teller, "inventory", "%s is gone", id + strlen(node->name) + 1)->gpu = id;
    }
    free(told->rows);
    free(told->ids);
    told->rows = rows;
    told->ids = pack_ids(ids);
    told->n_rows = ids.count;
}

static void update_rows(struct told *told, const struct teller *teller, struct lister *lister)
{
    for (size_t i = 0; i < told->n_rows; i++) {
        struct told_row next = summarise(&teller->node->rows[i], &lister->standing);
        if (is_same(&told->rows[i], &next))
            continue;
        if (teller->node->restored && !told->version) {
            told->rows[i] = next;
            continue;
        }
        Pb__Gpu *gpu = describe_row(lister, i);
        PB_ADD(teller->arena, teller->change, gpus, gpu);
        if (told->joined)
            tell_of_row(teller, gpu, &told->rows[i], &next);
        told->rows[i] = next;
    }
}

/* True if they differ from the last. */
static bool update_findings(struct told *told, const struct teller *teller,
                            const Pb__ProblemsReply *found)
{
    struct arena *arena = teller->arena;
    Pb__ProblemsReply *ageless = PB_NEW(arena, problems_reply);
    for (size_t i = 0; i < found->n_findings; i++) {
        PB_ADD(arena, ageless, findings,
               arena_copy(arena, found->findings[i], sizeof(Pb__Finding)));
        ageless->findings[i]->has_duration_ms = false;
    }
    struct bytes packed = message_pack(arena, &ageless->base);
    if (bytes_equal(packed, told->findings))
        return false;

    /* A stale node's findings are withheld, not cleared. */
    if (!teller->change->stale)
        tell_of_findings(
            teller, message_reopen(arena, &pb__problems_reply__descriptor, told->findings), found);
    uint8_t *kept = xrealloc((void *)told->findings.data, packed.size);
    told->findings = (struct bytes){memcpy(kept, packed.data, packed.size), packed.size};
    return true;
}

Pb__Change *told_update(struct told *told, const struct query *query, const struct node *node)
{
    struct lister lister = lister_for(query, node);
    const struct standing *standing = &lister.standing;
    Pb__Change *change = change_new(query->arena, node);
    const struct teller teller = {query->arena, node, change};
    PB_SET(change, stale, standing->stale);

    if (!told->joined && !node->restored)
        tell(&teller, "joined", "joined with %s", format_count(query->arena, node->n_rows, "GPU"));
    else if (told->joined && told->stale != standing->stale)
        tell(&teller, standing->stale ? "stale" : "back", "%s",
             standing->stale ? "has stopped reporting" : "reports again");
    if (!has_same_devices(told, node))
        line_up(told, &teller);
    update_rows(told, &teller, &lister);

    bool changed = change->n_events || change->n_gpus;
    const Pb__ProblemsReply *found = node_problems(query, node);
    PB_BORROW(change, found, findings);
    changed = update_findings(told, &teller, found) || changed;
    /* The roster is read before anyone can have a snapshot, so it is no change. */
    changed = changed && (told->version || !node->restored);
    told->joined = !node->restored;
    told->stale = standing->stale;
    told->version = node->version;
    told->rival = digest_rival(node, standing);

    return changed ? change : NULL;
}

Pb__Change *told_farewell(const struct told *told, struct arena *arena, const struct node *node)
{
    Pb__Change *change = change_new(arena, node);
    PB_SET(change, forgotten, true);
    change->removed = told->ids;
    change->n_removed = told->n_rows;
    tell(&(struct teller){arena, node, change}, "forgotten", "was forgotten");
    return change;
}
