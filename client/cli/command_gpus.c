/* The commands that list GPUs: `gpus` and `node`. */
#include "cli/commands.h"

#include "render/gpus.h"
#include "render/node.h"

bool command_gpus(struct invocation *call)
{
    Pb__GpusRequest *request = PB_NEW(call->arena, gpus_request);
    request->filter = invocation_filter(call);
    if (!request->filter)
        return false;

    Pb__GpusReply *all = PB_NEW(call->arena, gpus_reply);
    do {
        const Pb__GpusReply *page = ASK(call, GPUS, gpus, request);
        if (!page)
            return false;
        for (size_t i = 0; i < page->n_gpus; i++)
            PB_ADD(call->arena, all, gpus, page->gpus[i]);
        request->page_token = page->next_page_token;
    } while (request->page_token);

    if (invocation_print_json(call, &all->base))
        return true;
    render_gpus(stdout, call->format, all->gpus, all->n_gpus);
    if (call->format == OUTPUT_TEXT && !all->n_gpus)
        puts("no GPUs");
    return true;
}

bool command_node(struct invocation *call)
{
    Pb__NodeRequest *request = PB_NEW(call->arena, node_request);
    request->name = arena_strdup(call->arena, call->arguments.items[0]);
    const Pb__NodeReply *node = ASK(call, NODE, node, request);
    if (!node || invocation_print_json(call, &node->base))
        return node != NULL;

    if (call->format == OUTPUT_CSV)
        render_gpus(stdout, call->format, node->gpus, node->n_gpus);
    else
        render_node(stdout, node);
    return true;
}
