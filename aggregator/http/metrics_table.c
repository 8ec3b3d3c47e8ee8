#include "http/metrics_table.h"

#include "base/text.h"
#include "wire/card.h"

#include <assert.h>
#include <string.h>

const char *metrics_spell_labels(struct arena *arena, const char *const *words, size_t count)
{
    size_t room = 1;
    for (size_t i = 0; i < count; i += 2)
        room += words[i + 1] ? strlen(words[i]) + 2 * strlen(words[i + 1]) + strlen(",=\"\"") : 0;

    char *text = arena_alloc(arena, room), *at = text;
    for (size_t i = 0; i < count; i += 2) {
        if (!words[i + 1])
            continue;
        at = stpcpy(stpcpy(stpcpy(at, ","), words[i]), "=\"");
        for (const char *c = words[i + 1]; *c; c++) {
            if (strchr("\\\"\n", *c))
                *at++ = '\\';
            *at++ = (char)(*c == '\n' ? 'n' : *c);
        }
        *at++ = '"';
    }
    return text;
}

static bool free_bytes(const Pb__Gpu *gpu, double *out)
{
    *out = (double)gpu->device->memory_bytes - (double)gpu->load->memory_used_bytes;
    return gpu->device->has_memory_bytes && gpu->load->has_memory_used_bytes && *out >= 0;
}

/* Only NVIDIA has a shader clock that differs from the graphics clock. */
static bool sm_clock(const Pb__Gpu *gpu, double *out)
{
    const Pb__GpuLoad *load = gpu->load;
    *out = load->has_sm_clock_mhz ? load->sm_clock_mhz : load->graphics_clock_mhz;
    return load->has_sm_clock_mhz || load->has_graphics_clock_mhz;
}

/* dcgm-exporter gives each slice the temperature and the power of its card. */
static bool temperature(const Pb__Gpu *gpu, double *out)
{
    const Pb__GpuLoad *load = gpu->load;
    *out =
        load->has_temperature_celsius ? load->temperature_celsius : load->card_temperature_celsius;
    return load->has_temperature_celsius || load->has_card_temperature_celsius;
}

static bool power(const Pb__Gpu *gpu, double *out)
{
    const Pb__GpuLoad *load = gpu->load;
    *out = load->has_power_watts ? load->power_watts : load->card_power_watts;
    return load->has_power_watts || load->has_card_power_watts;
}

static bool engine_load(const Pb__GpuLoad *load, const char *class, double *out)
{
    for (size_t i = 0; i < load->n_engines; i++) {
        if (text_equal(load->engines[i]->class_, class)) {
            *out = load->engines[i]->busy_percent;
            return load->engines[i]->has_busy_percent;
        }
    }
    return false;
}

static bool encoder_load(const Pb__Gpu *gpu, double *out)
{
    return engine_load(gpu->load, "encoder", out) || engine_load(gpu->load, "enc", out);
}

static bool decoder_load(const Pb__Gpu *gpu, double *out)
{
    return engine_load(gpu->load, "decoder", out) || engine_load(gpu->load, "dec", out);
}

static bool last_xid(const Pb__Gpu *gpu, double *out)
{
    const Pb__GpuLoad *load = gpu->load;
    *out = load->n_faults ? load->faults[load->n_faults - 1]->xid : 0;
    return load->n_faults || load->has_faults_total;
}

static bool link_traffic(const Pb__Gpu *gpu, double *out)
{
    const Pb__GpuLoad *load = gpu->load;
    *out = (double)load->link_sent_bytes_per_second + (double)load->link_received_bytes_per_second;
    return load->has_link_sent_bytes_per_second && load->has_link_received_bytes_per_second;
}

static const Pb__PcieLimits *pcie_limits(const Pb__Gpu *gpu)
{
    return gpu->device->card && !metrics_is_stale(gpu) ? gpu->device->card->pcie : NULL;
}

static bool best_width(const Pb__Gpu *gpu, double *out)
{
    *out = pcie_best_width(pcie_limits(gpu));
    return *out > 0;
}

static bool best_generation(const Pb__Gpu *gpu, double *out)
{
    *out = pcie_best_generation(pcie_limits(gpu));
    return *out > 0;
}

/* Values that a metric can name as if they were fields of a Gpu. */
static const struct {
    const char *name;
    bool (*read)(const Pb__Gpu *gpu, double *out);
} derived[] = {
    {"free_memory_bytes", free_bytes},
    {"shader_clock_mhz", sm_clock},
    {"any_celsius", temperature},
    {"any_watts", power},
    {"encoder_percent", encoder_load},
    {"decoder_percent", decoder_load},
    {"last_xid", last_xid},
    {"traffic_bytes_per_second", link_traffic},
    {"best_pcie_width", best_width},
    {"best_pcie_generation", best_generation},
};

/* A text counts as 1 if it is there, and else as 0. */
static bool read_number(const ProtobufCMessage *message, const char *path, double *out)
{
    for (;;) {
        const ProtobufCFieldDescriptor *field = message_take_field(message->descriptor, &path);
        assert(field && field->label != PROTOBUF_C_LABEL_REPEATED);
        size_t count;
        const void *value = message_field(message, field, &count);
        switch (field->type) {
        case PROTOBUF_C_TYPE_MESSAGE:
            if (!count)
                return false;
            message = *(const ProtobufCMessage *const *)value;
            continue;
        case PROTOBUF_C_TYPE_STRING:
            *out = (double)count;
            return true;
        case PROTOBUF_C_TYPE_DOUBLE:
            *out = *(const double *)value;
            return count;
        case PROTOBUF_C_TYPE_UINT64:
            *out = (double)*(const uint64_t *)value;
            return count;
        default: /* The schema's other numbers, and booleans. */
            *out = *(const uint32_t *)value;
            return count;
        }
    }
}

static bool read_value(const ProtobufCMessage *message, const char *name, double *out)
{
    bool is_path = strchr(name, '.') != NULL;
    for (size_t i = 0; !is_path && i < ARRAY_LEN(derived); i++)
        if (strcmp(derived[i].name, name) == 0)
            return derived[i].read((const Pb__Gpu *)message, out);
    return read_number(message, name, out);
}

bool metrics_value(const struct metric *metric, const ProtobufCMessage *message, double *out)
{
    *out = 1;
    bool known = !metric->field || read_value(message, metric->field, out);
    *out *= metric->scale;
    return known;
}
