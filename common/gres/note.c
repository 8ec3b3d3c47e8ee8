#include "gres/note.h"

#include "base/text.h"

#define MAX_NOTES 100

static void add_note(struct gres_work *work, struct gres_note note)
{
    for (const struct gres_note *old = work->notes; old < work->notes + work->n_notes; old++)
        if (old->source.line == note.source.line &&
            text_equal(old->source.file, note.source.file) &&
            text_equal(old->message, note.message))
            return;
    if (note.level == GRES_FATAL ||
        work->n_notes < (note.level > GRES_WARNING ? 2 * MAX_NOTES : MAX_NOTES))
        ARENA_APPEND(work->arena, work->notes, work->n_notes, note);
}

void gres_note(struct gres_work *work, struct gres_note note, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    note.message = arena_vprintf(work->arena, format, args);
    va_end(args);
    add_note(work, note);
}

bool gres_copy_notes(struct gres_work *to, const struct gres_work *from)
{
    for (size_t i = 0; i < from->n_notes; i++) {
        struct gres_note note = from->notes[i];
        note.message = arena_strdup(to->arena, note.message);
        note.fix = arena_strdup(to->arena, note.fix);
        note.source.file = arena_strdup(to->arena, note.source.file);
        add_note(to, note);
    }
    return !gres_fatal_note(from);
}

const struct gres_note *gres_fatal_note(const struct gres_work *work)
{
    const struct gres_note *last = work->n_notes ? &work->notes[work->n_notes - 1] : NULL;
    return last && last->level == GRES_FATAL ? last : NULL;
}
