/* Which silent nodes the core forgets, and when, on a made-up clock and store. */
#include "memory_store.h"
#include "world.h"

#include "base/text.h"

#include <stdio.h>

#define STEP (250 * MILLISECOND)
#define FORGET_AFTER (10 * MINUTE)

static struct policy policy;
static struct core *core;
static mono_ns now;
static struct memory_store store;

/* The old core ends as in a crash. */
static void restart(mono_ns downtime)
{
    core_free(core);
    now += downtime;
    core = core_new(&policy, (uint64_t)now, now);
    memory_store_restore(&store, core, now);
    core_restored(core, (struct store_mark){0}, 0, now);
}

static void start(uint64_t max_nodes)
{
    policy =
        (struct policy){.stale_intervals = 5, .max_nodes = max_nodes, .forget_after = FORGET_AFTER};
    store = (struct memory_store){0};
    core = NULL;
    restart(DAY);
}

static struct fake_agent agent_of(const char *name)
{
    struct fake_agent agent = {.incarnation = (uint64_t)now, .generation = 1, .n_gpus = 2};
    snprintf(agent.name, sizeof(agent.name), "%s", name);
    agent.gpus[0].has_load = agent.gpus[1].has_load = true;
    return agent;
}

/* Returns whether the node was let in. */
static bool report_once(const char *name)
{
    struct error err;
    struct fake_agent agent = agent_of(name);
    struct publication inventory = fake_inventory(arena, &agent);
    struct incoming_report incoming = {(struct bytes[]){inventory.topic, inventory.body}, 2,
                                       &(struct peer){.role = ROLE_ADMIN}, .address = "192.0.2.1"};
    if (!core_ingest(core, &incoming, now, &err))
        return false;
    deliver_report(core, fake_load(arena, &agent), now);
    return true;
}

static void pass(mono_ns duration)
{
    for (mono_ns end = now + duration; now < end;) {
        core_tick(core, now += STEP);
        pub_batch_free(core_take_batch(core));
        memory_store_commit(&store, core, now);
    }
}

static const char *known(void)
{
    struct strings names = {0};
    struct node_list nodes = cluster_nodes(core->cluster);
    for (size_t i = 0; i < nodes.count; i++)
        strings_add(arena, &names, nodes.items[i]->name);
    return strings_join(arena, names, ",");
}

static void claim_on(const char *node)
{
    Pb__Request *request = REQUEST(arena, CLAIM, claim);
    request->claim->fit = PB_NEW(arena, fit_request);
    request->claim->fit->gres = "gpu";
    request->claim->fit->filter = PB_NEW(arena, filter);
    request->claim->fit->filter->nodes = (char *)node;
    assert_non_null(ask_core(arena, core, request, now)->claim->claim);
    memory_store_commit(&store, core, now);
}

TEST(silence_adds_up_across_restarts_and_downtime_does_not_count)
{
    start(0);
    report_once("n1");
    for (int run = 0; run < 3; run++) {
        pass(3 * MINUTE);
        restart(30 * DAY);
    }
    pass(30 * SECOND);
    assert_string_equal(known(), "n1");
    pass(4 * MINUTE);
    assert_string_equal(known(), "");
    restart(SECOND);
    assert_string_equal(known(), "");
    core_free(core);
}

TEST(a_stall_or_a_backlog_does_not_count)
{
    start(0);
    report_once("n1");
    pass(2 * MINUTE);
    now += DAY;
    policy.backlog = SECOND;
    pass(2 * FORGET_AFTER);
    policy.backlog = 0;
    pass(7 * MINUTE);
    assert_string_equal(known(), "n1");
    pass(2 * MINUTE);
    assert_string_equal(known(), "");
    core_free(core);
}

TEST(a_report_starts_the_time_anew_also_in_the_store)
{
    start(0);
    report_once("n1");
    pass(9 * MINUTE);
    report_once("n1");
    pass(STEP);
    restart(SECOND);
    pass(9 * MINUTE);
    assert_string_equal(known(), "n1");
    core_free(core);
}

TEST(a_node_with_a_claim_or_in_slurm_conf_is_kept_and_takes_no_place)
{
    start(3);
    report_once("claimed");
    claim_on("claimed");
    policy.gres.slurm = fake_slurm_conf(arena, "NodeName=listed\n");
    report_once("listed");
    report_once("other");
    pass(2 * FORGET_AFTER);
    assert_string_equal(known(), "claimed,listed");
    assert_true(report_once("n1") && report_once("n2") && report_once("n3"));
    assert_false(report_once("n4"));
    core_free(core);
}

TEST(a_disabled_gpu_is_still_disabled_when_it_comes_back)
{
    start(0);
    report_once("n1");
    Pb__Request *request = REQUEST(arena, DISABLE, disable);
    request->disable->target = "n1/0000:01:00.0";
    ask_core(arena, core, request, now);
    pass(2 * FORGET_AFTER);
    assert_string_equal(known(), "");
    restart(SECOND);
    report_once("n1");
    const struct gpu *gpus = cluster_find(core->cluster, "n1")->gpus;
    assert_true(!gpus[0].facts.disabled && gpus[1].facts.disabled);
    core_free(core);
}

TEST(a_new_node_takes_the_place_of_the_one_that_went_first)
{
    start(3);
    report_once("b");
    pass(MINUTE);
    report_once("a");
    report_once("c");
    pass(5 * SECOND);
    assert_true(report_once("new"));
    pass(2 * SECOND);
    assert_string_equal(known(), "a,c,new");

    /* Nodes from the store are stale, but have not gone before they have had time to report. */
    restart(SECOND);
    assert_false(report_once("late"));
    pass(5 * SECOND);
    assert_true(report_once("late"));
    core_free(core);
}

TEST(many_nodes_are_forgotten_a_few_at_a_time)
{
    start(0);
    for (int i = 0; i < 1000; i++)
        report_once(arena_printf(arena, "n%d", i));
    for (size_t before = 1000, ticks = 0; before; ticks++) {
        pass(STEP);
        size_t count = cluster_nodes_unsorted(core->cluster).count;
        assert_true(before - count <= FORGET_AT_ONCE && ticks < 2 * FORGET_AFTER / STEP);
        before = count;
    }
    core_free(core);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(silence_adds_up_across_restarts_and_downtime_does_not_count),
        CASE(a_stall_or_a_backlog_does_not_count),
        CASE(a_report_starts_the_time_anew_also_in_the_store),
        CASE(a_node_with_a_claim_or_in_slurm_conf_is_kept_and_takes_no_place),
        CASE(a_disabled_gpu_is_still_disabled_when_it_comes_back),
        CASE(a_new_node_takes_the_place_of_the_one_that_went_first),
        CASE(many_nodes_are_forgotten_a_few_at_a_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
