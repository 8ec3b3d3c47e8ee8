#include "core/query/map_search.h"

#include "base/text.h"
#include "core/cluster/unclaimed.h"

#define MAX_BYTES 2000
#define MAX_WORDS 8
#define MAX_NAMES 8 /* Of users, and of jobs, on one page. */

struct search_word {
    const char *text;
    const struct hostlist *nodes; /* NULL unless it is a host list. */
    Pb__MapState state;           /* The state that it names, or 0. */
};

static Pb__MapState state_named(const char *word)
{
    for (unsigned i = 0; i < pb__map_state__descriptor.n_values; i++) {
        const ProtobufCEnumValue *value = &pb__map_state__descriptor.values[i];
        if (strcasecmp(value->name + strlen("MAP_STATE_"), word) == 0)
            return (Pb__MapState)value->value;
    }
    return PB__MAP_STATE__MAP_STATE_UNSPECIFIED;
}

bool map_search_compile(const struct query *query, const char *text, struct map_search *out)
{
    *out = (struct map_search){.query = query};
    struct strings words = strings_split(query->arena, text, " ");
    if (words.count > MAX_WORDS || strlen(text_or(text, "")) > MAX_BYTES)
        return FAIL(query->err, ERR_INVALID, "a search may have %d words and %d bytes", MAX_WORDS,
                    MAX_BYTES);
    for (size_t i = 0; i < words.count; i++) {
        struct search_word word = {words.items[i], .state = state_named(words.items[i])};
        /* A host list that is still being typed is plain text, and no error. */
        struct error ignored;
        if (strpbrk(word.text, "[,"))
            word.nodes = hostlist_parse(query->arena, word.text, &ignored);
        ARENA_APPEND(query->arena, out->words, out->n_words, word);
    }
    return true;
}

static bool contains(const char *text, const struct search_word *word)
{
    return text && strcasestr(text, word->text);
}

static bool names_job(const struct holder *holder, const struct search_word *word)
{
    return contains(holder->job, word) || contains(holder->name, word) ||
           contains(holder->account, word);
}

/* Goes through the GPU's holders and then its unclaimed use. It gives NULL for a hidden one. */
static const struct holder *shown_holder(const struct map_search *search, const struct gpu *gpu,
                                         size_t position)
{
    const struct holder *holder = position < gpu->n_holders
                                      ? &gpu->holders[position]
                                      : &gpu->unclaimed[position - gpu->n_holders];
    return !gpu->facts.allocation_unknown && query_shows_user(search->query, holder->user) ? holder
                                                                                           : NULL;
}

static bool matches_word(const struct map_search *search, const struct node_status *status,
                         const struct gpu *gpu, const struct search_word *word)
{
    const struct node *node = status->node;
    if (contains(node->name, word) || contains(gpu->type, word) ||
        (word->nodes && hostlist_contains(word->nodes, node->name)))
        return true;
    for (size_t i = 0; i < node->allocation.partitions.count; i++)
        if (contains(node->allocation.partitions.items[i], word))
            return true;
    for (size_t i = 0; i < gpu->n_holders + unclaimed_count(gpu, status->stale); i++) {
        const struct holder *holder = shown_holder(search, gpu, i);
        if (holder && (contains(holder->user, word) || names_job(holder, word)))
            return true;
    }
    return false;
}

/* A name that was typed in full is kept even when the list is full. */
static void note_name(struct arena *arena, struct strings *names, const char *name,
                      const struct search_word *word)
{
    bool wanted = name && (names->count < MAX_NAMES || text_equal(name, word->text));
    if (wanted && !strings_contain(*names, name))
        strings_add(arena, names, name);
}

static void note_holder(struct map_search *search, const struct holder *holder)
{
    for (size_t i = 0; i < search->n_words; i++) {
        if (contains(holder->user, &search->words[i]))
            note_name(search->query->arena, &search->users, holder->user, &search->words[i]);
        if (names_job(holder, &search->words[i]))
            note_name(search->query->arena, &search->jobs, holder->job, &search->words[i]);
    }
}

bool map_search_matches(struct map_search *search, const struct node_status *status,
                        const struct gpu *gpu, Pb__MapState state)
{
    /* "free" must not find the busy GPUs of a user who is called freeman. */
    for (const struct search_word *word = search->words; word < search->words + search->n_words;
         word++)
        if (word->state ? word->state != state : !matches_word(search, status, gpu, word))
            return false;
    for (size_t i = 0; i < gpu->n_holders + unclaimed_count(gpu, status->stale); i++) {
        const struct holder *holder = shown_holder(search, gpu, i);
        if (holder)
            note_holder(search, holder);
    }
    return true;
}
