#include "http/metrics.h"

#include "base/text.h"
#include "http/metrics_dcgm.h"
#include "wire/card.h"
#include "wire/degraded.h"
#include "wire/device.h"

#include <string.h>

#define MS 0.001
#define MHZ 1e6
#define MAX_SERIES 32 /* Of one metric of one device, so that no report makes a scrape slow. */

/* A series that comes twice can fail a whole scrape, so the later sample is dropped. */
static void add_once(struct arena *arena, struct metrics_series *series, const void *message,
                     const char *labels)
{
    for (size_t i = 0; i < series->count; i++)
        if (text_equal(series->items[i].labels, labels))
            return;
    series_add(arena, series, message, labels);
}

static struct metrics_series plain(struct arena *arena, const void *source)
{
    return series_of_one(arena, source, "");
}

static struct metrics_series build(struct arena *arena, const void *source)
{
    const Pb__Reply *reply = source;
    return series_of_one(arena, reply, LABELS(arena, "version", reply->status->version));
}

static struct metrics_series problems(struct arena *arena, const void *source)
{
    const Pb__ProblemsReply *reply = ((const Pb__Reply *)source)->problems;
    struct metrics_series series = {0};
    struct strings seen = {0};
    for (size_t i = 0; i < reply->n_findings; i++) {
        const Pb__Finding *finding = reply->findings[i];
        const char *labels = LABELS(arena, "code", finding->code, "severity",
                                    PB_WORD(arena, severity, finding->severity), "simulated",
                                    finding->simulated ? "true" : NULL);
        if (strings_contain(seen, labels))
            continue;
        strings_add(arena, &seen, labels);
        series_add(arena, &series, finding, labels);
    }
    return series;
}

/* A label's name goes in a value, because Prometheus allows fewer names than gpuroll does. */
static struct metrics_series node_labels(struct arena *arena, const void *source)
{
    const Pb__LabelsReply *reply = ((const Pb__Reply *)source)->labels;
    struct metrics_series series = {0};
    for (size_t n = 0; n < reply->n_nodes; n++) {
        const Pb__NodeLabels *node = reply->nodes[n];
        for (size_t i = 0; i < node->n_labels; i++)
            series_add(arena, &series, node,
                       LABELS(arena, "node", node->node, "name", node->labels[i]->name, "value",
                              node->labels[i]->value, "simulated",
                              node->simulated ? "true" : NULL));
    }
    return series;
}

static const char *identify(struct arena *arena, const Pb__Gpu *gpu)
{
    return LABELS(arena, "node", gpu->node, "device", device_name(arena, gpu->device), "simulated",
                  gpu->simulated ? "true" : NULL);
}

static struct metrics_series unless_stale(struct arena *arena, const void *source)
{
    return metrics_is_stale(source) ? (struct metrics_series){0} : plain(arena, source);
}

static struct metrics_series facts(struct arena *arena, const void *source)
{
    const Pb__Gpu *gpu = source;
    if (metrics_is_stale(gpu))
        return (struct metrics_series){0};
    const Pb__Device *device = gpu->device;
    const char *index = gpu->has_index ? arena_printf(arena, "%u", gpu->index) : NULL;
    const char *clique = device->card && device->card->has_fabric_clique
                             ? arena_printf(arena, "%u", device->card->fabric_clique)
                             : NULL;
    return series_of_one(
        arena, gpu,
        LABELS(arena, "index", index, "vendor", PB_WORD(arena, vendor, device->vendor), "model",
               device->model, "profile", device->profile, "uuid", device->uuid, "driver_version",
               device->driver_version, "firmware", device->firmware, "fabric_cluster",
               device->card ? device->card->fabric_cluster : NULL, "fabric_clique", clique));
}

static struct metrics_series state(struct arena *arena, const void *source)
{
    const Pb__Gpu *gpu = source;
    return series_of_one(arena, gpu,
                         LABELS(arena, "type", gpu->type, "state",
                                PB_WORD(arena, state, gpu->state), "reason",
                                PB_WORD(arena, reason, gpu->reason)));
}

