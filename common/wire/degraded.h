/* Judges whether one card or adapter is degraded, from its own report alone. */
#pragma once
#include "wire/message.h"

struct degradations {
    struct degradation {
        const char *code; /* "pcie-degraded" */
        const char *text; /* "PCIe runs on 4 of 16 lanes" */
    } * items;
    size_t count;
};

struct degradations degraded_gpu(struct arena *arena, const Pb__Device *device,
                                 const Pb__GpuLoad *load);

/* `nic` has the ports and symptoms, as in a Load. */
struct degradations degraded_nic(struct arena *arena, const Pb__Nic *nic);
