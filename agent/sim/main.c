/* gpuroll-sim: a fleet of invented nodes, by default each on its own socket, through the agent's
 * publisher. */
#include "base/daemon.h"
#include "base/log.h"
#include "publisher.h"
#include "sim/scenario.h"
#include "wire/report.h"
#include "wire/socket.h"
#include "wire/targets.h"

#include <assert.h>
#include <poll.h>

static const char usage[] = "Usage: gpuroll-sim [OPTION]...\n"
                            "Reports a fleet of invented GPU nodes, marked as simulated.\n";

static const char examples[] = "  gpuroll-sim --nodes 100\n"
                               "  gpuroll-sim --nodes 5000 --first 5001 --gpus 4\n"
                               "  gpuroll-sim --scenario conf/scenario.conf\n";

static const struct flag sim_flags[] = {
    FLAG_AGGREGATOR,
    {"nodes", 0, "N", "how many nodes, by default 16"},
    {"first", 0, "N", "number of the first node, by default 1 (sim0001)"},
    {"gpus", 0, "N", "GPUs on each node, by default 8"},
    {"adapters", 0, NULL, "give each GPU an InfiniBand adapter"},
    {"seed", 0, "N", "seed for the hardware and load, by default 1"},
    {"busy", 0, "PERCENT", "percentage of the GPUs that are busy, by default 60"},
    {"connections", 0, "N", "share this many connections among the nodes"},
    {"interval", 0, "TIME", "time between a node's reports, by default 1s"},
    {"scenario", 0, "FILE", "inject the faults that this file lists"},
    FLAG_KEYS,
    FLAG_IDENTITY,
    FLAG_INSECURE,
    FLAG_HELP,
    FLAG_VERSION,
    {0},
};

struct simulation {
    uint64_t n_nodes, first, n_gpus, seed, busy, n_connections;
    bool adapters;
    mono_ns interval;
    struct destination to;
    struct scenario scenario;
    struct sim_node *nodes;
    struct publisher **publishers;
};

static bool read_flags(const struct flags *flags, struct simulation *sim, struct error *err)
{
    *sim = (struct simulation){.n_nodes = 16,
                               .first = 1,
                               .n_gpus = 8,
                               .seed = 1,
                               .busy = 60,
                               .n_connections = UINT64_MAX,
                               .adapters = flags_has(flags, "adapters"),
                               .interval = SECOND};
    struct targets targets = targets_read(flags->arena, flags, NULL, false);
    return flags_check_words(flags, 0, err) &&
           flags_count(flags, "nodes", 1, 1000000, &sim->n_nodes, err) &&
           flags_count(flags, "busy", 0, 100, &sim->busy, err) &&
           flags_count(flags, "connections", 1, 60000, &sim->n_connections, err) &&
           flags_count(flags, "first", 0, 99999999, &sim->first, err) &&
           flags_count(flags, "gpus", 0, SIM_MAX_GPUS, &sim->n_gpus, err) &&
           flags_count(flags, "seed", 0, UINT64_MAX, &sim->seed, err) &&
           flags_duration(flags, "interval", MIN_INTERVAL, MAX_INTERVAL, &sim->interval, err) &&
           targets_endpoints(flags->arena, &targets, SERVICE_REPORTS, &sim->to.endpoints, err) &&
           credentials_load(flags->arena, targets.keys, targets.identity, "sim",
                            &sim->to.credentials, err) &&
           scenario_load(flags->arena, flags_value(flags, "scenario"), sim->n_gpus, &sim->scenario,
                         err);
}

