#include "cli/commands.h"

#include "base/units.h"
#include "cli/fit_request.h"

enum {
    PLACES_FOR_PEOPLE = 10,
    MOST_PLACES = 10000,
};

static const Pb__FitReply *ask_fit(struct invocation *call, void *request,
                                   struct fit_attempt *attempt)
{
    (void)attempt;
    return ASK(call, FIT, fit, request);
}

static void print_places(struct invocation *call, const Pb__FitReply *reply)
{
    const char *same = flags_value(call->flags, "same");
    const struct column columns[] = {
        {"NODE", "node", 0},
        {"GPUS", "indexes", 0},
        {"SHARES", "shares", COLUMN_OPTIONAL},
        {"TYPE", "type", COLUMN_SHRINKS},
        {"LINK", "link", COLUMN_OPTIONAL},
        {"ADAPTER", "nic", COLUMN_OPTIONAL},
        {"DISTANCE", "nic_distance", COLUMN_OPTIONAL},
        {"SIMULATED", "simulated", COLUMN_OPTIONAL},
        {"PARTITION", "partition", COLUMN_OPTIONAL},
        {"SAME", "same_value", same ? 0 : COLUMN_HIDDEN},
        {0},
    };
    struct arena *arena = call->arena;
    struct table *table = table_new(arena, call->format, columns);
    for (size_t i = 0; i < reply->n_fits; i++) {
        const Pb__Placement *place = reply->fits[i];
        table_text(table, place->node);
        fit_request_add_cells(arena, table, place,
                              flags_has(call->flags, "mem") && !flags_has(call->flags, "gres"));
        table_text(table, place->type);
        table_text(table, place->link);
        table_text(table, place->nic);
        table_text(table, PB_WORD(arena, distance, place->nic_distance));
        table_flag(table, place->simulated);
        table_text(table, place->partition);
        table_text(table, place->same_value);
    }
    table_print(table, stdout);
    if (call->format == OUTPUT_TEXT && reply->n_fits)
        printf("fits on %s; %s%s%sdata %s old\n", format_count(arena, reply->nodes_fitting, "node"),
               reply->n_rejected ? "not on: " : "", fit_request_describe_rejections(arena, reply),
               reply->n_rejected ? "; " : "", format_duration_ms(arena, reply->age_ms));
}

/* What Slurm would be told of the job, beside its GPUs. */
static bool read_job(struct invocation *call, Pb__FitRequest *request)
{
    mono_ns time = 0;
    uint64_t cpus = 0;
    const char *memory = flags_value(call->flags, "host-mem");
    if (!flags_duration(call->flags, "time", SECOND, 3650 * DAY, &time, call->err) ||
        !flags_count(call->flags, "cpus", 1, UINT16_MAX, &cpus, call->err))
        return false;
    if (memory && !parse_size(memory, &request->host_memory_bytes, call->err))
        return FAIL_WITHIN(call->err, "--host-mem");
    if (memory && !request->host_memory_bytes)
        return FAIL(call->err, ERR_INVALID, "--host-mem: give a size above 0, as in 64G");
    request->has_host_memory_bytes = memory != NULL;
    if (time) /* Slurm rounds a limit up to whole minutes. */
        PB_SET(request, time_ms, (uint64_t)((time + MINUTE - 1) / MINUTE * MINUTE / MILLISECOND));
    if (cpus)
        PB_SET(request, cpus, (uint32_t)cpus);
    request->reservation = (char *)flags_value(call->flags, "reservation");
    fit_request_name_user(call, &request->user, &request->groups);
    return true;
}

bool command_fit(struct invocation *call)
{
    Pb__FitRequest *request = fit_request_read(call);
    /* The aggregator then lists as many places as --nodes asks for. */
    uint64_t limit = flags_has(call->flags, "nodes") ? 1
                     : call->format == OUTPUT_TEXT   ? PLACES_FOR_PEOPLE
                                                     : MOST_PLACES;
    if (!request || !read_job(call, request) ||
        !flags_count(call->flags, "limit", 1, MOST_PLACES, &limit, call->err))
        return false;
    PB_SET(request, limit, (uint32_t)limit);

    const Pb__FitReply *reply = fit_request_wait(call, ask_fit, request);
    if (!reply)
        return false;
    if (!invocation_print_json(call, &reply->base))
        print_places(call, reply);
    return reply->verdict == PB__VERDICT__VERDICT_FITS || fit_request_fail(call, request, reply);
}