static struct metrics_series shares(struct arena *arena, const void *source)
{
    const Pb__Shares *record = ((const Pb__Gpu *)source)->shares;
    if (!record || metrics_is_stale(source))
        return (struct metrics_series){0};
    return series_of_one(arena, record,
                         LABELS(arena, "kind", PB_WORD(arena, share_kind, record->kind)));
}

static struct metrics_series throttles(struct arena *arena, const void *source)
{
    const Pb__Health *health = ((const Pb__Gpu *)source)->load->health;
    struct metrics_series series = {0};
    uint64_t seen = 0; /* A series that comes twice can fail a whole scrape. */
    for (size_t i = 0; health && i < health->n_throttles; i++) {
        const char *cause = PB_WORD(arena, throttle, health->throttles[i]);
        uint64_t bit = cause ? UINT64_C(1) << health->throttles[i] : 0;
        if (bit & ~seen)
            series_add(arena, &series, health, LABELS(arena, "cause", cause));
        seen |= bit;
    }
    return series;
}

static struct metrics_series card(struct arena *arena, const void *source)
{
    const Pb__Card *found = ((const Pb__Gpu *)source)->device->card;
    return found && !metrics_is_stale(source) ? plain(arena, found) : (struct metrics_series){0};
}

static struct metrics_series firmwares(struct arena *arena, const void *source)
{
    const Pb__Card *found =
        metrics_is_stale(source) ? NULL : ((const Pb__Gpu *)source)->device->card;
    struct metrics_series series = {0};
    for (size_t i = 0; found && i < found->n_firmwares && i < MAX_SERIES; i++)
        add_once(arena, &series, found,
                 LABELS(arena, "name", found->firmwares[i]->name, "version",
                        found->firmwares[i]->version));
    return series;
}

static struct metrics_series xids(struct arena *arena, const void *source)
{
    const Pb__GpuLoad *load = ((const Pb__Gpu *)source)->load;
    struct metrics_series series = {0};
    for (size_t i = load->n_faults; i-- && series.count < MAX_SERIES;)
        add_once(arena, &series, load->faults[i],
                 LABELS(arena, "xid", arena_printf(arena, "%u", load->faults[i]->xid), "kind",
                        PB_WORD(arena, fault_kind, load->faults[i]->kind)));
    return series;
}

static struct metrics_series by_code(struct arena *arena, const void *source,
                                     struct degradations list)
{
    struct metrics_series series = {0};
    for (size_t i = 0; i < list.count; i++)
        add_once(arena, &series, source, LABELS(arena, "code", list.items[i].code));
    return series;
}

static struct metrics_series gpu_degradations(struct arena *arena, const void *source)
{
    const Pb__Gpu *gpu = source;
    return metrics_is_stale(gpu) ? (struct metrics_series){0}
                                 : by_code(arena, gpu, degraded_gpu(arena, gpu->device, gpu->load));
}

static struct metrics_series adapter_degradations(struct arena *arena, const void *source)
{
    return by_code(arena, source, degraded_nic(arena, source));
}

const char *metrics_identify_adapter(struct arena *arena, const Pb__NodeAdapters *node,
                                     const Pb__Nic *nic)
{
    return LABELS(arena, "node", node->node, "adapter", nic->name, "simulated",
                  node->simulated ? "true" : NULL);
}

static struct metrics_series adapter_facts(struct arena *arena, const void *source)
{
    const Pb__Nic *nic = source;
    return series_of_one(arena, nic,
                         LABELS(arena, "pci", nic->pci, "model", nic->model, "board", nic->board,
                                "firmware", nic->firmware));
}

static struct metrics_series ports(struct arena *arena, const void *source)
{
    const Pb__Nic *nic = source;
    struct metrics_series series = {0};
    for (size_t i = 0; i < nic->n_ports && i < MAX_SERIES; i++)
        add_once(arena, &series, nic->ports[i],
                 LABELS(arena, "port", arena_printf(arena, "%u", nic->ports[i]->number)));
    return series;
}

