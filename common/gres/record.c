#include "gres/record.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

void gres_add(struct gres_work *work, struct gres_list *list, struct gres_record record)
{
    ARENA_APPEND(work->arena, list->items, list->count, record);
}

void gres_add_split(struct gres_work *work, struct gres_list *list, struct gres_record record)
{
    struct strings files = record.files;
    if (files.count <= 1 || record.gpu || (record.flags & GRES_MULTIPLE_FILES)) {
        gres_add(work, list, record);
        return;
    }
    uint64_t lost = record.count % files.count;
    if (gres_name_is_shared(record.name) && lost)
        GRES_WARN(work, "shares-rounded", record.source,
                  arena_printf(work->arena,
                               "make Count a multiple of %zu, such as %" PRIu64
                               ", here and in slurm.conf",
                               files.count, record.count - lost + files.count),
                  "a count of %" PRIu64 " does not divide among %zu files: %" PRIu64
                  " lost to rounding",
                  record.count, files.count, lost);

    record.count = gres_is(&record, GRES_GPU) ? 1 : record.count / files.count;
    for (size_t i = 0; i < files.count; i++) {
        record.files = (struct strings){&files.items[i], 1};
        gres_add(work, list, record);
    }
}

static struct gres_record copy_record(struct arena *arena, struct gres_record record)
{
    record.name = arena_strdup(arena, record.name);
    record.type = arena_strdup(arena, record.type);
    record.cores = arena_strdup(arena, record.cores);
    record.links = arena_strdup(arena, record.links);
    record.source.file = arena_strdup(arena, record.source.file);
    record.files.items =
        arena_copy(arena, record.files.items, record.files.count * sizeof(*record.files.items));
    for (size_t i = 0; i < record.files.count; i++)
        record.files.items[i] = arena_strdup(arena, record.files.items[i]);
    return record;
}

struct gres_list gres_copy(struct gres_work *to, struct gres_list records)
{
    struct gres_list kept = {arena_alloc(to->arena, records.count * sizeof(*kept.items)),
                             records.count};
    for (size_t i = 0; i < records.count; i++)
        kept.items[i] = copy_record(to->arena, records.items[i]);
    return kept;
}

bool gres_is(const struct gres_record *record, const char *name)
{
    return strcmp(record->name, name) == 0;
}

bool gres_name_is_shared(const char *name)
{
    return strcmp(name, GRES_SHARD) == 0 || strcmp(name, GRES_MPS) == 0;
}

bool gres_names_device(const struct gres_record *record)
{
    return record->files.count || record->gpu;
}

struct strings gres_flag_words(struct arena *arena, unsigned flags)
{
    static const struct {
        unsigned flag;
        const char *word;
    } known[] = {
        {GRES_AMD, "amd"},
        {GRES_COUNT_ONLY, "count_only"},
        {GRES_ENV_DEFAULT, "env_default"},
        {GRES_ENV_UUID, "env_uuid"},
        {GRES_EXPLICIT, "explicit"},
        {GRES_INTEL, "intel"},
        {GRES_NVIDIA, "nvidia"},
        {GRES_ONE_SHARING, "one_sharing"},
        {GRES_OPENCL, "opencl"},
    };
    struct strings words = {0};
    for (size_t i = 0; i < ARRAY_LEN(known); i++)
        if (flags & known[i].flag)
            strings_add(arena, &words, known[i].word);
    return words;
}

char *gres_label(struct arena *arena, const char *name, const char *type)
{
    return arena_printf(arena, "%s%s%s", name, type ? ":" : "", type ? type : "");
}

char *gres_type_of_model(struct arena *arena, const char *model)
{
    char *type = arena_strdup(arena, model);
    for (char *at = type; at && *at; at++)
        *at = (char)(*at == ' ' ? '_' : tolower((unsigned char)*at));
    return type;
}
