#include "render/used_by.h"

#include "base/text.h"
#include "base/units.h"

#include <inttypes.h>
#include <string.h>

#define MS_PER_MINUTE ((uint64_t)(MINUTE / MILLISECOND))
#define MAX_NAME_BYTES 32
#define NO_NAME "?" /* For a user who is hidden or not known. */

/* Anyone can name a process, and that must not read as another user's entry. */
static const char *as_one_word(struct arena *arena, const char *name)
{
    char *word = text_clean(arena_strndup(arena, name, MAX_NAME_BYTES));
    for (char *at = word; (at = strpbrk(at, " :()"));)
        *at = '_';
    return word;
}

static void add_job_and_idleness(struct arena *arena, struct strings *out, const char *job,
                                 uint64_t idle_ms)
{
    if (job)
        strings_add(arena, out, arena_printf(arena, "job %s", job));
    /* Work has short pauses, which are no news. */
    uint64_t minutes = idle_ms / MS_PER_MINUTE, hours = minutes / 60;
    if (hours >= 48)
        strings_add(arena, out, arena_printf(arena, "idle %" PRIu64 "d", hours / 24));
    else if (minutes)
        strings_add(
            arena, out,
            arena_printf(arena, "idle %" PRIu64 "%c", hours ? hours : minutes, hours ? 'h' : 'm'));
}

const char *used_by_program(struct arena *arena, const Pb__Program *program)
{
    const char *text = as_one_word(arena, text_or(program->user, NO_NAME));
    if (program->name)
        text = arena_concat(arena, text, ":", as_one_word(arena, program->name));
    if (program->has_memory_bytes)
        text = arena_printf(arena, "%s(%s)", text, format_size(arena, program->memory_bytes));
    return text;
}

static void add_program(struct arena *arena, struct strings *out, const Pb__Gpu *gpu,
                        const Pb__Program *program)
{
    bool beside_holder = program->unclaimed && gpu->held;
    strings_add(arena, out,
                arena_concat(arena, used_by_program(arena, program),
                             beside_holder ? " unclaimed" : "", ""));
    add_job_and_idleness(arena, out, program->job, program->idle_ms);
}

/* A pod's user is its namespace, which no program runs as. */
static bool has_program(const Pb__Gpu *gpu, const Pb__Holder *holder)
{
    for (size_t i = 0; i < gpu->n_programs; i++)
        if (!gpu->programs[i]->unclaimed &&
            (holder->pod || text_equal(gpu->programs[i]->user, holder->user)) &&
            (!holder->job || text_equal(gpu->programs[i]->job, holder->job)))
            return true;
    return false;
}

struct strings used_by_describe(struct arena *arena, const Pb__Gpu *gpu)
{
    struct strings out = {0};
    for (size_t i = 0; i < gpu->n_holders; i++) {
        const Pb__Holder *holder = gpu->holders[i];
        if (has_program(gpu, holder))
            continue;
        strings_add(arena, &out, as_one_word(arena, text_or(holder->user, NO_NAME)));
        add_job_and_idleness(arena, &out, holder->job, holder->idle_ms);
    }
    for (size_t i = 0; i < gpu->n_programs; i++)
        add_program(arena, &out, gpu, gpu->programs[i]);
    return out;
}
