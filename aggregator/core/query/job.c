/* The `job` query. A job that holds GPUs is answered from the cluster. Any other is looked up.
 * The history then adds the job's past. */
#include "base/text.h"
#include "base/units.h"
#include "core/alloc/alloc.h"
#include "core/alloc/job_cache.h"
#include "core/findings/stragglers.h"
#include "core/query/handlers.h"
#include "core/query/past.h"
#include "core/usage/usage.h"
#include "core/usage/waiting.h"
#include "wire/usage.h"

#define TIME_TO_REPLY                                                                              \
    (300 * MILLISECOND) /* A look-up is given up this long before the client does. */

static const char *const phase_words[] = {
    [JOB_ENDED] = "ended", [JOB_PENDING] = "pending", [JOB_RUNNING] = "running"};

/* True if the caller should ask again shortly. The query's error is then set. */
static bool must_wait(const struct query *query, const char *id)
{
    if (query->now >= query->deadline - TIME_TO_REPLY ||
        !job_cache_is_awaited(query->alloc->jobs, id, query->now))
        return false;
    *query->provisional = true;
    error_set(query->err, ERR_REFUSED, "job %s is being looked up; ask again", id);
    return true;
}

/* Some tasks of an array may wait while others run. */
static bool names_an_array(const struct holder *holder, const char *id)
{
    return text_after(text_after(holder->job, id), "_") != NULL;
}

static bool names_all_parts(const struct holder *holder, const char *id)
{
    return names_an_array(holder, id) || text_after(text_after(holder->job, id), "+");
}

/* The record that speaks for the whole job, or NULL if there is none that the caller may see. */
static const struct job_record *leading_record(const struct query *query,
                                               const struct job_lookup *lookup)
{
    const struct job_record *best = NULL;
    for (size_t i = 0; lookup && i < lookup->n_records; i++) {
        const struct job_record *record = &lookup->records[i];
        if (!query_shows_user(query, record->user))
            return NULL;
        if (!best || record->phase > best->phase ||
            (record->phase == best->phase && text_compare(record->label, best->label) < 0))
            best = record;
    }
    return best;
}

static Pb__Usage *describe_record(struct arena *arena, const char *id,
                                  const struct job_record *record)
{
    Pb__Usage *total = PB_NEW(arena, usage);
    /* A bare number can also be the id of a whole array, so it is given back only as it was asked.
     */
    total->job = (char *)id;
    total->user = (char *)record->user;
    total->state = (char *)phase_words[record->phase];
    total->scheduler_state = (char *)record->state;
    total->name = (char *)record->name;
    total->account = (char *)record->account;
    total->partition = (char *)record->partition;
    PB_SET(total, gpus, 0);
    if (record->phase == JOB_ENDED)
        total->end_time = (char *)record->end_time;
    else if (record->has_time_left)
        PB_SET(total, time_left_ms, (uint64_t)(record->time_left / MILLISECOND));
    return total;
}

static bool has_filter(const Pb__JobRequest *request)
{
    return request->filter && pb__filter__get_packed_size(request->filter);
}

/* `lookup` is NULL if there was none, and `asked` says whether one was tried. */
static void fail_not_found(const struct query *query, const Pb__JobRequest *request,
                           const struct usage_result *result, const struct job_lookup *lookup,
                           bool asked)
{
    const char *id = request->id;
    const char *failure = lookup  ? lookup->failure
                          : asked ? "the scheduler is slow to answer"
                                  : NULL;
    bool absent = lookup && !failure && !lookup->n_records;
    bool private = cluster_policy(query->cluster)->private_jobs;
    if (query->hide_names)
        error_set(query->err, ERR_REFUSED,
                  "job %.100s is none of yours, and this site hides users and jobs from readers",
                  id);
    else if (result->gpus_hidden && (!absent || private))
        error_set(
            query->err, ERR_REFUSED,
            "cannot tell what job %.100s holds, because of %s whose holder is hidden; see 'gpuroll problems'",
            id, format_count(query->arena, result->gpus_hidden, "GPU"));
    else if (result->gpus_unknown && (!absent || private))
        error_set(query->err, ERR_REFUSED,
                  "cannot tell whether job %.100s holds a GPU, because the allocation of %s is "
                  "unknown; see 'gpuroll problems'",
                  id, format_count(query->arena, result->gpus_unknown, "GPU"));
    else if (absent && private)
        error_set(
            query->err, ERR_ABSENT,
            "job %s is unknown: the scheduler has no record of it, or hides it from the aggregator",
            id);
    else if (absent)
        error_set(
            query->err, ERR_ABSENT,
            "job %s holds no GPU, and is unknown to the scheduler, which forgets a job soon after its end",
            id);
    else if (failure && !has_filter(request))
        error_set(query->err, ERR_ABSENT, "job %s holds no GPU, and its state is unknown: %s", id,
                  failure);
    else
        error_set(query->err, ERR_ABSENT, "job %.100s holds no GPU%s", id,
                  has_filter(request) ? " that the filter selects" : "");
}

static int compare_waiting(const void *left, const void *right)
{
    return text_compare((*(Pb__Waiting *const *)left)->job, (*(Pb__Waiting *const *)right)->job);
}

