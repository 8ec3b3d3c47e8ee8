/* The search of the query `map`. A GPU matches if each word of the text does. A word matches the
 * name of the GPU's state, a host list that has its node, or any part of its node's name, its
 * partitions, its type, and the user, id, name and account of what holds or uses it. */
#pragma once
#include "core/query/query.h"

struct map_search {
    const struct query *query;
    struct search_word *words;
    size_t n_words;
    struct strings users, jobs; /* The first few whose names have matched. */
};

/* `text` may be NULL. Fails with ERR_INVALID in the query's error. */
MUST_USE bool map_search_compile(const struct query *query, const char *text,
                                 struct map_search *out);

/* A name that is hidden from the caller matches nothing. */
bool map_search_matches(struct map_search *search, const struct node_status *status,
                        const struct gpu *gpu, Pb__MapState state);
