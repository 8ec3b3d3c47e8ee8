#include "etcd/link.h"

struct record_thread {
    struct link *link;
    struct gateway gateway;
    uint64_t generation, revision; /* Of the copy that the loop has been sent. */
    mono_ns behind_since;          /* 0 unless the last roll call has shown a later commit. */
    struct term_log log;           /* Zeroed unless it leads. */
};

static bool may_lead(const struct record_thread *thread, const struct link_state *state)
{
    return clock_now() < state->leads_until && state->lease != state->ended_lease &&
           link_generation(state) == thread->generation && thread->revision >= state->roll.head;
}

static bool is_in_term(const struct record_thread *thread, const struct link_state *state)
{
    return state->ended_lease != thread->log.lease;
}

static bool request_is_wanted(void *context)
{
    struct record_thread *thread = context;
    struct link_state state = link_read(thread->link);
    if (thread->log.term)
        return is_in_term(thread, &state) && state.member == thread->gateway.member;
    if (!thread->revision || thread->revision >= state.roll.head)
        thread->behind_since = 0;
    else if (!thread->behind_since)
        thread->behind_since = clock_now();
    bool stuck = thread->behind_since &&
                 clock_now() - thread->behind_since > thread->link->options.lease / 2;
    return link_generation(&state) == thread->generation && !stuck &&
           !(thread->revision && may_lead(thread, &state));
}

static void send_copy(struct record_thread *thread, struct parcel *parcel, uint64_t revision)
{
    parcel->revision = thread->revision = revision;
    parcel->generation = thread->generation;
    thread->behind_since = 0;
    link_send_to_loop(thread->link, parcel);
}

static bool take_changes(void *context, const json_t *result)
{
    struct record_thread *thread = context;
    struct parcel *parcel = parcel_new(PARCEL_CHANGES);
    uint64_t revision = layout_read_changes(&thread->gateway, result, &parcel->records);
    if (revision)
        send_copy(thread, parcel, revision);
    else
        parcel_free(parcel);
    return true;
}

/* The vote thread reports an etcd that cannot be reached. */
static void publish_fault(struct record_thread *thread, bool failed)
{
    struct store_fault fault = thread->gateway.fault;
    LINK_SET(thread->link, records,
             failed && fault.trouble != STORE_UNREACHABLE ? fault : (struct store_fault){0});
}

/* A watch is never taken up where it broke, since etcd may have been restored meanwhile. */
static void follow(struct record_thread *thread, const struct link_state *state)
{
    thread->generation = link_generation(state);
    thread->revision = 0;
    thread->gateway.member = state->member;
    struct parcel *copy = parcel_new(PARCEL_WHOLE_COPY);
    uint64_t revision = layout_list(&thread->gateway, &copy->records);
    publish_fault(thread, !revision);
    if (!revision) {
        parcel_free(copy);
        return;
    }
    send_copy(thread, copy, revision);
    gateway_watch(&thread->gateway, layout_watch_request(&thread->gateway, revision), take_changes);
}

static void send_of_term(struct record_thread *thread, enum parcel_kind kind)
{
    struct parcel *parcel = parcel_new(kind);
    parcel->lease = thread->log.lease;
    parcel->term = thread->log.term;
    link_send_to_loop(thread->link, parcel);
}

/* It goes on until the outcome is known or the term is over. */
static enum commit_outcome commit_part(struct record_thread *thread,
                                       const struct store_record *records, size_t count)
{
    struct link *link = thread->link;
    thread->log.serial++;
    for (mono_ns pause = 0; link_pause(link, -1, pause);
         pause = election_step(&link->options) / 4) {
        struct link_state state = link_read(link);
        if (!is_in_term(thread, &state))
            break;
        thread->gateway.member = state.member;
        enum commit_outcome outcome =
            layout_commit(&thread->gateway, &thread->log, records, count, link->options.lease / 2);
        if (outcome != COMMIT_UNKNOWN)
            return outcome;
    }
    return COMMIT_TERM_OVER;
}

/* A batch that is too large for one transaction goes in several, in its order. Nobody has been told
 * of any part of it, so it does no harm if only the first are stored. */
static void commit(struct record_thread *thread, struct store_records batch)
{
    enum commit_outcome outcome = COMMIT_DONE;
    for (size_t done = 0, count; outcome == COMMIT_DONE && done < batch.count; done += count) {
        count = layout_count_fitting(batch.items + done, batch.count - done);
        outcome = commit_part(thread, batch.items + done, count);
    }
    LINK_SET(thread->link, log, thread->log);
    publish_fault(thread, outcome == COMMIT_REFUSED);
    send_of_term(thread, outcome == COMMIT_DONE      ? PARCEL_COMMITTED
                         : outcome == COMMIT_REFUSED ? PARCEL_REFUSED
                                                     : PARCEL_TERM_OVER);
}

static void lead(struct record_thread *thread, struct link_state state)
{
    struct link *link = thread->link;
    thread->log = (struct term_log){.lease = state.lease, .term = state.roll.first.term};
    send_of_term(thread, PARCEL_LEAD);
    while (is_in_term(thread, &state) && link_pause(link, link->record_fd, SECOND)) {
        pthread_mutex_lock(&link->lock);
        struct parcel *batch = TAKE(link->batch);
        state = link->state;
        pthread_mutex_unlock(&link->lock);
        if (batch && batch->lease == thread->log.lease)
            commit(thread, batch->records);
        parcel_free(batch);
    }
    thread->log = (struct term_log){0};
}

void *record_thread_run(void *context)
{
    struct link *link = context;
    struct record_thread thread = {.link = link};
    gateway_init(&thread.gateway, &link->options, link->stop_fd);
    thread.gateway.is_wanted = request_is_wanted;
    thread.gateway.context = &thread;
    /* The vote thread wakes it after each round. */
    while (link_pause(link, link->record_fd, SECOND)) {
        struct link_state state = link_read(link);
        if (!state.roll.store_id || state.roll.closed || state.member_faults[state.member].trouble)
            continue;
        follow(&thread, &state);
        state = link_read(link);
        if (thread.revision && may_lead(&thread, &state))
            lead(&thread, state);
    }
    gateway_clear(&thread.gateway);
    return NULL;
}
