#include "core/placement/request.h"

#include "base/text.h"
#include "base/units.h"
#include "core/alloc/alloc.h"
#include "gres/values.h"
#include "wire/claim_request.h"

#define MAX_COUNT ((uint64_t)1 << 44) /* More than any node has. */
#define MAX_TIME (3650 * DAY)
#define MAX_HOST_BYTES ((uint64_t)1 << 50)

static bool parse_name(struct arena *arena, const char *name, Pb__ShareKind *kind,
                       struct error *err)
{
    static const char *names[] = {[PB__SHARE_KIND__SHARE_KIND_UNSPECIFIED] = GRES_GPU,
                                  [PB__SHARE_KIND__SHARE_KIND_SHARD] = GRES_SHARD,
                                  [PB__SHARE_KIND__SHARE_KIND_MPS] = GRES_MPS};
    for (*kind = 0; *kind < ARRAY_LEN(names); ++*kind)
        if (text_equal(name, names[*kind]))
            return true;
    return FAIL(err, ERR_INVALID, "unknown name '%.100s'; %s", name,
                text_suggest(arena, name, (struct strings){names, ARRAY_LEN(names)}));
}

/* "NAME[:TYPE][:COUNT]" */
static bool parse_item(struct arena *arena, const char *text, Pb__ShareKind *kind,
                       struct gres_request_item *item, struct error *err)
{
    text = text_or(text_after(text, "gres/"), text_or(text_after(text, "gres:"), text));
    struct strings words = strings_split(arena, text, ":");
    if (!words.count || words.count > 3 || !text_equal(strings_join(arena, words, ":"), text) ||
        strpbrk(text, " ="))
        return FAIL(err, ERR_INVALID, "write NAME[:TYPE][:COUNT], as in gpu:h100:4 or shard:2");
    if (!parse_name(arena, words.items[0], kind, err))
        return false;

    /* A type may start with a digit, as 1g.10gb does. */
    const char *last = words.items[words.count - 1];
    *item = (struct gres_request_item){.count = 1};
    bool counted = words.count == 3 || (words.count == 2 && (gres_parse_count(last, &item->count) ||
                                                             !last[strspn(last, "0123456789.+-")]));
    if (counted &&
        (!gres_parse_count(last, &item->count) || !item->count || item->count > MAX_COUNT))
        return FAIL(err, ERR_INVALID, "'%.100s' is not a count of at least 1", last);
    item->type = words.count - counted == 2 ? words.items[1] : NULL;
    return true;
}

static bool parse_gres(struct arena *arena, const char *text, struct gres_request *out,
                       struct error *err)
{
    struct strings items = strings_split(arena, text, ",");
    if (!items.count || items.count > MAX_REQUEST_ITEMS)
        return FAIL(err, ERR_INVALID, "name 1 to %d things, as in gpu:h100:4 or shard:2",
                    MAX_REQUEST_ITEMS);
    for (size_t i = 0; i < items.count; i++) {
        Pb__ShareKind kind;
        struct gres_request_item item;
        if (!parse_item(arena, items.items[i], &kind, &item, err))
            return false;
        if (i && kind != out->kind)
            return FAIL(err, ERR_INVALID, "ask for just one of gpu, shard and mps");
        for (size_t earlier = 0; earlier < i; earlier++)
            if (!item.type || !out->items[earlier].type ||
                strcasecmp(item.type, out->items[earlier].type) == 0)
                return FAIL(err, ERR_INVALID, "in a list, give each item a type of its own");
        out->kind = kind;
        ARENA_APPEND(arena, out->items, out->n_items, item);
    }
    return true;
}

