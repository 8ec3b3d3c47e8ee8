/* The queue, bookings and limits against a model: made-up clients that wait, work and leave, and an
 * aggregator that restarts. */
#include "world.h"

#include "base/text.h"

#include <stdio.h>

#define NODES 2
#define USERS 4
#define CARD_GIB 24
#define LIMIT 3 /* Of the user u0. */
#define MAX_CLIENTS 64
#define MAX_RECORDS 256
#define STEP (100 * MILLISECOND)
#define LONGEST_WORK 30 /* In steps. */

struct client {
    enum {
        UNUSED,
        WAITING,
        WORKING,
    } state;
    unsigned user, gpus, gib; /* It asks for whole GPUs, or else for memory. */
    int node;                 /* The one that it asks for, or -1. */
    char key[16], claim[24];
    uint64_t waiter; /* Set while its reply is held. */
    unsigned arrived_at, ends_at, granted_node;
    bool has_gpu[WORLD_GPUS];
};

struct record {
    char key[64];
    uint8_t value[1024];
    size_t size;
};

struct lab {
    uint64_t seed;
    unsigned step, keys, restarts, granted, longest_wait;
    struct policy policy;
    struct core *core;
    struct fake_agent agents[NODES];
    struct client clients[MAX_CLIENTS];
    struct record disk[MAX_RECORDS];
    size_t n_records;
    char order[128]; /* The users, in the order in which their first requests were granted. */
};

static mono_ns now_in(const struct lab *lab)
{
    return HOUR + lab->step * STEP;
}

static void commit(struct lab *lab)
{
    const struct write *first = core_start_writes(lab->core);
    for (const struct write *write = first; write; write = write->hh.next) {
        for (size_t i = 0; i < lab->n_records; i++)
            if (text_equal(lab->disk[i].key, write->key))
                lab->disk[i] = lab->disk[--lab->n_records];
        if (!write->value.data)
            continue;
        struct record *record = &lab->disk[lab->n_records++];
        assert_true(lab->n_records < MAX_RECORDS && write->value.size <= sizeof(record->value));
        snprintf(record->key, sizeof(record->key), "%.63s", write->key);
        memcpy(record->value, write->value.data, record->size = write->value.size);
    }
    if (first)
        core_finish_writes(lab->core, NULL, now_in(lab));
}

static void check_nothing_is_overbooked(const struct lab *lab)
{
    unsigned gib[NODES][WORLD_GPUS] = {0}, limited_gib = 0;
    for (const struct client *client = lab->clients; client < lab->clients + MAX_CLIENTS;
         client++) {
        for (size_t i = 0; client->state == WORKING && i < WORLD_GPUS; i++) {
            unsigned taken = !client->has_gpu[i] ? 0 : client->gib ? client->gib : CARD_GIB;
            assert_in_range(gib[client->granted_node][i] += taken, 0, CARD_GIB);
            limited_gib += client->user == 0 ? taken : 0;
        }
    }
    assert_true(!lab->policy.limits.count || limited_gib <= LIMIT * CARD_GIB);
}

static void start_work(struct lab *lab, struct client *client, const Pb__Claim *claim)
{
    assert_int_equal(claim->n_indexes, client->gib ? 1 : client->gpus);
    client->state = WORKING;
    client->granted_node = (unsigned)(claim->node[1] - '0');
    assert_true(client->node < 0 || client->granted_node == (unsigned)client->node);
    for (size_t i = 0; i < claim->n_indexes; i++)
        client->has_gpu[claim->indexes[i]] = true;
    snprintf(client->claim, sizeof(client->claim), "%s", claim->id);
    client->ends_at = lab->step + 1 + random_below(&lab->seed, LONGEST_WORK);
    if (lab->granted < sizeof(lab->order) - 1)
        lab->order[lab->granted] = (char)('0' + client->user);
    lab->granted++;
    if (client->user && lab->step - client->arrived_at > lab->longest_wait)
        lab->longest_wait = lab->step - client->arrived_at;
    check_nothing_is_overbooked(lab);
}