static void add_waiting(const struct query *query, const struct job_lookup *lookup,
                        const struct filter *filter, Pb__JobOutput *reply)
{
    for (size_t i = 0; i < lookup->n_records; i++)
        if (lookup->records[i].phase == JOB_PENDING)
            PB_ADD(query->arena, reply, waiting,
                   waiting_explain(query_context(query), &lookup->records[i], filter));
    sort(reply->waiting, reply->n_waiting, sizeof(*reply->waiting), compare_waiting);
}

static bool add_gpus(const struct query *query, const Pb__JobRequest *request,
                     const Pb__Filter *filter, Pb__JobOutput *reply)
{
    Pb__GpusRequest *listing = PB_NEW(query->arena, gpus_request);
    listing->page_token = request->page_token;
    listing->filter = arena_copy(query->arena, filter, sizeof(*filter));
    listing->filter->has_held = listing->filter->held = false;
    listing->filter->nodes = reply->total->nodes; /* This saves a second pass over the GPUs. */
    const Pb__GpusReply *page = answer_gpus(query, listing);
    if (!page)
        return false;
    PB_BORROW(reply, page, gpus);
    sort(reply->gpus, reply->n_gpus, sizeof(*reply->gpus), usage_compare_places);
    reply->next_page_token = page->next_page_token;
    return true;
}

enum absence {
    NOT_ABSENT, /* It is found, or the request has failed for another reason. */
    MAYBE_GONE, /* It may hold GPUs that were not looked at, or whose holders are not known. */
    GONE,
};

static Pb__JobOutput *answer_live(const struct query *query, const Pb__JobRequest *request,
                                  enum absence *absence)
{
    const char *id = request->id;
    if (!strings_split(query->arena, id, ",").count) {
        error_set(query->err, ERR_INVALID, "the id of a job or a claim is needed");
        return NULL;
    }
    /* This comes first, so that asking again costs nothing while the look-up lasts. */
    if (must_wait(query, id))
        return NULL;

    Pb__Filter *given = request->filter ? arena_copy(query->arena, request->filter, sizeof(*given))
                                        : PB_NEW(query->arena, filter);
    given->jobs = request->id;
    PB_SET(given, held, true); /* It then also takes the GPUs whose allocation is unknown. */
    struct filter filter;
    if (!query_filter(query, given, &filter))
        return NULL;
    struct usage_request wanted = {&filter, USAGE_TOTAL, .page_size = 1};
    struct usage_result result = usage_compute(query->arena, query->alloc, &wanted, query->now);

    bool ask = alloc_can_look_up(query->alloc, id) &&
               (!result.n_groups || names_an_array(result.lowest, id));
    if (ask && !job_cache_want(query->alloc->jobs, id, query->now) && !result.n_groups) {
        error_set(query->err, ERR_REFUSED, "too many jobs are being looked up; ask again");
        return NULL;
    }
    if (ask && must_wait(query, id))
        return NULL;
    const struct job_lookup *lookup =
        ask ? job_cache_find(query->alloc->jobs, id, query->now) : NULL;
    const struct job_record *record = leading_record(query, lookup);
    if (!result.n_groups && (!record || (record->phase == JOB_RUNNING && has_filter(request)))) {
        fail_not_found(query, request, &result, lookup, ask);
        bool forgotten = lookup && !lookup->failure && !lookup->n_records &&
                         !cluster_policy(query->cluster)->private_jobs;
        bool seen_all = !has_filter(request) && !result.gpus_hidden && !result.gpus_unknown;
        *absence = forgotten || seen_all ? GONE : MAYBE_GONE;
        return NULL;
    }

    Pb__JobOutput *reply = PB_NEW(query->arena, job_output);
    reply->total = result.n_groups ? result.groups[0] : describe_record(query->arena, id, record);
    if (result.n_groups && reply->total->job && names_all_parts(result.lowest, id))
        reply->total->job = request->id;
    if (result.n_groups && !add_gpus(query, request, given, reply))
        return NULL;
    if (record)
        add_waiting(query, lookup, &filter, reply);
    PB_SET(reply, gpus_unknown, result.gpus_unknown);
    reply->has_gpus_hidden = (reply->gpus_hidden = result.gpus_hidden) > 0;
    PB_COPY(reply, &result, age_ms);
    if (result.n_groups)
        stragglers_find(query_context(query), &filter, reply);
    return reply;
}

Pb__JobOutput *answer_job(const struct query *query, const Pb__JobRequest *request)
{
    enum absence absence = NOT_ABSENT;
    Pb__JobOutput *output = answer_live(query, request, &absence);
    if (!query->past->recorder.step_ms || (!output && !absence) ||
        (query->hide_names && !query->caller->name))
        return output;
    for (size_t i = 0; output && i < output->n_gpus; i++)
        recorder_hurry_node(&query->past->recorder,
                            cluster_find(query->cluster, output->gpus[i]->node), query->now);

    Pb__Reply *live = output ? PB_NEW(query->arena, reply) : answer_error(query->arena, query->err);
    if (output) {
        live->answer_case = PB__REPLY__ANSWER_JOB;
        live->job = output;
    }
    if (!past_ask(query, live, absence == GONE) && output)
        output->history_failure = arena_strdup(query->arena, query->err->message);
    return output;
}
