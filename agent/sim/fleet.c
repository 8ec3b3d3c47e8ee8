#include "sim/fleet.h"

#include "base/pci.h"
#include "sim/health.h"
#include "wire/labels.h"

#include <inttypes.h>

#define NVIDIA PB__VENDOR__VENDOR_NVIDIA
#define AMD PB__VENDOR__VENDOR_AMD
#define INTEL PB__VENDOR__VENDOR_INTEL

static const struct sim_model models[] = {
    {NVIDIA, "NVIDIA H100 80GB HBM3", "10de:2330", 81559, 700, 1980, 2619, 5, 18, 89,
     "96.00.99.00.01"},
    {NVIDIA, "NVIDIA A100-SXM4-80GB", "10de:20b2", 81920, 400, 1410, 1593, 4, 12, 89,
     "92.00.9E.00.01"},
    {AMD, "AMD Instinct MI210", "1002:740f", 65520, 300, 1700, 1600, 4, 0, 100, "113-D67301-064"},
    {NVIDIA, "NVIDIA L40S", "10de:26b9", 46068, 350, 2520, 9001, 4, 0, 89, "95.02.66.00.02"},
    {INTEL, "Data Center GPU Max 1100", "8086:0bda", 49152, 300, 1550, 1600, 5, 0, 95, NULL},
    {NVIDIA, "Tesla T4", "10de:1eb8", 15360, 70, 1590, 5001, 3, 0, 93, "90.04.B4.00.04"},
};

enum {
    NODES_PER_RACK = 4, /* Neighbours are alike, as in a real cluster. */
    SOCKETS = 2,
    CORES_PER_SOCKET = 32,
    FIRST_RENDER_MINOR = 128,
    USERS = 9,
    UNCLAIMED_ONE_IN = 25, /* Of the jobs that are drawn, these many give one of unclaimed use. */
    CLOCK_STEPS = 8,
    CLOCK_STEP_MHZ = 150,
    IDLE_MEMORY_MHZ = 405,
    LONGEST_PAST_S = 8 * 3600,
};

