#include "core/cluster/silences.h"

#include "base/text.h"
#include "wire/decode.h"

struct silence *silence_new(const Pb__StoredSilence *record, struct error *err)
{
    const Pb__Silence *terms = record->silence;
    if (!terms || !terms->id || !terms->code || !terms->nodes) {
        error_set(err, ERR_INVALID, "a silence needs an id, a code and nodes");
        return NULL;
    }
    AUTO(arena) arena = arena_new();
    struct silence *silence = ARENA_NEW(arena, struct silence);
    silence->record = message_copy(arena, &record->base);
    silence->nodes = hostlist_parse(arena, silence->record->silence->nodes, err);
    if (!silence->nodes)
        return NULL;
    silence->arena = TAKE(arena);
    return silence;
}

void silences_add(struct silences *list, struct silence *silence)
{
    list->items = xrealloc(list->items, (list->count + 1) * sizeof(*list->items));
    list->items[list->count++] = silence;
    silence->n_lists++;
}

static void release(struct silence *silence)
{
    if (--silence->n_lists == 0)
        arena_free(silence->arena);
}

void silences_remove(struct silences *list, const struct silence *silence)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i] == silence) {
            release(list->items[i]);
            list->items[i] = list->items[--list->count];
            return;
        }
    }
}

void silences_clear(struct silences *list)
{
    while (list->count)
        release(list->items[--list->count]);
    free(TAKE(list->items));
}

struct silence *silences_find(const struct silences *list, const char *id)
{
    for (size_t i = 0; i < list->count; i++)
        if (text_equal(list->items[i]->record->silence->id, id))
            return list->items[i];
    return NULL;
}

void silences_select(const struct silences *all, const char *node, struct silences *own)
{
    silences_clear(own);
    for (size_t i = 0; i < all->count; i++)
        if (hostlist_contains(all->items[i]->nodes, node))
            silences_add(own, all->items[i]);
}

static bool is_hidden(const struct silences *list, const Pb__Finding *finding)
{
    for (size_t i = 0; i < list->count; i++) {
        const Pb__Silence *terms = list->items[i]->record->silence;
        if (text_equal(terms->code, finding->code) &&
            (!terms->match || text_has_words(text_or(finding->message, ""), terms->match)) &&
            hostlist_contains(list->items[i]->nodes, finding->nodes))
            return true;
    }
    return false;
}

void silences_apply(const struct silences *list, Pb__ProblemsReply *found)
{
    size_t kept = 0;
    for (size_t i = 0; i < found->n_findings; i++)
        if (!is_hidden(list, found->findings[i]))
            found->findings[kept++] = found->findings[i];
    found->n_findings = kept;
}
