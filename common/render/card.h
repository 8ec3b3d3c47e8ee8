/* The lines of `gpuroll node` on a card's or an adapter's links, limits and symptoms. */
#pragma once
#include "render/facts.h"
#include "wire/degraded.h"

void render_card(struct facts *line, const Pb__Device *device, const Pb__GpuLoad *load);

/* Each of these accepts NULL. */
void render_pcie_limits(struct facts *line, const Pb__PcieLimits *limits);
void render_symptoms(struct facts *line, const Pb__Symptoms *symptoms);

void render_degradations(struct facts *line, struct degradations list);
