/* The report socket: takes reports to the core, and asks agents for inventories that it lacks. */
#pragma once
#include "doorway.h"

struct intake;

/* Fails with ERR_REFUSED. */
struct intake *intake_open(const struct listening *how, struct doorway doorway, struct error *err);
void intake_close(struct intake *intake); /* Accepts NULL. */

/* Takes a few reports, and more until `until`. True if there may be more waiting. */
bool intake_take(struct intake *intake, mono_ns until);

void intake_tick(struct intake *intake, mono_ns now);
