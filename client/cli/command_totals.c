/* The commands that summarise: `status`, `free` and `inventory`. */
#include "cli/commands.h"

#include "base/units.h"
#include "render/table.h"

#include "cli/fit_request.h"
#include "wire/labels.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

static void print_status_csv(struct invocation *call, const Pb__StatusReply *status)
{
    static const struct column columns[] = {
        {NULL, "nodes", 0},
        {NULL, "nodes_fresh", 0},
        {NULL, "nodes_simulated", 0},
        {NULL, "gpus", 0},
        {NULL, "shard", 0},
        {NULL, "mps", 0},
        {NULL, "reports_received", 0},
        {NULL, "reports_rejected", 0},
        {NULL, "age_ms", 0},
        {0},
    };
    const uint64_t counts[] = {
        status->nodes, status->nodes_fresh, status->nodes_simulated,  status->gpus,
        status->shard, status->mps,         status->reports_received, status->reports_rejected};
    struct table *table = table_new(call->arena, call->format, columns);
    for (size_t i = 0; i < ARRAY_LEN(counts); i++)
        table_count(table, true, counts[i]);
    table_duration(table, status->has_age_ms, status->age_ms);
    table_print(table, stdout);
}

bool command_status(struct invocation *call)
{
    const Pb__StatusReply *status = ASK(call, STATUS, status, PB_NEW(call->arena, status_request));
    if (!status || invocation_print_json(call, &status->base))
        return status != NULL;
    if (call->format == OUTPUT_CSV) {
        print_status_csv(call, status);
        return true;
    }

    printf("aggregator  version %s, up %s\n", text_or(status->version, "unknown"),
           format_duration_ms(call->arena, status->uptime_ms));
    if (status->aggregator)
        printf("            %s, which %s\n", status->aggregator,
               status->authority ? "grants claims" : "does not grant claims now");
    if (status->leader && !status->leader->leading)
        printf("            %s%s\n",
               status->leader->name ? "the leader is " : "it knows of no leader: ",
               text_or(status->leader->name, text_or(status->leader->reason, "")));
    printf("nodes       %u: %u fresh, %u stale", status->nodes, status->nodes_fresh,
           status->nodes - status->nodes_fresh);
    if (status->nodes_simulated)
        printf("; %u simulated", status->nodes_simulated);
    printf("\nGPUs        %u, with %" PRIu64 " shards and %" PRIu64 " MPS shares\n", status->gpus,
           status->shard, status->mps);
    printf("reports     %" PRIu64 " received, %" PRIu64 " rejected", status->reports_received,
           status->reports_rejected);
    if (status->has_age_ms)
        printf("; data %s old", format_duration_ms(call->arena, status->age_ms));
    if (status->has_behind_ms)
        printf("\n            the aggregator is %s behind, and keeps each node's newest",
               format_duration_ms(call->arena, status->behind_ms));
    if (status->reports_dropped)
        printf("\n            %" PRIu64 " dropped for newer ones", status->reports_dropped);
    printf("\nrequests    %" PRIu64 " received, %" PRIu64 " rejected\n", status->requests_received,
           status->requests_rejected);
    if (status->replies_dropped)
        printf("            %" PRIu64 " replies dropped, as their clients did not read\n",
               status->replies_dropped);
    if (status->keys_refused || status->connections_cut)
        printf("connections %" PRIu64 " refused for their key, %" PRIu64 " cut\n",
               status->keys_refused, status->connections_cut);
    printf("claims      %u\n", status->claims);
    if (status->store_failure)
        printf("            new ones are refused: %s\n", status->store_failure);
    if (status->nodes_without_authority)
        printf("            this is not the authority for %s\n",
               format_count(call->arena, status->nodes_without_authority, "node"));
    return true;
}

/* A column of shares is left out of the text where the cluster has none. */
static void add_shares(struct invocation *call, struct table *table, uint64_t count)
{
    table_count(table, count || call->format == OUTPUT_CSV, count);
}

