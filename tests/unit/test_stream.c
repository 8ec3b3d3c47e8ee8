/* The core and the library's subscriber, joined by a simulated network that drops, repeats and
 * delays messages, while agents and the aggregator restart. */
#include "world.h"

#include "base/text.h"
#include "lib/stream_sync.h"
#include "wire/stream.h"

#include <stdio.h>

#define STEP (50 * MILLISECOND)
#define SEEDS 40
#define AGENTS 8 /* The last is a second machine under the first one's name. */
#define MAX_IN_FLIGHT 4096
#define MAX_REVISIONS 4096

struct wire {
    struct {
        struct publication message;
        uint64_t serial;
        mono_ns due;
    } items[MAX_IN_FLIGHT];
    size_t count;
};

struct subscriber {
    struct stream_sync stream_sync;
    bool lossless;
    struct wire published, replies;
    unsigned snapshots;
};

struct world {
    uint64_t seed, number;
    mono_ns now;
    bool calm, slurm;
    struct sharing_rule rule;
    struct policy policy;
    struct core *core;
    unsigned starts;
    struct fake_agent agents[AGENTS];
    struct wire reports;
    struct subscriber subscribers[6];
    struct bytes
        truth[MAX_REVISIONS]; /* Each change's node, as the first subscriber then had it. */
};

static bool chance(struct world *world, uint32_t percent)
{
    return random_below(&world->seed, 100) < percent;
}

static void post(struct world *world, struct wire *wire, struct publication message,
                 uint64_t serial, bool lossless)
{
    bool rough = !world->calm && !lossless;
    for (int copies = rough && chance(world, 5)   ? 0
                      : rough && chance(world, 5) ? 2
                                                  : 1;
         copies; copies--) {
        assert_true(wire->count < MAX_IN_FLIGHT);
        wire->items[wire->count].message = message;
        wire->items[wire->count].serial = serial;
        wire->items[wire->count++].due =
            world->now + (rough && chance(world, 5) ? random_below(&world->seed, 12) * STEP : 0);
    }
}

static bool collect(const struct world *world, struct wire *wire, struct publication *message,
                    uint64_t *serial)
{
    for (size_t i = 0; i < wire->count; i++) {
        if (wire->items[i].due > world->now)
            continue;
        *message = wire->items[i].message;
        *serial = wire->items[i].serial;
        memmove(&wire->items[i], &wire->items[i + 1], (--wire->count - i) * sizeof(*wire->items));
        return true;
    }
    return false;
}

static void poll_slurm(struct world *world)
{
    struct slurm_snapshot *poll = slurm_snapshot_new(world->now);
    poll->failure = chance(world, 15) ? "made-up failure" : NULL;
    for (size_t i = 0; i + 1 < AGENTS && !poll->failure; i++) {
        struct slurm_node node = {
            .name = world->agents[i].name,
            .gres = arena_printf(poll->arena, "gpu:%zu,shard:%zu", world->agents[i].n_gpus,
                                 world->agents[i].n_gpus * (size_t)world->rule.count),
            .gres_used = chance(world, 50) ? "gpu:0(IDX:N/A)" : "gpu:1(IDX:0)",
            .unschedulable_reason = chance(world, 20) ? "drained" : NULL};
        struct labels *labels = &node.features.labels;
        if (chance(world, 30))
            ARENA_APPEND(poll->arena, labels->items, labels->count,
                         label_new(poll->arena, "rack", "one"));
        ARENA_APPEND(poll->arena, poll->nodes, poll->n_nodes, node);
    }
    slurm_snapshot_sort(poll);
    slurm_snapshot_list_machines(poll);
    deliver_poll(world->core, poll, world->now);
}

static void restart_aggregator(struct world *world)
{
    core_free(world->core);
    memset(world->truth, 0, sizeof(world->truth));
    world->core = core_new(&world->policy, ++world->starts, world->now);
    if (world->slurm)
        poll_slurm(world);
}

static void disturb_agent(struct world *world, struct fake_agent *agent)
{
    static const char *const words[] = {NULL, "one", "two"};
    struct fake_gpu *gpu = &agent->gpus[random_below(&world->seed, WORLD_GPUS)];
    switch (random_below(&world->seed, 10)) {
    case 0:
        agent->incarnation += AGENTS;
        __attribute__((fallthrough));
    case 1:
        agent->generation++;
        agent->n_gpus = random_below(&world->seed, WORLD_GPUS + 1);
        agent->model = words[random_below(&world->seed, 3)];
        break;
    case 2:
        agent->silent = chance(world, 40);
        break;
    case 3:
        agent->complaint = words[random_below(&world->seed, 3)];
        break;
    case 4:
        gpu->condition =
            chance(world, 30) ? PB__REASON__REASON_LOST : PB__REASON__REASON_UNSPECIFIED;
        break;
    case 5:
        gpu->faults++;
        break;
    case 6:
        gpu->job = random_below(&world->seed, 3);
        break;
    case 7:
        agent->generation++;
        agent->rack = words[random_below(&world->seed, 3)];
        break;
    default:
        gpu->pid = random_below(&world->seed, 3);
    }
}

