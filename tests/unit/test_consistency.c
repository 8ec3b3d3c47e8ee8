/* Answers that come from node classes, versions and what was last published must equal those worked
 * out afresh, node by node. The made-up nodes differ seldom and in one fact at a time, so that two
 * would share a class if that fact were not hashed. */
#include "world.h"

#include "base/text.h"
#include "wire/device.h"
#include "wire/load.h"
#include "wire/stream.h"

#define SEEDS 60
#define STEPS 60
#define NODES 6
#define GPUS 2
#define MAX_ANSWERS 32

/* A node as Slurm's controller has it. */
struct scheduled_node {
    bool unlisted, drained, cpu_full, in_other_partition, has_job;
    bool in_both_partitions, few_cpus, owned, completing, powered_down, reserved, reserved_soon;
};

struct world {
    uint64_t seed, number;
    mono_ns now;
    bool slurm, controller_down, other_partition_down, other_partition_closed, whole_nodes;
    struct sharing_rule rules[2];
    struct policy policy;
    struct core *core;
    struct fake_agent agents[NODES];
    struct scheduled_node scheduled[NODES];
    Pb__NodeState *mirror[NODES]; /* Built from the stream alone. */
    const char *last_claim;
    uint64_t idle;    /* How many idle GPUs and shares have been compared. */
    unsigned grouped; /* How many nodes have been found in the class of another. */
};

static uint32_t draw(struct world *world, uint32_t bound)
{
    return random_below(&world->seed, bound);
}

static void poll_slurm(struct world *world)
{
    if (!world->slurm)
        return;
    struct slurm_snapshot *poll = slurm_snapshot_new(world->now);
    struct arena *into = poll->arena;
    poll->failure = world->controller_down ? "made-up failure" : NULL;
    ARENA_APPEND(into, poll->partitions, poll->n_partitions,
                 (struct slurm_partition){.name = "p", .up = true});
    ARENA_APPEND(into, poll->partitions, poll->n_partitions,
                 (struct slurm_partition){.name = "q",
                                          .up = !world->other_partition_down,
                                          .root_only = world->other_partition_closed,
                                          .whole_nodes = world->whole_nodes});
    for (size_t i = 0; i < NODES && !poll->failure; i++) {
        const struct scheduled_node *given = &world->scheduled[i];
        struct slurm_node node = {
            .name = world->agents[i].name,
            .partitions = strings_split(into,
                                        given->in_both_partitions   ? "p,q"
                                        : given->in_other_partition ? "q"
                                                                    : "p",
                                        ","),
            .gres = arena_printf(into, "gpu:%d,shard:%d", GPUS, GPUS * (int)world->rules[1].count),
            .gres_used = given->has_job ? "gpu:1(IDX:0)" : "gpu:0(IDX:N/A)",
            .unschedulable_reason = given->drained ? "drained" : NULL,
            .owner = given->owned ? "user1" : NULL,
            .completing = given->completing,
            .powered_down = given->powered_down,
            .has_cpus = true,
            .cpus = 8,
            .free_cpus = given->cpu_full   ? 0
                         : given->few_cpus ? 2
                                           : 8};
        struct slurm_reservation *reservation = ARENA_NEW(into, struct slurm_reservation);
        reservation->starts_at = world->now + (given->reserved_soon ? MINUTE : 2 * HOUR);
        reservation->ends_at = world->now + DAY;
        if (given->reserved || given->reserved_soon)
            ARENA_APPEND(into, node.reserved, node.n_reserved,
                         (struct slurm_reserved){.reservation = reservation});
        if (!given->unlisted)
            ARENA_APPEND(into, poll->nodes, poll->n_nodes, node);
    }
    slurm_snapshot_sort(poll);
    slurm_snapshot_list_machines(poll);
    deliver_poll(world->core, poll, world->now);
}

