/* Times the aggregator's core on a simulated fleet, with no socket and so with no noise from other
 * processes. Each line of input is one step, and is answered with the longest time for which it
 * would have held the loop and with its total, both in milliseconds of CPU, and then any error. */
#include "core/core.h"

#include "base/flags.h"
#include "base/text.h"
#include "gres_pb/conf_files.h"
#include "sim/fleet.h"
#include "wire/decode.h"
#include "wire/fields.h"
#include "wire/report.h"

#include <inttypes.h>
#include <time.h>

#define GPUS 8
#define INTERVAL_MS 1000
#define TICK (20 * MILLISECOND)
#define CACHE_BYTES (64 * MIB) /* Reports leave nothing of the last query in the CPU's caches. */

static const char usage[] =
    "Usage: bench_core [OPTION]... <STEPS\n"
    "  QUERY [FIELD=VALUE]...  ask, and follow the pages: gpus filter.held=true\n"
    "  report                  have every node report, a second later\n"
    "  tick                    let two seconds pass with no report\n"
    "  silence                 let a minute pass with no report\n"
    "  poll, failed-poll       apply a poll of Slurm that lists the fleet's jobs, or none\n"
    "  cold                    empty the CPU's caches\n";

static const struct flag core_flags[] = {
    {"nodes", 0, "N", "how many nodes"},
    {"busy", 0, "PERCENT", "percentage of the GPUs that are busy"},
    {"shard", 0, "N", "shards of each GPU"},
    {"slurm", 0, NULL, "use a gres.conf, as polls need"},
    {"degraded", 0, NULL, "add adapters, a fault on one node in 20, and one job on all"},
    FLAG_HELP,
    {0},
};

struct bench {
    struct core *core;
    struct arena *scratch;
    struct sim_node *nodes;
    uint64_t n_nodes, shards, sequence;
    mono_ns now;
    double started_ms, longest_ms, total_ms;
};

static const struct peer admin = {.role = ROLE_ADMIN};