static void ask(struct lab *lab, struct client *client)
{
    Pb__Request *request = REQUEST(arena, CLAIM, claim);
    Pb__FitRequest *fit = request->claim->fit = PB_NEW(arena, fit_request);
    request->claim->key = client->key;
    request->claim->owner = arena_printf(arena, "u%u", client->user);
    PB_SET(request->claim, wait_ms, 20000);
    fit->filter = PB_NEW(arena, filter);
    fit->filter->nodes = client->node < 0 ? NULL : lab->agents[client->node].name;
    fit->gres = client->gib ? NULL : arena_printf(arena, "gpu:%u", client->gpus);
    fit->has_memory_bytes = (fit->memory_bytes = client->gib * GIB) > 0;
    do {
        struct answer answer = core_answer(lab->core, arena, message_pack(arena, &request->base),
                                           &(struct peer){.role = ROLE_ADMIN}, now_in(lab));
        assert_int_equal(answer.reply->answer_case, PB__REPLY__ANSWER_CLAIM);
        client->waiter = answer.held_for;
        if (answer.reply->claim->claim)
            start_work(lab, client, answer.reply->claim->claim);
        else
            assert_non_null(answer.reply->claim->waiting);
        commit(lab);
    } while (client->state == WAITING && !client->waiter);
}

static void deliver_replies(struct lab *lab)
{
    Pb__Reply *reply;
    for (uint64_t waiter; (waiter = core_take_held_reply(lab->core, arena, &reply, now_in(lab)));)
        for (struct client *client = lab->clients; client < lab->clients + MAX_CLIENTS; client++)
            if (client->state == WAITING && client->waiter == waiter)
                ask(lab, client);
}

static void arrive(struct lab *lab, struct client wanted)
{
    for (struct client *client = lab->clients; client < lab->clients + MAX_CLIENTS; client++) {
        if (client->state != UNUSED)
            continue;
        *client = wanted;
        client->state = WAITING;
        client->arrived_at = lab->step;
        snprintf(client->key, sizeof(client->key), "%u", lab->keys++);
        ask(lab, client);
        deliver_replies(lab);
        return;
    }
    fail_msg("too many clients");
}

static void report(struct lab *lab)
{
    for (size_t i = 0; i < NODES; i++) {
        deliver_report(lab->core, fake_inventory(arena, &lab->agents[i]), now_in(lab));
        deliver_report(lab->core, fake_load(arena, &lab->agents[i]), now_in(lab));
    }
}

static void end_work(struct lab *lab, struct client *client)
{
    Pb__Request *request = REQUEST(arena, RELEASE, release);
    request->release->id = client->claim;
    assert_int_equal(ask_core(arena, lab->core, request, now_in(lab))->answer_case,
                     PB__REPLY__ANSWER_RELEASE);
    *client = (struct client){0};
    commit(lab);
    deliver_replies(lab);
}

static void take_step(struct lab *lab)
{
    arena_reset(arena);
    lab->step++;
    report(lab);
    core_tick(lab->core, now_in(lab));
    commit(lab);
    deliver_replies(lab);
    for (struct client *client = lab->clients; client < lab->clients + MAX_CLIENTS; client++)
        if (client->state == WORKING && client->ends_at <= lab->step)
            end_work(lab, client);
}

static const char *listed_order(struct lab *lab)
{
    const Pb__QueueReply *queue =
        ask_core(arena, lab->core, REQUEST(arena, QUEUE, queue), now_in(lab))->queue;
    struct strings ids = {0};
    for (size_t i = 0; i < queue->n_waiting; i++)
        strings_add(arena, &ids, queue->waiting[i]->id);
    return strings_join(arena, ids, " ");
}

/* The clients come back in another order than they first came. */
static void restart(struct lab *lab)
{
    const char *before = lab->core ? listed_order(lab) : "";
    if (lab->core)
        commit(lab);
    core_free(lab->core);
    lab->core = core_new(&lab->policy, ++lab->restarts, now_in(lab));
    struct error err;
    for (const struct record *record = lab->disk; record < lab->disk + lab->n_records; record++)
        if (!core_restore(lab->core, record->key, (struct bytes){record->value, record->size},
                          now_in(lab), &err))
            fail_msg("%s", err.message);
    core_restored(lab->core, (struct store_mark){0}, 0, now_in(lab));
    assert_string_equal(listed_order(lab), before);
    report(lab);
    for (size_t i = MAX_CLIENTS; i-- > 0;)
        if (lab->clients[i].state == WAITING)
            ask(lab, &lab->clients[i]);
    deliver_replies(lab);
}

static struct lab *open_lab(uint64_t seed)
{
    struct lab *lab = xcalloc(1, sizeof(*lab));
    lab->seed = seed;
    lab->policy = (struct policy){.stale_intervals = 5, .use = {.memory_bytes = GIB}};
    for (size_t i = 0; i < NODES; i++) {
        struct fake_agent *agent = &lab->agents[i];
        *agent = (struct fake_agent){.incarnation = 1 + i,
                                     .n_gpus = WORLD_GPUS,
                                     .model = "a10",
                                     .memory_gib = CARD_GIB,
                                     .measures_memory = true};
        snprintf(agent->name, sizeof(agent->name), "n%zu", i);
    }
    restart(lab);
    return lab;
}