static void change_agent(struct world *world, struct fake_agent *agent)
{
    struct fake_gpu *gpu = &agent->gpus[draw(world, GPUS)];
    bool *flags[] = {&agent->silent, &gpu->has_load, &gpu->busy, &gpu->exclusive,
                     &gpu->processes_hidden};
    uint32_t choice = draw(world, 16);
    if (choice < ARRAY_LEN(flags))
        *flags[choice] = !*flags[choice];
    else if (choice == 5)
        gpu->condition = draw(world, 2) ? PB__REASON__REASON_LOST : PB__REASON__REASON_HUNG;
    else if (choice == 6)
        gpu->user = (const char *[]){NULL, "user1", "user2", NULL}[gpu->pid = 1 + draw(world, 3)];
    else if (choice == 7)
        gpu->job++;
    else if (choice == 8)
        gpu->age_ms = 300;
    else if (choice == 9)
        gpu->faults++;
    else if (choice == 10)
        gpu->detail = agent->complaint = draw(world, 2) ? "one" : "two";
    else if (choice == 11)
        agent->model = draw(world, 2) ? "t4" : "l4";
    else if (choice == 12)
        agent->memory_gib = 16;
    else if (choice == 13)
        agent->aggregators = 2;
    else
        agent->simulated = !agent->simulated;
    agent->generation += choice >= 11;
}

static void reset_node(struct world *world, size_t n)
{
    struct fake_agent *agent = &world->agents[n];
    *agent = (struct fake_agent){.name = {'n', (char)('0' + n)},
                                 .sequence = agent->sequence,
                                 .generation = agent->generation + 1,
                                 .n_gpus = GPUS,
                                 .model = "a100",
                                 .memory_gib = 40};
    agent->simulated = n < 2;
    agent->gpus[0].job = agent->simulated;
    world->scheduled[n] = (struct scheduled_node){.unlisted = n >= NODES - 2,
                                                  .in_both_partitions = world->number % 4 == 1};
    Pb__Request *request = REQUEST(arena, ENABLE, enable);
    request->enable->target = agent->name;
    ask_core(arena, world->core, request, world->now);
    poll_slurm(world);
}

static void change_scheduler(struct world *world, struct scheduled_node *node)
{
    bool *flags[] = {&node->unlisted,
                     &node->drained,
                     &node->cpu_full,
                     &node->in_other_partition,
                     &node->has_job,
                     &node->few_cpus,
                     &node->in_both_partitions,
                     &node->owned,
                     &node->completing,
                     &node->powered_down,
                     &node->reserved,
                     &node->reserved_soon,
                     &world->other_partition_down,
                     &world->other_partition_closed,
                     &world->whole_nodes};
    bool *flag = flags[draw(world, ARRAY_LEN(flags))];
    *flag = !*flag;
    world->controller_down = draw(world, 8) == 0;
    poll_slurm(world);
}

static void change_policy(struct world *world)
{
    struct error err;
    world->rules[1].count = 2 + draw(world, 2);
    world->policy.authority = draw(world, 2);
    world->policy.use.allow_unknown = draw(world, 2);
    world->policy.claim_nodes = hostlist_parse(arena, draw(world, 3) ? "n[3-5]" : "n5", &err);
    core_set_policy(world->core, &world->policy, world->now);
    poll_slurm(world);
}

static void send_write(struct world *world, char *node)
{
    static char *const wanted[] = {"gpu", "shard", "shard:2", "mps:50"};
    uint32_t choice = draw(world, 10);
    Pb__Request *request;
    if (choice < 6) {
        request = REQUEST(arena, CLAIM, claim);
        PB_SET(request->claim, ttl_ms, 200 + draw(world, 1000));
        request->claim->fit = PB_NEW(arena, fit_request);
        request->claim->fit->gres = wanted[draw(world, ARRAY_LEN(wanted))];
        request->claim->fit->filter = PB_NEW(arena, filter);
        request->claim->fit->filter->nodes = draw(world, 2) ? node : NULL;
    } else if (choice == 6) {
        request = REQUEST(arena, RELEASE, release);
        request->release->id = (char *)world->last_claim;
    } else if (choice == 7) {
        request = REQUEST(arena, FORGET, forget);
        request->forget->nodes = node;
    } else {
        request = REQUEST(arena, DISABLE, disable);
        request->disable->target = arena_printf(arena, "%s:%u", node, draw(world, GPUS));
        request->disable->reason = draw(world, 2) ? "one" : "two";
    }
    const Pb__Reply *reply = ask_core(arena, world->core, request, world->now);
    if (reply->answer_case == PB__REPLY__ANSWER_CLAIM && reply->claim->claim)
        world->last_claim = reply->claim->claim->id;
    if (core_start_writes(world->core))
        core_finish_writes(world->core, draw(world, 10) ? NULL : "made-up failure", world->now);
}

