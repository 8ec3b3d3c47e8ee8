#include "core/stream/events.h"

#include "base/text.h"
#include "core/alloc/source.h"
#include "wire/device.h"

#include <inttypes.h>

#define MAX_MESSAGE_BYTES 500 /* So that the event ring has a bounded size. */
#define AUTHOR_PREFIX " by "

Pb__Event *events_add(const struct event_writer *writer, const char *kind, const char *format, ...)
{
    Pb__Event *event = PB_NEW(writer->arena, event);
    event->kind = (char *)kind;
    if (writer->node) {
        event->node = writer->node->name;
        PB_COPY(event, writer->node->inventory, simulated);
    }

    va_list args;
    va_start(args, format);
    const char *message = arena_vprintf(writer->arena, format, args);
    va_end(args);
    event->message = text_clean(arena_strndup(writer->arena, message, MAX_MESSAGE_BYTES));
    PB_ADD(writer->arena, writer->change, events, event);
    return event;
}

static Pb__Event *add_gpu_event(const struct event_writer *writer, const Pb__Gpu *gpu,
                                const char *kind, const char *what)
{
    const char *name = gpu->has_index ? arena_printf(writer->arena, "%u", gpu->index)
                                      : device_name(writer->arena, gpu->device);
    Pb__Event *event = events_add(writer, kind, "GPU %s %s", name, what);
    event->gpu = gpu->id;
    PB_COPY(event, gpu, index);
    return event;
}

static const char *describe_holders(struct arena *arena, const Pb__Gpu *gpu)
{
    struct strings holders = {0};
    for (size_t i = 0, bytes = 0; i < gpu->n_holders && bytes < MAX_MESSAGE_BYTES; i++) {
        const Pb__Holder *holder = gpu->holders[i];
        strings_add(arena, &holders,
                    arena_printf(arena, "%s %s (%s)%s", holder->claim ? "claim" : "job",
                                 holder_id(holder), text_or(holder->user, "-"),
                                 holder->shares
                                     ? arena_printf(arena, " with %" PRIu64, holder->shares)
                                     : ""));
        bytes += strlen(holders.items[i]);
    }
    return holders.count ? arena_printf(arena, ": %s", strings_join(arena, holders, ", ")) : "";
}

static void add_fault_events(const struct event_writer *writer, const Pb__Gpu *gpu, uint64_t count)
{
    const Pb__GpuLoad *load = gpu->load;
    for (size_t i = count < load->n_faults ? load->n_faults - count : 0; i < load->n_faults; i++)
        add_gpu_event(writer, gpu, "fault",
                      arena_printf(writer->arena, "raised Xid %u: %s", load->faults[i]->xid,
                                   text_or(load->faults[i]->description, "no description")));
}

/* The process with the most memory, or NULL if none is known. */
static const Pb__Process *find_occupant(const struct event_writer *writer, const struct gpu *gpu)
{
    const struct node *node = writer->node;
    struct users_processes processes;
    use_list_processes(gpu->use, gpu->device,
                       node_unpack_load(node, writer->arena)->gpus[gpu - node->gpus],
                       &cluster_policy(node->allocation.alloc->cluster)->use, &processes);
    const Pb__Process *largest = NULL;
    for (size_t i = 0; i < processes.count; i++)
        if (!largest || processes.items[i]->memory_bytes > largest->memory_bytes)
            largest = processes.items[i];
    return largest;
}

static void name_process(struct arena *arena, Pb__Event *event, const Pb__Process *process)
{
    char digits[UID_TEXT_BYTES];
    event->user = arena_strdup(arena, use_process_user(process, digits));
    event->process = process->name;
    PB_COPY(event, process, pid);
    event->message =
        arena_printf(arena, "%s: %s (%s), pid %u", event->message,
                     text_or(event->process, "a process"), text_or(event->user, "-"), event->pid);
}

static void describe_cause(struct arena *arena, Pb__Event *event, const char *state)
{
    const char *user = event->user ? arena_concat(arena, " (", event->user, ")") : "";
    const char *holder = event->claim ? arena_printf(arena, "claim %s%s ", event->claim, user)
                         : event->job ? arena_printf(arena, "job %s%s ", event->job, user)
                         : text_equal(event->kind, "allocation") ? "a job "
                                                                 : "";
    event->message = arena_printf(arena, "%s; %s%s", state, holder,
                                  text_equal(event->cause, "claimed") ? "made" : event->cause);
}

static void name_holder(struct arena *arena, Pb__Event *event, const struct holder_change *holder)
{
    *(holder->is_claim ? &event->claim : &event->job) = (char *)holder->id;
    event->user = (char *)holder->user;
    event->cause = (char *)holder->cause;
    describe_cause(arena, event, event->message);
    if (holder->by)
        events_set_author(arena, event, holder->by);
}

void events_add_claim_of_gone_gpu(const struct event_writer *writer,
                                  const struct holder_change *claim, bool hide_names)
{
    Pb__Event *event =
        events_add(writer, "allocation", "%s is gone", node_device_part(claim->gpu_id));
    event->gpu = (char *)claim->gpu_id;
    name_holder(writer->arena, event, claim);
    if (hide_names)
        events_hide_names(writer->arena, event);
}