static void print_free_summary(struct arena *arena, const Pb__FreeReply *reply)
{
    struct strings reasons = {0}, parts = {0};
    for (size_t i = 0; i < reply->n_not_counted; i++)
        strings_add(arena, &reasons,
                    arena_printf(arena, "%u %s", reply->not_counted[i]->count,
                                 text_or(reply->not_counted[i]->reason, "other")));
    if (!reply->n_groups)
        strings_add(arena, &parts,
                    reasons.count ? "no GPU is free"
                                  : "no GPU is free, because no GPU of that kind is known");
    if (reply->load_unknown)
        strings_add(arena, &parts,
                    arena_printf(arena, "%u of these cannot be measured, and may be in use",
                                 reply->load_unknown));
    if (reasons.count)
        strings_add(arena, &parts,
                    arena_printf(arena, "not counted: %s", strings_join(arena, reasons, ", ")));
    if (reply->has_age_ms)
        strings_add(arena, &parts,
                    arena_printf(arena, "data %s old", format_duration_ms(arena, reply->age_ms)));
    if (reply->has_allocation_age_ms)
        strings_add(arena, &parts,
                    arena_printf(arena, "scheduler asked %s ago",
                                 format_duration_ms(arena, reply->allocation_age_ms)));
    puts(strings_join(arena, parts, "; "));
}

bool command_free(struct invocation *call)
{
    static const struct column columns[] = {
        {"TYPE", "type", COLUMN_SHRINKS},
        {"MEMORY", "memory_bytes", COLUMN_RIGHT},
        {"WHOLE", "whole", COLUMN_RIGHT},
        {"SHARDS", "shard", COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"MPS", "mps", COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"MOST/NODE", "most_per_node", COLUMN_RIGHT},
        {"NODES", "nodes", COLUMN_OVERFLOWS},
        {NULL, "simulated", 0},
        {0},
    };
    Pb__FreeRequest *request = PB_NEW(call->arena, free_request);
    fit_request_name_user(call, &request->user, &request->groups);
    request->filter = invocation_filter(call);
    const Pb__FreeReply *reply = request->filter ? ASK(call, FREE, free, request) : NULL;
    if (!reply || invocation_print_json(call, &reply->base))
        return reply != NULL;

    struct table *table = table_new(call->arena, call->format, columns);
    for (size_t i = 0; i < reply->n_groups; i++) {
        const Pb__FreeGroup *group = reply->groups[i];
        table_text(table, group->type);
        table_size(table, group->has_memory_bytes, group->memory_bytes);
        table_count(table, true, group->whole);
        add_shares(call, table, group->shard);
        add_shares(call, table, group->mps);
        table_count(table, true, group->most_per_node);
        table_nodes(table, group->nodes, group->simulated);
    }
    table_print(table, stdout);
    if (call->format == OUTPUT_TEXT)
        print_free_summary(call->arena, reply);
    return true;
}

/* "rack" has the heading RACK, and in the CSV the name label:rack. */
static struct column label_column(struct arena *arena, const char *grouping)
{
    char *heading = arena_strdup(arena, text_or(text_after(grouping, BY_LABEL), grouping));
    for (char *c = heading; *c; c++)
        *c = (char)toupper((unsigned char)*c);
    return (struct column){heading, grouping, 0};
}

static bool is_label_grouping(const char *grouping)
{
    return text_after(grouping, BY_LABEL) || text_equal(grouping, BY_ALL_LABELS);
}

static void add_labels(struct arena *arena, struct table *table, struct strings by,
                       struct labels labels)
{
    for (size_t i = 0; i < by.count; i++) {
        const char *name = text_after(by.items[i], BY_LABEL);
        if (is_label_grouping(by.items[i]))
            table_text(table, name ? labels_find(labels, name) : labels_format(arena, labels));
    }
}

