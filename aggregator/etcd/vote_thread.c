#include "etcd/link.h"
#include "etcd/upkeep.h"

#include <sys/eventfd.h>

static const struct store_fault closed = {
    STORE_UNREADABLE, "move-store has taken the claims out, or has not finished bringing them in"};

/* A fault keeps its first wording, or each round would make a new finding. */
static void note_fault(struct store_fault *noted, struct store_fault fault)
{
    if (noted->trouble != fault.trouble)
        *noted = fault;
}

static void publish_failure(struct link *link, const struct election *election, size_t member)
{
    pthread_mutex_lock(&link->lock);
    struct link_state *state = &link->state;
    note_fault(&state->member_faults[member], election->gateway.fault);
    state->member = election->gateway.member;
    state->breaks++;
    pthread_mutex_unlock(&link->lock);
}

static void publish_roll(struct link *link, const struct election *election, bool is_other_store)
{
    pthread_mutex_lock(&link->lock);
    struct link_state *state = &link->state;
    state->roll = election->roll;
    state->asked_at = election->asked_at;
    state->leads_until = is_other_store || election->roll.closed ? 0 : election->leads_until;
    state->lease = election->lease;
    state->member = election->gateway.member;
    state->breaks += is_other_store;
    memset(state->member_faults, 0, sizeof(state->member_faults));
    note_fault(&state->standing, election->roll.closed ? closed : election->not_standing);
    pthread_mutex_unlock(&link->lock);
}

/* Returns how long after its start the next round is due. `readable` says that the store is one
 * that this version can use. */
static mono_ns vote(struct link *link, struct election *election, bool *readable)
{
    struct link_state state = link_read(link);
    mono_ns step = election_step(&link->options);
    if (election->lease == state.ended_lease)
        election_withdraw(election);
    /* A loop that hangs is no leader, and its last lease is over by now. */
    bool hangs = clock_now() - state.loop_seen_at > link->options.lease;
    size_t member = election->gateway.member;
    if (!election_round(election, *readable && !state.unfit && !hangs)) {
        publish_failure(link, election, member);
        *readable &= election->gateway.fault.trouble != STORE_UNREADABLE;
        return election->gateway.fault.trouble == STORE_UNREACHABLE ? step / 4 : step;
    }

    const struct roll_call *roll = &election->roll;
    /* A restore can be over between two rounds, and bring back even the leader's lease. */
    bool went_back = roll->head < state.roll.head ||
                     (state.log.lease == election->lease && roll->head < state.log.revision);
    bool is_other_store =
        state.roll.store_id && (roll->store_id != state.roll.store_id || went_back);
    publish_roll(link, election, is_other_store);
    if (is_other_store)
        election_withdraw(election);
    bool may_stand_now = !*readable && !roll->closed;
    *readable = !roll->closed;
    return may_stand_now ? 0 : step;
}

void *vote_thread_run(void *context)
{
    struct link *link = context;
    struct election election;
    struct upkeep upkeep = {0};
    bool readable = false;
    election_init(&election, &link->options, link->name);
    mono_ns step = election_step(&link->options);
    /* While etcd is slow, a pause or another request between two rounds would cost it the lead. */
    for (mono_ns due_at = 0; link_pause(link, link->vote_fd, due_at - clock_now());) {
        mono_ns started_at = clock_now();
        due_at = started_at + vote(link, &election, &readable);
        eventfd_write(link->loop_fd, 1);
        eventfd_write(link->record_fd, 1);
        if (election.asked_at < started_at || clock_now() > started_at + 2 * step)
            continue;
        upkeep_step(&upkeep, &election.gateway, &election.roll, step);
        LINK_SET(link, split, upkeep.split);
        LINK_SET(link, full, upkeep.full);
        LINK_SET(link, not_compacted, upkeep.not_compacted);
    }
    election_clear(&election);
    return NULL;
}
