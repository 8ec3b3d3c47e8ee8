/* `topo`: the matrix of a node's GPUs and adapters. */
#include "cli/commands.h"

#include "base/units.h"
#include "render/table.h"

static const char legend[] =
    "\nNV#  that many NVLinks       PIX  one PCIe switch     NODE  one NUMA node\n"
    "XGMI one XGMI group          PXB  several switches    SYS   across NUMA nodes\n"
    "-    unknown                 PHB  one host bridge\n";

static struct table *matrix_table(struct invocation *call, const Pb__TopoReply *topo)
{
    struct column *columns = NULL;
    size_t count = 0;
    ARENA_APPEND(call->arena, columns, count, (struct column){"NAME", "name", 0});
    for (size_t i = 0; i < topo->n_rows; i++) {
        const char *name = text_or(topo->rows[i]->name, "-");
        ARENA_APPEND(call->arena, columns, count, (struct column){name, name, 0});
    }
    static const struct column last[] = {{"PCI", "pci", 0},
                                         {"NUMA", "numa_node", COLUMN_RIGHT | COLUMN_OPTIONAL},
                                         {"CPUS", "cpus", COLUMN_OPTIONAL},
                                         {NULL, "simulated", 0},
                                         {0}};
    for (size_t i = 0; i < ARRAY_LEN(last); i++)
        ARENA_APPEND(call->arena, columns, count, last[i]);
    return table_new(call->arena, call->format, columns);
}

bool command_topo(struct invocation *call)
{
    Pb__TopoRequest *request = PB_NEW(call->arena, topo_request);
    request->name = arena_strdup(call->arena, call->arguments.items[0]);
    const Pb__TopoReply *topo = ASK(call, TOPO, topo, request);
    if (!topo || invocation_print_json(call, &topo->base))
        return topo != NULL;

    struct table *table = matrix_table(call, topo);
    for (size_t i = 0; i < topo->n_rows; i++) {
        const Pb__TopoRow *row = topo->rows[i];
        table_text(table, row->name);
        for (size_t to = 0; to < topo->n_rows; to++)
            table_text(table,
                       to < row->n_ways && !text_equal(row->ways[to], "-") ? row->ways[to] : NULL);
        table_text(table, row->pci);
        table_count(table, row->has_numa_node, row->numa_node);
        table_text(table, row->cpus);
        table_flag(table, topo->simulated);
    }
    table_print(table, stdout);
    if (call->format == OUTPUT_TEXT)
        printf("%s%s%s%s: data %s old\n", topo->n_rows ? legend : "no GPUs or adapters\n",
               request->name, topo->simulated ? " (simulated)" : "", topo->stale ? " is stale" : "",
               format_duration_ms(call->arena, topo->age_ms));
    return true;
}