static bool start_fleet(struct arena *arena, struct simulation *sim, struct error *err)
{
    /* A socket takes one descriptor for itself and one for each aggregator. */
    sim->n_connections = sim->n_connections < sim->n_nodes ? sim->n_connections : sim->n_nodes;
    uint64_t needed = sim->n_connections * (1 + sim->to.endpoints.count) + 32;
    uint64_t limit = daemon_raise_descriptor_limit();
    if (needed > limit)
        return FAIL(err, ERR_INVALID,
                    "%" PRIu64 " nodes need %" PRIu64 " descriptors and the limit is %" PRIu64
                    "; raise it, pass --connections, or run several simulators with --first",
                    sim->n_nodes, needed, limit);
    publishers_init(sim->n_connections + 8, &sim->to);
    sim->to.nodes_per_socket = (sim->n_nodes + sim->n_connections - 1) / sim->n_connections;

    AUTO(arena) scratch = arena_new();
    sim->nodes = arena_alloc(arena, sim->n_nodes * sizeof(*sim->nodes));
    sim->publishers = arena_alloc(arena, sim->n_nodes * sizeof(*sim->publishers));
    for (size_t i = 0; i < sim->n_nodes; i++) {
        sim->nodes[i] =
            sim_node_make(arena, sim->seed, sim->first + i, sim->n_gpus, (uint32_t)sim->busy);
        sim->nodes[i].has_adapters = sim->adapters || sim->scenario.needs_adapters;
        sim->publishers[i] =
            i < sim->n_connections
                ? publisher_open(sim->nodes[i].name, &sim->to, i == 0, clock_now(), err)
                : publisher_open_on_socket_of(sim->nodes[i].name,
                                              sim->publishers[i % sim->n_connections], clock_now());
        if (!sim->publishers[i])
            return false;
        arena_reset(scratch);
        publisher_set_inventory(sim->publishers[i], sim_node_inventory(scratch, &sim->nodes[i]),
                                sim->interval);
    }
    scenario_warn_unused(&sim->scenario, sim->nodes, sim->n_nodes);
    log_info("simulating %s to %s, reporting to %s", sim->nodes[0].name,
             sim->nodes[sim->n_nodes - 1].name, strings_join(scratch, sim->to.endpoints, ", "));
    return true;
}

/* Returns false if a signal asks the program to stop. */
static bool wait_until(int signals, mono_ns deadline)
{
    struct pollfd item = {.fd = signals, .events = POLLIN};
    do {
        if (poll(&item, 1, clock_timeout_ms(clock_now(), deadline)) > 0 &&
            daemon_read_signal(signals) == DAEMON_STOP)
            return false;
    } while (clock_now() < deadline);
    return true;
}

/* Nodes take turns, spread evenly over the interval. */
static void run_fleet(struct simulation *sim, int signals)
{
    assert(sim->n_nodes > 0);
    AUTO(arena) scratch = arena_new();
    const mono_ns started_at = clock_now(), turn = sim->interval / (mono_ns)sim->n_nodes;
    for (mono_ns round_at = started_at;; round_at += sim->interval) {
        if (round_at < clock_now() - sim->interval)
            round_at = clock_now(); /* After a stall, do not catch up in a burst. */
        /* All nodes use one key, so only the first watches for a refusal. */
        bool refused = publisher_retry(sim->publishers[0], clock_now());
        for (size_t i = 1; refused && i < sim->n_connections; i++)
            publisher_reconnect(sim->publishers[i], NULL);
        for (size_t i = 0; i < sim->n_nodes; i++) {
            mono_ns due_at = round_at + (mono_ns)i * turn;
            if ((clock_now() < due_at || i % 256 == 0) && !wait_until(signals, due_at))
                return;
            mono_ns now = clock_now();
            arena_reset(scratch);
            if (scenario_apply(&sim->scenario, now - started_at, &sim->nodes[i]))
                publisher_set_inventory(sim->publishers[i],
                                        sim_node_inventory(scratch, &sim->nodes[i]), sim->interval);
            const Pb__Load *load =
                sim_node_step(scratch, &sim->nodes[i], (uint64_t)(sim->interval / MILLISECOND));
            publisher_serve(sim->publishers[i]);
            if (!sim->nodes[i].silent)
                publisher_send(sim->publishers[i], load, now, now);
        }
    }
}

static bool run(const struct flags *flags, struct error *err)
{
    struct simulation sim;
    if (!read_flags(flags, &sim, err))
        return false;
    int signals = daemon_open_signals(err);
    bool started = signals >= 0 && start_fleet(flags->arena, &sim, err);
    if (started)
        run_fleet(&sim, signals);
    for (size_t i = 0; sim.publishers && i < sim.n_nodes; i++)
        publisher_free(sim.publishers[i]);
    return started;
}

int main(int argc, char **argv)
{
    return flags_main(argc, argv, &(struct program){sim_flags, usage, examples, run});
}