static struct metrics_series port_states(struct arena *arena, const void *source)
{
    struct metrics_series series = ports(arena, source);
    for (struct metrics_sample *item = series.items; item < series.items + series.count; item++) {
        const Pb__Port *port = (const Pb__Port *)item->message;
        item->labels = arena_concat(arena, item->labels, "",
                                    LABELS(arena, "state", port->state, "physical_state",
                                           port->physical_state, "link_layer", port->link_layer));
    }
    return series;
}

/* Prometheus keeps the label `job` for itself. Where a job's id is hidden, the scrape has put an
 * alias in `array_task`. */
static struct metrics_series holders(struct arena *arena, const void *source)
{
    const Pb__Gpu *gpu = source;
    struct metrics_series series = {0};
    for (size_t i = 0; i < gpu->n_holders; i++) {
        const Pb__Holder *holder = gpu->holders[i];
        series_add(arena, &series, holder,
                   LABELS(arena, "hpc_job", holder->job, "claim", holder->claim, "user",
                          holder->user, "holder", holder->job ? NULL : holder->array_task,
                          "namespace", holder->pod ? holder->user : NULL, "pod", holder->pod,
                          "container", holder->container));
    }
    return series;
}

/* Where users are hidden, the scrape has put a number in `array_task`, to keep the series apart. */
static struct metrics_series unclaimed(struct arena *arena, const void *source)
{
    const Pb__Gpu *gpu = source;
    struct metrics_series series = {0};
    for (size_t i = 0; i < gpu->n_unclaimed; i++)
        series_add(
            arena, &series, gpu->unclaimed[i],
            LABELS(arena, "user", gpu->unclaimed[i]->user, "use", gpu->unclaimed[i]->array_task));
    return series;
}

/* clang-format off */
static const struct metric of_status[] = {
    {"gpuroll_build_info", build, NULL, 1, "The aggregator's version."},
    {"gpuroll_uptime_seconds", plain, "status.uptime_ms", MS, "Time since the aggregator started."},
    {"gpuroll_nodes", plain, "status.nodes", 1, "Nodes known, stale ones included."},
    {"gpuroll_nodes_fresh", plain, "status.nodes_fresh", 1, "Nodes that are reporting."},
    {"gpuroll_nodes_simulated", plain, "status.nodes_simulated", 1, "Nodes that are simulated."},
    {"gpuroll_nodes_without_authority", plain, "status.nodes_without_authority", 1,
     "Nodes on which this aggregator may not grant claims."},
    {"gpuroll_gpus", plain, "status.gpus", 1, "GPUs, slices and partitions known."},
    {"gpuroll_shards", plain, "status.shard", 1, "Shards configured."},
    {"gpuroll_mps_shares", plain, "status.mps", 1, "MPS shares configured."},
    {"gpuroll_claims", plain, "status.claims", 1, "Live claims."},
    {"gpuroll_oldest_report_age_seconds", plain, "status.age_ms", MS,
     "The age of the oldest report among the nodes that are not stale."},
    {"gpuroll_reports_received_total", plain, "status.reports_received", 1,
     "Reports received, rejected ones included."},
    {"gpuroll_reports_rejected_total", plain, "status.reports_rejected", 1,
     "Reports that were malformed or past a limit."},
    {"gpuroll_reports_dropped_total", plain, "status.reports_dropped", 1,
     "Loads that were passed over while the aggregator was behind."},
    {"gpuroll_replies_dropped_total", plain, "status.replies_dropped", 1,
     "Replies that were dropped because their clients had too many unread."},
    {"gpuroll_requests_received_total", plain, "status.requests_received", 1,
     "Requests received, those made for HTTP and rejected ones included."},
    {"gpuroll_requests_rejected_total", plain, "status.requests_rejected", 1,
     "Requests that were malformed, past a limit, or beyond the caller's role."},
    {"gpuroll_keys_refused_total", plain, "status.keys_refused", 1,
     "Handshakes with a key that is not allowed."},
    {"gpuroll_connections_cut_total", plain, "status.connections_cut", 1,
     "Connections cut for flooding, or for a revoked key."},
    {"gpuroll_store_failing", plain, "status.store_failure", 1,
     "1 if the last write to disk failed."},
};

