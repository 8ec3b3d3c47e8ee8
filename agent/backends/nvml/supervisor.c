#include "backends/nvml/supervisor.h"

#include "agent_ipc/packet.h"
#include "backends/nvml/worker.h"

#define LONGEST_WAIT (250 * MILLISECOND)      /* How long one sample waits for an answer. */
#define SHORTEST_DEADLINE (500 * MILLISECOND) /* A lower limit, for very short intervals. */
#define FIRST_DEADLINE                                                                             \
    (3 * SECOND)             /* The lower limit for a first reading, which wakes the card.         \
                              */
#define LONGEST_START MINUTE /* nvmlInit has been seen to take 25 s. */
/* A firmware call times out after 6 s and then raises an Xid, which we want to receive. */
#define STUCK_GRACE (10 * SECOND)
#define STOP_WAIT (600 * MILLISECOND)

enum {
    MAX_DOUBLINGS = 4,
    /* A driver that hangs every few calls must not look healthy in between. */
    ANSWERS_TO_RECOVER = 3,
};

/* One helper process, and the history of failures of it and its predecessors. */
struct slot {
    struct nvml_worker worker;
    const char *trouble;             /* NULL if all is well. */
    unsigned failures, good_answers; /* Both count consecutive events. */
    mono_ns next_start_at;
};

struct nvml_supervisor {
    struct slot main;
    struct slot cards[NVML_MAX_CARDS]; /* By NVML's index. Those with trouble are stuck. */
    bool answering;       /* A helper has answered since the driver was last released. */
    bool has_worked;      /* NVML has loaded at least once. */
    mono_ns silent_since; /* When the oldest unanswered request was sent, or 0. */
};

/* One call of nvml_supervisor_poll. */
struct poll {
    struct nvml_supervisor *supervisor;
    const struct nvml_helper_options *helper_options;
    struct arena *arena;
    mono_ns now, deadline, first_deadline;
    struct nvml_poll_result result;
};

struct nvml_supervisor *nvml_supervisor_new(void)
{
    return xcalloc(1, sizeof(struct nvml_supervisor));
}

void nvml_supervisor_restart(struct nvml_supervisor *supervisor)
{
    nvml_worker_stop(&supervisor->main.worker, clock_now() + STOP_WAIT);
}

static bool clear_slot(struct slot *slot, mono_ns deadline)
{
    bool gone = nvml_worker_stop(&slot->worker, deadline);
    *slot = (struct slot){.worker = slot->worker};
    return gone;
}

bool nvml_supervisor_release_driver(struct nvml_supervisor *supervisor)
{
    bool gone = clear_slot(&supervisor->main, clock_now() + STOP_WAIT);
    mono_ns deadline = clock_now() + STOP_WAIT;
    for (size_t i = 0; i < NVML_MAX_CARDS; i++)
        gone = clear_slot(&supervisor->cards[i], deadline) && gone;
    supervisor->answering = false;
    supervisor->silent_since = 0;
    return gone;
}

void nvml_supervisor_free(struct nvml_supervisor *supervisor)
{
    nvml_supervisor_release_driver(supervisor);
    free(supervisor);
}

static mono_ns doubled(const struct slot *slot, mono_ns duration)
{
    return duration << (slot->failures < MAX_DOUBLINGS ? slot->failures : MAX_DOUBLINGS);
}

static void set_trouble(struct slot *slot, const char *trouble)
{
    slot->trouble = trouble;
    slot->good_answers = 0;
}

/* Kills the slot's helper. The delay before the next start doubles with each failure. */
static void give_up(const struct poll *poll, struct slot *slot)
{
    nvml_worker_kill(&slot->worker);
    slot->next_start_at = poll->now + doubled(slot, poll->helper_options->interval) / 2;
    slot->failures++;
}

static void start_if_due(const struct poll *poll, struct slot *slot)
{
    if (slot->worker.connected || poll->now < slot->next_start_at ||
        nvml_worker_start(&slot->worker, poll->helper_options->library) || slot->worker.pid)
        return;
    set_trouble(slot, "the NVML helper process cannot be started");
    give_up(poll, slot);
}

/* Receives packets until `deadline`, and returns the answer if it has come. Keeps the Xids of
 * `card`, or all Xids for NVML_NO_CARD. */
