#include "cli/top/search.h"

#include "gres/hostlist.h"
#include "wire/device.h"

#include <string.h>

struct term {
    const char *word;
    const struct hostlist *nodes;
    bool negated;
};

struct search search_parse(struct arena *arena, const char *text)
{
    struct search search = {0};
    struct strings words = strings_split(arena, text, " ");
    for (size_t i = 0; i < words.count; i++) {
        struct term term = {.negated = words.items[i][0] == '!'};
        struct error half_typed;
        term.word = words.items[i] + term.negated;
        if (strpbrk(term.word, "[,"))
            term.nodes = hostlist_parse(arena, term.word, &half_typed);
        if (*term.word)
            ARENA_APPEND(arena, search.terms, search.count, term);
    }
    return search;
}

static bool in_text(const struct term *term, const char *text)
{
    return text && strcasestr(text, term->word);
}

static bool in_node(const struct term *term, const char *node)
{
    return node && term->nodes ? hostlist_contains(term->nodes, node) : in_text(term, node);
}

static bool in_enum(const struct term *term, const ProtobufCEnumDescriptor *type, int value)
{
    char word[48];
    return value && enum_spell(type, value, word, sizeof(word)) && in_text(term, word);
}

static bool in_gpu(const struct term *term, const Pb__Gpu *gpu, const Pb__Holder *holder)
{
    for (size_t i = 0; i < gpu_count_users(gpu); i++) {
        const Pb__Holder *each = gpu_user(gpu, i);
        if ((!holder || each == holder) &&
            (in_text(term, watched_holder_id(gpu, each)) ||
             in_text(term, watched_holder_user(each)) || in_text(term, each->array_task)))
            return true;
    }
    return in_node(term, gpu->node) || in_text(term, gpu->type) ||
           in_enum(term, &pb__state__descriptor, (int)gpu->state) ||
           in_enum(term, &pb__reason__descriptor, (int)gpu->reason);
}

bool search_gpu(struct search search, const Pb__Gpu *gpu, const Pb__Holder *holder)
{
    for (size_t i = 0; i < search.count; i++)
        if (in_gpu(&search.terms[i], gpu, holder) == search.terms[i].negated)
            return false;
    return true;
}

bool search_node(struct search search, const Pb__NodeState *node)
{
    for (size_t i = 0; i < node->n_gpus; i++)
        if (search_gpu(search, node->gpus[i], NULL))
            return true;
    return !node->n_gpus && search_gpu(search, &(Pb__Gpu){.node = node->node}, NULL);
}

bool search_finding(struct search search, const char *node, const Pb__Finding *finding)
{
    for (size_t i = 0; i < search.count; i++) {
        const struct term *term = &search.terms[i];
        bool found = in_node(term, node) || in_text(term, finding->code) ||
                     in_text(term, finding->message) ||
                     in_enum(term, &pb__severity__descriptor, (int)finding->severity);
        if (found == term->negated)
            return false;
    }
    return true;
}
