#include "cli/invocation.h"

#include "base/units.h"
#include "gres/hostlist.h"
#include "render/hosts.h"
#include "render/json.h"
#include "render/table.h"
#include "wire/connection.h"
#include "wire/decode.h"
#include "wire/labels.h"

#include <inttypes.h>
#include <string.h>

bool invocation_start(struct invocation *call, const struct flags *flags, struct error *err)
{
    struct arena *arena = flags->arena;
    *call = (struct invocation){.arena = arena, .flags = flags, .err = err};
    call->progress = progress_start();
    const char *path = flags_value(flags, "config");
    if (path && !*path)
        return FAIL(err, ERR_INVALID, "--config names no file");
    struct client_settings settings;
    if (!client_settings_read(arena, path, targets_from_flags(arena, flags), &settings, err))
        return false;
    call->targets = settings.targets;
    call->streams = settings.streams;
    call->cuda_ordinals = settings.cuda_ordinals;
    call->timeout = settings.timeout;
    return output_format_read(flags, &call->format, err) &&
           flags_duration(flags, "timeout", CLIENT_MIN_TIMEOUT, CLIENT_MAX_TIMEOUT, &call->timeout,
                          err);
}

bool invocation_fail(struct invocation *call, const struct gpuroll_error *error)
{
    if (error->code != GPUROLL_TIMEOUT)
        return FAIL(call->err,
                    error->code == GPUROLL_INVALID     ? ERR_INVALID
                    : error->code == GPUROLL_NOT_FOUND ? ERR_ABSENT
                                                       : ERR_REFUSED,
                    "%s", error->message);
    if (!strstr(error->message, NO_ANSWER))
        return FAIL(call->err, ERR_TIMEOUT, "%s", error->message);
    const char *origin = call->targets.origin;
    return FAIL(call->err, ERR_TIMEOUT,
                "%s (the address %s is %s%s); start gpuroll-aggregator there and gpuroll-agent on "
                "each GPU node, or run `gpuroll-agent show` to see one workstation with no daemon",
                error->message, strings_join(call->arena, call->targets.addresses, ","),
                origin ? "from " : "the default",
                text_or(origin, "; name another with -a or $" ADDRESS_VARIABLE));
}

struct gpuroll *invocation_client(struct invocation *call)
{
    struct arena *arena = call->arena;
    /* The library would check the addresses too, but its message could not say where they come
     * from. */
    struct strings endpoints;
    if (call->client ||
        !targets_endpoints(arena, &call->targets, SERVICE_QUERIES, &endpoints, call->err))
        return call->client;

    struct gpuroll_error error;
    call->client = gpuroll_open(
        strings_join(arena, call->targets.addresses, ","),
        GPUROLL_PAIRS("config", "", "timeout",
                      arena_printf(arena, "%" PRId64 "ms", call->timeout / MILLISECOND), "keys",
                      call->targets.keys, "identity", call->targets.identity, "insecure",
                      call->targets.insecure ? "true" : NULL, "streams",
                      call->streams.count ? strings_join(arena, call->streams, ",") : NULL),
        &error);
    if (!call->client)
        invocation_fail(call, &error);
    return call->client;
}

void *invocation_unpack(struct arena *arena, const struct gpuroll_message *message,
                        const ProtobufCMessageDescriptor *type)
{
    size_t size = gpuroll_pack(message, NULL, 0);
    uint8_t *data = arena_alloc(arena, size);
    return message_unpack(arena, type, (struct bytes){data, gpuroll_pack(message, data, size)});
}

const Pb__Reply *invocation_ask(struct invocation *call, const Pb__Request *request)
{
    if (!invocation_client(call))
        return NULL;
    struct bytes packed = message_pack(call->arena, &request->base), reply;
    struct gpuroll_error error;
    reply.data = gpuroll_call_packed(call->client, packed.data, packed.size, &reply.size, &error);
    if (reply.data)
        return reply_decode(call->arena, reply, request->query_case, call->err);
    invocation_fail(call, &error);
    return NULL;
}

