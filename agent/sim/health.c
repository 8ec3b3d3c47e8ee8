#include "sim/health.h"

#include "base/pci.h"
#include "wire/card.h"

enum {
    LANES = 16,
    NARROW_LANES = 4,
    ADAPTER_GENERATION = 5,
    PORT_GBPS = 400,
    MANY_CORRECTED_ERRORS = 250000,
    ERRORS_PER_SECOND = 20,
    HOT_CELSIUS = 91,
    LINK_BYTES_PER_PERCENT =
        10000000, /* A second's traffic on each link, for each percent of load. */
    HOUR_S = 3600,
};

static double power_limit(const struct sim_model *model, const struct sim_gpu *gpu)
{
    return model->power_limit_watts / (sim_has(gpu, SIM_LOW_POWER_LIMIT) ? 2 : 1);
}

static uint32_t links_up(const struct sim_model *model, const struct sim_gpu *gpu)
{
    return model->links - (sim_has(gpu, SIM_LINKS_DOWN) ? model->links / 3 : 0);
}

static Pb__PcieLimits *invent_pcie(struct arena *arena, uint32_t generation)
{
    Pb__PcieLimits *limits = PB_NEW(arena, pcie_limits);
    PB_SET(limits, width, LANES);
    PB_SET(limits, generation, generation);
    PB_SET(limits, slot_width, LANES);
    PB_SET(limits, slot_generation, 5);
    return limits;
}

static Pb__Card *invent_card(struct arena *arena, const struct sim_model *model,
                             const struct sim_gpu *gpu)
{
    Pb__Card *card = PB_NEW(arena, card);
    card->pcie = invent_pcie(arena, model->pcie_generation);
    PB_SET(card, power_limit_watts, power_limit(model, gpu));
    PB_SET(card, default_power_limit_watts, model->power_limit_watts);
    PB_SET(card, slowdown_celsius, model->slowdown_celsius);
    PB_SET(card, shutdown_celsius, model->slowdown_celsius + 6);
    PB_SET(card, memory_slowdown_celsius, 95);
    PB_SET(card, ecc, !sim_has(gpu, SIM_ECC_OFF));

    Pb__Readings offered = PB__READINGS__INIT;
    offered.has_pcie_width = offered.has_pcie_generation = offered.has_pcie_replays = true;
    offered.has_link_errors = model->links > 0;
    card->normal = card_find_normal(arena, card, &offered);
    if (model->links) {
        PB_SET(card, links_up, links_up(model, gpu));
        PB_SET(card, links_expected, model->links);
    }
    return card;
}

static Pb__Nic *new_adapter(struct arena *arena, size_t index)
{
    Pb__Nic *nic = PB_NEW(arena, nic);
    nic->name = arena_printf(arena, "mlx5_%zu", index);
    return nic;
}

static Pb__Nic *invent_adapter(struct arena *arena, size_t index, const Pb__Device *beside)
{
    Pb__Nic *nic = new_adapter(arena, index);
    nic->pci = pci_format(arena, (pci_address)(0x19 + index * 0x20) << 8);
    nic->pci_path = arena_printf(arena, "pci0000:%02zx/0000:%02zx:02.0/%s", 0x10 + index,
                                 0x10 + index, nic->pci);
    nic->pci_id = "15b3:1021";
    nic->driver = "mlx5_core";
    nic->model = "MT4129";
    nic->firmware = "28.41.1000";
    nic->pcie = invent_pcie(arena, ADAPTER_GENERATION);
    PB_COPY(nic, beside, numa_node);
    return nic;
}

void sim_describe_hardware(struct arena *arena, const struct sim_node *node,
                           Pb__Inventory *inventory)
{
    for (size_t i = 0; i < node->n_gpus; i++) {
        const struct sim_gpu *gpu = &node->gpus[i];
        Pb__Device *device = inventory->devices[i];
        device->firmware = arena_strdup(arena, node->model->firmware);
        if (device->firmware && sim_has(gpu, SIM_ODD_FIRMWARE))
            device->firmware = arena_printf(arena, "%.8s00", device->firmware);
        device->card = invent_card(arena, node->model, gpu);
        if (node->has_adapters && !sim_has(gpu, SIM_MISSING_ADAPTER))
            PB_ADD(arena, inventory, nics, invent_adapter(arena, i, device));
    }
}

static void throttle(struct arena *arena, Pb__GpuLoad *load, Pb__Throttle cause, double share)
{
    load->health = load->health ? load->health : PB_NEW(arena, health);
    PB_SET(load->health, throttled, true);
    PB_ADD(arena, load->health, throttles, cause);
    load->sm_clock_mhz = load->graphics_clock_mhz = (uint32_t)(load->graphics_clock_mhz * share);
}

static void slow_down(struct arena *arena, const struct sim_node *node, const struct sim_gpu *gpu,
                      Pb__GpuLoad *load, Pb__Symptoms *symptoms)
{
    load->power_limit_watts = power_limit(node->model, gpu);
    if (load->power_watts > load->power_limit_watts) {
        load->power_watts = load->power_limit_watts;
        throttle(arena, load, PB__THROTTLE__THROTTLE_POWER_CAP, 0.6);
    }
    if (sim_has(gpu, SIM_HOT_GPU)) {
        load->temperature_celsius = HOT_CELSIUS;
        load->hotspot_temperature_celsius = HOT_CELSIUS + 10;
        PB_SET(symptoms, hot_ms, gpu->faulty_ms);
    }
    if (sim_has(gpu, SIM_THROTTLED_GPU)) {
        throttle(arena, load, PB__THROTTLE__THROTTLE_SOFTWARE_THERMAL, 0.55);
        PB_SET(symptoms, throttled_ms, gpu->faulty_ms);
    }
    if (sim_has(gpu, SIM_NARROW_PCIE)) {
        load->readings = load->readings ? load->readings : PB_NEW(arena, readings);
        PB_SET(load->readings, pcie_width, NARROW_LANES);
        symptoms->pcie = PB_NEW(arena, pcie_shortfall);
        PB_SET(symptoms->pcie, width, NARROW_LANES);
        PB_SET(symptoms->pcie, expected_width, LANES);
    }
    /* The job's other GPUs wait for this one, so it looks the busiest. */
    if (node->parallel_job && (load->health || symptoms->pcie || symptoms->has_hot_ms ||
                               links_up(node->model, gpu) < node->model->links))
        load->busy_percent = 100;
}

