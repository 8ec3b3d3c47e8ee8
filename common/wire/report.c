#include "wire/report.h"

#include "base/pci.h"
#include "base/text.h"
#include "wire/checkpoint.h"
#include "wire/decode.h"
#include "wire/device.h"
#include "wire/labels.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#define MAX_UPTIME_MS ((uint64_t)(36500 * DAY / MILLISECOND))

char *topic_refusal(struct arena *arena, uint64_t incarnation)
{
    return arena_printf(arena, TOPIC_REFUSED "%" PRIu64 "/", incarnation);
}

char *topic_name(struct arena *arena, const char *prefix, const char *node)
{
    return arena_concat(arena, prefix, node, "/");
}

bool topic_is(struct bytes topic, const char *prefix, const char *node)
{
    return bytes_take_prefix(&topic, prefix) && bytes_take_prefix(&topic, node) &&
           bytes_equal(topic, bytes_of("/"));
}

bool node_name_check(const char *name, struct error *err)
{
    size_t length = 0;
    while (isalnum((unsigned char)name[length]) ||
           (length && name[length] && strchr("._-", name[length])))
        length++;
    if (length && !name[length] && length <= MAX_NODE_NAME_BYTES)
        return true;
    return FAIL(err, ERR_INVALID,
                "'%.100s' is not a node name: use up to %d letters, digits, '.', '_' and '-', "
                "starting with a letter or digit",
                name, MAX_NODE_NAME_BYTES);
}

static bool check_findings(Pb__Finding *const *findings, size_t count, struct error *err)
{
    for (size_t i = 0; i < count; i++)
        if (!findings[i]->code || !findings[i]->message || !findings[i]->severity)
            return FAIL(err, ERR_INVALID, "finding %zu lacks its code, severity or message", i);
    return true;
}

static bool check_devices(Pb__Device *const *devices, size_t count, struct error *err)
{
    if (count > MAX_DEVICES)
        return FAIL(err, ERR_INVALID, "more than %d devices", MAX_DEVICES);

    for (size_t i = 0; i < count; i++) {
        pci_address address;
        if (!pci_parse(devices[i]->pci, &address))
            return FAIL(err, ERR_INVALID, "device %zu has no valid PCI address", i);
        if (i && device_compare(devices[i - 1], devices[i]) >= 0)
            return FAIL(err, ERR_INVALID, "device %zu is repeated or out of order", i);
    }
    return true;
}

static bool check_inventory(const Pb__Inventory *inventory, struct error *err)
{
    if (!inventory->has_incarnation || !inventory->has_generation)
        return FAIL(err, ERR_INVALID, "the incarnation or generation is missing");
    mono_ns interval = inventory->interval_ms * MILLISECOND;
    if (interval < MIN_INTERVAL || interval > MAX_INTERVAL)
        return FAIL(err, ERR_INVALID, "interval_ms is missing or out of range");
    if (inventory->n_nics > MAX_NICS)
        return FAIL(err, ERR_INVALID, "more than %d adapters", MAX_NICS);
    if (inventory->checkpoint && !checkpoint_check(inventory->checkpoint, err))
        return FAIL_WITHIN(err, "checkpoint");
    return labels_check(PB_LABELS(inventory, labels), err) &&
           check_devices(inventory->devices, inventory->n_devices, err) &&
           check_devices(inventory->ignored, inventory->n_ignored, err) &&
           check_findings(inventory->findings, inventory->n_findings, err);
}

static bool is_percent(double value)
{
    return value >= 0 && value <= 100;
}

bool report_check_gpu_load(const Pb__GpuLoad *gpu, struct error *err)
{
    bool in_range = is_percent(gpu->busy_percent) && is_percent(gpu->memory_busy_percent) &&
                    is_percent(gpu->sm_active_percent) && is_percent(gpu->tensor_active_percent);
    for (size_t i = 0; i < gpu->n_processes; i++)
        in_range = in_range && is_percent(gpu->processes[i]->busy_percent);
    for (size_t i = 0; i < gpu->n_engines; i++)
        in_range = in_range && is_percent(gpu->engines[i]->busy_percent);
    in_range = in_range && gpu->age_ms <= MAX_UPTIME_MS && gpu->idle_ms <= MAX_UPTIME_MS;
    for (size_t i = 0; i < gpu->n_faults; i++)
        in_range = in_range && gpu->faults[i]->age_ms <= MAX_UPTIME_MS;
    return in_range || FAIL(err, ERR_INVALID, "a percentage or a duration is out of range");
}

static bool check_load(const Pb__Load *load, struct error *err)
{
    if (!load->has_incarnation || !load->has_generation || !load->has_sequence)
        return FAIL(err, ERR_INVALID, "the incarnation, generation or sequence is missing");
    if (load->uptime_ms > MAX_UPTIME_MS)
        return FAIL(err, ERR_INVALID, "uptime_ms is out of range");
    size_t processes = 0;
    for (size_t i = 0; i < load->n_gpus; i++) {
        if (!report_check_gpu_load(load->gpus[i], err))
            return FAIL_WITHIN(err, "GPU %zu", i);
        processes += load->gpus[i]->n_processes;
    }
    if (processes > MAX_PROCESSES)
        return FAIL(err, ERR_INVALID, "more than %d processes", MAX_PROCESSES);
    return check_findings(load->findings, load->n_findings, err);
}

static bool check_node(struct bytes topic, const char *prefix, const char *node, struct error *err)
{
    if (!node)
        return FAIL(err, ERR_INVALID, "the node is missing");
    return node_name_check(node, err) &&
           (topic_is(topic, prefix, node) ||
            FAIL(err, ERR_INVALID, "the topic does not name the node '%s'", node));
}

bool report_decode(struct arena *arena, struct bytes topic, struct bytes body, struct report *out,
                   struct error *err)
{
    *out = (struct report){.bytes = body};
    struct bytes rest = topic;
    if (bytes_take_prefix(&rest, TOPIC_LOAD)) {
        out->load = message_decode(arena, &pb__load__descriptor, body, &report_limits, err);
        out->node = out->load ? out->load->node : NULL;
        return out->load && check_node(topic, TOPIC_LOAD, out->node, err) &&
               check_load(out->load, err);
    }
    if (bytes_take_prefix(&rest, TOPIC_INVENTORY)) {
        size_t before = arena_used(arena);
        out->inventory =
            message_decode(arena, &pb__inventory__descriptor, body, &report_limits, err);
        out->unpacked_size = arena_used(arena) - before;
        out->node = out->inventory ? out->inventory->node : NULL;
        return out->inventory && check_node(topic, TOPIC_INVENTORY, out->node, err) &&
               check_inventory(out->inventory, err);
    }
    return FAIL(err, ERR_INVALID, "unknown topic");
}
