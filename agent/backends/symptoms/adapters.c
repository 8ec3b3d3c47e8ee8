/* Finds the Symptoms of RDMA adapters, and which of their ports have lost their link or speed. */
#include "backends/backend.h"

#include "backends/symptoms/pcie.h"
#include "backends/symptoms/trends.h"
#include "base/text.h"

#define MAX_PORTS 4

struct port_state {
    bool cabled;
    mono_ns down_since; /* 0 while it is active. */
    double best_rate_gbps;
    struct rise symbol_errors, receive_errors, link_downs;
};

/* What is kept about an adapter for as long as it is listed. */
struct adapter {
    char *name, *pci;
    struct pcie_path pcie;
    struct port_state ports[MAX_PORTS];
};

struct state {
    struct adapter *items; /* In the order of the inventory's adapters. */
    size_t count;
};

static void *open_state(void)
{
    return xcalloc(1, sizeof(struct state));
}

static void free_adapters(struct state *state)
{
    for (size_t i = 0; i < state->count; i++) {
        free(state->items[i].name);
        free(state->items[i].pci);
    }
    free(state->items);
}

static void close_state(void *state)
{
    free_adapters(state);
    free(state);
}

static void discover(void *context, struct discovery *discovery)
{
    struct state *state = context, next = {.count = discovery->inventory->n_nics};
    next.items = next.count ? xcalloc(next.count, sizeof(*next.items)) : NULL;
    for (size_t i = 0; i < next.count; i++) {
        const Pb__Nic *nic = discovery->inventory->nics[i];
        for (const struct adapter *old = state->items; old < state->items + state->count; old++)
            if (text_equal(old->name, nic->name) && text_equal(old->pci, text_or(nic->pci, "")))
                next.items[i] = *old;
        next.items[i].name = xstrdup(nic->name);
        next.items[i].pci = xstrdup(text_or(nic->pci, ""));
    }
    free_adapters(state);
    *state = next;
}

/* The adapter's counters outlast the agent, so they show that a port worked before it started. */
static void follow_link(struct port_state *state, Pb__Port *port, mono_ns now)
{
    if (!port->state)
        return;
    bool active = text_after(port->state, "active") != NULL;
    state->cabled = state->cabled || active || text_equal(port->physical_state, "linkup") ||
                    port->received_bytes || port->link_downs;
    state->down_since = active ? 0 : state->down_since ? state->down_since : now;
    if (!active && state->cabled)
        PB_SET(port, down_ms, (uint64_t)((now - state->down_since) / MILLISECOND));
    if (!active || !port->has_rate_gbps)
        return;
    if (port->rate_gbps < state->best_rate_gbps)
        PB_SET(port, best_rate_gbps, state->best_rate_gbps);
    else
        state->best_rate_gbps = port->rate_gbps;
}

static void find_symptoms(const struct sample *sample, struct adapter *adapter,
                          const Pb__Nic *listed, Pb__Nic *nic)
{
    struct lost_links *lost = &sample->faults->lost_links;
    Pb__Symptoms found = PB__SYMPTOMS__INIT;
    found.pcie = pcie_shortfall(&adapter->pcie, sample->arena);
    for (size_t i = 0; i < nic->n_ports && i < MAX_PORTS; i++) {
        struct port_state *state = &adapter->ports[i];
        Pb__Port *port = nic->ports[i];
        struct linked_part part = {listed->pci, listed->pci_id, port->number};
        state->cabled = (state->cabled && !lost->forgiven) || lost_links_expected(lost, part);
        follow_link(state, port, sample->now);
        if (port->state)
            lost_links_set(lost, part, port->has_down_ms);
#define RISE(field) rise_update(&state->field, port->has_##field, port->field, sample->now)
        found.recent_link_errors += RISE(symbol_errors) + RISE(receive_errors);
        found.recent_link_downs += RISE(link_downs);
    }
    found.has_recent_link_errors = found.recent_link_errors > 0;
    found.has_recent_link_downs = found.recent_link_downs > 0;
    if (found.pcie || found.recent_link_errors || found.recent_link_downs)
        nic->symptoms = arena_copy(sample->arena, &found, sizeof(found));
}

static void sample_adapters(void *context, struct sample *sample)
{
    struct state *state = context;
    Pb__Nic **nics = sample->discovery->inventory->nics;
    for (size_t i = 0; i < state->count; i++)
        if (sample->links_due || !state->items[i].pcie.explored)
            pcie_read(&state->items[i].pcie, sample, nics[i]->pci_path);

    for (size_t i = 0; i < state->count; i++) {
        struct adapter *adapter = &state->items[i];
        for (size_t k = 0; sample->links_due && k < state->count; k++)
            if (text_equal(nics[i]->pci_id, nics[k]->pci_id))
                pcie_compare(&adapter->pcie, &state->items[k].pcie);
        if (sample->links_due)
            pcie_judge(&adapter->pcie, true);
        /* The links are explored in the sample of the discovery that found the adapter. */
        nics[i]->pcie = adapter->pcie.n_links ? &adapter->pcie.limits : NULL;
        find_symptoms(sample, adapter, nics[i], sample->load->nics[i]);
    }
}

const struct backend adapter_symptoms_backend = {
    .open = open_state, .close = close_state, .discover = discover, .sample = sample_adapters};