/* SplitMix64. */
static uint64_t next_random(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

/* A whole number from `low` to `high`. */
static uint32_t draw(struct sim_node *node, uint32_t low, uint32_t high)
{
    return low + (uint32_t)(next_random(&node->random) % (high - low + 1));
}

static void start_phase(struct sim_node *node, struct sim_gpu *gpu)
{
    gpu->working = draw(node, 1, 100) <= node->working_percent;
    gpu->steps_left = draw(node, 30, 600);
    gpu->busy_percent = gpu->working ? draw(node, 40, 97) : 0;
    gpu->job = gpu->working || draw(node, 1, 100) <= 12 ? draw(node, 1000000, 9999999) : 0;
    gpu->user = draw(node, 1, USERS);
    gpu->phase_ms = 0;
    gpu->memory_fraction = gpu->job ? draw(node, 15, 95) / 100.0 : 0;
}

struct sim_node sim_node_make(struct arena *arena, uint64_t seed, uint64_t number, size_t n_gpus,
                              uint32_t working_percent)
{
    uint64_t fleet = next_random(&seed), rack = (number + NODES_PER_RACK - 1) / NODES_PER_RACK;
    struct sim_node node = {
        .name = arena_printf(arena, "sim%04" PRIu64, number),
        .rack = rack,
        .model = &models[(fleet % ARRAY_LEN(models) + rack) % ARRAY_LEN(models)],
        .random = fleet ^ number * 0xd1342543de82ef95,
        .gpus = arena_alloc(arena, n_gpus * sizeof(struct sim_gpu)),
        .n_gpus = n_gpus,
        .working_percent = working_percent,
    };
    node.serial = next_random(&node.random);
    /* Start each GPU partway through a phase, and give some jobs several GPUs. */
    for (size_t i = 0; i < n_gpus; i++) {
        start_phase(&node, &node.gpus[i]);
        node.gpus[i].phase_ms = draw(&node, 0, LONGEST_PAST_S) * 1000ULL;
        if (i && node.gpus[i - 1].job && draw(&node, 1, 100) <= 30)
            node.gpus[i] = node.gpus[i - 1];
    }
    return node;
}

static void add_driver_facts(struct arena *arena, const struct sim_node *node, uint32_t index,
                             Pb__Device *device)
{
    uint64_t serial = node->serial + index;
    device->serial = arena_printf(arena, "SIM%012" PRIu64, serial % 1000000000000);
    if (device->vendor == NVIDIA) {
        device->driver = "nvidia";
        device->driver_version =
            sim_has(&node->gpus[index], SIM_ODD_DRIVER) ? "570.86.15" : "580.65.06";
        device->uuid = arena_printf(arena, "GPU-%08x-0000-4000-8000-%012" PRIx64,
                                    (unsigned)(serial >> 32), serial & 0xffffffffffff);
        PB_SET(device, minor, index);
        PB_ADD(arena, device, files, arena_printf(arena, "/dev/nvidia%u", index));
        return;
    }
    device->driver = device->vendor == AMD ? "amdgpu" : "i915";
    if (device->vendor == AMD)
        device->driver_version = sim_has(&node->gpus[index], SIM_ODD_DRIVER) ? "6.8.5" : "6.12.12";
    device->uuid = device->vendor == AMD ? arena_printf(arena, "%016" PRIx64, serial) : NULL;
    PB_SET(device, minor, FIRST_RENDER_MINOR + index);
    PB_ADD(arena, device, files, arena_printf(arena, "/dev/dri/renderD%u", device->minor));
    PB_ADD(arena, device, files, arena_printf(arena, "/dev/dri/card%u", index));
}

/* Far fewer steps than a real card has. */
static Pb__ClockTable *invent_clocks(struct arena *arena, const struct sim_model *model)
{
    Pb__ClockList *graphics = PB_NEW(arena, clock_list);
    for (uint32_t step = 0; step < CLOCK_STEPS; step++)
        PB_ADD(arena, graphics, mhz, model->graphics_clock_mhz - step * CLOCK_STEP_MHZ);
    Pb__ClockTable *table = PB_NEW(arena, clock_table);
    PB_ADD(arena, table, graphics, graphics);
    if (model->vendor != INTEL) {
        PB_ADD(arena, table, memory_mhz, model->memory_clock_mhz);
        PB_ADD(arena, table, memory_mhz, IDLE_MEMORY_MHZ);
    }
    return table;
}

Pb__Inventory *sim_node_inventory(struct arena *arena, const struct sim_node *node)
{
    Pb__Inventory *inventory = PB_NEW(arena, inventory);
    PB_SET(inventory, simulated, true);
    PB_ADD(arena, inventory, labels,
           label_new(arena, "rack", arena_printf(arena, "r%" PRIu64, node->rack)));
    PB_ADD(arena, inventory, clock_tables, invent_clocks(arena, node->model));
    inventory->cpu = PB_NEW(arena, cpu_topology);
    PB_SET(inventory->cpu, threads, SOCKETS * CORES_PER_SOCKET);
    for (int i = 0; i < SOCKETS; i++)
        PB_ADD(arena, inventory->cpu, socket_cores, CORES_PER_SOCKET);

    for (uint32_t i = 0; i < node->n_gpus; i++) {
        Pb__Device *device = PB_NEW(arena, device);
        device->pci = pci_format(arena, (pci_address)(0x18 + i * 0x20) << 8);
        PB_SET(device, vendor, node->model->vendor);
        device->model = arena_strdup(arena, node->model->name);
        device->pci_id = arena_strdup(arena, node->model->pci_id);
        PB_SET(device, clock_table, 0);
        PB_SET(device, memory_bytes, node->model->memory_mib * MIB);

        uint32_t socket = i * SOCKETS / (uint32_t)node->n_gpus, first = socket * CORES_PER_SOCKET;
        PB_SET(device, numa_node, socket);
        device->pci_path =
            arena_printf(arena, "pci0000:%02x/0000:%02x:01.0/%s", 0x10 + i, 0x10 + i, device->pci);
        device->cpus = device->cores =
            arena_printf(arena, "%u-%u", first, first + CORES_PER_SOCKET - 1);
        add_driver_facts(arena, node, i, device);
        PB_ADD(arena, inventory, devices, device);
    }
    sim_describe_hardware(arena, node, inventory);
    return inventory;
}

static void measure(struct arena *arena, struct sim_node *node, struct sim_gpu *gpu,
                    uint64_t interval_ms, Pb__GpuLoad *load)
{
    const struct sim_model *model = node->model;
    double busy = gpu->working ? gpu->busy_percent + draw(node, 0, 6) - 3 : 0;
    PB_SET(load, source, PB__SOURCE__SOURCE_SIMULATED);
    PB_SET(load, busy_percent, busy);
    PB_SET(load, idle_ms, gpu->working ? 0 : gpu->phase_ms);
    PB_SET(load, memory_busy_percent, (uint32_t)(busy * gpu->memory_fraction));
    PB_SET(load, memory_used_bytes,
           (uint64_t)(gpu->memory_fraction * (double)model->memory_mib) * MIB);
    PB_SET(load, temperature_celsius, (uint32_t)(30 + busy * 0.45) + draw(node, 0, 2));
    PB_SET(load, memory_temperature_celsius, load->temperature_celsius + draw(node, 4, 7));
    PB_SET(load, power_limit_watts, model->power_limit_watts);
    PB_SET(load, power_watts,
           (uint32_t)(model->power_limit_watts * (0.12 + busy / 125)) + draw(node, 0, 3));
    PB_SET(load, graphics_clock_mhz,
           gpu->working ? model->graphics_clock_mhz - 15 * draw(node, 0, 4) : 345);
    PB_SET(load, memory_clock_mhz, model->memory_clock_mhz);
    PB_SET(load, sm_clock_mhz, load->graphics_clock_mhz);
    PB_SET(load, hotspot_temperature_celsius, load->temperature_celsius + draw(node, 8, 12));
    PB_SET(load, sm_active_percent, (uint32_t)(busy * 0.9));
    PB_SET(load, tensor_active_percent, (uint32_t)(busy * draw(node, 40, 60) / 100));
    PB_SET(load, faults_total, 0);
    sim_measure_health(arena, node, gpu, load);
    gpu->energy_joules += load->power_watts * (double)interval_ms / 1000;
    PB_SET(load, energy_joules, gpu->energy_joules);
}

static void add_job(struct arena *arena, const struct sim_gpu *gpu, Pb__GpuLoad *load)
{
    Pb__Holder *holder = load->simulated_holder = PB_NEW(arena, holder);
    holder->job = arena_printf(arena, "%u", gpu->job);
    holder->user = arena_printf(arena, "user%u", gpu->user);
    PB_SET(holder, held_ms, gpu->phase_ms);
}

static void add_unclaimed_use(struct arena *arena, const struct sim_gpu *gpu, Pb__GpuLoad *load)
{
    Pb__Process *process = PB_NEW(arena, process);
    PB_SET(process, pid, gpu->job / UNCLAIMED_ONE_IN);
    PB_SET(process, computes, true);
    PB_SET(process, memory_bytes, load->memory_used_bytes);
    PB_COPY(process, load, idle_ms);
    process->user = arena_printf(arena, "user%u", gpu->user);
    process->name = gpu->working ? "python" : "jupyter";
    PB_ADD(arena, load, processes, process);
}

/* The phase lasts for one step, so the GPU goes back to its own work when the job ends. */
static void join_parallel_job(const struct sim_node *node, struct sim_gpu *gpu)
{
    gpu->working = true;
    gpu->steps_left = 1;
    gpu->busy_percent = 94;
    gpu->memory_fraction = 0.85;
    gpu->job = node->parallel_job * UNCLAIMED_ONE_IN + 1;
    gpu->user = 1;
    gpu->phase_ms = node->parallel_job_ms;
}

Pb__Load *sim_node_step(struct arena *arena, struct sim_node *node, uint64_t interval_ms)
{
    Pb__Load *load = PB_NEW(arena, load);
    for (size_t i = 0; i < node->n_gpus; i++) {
        struct sim_gpu *gpu = &node->gpus[i];
        if (--gpu->steps_left == 0)
            start_phase(node, gpu);
        if (node->parallel_job)
            join_parallel_job(node, gpu);

        Pb__GpuLoad *sample = PB_NEW(arena, gpu_load);
        if (sim_has(gpu, SIM_HUNG_DRIVER))
            PB_SET(sample, condition, PB__REASON__REASON_HUNG);
        else if (sim_has(gpu, SIM_LOST_GPU))
            PB_SET(sample, condition, PB__REASON__REASON_LOST);
        else
            measure(arena, node, gpu, interval_ms, sample);
        gpu->phase_ms += interval_ms;
        if (gpu->job % UNCLAIMED_ONE_IN)
            add_job(arena, gpu, sample);
        else if (gpu->job && !sample->condition)
            add_unclaimed_use(arena, gpu, sample);
        PB_ADD(arena, load, gpus, sample);
    }
    sim_measure_adapters(arena, node, load);
    return load;
}
