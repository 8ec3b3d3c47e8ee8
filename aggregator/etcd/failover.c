#include "etcd/failover.h"

#include "base/log.h"
#include "base/text.h"
#include "etcd/link.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <utlist.h>

#define RETRY_AFTER SECOND
#define READ_AGAIN_AFTER (5 * SECOND)

struct failover {
    struct arena *arena;
    struct core *core;
    struct link link;
    pthread_t threads[2];
    size_t n_threads;

    uint64_t lease, term; /* 0 unless the core leads. */
    mono_ns retry_at;

    uint64_t generation, revision; /* Of the core's copy. */
    struct awaited {
        uint64_t generation, head;
        mono_ns asked_at;
    } awaited; /* A roll call that the copy has yet to catch up with, or zeroed. */
    struct store_fault unreadable;
    mono_ns read_again_at;
    struct leadership told;
};

struct failover *failover_start(const struct etcd_options *options, const char *name,
                                struct core *core, struct error *err)
{
    struct arena *arena = arena_new();
    struct failover *failover = ARENA_NEW(arena, struct failover);
    struct link *link = &failover->link;
    failover->arena = arena;
    failover->core = core;
    *link = (struct link){etcd_options_copy(arena, options), arena_strdup(arena, name),
                          .lock = PTHREAD_MUTEX_INITIALIZER, .state.loop_seen_at = clock_now()};
    int *fds[] = {&link->stop_fd, &link->loop_fd, &link->vote_fd, &link->record_fd};
    bool good = true;
    for (size_t i = 0; i < ARRAY_LEN(fds); i++)
        good = (*fds[i] = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) >= 0 && good;
    void *(*const bodies[])(void *) = {vote_thread_run, record_thread_run};
    for (size_t i = 0; good && i < ARRAY_LEN(bodies); i++)
        failover->n_threads += good =
            (errno = pthread_create(&failover->threads[i], NULL, bodies[i], link)) == 0;
    if (good)
        return failover;
    error_set(err, ERR_REFUSED, "cannot start talking to etcd: %s", strerror(errno));
    failover_stop(failover);
    return NULL;
}

static struct parcel *next_parcel(struct link *link)
{
    pthread_mutex_lock(&link->lock);
    struct parcel *parcel = link->for_loop;
    if (parcel)
        DL_DELETE(link->for_loop, parcel);
    pthread_mutex_unlock(&link->lock);
    return parcel;
}

void failover_stop(struct failover *failover)
{
    if (!failover)
        return;
    struct link *link = &failover->link;
    eventfd_write(link->stop_fd, 1);
    while (failover->n_threads)
        pthread_join(failover->threads[--failover->n_threads], NULL);
    while (link->for_loop)
        parcel_free(next_parcel(link));
    parcel_free(link->batch);
    close(link->stop_fd);
    close(link->loop_fd);
    close(link->vote_fd);
    close(link->record_fd);
    arena_free(failover->arena);
}

int failover_fd(const struct failover *failover)
{
    return failover ? failover->link.loop_fd : -1;
}

/* The copy is as good as a roll call once it has that call's last commit. */
static mono_ns confirm_copy(struct failover *failover, const struct link_state *state)
{
    mono_ns until = failover->told.copy_until;
    struct awaited *awaited = &failover->awaited,
                   latest = {link_generation(state), state->roll.head, state->asked_at};
    if (!awaited->asked_at || awaited->generation != latest.generation)
        *awaited = latest;
    if (awaited->asked_at && failover->revision && failover->generation == awaited->generation &&
        failover->revision >= awaited->head) {
        until = (failover->revision >= latest.head ? latest : *awaited).asked_at +
                failover->link.options.lease;
        *awaited = latest;
    }
    return state->roll.closed ? 0 : until;
}

static void log_changes(const struct leadership *old, const struct leadership *new)
{
    for (size_t i = STORE_FINE + 1; i < STORE_TROUBLES; i++)
        if (new->faults[i].trouble && !old->faults[i].trouble)
            log_warning("etcd: %s", new->faults[i].cause);
    if (new->leader.term &&new->leader.term != old->leader.term)
        log_info("%s is elected, for term %" PRIu64, new->leader.name, new->leader.term);
}

static bool is_our_term(const struct link_state *state, uint64_t lease, uint64_t term)
{
    return state->lease == lease && state->roll.first.term == term;
}

static void tell_core(struct failover *failover, const struct link_state *state, mono_ns now)
{
    const struct etcd_options *options = &failover->link.options;
    /* A closed store is no authority, or it would stop the one that its claims have moved to. */
    struct leadership news = {.store_id = state->roll.closed ? 0 : state->roll.store_id,
                              .n_candidates = state->roll.n_candidates,
                              .copy_until = confirm_copy(failover, state)};
    if (failover->term && is_our_term(state, failover->lease, failover->term))
        news.leads_until = state->leads_until;
    /* One member's failure, or an election among them, is nothing to report. */
    bool heard = state->asked_at && now < state->asked_at + options->lease - election_step(options);
    /* Its own key may be that of a run that has died, or of a term that it has yet to take up. */
    const struct candidate *first = &state->roll.first;
    bool is_own = text_equal(first->name, failover->link.name) &&
                  text_equal(first->endpoint, options->advertise);
    if (heard && (!is_own || now < news.leads_until))
        news.leader = *first;
    for (size_t i = options->members.count; !heard && i--;)
        news.faults[state->member_faults[i].trouble] = state->member_faults[i];
    const struct store_fault *others[] = {&state->standing, &state->records, &state->not_compacted,
                                          &state->full,     &state->split,   &failover->unreadable};
    for (size_t i = 0; i < ARRAY_LEN(others); i++)
        news.faults[others[i]->trouble] = *others[i];
    log_changes(&failover->told, &news);
    failover->told = news;
    core_set_leadership(failover->core, &news, now);
}

