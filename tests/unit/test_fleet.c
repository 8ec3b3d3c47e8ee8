/* Which findings simulated fleets give, and above all which they do not. */
#include "world.h"

#include "base/text.h"
#include "core/usage/laggards.h"
#include "sim/fleet.h"

#define INTERVAL_MS 1000
#define TICK (10 * MILLISECOND)

struct member {
    struct sim_node sim;
    void (*edit)(struct arena *into, Pb__Inventory *inventory, Pb__Load *load);
    uint64_t sequence;
    uint32_t generation, sent_generation;
};

static struct policy policy = {.stale_intervals = 5};
static struct core *core;
static struct member *members;
static size_t n_members;
static mono_ns now;

/* With `mixed`, they have six models of GPU, three sizes and not all have adapters. */
static void make_fleet(size_t count, bool mixed)
{
    core_free(core);
    core = core_new(&policy, 1, now);
    core_publish_samples(core, false);
    members = arena_alloc(arena, count * sizeof(*members));
    n_members = count;
    for (size_t i = 0; i < count; i++) {
        struct sim_node *sim = &members[i].sim;
        *sim = sim_node_make(arena, 1, i + 1, mixed ? 2U << i / 100 % 3 : 8, 60);
        sim->model = mixed ? sim->model : members[0].sim.model;
        sim->has_adapters = !mixed || i % 10 == 0;
        members[i].generation = 1;
    }
}

static int end_fleet(void **state)
{
    core_free(TAKE(core));
    return close_arena(state);
}

static void send_report(struct arena *scratch, const char *prefix, const char *node,
                        const ProtobufCMessage *message)
{
    deliver_report(core,
                   (struct publication){bytes_of(topic_name(scratch, prefix, node)),
                                        message_pack(scratch, message)},
                   now);
}

static void report(struct member *member)
{
    AUTO(arena) scratch = arena_new();
    Pb__Inventory *inventory = sim_node_inventory(scratch, &member->sim);
    Pb__Load *load = sim_node_step(scratch, &member->sim, INTERVAL_MS);
    if (member->edit)
        member->edit(scratch, inventory, load);
    inventory->node = load->node = (char *)member->sim.name;
    PB_SET(inventory, interval_ms, INTERVAL_MS);
    PB_SET(inventory, incarnation, 1);
    PB_SET(inventory, generation, member->generation);
    PB_COPY(load, inventory, incarnation);
    PB_COPY(load, inventory, generation);
    PB_SET(load, sequence, ++member->sequence);
    if (member->sent_generation != member->generation)
        send_report(scratch, TOPIC_INVENTORY, load->node, &inventory->base);
    member->sent_generation = member->generation;
    send_report(scratch, TOPIC_LOAD, load->node, &load->base);
    pub_batch_free(core_take_batch(core));
}

/* The findings once every node has reported and a survey has ended, one on each line. */
static const char *problems(void)
{
    now += INTERVAL_MS * MILLISECOND;
    for (size_t i = 0; i < n_members; i++)
        if (!members[i].sim.silent)
            report(&members[i]);
    now += core->fleet.next_look_at > now ? core->fleet.next_look_at - now : TICK;
    do {
        core_tick(core, now);
        pub_batch_free(core_take_batch(core));
    } while (core->fleet.phase != FLEET_RESTING);

    const Pb__ProblemsReply *found =
        ask_core(arena, core, REQUEST(arena, PROBLEMS, problems), now)->problems;
    struct strings lines = {0};
    for (size_t i = 0; i < found->n_findings; i++) {
        assert_non_null(found->findings[i]->fix);
        strings_add(arena, &lines,
                    arena_printf(arena, "%s %s: %s", found->findings[i]->code,
                                 found->findings[i]->nodes, found->findings[i]->message));
    }
    return strings_join(arena, lines, "\n");
}

static void plant(size_t node, size_t gpu, enum sim_fault fault)
{
    members[node].sim.gpus[gpu].faults ^= 1U << fault;
    members[node].generation++;
}

static void plant_on_all(size_t node, enum sim_fault fault)
{
    for (size_t gpu = 0; gpu < members[node].sim.n_gpus; gpu++)
        plant(node, gpu, fault);
}