static void disturb(struct world *world)
{
    struct fake_agent *agent = &world->agents[random_below(&world->seed, AGENTS)];
    disturb_agent(world, agent);
    if (chance(world, 3)) {
        Pb__Request *request = REQUEST(arena, FORGET, forget);
        request->forget->nodes = agent->name;
        ask_core(arena, world->core, request, world->now);
    }
    if (chance(world, 2)) {
        world->rule.count = 1 + random_below(&world->seed, 4);
        core_set_policy(world->core, &world->policy, world->now);
    }
    if (world->slurm && chance(world, 8))
        poll_slurm(world);
    if (random_below(&world->seed, 150) == 0)
        restart_aggregator(world);
}

static bool subscribes_to(const struct subscriber *subscriber, struct bytes topic)
{
    if (!subscriber->stream_sync.wanted || bytes_equal(topic, bytes_of(TOPIC_HEARTBEAT)))
        return true;
    struct strings names = hostlist_expand(arena, subscriber->stream_sync.wanted);
    for (size_t i = 0; i < names.count; i++)
        if (topic_is(topic, TOPIC_CHANGE, names.items[i]))
            return true;
    return false;
}

static void publish(struct world *world)
{
    AUTO(pub_batch) batch = core_take_batch(world->core);
    for (size_t i = 0; batch && i < batch->count; i++) {
        struct publication copy = batch->items[i];
        copy.topic.data = arena_copy(arena, copy.topic.data, copy.topic.size);
        copy.body.data = arena_copy(arena, copy.body.data, copy.body.size);
        for (size_t s = 0; s < ARRAY_LEN(world->subscribers); s++) {
            struct subscriber *subscriber = &world->subscribers[s];
            if (subscribes_to(subscriber, copy.topic))
                post(world, &subscriber->published, copy, 0, subscriber->lossless);
        }
    }
}

/* A mirror may be behind, but at no time wrong about a node whose change it has applied. */
static void check_update(struct world *world, struct subscriber *subscriber,
                         const Pb__Update *update)
{
    subscriber->snapshots += update && update->kind == PB__UPDATE_KIND__UPDATE_KIND_SNAPSHOT;
    if (!update || update->kind != PB__UPDATE_KIND__UPDATE_KIND_CHANGE ||
        update->epoch != world->starts)
        return;
    const Pb__NodeState *node = mirror_find(subscriber->stream_sync.shown, update->node);
    if (!node && subscriber->stream_sync.selector)
        return;
    struct bytes state = node ? ageless(arena, &node->base) : bytes_of("forgotten");
    assert_true(update->revision < MAX_REVISIONS);
    struct bytes *truth = &world->truth[update->revision];
    if (subscriber == world->subscribers)
        *truth = state;
    else if (truth->size && !bytes_equal(*truth, state))
        fail_msg("seed %lu: a gap before revision %lu went unseen", world->number,
                 update->revision);
}

/* One page a step, so that the view changes between pages. */
static void run_subscriber(struct world *world, struct subscriber *subscriber)
{
    struct stream_sync *stream_sync = &subscriber->stream_sync;
    struct publication message;
    uint64_t serial;
    while (stream_sync->stage != STREAM_SYNC_FETCHING &&
           collect(world, &subscriber->published, &message, &serial))
        check_update(world, subscriber,
                     stream_sync_take_published(stream_sync, arena, message.topic, message.body));
    if (stream_sync->stage != STREAM_SYNC_FETCHING)
        return;

    Pb__Request *request =
        message_reopen(arena, &pb__request__descriptor, stream_sync_request(stream_sync, arena));
    PB_SET(request->snapshot, page_size, 3);
    while (!stream_sync->page_token && collect(world, &subscriber->published, &message, &serial))
        continue; /* As the watch does: all this is older than the snapshot. */
    message.body = message_pack(arena, &ask_core(arena, world->core, request, world->now)->base);
    post(world, &subscriber->replies, message, stream_sync->requests, subscriber->lossless);
    while (collect(world, &subscriber->replies, &message, &serial)) {
        const Pb__Reply *reply = message_reopen(arena, &pb__reply__descriptor, message.body);
        if (stream_sync->stage == STREAM_SYNC_FETCHING && serial == stream_sync->requests)
            check_update(world, subscriber,
                         stream_sync_take_page(stream_sync, arena, reply->snapshot));
    }
}

