#include "base/user_names.h"

#include "base/text.h"
#include "base/user.h"

#include <uthash.h>

#define NAMES_LAST (10 * MINUTE)
#define RETRY_AFTER (5 * SECOND)
#define MAX_LOOKUPS 128 /* Each has a thread. */

struct entry {
    uid_t uid;
    const char *name;
    mono_ns due_at; /* When to look it up again. 0 before the first time. */
    struct lookup *lookup;
    UT_hash_handle hh;
};

struct user_names {
    struct arena *arena; /* Holds the entries and every name. */
    struct entry *entries;
    struct entry *running[MAX_LOOKUPS];
    size_t n_running;
};

struct user_names *user_names_new(void)
{
    struct user_names *names = xcalloc(1, sizeof(*names));
    names->arena = arena_new();
    return names;
}

void user_names_free(struct user_names *names)
{
    if (!names)
        return;
    for (size_t i = 0; i < names->n_running; i++)
        lookup_free(names->running[i]->lookup);
    HASH_CLEAR(hh, names->entries);
    arena_free(names->arena);
    free(names);
}

/* A directory service that is down may also say that there is no such user. */
static void take_answer(struct user_names *names, struct entry *entry, mono_ns now)
{
    const char *answer = lookup_answer(entry->lookup);
    uint64_t number;
    bool has_no_account = text_to_u64(answer, 10, &number) && number == entry->uid;
    if (answer && !text_equal(answer, entry->name) && !(has_no_account && entry->name))
        entry->name = arena_strdup(names->arena, answer);
    entry->due_at = now + (answer ? NAMES_LAST : RETRY_AFTER);
    lookup_free(TAKE(entry->lookup));
}

static void collect(struct user_names *names, mono_ns now)
{
    for (size_t i = names->n_running; i-- > 0;) {
        if (!lookup_wait(names->running[i]->lookup, 0))
            continue;
        take_answer(names, names->running[i], now);
        names->running[i] = names->running[--names->n_running];
    }
}

const char *user_names_get(struct user_names *names, uid_t uid, mono_ns now, mono_ns deadline)
{
    struct entry *entry;
    HASH_FIND(hh, names->entries, &uid, sizeof(uid), entry);
    if (!entry) {
        entry = ARENA_NEW(names->arena, struct entry);
        entry->uid = uid;
        HASH_ADD(hh, names->entries, uid, sizeof(uid), entry);
    }
    if (!entry->lookup && now >= entry->due_at && names->n_running < MAX_LOOKUPS) {
        entry->lookup = user_look_up(uid);
        names->running[names->n_running++] = entry;
        lookup_wait(entry->lookup, entry->due_at ? 0 : deadline);
    }
    collect(names, now);
    return entry->name;
}
