/* A poll of Slurm is applied a few nodes at a time, and queries are answered in between. */
#include "world.h"

#include "base/text.h"

#include <stdio.h>

#define NODES 50

static const struct policy policy = {.stale_intervals = 1000};

static void send_reports(struct core *core, size_t number, bool busy, mono_ns now)
{
    struct fake_agent agent = {.n_gpus = 1, .gpus = {{.has_load = true, .busy = busy}}};
    snprintf(agent.name, sizeof(agent.name), "n%zu", number);
    deliver_report(core, fake_inventory(arena, &agent), now);
    deliver_report(core, fake_load(arena, &agent), now);
}

/* One job has the GPU of each node from `first` on. */
static struct slurm_snapshot *make_poll(const char *label, size_t first, mono_ns now)
{
    struct slurm_snapshot *poll = slurm_snapshot_new(now);
    struct arena *into = poll->arena;
    ARENA_APPEND(into, poll->partitions, poll->n_partitions,
                 (struct slurm_partition){.name = "p", .up = true});
    const struct slurm_job *job = slurm_snapshot_add_job(
        poll, &(struct slurm_job){.label = label, .user = "u", .run_time = HOUR, .holds = true});
    for (size_t i = 0; i < NODES; i++) {
        struct slurm_node node = {.name = arena_printf(into, "n%zu", i),
                                  .partitions = strings_split(into, "p", ","),
                                  .gres = "gpu:1",
                                  .gres_used = i < first ? "gpu:0(IDX:N/A)" : "gpu:1(IDX:0)"};
        if (i >= first)
            ARENA_APPEND(into, node.holdings, node.n_holdings,
                         (struct slurm_holding){job, strings_split(into, "gpu:1(IDX:0)", " ")});
        ARENA_APPEND(into, poll->nodes, poll->n_nodes, node);
    }
    slurm_snapshot_sort(poll);
    slurm_snapshot_list_machines(poll);
    return poll;
}

/* Only the last node is busy, and the first ten are free. */
static struct core *start(mono_ns now)
{
    struct core *core = core_new(&policy, 1, now);
    deliver_poll(core, make_poll("1", 10, now), now);
    for (size_t i = 1; i < NODES; i++)
        send_reports(core, i, i == NODES - 1, now);
    return core;
}

static void begin_poll(struct core *core, struct slurm_snapshot *poll)
{
    core_update_allocation(core, (struct alloc_update){.slurm = poll});
}

static const Pb__FreeReply *ask_free(struct core *core, char *nodes, mono_ns now)
{
    Pb__Request *request = REQUEST(arena, FREE, free);
    request->free->filter = PB_NEW(arena, filter);
    request->free->filter->nodes = nodes;
    return ask_core(arena, core, request, now)->free;
}

TEST(held_gpus_stay_held_and_the_age_is_that_of_the_older_poll)
{
    AUTO(core) core = start(HOUR);
    mono_ns now = HOUR + 5 * SECOND;
    begin_poll(core, make_poll("2", 5, now));
    unsigned slices = 0;
    do {
        assert_int_equal(ask_free(core, "n[10-49]", now)->whole, 0);
        assert_int_equal(ask_free(core, NULL, now)->allocation_age_ms, 5000);
        slices++;
    } while (core_continue_update(core, now));
    assert_true(slices > 2);
    assert_int_equal(ask_free(core, NULL, now)->whole, 4);
    assert_int_equal(ask_free(core, NULL, now)->allocation_age_ms, 0);
}

TEST(a_job_is_not_idle_because_its_busy_node_has_yet_to_get_the_poll)
{
    AUTO(core) core = start(HOUR);
    Pb__Request *request = REQUEST(arena, IDLE, idle);
    PB_SET(request->idle, for_ms, 0);
    PB_SET(request->idle, partly, true);
    begin_poll(core, make_poll("2", 1, HOUR));
    for (bool more = true; more;) {
        more = core_continue_update(core, HOUR);
        const Pb__IdleOutput *idle = ask_core(arena, core, request, HOUR)->idle;
        const Pb__Usage *job = idle->jobs[text_equal(idle->jobs[0]->job, "1")];
        assert_string_equal(job->job, "2");
        assert_true(job->partly && job->gpus_held == NODES - 1);
    }
}

TEST(no_node_is_missed_when_others_come_and_go_meanwhile)
{
    AUTO(core) core = start(HOUR);
    struct slurm_snapshot *failed = slurm_snapshot_new(HOUR);
    failed->failure = "made-up failure";
    begin_poll(core, failed);
    assert_true(core_continue_update(core, HOUR));
    begin_poll(core, make_poll("2", NODES, HOUR));
    assert_true(core_continue_update(core, HOUR));

    Pb__Request *request = REQUEST(arena, FORGET, forget);
    request->forget->nodes = "n[1-5]";
    ask_core(arena, core, request, HOUR);
    send_reports(core, 0, false, HOUR);
    do
        ask_core(arena, core, REQUEST(arena, PROBLEMS, problems), HOUR);
    while (core_continue_update(core, HOUR));
    assert_string_equal(ask_free(core, "n[0-48]", HOUR)->groups[0]->nodes, "n[0,6-48]");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(held_gpus_stay_held_and_the_age_is_that_of_the_older_poll),
        CASE(a_job_is_not_idle_because_its_busy_node_has_yet_to_get_the_poll),
        CASE(no_node_is_missed_when_others_come_and_go_meanwhile),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
