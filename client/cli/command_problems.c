/* The commands for admins: `problems`, `forget`, `disable` and `enable`. */
#include "cli/commands.h"

#include "render/findings.h"
#include "render/hosts.h"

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
    if (call->format == OUTPUT_TEXT && reply->silences)
        printf("%u %s in force; see `gpuroll silences`\n", reply->silences,
               reply->silences == 1 ? "silence is" : "silences are");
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
               hosts_shorten(call->arena, text_or(reply->nodes, "")));
        return true;
    }
    static const struct column columns[] = {{NULL, "nodes", 0}, {NULL, "count", 0}, {0}};
    struct table *table = table_new(call->arena, call->format, columns);
    table_text(table, reply->nodes);
    table_count(table, reply->has_count, reply->count);
    table_print(table, stdout);
    return true;
}

bool command_disable(struct invocation *call)
{
    Pb__DisableRequest *request = PB_NEW(call->arena, disable_request);
    request->target = (char *)call->arguments.items[0];
    request->reason = (char *)flags_value(call->flags, "reason");
    const Pb__DisableReply *reply = ASK(call, DISABLE, disable, request);
    if (reply && !invocation_print_json(call, &reply->base))
        invocation_print_done(call, "disabled", "target", PB_STRINGS(reply, targets));
    return reply != NULL;
}

bool command_enable(struct invocation *call)
{
    Pb__EnableRequest *request = PB_NEW(call->arena, enable_request);
    request->target = (char *)call->arguments.items[0];
    const Pb__EnableReply *reply = ASK(call, ENABLE, enable, request);
    if (reply && !invocation_print_json(call, &reply->base))
        invocation_print_done(call, "enabled", "target", PB_STRINGS(reply, targets));
    return reply != NULL;
}
