/* The commands that list GPUs: `gpus`, `node` and `freq resolve`. */
#include "cli/commands.h"

#include "gres/freq.h"
#include "render/clocks.h"
#include "render/gpus.h"
#include "render/node.h"

bool command_gpus(struct invocation *call)
{
    Pb__GpusRequest *request = PB_NEW(call->arena, gpus_request);
    request->filter = invocation_filter(call);
    if (!request->filter)
        return false;
    /* Of what the table shows, a lean row lacks only a load that is a lower bound, and --max-busy
     * takes no such GPU. */
    if (call->format == OUTPUT_TEXT && request->filter->has_max_busy_percent)
        PB_SET(request, lean, true);
    const Pb__GpusReply *all = ASK_ALL(call, GPUS, gpus, request, gpus);
    if (!all)
        return false;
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

bool command_freq_resolve(struct invocation *call)
{
    Pb__FreqRequest *request = PB_NEW(call->arena, freq_request);
    struct freq_spec spec;
    request->spec = (char *)call->arguments.items[0];
    request->filter =
        freq_parse_either(request->spec, &spec, call->err) ? invocation_filter(call) : NULL;
    const Pb__FreqReply *all = request->filter ? ASK_ALL(call, FREQ, freq, request, gpus) : NULL;
    if (all && !invocation_print_json(call, &all->base))
        render_clocks(stdout, call->format, all->gpus, all->n_gpus);
    return all != NULL;
}