static double cpu_ms(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

static void end_turn(struct bench *bench)
{
    pub_batch_free(core_take_batch(bench->core));
    double took = cpu_ms() - bench->started_ms;
    bench->longest_ms = took > bench->longest_ms ? took : bench->longest_ms;
    bench->total_ms += took;
}

/* One turn of the aggregator's loop. */
#define TURN(bench, ...) ((bench)->started_ms = cpu_ms(), __VA_ARGS__, end_turn(bench))

static void commit(struct bench *bench)
{
    if (core_start_writes(bench->core))
        TURN(bench, core_finish_writes(bench->core, NULL, bench->now));
}

static bool deliver(struct bench *bench, const char *prefix, const char *node,
                    const ProtobufCMessage *message, struct error *err)
{
    struct bytes frames[] = {bytes_of(topic_name(bench->scratch, prefix, node)),
                             message_pack(bench->scratch, message)};
    struct incoming_report report = {frames, 2, &admin, .address = "192.0.2.1"};
    bool taken;
    TURN(bench, taken = core_ingest(bench->core, &report, bench->now, err));
    return taken;
}

static bool report(struct bench *bench, struct error *err)
{
    bench->now += INTERVAL_MS * MILLISECOND;
    bench->sequence++;
    for (struct sim_node *node = bench->nodes; node < bench->nodes + bench->n_nodes; node++) {
        arena_reset(bench->scratch);
        Pb__Inventory *inventory =
            bench->sequence == 1 ? sim_node_inventory(bench->scratch, node) : NULL;
        Pb__Load *load = sim_node_step(bench->scratch, node, INTERVAL_MS);
        load->node = (char *)node->name;
        PB_SET(load, sequence, bench->sequence);
        load->has_incarnation = load->has_generation = true;
        if (inventory) {
            inventory->node = load->node;
            inventory->has_incarnation = inventory->has_generation = true;
            PB_SET(inventory, interval_ms, INTERVAL_MS);
        }
        if ((inventory && !deliver(bench, TOPIC_INVENTORY, node->name, &inventory->base, err)) ||
            !deliver(bench, TOPIC_LOAD, node->name, &load->base, err))
            return false;
    }
    commit(bench);
    return true;
}

/* A job has a run of neighbouring GPUs. Returns the GPU after its last. */
static size_t add_job(struct slurm_snapshot *poll, const struct sim_node *node, size_t first,
                      struct slurm_node *slurm)
{
    struct arena *arena = poll->arena;
    const struct sim_gpu *gpu = &node->gpus[first];
    size_t end = first + 1;
    while (end < GPUS && node->gpus[end].job == gpu->job)
        end++;
    struct slurm_job *job = &poll->jobs[poll->n_jobs++];
    *job =
        (struct slurm_job){.id = poll->n_jobs,
                           .label = arena_printf(arena, "%zu", poll->n_jobs),
                           .user = arena_printf(arena, "user%zu", poll->n_jobs % 500),
                           .name = "train",
                           .account = "lab",
                           .partition = "p",
                           .run_time = (mono_ns)gpu->phase_ms * MILLISECOND,
                           .ends_by = poll->polled_at + HOUR + (mono_ns)(gpu->job % 999) * MINUTE,
                           .holds = true};
    struct slurm_holding holding = {.job = job};
    strings_add(arena, &holding.readings,
                arena_printf(arena, "gpu:%zu(IDX:%zu-%zu)", end - first, first, end - 1));
    ARENA_APPEND(arena, slurm->holdings, slurm->n_holdings, holding);
    return end;
}

static void add_node(struct slurm_snapshot *poll, const struct sim_node *node, uint64_t shards)
{
    struct arena *arena = poll->arena;
    struct slurm_node slurm = {
        .name = arena_strdup(arena, node->name),
        .state = strings_split(arena, "mixed", ","),
        .partitions = strings_split(arena, "p", ","),
        .gres = arena_printf(arena, "gpu:%d,shard:%" PRIu64, GPUS, GPUS * shards),
        .has_cpus = true,
        .cpus = 64,
    };
    struct strings held = {0};
    for (size_t i = 0; i < GPUS; i++)
        if (node->gpus[i].job)
            strings_add(arena, &held, arena_printf(arena, "%zu", i));
    for (size_t i = 0; i < GPUS;)
        i = node->gpus[i].job ? add_job(poll, node, i, &slurm) : i + 1;
    slurm.free_cpus = slurm.cpus - 4 * held.count;
    slurm.gres_used = arena_printf(arena, "gpu:%zu(IDX:%s)", held.count,
                                   held.count ? strings_join(arena, held, ",") : "N/A");
    ARENA_APPEND(arena, poll->nodes, poll->n_nodes, slurm);
}

static void poll_slurm(struct bench *bench, const char *failure)
{
    struct slurm_snapshot *poll = slurm_snapshot_new(bench->now);
    poll->failure = failure;
    poll->jobs = arena_alloc(poll->arena, bench->n_nodes * GPUS * sizeof(*poll->jobs));
    ARENA_APPEND(poll->arena, poll->partitions, poll->n_partitions,
                 (struct slurm_partition){.name = "p", .up = true, .is_default = true});
    for (size_t i = 0; i < bench->n_nodes && !failure; i++)
        add_node(poll, &bench->nodes[i], bench->shards);
    slurm_snapshot_sort(poll);
    slurm_snapshot_list_machines(poll);
    TURN(bench, core_update_allocation(bench->core, (struct alloc_update){.slurm = poll}));
    for (bool more = true; more;)
        TURN(bench, more = core_continue_update(bench->core, bench->now));
    commit(bench);
}

/* The member of a message, or NULL if it has none of that name. It must be a pointer. */
static void **member(const ProtobufCMessage *message, const char *name)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name);
    return field ? (void **)(void *)((char *)message + field->offset) : NULL;
}

static bool ask(struct bench *bench, struct strings words, struct error *err)
{
    AUTO(arena) arena = arena_new();
    Pb__Request *request = PB_NEW(arena, request);
    if (!message_set(arena, &request->base, words.items[0], NULL, err))
        return false;
    ProtobufCMessage *query = *member(&request->base, words.items[0]);
    for (size_t i = 1; i < words.count; i++) {
        size_t length = strcspn(words.items[i], "=");
        if (!message_set(arena, query, arena_strndup(arena, words.items[i], length),
                         text_after(words.items[i] + length, "="), err))
            return false;
    }
    for (;;) {
        struct bytes packed = message_pack(arena, &request->base);
        const Pb__Reply *reply;
        TURN(bench, arena_reset(bench->scratch),
             reply = core_answer(bench->core, bench->scratch, packed, &admin, bench->now).reply,
             message_pack(bench->scratch, &reply->base));
        if (reply->answer_case == PB__REPLY__ANSWER_ERROR)
            return FAIL(err, ERR_REFUSED, "%s", reply->error->message);
        void **token = member(*member(&reply->base, words.items[0]), "next_page_token");
        if (!token || !*token)
            break;
        *member(query, "page_token") = arena_strdup(arena, *token);
    }
    commit(bench);
    return true;
}