static void close_lab(struct lab *lab)
{
    core_free(lab->core);
    free(lab);
}

static unsigned count_clients(const struct lab *lab, unsigned user, unsigned state)
{
    unsigned count = 0;
    for (const struct client *client = lab->clients; client < lab->clients + MAX_CLIENTS; client++)
        count += client->user == user && client->state == state;
    return count;
}

static struct client random_request(struct lab *lab, unsigned user, unsigned most_gpus)
{
    bool books = random_below(&lab->seed, 3) == 0;
    return (struct client){.user = user,
                           .gpus = 1 + random_below(&lab->seed, most_gpus),
                           .gib = books ? 1 + random_below(&lab->seed, CARD_GIB) : 0,
                           .node = (int)random_below(&lab->seed, NODES + 1) - 1};
}

static void check_someone_works_if_anyone_waits(struct lab *lab)
{
    bool anyone_works = false, anyone_waits = false;
    for (unsigned user = 0; user < USERS; user++) {
        anyone_works |= count_clients(lab, user, WORKING) > 0;
        anyone_waits |= count_clients(lab, user, WAITING) > 0;
    }
    assert_true(anyone_works || !anyone_waits);
}

/* u0 sweeps without end. Each of the others has one request at a time, of any size. */
TEST(nobody_starves_and_no_limit_breaks)
{
    for (uint64_t seed = 1; seed <= 6; seed++) {
        struct lab *lab = open_lab(seed);
        struct claim_limit limit = {.user = "u0", .has_gpus = true, .gpus = LIMIT};
        lab->policy.limits = (struct claim_limits){&limit, seed % 2};
        while (lab->step < 1500) {
            if (count_clients(lab, 0, WAITING) < 20)
                arrive(lab, random_request(lab, 0, 1));
            for (unsigned user = 1; user < USERS; user++)
                if (!count_clients(lab, user, WAITING) && !count_clients(lab, user, WORKING))
                    arrive(lab, random_request(lab, user, WORLD_GPUS));
            struct client *leaver = &lab->clients[random_below(&lab->seed, MAX_CLIENTS)];
            if (leaver->state == WAITING && !leaver->user && !random_below(&lab->seed, 4)) {
                core_note_waiter_gone(lab->core, leaver->waiter, now_in(lab));
                *leaver = (struct client){0};
            }
            if (!random_below(&lab->seed, 200))
                restart(lab);
            take_step(lab);
            check_someone_works_if_anyone_waits(lab);
            /* At worst it waits for the work in progress, and for one request of each other user.
             */
            for (struct client *client = lab->clients; client < lab->clients + MAX_CLIENTS;
                 client++)
                if (client->state == WAITING && client->user)
                    assert_in_range(lab->step - client->arrived_at, 0, USERS * LONGEST_WORK);
        }
        assert_true(lab->granted > 150 && lab->restarts > 2 && lab->longest_wait > LONGEST_WORK);
        close_lab(lab);
    }
}

TEST(a_sweep_lets_others_in_and_a_large_request_start)
{
    struct lab *lab = open_lab(1);
    for (int i = 0; i < 40; i++)
        arrive(lab, (struct client){.user = 1, .gpus = 1});
    arrive(lab, (struct client){.user = 2, .gpus = 1});
    arrive(lab, (struct client){.user = 3, .gpus = 4});
    restart(lab);
    while (lab->granted < 42 && lab->step < 42 * LONGEST_WORK)
        take_step(lab);
    assert_string_equal(lab->order, "111123111111111111111111111111111111111111");
    close_lab(lab);
}

TEST(only_a_request_that_cannot_delay_the_first_passes)
{
    struct lab *lab = open_lab(1);
    arrive(lab, (struct client){.user = 0, .gpus = 1, .node = 0});
    arrive(lab, (struct client){.user = 1, .gpus = 4, .node = 0});
    arrive(lab, (struct client){.user = 2, .gib = 1, .node = 0});
    arrive(lab, (struct client){.user = 3, .gpus = 1, .node = -1});
    assert_string_equal(lab->order, "03");
    assert_int_equal(lab->clients[3].granted_node, 1);

    core_note_waiter_gone(lab->core, lab->clients[1].waiter, now_in(lab));
    deliver_replies(lab);
    assert_string_equal(lab->order, "032");
    close_lab(lab);
}