static Pb__NvmlAnswer *receive(struct poll *poll, struct nvml_worker *worker, mono_ns deadline,
                               int64_t card, bool *crashed)
{
    while (worker->connected && worker->waiting && packet_wait(worker->socket, deadline)) {
        Pb__NvmlAnswer *answer =
            packet_receive(worker->socket, poll->arena, &pb__nvml_answer__descriptor);
        *crashed = !answer;
        if (!answer)
            return NULL;
        for (size_t i = 0; i < answer->n_events; i++)
            if (card == NVML_NO_CARD || answer->events[i]->card == card)
                ARENA_APPEND(poll->arena, poll->result.events, poll->result.n_events,
                             answer->events[i]);
        if (!answer->only_events) {
            worker->waiting = false;
            worker->has_answered = true;
            return answer;
        }
    }
    return NULL;
}

static void ask_main(const struct poll *poll)
{
    struct nvml_supervisor *supervisor = poll->supervisor;
    Pb__NvmlRequest *request = PB_NEW(poll->arena, nvml_request);
    for (uint32_t i = 0; i < NVML_MAX_CARDS; i++)
        if (supervisor->cards[i].trouble)
            PB_ADD(poll->arena, request, skip, i);
    nvml_worker_ask(&supervisor->main.worker, request, poll->now);
    /* Start the timeout also while a killed helper refuses to die, since that prevents a new
     * one. */
    if (!supervisor->silent_since && supervisor->main.worker.pid &&
        poll->now >= supervisor->main.next_start_at)
        supervisor->silent_since = poll->now;
}

/* Moves the main helper to the slot of the card that blocks it, and starts a new main helper.
 * Returns false if that slot still has a process. */
static bool isolate_card(const struct poll *poll, int64_t card, const char *trouble)
{
    struct slot *main = &poll->supervisor->main, *slot = &poll->supervisor->cards[card];
    if (!nvml_worker_stop(&slot->worker, 0))
        return false;
    slot->worker = main->worker;
    set_trouble(slot, trouble);
    main->worker = (struct nvml_worker){0};
    start_if_due(poll, main);
    ask_main(poll);
    return true;
}

static void check_deadline(const struct poll *poll)
{
    static const char stuck[] = "an NVML call has not returned";
    struct slot *main = &poll->supervisor->main;
    mono_ns waited = poll->now - main->worker.asked_at;
    bool first = !main->worker.has_answered;
    if (waited < (first ? poll->first_deadline : poll->deadline))
        return;

    /* Blame the current card only if it took most of the time, and not if all cards are slow. */
    struct nvml_progress progress = nvml_worker_progress(&main->worker);
    if (progress.card != NVML_NO_CARD &&
        poll->now - progress.since >= (first ? poll->first_deadline : waited / 2) &&
        isolate_card(poll, progress.card, stuck))
        return;
    if (first && waited < doubled(main, LONGEST_START))
        return;
    set_trouble(main, stuck);
    give_up(poll, main);
}

static void take_crash(const struct poll *poll)
{
    static const char crashed[] = "NVML has crashed";
    struct slot *slot = &poll->supervisor->main;
    int64_t card = nvml_worker_progress(&slot->worker).card;
    if (card != NVML_NO_CARD && isolate_card(poll, card, crashed))
        slot = &poll->supervisor->cards[card];
    set_trouble(slot, crashed);
    give_up(poll, slot);
}

static void take_answer(const struct poll *poll, const Pb__NvmlAnswer *answer)
{
    struct nvml_supervisor *supervisor = poll->supervisor;
    struct slot *main = &supervisor->main;
    supervisor->answering = true;
    supervisor->has_worked = supervisor->has_worked || answer->loaded;
    supervisor->silent_since = 0;
    if (!answer->loaded || ++main->good_answers >= ANSWERS_TO_RECOVER)
        main->trouble = NULL;

    /* Only a new process can load a new library. */
    if (!answer->loaded)
        give_up(poll, main);
    else if (answer->outdated)
        nvml_supervisor_restart(supervisor);
    else if (!main->trouble)
        main->failures = 0;
}