static const struct metric of_problems[] = {
    {"gpuroll_problem", problems, NULL, 1, "1 for each sort of finding that there is now."},
};

static const struct metric of_labels[] = {
    {"gpuroll_node_label", node_labels, NULL, 1, "1 for each label of a node."},
};

static const struct metric of_gpu[] = {
    {"gpuroll_gpu_info", facts, NULL, 1, "1, with labels that identify the GPU."},
    {"gpuroll_gpu_state", state, NULL, 1, "1 for the state that the GPU is in."},
    {"gpuroll_gpu_report_age_seconds", plain, "age_ms", MS, "The age of the GPU's last report."},
    {"gpuroll_gpu_busy_ratio", plain, "load.busy_percent", PERCENT,
     "The driver's load figure, or else that of the busiest engine."},
    {"gpuroll_gpu_sm_active_ratio", plain, "load.sm_active_percent", PERCENT,
     "Share of the time that multiprocessors had work."},
    {"gpuroll_gpu_tensor_active_ratio", plain, "load.tensor_active_percent", PERCENT,
     "Share of the time that tensor cores worked."},
    {"gpuroll_gpu_memory_bytes", unless_stale, "device.memory_bytes", 1, "Memory, used or not."},
    {"gpuroll_gpu_memory_used_bytes", plain, "load.memory_used_bytes", 1, "Memory in use."},
    {"gpuroll_gpu_memory_booked_bytes", plain, "booked_bytes", 1, "Memory that claims have booked."},
    {"gpuroll_gpu_temperature_celsius", plain, "load.temperature_celsius", 1,
     "The temperature of the chip."},
    {"gpuroll_gpu_memory_temperature_celsius", plain, "load.memory_temperature_celsius", 1,
     "The temperature of the memory."},
    {"gpuroll_gpu_power_watts", plain, "load.power_watts", 1, "Power drawn."},
    {"gpuroll_gpu_power_limit_watts", plain, "load.power_limit_watts", 1, "The cap on power."},
    {"gpuroll_gpu_card_temperature_celsius", plain, "load.card_temperature_celsius", 1,
     "The temperature of the whole card that a slice is on."},
    {"gpuroll_gpu_card_power_watts", plain, "load.card_power_watts", 1,
     "Power drawn by the whole card that a slice is on. Each of its slices repeats it."},
    {"gpuroll_gpu_energy_joules_total", plain, "load.energy_joules", 1,
     "Energy used since the driver was loaded."},
    {"gpuroll_gpu_graphics_clock_hertz", plain, "load.graphics_clock_mhz", MHZ,
     "The graphics clock now."},
    {"gpuroll_gpu_memory_clock_hertz", plain, "load.memory_clock_mhz", MHZ,
     "The memory clock now."},
    {"gpuroll_gpu_faults_total", plain, "load.faults_total", 1,
     "Errors that the driver raised since the agent started."},
    {"gpuroll_gpu_corrected_errors_total", plain, "load.health.corrected_errors", 1,
     "Corrected ECC or RAS errors since the driver was loaded."},
    {"gpuroll_gpu_uncorrected_errors_total", plain, "load.health.uncorrected_errors", 1,
     "Uncorrected ECC or RAS errors since the driver was loaded."},
    {"gpuroll_gpu_repair_pending", plain, "load.health.repair_pending", 1,
     "1 if bad memory will be replaced at the next reset."},
    {"gpuroll_gpu_reset_required", plain, "load.health.reset_required", 1,
     "1 if the driver asks for a reset."},
    {"gpuroll_gpu_throttled", throttles, NULL, 1, "1 for each cause of lowered clocks."},
    {"gpuroll_gpu_degraded", gpu_degradations, NULL, 1,
     "1 for each way in which the card is degraded."},
    {"gpuroll_gpu_xid_age_seconds", xids, "age_ms", MS,
     "The time since each Xid of the past hour was last raised."},
    {"gpuroll_gpu_firmware_info", firmwares, NULL, 1,
     "1 for each firmware other than the video BIOS."},
    {"gpuroll_gpu_pcie_lanes", plain, "load.readings.pcie_width", 1,
     "The width of the PCIe link now."},
    {"gpuroll_gpu_pcie_generation", plain, "load.readings.pcie_generation", 1,
     "The generation of the PCIe link now. An idle GPU may lower it."},
    {"gpuroll_gpu_pcie_max_lanes", plain, "best_pcie_width", 1,
     "The widest that both the card and its slot can be."},
    {"gpuroll_gpu_pcie_max_generation", plain, "best_pcie_generation", 1,
     "The highest generation that both the card and its slot can do."},
    {"gpuroll_gpu_pcie_replays_total", plain, "load.readings.pcie_replays", 1,
     "PCIe packets sent again since the driver was loaded."},
    {"gpuroll_gpu_link_errors_total", plain, "load.readings.link_errors", 1,
     "Errors on NVLink or XGMI since the driver was loaded."},
    {"gpuroll_gpu_link_sent_bytes_per_second", plain, "load.link_sent_bytes_per_second", 1,
     "What the whole card sends on NVLink or XGMI."},
    {"gpuroll_gpu_link_received_bytes_per_second", plain, "load.link_received_bytes_per_second", 1,
     "What the whole card receives on NVLink or XGMI."},
    {"gpuroll_gpu_hot_seconds", plain, "load.symptoms.hot_ms", MS,
     "For how long it has been at or near a temperature limit."},
    {"gpuroll_gpu_slowed_seconds", plain, "load.symptoms.throttled_ms", MS,
     "For how long heat or its power supply has cut its clocks."},
    {"gpuroll_gpu_lifetime_corrected_errors_total", plain, "load.readings.lifetime_corrected_errors", 1,
     "Corrected ECC errors since the card was made."},
    {"gpuroll_gpu_lifetime_uncorrected_errors_total", plain, "load.readings.lifetime_uncorrected_errors", 1,
     "Uncorrected ECC errors since the card was made."},
    {"gpuroll_gpu_sram_uncorrected_errors_total", plain, "load.readings.sram_uncorrected_errors", 1,
     "Uncorrected SRAM errors since the card was made."},
    {"gpuroll_gpu_retired_pages", plain, "load.readings.retired_pages", 1,
     "Bad pages of memory that are no longer used."},
    {"gpuroll_gpu_banks_without_spare_rows", plain, "load.readings.banks_without_spare_rows", 1,
     "Banks of memory in which no more rows can be remapped."},
    {"gpuroll_gpu_rows_remapped_corrected_total", plain, "load.health.rows_remapped_corrected", 1,
     "Rows of memory replaced after corrected errors."},
    {"gpuroll_gpu_rows_remapped_uncorrected_total", plain, "load.health.rows_remapped_uncorrected", 1,
     "Rows of memory replaced after uncorrected errors."},
    {"gpuroll_gpu_repair_failed", plain, "load.health.repair_failed", 1,
     "1 if bad memory could not be replaced."},
    {"gpuroll_gpu_links_up", card, "links_up", 1,
     "NVLinks or XGMI links that are up."},
    {"gpuroll_gpu_links_expected", card, "links_expected", 1,
     "NVLinks or XGMI links that should be up."},
    {"gpuroll_gpu_ecc_enabled", card, "ecc", 1,
     "1 if ECC is on."},
    {"gpuroll_gpu_default_power_limit_watts", card, "default_power_limit_watts", 1,
     "The cap on power that the card comes with."},
    {"gpuroll_gpu_max_operating_temperature_celsius", card, "max_operating_celsius", 1,
     "The highest temperature that the chip is rated for."},
    {"gpuroll_gpu_slowdown_temperature_celsius", card, "slowdown_celsius", 1,
     "The temperature at which the chip slows down."},
    {"gpuroll_gpu_shutdown_temperature_celsius", card, "shutdown_celsius", 1,
     "The temperature at which the chip shuts down."},
    {"gpuroll_gpu_memory_slowdown_temperature_celsius", card, "memory_slowdown_celsius", 1,
     "The memory's temperature at which the card slows down."},
    {"gpuroll_gpu_shares", shares, "total", 1, "Shards or MPS shares, held or not."},
    {"gpuroll_gpu_shares_used", shares, "used", 1, "Shards or MPS shares held."},
    {"gpuroll_holder_info", holders, NULL, 1, "1 for each job or claim on the GPU."},
    {"gpuroll_holder_shares", holders, "shares", 1,
     "Shares that the holder has. Absent if it has the whole GPU."},
    {"gpuroll_holder_busy_ratio", holders, "busy_percent", PERCENT, "The holder's own load on the GPU."},
    {"gpuroll_holder_idle_seconds", holders, "idle_ms", MS,
     "How long the GPU has been idle while this holder has had it."},
    {"gpuroll_unclaimed_info", unclaimed, NULL, 1,
     "1 for each user who uses the GPU with no job or claim."},
    {"gpuroll_unclaimed_busy_ratio", unclaimed, "busy_percent", PERCENT, "The load of that use."},
    {"gpuroll_unclaimed_memory_bytes", unclaimed, "memory_bytes", 1, "The memory of that use."},
    {"gpuroll_unclaimed_idle_seconds", unclaimed, "idle_ms", MS, "How long that use has been idle."},
};