bool invocation_note_page(struct invocation *call, bool more, size_t count)
{
    if (more)
        progress_show(&call->progress, "fetched %zu rows so far", count);
    else
        progress_erase(&call->progress);
    return more;
}

static bool read_states(struct invocation *call, Pb__Filter *filter)
{
    struct strings words = flags_list(call->flags, "state");
    for (size_t i = 0; i < words.count; i++) {
        int value;
        if (enum_parse(&pb__reason__descriptor, words.items[i], &value, call->err))
            PB_ADD(call->arena, filter, reasons, (Pb__Reason)value);
        else if (enum_parse(&pb__state__descriptor, words.items[i], &value, call->err))
            PB_ADD(call->arena, filter, states, (Pb__State)value);
        else
            return FAIL_WITHIN(call->err, "--state takes a state, or a reason such as lost");
    }
    return true;
}

static char *read_list(struct invocation *call, const char *flag)
{
    return flags_has(call->flags, flag)
               ? strings_join(call->arena, flags_values(call->flags, flag), ",")
               : NULL;
}

static bool read_filter(struct invocation *call, Pb__Filter *filter)
{
    struct error *err = call->err;
    filter->type = read_list(call, "type");
    filter->partitions = read_list(call, "partition");
    filter->users = read_list(call, "user");
    filter->jobs = read_list(call, "jobs");
    filter->labels = read_list(call, "label");
    if (filter->labels && !label_selector_parse(call->arena, filter->labels, err))
        return FAIL_WITHIN(err, "--label");
    if (flags_has(call->flags, "nodelist")) {
        filter->nodes = strings_join(call->arena, flags_values(call->flags, "nodelist"), ",");
        if (!hostlist_parse(call->arena, filter->nodes, err))
            return FAIL_WITHIN(err, "--nodelist");
        for (char *blank; (blank = strpbrk(filter->nodes, "\t\r\n"));)
            /* This supports -w "$(cat hosts)". Messages cannot hold control characters. */
            *blank = ',';
    }

    const char *memory = flags_value(call->flags, "min-free-mem");
    const char *busy = flags_value(call->flags, "max-busy");
    filter->has_min_free_memory_bytes = memory != NULL;
    filter->has_max_busy_percent = busy != NULL;
    if (memory && !parse_size(memory, &filter->min_free_memory_bytes, err))
        return FAIL_WITHIN(err, "--min-free-mem");
    if (busy && !parse_percent(busy, &filter->max_busy_percent, err))
        return FAIL_WITHIN(err, "--max-busy");
    return read_states(call, filter);
}

Pb__Filter *invocation_filter(struct invocation *call)
{
    Pb__Filter *filter = PB_NEW(call->arena, filter);
    return read_filter(call, filter) ? filter : NULL;
}

bool invocation_print_json(const struct invocation *call, const ProtobufCMessage *message)
{
    if (call->format == OUTPUT_JSON)
        json_print(stdout, message);
    return call->format == OUTPUT_JSON;
}

static const char *describe_targets(struct arena *arena, struct strings targets)
{
    struct strings nodes = {0}, parts = {0};
    for (size_t i = 0; i < targets.count; i++)
        if (!strchr(targets.items[i], '/'))
            strings_add(arena, &nodes, targets.items[i]);
    if (nodes.count)
        strings_add(arena, &parts, hosts_shorten(arena, hostlist_fold_sorted(arena, nodes)));
    for (size_t i = 0; i < targets.count; i++)
        if (strchr(targets.items[i], '/'))
            strings_add(arena, &parts, targets.items[i]);
    return parts.count ? strings_join(arena, parts, ", ") : "nothing";
}

void invocation_print_done(const struct invocation *call, const char *verb, const char *column,
                           struct strings names)
{
    if (call->format == OUTPUT_TEXT) {
        printf("%s %s\n", verb, describe_targets(call->arena, names));
        return;
    }
    const struct column columns[] = {{NULL, column, 0}, {0}};
    struct table *table = table_new(call->arena, call->format, columns);
    for (size_t i = 0; i < names.count; i++)
        table_text(table, names.items[i]);
    table_print(table, stdout);
}