static void step(struct world *world)
{
    world->now += STEP;
    if (!world->calm)
        disturb(world);
    for (size_t i = 0; i < AGENTS; i++) {
        struct fake_agent *agent = &world->agents[i];
        if (agent->silent || (size_t)(world->now / STEP) % 2 != i % 2)
            continue;
        post(world, &world->reports, fake_inventory(arena, agent), 0, false);
        post(world, &world->reports, fake_load(arena, agent), 0, false);
    }
    struct publication report;
    for (uint64_t serial; collect(world, &world->reports, &report, &serial);)
        deliver_report(world->core, report, world->now);
    core_tick(world->core, world->now);
    publish(world);
    for (size_t i = 0; i < ARRAY_LEN(world->subscribers); i++)
        run_subscriber(world, &world->subscribers[i]);
}

/* Against the `node` query, which has nothing to do with the stream. */
static void assert_mirrors_cluster(const struct world *world, const struct subscriber *subscriber)
{
    const struct stream_sync *stream_sync = &subscriber->stream_sync;
    if (!stream_sync->live)
        fail_msg("seed %lu: a subscriber has not recovered", world->number);
    size_t expected = 0;
    struct node_list nodes = cluster_nodes(world->core->cluster);
    for (size_t n = 0; n < nodes.count; n++) {
        Pb__Request *request = REQUEST(arena, NODE, node);
        request->node->name = nodes.items[n]->name;
        if (stream_sync->wanted && !hostlist_contains(stream_sync->wanted, request->node->name))
            continue;
        const Pb__NodeReply *node = ask_core(arena, world->core, request, world->now)->node;
        if (stream_sync->selector &&
            !text_equal(labels_find(PB_LABELS(node, labels), "rack"), "one"))
            continue;
        Pb__NodeState *truth = PB_NEW(arena, node_state);
        PB_BORROW(truth, node, labels);
        truth->node = node->node;
        PB_COPY(truth, node, stale);
        PB_BORROW(truth, node, gpus);
        PB_BORROW(truth, node, findings);
        const Pb__NodeState *mirrored = mirror_find(stream_sync->shown, node->node);
        if (!mirrored ||
            !bytes_equal(ageless(arena, &mirrored->base), ageless(arena, &truth->base)))
            fail_msg("seed %lu: the mirror of %s is wrong", world->number, node->node);
        expected++;
    }
    assert_int_equal(mirror_count(stream_sync->shown), expected);
}

static struct world *world_new(uint64_t number)
{
    struct world *world = ARENA_NEW(arena, struct world);
    world->seed = world->number = number;
    world->slurm = number % 2;
    world->rule = (struct sharing_rule){.kind = GRES_SHARD, .count = 4};
    world->policy = (struct policy){.stale_intervals = 5, .gres.rules = {&world->rule, 1}};
    for (size_t i = 0; i < AGENTS; i++) {
        static const int numbers[AGENTS] = {1, 2, 3, 4, 10, 11, 12, 1};
        world->agents[i] =
            (struct fake_agent){.incarnation = i, .n_gpus = 2, .simulated = i % 3 == 2};
        snprintf(world->agents[i].name, sizeof(world->agents[i].name), "g%d", numbers[i]);
    }
    world->agents[AGENTS - 1].silent = true;

    struct error err;
    for (size_t i = 0; i < ARRAY_LEN(world->subscribers); i++) {
        struct stream_sync *stream_sync = &world->subscribers[i].stream_sync;
        world->subscribers[i].lossless = i < 2;
        stream_sync->nodes = i % 2 ? "g[1,3-4],absent" : NULL;
        stream_sync->wanted = i % 2 ? hostlist_parse(arena, stream_sync->nodes, &err) : NULL;
        stream_sync->labels = i >= 4 ? "rack=one" : NULL;
        stream_sync->selector =
            i >= 4 ? label_selector_parse(arena, stream_sync->labels, &err) : NULL;
    }
    restart_aggregator(world);
    return world;
}

TEST(a_mirror_always_ends_equal_to_the_cluster)
{
    unsigned recoveries = 0;
    for (uint64_t number = 0; number < SEEDS; number++) {
        arena_reset(arena);
        struct world *world = world_new(number);
        for (int round = 0; round < 6; round++) {
            world->calm = false;
            for (uint32_t left = random_below(&world->seed, 80); left; left--)
                step(world);
            world->calm = true;
            for (int left = 70; left; left--)
                step(world);
            for (size_t i = 0; i < ARRAY_LEN(world->subscribers); i++)
                assert_mirrors_cluster(world, &world->subscribers[i]);
        }

        /* Whoever loses nothing needs no snapshot but after a restart. */
        for (size_t i = 0; i < ARRAY_LEN(world->subscribers); i++) {
            struct subscriber *subscriber = &world->subscribers[i];
            if (subscriber->lossless)
                assert_in_range(subscriber->snapshots, 1, 2 * world->starts - 1);
            else if (subscriber->snapshots > world->starts)
                recoveries++;
            stream_sync_clear(&subscriber->stream_sync);
        }
        core_free(world->core);
    }
    assert_true(recoveries > SEEDS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {CASE(a_mirror_always_ends_equal_to_the_cluster)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