static void step(struct world *world)
{
    uint32_t n = draw(world, NODES), choice = draw(world, 20);
    if (choice < 8)
        change_agent(world, &world->agents[n]);
    else if (choice < 12)
        reset_node(world, n);
    else if (choice < 16)
        send_write(world, world->agents[n].name);
    else if (choice < 19)
        change_scheduler(world, &world->scheduled[n]);
    else
        change_policy(world);

    world->now += draw(world, 200) * MILLISECOND;
    for (size_t i = 0; i < NODES; i++) {
        if (world->agents[i].silent)
            continue;
        deliver_report(world->core, fake_inventory(arena, &world->agents[i]), world->now);
        deliver_report(world->core, fake_load(arena, &world->agents[i]), world->now);
    }
    if (draw(world, 2))
        core_tick(world->core, world->now);
}

struct answers {
    struct bytes packed[MAX_ANSWERS];
    size_t count;
};

static void ask(struct world *world, struct arena *into, const Pb__Request *request,
                struct answers *out)
{
    Pb__Reply *reply = ask_core(into, world->core, request, world->now);
    if (reply->answer_case == PB__REPLY__ANSWER_STATUS)
        reply->status->has_requests_received = false;
    assert_true(out->count < MAX_ANSWERS);
    out->packed[out->count++] = message_pack(into, &reply->base);
}

static struct answers ask_everything(struct world *world, struct arena *into)
{
    static char *const wanted[] = {"gpu", "gpu:a100:2", "shard:2", "mps:60"};
    static char *by[] = {"model", "type", "memory", "node"};
    struct answers out = {0};
    ask(world, into, REQUEST(into, STATUS, status), &out);
    ask(world, into, REQUEST(into, PROBLEMS, problems), &out);
    for (size_t f = 0; f < 2; f++) {
        Pb__Filter *filter = PB_NEW(into, filter);
        filter->partitions = f ? "q" : NULL;
        Pb__Request *request = REQUEST(into, FREE, free);
        request->free->filter = filter;
        ask(world, into, request, &out);
        request->free->user = "user1";
        ask(world, into, request, &out);

        request = REQUEST(into, INVENTORY, inventory);
        request->inventory->filter = filter;
        request->inventory->by = by;
        request->inventory->n_by = ARRAY_LEN(by) - 1;
        ask(world, into, request, &out);
        request->inventory->n_by = ARRAY_LEN(by);
        ask(world, into, request, &out);

        for (size_t i = 0; i < ARRAY_LEN(wanted); i++) {
            request = REQUEST(into, FIT, fit);
            request->fit->gres = wanted[i];
            request->fit->filter = filter;
            request->fit->user = i % 2 ? "user1" : NULL;
            PB_SET(request->fit, cpus, 1 + (uint32_t)i);
            PB_SET(request->fit, time_ms, 60000 * (uint64_t)i);
            PB_SET(request->fit, limit, NODES);
            PB_SET(request->fit, near, world->number / 4 % 2);
            PB_SET(request->fit, least_loaded, world->number / 2 % 2);
            ask(world, into, request, &out);
        }
    }
    return out;
}

static void follow_stream(struct world *world)
{
    AUTO(pub_batch) batch = core_take_batch(world->core);
    for (size_t i = 0; batch && i < batch->count; i++) {
        if (!bytes_take_prefix(&batch->items[i].topic, TOPIC_CHANGE))
            continue;
        const Pb__Change *change =
            message_reopen(arena, &pb__change__descriptor, batch->items[i].body);
        Pb__NodeState **state = &world->mirror[change->node[1] - '0'];
        if (change->forgotten) {
            *state = NULL;
            continue;
        }
        if (!*state) {
            *state = PB_NEW(arena, node_state);
            PB_BORROW(*state, change, gpus);
        }
        for (size_t g = 0; g < change->n_gpus; g++)
            for (size_t old = 0; old < (*state)->n_gpus; old++)
                if (text_equal((*state)->gpus[old]->id, change->gpus[g]->id))
                    (*state)->gpus[old] = change->gpus[g];
        PB_COPY(*state, change, stale);
        PB_BORROW(*state, change, findings);
    }
}