static struct table *inventory_table(struct invocation *call, struct strings by)
{
    /* The first columns are named after their grouping, and shown only with it. */
    static const char *const groupings[] = {
        "node",   "vendor", "model",    "model",       "type", "driver",
        "driver", "memory", "firmware", "power_limit", "ecc",  "links",
        "pcie",   "pcie",   "clique",   "clique",      "gpus", "adapters"};
    static const struct column all[] = {
        {"NODE", "node", 0},
        {"VENDOR", "vendor", 0},
        {"MODEL", "model", COLUMN_SHRINKS},
        {"PROFILE", "profile", COLUMN_OPTIONAL},
        {"TYPE", "type", COLUMN_SHRINKS},
        {"DRIVER", "driver", 0},
        {"VERSION", "driver_version", COLUMN_OPTIONAL},
        {"MEMORY", "memory_bytes", COLUMN_RIGHT},
        {"FIRMWARE", "firmware", 0},
        {"LIMIT", "power_limit_watts", COLUMN_RIGHT},
        {"ECC", "ecc", 0},
        {"LINKS", "links", COLUMN_RIGHT},
        {"LANES", "pcie_width", COLUMN_RIGHT},
        {"GEN", "pcie_generation", COLUMN_RIGHT},
        {"FABRIC", "fabric_cluster", COLUMN_SHRINKS},
        {"CLIQUE", "fabric_clique", COLUMN_RIGHT},
        {"GPUS/NODE", "node_gpus", COLUMN_RIGHT},
        {"ADAPTERS", "node_adapters", COLUMN_RIGHT},
        {"GPUS", "gpus", COLUMN_RIGHT},
        {"FREE", "free", COLUMN_RIGHT},
        {"HELD", NULL, COLUMN_RIGHT},
        {"UNAVAIL", "unavailable", COLUMN_RIGHT},
        {"SHARDS", "shard", COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"MPS", "mps", COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"NODES", "nodes", COLUMN_OVERFLOWS},
        {NULL, "simulated", 0},
        {NULL, "held", 0}, /* Last, for scripts that count the columns. */
        {0},
    };
    struct column *columns = NULL;
    size_t count = 0;
    for (size_t i = 0; i < by.count; i++)
        if (is_label_grouping(by.items[i]))
            ARENA_APPEND(call->arena, columns, count, label_column(call->arena, by.items[i]));
    for (size_t i = 0; i < ARRAY_LEN(all); i++) {
        ARENA_APPEND(call->arena, columns, count, all[i]);
        if (i < ARRAY_LEN(groupings) && !strings_contain(by, groupings[i]))
            columns[count - 1].traits |= COLUMN_HIDDEN;
    }
    return table_new(call->arena, call->format, columns);
}

static void add_settings(struct table *table, const Pb__InventoryGroup *group)
{
    table_text(table, group->firmware);
    table_measure(table, group->has_power_limit_watts, group->power_limit_watts, "W");
    table_text(table, !group->has_ecc ? NULL : group->ecc ? "on" : "off");
    table_count(table, group->has_links, group->links);
    table_count(table, group->has_pcie_width, group->pcie_width);
    table_count(table, group->has_pcie_generation, group->pcie_generation);
    table_text(table, group->fabric_cluster);
    table_count(table, group->has_fabric_clique, group->fabric_clique);
    table_count(table, group->has_node_gpus, group->node_gpus);
    table_count(table, group->has_node_adapters, group->node_adapters);
}

bool command_inventory(struct invocation *call)
{
    struct arena *arena = call->arena;
    struct strings by = flags_list(call->flags, "by");
    if (!by.count)
        strings_add(arena, &by, "model");
    Pb__InventoryRequest *request = PB_NEW(arena, inventory_request);
    request->by = (char **)by.items;
    request->n_by = by.count;
    request->filter = invocation_filter(call);
    const Pb__InventoryReply *reply =
        request->filter ? ASK(call, INVENTORY, inventory, request) : NULL;
    if (!reply || invocation_print_json(call, &reply->base))
        return reply != NULL;

    struct table *table = inventory_table(call, by);
    for (size_t i = 0; i < reply->n_groups; i++) {
        const Pb__InventoryGroup *group = reply->groups[i];
        add_labels(arena, table, by, PB_LABELS(group, labels));
        table_text(table, group->node);
        table_text(table, PB_WORD(arena, vendor, group->vendor));
        table_text(table, group->model);
        table_text(table, group->profile);
        table_text(table, group->type);
        table_text(table, group->driver);
        table_text(table, group->driver_version);
        table_size(table, group->has_memory_bytes, group->memory_bytes);
        add_settings(table, group);
        table_count(table, true, group->gpus);
        table_count(table, true, group->free);
        table_count(table, group->has_held, group->held);
        table_count(table, true, group->unavailable);
        add_shares(call, table, group->shard);
        add_shares(call, table, group->mps);
        table_nodes(table, group->nodes, group->simulated);
        table_count(table, group->has_held, group->held);
    }
    table_print(table, stdout);
    if (call->format == OUTPUT_TEXT && reply->gpus)
        printf(
            "%s on %s; %s\n", format_count(arena, reply->gpus, "GPU"),
            format_count(arena, reply->nodes, "node"),
            reply->has_age_ms
                ? arena_printf(arena, "data %s old", format_duration_ms(arena, reply->age_ms))
                : "this is the stored inventory, because no node has reported since the aggregator started");
    else if (call->format == OUTPUT_TEXT)
        puts("no GPUs");
    return true;
}
