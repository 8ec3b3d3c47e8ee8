#include "core/stream/nodeless_findings.h"

#include "core/stream/events.h"
#include "wire/decode.h"

/* An event has no field for a host list, so its message has that. */
static const Pb__ProblemsReply *with_nodes_in_messages(struct arena *arena,
                                                       const Pb__ProblemsReply *found)
{
    Pb__ProblemsReply *copy =
        found ? message_copy(arena, &found->base) : PB_NEW(arena, problems_reply);
    for (size_t i = 0; i < copy->n_findings; i++) {
        Pb__Finding *finding = copy->findings[i];
        if (finding->nodes)
            finding->message = arena_printf(arena, "%s (%s)", finding->message, finding->nodes);
    }
    return copy;
}

const Pb__Change *nodeless_findings_take(struct nodeless_findings *findings, struct arena *arena,
                                         const Pb__ProblemsReply *found)
{
    Pb__Change *change = PB_NEW(arena, change);
    events_add_finding_changes(&(struct event_writer){arena, NULL, change},
                               with_nodes_in_messages(arena, findings->found),
                               with_nodes_in_messages(arena, found));
    arena_free(findings->arena);
    findings->arena = arena_new();
    findings->found = message_copy(findings->arena, &found->base);
    return change;
}
