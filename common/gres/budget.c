#include "gres/budget.h"

#include <inttypes.h>
#include <string.h>

static bool can_take(const struct gres_record *entry, const struct gres_record *record)
{
    return strcasecmp(entry->name, record->name) == 0 &&
           (!entry->type || (record->type && strcasecmp(entry->type, record->type) == 0));
}

static void note_excess(struct gres_work *work, const struct gres_record *record, uint64_t dropped)
{
    const char *label = gres_label(work->arena, record->name, record->type);
    GRES_WARN(work, "beyond-slurm-conf", record->source,
              arena_printf(work->arena,
                           "have the node's Gres= in slurm.conf cover them, under the name %s",
                           label),
              "%" PRIu64 " of its %" PRIu64 " %s are dropped, because the node's Gres= lacks them",
              dropped, record->count, label);
}

/* `taken` has a flag for each record. */
static void spend(struct gres_work *work, struct gres_record entry, struct gres_list records,
                  bool *taken, struct gres_list *out)
{
    for (size_t i = 0; i < records.count && entry.count; i++) {
        struct gres_record record = records.items[i];
        if (taken[i] || !can_take(&entry, &record))
            continue;
        taken[i] = true;
        if (record.count > entry.count) {
            note_excess(work, &record, record.count - entry.count);
            record.count = entry.count;
            if (record.files.count > record.count && !(record.flags & GRES_MULTIPLE_FILES))
                record.files.count = record.count;
        }
        record.type = entry.type ? record.type : NULL;
        entry.count -= record.count;
        gres_add(work, out, record);
    }
    if (entry.count)
        gres_add(work, out, entry);
}

struct gres_list gres_apply_budget(struct gres_work *work, struct strings types,
                                   struct gres_list budget, struct gres_list records)
{
    struct gres_list out = {0};
    bool *taken = arena_alloc(work->arena, records.count * sizeof(*taken));
    for (size_t i = 0; i < types.count; i++)
        GRES_EACH (entry, budget)
            if (gres_is(entry, types.items[i]))
                spend(work, *entry, records, taken, &out);

    for (size_t i = 0; i < records.count; i++)
        if (!taken[i] && records.items[i].count)
            note_excess(work, &records.items[i], records.items[i].count);
    return out;
}
