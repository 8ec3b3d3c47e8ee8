/* A store in memory, for tests that restart a core. */
#pragma once
#include "unit.h"

#include "base/text.h"
#include "core/core.h"

struct memory_store {
    size_t count;
    struct stored_row {
        const char *key;
        struct bytes value; /* Empty once it is deleted. */
    } * rows;
};

/* Writes all that the core has waiting. */
static inline void memory_store_commit(struct memory_store *store, struct core *core, mono_ns now)
{
    const struct write *batch = core_start_writes(core);
    for (const struct write *write = batch; write; write = write->hh.next) {
        size_t i = 0;
        while (i < store->count && !text_equal(store->rows[i].key, write->key))
            i++;
        if (i == store->count)
            ARENA_APPEND(arena, store->rows, store->count,
                         (struct stored_row){.key = arena_strdup(arena, write->key)});
        store->rows[i].value = (struct bytes){
            arena_copy(arena, write->value.data, write->value.size), write->value.size};
    }
    if (batch)
        core_finish_writes(core, NULL, now);
}

static inline void memory_store_restore(const struct memory_store *store, struct core *core,
                                        mono_ns now)
{
    struct error err;
    for (size_t i = 0; i < store->count; i++)
        if (store->rows[i].value.size &&
            !core_restore(core, store->rows[i].key, store->rows[i].value, now, &err))
            fail_msg("%s", err.message);
}