/* Adds one event for each holder that starts or ends, or a single one if none does. */
static void add_state_events(const struct event_writer *writer, const struct gpu_change *change,
                             const char *kind, bool hide_names)
{
    struct arena *arena = writer->arena;
    const char *state = availability_word(change->after->state),
               *was = availability_word(change->before->state);
    bool restated = change->before->identity_hash && !text_equal(was, state);
    const Pb__Process *occupant =
        restated && change->after->state.state == PB__STATE__STATE_OCCUPIED
            ? find_occupant(writer, change->gpu)
            : NULL;
    const char *what = arena_printf(arena, "is %s%s%s%s", state, restated ? ", was " : "",
                                    restated ? was : "", describe_holders(arena, change->row));
    for (size_t i = 0; i == 0 || i < change->holders.count; i++) {
        Pb__Event *event = add_gpu_event(writer, change->row, kind, what);
        if (occupant)
            name_process(arena, event, occupant);
        if (change->holders.count)
            name_holder(arena, event, &change->holders.items[i]);
        if (hide_names)
            events_hide_names(arena, event);
    }
}

void events_add_gpu_changes(const struct event_writer *writer, const struct gpu_change *change,
                            bool hide_names)
{
    struct arena *arena = writer->arena;
    const Pb__Gpu *gpu = change->row;
    const struct published_gpu *before = change->before, *after = change->after;
    const char *state = availability_word(after->state);
    if (before->identity_hash != after->identity_hash)
        add_gpu_event(writer, gpu, "inventory",
                      arena_printf(arena, "%s: %s, %s",
                                   before->identity_hash ? "has changed" : "is new",
                                   text_or(gpu->type, "no type"), state));
    if (!before->identity_hash && !change->holders.count)
        return;

    /* The total falls when the agent restarts. */
    if (before->identity_hash && after->faults_total != before->faults_total)
        add_fault_events(writer, gpu,
                         after->faults_total - (after->faults_total > before->faults_total
                                                    ? before->faults_total
                                                    : 0));

    bool restated = !text_equal(availability_word(before->state), state),
         reallocated = before->allocation_hash != after->allocation_hash || change->holders.count;
    /* The node's own event covers going stale, and coming back. */
    bool of_node = after->state.reason == PB__REASON__REASON_STALE ||
                   (before->state.reason == PB__REASON__REASON_STALE && !after->state.reason);
    if (reallocated || (restated && !of_node))
        add_state_events(writer, change, reallocated ? "allocation" : "state", hide_names);
}

/* Moves past a size such as "3.1G". */
static const char *after_size(const char *text)
{
    const char *unit = text + strspn(text, "0123456789.");
    return unit > text && *unit && strchr("BKMGT", *unit) && unit[1] == ' ' ? unit + 1 : text;
}

/* A finding is not new just because a process now holds more memory. */
static bool differ_only_in_sizes(const char *a, const char *b)
{
    while (*(a = after_size(a)) == *(b = after_size(b)) && *a)
        a++, b++;
    return *a == *b;
}

static bool has_finding(const Pb__ProblemsReply *problems, const char *code, const char *message)
{
    for (size_t i = 0; i < problems->n_findings; i++)
        if (text_equal(problems->findings[i]->code, code) &&
            (!message || differ_only_in_sizes(problems->findings[i]->message, message)))
            return true;
    return false;
}

void events_add_finding_changes(const struct event_writer *writer, const Pb__ProblemsReply *before,
                                const Pb__ProblemsReply *after)
{
    for (size_t i = 0; i < before->n_findings; i++) {
        const Pb__Finding *old = before->findings[i];
        if (!has_finding(after, old->code, NULL) && !text_equal(old->code, "node-stale"))
            events_add(writer, "cleared", "no longer: %s", old->message)->code = old->code;
    }
    for (size_t i = 0; i < after->n_findings; i++) {
        const Pb__Finding *finding = after->findings[i];
        if (!has_finding(before, finding->code, finding->message))
            events_add(writer, "finding", "%s", finding->message)->code = finding->code;
    }
}

void events_set_author(struct arena *arena, Pb__Event *event, const char *by)
{
    event->by = arena_strdup(arena, by);
    event->message = arena_concat(arena, event->message, AUTHOR_PREFIX, by);
}

void events_hide_names(struct arena *arena, Pb__Event *event)
{
    event->job = event->user = event->process = NULL;
    if (text_equal(event->kind, "idle") || text_equal(event->kind, "working")) {
        event->message =
            arena_printf(arena, "%s %s",
                         event->claim ? arena_concat(arena, "claim ", event->claim, "") : "a job",
                         text_equal(event->kind, "idle") ? "has turned idle" : "works again");
        return;
    }
    size_t length = strlen(event->message);
    if (event->by)
        length -= strlen(AUTHOR_PREFIX) + strlen(TAKE(event->by));
    if (text_equal(event->kind, "allocation") || text_equal(event->kind, "state")) {
        /* Every name follows the first colon or semicolon that ends a word. */
        const char *end = event->message;
        while (*end && !((*end == ':' || *end == ';') && end[1] == ' '))
            end++;
        event->message = arena_strndup(arena, event->message, (size_t)(end - event->message));
        if (event->cause)
            describe_cause(arena, event, event->message);
        return;
    }
    /* A finding's text can have a name anywhere. */
    event->message =
        event->code
            ? arena_printf(arena, "%s%s", text_equal(event->kind, "cleared") ? "no longer: " : "",
                           event->code)
            : arena_strndup(arena, event->message, length);
}