static bool read_amount(struct arena *arena, const Pb__FitRequest *request,
                        struct gres_request *out, struct error *err)
{
    uint64_t bytes = request->memory_bytes;
    if (request->has_memory_bytes && (!bytes || bytes > MAX_COUNT))
        return FAIL(err, ERR_INVALID, "ask for more than 0 and at most 16T of a GPU's memory");
    if (!named_gpus_parse(arena, PB_STRINGS(request, gpus), &out->named, err))
        return false;
    if (bytes && !request->gres) {
        out->kind = PB__SHARE_KIND__SHARE_KIND_MEMORY;
        out->span = false;
        ARENA_APPEND(arena, out->items, out->n_items, (struct gres_request_item){.count = bytes});
        return true;
    }
    if (!request->gres && out->nodes == 1 && named_gpus_span_nodes(&out->named))
        return FAIL(err, ERR_INVALID,
                    "the GPUs are on several nodes; add --nodes to take as many from each, or "
                    "--gres to take some from one");
    /* A card that is sold and shown as 80G has a little less. */
    out->min_size_bytes = bytes && bytes % GIB == 0 ? bytes - GIB / 2 : bytes;
    const char *text = gres_text_of(arena, request);
    return parse_gres(arena, text, out, err) || FAIL_WITHIN(err, "bad GRES '%.200s'", text);
}

void gres_request_for_claim(struct gres_request *gres, uint64_t waiter)
{
    gres->for_claim = gres->filter.for_claim = true;
    gres->filter.waiter = waiter;
}

static bool read_needs(struct read_context context, const Pb__FitRequest *request,
                       struct gres_request *out, struct error *err)
{
    if (request->time_ms > MAX_TIME / MILLISECOND || request->host_memory_bytes > MAX_HOST_BYTES)
        return FAIL(err, ERR_INVALID, "ask for at most ten years, and 1024T of host memory");
    out->needs = (struct job_needs){
        .user = request->user,
        .groups = hash_map_of_words(context.arena, request->groups),
        .partitions = out->filter.partitions,
        .reservation = request->reservation,
        .nodes = out->nodes,
        .cpus = request->cpus,
        .memory_bytes = request->host_memory_bytes,
        .time = (mono_ns)request->time_ms * MILLISECOND,
    };
    for (size_t i = 0; !out->kind && i < out->n_items; i++)
        out->needs.gpus += out->items[i].count;
    return alloc_check_names(context.alloc, &out->needs, err);
}

bool gres_request_compile(struct read_context context, const Pb__FitRequest *request,
                          struct gres_request *out, struct error *err)
{
    struct alloc_defaults defaults = alloc_defaults_of(cluster_policy(context.cluster));
    *out = (struct gres_request){
        .nodes = request->has_nodes ? request->nodes : 1,
        .max_age_ms = request->has_max_age_ms ? request->max_age_ms : UINT64_MAX,
        .least_loaded = request->has_least_loaded ? request->least_loaded : defaults.least_loaded,
        .span = request->has_span ? request->span : defaults.span,
        .near = request->near,
        .same = request->same,
        .exact_types = defaults.exact_types,
    };
    if (!out->nodes || out->nodes > MAX_PLACES)
        return FAIL(err, ERR_INVALID, "nodes must be from 1 to %d", MAX_PLACES);
    if (out->same && !label_check_name(out->same, err))
        return FAIL_WITHIN(err, "same");
    return read_amount(context.arena, request, out, err) &&
           filter_compile(context.arena, request->filter, context.hide_names, &out->filter, err) &&
           read_needs(context, request, out, err);
}

bool gres_request_takes(const struct gres_request *gres, const struct gres_request_item *item,
                        const struct node *node, const struct gpu *gpu)
{
    if (!filter_takes_type(&gres->filter, gpu, gpu->facts.names_hash) ||
        (gres->named.count && !named_gpus_include(&gres->named, node, gpu)))
        return false;
    if (!item->type || (gpu->type && strcasecmp(item->type, gpu->type) == 0))
        return true;
    /* Whoever asks for an a100 does not mean a seventh of one. */
    const char *profile = gpu->device->instance ? gpu->device->profile : NULL;
    return (!gres->exact_types || node->facts.standalone) &&
           text_has_words(gpu->type, item->type) &&
           (!profile || text_has_words(item->type, profile));
}