static const struct metric of_adapter[] = {
    {"gpuroll_rdma_info", adapter_facts, NULL, 1,
     "1, with labels that identify the adapter."},
    {"gpuroll_rdma_degraded", adapter_degradations, NULL, 1,
     "1 for each way in which the adapter is degraded."},
    {"gpuroll_rdma_port_state", port_states, NULL, 1,
     "1 for the state that the port is in."},
    {"gpuroll_rdma_port_down_seconds", ports, "down_ms", MS,
     "For how long a cabled port has not been active."},
    {"gpuroll_rdma_port_rate_bytes_per_second", ports, "rate_gbps", 1e9 / 8,
     "The link's rate. A port that is down has one too."},
    {"gpuroll_rdma_port_received_bytes_total", ports, "received_bytes", 1,
     "Data received."},
    {"gpuroll_rdma_port_sent_bytes_total", ports, "sent_bytes", 1,
     "Data sent."},
    {"gpuroll_rdma_port_symbol_errors_total", ports, "symbol_errors", 1,
     "Errors on the physical lanes."},
    {"gpuroll_rdma_port_receive_errors_total", ports, "receive_errors", 1,
     "Packets received with an error."},
    {"gpuroll_rdma_port_link_downs_total", ports, "link_downs", 1,
     "How often the link has been lost."},
    {"gpuroll_rdma_port_link_recoveries_total", ports, "link_recoveries", 1,
     "How often the link has recovered from errors."},
};
/* clang-format on */

/* The metrics that describe the whole cluster, with the query that each comes from. */
static const struct metrics_summary summaries[] = {
    {"status", TABLE(of_status)},
    {"problems", TABLE(of_problems)},
    {"labels", TABLE(of_labels)},
};

static const struct metrics_format own_format = {"gpuroll", TABLE(summaries), TABLE(of_gpu),
                                                 identify, TABLE(of_adapter)};

const struct metrics_format *metrics_find_format(const char *name, struct error *err)
{
    static const struct metrics_format *const formats[] = {&own_format, &metrics_dcgm_format};
    for (size_t i = 0; i < ARRAY_LEN(formats); i++)
        if (text_equal(formats[i]->name, name))
            return formats[i];
    error_set(err, ERR_INVALID, "unknown format '%.100s'; expected gpuroll or dcgm", name);
    return NULL;
}

bool metrics_is_counter(const struct metric *metric)
{
    static const char *endings[] = {"_total", "_CONSUMPTION", "_COUNTER", "_ROWS"};
    return strings_contain((struct strings){endings, ARRAY_LEN(endings)},
                           strrchr(metric->name, '_'));
}