/* What the GPUs show of the job, or if that is NULL of the user. */
static Pb__Usage sum_holders(struct arena *into, const Pb__GpusReply *all, const char *job,
                             const char *user, bool only_idle)
{
    Pb__Usage sum = PB__USAGE__INIT;
    struct strings nodes = {0}, jobs = {0};
    double busy = 0, recent = 0, n_busy = 0, n_recent = 0;
    for (size_t g = 0; g < all->n_gpus; g++) {
        bool idle = false;
        for (size_t h = 0; h < gpu_count_users(all->gpus[g]); h++) {
            const Pb__Holder *holder = gpu_user(all->gpus[g], h);
            bool holds = h < all->gpus[g]->n_holders;
            if (!(job ? text_equal(holder_id(holder), job) : text_equal(holder->user, user)) ||
                (only_idle && !holder->idle_ms))
                continue;
            if (!strings_contain(nodes, all->gpus[g]->node))
                strings_add(into, &nodes, all->gpus[g]->node);
            if (holds && !strings_contain(jobs, holder_id(holder)))
                strings_add(into, &jobs, holder_id(holder));
            sum.gpus += holds && !holder->shares;
            sum.gpus_unclaimed += !holds;
            sum.shares += holder->shares;
            busy += holder->busy_percent;
            n_busy += holder->has_busy_percent;
            recent += holder->recent_busy_percent;
            n_recent += holder->has_recent_busy_percent;
            idle = idle || holder->idle_ms;
        }
        sum.gpus_idle += idle;
    }
    sum.jobs = (uint32_t)jobs.count;
    sum.nodes = hostlist_fold_sorted(into, nodes);
    sum.busy_percent = n_busy ? load_round_percent(busy / n_busy) : -1;
    sum.recent_busy_percent = n_recent ? load_round_percent(recent / n_recent) : -1;
    return sum;
}

/* Returns how many GPUs and shares the entries have. */
static uint64_t check_entries(struct arena *into, const Pb__GpusReply *all, Pb__Usage **entries,
                              size_t count, bool only_idle)
{
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        const Pb__Usage *entry = entries[i];
        Pb__Usage sum = sum_holders(into, all, entry->job, entry->user, only_idle);
        assert_string_equal(entry->nodes, sum.nodes);
        assert_true(entry->jobs == sum.jobs && entry->gpus == sum.gpus &&
                    entry->shares == sum.shares && entry->gpus_idle == sum.gpus_idle &&
                    entry->gpus_unclaimed == sum.gpus_unclaimed);
        assert_true((entry->has_busy_percent ? entry->busy_percent : -1) == sum.busy_percent);
        assert_true((entry->has_recent_busy_percent ? entry->recent_busy_percent : -1) ==
                    sum.recent_busy_percent);
        total += entry->gpus + entry->shares;
    }
    return total;
}

/* The usage queries read the holders' summaries, and `all` was made from the holders. */
static void check_usage(struct world *world, struct arena *into, const Pb__GpusReply *all)
{
    uint64_t held = 0, idle = 0, unknown = 0, by_job = 0;
    for (size_t g = 0; g < all->n_gpus; g++) {
        unknown += all->gpus[g]->allocation_unknown;
        for (size_t h = 0; h < all->gpus[g]->n_holders; h++) {
            const Pb__Holder *holder = all->gpus[g]->holders[h];
            held += holder->shares + !holder->shares;
            idle += holder->idle_ms ? holder->shares + !holder->shares : 0;
        }
    }
    world->idle += idle;

    Pb__Request *request = REQUEST(into, JOBS, jobs);
    PB_SET(request->jobs, page_size, 1);
    do {
        const Pb__JobsOutput *page = ask_core(into, world->core, request, world->now)->jobs;
        by_job += check_entries(into, all, page->jobs, page->n_jobs, false);
        assert_int_equal(page->gpus_unknown, unknown);
        request->jobs->page_token = page->next_page_token;
    } while (request->jobs->page_token);
    assert_int_equal(by_job, held);

    const Pb__UsersOutput *users =
        ask_core(into, world->core, REQUEST(into, USERS, users), world->now)->users;
    assert_int_equal(check_entries(into, all, users->users, users->n_users, false), held);

    request = REQUEST(into, IDLE, idle);
    PB_SET(request->idle, for_ms, 0);
    PB_SET(request->idle, partly, true);
    const Pb__IdleOutput *wasted = ask_core(into, world->core, request, world->now)->idle;
    assert_int_equal(check_entries(into, all, wasted->jobs, wasted->n_jobs, true), idle);
}