static void reshape(size_t node, void (*edit)(struct arena *, Pb__Inventory *, Pb__Load *))
{
    members[node].edit = edit;
    members[node].generation++;
}

static size_t count_events(const char *kind)
{
    const Pb__EventsReply *reply =
        ask_core(arena, core, REQUEST(arena, EVENTS, events), now)->events;
    assert_null(reply->next_page_token);
    size_t count = 0;
    for (size_t i = 0; i < reply->n_events; i++)
        count += text_equal(reply->events[i]->kind, kind);
    return count;
}

#define ODD_DRIVER "all GPUs: driver 570.86.15, where most of its kind have 580.65.06"

TEST(a_mixed_fleet_of_ten_thousand_has_only_the_findings_that_were_planted)
{
    make_fleet(10000, true);
    plant_on_all(9600, SIM_ODD_DRIVER);
    plant(2400, 1, SIM_LOW_POWER_LIMIT);
    assert_string_equal(
        problems(),
        "odd-one-out sim2401: GPU 0000:38:00.0: power limit 350 W, where most of its kind have 700 W\n"
        "odd-one-out sim9601: " ODD_DRIVER);
}

TEST(a_rolling_upgrade_is_one_finding_and_each_node_is_announced_once)
{
    make_fleet(20, false);
    for (size_t done = 1; done <= n_members; done++) {
        plant_on_all(done - 1, SIM_ODD_DRIVER);
        const char *found = problems();
        if (done == 5)
            assert_string_equal(found, "odd-one-out sim[0001-0005]: " ODD_DRIVER);
        if (done == 18)
            assert_contains(found, "sim[0019-0020]: all GPUs: driver 580.65.06, where most");
        assert_null(strchr(found, '\n'));
        assert_int_equal(*found != '\0', done <= 5 || (done >= 15 && done < 20));
    }
    assert_int_equal(count_events("finding"), 10);
}

TEST(a_small_or_evenly_split_fleet_has_no_majority)
{
    const size_t sizes[][2] = {{1, 1}, {2, 1}, {3, 1}, {4, 2}, {12, 6}, {12, 4}};
    for (size_t i = 0; i < ARRAY_LEN(sizes); i++) {
        make_fleet(sizes[i][0], false);
        for (size_t node = 0; node < sizes[i][1]; node++) {
            plant_on_all(node, SIM_ODD_DRIVER);
            plant_on_all(node, SIM_LOW_POWER_LIMIT);
            plant(node, 0, SIM_MISSING_ADAPTER);
        }
        assert_string_equal(problems(), "");
    }
    make_fleet(4, false);
    plant_on_all(0, SIM_ODD_DRIVER);
    assert_string_equal(problems(), "odd-one-out sim0001: " ODD_DRIVER);
}

TEST(a_card_is_held_to_its_own_node_unless_every_node_has_such_a_card)
{
    make_fleet(1, false);
    plant(0, 0, SIM_ECC_OFF);
    assert_string_equal(
        problems(),
        "odd-one-out sim0001: GPU 0000:18:00.0: ECC off, where most of its kind have on");
    make_fleet(12, false);
    for (size_t node = 0; node < n_members; node++)
        plant(node, 7, SIM_ODD_FIRMWARE);
    assert_string_equal(problems(), "");
}

static void other_cpus(struct arena *into, Pb__Inventory *inventory, Pb__Load *load)
{
    (void)into, (void)load;
    inventory->cpu->socket_cores[0] += 8;
    inventory->cpu->threads += 8;
}

static void virtual_machine(struct arena *into, Pb__Inventory *inventory, Pb__Load *load)
{
    (void)into;
    inventory->n_nics = load->n_nics = 0;
    for (size_t i = 0; i < inventory->n_devices; i++)
        inventory->devices[i]->card->pcie->has_slot_width = false;
}

static void nothing_known(struct arena *into, Pb__Inventory *inventory, Pb__Load *load)
{
    (void)into;
    for (size_t i = 0; i < inventory->n_devices; i++) {
        Pb__Device *device = inventory->devices[i];
        Pb__Card *card = device->card;
        device->firmware = device->driver_version = inventory->nics[i]->firmware = NULL;
        card->has_ecc = card->has_power_limit_watts = false;
        card->has_links_up = card->has_links_expected = false;
        load->nics[i]->ports[0]->state = NULL;
    }
}

