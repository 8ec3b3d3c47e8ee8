#include "core/filter.h"

#include "base/text.h"

bool filter_compile(struct arena *arena, const Pb__Filter *given, struct filter *out,
                    struct error *err)
{
    Pb__Filter *copy = given ? arena_copy(arena, given, sizeof(*given)) : PB_NEW(arena, filter);
    copy->type = gres_type_of_model(arena, copy->type); /* So that "RTX 4090" works too. */
    *out = (struct filter){.given = copy};
    if (copy->max_busy_percent < 0 || copy->max_busy_percent > 100)
        return FAIL(err, ERR_INVALID, "max_busy_percent must be from 0 to 100");
    if (copy->nodes)
        out->nodes = hostlist_parse(arena, copy->nodes, err);
    return !copy->nodes || out->nodes;
}

bool filter_takes_node(const struct filter *filter, const struct node *node)
{
    return !filter->nodes || hostlist_contains(filter->nodes, node->name);
}

static bool takes_state(const Pb__Filter *given, Pb__State state)
{
    for (size_t i = 0; i < given->n_states; i++)
        if (given->states[i] == state)
            return true;
    return given->n_states == 0;
}

enum filter_verdict filter_judge(const struct filter *filter, const struct row *row,
                                 const struct standing *standing, Pb__State state)
{
    const Pb__Filter *given = filter->given;
    if (given->type && !text_has_words(row->type, given->type))
        return FILTER_OTHER_TYPE;
    if (!takes_state(given, state))
        return FILTER_MISMATCH;

    if (given->has_max_busy_percent) {
        if (standing->stale || !row->has_busy_percent)
            return FILTER_UNMEASURED;
        if (row->busy_percent > given->max_busy_percent)
            return FILTER_MISMATCH;
    }
    if (given->has_min_free_memory_bytes) {
        if (standing->stale || !row->has_memory_used_bytes || !row->device->has_memory_bytes)
            return FILTER_UNMEASURED;
        if (row->memory_used_bytes + given->min_free_memory_bytes > row->device->memory_bytes)
            return FILTER_MISMATCH;
    }
    return FILTER_MATCH;
}