/* The `node` query uses no cache, so the stream and the totals are checked against it. */
static void check_against_nodes(struct world *world, struct arena *into)
{
    /* The feed would come round to these within a fifth of a second. */
    struct node_list nodes = cluster_nodes(world->core->cluster);
    for (size_t n = 0; n < nodes.count; n++)
        if (node_summary_is_unpublished(&nodes.summaries[n], &world->policy, world->now))
            change_feed_review(world->core->feed, nodes.items[n], world->now);
    follow_stream(world);

    uint64_t whole = 0, held = 0, shards = 0;
    Pb__GpusReply *all = PB_NEW(into, gpus_reply);
    for (size_t n = 0; n < nodes.count; n++) {
        Pb__Request *request = REQUEST(into, NODE, node);
        request->node->name = nodes.items[n]->name;
        const Pb__NodeReply *node = ask_core(into, world->core, request, world->now)->node;
        Pb__NodeState *truth = PB_NEW(into, node_state),
                      *mirror = world->mirror[node->node[1] - '0'];
        PB_COPY(truth, node, stale);
        PB_BORROW(truth, node, gpus);
        PB_BORROW(truth, node, findings);
        if (!mirror || !bytes_equal(ageless(into, &mirror->base), ageless(into, &truth->base)))
            fail_msg("seed %lu: the stream is wrong about %s", world->number, node->node);
        for (size_t g = 0; g < node->n_gpus; g++) {
            const Pb__Gpu *gpu = node->gpus[g];
            PB_ADD(into, all, gpus, node->gpus[g]);
            whole += gpu->state == PB__STATE__STATE_FREE;
            held += gpu->held;
            if (gpu->shares && gpu->shares->kind == PB__SHARE_KIND__SHARE_KIND_SHARD)
                shards += gpu->grantable_shares;
        }
    }

    const Pb__FreeReply *available =
        ask_core(into, world->core, REQUEST(into, FREE, free), world->now)->free;
    assert_int_equal(available->whole, whole);
    assert_int_equal(available->shard, shards);
    const Pb__InventoryReply *inventory =
        ask_core(into, world->core, REQUEST(into, INVENTORY, inventory), world->now)->inventory;
    for (size_t i = 0; i < inventory->n_groups; i++) {
        whole -= inventory->groups[i]->free;
        held -= inventory->groups[i]->held;
    }
    assert_true(!whole && !held);
    check_usage(world, into, all);
}

static void check(struct world *world)
{
    AUTO(arena) into = arena_new();
    struct answers cached = ask_everything(world, into);
    check_against_nodes(world, into);

    /* Work every node out again, and give each a class of its own. */
    struct node_list nodes = cluster_nodes(world->core->cluster);
    for (size_t n = 0; n < nodes.count; n++) {
        world->grouped += n && nodes.items[n]->class_hash == nodes.items[n - 1]->class_hash;
        nodes.items[n]->merge_due = true;
        cluster_update_node(world->core->cluster, nodes.items[n]);
        nodes.summaries[n].class_hash = 2 * n;
    }
    struct answers fresh = ask_everything(world, into);
    for (size_t i = 0; i < cached.count; i++)
        if (!bytes_equal(cached.packed[i], fresh.packed[i]))
            fail_msg("seed %lu: answer %zu differs from the one worked out afresh", world->number,
                     i);

    /* The next step must start with nothing marked as changed, or it could hide a missed change. */
    for (size_t n = 0; n < nodes.count; n++) {
        nodes.summaries[n].class_hash = nodes.items[n]->class_hash;
        change_feed_review(world->core->feed, nodes.items[n], world->now);
    }
    assert_null(core_take_batch(world->core));
}

TEST(cached_and_grouped_answers_equal_those_worked_out_node_by_node)
{
    unsigned grouped = 0;
    uint64_t idle = 0;
    for (uint64_t number = 0; number < SEEDS; number++) {
        arena_reset(arena);
        struct world *world = ARENA_NEW(arena, struct world);
        *world = (struct world){
            .seed = number,
            .number = number,
            .now = HOUR,
            .slurm = number % 2,
            .rules = {{.model = "t4", .kind = GRES_MPS, .count = 100}, {.kind = GRES_SHARD}}};
        world->policy = (struct policy){.stale_intervals = 5, .gres.rules = {world->rules, 2}};
        AUTO(core) core = world->core = core_new(&world->policy, 1, world->now);
        change_policy(world);
        for (size_t n = 0; n < NODES; n++)
            reset_node(world, n);
        for (int i = 0; i < STEPS; i++) {
            step(world);
            check(world);
        }
        grouped += world->grouped;
        idle += world->idle;
    }
    assert_true(grouped > SEEDS * STEPS / 2 && idle > SEEDS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(cached_and_grouped_answers_equal_those_worked_out_node_by_node)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
