#include "http/scrape.h"

#include "wire/fields.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <uthash.h>

/* A scrape asks for this many GPUs at a time. Other queries wait for one slice at most. */
#define SLICE_ROWS 48

struct buffer {
    char *data;
    size_t size, capacity;
    size_t read; /* How many bytes have been read. */
};

/* What stands for a job whose id is hidden. */
struct alias {
    char *text;
    UT_hash_handle hh;
};

/* The GPUs, or the adapters. `identities` and each of `endings` hold one NUL-terminated string for
 * each device. */
struct section {
    const struct metric *metrics;
    size_t n_metrics;
    struct buffer identities; /* The device's labels. */
    struct buffer *endings;   /* For each metric, the rest of the device's lines. */
    size_t metric;            /* The index of the metric that is being sent. */
};

struct scrape {
    const struct metrics_format *format;
    struct section gpus, adapters;
    bool headed;        /* The HELP and TYPE lines of the metric being sent have been written. */
    struct buffer text; /* Ready to send. */
};

static void put_bytes(struct buffer *buffer, const char *data, size_t size)
{
    if (buffer->size + size >= buffer->capacity) {
        buffer->capacity = 2 * (buffer->size + size) + 1;
        buffer->data = xrealloc(buffer->data, buffer->capacity);
    }
    memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
}

static void put(struct buffer *buffer, const char *text)
{
    put_bytes(buffer, text, strlen(text));
}

static void end_string(struct buffer *buffer)
{
    put_bytes(buffer, "", 1);
}

static const char *take_string(struct buffer *buffer)
{
    const char *text = buffer->data + buffer->read;
    buffer->read += strlen(text) + 1;
    return text;
}

static void put_value(struct buffer *buffer, double value)
{
    char text[32];
    /* Most values are whole, and printf is several times faster with an integer. */
    if (value >= 0 && value < 1e15 && value == (double)(uint64_t)value)
        snprintf(text, sizeof(text), " %" PRIu64 "\n", (uint64_t)value);
    else
        snprintf(text, sizeof(text), " %.15g\n", value);
    put(buffer, text);
}

static void put_heading(struct buffer *buffer, const struct metric *metric)
{
    const char *type = metrics_is_counter(metric) ? " counter\n" : " gauge\n";
    const char *parts[] = {"# HELP ",   metric->name, " ", metric->help,
                           "\n# TYPE ", metric->name, type};
    for (size_t i = 0; i < ARRAY_LEN(parts); i++)
        put(buffer, parts[i]);
}

static void put_summary(struct buffer *text, struct arena *arena, const struct metric *metric,
                        const Pb__Reply *reply)
{
    struct metrics_series series = metric->list(arena, reply);
    for (size_t i = 0; i < series.count; i++) {
        const char *labels = series.items[i].labels;
        double value;
        if (!metrics_value(metric, series.items[i].message, &value))
            continue;
        put(text, metric->name);
        if (*labels)
            put(text, arena_printf(arena, "{%s}", labels + 1));
        put_value(text, value);
    }
}

static void keep(struct section *section, struct arena *arena, const void *device,
                 const char *labels)
{
    put(&section->identities, labels + 1);
    end_string(&section->identities);

    struct metrics_series series = {0};
    for (size_t f = 0; f < section->n_metrics; f++) {
        const struct metric *metric = &section->metrics[f];
        if (f == 0 || metric->list != metric[-1].list)
            series = metric->list(arena, device);
        for (size_t i = 0; i < series.count; i++) {
            double value;
            if (!metrics_value(metric, series.items[i].message, &value))
                continue;
            put(&section->endings[f], series.items[i].labels);
            put(&section->endings[f], "}");
            put_value(&section->endings[f], value);
        }
        end_string(&section->endings[f]);
    }
}

static bool fetch_summary(struct scrape *scrape, struct request_queue *queue,
                          const struct metrics_summary *summary, struct error *err)
{
    AUTO(arena) lasting = arena_new();
    Pb__Request *request = PB_NEW(lasting, request);
    if (!message_set(lasting, &request->base, summary->query, NULL, err))
        return false;
    for (bool first = true;; first = false) {
        AUTO(arena) arena = arena_new();
        const Pb__Reply *reply = request_queue_ask(queue, arena, request, false, err);
        if (!reply)
            return false;
        for (size_t f = 0; f < summary->n_metrics; f++) {
            if (first)
                put_heading(&scrape->text, &summary->metrics[f]);
            put_summary(&scrape->text, arena, &summary->metrics[f], reply);
        }
        if (reply->answer_case != PB__REPLY__ANSWER_LABELS || !reply->labels->next_page_token)
            return true;
        request->labels->page_token = arena_strdup(lasting, reply->labels->next_page_token);
    }
}

static bool fetch_summaries(struct scrape *scrape, struct request_queue *queue, struct error *err)
{
    for (size_t s = 0; s < scrape->format->n_summaries; s++)
        if (!fetch_summary(scrape, queue, &scrape->format->summaries[s], err))
            return false;
    return true;
}

/* Alerts group a job's GPUs, so a hidden job is called after the first GPU that it holds. That
 * tells nothing of its id, and stays the same from one scrape to the next. */
static void hide_holders(struct alias **aliases, struct arena *arena, const Pb__Gpu *gpu)
{
    for (size_t i = 0; i < gpu->n_holders; i++) {
        Pb__Holder *holder = gpu->holders[i];
        const char *job = TAKE(holder->job);
        struct alias *alias;
        holder->user = holder->pod = holder->container = NULL;
        if (!job)
            continue;
        HASH_FIND_STR(*aliases, job, alias);
        if (!alias) {
            alias = ARENA_NEW(arena, struct alias);
            alias->text = arena_printf(arena, "%s#%zu", gpu->id, i);
            job = arena_strdup(arena, job);
            HASH_ADD_KEYPTR(hh, *aliases, job, strlen(job), alias);
        }
        holder->array_task = alias->text;
    }
    for (size_t i = 0; i < gpu->n_unclaimed; i++) {
        gpu->unclaimed[i]->user = NULL;
        gpu->unclaimed[i]->array_task = arena_printf(arena, "%zu", i);
    }
}