static void pass_time(struct bench *bench, mono_ns length, mono_ns tick)
{
    for (mono_ns end = bench->now + length; bench->now < end; bench->now += tick)
        TURN(bench, core_tick(bench->core, bench->now));
}

static void empty_caches(void)
{
    static volatile char filler[CACHE_BYTES];
    for (size_t i = 0; i < sizeof(filler); i += 64)
        filler[i]++;
}

static bool take_step(struct bench *bench, struct strings words, struct error *err)
{
    const char *what = words.items[0];
    if (text_equal(what, "report"))
        return report(bench, err);
    if (text_equal(what, "silence") && words.count == 1)
        pass_time(bench, MINUTE, TICK);
    else if (text_equal(what, "tick"))
        pass_time(bench, 2 * SECOND, MILLISECOND);
    else if (text_equal(what, "poll") || text_equal(what, "failed-poll"))
        poll_slurm(bench, text_equal(what, "poll") ? NULL : "the controller does not answer");
    else if (text_equal(what, "cold"))
        empty_caches();
    else
        return ask(bench, words, err);
    return true;
}

static const struct gres_conf *make_gres_conf(struct arena *arena)
{
    static char text[] = "AutoDetect=full\n";
    Pb__ConfFiles *files = PB_NEW(arena, conf_files);
    PB_ADD(arena, files, files, PB_NEW(arena, conf_file));
    files->files[0]->path = "/gres.conf";
    PB_SET(files->files[0], text, ((ProtobufCBinaryData){strlen(text), (uint8_t *)text}));
    return conf_files_gres(arena, files);
}

static bool run(const struct flags *flags, struct error *err)
{
    AUTO(arena) scratch = arena_new();
    struct bench bench = {.scratch = scratch, .n_nodes = 10000, .shards = 4, .now = HOUR};
    uint64_t busy = 60;
    if (!flags_count(flags, "nodes", 1, 100000, &bench.n_nodes, err) ||
        !flags_count(flags, "busy", 0, 100, &busy, err) ||
        !flags_count(flags, "shard", 1, 100000, &bench.shards, err))
        return false;
    struct sharing_rule rule = {.kind = GRES_SHARD, .count = bench.shards};
    struct policy policy = {.stale_intervals = 5, .gres.rules = {&rule, 1}};
    policy.gres.gres = flags_has(flags, "slurm") ? make_gres_conf(flags->arena) : NULL;
    AUTO(core) core = bench.core = core_new(&policy, 1, bench.now);
    core_publish_samples(core, false);
    bench.nodes = arena_alloc(flags->arena, bench.n_nodes * sizeof(*bench.nodes));
    for (size_t i = 0; i < bench.n_nodes; i++)
        bench.nodes[i] = sim_node_make(flags->arena, 1, i + 1, GPUS, (uint32_t)busy);
    /* So that there is a job 1 to ask about, as there is in a poll. */
    bench.nodes[0].gpus[0] = (struct sim_gpu){.steps_left = UINT32_MAX, .job = 1, .user = 1};
    for (size_t i = 0; flags_has(flags, "degraded") && i < bench.n_nodes; i++) {
        bench.nodes[i].has_adapters = true;
        bench.nodes[i].parallel_job = 1;
        if (i % 20 == 19)
            bench.nodes[i].gpus[i / 20 % GPUS].faults = 1U << i / 20 % SIM_LOST_GPU;
    }

    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        AUTO(arena) arena = arena_new();
        struct strings words = strings_split(arena, line, " \n");
        bench.longest_ms = bench.total_ms = 0;
        bool done = !words.count || take_step(&bench, words, err);
        printf("%.3f %.3f %s\n", bench.longest_ms, bench.total_ms, done ? "" : err->message);
        fflush(stdout);
    }
    free(line);
    return true;
}

int main(int argc, char **argv)
{
    return flags_main(argc, argv, &(struct program){core_flags, usage, "", run});
}
