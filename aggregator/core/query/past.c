#include "core/query/past.h"

#include "base/text.h"
#include "wire/decode.h"

#include <utlist.h>

#define FIRST_NUMBER ((uint64_t)1 << 63) /* The queue of claims has the numbers below. */
#define MAX_ASKED 1024
#define MAX_ASKED_BY_ONE 64 /* This holds for jobs and for the other queries apart. */
#define PATIENCE (60 * SECOND)
#define PATIENCE_FOR_JOB SECOND
#define TIME_TO_REPLY (100 * MILLISECOND)

struct asked {
    struct history_question question;
    uint64_t number;
    mono_ns deadline;
    struct peer caller;
    struct bytes live; /* A packed Reply about a job, or nothing. */
    bool replied;
    struct asked *prev, *next;
};

static void forget(struct past *past, struct asked *asked)
{
    DL_DELETE(past->asked, asked);
    past->n_asked--;
    arena_free(asked->question.arena);
}

void past_clear(struct past *past)
{
    while (past->asked)
        forget(past, past->asked);
    if (past->recorder.batch)
        arena_free(past->recorder.batch->arena);
}

static bool has_room(const struct past *past, uint64_t asker, bool for_job)
{
    size_t count = 0;
    for (const struct asked *asked = past->asked; asked; asked = asked->next)
        count += asked->question.asker == asker && (asked->live.data != NULL) == for_job;
    return count < MAX_ASKED_BY_ONE && past->n_asked < (for_job ? MAX_ASKED : MAX_ASKED / 2);
}

/* The history knows no labels, so it is asked about the nodes that have them now. */
static bool name_labelled_nodes(const struct query *query, struct arena *arena, char **nodes,
                                char *labels)
{
    struct filter filter;
    if (!labels)
        return true;
    if (!query_filter(query, &(Pb__Filter){.nodes = *nodes, .labels = labels}, &filter))
        return false;
    struct node_list all = cluster_nodes(query->cluster);
    struct strings names = {0};
    for (size_t n = 0; n < all.count; n++)
        if (filter_takes_listed(&filter, all, n))
            strings_add(query->arena, &names, node_list_name(all, n));
    if (!names.count)
        return query_fail_no_labelled_node(query, labels);
    *nodes = arena_strdup(arena, hostlist_fold(query->arena, names));
    return true;
}

/* The answer to `idle` is filtered when it is back in the core. */
static Pb__Request *copy_request(const struct query *query, struct arena *arena)
{
    Pb__Request *copy = message_copy(arena, &query->request->base);
    if (copy->query_case == PB__REQUEST__QUERY_FAULTS)
        return name_labelled_nodes(query, arena, &copy->faults->nodes, copy->faults->labels) ? copy
                                                                                             : NULL;
    Pb__Filter *filter = copy->query_case == PB__REQUEST__QUERY_REPORT    ? copy->report->filter
                         : copy->query_case == PB__REQUEST__QUERY_HISTORY ? copy->history->filter
                         : copy->query_case == PB__REQUEST__QUERY_JOB     ? copy->job->filter
                                                                          : NULL;
    return !filter || name_labelled_nodes(query, arena, &filter->nodes, filter->labels) ? copy
                                                                                        : NULL;
}