TEST(a_request_that_a_broken_gpu_rules_out_keeps_nothing)
{
    struct lab *lab = open_lab(1);
    lab->agents[0].gpus[3].condition = PB__REASON__REASON_FAULTY;
    take_step(lab);
    arrive(lab, (struct client){.user = 1, .gpus = 4});
    arrive(lab, (struct client){.user = 2, .gpus = 3});
    assert_string_equal(lab->order, "2");
    lab->agents[0].gpus[3].condition = PB__REASON__REASON_UNSPECIFIED;
    for (int i = 0; i <= LONGEST_WORK; i++)
        take_step(lab);
    assert_string_equal(lab->order, "21");
    close_lab(lab);
}

TEST(a_program_without_a_claim_holds_the_queue_up_only_for_a_while)
{
    struct lab *lab = open_lab(1);
    lab->agents[0].gpus[0].pid = 4200;
    take_step(lab);
    arrive(lab, (struct client){.user = 1, .gpus = 4});
    arrive(lab, (struct client){.user = 2, .gpus = 1});
    while (!lab->granted && lab->step < 11 * MINUTE / STEP)
        take_step(lab);
    assert_string_equal(lab->order, "2");
    assert_true(lab->step >= 10 * MINUTE / STEP);
    close_lab(lab);
}

TEST(a_booking_beside_that_program_does_not_prolong_the_while)
{
    struct lab *lab = open_lab(1);
    lab->agents[0].gpus[0] = (struct fake_gpu){.pid = 4200, .user = "u0"};
    take_step(lab);
    Pb__Request *request = REQUEST(arena, CLAIM, claim);
    request->claim->owner = request->claim->user = "u3";
    PB_SET(request->claim, uid, 1003);
    PB_SET(request->claim, ttl_ms, DAY / MILLISECOND);
    Pb__FitRequest *fit = request->claim->fit = PB_NEW(arena, fit_request);
    PB_SET(fit, memory_bytes, GIB);
    PB_ADD(arena, fit, gpus, "n0:0");
    assert_non_null(ask_core(arena, lab->core, request, now_in(lab))->claim->claim);
    commit(lab);
    arrive(lab, (struct client){.user = 1, .gpus = 4});
    arrive(lab, (struct client){.user = 2, .gpus = 1});
    while (!lab->granted && lab->step < 11 * MINUTE / STEP)
        take_step(lab);
    assert_string_equal(lab->order, "2");
    close_lab(lab);
}

static void end_one_of(struct lab *lab, unsigned user)
{
    struct client *client = lab->clients;
    while (client->state != WORKING || client->user != user)
        client++;
    end_work(lab, client);
}

TEST(newcomers_pass_someone_who_holds_a_little_only_eight_times)
{
    struct lab *lab = open_lab(1);
    arrive(lab, (struct client){.user = 1, .gib = 1, .node = 1});
    arrive(lab, (struct client){.user = 2, .gpus = 1});
    arrive(lab, (struct client){.user = 1, .gpus = 4});
    for (unsigned turn = 0; turn < 9; turn++) {
        arrive(lab, (struct client){.user = 3 - turn % 2, .gpus = 1});
        restart(lab);
        end_one_of(lab, 2 + turn % 2);
    }
    assert_string_equal(lab->order, "12323232321");
    close_lab(lab);
}

TEST(an_owners_later_requests_leave_the_room_that_its_first_waits_for)
{
    struct lab *lab = open_lab(1);
    struct claim_limit limit = {.has_gpus = true, .gpus = 4};
    lab->policy.limits = (struct claim_limits){&limit, 1};
    arrive(lab, (struct client){.user = 1, .gpus = 2});
    arrive(lab, (struct client){.user = 1, .gpus = 4});
    arrive(lab, (struct client){.user = 1, .gpus = 1, .node = 1});
    arrive(lab, (struct client){.user = 2, .gpus = 1, .node = 1});
    assert_string_equal(lab->order, "12");
    end_one_of(lab, 1);
    assert_true(lab->clients[1].state == WORKING && lab->clients[2].state == WAITING);
    end_one_of(lab, 1);
    assert_string_equal(lab->order, "1211");
    close_lab(lab);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(nobody_starves_and_no_limit_breaks),
        CASE(a_sweep_lets_others_in_and_a_large_request_start),
        CASE(only_a_request_that_cannot_delay_the_first_passes),
        CASE(newcomers_pass_someone_who_holds_a_little_only_eight_times),
        CASE(an_owners_later_requests_leave_the_room_that_its_first_waits_for),
        CASE(a_request_that_a_broken_gpu_rules_out_keeps_nothing),
        CASE(a_program_without_a_claim_holds_the_queue_up_only_for_a_while),
        CASE(a_booking_beside_that_program_does_not_prolong_the_while),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
