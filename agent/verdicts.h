/* What follows from a sample, alike for every vendor: which GPUs are faulty, and which are idle. */
#pragma once
#include "backends/backend.h"

/* Turns each GPU's health into its condition, or into a warning. */
void judge_health(struct sample *sample);

/* When each device was last seen working. */
struct activity {
    struct arena *arena;
    struct idle_device *items;
    size_t count;
};

/* Gives each GPU with a known load its idle_ms. A long gap in them starts the count again. */
void judge_activity(struct activity *activity, struct sample *sample);
