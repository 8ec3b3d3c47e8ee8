#include "core/query/query.h"

#include "base/text.h"
#include "core/alloc/alloc.h"
#include "core/cluster/hash.h"

const struct node *query_find_node(const struct query *query, const char *name)
{
    if (!node_name_check(text_or(name, ""), query->err))
        return NULL;
    const struct node *node = cluster_find(query->cluster, name);
    if (!node)
        error_set(query->err, ERR_ABSENT, "no node '%s' is known", name);
    return node;
}

bool query_shows_user(const struct query *query, const char *user)
{
    return !query->hide_names || (user && text_equal(user, query->caller->name));
}

bool query_takes_owner(const struct filter *filter, const char *owner, const char *controller)
{
    return !filter->users.count || hash_map_has(&filter->user_keys, hash_text(0, owner)) ||
           (controller && hash_map_has(&filter->user_keys, hash_text(0, controller)));
}

bool query_filter(const struct query *query, const Pb__Filter *given, struct filter *out)
{
    struct job_needs named = {
        .partitions = strings_split(query->arena, given ? given->partitions : NULL, ",")};
    if (!alloc_check_names(query->alloc, &named, query->err))
        return false;
    const char *own = query->caller->name;
    if (!query->hide_names || !own || !given ||
        !(given->users ? query_shows_user(query, given->users) : given->jobs != NULL))
        return filter_compile(query->arena, given, query->hide_names, out, query->err);
    Pb__Filter *narrowed = arena_copy(query->arena, given, sizeof(*given));
    narrowed->users = (char *)own;
    return filter_compile(query->arena, narrowed, false, out, query->err);
}

bool query_fail_no_labelled_node(const struct query *query, const char *labels)
{
    return FAIL(query->err, ERR_ABSENT, "no such node is known with the labels '%.200s'", labels);
}

bool query_page_number(const struct query *query, const char *token, uint64_t *out)
{
    return !token || text_to_u64(token, 10, out) ||
           FAIL(query->err, ERR_INVALID, "the page_token is none that this query gave");
}
