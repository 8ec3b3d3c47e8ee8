#include "core/cluster/silences.h"

#include "base/text.h"
#include "wire/decode.h"

#include <string.h>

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

/* A message such as "adapter mlx5_1, mlx5_4: port 1 is down". */
struct parts_message {
    const char *noun, *text; /* "adapter " and ": port 1 is down". */
    struct strings names;    /* Empty unless the message names several parts. */
};

static struct parts_message split_parts(struct arena *arena, const char *message)
{
    const char *list = text_or(text_after(message, "GPU "), text_after(message, "adapter "));
    const char *text = list ? strstr(list, ": ") : NULL;
    if (!text)
        return (struct parts_message){0};
    const char *joined = arena_strndup(arena, list, (size_t)(text - list));
    struct strings names = strings_split(arena, joined, ", ");
    if (names.count < 2 || !text_equal(strings_join(arena, names, ", "), joined))
        return (struct parts_message){0};
    return (struct parts_message){arena_strndup(arena, message, (size_t)(list - message)), text,
                                  names};
}

/* Returns the message less the parts that the words select, or NULL if nothing is left. Parts with
 * the same fault share a message, and a silence for one must not hide the next that fails. */
static const char *without_matches(struct arena *arena, const char *message, const char *words)
{
    struct parts_message parts = split_parts(arena, message);
    bool matches = text_has_words(message, words);
    if (!parts.names.count)
        return matches ? NULL : message;
    struct strings left = {0};
    for (size_t i = 0; i < parts.names.count; i++) {
        const char *name = parts.names.items[i];
        if (!text_has_words(arena_concat(arena, parts.noun, name, parts.text), words) &&
            !(matches && text_has_words(words, name)))
            strings_add(arena, &left, name);
    }
    return left.count ? arena_concat(arena, parts.noun, strings_join(arena, left, ", "), parts.text)
                      : NULL;
}

/* Returns whether anything of the finding is left. */
static bool apply_to_finding(struct arena *arena, const struct silences *list, Pb__Finding *finding)
{
    for (size_t i = 0; i < list->count; i++) {
        const Pb__Silence *terms = list->items[i]->record->silence;
        if (!text_equal(terms->code, finding->code) ||
            !hostlist_contains(list->items[i]->nodes, finding->nodes))
            continue;
        const char *left = terms->match
                               ? without_matches(arena, text_or(finding->message, ""), terms->match)
                               : NULL;
        if (!left)
            return false;
        finding->message = (char *)left;
    }
    return true;
}

void silences_apply(struct arena *arena, const struct silences *list, Pb__ProblemsReply *found)
{
    size_t kept = 0;
    for (size_t i = 0; i < found->n_findings; i++)
        if (apply_to_finding(arena, list, found->findings[i]))
            found->findings[kept++] = found->findings[i];
    found->n_findings = kept;
}
