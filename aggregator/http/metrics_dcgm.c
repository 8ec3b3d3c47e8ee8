#include "http/metrics_dcgm.h"

#include "base/text.h"
#include "wire/device.h"

#include <string.h>

/* dcgm-exporter's labels are fixed, so a simulated GPU is marked in its model name. */
static const char *identify_as_dcgm(struct arena *arena, const Pb__Gpu *gpu)
{
    const Pb__Device *device = gpu->device;
    const char *number = device->has_vendor_index && !device->instance
                             ? arena_printf(arena, "%u", device->vendor_index)
                         : gpu->has_index ? arena_printf(arena, "%u", gpu->index)
                                          : device_name(arena, device);
    const char *model = arena_printf(arena, "%s%s", text_or(device->model, ""),
                                     gpu->simulated ? " (simulated)" : "");
    /* Compute instances that share a GPU instance have the same id, and differ in `gpu`. */
    const char *gi =
        device->vendor == PB__VENDOR__VENDOR_NVIDIA ? text_after(device->instance, "gi") : NULL;
    return LABELS(arena, "GPU_I_ID", gi ? arena_strndup(arena, gi, strcspn(gi, "-")) : NULL,
                  "GPU_I_PROFILE", gi ? device->profile : NULL, "instance", gpu->node, "gpu",
                  number, "UUID", text_or(device->uuid, ""), "modelName", model, "Hostname",
                  gpu->node, "hostname", gpu->node);
}

/* A GPU that jobs share is repeated for each, so that a dashboard can select any of them. */
static struct metrics_series jobs(struct arena *arena, const void *source)
{
    const Pb__Gpu *gpu = source;
    struct metrics_series series = {0};
    for (size_t i = 0; i < gpu->n_holders; i++)
        if (gpu->holders[i]->job)
            series_add(arena, &series, gpu, LABELS(arena, "hpc_job", gpu->holders[i]->job));
    return series.count ? series : series_of_one(arena, gpu, LABELS(arena, "hpc_job", ""));
}

static const struct metric as_dcgm[] = {
    {"DCGM_FI_DEV_GPU_UTIL", jobs, "load.busy_percent", 1, "Load, in percent."},
    {"DCGM_FI_DEV_FB_USED", jobs, "load.memory_used_bytes", 1.0 / MIB, "Memory in use, in MiB."},
    {"DCGM_FI_DEV_FB_FREE", jobs, "free_memory_bytes", 1.0 / MIB, "Memory not in use, in MiB."},
    {"DCGM_FI_DEV_GPU_TEMP", jobs, "any_celsius", 1, "Temperature, in Celsius."},
    {"DCGM_FI_DEV_POWER_USAGE", jobs, "any_watts", 1, "Power drawn, in watts."},
    {"DCGM_FI_DEV_SM_CLOCK", jobs, "shader_clock_mhz", 1, "The multiprocessors' clock, in MHz."},
    {"DCGM_FI_DEV_MEM_CLOCK", jobs, "load.memory_clock_mhz", 1, "The memory's clock, in MHz."},
    {"DCGM_FI_DEV_MEMORY_TEMP", jobs, "load.memory_temperature_celsius", 1,
     "The memory's temperature, in Celsius."},
    {"DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", jobs, "load.energy_joules", 1e3,
     "Energy used since the driver was loaded, in mJ."},
    {"DCGM_FI_DEV_PCIE_REPLAY_COUNTER", jobs, "load.readings.pcie_replays", 1,
     "PCIe packets sent again."},
    {"DCGM_FI_DEV_MEM_COPY_UTIL", jobs, "load.memory_busy_percent", 1,
     "The memory's load, in percent."},
    {"DCGM_FI_DEV_ENC_UTIL", jobs, "encoder_percent", 1, "The encoder's load, in percent."},
    {"DCGM_FI_DEV_DEC_UTIL", jobs, "decoder_percent", 1, "The decoder's load, in percent."},
    {"DCGM_FI_DEV_XID_ERRORS", jobs, "last_xid", 1, "The last Xid of the past hour, or 0."},
    {"DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL", jobs, "traffic_bytes_per_second", 1e-6,
     "Traffic on all links in both directions, in MB/s."},
    {"DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS", jobs, "load.health.rows_remapped_corrected", 1,
     "Rows of memory replaced after corrected errors."},
    {"DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS", jobs, "load.health.rows_remapped_uncorrected", 1,
     "Rows of memory replaced after uncorrected errors."},
    {"DCGM_FI_DEV_ROW_REMAP_FAILURE", jobs, "load.health.repair_failed", 1,
     "1 if bad memory could not be replaced."},
    {"DCGM_FI_PROF_GR_ENGINE_ACTIVE", jobs, "load.busy_percent", PERCENT, "Load, from 0 to 1."},
    {"DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", jobs, "load.tensor_active_percent", PERCENT,
     "Share of the time that tensor cores worked, from 0 to 1."},
};

const struct metrics_format metrics_dcgm_format = {"dcgm",           NULL, 0, TABLE(as_dcgm),
                                                   identify_as_dcgm, NULL, 0};