static void count_errors(struct arena *arena, const struct sim_gpu *gpu, Pb__GpuLoad *load,
                         Pb__Symptoms *symptoms)
{
    uint64_t errors = sim_has(gpu, SIM_CORRECTED_ERRORS) ? MANY_CORRECTED_ERRORS : 0;
    if (sim_has(gpu, SIM_RISING_ERRORS)) {
        uint64_t seconds = gpu->faulty_ms / 1000 + 1;
        errors += seconds * ERRORS_PER_SECOND;
        PB_SET(symptoms, recent_corrected_errors,
               (seconds < HOUR_S ? seconds : HOUR_S) * ERRORS_PER_SECOND);
    }
    if (!errors)
        return;
    load->health = load->health ? load->health : PB_NEW(arena, health);
    PB_SET(load->health, corrected_errors, errors);
}

/* A kernel that waits for a peer spins, and neither computes nor touches memory. */
static void spin(const struct sim_model *model, Pb__GpuLoad *load)
{
    load->busy_percent = 100;
    load->sm_active_percent = 12;
    load->memory_busy_percent = load->tensor_active_percent = 0;
    load->power_watts = (uint32_t)(model->power_limit_watts * 0.17);
    load->temperature_celsius = 38;
    load->memory_temperature_celsius = load->hotspot_temperature_celsius = 44;
    load->link_sent_bytes_per_second = load->link_received_bytes_per_second = 0;
}

void sim_measure_health(struct arena *arena, const struct sim_node *node, const struct sim_gpu *gpu,
                        Pb__GpuLoad *load)
{
    const struct sim_model *model = node->model;
    if (model->links) {
        uint64_t traffic =
            (uint64_t)load->busy_percent * links_up(model, gpu) * LINK_BYTES_PER_PERCENT;
        PB_SET(load, link_sent_bytes_per_second, traffic);
        PB_SET(load, link_received_bytes_per_second, traffic);
    } else if (model->vendor == PB__VENDOR__VENDOR_NVIDIA && !gpu->working) {
        load->readings = PB_NEW(arena, readings);
        PB_SET(load->readings, pcie_generation, 1);
    }
    if (!gpu->faults)
        return;

    if (sim_has(gpu, SIM_STUCK_COLLECTIVE))
        spin(model, load);
    Pb__Symptoms *symptoms = PB_NEW(arena, symptoms);
    slow_down(arena, node, gpu, load, symptoms);
    count_errors(arena, gpu, load, symptoms);
    if (protobuf_c_message_get_packed_size(&symptoms->base))
        load->symptoms = symptoms;
}

static Pb__Port *invent_port(struct arena *arena, const struct sim_node *node,
                             const struct sim_gpu *gpu)
{
    bool down = sim_has(gpu, SIM_PORT_DOWN), slow = !down && sim_has(gpu, SIM_SLOW_PORT);
    Pb__Port *port = PB_NEW(arena, port);
    PB_SET(port, number, 1);
    port->state = down ? "down" : "active";
    port->physical_state = down ? "polling" : "linkup";
    port->link_layer = "InfiniBand";
    port->rate = slow ? "100 Gb/sec (1X NDR)" : "400 Gb/sec (4X NDR)";
    PB_SET(port, rate_gbps, slow ? PORT_GBPS / 4 : PORT_GBPS);
    if (slow)
        PB_SET(port, best_rate_gbps, PORT_GBPS);
    if (down)
        PB_SET(port, down_ms, gpu->faulty_ms);

    /* The counts grow with the GPU's energy, which is the one sum that it keeps. */
    bool quiet = down || sim_has(gpu, SIM_STUCK_COLLECTIVE);
    PB_SET(port, sent_bytes, (uint64_t)(gpu->energy_joules * 1e7));
    PB_SET(port, received_bytes, port->sent_bytes);
    PB_SET(port, sent_bytes_per_second,
           quiet ? 0 : gpu->busy_percent * node->model->power_limit_watts * 1e5);
    PB_SET(port, received_bytes_per_second, port->sent_bytes_per_second);
    PB_SET(port, symbol_errors, 0);
    PB_SET(port, receive_errors, 0);
    PB_SET(port, link_downs, down);
    PB_SET(port, link_recoveries, 0);
    return port;
}

void sim_measure_adapters(struct arena *arena, const struct sim_node *node, Pb__Load *load)
{
    for (size_t i = 0; node->has_adapters && i < node->n_gpus; i++) {
        if (sim_has(&node->gpus[i], SIM_MISSING_ADAPTER))
            continue;
        Pb__Nic *nic = new_adapter(arena, i);
        PB_ADD(arena, nic, ports, invent_port(arena, node, &node->gpus[i]));
        PB_ADD(arena, load, nics, nic);
    }
}
