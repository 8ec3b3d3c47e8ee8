/* The queries about what jobs and users hold and use: `jobs`, `users` and `idle`. */
#include "core/usage/usage.h"

#include "core/query/handlers.h"
#include "core/query/past.h"
#include "wire/usage.h"

/* Each page costs a pass over all the holders, and these many entries cost as much again. */
#define MAX_PAGE_ENTRIES 2000

/* A copy of the filter that also takes the GPUs whose allocation is unknown, so that they can be
 * counted even where it names a job or a user. */
static Pb__Filter *held_filter(struct arena *arena, const Pb__Filter *given)
{
    Pb__Filter *filter = given ? arena_copy(arena, given, sizeof(*given)) : PB_NEW(arena, filter);
    PB_SET(filter, held, true);
    return filter;
}

static bool compute_filtered(const struct query *query, const Pb__Filter *given,
                             struct usage_request request, struct usage_result *out)
{
    struct filter filter;
    if (!query_filter(query, given, &filter))
        return false;
    filter.unclaimed = request.grouping == USAGE_BY_USER || request.only_idle;
    request.filter = &filter;
    request.page_size = query_page_size((uint32_t)request.page_size, MAX_PAGE_ENTRIES);
    *out = usage_compute(query->arena, query->alloc, &request, query->now);
    return true;
}

/* Where names are hidden, the answer is about the caller's own jobs. A caller who has none is
 * refused, because an empty answer would say that nobody has any. */
static bool compute(const struct query *query, const Pb__Filter *given,
                    struct usage_request request, struct usage_result *out)
{
    Pb__Filter *filter = held_filter(query->arena, given);
    if (!query->hide_names || request.hide_names ||
        (filter->users && query_shows_user(query, filter->users)))
        return compute_filtered(query, filter, request, out);
    if (query->caller->name && !filter->users) {
        filter->users = (char *)query->caller->name;
        if (!compute_filtered(query, filter, request, out))
            return false;
        if (out->holders)
            return true;
        filter->users = NULL;
    }
    return compute_filtered(query, filter, request, out) &&
           ((!out->holders && !filter->jobs) ||
            FAIL(query->err, ERR_REFUSED, "this site hides users and jobs from readers"));
}

/* Fills the fields that the replies of `jobs`, `users` and `idle` have in common. */
#define FILL_PAGE(reply, list, result, compare)                                                    \
    do {                                                                                           \
        sort((result).groups, (result).n_groups, sizeof(*(result).groups), compare);               \
        (reply)->list = (result).groups;                                                           \
        (reply)->n_##list = (result).n_groups;                                                     \
        PB_SET(reply, gpus_unknown, (result).gpus_unknown);                                        \
        (reply)->has_gpus_hidden = ((reply)->gpus_hidden = (result).gpus_hidden) > 0;              \
        PB_COPY(reply, &(result), age_ms);                                                         \
        (reply)->next_page_token = (result).next_page_token;                                       \
    } while (0)

Pb__JobsOutput *answer_jobs(const struct query *query, const Pb__JobsRequest *request)
{
    struct usage_request wanted = {
        .grouping = USAGE_BY_JOB,
        .page_token = request->page_token,
        .page_size = request->page_size,
    };
    struct usage_result result;
    if (!compute(query, request->filter, wanted, &result))
        return NULL;
    Pb__JobsOutput *reply = PB_NEW(query->arena, jobs_output);
    FILL_PAGE(reply, jobs, result, usage_compare_names);
    return reply;
}

Pb__UsersOutput *answer_users(const struct query *query, const Pb__UsersRequest *request)
{
    struct usage_request wanted = {
        .grouping = USAGE_BY_USER,
        .page_token = request->page_token,
        .page_size = request->page_size,
    };
    struct usage_result result;
    if (!compute(query, request->filter, wanted, &result))
        return NULL;
    Pb__UsersOutput *reply = PB_NEW(query->arena, users_output);
    FILL_PAGE(reply, users, result, usage_compare_names);
    return reply;
}

/* The request comes back here once the history has found the low means. */
static Pb__IdleOutput *ask_for_means(const struct query *query, double below_percent)
{
    bool valid =
        (below_percent >= 1 && below_percent <= 100) ||
        FAIL(query->err, ERR_INVALID,
             "the load to stay below must be from 1 to 100; under 1%%, a GPU is idle anyway");
    return valid && past_ask(query, NULL, false) ? PB_NEW(query->arena, idle_output) : NULL;
}

Pb__IdleOutput *answer_idle(const struct query *query, const Pb__IdleRequest *request)
{
    struct usage_request wanted = {
        .grouping = USAGE_BY_JOB,
        .only_idle = true,
        .idle_for_ms = request->for_ms,
        .partly = request->partly,
        .past = query->answered,
        .below_percent = request->below_percent,
        .list_gpus = request->gpu_ids,
        .hide_names = query->hide_names && request->allow_hidden,
        .page_token = request->page_token,
        .page_size = request->page_size,
    };
    if (!request->has_for_ms)
        wanted.idle_for_ms = USAGE_DEFAULT_IDLE_TIME / MILLISECOND;
    if (request->has_below_percent && !query->answered)
        return ask_for_means(query, request->below_percent);
    struct usage_result result;
    if (!compute(query, request->filter, wanted, &result))
        return NULL;
    Pb__IdleOutput *reply = PB_NEW(query->arena, idle_output);
    FILL_PAGE(reply, jobs, result, usage_compare_waste);
    sort(result.unclaimed, result.n_unclaimed, sizeof(*result.unclaimed), usage_compare_waste);
    PB_BORROW(reply, &result, unclaimed);
    PB_SET(reply, not_judged, result.not_judged);
    return reply;
}