/* Each card becomes two slices, and loses its links. */
static void divided(struct arena *into, Pb__Inventory *inventory, Pb__Load *load)
{
    Pb__Inventory slices = PB__INVENTORY__INIT;
    Pb__Load samples = PB__LOAD__INIT;
    for (size_t i = 0; i < 2 * inventory->n_devices; i++) {
        Pb__Device *slice = message_copy(into, &inventory->devices[i / 2]->base);
        slice->instance = i % 2 ? "gi2.ci0" : "gi1.ci0";
        slice->profile = "3g.40gb";
        slice->uuid = arena_printf(into, "MIG-%zu%s", i, slice->uuid);
        slice->memory_bytes /= 2;
        slice->card->has_links_up = slice->card->has_links_expected = false;
        PB_ADD(into, slice, files, arena_printf(into, "/dev/nvidia-caps/nvidia-cap%zu", i));
        PB_ADD(into, &slices, devices, slice);
        PB_ADD(into, &samples, gpus, load->gpus[i / 2]);
    }
    PB_BORROW(inventory, &slices, devices);
    PB_BORROW(load, &samples, gpus);
}

TEST(other_builds_virtual_machines_slices_and_unknown_values_are_not_odd)
{
    make_fleet(16, false);
    members[0].sim.n_gpus = 4;
    reshape(1, other_cpus);
    reshape(2, virtual_machine);
    for (size_t node = 0; node < 3; node++) {
        plant_on_all(node, SIM_ODD_FIRMWARE);
        plant_on_all(node, SIM_LOW_POWER_LIMIT);
    }
    reshape(3, nothing_known);
    reshape(4, divided);
    members[5].sim.n_gpus = members[6].sim.n_gpus = 6;
    assert_string_equal(problems(), "");

    plant(4, 1, SIM_LOW_POWER_LIMIT);
    plant(4, 1, SIM_NARROW_PCIE);
    assert_string_equal(
        problems(),
        "odd-one-out sim0005: GPU 0000:38:00.0: power limit 350 W, where most of its kind have 700 W\n"
        "pcie-degraded sim0005: GPU 0000:38:00.0: PCIe runs on 4 of 16 lanes");
}

TEST(a_stale_node_neither_votes_nor_is_judged)
{
    make_fleet(4, false);
    plant_on_all(0, SIM_ODD_DRIVER);
    plant(1, 0, SIM_PORT_DOWN);
    assert_contains(problems(), ODD_DRIVER);
    members[1].sim.silent = true;
    for (int i = 0; i < 5; i++)
        problems();
    assert_string_equal(problems(), "node-stale sim0002: stale: the agent has stopped reporting");
    members[1].sim.silent = false;
    assert_contains(problems(), ODD_DRIVER);
}

static void uncabled(struct arena *into, Pb__Inventory *inventory, Pb__Load *load)
{
    (void)into, (void)inventory;
    load->nics[2]->ports[0]->state = "down";
}

/* Its agent has never seen anything better. */
static void poor_from_the_start(struct arena *into, Pb__Inventory *inventory, Pb__Load *load)
{
    (void)into;
    load->nics[1]->ports[0]->rate_gbps = 200;
    inventory->nics[4]->firmware = "28.39.1002";
    for (size_t i = 0; i < inventory->n_devices; i++)
        inventory->devices[i]->card->links_up = inventory->devices[i]->card->links_expected = 13;
}

TEST(peers_show_what_a_node_has_lacked_from_the_start)
{
    make_fleet(12, false);
    reshape(0, uncabled);
    reshape(1, poor_from_the_start);
    members[2].sim.n_gpus = 7;
    assert_string_equal(
        problems(),
        "nic-slow sim0002: adapter mlx5_1: port 1 runs at 200 Gb/s, where most of its kind have 400 Gb/s\n"
        "odd-one-out sim0001: adapter mlx5_2: port 1 has no link, where most of its kind have a link\n"
        "odd-one-out sim0002: adapter mlx5_4: firmware 28.39.1002, where most of its kind have 28.41.1000\n"
        "odd-one-out sim0002: all GPUs: 13 links to other GPUs, where most of its kind have 18\n"
        "odd-one-out sim0003: the number of GPUs is 7, where most of its kind have 8; it has none at 0000:f8:00.0\n"
        "odd-one-out sim0003: the number of adapters is 7, where most of its kind have 8; it has none at 0000:f9:00.0");

    make_fleet(12, false);
    for (size_t node = 1; node < n_members; node++)
        reshape(node, uncabled);
    assert_string_equal(problems(), "");
}