static void end_term(struct failover *failover, uint64_t lease)
{
    LINK_SET(&failover->link, ended_lease, lease);
    eventfd_write(failover->link.vote_fd, 1);
    eventfd_write(failover->link.record_fd, 1);
}

static bool step_down(struct failover *failover, mono_ns now)
{
    log_warning("this aggregator cannot confirm that it still leads, and stops granting");
    core_step_down(failover->core, now);
    end_term(failover, failover->lease);
    failover->lease = failover->term = failover->revision = 0;
    failover->told.copy_until = 0;
    return true;
}

static void take_copy(struct failover *failover, const struct parcel *parcel, mono_ns now)
{
    bool whole = parcel->kind == PARCEL_WHOLE_COPY;
    struct error err;
    if (!whole && failover->unreadable.trouble)
        return;
    bool taken = core_take_records(failover->core, parcel->records, whole, now, &err);
    failover->generation = parcel->generation;
    failover->revision = taken ? parcel->revision : 0;
    failover->unreadable.trouble = taken ? STORE_FINE : STORE_UNREADABLE;
    snprintf(failover->unreadable.cause, sizeof(failover->unreadable.cause), "%.350s",
             taken ? "" : text_clean(err.message));
    LINK_SET(&failover->link, unfit, !taken);
}

static void take_lead(struct failover *failover, const struct parcel *parcel, mono_ns now)
{
    struct link_state state = link_read(&failover->link);
    if (!failover->revision || !is_our_term(&state, parcel->lease, parcel->term) ||
        now >= state.leads_until) {
        end_term(failover, parcel->lease);
        return;
    }
    failover->lease = parcel->lease;
    failover->term = parcel->term;
    failover->retry_at = 0;
    tell_core(failover, &state, now);
    core_lead(failover->core, clock_unix_ms(), now);
    log_info("this aggregator leads");
}

static uint64_t finish_batch(struct failover *failover, bool committed, mono_ns now)
{
    struct link_state state = link_read(&failover->link);
    failover->retry_at = committed ? 0 : now + RETRY_AFTER;
    return core_finish_shared_writes(failover->core, committed ? NULL : state.records.cause, now);
}

static struct failover_outcome take_parcel(struct failover *failover, const struct parcel *parcel,
                                           mono_ns now)
{
    struct failover_outcome outcome = {0};
    if (parcel->kind == PARCEL_WHOLE_COPY || parcel->kind == PARCEL_CHANGES)
        take_copy(failover, parcel, now);
    else if (parcel->kind == PARCEL_LEAD)
        take_lead(failover, parcel, now);
    else if (parcel->lease == failover->lease && parcel->kind == PARCEL_TERM_OVER)
        outcome.stepped_down = step_down(failover, now);
    else if (parcel->lease == failover->lease)
        outcome.batch = finish_batch(failover, parcel->kind == PARCEL_COMMITTED, now);
    return outcome;
}

struct failover_outcome failover_collect(struct failover *failover, mono_ns now)
{
    struct failover_outcome outcome = {0};
    if (!failover)
        return outcome;
    struct link *link = &failover->link;
    eventfd_read(link->loop_fd, &(eventfd_t){0});
    LINK_SET(link, loop_seen_at, now);
    for (struct parcel *parcel;
         !outcome.batch && !outcome.stepped_down && (parcel = next_parcel(link));) {
        outcome = take_parcel(failover, parcel, now);
        parcel_free(parcel);
    }

    struct link_state state = link_read(link);
    if (failover->unreadable.trouble && now >= failover->read_again_at) {
        failover->read_again_at = now + READ_AGAIN_AFTER;
        LINK_SET(link, copies_asked_for, state.copies_asked_for + 1);
    }
    tell_core(failover, &state, now);
    if (failover->term && !outcome.batch && now >= failover->told.leads_until)
        outcome.stepped_down = step_down(failover, now);
    return outcome;
}

/* The thread gets a copy, since the core drops its batch when it steps down. */
void failover_write(struct failover *failover, bool awaited, mono_ns now)
{
    if (!failover || !failover->term || (!awaited && now < failover->retry_at))
        return;
    const struct write *write = core_start_shared_writes(failover->core);
    if (!write)
        return;
    struct parcel *batch = parcel_new(PARCEL_BATCH);
    struct store_records *records = &batch->records;
    batch->lease = failover->lease;
    for (; write; write = write->hh.next)
        store_records_add(records, write->key, write->value);
    struct link *link = &failover->link;
    pthread_mutex_lock(&link->lock);
    parcel_free(link->batch);
    link->batch = batch;
    pthread_mutex_unlock(&link->lock);
    eventfd_write(link->record_fd, 1);
}