bool past_ask(const struct query *query, const Pb__Reply *live, bool job_is_gone)
{
    struct past *past = query->past;
    struct recorder *recorder = &past->recorder;
    uint64_t asker = hash_text(0, peer_name(query->caller));
    if (!recorder->step_ms)
        return FAIL(query->err, ERR_REFUSED,
                    "the history is turned off in the aggregator's settings");
    if (!has_room(past, asker, live != NULL))
        return FAIL(query->err, ERR_REFUSED, "too many requests wait for the history; ask again");

    struct arena *arena = arena_new();
    const Pb__Request *request = copy_request(query, arena);
    if (!request) {
        arena_free(arena);
        return false;
    }
    struct asked *asked = ARENA_NEW(arena, struct asked);
    asked->number = *query->held_for = FIRST_NUMBER + ++past->last_number;
    asked->deadline = earliest(query->deadline - TIME_TO_REPLY,
                               query->now + (live ? PATIENCE_FOR_JOB : PATIENCE));
    if (asked->deadline < query->now + TIME_TO_REPLY)
        asked->deadline = query->now + earliest(TIME_TO_REPLY, (query->deadline - query->now) / 2);
    asked->caller = (struct peer){arena_strdup(arena, query->caller->name), query->caller->role,
                                  .sees_no_names = query->hide_names};

    struct history_question *question = &asked->question;
    question->arena = arena;
    question->request = request;
    question->only_user = query->hide_names ? asked->caller.name : NULL;
    question->hides_names = query->hide_names;
    question->asker = asker;
    question->now = query->now / MILLISECOND + recorder->offset_ms;
    question->job_is_gone = job_is_gone;
    if (live) {
        asked->live = message_pack(arena, &live->base);
        question->reply = message_reopen(arena, &pb__reply__descriptor, asked->live);
    } else {
        question->age_ms = recorder_hurry_all(recorder, query->now);
    }
    DL_APPEND(past->asked, asked);
    past->n_asked++;
    recorder_add_question(recorder, question);
    return true;
}

void past_note_waiter_gone(struct past *past, uint64_t held_for)
{
    for (struct asked *asked = past->asked; asked; asked = asked->next)
        if (asked->number == held_for)
            asked->question.abandoned = asked->replied = true;
}

static Pb__Reply *reply_without_history(struct arena *arena, const struct asked *asked,
                                        const struct error *err)
{
    if (!asked->live.data)
        return answer_error(arena, err);
    Pb__Reply *reply = message_reopen(arena, &pb__reply__descriptor, asked->live);
    if (reply->answer_case == PB__REPLY__ANSWER_JOB) {
        reply->job->history_failure = arena_strdup(arena, err->message);
        return reply;
    }
    /* It may have run, so "not found" would say too much. */
    struct error unknown;
    error_set(&unknown, ERR_REFUSED, "%s; and %s", reply->error->message, err->message);
    return answer_error(arena, &unknown);
}

static struct bytes make_reply(struct query query, past_finisher *finish, const struct asked *asked,
                               bool done)
{
    static const struct error slow = {
        ERR_REFUSED,
        "the history has not answered in time; ask for less, or give a longer --timeout"};
    const struct history_question *question = &asked->question;
    if (!done || question->err.code)
        return message_pack(
            query.arena,
            &reply_without_history(query.arena, asked, done ? &question->err : &slow)->base);
    if (question->packed.data)
        return question->packed;
    query.caller = &asked->caller;
    query.hide_names = asked->caller.sees_no_names;
    query.answered = question;
    return message_pack(query.arena, &finish(&query, question->request)->base);
}

uint64_t past_take_reply(struct query query, past_finisher *finish, struct bytes *reply)
{
    struct past *past = query.past;
    for (struct asked *asked = past->asked, *next; asked; asked = next) {
        next = asked->next;
        bool done = asked->question.done;
        if (done && asked->replied) {
            forget(past, asked);
        } else if (!asked->replied && (done || query.now >= asked->deadline)) {
            asked->question.abandoned = asked->replied = true;
            *reply = make_reply(query, finish, asked, done);
            return asked->number;
        }
    }
    return 0;
}

void past_add_problems(const struct past *past, struct arena *arena, Pb__ProblemsReply *reply)
{
    if (*past->health.failure) {
        Pb__Finding *finding = finding_new(arena, PB__SEVERITY__SEVERITY_WARNING, "history-failing",
                                           "the history is not recorded: %s", past->health.failure);
        finding->fix = "make room in the aggregator's state folder, or see docs/history.md";
        PB_ADD(arena, reply, findings, finding);
    }
    if (*past->health.damage) {
        Pb__Finding *finding =
            finding_new(arena, PB__SEVERITY__SEVERITY_WARNING, "history-damaged",
                        "a file of the history is damaged: %s", past->health.damage);
        finding->fix = "restore it from a backup while the aggregator is stopped, or remove it";
        PB_ADD(arena, reply, findings, finding);
    }
}