TEST(one_fault_is_one_finding_and_one_event_for_as_long_as_it_lasts)
{
    make_fleet(12, false);
    assert_string_equal(problems(), "");
    const enum sim_fault faults[] = {SIM_LINKS_DOWN, SIM_PORT_DOWN, SIM_SLOW_PORT, SIM_HOT_GPU};
    for (size_t i = 0; i < ARRAY_LEN(faults); i++)
        plant(i, 0, faults[i]);
    members[4].sim.n_gpus = 7;
    members[4].sim.has_adapters = false;
    members[4].generation++;
    for (size_t i = 1; i <= 5; i++) {
        members[3].sim.gpus[0].faulty_ms = i * 299000;
        assert_int_equal(strstr(problems(), "gpu-hot") != NULL, i > 1);
    }
    assert_null(strstr(problems(), "number of GPUs")); /* It has gpu-missing. */
    assert_int_equal(count_events("finding"), 6);
    for (size_t i = 0; i < ARRAY_LEN(faults); i++)
        plant(i, 0, faults[i]);
    problems();
    assert_int_equal(count_events("cleared"), 4);
}

TEST(an_idle_gpu_lags_if_most_of_the_others_work)
{
    const struct runner idle = {.idle = true}, busy = {.clock_mhz = 1980};
    assert_int_equal(laggards_find(arena, (struct runner[]){idle, busy}, 2).count, 1);
    assert_int_equal(laggards_find(arena, (struct runner[]){idle, idle, busy, busy}, 4).count, 2);
    assert_int_equal(laggards_find(arena, (struct runner[]){idle, idle, busy}, 3).count, 0);
    assert_int_equal(laggards_find(arena, &idle, 1).count, 0);
}

TEST(a_silence_reaches_every_node_and_ends_on_time)
{
    make_fleet(150, false);
    for (size_t node = 0; node < n_members; node++)
        plant(node, 0, SIM_PORT_DOWN);
    assert_contains(problems(), "nic-down sim[0001-0150]:");
    Pb__Request *request = REQUEST(arena, SILENCE, silence);
    request->silence->code = "nic-down";
    request->silence->nodes = "sim[0002-0150]";
    request->silence->reason = "a switch is replaced";
    PB_SET(request->silence, for_ms, 2500);
    assert_int_equal(ask_core(arena, core, request, now)->answer_case, PB__REPLY__ANSWER_SILENCE);
    assert_string_equal(problems(), "nic-down sim0001: adapter mlx5_0: port 1 is down");
    problems();
    problems();
    assert_contains(problems(), "nic-down sim[0001-0150]:");
}

#define FLEET_CASE(name) cmocka_unit_test_setup_teardown(name, open_arena, end_fleet)

int main(void)
{
    const struct CMUnitTest tests[] = {
        FLEET_CASE(a_mixed_fleet_of_ten_thousand_has_only_the_findings_that_were_planted),
        FLEET_CASE(a_rolling_upgrade_is_one_finding_and_each_node_is_announced_once),
        FLEET_CASE(a_small_or_evenly_split_fleet_has_no_majority),
        FLEET_CASE(a_card_is_held_to_its_own_node_unless_every_node_has_such_a_card),
        FLEET_CASE(other_builds_virtual_machines_slices_and_unknown_values_are_not_odd),
        FLEET_CASE(a_stale_node_neither_votes_nor_is_judged),
        FLEET_CASE(peers_show_what_a_node_has_lacked_from_the_start),
        FLEET_CASE(one_fault_is_one_finding_and_one_event_for_as_long_as_it_lasts),
        FLEET_CASE(an_idle_gpu_lags_if_most_of_the_others_work),
        FLEET_CASE(a_silence_reaches_every_node_and_ends_on_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
