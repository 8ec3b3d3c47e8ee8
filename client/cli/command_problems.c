/* The commands for admins: `problems`, `forget`, `disable` and `enable`. */
#include "cli/commands.h"

#include "gres/hostlist.h"
#include "render/findings.h"
#include "render/hosts.h"

bool command_problems(struct invocation *call)
{
    const Pb__Filter *filter = invocation_filter(call);
    if (!filter)
        return false;
    Pb__ProblemsRequest *request = PB_NEW(call->arena, problems_request);
    request->nodes = filter->nodes;
    request->labels = filter->labels;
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

/* Appends the names in a page's host list, which may be NULL. */
static bool add_names(struct invocation *call, const char *text, struct strings *names)
{
    if (!text)
        return true;
    const struct hostlist *list = hostlist_parse(call->arena, text, call->err);
    struct strings more = list ? hostlist_expand(call->arena, list) : (struct strings){0};
    for (size_t i = 0; i < more.count; i++)
        strings_add(call->arena, names, more.items[i]);
    return list != NULL;
}

/* Asks for every page, and gives them as one reply. */
static Pb__ForgetReply *forget_pages(struct invocation *call, Pb__ForgetRequest *request)
{
    struct strings nodes = {0}, kept = {0};
    do {
        const Pb__ForgetReply *page = ASK(call, FORGET, forget, request);
        if (!page || !add_names(call, page->nodes, &nodes) || !add_names(call, page->kept, &kept))
            return NULL;
        request->page_token = page->next_page_token;
    } while (request->page_token);

    Pb__ForgetReply *reply = PB_NEW(call->arena, forget_reply);
    reply->nodes = nodes.count ? hostlist_fold_sorted(call->arena, nodes) : NULL;
    reply->kept = kept.count ? hostlist_fold_sorted(call->arena, kept) : NULL;
    PB_SET(reply, count, (uint32_t)nodes.count);
    return reply;
}

bool command_forget(struct invocation *call)
{
    Pb__ForgetRequest *request = PB_NEW(call->arena, forget_request);
    if (call->arguments.count)
        request->nodes = arena_strdup(call->arena, call->arguments.items[0]);
    if (flags_has(call->flags, "stale"))
        PB_SET(request, stale, true);
    else if (!request->nodes)
        return FAIL(call->err, ERR_INVALID, "forget needs NODES or --stale");
    const Pb__ForgetReply *reply = forget_pages(call, request);
    if (!reply || invocation_print_json(call, &reply->base))
        return reply != NULL;

    if (call->format == OUTPUT_TEXT) {
        if (reply->nodes)
            printf("forgot %s; a node whose agent still runs will be back\n",
                   hosts_shorten(call->arena, reply->nodes));
        else
            puts("forgot no node");
        if (reply->kept)
            printf("kept %s, where there are claims\n", hosts_shorten(call->arena, reply->kept));
        return true;
    }
    static const struct column columns[] = {
        {NULL, "nodes", 0}, {NULL, "count", 0}, {NULL, "kept", 0}, {0}};
    struct table *table = table_new(call->arena, call->format, columns);
    table_text(table, reply->nodes);
    table_count(table, reply->has_count, reply->count);
    table_text(table, reply->kept);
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
