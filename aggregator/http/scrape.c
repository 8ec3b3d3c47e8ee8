#include "http/scrape.h"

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

/* `identities` and each of `endings` hold one NUL-terminated string for each GPU. */
struct scrape {
    const struct metrics_format *format;
    struct buffer identities; /* The GPU's labels. */
    struct buffer *endings;   /* For each metric, the rest of the GPU's lines. */

    size_t metric;      /* The index of the metric that is being sent. */
    bool headed;        /* Its HELP and TYPE lines have been written. */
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
    const char *type = strcmp(strrchr(metric->name, '_'), "_total") ? " gauge\n" : " counter\n";
    const char *parts[] = {"# HELP ",   metric->name, " ", metric->help,
                           "\n# TYPE ", metric->name, type};
    for (size_t i = 0; i < ARRAY_LEN(parts); i++)
        put(buffer, parts[i]);
}

static void put_summary(struct buffer *text, struct arena *arena, const struct metric *metric,
                        const Pb__Reply *reply)
{
    put_heading(text, metric);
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

static void keep_gpu(struct scrape *scrape, struct arena *arena, const Pb__Gpu *gpu)
{
    const struct metrics_format *format = scrape->format;
    put(&scrape->identities, format->identify(arena, gpu) + 1);
    end_string(&scrape->identities);

    struct metrics_series series = {0};
    for (size_t f = 0; f < format->n_metrics; f++) {
        const struct metric *metric = &format->metrics[f];
        if (f == 0 || metric->list != metric[-1].list)
            series = metric->list(arena, gpu);
        for (size_t i = 0; i < series.count; i++) {
            double value;
            if (!metrics_value(metric, series.items[i].message, &value))
                continue;
            put(&scrape->endings[f], series.items[i].labels);
            put(&scrape->endings[f], "}");
            put_value(&scrape->endings[f], value);
        }
        end_string(&scrape->endings[f]);
    }
}

static bool fetch_summaries(struct scrape *scrape, struct request_queue *queue, struct error *err)
{
    for (size_t s = 0; s < scrape->format->n_summaries; s++) {
        const struct metrics_summary *summary = &scrape->format->summaries[s];
        AUTO(arena) arena = arena_new();
        const Pb__Reply *reply = request_queue_ask_plain(queue, arena, summary->query, err);
        if (!reply)
            return false;
        for (size_t f = 0; f < summary->n_metrics; f++)
            put_summary(&scrape->text, arena, &summary->metrics[f], reply);
    }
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
        holder->user = NULL;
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
            keep_gpu(scrape, arena, reply->gpus->gpus[i]);
        }
        request->gpus->page_token = arena_strdup(lasting, reply->gpus->next_page_token);
        if (!request->gpus->page_token)
            break;
        arena_reset(arena);
    }
    HASH_CLEAR(hh, aliases);
    return reply != NULL;
}

struct scrape *scrape_take(struct request_queue *queue, const struct metrics_format *format,
                           bool show_names, struct error *err)
{
    AUTO(scrape) scrape = xcalloc(1, sizeof(*scrape));
    scrape->format = format;
    scrape->endings = xcalloc(format->n_metrics, sizeof(*scrape->endings));
    if (!fetch_summaries(scrape, queue, err) || !fetch_gpus(scrape, queue, show_names, err))
        return NULL;
    return TAKE(scrape);
}

void scrape_free(struct scrape *scrape)
{
    if (!scrape)
        return;
    for (size_t f = 0; f < scrape->format->n_metrics; f++)
        free(scrape->endings[f].data);
    free(scrape->endings);
    free(scrape->identities.data);
    free(scrape->text.data);
    free(scrape);
}

/* Writes out the next GPU's lines of the metric being sent, or moves on to the next metric. */
static void write_more(struct scrape *scrape)
{
    const struct metric *metric = &scrape->format->metrics[scrape->metric];
    struct buffer *endings = &scrape->endings[scrape->metric], *text = &scrape->text;
    if (endings->read == endings->size) {
        scrape->metric++;
        scrape->headed = false;
        scrape->identities.read = 0;
        return;
    }
    if (!scrape->headed)
        put_heading(text, metric);
    scrape->headed = true;

    const char *identity = take_string(&scrape->identities);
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
    while (text->size < room && scrape->metric < scrape->format->n_metrics)
        write_more(scrape);
    size_t size = text->size < room ? text->size : room;
    if (size) {
        memcpy(out, text->data, size);
        memmove(text->data, text->data + size, text->size - size);
        text->size -= size;
    }
    return size;
}
