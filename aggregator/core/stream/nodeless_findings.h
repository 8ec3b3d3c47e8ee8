/* The findings that belong to no node that has reported. Each heartbeat carries them all. */
#pragma once
#include "wire/message.h"

/* Starts zeroed. */
struct nodeless_findings {
    struct arena *arena;
    Pb__ProblemsReply *found; /* NULL until the first are taken. */
};

/* Copies `found`, and gives the events that lead to it in the `events` of a change in `arena`. */
const Pb__Change *nodeless_findings_take(struct nodeless_findings *findings, struct arena *arena,
                                         const Pb__ProblemsReply *found);
