#include "gres/record.h"

#include <ctype.h>
#include <string.h>

void gres_add(struct gres_work *work, struct gres_list *list, struct gres_record record)
{
    ARENA_APPEND(work->arena, list->items, list->count, record);
}

PRINTF_LIKE(3, 0)
static void add_note(struct gres_work *work, struct gres_note note, const char *format,
                     va_list args)
{
    note.message = arena_vprintf(work->arena, format, args);
    ARENA_APPEND(work->arena, work->notes, work->n_notes, note);
}

void gres_warn(struct gres_work *work, const char *code, struct gres_source source,
               const char *format, ...)
{
    va_list args;
    va_start(args, format);
    add_note(work, (struct gres_note){.code = code, .source = source}, format, args);
    va_end(args);
}

bool gres_fatal(struct gres_work *work, const char *code, struct gres_source source,
                const char *format, ...)
{
    va_list args;
    va_start(args, format);
    add_note(work, (struct gres_note){.code = code, .fatal = true, .source = source}, format, args);
    va_end(args);
    return false;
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

struct gres_list gres_keep(struct gres_work *to, const struct gres_work *from,
                           struct gres_list records)
{
    for (size_t i = 0; i < from->n_notes; i++) {
        struct gres_note note = from->notes[i];
        note.message = arena_strdup(to->arena, note.message);
        note.source.file = arena_strdup(to->arena, note.source.file);
        ARENA_APPEND(to->arena, to->notes, to->n_notes, note);
    }
    struct gres_list kept = {0};
    for (size_t i = 0; i < records.count; i++)
        gres_add(to, &kept, copy_record(to->arena, records.items[i]));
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

char *gres_type_of_model(struct arena *arena, const char *model)
{
    char *type = arena_strdup(arena, model);
    for (char *at = type; at && *at; at++)
        *at = (char)(*at == ' ' ? '_' : tolower((unsigned char)*at));
    return type;
}
