/* Judges whether one card or adapter is degraded, from its own report alone. */
#pragma once
#include "wire/message.h"

struct degradations {
    struct degradation {
        const char *code; /* "pcie-degraded" */
        const char *text; /* "PCIe runs on 4 of 16 lanes" */
        /* The same, without the figures that move from one sample to the next. */
        const char *steady_text;
    } * items;
    size_t count;
};

struct degradations degraded_gpu(struct arena *arena, const Pb__Device *device,
                                 const Pb__GpuLoad *load);

/* `nic` has the ports and symptoms, as in a Load. */
struct degradations degraded_nic(struct arena *arena, const Pb__Nic *nic);

/* False if nothing in the sample can make degraded_gpu say anything. It is quick. */
bool degraded_may_show_in(const Pb__GpuLoad *load);

bool degraded_port_is_active(const Pb__Port *port);
bool degraded_port_is_slow(const Pb__Port *port);

/* The codes of all findings about a node's hardware, wherever they are made. */
struct strings degraded_finding_codes(void);
