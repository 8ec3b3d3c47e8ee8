/* The commands for an admin's upkeep: `problems` and `forget`. */
#include "cli/commands.h"

#include "render/findings.h"

bool command_problems(struct invocation *call)
{
    const Pb__Filter *filter = invocation_filter(call);
    if (!filter)
        return false;
    Pb__ProblemsRequest *request = PB_NEW(call->arena, problems_request);
    request->nodes = filter->nodes;
    request->partitions = filter->partitions;
    const Pb__ProblemsReply *reply = ASK(call, PROBLEMS, problems, request);
    if (!reply || invocation_print_json(call, &reply->base))
        return reply != NULL;

    render_findings(stdout, call->format, reply->findings, reply->n_findings);
    if (call->format == OUTPUT_TEXT && !reply->n_findings)
        puts("no problems");
    return true;
}

bool command_forget(struct invocation *call)
{
    Pb__ForgetRequest *request = PB_NEW(call->arena, forget_request);
    request->nodes = arena_strdup(call->arena, call->arguments.items[0]);
    const Pb__ForgetReply *reply = ASK(call, FORGET, forget, request);
    if (!reply || invocation_print_json(call, &reply->base))
        return reply != NULL;

    if (call->format == OUTPUT_TEXT) {
        printf("forgot %s; a node whose agent still runs will be back\n",
               text_or(reply->nodes, ""));
        return true;
    }
    static const struct column columns[] = {{NULL, "nodes", 0}, {NULL, "count", 0}, {0}};
    struct table *table = table_new(call->arena, call->format, columns);
    table_text(table, reply->nodes);
    table_count(table, reply->has_count, reply->count);
    table_print(table, stdout);
    return true;
}