/* The GPUs are always fetched with their names. The metrics use only those of the holders and of
 * unclaimed use. */
static bool fetch_gpus(struct scrape *scrape, struct request_queue *queue, bool show_names,
                       struct error *err)
{
    AUTO(arena) lasting = arena_new();
    AUTO(arena) arena = arena_new();
    Pb__Request *request = PB_NEW(lasting, request);
    request->query_case = PB__REQUEST__QUERY_GPUS;
    request->gpus = PB_NEW(lasting, gpus_request);
    PB_SET(request->gpus, page_size, SLICE_ROWS);
    struct alias *aliases = NULL;
    const Pb__Reply *reply;
    while ((reply = request_queue_ask(queue, arena, request, true, err))) {
        for (size_t i = 0; i < reply->gpus->n_gpus; i++) {
            if (!show_names)
                hide_holders(&aliases, lasting, reply->gpus->gpus[i]);
            keep(&scrape->gpus, arena, reply->gpus->gpus[i],
                 scrape->format->identify(arena, reply->gpus->gpus[i]));
        }
        request->gpus->page_token = arena_strdup(lasting, reply->gpus->next_page_token);
        if (!request->gpus->page_token)
            break;
        arena_reset(arena);
    }
    HASH_CLEAR(hh, aliases);
    return reply != NULL;
}

/* An adapter that a report names twice would repeat a series. */
static void keep_adapters(struct scrape *scrape, struct arena *arena, const Pb__NodeAdapters *node)
{
    struct strings seen = {0};
    for (size_t i = 0; i < node->n_nics; i++) {
        const char *labels = metrics_identify_adapter(arena, node, node->nics[i]);
        if (!strings_contain(seen, labels))
            keep(&scrape->adapters, arena, node->nics[i], labels);
        strings_add(arena, &seen, labels);
    }
}

static bool fetch_adapters(struct scrape *scrape, struct request_queue *queue, struct error *err)
{
    AUTO(arena) lasting = arena_new();
    Pb__Request *request = PB_NEW(lasting, request);
    request->query_case = PB__REQUEST__QUERY_ADAPTERS;
    request->adapters = PB_NEW(lasting, adapters_request);
    do {
        AUTO(arena) arena = arena_new();
        const Pb__Reply *reply = request_queue_ask(queue, arena, request, false, err);
        if (!reply)
            return false;
        for (size_t i = 0; i < reply->adapters->n_nodes; i++)
            keep_adapters(scrape, arena, reply->adapters->nodes[i]);
        request->adapters->page_token = arena_strdup(lasting, reply->adapters->next_page_token);
    } while (request->adapters->page_token);
    return true;
}

static struct section section_make(const struct metric *metrics, size_t count)
{
    return (struct section){metrics, count,
                            .endings = count ? xcalloc(count, sizeof(struct buffer)) : NULL};
}

static void section_clear(struct section *section)
{
    for (size_t f = 0; f < section->n_metrics; f++)
        free(section->endings[f].data);
    free(section->endings);
    free(section->identities.data);
}

struct scrape *scrape_take(struct request_queue *queue, const struct metrics_format *format,
                           bool show_names, struct error *err)
{
    AUTO(scrape) scrape = xcalloc(1, sizeof(*scrape));
    scrape->format = format;
    scrape->gpus = section_make(format->metrics, format->n_metrics);
    scrape->adapters = section_make(format->adapter_metrics, format->n_adapter_metrics);
    if (!fetch_summaries(scrape, queue, err) || !fetch_gpus(scrape, queue, show_names, err) ||
        (format->n_adapter_metrics && !fetch_adapters(scrape, queue, err)))
        return NULL;
    return TAKE(scrape);
}

void scrape_free(struct scrape *scrape)
{
    if (!scrape)
        return;
    section_clear(&scrape->gpus);
    section_clear(&scrape->adapters);
    free(scrape->text.data);
    free(scrape);
}

/* Writes out the next device's lines of the metric being sent, or moves on to the next metric. */
static void write_more(struct scrape *scrape, struct section *section)
{
    const struct metric *metric = &section->metrics[section->metric];
    struct buffer *endings = &section->endings[section->metric], *text = &scrape->text;
    if (endings->read == endings->size) {
        section->metric++;
        scrape->headed = false;
        section->identities.read = 0;
        return;
    }
    if (!scrape->headed)
        put_heading(text, metric);
    scrape->headed = true;

    const char *identity = take_string(&section->identities);
    for (const char *line = take_string(endings), *end; *line; line = end) {
        end = strchr(line, '\n') + 1;
        put(text, metric->name);
        put(text, "{");
        put(text, identity);
        put_bytes(text, line, (size_t)(end - line));
    }
}

size_t scrape_read(struct scrape *scrape, char *out, size_t room)
{
    struct buffer *text = &scrape->text;
    struct section *sections[] = {&scrape->gpus, &scrape->adapters};
    for (size_t i = 0; i < ARRAY_LEN(sections); i++)
        while (text->size < room && sections[i]->metric < sections[i]->n_metrics)
            write_more(scrape, sections[i]);
    size_t size = text->size < room ? text->size : room;
    if (size) {
        memcpy(out, text->data, size);
        memmove(text->data, text->data + size, text->size - size);
        text->size -= size;
    }
    return size;
}
