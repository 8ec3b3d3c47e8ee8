/* `silence`, `unsilence` and `silences`. */
#include "cli/commands.h"

#include "render/hosts.h"
#include "render/table.h"

static void print_table(struct invocation *call, Pb__Silence *const *silences, size_t count)
{
    static const struct column columns[] = {
        {"ID", "id", 0},
        {"FINDING", "code", 0},
        {"NODES", "nodes", 0},
        {"MATCH", "match", COLUMN_OPTIONAL},
        {"LEFT", "expires_in_ms", COLUMN_RIGHT},
        {"BY", "by", COLUMN_OPTIONAL},
        {"REASON", "reason", COLUMN_OVERFLOWS},
        {0},
    };
    struct table *table = table_new(call->arena, call->format, columns);
    for (size_t i = 0; i < count; i++) {
        const Pb__Silence *silence = silences[i];
        const char *nodes = text_or(silence->nodes, "");
        table_text(table, silence->id);
        table_text(table, silence->code);
        table_text(table, call->format == OUTPUT_TEXT ? hosts_shorten(call->arena, nodes) : nodes);
        table_text(table, silence->match);
        table_duration(table, true, silence->expires_in_ms);
        table_text(table, silence->by);
        table_text(table, silence->reason);
    }
    table_print(table, stdout);
}

bool command_silence(struct invocation *call)
{
    const Pb__Filter *filter = invocation_filter(call);
    mono_ns length = 0;
    if (!filter || !flags_duration(call->flags, "for", MILLISECOND, 366 * DAY, &length, call->err))
        return false;
    Pb__SilenceRequest *request = PB_NEW(call->arena, silence_request);
    request->code = (char *)call->arguments.items[0];
    request->nodes = filter->nodes;
    request->match = (char *)flags_value(call->flags, "match");
    request->reason = (char *)flags_value(call->flags, "reason");
    PB_SET(request, for_ms, (uint64_t)(length / MILLISECOND));
    if (!request->nodes || !request->reason || !length)
        return FAIL(call->err, ERR_INVALID, "a silence needs -w, --for and --reason");

    const Pb__SilenceReply *reply = ASK(call, SILENCE, silence, request);
    if (reply && !invocation_print_json(call, &reply->base))
        print_table(call, &reply->silence, reply->silence != NULL);
    return reply != NULL;
}

bool command_unsilence(struct invocation *call)
{
    Pb__UnsilenceRequest *request = PB_NEW(call->arena, unsilence_request);
    request->id = (char *)call->arguments.items[0];
    const Pb__UnsilenceReply *reply = ASK(call, UNSILENCE, unsilence, request);
    if (!reply || invocation_print_json(call, &reply->base))
        return reply != NULL;
    if (call->format == OUTPUT_TEXT)
        printf("ended the silence %s\n", request->id);
    else
        print_table(call, &reply->silence, reply->silence != NULL);
    return true;
}

bool command_silences(struct invocation *call)
{
    const Pb__SilencesReply *reply =
        ASK(call, SILENCES, silences, PB_NEW(call->arena, silences_request));
    if (!reply || invocation_print_json(call, &reply->base))
        return reply != NULL;
    print_table(call, reply->silences, reply->n_silences);
    if (call->format == OUTPUT_TEXT && !reply->n_silences)
        puts("no silences");
    return true;
}
