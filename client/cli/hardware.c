#include "cli/hardware.h"

bool hardware_open(struct hardware_reader *reader, struct invocation *call)
{
    const Pb__Filter *filter = invocation_filter(call);
    if (!filter)
        return false;
    *reader = (struct hardware_reader){.call = call, .request = PB__HARDWARE_REQUEST__INIT};
    reader->request.nodes = filter->nodes;
    reader->request.labels = filter->labels;
    reader->first = reader->page = ASK(call, HARDWARE, hardware, &reader->request);
    return reader->first != NULL;
}

static const Pb__NodeHardware *read_node(struct hardware_reader *reader)
{
    while (reader->next == reader->page->n_nodes) {
        reader->request.page_token = reader->page->next_page_token;
        if (!reader->request.page_token)
            return NULL;
        reader->page = ASK(reader->call, HARDWARE, hardware, &reader->request);
        reader->next = 0;
        reader->failed = !reader->page;
        if (!reader->page)
            return NULL;
    }

    const Pb__NodeHardware *node = reader->page->nodes[reader->next++];
    if (node->inventory && node->inventory->node &&
        node->n_conditions == node->inventory->n_devices)
        return node;
    error_set(reader->call->err, ERR_REFUSED,
              "the aggregator sent an incomplete description of a node");
    reader->failed = true;
    return NULL;
}

const Pb__NodeHardware *hardware_next(struct hardware_reader *reader)
{
    const Pb__NodeHardware *node = read_node(reader);
    if (node)
        progress_show(&reader->call->progress, "read %zu nodes so far", ++reader->count);
    else
        progress_erase(&reader->call->progress);
    return node;
}

bool hardware_read_conf_flag(struct invocation *call, const char *flag, const Pb__ConfFiles **out)
{
    const char *path = flags_value(call->flags, flag);
    *out = path ? conf_files_load(call->arena, path, call->err) : NULL;
    return !path || *out;
}

const struct machine *hardware_machine(struct arena *arena, const char *name,
                                       const Pb__NodeHardware *node)
{
    return machine_describe(arena, name, node->inventory, node->conditions, LOST_ARE_GONE);
}
