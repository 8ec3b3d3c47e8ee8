#include "core/findings/degraded.h"

#include "base/text.h"
#include "core/findings/list.h"
#include "core/findings/parts.h"
#include "wire/degraded.h"

static const struct {
    Pb__Severity severity;
    const char *code, *fix;
} kinds[] = {
    {FINDING_WARNING, "pcie-degraded",
     "power the node off and on; if that does not help, reseat the card or its riser"},
    {FINDING_ERROR, "nvlink-down",
     "reset the node's GPUs or reboot it; if the links stay down, have the board or bridge checked"},
    {FINDING_ERROR, "nic-down", "check the cable, the switch's port and the subnet manager"},
    {FINDING_WARNING, "nic-slow", "reseat or replace the cable, and check the switch's port"},
    {FINDING_WARNING, "gpu-hot", "check the node's fans or coolant, and the card's heat sink"},
    {FINDING_WARNING, "gpu-slowed", "check the node's cooling and power supplies"},
    {FINDING_WARNING, "errors-rising",
     "for errors of a link, reseat the card or cable; for corrected errors, run the vendor's memory test"},
    {FINDING_WARNING, "many-errors",
     "reset the GPU when it is idle; if the errors return, run the vendor's memory test"},
};

Pb__Finding *degraded_finding(struct arena *arena, const char *code, const char *message)
{
    size_t i = 0;
    while (i + 1 < ARRAY_LEN(kinds) && !text_equal(kinds[i].code, code))
        i++;
    Pb__Finding *finding = finding_new(arena, kinds[i].severity, code, "%s", message);
    finding->fix = (char *)kinds[i].fix;
    return finding;
}

static void add_all(struct part_findings *found, enum part_kind kind, const char *name,
                    struct degradations list)
{
    for (size_t i = 0; i < list.count; i++)
        part_findings_add(
            found, kind, name,
            degraded_finding(found->arena, list.items[i].code, list.items[i].steady_text));
}

static struct bytes find_all(struct arena *arena, const struct node *node, const Pb__Load *load)
{
    struct part_findings found = {.arena = arena};
    for (size_t i = 0; i < node->n_gpus; i++) {
        const Pb__Device *device = node->gpus[i].device;
        /* A card's slices are adjacent, and say the same. */
        if (i && text_equal(device->pci, node->gpus[i - 1].device->pci))
            continue;
        found.n_cards++;
        if (!load->gpus[i]->condition)
            add_all(&found, PART_CARD, device->pci, degraded_gpu(arena, device, load->gpus[i]));
    }
    for (size_t i = 0; i < load->n_nics; i++)
        add_all(&found, PART_ADAPTER, text_or(load->nics[i]->name, "with no name"),
                degraded_nic(arena, load->nics[i]));
    return part_findings_pack(&found);
}

static bool has_links_down(const struct node *node)
{
    for (size_t i = 0; i < node->n_gpus; i++) {
        const Pb__Card *card = node->gpus[i].device->card;
        if (card && card->links_up < card->links_expected)
            return true;
    }
    return false;
}

/* This runs for each port of each report, so it is a bare multiplication. */
static uint64_t mix(uint64_t hash, uint64_t value)
{
    return (hash ^ value) * UINT64_C(0x9e3779b97f4a7c15) + 1;
}

void degraded_take_load(struct cluster *cluster, struct node *node, const Pb__Load *load,
                        struct arena *scratch)
{
    struct node_health *health = &node->health;
    uint64_t hash = mix(mix(0, load->incarnation), load->generation);
    bool suspect = health->degraded.size > 0;
    for (size_t i = 0; i < load->n_gpus; i++)
        suspect |= degraded_may_show_in(load->gpus[i]);
    for (size_t i = 0; i < load->n_nics; i++) {
        suspect |= load->nics[i]->symptoms != NULL;
        for (size_t p = 0; p < load->nics[i]->n_ports; p++) {
            const Pb__Port *port = load->nics[i]->ports[p];
            bool slow = degraded_port_is_slow(port);
            uint64_t rate;
            memcpy(&rate, &port->rate_gbps, sizeof(rate));
            hash = mix(mix(hash, rate >> 32),
                       4U * degraded_port_is_active(port) + 2U * port->has_down_ms + slow);
            suspect |= slow || port->has_down_ms;
        }
    }

    if (hash != health->hardware_hash) {
        health->hardware_hash = hash;
        health->traits_hash = 0;
        health->links_down = has_links_down(node);
        cluster_nodes_unsorted(cluster).summaries[node->position].surveyed = false;
    }
    if ((suspect || health->links_down) &&
        node_health_keep(&health->degraded, find_all(scratch, node, load)))
        cluster_update_node(cluster, node);
}
