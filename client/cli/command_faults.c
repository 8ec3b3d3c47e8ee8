/* `faults`: the log of Xids and of findings about cards and adapters. */
#include "cli/commands.h"

#include "render/table.h"

#include <string.h>

static const char *name_part(struct arena *arena, const Pb__LoggedFault *fault)
{
    const char *device = fault->gpu ? strchr(fault->gpu, '/') : NULL;
    return device ? arena_strdup(arena, device + 1) : fault->adapter;
}

static const char *describe(struct arena *arena, const Pb__LoggedFault *fault)
{
    return arena_printf(arena, "%s: %s%s%s",
                        fault->has_xid ? arena_printf(arena, "Xid %u", fault->xid)
                                       : text_or(fault->code, "-"),
                        text_or(fault->message, "no description"),
                        fault->end_time ? " (ended)" : "", fault->simulated ? " (simulated)" : "");
}

static void print_faults(struct invocation *call, const Pb__FaultsReply *reply)
{
    static const struct column columns[] = {
        {"TIME", "time", 0},
        {"NODE", "node", 0},
        {"PART", NULL, 0},
        {NULL, "gpu", 0},
        {NULL, "adapter", 0},
        {NULL, "model", 0},
        {"SERIAL", "serial", COLUMN_OPTIONAL},
        {NULL, "uuid", 0},
        {"JOB", "job", COLUMN_OPTIONAL | COLUMN_SHRINKS},
        {NULL, "user", 0},
        {"NOW IN", "moved_to", COLUMN_OPTIONAL},
        {NULL, "code", 0},
        {NULL, "xid", 0},
        {NULL, "message", 0},
        {NULL, "end_time", 0},
        {NULL, "simulated", 0},
        {"FAULT", NULL, COLUMN_OVERFLOWS},
        {0},
    };
    struct table *table = table_new(call->arena, call->format, columns);
    for (size_t i = 0; i < reply->n_faults; i++) {
        const Pb__LoggedFault *fault = reply->faults[i];
        const char *texts[] = {fault->time,   fault->node,     name_part(call->arena, fault),
                               fault->gpu,    fault->adapter,  fault->model,
                               fault->serial, fault->uuid,     fault->job,
                               fault->user,   fault->moved_to, fault->code};
        for (size_t t = 0; t < ARRAY_LEN(texts); t++)
            table_text(table, texts[t]);
        table_count(table, fault->has_xid, fault->xid);
        table_text(table, fault->message);
        table_text(table, fault->end_time);
        table_flag(table, fault->simulated);
        table_text(table, describe(call->arena, fault));
    }
    table_print(table, stdout);
}

bool command_faults(struct invocation *call)
{
    const Pb__Filter *filter = invocation_filter(call);
    if (!filter)
        return false;
    Pb__FaultsRequest *request = PB_NEW(call->arena, faults_request);
    request->since = (char *)flags_value(call->flags, "since");
    request->until = (char *)flags_value(call->flags, "until");
    request->nodes = filter->nodes;
    request->labels = filter->labels;
    request->jobs = filter->jobs;
    request->cards = (char *)flags_value(call->flags, "card");
    request->codes = (char *)flags_value(call->flags, "code");

    Pb__FaultsReply *all = PB_NEW(call->arena, faults_reply), *page;
    do {
        page = ASK(call, FAULTS, faults, request);
        for (size_t i = 0; page && i < page->n_faults; i++)
            PB_ADD(call->arena, all, faults, page->faults[i]);
        if (page && !all->since) {
            all->since = page->since;
            all->until = page->until;
        }
    } while (NEXT_PAGE(call, request, page, all->n_faults));
    if (!page || invocation_print_json(call, &all->base))
        return page != NULL;
    print_faults(call, all);
    if (call->format == OUTPUT_TEXT && !all->n_faults)
        printf("no faults since %s\n", text_or(all->since, "then"));
    return true;
}