static void poll_main(struct poll *poll)
{
    struct nvml_supervisor *supervisor = poll->supervisor;
    struct nvml_worker *worker = &supervisor->main.worker;
    start_if_due(poll, &supervisor->main);
    bool late = worker->waiting, was_running = worker->has_answered, crashed = false;
    ask_main(poll);

    /* A helper's first answer was delayed by starting NVML, so its readings are newer than the
     * request. */
    poll->result.asked_at = was_running ? worker->asked_at : poll->now;
    mono_ns wait = late ? 0 : earliest(poll->helper_options->interval / 2, LONGEST_WAIT);
    poll->result.answer = receive(poll, worker, poll->now + wait, NVML_NO_CARD, &crashed);
    if (poll->result.answer)
        take_answer(poll, poll->result.answer);
    else if (crashed)
        take_crash(poll);
    else if (worker->waiting)
        check_deadline(poll);
    if (poll->result.answer && late && was_running)
        /* Ask again at once, so that a driver that is always slow still answers each interval. */
        ask_main(poll);

    /* While a new helper starts, the last readings are reused, but only until this timeout. */
    if ((supervisor->has_worked || !worker->connected) && supervisor->silent_since &&
        !supervisor->main.trouble &&
        poll->now - supervisor->silent_since >= poll->deadline + poll->first_deadline)
        set_trouble(&supervisor->main, "NVML has stopped answering");
}

/* The card answers again, so its helper replaces the main one. */
static void rejoin_card(const struct poll *poll, struct slot *slot)
{
    struct slot *main = &poll->supervisor->main;
    struct nvml_worker proven = slot->worker;
    slot->worker = main->worker;
    main->worker = proven;
    nvml_worker_kill(&slot->worker);
    clear_slot(slot, clock_now() + STOP_WAIT);
    ask_main(poll);
}

static void poll_stuck_card(struct poll *poll, uint32_t card)
{
    struct slot *slot = &poll->supervisor->cards[card];
    struct nvml_worker *worker = &slot->worker;
    /* Until the new main helper has started, only this one receives the other cards' Xids. */
    bool crashed = false, all_xids = !poll->supervisor->main.worker.has_answered;
    const Pb__NvmlAnswer *answer =
        receive(poll, worker, poll->now, all_xids ? NVML_NO_CARD : (int64_t)card, &crashed);
    if (crashed || (answer && (!answer->loaded || answer->outdated))) {
        slot->good_answers = 0;
        give_up(poll, slot);
    } else if (answer && ++slot->good_answers >= ANSWERS_TO_RECOVER) {
        rejoin_card(poll, slot);
        return;
    }

    mono_ns waited = worker->waiting ? poll->now - worker->asked_at : 0;
    if (waited >= (worker->has_answered ? poll->deadline : poll->first_deadline)) {
        slot->good_answers = 0;
        struct nvml_progress progress = nvml_worker_progress(worker);
        bool starting = !worker->has_answered && progress.card == NVML_NO_CARD;
        if (waited >= (starting ? LONGEST_START : poll->deadline + STUCK_GRACE))
            give_up(poll, slot);
        else if (!starting)
            nvml_worker_ask_for_xids(worker);
    }

    /* A call on the stuck card could hold up the main helper's start. */
    const struct nvml_worker *main = &poll->supervisor->main.worker;
    if (main->has_answered || !main->connected)
        start_if_due(poll, slot);
    Pb__NvmlRequest request = PB__NVML_REQUEST__INIT;
    PB_SET(&request, only, card);
    nvml_worker_ask(worker, &request, poll->now);
}

struct nvml_poll_result nvml_supervisor_poll(struct nvml_supervisor *supervisor,
                                             const struct nvml_helper_options *helper_options,
                                             struct arena *arena, mono_ns now)
{
    struct poll poll = {supervisor, helper_options, arena, .now = now};
    poll.deadline =
        helper_options->deadline > SHORTEST_DEADLINE ? helper_options->deadline : SHORTEST_DEADLINE;
    poll.first_deadline = poll.deadline > FIRST_DEADLINE ? poll.deadline : FIRST_DEADLINE;
    poll_main(&poll);
    for (uint32_t card = 0; card < NVML_MAX_CARDS; card++)
        if (supervisor->cards[card].trouble)
            poll_stuck_card(&poll, card);
        else if (supervisor->cards[card].worker.pid) /* It was killed, but has been slow to die. */
            nvml_worker_stop(&supervisor->cards[card].worker, 0);
    return poll.result;
}

enum driver_state nvml_supervisor_state(const struct nvml_supervisor *supervisor)
{
    return supervisor->main.trouble ? DRIVER_HUNG
           : supervisor->answering  ? DRIVER_ANSWERING
                                    : DRIVER_STARTING;
}

const char *nvml_supervisor_failure(const struct nvml_supervisor *supervisor)
{
    return supervisor->main.trouble;
}

const char *nvml_supervisor_card_failure(const struct nvml_supervisor *supervisor, uint32_t index)
{
    return index < NVML_MAX_CARDS ? supervisor->cards[index].trouble : NULL;
}
